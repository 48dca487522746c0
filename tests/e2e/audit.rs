//! `audit`: its warnings, the check against a ceiling, and the examples for CI.

mod egress;

use std::path::Path;

use serde_json::Value;
use stockade_host::{Purpose, locate, survey};
use stockade_policy::{Caller, Chosen, Found, Place, Policy, Rules, Subject, Verdict};

use crate::support::{CHECKOUT, Cmd, STOCKADE, World};

/// Each finding as `KIND SUBJECT LINE`, with the world's folder left out.
fn findings(world: &World, rows: &Value) -> Vec<String> {
    let finding = |row: &Value| {
        assert!(row["reason"].as_str().is_some_and(|reason| !reason.is_empty()), "{row}");
        let what = row["subject"].as_str().or(row["key"].as_str()).unwrap().replace(&world.root, "");
        row["risk"].as_str().map_or(what.clone(), |kind| format!("{kind} {what} {}", row["line"]))
    };
    rows.as_array().unwrap().iter().map(finding).collect()
}

fn audit(world: &World, manifest: &str, flags: &[&str]) -> Cmd {
    let manifest = world.manifest(manifest);
    world.stockade(&[&["audit", "--config", &manifest], flags].concat())
}

fn risks(world: &World, manifest: &str) -> Vec<String> {
    let path = format!("{}/bin:/usr/bin:/bin", world.outside);
    let audit =
        audit(world, manifest, &["--json"]).env("PATH", &path).env("XDG_RUNTIME_DIR", &world.path("../run"));
    findings(world, &audit.ok().json()["risks"])
}

/// Both texts are the body of `[capabilities]`.
#[track_caller]
fn escapes(world: &World, manifest: &str, ceiling: &str, flags: &[&str]) -> Vec<String> {
    let ceiling = world.write("../ceiling.toml", format!("[capabilities]\n{ceiling}"));
    let flags = [&["--json", "--within", &ceiling], flags].concat();
    let output = audit(world, &format!("[capabilities]\n{manifest}"), &flags).output();
    let answer = output.json();
    let escapes = findings(world, &answer["escapes"]);
    assert_eq!(answer["within"], escapes.is_empty());
    output.code(i32::from(!escapes.is_empty()));
    escapes
}

const NONE: [&str; 0] = [];

#[test]
fn each_risky_grant_is_named_with_its_line() {
    let world = World::new();
    world.host(&["git", "init", "-q"]).ok();
    world.write("../run/podman/podman.sock", "");
    world.write("../home/.aws/credentials", "made up");
    world.symlink(".aws", "../home/cloud");
    world.symlink(&world.mkdir("../dotfiles"), "../home/.oh-my-zsh");
    for (grant, expected) in [
        ("sockets = ['outside/docker.sock']", "control_socket socket:/outside/docker.sock"),
        ("sockets = ['run/bus']", "control_socket socket:/run/bus"),
        ("fs_read = ['run']", "control_socket read:/run/podman/podman.sock"),
        ("network = ['localhost:2375']", "control_socket host:localhost:2375"),
        ("fs_read = ['~/.ssh/id_ed25519']", "credentials read:/home/.ssh/id_ed25519"),
        ("fs_read = ['~/cloud']", "credentials read:/home/.aws"),
        ("fs_read = ['~']", "credentials read:/home/.ssh"),
        ("fs_read = ['~']\nfs_hide = ['~/.ssh']", "credentials read:/home/.aws"),
        ("fs_write = ['outside/bin']", "path_folder write:/outside/bin"),
        ("fs_write = ['outside']", "path_folder write:/outside/bin"),
        ("fs_write = ['~/.bashrc']", "start_up_file write:/home/.bashrc"),
        ("fs_write = ['dotfiles']", "start_up_file write:/dotfiles"),
        ("fs_write = ['/etc/cron.d']", "system_folder write:/etc/cron.d"),
        ("network = ['*']", "any_host capabilities.network"),
        ("fs_write = ['work', 'work/.git/hooks']", "lifted_guard write:/work/.git/hooks"),
        ("fs_write = ['work', 'work/.git/config']", "lifted_guard write:/work/.git/config"),
        ("fs_write = ['box.toml']", "lifted_guard write:/box.toml"),
    ] {
        assert_eq!(risks(&world, &format!("[capabilities]\n{grant}")), [format!("{expected} 2")], "{grant}");
    }
    let agent =
        "\u{feff}[agent]\r\nnested = 'userns'\r\npass_env = [\r\n'CI',\r\n'GH_TOKEN',\r\n'KEYBOARD']\r\n";
    assert_eq!(risks(&world, agent), ["nested agent.nested 2", "passed_key agent.pass_env 5"]);
    audit(&world, agent, &[]).ok().stdout_has("box.toml:5)\n      GH_TOKEN looks like a key");
}

