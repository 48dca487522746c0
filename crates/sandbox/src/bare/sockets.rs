//! A bare box's sockets. Landlock refuses every TCP `connect` and `bind`, so the supervisor makes each socket,
//! keeps a copy until it is bound or connected, and does that itself.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::fences::{deny_ports, hear_only_the_box, on_loopback};
use super::{as_the_program, path_of};
use crate::call::{Call, Thread};
use crate::network::ProgramSocket;
use crate::observer::Answer;
use crate::sys::Listener;
use crate::tree;

/// A socket that has been forgotten is replaced by a new one, and so loses its options.
const MAX_KNOWN: usize = 512;
/// Connections that wait for a server of the box's own, whose queue is full.
const MAX_WAITING: usize = 256;
/// How often each of those looks whether that server is still there.
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// By inode. A socket has no copy once it is connected, so that the program's `close` ends the connection.
type Known = VecDeque<(u64, Option<OwnedFd>)>;

#[derive(Clone)]
pub(crate) struct Sockets {
    pub(super) listener: Arc<Listener>,
    known: Arc<Mutex<Known>>,
    /// For each `Socket` mount, the file of its listener.
    relays: Vec<(PathBuf, Arc<OwnedFd>)>,
    /// The door's port.
    door: u16,
    /// Whether the box, and nobody else, listens on a port.
    pub(super) is_own: Arc<dyn Fn(u16) -> bool + Send + Sync>,
}

impl Sockets {
    pub(crate) fn new(listener: Arc<Listener>, door: u16) -> Self {
        Self { listener, known: Arc::default(), relays: Vec::new(), door, is_own: Arc::new(|_| false) }
    }

