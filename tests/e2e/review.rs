//! `run --review`: the program works as usual, and the real files stay as they are.

mod everyday;
mod guards;

use std::io::Write;

use crate::support::{Output, PYTHON, Signal, World, is_root, own_mounts, wait_until};

const OPERATIONS: &str = include_str!("review/operations.py");
/// Names, kinds, modes, link targets, change times and contents.
const TREE: &str = "find . -printf '%p %y %m %l %C@\\n' | sort; find . -type f -exec cksum {} + | sort";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Overlay,
    Copy,
}

impl Way {
    const BOTH: [Way; 2] = [Way::Overlay, Way::Copy];

    /// A world whose workspace is held this way.
    fn world(self) -> World {
        let world = World::new();
        if self == Way::Copy {
            host(&world, "mkdir untouched; echo x > untouched/a; ln untouched/a untouched/b");
        }
        world
    }

    /// Runs `script` under review, and requires that it succeeds and leaves the workspace untouched.
    #[track_caller]
    fn review(self, world: &World, flags: &[&str], script: &str) -> Output {
        let before = host(world, TREE);
        let output = world.sh(&[&["--review"], flags].concat(), &format!("set -e; {script}")).ok();
        assert_eq!(host(world, TREE), before, "{output}");
        let way = if self == Way::Overlay { "an overlay" } else { "a copy" };
        output.stderr_has(&format!("holds changes to {} in {way}", world.workspace))
    }
}

#[track_caller]
fn host(world: &World, script: &str) -> String {
    world.host_sh(&format!("set -e; {script}")).ok().stdout
}

#[track_caller]
fn apply(world: &World) {
    world.stockade(&["apply", "last"]).ok();
}

