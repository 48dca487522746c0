//! A scripted model provider, and a client for the box:
//!
//! ```text
//! let provider = Provider::usual();
//! world.manifest(provider.routes(""));
//! let answers = ask(&world, &[json!({"path": "/v1/chat/completions", "body": chat("hello")})]);
//! assert_eq!((answers[0]["status"].as_u64(), provider.seen()[0].body["model"].as_str()), (Some(200), Some("m")));
//! ```

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Cmd, PYTHON, Server, World, read_request};

/// The provider's made-up key, which `client` gives stockade as `$PROVIDER_KEY`.
pub const KEY: &str = "made-up-provider-key-7f3a9c";

/// A request that reached the provider.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// With its query.
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub text: String,
    pub body: Value,
}

pub struct Provider {
    pub server: Server,
    seen: Arc<Mutex<Vec<Seen>>>,
}

/// The provider's end of a connection.
pub struct Reply<'a>(pub &'a TcpStream);

impl Provider {
    /// Answers each request with `script`. An error from it closes the connection.
    pub fn new(script: impl Fn(&Seen, Reply) -> io::Result<()> + Send + Sync + 'static) -> Provider {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        let server = Server::tcp("127.0.0.1:0", move |stream| {
            stream.set_nodelay(true)?;
            let mut reader = BufReader::new(&stream);
            while let Some(request) = read_request(&mut reader)?.as_deref().map(parse) {
                log.lock().unwrap().push(request.clone());
                script(&request, Reply(&stream))?;
            }
            Ok(())
        });
        Provider { server, seen }
    }

    /// Answers as [`Reply::usual`] does.
    pub fn usual() -> Provider {
        Provider::new(|seen, reply| reply.usual(seen))
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// A `[[models]]` table that leads here, with the lines `more`.
    pub fn route(&self, name: &str, api: &str, more: &str) -> String {
        let url =
            format!("http://127.0.0.1:{}{}", self.server.port, if api == "openai" { "/v1" } else { "" });
        format!(
            "[[models]]\nname = '{name}'\napi = '{api}'\nurl = '{url}'\nkey = 'env:PROVIDER_KEY'\n{more}\n"
        )
    }

    /// A manifest under which denials only warn, with a route for each API. Each has the lines `more`.
    pub fn routes(&self, more: &str) -> String {
        let routes = ["openai", "anthropic"].map(|api| self.route(api, api, more));
        format!("[policy]\non_denial = 'warn'\n{}", routes.concat())
    }
}

impl Reply<'_> {
    /// `headers` are whole lines.
    pub fn send(&self, status: u16, headers: &str, body: &str) -> io::Result<()> {
        let reply = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        { self.0 }.write_all(reply.as_bytes())
    }

    pub fn json(&self, status: u16, body: &Value) -> io::Result<()> {
        self.send(status, "Content-Type: application/json\r\n", &body.to_string())
    }

    /// Begins a stream.
    pub fn begin(&self) -> io::Result<()> {
        { self.0 }.write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
        )
    }

    /// Sends a piece of a stream. An empty one ends it.
    pub fn piece(&self, text: &str) -> io::Result<()> {
        { self.0 }.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes())
    }

    /// A whole stream, one piece for each event.
    pub fn stream(&self, events: &[Value]) -> io::Result<()> {
        self.begin()?;
        events.iter().try_for_each(|event| self.piece(&sse(event)))?;
        self.piece("")
    }

    /// Says "Hello there" in the request's API, for 60 tokens in, 40 from the cache and 20 out.
    pub fn usual(&self, seen: &Seen) -> io::Result<()> {
        let (whole, events) = usual(seen);
        if seen.body["stream"] == true { self.stream(&events) } else { self.json(200, &whole) }
    }

    /// Returns when the gateway has closed the connection.
    pub fn wait_for_hang_up(&self) {
        let _ = { self.0 }.read(&mut [0]);
    }
}

