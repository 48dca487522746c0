//! Speaks HTTP/1 with the program, feeding hyper its bytes one head at a time.
//!
//! Given both `Transfer-Encoding` and `Content-Length`, hyper drops the second and does not say
//! so. To refuse such a request we note, on the way in, whether each head had a length.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{CHUNK_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, message};
use crate::body::Body;
use crate::lock;

/// How long a client may go on sending after our last reply.
pub(crate) const LINGER: Duration = Duration::from_secs(2);
const LENGTH: &[u8] = b"content-length:";

/// Our end of an inspected TLS connection.
pub(crate) type Tls = tokio_rustls::server::TlsStream<BufReader<TcpStream>>;

/// A stream from the program whose bytes can be seen before they are taken.
pub(crate) trait Source: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Reads as many of the waiting bytes as `framing` allows.
    fn poll_take(
        &mut self,
        context: &mut Context,
        buffer: &mut ReadBuf,
        framing: &mut Framing,
    ) -> Poll<io::Result<()>>;

    fn socket(&self) -> &TcpStream;
}

/// Our end of the program's connection. No read goes past a blank line, unless in a sized body.
struct Client<S> {
    stream: S,
    framing: Arc<Mutex<Framing>>,
}

/// Has `answer` reply to each request, with the verdict on its framing, until there can be no more.
/// Then gives back the stream, and what was read ahead; with `half_close` that is nothing.
pub(crate) async fn speak<S: Source, F: Future<Output = io::Result<Response<Body>>>>(
    stream: S,
    half_close: bool,
    idle: Duration,
    answer: impl Fn(Request<Incoming>, Result<(), &'static str>) -> F,
) -> (S, Bytes, hyper::Result<()>) {
    let framing = Arc::new(Mutex::new(Framing::default()));
    let service = service_fn(|request: Request<Incoming>| {
        // This must come before hyper reads on, so it is not part of the future.
        let framed = lock(&framing).check(&request);
        Box::pin(answer(request, framed))
    });
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(CHUNK_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .auto_date_header(false)
        .half_close(half_close)
        .writev(true)
        .serve_connection(TokioIo::new(Client { stream, framing: Arc::clone(&framing) }), service);
    let result = std::future::poll_fn(|context| http.poll_without_shutdown(context)).await;
    let parts = http.into_parts();
    (parts.io.into_inner().stream, parts.read_buf, result)
}

/// Ends a connection on which [`speak`] had this `result`.
pub(crate) async fn close(mut stream: impl Source, result: hyper::Result<()>) {
    if result.is_err_and(|error| error.is_user()) {
        // The far side broke off, and a clean end could pass for the end of its reply.
        let _ = stream.socket().set_zero_linger();
        return;
    }
    // Closing on unread bytes sends a reset, and a client that is still sending would miss our reply.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}

/// Where we are in the program's bytes. A head ends in a blank line, and so does a chunked body.
#[derive(Default)]
pub(crate) struct Framing {
    /// What is left of a sized body.
    body: u64,
    /// The start of the current line.
    line: Vec<u8>,
    has_length: bool,
    /// Whether the lines before the last blank one gave a length.
    had_length: bool,
}

impl Framing {
    /// Checks the request whose head was read last.
    fn check(&mut self, request: &Request<Incoming>) -> Result<(), &'static str> {
        self.body = request.body().size_hint().exact().unwrap_or(0);
        if message::is_chunked(request.headers())? && self.had_length {
            return Err("the request has both Transfer-Encoding and Content-Length");
        }
        Ok(())
    }

    /// How many of `bytes` may be read now.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        if self.body > 0 {
            let length = self.body.min(bytes.len() as u64);
            self.body -= length;
            return length as usize;
        }
        for (index, byte) in bytes.iter().enumerate() {
            if *byte != b'\n' {
                if self.line.len() < LENGTH.len() {
                    self.line.push(*byte);
                }
            } else if matches!(self.line.as_slice(), b"" | b"\r") {
                self.line.clear();
                self.had_length = std::mem::take(&mut self.has_length);
                return index + 1;
            } else {
                self.has_length |= self.line.eq_ignore_ascii_case(LENGTH);
                self.line.clear();
            }
        }
        bytes.len()
    }
}

impl Source for TcpStream {
    fn poll_take(
        &mut self,
        context: &mut Context,
        buffer: &mut ReadBuf,
        framing: &mut Framing,
    ) -> Poll<io::Result<()>> {
        let mut peeked = buffer.take(buffer.remaining());
        ready!(self.poll_peek(context, &mut peeked))?;
        let length = framing.advance(peeked.filled());
        // The bytes are there, so this does not wait. It is short only at TCP's urgent mark.
        if length > 0 && self.try_read(buffer.initialize_unfilled_to(length))? != length {
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }

    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Source for Tls {
    fn poll_take(
        &mut self,
        context: &mut Context,
        buffer: &mut ReadBuf,
        framing: &mut Framing,
    ) -> Poll<io::Result<()>> {
        let waiting = ready!(Pin::new(&mut *self).poll_fill_buf(context))?;
        let fitting = waiting.get(..buffer.remaining()).unwrap_or(waiting);
        let length = framing.advance(fitting);
        buffer.put_slice(fitting.get(..length).unwrap_or_default());
        Pin::new(self).consume(length);
        Poll::Ready(Ok(()))
    }

    fn socket(&self) -> &TcpStream {
        self.get_ref().0.get_ref()
    }
}

impl<S: Source> AsyncRead for Client<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Client { stream, framing } = self.get_mut();
        stream.poll_take(context, buffer, &mut lock(framing))
    }
}

impl<S: Source> AsyncWrite for Client<S> {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_ends_at_the_same_byte_however_it_arrives() {
        let mut random = fastrand::Rng::with_seed(17);
        let heads: [(&[u8], bool); 4] = [
            (b"POST / HTTP/1.1\r\nCONTENT-length: 1\r\nA: b\r\n\r\n", true),
            (b"POST / HTTP/1.1\r\nX-Content-Length: 1\r\nContent-Lengths: 2\r\n\r\n", false),
            (b"POST / HTTP/1.1\nContent-Length:1\n\n", true),
            (b"GET / HTTP/1.1\r\nA: content-length: 1\r\n\n", false),
        ];
        let mut framing = Framing::default();
        for _ in 0..2000 {
            let (head, has_length) = heads[random.usize(..heads.len())];
            let bytes = [head, b"Content-Length: 9\r\n\r\n"].concat();
            let mut at = 0;
            while at < head.len() {
                at += framing.advance(&bytes[at..random.usize(at + 1..=bytes.len())]);
            }
            assert_eq!((at, framing.had_length), (head.len(), has_length));
        }
    }
}
