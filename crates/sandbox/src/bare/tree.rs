//! A bare box's files: which of the host's it has, and what the supervisor opens in its place.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{CWD, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;

use super::{Members, as_the_program, confine, path_of};
use crate::plan::{Mount, Source};
use crate::tree;

/// What Landlock grants in `/dev`.
pub(super) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// What `/proc` shows beside the box's processes. None of it tells of another process or of a connection.
const PROC: [&str; 12] = [
    "self",
    "thread-self",
    "mounts",
    "cgroups",
    "cpuinfo",
    "filesystems",
    "loadavg",
    "meminfo",
    "stat",
    "uptime",
    "version",
    "vmstat",
];
/// Terminals come from a pool that the whole machine shares.
const MAX_TERMINALS: usize = 256;

pub(crate) struct Tree {
    mounts: Vec<Mount>,
    pub(crate) members: Members,
    /// A handle on each terminal that the box has made. It dies with the terminal, whose name may then be reused.
    terminals: Mutex<Vec<(PathBuf, File)>>,
}

impl Tree {
    pub(crate) fn new(mounts: Vec<Mount>, members: Members) -> Self {
        Self { mounts, members, terminals: Mutex::default() }
    }

    fn covering(&self, path: &Path) -> Option<&Mount> {
        // Without `.` and doubled slashes, paths compare as bytes, which is much faster.
        let plain: PathBuf = path.components().collect();
        let path = plain.as_os_str().as_encoded_bytes();
        let rest = |mount: &Mount| path.strip_prefix(mount.at.as_os_str().as_encoded_bytes());
        self.mounts.iter().rfind(|mount| matches!(rest(mount), Some([] | [b'/', ..])))
    }

