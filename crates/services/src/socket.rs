//! A connected stream socket, TCP or Unix.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};

pub(crate) enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// Puts a stream to the box on the runtime. Its writers have already chosen their packets, so we delay none.
pub(crate) fn adopt(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    // The host's default may be BBR, whose pacing timers only cost time on loopback. Reno is always built in.
    let _ = rustix::net::sockopt::set_tcp_congestion(&stream, "reno");
    TcpStream::from_std(stream)
}

impl Socket {
    /// Repeats `call`, each time the socket becomes ready, until it does not fail with `EAGAIN`.
    pub(crate) async fn when<T>(
        &self,
        ready: Interest,
        mut call: impl FnMut() -> rustix::io::Result<T>,
    ) -> io::Result<T> {
        let call = || Ok(call()?);
        match self {
            Socket::Tcp(stream) => stream.async_io(ready, call).await,
            Socket::Unix(stream) => stream.async_io(ready, call).await,
        }
    }

    /// Makes the peer see an error rather than a clean end, which could pass for a whole reply.
    pub(crate) fn reset_on_close(&self) {
        if let Socket::Tcp(stream) = self {
            // If this fails, the peer still sees the end.
            let _ = stream.set_zero_linger();
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Socket::Tcp(stream) => stream.as_fd(),
            Socket::Unix(stream) => stream.as_fd(),
        }
    }
}
