//! The one vocabulary for what a program can do: `read:PATH`, `host:NAME:PORT` and so on.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::host::{authority_of, parse_port};
use crate::manifest::{normal, without_tilde};
use crate::{Caller, Error, Host, Url, requests};

const KINDS: &[&str] = &[
    "read", "write", "exec", "host", "socket", "publish", "device", "syscall", "http", "model", "tool",
    "agent",
];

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
    Http {
        method: String,
        url: Url,
    },
    Model(String),
    /// A tool of an MCP server, with its prefix, or one that a model's provider runs.
    Tool(String),
    /// A delegate, or another agent of a fleet.
    Agent(String),
}

impl Subject {
    /// Reads a subject as the user types it. Paths start at the caller's folder; a bare program stays bare.
    pub fn parse(text: &str, caller: &Caller) -> Result<Subject, Error> {
        let (kind, target) = split_kind(text)?;
        let path = || Ok::<_, Error>(normal(&caller.cwd.join(without_tilde(Path::new(target), caller)?)));
        Ok(match kind {
            "read" => Subject::Read(path()?),
            "write" => Subject::Write(path()?),
            "exec" if !target.contains('/') => Subject::Exec(target.trim().into()),
            "exec" => Subject::Exec(path()?),
            "socket" => Subject::Socket(path()?),
            "host" => {
                let (host, port) = authority_of(target.trim())?;
                Subject::Host { host: host.parse()?, port }
            }
            "publish" => Subject::Publish(parse_port(target.trim())?),
            "device" => Subject::Device(target.trim().trim_start_matches("/dev/").to_owned()),
            "http" => requests::subject(target)?,
            "model" => Subject::Model(target.trim().to_owned()),
            "tool" => Subject::Tool(target.trim().to_owned()),
            "agent" => Subject::Agent(target.trim().to_owned()),
            _ => Subject::Syscall(target.trim().to_owned()),
        })
    }

    /// The path, for the kinds that have one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Subject::Read(path) | Subject::Write(path) | Subject::Exec(path) | Subject::Socket(path) => {
                Some(path)
            }
            _ => None,
        }
    }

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
            Subject::Http { .. } => "http",
            Subject::Model(_) => "model",
            Subject::Tool(_) => "tool",
            Subject::Agent(_) => "agent",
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
            Subject::Device(name)
            | Subject::Syscall(name)
            | Subject::Model(name)
            | Subject::Tool(name)
            | Subject::Agent(name) => name.clone(),
            Subject::Http { method, url } => format!("{method} {url}"),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind(), self.target())
    }
}

/// Splits `KIND:TARGET`.
pub(crate) fn split_kind(text: &str) -> Result<(&'static str, &str), Error> {
    let (word, target) = text.split_once(':').unwrap_or((text, ""));
    let word = word.trim().to_ascii_lowercase();
    match KINDS.iter().find(|kind| **kind == word && !(word == "http" && target.starts_with("//"))) {
        Some(kind) if target.trim().is_empty() => {
            Err(Error::new(format!("`{kind}:` needs a target after the colon")))
        }
        Some(kind) => Ok((kind, target)),
        None => Err(Error::new(format!("`{text}` is not a subject")).hint(format!(
            "write KIND:TARGET, such as read:./notes or host:example.com:443; the kinds are {}",
            KINDS.join(", ")
        ))),
    }
}
