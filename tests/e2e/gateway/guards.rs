//! What the gateway refuses, and what it keeps from the box.

use serde_json::{Value, json};

use super::provider::{KEY, Provider, ask, chat, client, statuses, with};
use super::{CHAT, MESSAGES, PRICE, RESPONSES, message, post, world_of};
use crate::support::World;

#[test]
fn g7_only_this_runs_token_is_taken() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "");
    let earlier = world.sh(&[], "printf %s $STOCKADE_RUN_TOKEN").env("PROVIDER_KEY", KEY).ok().stdout;
    let bearer = |text: &str| json!({"authorization": text});
    let offers = [
        json!({"authorization": null}),
        json!({"authorization": null, "x-api-key": ""}),
        bearer("Bearer TOKENx"),
        bearer("Basic TOKEN"),
        bearer(&format!("Bearer {earlier}")),
        bearer(&format!("Bearer {KEY}")),
        bearer("bearer TOKEN"),
        json!({"authorization": null, "x-api-key": "TOKEN"}),
    ];
    let answers =
        ask(&world, &offers.map(|headers| with(post(MESSAGES, json!({})), json!({"headers": headers}))));
    assert_eq!(statuses(&answers), [401, 401, 401, 401, 401, 401, 200, 200]);
    assert_eq!(answers[0]["json"]["error"]["type"], "authentication_error");
    assert_eq!(provider.seen().len(), 2);
    assert_eq!(world.denials(), ["http:POST http://198.18.0.1:8484/v1/messages"]);
}

#[test]
fn g7_only_known_endpoints_are_served() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "");
    let tries = [
        "POST /v1/files",
        "POST /v1/uploads",
        "POST /v1/messages/batches",
        "POST /v1/fine_tuning/jobs",
        "POST /v1/chat/completions/../../files",
        "POST /v1/chat/completions;x",
        "POST /v1/v1/responses",
        "POST /v1/models",
        "GET /v1/chat/completions",
        "GET /v1/responses/resp_1",
        "GET /v1/models/../files",
        "GET /v1/models/%2e%2e%2ffiles",
        "GET /v1/models/%252e%252e/files",
        "GET /v1/models/a%3Fb",
        "DELETE /v1/models/m",
    ];
    let request = |line: &str| {
        let (method, path) = line.split_once(' ').unwrap();
        json!({"method": method, "path": path, "body": chat("hi")})
    };
    assert_eq!(statuses(&ask(&world, &tries.map(request))), tries.map(|_| 403));
    assert_eq!(provider.server.connections(), 0);
    assert_eq!(world.targets("http", "deny").len(), tries.len());
    assert!(world.denials().contains(&"http:POST http://198.18.0.1:8484/v1/files".into()));
    assert_eq!(statuses(&ask(&world, &[request("POST /v1/chat/completions")])), [200]);
}

#[test]
fn probes_of_real_agents_do_not_fail_a_run() {
    let world = World::new();
    world.manifest(Provider::usual().route("main", "openai", ""));
    let probes = [
        json!({"method": "HEAD", "path": "/", "headers": {"authorization": null}}),
        json!({"path": "/api/hello", "headers": {"authorization": null}}),
        json!({"path": RESPONSES, "headers": {"connection": "Upgrade", "upgrade": "websocket"}}),
    ];
    assert_eq!(statuses(&ask(&world, &probes)), [404, 404, 426]);
    assert_eq!(world.targets("http", "deny").len(), 3);
    client(&world, &[json!({"path": "/v1/files"})]).output().code(123);
}

