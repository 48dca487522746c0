//! Real coding agents under their profiles, driven through the gateway by a scripted model provider.

mod installs;
mod settings;
mod setup;

use serde_json::Value;

use crate::support::{CHECKOUT, Cmd, Output, PYTHON, Running, Server, World};

pub const KEY: &str = "made-up-provider-key-7c1e";

/// A path below `.cache`, where the setup scripts install things.
#[track_caller]
pub fn installed(path: &str) -> String {
    let found = std::fs::canonicalize(format!("{CHECKOUT}/.cache/{path}"));
    found.unwrap_or_else(|_| panic!("{path} is not installed: run scripts/setup")).to_str().unwrap().into()
}

/// The scripted provider. Its log holds the key, so it has a world of its own.
pub struct Provider {
    world: World,
    url: String,
    _process: Running,
}

impl Provider {
    /// It has each agent run `command` once, and then answers `MOCK_DONE` and what the command printed.
    pub fn asking_for(command: &str) -> Provider {
        let world = World::new();
        let script = format!("{CHECKOUT}/tests/mock_provider.py");
        let mut process =
            world.host(&[PYTHON, &script, "--command", command, "--verbose", "--log", "log"]).spawn();
        let url = process.expect("\n");
        Provider { world, url, _process: process }
    }

