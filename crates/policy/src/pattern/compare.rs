//! How a pattern relates to another, and to what a manifest grants.

use super::{LOOPBACK, Pattern, Target};
use crate::glob::{name_covers, names_meet};
use crate::{HostRule, Hosts, Reach};

impl Pattern {
    /// Whether it surely names all that `inner` does. A host stands for its requests.
    pub(crate) fn covers(&self, inner: &Pattern) -> bool {
        match (&self.target, inner.target.site()) {
            (Target::Host { glob, port }, Target::Host { glob: inner, port: inner_port }) => {
                (port.is_none() || port == inner_port) && name_covers(glob, inner)
            }
            _ if self.kind != inner.kind => false,
            (Target::Name(glob), Target::Name(inner)) => name_covers(glob, inner),
            (Target::Path { base, glob }, Target::Path { base: inner, .. }) if glob.is_empty() => {
                inner.starts_with(base)
            }
            _ => self == inner,
        }
    }

    /// Whether it may name some of `reach`.
    pub(crate) fn touches(&self, reach: &Reach) -> bool {
        match (reach, self.target.site()) {
            (Reach::Hosts(rule), site @ Target::Host { glob, port }) => {
                port.is_none_or(|port| rule.ports().contains(&port))
                    && match &rule.hosts {
                        Hosts::Exact(host) => site.has_host(host, None),
                        Hosts::Below(top) => names_meet(glob, &format!("*.{top}")),
                        Hosts::Any => !LOOPBACK.contains(&glob.as_str()),
                    }
            }
            (Reach::Names(kind, names), Target::Name(glob)) => *kind == self.kind && names_meet(glob, names),
            (Reach::One(subject), _) => self.matches(subject),
            _ => false,
        }
    }

    /// Whether it surely names all of `reach`.
    pub(crate) fn holds(&self, reach: &Reach) -> bool {
        match (reach, &self.target) {
            (Reach::Hosts(rule), Target::Host { glob, port }) => {
                port.is_none_or(|port| rule.ports() == [port])
                    && match &rule.hosts {
                        Hosts::Exact(host) => self.target.has_host(host, None),
                        _ => name_covers(glob, &HostRule { port: None, ..rule.clone() }.to_string()),
                    }
            }
            (Reach::Names(kind, names), Target::Name(glob)) => *kind == self.kind && name_covers(glob, names),
            (Reach::One(subject), _) => self.matches(subject),
            _ => false,
        }
    }

    /// Of an `http:` pattern: the hosts that it speaks of.
    pub fn hosts(&self) -> Option<String> {
        if let Target::Http(site, _) = &self.target { Some(site.to_string()) } else { None }
    }
}

impl Target {
    /// Of requests, their host. Any other target stands for itself.
    fn site(&self) -> &Target {
        if let Target::Http(site, _) = self { site } else { self }
    }
}
