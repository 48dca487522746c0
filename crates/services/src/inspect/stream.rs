//! The byte stream to an inspected server, with or without TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};

use super::Session;
use crate::proxy::link::Link;
use crate::tls;

/// rustls asks for 4 KiB at a time, which would be a system call each.
const READ_BYTES: usize = 128 * 1024;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

pub(super) struct Stream {
    inner: Box<dyn Duplex>,
    pub(super) is_http2: bool,
}

impl Stream {
    pub(super) async fn start(session: &Session, link: Link, alpn: &[&[u8]]) -> io::Result<Stream> {
        if !session.site.tls {
            return Ok(Stream { inner: Box::new(link), is_http2: false });
        }
        let link = BufReader::with_capacity(READ_BYTES, link);
        let stream = tls::connect(&session.shared, &session.site.host, link, alpn).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
        Ok(Stream { inner: Box::new(stream), is_http2 })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(Pin::new(&mut self.inner).poll_read(context, buffer)) {
            // Many servers close without TLS's farewell, and clients accept that. HTTP's own framing
            // still shows when a body with a length, or in chunks, is cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
