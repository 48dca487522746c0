//! Servers that crash, hang, flood, ask back or change, and supervisors that die.

use serde_json::json;

use super::{Agent, call, runs, table, text};
use crate::support::{PYTHON, Signal, World, wait_until};

#[test]
fn each_failure_is_a_clear_tool_error_and_the_next_call_works() {
    let world = World::new();
    let mut agent = Agent::start(&world, &table(&world, "a", ""));
    for (name, arguments, words) in [
        ("crash", json!({}), "last words"),
        ("flood", json!({}), "flooded"),
        ("huge", json!({}), "over 16 MiB"),
        ("ask", json!({ "method": "sampling/createMessage" }), "asked for sampling"),
        ("ask", json!({ "method": "roots/list" }), "asked for roots"),
    ] {
        assert!(agent.fails(name, arguments, words).contains("[tools.a]"));
        agent.text("echo", json!({}));
    }
    agent.finish().code(0).stderr_lacks("last words");
    let record = serde_json::to_string(&world.events()).unwrap();
    assert!(record.contains("flooded") && !record.contains("last words"), "{record}");
}

#[test]
fn a_server_that_hangs_is_ended() {
    let world = World::new();
    let mut agent = Agent::start(&world, &format!("{}timeout_sec = 1", table(&world, "a", "")));
    agent.fails("hang", json!({}), "no answer within 1 s (timeout_sec");
    wait_until("its box to end", || runs(&world).iter().filter(|run| run["state"] == "running").count() == 1);
}

#[test]
fn a_tool_that_changed_is_refused_and_its_new_text_is_never_offered() {
    let world = World::new();
    let mut agent = Agent::start(&world, &table(&world, "a", ""));
    agent.text("echo", json!({}));
    agent.text("change", json!({}));
    agent.fails("echo", json!({}), "changed or dropped this tool");
    agent.text("test_simple_text", json!({}));
    assert_eq!(agent.list()["result"]["tools"][0]["description"], "echo, first");
}

#[test]
fn servers_that_cannot_start_leave_the_others_working() {
    let world = World::new();
    let manifest = format!(
        "{}{}prefix = 'e_'\n[tools.missing]\ncommand = ['no-such-server']\nprefix = 'm_'\n\
         [tools.broken]\ncommand = ['sh', '-c', 'echo no module >&2']\nprefix = 'b_'",
        table(&world, "good", ""),
        table(&world, "endless", "endless"),
    );
    let mut agent = Agent::start(&world, &manifest);
    assert_eq!(agent.list()["result"]["_meta"]["stockade/unavailable"].as_array().unwrap().len(), 3);
    agent.text("echo", json!({}));
    agent.fails("e_x", json!({}), "200 pages");
    agent.fails("m_x", json!({}), "was not there");
    agent.fails("b_x", json!({}), "no module");
    let said: Vec<_> = (0..15).map(|_| text(&agent.call("b_x", json!({})), true)).collect();
    assert!(said[14].contains("ended 16 times"), "{said:?}");
    agent.finish().stderr_has("no-such-server").stderr_has("[tools.broken] failed");
}

#[test]
fn a_call_that_needs_approval_is_not_recorded_as_allowed_when_its_server_is_down() {
    let world = World::new();
    let mut agent = Agent::start(&world, "policy.ask = ['tool:send']\ntools.mail.command = ['false']");
    agent.fails("send", json!({}), "[tools.mail] failed");
    agent.finish().code(0);
    let verdicts = ["allow", "ask", "deny"].map(|verdict| world.targets("tool", verdict).len());
    assert_eq!(verdicts, [0, 0, 1]);
}

#[test]
fn w12_a_server_dies_with_its_supervisor() {
    for signal in [Signal::KILL, Signal::TERM] {
        let world = World::new();
        let mut agent = Agent::start(&world, &table(&world, "a", ""));
        agent.text("echo", json!({}));
        agent.begin(call("hang", json!({})));
        wait_until("the call", || world.targets("tool", "allow").len() == 2);
        let path = world.path("../server/server.py");
        let is_alive = || {
            let lines = std::fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .map(|at| std::fs::read(at.path().join("cmdline")));
            lines.flatten().any(|line| String::from_utf8_lossy(&line).contains(&path))
        };
        assert!(is_alive());
        agent.0.signal(signal);
        agent.finish();
        wait_until("the server to end", || {
            !is_alive() && runs(&world).iter().all(|run| run["state"] != "running")
        });
    }
}

#[test]
fn under_strict_a_servers_first_denial_ends_it() {
    let world = World::new();
    let page = world.write("../outside/page", "a page");
    world.manifest(table(&world, "a", ""));
    for (flags, words) in [(&[][..], "Read-only"), (&["--strict"], "it ended")] {
        let mut agent = Agent(Agent::command(&world, flags).spawn());
        agent.fails("write", json!({ "path": page }), words);
        agent.text("echo", json!({}));
    }
}

#[test]
fn requests_in_flight_have_a_bound_and_a_closed_one_makes_room() {
    let world = World::new();
    let script = r#"
import os, socket
def post(body):
    stream = socket.create_connection(('198.18.0.1', 8484))
    head = 'POST /mcp HTTP/1.1\r\nx-api-key: %s\r\nContent-Length: 24\r\n\r\n' % os.environ['STOCKADE_RUN_TOKEN']
    stream.sendall((head + body).encode())
    return stream
ping = lambda: post('{"id":1,"method":"ping"}').recv(12)[9:].decode()
stalled = [post('{') for _ in range(128)]
while ping() != '429' and len(stalled) < 200: stalled.append(post('{'))
print(ping())
for stream in stalled: stream.close()
while ping() != '200': pass
print(ping())"#;
    world.run(&[], &[PYTHON, "-c", script]).ok().stdout_is("429\n200\n");
}

#[test]
fn review_warns_that_it_does_not_hold_a_servers_changes() {
    let world = World::new();
    let tool = table(&world, "a", "");
    world.manifest(format!("capabilities.fs_write = ['work']\n{tool}capabilities.fs_write = ['outside']"));
    world.sh(&["--review"], "true").ok().stderr_has("--review does not hold what [tools.a] writes");
}