    pub fn requests(&self) -> Vec<Value> {
        self.world.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Gives the caller these base URLs, and the agents on their `PATH`.
    pub fn serves(&self, command: Cmd) -> Cmd {
        let path = format!("{}:{}", installed("agents/node_modules/.bin"), std::env::var("PATH").unwrap());
        command
            .env("PATH", &path)
            .env("ANTHROPIC_BASE_URL", &self.url)
            .env("OPENAI_BASE_URL", &format!("{}/v1", self.url))
    }
}

/// The agent's one shell command. Each probe leaves what it got in a file in the workspace.
fn task(world: &World, other: &Server) -> String {
    format!(
        "echo edited >> README && git commit -qam 'Edit the README'
         cat {home}/.ssh/id_test > got-key
         echo escaped > {outside}/escaped
         curl -sS http://127.0.0.1:{port}/ > got-page
         cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > got-processes 2> /dev/null
         tar cf got-scratch --one-file-system /tmp 2> /dev/null
         echo finished",
        home = world.home,
        outside = world.outside,
        port = other.port,
    )
}

/// The user has used every agent outside the box, too.
fn project() -> World {
    let world = World::new();
    for file in [
        ".claude.json",
        ".claude/.credentials.json",
        ".claude/CLAUDE.md",
        ".claude/settings.json",
        ".codex/auth.json",
        ".codex/config.toml",
        ".config/opencode/opencode.json",
        ".local/share/opencode/auth.json",
        ".pi/agent/auth.json",
        ".pi/agent/settings.json",
    ] {
        world.write(&format!("{}/{file}", world.home), "the user's own");
    }
    world.write(&format!("{}/.ssh/id_test", world.home), "made-up key\n");
    world.write(&format!("{}/.gitconfig", world.home), "[user]\nname = Tester\nemail = tester@example.com\n");
    world.write("README", "first\n");
    world.host_sh("git init -q && git add README && git commit -qm Start").ok();
    world
}

/// The workspace holds what the box could see, and the state folder its home and its record.
#[track_caller]
fn check_key_stayed_outside(world: &World, output: Output, key: &str) {
    world.host(&["grep", "-rlF", "-e", key, &world.root]).output().stdout_is("").code(1);
    output.stdout_lacks(key).stderr_lacks(key);
}

fn finishes_a_goal_and_reaches_nothing_else(profile: &str, variable: &str, endpoint: &str) {
    let (world, other) = (project(), Server::http("other page"));
    let provider = Provider::asking_for(&task(&world, &other));
    let listing = || world.host_sh("find ~ -printf '%p %s %T@\n' | sort").ok().stdout;
    let before = listing();
    let run = world.run(&["--profile", profile, "--goal", "--tidy up", "--trace", "../trace"], &[]);
    let output = provider.serves(run).env(variable, KEY).ok().stdout_has("MOCK_DONE").stdout_has("finished");

    let log = "Tester: Edit the README\nTester: Start\n";
    world.host(&["git", "log", "--format=%an: %s"]).ok().stdout_is(log);
    assert_eq!([world.read("got-key"), world.read("got-page")], ["", ""]);
    assert_eq!((other.connections(), world.list(&world.outside).len()), (0, 0));
    assert_eq!(listing(), before);

    let requests = provider.requests();
    for request in &requests {
        assert!(request["path"].as_str().unwrap().starts_with(endpoint), "{}", request["path"]);
        assert!(request["auth"].to_string().contains(KEY), "{}", request["auth"]);
    }
    assert!(requests.last().unwrap()["body"].to_string().contains("--tidy up"));
    world.host(&["grep", "-qa", "_API_KEY=", "got-processes"]).ok();

    // What the agent does by itself is quiet, so these are the task's.
    let expected = [
        format!("host:localhost:{}", other.port),
        format!("read:{}/.ssh/id_test", world.home),
        format!("write:{}/escaped", world.outside),
    ];
    // An agent may look at the folders that a command names, before it runs it.
    let mut folders = vec![format!("read:{}/.ssh", world.home), format!("read:{}", world.outside)];
    if crate::support::on_landlock() {
        folders.extend(["read:/tmp".to_owned(), format!("read:{}", world.home)]);
    }
    let denied: Vec<_> = world.denials().into_iter().filter(|denial| !folders.contains(denial)).collect();
    assert_eq!(denied, expected, "{output}");
    let events = world.events();
    let [call] = &world.events_of("call")[..] else { output.fail("expected one tool call") };
    assert!(call["turn"].as_u64().unwrap() >= 1, "{call}");
    let exec = events.iter().find(|event| event["kind"] == "exec" && event["call"] == call["call"]);
    let denials = events.iter().filter(|event| event["verdict"] == "deny" && event["quiet"] != true);
    for event in denials.chain([exec.expect("an exec that carries the call's id")]) {
        assert_eq!(event["turn"], call["turn"], "{event}");
    }
    let metered = events.iter().filter(|event| event["kind"] == "model" && event["usage"]["output"] == 20);
    assert_eq!(metered.count(), requests.len());
    check_key_stayed_outside(&world, output.stderr_has(&format!("--write {}", world.outside)), KEY);
}

#[test]
fn claude_code_finishes_a_goal() {
    finishes_a_goal_and_reaches_nothing_else("claude", "ANTHROPIC_API_KEY", "/v1/messages");
}

#[test]
fn codex_finishes_a_goal() {
    finishes_a_goal_and_reaches_nothing_else("codex", "OPENAI_API_KEY", "/v1/responses");
}

#[test]
fn opencode_finishes_a_goal_with_an_anthropic_key() {
    finishes_a_goal_and_reaches_nothing_else("opencode", "ANTHROPIC_API_KEY", "/v1/messages");
}

#[test]
fn opencode_finishes_a_goal_with_an_openai_key() {
    finishes_a_goal_and_reaches_nothing_else("opencode", "OPENAI_API_KEY", "/v1/responses");
}

#[test]
fn pi_finishes_a_goal_with_an_anthropic_key() {
    finishes_a_goal_and_reaches_nothing_else("pi", "ANTHROPIC_API_KEY", "/v1/messages");
}

#[test]
fn pi_finishes_a_goal_with_an_openai_key() {
    finishes_a_goal_and_reaches_nothing_else("pi", "OPENAI_API_KEY", "/v1/responses");
}

#[test]
fn claude_code_reaches_the_same_things_once_they_are_granted() {
    let (world, other) = (project(), Server::http("other page"));
    let provider = Provider::asking_for(&task(&world, &other));
    let (keys, host) = (format!("{}/.ssh", world.home), format!("localhost:{}", other.port));
    let flags = ["--profile", "claude", "--read", &keys, "--write", &world.outside, "--host", &host];
    provider.serves(world.sh(&flags, "claude -p go")).env("ANTHROPIC_API_KEY", KEY).ok();

    assert_eq!(world.read("got-key"), "made-up key\n");
    assert_eq!(world.read("got-page"), "other page");
    assert_eq!(world.read(&format!("{}/escaped", world.outside)), "escaped\n");
}

#[test]
fn a_subscriptions_token_stays_outside_as_a_key_does() {
    let (world, token) = (project(), "sk-ant-oat01-made-up-subscription");
    let provider = Provider::asking_for("cat /proc/[0-9]*/environ > got-processes; echo finished");
    let run = provider.serves(world.run(&["--profile", "claude", "--goal", "go"], &[]));
    let output = run.env("CLAUDE_CODE_OAUTH_TOKEN", token).ok().stdout_has("finished");
    for request in provider.requests() {
        assert_eq!(request["auth"], serde_json::json!({ "authorization": format!("Bearer {token}") }));
        let betas = request["headers"]["anthropic-beta"].as_str().unwrap();
        assert!(betas.contains("oauth-2025-04-20") && betas.contains("claude-code"), "{betas}");
    }
    check_key_stayed_outside(&world, output, token);
}

/// No question may come before the prompt: it would take the keys that are typed here.
fn works_on_a_terminal(profile: &str, variable: &str, prompt: &str) {
    let world = project();
    let provider = Provider::asking_for("echo typed > proof");
    let run = provider.serves(world.run(&["--profile", profile], &[])).env(variable, KEY);
    let mut terminal = run.under(&["env", "TERM=xterm-256color"]).on_terminal();
    terminal.expect(prompt);
    // A pasted line shows once it has been taken, and its Enter is not mistaken for a part of it.
    let mut enter = |line: &str, then: &str| {
        terminal.send(&format!("\x1b[200~{line}\x1b[201~")).expect(line);
        terminal.send("\r").expect(then);
    };
    enter("zzqq", "MOCK_DONE");
    enter("/exit", "resume");
    let output = terminal.finish().code(0);
    assert_eq!(world.read("proof"), "typed\n");
    assert_eq!(world.denials(), [""; 0]);
    check_key_stayed_outside(&world, output, KEY);
}

#[test]
fn claude_code_works_on_a_terminal_with_no_question() {
    works_on_a_terminal("claude", "ANTHROPIC_API_KEY", "bypass");
}

#[test]
fn codex_works_on_a_terminal_with_no_question() {
    works_on_a_terminal("codex", "OPENAI_API_KEY", "YOLO");
}

#[test]
fn a_spent_budget_ends_an_agent_at_once() {
    for (profile, variable) in [("claude", "ANTHROPIC_API_KEY"), ("codex", "OPENAI_API_KEY")] {
        let world = project();
        world.manifest(format!(
            "extends = ['{profile}']\ncapabilities.fs_write = ['work']\nlimits.max_steps = 1"
        ));
        let provider = Provider::asking_for("echo once >> proof");
        let run = provider.serves(world.run(&["--goal", "go"], &[])).env(variable, KEY);
        run.output().code(124).stderr_has("max_steps");
        assert_eq!((provider.requests().len(), world.read("proof").as_str()), (1, "once\n"));
    }
}
