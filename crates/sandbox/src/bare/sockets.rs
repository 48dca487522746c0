//! A bare box's sockets. Landlock refuses every TCP `connect` and `bind`, so the supervisor makes each socket,
//! keeps a copy until it is bound or connected, and does that itself.
//!
//! Each socket is tied to the loopback device, which takes a capability to undo. So whatever the program then
//! does with one, no packet of it leaves the machine and none from elsewhere reaches it.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::{as_the_program, path_of};
use crate::call::{Call, Thread};
use crate::network::{ProgramSocket, tcp_socket};
use crate::observer::Answer;
use crate::sys::{self, Listener};
use crate::tree;

/// A socket that has been forgotten is replaced by a new one, and so loses its options.
const MAX_KNOWN: usize = 512;
/// Threads that wait in `connect` for a server of the box's own.
const MAX_WAITING: usize = 256;

/// By inode. A socket has no copy once it is connected, so that the program's `close` ends the connection.
type Known = VecDeque<(u64, Option<OwnedFd>)>;

#[derive(Clone)]
pub(crate) struct Sockets {
    pub(super) listener: Arc<Listener>,
    known: Arc<Mutex<Known>>,
    /// For each `Socket` mount, the file of its listener.
    relays: Vec<(PathBuf, Arc<OwnedFd>)>,
}

impl Sockets {
    pub(crate) fn new(listener: Arc<Listener>) -> Self {
        Self { listener, known: Arc::default(), relays: Vec::new() }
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
        let (socket, flags) = (on_loopback(family as i32 == libc::AF_INET6)?, kind as i32);
        rustix::io::ioctl_fionbio(&socket, flags & libc::SOCK_NONBLOCK != 0)?;
        self.listener.reply_with_fd(id, socket.as_fd(), flags & libc::SOCK_CLOEXEC != 0)?;
        self.remember(inode(&socket)?, Some(socket));
        Ok(())
    }

    /// Our copy of the socket that the program has under `number`.
    pub(super) fn copy(&self, id: u64, thread: &Thread, number: i32, to: SocketAddr) -> io::Result<OwnedFd> {
        match self.find(thread, number)? {
            Some(Some(copy)) => Ok(copy),
            // Some clients call again to learn whether the first call has finished.
            Some(None) => Err(Errno::ISCONN.into()),
            None => {
                let socket = on_loopback(to.is_ipv6())?;
                self.replace(id, thread, number, &socket)?;
                self.remember(inode(&socket)?, Some(socket.try_clone()?));
                Ok(socket)
            }
        }
    }

    pub(super) fn unbound(&self, thread: &Thread, number: i32) -> io::Result<Option<ProgramSocket>> {
        let Some(Some(fd)) = self.find(thread, number)? else { return Ok(None) };
        let to = SocketAddr::new(SocketAddr::try_from(net::getsockname(&fd)?)?.ip(), 0);
        Ok(Some(ProgramSocket { fd, to }))
    }

    pub(super) fn bind(&self, socket: &ProgramSocket) -> io::Result<(u16, u64)> {
        // A link-local address would tie the socket to another device.
        is_local(socket.to).then_some(()).ok_or(Errno::ADDRNOTAVAIL)?;
        as_the_program(|| Ok(net::bind(&socket.fd, &socket.to)?))?;
        self.let_go(&socket.fd, false);
        Ok((socket.local()?.port(), inode(&socket.fd)?))
    }

    /// Connects to a server of the box's own. Gives the answer, unless another thread will.
    pub(super) fn connect(&self, id: u64, socket: ProgramSocket) -> Option<Answer> {
        if !is_local(socket.to) {
            return Some(Answer::Fail(libc::ENETUNREACH));
        }
        let waits = !rustix::fs::fcntl_getfl(&socket.fd).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
        let sockets = self.clone();
        let connect = move || {
            let result = net::connect(&socket.fd, &socket.to);
            if matches!(result, Ok(()) | Err(Errno::INPROGRESS)) {
                sockets.let_go(&socket.fd, true);
            }
            Answer::from(result.map_err(io::Error::from))
        };
        if !waits {
            return Some(connect());
        }
        // A server whose queue is full may need us before it accepts.
        let (listener, has_room) =
            (Arc::clone(&self.listener), Arc::strong_count(&self.known) <= MAX_WAITING);
        let wait = move || connect().send(&listener, id);
        let started = has_room && std::thread::Builder::new().spawn(wait).is_ok();
        (!started).then_some(Answer::Fail(libc::EAGAIN))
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

fn on_loopback(v6: bool) -> io::Result<OwnedFd> {
    let socket = tcp_socket(v6)?;
    sys::tie_to_loopback(socket.as_fd()).map(|()| socket)
}

fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

fn inode(socket: &OwnedFd) -> io::Result<u64> {
    Ok(tree::identity(socket)?.1)
}
