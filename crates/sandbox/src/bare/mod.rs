//! A *bare* box: one with no namespaces, for hosts that forbid them.
//!
//! Landlock and the filter refuse all that could touch the host. What a program needs of that, the
//! supervisor does in its place, on operands that it has copied: it makes and connects TCP sockets, changes
//! files' modes and times, and opens the box's part of `/proc`. A call that is left to the kernel after a
//! look at its memory gains nothing by changing that memory, since Landlock then refuses it.

mod changes;
mod confine;
pub(crate) mod fences;
mod init;
mod members;
mod sockets;
mod tree;

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub(crate) use self::changes::Change;
pub(crate) use self::confine::{abi, file_rules};
pub(crate) use self::init::main as init;
pub(crate) use self::members::{Known, Members};
pub(crate) use self::sockets::Sockets;
pub(crate) use self::tree::Tree;
use crate::call::{Call, Destination, FileUse, Request, Thread, Use, arg};
use crate::filter::Duty;
use crate::network::ProgramSocket;
use crate::observer::{Answer, Observer};

/// The name of the refusal of a call that is aimed at a process outside the box.
pub const OTHER_PROCESS: &str = "other_process";

/// The supervisor's side of a bare box.
pub(crate) struct Bare {
    pub(crate) tree: Arc<Tree>,
    pub(crate) sockets: Sockets,
}

/// A call for the supervisor to judge, or the answer to one that it need not see.
pub(crate) type Heard = Result<(Request, Option<Change>), Answer>;

impl Bare {
    pub(crate) fn hear(&self, heard: &libc::seccomp_notif, thread: &Thread, duty: Duty) -> io::Result<Heard> {
        let (id, args) = (heard.id, &heard.data.args);
        let number = arg(args, 0) as i32;
        let request = match duty {
            Duty::Socket => return self.sockets.make(id, args).map(|()| Err(Answer::Done)),
            Duty::Connect | Duty::Bind => match (thread.destination(args)?, duty) {
                (Some(Destination::Inet(to)), _) => {
                    let socket = self.sockets.copy(id, thread, number, to)?;
                    if matches!(duty, Duty::Bind) { Request::Bind(socket) } else { Request::Connect(socket) }
                }
                (Some(Destination::Unix(path)), Duty::Connect) => {
                    Request::ConnectUnix(FileUse::at(path, Use::Read))
                }
                _ => return Ok(Err(Answer::Continue)),
            },
            // To listen on a socket with no port is to bind it. One that we do not know finds no port by itself.
            Duty::Listen => match self.sockets.unbound(thread, number)? {
                Some(socket) => Request::Bind(socket),
                None => return Ok(Err(Answer::Continue)),
            },
            // The target is in a register, where the caller cannot change it.
            Duty::Process(target) if self.tree.members.holds(arg(args, target) as u32) => {
                return Ok(Err(Answer::Continue));
            }
            // The session is the box's own. In init's group, only Landlock would stand between it and a signal.
            Duty::Join if arg(args, 1) as u32 != self.tree.members.init => return Ok(Err(Answer::Continue)),
            Duty::Process(_) | Duty::Join => Request::Refused { name: OTHER_PROCESS, errno: libc::EPERM },
            Duty::Change(operand, what) => {
                let (file, change) = Change::read(thread, operand, what, args)?;
                return Ok(Ok((Request::Files(vec![file]), Some(change))));
            }
        };
        Ok(Ok((request, None)))
    }

    /// Does what the kernel must not be left to do, and gives the answer that then ends the call.
    pub(crate) fn finish(&self, call: Call, answer: Answer) -> Option<Answer> {
        match (call.request, call.change, answer) {
            (_, Some(change), Answer::Continue) => {
                let is_waiting = self.sockets.listener.still_waiting(call.id);
                Some(is_waiting.and_then(|()| as_the_program(|| change.make(&self.tree))).into())
            }
            (Request::Connect(socket), _, Answer::Continue) => self.sockets.connect(call.id, socket),
            (Request::Connect(socket), _, Answer::Done | Answer::Fail(libc::EINPROGRESS)) => {
                self.sockets.let_go(&socket.fd, true);
                Some(answer)
            }
            _ => Some(answer),
        }
    }
}

impl Observer {
    /// Whether the box has no namespaces.
    pub fn is_bare(&self) -> bool {
        self.bare.is_some()
    }

    /// Tells a bare box how to learn whether it, and nobody else, listens on a port.
    pub fn find_own_servers(&mut self, is_own: impl Fn(u16) -> bool + Send + Sync + 'static) {
        if let Some(bare) = &mut self.bare {
            bare.sockets.is_own = Arc::new(is_own);
        }
    }

    /// Answers an `open` or an `access` of what Landlock cannot grant, such as a file of our making. `path` is
    /// what the call leads to. For any other file the kernel decides.
    pub fn hand_in(&self, call: &Call, path: &std::path::Path) -> Answer {
        let (Some(bare), Request::Files(files)) = (&self.bare, &call.request) else {
            return Answer::Continue;
        };
        let Some(flags) = files.first().and_then(|file| file.opens) else {
            let asks = call.syscall.contains("access") && files.iter().all(|file| file.used == Use::Read);
            return if asks && bare.tree.content(path).is_some() { Answer::Done } else { Answer::Continue };
        };
        let close_on_exec = flags.contains(rustix::fs::OFlags::CLOEXEC);
        match bare.tree.stand_in(path, flags) {
            Ok(Some(file)) => self.listener.reply_with_fd(call.id, file.as_fd(), close_on_exec).into(),
            Ok(None) => Answer::Continue,
            Err(error) => Err(error).into(),
        }
    }

    /// Answers an `open` with an empty file.
    pub fn hand_in_nothing(&self, call: &Call) -> Answer {
        let empty = std::fs::File::open("/dev/null");
        empty.and_then(|empty| self.listener.reply_with_fd(call.id, empty.as_fd(), true)).into()
    }

    /// Binds a socket of a bare box, if its address is on loopback. Gives the port, and the socket's inode.
    pub fn bind(&self, socket: &ProgramSocket) -> io::Result<(u16, u64)> {
        self.bare.as_ref().ok_or(Errno::INVAL)?.sockets.bind(socket)
    }

    /// Connects the caller's socket to the listener of a bare box's `Socket` mount at `path`.
    pub fn relay(&self, call: &Call, path: &std::path::Path) -> Answer {
        match &self.bare {
            Some(bare) => Thread::open(call.thread, false)
                .and_then(|thread| bare.sockets.relay(call, &thread, path))
                .into(),
            None => Answer::Continue,
        }
    }
}

/// Where a bare box's handed-in connections really go.
pub(crate) const GATEWAY: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// Does `work` with the program's rights, which are ours less any capability.
fn as_the_program<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let held = thread::capabilities(None)?;
    if held.effective.is_empty() {
        return work();
    }
    thread::set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held })?;
    let result = work();
    thread::set_capabilities(None, held)?;
    result
}

/// A path that leads to this very file, even if that is a link.
fn path_of(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file.as_fd()))
}
