//! Servers behind a URL.

use serde_json::{Value, json};

use super::{Agent, script};
use crate::inspect::{Ca, Https, Speaks};
use crate::support::{PYTHON, Running, Signal, World};

const KEY: &str = "made-up-tool-key-51d0";

fn start(world: &World, flag: &str, key: &str) -> (Running, Agent) {
    let mut server = world.host(&[PYTHON, &script("server.py"), "http", flag]).env("KEY", KEY).spawn();
    let port = server.expect("\n");
    world.manifest(format!("[tools.far]\nurl = 'http://127.0.0.1:{port}/mcp'\nkey = 'env:FAR_KEY'"));
    (server, Agent(Agent::command(world, &[]).env("FAR_KEY", key).spawn()))
}

/// The calls of this tool that the server got.
fn calls(server: Running, name: &str) -> Vec<Value> {
    server.signal(Signal::KILL);
    let requests = server.finish().stdout;
    let requests = requests.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    requests.filter(|request| request["params"]["name"] == name).collect()
}

#[test]
fn g6_json_and_streamed_replies_arrive_and_the_key_does_not() {
    for flag in ["json", "sse", "stateless"] {
        let world = World::new();
        let (server, mut agent) = start(&world, flag, KEY);
        assert_eq!(agent.names().len(), 18);
        let reply = agent.call("echo", json!({ "a": "é" }));
        assert_eq!(reply["result"]["_meta"]["key"], format!("Bearer {}", "*".repeat(KEY.len())));
        assert_eq!(super::text(&reply, false), r#"{"a": "\u00e9"}"#);
        agent.call("json_schema_2020_12_tool", json!({ "name": "é" }));
        agent.sh("env; cat /proc/*/environ");
        agent.finish().code(0).stdout_lacks(KEY).stderr_lacks(KEY);
        world.host(&["grep", "-rlF", KEY, &world.root]).output().code(1);
        let headers = &calls(server, "json_schema_2020_12_tool")[0]["headers"];
        let mirrored = if flag == "stateless" { json!("=?base64?w6k=?=") } else { Value::Null };
        assert_eq!(headers["mcp-param-name"], mirrored);
    }
}

#[test]
fn a_lost_session_is_renewed_and_no_call_is_sent_twice() {
    let world = World::new();
    let (server, mut agent) = start(&world, "sse", KEY);
    agent.text("forget", json!({}));
    agent.text("echo", json!({}));
    agent.fails("crash", json!({}), "may have acted");
    agent.fails("ask", json!({ "method": "sampling/createMessage" }), "asked for sampling");
    agent.fails("flood", json!({}), "flooded");
    agent.fails("huge", json!({}), "over 16 MiB");
    agent.text("change", json!({}));
    agent.fails("echo", json!({}), "changed or dropped");
    assert_eq!(calls(server, "crash").len(), 1);
}

#[test]
fn g6_a_refused_key_is_named_and_not_shown() {
    let (world, wrong) = (World::new(), "made-up-wrong-key-9a");
    let (_server, mut agent) = start(&world, "json", wrong);
    assert!(agent.fails("echo", json!({}), "401; check `key`").contains("*** is wrong"));
    agent.finish().stdout_lacks(wrong).stderr_lacks(wrong).stderr_has("[tools.far] failed");
    Agent::command(&world, &[]).output().code(125).stderr_has("FAR_KEY is not set");
}

#[test]
fn g6_the_file_of_a_key_is_hidden_from_every_box() {
    let world = World::new();
    let (key, other) = (world.write("../outside/key", KEY), world.write("../outside/other", "other"));
    let far = format!("[tools.far]\nurl = 'http://127.0.0.1:1/mcp'\nkey = 'file:{key}'\nprefix = 'far_'");
    let manifest = format!("capabilities.fs_read = ['outside']\n{}{far}", super::table(&world, "a", ""));
    let mut agent = Agent::start(&world, &manifest);
    assert_eq!(agent.text("read", json!({ "path": other })), "other");
    agent.fails("read", json!({ "path": key }), "Permission denied");
    assert_eq!(agent.sh(&format!("cat {key}"))["status"], 1);
}

#[test]
fn over_tls_the_key_goes_only_to_a_server_whose_certificate_fits() {
    let world = World::new();
    let script = "const { id, method } = JSON.parse(body);
        const tools = [{ name: 'hello' }], content = [{ type: 'text', text: 'over TLS' }];
        res.end(JSON.stringify({ id, result: { protocolVersion: '2025-06-18', tools, content } }))";
    let ca = Ca::new(&world);
    for (name, fits) in [("far.test", true), ("else.test", false)] {
        let server = Https::presenting(ca.issue(&world, name), Speaks::Both, &world, "far.test", script);
        let far = "[tools.far]\nurl = 'https://far.test/mcp'\nkey = 'env:FAR_KEY'\n";
        world.manifest(far.to_owned() + &ca.network(&[&server]));
        let mut agent = Agent(Agent::command(&world, &[]).env("FAR_KEY", KEY).spawn());
        let said = super::text(&agent.call("hello", json!({})), !fits);
        assert!(said.contains(if fits { "over TLS" } else { "not valid for name far.test" }), "{said}");
        assert!(!format!("{said}{}", agent.list()).contains("else.test"));
        assert_eq!(json!(server.requests()).to_string().contains(KEY), fits);
    }
}
