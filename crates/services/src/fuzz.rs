//! What the targets in `fuzz/` reach of this crate.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Frame;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response};
use simple_dns::Packet;
use stockade_gate::Gate;
use stockade_policy::{Caller, Policy};

use crate::body::{Body, BoxError, boxed};
pub use crate::gateway::fuzz::{prompt, reply};
pub use crate::mcp::fuzz::mcp;
pub use crate::proxy::fuzz::proxy;
pub use crate::rules::fuzz::rules;
pub use crate::secrets::fuzz::{exchange, scrubber};
use crate::{GATEWAY, Services, Setup, Shared, dns, opening};

/// Makes a gate with a fresh record.
pub type Open = fn(Policy) -> Gate;

/// A DNS query, or a TLS hello.
pub fn packet(data: &[u8]) {
    opening::opens_https(data, 443);
    let mut named = None;
    let look_up = |host, wanted: bool| {
        named = Some(host);
        Ok(wanted.then_some(GATEWAY))
    };
    let Some(reply) = dns::respond(&mut data[..data.len().min(512)].to_vec(), look_up) else { return };
    assert!(reply.len() <= 512 && reply[..2] == data[..2]);
    assert_eq!(dns::respond(&mut reply.clone(), |_, _| unreachable!()), None, "a reply is answered");
    if let Some(host) = named {
        let name = Packet::parse(&reply).unwrap().questions[0].qname.to_string();
        assert_eq!(name.to_ascii_lowercase(), host.to_string());
    }
}

pub(crate) fn policy(manifest: &str) -> Policy {
    Policy::parse(manifest, "/box.toml".as_ref(), &Caller::default()).unwrap()
}

pub(crate) fn shared(gate: Gate, setup: Setup) -> Arc<Shared> {
    Services::new(Arc::new(gate), std::process::id(), Setup { token: "token".into(), ..setup }).shared
}

pub(crate) fn block_on<T>(job: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(job)
}

/// What comes before the first `mark`, and what comes after it.
pub(crate) fn split<'a>(data: &'a [u8], mark: &str) -> (&'a [u8], &'a [u8]) {
    let at = memchr::memmem::find(data, mark.as_bytes());
    at.map_or((data, &[]), |at| (&data[..at], &data[at + mark.len()..]))
}

pub(crate) fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// Sizes of piece to cut `data` into: one piece, and two small sizes.
pub(crate) fn sizes(data: &[u8]) -> [usize; 3] {
    [usize::MAX, 1, 2 + data.len() % 61]
}

pub(crate) fn pieces(data: &[u8], size: usize) -> Body {
    boxed(Pieces(data.chunks(size).map(Bytes::copy_from_slice).collect()))
}

struct Pieces(VecDeque<Bytes>);

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(self.0.pop_front().map(|bytes| Ok(Frame::data(bytes))))
    }
}

/// All that `body` gives before it ends or fails, and whether it ended.
pub(crate) async fn drain(mut body: Body) -> (Vec<u8>, bool) {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return (bytes, false) };
        bytes.extend(frame.into_data().unwrap_or_default());
    }
    (bytes, true)
}

/// A first line, lines of `NAME:VALUE`, an empty line and a body.
fn message(data: &[u8]) -> Option<(&[u8], HeaderMap, &[u8])> {
    let (head, body) = split(data, "\n\n");
    let mut lines = head.split(|byte| *byte == b'\n');
    let (first, mut headers) = (lines.next()?, HeaderMap::new());
    for (name, value) in lines.map(|line| split(line, ":")) {
        headers.append(HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value.trim_ascii()).ok()?);
    }
    Some((first, headers, body))
}

/// A message that starts with `METHOD /PATH`.
pub(crate) fn request(data: &[u8]) -> Option<Request<&[u8]>> {
    let (first, headers, body) = message(data)?;
    let (method, path) = split(first, " ");
    let mut request = Request::builder().method(method).uri(path).body(body).ok()?;
    *request.headers_mut() = headers;
    path.starts_with(b"/").then_some(request)
}

/// A message that starts with its status.
pub(crate) fn response(data: &[u8]) -> Option<Response<&[u8]>> {
    let (status, headers, body) = message(data)?;
    let mut response = Response::builder().status(status).body(body).ok()?;
    *response.headers_mut() = headers;
    Some(response)
}
