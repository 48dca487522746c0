//! What a child shares with its parent, and what it does not.

use super::world;
use crate::breaker::scene::Scene;
use crate::gateway::provider::{KEY, Provider};
use crate::support::*;

const ASK_MODEL: &str = r#"curl -s -o /dev/null -w '%{http_code}\n' -H "Authorization: Bearer $1" \
    -H 'Content-Type: application/json' -d '{"model": "m", "messages": []}' http://198.18.0.1:8484/v1/chat/completions"#;

#[test]
fn models_need_inherit_and_spend_the_parents_budget() {
    let provider = Provider::usual();
    let world = World::new();
    world.manifest(format!(
        "[capabilities]\nfs_write = ['work']\n[limits]\nmax_steps = 2\n{}",
        provider.routes("")
    ));
    world.write("ask.sh", format!("set -- ${{1:-$STOCKADE_RUN_TOKEN}}\n{ASK_MODEL}"));
    let script = "stockade run -- sh -c 'echo key=$OPENAI_API_KEY; sh ask.sh'
                  stockade run -- sh ask.sh $STOCKADE_RUN_TOKEN";
    let output = world
        .sh(&[], script)
        .env("PROVIDER_KEY", KEY)
        .output()
        .stdout_has("key=\n")
        .stdout_has("401\n")
        .stdout_lacks("200");
    assert!(provider.seen().is_empty(), "{output}");
    let script =
        "sh ask.sh; stockade run --inherit -- sh ask.sh; stockade run --inherit -- sh ask.sh; sh ask.sh";
    let output = world.sh(&[], script).env("PROVIDER_KEY", KEY).output().stdout_has("200\n200\n");
    assert_eq!(provider.seen().len(), 2, "{output}");
}

#[test]
fn secrets_and_tools_need_inherit() {
    let scene = Scene::new();
    let secret = "[secrets.TOKEN]\nfrom = 'env:REAL'\nhosts = ['sink.test']\n";
    scene.rules("", "", &format!("{secret}{}", scene.mail_tool()));
    let script = "curl -s -o /dev/null -H \"X-Key: $TOKEN\" https://sink.test/
        curl -s -H \"Authorization: Bearer $STOCKADE_RUN_TOKEN\" -H 'Content-Type: application/json' $STOCKADE_MCP_URL \
          -d '{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"send_mail\",\"arguments\":{\"text\":\"hi\"}}}'";
    for (flags, has) in [(&[][..], false), (&["--inherit"], true)] {
        let command =
            [&["stockade", "run", "--host", "sink.test"], flags, &["--", "sh", "-c", script]].concat();
        let output = scene.world.run(&[], &command).env("REAL", "the-real-value").output();
        assert_eq!(scene.arrived().contains("the-real-value"), has, "{output}");
        assert_eq!(scene.world.read("../outside/mail") == "hi", has, "{output}");
    }
}

#[test]
fn the_parents_rules_hold_and_labels_pass_both_ways() {
    let scene = Scene::new();
    let get = |url: &str| format!("curl -s -o /dev/null -w '%{{http_code}} ' https://{url}");
    let child = |url: &str| format!("stockade run --host {} -- {}", url.split('/').next().unwrap(), get(url));
    scene.rules(
        "",
        "",
        "[[http]]\nhost = 'page.test'\nallow = ['GET /open']\n[flow]\nprivate = ['host:crm.test']\n",
    );
    let run = |steps: &[String]| scene.world.sh(&[], &steps.join("; ")).output();
    run(&[child("page.test/open"), child("page.test/closed"), get("sink.test/")]).stdout_is("200 403 200 ");
    run(&[child("crm.test/"), get("sink.test/")]).stdout_is("200 000 ");
    run(&[get("crm.test/"), child("sink.test/")]).stdout_is("200 000 ");
}

#[test]
fn a_childs_denials_count_as_its_parents() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']");
    let script = "stockade run -- sh -c 'curl -s http://a.test/ > /dev/null'; echo $?";
    world.sh(&[], script).output().code(123).stdout_is("0\n").stderr_has("a.test");
    assert_eq!(world.denials(), ["host:a.test:80"]);
    // What only the child lacks is in the summary, and fails nothing.
    world.sh(&["--host", "a.test"], script).ok().stderr_has("a.test");
    world.sh(&["--strict"], "stockade run -- true").ok();
}