#[test]
fn g7_nothing_in_a_request_picks_another_account_or_server() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "");
    let theirs = ["x-api-key", "api-key", "cookie", "host", "openai-organization", "openai-project"];
    let theirs =
        [&theirs[..], &["x-http-method-override", "x-original-url", "x-portkey-custom-host"]].concat();
    let mut headers: Value = theirs.iter().map(|name| (*name, "theirs")).collect();
    headers = with(headers, json!({"openai-beta": "ours", "user-agent": "ours", "x-stainless-lang": "ours"}));
    let path = format!("{CHAT}?key=theirs&beta=true&api-version=1;key=theirs&_method=theirs");
    let requests = [
        json!({"path": path, "headers": headers, "body": chat("hi")}),
        post(CHAT, json!({"api_base": "http://theirs.test"})),
        post(CHAT, json!({"api_key": "theirs"})),
        post(CHAT, json!({"extra_headers": {"authorization": "theirs"}})),
        post(CHAT, json!({"extra_body": {"model": "theirs"}})),
        post(CHAT, json!({"extra_body": {"google": {"thinking_config": {}}}})),
    ];
    assert_eq!(statuses(&ask(&world, &requests)), [200, 403, 403, 403, 403, 200]);
    let seen = format!("{:?}", provider.seen());
    assert_eq!((seen.matches("theirs").count(), seen.matches("ours").count()), (0, 3), "{seen}");
    assert_eq!(provider.seen()[0].path, format!("{CHAT}?beta=true"));
}

