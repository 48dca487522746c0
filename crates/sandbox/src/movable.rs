//! Makes a folder on an overlay one that can be renamed.
//!
//! The kernel renames only folders that the lower layer has no part in, and gives EXDEV for the others. So
//! init moves the folder's entries into a new one, which then takes its name. The program's own call follows,
//! under all the kernel's checks.
//!
//! This is init's work because init has the program's ids, no capability, and the box's mounts: a mask or a
//! pin holds only within that namespace. No link is followed.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};

use crate::tree;

/// The deepest tree that is rebuilt. Each level holds three descriptors.
const MAX_DEPTH: usize = 128;
/// The most entries of one folder.
const MAX_ENTRIES: usize = 1_000_000;
/// The kernel's bound on a list of attribute names, and on one value.
const XATTR_BYTES: usize = 65536;

/// Leaves the folder where it is, whether or not this succeeds.
pub(crate) fn make_movable(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = tree::open(CWD, parent, OFlags::PATH | OFlags::DIRECTORY)?;
    let (name, spare) = (CString::new(name.as_bytes())?, spare_name()?);
    // Only a rename tells whether the folder is pinned, or can be moved already.
    match rename(&parent, &name, &parent, &spare) {
        Ok(()) => Ok(rename(&parent, &spare, &parent, &name)?),
        Err(Errno::XDEV) => Ok(opened(&parent, &name, &parent, || rebuild(&parent, &name, 0))?),
        Err(error) => Err(error.into()),
    }
}

fn spare_name() -> Result<CString> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    CString::new(format!(".stockade-move-{:x}", u64::from_ne_bytes(bytes))).map_err(|_| Errno::INVAL)
}

fn rename(from: &OwnedFd, name: &CStr, to: &OwnedFd, new_name: &CStr) -> Result<()> {
    fs::renameat_with(from, name, to, new_name, RenameFlags::NOREPLACE)
}

fn folder(parent: &OwnedFd, name: &CStr, flags: OFlags) -> Result<OwnedFd> {
    fs::openat(parent, name, flags | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Runs `work` while the folder is open to its owner. If that succeeds, the folder is in `then`.
fn opened(parent: &OwnedFd, name: &CStr, then: &OwnedFd, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let mode = Mode::from_raw_mode(fs::fstat(folder(parent, name, OFlags::PATH)?)?.st_mode);
    if mode.contains(Mode::RWXU) {
        return work();
    }
    let set_mode = |parent, mode| {
        let handle = folder(parent, name, OFlags::PATH)?;
        fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode)
    };
    set_mode(parent, mode | Mode::RWXU)?;
    let result = work();
    set_mode(if result.is_ok() { then } else { parent }, mode).and(result)
}

/// Moves one entry, rebuilding it first if it has to be.
fn shift(from: &OwnedFd, name: &CStr, to: &OwnedFd, depth: usize) -> Result<()> {
    match rename(from, name, to, name) {
        // A folder must be writable to change its parent.
        Err(Errno::XDEV | Errno::ACCESS) => opened(from, name, to, || match rename(from, name, to, name) {
            Err(Errno::XDEV) => rebuild(from, name, depth + 1).and_then(|()| rename(from, name, to, name)),
            result => result,
        }),
        result => result,
    }
}

fn rebuild(parent: &OwnedFd, name: &CStr, depth: usize) -> Result<()> {
    if depth >= MAX_DEPTH {
        return Err(Errno::LOOP);
    }
    let old = folder(parent, name, OFlags::RDONLY)?;
    let (stat, names, spare) = (fs::fstat(&old)?, entries(&old)?, spare_name()?);
    fs::mkdirat(parent, &spare, Mode::RWXU)?;
    let new = folder(parent, &spare, OFlags::RDONLY)?;
    let times = Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    };
    let result = names.iter().try_for_each(|entry| shift(&old, entry, &new, depth)).and_then(|()| {
        copy_attributes(&old, &new);
        fs::fchmod(&new, Mode::from_raw_mode(stat.st_mode))?;
        fs::futimens(&new, &times)?;
        fs::renameat(parent, &spare, parent, name)
    });
    if result.is_err() {
        // What cannot go back stays in the new folder, which then stays too.
        for entry in entries(&new).unwrap_or_default() {
            let _ = shift(&new, &entry, &old, depth);
        }
        let _ = fs::unlinkat(parent, &spare, AtFlags::REMOVEDIR);
    }
    result
}

fn entries(folder: &OwnedFd) -> Result<Vec<CString>> {
    let names = Dir::read_from(folder)?.map(|entry| entry.map(|entry| entry.file_name().to_owned()));
    let names = names.filter(|name| !name.as_ref().is_ok_and(|name| matches!(name.to_bytes(), b"." | b"..")));
    let names: Vec<_> = names.take(MAX_ENTRIES + 1).collect::<Result<_>>()?;
    if names.len() > MAX_ENTRIES { Err(Errno::MLINK) } else { Ok(names) }
}

/// As `mv` does between file systems, this keeps what it can.
fn copy_attributes(old: &OwnedFd, new: &OwnedFd) {
    let (mut names, mut value) = (vec![0u8; XATTR_BYTES], vec![0u8; XATTR_BYTES]);
    let length = fs::flistxattr(old, &mut names[..]).unwrap_or(0);
    names.truncate(length);
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        if let Some(value) =
            fs::fgetxattr(old, name, &mut value[..]).ok().and_then(|length| value.get(..length))
        {
            let _ = fs::fsetxattr(new, name, value, XattrFlags::empty());
        }
    }
}
