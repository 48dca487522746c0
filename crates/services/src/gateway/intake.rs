//! Reads a request's body, and undoes its compression within bounds.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hyper::header::CONTENT_ENCODING;
use hyper::{HeaderMap, StatusCode};
use ruzstd::decoding::StreamingDecoder;

use super::Fault;
use super::room::{Buffer, Room, Shortfall};
use crate::body::Body;

/// As sent, and again once decompressed.
const MAX_REQUEST_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
    Zstd,
}

pub(super) async fn read(room: &Room, headers: &HeaderMap, body: Body) -> Result<Bytes, Fault> {
    let coding = coding(headers)?;
    let Ok(sent) = tokio::time::timeout(BODY_TIMEOUT, room.read(body, MAX_REQUEST_BYTES)).await else {
        let reason = format!("the request's body took over {} seconds", BODY_TIMEOUT.as_secs());
        return Err(Fault::harmless(StatusCode::REQUEST_TIMEOUT, reason));
    };
    let sent = sent.map_err(Shortfall::of_request)?;
    let Some(coding) = coding else { return Ok(sent) };
    let buffer = room.buffer(MAX_REQUEST_BYTES);
    room.work(MAX_REQUEST_BYTES, move || decompress(coding, &sent, buffer))
        .await?
        .map_err(Shortfall::of_request)
}

fn coding(headers: &HeaderMap) -> Result<Option<Coding>, Fault> {
    let names: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().map(|name| name.as_bytes()).collect();
    match names.join(&b',').to_ascii_lowercase().as_slice() {
        b"" | b"identity" => Ok(None),
        b"gzip" | b"x-gzip" => Ok(Some(Coding::Gzip)),
        b"deflate" => Ok(Some(Coding::Deflate)),
        b"zstd" => Ok(Some(Coding::Zstd)),
        _ => Err(Fault::harmless(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the request's Content-Encoding must be one of gzip, deflate and zstd",
        )),
    }
}

fn decompress(coding: Coding, sent: &[u8], mut buffer: Buffer) -> Result<Bytes, Shortfall> {
    let broken =
        |error: &dyn std::error::Error| Shortfall::Broken(format!("it does not decompress: {error}"));
    let mut decoder: Box<dyn Read> = match coding {
        Coding::Gzip => Box::new(MultiGzDecoder::new(sent)),
        // Some clients leave out the zlib wrapper, whose first byte ends in 8.
        Coding::Deflate if sent.first().is_some_and(|byte| byte & 0x0f == 8) => {
            Box::new(ZlibDecoder::new(sent))
        }
        Coding::Deflate => Box::new(DeflateDecoder::new(sent)),
        Coding::Zstd => {
            let decoder = StreamingDecoder::new_with_max_window_size(sent, MAX_REQUEST_BYTES as u64);
            Box::new(decoder.map_err(|error| broken(&error))?)
        }
    };
    let mut piece = vec![0; 64 << 10];
    loop {
        let length = decoder.read(&mut piece).map_err(|error| broken(&error))?;
        match piece.get(..length) {
            None | Some([]) => return Ok(buffer.take()),
            Some(piece) => buffer.push(piece)?,
        }
    }
}
