//! The replies to requests that are not sent.

use std::time::Duration;

use hyper::header::{EXPECT, HeaderMap, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use stockade_policy::{Decision, Subject};
use tokio::time::timeout;

use super::buffer::Buffered;
use crate::body::{Body, text};
use crate::denial;

/// How much of a refused body is read, and for how long, so that its connection can serve another request.
const MAX_DISCARDED: u64 = 4 << 20;
const MAX_DISCARDING: Duration = Duration::from_secs(2);

pub(super) async fn forbidden(
    headers: &HeaderMap,
    body: Buffered,
    subject: &Subject,
    decision: &Decision,
) -> Response<Body> {
    if !headers.contains_key(EXPECT) {
        let _ = timeout(MAX_DISCARDING, body.discard(MAX_DISCARDED)).await;
    }
    denial::reply(subject.target(), &decision.reason, decision.fix.as_deref())
}

pub(super) fn busy() -> Response<Body> {
    let mut reply = text(StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are being checked at once");
    reply.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    reply
}
