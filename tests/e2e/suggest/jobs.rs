//! Real jobs run under a loose manifest, and then from a clean start under the suggestion with `--strict`.

use std::os::fd::OwnedFd;
use std::process::Command;

use super::{NONE, list, tighten};
use crate::support::*;
use crate::toolchains::{node_project, rust_project};

const LOOSE: &str = "[capabilities]\nfs_read = ['/etc', '/usr']\nfs_write = ['work', 'outside', '~/notes']\n\
                     network = ['*', '*.test:9418']\npublish = [PORT]\n";

/// `again` prepares the second run. Returns that run's output.
#[track_caller]
fn round_trip(world: &World, more: &str, command: &[&str], again: &str) -> Output {
    let port = Server::http("").port.to_string();
    world.manifest(LOOSE.replace("PORT", &port) + more);
    world.run(&["--trace", "../trace.jsonl"], command).ok();
    tighten(world, &[]);
    let text = world.read("../tight.toml");
    assert!(["*", "#", "outside", "notes"].iter().all(|unused| !text.contains(unused)), "{text}");
    assert_eq!(list(world, "publish"), NONE);
    assert!(
        list(world, "fs_read").iter().all(|entry| entry == "work" || entry.starts_with("/etc/")),
        "{text}"
    );
    world.host_sh(again).ok();
    world.stockade(&[&["run", "--strict", "--config", "../tight.toml", "--"], command].concat()).ok()
}

#[test]
fn cargo_build() {
    let world = World::new();
    rust_project(&world);
    let again = "rm -r target && echo 'fn main() {}' > src/main.rs";
    round_trip(&world, "", &["cargo", "build", "--offline"], again);
    assert!(world.exists("target/debug/app"));
    assert_eq!([list(&world, "fs_write"), list(&world, "exec")], [["work"], ["cargo"]]);
    assert_eq!(list(&world, "network"), NONE);
}

#[test]
fn npm_test() {
    let world = World::new();
    node_project(&world);
    let command = ["sh", "-c", "npm ci --offline --no-audit && npm test --offline"];
    round_trip(&world, "", &command, "rm -r node_modules").stdout_has("sum is 5");
    assert_eq!([list(&world, "fs_write"), list(&world, "exec")], [["work"], ["npm"]]);
}

#[test]
fn pytest_in_a_venv() {
    let world = World::new();
    let install = format!(
        "{PYTHON} -m venv --without-pip .venv && cp -r {CHECKOUT}/.cache/pytest/* .venv/lib/python*/site-packages"
    );
    world.host_sh(&install).ok();
    let script =
        format!("#!{}/.venv/bin/python\nimport pytest\nexit(pytest.console_main())\n", world.workspace);
    world.executable(".venv/bin/pytest", script);
    world.write("tests/test_one.py", "def test(tmp_path):\n    (tmp_path / 'x').write_text('x')\n");
    round_trip(&world, "", &[".venv/bin/pytest"], "cp tests/test_one.py tests/test_two.py")
        .stdout_has("2 passed");
    assert_eq!([list(&world, "fs_write"), list(&world, "exec")], [["work"], ["./work/.venv/bin/pytest"]]);
}

#[test]
fn make_with_gcc() {
    let world = World::new();
    world.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n");
    world
        .write("Makefile", "test: build/hello\n\tbuild/hello\nbuild/%: %.c\n\tmkdir build\n\tgcc $< -o $@\n");
    round_trip(&world, "", &["make", "-s"], "rm -r build").stdout_is("hello\n");
    assert_eq!(list(&world, "fs_write"), ["work"]);
    assert_eq!(list(&world, "exec"), ["./work/build", "cc", "make", "mkdir"]);
}

#[test]
fn git_clone_and_commit() {
    const COMMIT: &str = "git -c user.name=Test -c user.email=test@example.test commit -q --allow-empty -m";
    let world = World::new();
    let served = world.mkdir("../served");
    world.host_sh(&format!("git init -q app && cd app && {COMMIT} first")).cwd(&served).ok();
    let server = Server::tcp("127.0.0.1:0", move |stream| {
        let (input, output) = (OwnedFd::from(stream.try_clone()?), OwnedFd::from(stream));
        let mut daemon = Command::new(which("git"));
        daemon.args(["daemon", "--inetd", "--export-all", &format!("--base-path={served}")]).env_clear();
        daemon.stdin(input).stdout(output).status().map(drop)
    });
    let pin = format!("[network]\nresolve = {{ 'git.test' = '127.0.0.1:{}' }}", server.port);
    let script =
        format!("git clone -q git://git.test/app && cd app && {COMMIT} second && git log --format=%s");
    round_trip(&world, &pin, &["sh", "-c", &script], "rm -rf app").stdout_is("second\nfirst\n");
    assert_eq!([list(&world, "fs_write"), list(&world, "exec")], [["work"], ["git"]]);
    assert_eq!(list(&world, "network"), ["git.test:9418"]);
}
