//! `--trace FILE`, and how `--strict` ends a run.

use serde_json::Value;

use crate::support::{PYTHON, World, own_mounts, wait_until};

fn failing_world() -> World {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']\n");
    world.write("../outside/secret", "secret\n");
    world
}

fn lines(world: &World, file: &str) -> Vec<Value> {
    world.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_trace_is_the_record_and_jq_finds_each_kind_of_denial() {
    let world = failing_world();
    let script =
        "cat ../outside/secret; mkdir ../outside/new; id; getent hosts no.test; unshare -U true; true";
    let listed = ["cat", "mkdir", "getent", "unshare"].map(|program| ["--exec", program]).concat();
    world.sh(&[&["--trace", "t.jsonl"], &listed[..]].concat(), script).output().code(123);
    assert_eq!(world.read("t.jsonl"), world.stockade(&["trace", "last"]).ok().stdout);
    let filter = r#"select(.verdict == "deny" and .quiet != true and .reason and .fix) | "\(.kind) \(.syscall) \(.program)""#;
    let denied = world.host(&["jq", "-r", filter, "t.jsonl"]).ok();
    for row in ["read openat /usr/bin/cat", "write mkdir", "exec execve", "host connect", "syscall unshare"] {
        assert!(denied.stdout.contains(row), "no {row} in {denied}");
    }
}

#[test]
fn a_process_is_not_taken_for_a_dead_one_whose_number_it_has_outside() {
    let program = r#"
import os, sys
for line in sys.stdin:
    if not (child := os.fork()):
        os._exit(os.path.exists("marked"))
    os.wait()
    print(child, flush=True)"#;
    // The counter belongs to the new PID namespace. The first turn lets the supervisor start its threads.
    let driver = r#"
import pathlib, subprocess, sys
counter = pathlib.Path("/proc/sys/kernel/ns_last_pid")
run = subprocess.Popen(sys.argv[1:], stdin=-1, stdout=-1, bufsize=0)
for turn in range(4):
    if turn: counter.write_text("500")
    run.stdin.write(b"\n")
    print(int(run.stdout.readline()))
    assert not turn or int(counter.read_text()) == 501
run.stdin.close()
sys.exit(run.wait())"#;
    let world = failing_world();
    let outer = ["unshare", "-Urpf", "--mount-proc", PYTHON, "-c", driver];
    let run = world.run(&["--trace", "t.jsonl"], &[PYTHON, "-c", program]).under(&outer).ok();
    let marked = lines(&world, "t.jsonl").into_iter().filter(|line| line["target"] == world.path("marked"));
    assert_eq!(marked.map(|line| format!("{}\n", line["pid"])).collect::<String>(), run.stdout);
}

#[test]
fn a_trace_changes_no_exit_status() {
    let world = failing_world();
    let unseen = "cat ../outside/secret; mkdir ../outside/new; true";
    world.sh(&[], unseen).ok().stderr_lacks("denied");
    world.sh(&["--trace", "t.jsonl"], unseen).ok().stderr_has("outside/secret");
    world.sh(&["--trace", "t.jsonl"], "echo > ../outside/new; true").output().code(123);
    world.sh(&["--trace", "t.jsonl"], "grep -r needle . ; test $? = 1 && cp -r . /tmp/copy").ok();

    world.manifest("[policy]\nobserve = 'off'\n[capabilities]\nfs_write = ['work']\n");
    world
        .sh(&["--trace", "t.jsonl"], "echo > ../outside/new; unshare -U true; true")
        .ok()
        .stderr_has("outside/new");
}

#[test]
fn a_failed_run_points_at_the_trace() {
    let world = failing_world();
    world.run(&[], &["cat", "../outside/secret"]).output().code(1).stderr_has("--trace");
    world.run(&["--quiet"], &["false"]).output().code(1).stderr_is("");
    world.run(&["--trace", "t.jsonl"], &["false"]).output().code(1).stderr_is("");
}

#[test]
fn the_trace_is_live() {
    let world = failing_world();
    let target = world.write("early", "");
    let mut run = world.sh(&["--trace", "t.jsonl"], "cat early; echo waiting; read line").spawn();
    run.expect("waiting");
    wait_until("the read is in the trace", || {
        world.read("t.jsonl").contains(&format!("\"target\":\"{target}\""))
    });
    run.send("\n");
    run.finish().code(0);
}

#[test]
fn no_event_is_dropped_under_load() {
    let world = failing_world();
    let script = "import os, threading
def work(name):
    for number in range(1500): os.path.exists(f'/tmp/mark-{name}-{number}')
parent = os.fork()
threads = [threading.Thread(target=work, args=[f'{bool(parent)}{name}']) for name in range(4)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
if parent: os.wait()";
    world.run(&["--trace", "t.jsonl"], &[PYTHON, "-c", script]).ok();
    let events = lines(&world, "t.jsonl");
    let marks = events.iter().filter_map(|event| event["target"].as_str()?.strip_prefix("/tmp/mark-"));
    assert_eq!(marks.collect::<std::collections::BTreeSet<_>>().len(), 12_000);
}

#[test]
fn the_program_can_neither_read_nor_alter_the_trace() {
    let world = failing_world();
    world.mkdir("logs");
    let script =
        "cat logs/t; echo x > logs/t; echo x >> logs/t; truncate -s 0 logs/t; rm -f logs/t; mv logs/t u
        ln logs/t v && echo x > v; mv logs old; echo y > w; mv w logs/t; echo z > logs/beside";
    world.sh(&["--trace", "logs/t"], script).output().code(123).stdout_is("");
    assert_eq!(world.read("logs/t"), world.stockade(&["trace", "last"]).ok().stdout);
    assert_eq!(world.read("logs/beside"), "z\n");
    world.sh(&[], "echo x > logs/t && mv logs old").ok();
}

#[test]
fn g9_the_trace_is_not_written_through_what_a_program_left() {
    let world = failing_world();
    world.write("notes", "kept\n");
    let plant =
        "ln -s ../outside/secret out; ln -s ../outside folder; ln -s notes in; ln notes hard; mkfifo pipe";
    world.sh(&[], plant).ok();
    for file in ["out", "folder/secret", "in", "pipe"] {
        world.run(&["--trace", file], &["touch", "ran"]).output().code(125).stderr_has("hint:");
    }
    assert!(!world.exists("ran"));
    world.run(&["--trace", "hard"], &["true"]).ok();
    assert_eq!([world.read("notes"), world.read("../outside/secret")], ["kept\n", "secret\n"]);
}

#[test]
fn a_trace_replaces_neither_the_manifest_nor_a_file_of_gits() {
    let world = failing_world();
    world.host_sh("git init -q").ok();
    for file in ["../box.toml", ".git/config"] {
        let before = world.read(file);
        world.run(&["--trace", file], &["true"]).output().code(125).stderr_has("would replace");
        assert_eq!(world.read(file), before);
    }
}

#[test]
fn git_ignores_a_trace_in_the_workspace() {
    let world = failing_world();
    world.host_sh("git init -q").ok();
    world.sh(&["--trace", "t.jsonl"], "git add -A; git clean -fd; git status --porcelain").ok().stdout_is("");
    world
        .sh(&["--trace", "t.jsonl"], "rm t.jsonl")
        .output()
        .code(1)
        .stderr_has("outside the granted folders");
}

#[test]
fn a_trace_can_share_a_file_with_the_programs_output() {
    let world = World::new();
    world.host_sh("$STOCKADE run --trace /dev/stdout -- echo hello > ../outside/both").ok();
    let text = world.read("../outside/both");
    assert_eq!(
        Vec::from_iter(text.lines().filter(|line| serde_json::from_str::<Value>(line).is_err())),
        ["hello"]
    );
}

#[test]
fn asking_whether_a_file_is_writable_is_a_write_that_fails_no_run() {
    let world = failing_world();
    let script = "test -w . -a -w /dev/null && ! test -w ../outside/secret";
    world.sh(&["--strict", "--read", "../outside"], script).ok();
    assert!(world.targets("write", "allow").contains(&world.workspace));
    assert_eq!(world.targets("write", "deny"), [format!("{}/secret", world.outside)]);
}

#[test]
fn a_trace_can_go_down_a_pipe() {
    let script = "$STOCKADE run --trace >(jq -r 'select(.kind == \"exit\") | .status') -- true; wait $!";
    let world = World::new();
    world.write("script", script);
    world.host_sh("bash script").ok().stdout_is("0\n");
}

#[test]
fn a_full_disk_stops_the_run() {
    let world = failing_world();
    world.mkdir("../small");
    let flood = "for i in $(seq 20000); do test -e /tmp/$i; done; touch finished";
    let run = world.sh(&["--trace", "../small/t"], flood);
    let output = own_mounts(run, "mount -t tmpfs -o size=64k small ../small").output();
    output.code(125).stderr_has("cannot write the trace").stderr_has("No space left");
    assert!(!world.exists("finished"));
    assert_eq!(world.events_of("exit")[0]["ending"], "error");
}

#[test]
fn strict_ends_the_run_before_the_denied_call_returns() {
    let world = failing_world();
    for (attempt, subject) in [
        ("open('../outside/secret')", "outside/secret"),
        ("os.mkdir('../outside/new')", "outside/new"),
        ("os.execv('/usr/bin/id', ['id'])", "/usr/bin/id"),
        ("socket.gethostbyname('no.test')", "no.test"),
        ("urllib.request.urlopen('http://no.test')", "no.test"),
        ("os.chroot('/tmp')", "chroot"),
    ] {
        let script = format!(
            "import os, socket, urllib.request\nos.write(1, b'before')\ntry: {attempt}\nexcept OSError: os.write(1, b' after')"
        );
        let run = |flags: &[&str]| {
            world.run(&[&["--exec", "true"], flags].concat(), &[PYTHON, "-c", &script]).output()
        };
        run(&["--strict"]).code(123).stdout_is("before").stderr_has(subject);
        assert_eq!(world.events_of("exit")[0]["ending"], "denied");
        run(&[]).stdout_is("before after");
    }
}

#[test]
fn abort_in_the_manifest_is_strict_and_quiet_lets_a_denial_pass() {
    let world = failing_world();
    let script = "cat ../outside/secret; echo after";
    let manifest = "[capabilities]\nfs_write = ['work']\n[policy]\non_denial = 'abort'\n";
    world.manifest(manifest);
    world.sh(&[], script).output().code(123).stdout_is("");
    world.manifest(format!("{manifest}quiet = ['read:outside/*']\n"));
    world.sh(&[], script).ok().stdout_is("after\n");
}
