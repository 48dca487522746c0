//! What a manifest's grants could add up to: private data, somebody else's words, and a way out.

use std::fmt;

use serde::Serialize;

use crate::path::follow;
use crate::{
    Assume, Capabilities, Grant, HostRule, Hosts, Labels, OnDenial, Origin, Pattern, Policy, Rules, Subject,
    ToolServer, Transport,
};

/// The subjects that one grant opens.
#[derive(Debug, Clone, PartialEq)]
pub enum Reach {
    Hosts(HostRule),
    /// A kind, and a glob of its names.
    Names(&'static str, String),
    One(Subject),
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reach::Hosts(rule) => write!(f, "host:{rule}"),
            Reach::Names(kind, glob) => write!(f, "{kind}:{glob}"),
            Reach::One(subject) => subject.fmt(f),
        }
    }
}

/// What the breaker leaves of a way out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tripped {
    Open,
    /// `may_receive` names some of it.
    PartlyOpen,
    Asks,
    Closed,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Way {
    pub reach: Reach,
    pub origin: Origin,
    pub tripped: Tripped,
}

/// Each thing that could give a run one of the three.
#[derive(Debug, Clone, PartialEq)]
pub struct Outlook {
    pub private: Vec<String>,
    pub untrusted: Vec<String>,
    pub ways: Vec<Way>,
}

impl Outlook {
    /// The labels of a run that meets with all that it may.
    pub fn worst(&self) -> Labels {
        Labels { private: self.private.first().cloned(), untrusted: self.untrusted.first().cloned() }
    }

    /// Whether the grants hold all three, whatever the breaker then does about it.
    pub fn completes(&self) -> bool {
        self.worst().tripped() && !self.ways.is_empty()
    }
}

impl Capabilities {
    fn reaches(&self) -> Vec<(Reach, &Origin)> {
        let hosts = self.network.iter().map(|it| (Reach::Hosts(it.value.clone()), &it.origin));
        let sockets = self.sockets.iter().map(|it| (Subject::Socket(follow(&it.value, true)), &it.origin));
        let ports = self.publish.iter().map(|it| (Subject::Publish(it.value), &it.origin));
        hosts.chain(sockets.chain(ports).map(|(subject, origin)| (Reach::One(subject), origin))).collect()
    }
}

impl ToolServer {
    /// Whether the server itself may reach something that `entry` names.
    pub(crate) fn touches(&self, entry: &Pattern) -> bool {
        match &self.transport {
            Transport::Remote { url, .. } => {
                let hosts = Hosts::Exact(url.site.host.clone());
                entry.touches(&Reach::Hosts(HostRule { hosts, port: Some(url.site.port) }))
            }
            Transport::Stdio { capabilities, .. } => {
                capabilities.reaches().iter().any(|(reach, _)| entry.touches(reach))
            }
        }
    }
}

impl Policy {
    /// Routes that are left out count too: the run may have the key that a report lacks.
    fn ways_out(&self) -> Vec<Way> {
        let mut ways = Vec::new();
        let mut add = |reach: Reach, origin: &Origin, otherwise| {
            let receivers = || self.flow.may_receive.iter().map(|entry| &entry.value);
            let tripped = match receivers().any(|entry| entry.touches(&reach)) {
                true if otherwise == Tripped::Open || receivers().any(|it| it.holds(&reach)) => Tripped::Open,
                true => Tripped::PartlyOpen,
                false => otherwise,
            };
            ways.push(Way { reach, origin: origin.clone(), tripped });
        };
        self.capabilities
            .reaches()
            .into_iter()
            .for_each(|(reach, origin)| add(reach, origin, Tripped::Closed));
        if self.on_denial == OnDenial::Ask {
            let any = Reach::Hosts(HostRule { hosts: Hosts::Any, port: None });
            add(any, &Origin::BuiltIn("a host that a person grants".into()), Tripped::Closed);
        }
        for server in &self.tools {
            for glob in server.offers() {
                add(Reach::Names("tool", glob), &server.origin, Tripped::Asks);
            }
        }
        for route in &self.declared_models {
            let otherwise = if route.private_data { Tripped::Open } else { Tripped::Closed };
            let is_fallback = self.declared_models.iter().any(|it| it.fallback.as_ref() == Some(&route.name));
            for glob in route.allow.clone().filter(|_| !is_fallback).unwrap_or(vec!["*".to_owned()]) {
                add(Reach::Names("model", glob), &route.origin, otherwise);
            }
            for glob in &route.hosted_tools {
                add(Reach::Names("tool", glob.clone()), &route.origin, Tripped::Asks);
            }
        }
        ways
    }

