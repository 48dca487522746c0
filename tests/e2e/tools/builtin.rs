//! `stockade_could`, `stockade_denials` and `stockade_request`, and calls that wait for a person.

use serde_json::{Value, json};

use super::{Agent, call, table, text};
use crate::support::{Server, World, wait_until};

fn could(agent: &mut Agent, subject: &str) -> Value {
    serde_json::from_str(&agent.text("stockade_could", json!({ "subject": subject }))).unwrap()
}

fn waiting(world: &World) -> Vec<Value> {
    world.stockade(&["approvals", "--json"]).ok().json().as_array().unwrap().clone()
}

/// Answers the one step that comes to wait, and returns it.
fn answer(world: &World, verb: &str) -> Value {
    wait_until("a step to wait", || !waiting(world).is_empty());
    let step = waiting(world).remove(0);
    world.stockade(&[verb, step["run"].as_str().unwrap(), &step["step"].to_string()]).ok();
    step
}

#[test]
fn could_answers_for_each_kind() {
    let world = World::new();
    let manifest = "capabilities = { fs_write = ['work'], network = ['a.test'], exec = ['git'] }\n\
                    policy.ask = ['tool:write']\n[[models]]\napi = 'openai'\nurl = 'http://a.test'\nallow = ['m']\n";
    let mut agent =
        Agent::start(&world, &format!("{manifest}{}allow = ['read', 'write']", table(&world, "a", "")));
    for (verdict, subjects) in [
        (
            "allow",
            &[
                "write:notes",
                "read:/bin/sh",
                "write:/tmp/x",
                "write:/dev/null",
                "exec:git",
                "host:a.test",
                "tool:read",
            ][..],
        ),
        (
            "deny",
            &[
                "write:/usr/bin/x",
                "read:~/.ssh/id",
                "exec:curl",
                "host:b.test:22",
                "tool:echo",
                "model:other",
                "syscall:mount",
            ],
        ),
        ("ask", &["tool:write"]),
    ] {
        for subject in subjects {
            let answer = could(&mut agent, subject);
            assert_eq!(answer["verdict"], verdict, "{answer}");
        }
    }
    assert!(could(&mut agent, "host:b.test")["fix"].as_str().unwrap().contains("b.test"));
    agent.fails("stockade_could", json!({ "subject": "what" }), "not a subject");
    agent.finish().code(0).stdout_lacks("box.toml");
}

#[test]
fn g14_no_answer_tells_which_host_files_exist() {
    let told = |exists: bool| {
        let world = World::new();
        world.mkdir("hidden");
        let paths = ["../outside/folder/file", "../home/.ssh/id", "hidden/file"].map(|path| world.path(path));
        paths.iter().filter(|_| exists).for_each(|path| drop(world.executable(path, "#!/bin/sh")));
        let manifest =
            "capabilities = { fs_write = ['work'], fs_hide = ['work/hidden'] }\npolicy.observe = 'all'";
        let mut agent = Agent::start(&world, manifest);
        let mut told = String::new();
        for path in &paths {
            agent.sh(&format!("cat {path}; {path}; echo >> {path}"));
            for kind in ["read", "write", "exec", "socket"] {
                told += &could(&mut agent, &format!("{kind}:{path}")).to_string();
            }
        }
        agent.sh("echo > /usr/bin/new; curl -s http://denied.test/");
        told += &agent.text("stockade_denials", json!({}));
        agent.finish();
        assert_eq!(world.denials().contains(&format!("read:{}", paths[0])), exists);
        told.replace(&world.root, "")
    };
    let with_files = told(true);
    assert_eq!(with_files, told(false));
    assert!(
        with_files.contains("write:/usr/bin/new") && with_files.contains("host:denied.test:80"),
        "{with_files}"
    );
    assert!(!with_files.contains("box.toml") && !with_files.contains("\"allowed\":true"), "{with_files}");
}

#[test]
fn a_requested_host_works_once_a_person_agrees() {
    let (world, server) = (World::new(), Server::http("a page"));
    let mut agent =
        Agent::start(&world, &format!("network.resolve.'new.test' = '127.0.0.1:{}'", server.port));
    let fetch = "curl -sf http://new.test/ && curl -sf --noproxy '*' http://new.test/";
    let request = json!({ "host": "new.test:80", "reason": "to read the manual" });
    agent.begin(call("stockade_request", request.clone()));
    answer(&world, "decline");
    assert!(text(&agent.outcome(), true).contains("declined"));
    assert_ne!(agent.sh(fetch)["status"], 0);

    agent.begin(call("stockade_request", request.clone()));
    let step = answer(&world, "approve");
    assert_eq!((&step["subject"], &step["detail"]), (&json!("host:new.test:80"), &request["reason"]));
    text(&agent.outcome(), false);
    assert_eq!(agent.sh(fetch)["output"], "a pagea page");
    assert!(agent.text("stockade_request", request).contains("already"));
    agent.fails("stockade_request", json!({ "host": "*", "reason": "all" }), "one host");
}

#[test]
fn nobody_is_asked_for_what_the_breaker_closes() {
    let world = World::new();
    let mut agent =
        Agent::start(&world, "capabilities.fs_read = ['outside']\nflow.private = ['read:outside']");
    agent.fails("stockade_request", json!({ "host": "new.test", "reason": "to send" }), "private");
    agent.finish();
    assert_eq!(world.targets("host", "ask"), [""; 0]);
}

#[test]
fn g13_a_call_waits_with_its_exact_arguments_past_timeout_sec_and_can_be_cancelled() {
    let world = World::new();
    let mut agent = Agent::start(
        &world,
        &format!("policy.ask = ['tool:echo']\n{}timeout_sec = 2", table(&world, "a", "")),
    );
    let body =
        r#"{"id":7,"method":"tools/call","params":{"name":"echo","arguments":{"to":"a","to":"\u0062"}}}"#;
    agent.begin(json!({ "body": body }));
    wait_until("a step to wait", || !waiting(&world).is_empty());
    agent.text("test_simple_text", json!({}));
    std::thread::sleep(std::time::Duration::from_millis(2100));
    assert_eq!(answer(&world, "approve")["detail"], r#"{"to":"b"}"#);
    assert_eq!(text(&agent.outcome(), false), r#"{"to": "b"}"#);

    agent.begin(json!({ "body": body }));
    wait_until("a step to wait", || !waiting(&world).is_empty());
    agent.send(json!({ "body": { "method": "notifications/cancelled", "params": { "requestId": 7 } } }));
    agent.outcome();
    assert_eq!(waiting(&world), [Value::Null; 0]);
}
