//! The box's file tree, looked at from outside. No lookup follows a link or leaves the box.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::bare::Tree;

/// The root, and for a bare box, whose root is the host's, which parts of it the box has.
#[derive(Clone)]
pub struct BoxFiles(pub(crate) Arc<OwnedFd>, pub(crate) Option<Arc<Tree>>);

impl BoxFiles {
    pub(crate) fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        if let Some(tree) = &self.1 {
            return tree.open(path, flags);
        }
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(rustix::fs::openat2(&*self.0, crate::tree::below_root(path), flags, Mode::empty(), how)?.into())
    }

    /// The path in the plan for one that the program uses. They differ only in a bare box's copy.
    pub fn in_plan<'p>(&self, path: &'p Path) -> Cow<'p, Path> {
        self.1.as_ref().map_or(Cow::Borrowed(path), |tree| tree.in_plan(path))
    }

    /// Where a bare box has its copy of this real file.
    pub fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        self.1.as_ref()?.copy_of(path)
    }

    /// What is at `path`, which may itself be a link. A link earlier in the path gives ELOOP.
    pub fn metadata(&self, path: &Path) -> io::Result<std::fs::Metadata> {
        self.open(path, OFlags::PATH)?.metadata()
    }

    /// Whether a lookup can pass through `path`. A bare box's can pass through any folder of the host's.
    pub fn is_passable(&self, path: &Path) -> bool {
        self.metadata(path).map_or_else(|_| self.1.is_some() && path.is_dir(), |file| file.is_dir())
    }

    /// The target, if `path` is a link.
    pub fn read_link(&self, path: &Path) -> Option<PathBuf> {
        let target = rustix::fs::readlinkat(self.open(path, OFlags::PATH).ok()?, "", Vec::new()).ok()?;
        Some(self.in_plan(Path::new(OsStr::from_bytes(target.as_bytes()))).into_owned())
    }

    /// Sets a folder's mode for a root caller's box, where the box could if the set-group-id bit were allowed.
    pub fn share_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        let folder = self.open(path, OFlags::DIRECTORY)?;
        if rustix::fs::fstat(&folder)?.st_uid != crate::identity::UNPRIVILEGED {
            return Err(rustix::io::Errno::PERM.into());
        }
        Ok(rustix::fs::fchmod(folder, Mode::from_raw_mode(mode))?)
    }

    /// The first `most` bytes of a regular file.
    pub fn head(&self, path: &Path, most: u64) -> io::Result<Vec<u8>> {
        let file = self.open(path, OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let mut head = Vec::with_capacity(most as usize);
        if file.metadata()?.is_file() {
            file.take(most).read_to_end(&mut head)?;
        }
        Ok(head)
    }
}
