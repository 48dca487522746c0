//! What the agents' profiles choose, seen without the agents.

use super::{KEY, Provider};
use crate::support::World;

const AGENTS: [&str; 4] = ["claude", "codex", "opencode", "pi"];

#[test]
fn with_no_key_the_message_names_the_choices() {
    let world = World::new();
    let both = "ANTHROPIC_API_KEY or OPENAI_API_KEY";
    for (name, keys) in AGENTS.into_iter().zip(["CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", both, both]) {
        let output = world.run(&["--profile", name], &[]).env("ANTHROPIC_API_KEY", "").output();
        output.code(125).stderr_has(keys).stderr_has(&format!("`{name}-login`"));
        world.stockade(&["audit", "--profile", name]).ok();
    }
}

#[test]
fn a_login_lasts_in_a_home_that_no_other_profile_sees() {
    let world = World::new();
    for (name, host) in AGENTS.into_iter().zip(["claude.ai", "chatgpt.com", "chatgpt.com", "claude.ai"]) {
        let (login, host) = (format!("{name}-login"), format!("host:{host}:443"));
        let sh = |profile: &str, script| {
            world.sh(&["--profile", profile], script).env("ANTHROPIC_API_KEY", KEY).env("OPENAI_API_KEY", KEY)
        };
        sh(&login, "env; echo made-up > ~/login").ok().stdout_lacks("_API_KEY").stdout_lacks("_BASE_URL");
        sh(&login, "cat ~/login").ok().stdout_is("made-up\n");
        sh(name, "test ! -e ~/login").ok();
        world.stockade(&["could", "--profile", &login, &host]).ok();
        world.stockade(&["could", "--profile", name, &host]).output().code(1);
        let manifest = world.write("../login.toml", format!("extends = ['{login}']"));
        world.stockade(&["run", "--config", &manifest, "--", "env"]).ok().stdout_lacks("_API_KEY");
    }
}

#[test]
fn a_goal_chooses_the_command_unless_the_user_gave_one() {
    let world = World::new();
    let folder =
        world.executable("../outside/claude", "#!/bin/sh\nprintf '[%s]' \"$@\"").replace("/claude", "");
    let run = |flags: &[&str], command: &[&str]| {
        world
            .run(flags, command)
            .env("PATH", &format!("{folder}:/usr/bin:/bin"))
            .env("ANTHROPIC_API_KEY", KEY)
            .ok()
    };
    run(&["--profile", "claude"], &[]).stdout_is("[]").stderr_is("");
    run(&["--profile", "claude", "--goal", "a b"], &[]).stdout_is("[--print][--][a b]");
    run(&["--profile", "claude", "--goal", "a b"], &["claude", "mine"]).stdout_is("[mine]");
    world.manifest("extends = ['claude']\nagent.command = ['claude', 'do ${STOCKADE_GOAL}']");
    run(&["--goal", "it"], &[]).stdout_is("[do it]").stderr_has("this folder is not granted");
}

#[test]
fn a_manifest_keeps_its_name_and_routes_under_the_flag() {
    let world = World::new();
    let provider = Provider::asking_for("true");
    world.manifest(format!(
        "agent.name = 'mine'\n[[models]]\nname = 'own'\napi = 'anthropic'\nurl = '{}'\nkey = 'env:OWN_KEY'",
        provider.url
    ));
    let script = r#"echo $STOCKADE_AGENT; curl -s $ANTHROPIC_BASE_URL/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" \
        --json '{"model": "m", "max_tokens": 9, "messages": []}'"#;
    let run = world.sh(&["--profile", "claude"], script).env("OWN_KEY", KEY);
    run.ok().stdout_has("mine\n").stdout_has("MOCK_TEXT");
    assert_eq!(provider.requests()[0]["auth"]["x-api-key"], KEY);
}
