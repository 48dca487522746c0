//! The model gateway: what passes through it, and how.

mod fallback;
mod guards;
mod metering;
pub mod provider;

use std::sync::{Arc, Barrier};

use serde_json::{Value, json};

use self::provider::{KEY, Provider, ask, chat, client, sse, statuses, usual, with};
use crate::support::{PYTHON, World};

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";
const PRICE: &str = "price = { input = 10, output = 50, cache_read = 1 }";

/// A world whose manifest has a route of each API to `provider`.
fn world_of(provider: &Provider, route: &str, limits: &str) -> World {
    let world = World::new();
    world.manifest(format!("[limits]\n{limits}\n{}", provider.routes(route)));
    world
}

/// A usual request to `path`, with the fields of `more`.
fn post(path: &str, more: Value) -> Value {
    let is_chat = path.contains("chat") || path.contains("messages");
    json!({"path": path, "body": with(if is_chat { chat("hi") } else { json!({"model": "m", "input": "hi"}) }, more)})
}

/// The events that end model calls.
fn ends(world: &World) -> Vec<Value> {
    world.events_of("model").into_iter().filter(|event| !event["closes"].is_null()).collect()
}

fn message(answer: &Value) -> &str {
    answer["json"]["error"]["message"].as_str().unwrap_or_else(|| panic!("no error in {answer}"))
}

#[test]
fn every_endpoint_works_with_and_without_v1_and_gets_the_real_key() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "");
    let paths = ["chat/completions", "responses", "embeddings", "responses/input_tokens"];
    let paths = [&paths[..], &["messages?beta=true", "messages/count_tokens"]].concat();
    let both = |path| [post(&format!("/v1/{path}"), json!({})), post(&format!("/{path}"), json!({}))];
    let requests: Vec<_> = paths.iter().flat_map(both).collect();
    assert_eq!(statuses(&ask(&world, &requests)), [200; 12]);
    for (seen, path) in provider.seen().iter().zip(paths.iter().flat_map(|path| [path; 2])) {
        assert_eq!((&*seen.method, &seen.path), ("POST", &format!("/v1/{path}")));
        let keys = ["x-api-key", "authorization"].map(|name| seen.headers.get(name).cloned());
        let expected = match path.starts_with("messages") {
            true => [Some(KEY.into()), None],
            false => [None, Some(format!("Bearer {KEY}"))],
        };
        assert_eq!(keys, expected);
    }
    assert_eq!(provider.server.connections(), 1, "the connection is kept");
    assert_eq!((ends(&world).len(), world.targets("model", "allow").len()), (8, 12), "counts are no calls");
    assert!(!json!(world.events()).to_string().contains(KEY));
}

#[test]
fn tools_pictures_and_unknown_fields_pass_whole_in_both_directions() {
    let reply = r#"{ "novel" : [1.50, "\u00e9"], "usage": {"prompt_tokens": 1} }"#;
    let headers = "Content-Type: application/json\r\nX-Request-Id: r1\r\nSet-Cookie: a=b\r\n";
    let provider = Provider::new(move |_, to| to.send(200, headers, reply));
    let world = world_of(&provider, "personal_data = 'allow'", "");
    let schema = json!({"properties": {"Type": {"maximum": u64::MAX}, "Model": {"minimum": -0.1}}});
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let request = post(
        CHAT,
        json!({"messages": [{"role": "user", "content": [picture, {"type": "text", "text": "é😀\n\u{0}"}]}],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
            "tool_choice": "required", "z_novel": {"Stream": [null, 1e-7]}, "a_novel": true}),
    );
    let by_proxy =
        with(request.clone(), json!({"port": 3128, "path": format!("http://198.18.0.1:8484{CHAT}")}));
    for answer in ask(&world, &[request.clone(), with(request.clone(), json!({"chunked": true})), by_proxy]) {
        assert_eq!(answer["text"], reply);
        assert_eq!(
            (&answer["headers"]["x-request-id"], &answer["headers"]["set-cookie"]),
            (&json!("r1"), &json!(null))
        );
    }
    let texts: Vec<_> = provider.seen().into_iter().map(|seen| seen.text).collect();
    assert_eq!(texts, vec![request["body"].to_string(); 3]);
}

#[test]
fn a_subscription_token_goes_as_bearer_with_its_beta() {
    let provider = Provider::usual();
    let world = World::new();
    let headers = json!({"authorization": null, "x-api-key": "TOKEN", "anthropic-beta": "one, two"});
    let request = with(post(MESSAGES, json!({})), json!({"headers": headers}));
    let cases = [
        ("CLAUDE_CODE_OAUTH_TOKEN", KEY, "one,two,oauth-2025-04-20"),
        ("OTHER", "sk-ant-oat01-made-up", "one,two,oauth-2025-04-20"),
        ("ANTHROPIC_AUTH_TOKEN", KEY, "one, two"),
    ];
    for (variable, token, betas) in cases {
        world.manifest(provider.routes("").replace("PROVIDER_KEY", variable));
        client(&world, std::slice::from_ref(&request)).env(variable, token).ok().stdout_has("Hello there");
        let headers = provider.seen().pop().unwrap().headers;
        assert_eq!(
            (&headers["authorization"], &*headers["anthropic-beta"]),
            (&format!("Bearer {token}"), betas)
        );
        assert!(!headers.contains_key("x-api-key"));
    }
}

