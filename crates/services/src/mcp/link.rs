//! Our side of the conversation with one server, over either transport and in either kind of version.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hyper::HeaderMap;
use serde_json::json;
use stockade_policy::{ToolServer, Transport};

use super::remote::Remote;
use super::rpc::{self, Failure, HANDSHAKE_VERSIONS, Object, STATELESS_VERSION};
use super::stdio::Stdio;
use crate::{Shared, lock};

/// Between two replies, a server may send this many other messages, or lines that are none.
const MAX_STRAY_MESSAGES: u64 = 10_000;
const MAX_STRAY_BYTES: u64 = 64 << 20;
const MAX_QUOTED_CHARS: usize = 4000;

/// What went wrong with a server.
#[derive(Clone)]
pub(super) struct Trouble {
    /// In our words alone, so fit for the record. It follows the server's name.
    pub(super) ours: String,
    /// The server's own text.
    pub(super) theirs: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Other,
    /// It understood, and said no.
    Refused,
    /// It has forgotten our session, and did not act.
    Forgotten,
}

impl Trouble {
    pub(super) fn new(ours: impl Into<String>) -> Trouble {
        Trouble { ours: ours.into(), theirs: String::new(), kind: Kind::Other }
    }

    pub(super) fn quoting(self, theirs: &str) -> Trouble {
        Trouble { theirs: rpc::brief(theirs.trim(), MAX_QUOTED_CHARS), ..self }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.theirs.as_str() {
            "" => f.write_str(&self.ours),
            theirs => write!(f, "{}\nIt said: {theirs}", self.ours),
        }
    }
}

/// Sorts what a server sends.
#[derive(Default)]
pub(super) struct Inbox {
    /// It has said that its tools changed.
    pub(super) changed: AtomicBool,
    /// What it last asked of us.
    asked: Mutex<Option<&'static str>>,
    stray_messages: AtomicU64,
    stray_bytes: AtomicU64,
}

pub(super) enum Incoming {
    Reply(u64, Object),
    /// A request of its own, and our reply to that.
    Answer(String),
    Nothing,
}

impl Inbox {
    pub(super) async fn sort(&self, shared: &Shared, bytes: bytes::Bytes) -> Result<Incoming, Trouble> {
        let length = bytes.len();
        if self.stray_messages.fetch_add(1, Ordering::Relaxed) > MAX_STRAY_MESSAGES
            || self.stray_bytes.fetch_add(length as u64, Ordering::Relaxed) > MAX_STRAY_BYTES
        {
            self.replied();
            return Err(Trouble::new("it flooded its output with what is no reply"));
        }
        let parsed = shared.gateway.room.work(length, move || serde_json::from_slice::<Object>(&bytes)).await;
        // Many servers print a banner.
        let Ok(Ok(message)) = parsed else { return Ok(Incoming::Nothing) };
        let Some(method) = message.get::<String>("method") else {
            return Ok(message.get("id").map_or(Incoming::Nothing, |id| Incoming::Reply(id, message)));
        };
        let Some(id) = message.id("id") else {
            self.changed.fetch_or(method == "notifications/tools/list_changed", Ordering::Relaxed);
            return Ok(Incoming::Nothing);
        };
        if method == "ping" {
            return Ok(Incoming::Answer(rpc::reply(Some(id), Ok(Object::default()))));
        }
        let what = ["sampling", "roots", "elicitation"].into_iter().find(|what| method.starts_with(what));
        let what = *lock(&self.asked).insert(what.unwrap_or("something of its client"));
        let failure = Failure::new(rpc::NO_METHOD, format!("a tool server cannot ask for {what}"));
        Ok(Incoming::Answer(rpc::reply(Some(id), Err(failure))))
    }

    /// A reply has come that somebody waited for.
    pub(super) fn replied(&self) {
        self.stray_messages.store(0, Ordering::Relaxed);
        self.stray_bytes.store(0, Ordering::Relaxed);
    }
}

enum Wire {
    Stdio(Stdio),
    Remote(Remote),
}

pub(super) struct Link {
    wire: Wire,
    pub(super) inbox: Arc<Inbox>,
    next_id: AtomicU64,
    /// Empty until it is agreed.
    version: &'static str,
}

impl Link {
    pub(super) fn new(shared: &Arc<Shared>, table: &ToolServer) -> Result<Link, Trouble> {
        let inbox = Arc::<Inbox>::default();
        let wire = match &table.transport {
            Transport::Stdio { .. } => Wire::Stdio(Stdio::start(shared, &table.name, &inbox)?),
            Transport::Remote { url, .. } => Wire::Remote(Remote::new(&table.name, url)),
        };
        Ok(Link { wire, inbox, next_id: AtomicU64::new(1), version: "" })
    }

