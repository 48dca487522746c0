//! OTLP/JSON: spans, and the export requests that carry them.

use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::{Value, json};
use stockade_record::{digest, printable_json};

/// Of a name or an attribute.
const MAX_BYTES: usize = 1024;
const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;

/// What a span stands for. Its id is made from this and the run, so every export gives the same one.
#[derive(Clone, Copy)]
pub enum Id {
    Run,
    Turn(u64),
    Event(u64),
}

pub struct Span {
    pub id: Id,
    pub parent: Id,
    name: String,
    /// It is a request to something outside the box.
    pub client: bool,
    start: Timestamp,
    end: Timestamp,
    attributes: Vec<(&'static str, Value)>,
    error: Option<String>,
}

impl Span {
    pub fn new(id: Id, parent: Id, name: &str, start: Timestamp) -> Span {
        let (name, attributes) = (cut(name).to_owned(), Vec::new());
        Span { id, parent, name, client: false, start, end: start, attributes, error: None }
    }

    /// The clock may step back, but a span never ends before its start.
    pub fn reach(&mut self, time: Timestamp) {
        (self.start, self.end) = (self.start.min(time), self.end.max(time));
    }

    /// Replaces what `key` had. A null sets nothing.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) -> &mut Span {
        let value = match value.into() {
            Value::Null => return self,
            Value::String(text) => cut(&text).into(),
            value => value,
        };
        self.attributes.retain(|(known, _)| *known != key);
        self.attributes.push((key, value));
        self
    }

    /// `kind` is one of a few words, and `message` any text.
    pub fn fail(&mut self, kind: &str, message: &str) {
        self.set("error.type", kind).error = Some(cut(message).to_owned());
    }
}

/// Writes each span as it comes.
pub struct Export<W> {
    out: W,
    trace: String,
    resource: Value,
    /// The most spans in one request, and how many the open one has.
    batch: u64,
    written: u64,
}

impl<W: Write> Export<W> {
    /// Ids are short enough to recur on another machine, so the trace's id takes in the start too.
    pub fn new(out: W, run: &str, start: Timestamp, agent: Option<&str>, batch: u64) -> Export<W> {
        let trace = digest(format!("{run} {start:.3}").as_bytes()).chars().take(32).collect();
        let service = [("service.name", agent.unwrap_or("stockade").into()), ("stockade.run", run.into())];
        Export { out, trace, resource: json!({"attributes": attributes(&service)}), batch, written: 0 }
    }

    pub fn write(&mut self, span: &Span) -> io::Result<()> {
        let mut json = serde_json::Map::new();
        let mut put = |key: &str, value: Value| json.insert(key.to_owned(), value);
        put("traceId", self.trace.as_str().into());
        put("spanId", self.id(span.id).into());
        if !matches!(span.id, Id::Run) {
            put("parentSpanId", self.id(span.parent).into());
        }
        put("name", span.name.as_str().into());
        put("kind", if span.client { CLIENT } else { INTERNAL }.into());
        put("startTimeUnixNano", nanoseconds(span.start));
        put("endTimeUnixNano", nanoseconds(span.end));
        put("attributes", attributes(&span.attributes));
        if let Some(message) = &span.error {
            put("status", json!({"code": STATUS_ERROR, "message": message}));
        }
        let lead = match self.written {
            0 => format!(
                r#"{{"resourceSpans":[{{"resource":{},"scopeSpans":[{{"scope":{},"spans":["#,
                self.resource,
                json!({"name": "stockade", "version": env!("CARGO_PKG_VERSION")})
            ),
            _ => ",".to_owned(),
        };
        self.out.write_all(printable_json(&(lead + &serde_json::to_string(&json)?)).as_bytes())?;
        self.written += 1;
        if self.written == self.batch { self.close() } else { Ok(()) }
    }

    /// Ends the open request.
    pub fn close(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.written) > 0 {
            self.out.write_all(b"]}]}]}\n")?;
        }
        self.out.flush()
    }

    fn id(&self, id: Id) -> String {
        let name = match id {
            Id::Run => format!("{} run", self.trace),
            Id::Turn(turn) => format!("{} turn {turn}", self.trace),
            Id::Event(seq) => format!("{} event {seq}", self.trace),
        };
        digest(name.as_bytes()).chars().take(16).collect()
    }
}

fn attributes(pairs: &[(&str, Value)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": any(value)})).collect()
}

/// Protobuf's JSON writes 64-bit numbers as text.
fn any(value: &Value) -> Value {
    match value {
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Number(number) => json!({"intValue": number.as_i64().unwrap_or(i64::MAX).to_string()}),
        Value::Array(list) => json!({"arrayValue": {"values": list.iter().map(any).collect::<Value>()}}),
        text => json!({"stringValue": text.as_str().unwrap_or_default()}),
    }
}

fn nanoseconds(time: Timestamp) -> Value {
    time.as_nanosecond().clamp(0, u64::MAX.into()).to_string().into()
}

fn cut(text: &str) -> &str {
    text.split_at(text.floor_char_boundary(MAX_BYTES)).0
}
