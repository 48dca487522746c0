//! `trace --format otlp`, read back by OpenTelemetry's own message types.

use serde_json::{Value, json};
use stockade_record::{Event, Store, Verdict};

use crate::approvals::waiting;
use crate::receipts::{busy_run, planted, python};
use crate::support::{Cmd, World};
use crate::tools::{Agent, table};

fn export(world: &World, flags: &[&str]) -> Cmd {
    world.stockade(&[&["trace", "last", "--format", "otlp"], flags].concat())
}

/// The script also checks that the spans form one tree.
fn parse(world: &World, text: &str) -> Vec<Value> {
    python(world, include_str!("otlp/parse.py"), &[]).stdin(text).ok().json().as_array().unwrap().clone()
}

#[test]
fn a_run_is_a_tree_of_turns_model_calls_tools_programs_connections_and_denials() {
    let world = busy_run(&[]);
    let text = export(&world, &[]).ok().stdout;
    let spans = parse(&world, &text);
    let named = |name: &str| {
        spans.iter().find(|span| span["name"] == name).unwrap_or_else(|| panic!("{name}: {text}"))
    };
    let has = |name: &str, parent: &str, fields: Value| {
        assert_eq!(named(name)["parent"], named(parent)["id"], "{name}");
        fields
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(&named(name)[key], value, "{key} of {name}"));
    };
    let root = named("invoke_agent builder");
    assert_eq!(json!([root["parent"], root["status"], root["process.exit.code"]]), json!(["", 0, 0]));
    has("turn 1", "invoke_agent builder", json!({"stockade.turn": 1}));
    let chat = json!({
        "kind": 3, "status": 0, "gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 107, "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 7, "stockade.cost_usd": 0.0006,
    });
    has("chat m", "turn 1", chat);
    has("chat gone", "turn 2", json!({"status": 2}));
    has("execute_tool Bash", "turn 1", json!({"gen_ai.tool.name": "Bash", "gen_ai.tool.call.id": "toolu_7"}));
    assert!(spans.iter().any(|span| span["parent"] == named("execute_tool Bash")["id"] && span["stockade.kind"] == "exec"));
    has("connect docs.test:80", "turn 1", json!({"server.address": "docs.test", "server.port": 80}));
    assert!(named("connect docs.test:80")["stockade.bytes_received"].as_u64().unwrap() > 4);
    has("denied host other.test:80", "turn 1", json!({"status": 2, "error.type": "denied"}));

    export(&world, &[]).ok().stdout_is(&text);
    let batches = export(&world, &["--batch", "3"]).ok().stdout;
    assert_eq!((text.lines().count(), batches.lines().count()), (1, spans.len().div_ceil(3)));
    assert_eq!(parse(&world, &batches), spans);
    world.stockade(&["trace", "last", "--batch", "3"]).output().code(2).stderr_has("--format otlp");
}

#[test]
fn a_wait_for_a_person_and_a_tool_call_are_spans() {
    let world = World::new();
    let manifest = format!("policy.ask = ['exec:uname']\n{}allow = ['read']", table(&world, "docs", ""));
    let page = world.write("../outside/page", "a page");
    let mut agent = Agent::start(&world, &manifest);
    agent.text("read", json!({ "path": page }));
    agent.fails("echo", json!({}), "allow");
    agent.begin(json!({ "sh": "uname; uname" }));
    waiting(&world).approve(&[]).ok();
    waiting(&world).decline(&[]).ok();
    agent.outcome();
    agent.finish();

    let spans = parse(&world, &export(&world, &[]).ok().stdout);
    let of = |name: &str, keys: &[&str]| -> Value {
        let named = spans.iter().filter(|span| span["name"] == name);
        named.map(|span| keys.iter().map(|key| span[key].clone()).collect::<Value>()).collect()
    };
    let by = &world.events_of("approval")[0]["by"];
    assert_eq!(
        of("approval exec /usr/bin/uname", &["stockade.answer", "stockade.by", "stockade.unfinished"]),
        json!([["approved", by, null], ["declined", by, null]]),
        "{spans:#?}"
    );
    assert_eq!(
        of(
            "tools/call read",
            &["kind", "status", "gen_ai.tool.name", "mcp.method.name", "stockade.unfinished"]
        ),
        json!([[3, 0, "read", "tools/call", null]]),
        "{spans:#?}"
    );
    assert_eq!(of("denied tool echo", &["status", "error.type"]), json!([[2, "denied"]]), "{spans:#?}");
}

#[test]
fn an_earlier_releases_record_exports_and_a_broken_one_says_so() {
    let world = planted("v1");
    let root = |text: &str| parse(&world, text).pop().unwrap();
    assert_eq!(root(&export(&world, &[]).ok().stdout)["stockade.chain_intact"], true);
    let record = format!("{}/stockade/runs/7k3mqz/record.jsonl", world.state);
    world.write(&record, world.read(&record).replacen("deny", "allow", 1));
    assert_eq!(
        root(&export(&world, &[]).output().code(1).stderr_has("BROKEN").stdout)["stockade.chain_intact"],
        false
    );
}

#[test]
fn a_crashed_run_past_every_bound_is_still_one_tree_of_plain_text() {
    let world = World::new();
    let mut writer = Store::new(format!("{}/stockade", world.state).as_ref()).create(u64::MAX).unwrap();
    let mut add = |event: Event| writer.append(&mut { event }).unwrap();
    add(Event::new("start", "agent"));
    let mut rng = fastrand::Rng::with_seed(5);
    let first = add(Event { verdict: Some(Verdict::Allow), ..Event::new("host", "first.test:443") });
    for number in 0..4200 {
        let turn = rng.u64(..=number / 20);
        add(Event { turn, verdict: Some(Verdict::Allow), ..Event::new("host", "[::1]:443") });
        if number % 20 == 0 {
            add(Event { turn: (number / 20).max(80), ..Event::new("call", "\x1b[2J\u{9b}\u{202e}\"") });
        }
    }
    add(Event { closes: Some(first), bytes_sent: Some(u64::MAX), ..Event::new("host", "first.test:443") });
    drop(writer);

    let text = export(&world, &[]).ok().stdout;
    assert!(text.trim_end().bytes().all(|byte| (0x20..0x7f).contains(&byte)));
    let spans = parse(&world, &text);
    let count = |key: &str, value: Value| spans.iter().filter(|span| span[key] == value).count();
    assert_eq!([count("server.address", json!("::1")), count("stockade.kind", json!("call"))], [4200, 210]);
    assert_eq!(
        [count("error.type", json!("crashed")), count("stockade.bytes_sent", json!(i64::MAX))],
        [1, 1]
    );
    assert_eq!(count("stockade.unfinished", json!(true)), 4096);
}
