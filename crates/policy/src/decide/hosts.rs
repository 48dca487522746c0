//! Decisions on hosts: first by what the program named, then by the address that it leads to.

use std::net::{IpAddr, SocketAddr};

use super::{Decision, Rules, Verdict, fix};
use crate::address::{Reach, reach};
use crate::{Flag, Grant, Host, HostRule, Hosts, Origin, Pattern, Subject};

impl HostRule {
    /// Whether the rule names `host` on `port`.
    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.ports().contains(&port) && covers(&self.hosts, host)
    }
}

impl Rules {
    /// Whether a rule, a secret or the leak meter needs to see the requests to a host.
    pub fn inspects(&self, host: &Host, port: u16) -> bool {
        let policy = &self.policy;
        policy.http.iter().any(|rule| rule.host.covers(host, port))
            || policy.git.iter().any(|rule| rule.repo.host_rule().covers(host, port))
            || policy.secrets.iter().any(|secret| secret.is_for(host, port))
            || self.lists_requests_to(host, port)
            || policy.leak.is_some()
                && !self.may_receive(&Subject::Host { host: host.clone(), port: Some(port) })
    }

    pub fn inspects_any(&self) -> bool {
        !(self.policy.http.is_empty() && self.policy.git.is_empty() && self.policy.secrets.is_empty())
            || self.policy.leak.is_some()
            || !self.policy.flow.private.is_empty()
            || self.listed().any(|entry| entry.kind() == "http")
    }

    /// Whether `ask` or `[flow]` tells some requests to a host from others.
    pub fn lists_requests_to(&self, host: &Host, port: u16) -> bool {
        self.listed().any(|entry| entry.names_requests_to(host, port))
    }

    /// The entries of `ask` and `[flow]`.
    pub fn listed(&self) -> impl Iterator<Item = &Pattern> {
        let (ask, flow) = (&self.policy.ask, &self.policy.flow);
        let lists = [ask, &flow.private, &flow.may_receive, &flow.trusted, &flow.untrusted];
        lists.into_iter().flatten().map(|entry| &entry.value)
    }

    /// Where `[network] resolve` sends a connection. A pin grants nothing by itself.
    pub fn pinned(&self, host: &Host, port: u16) -> Option<SocketAddr> {
        let Host::Name(name) = host else { return None };
        let pin = self.policy.network.resolve.get(name)?.value;
        Some(SocketAddr::new(pin.address, pin.port.unwrap_or(port)))
    }

    /// Decides, just before dialling, whether `host` may lead to `address`. `port` is the one asked for.
    pub fn decide_address(&self, host: &Host, port: u16, address: IpAddr) -> Decision {
        let decision = self.address(host, port, address.to_canonical());
        self.settle(decision, &Subject::Host { host: host.clone(), port: Some(port) })
    }

    fn address(&self, host: &Host, port: u16, address: IpAddr) -> Decision {
        let named = self.host(host, Some(port));
        if named.verdict != Verdict::Allow || self.pinned(host, port).is_some_and(|pin| pin.ip() == address) {
            return named;
        }
        let dialled = Host::Address(address);
        if host.is_loopback() && dialled.is_loopback() {
            return self.host(&dialled, Some(port));
        }
        let name = match host {
            Host::Name(name) if !host.is_localhost() => name,
            Host::Address(asked) if asked.to_canonical() == address => return named,
            _ => return Decision::deny(format!("{host} is not at {address}")),
        };
        let rule = self.rule(host, Some(port)).filter(|rule| rule.origin != Origin::UNDER_WILDCARD);
        let exact = rule.is_some_and(|rule| matches!(rule.value.hosts, Hosts::Exact(_)));
        match reach(address) {
            Reach::Public => named,
            Reach::Private if exact => named,
            Reach::Private => Decision::deny(format!(
                "it leads to the private address {address}, which no wildcard reaches"
            ))
            .fix(declare(host, Some(port))),
            Reach::Local => {
                Decision::deny(format!("it leads to {address}, a loopback, link-local or metadata address"))
                    .fix(format!("add \"{name}\" = \"{address}\" to resolve, under [network]"))
            }
            Reach::Never => {
                Decision::deny(format!("it leads to {address}, which is not the address of one host"))
            }
        }
    }

