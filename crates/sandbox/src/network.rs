//! The box's network: a loopback, and sockets on it that the supervisor holds.
//!
//! No listener sits on a declared port, where it would keep the program from running a server of its own.
//! Instead the supervisor answers the program's `connect` by connecting that socket to one listener, the
//! *door*, and accepting the other end.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::errands::{Errand, Errands};
use crate::sys;

/// Above the range from which the kernel picks ports.
pub(crate) const DOOR_PORT: u16 = 64_917;
pub(crate) const BACKLOG: i32 = 128;
const MASK: Ipv4Addr = Ipv4Addr::new(255, 254, 0, 0);
/// The longest wait for a connection over the box's own loopback.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Door {
    pub(crate) listener: TcpListener,
    /// Its address for a socket that was going where the box cannot reach.
    pub(crate) gateway: Ipv4Addr,
    pub(crate) port: u16,
}

/// In init: the sockets that [`listen`] makes into the DNS socket and the door.
pub(crate) fn sockets() -> io::Result<[OwnedFd; 2]> {
    // The setting belongs to this namespace alone. Where it is refused, low ports stay closed as outside.
    let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let dns = net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    Ok([dns, tcp_socket(true).or_else(|_| tcp_socket(false))?])
}

/// In the supervisor, while init mounts: raises the loopback that the sockets belong to, and binds them.
/// Whoever made a user namespace has every capability in it.
pub(crate) fn listen(dns: OwnedFd, door: OwnedFd, gateway: Ipv4Addr) -> io::Result<(UdpSocket, TcpListener)> {
    let anywhere = match sockopt::socket_domain(&door)? {
        AddressFamily::INET6 => {
            sockopt::set_ipv6_v6only(&door, false).map(|()| Ipv6Addr::UNSPECIFIED.into())?
        }
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    // As an address, not a route: lookups with AI_ADDRCONFIG fail on a machine that has only 127/8.
    sys::raise_loopback(dns.as_fd(), gateway, MASK)?;
    net::bind(&door, &SocketAddr::new(anywhere, DOOR_PORT))?;
    net::listen(&door, BACKLOG)?;
    rustix::io::ioctl_fionbio(&door, true)?;
    net::bind(&dns, &SocketAddr::from((gateway, 53)))?;
    Ok((dns.into(), door.into()))
}

pub(crate) fn tcp_socket(v6: bool) -> Result<OwnedFd, Errno> {
    let family = if v6 { AddressFamily::INET6 } else { AddressFamily::INET };
    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
}

/// Connects to servers inside the box, with sockets that init makes.
#[derive(Clone)]
pub struct Dialer(pub(crate) Errands);

impl Dialer {
    pub fn dial(&self, port: u16) -> io::Result<TcpStream> {
        self.connect((Ipv4Addr::LOCALHOST, port).into())
            .or_else(|error| self.connect((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))
    }

    fn connect(&self, to: SocketAddr) -> io::Result<TcpStream> {
        let socket = match self.0.ask(&Errand::TcpSocket { v6: to.is_ipv6() })? {
            (true, mut fds) => fds.take()?,
            (false, _) => return Err(Errno::AFNOSUPPORT.into()),
        };
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(PATIENCE * 10))?;
        net::connect(&socket, &to)?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, None)?;
        Ok(socket.into())
    }
}

/// The supervisor's copy of a socket that the program is connecting.
#[derive(Debug)]
pub struct ProgramSocket {
    pub(crate) fd: OwnedFd,
    pub(crate) to: SocketAddr,
    /// In a bare box, the taken port to which the socket's choice is held.
    pub(crate) fence: Option<u16>,
}

impl ProgramSocket {
    /// Where the program wants to go.
    pub fn destination(&self) -> SocketAddr {
        self.to
    }

    /// Connects a datagram socket as the program asked, and returns the port that it will send from.
    pub fn connect_datagram(&self) -> io::Result<u16> {
        net::connect(&self.fd, &self.to)?;
        Ok(self.local()?.port())
    }

    /// Does `work`, which gives the socket a port.
    pub(crate) fn take_port(&self, work: impl FnOnce() -> Result<(), Errno>) -> io::Result<()> {
        match self.fence {
            Some(taken) => crate::bare::fences::with_any_port(&self.fd, taken, work),
            None => Ok(work()?),
        }
    }

    pub(crate) fn local(&self) -> io::Result<SocketAddr> {
        Ok(net::getsockname(&self.fd)?.try_into()?)
    }

    /// Connects the socket to `door`. Returns our end, and the errno that the program's call ends with.
    pub(crate) fn divert(&self, door: &Door) -> io::Result<(TcpStream, i32)> {
        let &Door { listener: ref door, gateway, port } = door;
        // Whoever is waiting already came by themselves, and is turned away.
        for _ in (0..=BACKLOG).take_while(|_| door.accept().is_ok()) {}
        // The address stays the one asked for wherever the box can reach it.
        let ip = match self.to.ip().to_canonical() {
            IpAddr::V4(ip) if ip.is_loopback() || ip & MASK == gateway & MASK => self.to.ip(),
            IpAddr::V4(_) if self.to.is_ipv4() => gateway.into(),
            IpAddr::V4(_) => gateway.to_ipv6_mapped().into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let errno = match self.take_port(|| net::connect(&self.fd, &SocketAddr::new(ip, port))) {
            Ok(()) => 0,
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => libc::EINPROGRESS,
            Err(error) => return Err(error),
        };
        let (local, deadline) = (self.local()?, Instant::now() + PATIENCE);
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match door.accept() {
                Ok((stream, peer)) => {
                    if (peer.ip().to_canonical(), peer.port()) == (local.ip().to_canonical(), local.port()) {
                        return Ok((stream, errno));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let left = Timespec::try_from(left).map_err(io::Error::other)?;
                    rustix::event::poll(&mut [PollFd::new(door, PollFlags::IN)], Some(&left))?;
                }
                Err(error) => return Err(error),
            }
        }
        Err(Errno::TIMEDOUT.into())
    }
}
