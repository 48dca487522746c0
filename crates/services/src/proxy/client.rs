//! Feeds hyper the program's bytes one head at a time.
//!
//! Given both `Transfer-Encoding` and `Content-Length`, hyper drops the second and does not say
//! so. To refuse such a request we note, on the way in, whether each head had a length.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use hyper::Request;
use hyper::body::{Body, Incoming};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::message;
use crate::lock;

const LENGTH: &[u8] = b"content-length:";

/// Our end of the program's connection. No read goes past a blank line, unless in a sized body.
pub(super) struct Client {
    stream: TcpStream,
    framing: Arc<Mutex<Framing>>,
}

/// Where we are in the program's bytes. A head ends in a blank line, and so does a chunked body.
#[derive(Default)]
pub(super) struct Framing {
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
    pub(super) fn check(&mut self, request: &Request<Incoming>) -> Result<(), &'static str> {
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

impl Client {
    pub(super) fn new(stream: TcpStream, framing: Arc<Mutex<Framing>>) -> Client {
        Client { stream, framing }
    }

    pub(super) fn into_stream(self) -> TcpStream {
        self.stream
    }
}

impl AsyncRead for Client {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut peeked = buffer.take(buffer.remaining());
        ready!(self.stream.poll_peek(context, &mut peeked))?;
        let length = lock(&self.framing).advance(peeked.filled());
        // The bytes are there, so this does not wait. It is short only at TCP's urgent mark.
        if length > 0 && self.stream.try_read(buffer.initialize_unfilled_to(length))? != length {
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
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
