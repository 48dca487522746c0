//! What a second supervisor is to run. It reads no manifest: any may have changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};
use stockade_gate::Pool;
use stockade_policy::fleet::Sight;
use stockade_policy::{Caller, Labels, Policy};

use crate::error::{Error, Result};
use crate::run::family::Heritage;

/// Heads the bytes, whose form may change with each version.
const HEAD: &str = concat!("stockade order ", env!("CARGO_PKG_VERSION"), "\n");

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    /// With the command settled, and with `--strict` or `--ask` in its `on_denial`.
    pub policy: Policy,
    /// In place of the caller's folder.
    pub cwd: OsString,
    /// In place of the caller's `PATH`.
    pub search_path: Option<OsString>,
    pub goal: Option<OsString>,
    /// The run that its record names as its parent.
    pub parent: Option<String>,
    /// It dies with this process, which must have started it.
    pub parent_pid: Option<i32>,
    /// What it starts with, beside what its grants confer.
    pub labels: Labels,
    /// The budgets that it spends beside its own, the widest first.
    pub pools: Vec<Pool>,
    /// The id that its run has on the machine that follows it.
    pub run: Option<String>,
    /// That machine writes a trace.
    pub traced: bool,
    /// Variables for the supervisor that a [`super::Child`] starts, beside this process's own.
    #[serde(skip)]
    pub env: Vec<(OsString, OsString)>,
    pub review: bool,
    pub quiet: bool,
    /// The rest of its standard input leads to a fleet's hub.
    pub has_hub: bool,
    /// In a fleet, what its check counted on this box to find, and on those of its tool servers, by table.
    pub checked: Option<Sight>,
    pub checked_tools: BTreeMap<String, Sight>,
    /// The table of the tool server that this box is for.
    pub tool: Option<String>,
    /// The code of every tool, with its table's name.
    pub shielded: Vec<(OsString, String)>,
    /// What a run hands to a child that is within it.
    pub heritage: Option<Heritage>,
    pub is_delegate: bool,
    /// For a run inside a box, whose supervisor surveys nothing.
    pub surveyed: Option<crate::run::inner::Surveyed>,
    /// The parent's file tree, from which it takes its mounts. Only a [`super::Child`] can send it.
    #[serde(skip)]
    pub tree: Option<Arc<OwnedFd>>,
    /// A [`super::Child`] sends the program's standard input after the order, and hears reports.
    pub(in crate::run) attended: bool,
}

impl Order {
    /// For a supervisor that this process starts.
    pub fn new(policy: Policy, cwd: &Path) -> Order {
        let parent_pid = Some(process::getpid().as_raw_pid());
        Order { policy, cwd: cwd.into(), parent_pid, ..Order::default() }
    }

    pub fn caller(&self, parents: &Caller) -> Caller {
        let mut caller = Caller { cwd: self.cwd.clone().into(), ..parents.clone() };
        caller.env.extend(self.search_path.clone().map(|folders| ("PATH".into(), folders)));
        caller
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let body = postcard::to_stdvec(self).map_err(io::Error::other)?;
        Ok([HEAD.as_bytes(), &(body.len() as u64).to_le_bytes(), &body].concat())
    }

    /// Reads not one byte past the order.
    pub fn decode(mut input: impl Read) -> Option<Order> {
        let (mut head, mut length, mut body) = ([0; HEAD.len()], [0; 8], Vec::new());
        input.read_exact(&mut head).ok().filter(|()| head == HEAD.as_bytes())?;
        input.read_exact(&mut length).ok()?;
        input.take(u64::from_le_bytes(length)).read_to_end(&mut body).ok()?;
        postcard::from_bytes(&body).ok()
    }
}

/// Takes the order off standard input, and gives the rest of that stream too. The program gets none of it.
pub fn receive() -> Result<(Order, File)> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // No key on the user's terminal reaches it then, and it cannot stop itself where no shell knows of it.
    let _ = process::setsid();
    let link = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    // A parent that died before this process asked to die with it has left it to another.
    let is_ours = |order: &Order| order.parent_pid.is_none_or(|pid| process::getppid() == Pid::from_raw(pid));
    let order = Order::decode(&link).filter(is_ours);
    let mut order =
        order.ok_or_else(|| Error::new("--order is for stockade's own use, and for this very version"))?;
    order.heritage.iter_mut().for_each(Heritage::enter);
    if order.attended {
        let (input, tree) = super::process::receive_input(&link)?;
        rustix::stdio::dup2_stdin(input)?;
        order.tree = tree.map(Arc::new);
        super::report::begin(link.try_clone()?);
    } else {
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    }
    Ok((order, link))
}
