//! Whether one box stays inside another, its ceiling.
//!
//! Rules change their answer only at the paths and names that they hold. So it is enough to ask both sides
//! about each of those, and about one name that neither holds.

mod family;
mod files;
mod flow;
mod hosts;
mod keys;
mod settings;
mod tools;

use crate::{Found, Grant, OnDenial, Origin, Rules, Subject, Verdict};

/// Something that a manifest allows and its ceiling does not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Escape {
    pub what: Concern,
    pub reason: String,
    /// The manifest's rule that allows it. A default has none.
    pub origin: Option<Origin>,
}

/// What a finding is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Concern {
    Subject(Subject),
    /// A setting that has no subject, as `table.key`.
    Key(&'static str),
}

/// Whose rights a granted folder is seen with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    User,
    /// A grant then shows more of a system folder than every box sees.
    Root,
}

impl Rules {
    /// All that these rules allow beyond `ceiling`, with one subject standing for each region. A path means
    /// the host's file: the box's own scratch space is nobody's to grant. The boxes of tool servers are
    /// the caller's to compare, each with that of [`crate::ToolServer::bound_in`].
    pub fn escapes(&self, ceiling: &Rules, rights: Rights) -> Vec<Escape> {
        let mut granted = self.with_every_yes();
        if self.policy.on_denial == OnDenial::Ask && ceiling.policy.on_denial == OnDenial::Ask {
            // A person could grant these, and the ceiling's rules for them must hold then.
            let http = ceiling.policy.http.iter().map(|rule| rule.host.clone());
            let ruled = http.chain(ceiling.policy.git.iter().map(|rule| rule.repo.host_rule()));
            let origin = Origin::BuiltIn("on_denial = \"ask\"".into());
            granted
                .policy
                .capabilities
                .network
                .extend(ruled.map(|value| Grant { value, origin: origin.clone() }));
        }
        let mut escapes = granted.grants_beyond(&ceiling.with_every_yes(), rights);
        escapes.extend(keys::compare(&self.policy, &ceiling.policy));
        escapes.extend(tools::compare(&self.policy, &ceiling.policy));
        escapes.extend(flow::compare(self, &ceiling.policy));
        escapes.extend(settings::compare(&self.policy, &ceiling.policy));
        escapes
    }

    /// What is declared, as if a person agreed to each step. The asking and the meter are compared apart.
    fn with_every_yes(&self) -> Rules {
        let mut rules = self.clone();
        rules.policy.ask.clear();
        rules.policy.leak = None;
        rules.policy.on_denial = OnDenial::Fail;
        rules
    }

    fn grants_beyond(&self, ceiling: &Rules, rights: Rights) -> Vec<Escape> {
        let mut escapes = files::paths(self, ceiling, rights);
        escapes.extend(files::programs(self, ceiling));
        escapes.extend(hosts::compare(self, ceiling));
        escapes.extend(crate::requests::escapes(self, ceiling));
        let granted = &self.policy.capabilities;
        let devices = granted.devices.iter().map(|name| (Subject::Device(name.value.clone()), &name.origin));
        let ports = granted.publish.iter().map(|port| (Subject::Publish(port.value), &port.origin));
        let agents = self.policy.delegates.iter().map(|it| (Subject::Agent(it.name.clone()), &it.origin));
        for (subject, origin) in devices.chain(ports).chain(agents) {
            if !allows(ceiling, &subject, Found::InBox) {
                escapes.push(Escape::of(subject, "the ceiling does not declare it", origin));
            }
        }
        escapes
    }
}

impl Escape {
    fn of(subject: Subject, reason: impl Into<String>, origin: &Origin) -> Escape {
        Escape { what: Concern::Subject(subject), reason: reason.into(), origin: Some(origin.clone()) }
    }
}

fn allows(rules: &Rules, subject: &Subject, found: Found) -> bool {
    rules.decide(subject, found).verdict == Verdict::Allow
}

/// A name that none of `taken` holds, so that no rule treats it in a special way.
fn unused(stem: &str, taken: &[String]) -> String {
    let mut name = stem.to_owned();
    let mut number = 1;
    while taken.iter().any(|text| text.contains(&name)) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}
