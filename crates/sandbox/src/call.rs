//! A system call that waits for the supervisor, and how its operands are read out of the caller.
//!
//! The caller's other threads can change its memory after we read it. So what is read here explains and
//! steers, but the boundary never rests on it: the kernel checks the real operands again.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Access, AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::filter::{Follow, Operand};
use crate::network::ProgramSocket;
use crate::{sys, tree};

#[derive(Debug)]
pub struct Call {
    pub(crate) id: u64,
    pub(crate) exec: Option<ExecOperands>,
    /// What a bare box's supervisor is to do to a file.
    pub(crate) change: Option<crate::bare::Change>,
    /// The first argument.
    pub(crate) descriptor: i32,
    pub syscall: &'static str,
    /// The calling process and thread, as the box numbers them.
    pub pid: u32,
    pub thread: u32,
    /// What the process is running.
    pub program: Option<Arc<Path>>,
    pub request: Request,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ExecOperands {
    /// The caller, as the host numbers it.
    pub(crate) host_id: u32,
    /// The list of arguments comes after it.
    pub(crate) program: Operand,
    pub(crate) args: [u64; 6],
}

impl Call {
    /// The start of an exec's arguments, as far as they can be read.
    pub fn arguments(&self) -> Vec<String> {
        let Some(ExecOperands { host_id, program, args }) = self.exec else { return Vec::new() };
        let read = |address, most| {
            let mut bytes = vec![0; most];
            let length = sys::read_memory(host_id, address, &mut bytes).unwrap_or(0);
            bytes.truncate(length);
            bytes
        };
        let addresses = read(arg(&args, program.path + 1), 8 * MAX_ARGUMENTS);
        let addresses = addresses.as_chunks().0.iter().map(|address| u64::from_ne_bytes(*address));
        let mut room = MAX_ARGUMENT_BYTES;
        let text = |address| {
            let bytes = read(address, room);
            let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            room -= text.len();
            String::from_utf8_lossy(text).into_owned()
        };
        addresses.take_while(|&address| address != 0).map(text).collect()
    }
}

#[derive(Debug)]
pub enum Request {
    Files(Vec<FileUse>),
    Exec(FileUse),
    /// A TCP socket that is not connected yet.
    Connect(ProgramSocket),
    /// In a bare box, a `bind` or a `listen` that is to give a TCP socket its port.
    Bind(ProgramSocket),
    ConnectDatagram(ProgramSocket),
    ConnectUnix(FileUse),
    /// The kernel never gets this call. If the file is a folder, [`crate::BoxFiles::share_folder`] does its work.
    SetGroup {
        file: FileUse,
        mode: u32,
    },
    /// The call fails, whatever the answer.
    Refused {
        name: &'static str,
        errno: i32,
    },
}

#[derive(Debug)]
pub struct FileUse {
    /// The open folder that `path` starts from, if that is relative.
    folder: Option<OwnedFd>,
    path: PathBuf,
    pub used: Use,
    /// Whether a link at the end of the path is followed.
    pub follow: bool,
    /// The flags, if the call opens the file.
    pub(crate) opens: Option<OFlags>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    /// Asks whether it could be written.
    Ask,
    /// Changes or removes what exists.
    Change,
    /// Changes it if it exists, and else makes it.
    Create,
    /// Makes it, and changes nothing if it exists.
    Make,
}

impl FileUse {
    pub(crate) fn at(path: PathBuf, used: Use) -> Self {
        Self { folder: None, path, used, follow: true, opens: None }
    }

    /// Absolute, with links and `..` still in it.
    pub fn path(&self) -> io::Result<Cow<'_, Path>> {
        let Some(folder) = &self.folder else { return Ok(Cow::Borrowed(&self.path)) };
        Ok(below(std::fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd()))?, &self.path)?.into())
    }

    /// Whether the path is known to start so, without the cost of [`FileUse::path`].
    pub fn starts_with(&self, top: &str) -> bool {
        self.path.starts_with(top)
    }

    pub(crate) fn descriptor(number: i32, used: Use) -> io::Result<Self> {
        let path = (number >= 0).then(|| format!("/proc/thread-self/fd/{number}")).ok_or(Errno::NOENT)?;
        Ok(Self::at(path.into(), used))
    }
}

const PATH_MAX: usize = 4096;
const MAX_ARGUMENTS: usize = 64;
const MAX_ARGUMENT_BYTES: usize = 16 * 1024;
const SOCKADDR_MAX: usize = 110;

