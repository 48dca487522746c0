//! The options that hold a bare box's TCP socket, whatever the program does with it. Landlock checks `connect` and
//! `bind`, but neither a `listen` nor the kernel's second try at a connection. The program can change none of these
//! options: one takes a capability, and the filter refuses the rest.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{self, AddressFamily, sockopt};

use crate::network::tcp_socket;
use crate::sys::set_option;

pub(crate) const PORT_RANGE: (c_int, c_int) = (libc::IPPROTO_IP, 51);
pub(crate) const MIN_TTL: (c_int, c_int) = (libc::IPPROTO_IP, libc::IP_MINTTL);
pub(crate) const MIN_HOPS: (c_int, c_int) = (libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT);
/// The hop limit of the box's packets. The host's have a lower one, 64 as a rule.
const OUR_HOPS: u8 = u8::MAX;

/// A socket that uses the loopback device alone, so that no packet of it leaves the machine and none from elsewhere
/// reaches it.
pub(super) fn on_loopback(v6: bool) -> io::Result<OwnedFd> {
    const LOOPBACK: u32 = 1;
    let socket = tcp_socket(v6)?;
    set_option(socket.as_fd(), (libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX), LOOPBACK)?;
    sockopt::set_ip_ttl(&socket, OUR_HOPS.into())?;
    if v6 {
        sockopt::set_ipv6_unicast_hops(&socket, Some(OUR_HOPS))?;
    }
    Ok(socket)
}

/// Leaves the socket no port to pick but one that is `taken`. It can then listen only where we have bound it.
pub(super) fn deny_ports(socket: &OwnedFd, taken: u16) -> io::Result<()> {
    set_option(socket.as_fd(), PORT_RANGE, u32::from(taken) << 16 | u32::from(taken))
}

/// Lifts [`deny_ports`] for a `connect` or a `bind` of ours.
pub(crate) fn with_any_port<T>(
    socket: &OwnedFd,
    taken: u16,
    work: impl FnOnce() -> rustix::io::Result<T>,
) -> io::Result<T> {
    set_option(socket.as_fd(), PORT_RANGE, 0)?;
    let result = work();
    deny_ports(socket, taken)?;
    // Another thread's `listen` has slipped in.
    if sockopt::socket_acceptconn(socket)? {
        net::shutdown(socket, net::Shutdown::Both)?;
    }
    Ok(result?)
}

/// While this is on, the socket is deaf to a server of the host's, whoever has the port by now.
pub(super) fn hear_only_the_box(socket: &OwnedFd, on: bool) -> io::Result<()> {
    let least = if on { OUR_HOPS.into() } else { 0 };
    if sockopt::socket_domain(socket)? == AddressFamily::INET6 {
        set_option(socket.as_fd(), MIN_HOPS, least)?;
    }
    set_option(socket.as_fd(), MIN_TTL, least)
}
