//! Asks the breaker before each piece of a body or a WebSocket leaves. What HTTP and TLS send by themselves
//! holds none of the program's bytes, and goes on, so that a reply can finish.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body as _, Frame, SizeHint};
use stockade_policy::Decision;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Outgoing;
use crate::body::{self, Body, BoxError};

pub(crate) struct Guarded<T> {
    outgoing: Outgoing,
    inner: T,
}

impl Outgoing {
    /// `inner` is a body, or a stream to the server.
    pub(crate) fn guard<T>(&self, inner: T) -> Guarded<T> {
        Guarded { outgoing: self.clone(), inner }
    }

    pub(super) fn guard_body(&self, body: Body) -> Body {
        if body.is_end_stream() { body } else { body::boxed(self.guard(body)) }
    }

    /// Keeps a recorded denial for the reply, and gives the error that ends the request.
    pub(super) fn cut_off(&self, denial: Decision) -> io::Error {
        io::Error::other(self.refused.get_or_init(|| denial).reason.to_string())
    }

    fn may_go_on(&self) -> io::Result<()> {
        self.shared.gate.may_go_on(&self.actor, &self.subject).map_err(|denial| self.cut_off(denial))
    }
}

impl hyper::body::Body for Guarded<Body> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(context));
        if matches!(&frame, Some(Ok(frame)) if !frame.data_ref().is_some_and(Bytes::is_empty)) {
            self.outgoing.may_go_on()?;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Guarded<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Guarded<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.outgoing.may_go_on()?;
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
