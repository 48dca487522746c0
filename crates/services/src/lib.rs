//! The services that are handed into a box: DNS, the proxy, the model gateway, MCP, and relays for ports and sockets.
//!
//! They speak protocols and ask the gate; they hold no rules.

mod asking;
mod body;
mod company;
mod connection;
mod denial;
mod dial;
mod dns;
mod executor;
#[cfg(fuzzing)]
pub mod fuzz;
mod gateway;
mod inspect;
mod leak;
mod listeners;
mod lookup;
pub mod mail;
mod mcp;
mod names;
mod opening;
mod outbound;
mod outgoing;
mod page;
mod proxy;
mod relay;
mod route;
mod rules;
mod secrets;
mod socket;
mod socks;
mod tls;
mod tunnel;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use stockade_gate::{Actor, Gate, lock};

// Each of these modules says itself what is public.
pub use company::*;
pub use leak::Watch;
pub use listeners::Listener;
pub use mcp::{Delegates, Delegation, MCP_PATH, ToolBox, ToolBoxes, Tools};
pub use page::close_to_boxes;
pub use relay::Dial;
pub use route::{Route, Ticket};
pub use secrets::*;
pub use tls::*;

/// The address of DNS and the proxy inside the box.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// Stands for [`GATEWAY`] in a sandbox where a relay on the loopback leads to the services.
pub const RELAY: Ipv4Addr = Ipv4Addr::new(127, 84, 84, 1);
/// The proxy's port at [`GATEWAY`].
pub const PROXY_PORT: u16 = 3128;

/// The model gateway's port at [`GATEWAY`].
pub const LOCAL_PORT: u16 = 8484;

/// What the services hold, and the box must not.
#[derive(Default)]
pub struct Setup {
    /// What the box shows to use the gateway. It alone is also in the box.
    pub token: String,
    /// By the name of the route.
    pub keys: BTreeMap<String, Key>,
    pub secrets: Secrets,
    pub authority: Option<Authority>,
    /// The certificates of `ca_files`, as PEM.
    pub extra_roots: Vec<u8>,
    pub company: Option<Company>,
    pub leak: Option<Watch>,
    pub tools: Tools,
}

/// The services of one box. No thread exists until one of them is used.
pub struct Services {
    shared: Arc<Shared>,
    executor: executor::Executor,
}

/// What the services of one box have in common.
struct Shared {
    gate: Arc<Gate>,
    names: names::Names,
    dns_clients: dns::Clients,
    listeners: listeners::Listeners,
    connections: connection::Connections,
    lookups: lookup::Lookups,
    pipes: tunnel::Pipes,
    gateway: gateway::Gateway,
    mcp: mcp::Mcp,
    outbound: outbound::Outbound,
    secrets: Secrets,
    authority: Option<Authority>,
    roots: tls::Roots,
    company: Option<Company>,
    leak: Option<Watch>,
}

impl Services {
    /// `init_pid` is the pid, on the host, of the box's first process.
    pub fn new(gate: Arc<Gate>, init_pid: u32, setup: Setup) -> Services {
        let shared = Shared {
            names: names::Names::default(),
            dns_clients: dns::Clients::default(),
            listeners: listeners::Listeners::new(init_pid, gate.rules().is_bare()),
            connections: connection::Connections::new(Arc::clone(&gate)),
            lookups: lookup::Lookups::new(),
            pipes: tunnel::Pipes::new(),
            gateway: gateway::Gateway::new(setup.token, setup.keys),
            mcp: mcp::Mcp::new(&gate.rules().policy, setup.tools),
            outbound: outbound::Outbound::default(),
            secrets: setup.secrets,
            authority: setup.authority,
            roots: tls::Roots::new(setup.extra_roots),
            company: setup.company,
            leak: setup.leak,
            gate,
        };
        Services { shared: Arc::new(shared), executor: executor::Executor::default() }
    }

    /// Answers the queries that arrive on `socket`, from a thread of its own.
    pub fn serve_dns(&self, socket: UdpSocket) -> io::Result<()> {
        dns::serve(Arc::clone(&self.shared), socket)
    }

    /// Says who sends queries from this UDP port, so that a denied lookup can name them.
    pub fn dns_client(&self, port: u16, actor: Actor) {
        self.shared.dns_clients.insert(port, actor);
    }

    /// For a box that shares the host's loopback: it has bound the socket with this inode.
    pub fn note_bound(&self, port: u16, inode: u64) {
        self.shared.listeners.note_bound(port, inode);
    }

    /// For such a box: who listens on this port now.
    pub fn listener_on(&self, port: u16) -> Listener {
        self.shared.listeners.on_shared(port)
    }

    /// Decides where a TCP connection from the box goes. Never waits for the network.
    pub fn route(&self, actor: &Actor, to: SocketAddr) -> Route {
        route::route(&self.shared, actor, to)
    }

    /// Serves our end of a connection that [`Services::route`] accepted.
    pub fn serve(&self, ticket: Ticket, stream: TcpStream) {
        match self.executor.handle() {
            Ok(runtime) => drop(runtime.spawn(route::serve(Arc::clone(&self.shared), ticket, stream))),
            Err(error) => ticket.fail(&error),
        }
    }

    /// Joins each connection to `listener`, in the box, to the host's socket at `host_path`.
    pub fn relay_socket(&self, listener: UnixListener, host_path: PathBuf) -> io::Result<()> {
        relay::socket(Arc::clone(&self.shared), &self.executor.handle()?, listener, host_path)
    }

    /// Joins each connection to `listener`, on the host, to what `dial` reaches in the box.
    pub fn publish(&self, listener: TcpListener, port: u16, dial: Dial) -> io::Result<()> {
        relay::publish(Arc::clone(&self.shared), &self.executor.handle()?, listener, port, dial)
    }

    /// For when the box is dead. Lets what it sent go out, then closes and records every connection.
    pub fn shut_down(&self) {
        self.executor.stop(self.shared.connections.drained());
    }
}