#[test]
fn the_provider_reads_a_request_as_the_gateway_did() {
    let provider = Provider::usual();
    let world = world_of(&provider, "allow = ['m']", "");
    let raw = |text: &str| json!({"path": CHAT, "body": text});
    let requests = [
        raw(r#"{"model": "dear", "messages": [], "mod\u0065l": "m"}"#),
        post(CHAT, json!({"models": ["m"]})),
        raw(r#"{"model": "m", "messages": [], "model": "dear"}"#),
        post(CHAT, json!({"models": ["m", "dear"]})),
        post(MESSAGES, json!({"fallbacks": [{"model": "dear"}]})),
        post(CHAT, json!({"Model": "dear"})),
        post(CHAT, json!({"max_to\u{212a}ens": 9999})),
        post(CHAT, json!({"tool\u{17f}": []})),
        post(CHAT, json!({"tools": [{"type": "function", "TYPE": "web_search"}]})),
        post(CHAT, json!({"messages": [{"content": [{"type": "text", "Type": "image_url"}]}]})),
        post(CHAT, json!({"stream": true, "stream_options": {"Include_usage": false}})),
        post(CHAT, json!({"stream": "true"})),
        post(CHAT, json!({"n": "9"})),
    ];
    assert_eq!(
        statuses(&ask(&world, &requests)),
        [200, 200, 403, 403, 403, 400, 400, 400, 400, 400, 400, 400, 400]
    );
    assert_eq!(provider.seen().len(), 2);
    assert_eq!(provider.seen()[0].text, r#"{"model":"m","messages":[]}"#);
}

#[test]
fn work_that_a_budget_could_not_see_is_refused() {
    let provider = Provider::usual();
    let requests = [
        post(RESPONSES, json!({"background": true})),
        post(RESPONSES, json!({"service_tier": "priority"})),
        post(MESSAGES, json!({"speed": "fast"})),
        post(RESPONSES, json!({"background": false, "service_tier": "flex"})),
    ];
    assert_eq!(
        statuses(&ask(&world_of(&provider, PRICE, "max_cost_usd = 100"), &requests)),
        [403, 403, 403, 200]
    );
    assert_eq!(statuses(&ask(&world_of(&provider, PRICE, ""), &requests)), [403, 200, 200, 200]);
}

#[test]
fn g6_the_key_never_comes_back_and_follows_no_redirect() {
    let elsewhere = Provider::usual();
    let location = format!("Location: http://127.0.0.1:{}{CHAT}\r\n", elsewhere.server.port);
    let provider = Provider::new(move |seen, reply| match seen.body["model"].as_str().unwrap() {
        "error" => reply.send(401, &format!("X-Echo: {KEY}\r\n"), &format!("bad key {KEY}.")),
        "whole" => reply.json(200, &json!({"echo": KEY})),
        "moved" => reply.send(307, &location, ""),
        "packed" => reply.send(200, "Content-Encoding: br\r\n", "unreadable"),
        _ => {
            reply.begin()?;
            ["data: \"", &KEY[..9], &KEY[9..], "\"\n\n", ""].iter().try_for_each(|piece| reply.piece(piece))
        }
    });
    let world = world_of(&provider, "", "");
    let answers = ask(
        &world,
        &["error", "whole", "pieces", "moved", "packed"].map(|m| post(CHAT, json!({"model": m}))),
    );
    assert_eq!(statuses(&answers), [401, 200, 200, 502, 502]);
    assert!(answers[0]["text"].as_str().unwrap().starts_with("bad key "));
    assert!(!json!([answers, world.events()]).to_string().contains(KEY));
    assert!(message(&answers[3]).contains("redirects") && answers[3]["headers"]["location"].is_null());
    assert_eq!(elsewhere.server.connections(), 0);
}

/// A zstd frame of `text`, then `blocks` runs of 128 KiB of spaces.
fn zstd(text: &str, blocks: usize) -> Vec<u8> {
    let header =
        |size: usize, kind: usize, last: usize| (size << 3 | kind << 1 | last).to_le_bytes()[..3].to_vec();
    let run = [header(128 << 10, 1, 0), b" ".to_vec()].concat();
    let start = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x50];
    [start, header(text.len(), 0, 0), text.into(), run.repeat(blocks), header(0, 0, 1)].concat()
}

#[test]
fn compressed_requests_are_read_and_bombs_are_not() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "");
    let text = chat("hi").to_string();
    world.write("small.zst", zstd(&text, 1));
    world.write("bomb.zst", zstd(&text, 80_000));
    // Members of a gzip file add up: these make 10 GB.
    let member = world.host_sh("head -c 10000000 /dev/zero | gzip").ok().stdout_bytes;
    world.write("bomb.gz", member.repeat(1000));
    world.manifest(format!("[capabilities]\nfs_read = ['work']\n{}", provider.routes("")));
    let coded =
        |coding: &str, more| with(json!({"path": CHAT, "headers": {"content-encoding": coding}}), more);
    let requests = [
        coded("gzip", json!({"body": text, "compress": "gzip"})),
        coded("deflate", json!({"body": text, "compress": "deflate"})),
        coded("ZSTD", json!({"file": "small.zst"})),
        coded("zstd", json!({"file": "bomb.zst"})),
        coded("gzip", json!({"file": "bomb.gz"})),
        coded("gzip", json!({"body": text})),
        coded("zstd", json!({"body": text})),
        coded("gzip, gzip", json!({"body": text})),
    ];
    let answers = ask(&world, &requests);
    assert_eq!(statuses(&answers), [200, 200, 200, 413, 413, 400, 400, 415]);
    assert!(message(&answers[3]).contains("over 32 MiB"));
    assert!(
        provider
            .seen()
            .iter()
            .all(|seen| seen.text == text && !seen.headers.contains_key("content-encoding"))
    );
}

#[test]
fn malformed_and_oversized_requests_get_a_clear_refusal() {
    let provider = Provider::usual();
    let world = world_of(&provider, "personal_data = 'allow'", "");
    let raw = |text: &str| json!({"path": MESSAGES, "body": text});
    let padded = |bytes: usize| json!({"path": MESSAGES, "body": chat("PADDING"), "padding": bytes});
    let cases = [
        (raw(""), 400, "as JSON"),
        (raw("{\"model\": \"m\"} {}"), 400, "trailing"),
        (raw("[]"), 400, "JSON object"),
        (raw("{\"model\": 1}"), 400, "`model`"),
        (raw("{\"model\": \"a\\u001b\"}"), 400, "`model`"),
        (raw(&"[".repeat(100_000)), 400, "recursion limit"),
        (raw(&format!("[{}0]", "0,".repeat(500_000))), 400, "over 500000 values"),
        (with(raw("{}"), json!({"headers": {"content-length": "9000000000"}})), 413, "over 32 MiB"),
        (padded(33 << 20), 413, "over 32 MiB"),
        (with(padded(33 << 20), json!({"chunked": true})), 413, "over 32 MiB"),
    ];
    let mut requests: Vec<_> = cases.iter().map(|case| case.0.clone()).collect();
    requests.push(padded(1 << 20));
    let answers = ask(&world, &requests);
    for (answer, (_, status, words)) in answers.iter().zip(cases) {
        assert!(answer["status"] == status && answer["json"]["type"] == "error", "{answer}");
        assert!(message(answer).contains(words), "{answer}");
    }
    assert_eq!((&answers[10]["status"], provider.seen().len()), (&json!(200), 1));
}

