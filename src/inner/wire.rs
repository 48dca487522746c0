//! What `stockade run` in a box and the supervisor say to each other.
//!
//! The client sends one byte that carries its three streams, then a [`Request`] as a line of JSON, then a byte
//! for each signal. The supervisor sends a [`Reply`] and closes. Both ends are one binary, so this has no version.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

pub const MAX_REQUEST_BYTES: usize = 2 << 20;

/// Every path has been resolved in the box. The supervisor believes none of it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub command: Vec<Word>,
    /// The path to start the command by, and the file that this leads to.
    pub program: Text,
    pub file: Text,
    pub env: BTreeMap<String, Word>,
    pub goal: Option<Text>,
    pub cwd: Text,
    /// There is no manifest, so the child gets what the parent has in `cwd`.
    pub here: bool,
    pub fs_read: Vec<Text>,
    pub fs_write: Vec<Text>,
    /// Those of the two lists at which the box has nothing.
    pub missing: Vec<Text>,
    pub fs_hide: Vec<Text>,
    pub sockets: Vec<Text>,
    /// The links on the way to these, with their targets.
    pub links: Vec<(Text, Text)>,
    pub exec: Option<Vec<Text>>,
    /// What the listed programs need. The child gets those that the parent has.
    pub helpers: Vec<Text>,
    pub network: Vec<String>,
    pub devices: Vec<String>,
    pub publish: Vec<u16>,
    /// Only those that were named.
    pub limits: BTreeMap<String, serde_json::Number>,
    pub inherit: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub status: u8,
    /// Why stockade chose the status, if it did.
    pub words: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Word {
    Plain(Text),
    /// As a manifest spells it. It names a variable that only the child's box has.
    Template(String),
}

/// Any bytes, percent-encoded.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Text(pub OsString);

impl Text {
    pub fn path(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl From<PathBuf> for Text {
    fn from(path: PathBuf) -> Text {
        Text(path.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Text {
        Text(OsString::from_vec(percent_decode_str(&text).collect()))
    }
}

impl From<Text> for String {
    fn from(text: Text) -> String {
        const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
        percent_encode(text.0.as_bytes(), ESCAPED).to_string()
    }
}

/// Whether a stream may be handed over: a pipe with no name, or the program's side of a pseudo-terminal. Anything
/// else has a name that the supervisor might open with its own rights, or is a foothold in the parent's network.
pub fn can_cross(stream: BorrowedFd) -> bool {
    const PIPEFS_MAGIC: u64 = 0x5049_5045;
    const DEVPTS_MAGIC: u64 = 0x1cd1;
    let is_inner_side = |file: rustix::fs::Stat| (136..=143).contains(&rustix::fs::major(file.st_rdev));
    match rustix::fs::fstatfs(stream).map(|system| system.f_type as u64) {
        Ok(PIPEFS_MAGIC) => true,
        Ok(DEVPTS_MAGIC) => {
            rustix::termios::isatty(stream) && rustix::fs::fstat(stream).is_ok_and(is_inner_side)
        }
        _ => false,
    }
}
