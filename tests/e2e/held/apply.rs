//! What `apply`, `discard` and `prune` do, and what they refuse.

use std::fs::File;
use std::path::Path;

use stockade_held::{Changes, How, Kind, State};

use super::{Held, apply, filled, hold, listed, on_both, sh, tree};
use crate::support::{World, is_root};

#[test]
fn some_paths_then_the_rest() {
    on_both("mkdir src; echo 1 > src/a; echo 1 > b; echo moved > c", |world, how| {
        let folder = hold(world, how, "echo 2 > src/a; echo 2 > b; mkdir -p d/e; mv c d/e/c; echo 2 > d/f");
        apply(world, &["a"])
            .cwd(&world.path("src"))
            .ok()
            .stderr_has("applied 1 change of run 7k3mqz; 3 still held");
        assert_eq!(apply(world, &["c", "--json"]).ok().json()["applied"][0], world.path("d/e/c"));
        assert_eq!(
            (world.read("src/a"), world.read("b"), world.list("d")),
            ("2\n".into(), "1\n".into(), vec!["e".into()])
        );
        assert_eq!(listed(world), ["modified b", "added d/f"]);
        apply(world, &["b", "typo"]).output().code(2).stderr_has("no held change");
        apply(world, &[]).ok();
        assert_eq!(
            (world.read("b"), world.read("d/f"), world.exists("c")),
            ("2\n".into(), "2\n".into(), false)
        );
        apply(world, &[]).ok().stderr_has("already applied");
        assert!(!folder.join("held/content").exists() && !folder.join("held/layers").exists());
    });
}

#[test]
fn discard_leaves_the_original() {
    on_both("echo 1 > a; mkdir d; echo 1 > d/b", |world, how| {
        let before = tree(world);
        let folder = hold(world, how, "echo 2 > a; rm -r d; echo 2 > c");
        world.stockade(&["discard", "last"]).ok().stderr_has("discarded 3 changes");
        apply(world, &[]).output().code(1).stderr_has("were discarded");
        assert_eq!((tree(world), listed(world)), (before, vec![]));
        assert!(!folder.join("held/content").exists());
    });
}

#[test]
fn what_the_user_changed_is_refused_whenever_they_did() {
    let cases = [
        ("echo theirs > a", "echo mine > a", "a"),
        ("echo theirs > a", "echo 2 > x; touch -r a x; cp -p x a; rm x", "a"),
        ("echo theirs >> a", "rm a", "a"),
        ("echo theirs > a", "chmod 600 a", "a"),
        ("rm a", "echo mine > a", "a"),
        ("mv a moved", "echo mine > a", "a"),
        ("echo theirs > new", "echo mine > new", "new"),
        ("rm -r d", "echo mine > d/b", "d/b"),
        ("echo theirs > d/b", "mv d e; mv old d", "d/b"),
    ];
    for (program, user, path) in cases {
        for during in [true, false] {
            println!("{program} / {user} / during the run: {during}");
            on_both("echo 1 > a; mkdir d old; echo 3 > d/b; echo 4 > old/b", |world, how| {
                let held = Held::begin(world, how, &[]).program(&format!("{program}; echo 1 > other"));
                held.user(if during { user } else { ":" }).finish();
                sh(world, if during { ":" } else { user }).ok();
                let before = tree(world);
                let refused = apply(world, &[]).output().code(1).stderr_has("nothing was applied");
                refused.stderr_has(&format!("\n  {path}: it ")).stderr_has("--skip-conflicts");
                assert_eq!(tree(world), before);
            });
        }
    }
}

