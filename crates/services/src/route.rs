//! Decides where each TCP connection from the box goes, and takes it there.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use stockade_gate::{Actor, Pending};
use stockade_policy::{Found, Host, Loopback, Subject, Verdict};
use tokio::net::TcpStream;

use crate::asking::Client;
use crate::connection::{Connection, Failure, Slot};
use crate::proxy::link::Link;
use crate::socket::{self, Socket};
use crate::{
    GATEWAY, LOCAL_PORT, PROXY_PORT, Shared, dial, dns, gateway, inspect, lookup, opening, proxy, tunnel,
};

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
    Gateway(Actor),
    Dns(Actor),
    Direct(Target, Connection),
    /// It waits for a person, who must not hold up the caller of `route`.
    Held(Actor, Target, Pending),
}

/// A host and port that the program asked for.
#[derive(Clone, PartialEq)]
pub(crate) struct Target {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

/// What a stream from the program is about to be joined to.
pub(crate) enum Far {
    Gateway(Actor),
    Inspected(Target, Connection),
    Tunnel(Target, Link),
}

pub(crate) fn route(shared: &Shared, actor: &Actor, to: SocketAddr) -> Route {
    let (address, port) = (destination(to.ip()), to.port());
    // No server has port 0, and resolvers "connect" to it only to learn their own address.
    if port == 0 {
        return Route::Inside;
    }
    let host = shared.names.host_at(address);
    let subject = Subject::Host { host: host.clone(), port: Some(port) };
    let asks_name = port == dns::PORT && shared.gate.rules().is_bare();
    let to_us = address == GATEWAY && (asks_name || [PROXY_PORT, LOCAL_PORT].contains(&port));
    if !to_us && (address == GATEWAY || address.is_loopback() && !leads_out(shared, &host, port)) {
        return inside(shared, actor, address, port);
    }
    let Some(slot) = shared.connections.admit(actor, &subject) else { return Route::Refuse };
    let service = match (to_us, port) {
        (true, PROXY_PORT) => Service::Proxy(actor.clone()),
        (true, dns::PORT) => Service::Dns(actor.clone()),
        (true, _) => Service::Gateway(actor.clone()),
        (false, _) => {
            let target = Target { host, port };
            let step = opening::begin(shared, actor, &target).ready();
            match step.map(|step| shared.connections.opened(actor, subject, step)) {
                Ok(Ok(connection)) => Service::Direct(target, connection),
                Ok(Err(_)) => return Route::Refuse,
                Err(pending) => Service::Held(actor.clone(), target, pending),
            }
        }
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

/// Whether a port of loopback is the host's: it is granted, or it can be and only the host listens there.
fn leads_out(shared: &Shared, host: &Host, port: u16) -> bool {
    let rules = shared.gate.dial_rules(host, port);
    let subject = Subject::Host { host: host.clone(), port: Some(port) };
    rules.policy.capabilities.network.iter().any(|rule| rule.value.covers(host, port))
        || rules.decide(&subject, Found::InBox).verdict == Verdict::Ask && only_on_host(shared, port)
}

fn only_on_host(shared: &Shared, port: u16) -> bool {
    // The host's listener on a published port is our own.
    let published = shared.gate.rules().policy.capabilities.publish.iter().any(|grant| grant.value == port);
    (!published || shared.gate.rules().is_bare()) && shared.listeners.only_on_host(port)
}

/// A connection that stays in the box. It is recorded only if it was probably meant for the host.
fn inside(shared: &Shared, actor: &Actor, address: IpAddr, port: u16) -> Route {
    let policy = &shared.gate.rules().policy;
    let subject = Subject::Host { host: lookup::by_name(address), port: Some(port) };
    let meant_for_host = address.is_loopback() && only_on_host(shared, port);
    let closed = matches!(policy.network.loopback, Loopback::Services);
    if meant_for_host {
        let reason = match shared.gate.rules().is_bare() {
            true => "the server on that port is the host's",
            false => "the server on that port runs on the host, and the box has a loopback of its own",
        };
        let fix = shared.gate.rules().decide(&subject, Found::InBox).fix;
        shared.gate.refuse(actor, &subject, reason, fix.as_deref(), false);
    } else if closed {
        let reason = "loopback = \"services\" closes the box's own ports";
        shared.gate.refuse(actor, &subject, reason, Some("set loopback = \"open\" in [network]"), false);
    }
    if closed || meant_for_host && shared.gate.rules().is_bare() { Route::Refuse } else { Route::Inside }
}

impl Ticket {
    pub(crate) fn fail(self, error: &io::Error) {
        if let Service::Direct(_, connection) = *self.service {
            connection.fail(error);
        }
    }
}

pub(crate) async fn serve(shared: Arc<Shared>, ticket: Ticket, stream: std::net::TcpStream) {
    let stream = match socket::adopt(stream) {
        Ok(stream) => stream,
        Err(error) => return ticket.fail(&error),
    };
    Client::of(&stream, &shared).serve(take_there(shared, ticket, stream)).await;
}

async fn take_there(shared: Arc<Shared>, ticket: Ticket, stream: TcpStream) {
    let far = match *ticket.service {
        // Boxed, so that a plain tunnel's task is not as large as the proxy's.
        Service::Proxy(actor) => return Box::pin(proxy::serve(shared, actor, ticket.slot, stream)).await,
        Service::Dns(actor) => return drop(Box::pin(dns::serve_stream(&shared, actor, stream)).await),
        Service::Gateway(actor) => Ok(Far::Gateway(actor)),
        Service::Direct(target, connection) => Far::allowed(&shared, target, connection).await,
        Service::Held(actor, target, pending) => {
            match opening::finish(&shared, &actor, &target, pending).await {
                Ok(connection) => Far::allowed(&shared, target, connection).await,
                Err(failure) => Err(failure),
            }
        }
    };
    match far {
        Ok(far) => far.join(shared, ticket.slot, stream).await,
        // The program's connect has already succeeded, so a reset is the nearest to a refusal.
        Err(_) => Socket::Tcp(stream).reset_on_close(),
    }
}

impl Target {
    /// A client that looks a name up itself asks the proxy for the address that our DNS gave it.
    pub(crate) fn by_name(self, shared: &Shared) -> Target {
        match self.host {
            Host::Address(address) => Target { host: shared.names.host_at(address), ..self },
            Host::Name(_) => self,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject::Host { host: self.host.clone(), port: Some(self.port) }
    }

    pub(crate) fn is_gateway(&self) -> bool {
        self.host == Host::Address(GATEWAY.into()) && self.port == LOCAL_PORT
    }

    pub(crate) fn is_inspected(&self, shared: &Shared) -> bool {
        shared.gate.rules().inspects(&self.host, self.port)
    }
}

impl Far {
    /// Asks the gate, for `CONNECT` and for SOCKS.
    pub(crate) async fn reach(shared: &Shared, actor: &Actor, target: Target) -> Result<Far, Failure> {
        if target.is_gateway() {
            return Ok(Far::Gateway(actor.clone()));
        }
        let connection = opening::open(shared, actor, &target).await?;
        Far::allowed(shared, target, connection).await
    }

    /// Every stream to a host comes through here, so none to an inspected host can become a tunnel.
    async fn allowed(shared: &Shared, target: Target, connection: Connection) -> Result<Far, Failure> {
        if target.is_inspected(shared) {
            return Ok(Far::Inspected(target, connection));
        }
        let stream = dial::dial(shared, &connection, &target.host, target.port).await?;
        Ok(Far::Tunnel(target, Link::new(stream, connection)))
    }

    /// Serves `inside` to its end.
    pub(crate) async fn join(self, shared: Arc<Shared>, slot: Slot, mut inside: TcpStream) {
        match self {
            Far::Gateway(actor) => Box::pin(gateway::serve(shared, actor, slot, inside)).await,
            Far::Inspected(target, connection) => {
                Box::pin(inspect::serve(shared, target, connection, inside)).await
            }
            Far::Tunnel(target, mut link) => {
                if opening::needs_inspection(&shared, &target, &inside, &link.stream).await {
                    let Some(connection) = link.hang_up() else { return };
                    return Box::pin(inspect::serve(shared, target, connection, inside)).await;
                }
                if !Box::pin(inspect::check_opening(&shared, &target, &mut inside, &mut link)).await {
                    return Socket::Tcp(inside).reset_on_close();
                }
                let (inside, outside) = (Socket::Tcp(inside), Socket::Tcp(link.stream));
                tunnel::join(&shared.pipes, &link.connection, slot, inside, outside).await;
            }
        }
    }
}
