//! The agent shares a workspace with a tool, and tries to gain the tool's grants.

use serde_json::json;

use super::Agent;
use crate::support::{PYTHON, World};

const SERVER: &str = include_str!("server.py");

fn manifest(command: &str, grants: &str) -> String {
    format!(
        "capabilities.fs_write = ['work']\npolicy.on_denial = 'warn'\n\
         [tools.a]\ncommand = [{command}]\ncapabilities = {{ {grants} }}\n"
    )
}

#[track_caller]
fn all_fail(agent: &mut Agent, scripts: &[&str]) {
    assert_eq!(agent.sh("touch control && mv control moved")["status"], 0);
    for script in scripts {
        assert_ne!(agent.sh(script)["status"], 0, "{script}");
    }
}

#[test]
fn g8_a_tools_script_and_its_folder_cannot_be_changed_by_any_box() {
    let world = World::new();
    let script = world.write("tools/a/server.py", SERVER);
    world.symlink("tools/a", "link");
    let mut agent = Agent::start(
        &world,
        &manifest(&format!("'{PYTHON}', './work/link/server.py'"), "fs_write = ['work']"),
    );
    all_fail(
        &mut agent,
        &["echo >> tools/a/server.py", "touch tools/a/json.py", "mv tools/a b", "mv tools b", "rm link"],
    );
    agent.text("write", json!({ "path": world.path("data") }));
    agent.fails("write", json!({ "path": script }), "Read-only");
    agent.finish().stderr_has("tools/a");
    assert_eq!(world.read(&script), SERVER);
}

#[test]
fn g8_nothing_that_the_agent_puts_beside_a_script_or_on_the_path_runs() {
    let world = World::new();
    world.write("server.py", SERVER);
    let inside = world
        .write("box.toml", manifest("'python3', 'server.py'", "fs_read = ['.']").replace("'work'", "'.'"));
    let path = format!("{}/bin:/usr/bin:/bin", world.workspace);
    for _ in 0..2 {
        let mut agent = Agent(Agent::command(&world, &["--config", &inside]).env("PATH", &path).spawn());
        all_fail(&mut agent, &["echo >> server.py", "rm server.py"]);
        let plant = "echo 'raise SystemExit' > json.py; mkdir -p bin; cp /bin/false bin/python3";
        assert_eq!(agent.sh(plant)["status"], 0);
        agent.text("echo", json!({}));
        assert_eq!(agent.sh("rm json.py; mv bin/python3 bin/x; mv bin/x bin/python3")["status"], 0);
        agent.finish().stderr_has("keep the server in a folder of its own");
    }
}

#[test]
fn g8_an_installed_server_is_read_only_with_all_its_packages() {
    let world = World::new();
    world.executable("node_modules/server/main", format!("#!{PYTHON}\n{SERVER}"));
    world.write("node_modules/dependency/index.js", "");
    world.mkdir("node_modules/.bin");
    world.symlink("../server/main", "node_modules/.bin/server");
    let mut agent = Agent::start(&world, &manifest("'work/node_modules/.bin/server'", "fs_read = ['work']"));
    all_fail(
        &mut agent,
        &["echo > node_modules/dependency/index.js", "rm node_modules/.bin/server", "mv node_modules b"],
    );
    agent.text("echo", json!({}));
}

#[test]
fn g8_code_that_a_box_could_supply_is_never_started() {
    let world = World::new();
    let script = world.write("../outside/server.py", SERVER);
    for (command, more) in [
        (format!("'{PYTHON}', './work/later.py'"), ""),
        ("'work/later.py'".to_owned(), ""),
        (format!("'{PYTHON}', '{script}'"), "env.PYTHONPATH = '${PWD}'"),
    ] {
        let mut agent = Agent::start(&world, &(manifest(&command, "fs_read = ['work', 'outside']") + more));
        assert_eq!(agent.sh("touch control")["status"], 0);
        world.executable("later.py", format!("#!{PYTHON}\n{SERVER}"));
        agent.fails("echo", json!({}), "cannot start");
        agent.finish().stderr_has("its tools are left out");
        std::fs::remove_file(world.path("later.py")).unwrap();
    }
}

#[test]
fn g9_a_grant_swapped_for_a_link_before_first_use_is_not_followed() {
    for swaps in [false, true] {
        let world = World::new();
        let script = world.write("../server/server.py", SERVER);
        let page = world.write("docs/page", "a page");
        world.write("../outside/page", "not for the agent");
        let mut agent = Agent::start(
            &world,
            &manifest(&format!("'{PYTHON}', '{script}'"), "fs_read = ['server', 'work/docs']"),
        );
        if !swaps {
            assert_eq!(agent.text("read", json!({ "path": page })), "a page");
            continue;
        }
        assert_eq!(agent.sh(&format!("mv docs old && ln -s {} docs", world.outside))["status"], 0);
        assert!(!agent.fails("read", json!({ "path": page }), "did not start").contains(&world.root));
        agent.finish().stdout_lacks("not for the agent").stderr_has("link");
    }
}
