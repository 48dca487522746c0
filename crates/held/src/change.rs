//! One change, as it is stored and shown.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::Time;
use crate::store::{bytes, maybe_bytes};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Absolute, in the real folder.
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub kind: Kind,
    /// What was there when the run ended; for a rename, at the old path.
    pub old: Option<Node>,
    pub new: Option<Node>,
    /// The SHA-256, in hex, of the new file's content or the new link's target. For a file that is mostly
    /// holes, it may be `sparse:` and a digest of the rest.
    pub digest: Option<String>,
    /// What outside the box may run it.
    pub runs_later: Option<String>,
    /// The git folder whose objects, refs, logs or index this is part of. A reader wants a line for all of them.
    #[serde(with = "maybe_bytes")]
    pub git: Option<PathBuf>,
    /// An ordinary folder that only comes or goes with other changes in it. A reader need not see it.
    pub implied: bool,
    #[serde(skip)]
    pub state: State,
    pub(crate) base: Base,
    /// The name of the new content in `content/`. Hard links share one.
    pub(crate) object: Option<u64>,
    /// The new file's time of modification.
    pub(crate) time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Added,
    /// In content, or from one of file, folder and link to another.
    Modified,
    Deleted,
    /// With the same content.
    Renamed {
        #[serde(with = "bytes")]
        from: PathBuf,
    },
    Mode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Held,
    Applied,
    Discarded,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub what: What,
    /// Permissions, and a folder's sticky bit. Never a set-id bit.
    pub mode: u32,
    /// Of a file.
    pub size: u64,
    /// Of a link.
    #[serde(with = "maybe_bytes")]
    pub target: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum What {
    File,
    Folder,
    Link,
    Pipe,
    /// A socket or a device. One can be deleted, but is never made.
    Special,
}

/// How to tell that the real path is still as the run found it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Base {
    /// It changed while the run went on, so `old` is not what the program saw.
    pub stale: bool,
    /// Its inode and change time.
    pub seen: Option<(u64, Time)>,
    pub digest: Option<String>,
    /// Of git's index: a digest of what is staged.
    pub staged: Option<String>,
}

/// Something that the program left, and that is not held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub reason: String,
}

impl Change {
    /// Where `old` is.
    pub fn old_path(&self) -> &Path {
        match &self.kind {
            Kind::Renamed { from } => from,
            _ => &self.path,
        }
    }

    /// Whether it touches `path` or something below it.
    pub fn is_within(&self, path: &Path) -> bool {
        self.path.starts_with(path) || self.old_path().starts_with(path)
    }

    pub(crate) fn makes(&self, what: What) -> bool {
        is(self.new.as_ref(), what)
    }

    pub(crate) fn was(&self, what: What) -> bool {
        is(self.old.as_ref(), what)
    }
}

pub(crate) fn is(node: Option<&Node>, what: What) -> bool {
    node.is_some_and(|node| node.what == what)
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Added => "added",
            Kind::Modified => "modified",
            Kind::Deleted => "deleted",
            Kind::Renamed { .. } => "renamed",
            Kind::Mode => "mode",
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Held => "held",
            State::Applied => "applied",
            State::Discarded => "discarded",
        }
    }
}

impl What {
    pub fn name(self) -> &'static str {
        match self {
            What::File => "file",
            What::Folder => "folder",
            What::Link => "link",
            What::Pipe => "pipe",
            What::Special => "special",
        }
    }
}