fn operations_agree(way: Way) {
    let seeds = std::env::var("REVIEW_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    let mut folders_renamed = 0;
    for seed in (0..seeds).map(|seed: u32| seed.to_string()) {
        let (direct, world) = (way.world(), way.world());
        let python = |world: &World, verb| world.host(&[PYTHON, "-ISc", OPERATIONS, verb, &seed]).ok().stdout;
        assert_eq!(python(&direct, "fill"), python(&world, "fill"));
        let expected = python(&direct, "change");
        folders_renamed +=
            expected.lines().filter(|l| l.starts_with("rename") && l.ends_with("done")).count();
        let script = format!("{PYTHON} -ISc \"$OPERATIONS\" change {seed}");
        let review = || way.review(&world, &["--env", &format!("OPERATIONS={OPERATIONS}")], &script);

        let before = host(&world, TREE);
        review().stdout_is(&expected);
        world.stockade(&["discard", "last"]).ok();
        assert_eq!(host(&world, TREE), before, "seed {seed}");

        review();
        apply(&world);
        assert_eq!(python(&world, "show"), python(&direct, "show"), "seed {seed}:\n{expected}");
    }
    assert!(folders_renamed > 0);
}

#[test]
fn any_operations_on_an_overlay_then_apply_equal_doing_them_directly() {
    operations_agree(Way::Overlay);
}

#[test]
fn any_operations_on_a_copy_then_apply_equal_doing_them_directly() {
    operations_agree(Way::Copy);
}

#[test]
fn the_summary_and_the_record_say_what_is_held() {
    for (way, layer) in Way::BOTH.into_iter().zip(["review-overlay", "review-copy"]) {
        let world = way.world();
        let output = way.review(&world, &[], "echo a > a; echo b > .envrc; mv a b");
        let events = world.events();
        let run = events[0]["run"].as_str().unwrap();
        let output =
            output.stderr_has(&format!("run {run} holds 2 changes; 1 would later run outside the box"));
        for command in ["diff", "apply", "discard"] {
            assert!(output.stderr.contains(&format!("stockade {command} {run}")), "{output}");
        }
        assert!(events[0]["layers"].as_array().unwrap().contains(&layer.into()));
        let held = &events[events.len() - 2];
        assert!(held["kind"] == "held" && held["target"] == "2" && held["digest"].is_string(), "{held}");
        assert!(events.iter().all(|event| !event["syscall"].to_string().contains("rename")));
        way.review(&world, &[], "true").stderr_has("nothing is held");
        world.sh(&["--review", "--quiet"], "touch c").ok().stderr_is("");
    }
}

#[test]
fn the_summary_counts_as_diff_and_apply_do() {
    let world = World::new();
    host(&world, "git init -q");
    Way::Overlay
        .review(&world, &[], "mkdir d; echo a > d/a; git add d")
        .stderr_has("holds 3 changes, 2 of them to git's own files\n");
    let stat = world.stockade(&["diff", "last", "--stat"]).ok();
    stat.stdout_has(" 1 file changed").stdout_has("2 files of git's own").stdout_lacks("deleted");
    world.stockade(&["apply", "last"]).ok().stderr_has("applied 3 changes");
}

#[test]
fn a_list_that_the_record_does_not_name_is_neither_shown_nor_applied() {
    let world = World::new();
    Way::Overlay.review(&world, &[], "echo a > one");
    let run = world.events()[0]["run"].as_str().unwrap().to_owned();
    let list = format!("{}/stockade/runs/{run}/held/changes.json", world.state);
    let listed = world.read(&list);
    world.write(&list, listed.replace("/one\"", "/two\""));
    for command in ["diff", "apply"] {
        world.stockade(&[command, "last"]).output().code(2).stderr_has("was altered after the run");
    }
    assert_eq!(world.list(&world.workspace), [""; 0]);
    world.write(&list, listed);
    apply(&world);
    assert!(world.exists("one"));
}

#[test]
fn a_single_file_is_held_in_a_copy_and_a_pipe_is_refused() {
    let world = World::new();
    let file = world.write("../outside/notes", "old\n");
    let script = format!("echo new >> {file}; cat {file}");
    world
        .sh(&["--review", "--write", &file], &script)
        .ok()
        .stdout_is("old\nnew\n")
        .stderr_has("a single file");
    assert_eq!(world.read(&file), "old\n");
    apply(&world);
    assert_eq!(world.read(&file), "old\nnew\n");

    host(&world, "mkfifo ../outside/pipe");
    let flags = ["--review", "--write", "../outside/pipe"];
    world.sh(&flags, "true").output().code(125).stderr_has("--review cannot hold");
}

#[test]
fn a_grant_that_holds_the_state_folder_is_copied_without_it() {
    let world = World::new();
    let state = world.mkdir("state");
    let run = world.sh(&["--review"], "ls -A state/stockade; touch new").env("XDG_STATE_HOME", &state);
    run.ok().stdout_is("").stderr_has("it holds stockade's state folder").stderr_has("holds 1 change\n");
    assert!(!world.exists("new"));
    world.stockade(&["apply", "last"]).env("XDG_STATE_HOME", &state).ok();
    assert!(world.exists("new"));
}

#[test]
fn a_mount_inside_the_grant_is_seen_and_left_untouched() {
    let world = World::new();
    world.mkdir("inner");
    let file = world.write("../outside/file", "old\n");
    let run = world.sh(&["--review"], "cat inner/file; echo new > inner/file");
    own_mounts(run, "mount --bind ../outside inner").ok().stdout_is("old\n").stderr_has("is a mount point");
    assert_eq!(world.read(&file), "old\n");
}

#[test]
fn a_state_folder_that_takes_no_overlay_gets_a_copy() {
    let layers = "cd ..; mkdir l u w; mount -t overlay -o userxattr,lowerdir=l,upperdir=u,workdir=w none state; cd work";
    for setup in ["mount -t ramfs none ../state", layers] {
        let world = World::new();
        let output =
            own_mounts(world.sh(&["--review"], "touch new"), setup).output().stderr_has("in a copy, as");
        // Root's box needs an idmapped mount of its copy, which not every kernel gives on these.
        match is_root() && output.status == Some(125) {
            true => output.stderr_has("run stockade as an ordinary user"),
            false => output.code(0).stderr_has("holds 1 change"),
        };
        assert!(!world.exists("new"));
    }
}

#[test]
fn a_copy_that_cannot_fit_stops_the_run() {
    let world = Way::Copy.world();
    world.write("large", vec![1; 2 << 20]);
    let run = own_mounts(world.sh(&["--review"], "touch new"), "mount -t tmpfs -o size=1m none ../state");
    run.output().code(125).stderr_has("that takes 3 MB");
    assert!(!world.exists("new"));
}

#[test]
fn files_of_another_owner_bring_a_copy() {
    let world = World::new();
    if !is_root() {
        world.host_sh("touch a; chown 4321 a").output().code(1);
        // Past the harness, which would swallow `eprintln!`.
        let note = "NOT TESTED as a user, who cannot give files away: --review on another owner's files\n";
        return std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    host(&world, "mkdir d; echo a > d/mine; echo b > d/theirs; chown -R 4321:4321 .");
    Way::Overlay.review(&world, &[], "mv d e; echo new > e/new");
    apply(&world);
    assert_eq!(host(&world, "stat -c %u:%g e e/* | uniq"), "4321:4321\n");
    host(&world, "chown 99:99 e/theirs; chmod 600 e/theirs");
    Way::Copy
        .review(&world, &[], "echo c >> e/mine; ! cat e/theirs")
        .stderr_has("has another owner or group");
}

#[test]
fn a_missing_grant_leaves_nothing_after_discard() {
    let world = World::new();
    let out = format!("{}/new/out", world.outside);
    let run = || world.sh(&["--review", "--write", &out], &format!("echo x > {out}/file")).ok();
    run();
    world.stockade(&["discard", "last"]).ok();
    assert_eq!(world.list(&world.outside), [""; 0]);
    run();
    apply(&world);
    assert_eq!(world.read(&format!("{out}/file")), "x\n");
}

#[test]
fn a_persistent_home_is_not_held_and_the_run_says_so() {
    let world = World::new();
    world.manifest("[agent]\nname = 'a'\nhome = 'persistent'\n[capabilities]\nfs_write = ['work']\n");
    Way::Overlay
        .review(&world, &[], "echo kept > ~/note")
        .stderr_has("does not hold changes to the persistent home");
    world.sh(&[], "cat ~/note").ok().stdout_is("kept\n");
}

#[test]
fn what_cannot_be_held_is_named() {
    let world = World::new();
    let bind = format!("{PYTHON} -ISc \"import socket; socket.socket(socket.AF_UNIX).bind('socket')\"");
    Way::Overlay.review(&world, &[], &bind).stderr_has("1 thing could not be held");
    let server = "[tools.notes]\ncommand = ['cat']\ncapabilities = { fs_write = ['outside'] }\n";
    world.manifest(format!("[capabilities]\nfs_write = ['work']\n{server}"));
    Way::Overlay.review(&world, &[], "true").stderr_has("does not hold what the tool server `notes` writes");
}

#[test]
fn a_killed_supervisor_leaves_the_files_untouched_and_the_changes_held() {
    for way in Way::BOTH {
        let world = way.world();
        world.write("dir/file", "old\n");
        let before = host(&world, TREE);
        let mut run =
            world.sh(&["--review"], "mv dir moved; echo new >> moved/file; echo ready; sleep 300").spawn();
        run.expect("ready");
        run.signal(Signal::KILL);
        run.finish();
        assert_eq!(host(&world, TREE), before);
        wait_until("the run to be over", || world.stockade(&["apply", "last"]).output().status == Some(0));
        assert_eq!(world.read("moved/file"), "old\nnew\n");
        assert!(!world.exists("dir"));
    }
}
