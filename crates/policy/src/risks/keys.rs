//! Risks of model routes, secrets and git rules.

use super::Risk;
use crate::{Concern, Found, Host, HostRule, Hosts, Origin, Rules, Site, Subject, Verdict};

const SSH_PORT: u16 = 22;

pub(super) fn risks(rules: &Rules) -> Vec<Risk> {
    let policy = &rules.policy;
    let mut risks = Vec::new();
    let mut add = |kind, what, origin: &Origin, reason| {
        let risk = Risk { kind, what, reason, origin: Some(origin.clone()) };
        if !risks.contains(&risk) {
            risks.push(risk);
        }
    };
    let host = |host: &Host, port| Subject::Host { host: host.clone(), port: Some(port) };
    for route in &policy.declared_models {
        let (name, site) = (&route.name, &route.url.site);
        if !site.tls && !route.key.is_empty() && !is_local(rules, site) {
            let reason = format!("the route `{name}` sends its key to {site} unencrypted; use https://");
            add("plain_key", Concern::Key("models.url"), &route.origin, reason);
        }
        if !route.hosted_tools.is_empty() {
            let tools = route.hosted_tools.join(", ");
            let reason = format!("the provider runs {tools}, which can send data where no rule sees it");
            add("hosted_tools", Concern::Key("models.hosted_tools"), &route.origin, reason);
        }
        let provider = host(&site.host, site.port);
        if let Some(origin) = opened_by(rules, &provider).filter(|_| !has_rules(rules, &site.host, site.port))
        {
            let reason = format!(
                "the program can reach the provider of `{name}` past the gateway's budgets and screening; \
                 the gateway needs no grant"
            );
            add("past_gateway", Concern::Subject(provider), &origin, reason);
        }
    }
    for secret in &policy.secrets {
        for rule in &secret.hosts {
            let (name, what) = (&secret.name, Concern::Key("secrets.hosts"));
            if !is_reached(rules, rule) {
                let reason = format!("{name} is for {rule}, which is not declared; add it to network");
                add("unused_secret", what, &secret.origin, reason);
            } else if !matches!(rule.hosts, Hosts::Exact(_)) {
                let reason = format!("{name} goes to whoever has a name in {rule}; name each host");
                add("wide_secret", what, &secret.origin, reason);
            }
        }
    }
    for rule in &policy.git {
        let ssh = host(&rule.repo.host, SSH_PORT);
        if let Some(origin) = opened_by(rules, &ssh) {
            let reason = "[[git]] rules do not see git over ssh, which reaches every repository and ref";
            add("past_rules", Concern::Subject(ssh), &origin, reason.to_owned());
        }
    }
    let any = policy.capabilities.network.iter().filter(|rule| rule.value.hosts == Hosts::Any);
    for rule in any.filter(|_| !policy.http.is_empty() || !policy.git.is_empty()) {
        let reason = "a server with request rules can be reached by its address or by another name, where no \
                      rule applies; list the hosts instead";
        add("past_rules", Concern::Key("capabilities.network"), &rule.origin, reason.to_owned());
    }
    risks
}

fn is_local(rules: &Rules, site: &Site) -> bool {
    match (rules.pinned(&site.host, site.port), &site.host) {
        (Some(pin), _) => pin.ip().is_loopback(),
        (None, Host::Address(address)) => address.is_loopback(),
        (None, host) => host.is_localhost(),
    }
}

fn opened_by(rules: &Rules, subject: &Subject) -> Option<Origin> {
    let decision = rules.decide(subject, Found::InBox);
    decision.origin.filter(|_| decision.verdict == Verdict::Allow)
}

fn has_rules(rules: &Rules, host: &Host, port: u16) -> bool {
    rules.policy.http.iter().any(|rule| rule.host.covers(host, port))
}

/// Whether `network` opens some host that `wanted` names.
fn is_reached(rules: &Rules, wanted: &HostRule) -> bool {
    let meets = |one: &HostRule, other: &HostRule, port| match &one.hosts {
        Hosts::Exact(host) => other.covers(host, port),
        Hosts::Below(top) => format!("a.{top}").parse().is_ok_and(|host| other.covers(&host, port)),
        Hosts::Any => false,
    };
    rules.policy.capabilities.network.iter().map(|rule| &rule.value).any(|rule| {
        let mut shared = rule.ports().iter().filter(|port| wanted.ports().contains(port));
        shared.any(|port| meets(rule, wanted, *port) || meets(wanted, rule, *port))
    })
}
