//! The box's file system, as data. The mounts are made from it, and decisions read it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Grant, Origin};

/// What is where in the box. Every path is canonical.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// The longest prefix of a path decides. A path with no entry above it is absent.
    #[serde(with = "crate::wire")]
    pub entries: BTreeMap<PathBuf, Entry>,
    /// Folders inside `Write` entries that cannot be renamed or removed. Their contents stay writable.
    #[serde(with = "crate::wire")]
    pub pins: BTreeSet<PathBuf>,
    #[serde(with = "crate::wire")]
    pub home: PathBuf,
    /// Where a box with no mounts has its own home, which cannot be at the caller's.
    #[serde(with = "crate::wire")]
    pub moved_home: Option<PathBuf>,
    /// Where no grant reaches, masked or not: `fs_hide`, and stockade's own folders. It only explains denials.
    pub withheld: Vec<Grant<PathBuf>>,
    /// Those `Hidden` entries that are folders. To list one is a harmless probe.
    #[serde(with = "crate::wire")]
    pub masked_folders: BTreeSet<PathBuf>,
}

/// One place in the box, and why it is there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub place: Place,
    pub origin: Origin,
}

/// What the box finds at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The host's path, read-only, with an unprivileged user's rights even when the caller is root.
    System,
    /// The host's path, read-only, with the caller's rights.
    Read,
    /// The host's path, with the caller's rights.
    Write,
    /// Read-only inside a `Write` entry, because it later runs outside the box.
    Guarded,
    /// A mask: a file becomes unreadable, a folder empty and read-only.
    Hidden,
    /// Private, writable, and discarded after the run.
    Scratch,
    /// The persistent home: that folder of the host, shown here.
    Kept(#[serde(with = "crate::wire")] PathBuf),
    /// An empty read-only folder that only holds the entries below it.
    Sealed,
    /// A read-only file that we make.
    File(Vec<u8>),
    /// A link that we make.
    Link(#[serde(with = "crate::wire")] PathBuf),
    /// The box's own `/proc`; read-only unless `nested` is set.
    Proc,
    /// The box's own `/dev`, with the harmless devices and its terminals.
    Dev,
    /// One device node of the host, or a folder of them.
    Device,
    /// A Unix socket that is relayed to the host's.
    Socket,
}

impl View {
    /// The box's `$HOME`.
    pub fn own_home(&self) -> &Path {
        self.moved_home.as_deref().unwrap_or(&self.home)
    }

    /// The entry that decides for `path`, with that entry's own path.
    pub fn covering(&self, path: &Path) -> Option<(&Path, &Entry)> {
        let is_above = |at: &&PathBuf| {
            let rest = path.as_os_str().as_encoded_bytes().strip_prefix(at.as_os_str().as_encoded_bytes());
            rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || at.as_os_str() == "/")
        };
        // Entries are few, and comparing bytes with each beats a search that compares components.
        self.entries.iter().rfind(|(at, _)| is_above(at)).map(|(at, entry)| (at.as_path(), entry))
    }

    /// Whether an entry lies strictly below `folder`, which therefore exists in the box.
    pub fn leads_to_entry(&self, folder: &Path) -> bool {
        let mut after = self.entries.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.next().is_some_and(|(path, _)| path.starts_with(folder))
    }
}