#[test]
fn everyday_grants_are_no_risk() {
    let world = World::new();
    world.host(&["git", "init", "-q"]).ok();
    world.write("../home/.aws/credentials", "made up");
    for grants in [
        "fs_write = ['work', 'work/.git/objects']\nnetwork = ['*.docs.example']",
        "fs_read = ['~', 'outside']\nfs_hide = ['~/.ssh', '~/.aws']",
        "fs_write = ['outside']\nfs_read = ['outside/bin']",
    ] {
        assert_eq!(risks(&world, &format!("[capabilities]\n{grants}")), NONE, "{grants}");
    }
}

#[test]
fn paths_are_compared_with_links_inner_grants_and_hidden_parts() {
    let world = World::new();
    world.write("config/.env", "");
    world.symlink(&world.outside, "link");
    let check = |manifest, ceiling| escapes(&world, manifest, ceiling, &[]);
    let work = "fs_write = ['work']";
    assert_eq!(check("fs_read = ['work']\nfs_write = ['work/out']", work), NONE);
    assert_eq!(check("fs_read = ['work/link']", work), ["read:/outside"]);
    assert_eq!(check(work, "fs_read = ['work']"), ["write:/work"]);
    assert_eq!(check("fs_read = ['work']", "fs_read = ['work/config']"), ["read:/work/any-file"]);
    assert_eq!(check(work, "fs_write = ['work']\nfs_read = ['work/config']"), ["write:/work/config"]);
    let hiding = "fs_write = ['work']\nfs_hide = ['work/config/.env']";
    assert_eq!(check(work, hiding), ["read:/work/config/.env", "write:/work/config/.env"]);
    assert_eq!(check("fs_write = ['work']\nfs_hide = ['work/config']", hiding), NONE);
    assert_eq!(escapes(&world, work, hiding, &["--hide", "config/.env"]), NONE);
    assert_eq!(escapes(&world, work, work, &["--read", &world.outside]), ["read:/outside"]);
}

#[test]
fn what_this_machine_lacks_is_judged_all_the_same() {
    let world = World::new();
    let check = |manifest, ceiling| escapes(&world, manifest, ceiling, &[]);
    assert_eq!(check("fs_read = ['~/.ssh']", ""), ["read:/home/.ssh"]);
    assert_eq!(
        check("fs_read = ['work']", "fs_read = ['work']\nfs_hide = ['work/.env']"),
        ["read:/work/.env"]
    );
    assert_eq!(check("exec = ['no-such-tool']", "exec = []"), ["exec:no-such-tool"]);
    assert_eq!(escapes(&world, "", "", &["--", "../outside/agent"]), ["read:/outside/agent"]);
    let things =
        "sockets = ['outside/s']\ndevices = ['no-such-device']\npublish = [80]\nexec = ['no-such-tool']";
    assert_eq!(check(things, ""), ["socket:/outside/s", "device:no-such-device", "publish:80"]);
    assert_eq!(check(things, things), NONE);
    audit(&world, &format!("[capabilities]\n{things}"), &[]).ok().stdout_has("a run here would be refused");
}