#[test]
fn lists_hold_only_the_models_that_may_be_called() {
    let (first, second) = (Provider::usual(), Provider::usual());
    let world = World::new();
    world.manifest(
        first.routes("allow = ['m', 'org/*']") + &second.route("second", "openai", "allow = ['m', 'third']"),
    );
    let anthropic = json!({"path": "/v1/models?limit=5", "headers": {"anthropic-version": "2023-06-01"}});
    let one = |name| json!({"path": format!("/v1/models/{name}")});
    let answers = ask(&world, &[json!({"path": "/models"}), anthropic, one("org%2Fx"), one("other")]);
    assert_eq!(statuses(&answers), [200, 200, 200, 403]);
    assert_eq!(answers[0]["json"], json!({"object": "list", "data": [{"id": "m"}, {"id": "third"}]}));
    assert_eq!(answers[1]["json"]["data"], json!([{"id": "m"}]));
    let paths: Vec<_> = first.seen().into_iter().map(|seen| seen.path).collect();
    assert_eq!(paths, ["/v1/models", "/v1/models?limit=5", "/v1/models/org/x"]);
    assert_eq!(world.denials(), ["model:other"]);
}

/// Reads `count` streams at once. It says when each has had its first event, and again when each is whole.
const READER: &str = r#"
import http.client, json, os, sys
def start():
    connection = http.client.HTTPConnection("198.18.0.1", 8484)
    body = json.dumps({"model": "m", "stream": True, "max_tokens": 50, "messages": []})
    connection.request("POST", sys.argv[1], body, {"x-api-key": os.environ["STOCKADE_RUN_TOKEN"]})
    return connection
replies = [connection.getresponse() for connection in [start() for _ in range(int(sys.argv[2]))]]
print("begun", sum(b"data: " in reply.read1() for reply in replies), flush=True)
print("whole", sum(b" there" in reply.read() for reply in replies))
"#;

/// The provider sends one event on each stream, and no more until the box has read them all.
fn paused_streams(path: &str, count: usize) {
    let go_on = Arc::new(Barrier::new(count + 1));
    let waiting = Arc::clone(&go_on);
    let provider = Provider::new(move |seen, reply| {
        let events: Vec<_> = usual(seen).1.iter().map(sse).collect();
        reply.begin()?;
        reply.piece(&events[0])?;
        waiting.wait();
        // Pieces need not end where events do.
        let rest = events[1..].concat();
        [&rest[..9], &rest[9..], ""].iter().try_for_each(|piece| reply.piece(piece))
    });
    let world = world_of(&provider, "", "");
    let mut run =
        world.run(&[], &[PYTHON, "-c", READER, path, &count.to_string()]).env("PROVIDER_KEY", KEY).spawn();
    run.expect(&format!("begun {count}\n"));
    go_on.wait();
    run.finish().code(0).stdout_has(&format!("whole {count}\n"));
    assert_eq!(ends(&world).iter().filter(|end| end["usage"]["output"] == 20).count(), count);
}

#[test]
fn w22_an_event_arrives_while_its_stream_is_paused() {
    for path in [CHAT, MESSAGES, RESPONSES] {
        paused_streams(path, 1);
    }
}

#[test]
fn two_hundred_streams_are_open_at_once() {
    paused_streams(CHAT, 200);
}

#[test]
fn a_provider_over_tls_is_verified() {
    const SERVER: &str = r#"
import http.server, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.headers['host']}{self.path} {self.headers['authorization'][-6:]}".encode())
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
"#;
    let world = World::new();
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let leaf =
        "-addext subjectAltName=DNS:llm.test -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key";
    let script = format!(
        "{new} -subj /CN=ca -keyout ca.key -out ca.pem && {new} -subj /CN=llm {leaf} -keyout key.pem -out cert.pem"
    );
    world.host_sh(&script).ok();
    let mut server = world.host(&[PYTHON, "-c", SERVER]).spawn();
    let port = server.expect("\n");
    let call = |host: &str, trusted: &str| {
        world.manifest(format!(
            "[network]\nresolve = {{ '{host}' = '127.0.0.1:{port}' }}\nca_files = [{trusted}]\n\
             [[models]]\nname = 'main'\napi = 'openai'\nurl = 'https://{host}/api/v2'\nkey = 'env:PROVIDER_KEY'"
        ));
        ask(&world, &[post(CHAT, json!({}))]).remove(0)
    };
    assert_eq!(call("llm.test", "'work/ca.pem'")["text"], "llm.test/api/v2/chat/completions 7f3a9c");
    for answer in [call("llm.test", ""), call("other.test", "'work/ca.pem'")] {
        assert!(answer["status"] == 502 && message(&answer).contains("certificate"), "{answer}");
    }
}
