//! Decides where each TCP connection from the box goes, and takes it there.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use stockade_gate::Actor;
use stockade_policy::{Found, Host, Loopback, Subject, Verdict};

use crate::connection::{Connection, Slot};
use crate::socket::{self, Socket};
use crate::{GATEWAY, PROXY_PORT, Shared, dial, proxy, tunnel};

/// Where a connection goes.
pub enum Route {
    /// To us: connect the program's socket, and give the other end to [`crate::Services::serve`].
    Serve(Ticket),
    /// Nowhere. The refusal is recorded.
    Refuse,
    /// To the box's own loopback.
    Inside,
}

/// Leave for one connection.
pub struct Ticket {
    slot: Slot,
    service: Box<Service>,
}

enum Service {
    Proxy(Actor),
    Direct { connection: Connection, host: Host, port: u16 },
}

pub(crate) fn route(shared: &Shared, actor: &Actor, to: SocketAddr) -> Route {
    let (address, port) = (destination(to.ip()), to.port());
    // No server has port 0, and resolvers "connect" to it only to learn their own address.
    if port == 0 {
        return Route::Inside;
    }
    let host = shared.names.host_at(address);
    let subject = Subject::Host { host: host.clone(), port: Some(port) };
    let to_proxy = address == GATEWAY && port == PROXY_PORT;
    if !to_proxy && (address == GATEWAY || address.is_loopback() && !declared(shared, &subject)) {
        return inside(shared, actor, address, port);
    }
    let Some(slot) = shared.connections.admit(actor, &subject) else { return Route::Refuse };
    let service = if to_proxy {
        Service::Proxy(actor.clone())
    } else {
        let Ok(connection) = shared.connections.open(actor, subject) else { return Route::Refuse };
        Service::Direct { connection, host, port }
    };
    Route::Serve(Ticket { slot, service: Box::new(service) })
}

/// The address that the kernel would really connect to.
fn destination(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

fn declared(shared: &Shared, subject: &Subject) -> bool {
    shared.gate.rules().decide(subject, Found::InBox).verdict == Verdict::Allow
}

/// A connection that stays in the box. It is recorded only if it was probably meant for the host.
fn inside(shared: &Shared, actor: &Actor, address: IpAddr, port: u16) -> Route {
    let policy = &shared.gate.rules().policy;
    let subject = Subject::Host { host: dial::by_name(address), port: Some(port) };
    // The host's listener on a published port is our own.
    let published = policy.capabilities.publish.iter().any(|grant| grant.value == port);
    let meant_for_host = address.is_loopback() && !published && shared.listeners.only_on_host(port);
    let closed = matches!(policy.network.loopback, Loopback::Services);
    if meant_for_host {
        let reason = "the server on that port runs on the host, and the box has a loopback of its own";
        let fix = shared.gate.rules().decide(&subject, Found::InBox).fix;
        shared.gate.refuse(actor, &subject, reason, fix.as_deref(), false);
    } else if closed {
        let reason = "loopback = \"services\" closes the box's own ports";
        shared.gate.refuse(actor, &subject, reason, Some("set loopback = \"open\" in [network]"), false);
    }
    if closed { Route::Refuse } else { Route::Inside }
}

impl Ticket {
    pub(crate) fn fail(self, error: &io::Error) {
        if let Service::Direct { connection, .. } = *self.service {
            connection.fail(error);
        }
    }
}

pub(crate) async fn serve(shared: Arc<Shared>, ticket: Ticket, stream: std::net::TcpStream) {
    let stream = match socket::adopt(stream) {
        Ok(stream) => stream,
        Err(error) => return ticket.fail(&error),
    };
    match *ticket.service {
        // Boxed, so that a plain tunnel's task is not as large as the proxy's.
        Service::Proxy(actor) => Box::pin(proxy::serve(shared, actor, ticket.slot, stream)).await,
        Service::Direct { connection, host, port } => {
            let inside = Socket::Tcp(stream);
            match dial::dial(&shared, &connection, &host, port).await {
                Ok(outside) => {
                    tunnel::join(&shared.pipes, &connection, ticket.slot, inside, Socket::Tcp(outside)).await;
                }
                // The program's connect has already succeeded, so a reset is the nearest to a refusal.
                Err(_) => inside.reset_on_close(),
            }
        }
    }
}