/// One event of a stream. A string goes as it is.
pub fn sse(event: &Value) -> String {
    match (event.as_str(), event["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    }
}

/// The usual reply to a request: whole, and as events.
pub fn usual(seen: &Seen) -> (Value, Vec<Value>) {
    let path = seen.path.split('?').next().unwrap();
    let words = ["Hello", " there"];
    if path.ends_with("/chat/completions") {
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120,
            "prompt_tokens_details": {"cached_tokens": 40}});
        let chunk = |delta, end: Option<&str>| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": end}]});
        let mut events = words.map(|word| chunk(json!({"content": word}), None)).to_vec();
        events.push(chunk(json!({}), Some("stop")));
        if seen.body["stream_options"]["include_usage"] == true {
            events.push(json!({"choices": [], "usage": usage}));
        }
        events.push(json!("[DONE]"));
        let message = json!({"role": "assistant", "content": words.concat()});
        (
            json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}),
            events,
        )
    } else if path.ends_with("/responses") {
        let item = json!({"type": "message", "content": [{"type": "output_text", "text": words.concat()}]});
        let whole = json!({"output": [item], "usage": {"input_tokens": 100, "output_tokens": 20,
            "input_tokens_details": {"cached_tokens": 40}}});
        let mut events = vec![json!({"type": "response.created", "response": {"usage": null}})];
        events.extend(words.map(|word| json!({"type": "response.output_text.delta", "delta": word})));
        events.push(json!({"type": "response.completed", "response": whole}));
        (whole, events)
    } else if path.ends_with("/messages") {
        let usage =
            |output| json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": output});
        let delta = |word| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}});
        let events = vec![
            json!({"type": "message_start", "message": {"content": [], "usage": usage(1)}}),
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            delta(words[0]),
            delta(words[1]),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}}),
            json!({"type": "message_stop"}),
        ];
        (json!({"content": [{"type": "text", "text": words.concat()}], "usage": usage(20)}), events)
    } else if path.ends_with("/embeddings") {
        (
            json!({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 100, "total_tokens": 100}}),
            vec![],
        )
    } else if path.ends_with("/models") {
        (json!({"object": "list", "data": [{"id": "m"}, {"id": "other"}, {"id": "third"}]}), vec![])
    } else {
        (json!({"input_tokens": 100}), vec![])
    }
}

fn parse(request: &str) -> Seen {
    let (head, text) = request.split_once("\r\n\r\n").unwrap();
    let fields = head.lines().skip(1).filter_map(|line| line.split_once(": "));
    let headers = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut words = head.split(' ').map(String::from);
    let (method, path) = (words.next().unwrap(), words.next().unwrap());
    Seen { method, path, headers, body: serde_json::from_str(text).unwrap_or_default(), text: text.into() }
}

/// A body that suits Chat Completions and Messages, for the model `m`.
pub fn chat(text: &str) -> Value {
    json!({"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": text}]})
}

/// `object` with the fields of `more`. A null removes its field.
pub fn with(mut object: Value, more: Value) -> Value {
    let fields = object.as_object_mut().unwrap();
    for (key, value) in more.as_object().unwrap() {
        match value {
            Value::Null => fields.remove(key),
            value => fields.insert(key.clone(), value.clone()),
        };
    }
    object
}

/// A run that sends `requests` to the gateway in turn, and prints a list of their answers.
///
/// A request has a `path`, and may have `method`, `headers` (where `TOKEN` is the run's, and null removes
/// one), `body` (JSON, or a string as it is; `PADDING` in it becomes `padding` bytes) or `file`, `compress`,
/// `chunked`, `port`, and `hang_up_at` (text of the reply). An answer has `status`, `headers`, `text`, and
/// may have `json` and `broken`.
pub fn client(world: &World, requests: &[Value]) -> Cmd {
    let run = world.run(&[], &[PYTHON, "-c", include_str!("client.py")]);
    run.env("PROVIDER_KEY", KEY).stdin(json!(requests).to_string())
}

/// The answers to `requests`, from a run that must end with status 0.
#[track_caller]
pub fn ask(world: &World, requests: &[Value]) -> Vec<Value> {
    client(world, requests).ok().json().as_array().unwrap().clone()
}

pub fn statuses(answers: &[Value]) -> Vec<u64> {
    answers.iter().map(|answer| answer["status"].as_u64().unwrap()).collect()
}
