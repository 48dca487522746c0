//! What the relay in the sandbox and the supervisor say to each other. Both are the same binary.
//!
//! Each connection starts with the run's token and its [`Channel`].

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stockade_sandbox::HomeFile;

/// The relay learns the token from this variable. A command line would show it to every user.
pub const TOKEN_VARIABLE: &str = "STOCKADE_RUN_TOKEN";
/// A bound on the image's environment, and on whatever else the far side says.
pub const MAX_REPORT: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    /// Fetches this binary.
    Binary,
    /// The image's environment comes, the [`Order`] and signals go, and the [`Report`] comes.
    Control,
    Files,
    Stdin,
    Stdout,
    Stderr,
    /// A port of the services. Only this and the next are opened more than once.
    Service(u16),
    /// A port of the host's loopback.
    Local(u16),
}

impl Channel {
    pub const OWN: [Channel; 5] =
        [Channel::Control, Channel::Files, Channel::Stdin, Channel::Stdout, Channel::Stderr];

    /// All are of one length, so that nothing after them is read by mistake.
    pub fn hello(self, token: &str) -> String {
        let (letter, port) = match self {
            Channel::Binary => ('B', 0),
            Channel::Control => ('C', 0),
            Channel::Files => ('F', 0),
            Channel::Stdin => ('I', 0),
            Channel::Stdout => ('O', 0),
            Channel::Stderr => ('E', 0),
            Channel::Service(port) => ('S', port),
            Channel::Local(port) => ('L', port),
        };
        format!("{token} {letter}{port:05}\n")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// This and the next are paths of the host, which the relay puts below its own folder.
    pub cwd: OsString,
    pub files: Vec<HomeFile>,
    /// The ports of `localhost` that lead to the host's.
    pub ports: Vec<u16>,
}

pub type Environment = BTreeMap<String, String>;

/// The program can reach the relay, so this is only its own word.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Exited(u8),
    Signalled(u8),
    NotStarted { found: bool, cause: String },
}

/// Where the relay, which works in `folder`, keeps the host's files.
pub fn prefix(folder: &Path) -> PathBuf {
    folder.join("root")
}

pub fn below(prefix: &Path, path: &Path) -> PathBuf {
    prefix.join(path.strip_prefix("/").unwrap_or(path))
}

pub fn send(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    to.write_all(&[serde_json::to_vec(value)?, vec![b'\n']].concat())
}

pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead, max_bytes: u64) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(max_bytes).read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the connection broke off"))
}

/// Passes on each piece as it comes. `io::copy` would splice, which holds a pipe's lock while it waits.
pub fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(buffer.get(..count).unwrap_or_default()).and_then(|()| to.flush())?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
