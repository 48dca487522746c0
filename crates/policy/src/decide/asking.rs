//! Which steps wait for a person.

use super::{Decision, Rules, Verdict};
use crate::{
    BUILT_IN_TOOLS, Capabilities, Grant, Host, HostRule, Hosts, OnDenial, Origin, Policy, Subject,
    toml_string,
};

impl Rules {
    /// Applies `ask` to a decision. It never allows what is denied.
    pub fn asked(&self, subject: &Subject, decision: Decision) -> Decision {
        if decision.verdict != Verdict::Allow || self.policy.ask.is_empty() || stays_inside(subject) {
            return decision;
        }
        match self.policy.ask.iter().find(|entry| entry.value.may_match(subject)) {
            Some(entry) => {
                let reason = format!("ask has {}", toml_string(&entry.value.to_string()));
                Decision { verdict: Verdict::Ask, ..Decision::allow(reason) }.by(&entry.origin)
            }
            None => decision,
        }
    }

    /// Decides on a host before the `ask` list has its say. An expected denial troubles nobody.
    pub(crate) fn reach(&self, host: &Host, port: Option<u16>) -> Decision {
        let decision = self.host(host, port);
        let is_grantable = decision.verdict == Verdict::Deny && decision.fix.is_some();
        if !is_grantable {
            return decision;
        }
        match (self.expects(&Subject::Host { host: host.clone(), port }), self.policy.on_denial, port) {
            (false, OnDenial::Ask, Some(_)) => Decision { verdict: Verdict::Ask, ..decision },
            (false, OnDenial::Ask, None) => Decision::allow("a person is asked when the program connects"),
            (expected, ..) => decision.quiet_if(expected),
        }
    }

    /// Rules for the addresses of one host and the requests to it, as if it were declared on this port.
    pub fn granting(&self, host: &Host, port: u16) -> Rules {
        let own = &self.policy;
        let value = HostRule { hosts: Hosts::Exact(host.clone()), port: Some(port) };
        let granted = Grant { value, origin: Origin::BuiltIn("granted by a person".into()) };
        let network = own.capabilities.network.iter().cloned().chain([granted]).collect();
        let policy = Policy {
            capabilities: Capabilities { network, ..Capabilities::default() },
            network: own.network.clone(),
            quiet: own.quiet.clone(),
            ask: own.ask.clone(),
            http: own.http.clone(),
            git: own.git.clone(),
            secrets: own.secrets.clone(),
            flow: own.flow.clone(),
            leak: own.leak.clone(),
            ..Policy::default()
        };
        Rules { policy, ..Rules::default() }
    }
}

/// A lookup only hands out a stand-in address, and stockade answers its own tools itself.
pub(super) fn stays_inside(subject: &Subject) -> bool {
    match subject {
        Subject::Host { port, .. } => port.is_none(),
        Subject::Tool(name) => BUILT_IN_TOOLS.contains(&name.as_str()),
        _ => false,
    }
}
