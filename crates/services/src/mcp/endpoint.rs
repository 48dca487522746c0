//! Takes the box's HTTP requests apart, in every version of the protocol.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use serde_json::json;
use serde_json::value::RawValue;
use stockade_gate::Actor;
use tokio::sync::{Notify, Semaphore};

use super::rpc::{self, Failure, HANDSHAKE_VERSIONS, Object, SESSION_HEADER, STATELESS_VERSION};
use super::{call, remote};
use crate::body::{self, Body};
use crate::{GATEWAY, LOCAL_PORT, RELAY, Shared, lock};

const MAX_REQUEST_BYTES: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// More than can wait for a person, so that other calls go on meanwhile.
const MAX_IN_FLIGHT: usize = 128;
const MAX_BATCH: usize = 32;
const MAX_SESSION_CHARS: usize = 64;
const INSTRUCTIONS: &str = "You run in a stockade box, which refuses what its manifest does not grant. When \
    something is refused, do not look for a way round: stockade_denials says what was refused and why, \
    stockade_could answers beforehand, and stockade_request asks a person for a host.";

/// The requests in flight.
pub(super) struct Requests {
    places: Semaphore,
    /// By session and id. A session is only a label that keeps two clients' ids apart.
    calls: Mutex<HashMap<(String, String), Weak<Notify>>>,
    sessions: AtomicU64,
}

impl Requests {
    pub(super) fn new() -> Requests {
        Requests {
            places: Semaphore::new(MAX_IN_FLIGHT),
            calls: Mutex::default(),
            sessions: AtomicU64::new(1),
        }
    }

    /// What `notifications/cancelled` wakes.
    fn cancellable(&self, key: (String, String)) -> Arc<Notify> {
        let (mut calls, notify) = (lock(&self.calls), Arc::new(Notify::new()));
        calls.retain(|_, call| call.strong_count() > 0);
        calls.insert(key, Arc::downgrade(&notify));
        notify
    }
}

/// One HTTP request, and what its messages add to the head of the reply.
struct Exchange<'a> {
    shared: &'a Arc<Shared>,
    actor: &'a Actor,
    headers: &'a HeaderMap,
    status: StatusCode,
    session: Option<u64>,
}

pub(crate) async fn answer(shared: &Arc<Shared>, actor: &Actor, request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    if !is_our_own(&head.headers) {
        return refuse(
            StatusCode::FORBIDDEN,
            "the MCP endpoint takes no requests from web pages, or by other names",
        );
    } else if !shared.gateway.token.admits(&head.headers) {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "send the header `Authorization: Bearer $STOCKADE_RUN_TOKEN`",
        );
    } else if head.method != Method::POST {
        let mut reply = refuse(StatusCode::METHOD_NOT_ALLOWED, "POST each message; there is no event stream");
        reply.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        return reply;
    }
    let room = &shared.gateway.room;
    let Ok(_place) = shared.mcp.requests.places.try_acquire() else {
        return refuse(StatusCode::TOO_MANY_REQUESTS, &format!("{MAX_IN_FLIGHT} requests are in flight"));
    };
    let bytes = match tokio::time::timeout(BODY_TIMEOUT, room.read(body, MAX_REQUEST_BYTES)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(shortfall)) => return refuse(StatusCode::PAYLOAD_TOO_LARGE, &shortfall.words("the request")),
        Err(_) => return refuse(StatusCode::REQUEST_TIMEOUT, "the request's body took too long"),
    };
    let mut exchange =
        Exchange { shared, actor, headers: &head.headers, status: StatusCode::OK, session: None };
    let Some(text) = exchange.body(bytes).await else {
        return json_reply(StatusCode::ACCEPTED, Bytes::new());
    };
    // A reply that the program leaves unread still counts.
    let mut buffer = room.buffer(usize::MAX);
    if let Err(shortfall) = buffer.push(text.as_bytes()) {
        return refuse(StatusCode::TOO_MANY_REQUESTS, &shortfall.words("the reply"));
    }
    let mut reply = json_reply(exchange.status, buffer.take());
    if let Some(session) = exchange.session {
        reply.headers_mut().insert(SESSION_HEADER, session.into());
    }
    reply
}

