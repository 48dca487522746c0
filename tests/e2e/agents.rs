//! Named agents: what `agent set` stores, and that `reset` reaches one agent's homes and nothing else.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Cmd, PYTHON, World};

const FIXTURE: &str = include_str!("fixtures/agent-v1.toml");

fn agent(world: &World, words: &[&str]) -> Cmd {
    world.stockade(&[&["agent"], words].concat())
}

fn sh(world: &World, name: &str, script: &str) -> Cmd {
    world.stockade(&["run", "--agent", name, "--", "sh", "-c", script])
}

fn file(world: &World, name: &str) -> String {
    format!("{}/stockade/agents/{name}.toml", world.config)
}

#[test]
fn an_agent_runs_the_same_from_any_folder() {
    let world = World::new();
    world.executable("bin/go.sh", format!("#!/bin/sh\ncat {}/notes; echo \"$1 $MODE\"\n", world.outside));
    world.write("../outside/notes", "noted\n");
    let flags = ["--write", ".", "--read", "../outside", "--env", "MODE=${literal}", "--timeout", "60"];
    let set = [&["set", "coder"], &flags[..], &["--", "bin/go.sh", "${STOCKADE_GOAL}"]].concat();
    agent(&world, &set)
        .ok()
        .stdout_has("made agent coder")
        .stdout_has(&format!("added \"{}\"", world.outside));
    let mode = |path: &str| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&file(&world, "coder")), mode(&format!("{}/stockade/agents", world.config))),
        (0o600, 0o700)
    );

    // The manifest of the folder is not looked at.
    let elsewhere = world.mkdir("../elsewhere");
    world.write("../elsewhere/stockade.toml", "not a manifest");
    let there = |words: &[&str]| world.stockade(words).cwd(&elsewhere);
    there(&["run", "--agent", "coder", "--goal", "mend it"]).ok().stdout_is("noted\nmend it ${literal}\n");
    there(&["could", "--agent", "coder", &format!("write:{}/x", world.workspace)])
        .ok()
        .stdout_has("coder.toml");
    there(&["could", "--agent", "coder", "write:./x"]).output().code(1);
    there(&["audit", "--agent", "coder"]).ok().stdout_has(&world.outside);
    assert_eq!(world.events_of("start")[0]["agent"], "coder");
}

#[test]
fn format_1_is_still_written_and_read() {
    let world = World::new();
    let set = "set coder --profile rust --read /usr/share --host git.example --exec git --env LOG=debug \
               --publish 3000 --memory-mb 512 --backend native -- echo ${STOCKADE_GOAL}";
    agent(&world, &set.split(' ').collect::<Vec<_>>()).ok();
    assert_eq!(world.read(&file(&world, "coder")), FIXTURE);
    agent(&world, &["show", "coder"]).ok().stdout_is(FIXTURE);
    let shown = agent(&world, &["show", "coder", "--json"]).ok().json();
    assert_eq!((&shown["text"], &shown["command"]), (&json!(FIXTURE), &json!(["echo", "${STOCKADE_GOAL}"])));

    world.write(&file(&world, "coder"), FIXTURE.replace("format 1", "format 2"));
    sh(&world, "coder", "true").output().code(125).stderr_has("format 2");
    agent(&world, &["set", "coder", "--host", "a.example"]).output().code(2).stderr_has("format 2");
}

#[test]
fn set_adds_to_a_file_that_was_edited_by_hand() {
    let world = World::new();
    let edited = "# Mine.\n[capabilities]\nnetwork = [\n    \"a.example\", # the first\n]\n\n\
                  [limits]\n# Slow.\nmax_wall_sec = 5 # seconds\n";
    let real = world.write("../outside/dotfiles.toml", edited);
    world.mkdir("../config/stockade/agents");
    world.symlink(&real, &file(&world, "a"));
    let set = ["set", "a", "--host", "a.example", "--host", "b.example", "--timeout", "9", "--json"];
    let changes = json!(["added \"b.example\" to network", "set max_wall_sec to 9"]);
    assert_eq!(agent(&world, &set).ok().json()["changes"], changes);
    let expected = edited.replace("first\n", "first\n    \"b.example\",\n").replace("= 5", "= 9");
    assert_eq!(world.read(&real), format!("# stockade agent, format 1\n{expected}"));
    agent(&world, &set[..8]).ok().stdout_has("changed nothing");
    sh(&world, "a", "echo $STOCKADE_AGENT").ok().stdout_is("a\n");
}

