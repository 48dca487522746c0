//! Keys and tokens that stay outside the box. A policy knows where they come from, never their values.

use std::fmt;
use std::path::PathBuf;

use crate::{Host, HostRule, Origin};

/// Where stockade reads a key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum KeySource {
    /// A variable of the caller's.
    Env(String),
    /// An absolute path.
    File(PathBuf),
    /// A shell command. The scripts that it names beside the manifest have absolute paths.
    Command(String),
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            KeySource::Env(name) => write!(f, "env:{name}"),
            KeySource::File(path) => write!(f, "file:{}", path.display()),
            KeySource::Command(line) => write!(f, "command:{line}"),
        }
    }
}

/// One `[secrets.NAME]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct Secret {
    /// The box's variable that holds the placeholder.
    pub name: String,
    pub from: KeySource,
    /// Where the real value may go. This does not declare them.
    pub hosts: Vec<HostRule>,
    pub origin: Origin,
}

impl Secret {
    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|rule| rule.covers(host, port))
    }
}
