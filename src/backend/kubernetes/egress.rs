//! The rules of the NetworkPolicy. It knows no names, so it only backs the supervisor's proxy: by port and by address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};
use stockade_policy::{Host, Hosts, OnDenial, Policy, Transport};

const LINK_LOCAL: [&[&str]; 2] = [&["169.254.0.0/16"], &["fe80::/10"]];
const PRIVATE: [&[&str]; 2] =
    [&["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"], &["fc00::/7"]];

/// As the proxy has it: a wildcard never reaches a private address, and only an address reaches a link-local one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Address(IpAddr),
    Public,
    Named,
}

/// Each place that the supervisor may connect to, with the key that names it. A pinned name counts as its address.
pub fn destinations(policy: &Policy) -> Vec<(&'static str, Hosts, u16)> {
    let mut all = Vec::new();
    for rule in super::check::capabilities(policy).flat_map(|own| &own.network) {
        all.extend(rule.value.ports().iter().map(|&port| ("`network`", rule.value.hosts.clone(), port)));
    }
    let remote = policy.tools.iter().filter_map(|table| match &table.transport {
        Transport::Remote { url, .. } => Some(("[tools]", url)),
        Transport::Stdio { .. } => None,
    });
    for (key, url) in policy.models.iter().map(|route| ("[[models]]", &route.url)).chain(remote) {
        all.push((key, Hosts::Exact(url.site.host.clone()), url.site.port));
    }
    if let Some((host, port)) = policy.network.proxy_address() {
        all.push(("`proxy`", Hosts::Exact(host), port.unwrap_or(80)));
    }
    let mut pinned = Vec::new();
    for (name, pin) in &policy.network.resolve {
        let exact = Hosts::Exact(Host::Name(name.clone()));
        let fits = |hosts: &Hosts| match hosts {
            Hosts::Below(top) => name.as_str().ends_with(&format!(".{}", top.as_str())),
            _ => *hosts == Hosts::Any || *hosts == exact,
        };
        let address = Hosts::Exact(Host::Address(pin.value.address));
        let ports =
            all.iter().filter(|(_, hosts, _)| fits(hosts)).map(|(.., port)| pin.value.port.unwrap_or(*port));
        pinned.extend(ports.map(|port| ("`resolve`", address.clone(), port)));
        all.retain(|(_, hosts, _)| *hosts != exact);
    }
    all.into_iter().chain(pinned).collect()
}

pub fn rules(policy: &Policy) -> Vec<Value> {
    let mut open: BTreeMap<Peer, BTreeSet<u16>> = BTreeMap::new();
    for (_, hosts, port) in destinations(policy) {
        let peer = match hosts {
            Hosts::Exact(Host::Address(address)) => Peer::Address(address),
            Hosts::Exact(Host::Name(_)) => Peer::Named,
            Hosts::Any | Hosts::Below(_) => Peer::Public,
        };
        open.entry(peer).or_default().insert(port);
    }
    // A person may approve any host and port.
    if policy.on_denial == OnDenial::Ask {
        open.insert(Peer::Named, BTreeSet::new());
    }
    let needs_dns = open.keys().any(|peer| !matches!(peer, Peer::Address(_)));
    let dns = json!({"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]});
    let rule = |(peer, ports): (&Peer, &BTreeSet<u16>)| {
        let each = ports.iter().map(|port| json!({"protocol": "TCP", "port": port}));
        let ports: Vec<_> = each.chain(ports.is_empty().then(|| json!({"protocol": "TCP"}))).collect();
        json!({"to": peers(peer), "ports": ports})
    };
    open.iter().map(rule).chain(needs_dns.then_some(dns)).collect()
}

fn peers(peer: &Peer) -> Vec<Value> {
    let all_but = |more: [&[&str]; 2]| {
        let blocks = ["0.0.0.0/0", "::/0"].into_iter().zip(LINK_LOCAL).zip(more);
        blocks
            .map(|((all, local), more)| json!({"ipBlock": {"cidr": all, "except": ([local, more].concat())}}))
            .collect()
    };
    match peer {
        Peer::Address(address) => {
            vec![
                json!({"ipBlock": {"cidr": format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 })}}),
            ]
        }
        Peer::Public => all_but(PRIVATE),
        // Some network plugins match no pod by its address.
        Peer::Named => [all_but([&[], &[]]), vec![json!({"namespaceSelector": {}})]].concat(),
    }
}