#[test]
fn what_the_user_did_elsewhere_is_no_change_and_no_conflict() {
    on_both("for f in a b c; do echo 1 > $f; done; mkdir d", |world, how| {
        let held = Held::begin(world, how, &[]).program("echo 2 > a");
        held.user("echo mine > b; rm c; echo mine > e; rmdir d").finish();
        assert_eq!(listed(world), ["modified a"]);
        sh(world, "cp a x; mv x a").ok();
        apply(world, &[]).ok();
        assert_eq!((world.read("a"), world.read("b")), ("2\n".into(), "mine\n".into()));
        assert_eq!(world.list("."), ["a", "b", "e"]);
    });
}

#[test]
fn conflicts_can_be_skipped_or_forced_by_name() {
    on_both("mkdir d; echo 1 > d/a; echo 1 > b", |world, how| {
        hold(world, how, "echo theirs > d/a; echo theirs > b");
        world.write("d/a", "mine\n");
        world.stockade(&["diff", "last"]).ok().stdout_has("# d/a: conflict:").stdout_has("-mine\n+theirs\n");
        apply(world, &["--skip-conflicts"]).output().code(1).stderr_has("applied 1 change");
        apply(world, &["--force"]).output().code(2);
        apply(world, &["--force", "d"]).output().code(1);
        assert_eq!((world.read("d/a"), world.read("b")), ("mine\n".into(), "theirs\n".into()));
        apply(world, &["--force", "d/a"]).ok();
        assert_eq!(world.read("d/a"), "theirs\n");
    });
}

#[test]
fn deleting_a_folder_spares_what_the_box_did_not_see() {
    on_both(
        "mkdir -p d/hidden e f; for f in d/a d/.env d/hidden/key e/a f/a; do echo $f > $f; done",
        |world, how| {
            let held = Held::begin(world, how, &["d/.env", "d/hidden"]);
            if how == How::Copy {
                sh(world, "cd ../state/stockade/runs/*/held/layers/*/upper/d; cat .env a; ls hidden")
                    .ok()
                    .stdout_is("d/a\n");
            }
            held.program("rm -r d e f; echo file > f").user("echo mine > e/during").finish();
            world.write("e/after", "mine");
            world.write("f/after", "mine");
            let outcome = apply(world, &["--skip-conflicts"]).output().code(1);
            outcome.stderr_has("f: the folder holds files").stderr_has("these folders stay");
            assert_eq!(
                (world.list("d"), world.read("d/hidden/key")),
                (vec![".env".into(), "hidden".into()], "d/hidden/key\n".into())
            );
            assert_eq!(
                (world.list("e"), world.list("f")),
                (vec!["after".into(), "during".into()], vec!["after".into()])
            );
        },
    );
}

#[test]
fn files_keep_their_owner_and_new_ones_go_to_the_folders() {
    let setup = if is_root() { "echo 1 > a; chown 1234:1235 .; chown 1234:77 a" } else { "echo 1 > a" };
    on_both(setup, |world, how| {
        let owners = |paths: &str| sh(world, &format!("stat -c %u:%g {paths} | uniq")).ok().stdout;
        let before = (owners("a"), owners("."));
        hold(world, how, "rm a; echo 2 > a; mkdir d; echo 2 > d/b; ln -s b d/link");
        apply(world, &[]).ok();
        assert_eq!((owners("a"), owners("d d/b d/link")), before);
    });
}

#[test]
fn a_single_file_is_held() {
    let world = filled(
        "echo 1 > a; mkdir -p ../state/stockade/runs/7k3mqz; touch ../state/stockade/runs/7k3mqz/record.jsonl",
    );
    let mut holding =
        stockade_held::Holding::begin(Path::new(&world.path("../state/stockade/runs/7k3mqz"))).unwrap();
    std::fs::write(holding.add(Path::new(&world.path("a")), How::Copy, &[]).unwrap().upper, "2\n").unwrap();
    holding.finish().unwrap();
    assert_eq!((listed(&world), world.read("a")), (vec!["modified a".into()], "1\n".into()));
    apply(&world, &[]).ok();
    assert_eq!((world.list("."), world.read("a")), (vec!["a".into()], "2\n".into()));
}