/// A thread of the box, by its folder in the host's /proc. The folder dies with the thread, so it can
/// never come to mean another.
pub(crate) struct Thread {
    folder: OwnedFd,
    /// Only where every read is watched, and the kernel has pidfds for threads.
    pidfd: Option<OwnedFd>,
    host_id: u32,
    pub(crate) host_pid: i32,
    pub(crate) pid: u32,
    pub(crate) id: u32,
    /// What it was last seen to run.
    pub(crate) program: Option<Arc<Path>>,
}

impl Thread {
    pub(crate) fn open(host_id: u32, reads_watched: bool) -> io::Result<Self> {
        // First, so that for as long as this one's thread lives, the folder is that thread's too.
        let pidfd = Pid::from_raw(host_id as i32).filter(|_| reads_watched).and_then(|thread| {
            rustix::process::pidfd_open(thread, PidfdFlags::from_bits_retain(libc::PIDFD_THREAD)).ok()
        });
        let folder = tree::handle(CWD, Path::new(&format!("/proc/{host_id}")))?;
        let mut status = Vec::with_capacity(4096);
        File::from(tree::open(&folder, Path::new("status"), OFlags::RDONLY)?).read_to_end(&mut status)?;
        // The program chooses its name, but the kernel escapes line ends in it.
        let status = String::from_utf8_lossy(&status);
        let id = |key: &str, depth| -> io::Result<u32> {
            let ids = status.lines().find_map(|line| line.strip_prefix(key));
            ids.and_then(|ids| ids.split_whitespace().nth(depth)?.parse().ok()).ok_or(Errno::SRCH.into())
        };
        Ok(Self {
            pidfd,
            program: None,
            host_id,
            host_pid: id("NStgid:", 0)? as i32,
            // A bare box has the host's numbers.
            pid: id("NStgid:", 1).or_else(|_| id("NStgid:", 0))?,
            id: id("NSpid:", 1).unwrap_or(host_id),
            folder,
        })
    }

    /// Fails once the thread has ended, when its number may be another's. Far cheaper than reading a link.
    pub(crate) fn is_alive(&self) -> bool {
        match &self.pidfd {
            Some(pidfd) => {
                let mut ended = [PollFd::new(pidfd, PollFlags::IN)];
                rustix::event::poll(&mut ended, Some(&Timespec::default())) == Ok(0)
            }
            None => {
                rustix::fs::accessat(&self.folder, "exe", Access::EXISTS, AtFlags::SYMLINK_NOFOLLOW).is_ok()
            }
        }
    }

