//! What passes between a run's desk and those who answer it: one line of JSON a message, on a Unix socket.
//!
//! The desk speaks first. A client that gave up on a suspended run has then sent nothing for it to act on later.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const SOCKET: &str = "desk";
/// How long either side waits for the other.
const PATIENCE: Duration = Duration::from_secs(20);

/// A waiting step, as `approvals --json` and the approver get it.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub run: String,
    pub step: u64,
    pub subject: String,
    /// The exact action. It is the program's own text.
    pub detail: String,
    pub reason: String,
    pub fix: Option<String>,
    pub agent: Option<String>,
    pub program: Option<String>,
    pub turn: u64,
    /// It is an undeclared host, which can be granted for longer than this step.
    pub grantable: bool,
    pub expires_in_sec: u64,
    /// Why the approver left it to the person.
    pub approver: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// This step alone
    Once,
    /// This host and port, until the run ends
    Run,
    /// As `run`, and add the host to the manifest
    Manifest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    List,
    Approve { step: u64, scope: Scope },
    Decline { step: u64, reason: Option<String> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Steps(Vec<Step>),
    Answered(Answered),
    NotWaiting,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Answered {
    pub subject: String,
    pub manifest: Option<Edited>,
}

#[derive(Serialize, Deserialize)]
pub struct Edited {
    pub path: String,
    pub entry: String,
    /// Whether a `run` that finds it in the current folder will take it without asking.
    pub trusted: bool,
    /// Whether it needs trust at all, as a `stockade.toml` does.
    pub needs_trust: bool,
}

/// Calls `act` with a short path to the socket in `folder`. A socket's address holds only 107 bytes.
pub fn at_socket<T>(folder: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// The two sides take turns, so nothing follows the line.
pub fn receive<T: DeserializeOwned>(stream: &UnixStream, max_bytes: u64) -> io::Result<T> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut line = Vec::new();
    BufReader::new(stream.take(max_bytes)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