#[test]
fn a_lifted_guard_escapes_unless_the_ceiling_lifts_it() {
    let world = World::new();
    world.host(&["git", "init", "-q"]).ok();
    let work = "fs_write = ['work']";
    for part in ["hooks", "config", "commondir"] {
        let lifting = format!("fs_write = ['work', 'work/.git/{part}']");
        let expected = [format!("write:/work/.git/{part}")];
        assert_eq!(escapes(&world, &lifting, work, &[]), expected);
        assert_eq!(escapes(&world, &format!("fs_write = ['work/.git/{part}']"), work, &[]), expected);
        assert_eq!(escapes(&world, &lifting, &lifting, &[]), NONE);
        assert_eq!(escapes(&world, work, &lifting, &[]), NONE);
    }
    let all = "fs_write = ['.']";
    assert_eq!(escapes(&world, "fs_write = ['.', 'box.toml']", all, &[]), ["write:/box.toml"]);
    let ceiling = world.path("../ceiling.toml");
    audit(&world, &format!("[capabilities]\n{all}"), &["--within", &ceiling])
        .ok()
        .stderr_has("the box could rewrite its ceiling");
}

#[test]
fn the_exec_list_and_the_command_are_compared() {
    let world = World::new();
    assert_eq!(escapes(&world, "exec = ['cat']", "", &[]), NONE);
    assert_eq!(escapes(&world, "exec = ['cat']", "exec = ['/usr']", &[]), NONE);
    assert_eq!(escapes(&world, "", "exec = ['cat']", &[]), ["exec:/usr/bin/any-file"]);
    assert_eq!(escapes(&world, "exec = ['cat', 'ls']", "exec = ['cat']", &[]), ["exec:/usr/bin/ls"]);
    assert_eq!(
        escapes(&world, "exec = []\n[agent]\ncommand = ['ls']", "exec = []", &[]),
        ["exec:/usr/bin/ls"]
    );
    assert_eq!(escapes(&world, "exec = []", "exec = []", &["--", "ls"]), ["exec:/usr/bin/ls"]);
}

#[test]
fn a_limit_is_blamed_on_the_line_or_the_flag_that_set_it() {
    let world = World::new();
    let ceiling = world.write("../ceiling.toml", "limits.max_wall_sec = 10");
    let check = |flags: &[&str]| {
        audit(&world, "[limits]\nmax_wall_sec = 20", &[&["--within", &ceiling], flags].concat())
            .output()
            .code(1)
    };
    check(&[]).stdout_has("box.toml:2)\n      it is 20, and the ceiling's is 10");
    check(&["--timeout", "30", "--memory-mb", "4096"])
        .stdout_has("limits.max_wall_sec  (--timeout)")
        .stdout_has("limits.max_memory_mb  (--memory-mb)");
}

#[test]
fn could_takes_each_printed_subject_and_agrees() {
    let world = World::new();
    world.mkdir("../outside/it's here");
    let ceiling = world.write("../ceiling.toml", "[capabilities]\nexec = ['cat']");
    let manifest =
        "[capabilities]\nfs_write = [\"outside/it's here\"]\nnetwork = ['*', '[::1]:22']\npublish = [80]";
    let text =
        audit(&world, manifest, &["--within", &ceiling]).output().code(1).stdout_has("box.toml:3)").stdout;
    let lines = text.lines().skip(1).filter(|line| !line.starts_with("   "));
    let subjects: Vec<_> = lines.map(|line| line.split("  (").next().unwrap()).collect();
    assert_eq!(subjects.len(), 6, "{text}");
    for subject in subjects {
        world.host_sh(&format!("$STOCKADE could --config ../box.toml {subject}")).ok();
        world.host_sh(&format!("$STOCKADE could --config ../ceiling.toml {subject}")).output().code(1);
    }
    audit(&world, "", &["--within", "missing.toml"])
        .output()
        .code(2)
        .stdout_is("")
        .stderr_has("missing.toml");
}

/// Whether a run's own rules would let the program at the host's file.
fn reaches(rules: &Rules, caller: &Caller, subject: &Subject) -> bool {
    let (subject, found) = locate(rules, caller, subject.clone());
    let place = rules.view.covering(subject.path().unwrap()).map(|(_, entry)| &entry.place);
    matches!(place, Some(Place::Read | Place::Write))
        && found == Found::InBox
        && rules.decide(&subject, found).verdict == Verdict::Allow
}