    pub(super) fn host(&self, host: &Host, port: Option<u16>) -> Decision {
        if port == Some(0) || matches!(host, Host::Address(address) if reach(*address) == Reach::Never) {
            return Decision::deny("it is not the address and port of one host");
        }
        let reason = match (self.rule(host, port), port) {
            (Some(rule), Some(_)) => return Decision::allow("declared in network").by(&rule.origin),
            (Some(rule), None) => {
                return Decision::allow(format!("declared in network, for {}", ports(&rule.value)))
                    .by(&rule.origin);
            }
            (None, _) => match self.rule(host, None) {
                Some(rule) => format!("declared in network only for {}", ports(&rule.value)).into(),
                None => self.undeclared(host),
            },
        };
        Decision { reason, ..Decision::deny("") }.fix(declare(host, port))
    }

    fn undeclared(&self, host: &Host) -> std::borrow::Cow<'static, str> {
        let rules = || self.policy.capabilities.network.iter().map(|rule| &rule.value.hosts);
        match host {
            Host::Name(name) if rules().any(|hosts| matches!(hosts, Hosts::Below(top) if top == name)) => {
                format!("\"*.{name}\" covers only the names below it").into()
            }
            _ if rules().any(|hosts| *hosts == Hosts::Any) => "\"*\" covers only public hosts".into(),
            _ => "not declared in network".into(),
        }
    }

    /// The rule that covers `host` on `port`, or on any port. An exact rule comes first: it reaches further.
    fn rule(&self, host: &Host, port: Option<u16>) -> Option<&Grant<HostRule>> {
        let fits = |rule: &&Grant<HostRule>| {
            port.is_none_or(|port| rule.value.ports().contains(&port)) && covers(&rule.value.hosts, host)
        };
        let rules = self.policy.capabilities.network.iter().filter(fits);
        rules.min_by_key(|rule| !matches!(rule.value.hosts, Hosts::Exact(_)))
    }

    pub(super) fn publish(&self, port: u16) -> Decision {
        match self.policy.capabilities.publish.iter().find(|grant| grant.value == port) {
            Some(grant) => Decision::allow("declared in publish").by(&grant.origin),
            None if self.is_bare() && self.policy.network.loopback == crate::Loopback::Open => {
                Decision::allow("on the landlock backend the box's servers listen on the host's loopback")
            }
            None => Decision::deny("not declared in publish")
                .fix(format!("add {port} to publish, or pass --publish {port}")),
        }
    }
}

fn covers(hosts: &Hosts, host: &Host) -> bool {
    let is_below = |name: &str, top: &str| name.strip_suffix(top).is_some_and(|rest| rest.ends_with('.'));
    match (hosts, host) {
        (Hosts::Exact(exact), _) if exact.is_localhost() || host.is_localhost() => {
            exact.is_loopback() && host.is_loopback()
        }
        (Hosts::Exact(exact), Host::Address(address)) => *exact == Host::from(*address),
        (Hosts::Exact(exact), Host::Name(_)) => exact == host,
        (Hosts::Below(top), Host::Name(name)) => is_below(name.as_str(), top.as_str()),
        (Hosts::Below(_), Host::Address(_)) => false,
        (Hosts::Any, Host::Name(name)) => !host.is_localhost() && !is_below(name.as_str(), "localhost"),
        (Hosts::Any, Host::Address(address)) => reach(*address) == Reach::Public,
    }
}

fn ports(rule: &HostRule) -> String {
    rule.port.map_or("ports 443 and 80".to_owned(), |port| format!("port {port}"))
}

fn declare(host: &Host, port: Option<u16>) -> String {
    let entry = match port {
        Some(port) if host.is_loopback() => format!("localhost:{port}"),
        None if host.is_loopback() => {
            return "add \"localhost:PORT\" to network, with the service's port".to_owned();
        }
        // A lookup does not tell which port is wanted.
        None => {
            return fix::add(&host.to_string(), "network (with :PORT, unless that is 443 or 80)", Flag::Host);
        }
        Some(443 | 80) => host.to_string(),
        Some(_) => host.authority(port),
    };
    fix::add(&entry, "network", Flag::Host)
}