    pub(crate) fn mounts(&self) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.folder, "ns/mnt", OFlags::CLOEXEC, rustix::fs::Mode::empty())?)
    }

    pub(crate) fn link(&self, name: &str) -> io::Result<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); PATH_MAX];
        let (target, _) = rustix::fs::readlinkat_raw(&self.folder, name, &mut buffer)?;
        Ok(OsStr::from_bytes(target).into())
    }

    /// A handle on the file that the thread has open under `number`, or on its folder for AT_FDCWD.
    pub(crate) fn handle(&self, number: i32) -> io::Result<OwnedFd> {
        let name = if number == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{number}") };
        Ok(rustix::fs::openat(&self.folder, name, OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty())?)
    }

    pub(crate) fn flags_of(&self, number: i32) -> io::Result<OFlags> {
        let info =
            File::from(tree::open(&self.folder, Path::new(&format!("fdinfo/{number}")), OFlags::RDONLY)?);
        let info = io::read_to_string(info.take(128))?;
        let flags =
            info.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        Ok(OFlags::from_bits_retain(flags.ok_or(Errno::BADF)?))
    }

    pub(crate) fn bytes(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let is_whole = sys::read_memory(self.host_id, address, &mut bytes)? == length;
        is_whole.then_some(bytes).ok_or(Errno::FAULT.into())
    }

    pub(crate) fn string(&self, address: u64) -> io::Result<Vec<u8>> {
        // Most paths are short, and a short read touches one page.
        for size in [256, PATH_MAX] {
            let mut bytes = vec![0; size];
            let read = sys::read_memory(self.host_id, address, &mut bytes)?;
            if let Some(end) = bytes.iter().take(read).position(|&byte| byte == 0) {
                bytes.truncate(end);
                return Ok(bytes);
            }
        }
        Err(Errno::NAMETOOLONG.into())
    }

    pub(crate) fn file(&self, operand: Operand, args: &[u64; 6]) -> io::Result<FileUse> {
        let path = PathBuf::from(OsString::from_vec(self.string(arg(args, operand.path))?));
        let folder = if operand.at { arg(args, operand.path - 1) as i32 } else { libc::AT_FDCWD };
        if path.as_os_str().is_empty() {
            // With AT_EMPTY_PATH the call means the descriptor itself, and without it, it fails.
            return FileUse::descriptor(folder, operand.used);
        }
        let has = |index, flag| arg(args, index) as i32 & flag != 0;
        let follow = match operand.follow {
            Follow::Yes => true,
            Follow::No => false,
            Follow::Unless(flags) => !has(flags, libc::AT_SYMLINK_NOFOLLOW),
            Follow::If(flags) => has(flags, libc::AT_SYMLINK_FOLLOW),
        };
        // A lookup takes a slash at the end to mean the folder that the name leads to.
        let follow = follow || (operand.used == Use::Read && path.as_os_str().as_bytes().ends_with(b"/"));
        // To copy the descriptor takes a third of the time that it takes to learn its path.
        let pidfd =
            self.pidfd.as_ref().filter(|_| operand.used == Use::Read && folder >= 0 && path.is_relative());
        let copy = pidfd
            .and_then(|pidfd| rustix::process::pidfd_getfd(pidfd, folder, PidfdGetfdFlags::empty()).ok());
        let path = if copy.is_some() { path } else { self.absolute(folder, path)? };
        Ok(FileUse { folder: copy, path, used: operand.used, follow, opens: None })
    }

    pub(crate) fn opened_file(
        &self,
        operand: Operand,
        args: &[u64; 6],
        indirect: bool,
    ) -> io::Result<FileUse> {
        let mut flags = arg(args, operand.path + 1).to_ne_bytes();
        if indirect {
            sys::read_memory(self.host_id, u64::from_ne_bytes(flags), &mut flags)?;
        }
        let flags = OFlags::from_bits_retain(u64::from_ne_bytes(flags) as u32);
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let only_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let used = match (flags.contains(OFlags::CREATE), writes) {
            _ if flags.contains(OFlags::PATH) => Use::Read,
            (true, true) if !only_new => Use::Create,
            (true, _) => Use::Make,
            (false, true) => Use::Change,
            (false, false) => Use::Read,
        };
        let follow = if only_new || flags.contains(OFlags::NOFOLLOW) { Follow::No } else { Follow::Yes };
        // `openat2` may ask for a way of looking the path up that the supervisor does not follow.
        let opens = Some(flags).filter(|_| !indirect);
        Ok(FileUse { opens, ..self.file(Operand { used, follow, ..operand }, args)? })
    }

    pub(crate) fn set_group(&self, operand: Option<Operand>, args: &[u64; 6]) -> io::Result<Request> {
        let (file, mode) = match operand {
            Some(operand) => (self.file(operand, args)?, arg(args, operand.path + 1)),
            None => (FileUse::descriptor(arg(args, 0) as i32, Use::Change)?, arg(args, 1)),
        };
        Ok(Request::SetGroup { file, mode: mode as u32 })
    }

    fn absolute(&self, folder: i32, path: PathBuf) -> io::Result<PathBuf> {
        if path.is_absolute() {
            return Ok(path);
        }
        let base =
            if folder == libc::AT_FDCWD { self.link("cwd") } else { self.link(&format!("fd/{folder}")) }?;
        below(base, &path)
    }

    /// Where a `connect` leads. `None` for what cannot leave the box, such as an abstract socket.
    pub(crate) fn destination(&self, args: &[u64; 6]) -> io::Result<Option<Destination>> {
        let [_, address, length, ..] = *args;
        let mut bytes = vec![0; (length as u32 as usize).min(SOCKADDR_MAX)];
        let read = sys::read_memory(self.host_id, address, &mut bytes)?;
        bytes.truncate(read);
        let Some((family, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let inet = |ip: Option<std::net::IpAddr>| {
            Some(Destination::Inet(SocketAddr::new(ip?, u16::from_be_bytes(*rest.first_chunk()?))))
        };
        Ok(match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => inet(field(rest, 2).map(|ip| Ipv4Addr::from(ip).into())),
            libc::AF_INET6 => inet(field(rest, 6).map(|ip: [u8; 16]| Ipv6Addr::from(ip).into())),
            libc::AF_UNIX => match rest.split(|&byte| byte == 0).next() {
                None | Some([]) => None,
                Some(path) => {
                    Some(Destination::Unix(self.absolute(libc::AT_FDCWD, OsStr::from_bytes(path).into())?))
                }
            },
            _ => None,
        })
    }
}

pub(crate) enum Destination {
    Inet(SocketAddr),
    Unix(PathBuf),
}

fn below(mut base: PathBuf, path: &Path) -> io::Result<PathBuf> {
    base.push(path);
    base.is_absolute().then_some(base).ok_or(Errno::NOTDIR.into())
}

pub(crate) fn arg(args: &[u64; 6], index: u8) -> u64 {
    args.get(usize::from(index)).copied().unwrap_or_default()
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
