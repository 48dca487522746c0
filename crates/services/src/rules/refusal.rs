//! Refusals, in a form that the client shows to whoever runs it.

use std::time::Duration;

use hyper::header::{ACCEPT, CONTENT_TYPE, EXPECT, HeaderMap, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use stockade_policy::{Decision, Subject, printable};
use tokio::time::timeout;

use super::buffer::Buffered;
use crate::body::{Body, full, text};

/// How much of a refused body is read, and for how long, so that its connection can serve another request.
const MAX_DISCARDED: u64 = 4 << 20;
const MAX_DISCARDING: Duration = Duration::from_secs(2);

/// curl and git show plain text. Clients that ask for JSON show its `message` (gh, git-lfs) or `error` (npm).
pub(super) async fn forbidden(
    headers: &HeaderMap,
    body: Buffered,
    subject: &Subject,
    decision: &Decision,
) -> Response<Body> {
    if !headers.contains_key(EXPECT) {
        let _ = timeout(MAX_DISCARDING, body.discard(MAX_DISCARDED)).await;
    }
    let words = format!("denied {}: {}", subject.target(), explanation(decision));
    let mut reply = text(StatusCode::FORBIDDEN, &words);
    if headers.get_all(ACCEPT).iter().any(|value| value.to_str().is_ok_and(|types| types.contains("json"))) {
        let words = format!("stockade: {words}");
        *reply.body_mut() = full(format!("{}\n", serde_json::json!({ "message": words, "error": words })));
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    }
    reply
}

pub(super) fn explanation(decision: &Decision) -> String {
    let fix = decision.fix.as_ref().map(|fix| format!("\n  fix: {}", printable(fix))).unwrap_or_default();
    format!("{}{fix}", printable(&decision.reason))
}

pub(super) fn busy() -> Response<Body> {
    let mut reply = text(StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are being checked at once");
    reply.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    reply
}