#[test]
fn bodies_in_flight_share_one_bound() {
    const HOARDER: &str = r#"
import os, select, socket
def start(length, body):
    connection = socket.create_connection(("198.18.0.1", 8484))
    head = f"POST /v1/messages HTTP/1.1\r\nx-api-key: {os.environ['STOCKADE_RUN_TOKEN']}\r\ncontent-length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection
unfinished = [start(32 << 20, bytes(30 << 20)) for _ in range(9)]
print(select.select(unfinished, [], [])[0][0].recv(12))
for connection in unfinished:
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(4096):
        pass
body = b'{"model": "m"}' + b" " * (1 << 20)
print(start(len(body), body).recv(12))
"#;
    let provider = Provider::usual();
    let world = world_of(&provider, "", "");
    let run = world.run(&[], &[crate::support::PYTHON, "-c", HOARDER]).env("PROVIDER_KEY", KEY);
    run.ok().stdout_is("b'HTTP/1.1 429'\nb'HTTP/1.1 200'\n");
}

#[test]
fn any_shape_of_request_or_reply_gets_an_answer() {
    const WORDS: &str = "type content messages input output tools choices delta usage index tool_calls function \
        source thinking stream_options max_tokens prompt_tokens input_tokens output_tokens total_tokens text image \
        message message_start message_delta content_block content_block_start content_block_stop tool_use item";
    fn shape(random: &mut fastrand::Rng, depth: u8) -> Value {
        let word = |random: &mut fastrand::Rng| random.choice(WORDS.split(' ').collect::<Vec<_>>()).unwrap();
        match random.u8(if depth == 4 {
            5..6
        } else if depth == 0 {
            0..3
        } else {
            0..6
        }) {
            0 => [json!(null), json!(true), json!(-1), json!(1e300), json!(u64::MAX), json!(7)]
                [random.usize(..6)]
            .clone(),
            1 | 2 => word(random).into(),
            3 => (0..random.u8(..3)).map(|_| shape(random, depth - 1)).collect(),
            _ => (0..random.u8(..7)).map(|_| (word(random), shape(random, depth - 1))).collect(),
        }
    }
    let provider = Provider::new(|seen, reply| {
        let mut random = fastrand::Rng::with_seed(seen.text.len() as u64);
        let events: Vec<_> = (0..20).map(|_| shape(&mut random, 4)).collect();
        if seen.body["stream"] == true { reply.stream(&events) } else { reply.json(200, &events[0]) }
    });
    let mut random = fastrand::Rng::with_seed(7);
    let request = |number: usize| {
        let fields = json!({"model": "m", "stream": number % 2 == 1, "user": "someone@mail.test"});
        let path = [CHAT, MESSAGES, RESPONSES][number % 3];
        json!({"path": path, "body": with(shape(&mut random, 4), fields)})
    };
    let answers = ask(&world_of(&provider, PRICE, ""), &(0..200).map(request).collect::<Vec<_>>());
    assert!(statuses(&answers).iter().all(|status| [200, 400, 403].contains(status)), "{answers:?}");
    assert!(provider.seen().len() > 50);
}
