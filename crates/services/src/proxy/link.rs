//! A stream to an allowed host that counts what passes, and keeps the breaker informed.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::connection::{Connection, Failure};
use crate::executor;
use crate::outbound::describe;

/// This much with no word in return is a download, which gains from waiting for more than a packet.
const TRANSFER_BYTES: usize = 1024 * 1024;

pub(crate) struct Link {
    pub(crate) stream: TcpStream,
    pub(crate) connection: Arc<Connection>,
    /// What has come since we last sent.
    unanswered: usize,
    is_inspected: bool,
}

impl Link {
    pub(crate) fn new(stream: TcpStream, connection: Connection) -> Link {
        Link { stream, connection: Arc::new(connection), unanswered: 0, is_inspected: false }
    }

    /// The breaker is applied to each request on it instead, so that TLS and HTTP/2 can keep a reply going.
    pub(crate) fn inspected(stream: TcpStream, connection: Connection) -> Link {
        Link { is_inspected: true, ..Link::new(stream, connection) }
    }

    /// Closes the stream, and gives back the leave for it unless that is in use.
    pub(crate) fn hang_up(self) -> Option<Connection> {
        Arc::into_inner(self.connection)
    }
}

/// Notes `error` for the record, with its cause.
pub(crate) fn fail(connection: &Connection, error: &dyn Error) -> Failure {
    let cause = describe(error);
    connection.fail(&cause);
    Failure::Unreachable(cause)
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        let length = buffer.filled().len() - before;
        self.connection.received(length);
        if length > 0 && !self.is_inspected {
            self.connection.heard().inspect_err(|_| buffer.set_filled(before))?;
        }
        self.unanswered = self.unanswered.saturating_add(length);
        if self.unanswered >= TRANSFER_BYTES && buffer.remaining() > 0 {
            executor::gather();
        }
        Poll::Ready(read.inspect_err(|error| self.connection.fail(error)))
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !self.is_inspected && !bytes.is_empty() {
            self.connection.may_go_on().map_err(|denial| io::Error::other(denial.reason))?;
        }
        self.connection.may_send(bytes.len())?;
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
        self.unanswered = 0;
        match &written {
            Ok(length) => self.connection.sent(*length),
            Err(error) => self.connection.fail(error),
        }
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