    /// The copy in which the program works, if `path` is one of the real files that it stands for.
    pub(crate) fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        let Mount { at, source: Source::Copy(copy) } = self.covering(path)? else { return None };
        Some(copy.iter().chain(path.strip_prefix(at).ok()?).collect())
    }

    /// The path in the plan for one that the program uses.
    pub(crate) fn in_plan<'p>(&self, path: &'p Path) -> Cow<'p, Path> {
        let real = |mount: &Mount| match &mount.source {
            Source::Copy(copy) => Some(mount.at.iter().chain(path.strip_prefix(copy).ok()?).collect()),
            _ => None,
        };
        self.mounts.iter().find_map(real).map_or(Cow::Borrowed(path), Cow::Owned)
    }

    /// What a file of our making holds.
    pub(super) fn content(&self, path: &Path) -> Option<&[u8]> {
        match self.covering(path)? {
            Mount { at, source: Source::File(content) } if at == path => Some(content),
            _ => None,
        }
    }

    /// Opens what the box has at `path`. Links are everywhere, since the kernel follows them all.
    pub(crate) fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        if let Some(content) = self.content(path) {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | MemfdFlags::NOEXEC_SEAL;
            let mut file = File::from(rustix::fs::memfd_create("stockade", flags)?);
            file.write_all(content).and_then(|()| file.rewind())?;
            rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
            return Ok(file);
        }
        let file = File::from(tree::open(CWD, self.copy_of(path).as_deref().unwrap_or(path), flags)?);
        // Asked of a file that is open, so that the process which it belongs to cannot change.
        let has = match self.covering(path) {
            Some(Mount { at, source: Source::Proc }) => return self.in_proc(path.strip_prefix(at), file),
            Some(Mount { at, source: Source::Dev }) => {
                let mut names = DEVICES.iter().chain(&["", "ptmx", "pts", "pts/ptmx"]);
                names.any(|name| at.join(name) == path) || self.terminal(path).is_some()
            }
            Some(Mount { at, source: Source::Mask | Source::Sealed }) => at == path,
            covering => covering.is_some(),
        };
        let leads_on = || self.mounts.iter().any(|mount| mount.at.starts_with(path));
        if has || leads_on() || file.metadata()?.is_symlink() { Ok(file) } else { Err(Errno::NOENT.into()) }
    }

    fn in_proc<E>(&self, below: Result<&Path, E>, file: File) -> io::Result<File> {
        let below = below.map_err(|_| Errno::NOENT)?;
        let has = match below.iter().next().map(|first| first.to_string_lossy()) {
            None => true,
            // The box may be root, which owns the settings that others cannot read.
            Some(first) if first == "sys" => file.metadata()?.mode() & 0o004 != 0,
            Some(first) => match first.parse() {
                Ok(pid) => self.members.holds(pid) && below.iter().all(|part| part != "net"),
                Err(_) => PROC.contains(&&*first),
            },
        };
        if has { Ok(file) } else { Err(Errno::NOENT.into()) }
    }

    /// Opens `path` for the program, where a rule of Landlock's would grant too much or the wrong file.
    pub(super) fn stand_in(&self, path: &Path, asked: OFlags) -> io::Result<Option<OwnedFd>> {
        let Some(Mount { source, .. }) = self.covering(path).filter(|_| !asked.contains(OFlags::PATH)) else {
            return Ok(None);
        };
        let reads = !asked.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC | OFlags::CREATE);
        let flags = asked & (OFlags::ACCMODE | OFlags::NONBLOCK | OFlags::DIRECTORY) | OFlags::NOCTTY;
        let open = |flags| as_the_program(|| Ok(Some(self.open(path, flags)?.into())));
        match source {
            Source::File(_) | Source::Proc if reads => open(flags),
            // A folder with a hole can be listed. What the program opens from there, Landlock checks.
            Source::System | Source::Host { writable: false }
                if reads && confine::holes(&self.mounts, path).next().is_some() =>
            {
                open(flags | OFlags::DIRECTORY)
            }
            // In a copy it is an empty file, whose changes are not held.
            Source::Mask => Err(Errno::ACCESS.into()),
            Source::Dev if path.ends_with("ptmx") => {
                let master = open(flags)?;
                master.iter().try_for_each(|master| self.adopt_terminal(master)).map(|()| master)
            }
            Source::Dev => {
                let again =
                    |handle| Ok(rustix::fs::open(path_of(&handle), flags | OFlags::CLOEXEC, Mode::empty())?);
                self.terminal(path).map(again).transpose()
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn adopt_terminal(&self, master: impl AsFd) -> io::Result<()> {
        let mut terminals = self.terminals();
        if terminals.len() >= MAX_TERMINALS {
            return Err(Errno::NOSPC.into());
        }
        let flags = OpenptFlags::from_bits_retain(OFlags::PATH.bits()) | OpenptFlags::CLOEXEC;
        let handle = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        let name = rustix::pty::ptsname(master, Vec::new())?.into_string().map_err(io::Error::other)?;
        terminals.push((name.into(), handle.into()));
        Ok(())
    }

    fn terminal(&self, path: &Path) -> Option<File> {
        self.terminals().iter().find(|(name, _)| name == path)?.1.try_clone().ok()
    }

    fn terminals(&self) -> MutexGuard<'_, Vec<(PathBuf, File)>> {
        let mut terminals = self.terminals.lock().unwrap_or_else(PoisonError::into_inner);
        terminals.retain(|(_, handle)| handle.metadata().is_ok_and(|file| file.nlink() > 0));
        terminals
    }

    /// Whether the program may write this file. It can move none across the edge of what it may write.
    pub(super) fn is_writable(&self, file: &OwnedFd) -> io::Result<bool> {
        let path = std::fs::read_link(path_of(file))?;
        Ok(self.mounts.iter().any(|Mount { at, source }| match source {
            Source::Host { writable: true } | Source::Kept(_) | Source::Scratch => path.starts_with(at),
            Source::Copy(copy) => path.starts_with(copy),
            _ => false,
        }))
    }
}
