//! Each event points at the model turn that led to it, and `show` tells the story.

use serde_json::json;

use crate::support::{PYTHON, Server, World};

/// Twice asks the model, and runs the command of its tool call as agents do: quoted inside a script.
const AGENT: &str = r#"
import json, os, shlex, subprocess, urllib.request
subprocess.run(["true"])
for turn in (1, 2):
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "Content-Type": "application/json"}
    body = json.dumps({"model": "m", "max_tokens": 50, "messages": []}).encode()
    reply = json.load(urllib.request.urlopen(urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)))
    if turn == 1:
        subprocess.run(["uname"])
        subprocess.run(["sh", "-c", "eval " + shlex.quote(reply["content"][0]["input"]["command"]) + " < /dev/null"])
open("last", "w")
"#;

fn run_with(command: &str) -> World {
    let call = json!({"type": "tool_use", "id": "toolu_7", "name": "Bash", "input": {"command": command}});
    let usage = json!({"input_tokens": 100, "output_tokens": 20});
    let provider = Server::http(&json!({"type": "message", "content": [call], "usage": usage}).to_string());
    let world = World::new();
    world.manifest(format!(
        "[capabilities]\nfs_write = ['work']\n[policy]\non_denial = 'warn'\n\
         [[models]]\nname = 'main'\napi = 'anthropic'\nurl = 'http://127.0.0.1:{}'\nprice = {{ input = 3, output = 15 }}\n",
        provider.port
    ));
    world.run(&[], &[PYTHON, "-c", AGENT]).ok().stderr_has("(turn 1)");
    world
}

#[test]
fn events_carry_their_turn_and_an_exec_its_tool_call() {
    let world = run_with("echo 'a b' > made; echo > /etc/passwd");
    let events = world.events();
    let of = |kind: &str, end: &str| {
        let event = events.iter().find(|e| e["kind"] == kind && e["target"].as_str().unwrap().ends_with(end));
        let event = event.unwrap_or_else(|| panic!("no {kind} of {end} in {events:#?}"));
        (event["turn"].as_u64().unwrap(), event["call"].as_str())
    };
    assert_eq!(of("exec", "/true"), (0, None));
    assert_eq!(of("exec", "/uname"), (1, None));
    assert_eq!(of("exec", "sh"), (1, Some("toolu_7")));
    assert_eq!(of("call", "Bash"), (1, Some("toolu_7")));
    assert_eq!([of("write", "/made").0, of("write", "/passwd").0, of("write", "/last").0], [1, 1, 2]);

    let story = world.stockade(&["show", "last"]).ok().stdout;
    let turn = story.split("\n\n").find(|part| part.starts_with("Turn 1: m by main")).expect(&story);
    let lines: Vec<_> =
        turn.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[0], "asked Bash: echo 'a b' > made; echo > /etc/passwd");
    assert!(lines[1].starts_with("ran uname, "), "{turn}");
    assert_eq!(lines[2], format!("wrote {}", world.path("made")));
    assert_eq!(lines[3..], ["refused write /etc/passwd", "cost 100 tokens in, 20 out, $0.0006"]);
}

#[test]
fn a_tool_call_is_recorded_as_one_short_line_without_personal_data_or_escapes() {
    let world =
        run_with("echo > /etc/passwd; : ada.lovelace@analytical-engines.org \x1b[2J\n: the rest of a file");
    let shown =
        world.stockade(&["show", "last"]).ok().stdout_has("Bash: echo > /etc/passwd").stdout_lacks("\x1b");
    for text in [shown.stdout, json!(world.events()).to_string()] {
        assert!(!text.contains("ada.lovelace") && !text.contains("the rest of a file"), "{text}");
    }
}

#[test]
fn the_projects_files_are_not_crowded_out_by_an_agents_own() {
    let world = run_with("for n in $(seq 50); do : > ~/own$n; done; : > made; echo > /etc/passwd");
    let (shown, made) = (world.stockade(&["show", "last"]).ok(), world.path("made"));
    shown.stdout_has(&format!("wrote    {made}, ")).stdout_has(&format!("Files written\n  {made}\n"));
}
