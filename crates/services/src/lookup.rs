//! The addresses that a host stands for on this machine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use stockade_policy::{Host, Verdict};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::Shared;

/// Lookups at once. Each takes a thread; others wait their turn.
pub(crate) const MAX_LOOKUPS: usize = 16;
const MAX_ADDRESSES: usize = 16;

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub(crate) struct Lookups(Arc<Semaphore>);

impl Lookups {
    pub(crate) fn new() -> Lookups {
        Lookups(Arc::new(Semaphore::new(MAX_LOOKUPS)))
    }
}

/// `localhost` for its two addresses, as manifests spell them; any other address as it is.
pub(crate) fn by_name(address: IpAddr) -> Host {
    let name = LOCALHOST.contains(&address).then(|| "localhost".parse().ok());
    name.flatten().unwrap_or(Host::Address(address))
}

/// Whether the manifest has this very name, not a wildcard.
/// A name that a person granted is looked up just as they saw it, so it does not count.
pub(crate) fn is_written_out(shared: &Shared, host: &Host, port: u16) -> bool {
    shared.gate.rules().decide_address(host, port, Ipv4Addr::new(10, 0, 0, 1).into()).verdict
        == Verdict::Allow
}

pub(crate) async fn addresses(
    shared: &Shared,
    host: &Host,
    port: u16,
    own: bool,
) -> io::Result<Vec<SocketAddr>> {
    if let Some(pinned) = shared.gate.rules().pinned(host, port) {
        return Ok(vec![pinned]);
    }
    let may_reach = |address| {
        shared.gate.dial_rules(host, port).decide_address(host, port, address).verdict == Verdict::Allow
    };
    let addresses = match host {
        // `localhost:PORT` is one grant, whichever of its two addresses the client and the server chose.
        Host::Address(address) if LOCALHOST.contains(address) => {
            let other = LOCALHOST.into_iter().filter(|other| other != address && may_reach(*other));
            [*address].into_iter().chain(other).collect()
        }
        Host::Address(address) => vec![*address],
        Host::Name(_) if host.is_localhost() => LOCALHOST.to_vec(),
        Host::Name(_) => {
            // Only a name that the user wrote out may take a search domain: the program must not
            // turn `*.docs.example` into other domains.
            let (name, search) = (host.to_string(), own || is_written_out(shared, host, port));
            let turn = Arc::clone(&shared.lookups.0).acquire_owned().await.map_err(io::Error::other)?;
            let look_up = move || {
                let _turn = turn;
                look_up(&name, search)
            };
            alternate_families(spawn_blocking(look_up).await??)
        }
    };
    Ok(addresses.into_iter().take(MAX_ADDRESSES).map(|address| SocketAddr::new(address, port)).collect())
}

fn look_up(name: &str, search: bool) -> io::Result<Vec<IpAddr>> {
    let mut name = name.to_owned();
    if !search {
        // The final dot rules out search domains, but makes the C library miss /etc/hosts.
        let hosts = std::fs::read("/etc/hosts").unwrap_or_default();
        let listed = listed(&String::from_utf8_lossy(&hosts), &name);
        if !listed.is_empty() {
            return Ok(listed);
        }
        name.push('.');
    }
    Ok((name, 0).to_socket_addrs()?.map(|address| address.ip().to_canonical()).collect())
}

/// The addresses that a hosts file gives for `name`.
fn listed(hosts: &str, name: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_ascii_whitespace();
        let address = words.next()?;
        words.find(|word| word.eq_ignore_ascii_case(name))?;
        Some(address.parse::<IpAddr>().ok()?.to_canonical())
    };
    hosts.lines().filter_map(address).collect()
}

/// Takes IPv6 and IPv4 by turns, so that a family with a dead route costs one head start at most.
fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::new();
    for address in addresses {
        let [v4, v6] = &mut seen;
        let rank = if address.is_ipv4() { v4 } else { v6 };
        *rank += 1;
        ranked.push((*rank, address));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(addresses: &str) -> Vec<IpAddr> {
        addresses.split(' ').map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn families_take_turns_in_the_resolvers_order() {
        assert_eq!(
            alternate_families(parse("::2 ::3 ::4 10.0.0.1 10.0.0.2")),
            parse("::2 10.0.0.1 ::3 10.0.0.2 ::4")
        );
        assert_eq!(alternate_families(parse("10.0.0.1 10.0.0.2 ::2")), parse("10.0.0.1 ::2 10.0.0.2"));
    }

    #[test]
    fn a_hosts_file_matches_whole_names_outside_comments() {
        let hosts =
            "10.0.0.1 x A.test\n10.0.0.2 b.a.test # a.test\n# 10.0.0.3 a.test\n::ffff:10.0.0.4\ta.test\n\n";
        assert_eq!(listed(hosts, "a.test"), parse("10.0.0.1 10.0.0.4"));
    }
}
