//! Keeps every box away from `stockade ui`, whatever its manifest declares.
//!
//! The page holds an abstract Unix socket that is named after its port. Such a name belongs to the network
//! namespace, as the port does, and ends with its process, so runs of any user and any store see it.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tokio::net::TcpStream;

use crate::connection::Failure;

fn name(port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("stockade-ui-{port}"))
}

/// Closes `port` of 127.0.0.1 to all boxes while the result lives. Call it before listening there.
pub fn close_to_boxes(port: u16) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&name(port)?)
}

/// Asked of a connection that is made and has carried nothing, so that neither the spelling of its address
/// nor a page that starts meanwhile gets round it.
pub(crate) fn keep_out(stream: &TcpStream) -> Result<(), Failure> {
    // A peer that has hung up already can be sent nothing.
    let Ok(peer) = stream.peer_addr() else { return Ok(()) };
    if peer.ip().to_canonical() != std::net::Ipv4Addr::LOCALHOST {
        return Ok(());
    }
    match UnixDatagram::unbound().and_then(|probe| probe.connect_addr(&name(peer.port())?)) {
        Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Ok(()),
        Err(cause) => {
            Err(Failure::Unreachable(format!("cannot tell whether {peer} is stockade's page: {cause}")))
        }
        Ok(()) => Err(Failure::Unreachable(format!("{peer} is stockade's web page, which no box may reach"))),
    }
}
