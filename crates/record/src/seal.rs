//! The `seal` file of a run: locked while the run lives, and given the last line's hash when it ends.
//!
//! The lock is a POSIX one, because the kernel drops it when its process dies and names that process
//! to anyone who asks. A process neither sees its own lock nor keeps it past closing *any* descriptor
//! of the file, so it keeps a list of the seals that it holds, and never opens one of those.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, PidfdFlags, Signal, fcntl_getlk, pidfd_open, pidfd_send_signal};

use crate::Error;
use crate::store::open_plain;

/// A hash in hex and a newline, with room to see that more follows.
const MAX_SEAL: u64 = 128;

/// A device and an inode.
type Identity = (u64, u64);

#[derive(Debug)]
pub(crate) struct Seal(File, Identity);

impl Seal {
    pub(crate) fn hold(file: File) -> io::Result<Seal> {
        let identity = identity(file.metadata()?);
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
        ours().push(identity);
        Ok(Seal(file, identity))
    }

    /// No later line vouches for the last one, so its hash is kept here.
    pub(crate) fn close(&mut self, link: &str) -> io::Result<()> {
        self.0.write_all(format!("{link}\n").as_bytes())?;
        self.forget();
        Ok(())
    }

    fn forget(&self) {
        ours().retain(|held| *held != self.1);
    }
}

impl Drop for Seal {
    fn drop(&mut self) {
        self.forget();
    }
}

fn identity(file: Metadata) -> Identity {
    (file.dev(), file.ino())
}

/// The seals that this process holds, and has yet to close.
fn ours() -> MutexGuard<'static, Vec<Identity>> {
    static OURS: Mutex<Vec<Identity>> = Mutex::new(Vec::new());
    OURS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_ours(path: &Path) -> bool {
    let ours = ours();
    !ours.is_empty() && path.symlink_metadata().is_ok_and(|file| ours.contains(&identity(file)))
}

/// One of ours counts as absent: it is empty, and nobody else has its lock.
fn open(path: &Path) -> Result<Option<File>, Error> {
    if is_ours(path) {
        return Ok(None);
    }
    match open_plain(path) {
        Ok(file) => Ok(Some(file)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("open", path, cause)),
    }
}

/// The hash of the last line, if the run got as far as to write it.
pub(crate) fn last_link(path: &Path) -> Result<Option<String>, Error> {
    let Some(file) = open(path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(MAX_SEAL).read_to_end(&mut bytes).map_err(|cause| Error::io("read", path, cause))?;
    Ok((!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned()))
}

pub(crate) fn is_held(path: &Path) -> Result<bool, Error> {
    Ok(is_ours(path) || lock(path)?.is_some())
}

/// The lock of another process's live run.
fn lock(path: &Path) -> Result<Option<Flock>, Error> {
    let Some(file) = open(path)? else { return Ok(None) };
    fcntl_getlk(&file, &Flock::from(FlockType::ReadLock))
        .map_err(|cause| Error::io("test the lock on", path, cause))
}

/// The `stockade` process of a live run, held by a pidfd.
#[derive(Debug)]
pub struct Supervisor {
    pid: u32,
    pidfd: OwnedFd,
}

impl Supervisor {
    pub(crate) fn holding(path: &Path, id: &str) -> Result<Option<Supervisor>, Error> {
        let Some(held) = lock(path)? else { return Ok(None) };
        let pid = held.pid.ok_or_else(|| Error::OutOfReach(id.to_owned()))?;
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(pidfd) => pidfd,
            Err(Errno::SRCH) => return Ok(None),
            Err(cause) => return Err(Error::io("reach the process that holds", path, cause)),
        };
        // The pid may have passed to a stranger since we asked. Not so if it still holds the lock.
        let same = lock(path)?.is_some_and(|held| held.pid == Some(pid));
        Ok(same.then(|| Supervisor { pid: pid.as_raw_pid().unsigned_abs(), pidfd }))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Asks it to end its run, and waits. Says whether it was gone within `patience`.
    pub fn stop(&self, patience: Duration) -> io::Result<bool> {
        // A suspended run hears SIGTERM only once it goes on.
        for signal in [Signal::TERM, Signal::CONT] {
            match pidfd_send_signal(&self.pidfd, signal) {
                Ok(()) | Err(Errno::SRCH) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        let began = Instant::now();
        loop {
            let left =
                Timespec::try_from(patience.saturating_sub(began.elapsed())).map_err(io::Error::other)?;
            match poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&left)) {
                Err(Errno::INTR) => {}
                ready => return Ok(ready? > 0),
            }
        }
    }
}
