//! The exec list: what it refuses, and that common tools work when they are listed alone.

use crate::support::{PYTHON, World, which};
use crate::toolchains::{node_project, rust_project};

const ID: &str = "/usr/bin/id";

fn world_listing(programs: &[&str]) -> World {
    let world = World::new();
    list(&world, programs);
    world
}

fn list(world: &World, programs: &[&str]) {
    world.manifest(format!(
        "[capabilities]\nfs_write = ['work']\nexec = {programs:?}\n[policy]\non_denial = 'warn'"
    ));
}

/// Python that runs `setup`, tries to start `program`, and prints the error's name if it cannot.
fn attempt(setup: &str, program: &str) -> String {
    format!(
        "import errno, os, shutil\n\
         try:\n    {setup}\n    os.execve({program}, {{}})\n\
         except OSError as error:\n    print(errno.errorcode[error.errno])"
    )
}

fn loader() -> &'static str {
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" }
}

#[test]
fn an_unlisted_program_does_not_start_by_any_way() {
    let world = World::new();
    world.executable("scripts/unlisted", "#!/bin/sh\necho uid=script\n");
    world.symlink(ID, "link");
    let ways = [
        attempt("pass", &format!("'{ID}', ['id']")),
        attempt("pass", "'link', ['python3']"),
        attempt("pass", &format!("'{}', ['ld.so', '{ID}']", loader())),
        attempt("pass", &format!("os.open('{ID}', os.O_RDONLY), ['id']")),
        attempt("pass", "'scripts/unlisted', ['script']"),
        attempt(&format!("shutil.copy('{ID}', 'copy')"), "'copy', ['id']"),
        attempt(
            &format!("copy = shutil.copy('{ID}', os.getenv('TMPDIR', '/tmp') + '/python3')"),
            "copy, ['id']",
        ),
    ];
    for way in &ways {
        world.manifest("[capabilities]\nfs_write = ['work']");
        world.run(&[], &[PYTHON, "-c", way]).ok().stdout_has("uid=");
        list(&world, &[]);
        world.run(&[], &[PYTHON, "-c", way]).ok().stdout_is("EPERM\n");
        assert!(!world.targets("exec", "deny").is_empty(), "{way}");
    }
}

#[test]
fn a_program_in_memory_does_not_start() {
    let world = World::new();
    let way =
        attempt(&format!("fd = os.memfd_create('x'); os.write(fd, open('{ID}', 'rb').read())"), "fd, ['id']");
    world.run(&[], &[PYTHON, "-c", &way]).ok().stdout_has("uid=");
    list(&world, &[]);
    let output = world.run(&[], &[PYTHON, "-c", &way]).ok();
    assert!(matches!(output.stdout.trim(), "EPERM" | "ENOSYS"), "{output}");
}

#[test]
fn a_script_in_a_listed_folder_cannot_name_an_unlisted_interpreter() {
    let world = world_listing(&["work/scripts"]);
    world.executable("scripts/show", "#!/bin/cat\n");
    let way = attempt("pass", "'scripts/show', ['show']");
    world.run(&[], &[PYTHON, "-c", &way]).ok().stdout_is("EPERM\n");
    world.run(&["--exec", "cat"], &[PYTHON, "-c", &way]).ok().stdout_is("#!/bin/cat\n");
}

#[test]
fn the_command_and_its_interpreters_are_always_listed() {
    let world = world_listing(&[]);
    world.executable("job", "#!/usr/bin/env bash\necho started; id\n");
    let output = world.run(&[], &["./job"]).output().code(126).stdout_is("started\n");
    output.stderr_has("Operation not permitted").stderr_has("--exec");
    world.run(&["--exec", "id"], &["./job"]).ok().stdout_has("uid=");
}

#[test]
fn a_program_that_does_not_exist_is_still_not_found() {
    let world = world_listing(&[]);
    world.sh(&[], "no-such-program").output().code(127);
    assert_eq!(world.denials(), [""; 0]);
}

/// Runs `script`, in which nothing but `tool` and its helpers may start.
#[track_caller]
fn works_alone(world: &World, tool: &str, script: &str, expected: &str) {
    list(world, &[tool]);
    world.sh(&[], script).ok().stdout_has(expected);
    assert_eq!(world.denials(), [""; 0]);
    for other in ["cat", "ls", "id", "curl"] {
        let subject = format!("exec:{}", which(other));
        world.stockade(&["could", "--config", "../box.toml", &subject]).output().code(1);
    }
}

#[test]
fn git_works_alone() {
    let world = World::new();
    world.write(&format!("{}/.gitconfig", world.home), "[user]\nname = A\nemail = a@example.test\n");
    let script = "git init -q a && cd a && echo x >x && git add x && git commit -qm first && git gc -q \
                  && git clone -q --no-local . ../b && git -C ../b log --format=%s";
    works_alone(&world, "git", script, "first");
}

#[test]
fn cargo_works_alone() {
    let world = World::new();
    rust_project(&world);
    works_alone(&world, "cargo", "cargo test --offline --lib", "1 passed");
    world.run(&[], &["cargo", "test", "--offline", "--doc"]).ok().stdout_has("1 passed");
}

#[test]
fn npm_works_alone() {
    let world = World::new();
    node_project(&world);
    works_alone(&world, "npm", "npm ci --offline --no-audit && npm test", "sum is 5");
}

#[test]
fn make_works_alone_and_with_a_compiler() {
    let world = World::new();
    world.write("Makefile", "say:\n\t@echo made > note; read word < note; echo $$word\n");
    works_alone(&world, "make", "make say", "made");
    world.write("out/answer.c", "int main(void) { return 42; }\n");
    list(&world, &["make", "cc", "work/out"]);
    world.sh(&[], "make out/answer && out/answer").output().code(42);
}

#[test]
fn python_works_alone() {
    let world = World::new();
    let code = "import subprocess, sys; subprocess.run([sys.executable, \"-c\", \"print(6 * 7)\"])";
    works_alone(&world, "python3", &format!("python3 -c '{code}'"), "42");
}

#[test]
fn audit_shows_the_helpers() {
    let world = world_listing(&["git"]);
    let audit = world.stockade(&["audit", "--config", "../box.toml"]).ok();
    audit.stdout_has("git-core").stdout_has("helper of git");
}

#[test]
fn an_interpreter_that_only_the_host_has_is_named_with_its_fix() {
    let world = World::new();
    let shell = world.executable("../outside/shell", std::fs::read("/bin/sh").unwrap());
    world.executable("script", format!("#!{shell}\necho ran\n"));
    world.sh(&[], "./script").output().code(127).stderr_has(&format!("--read {shell}"));
    assert_eq!(world.denials(), [format!("exec:{shell}")]);
    world.sh(&["--read", &shell], "./script").ok().stdout_is("ran\n");
}