#[test]
fn one_at_a_time_and_only_what_was_listed() {
    let world = World::new();
    let folder = hold(&world, How::Copy, "echo good > a; echo good > b");
    let lock = File::open(folder.join("held/lock")).unwrap();
    lock.lock().unwrap();
    for command in ["apply", "discard"] {
        world.stockade(&[command, "last"]).output().code(2).stderr_has("in use");
    }
    lock.unlock().unwrap();
    std::fs::write(folder.join("held/content/1"), "evil\n").unwrap();
    for command in ["apply", "diff"] {
        world.stockade(&[command, "last"]).output().code(2).stderr_has("is not what was listed");
    }
    assert_eq!(world.list("."), [""; 0]);
    apply(&world, &["a"]).ok();
}

#[test]
fn a_run_that_crashed_keeps_its_changes() {
    on_both("echo 1 > a", |world, how| {
        let held = Held::begin(world, how, &[]).program("echo 2 > a");
        world.stockade(&["diff", "last"]).output().code(2).stderr_has("in use");
        drop(held);
        assert_eq!(world.stockade(&["prune", "--all", "--json"]).ok().json()["held"][0], "7k3mqz");
        apply(world, &[]).ok();
        assert_eq!(world.read("a"), "2\n");
    });
}

#[test]
fn prune_keeps_unapplied_changes_unless_told() {
    let world = World::new();
    let folder = hold(&world, How::Overlay, "echo 1 > a");
    world.stockade(&["prune", "--all"]).ok().stdout_has("kept 1 run with changes that were not applied");
    assert_eq!(listed(&world), ["added a"]);
    world.stockade(&["prune", "--all", "--discard"]).ok().stdout_has("removed 1 run");
    assert!(!folder.exists());
}

#[test]
fn skipping_a_conflict_in_packed_refs_loses_no_branch() {
    let setup =
        "git init -q; git commit -qm one --allow-empty; git branch old; git pack-refs --all; git branch keep";
    on_both(setup, |world, how| {
        hold(world, how, "git gc -q");
        sh(world, "git branch -D old").ok();
        apply(world, &["--skip-conflicts"]).output().stderr_has(".git/packed-refs: it has changed");
        sh(world, "git fsck; git branch").ok().stdout_is("  keep\n* main\n");
    });
}

#[test]
fn version_1_still_reads() {
    let folder = Path::new(crate::support::CHECKOUT).join("crates/held/fixtures/v1");
    let changes = Changes::open(&folder).unwrap().unwrap();
    let [hook, moved] = changes.list() else { panic!("{:?}", changes.list()) };
    assert_eq!((hook.state, hook.runs_later.is_some()), (State::Applied, true));
    assert_eq!(moved.kind, Kind::Renamed { from: "/srv/app/100%".into() });
    assert_eq!(
        (moved.state, moved.path.as_os_str().as_encoded_bytes()),
        (State::Held, &b"/srv/app/\xff"[..])
    );
    assert!(changes.is_interrupted());
}

#[test]
fn a_replaced_file_keeps_its_attributes_and_a_written_one_is_new_to_make() {
    let python = crate::support::PYTHON;
    let world =
        filled(&format!("echo 1 > a; {python} -c 'import os; os.setxattr(\"a\", \"user.mine\", b\"1\")'"));
    let theirs = format!("{python} -c 'import os; os.setxattr(\"a\", \"user.theirs\", b\"1\")'");
    hold(&world, How::Overlay, &format!("echo 2 > a; {theirs}; touch -d @1000 old"));
    sh(&world, "touch built; sleep 0.02").ok();
    apply(&world, &[]).ok();
    let script =
        format!("test a -nt built; stat -c %Y old; {python} -c 'import os; print(os.listxattr(\"a\"))'");
    sh(&world, &script).ok().stdout_has("1000\n").stdout_has("user.mine").stdout_lacks("theirs");
}