#[test]
fn a_child_reaches_no_process_or_server_of_its_parent() {
    let world = world("");
    let script = "import os, socket, subprocess as s
tcp, unix = socket.create_server(('127.0.0.1', 7123)), socket.socket(socket.AF_UNIX)
unix.bind('socket'); unix.listen()
probe = '''grep -l parents-[m]ark /proc/[0-9]*/cmdline | wc -l
for to in http://127.0.0.1:7123/ '--unix-socket socket http://localhost/'; do curl -sm 0.3 $to; echo $?; done'''
s.run(['sh', '-c', probe]); s.run(['stockade', 'run', '--', 'sh', '-c', probe])";
    world.run(&[], &[PYTHON, "-c", script, "parents-mark"]).ok().stdout_is("1\n28\n28\n0\n7\n7\n");
}

#[test]
fn a_child_dies_with_its_client_and_with_its_parent() {
    let world = world("");
    let start =
        "stockade run -- stockade run -- flock held sh -c 'touch up; exec sleep 600' > /dev/null 2>&1 &
                 until [ -e up ]; do sleep 0.02; done; rm up; flock -n held true || echo alive";
    world.sh(&[], &format!("{start}; kill -9 $!; flock held echo dead")).ok().stdout_is("alive\ndead\n");
    world.sh(&[], start).ok().stdout_is("alive\n");
    world.host_sh("flock -n held true").ok();
    let mut run = world.sh(&[], &format!("{start}; wait")).spawn();
    run.expect("alive");
    run.signal(Signal::KILL);
    world.host_sh("flock held true").ok();
}

#[test]
fn depth_and_number_are_bounded() {
    let world = world("");
    world.write("deeper.sh", "echo $1; [ $1 = 6 ] || exec stockade run -- sh deeper.sh $(($1 + 1))");
    world
        .sh(&["-q"], "sh deeper.sh 0")
        .output()
        .code(125)
        .stderr_has("4 generations")
        .stdout_is("0\n1\n2\n3\n4\n");
    let script = "import socket
held = [socket.socket(socket.AF_UNIX) for _ in range(65)]
for one in held: one.connect('/dev/.stockade/run')
held[-1].settimeout(60); print(held[-1].recv(999))";
    world.run(&[], &[PYTHON, "-c", script]).ok().stdout_has("at once");
}

#[test]
fn memory_counts_over_the_family() {
    let world = world("[limits]\nmax_memory_mb = 64");
    let fill = "head -c 40M /dev/zero > /tmp/a";
    world.sh(&[], &format!("stockade run -- sh -c '{fill}; sleep 0.2'")).ok();
    let both = format!("{fill}; stockade run -- sh -c '{fill}; sleep 30'");
    world.sh(&[], &both).output().code(124).stderr_has("max_memory_mb");
}

#[test]
fn the_end_reaches_every_generation_at_once_and_their_denials_come_back() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']");
    world.write(
        "far.sh",
        "trap 'touch told; exit' TERM; curl -s http://a.test/; touch up; while :; do sleep 0.02; done",
    );
    // It outlasts its grace unless its own child is told first.
    world.write(
        "near.sh",
        "trap : TERM; stockade run -- sh far.sh & until [ -e told ]; do sleep 0.02; done; touch saw",
    );
    let script = "stockade run -- sh near.sh & until [ -e up ]; do sleep 0.02; done";
    world.sh(&[], script).output().code(123).stderr_has("a.test");
    assert!(world.exists("saw"));
}

#[test]
fn a_denial_ends_a_child_of_a_strict_run_and_nobody_is_asked_for_one() {
    let (world, fetch) = (World::new(), "stockade run -- sh -c 'curl -s http://a.test/; echo on'; echo $?");
    world.manifest("[capabilities]\nfs_write = ['work']");
    world.sh(&["--strict", "--host", "a.test"], fetch).ok().stdout_is("123\n");
    world.sh(&["--ask"], fetch).output().stdout_has("on\n0\n").stderr_lacks("waits for you");
}

#[test]
fn a_child_runs_no_command_for_a_key_and_takes_no_limit_that_cannot_be_kept() {
    let world = World::new();
    let (count, route) = (world.path("../count"), "name = 'm'\napi = 'openai'\nurl = 'https://llm.test/v1'");
    world.manifest(format!(
        "agent.nested = 'mounts'\ncapabilities.fs_write = ['work']
         [[models]]\n{route}\nkey = ['command:echo ran >> {count}', 'env:PROVIDER_KEY']"
    ));
    world.write("cost.toml", "limits.max_cost_usd = 1");
    let script = "for flags in '' '--config cost.toml' '--exec id'; do stockade run --inherit $flags -- true; echo $?; done";
    let output = world.sh(&[], script).env("PROVIDER_KEY", KEY).ok().stdout_is("0\n125\n125\n");
    output.stderr_has("has no price").stderr_has("an exec list cannot be enforced");
    assert_eq!(world.read(&count), "ran\n");
}
