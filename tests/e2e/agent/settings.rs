//! `[agent] settings`, and what the last run left in the files that they go into.

use serde_json::json;

use crate::support::World;

fn world() -> World {
    let world = World::new();
    world.manifest(
        r#"
        capabilities.fs_write = ["${PWD}"]
        agent.home = "persistent"
        [agent.settings."~/.tool/a.json"]
        ours = { run = "${STOCKADE_GOAL}", list = [1, 2.5, true] }
        folders."${PWD}" = true
        [agent.settings."~/.tool/b.toml"]
        ours = { run = "${STOCKADE_GOAL}", list = [{ a = 1 }] }
        "#,
    );
    world
}

#[test]
fn the_agents_own_keys_and_comments_last() {
    let world = world();
    let script = r#"echo '{"theirs": 1, "ours": {"run": 0, "theirs": 2}, "folders": 3}' > ~/.tool/a.json
                    printf '# mine\nmodel = "x"\nours = { run = 0, theirs = 2 }\n' > ~/.tool/b.toml"#;
    world.sh(&[], script).ok();
    let goal = "a \"quoted\"\n\\ ${HOME} ''' goal";
    let ours = json!({ "run": goal, "theirs": 2, "list": [1, 2.5, true] });
    assert_eq!(
        world.sh(&["--goal", goal], "cat ~/.tool/a.json").ok().json(),
        json!({ "theirs": 1, "ours": ours, "folders": { &world.workspace: true } })
    );
    let toml = world.sh(&["--goal", goal], "cat ~/.tool/b.toml").ok().stdout_has("# mine\nmodel = \"x\"\n");
    let toml: toml_edit::DocumentMut = toml.stdout.parse().unwrap();
    assert_eq!(toml["ours"]["run"].as_str(), Some(goal));
    assert_eq!(toml["ours"]["theirs"].as_integer(), Some(2));
    assert_eq!(toml["ours"]["list"][0]["a"].as_integer(), Some(1));
}

#[test]
fn a_file_that_is_in_order_is_not_written_again() {
    let world = world();
    let stamps = || world.sh(&[], "stat -c '%i %y' ~/.tool/*").ok().stdout;
    assert_eq!(stamps(), stamps());
}

#[test]
fn a_broken_file_is_put_aside_and_a_huge_one_is_named() {
    let world = world();
    world
        .sh(&[], "echo '{ half' > ~/.tool/a.json; head -c 99999 /dev/zero | tr '\\0' [ > ~/.tool/b.toml")
        .ok();
    let script = "grep -l ours ~/.tool/* | wc -l; cat ~/.tool/a.json.broken; truncate -s 1G ~/.tool/a.json";
    world.sh(&[], script).ok().stdout_is("2\n{ half\n");
    world.sh(&[], "true").output().code(125).stderr_has("a.json").stderr_has("larger than 16 MiB");
}

#[test]
fn g9_a_link_or_a_pipe_in_the_home_brings_nothing_in() {
    let world = world();
    let text = r#"{"secret": "of the host"}"#;
    let secret = world.write("../outside/a.json", text);
    for plant in [
        format!("ln -sf {secret} ~/.tool/a.json"),
        format!("rm -r ~/.tool; ln -s {} ~/.tool", world.outside),
        "rm ~/.tool/a.json; mkfifo ~/.tool/a.json".to_owned(),
    ] {
        world.sh(&[], &plant).ok();
        world.sh(&[], "cat ~/.tool/*").ok().stdout_has("ours").stdout_lacks("secret");
        assert_eq!(world.read(&secret), text);
    }
    world.sh(&["--read", &secret], &format!("cp {secret} ~/.tool/a.json")).ok();
    world.sh(&[], "cat ~/.tool/a.json").ok().stdout_has("ours").stdout_has("secret");
}

#[test]
fn settings_are_never_written_through_a_grant() {
    let world = world();
    let folder = world.mkdir("../home/.tool");
    world.sh(&["--write", &folder], "true").output().code(125).stderr_has("settings cannot write this");
    assert_eq!(world.list(&folder), [""; 0]);
}