    /// Other users can connect to it, and are turned away: only the peer that we have just connected is served.
    pub(crate) fn door() -> io::Result<TcpListener> {
        let (door, anywhere) = match on_loopback(true) {
            Ok(door) => {
                sockopt::set_ipv6_v6only(&door, false).map(|()| (door, Ipv6Addr::UNSPECIFIED.into()))?
            }
            Err(_) => (on_loopback(false)?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        };
        net::bind(&door, &SocketAddr::new(anywhere, 0))?;
        net::listen(&door, crate::network::BACKLOG)?;
        rustix::io::ioctl_fionbio(&door, true)?;
        Ok(door.into())
    }

    /// Makes the listener for the host's socket at `path`. Its own name, in our `folder`, is gone at once.
    pub(crate) fn add_relay(&mut self, path: &Path, folder: &Path) -> io::Result<UnixListener> {
        let folder = tree::handle(CWD, folder)?;
        let name = format!("{}/relay", path_of(&folder));
        let listener = UnixListener::bind(&name)?;
        self.relays.push((path.to_owned(), tree::handle(&folder, Path::new("relay"))?.into()));
        std::fs::remove_file(name).map(|()| listener)
    }

    pub(super) fn relay(&self, call: &Call, thread: &Thread, path: &Path) -> io::Result<()> {
        let (_, file) = self.relays.iter().find(|(known, _)| known == path).ok_or(Errno::ACCESS)?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        net::connect(&socket, &SocketAddrUnix::new(path_of(file))?)?;
        self.replace(call.id, thread, call.descriptor, &socket)
    }

    /// Answers the program's `socket`.
    pub(super) fn make(&self, id: u64, &[family, kind, ..]: &[u64; 6]) -> io::Result<()> {
        let (socket, flags) = (self.fresh(family as i32 == libc::AF_INET6)?, kind as i32);
        rustix::io::ioctl_fionbio(&socket, flags & libc::SOCK_NONBLOCK != 0)?;
        self.listener.reply_with_fd(id, socket.as_fd(), flags & libc::SOCK_CLOEXEC != 0)?;
        self.remember(inode(&socket)?, Some(socket));
        Ok(())
    }

    fn fresh(&self, v6: bool) -> io::Result<OwnedFd> {
        let socket = on_loopback(v6)?;
        deny_ports(&socket, self.door).map(|()| socket)
    }

    /// Our copy of the socket that the program has under `number`.
    pub(super) fn copy(
        &self,
        id: u64,
        thread: &Thread,
        number: i32,
        to: SocketAddr,
    ) -> io::Result<ProgramSocket> {
        let fd = match self.find(thread, number)? {
            Some(Some(copy)) => copy,
            // Some clients call again to learn whether the first call has finished.
            Some(None) => return Err(Errno::ISCONN.into()),
            None => {
                let socket = self.fresh(to.is_ipv6())?;
                self.replace(id, thread, number, &socket)?;
                self.remember(inode(&socket)?, Some(socket.try_clone()?));
                socket
            }
        };
        Ok(ProgramSocket { fd, to, fence: Some(self.door) })
    }

    pub(super) fn unbound(&self, thread: &Thread, number: i32) -> io::Result<Option<ProgramSocket>> {
        let Some(Some(fd)) = self.find(thread, number)? else { return Ok(None) };
        let to = SocketAddr::new(SocketAddr::try_from(net::getsockname(&fd)?)?.ip(), 0);
        Ok(Some(ProgramSocket { fd, to, fence: Some(self.door) }))
    }

    pub(super) fn bind(&self, socket: &ProgramSocket) -> io::Result<(u16, u64)> {
        // A link-local address would tie the socket to another device.
        is_local(socket.to).then_some(()).ok_or(Errno::ADDRNOTAVAIL)?;
        as_the_program(|| socket.take_port(|| net::bind(&socket.fd, &socket.to)))?;
        self.let_go(&socket.fd, false);
        Ok((socket.local()?.port(), inode(&socket.fd)?))
    }

    /// Connects to a server of the box's own. Gives the answer, unless another thread will.
    pub(super) fn connect(&self, id: u64, socket: ProgramSocket) -> Option<Answer> {
        if !is_local(socket.to) {
            return Some(Answer::Fail(libc::ENETUNREACH));
        }
        let waits = !rustix::fs::fcntl_getfl(&socket.fd).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
        if let Err(error) = begin_connecting(&socket) {
            // Its next call gets a new socket.
            self.let_go(&socket.fd, false);
            return Some(Err(error).into());
        }
        self.let_go(&socket.fd, true);
        let begun = (!waits).then_some(Answer::Fail(libc::EINPROGRESS));
        if has_settled(&socket.fd, &Timespec::default()) {
            let answer = end_connecting(&socket.fd);
            return begun.or(Some(answer));
        }
        // A server whose queue is full may need us before it accepts.
        let (sockets, socket) = (self.clone(), Arc::new(socket));
        let waiting = Arc::clone(&socket);
        let wait = move || {
            while !has_settled(&waiting.fd, &LOOK_AGAIN) {
                // The socket would not hear the kernel's refusal either.
                if !(sockets.is_own)(waiting.to.port()) && net::getpeername(&waiting.fd).is_err() {
                    let _ = net::shutdown(&waiting.fd, net::Shutdown::Both);
                }
            }
            let answer = end_connecting(&waiting.fd);
            if waits {
                answer.send(&sockets.listener, id);
            }
        };
        if Arc::strong_count(&self.known) <= MAX_WAITING && std::thread::Builder::new().spawn(wait).is_ok() {
            return begun;
        }
        let _ = net::shutdown(&socket.fd, net::Shutdown::Both);
        self.let_go(&socket.fd, false);
        Some(Answer::Fail(libc::EAGAIN))
    }

    pub(super) fn let_go(&self, socket: &OwnedFd, connected: bool) {
        let Ok(inode) = inode(socket) else { return };
        self.known().retain(|(known, _)| *known != inode);
        if connected {
            self.remember(inode, None);
        }
    }

    fn find(&self, thread: &Thread, number: i32) -> io::Result<Option<Option<OwnedFd>>> {
        let file = thread.handle(number).map_err(|_| Errno::BADF)?;
        tree::file_type(&file)?.is_socket().then_some(()).ok_or(Errno::NOTSOCK)?;
        let (inode, known) = (inode(&file)?, self.known());
        let found = known.iter().find(|(known, _)| *known == inode);
        found.map(|(_, copy)| copy.as_ref().map(OwnedFd::try_clone).transpose()).transpose()
    }

    fn replace(&self, id: u64, thread: &Thread, number: i32, socket: &OwnedFd) -> io::Result<()> {
        let flags = thread.flags_of(number)?;
        rustix::io::ioctl_fionbio(socket, flags.contains(OFlags::NONBLOCK))?;
        self.listener.put_fd(id, socket.as_fd(), number, flags.contains(OFlags::CLOEXEC))
    }

    fn remember(&self, inode: u64, copy: Option<OwnedFd>) {
        let mut known = self.known();
        known.truncate(MAX_KNOWN - 1);
        known.push_front((inode, copy));
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Does not wait, even if the socket would.
fn begin_connecting(socket: &ProgramSocket) -> io::Result<()> {
    hear_only_the_box(&socket.fd, true)?;
    let patience = sockopt::socket_timeout(&socket.fd, sockopt::Timeout::Send)?;
    sockopt::set_socket_timeout(&socket.fd, sockopt::Timeout::Send, Some(Duration::from_millis(1)))?;
    let result = socket.take_port(|| match net::connect(&socket.fd, &socket.to) {
        Err(Errno::INPROGRESS | Errno::INTR) => Ok(()),
        result => result,
    });
    sockopt::set_socket_timeout(&socket.fd, sockopt::Timeout::Send, patience)?;
    result
}

fn has_settled(socket: &OwnedFd, patience: &Timespec) -> bool {
    let mut polled = [PollFd::new(socket, PollFlags::OUT)];
    // One whose program has filled its buffer is connected, and not writable.
    rustix::event::poll(&mut polled, Some(patience)).is_ok_and(|ready| ready > 0)
        || net::getpeername(socket).is_ok()
}

/// The kernel's own resets have the host's hop limit, so a connected socket must hear everything again.
fn end_connecting(socket: &OwnedFd) -> Answer {
    match net::getpeername(socket) {
        Ok(_) => hear_only_the_box(socket, false).into(),
        Err(_) => Answer::Fail(libc::ECONNREFUSED),
    }
}

fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

fn inode(socket: &OwnedFd) -> io::Result<u64> {
    Ok(tree::identity(socket)?.1)
}