#[test]
fn what_is_wrong_is_not_stored() {
    let world = World::new();
    agent(&world, &["set", "a", "--", "true"]).ok();
    let before = world.read(&file(&world, "a"));
    for (flags, said) in [
        (&["--host", "not a host"][..], "--host"),
        (&["--profile", "rsut"], "did you mean `rust`"),
        (&["--backend", "docker"], "there is no backend `docker`"),
        (&["--image", "x"], "cannot enforce `image`"),
        (&["--write", "~"], "real home"),
        (&["--", "sh", "-c", "echo ${A:-b}"], "$${"),
    ] {
        for name in ["a", "new"] {
            agent(&world, &[&["set", name, "--exec", "git"], flags].concat())
                .output()
                .code(2)
                .stderr_has(said);
        }
    }
    for name in ["../x", "..", "", "a b", &"x".repeat(65)] {
        for verb in ["set", "show", "reset", "remove"] {
            agent(&world, &[verb, name]).output().code(2).stderr_has("cannot be an agent's name");
        }
    }
    assert_eq!(world.read(&file(&world, "a")), before);
    assert_eq!(world.list("../config/stockade/agents"), ["a.toml"]);
    sh(&world, "new", "true").output().code(125).stderr_has("there is no agent `new`");
    world
        .stockade(&["run", "--agent", "a", "--config", "x.toml"])
        .output()
        .code(125)
        .stderr_has("cannot be used with");
}

#[test]
fn sets_at_the_same_time_lose_nothing() {
    let world = World::new();
    let hosts: Vec<_> = (0..6).map(|number| format!("h{number}.example")).collect();
    let running: Vec<_> =
        hosts.iter().map(|host| agent(&world, &["set", "a", "--host", host]).spawn()).collect();
    running.into_iter().for_each(|set| drop(set.finish().code(0)));
    assert_eq!(world.read(&file(&world, "a")).matches(".example").count(), hosts.len());
}

#[test]
fn reset_empties_every_home_of_one_agent_and_no_other() {
    let world = World::new();
    let manifest = world.manifest("[agent]\nname = 'a'\nhome = 'persistent'");
    for name in ["a", "a-1", "a.b"] {
        agent(&world, &["set", name]).ok();
    }
    // What an agent calls itself does not move its homes either.
    world.write(&file(&world, "b"), world.read(&manifest));
    let count = "echo >> ~/runs; wc -l < ~/runs";
    let others =
        || [world.sh(&[], count), sh(&world, "a-1", count), sh(&world, "a.b", count), sh(&world, "b", count)];
    let own = || [sh(&world, "a", count), sh(&world, "a", count).cwd(&world.outside)];
    for runs in ["1\n", "2\n"] {
        own().into_iter().chain(others()).for_each(|run| drop(run.ok().stdout_is(runs)));
    }
    assert_eq!(agent(&world, &["reset", "a", "--json"]).ok().json()["homes_removed"], 2);
    own().into_iter().for_each(|run| drop(run.ok().stdout_is("1\n")));
    others().into_iter().for_each(|run| drop(run.ok().stdout_is("3\n")));
}

