//! Connects to an allowed host. The value that was checked is the one that is looked up, and
//! each address goes to the gate before it is dialled.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use stockade_gate::Actor;
use stockade_policy::{Host, Verdict};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Shared;
use crate::company::Via;
use crate::connection::{Connection, Failure};
use crate::lookup::{addresses, is_written_out};

/// For the lookup and all the addresses together.
pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// For a lookup that only advises. Behind a proxy, outside names often get no answer.
const GLANCE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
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
