//! JSON-RPC messages. What we only pass on stays text, so numbers and unknown fields arrive as they were written.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

/// The versions that begin with `initialize`, newest first.
pub(super) const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// The version in which each request stands alone.
pub(super) const STATELESS_VERSION: &str = "2026-07-28";
pub(super) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const VERSION_HEADER: &str = "mcp-protocol-version";
pub(super) const NAME_HEADER: &str = "mcp-name";
pub(super) const SESSION_HEADER: &str = "mcp-session-id";

pub(super) const PARSE_ERROR: i64 = -32700;
pub(super) const INVALID_REQUEST: i64 = -32600;
pub(super) const NO_METHOD: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(super) const INTERNAL_ERROR: i64 = -32603;
pub(super) const HEADER_MISMATCH: i64 = -32020;
pub(super) const UNSUPPORTED_VERSION: i64 = -32022;

/// Of one message from a server.
pub(super) const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_FIELDS: usize = 64;

/// A JSON object whose values are not parsed. Of two equal keys the last counts, and only it is passed on.
#[derive(Clone, Default, serde::Serialize)]
pub(super) struct Object(BTreeMap<String, Box<RawValue>>);

impl<'de> serde::Deserialize<'de> for Object {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
        deserializer.deserialize_map(Object::default())
    }
}

impl<'de> serde::de::Visitor<'de> for Object {
    type Value = Object;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Object, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.insert(key, value);
            if self.0.len() > MAX_FIELDS {
                return Err(serde::de::Error::custom(format!("an object has over {MAX_FIELDS} fields")));
            }
        }
        Ok(self)
    }
}

impl Object {
    pub(super) fn of(value: Value) -> Object {
        let mut object = Object::default();
        value.as_object().into_iter().flatten().for_each(|(key, value)| object.set(key, value));
        object
    }

    pub(super) fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(AsRef::as_ref).filter(|value| value.get() != "null")
    }

    /// `None` also if the value is of another type.
    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    pub(super) fn set(&mut self, key: &str, value: impl serde::Serialize) {
        self.0.extend(to_raw_value(&value).ok().map(|value| (key.to_owned(), value)));
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.get().len()).sum()
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// A request's or a reply's id: a short string, or a number.
    pub(super) fn id(&self, key: &str) -> Option<&RawValue> {
        const MAX_ID_BYTES: usize = 1024;
        let is_scalar = |id: &str| id.starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit());
        self.raw(key).filter(|id| id.get().len() <= MAX_ID_BYTES && is_scalar(id.get()))
    }
}

/// A JSON-RPC error of ours.
pub(super) struct Failure {
    pub(super) code: i64,
    pub(super) message: String,
    pub(super) data: Option<Value>,
}

impl Failure {
    pub(super) fn new(code: i64, message: impl std::fmt::Display) -> Failure {
        Failure { code, message: format!("stockade: {message}"), data: None }
    }
}

pub(super) fn reply(id: Option<&RawValue>, outcome: Result<Object, Failure>) -> String {
    let mut reply = Object::of(json!({ "jsonrpc": "2.0" }));
    reply.set("id", id);
    match outcome {
        Ok(result) => reply.set("result", result),
        Err(Failure { code, message, data }) => {
            let mut error = Object::of(json!({ "code": code, "message": message }));
            data.into_iter().for_each(|data| error.set("data", data));
            reply.set("error", error);
        }
    }
    reply.text()
}

/// With no id, a notification.
pub(super) fn request(id: Option<u64>, method: &str, params: &Object) -> String {
    let mut request = Object::of(json!({ "jsonrpc": "2.0", "method": method }));
    id.into_iter().for_each(|id| request.set("id", id));
    request.set("params", params);
    request.text()
}

pub(super) fn ourselves() -> Value {
    json!({ "name": "stockade", "version": env!("CARGO_PKG_VERSION") })
}

/// A tool's result that says what went wrong, which a model can read and act on.
pub(super) fn tool_error(words: &str) -> Object {
    Object::of(
        json!({ "content": [{ "type": "text", "text": format!("stockade: {words}") }], "isError": true }),
    )
}

/// The start of a text that another program chose.
pub(super) fn brief(text: &str, max_chars: usize) -> String {
    let mut chars = text.chars();
    let start: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() { start + "…" } else { start }
}
