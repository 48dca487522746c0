//! Mounts as descriptors. No function here follows a link, so nothing can be swapped for one midway.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::sys;

pub(crate) const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
pub(crate) const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
/// A device on a read-only mount can be written, but not given to another owner or mode.
pub(crate) const DEVICE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY;

pub(crate) fn open(from: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A handle on `path` itself, even if it is a link.
pub(crate) fn handle(from: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    open(from, path, OFlags::PATH)
}

/// An absolute path in the box, as a path from the box's root.
pub(crate) fn below_root(path: &Path) -> &Path {
    match path.strip_prefix("/") {
        Ok(rest) if !rest.as_os_str().is_empty() => rest,
        _ => Path::new("."),
    }
}

pub(crate) fn file_type(fd: impl AsFd) -> Result<FileType, Errno> {
    rustix::fs::fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode))
}

pub(crate) fn identity(fd: impl AsFd) -> Result<(u64, u64), Errno> {
    rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino))
}

/// A detached copy of the mounts at and below `path`.
pub(crate) fn copy(from: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    mount::open_tree(handle(from, path)?, "", flags | OpenTreeFlags::AT_EMPTY_PATH)
}

pub(crate) fn copy_with(from: impl AsFd, path: &Path, flags: u64) -> io::Result<OwnedFd> {
    let mount = copy(from, path)?;
    sys::set_mount_flags(mount.as_fd(), flags, None)?;
    Ok(mount)
}

/// A detached new file system.
pub(crate) fn fresh(kind: &str, options: &[(&str, &str)], flags: u64) -> Result<OwnedFd, Errno> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        set(&context, key, value)?;
    }
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::from_bits_retain(flags as u32))
}

pub(crate) fn attach(mount: impl AsFd, onto: impl AsFd) -> Result<(), Errno> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(mount, "", onto, "", flags)
}

/// As [`attach`], onto the entry `name` of `folder`.
pub(crate) fn attach_at(mount: impl AsFd, folder: impl AsFd, name: &Path) -> Result<(), Errno> {
    mount::move_mount(mount, "", folder, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

/// Changes the options of a file system of ours.
pub(crate) fn reconfigure(mount: impl AsFd, options: &[(&str, &str)]) -> Result<(), Errno> {
    let flags = mount::FsPickFlags::FSPICK_EMPTY_PATH | mount::FsPickFlags::FSPICK_CLOEXEC;
    let context = mount::fspick(mount, "", flags)?;
    for &(key, value) in options {
        set(&context, key, value)?;
    }
    mount::fsconfig_reconfigure(&context)
}

/// An option with no value is a flag.
fn set(context: &OwnedFd, key: &str, value: &str) -> Result<(), Errno> {
    match value {
        "" => mount::fsconfig_set_flag(context, key),
        _ => mount::fsconfig_set_string(context, key, value),
    }
}
