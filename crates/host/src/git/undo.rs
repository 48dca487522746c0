//! Takes rejected files away and puts good ones back. What is taken is saved: it may have been the user's own.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::config::MAX_BYTES;
use super::folder::{Content, Folder};

/// Bounds on what one run saves. A folder counts as a file, which bounds the work of emptying one too.
const MAX_SAVED_FILES: usize = 256;
const MAX_SAVED_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 16;
/// How much of a file's name goes into the name of its copy.
const MAX_NAME_CHARS: usize = 40;

pub(super) struct Undo {
    keep: PathBuf,
    files: usize,
    bytes: usize,
}

impl Undo {
    pub fn new(run_folder: &Path) -> Undo {
        Undo { keep: run_folder.join("undone"), files: 0, bytes: 0 }
    }

    /// Saves a copy, and tells where; `None` if the bounds or the disk leave no room.
    pub fn save(&mut self, name: &OsStr, bytes: &[u8]) -> Option<PathBuf> {
        if self.files >= MAX_SAVED_FILES || self.bytes + bytes.len() > MAX_SAVED_BYTES {
            return None;
        }
        self.files += 1;
        self.bytes += bytes.len();
        let plain = |letter: char| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '-' };
        let name: String = name.to_string_lossy().chars().take(MAX_NAME_CHARS).map(plain).collect();
        let path = self.keep.join(format!("{}-{name}", self.files));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.keep).ok()?;
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .ok()?
            .write_all(bytes)
            .ok()?;
        Some(path)
    }

    /// Removes whatever `name` is, and tells where its contents are now.
    pub fn remove(&mut self, folder: &Folder, name: &OsStr) -> io::Result<Option<PathBuf>> {
        let saved = folder.bytes(name, MAX_BYTES).and_then(|bytes| self.save(name, &bytes));
        match folder.insist(None, |fd| fs::unlinkat(fd, name, AtFlags::empty())) {
            Ok(()) | Err(Errno::NOENT) => Ok(saved),
            Err(Errno::ISDIR) => self.remove_folder(folder, name),
            Err(error) => Err(error.into()),
        }
    }

    /// One rename makes a folder harmless, however large it is. What cannot be saved stays under the new name.
    fn remove_folder(&mut self, folder: &Folder, name: &OsStr) -> io::Result<Option<PathBuf>> {
        let aside = fresh_name();
        match folder.insist(Some(name), |fd| fs::renameat(fd, name, fd, &aside)) {
            Err(Errno::NOENT) => return Ok(None),
            result => result?,
        }
        let bytes_before = self.bytes;
        Ok(match self.drain(folder, &aside, 0) {
            Some(()) => (self.bytes > bytes_before).then(|| self.keep.clone()),
            None => Some(folder.path.join(aside)),
        })
    }

    fn drain(&mut self, parent: &Folder, name: &OsStr, depth: usize) -> Option<()> {
        let folder = parent.child(name).ok()?.filter(|_| depth < MAX_DEPTH)?;
        for (name, kind) in folder.list().ok()? {
            if kind == FileType::Directory {
                self.files += 1;
                (self.files < MAX_SAVED_FILES).then(|| self.drain(&folder, &name, depth + 1))??;
                continue;
            }
            if kind == FileType::RegularFile {
                self.save(&name, &folder.bytes(&name, MAX_BYTES)?)?;
            }
            folder.insist(None, |fd| fs::unlinkat(fd, &name, AtFlags::empty())).ok()?;
        }
        parent.insist(None, |fd| fs::unlinkat(fd, name, AtFlags::REMOVEDIR)).ok()
    }

    /// Makes `name` hold `bytes`, in one step, with the mode and owner of `like`. Tells where the old contents are.
    pub fn put_back(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        (bytes, like): &(Vec<u8>, Stat),
    ) -> io::Result<Option<PathBuf>> {
        let saved = match folder.read(name, MAX_BYTES) {
            Ok(Content::File(rejected, _)) => self.save(name, &rejected),
            _ => self.remove(folder, name)?,
        };
        let draft = fresh_name();
        let result = write_new(folder, &draft, bytes, like)
            .and_then(|()| Ok(folder.insist(None, |fd| fs::renameat(fd, &draft, fd, name))?));
        let Err(error) = result else { return Ok(saved) };
        // A full disk must not keep the rejected file in place, nor lose the good one.
        for name in [&draft, name] {
            let _ = folder.insist(None, |fd| fs::unlinkat(fd, name, AtFlags::empty()));
        }
        Err(match self.save("last-good".as_ref(), bytes) {
            Some(copy) => io::Error::other(format!("{error}; the last good version is {}", copy.display())),
            None => error,
        })
    }

    /// Makes `name` a link to `target` again.
    pub fn relink(&mut self, folder: &Folder, name: &OsStr, target: &Path) -> io::Result<Option<PathBuf>> {
        let saved = self.remove(folder, name)?;
        folder.insist(None, |fd| fs::symlinkat(target, fd, name))?;
        Ok(saved)
    }
}

fn write_new(folder: &Folder, name: &OsStr, bytes: &[u8], like: &Stat) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let fd = folder.insist(None, |fd| fs::openat(fd, name, flags, Mode::RUSR | Mode::WUSR))?;
    // Not every caller may give a file away, and not every file system has modes.
    let _ = fs::fchown(&fd, Some(Uid::from_raw(like.st_uid)), Some(Gid::from_raw(like.st_gid)));
    let _ = fs::fchmod(&fd, Mode::from_raw_mode(like.st_mode & 0o666 | 0o600));
    File::from(fd).write_all(bytes)
}

/// A name that the program cannot take beforehand.
fn fresh_name() -> OsString {
    format!("stockade-{:016x}", RandomState::new().hash_one(())).into()
}
