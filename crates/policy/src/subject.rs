//! The one vocabulary for what a program can do: `read:PATH`, `host:NAME:PORT` and so on.

use std::fmt;
use std::path::PathBuf;

use crate::Host;

/// Something that a program does, or might.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Read(PathBuf),
    Write(PathBuf),
    Exec(PathBuf),
    /// With no port, a lookup of the name.
    Host {
        host: Host,
        port: Option<u16>,
    },
    Socket(PathBuf),
    Publish(u16),
    Device(String),
    Syscall(String),
}

impl Subject {
    /// The word before the colon.
    pub fn kind(&self) -> &'static str {
        match self {
            Subject::Read(_) => "read",
            Subject::Write(_) => "write",
            Subject::Exec(_) => "exec",
            Subject::Host { .. } => "host",
            Subject::Socket(_) => "socket",
            Subject::Publish(_) => "publish",
            Subject::Device(_) => "device",
            Subject::Syscall(_) => "syscall",
        }
    }

    /// The text after the colon. It is the program's own, so it is not yet printable.
    pub fn target(&self) -> String {
        match self {
            Subject::Read(path) | Subject::Write(path) | Subject::Exec(path) | Subject::Socket(path) => {
                path.to_string_lossy().into_owned()
            }
            Subject::Host { host, port } => host.authority(*port),
            Subject::Publish(port) => port.to_string(),
            Subject::Device(name) | Subject::Syscall(name) => name.clone(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind(), self.target())
    }
}