    /// `initialize` comes first, since some older servers end at any other first message.
    pub(super) async fn greet(&mut self, shared: &Shared) -> Result<(), Trouble> {
        let hello = json!({ "protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": rpc::ourselves() });
        match self.request(shared, "initialize", Object::of(hello), HeaderMap::new()).await {
            Ok(result) => {
                let theirs = result.get::<String>("protocolVersion").unwrap_or_default();
                let version = HANDSHAKE_VERSIONS.into_iter().find(|version| *version == theirs);
                let unknown =
                    || Trouble::new("it speaks an unknown version of the protocol").quoting(&theirs);
                self.version = version.ok_or_else(unknown)?;
                let ready = rpc::request(None, "notifications/initialized", &Object::default());
                match &self.wire {
                    Wire::Stdio(stdio) => stdio.send(ready).await,
                    Wire::Remote(remote) => remote.post(shared, self.headers(None), ready).await.map(drop),
                }
            }
            Err(trouble) if trouble.kind == Kind::Refused => {
                self.version = STATELESS_VERSION;
                let found =
                    self.request(shared, "server/discover", Object::default(), HeaderMap::new()).await;
                found.map(drop).map_err(|_| trouble)
            }
            Err(trouble) => Err(trouble),
        }
    }

    fn headers(&self, method: Option<&'static str>) -> HeaderMap {
        let method = method.filter(|_| self.is_stateless()).unwrap_or_default();
        let pairs = [(rpc::VERSION_HEADER, self.version), ("mcp-method", method)].into_iter();
        let header = |(name, value)| {
            (hyper::header::HeaderName::from_static(name), hyper::header::HeaderValue::from_static(value))
        };
        pairs.filter(|(_, value)| !value.is_empty()).map(header).collect()
    }

    fn is_stateless(&self) -> bool {
        self.version == STATELESS_VERSION
    }

    /// Whether a call must repeat its name and some arguments in headers.
    pub(super) fn mirrors(&self) -> bool {
        self.is_stateless() && matches!(self.wire, Wire::Remote(_))
    }

    pub(super) async fn request(
        &self,
        shared: &Shared,
        method: &'static str,
        mut params: Object,
        mut headers: HeaderMap,
    ) -> Result<Object, Trouble> {
        if self.is_stateless() {
            let meta = json!({
                rpc::VERSION_KEY: self.version, "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": rpc::ourselves(),
            });
            params.set("_meta", meta);
        }
        headers.extend(self.headers(Some(method)));
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let text = rpc::request(Some(id), method, &params);
        drop(params);
        let reply = match &self.wire {
            Wire::Stdio(stdio) => stdio.request(id, text).await,
            Wire::Remote(remote) => remote.request(shared, &self.inbox, headers, id, text).await,
        };
        let asked = lock(&self.inbox.asked).take();
        let after = asked.map(|what| format!(", after it asked for {what}, which stockade does not pass on"));
        let reply = reply?;
        match (reply.get::<Object>("result"), reply.get::<Object>("error")) {
            (Some(result), _)
                if result.get::<String>("resultType").is_some_and(|kind| kind != "complete") =>
            {
                Err(Trouble::new(
                    "it asked for sampling, roots or a person's input, which stockade does not pass on",
                ))
            }
            (Some(result), _) => Ok(result),
            (None, Some(error)) => {
                let code = error.get::<i64>("code").unwrap_or_default();
                let trouble = Trouble::new(format!(
                    "it answered {method} with error {code}{}",
                    after.unwrap_or_default()
                ));
                Err(Trouble {
                    kind: Kind::Refused,
                    ..trouble.quoting(&error.get::<String>("message").unwrap_or_default())
                })
            }
            (None, None) => Err(Trouble::new("its reply holds neither a result nor an error")),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        match &self.wire {
            Wire::Stdio(stdio) => stdio.is_open(),
            Wire::Remote(remote) => remote.is_open(),
        }
    }

    /// For a server that does not answer. A box is ended, since it may never take another request.
    pub(super) fn give_up(&self, seconds: u64) -> Trouble {
        let trouble =
            Trouble::new(format!("it gave no answer within {seconds} s (timeout_sec in its table)"));
        match &self.wire {
            Wire::Stdio(stdio) => stdio.close(trouble),
            Wire::Remote(_) => trouble,
        }
    }
}
