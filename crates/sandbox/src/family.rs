//! What a box needs in order to have boxes of its own: our program inside it, and a copy of its file tree.
//!
//! A child takes its mounts from that copy and not from the host. Whatever a path has come to mean, it then
//! leads to nothing that the parent lacks, and every mask, read-only mount and id map comes along.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::process::{self, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet};

use crate::errands::{Errand, Errands};
use crate::{sys, tree};

/// Where a box has our own program.
pub const ITSELF: &str = "/dev/.stockade/stockade";
/// No file is there. A Unix socket that is connected to this path is joined to the supervisor.
pub const SUPERVISOR: &str = "/dev/.stockade/run";

/// The file tree of a running box.
#[derive(Clone)]
pub struct MountTree(pub(crate) Errands);

impl MountTree {
    /// A detached copy of all its mounts, for [`crate::Sandbox::take_from`].
    pub fn copy(&self) -> io::Result<OwnedFd> {
        let (_, mut fds) = self.0.ask(&Errand::Namespaces)?;
        let (user, mounts, copy) = (fds.take()?, fds.take()?, Cell::new(Err(Errno::SRCH)));
        // Only a process in those namespaces can make it, and no thread may enter them.
        let helper = sys::vfork(libc::CLONE_FILES, &|| {
            let enter = |namespace: &OwnedFd| thread::move_into_link_name_space(namespace.as_fd(), None);
            copy.set(
                enter(&user).and_then(|()| enter(&mounts)).and_then(|()| tree::copy(CWD, Path::new("/"))),
            );
            0
        })?;
        rustix::io::retry_on_intr(|| process::waitpid(Some(helper), WaitOptions::empty()))?;
        Ok(copy.into_inner()?)
    }
}

/// In init: its user and mount namespaces.
pub(crate) fn namespaces() -> Vec<File> {
    ["/proc/self/ns/user", "/proc/self/ns/mnt"].into_iter().map_while(|path| File::open(path).ok()).collect()
}

/// In init, while it has the caller's rights: a mount of our program, unless its file has been removed.
pub(crate) fn own_program() -> Option<OwnedFd> {
    tree::copy_with(CWD, &std::fs::read_link("/proc/self/exe").ok()?, tree::READ_ONLY).ok()
}

/// In a child's init: from here on, it passes through no folder that the parent's program could not.
pub(crate) fn obey_modes() -> io::Result<()> {
    let mut sets = thread::capabilities(None)?;
    sets.effective -= CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    Ok(thread::set_capabilities(None, sets)?)
}

/// The signals that the client of a child box passes on to it. They are blocked from now on.
pub struct Signals(pub OwnedFd);

impl Signals {
    pub const PASSED: [Signal; 7] =
        [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2, Signal::WINCH];

    /// Call this before starting a thread.
    pub fn catch() -> io::Result<Signals> {
        let heard = Vec::from_iter(Self::PASSED.into_iter().filter(|&signal| !sys::is_ignored(signal)));
        sys::block_only(&heard);
        sys::signalfd(&heard).map(Signals)
    }

    pub fn next(&self) -> Option<Signal> {
        sys::next_signal(&self.0)
    }

    /// Lets them take their course again.
    pub fn release(self) {
        sys::block_only(&[]);
    }
}
