//! An HTTP connection to an allowed host.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::message::Target;
use super::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::connection::{Connection, Failure};

/// A stream to an allowed host that counts what passes.
pub(super) struct Link {
    pub(super) stream: TcpStream,
    pub(super) connection: Arc<Connection>,
}

pub(super) struct Upstream {
    pub(super) target: Target,
    sender: http1::SendRequest<Incoming>,
    connection: Arc<Connection>,
    /// Dropping it ends the task that drives the connection, so none outlives its client's place.
    _driver: JoinSet<()>,
}

impl Upstream {
    pub(super) async fn start(target: Target, link: Link) -> Result<Upstream, Failure> {
        let connection = Arc::clone(&link.connection);
        let (sender, http) = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .handshake(TokioIo::new(link))
            .await
            .map_err(|error| fail(&connection, &error))?;
        let mut driver = JoinSet::new();
        // Its errors reach us through the request or the body that they break.
        driver.spawn(async { drop(http.with_upgrades().await) });
        Ok(Upstream { target, sender, connection, _driver: driver })
    }

    pub(super) async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub(super) async fn send(&mut self, request: Request<Incoming>) -> hyper::Result<Response<Incoming>> {
        self.sender.send_request(request).await
    }

    /// After a 101: the stream, and the bytes that came with the response.
    pub(super) async fn into_link(self, response: &mut Response<Incoming>) -> Result<(Link, Bytes), Failure> {
        let upgraded = hyper::upgrade::on(response).await.map_err(|error| self.fail(&error))?;
        let parts = upgraded.downcast::<TokioIo<Link>>();
        let parts = parts.map_err(|_| self.fail(&io::Error::other("the connection changed its type")))?;
        Ok((parts.io.into_inner(), parts.read_buf))
    }

    pub(super) fn fail(&self, error: &dyn Error) -> Failure {
        fail(&self.connection, error)
    }
}

fn fail(connection: &Connection, error: &dyn Error) -> Failure {
    let cause = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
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
        self.connection.received(buffer.filled().len() - before);
        Poll::Ready(read.inspect_err(|error| self.connection.fail(error)))
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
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
