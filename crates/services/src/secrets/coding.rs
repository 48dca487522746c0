//! Sees into compressed bodies.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::proxy::message;

/// Deflate grows its input about a thousandfold at most, so one step gives about a megabyte at most.
const STEP_BYTES: usize = 1024;
/// Steps are taken until this much has gone in or come out.
const PIECE_BYTES: usize = 64 * 1024;
/// Servers put these in `Content-Encoding` for a body that is not compressed.
const PLAIN: [&str; 7] = ["", "identity", "none", "binary", "utf-8", "utf8", "aws-chunked"];
/// gRPC and Connect compress each message by itself: the header that offers that, and the one that announces it.
const OF_MESSAGES: [(&str, &str); 2] =
    [("grpc-accept-encoding", "grpc-encoding"), ("connect-accept-encoding", "connect-content-encoding")];

#[derive(Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Deflate,
}

/// Leaves the server only a coding that we can read. With `whole` false, it leaves none.
pub(super) fn limit_offer(headers: &mut HeaderMap, whole: bool) {
    let is_refusal = |weight: &str| weight.trim().trim_start_matches("q=").parse() == Ok(0.0);
    let takes_gzip = words(headers, header::ACCEPT_ENCODING).iter().any(|word| {
        let (name, weight) = word.split_once(';').unwrap_or((word, ""));
        name.trim() == "gzip" && !is_refusal(weight)
    });
    let offer = if whole && takes_gzip { "gzip" } else { "identity" };
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(offer));
    for (offer, _) in OF_MESSAGES {
        headers.remove(offer);
    }
}

fn words(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    message::words(headers, &name).map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}

impl Coding {
    pub(super) fn of(headers: &HeaderMap) -> Result<Option<Coding>, &'static str> {
        // A server answers a compressed call in kind, whatever it was offered.
        if OF_MESSAGES.iter().flat_map(|(_, name)| headers.get_all(*name)).any(|value| value != "identity") {
            return Err("its messages are compressed; turn off compression in the client");
        }
        let words = words(headers, header::CONTENT_ENCODING);
        let codings: Vec<_> = words.iter().map(String::as_str).filter(|word| !PLAIN.contains(word)).collect();
        match codings.as_slice() {
            [] => Ok(None),
            ["gzip" | "x-gzip"] => Ok(Some(Coding::Gzip)),
            ["deflate"] => Ok(Some(Coding::Deflate)),
            _ => Err("its Content-Encoding is neither gzip nor deflate"),
        }
    }

    pub(super) fn decoder(self) -> Box<dyn Codec> {
        match self {
            Coding::Gzip => Box::new(MultiGzDecoder::new(Vec::new())),
            Coding::Deflate => Box::new(ZlibDecoder::new(Vec::new())),
        }
    }

    /// It only frames the bytes: their way into the box is short.
    pub(super) fn encoder(self) -> Box<dyn Codec> {
        match self {
            Coding::Gzip => Box::new(GzEncoder::new(Vec::new(), Compression::none())),
            Coding::Deflate => Box::new(ZlibEncoder::new(Vec::new(), Compression::none())),
        }
    }
}

pub(super) trait Codec: Write + Send {
    fn output(&mut self) -> &mut Vec<u8>;
    fn end(&mut self) -> io::Result<()>;

    /// Takes a bounded part off the front of `input`, and gives all that it yields.
    fn step(&mut self, input: &mut Bytes) -> io::Result<Vec<u8>> {
        let before = input.len();
        while !input.is_empty() && (before - input.len()).max(self.output().len()) < PIECE_BYTES {
            self.write_all(&input.split_to(STEP_BYTES.min(input.len())))?;
        }
        self.flush()?;
        Ok(std::mem::take(self.output()))
    }

    /// Takes all of `input`, and gives all that it yields.
    fn all(&mut self, input: &[u8], last: bool) -> io::Result<Vec<u8>> {
        self.write_all(input)?;
        if last { self.end() } else { self.flush() }?;
        Ok(std::mem::take(self.output()))
    }
}

macro_rules! codecs {
    ($($codec:ident),*) => {$(
        impl Codec for $codec<Vec<u8>> {
            fn output(&mut self) -> &mut Vec<u8> {
                self.get_mut()
            }

            fn end(&mut self) -> io::Result<()> {
                self.try_finish()
            }
        }
    )*};
}

codecs!(MultiGzDecoder, ZlibDecoder, GzEncoder, ZlibEncoder);
