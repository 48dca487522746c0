//! Compares where two boxes may connect: the names, and the addresses that the names may lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Concern, Escape, allows, unused};
use crate::{Found, Grant, Host, HostRule, Hosts, Rules, Subject, Verdict};

/// Stands for every private address.
const PRIVATE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

pub(super) fn compare(rules: &Rules, ceiling: &Rules) -> Vec<Escape> {
    let sides = [&rules.policy, &ceiling.policy];
    let pinned = sides.iter().flat_map(|policy| policy.network.resolve.keys());
    let pinned: Vec<_> = pinned.map(|name| Host::Name(name.clone())).collect();
    let written = sides.iter().flat_map(|policy| &policy.capabilities.network);
    let taken = written.map(|rule| rule.value.to_string()).chain(pinned.iter().map(Host::to_string));
    let other = unused("any-host", &taken.collect::<Vec<_>>());

    let mut escapes = Vec::new();
    for rule in &rules.policy.capabilities.network {
        let examples = examples(&rule.value.hosts, &other);
        if examples.is_empty() && !covers_whole(ceiling, &rule.value) {
            let reason = format!("the ceiling does not declare \"{}\"", rule.value);
            let origin = Some(rule.origin.clone());
            escapes.push(Escape { what: Concern::Key("capabilities.network"), reason, origin });
        }
        let mut ports = rule.value.ports().iter();
        escapes.extend(
            ports.find_map(|port| examples.iter().find_map(|host| escape(rules, ceiling, host, *port))),
        );
    }
    // A wildcard treats a pinned name unlike its others.
    let mut ports: Vec<_> =
        rules.policy.capabilities.network.iter().flat_map(|rule| rule.value.ports()).collect();
    ports.sort();
    ports.dedup();
    for host in &pinned {
        escapes.extend(ports.iter().rev().find_map(|port| escape(rules, ceiling, host, **port)));
    }
    let mut distinct: Vec<Escape> = Vec::new();
    for escape in escapes {
        if !distinct.contains(&escape) {
            distinct.push(escape);
        }
    }
    distinct
}

/// Hosts such that a ceiling which allows those that `hosts` covers allows all of `hosts`.
fn examples(hosts: &Hosts, other: &str) -> Vec<Host> {
    let names = |names: &[String]| names.iter().filter_map(|name| name.parse().ok()).collect();
    match hosts {
        // `localhost` opens both addresses.
        Hosts::Exact(host) if host.is_localhost() => {
            vec![
                host.clone(),
                Host::Address(Ipv4Addr::LOCALHOST.into()),
                Host::Address(Ipv6Addr::LOCALHOST.into()),
            ]
        }
        Hosts::Exact(host) if host.is_loopback() => {
            [vec![host.clone()], names(&["localhost".into()])].concat()
        }
        Hosts::Exact(host) => vec![host.clone()],
        Hosts::Below(top) => names(&[format!("{other}.{top}")]),
        Hosts::Any => names(&[format!("{other}.example"), other.to_owned()]),
    }
}

/// For a wildcard so long that no example fits into a name.
fn covers_whole(ceiling: &Rules, rule: &HostRule) -> bool {
    ceiling.policy.capabilities.network.iter().any(|Grant { value, .. }| value == rule)
}

fn escape(rules: &Rules, ceiling: &Rules, host: &Host, port: u16) -> Option<Escape> {
    let subject = Subject::Host { host: host.clone(), port: Some(port) };
    let decision = rules.decide(&subject, Found::InBox);
    let origin = decision.origin.filter(|_| decision.verdict == Verdict::Allow)?;
    if !allows(ceiling, &subject, Found::InBox) {
        return Some(Escape::of(subject, "the ceiling does not declare it", &origin));
    }
    let Host::Name(name) = host else { return None };
    let reaches = |rules: &Rules| rules.decide_address(host, port, PRIVATE).verdict == Verdict::Allow;
    match (rules.pinned(host, port), ceiling.pinned(host, port)) {
        (Some(pin), bound) => {
            let address = Subject::Host { host: pin.ip().into(), port: Some(pin.port()) };
            let origin = &rules.policy.network.resolve.get(name)?.origin;
            let reason = format!("resolve sends {name} there, and the ceiling does not");
            (bound != Some(pin) && !allows(ceiling, &address, Found::InBox))
                .then(|| Escape::of(address, reason, origin))
        }
        (None, Some(pin)) => {
            let reason = format!("the ceiling lets this name lead only to {pin}; pin it in resolve too");
            Some(Escape::of(subject, reason, &origin))
        }
        (None, None) => {
            let reason = "an exact name may lead to a private address, and the ceiling's wildcard may not; \
                          name it in the ceiling too";
            (reaches(rules) && !reaches(ceiling)).then(|| Escape::of(subject, reason, &origin))
        }
    }
}