/// A browser in the box names the page that makes a request, or the name that led it here.
fn is_our_own(headers: &HeaderMap) -> bool {
    let is_us = |authority: &str| {
        let host = authority.strip_suffix(&format!(":{LOCAL_PORT}")).unwrap_or(authority);
        [GATEWAY, RELAY].iter().any(|ours| host == ours.to_string()) || host.eq_ignore_ascii_case("stockade")
    };
    let all = |name, scheme: &str| {
        let mut values = headers.get_all(name).into_iter();
        values.all(|value| value.to_str().ok().and_then(|text| text.strip_prefix(scheme)).is_some_and(is_us))
    };
    all(HOST, "") && all(ORIGIN, "http://")
}

fn json_reply(status: StatusCode, bytes: Bytes) -> Response<Body> {
    let is_json = !bytes.is_empty();
    let mut reply = Response::new(body::full(bytes));
    *reply.status_mut() = status;
    reply.headers_mut().extend(is_json.then(|| (CONTENT_TYPE, HeaderValue::from_static("application/json"))));
    reply
}

fn refuse(status: StatusCode, words: &str) -> Response<Body> {
    json_reply(status, rpc::reply(None, Err(Failure::new(rpc::INVALID_REQUEST, words))).into())
}

impl Exchange<'_> {
    /// `None` if nothing in it asks for a reply.
    async fn body(&mut self, bytes: Bytes) -> Option<String> {
        let is_batch = bytes.trim_ascii_start().starts_with(b"[");
        let text = bytes.clone();
        let parse = move || match is_batch {
            true => serde_json::from_slice::<Vec<Object>>(&text),
            false => serde_json::from_slice(&text).map(|message| vec![message]),
        };
        let messages = match self.shared.gateway.room.work(bytes.len(), parse).await.ok()? {
            Ok(messages) if (1..=MAX_BATCH).contains(&messages.len()) => messages,
            Ok(_) => {
                return self.bad(
                    None,
                    rpc::INVALID_REQUEST,
                    &format!("a batch has 1 to {MAX_BATCH} messages"),
                );
            }
            Err(cause) => {
                let code = if cause.is_data() { rpc::INVALID_REQUEST } else { rpc::PARSE_ERROR };
                return self.bad(
                    None,
                    code,
                    &format!("this is no JSON-RPC message: {}", rpc::brief(&cause.to_string(), 200)),
                );
            }
        };
        let (mut replies, mut held) = (Vec::new(), Vec::new());
        for message in messages {
            let Some(reply) = self.message(message).await else { continue };
            match self.shared.gateway.room.hold(reply.len()) {
                Ok(permit) => held.push(permit),
                Err(shortfall) => return self.bad(None, rpc::INTERNAL_ERROR, &shortfall.words("the reply")),
            }
            replies.push(reply);
        }
        if is_batch && !replies.is_empty() {
            self.status = StatusCode::OK;
            return Some(format!("[{}]", replies.join(",")));
        }
        replies.pop()
    }

    fn bad(&mut self, id: Option<&RawValue>, code: i64, words: &str) -> Option<String> {
        self.status = StatusCode::BAD_REQUEST;
        Some(rpc::reply(id, Err(Failure::new(code, words))))
    }

    fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    }

    fn key(&self, id: &RawValue) -> (String, String) {
        (rpc::brief(&self.header(SESSION_HEADER).unwrap_or_default(), MAX_SESSION_CHARS), id.get().to_owned())
    }

    async fn message(&mut self, message: Object) -> Option<String> {
        let (id, params) = (message.id("id"), message.get::<Object>("params"));
        let Some(method) = message.get::<String>("method") else {
            // We ask the client nothing, so a reply of its own has no reader.
            let is_reply = message.raw("result").or(message.raw("error")).is_some();
            return if is_reply {
                None
            } else {
                self.bad(id, rpc::INVALID_REQUEST, "the message names no method")
            };
        };
        if id.is_none() && message.raw("id").is_some() {
            return self.bad(None, rpc::INVALID_REQUEST, "an id is a number or a short string");
        } else if params.is_none() && message.raw("params").is_some() {
            return self.bad(id, rpc::INVALID_PARAMS, "`params` must be an object");
        }
        let params = params.unwrap_or_default();
        let Some(id) = id else {
            if method.starts_with("tools/") {
                return self.bad(None, rpc::INVALID_REQUEST, "a request needs an `id`");
            }
            let key =
                params.id("requestId").filter(|_| method == "notifications/cancelled").map(|id| self.key(id));
            let call = key.and_then(|key| lock(&self.shared.mcp.requests.calls).get(&key)?.upgrade());
            call.inspect(|call| call.notify_one());
            return None;
        };
        let outcome = match self.is_stateless(&method, &params) {
            Ok(stateless) => self.request(id, &method, params, stateless).await,
            Err(failure) => {
                self.status = StatusCode::BAD_REQUEST;
                Err(failure)
            }
        };
        Some(rpc::reply(Some(id), outcome))
    }

    /// Which form the result takes. A script may leave out what an SDK would send, but may not contradict itself.
    fn is_stateless(&self, method: &str, params: &Object) -> Result<bool, Failure> {
        let inside = params.get::<Object>("_meta").and_then(|meta| meta.get::<String>(rpc::VERSION_KEY));
        let outside = self.header(rpc::VERSION_HEADER);
        let tool = params.get::<String>("name").filter(|_| method == "tools/call");
        if self.header("mcp-method").is_some_and(|named| named != method)
            || self
                .header(rpc::NAME_HEADER)
                .zip(tool)
                .is_some_and(|(named, tool)| !remote::spells(&named, &tool))
            || inside.is_some() && outside.is_some() && inside != outside
        {
            return Err(Failure::new(rpc::HEADER_MISMATCH, "the headers and the body disagree"));
        }
        match inside.or(outside).as_deref() {
            _ if method == "initialize" => Ok(false),
            None => Ok(method == "server/discover"),
            Some(STATELESS_VERSION) => Ok(true),
            Some(version) if HANDSHAKE_VERSIONS.contains(&version) => Ok(false),
            Some(version) => Err(Failure {
                data: Some(json!({ "supported": versions(), "requested": rpc::brief(version, 40) })),
                ..Failure::new(rpc::UNSUPPORTED_VERSION, "unsupported protocol version")
            }),
        }
    }

    async fn request(
        &mut self,
        id: &RawValue,
        method: &str,
        params: Object,
        stateless: bool,
    ) -> Result<Object, Failure> {
        let requests = &self.shared.mcp.requests;
        let mut result = match method {
            "initialize" => {
                let asked = params.get::<String>("protocolVersion");
                let version =
                    HANDSHAKE_VERSIONS.into_iter().find(|version| asked.as_deref() == Some(version));
                self.session = Some(requests.sessions.fetch_add(1, Ordering::Relaxed));
                Object::of(json!({
                    "protocolVersion": version.unwrap_or(HANDSHAKE_VERSIONS[0]), "serverInfo": rpc::ourselves(),
                    "capabilities": { "tools": {} }, "instructions": INSTRUCTIONS,
                }))
            }
            "server/discover" => Object::of(json!({
                "supportedVersions": versions(), "_meta": { "io.modelcontextprotocol/serverInfo": rpc::ourselves() },
                "capabilities": { "tools": {} }, "instructions": INSTRUCTIONS,
            })),
            "ping" => Object::default(),
            "tools/list" if params.get::<String>("cursor").is_some_and(|cursor| !cursor.is_empty()) => {
                return Err(Failure::new(
                    rpc::INVALID_PARAMS,
                    "the list has one page, so leave out `cursor`",
                ));
            }
            "tools/list" => call::list(self.shared).await?,
            "tools/call" => {
                let cancelled = requests.cancellable(self.key(id));
                tokio::select! {
                    result = call::call(self.shared, self.actor, params) => result?,
                    () = cancelled.notified() => rpc::tool_error("the call was cancelled"),
                }
            }
            _ => {
                self.status = if stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
                return Err(Failure::new(
                    rpc::NO_METHOD,
                    "no such method; there are tools/list and tools/call",
                ));
            }
        };
        result.remove("resultType");
        if stateless {
            result.set("resultType", "complete");
            if matches!(method, "server/discover" | "tools/list") {
                result.set("cacheScope", "private");
                result.set("ttlMs", 0);
            }
        }
        Ok(result)
    }
}

fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(HANDSHAKE_VERSIONS).collect()
}
