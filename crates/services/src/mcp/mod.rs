//! The MCP endpoint. It offers the built-in tools and those of each `[tools]` server, as stateless JSON over HTTP.

mod builtin;
mod call;
mod could;
mod delegate;
mod endpoint;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod link;
mod messages;
mod remote;
mod rpc;
mod server;
mod stdio;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use stockade_policy::{Policy, printable};

pub use self::delegate::{Delegates, Delegation};
pub(crate) use self::endpoint::answer;
use self::server::Server;
use crate::Key;
use crate::mail::Mailbox;

/// The endpoint's path, on the gateway's port.
pub const MCP_PATH: &str = "/mcp";

/// What the endpoint needs from the supervisor.
#[derive(Default)]
pub struct Tools {
    /// The keys of remote servers, by the name of their table.
    pub keys: BTreeMap<String, Key>,
    /// Where the program starts, and so where the relative paths in its questions do.
    pub cwd: PathBuf,
    pub boxes: Option<Arc<dyn ToolBoxes>>,
    pub delegates: Option<Box<dyn Delegates>>,
    /// In a fleet.
    pub mailbox: Option<Arc<Mailbox>>,
}

/// Runs stdio servers, each in a box of its own.
pub trait ToolBoxes: Send + Sync {
    /// Starts the box of this table. The boxed program gets to read the error.
    fn start(&self, table: &str) -> io::Result<ToolBox>;

    /// Keeps words for the user, who hears them at the end of the run.
    fn tell(&self, words: String);
}

/// A box that is starting.
pub struct ToolBox {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// Dropping this ends the box.
    pub life: Box<dyn Send + Sync>,
}

pub(crate) struct Mcp {
    /// In the order of the policy's.
    servers: Vec<Arc<Server>>,
    tools: Tools,
    requests: endpoint::Requests,
}

impl Mcp {
    pub(crate) fn new(policy: &Policy, tools: Tools) -> Mcp {
        let servers = policy.tools.iter().map(|table| Arc::new(Server::new(table.clone()))).collect();
        Mcp { servers, tools, requests: endpoint::Requests::new() }
    }

    pub(crate) fn mailbox(&self) -> Option<&Mailbox> {
        self.tools.mailbox.as_deref()
    }

    fn tell(&self, words: &str) {
        self.tools.boxes.iter().for_each(|boxes| boxes.tell(printable(words).into_owned()));
    }
}