#[test]
fn on_a_real_tree_with_links_it_passes_exactly_the_manifests_that_reach_no_more() {
    let world = World::new();
    let folders = ["a", "a/a", "a/b", "a/a/a", "b", "b/a"];
    let files = folders.map(|folder| world.write(&format!("{folder}/file"), ""));
    world.symlink("../b", "a/out");
    world.symlink("../a/a", "b/in");
    let names = [&folders[..], &[".", "a/out", "b/in", "b/in/..", "a/out/a/file", "a/a/file"]].concat();
    let env = [("XDG_STATE_HOME", &world.state), ("XDG_CONFIG_HOME", &world.config)];
    let env = env.map(|(name, value)| (name.into(), value.into())).into();
    let caller = Caller { cwd: world.workspace.clone().into(), home: world.home.clone().into(), env };
    let rules = |name: &str| {
        let policy = Policy::load(Path::new(name), &caller, Chosen::ByUser).unwrap();
        survey(policy, &caller, 1000, 1000, Purpose::Report).unwrap().rules
    };
    let paths = files.iter().cloned().chain(folders.iter().chain(&[""]).map(|folder| world.path(folder)));
    let subjects: Vec<_> =
        paths.flat_map(|path| [Subject::Read(path.clone().into()), Subject::Write(path.into())]).collect();

    let mut passed = 0;
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut side = |most: usize| {
            let lists = [("fs_read", most), ("fs_write", most), ("fs_hide", 1)].map(|(key, most)| {
                let paths = (0..rng.usize(..=most)).map(|_| format!("work/{}", rng.choice(&names).unwrap()));
                format!("{key} = {:?}\n", paths.collect::<Vec<_>>())
            });
            lists.concat()
        };
        let (manifest, ceiling) = (side(1), side(3));
        let escapes = escapes(&world, &manifest, &ceiling, &[]);
        let (inner, outer) = (rules("../box.toml"), rules("../ceiling.toml"));
        let beyond = subjects
            .iter()
            .find(|subject| reaches(&inner, &caller, subject) && !reaches(&outer, &caller, subject));
        // A folder that only the ceiling holds in place is an escape that `decide` has no word for.
        let is_pinned =
            |escape: &String| outer.view.pins.contains(Path::new(&escape.replace("write:", &world.root)));
        let context = format!("seed {seed}: {beyond:?}, {escapes:?}\n{manifest}within\n{ceiling}");
        assert!(
            if beyond.is_some() { !escapes.is_empty() } else { escapes.iter().all(is_pinned) },
            "{context}"
        );
        passed += usize::from(escapes.is_empty());
    }
    assert!((30..120).contains(&passed), "{passed} passed");
}

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{CHECKOUT}/examples/ci/{name}")).unwrap()
}

#[test]
fn the_page_on_ci_shows_the_workflow_as_it_is_kept() {
    let page = std::fs::read_to_string(format!("{CHECKOUT}/docs/ci.md")).unwrap();
    assert!(page.contains(&format!("```yaml\n{}```\n", example("workflow.yml"))));
}

#[test]
fn the_workflows_gate_passes_the_example_and_keeps_the_trace_of_a_denial() {
    let world = World::new();
    world.host(&["git", "init", "-q"]).ok();
    world.write("stockade.toml", example("agent.toml"));
    world.write("../outside/policy/ceiling.toml", example("ceiling.toml"));
    let workflow = example("workflow.yml");
    let step = |start: &str| {
        let line = workflow
            .lines()
            .find_map(|line| line.trim().strip_prefix("run: ").filter(|run| run.starts_with(start)));
        let path = format!("{}:/usr/bin:/bin", Path::new(STOCKADE).parent().unwrap().display());
        world.host_sh(line.unwrap()).env("PATH", &path).env("RUNNER_TEMP", &world.outside).output()
    };
    step("stockade audit").code(0).stdout_has("yes");
    let risks = world.stockade(&["audit", "--json", "--config", "stockade.toml"]).ok().json();
    assert_eq!(findings(&world, &risks["risks"]), NONE);

    world.write("Makefile", "test:\n\techo passed\n");
    step("stockade run").code(0).stdout_has("passed");
    let secret = world.write(".env", "made up");
    world.write("Makefile", "test:\n\tcat .env\n");
    step("stockade run").code(123);
    let trace = world.read("../outside/trace.jsonl");
    let mut events = trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(events.any(|event| event["verdict"] == "deny" && event["target"] == secret.as_str()));

    world.write("stockade.toml", example("agent.toml").replace("git.corp.example", "paste.example"));
    step("stockade audit").code(1).stdout_has("host:paste.example:443");
}
