//! A server behind a URL, over streamable HTTP. Its key goes in here, and is scrubbed from what comes back.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Request, Response, StatusCode};
use serde_json::Value;
use serde_json::value::RawValue;
use stockade_policy::Url;

use super::link::{Inbox, Incoming, Kind, Trouble};
use super::rpc::{MAX_REPLY_BYTES, NAME_HEADER, Object, SESSION_HEADER};
use crate::body::Body;
use crate::gateway::room::Shortfall;
use crate::gateway::sse;
use crate::outbound::{self, describe};
use crate::{Shared, scrub_key};

const MAX_ERROR_BYTES: usize = 64 << 10;

pub(super) struct Remote {
    table: String,
    url: Url,
    session: OnceLock<HeaderValue>,
    forgotten: AtomicBool,
}

impl Remote {
    pub(super) fn new(table: &str, url: &Url) -> Remote {
        Remote {
            table: table.into(),
            url: url.clone(),
            session: OnceLock::new(),
            forgotten: AtomicBool::new(false),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.forgotten.load(Ordering::Relaxed)
    }

    pub(super) async fn post(
        &self,
        shared: &Shared,
        headers: HeaderMap,
        text: String,
    ) -> Result<Response<Body>, Trouble> {
        let key = shared.mcp.tools.keys.get(&self.table).map(|key| key.value.as_str());
        let mut request = Request::post(&self.url.path)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream")
            .header(USER_AGENT, concat!("stockade/", env!("CARGO_PKG_VERSION")));
        if let Some(key) = key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let session = self.session.get();
        if let Some(session) = session {
            request = request.header(SESSION_HEADER, session);
        }
        let mut request = request
            .body(Full::new(text.into()))
            .map_err(|_| Trouble::new("its URL or its key does not fit in a request"))?;
        request.headers_mut().extend(headers);
        // A request that fails on a kept connection is sent again, and a call could then act twice.
        request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        let reply = outbound::send(shared, &self.url.site, request).await.map_err(|unanswered| {
            let ours = if unanswered.sent {
                "it hung up, and may have acted on the request"
            } else {
                "it cannot be reached"
            };
            Trouble::new(format!("{ours}: {}", unanswered.cause))
        })?;
        if let Some(session) = reply.headers().get(SESSION_HEADER).filter(|_| reply.status().is_success()) {
            let _ = self.session.set(session.clone());
        }
        let reply = match key {
            Some(key) => scrub_key(key, reply),
            None => reply,
        };
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let (advice, kind) = match status {
            StatusCode::NOT_FOUND if session.is_some() => ("; it has ended the session", Kind::Forgotten),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ("; check `key` in its table", Kind::Other),
            _ if status.is_redirection() => {
                ("; no redirect is followed, so put the final address in `url`", Kind::Other)
            }
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
                ("; `url` must take streamable HTTP", Kind::Refused)
            }
            StatusCode::BAD_REQUEST => ("", Kind::Refused),
            _ => ("", Kind::Other),
        };
        // Many servers answer 400 for a session that they do not know. That call may not be repeated, but the next starts afresh.
        self.forgotten.fetch_or(session.is_some() && kind != Kind::Other, Ordering::Relaxed);
        let body = shared.gateway.room.read(reply.into_body(), MAX_ERROR_BYTES).await.unwrap_or_default();
        let trouble = Trouble::new(format!("it answered with status {}{advice}", status.as_u16()));
        Err(Trouble { kind, ..trouble.quoting(&String::from_utf8_lossy(&body)) })
    }

    pub(super) async fn request(
        &self,
        shared: &Shared,
        inbox: &Inbox,
        headers: HeaderMap,
        id: u64,
        text: String,
    ) -> Result<Object, Trouble> {
        let unread = |shortfall: Shortfall| Trouble::new(shortfall.words("its reply"));
        let room = &shared.gateway.room;
        let (head, mut body) = self.post(shared, headers.clone(), text).await?.into_parts();
        let take = async |message: Bytes| match inbox.sort(shared, message).await? {
            Incoming::Reply(theirs, reply) if theirs == id => {
                inbox.replied();
                Ok(Some(reply))
            }
            Incoming::Answer(answer) => self.post(shared, headers.clone(), answer).await.map(|_| None),
            _ => Ok(None),
        };
        let kind = head.headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        if !kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
            let reply = take(room.read(body, MAX_REPLY_BYTES).await.map_err(unread)?).await?;
            return reply
                .ok_or_else(|| Trouble::new("its reply is not the JSON-RPC reply that was asked for"));
        }
        let (mut splitter, mut event) = (sse::Splitter::default(), room.buffer(MAX_REPLY_BYTES));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| unread(Shortfall::Broken(describe(&*error))))?;
            let mut rest = frame.into_data().unwrap_or_default();
            while let Some(end) = splitter.end(&rest) {
                event.push(&rest.split_to(end)).map_err(unread)?;
                if let Some(reply) = take(sse::data(&event.take()).into()).await? {
                    return Ok(reply);
                }
            }
            event.push(&rest).map_err(unread)?;
        }
        let reply = take(sse::data(&event.take()).into()).await?;
        reply.ok_or_else(|| {
            Trouble::new("its stream ended before the reply, and it may have acted on the request")
        })
    }
}

/// The headers in which the stateless version repeats a call's name, and each argument that its schema marks.
pub(super) fn mirrored(name: &str, definition: &Object, arguments: &RawValue) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.extend(header_value(name).map(|name| (HeaderName::from_static(NAME_HEADER), name)));
    if let Some(schema) = definition.raw("inputSchema").filter(|schema| schema.get().contains("x-mcp-header"))
    {
        let parse = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_default();
        mirror(&parse(schema), &parse(arguments), &mut headers);
    }
    headers
}

/// serde_json bounds the depth.
fn mirror(schema: &Value, value: &Value, headers: &mut HeaderMap) {
    const MAX_HEADERS: usize = 64;
    let name = schema.get("x-mcp-header").and_then(Value::as_str);
    let name = name.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
    let text = match value {
        Value::String(text) => header_value(text),
        Value::Bool(_) | Value::Number(_) => header_value(&value.to_string()),
        _ => None,
    };
    headers.extend(name.zip(text).filter(|_| headers.len() < MAX_HEADERS));
    for (key, inner) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        value.get(key).inspect(|value| mirror(inner, value, headers));
    }
}

/// Whether a mirrored header, plain or encoded, stands for `text`.
pub(super) fn spells(header: &str, text: &str) -> bool {
    header == text || header == encoded(text)
}

fn encoded(text: &str) -> String {
    format!("=?base64?{}?=", STANDARD.encode(text))
}

fn header_value(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text == text.trim()
        && !text.starts_with("=?base64?");
    HeaderValue::try_from(if is_plain { text.to_owned() } else { encoded(text) }).ok()
}
