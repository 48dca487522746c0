//! What the endpoint takes, and what it refuses.

use serde_json::{Value, json};

use super::{Agent, call, table};
use crate::support::World;

fn message(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": "a", "method": method, "params": params })
}

#[test]
fn every_version_is_served_with_any_accept_header() {
    let world = World::new();
    let mut agent = Agent::start(&world, "");
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let reply =
            agent.send(json!({ "body": message("initialize", json!({ "protocolVersion": version })) }));
        assert_eq!((&reply["result"]["protocolVersion"], &reply["id"]), (&json!(version), &json!("a")));
    }
    for accept in ["application/json", "text/event-stream", "*/*", "text/html"] {
        let reply =
            agent.send(json!({ "body": message("tools/list", json!({})), "headers": { "Accept": accept } }));
        assert_eq!(reply["result"]["tools"][0]["name"], "stockade_could");
    }
    let meta = |version: &str| json!({ "_meta": { "io.modelcontextprotocol/protocolVersion": version } });
    let reply = agent.send(json!({ "body": message("tools/list", meta("2026-07-28")) }));
    assert_eq!(reply["result"]["resultType"], "complete");
    let reply = agent.send(json!({ "body": message("tools/list", meta("2099-01-01")) }));
    assert_eq!(
        (&reply["status"], &reply["error"]["data"]["supported"][0]),
        (&json!(400), &json!("2026-07-28"))
    );

    for (name, status) in
        [("stockade_denials", 200), ("=?base64?c3RvY2thZGVfZGVuaWFscw==?=", 200), ("other", 400)]
    {
        let body = call("stockade_denials", json!({}))["body"].take();
        assert_eq!(agent.send(json!({ "body": body, "headers": { "Mcp-Name": name } }))["status"], status);
    }

    let done = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    assert_eq!(agent.send(json!({ "body": done }))["status"], 202);
    let batch = agent.send(json!({ "body": [done, message("ping", json!({}))] }));
    assert_eq!(batch["text"], r#"[{"id":"a","jsonrpc":"2.0","result":{}}]"#);
    agent.finish().code(0).stderr_is("");
}

#[test]
fn g7_it_takes_only_this_runs_token_and_no_web_page() {
    let world = World::new();
    let mut agent = Agent::start(&world, "");
    for (name, value, status) in [
        ("Authorization", "Bearer another", 401),
        ("Authorization", "", 401),
        ("Origin", "http://page.test", 403),
        ("Origin", "http://localhost:3000", 403),
        ("Origin", "null", 403),
        ("Host", "page.test:8484", 403),
        ("Origin", "http://198.18.0.1:8484", 200),
    ] {
        let reply = agent.send(json!({ "body": message("ping", json!({})), "headers": { name: value } }));
        assert_eq!(reply["status"], status, "{name}: {value}");
    }
    let get = r#"curl -s -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $STOCKADE_RUN_TOKEN" $STOCKADE_MCP_URL"#;
    assert_eq!(agent.sh(get)["output"], "405");
    assert_eq!(agent.sh(&format!("{get} --noproxy '' --proxy $HTTP_PROXY"))["output"], "405");
}

#[test]
fn bad_input_gets_an_error_and_the_endpoint_goes_on() {
    let world = World::new();
    let mut agent = Agent::start(&world, "");
    for (body, code) in [
        (json!("{"), -32700),
        (json!([]), -32600),
        (json!({ "id": 1 }), -32600),
        (json!({ "id": {}, "method": "ping" }), -32600),
        (json!({ "method": "tools/list" }), -32600),
        (message("resources/list", json!({})), -32601),
        (message("tools/call", json!({})), -32602),
        (message("tools/call", json!({ "name": "none" })), -32602),
        (message("tools/call", json!({ "name": "stockade_could", "arguments": [1] })), -32602),
    ] {
        assert_eq!(agent.send(json!({ "body": body }))["error"]["code"], code, "{body}");
    }
    assert_eq!(agent.send(json!({ "body": " ", "times": 5 << 20 }))["status"], 413);
    assert_eq!(agent.send(json!({ "body": "[", "times": 100_000 }))["status"], 400);

    let mut random = fastrand::Rng::with_seed(6);
    let whole = call("stockade_could", json!({ "subject": "read:/a/../é" }))["body"].to_string();
    for _ in 0..150 {
        let mut chars: Vec<_> = whole.chars().collect();
        let at = random.usize(..chars.len());
        chars[at] = random.choice("\"{}[]:,\\0-é/".chars().collect::<Vec<_>>()).unwrap();
        let reply = agent.send(json!({ "body": String::from_iter(chars) }));
        assert!(reply["error"].is_object() || reply["result"].is_object(), "{reply}");
    }
    agent.finish().code(0);
}

#[test]
fn pages_schemas_and_results_pass_whole() {
    let world = World::new();
    let mut agent = Agent::start(&world, &table(&world, "a", ""));
    let list = agent.list();
    let last = &list["result"]["tools"][17];
    assert_eq!(last["inputSchema"]["$defs"]["address"]["properties"]["city"]["type"], "string", "{list}");
    assert_eq!(last["annotations"]["readOnlyHint"], true);
    let reply = agent.call("test_multiple_content_types", json!({}));
    assert_eq!(
        reply["result"]["content"][1],
        json!({ "type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png" })
    );
    assert!(reply["text"].as_str().unwrap().contains(&format!("1{}", "0".repeat(30))), "{reply}");
    // Half of a pair, as JavaScript leaves when it cuts a string, and a line break between tokens.
    let body = r#"{"id":1,"method":"tools/call","params":{"name":"echo","_meta":{"a":"\ud83d"},"arguments":{"to":"a",
        "to":"\u0062"}}}"#;
    assert_eq!(super::text(&agent.send(json!({ "body": body })), false), r#"{"to": "b"}"#);
}
