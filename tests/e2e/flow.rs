//! What `could`, `audit` and `trust` say of tools, approvals and `[flow]`.

mod homes;

use serde_json::{Value, json};

use crate::support::{Output, World};

fn report(world: &World, manifest: &str, words: &[&str]) -> Output {
    world.stockade(&[words, &["--config", &world.manifest(manifest)]].concat()).output()
}

fn breaker(world: &World, manifest: &str) -> Value {
    report(world, manifest, &["audit", "--json"]).code(0).json()["breaker"].clone()
}

#[test]
fn could_exits_3_where_a_person_would_be_asked() {
    let world = World::new();
    world.executable("bin/real-tool", "#!/bin/sh\n");
    world.symlink("real-tool", "bin/tool");
    let manifest = "capabilities = { network = ['a.test', 'b.test'], fs_read = ['work'] }
        tools.mail = { command = ['mail'], allow = ['send', 'list'] }
        policy.ask = ['tool:send', 'host:a.test', 'http:POST https://b.test/pulls', 'exec:work/bin/tool']";
    for (subject, status) in [
        ("tool:send", 3),
        ("tool:list", 0),
        ("tool:erase", 1),
        ("host:a.test", 3),
        ("http:GET https://a.test/", 3),
        ("host:b.test", 0),
        ("http:POST https://b.test/pulls", 3),
        ("exec:./bin/tool", 3),
        ("host:c.test", 1),
    ] {
        report(&world, manifest, &["could", subject]).code(status);
    }
    report(&world, manifest, &["could", "tool:send"]).stdout_has("ask: tool:send").stdout_has("box.toml:3");
    report(&world, manifest, &["could", "tool:erase"])
        .stdout_has("add \"erase\" to allow, under [tools.mail]");
    report(&world, "policy.on_denial = 'ask'", &["could", "host:c.test"]).code(3).stdout_has("--host c.test");
    let hasty = format!("{manifest}\npolicy.ask_timeout_sec = 0");
    report(&world, &hasty, &["could", "tool:send"]).code(1).stdout_has("no time to ask");
}

#[test]
fn could_and_audit_tell_beforehand_what_the_breaker_will_do() {
    let world = World::new();
    world.write("customers/list", "");
    let hostile = "capabilities = { network = ['docs.test', 'git.test'], fs_read = ['work'] }
        tools.mail = { command = ['mail'], allow = ['send'] }
        flow.may_receive = ['host:git.test']
        flow.private = ['read:work/customers']";
    let honest = &format!("{hostile}\nflow.assume = 'honest'");
    report(&world, hostile, &["could", "host:docs.test"]).code(1).stdout_has("work/customers) and has read");
    report(&world, hostile, &["could", "tool:send"]).code(3);
    report(&world, honest, &["could", "host:docs.test"]).code(0).stdout_has("the breaker closes this once");
    assert_eq!(report(&world, honest, &["could", "tool:send", "--json"]).json()["once_tripped"], "ask");
    report(&world, honest, &["could", "host:git.test"]).code(0).stdout_lacks("breaker");

    let found = breaker(&world, honest);
    assert_eq!((&found["completes"], &found["tripped_at_start"]), (&json!(true), &json!(false)));
    assert_eq!(found["private"], json!([format!("read:{}", world.path("customers"))]));
    assert_eq!(found["untrusted"], json!(["host:docs.test", "host:git.test", "tool:send"]));
    assert_eq!(found["open"], json!(["host:git.test"]));
    report(&world, hostile, &["audit"])
        .stdout_has("yes: the breaker is tripped from the start; what stays open: host:git.test")
        .stdout_has("host:docs.test is then closed")
        .stdout_has("tool:send then waits for a person");
    assert_eq!(
        breaker(&world, &format!("{honest}\nflow.trusted = ['host:*', 'tool:*']"))["completes"],
        false
    );
    assert_eq!(breaker(&world, "capabilities.network = ['docs.test']")["completes"], false);
}

#[test]
fn a_private_path_counts_when_any_grant_shows_some_of_it() {
    let world = World::new();
    world.write("data/crm/2026/list", "");
    world.mkdir("data/crm-docs");
    world.mkdir("links");
    world.symlink("../data/crm", "links/crm");
    for (private, grants, counts) in [
        ("data/crm", "fs_read = ['work/data']", true),
        ("data/crm", "fs_write = ['work/data/crm/2026']", true),
        ("data/crm/*.csv", "fs_read = ['work/data/crm/2026/list']", true),
        ("data/crm", "fs_read = ['work/links/crm']", true),
        ("links/crm", "fs_read = ['work/data']", true),
        ("links/crm", "fs_write = ['work/links']", true),
        ("data/crm", "fs_read = ['work'], fs_hide = ['work/data/crm/2026']", true),
        ("data/crm", "fs_read = ['work'], fs_hide = ['work/data/crm']", false),
        ("links/crm", "fs_read = ['work/links']", false),
        ("data/crm", "fs_read = ['work/data/crm-docs']", false),
    ] {
        for (holder, at_start) in [("", counts), ("tools.a.command = ['true']\ntools.a.", false)] {
            let manifest =
                format!("flow.private = ['read:work/{private}']\n{holder}capabilities = {{ {grants} }}");
            let found = breaker(&world, &manifest);
            assert_eq!(
                (&found["can_trip"], &found["tripped_at_start"]),
                (&json!(counts), &json!(at_start)),
                "{manifest}"
            );
        }
    }
}

