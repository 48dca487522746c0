//! Connects to an allowed host. The value that was checked is the one that is looked up, and
//! each address goes to the gate before it is dialled.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use stockade_gate::Actor;
use stockade_policy::{Host, Verdict};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::Shared;
use crate::company::Via;
use crate::connection::{Connection, Failure};

/// Lookups at once. Each takes a thread; others wait their turn.
pub(crate) const MAX_LOOKUPS: usize = 16;
/// For the lookup and all the addresses together.
pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// For a lookup that only advises. Behind a proxy, outside names often get no answer.
const GLANCE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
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

/// Dials for `connection`, which the gate has allowed, and notes a failure there.
pub(crate) async fn dial(
    shared: &Shared,
    connection: &Connection,
    host: &Host,
    port: u16,
) -> Result<TcpStream, Failure> {
    let reached = reach(shared, Some(&connection.actor), host, port, false).await;
    Ok(reached.inspect_err(|failure| connection.fail(failure))?.0)
}

/// As [`dial`], for plain HTTP. Many proxies tunnel only to port 443, and take such requests themselves.
pub(crate) async fn plain(
    shared: &Shared,
    connection: &Connection,
    host: &Host,
    port: u16,
) -> Result<(TcpStream, Option<Via>), Failure> {
    let reached = reach(shared, Some(&connection.actor), host, port, true).await;
    reached.inspect_err(|failure| connection.fail(failure))
}

/// Dials an endpoint that the manifest names for stockade itself. The program chose none of it, so it may
/// be at any address.
pub(crate) async fn own(shared: &Shared, host: &Host, port: u16) -> Result<TcpStream, Failure> {
    Ok(reach(shared, None, host, port, false).await?.0)
}

/// `actor` is who in the box chose this host, if anyone did.
async fn reach(
    shared: &Shared,
    actor: Option<&Actor>,
    host: &Host,
    port: u16,
    plain: bool,
) -> Result<(TcpStream, Option<Via>), Failure> {
    let check = |address| match actor.map(|actor| shared.gate.dial(actor, host, port, address)) {
        Some(decision) if decision.verdict != Verdict::Allow => Err(Failure::Denied(decision)),
        _ => Ok(()),
    };
    let company = shared.company.as_ref().filter(|_| shared.gate.rules().pinned(host, port).is_none());
    let proxy = company.map_or(Ok(None), |company| company.proxy_for(host, port, plain));
    let attempt = async {
        let Some(proxy) = proxy.map_err(Failure::Unreachable)? else {
            return Ok((direct(shared, host, port, actor.is_none(), check).await?, None));
        };
        // The proxy makes its own lookup, which we cannot check. Ours shows at least where a name that
        // the program chose leads from here.
        if actor.is_some() && !is_written_out(shared, host, port) {
            let found = timeout(GLANCE_TIMEOUT, addresses(shared, host, port, false)).await;
            found.into_iter().flatten().flatten().try_for_each(|address| check(address.ip()))?;
        }
        let stream = direct(shared, &proxy.host, proxy.port, true, |_| Ok(())).await;
        let mut stream = stream
            .map_err(|cause| Failure::Unreachable(format!("the proxy in {}: {cause}", proxy.setting)))?;
        if plain {
            let authority = host.authority(Some(port).filter(|port| *port != 80));
            return Ok((stream, Some(Via { proxy, authority })));
        }
        proxy.connect(&mut stream, host, port).await.map_err(Failure::Unreachable)?;
        Ok((stream, None))
    };
    let late = || Failure::Unreachable(format!("no answer within {} seconds", DIAL_TIMEOUT.as_secs()));
    timeout(DIAL_TIMEOUT, attempt).await.unwrap_or_else(|_| Err(late()))
}

async fn direct(
    shared: &Shared,
    host: &Host,
    port: u16,
    own: bool,
    check: impl Fn(IpAddr) -> Result<(), Failure>,
) -> Result<TcpStream, Failure> {
    let addresses = addresses(shared, host, port, own).await;
    let addresses =
        addresses.map_err(|error| Failure::Unreachable(format!("cannot look up {host}: {error}")))?;
    let stream = first_to_answer(addresses, check).await?;
    crate::page::keep_out(&stream)?;
    if own {
        keep_from_the_box(shared, &stream)?;
    }
    // Neither is needed for a working connection. Keep-alive frees the place of one whose peer has vanished.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
    Ok(stream)
}

/// A box that shares the host's loopback can take the port of a server that is down, and would be sent its key.
/// Asked once the connection is made, since a port is noted before the box can listen there.
fn keep_from_the_box(shared: &Shared, stream: &TcpStream) -> Result<(), Failure> {
    // A peer that has hung up already can be sent nothing.
    let (Ok(peer), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else { return Ok(()) };
    let is_here = peer.ip().to_canonical().is_loopback() || peer.ip() == local.ip();
    if is_here && shared.listeners.was_bound(peer.port()) {
        return Err(Failure::Unreachable(format!(
            "the box itself has bound port {}; start that server outside the box, before the run",
            peer.port()
        )));
    }
    Ok(())
}

/// Whether the manifest has this very name, not a wildcard.
/// A name that a person granted is looked up just as they saw it, so it does not count.
pub(crate) fn is_written_out(shared: &Shared, host: &Host, port: u16) -> bool {
    shared.gate.rules().decide_address(host, port, Ipv4Addr::new(10, 0, 0, 1).into()).verdict
        == Verdict::Allow
}

async fn addresses(shared: &Shared, host: &Host, port: u16, own: bool) -> io::Result<Vec<SocketAddr>> {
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

/// Tries in turn the addresses that pass `check`, without waiting for a slow one to fail.
async fn first_to_answer(
    addresses: Vec<SocketAddr>,
    check: impl Fn(IpAddr) -> Result<(), Failure>,
) -> Result<TcpStream, Failure> {
    let mut waiting = VecDeque::from(addresses);
    let mut attempts = JoinSet::new();
    let (mut denied, mut failed) = (None, None);
    loop {
        if let Some(address) = waiting.pop_front() {
            if let Err(denial) = check(address.ip()) {
                denied.get_or_insert(denial);
                continue;
            }
            attempts.spawn(async move { (address, TcpStream::connect(address).await) });
        }
        let patience = if waiting.is_empty() { DIAL_TIMEOUT } else { HEAD_START };
        match timeout(patience, attempts.join_next()).await {
            Ok(Some(Ok((_, Ok(stream))))) => return Ok(stream),
            Ok(Some(Ok((address, Err(error))))) => {
                failed.get_or_insert(Failure::Unreachable(format!("cannot connect to {address}: {error}")));
            }
            Ok(Some(Err(_))) | Err(_) => {}
            Ok(None) => {
                let nothing = || Failure::Unreachable("the name has no address".into());
                return Err(failed.or(denied).unwrap_or_else(nothing));
            }
        }
    }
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
