//! What a box is to be: plain data, decided elsewhere.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::bytes;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// For a box with no namespaces, the folder that holds its scratch space. Such a box finds each of `mounts`
    /// at the host's own path, except a `Copy`. Nothing in a writable one is read-only or pinned.
    #[serde(with = "bytes")]
    pub bare: Option<PathBuf>,
    /// The whole file tree, parents before children. Paths hold no links.
    pub mounts: Vec<Mount>,
    /// Paths in writable mounts that cannot be renamed or removed.
    #[serde(with = "bytes")]
    pub pins: Vec<PathBuf>,
    pub home_files: Vec<HomeFile>,
    /// Files and folders whose programs may start. `None`: any.
    #[serde(with = "bytes")]
    pub programs: Option<Vec<PathBuf>>,
    /// Whether the supervisor may make an exec wait, and so must hear of each.
    pub holds_programs: bool,
    pub program: OsString,
    /// The whole argument list, with the program's own name first.
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    #[serde(with = "bytes")]
    pub cwd: PathBuf,
    /// Whether the program may connect to its own TCP servers.
    pub own_servers: bool,
    /// Whether the program may make a named pipe among the host's files. A read-only mount does not keep another
    /// box from writing to one. The same goes for a socket, on a kernel whose Landlock does not guard those.
    pub host_pipes: bool,
    pub nesting: Nesting,
    pub watching: Watching,
    pub limits: Limits,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "bytes")]
    pub at: PathBuf,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The same path on the host, read-only, with an unprivileged user's rights whoever the caller is.
    System,
    /// The same path on the host, with the caller's rights.
    Host {
        writable: bool,
    },
    /// A host folder of ours that is kept between runs. Mount points are made in it.
    Kept(#[serde(with = "bytes")] PathBuf),
    /// The overlay that [`crate::Sandbox::overlay`] has mounted for this path.
    Overlay,
    /// A writable file or folder of ours, which stands in for the host's.
    Copy(#[serde(with = "bytes")] PathBuf),
    /// What the box already has at this path, made read-only.
    ReadOnly,
    /// Covers what the box has at this path: a file becomes unreadable, a folder empty.
    Mask,
    /// Private, writable and held in memory.
    Scratch,
    /// An empty read-only folder.
    Sealed,
    File(#[serde(with = "serde_bytes")] Vec<u8>),
    Link(#[serde(with = "bytes")] PathBuf),
    Proc,
    Dev,
    /// The host's device at the same path, or a folder of devices.
    Device,
    /// A Unix socket whose listener goes to the supervisor.
    Socket,
}

/// A file to write into scratch or kept space.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HomeFile {
    #[serde(with = "bytes")]
    pub at: PathBuf,
    #[serde(with = "serde_bytes")]
    pub content: Vec<u8>,
    /// Whether it takes the place of a file from an earlier run.
    pub replace: bool,
}

/// How much an inner sandbox may do. Each step exposes more of the kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Nesting {
    None,
    Userns,
    Mounts,
}

/// Which calls the supervisor hears of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Watching {
    /// Only those it must answer: connects, and execs when there is a list of programs.
    Needed,
    /// Also every exec, open for writing and refused call.
    Light,
    /// Also every other call that names a file.
    All,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub scratch_bytes: u64,
    pub cpu_seconds: u64,
    pub processes: u64,
    pub open_files: u64,
    pub file_bytes: u64,
    pub output_bytes: Option<u64>,
}
