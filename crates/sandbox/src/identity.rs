//! Who the program is, inside the box and on the host.
//!
//! An ordinary caller's box is that user. Root's cannot be: even with no capability, uid 0 may write
//! sysctls, reads `/etc/shadow` and has no process limit. So root's box is a uid that owns nothing, and
//! reaches its grants through mounts that show their owner's files as its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, Mode};
use rustix::process::{Gid, Pid, Uid, WaitOptions, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::error::{Result, Step};
use crate::probe::Layer;
use crate::{sys, tree};

/// Above the ranges that distributions, `/etc/subuid` and container managers hand out.
pub(crate) const UNPRIVILEGED: u32 = 0x7ffd_0000;

/// The uid and gid that the program has inside. Never 0, since agents and installers act differently as root.
pub fn box_ids() -> (u32, u32) {
    let inside = |id| if id == 0 { 1000 } else { id };
    (inside(geteuid().as_raw()), inside(getegid().as_raw()))
}

/// Whether the caller is the machine's root. Uid 0 of a rootless container is an ordinary user.
pub(crate) fn caller_is_root() -> bool {
    let maps_every_id = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    geteuid().is_root() && fs::read_to_string("/proc/self/uid_map").map_or(true, maps_every_id)
}

/// The one owner and group on the host whose files the box sees as its own, in a grant of this file or folder.
pub fn stands_for(grant: &fs::Metadata) -> (u32, u32) {
    match caller_is_root() {
        true => for_root(grant.mode(), (grant.uid(), grant.gid())),
        false => (geteuid().as_raw(), getegid().as_raw()),
    }
}

/// Root's box stands in for a path's owner, so that root can work in a user's checkout and leave it that
/// user's. Where anybody may write, it stands in for the caller.
fn for_root(mode: u32, owner: (u32, u32)) -> (u32, u32) {
    if Mode::from_raw_mode(mode).contains(Mode::WOTH) { (0, getegid().as_raw()) } else { owner }
}

pub(crate) fn map_ids(init: Pid, root: bool) -> io::Result<()> {
    if root {
        return write_maps(init, box_ids(), (UNPRIVILEGED, UNPRIVILEGED));
    }
    fs::write(format!("/proc/{init}/setgroups"), "deny")?;
    write_maps(init, box_ids(), (geteuid().as_raw(), getegid().as_raw()))
}

fn write_maps(pid: Pid, inside: (u32, u32), outside: (u32, u32)) -> io::Result<()> {
    fs::write(format!("/proc/{pid}/uid_map"), format!("{} {} 1", inside.0, outside.0))?;
    fs::write(format!("/proc/{pid}/gid_map"), format!("{} {} 1", inside.1, outside.1))
}

/// In a root caller's init: takes the box's ids. Capabilities stay, since the kernel clears them only for
/// the namespace's uid 0.
pub(crate) fn leave_root((uid, gid): (u32, u32)) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

/// Keeps this process and its children from gaining anything by exec.
pub(crate) fn forbid_gains() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(thread::set_no_new_privs(true)?)
}

pub(crate) fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}

/// Makes mounts for a root caller's box, with one user namespace for each owner met.
#[derive(Default)]
pub(crate) struct Idmaps(BTreeMap<(u32, u32), OwnedFd>);

impl Idmaps {
    pub(crate) fn mount(&mut self, path: &Path, writable: bool) -> Result<OwnedFd> {
        let step = format_args!("hand {} to the box", path.display());
        let mount = tree::copy(CWD, path).step(step)?;
        let stat = rustix::fs::fstat(&mount).step(step)?;
        let owner = for_root(stat.st_mode, (stat.st_uid, stat.st_gid));
        let idmap = match self.0.entry(owner) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(namespace_for(owner).needs(Layer::Namespaces, step)?),
        };
        let flags = if writable { tree::WRITABLE } else { tree::READ_ONLY };
        match sys::set_mount_flags(mount.as_fd(), flags, Some(idmap.as_fd())) {
            // Without the map the box can read less, never more.
            Err(_) if !writable => sys::set_mount_flags(mount.as_fd(), flags, None).step(step)?,
            result => result.needs(Layer::Idmap, step)?,
        }
        Ok(mount)
    }
}

/// A user namespace that maps `owner` to the box's host ids. Only a process can make one, but it lasts
/// until that process is reaped.
fn namespace_for(owner: (u32, u32)) -> io::Result<OwnedFd> {
    let pid = sys::vfork(libc::CLONE_NEWUSER, &|| 0)?;
    let namespace = write_maps(pid, owner, (UNPRIVILEGED, UNPRIVILEGED))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    rustix::process::waitpid(Some(pid), WaitOptions::empty())?;
    Ok(namespace?.into())
}
