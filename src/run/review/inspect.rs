//! Looks through a writable grant for what an overlay would show wrongly, or could not change.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use crate::error::{Error, Result};

/// Folders deeper than this are not looked into.
const MAX_DEPTH: usize = 256;
/// An overlay parts the names of a file at its first change. A tree that has such files gets a copy if it is
/// within both of these: build folders are full of hard links, and too large to copy for each run.
const SMALL_TREE_BYTES: u64 = 64 << 20;
const SMALL_TREE_ENTRIES: u64 = 10_000;

#[derive(Default)]
pub struct Findings {
    /// The first reason met.
    pub needs_copy: Option<String>,
    /// What a copy would take.
    pub bytes: u64,
    entries: u64,
    /// A file that has another name in the tree.
    linked: Option<PathBuf>,
}

impl Findings {
    /// What to add to the words for an overlay.
    pub fn caveat(&self) -> &'static str {
        self.linked.as_ref().map_or("", |_| ", where a write to a hard link changes only that name")
    }
}

/// Follows no link, and leaves out the `covered` paths.
pub fn inspect(root: &Path, covered: &[PathBuf], run_folder: &Path) -> Result<Findings> {
    let top = root.symlink_metadata()?;
    if top.is_file() {
        let needs_copy = Some("it is a single file".to_owned());
        return Ok(Findings { needs_copy, bytes: top.len(), ..Findings::default() });
    } else if !top.is_dir() {
        let cause =
            format!("--review cannot hold what is written to {}: it is no file or folder", root.display());
        return Err(Error::new(cause).hint("remove that grant, or run without --review"));
    }
    let mut walk = Walk {
        covered: covered.iter().map(|path| path.as_os_str()).collect(),
        owner: stockade_sandbox::stands_for(&top),
        path: root.to_owned(),
        linked: HashSet::new(),
        found: Findings::default(),
    };
    if run_folder.starts_with(root) {
        walk.found.needs_copy = Some("it holds stockade's state folder".to_owned());
    }
    walk.entry(CWD, &std::ffi::CString::new(root.as_os_str().as_bytes())?, 0);
    let mut found = walk.found;
    if let Some(file) = &found.linked
        && found.bytes <= SMALL_TREE_BYTES
        && found.entries <= SMALL_TREE_ENTRIES
    {
        found.needs_copy.get_or_insert_with(|| format!("{} is a hard link", file.display()));
    }
    Ok(found)
}

struct Walk<'a> {
    covered: HashSet<&'a OsStr>,
    owner: (u32, u32),
    path: PathBuf,
    /// The inodes met that have several names.
    linked: HashSet<u64>,
    found: Findings,
}

impl Walk<'_> {
    fn note(&mut self, what: &str) {
        self.found.needs_copy.get_or_insert_with(|| format!("{} {what}", self.path.display()));
    }

    /// What the caller cannot look at, the box cannot change either.
    fn entry(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let Ok(stat) = fs::statx(parent, name, flags, StatxFlags::BASIC_STATS) else { return };
        let is_folder = FileType::from_raw_mode(stat.stx_mode.into()).is_dir();
        if depth > 0 && stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            self.note("is a mount point");
        } else if (stat.stx_uid, stat.stx_gid) != self.owner {
            self.note("has another owner or group");
        }
        self.found.entries += 1;
        if !is_folder && stat.stx_nlink > 1 && !self.linked.insert(stat.stx_ino) {
            self.found.linked.get_or_insert_with(|| self.path.clone());
            return;
        }
        self.found.bytes = self.found.bytes.saturating_add(stat.stx_blocks.saturating_mul(512));
        if is_folder && depth < MAX_DEPTH {
            let _ = self.folder(parent, name, depth);
        }
    }

    fn folder(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> std::result::Result<(), Errno> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = fs::openat(parent, name, flags, Mode::empty())?;
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if !matches!(name.to_bytes(), b"." | b"..") {
                self.path.push(OsStr::from_bytes(name.to_bytes()));
                if !self.covered.contains(self.path.as_os_str()) {
                    self.entry(folder.as_fd(), name, depth + 1);
                }
                self.path.pop();
            }
        }
        Ok(())
    }
}