#[test]
fn g9_reset_follows_no_link_and_copes_with_closed_and_deep_folders() {
    let world = World::new();
    let kept = world.write("../outside/kept", "kept");
    std::fs::set_permissions(&world.outside, PermissionsExt::from_mode(0o750)).unwrap();
    agent(&world, &["set", "a"]).ok();
    let script = format!(
        "import os\nos.chdir(os.environ['HOME'])\nos.makedirs('1/2/3')\nos.mkfifo('pipe')\n\
         for at in ['', '1/', '1/2/3/']: os.symlink('{}', at + 'folder'); os.symlink('{kept}', at + 'file')\n\
         for at, mode in [('1/2/3', 0), ('1/2', 0o500), ('1', 0o100)]: os.chmod(at, mode)\n\
         for _ in range(300): os.mkdir('d' * 30); os.chdir('d' * 30)\n\
         os.chmod(os.environ['HOME'], 0)",
        world.outside
    );
    let text = world.read(&file(&world, "a")) + "[policy]\nobserve = 'off'\n";
    world.write(&file(&world, "a"), text);
    world.stockade(&["run", "--agent", "a", "--", PYTHON, "-c", &script]).ok();
    let few_files = ["prlimit", "--nofile=32"];
    agent(&world, &["reset", "a"]).under(&few_files).ok().stdout_is("emptied 1 home of agent a\n");
    assert_eq!(world.list("../state/stockade/homes/v1/agents"), [""; 0]);
    assert_eq!(world.read(&kept), "kept");
    assert_eq!(std::fs::metadata(&world.outside).unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn a_running_agent_keeps_its_home() {
    let world = World::new();
    for name in ["a", "b"] {
        agent(&world, &["set", name]).ok();
    }
    let mut running = sh(&world, "a", "echo kept > ~/x; echo ready; read _; cat ~/x").spawn();
    running.expect("ready");
    for verb in ["reset", "remove"] {
        agent(&world, &[verb, "a"]).output().code(2).stderr_has("stockade stop");
        agent(&world, &[verb, "b"]).ok();
    }
    running.send("\n");
    running.finish().code(0).stdout_has("kept");
}

#[test]
fn a_broken_agent_is_listed_and_can_be_removed() {
    let world = World::new();
    assert_eq!(agent(&world, &["list", "--json"]).ok().json(), json!([]));
    for name in ["b", "a"] {
        agent(&world, &["set", name, "--", "true"]).ok();
        world.stockade(&["run", "--agent", name]).ok();
    }
    world.write(&file(&world, "a"), "[agent");
    agent(&world, &["list"]).ok().stdout_has("cannot be used").stdout_has("true");
    let list = agent(&world, &["list", "--json"]).ok().json();
    assert!(
        list[0]["problem"].is_string() && list[1]["problem"].is_null() && list[1]["name"] == "b",
        "{list}"
    );
    agent(&world, &["remove", "a"]).ok().stdout_has("1 home");
    assert_eq!(world.list("../config/stockade/agents"), ["b.toml"]);
    assert_eq!(world.list("../state/stockade/homes/v1/agents"), ["b"]);

    std::fs::remove_file(file(&world, "b")).unwrap();
    agent(&world, &["remove", "b"]).ok().stdout_has("1 home");
    agent(&world, &["remove", "b"]).output().code(2).stderr_has("there is no agent");
}

#[test]
fn a_value_that_looks_like_a_key_is_warned_of_and_not_printed() {
    let world = World::new();
    let flags = ["--env", "SERVICE=sk-made-up-0123456789", "--env", "LOG=debug"];
    for command in [agent(&world, &[&["set", "a"], &flags[..]].concat()), world.run(&flags, &["true"])] {
        let output = command.ok().stderr_has("--env SERVICE looks like a key").stderr_lacks("LOG");
        output.stderr_lacks("made-up").stdout_lacks("made-up");
    }
}

#[test]
fn an_agent_that_runs_elsewhere_is_made_with_a_home_that_it_can_have() {
    let world = World::new();
    for backend in ["kubernetes", "openshell"] {
        world.stockade(&["agent", "set", backend, "--backend", backend, "--image", "a:1", "--", "true"]).ok();
        world.stockade(&["agent", "show", backend]).ok().stdout_has("home = \"ephemeral\"");
    }
}