#[test]
fn an_entry_that_names_nothing_gets_a_warning() {
    let world = World::new();
    world.mkdir("customers");
    let manifest = |path, tool| {
        format!(
            "flow.private = ['read:work/{path}']\npolicy.ask = ['tool:{tool}']\ntools.a = {{ command = ['cat'], allow = ['send'] }}"
        )
    };
    world.manifest(manifest("custmers", "snd"));
    world
        .sh(&[], "true")
        .ok()
        .stderr_has("custmers, which does not exist")
        .stderr_has("tool:snd, which is not granted");
    world.manifest(manifest("customers", "send"));
    world.sh(&[], "true").ok().stderr_lacks("warning");
}

#[test]
fn audit_lists_tool_servers_and_holds_their_boxes_against_the_ceiling() {
    let world = World::new();
    world.mkdir("docs/public");
    let server =
        |grants: &str| format!("tools.docs = {{ command = ['cat'], capabilities = {{ {grants} }} }}\n");
    let manifest = server("fs_read = ['~/.ssh']")
        + "tools.far = { url = 'https://far.test/mcp', key = 'env:FAR_KEY' }
           policy.approver = ['judge', '--strict']\nleak.watch = ['work/docs']";
    report(&world, &manifest, &["audit"])
        .stdout_has("cat, in a box of its own")
        .stdout_has("judge --strict")
        .stdout_has("in the box of [tools.docs]: the program can read the keys");
    let found = report(&world, &manifest, &["audit", "--json"]).json();
    assert_eq!(
        (&found["tools"][1]["key"], &found["leak"]["max_bytes"]),
        (&json!(["env:FAR_KEY"]), &json!(1024))
    );

    let ceiling = world.write("../ceiling.toml", server("fs_read = ['work/docs']"));
    let within = |grants| report(&world, &server(grants), &["audit", "--within", &ceiling]);
    within("fs_read = ['work/docs/public']").code(0);
    within("fs_read = ['work']")
        .code(1)
        .stdout_has("in the box of [tools.docs]: the ceiling does not grant it");
    within("fs_write = ['work/docs']").code(1);
    within("network = ['paste.test']").code(1).stdout_has("host:paste.test:443");
}

#[test]
fn trust_covers_what_the_approver_and_a_tool_server_run_and_the_box_cannot_change_it() {
    let world = World::new();
    let scripts = ["judge.py", "server.js", "bin/server"];
    for file in scripts.iter().chain(&["notes.db"]) {
        world.executable(file, "one");
    }
    world.write(
        "stockade.toml",
        "capabilities.fs_write = ['.']
         policy = { approver = ['python3', './judge.py'], on_denial = 'warn' }
         tools.a = { command = ['node', 'server.js', './notes.db'], capabilities.network = ['*'] }
         tools.b.command = ['./bin/server']",
    );
    let shown = world.stockade(&["trust"]).ok();
    let shown = format!("{}{}", shown.stdout, shown.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("tools.a.network * (any public host)"), "{shown}");
    assert!(shown.contains(&format!("OUTSIDE THE BOX python3 {}", world.path("judge.py"))), "{shown}");

    world.sh(&[], "for file in judge.py server.js bin/server other; do echo two > $file; done").ok();
    assert_eq!(world.read("other"), "two\n");
    // Data may change without an end to the trust.
    world.write("notes.db", "two");
    for script in scripts {
        assert_eq!(world.read(script), "one");
        world.stockade(&["could", "tool:x"]).ok();
        world.write(script, "two");
        world
            .stockade(&["could", "tool:x"])
            .output()
            .code(2)
            .stderr_has(&format!("{script}, which it pulls in"));
        world.stockade(&["trust"]).ok();
    }
}

#[test]
fn a_write_flag_does_not_open_the_approver_of_a_manifest_kept_elsewhere() {
    let world = World::new();
    world.executable("judge", "one");
    let manifest =
        world.write("../kept/box.toml", "policy = { approver = ['${PWD}/judge'], on_denial = 'warn' }");
    let script = "echo two > judge; echo two > other";
    world.stockade(&["run", "--config", &manifest, "--write", ".", "--", "sh", "-c", script]).ok();
    assert_eq!([world.read("judge"), world.read("other")], ["one", "two\n"]);
}

#[test]
fn could_audit_and_a_run_agree_on_which_of_a_tool_servers_files_the_agent_can_write() {
    let world = World::new();
    let files = [("srv/main.sh", 1), ("srv/helper", 1), ("settings.json", 1), ("notes.csv", 0), ("other", 0)];
    files.iter().for_each(|(file, _)| drop(world.write(file, "one")));
    let manifest = "capabilities.fs_write = ['work']
        policy.on_denial = 'warn'
        tools.a.command = ['sh', 'work/srv/main.sh', 'work/settings.json', 'work/notes.csv']
        tools.a.capabilities.fs_read = ['work']";
    for (file, status) in files {
        report(&world, manifest, &["could", &format!("write:{file}")]).code(status);
        world.sh(&[], &format!("echo two > {file} || exit 1")).output().code(status);
    }
    report(&world, manifest, &["audit"]).code(0).stdout_has("the code of [tools.a]");
}

#[test]
fn a_connect_to_a_host_path_is_a_denial_only_if_that_is_a_socket() {
    let world = World::new();
    let [file, socket] = ["file", "socket"].map(|name| format!("{}/{name}", world.outside));
    world.write(&file, "");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let script = "import socket, sys
for path in sys.argv[1:]: print(socket.socket(socket.AF_UNIX).connect_ex(path))";
    // The program gets ENOENT for each.
    let run = world.run(&[], &[crate::support::PYTHON, "-c", script, &world.outside, &file, &socket]);
    run.output().stdout_is("2\n2\n2\n");
    assert_eq!(world.denials(), [format!("socket:{socket}")]);
}
