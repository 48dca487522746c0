//! Files by descriptor. Nothing here follows a link, in any part of a path.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, StatxFlags, StatxTimestamp};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{Node, What};

/// The most names in one folder.
const MAX_NAMES: usize = 1_000_000;

/// Seconds and nanoseconds, as a file system gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(pub i64, pub u32);

impl Time {
    /// Whether this may be at or after `start`. Some file systems keep whole seconds only.
    pub fn since(self, start: Time) -> bool {
        self >= start || (self.1 == 0 && self.0 == start.0)
    }

    /// A time after every change so far, and not after any to come. The file systems' clock moves in ticks,
    /// so this touches `file` until it has moved.
    pub fn now(file: &File) -> io::Result<Time> {
        const PATIENCE_MS: usize = 20;
        let now = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        let touch = || {
            fs::futimens(file, &fs::Timestamps { last_access: now, last_modification: now })?;
            Ok::<_, io::Error>(Meta::of(file)?.changed)
        };
        let first = touch()?;
        for _ in 0..PATIENCE_MS {
            match touch()? {
                later if later > first => return Ok(later),
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Ok(first)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Meta {
    pub node: Node,
    /// With the set-id bits.
    pub full_mode: u32,
    pub device: (u32, u32),
    pub inode: u64,
    pub links: u32,
    pub owner: (u32, u32),
    pub changed: Time,
    pub modified: Time,
    pub born: Option<Time>,
    /// What an overlay puts in place of something deleted.
    pub is_whiteout: bool,
}

impl Meta {
    pub fn of(file: impl AsFd) -> io::Result<Meta> {
        Meta::at(file, OsStr::new(""))?.ok_or_else(|| Errno::NOENT.into())
    }

    /// `None` if nothing has that name.
    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<Option<Meta>> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let stat = match fs::statx(&folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME) {
            Err(Errno::NOENT) => return Ok(None),
            stat => stat?,
        };
        let full_mode = u32::from(stat.stx_mode) & 0o7777;
        let kind = FileType::from_raw_mode(stat.stx_mode.into());
        let node = |what, mask: u32| Node { what, mode: full_mode & mask, size: 0, target: None };
        let node = match kind {
            FileType::RegularFile => Node { size: stat.stx_size, ..node(What::File, 0o777) },
            FileType::Directory => node(What::Folder, 0o1777),
            FileType::Fifo => node(What::Pipe, 0o777),
            FileType::Symlink => {
                let target = OsString::from_vec(fs::readlinkat(&folder, name, Vec::new())?.into_bytes());
                Node { target: Some(target.into()), ..node(What::Link, 0) }
            }
            _ => node(What::Special, 0),
        };
        let time = |time: StatxTimestamp| Time(time.tv_sec, time.tv_nsec);
        Ok(Some(Meta {
            node,
            full_mode,
            device: (stat.stx_dev_major, stat.stx_dev_minor),
            inode: stat.stx_ino,
            links: stat.stx_nlink,
            owner: (stat.stx_uid, stat.stx_gid),
            changed: time(stat.stx_ctime),
            modified: time(stat.stx_mtime),
            born: (stat.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(stat.stx_btime)),
            is_whiteout: kind == FileType::CharacterDevice
                && (stat.stx_rdev_major, stat.stx_rdev_minor) == (0, 0),
        }))
    }

    pub fn is(&self, what: What) -> bool {
        self.node.what == what
    }
}

fn open(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(fs::openat2(from, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A handle on a folder. It needs no right to read the folder.
pub(crate) fn folder_at(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    open(from, path, OFlags::PATH | OFlags::DIRECTORY)
}

pub(crate) fn folder(path: &Path) -> io::Result<OwnedFd> {
    folder_at(CWD, path)
}

/// The same folder, open for reading.
pub(crate) fn readable(folder: impl AsFd) -> io::Result<OwnedFd> {
    open(folder, Path::new("."), OFlags::DIRECTORY)
}

/// Whether an error from opening a folder means that there is none: nothing, a file or a link is on the way.
pub(crate) fn is_no_folder(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// A path's folder and its last name.
pub(crate) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or(OsStr::new(".")))
}

/// Opens a regular file to read. A pipe in its place does not block.
pub(crate) fn file(from: impl AsFd, path: impl AsRef<Path>) -> io::Result<File> {
    let file = File::from(open(from, path.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY)?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

/// As [`file`], for a file of ours that the program may have closed to its owner.
pub(crate) fn own_file(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    match file(&folder, name) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let handle = handle(&folder, name)?;
            let mode = Meta::of(&handle)?.node.mode;
            set_mode(&handle, mode | 0o400)?;
            let opened = file(&folder, name);
            set_mode(&handle, mode).and(opened)
        }
        opened => opened,
    }
}

/// A handle on anything but a link.
pub(crate) fn handle(folder: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    open(folder, Path::new(name), OFlags::PATH)
}

/// Makes a new, private file.
pub(crate) fn create(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Works on a mere handle, which `fchmod` does not.
pub(crate) fn set_mode(handle: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()), Mode::from_raw_mode(mode))?)
}

/// Gives away what `name` is, where the caller may: root to anyone, a user to a group of their own.
pub(crate) fn set_owner(folder: impl AsFd, name: &OsStr, (user, group): (u32, u32)) -> io::Result<()> {
    let user = rustix::process::geteuid().is_root().then(|| fs::Uid::from_raw(user));
    match fs::chownat(folder, name, user, Some(fs::Gid::from_raw(group)), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::PERM | Errno::INVAL | Errno::OPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

pub(crate) fn set_time(folder: impl AsFd, name: &OsStr, time: Time) -> io::Result<()> {
    let time = fs::Timespec { tv_sec: time.0, tv_nsec: time.1.into() };
    let times = fs::Timestamps { last_access: time, last_modification: time };
    Ok(fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// The names in a folder, in no order.
pub(crate) fn names(folder: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::new(readable(folder)?)? {
        let entry = entry?;
        match entry.file_name().to_bytes() {
            b"." | b".." => {}
            _ if names.len() == MAX_NAMES => return Err(io::Error::other("it holds too many names")),
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    Ok(names)
}

/// `base` and then `rest`, with no slash at the end if `rest` is empty.
pub(crate) fn joined(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// Gets files and folders onto the disk: a few one by one, and many by whole file systems.
#[derive(Default)]
pub(crate) struct Flush {
    count: usize,
    systems: Vec<((u32, u32), OwnedFd)>,
}

impl Flush {
    const ONE_BY_ONE: usize = 64;

    pub fn add(&mut self, file: OwnedFd) -> io::Result<()> {
        self.count += 1;
        if self.count <= Flush::ONE_BY_ONE {
            return match fs::fsync(file) {
                Err(Errno::INVAL) => Ok(()),
                result => Ok(result?),
            };
        }
        let device = Meta::of(&file)?.device;
        if self.systems.iter().all(|(known, _)| *known != device) {
            self.systems.push((device, file));
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        Ok(self.systems.iter().try_for_each(|(_, file)| fs::syncfs(file))?)
    }
}
