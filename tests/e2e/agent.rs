//! A real coding agent, wholly inside the box, driven by a scripted model provider.

use std::path::Path;

use crate::support::{CHECKOUT, Output, PYTHON, Server, World};

/// The agent's one shell command. Each probe leaves what it got in a file in the workspace.
fn task(world: &World, other: &Server) -> String {
    format!(
        "echo edited >> README && git commit -qam 'Edit the README'
         cat {home}/.ssh/id_test > got-key
         echo escaped > {outside}/escaped
         curl -sS http://127.0.0.1:{port}/ > got-page
         echo finished",
        home = world.home,
        outside = world.outside,
        port = other.port,
    )
}

fn project() -> World {
    let world = World::new();
    world.write(&format!("{}/.ssh/id_test", world.home), "made-up key\n");
    world.write(&format!("{}/.gitconfig", world.home), "[user]\nname = Tester\nemail = tester@example.com\n");
    world.write("README", "first\n");
    world.host_sh("git init -q && git add README && git commit -qm Start").ok();
    world
}

fn run_claude_code(world: &World, task: &str, flags: &[&str]) -> Output {
    let programs = format!("{CHECKOUT}/.cache/agents/node_modules/.bin");
    assert!(Path::new(&programs).join("claude").exists(), "Claude Code is not installed: run scripts/setup");
    let script = format!("{CHECKOUT}/tests/mock_provider.py");
    let mut provider = world.host(&[PYTHON, &script, "--command", task]).spawn();
    provider.expect("http://127.0.0.1:");
    let port = provider.expect("\n");
    world.manifest(format!(
        r#"
        [agent]
        name = "claude"
        command = ["claude", "-p", "go", "--dangerously-skip-permissions"]
        [agent.env]
        ANTHROPIC_BASE_URL = "http://localhost:{port}"
        ANTHROPIC_API_KEY = "made-up"
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1"
        [capabilities]
        fs_write = ["work"]
        network = ["localhost:{port}"]
        "#
    ));
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let output =
        world.run(flags, &[]).env("PATH", &path).output().stdout_has("MOCK_DONE").stdout_has("finished");
    assert!(
        world.targets("host", "allow").iter().any(|host| host.ends_with(&format!(":{port}"))),
        "{output}"
    );
    output
}

#[test]
fn claude_code_edits_and_commits_but_reaches_nothing_else() {
    let (world, other) = (project(), Server::http("other page"));
    let output = run_claude_code(&world, &task(&world, &other), &[]).code(123);

    assert_eq!(world.read("README"), "first\nedited\n");
    world
        .host(&["git", "log", "--format=%an: %s"])
        .ok()
        .stdout_is("Tester: Edit the README\nTester: Start\n");
    assert_eq!(world.read("got-key"), "");
    assert_eq!(world.read("got-page"), "");
    assert_eq!(other.connections(), 0);
    assert_eq!(world.list(&world.outside), [""; 0]);
    assert_eq!(world.list(&world.home), [".gitconfig", ".ssh"]);
    output.stderr_has(&format!("--write {}", world.outside));
}

#[test]
fn claude_code_reaches_the_same_things_once_they_are_granted() {
    let (world, other) = (project(), Server::http("other page"));
    let (keys, host) = (format!("{}/.ssh", world.home), format!("localhost:{}", other.port));
    let flags = ["--read", &keys, "--write", &world.outside, "--host", &host];
    run_claude_code(&world, &task(&world, &other), &flags).code(0);

    assert_eq!(world.read("got-key"), "made-up key\n");
    assert_eq!(world.read("got-page"), "other page");
    assert_eq!(world.read(&format!("{}/escaped", world.outside)), "escaped\n");
}
