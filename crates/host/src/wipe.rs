//! Removes a tree that a boxed program made: of any depth, with closed folders and links to anywhere.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

/// Removes the folder at `path`. It follows no link at or below `path`.
///
/// Nested folders are moved up to the top instead of being entered, so depth costs no stack or descriptors.
pub(crate) fn wipe(path: &Path) -> io::Result<()> {
    let top = open(CWD, path)?;
    let mut moved = 0;
    loop {
        let found = names(&top)?;
        if found.is_empty() {
            return std::fs::remove_dir(path);
        }
        for name in found {
            if !unlink(&top, &name)? {
                flatten(&top, &name, &mut moved)?;
            }
        }
    }
}

/// Removes one folder of `top`: its files go, and its folders move into `top`.
fn flatten(top: &OwnedFd, name: &CStr, moved: &mut u64) -> io::Result<()> {
    let folder = open(top, name)?;
    for inner in names(&folder)? {
        if unlink(&folder, &inner)? {
            continue;
        }
        // Moving a folder rewrites its `..`, so it must be writable.
        open(&folder, inner.as_c_str())?;
        loop {
            *moved += 1;
            match fs::renameat_with(&folder, &inner, top, moved.to_string(), RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => {}
                other => break other?,
            }
        }
    }
    Ok(fs::unlinkat(top, name, AtFlags::REMOVEDIR)?)
}

/// Removes anything but a folder. Returns whether it is gone.
fn unlink(folder: &OwnedFd, name: &CStr) -> io::Result<bool> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::ISDIR) => Ok(false),
        Err(cause) => Err(cause.into()),
    }
}

/// Gives a folder back to its owner, and opens it. The mode is set through a descriptor, never by name.
fn open(parent: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = fs::openat(parent, name, flags | OFlags::PATH, Mode::empty())?;
    fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU)?;
    Ok(fs::openat(&handle, ".", flags, Mode::empty())?)
}

fn names(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if ![c".", c".."].contains(&name.as_c_str()) {
            names.push(name);
        }
    }
    Ok(names)
}