    /// Whether the box may ever do something that `entry` names. Files and programs always count.
    pub(crate) fn may_meet(&self, entry: &Pattern) -> bool {
        matches!(entry.kind(), "read" | "exec")
            // Any agent may be put in a fleet. One that has delegates most likely means those.
            || entry.kind() == "agent" && (self.delegates.is_empty() || self.may_start(entry))
            || self.on_denial == OnDenial::Ask && matches!(entry.kind(), "host" | "http")
            || self.ways_out().iter().any(|way| entry.touches(&way.reach))
    }

    /// Warnings for entries of `ask` and `[flow]` that do nothing, as a misspelt one would.
    pub fn idle_entries(&self) -> Vec<String> {
        let flow = &self.flow;
        let lists = [
            ("ask", &self.ask),
            ("private", &flow.private),
            ("untrusted", &flow.untrusted),
            ("trusted", &flow.trusted),
            ("may_receive", &flow.may_receive),
        ];
        let mut warnings = Vec::new();
        for (key, list) in lists {
            let is_source = matches!(key, "private" | "untrusted");
            for Grant { value, origin } in list {
                let fault = match value.folder() {
                    Some(path) if !path.exists() => "does not exist",
                    _ if self.may_meet(value) => continue,
                    _ if is_source && self.tools.iter().any(|server| server.touches(value)) => continue,
                    _ => "is not granted",
                };
                warnings
                    .push(crate::printable(&format!("{key} ({origin}) names {value}, which {fault}")).into());
            }
        }
        warnings
    }
}

impl Rules {
    /// `kept` holds the labels of the persistent home.
    pub fn outlook(&self, kept: &Labels) -> Outlook {
        let (policy, flow) = (&self.policy, &self.policy.flow);
        let mut outlook = Outlook { private: Vec::new(), untrusted: Vec::new(), ways: policy.ways_out() };
        let paths = flow.paths.iter().filter(|path| self.is_granted(path)).map(|path| &path.labels);
        let start = self.labels_at_start();
        for labels in [&start, kept].into_iter().chain(paths).chain(flow.servers.values()) {
            outlook.private.extend(labels.private.clone());
            outlook.untrusted.extend(labels.untrusted.clone());
        }
        let met = flow.private.iter().filter(|it| it.value.kind() != "read" && policy.may_meet(&it.value));
        outlook.private.extend(met.map(|entry| entry.value.to_string()));
        let is_strangers = |reach: &&Reach| {
            !matches!(reach, Reach::Names("model", _))
                && (!flow.trusted.iter().any(|entry| entry.value.holds(reach))
                    || flow.untrusted.iter().any(|entry| entry.value.touches(reach)))
        };
        if flow.assume == Assume::Honest {
            let strangers = outlook.ways.iter().map(|way| &way.reach).filter(is_strangers);
            outlook.untrusted.extend(strangers.map(Reach::to_string));
        }
        for delegate in &policy.delegates {
            let labels = self.labels_from(&Subject::Agent(delegate.name.clone()));
            outlook.untrusted.extend(labels.untrusted.filter(|_| flow.assume == Assume::Honest));
            delegate.policy.marks(&mut outlook, flow.assume);
        }
        for causes in [&mut outlook.private, &mut outlook.untrusted] {
            let mut seen = std::collections::BTreeSet::new();
            causes.retain(|cause| seen.insert(cause.clone()));
        }
        outlook
    }
}
