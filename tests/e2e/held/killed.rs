//! `apply`, killed before each system call of its own that changes anything.

use std::collections::{BTreeMap, BTreeSet};

use stockade_held::How;

use super::{apply, filled, hold, tree};
use crate::support::{World, which};

const SETUP: &str = "echo a > edited; echo b > gone; echo c > moved; echo d > to-folder; mkdir to-link shut
    echo e > to-link/e; echo f > shut/f; chmod 555 shut";
const PROGRAM: &str =
    "echo A > edited; rm -r gone to-folder to-link; mkdir -p to-folder/in; mv moved to-folder/in
    chmod 500 to-folder/in; ln -s shut to-link; echo F > shut/f";
/// A file that is only made and still empty is seen by the kill before the next of these.
const CHANGING: &str = "?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir,mkdirat,symlinkat,linkat,?chmod,fchmodat,\
    fchownat,utimensat,write,pwrite64";

fn held() -> World {
    let world = filled(SETUP);
    hold(&world, How::Copy, PROGRAM);
    world
}

/// Each call that a whole `apply` makes, with its number among those of its name.
fn points() -> Vec<(String, usize)> {
    let world = held();
    let log = world.path("../calls");
    apply(&world, &[]).under(&[&which("strace"), "-qqo", &log, "-e", &format!("trace={CHANGING}")]).ok();
    let mut counts = BTreeMap::new();
    let point = |line: &str| {
        let call = line.split('(').next().unwrap().to_owned();
        let count = counts.entry(call.clone()).or_insert(0);
        *count += 1;
        (call, *count)
    };
    world.read(&log).lines().map(point).collect()
}

fn disturbed(world: &World, (call, number): &(String, usize), fault: &str) -> Option<i32> {
    let inject = format!("inject={call}:{fault}:when={number}");
    apply(world, &[])
        .under(&[&which("strace"), "-qqo", "/dev/null", "-e", call, "-e", &inject])
        .output()
        .status
}

#[test]
fn apply_killed_at_any_point_loses_nothing() {
    let (before, after) = (tree(&filled(SETUP)), tree(&filled(&format!("{SETUP}; {PROGRAM}"))));
    let files = |tree: &str| -> BTreeSet<String> {
        tree.lines()
            .filter(|line| line.contains("  ./") && !line.contains(".stockade-"))
            .map(String::from)
            .collect()
    };
    let either = &files(&before) | &files(&after);
    let points = points();
    assert!(points.len() > 30, "{points:?}");
    for point in &points {
        let world = held();
        assert_eq!(disturbed(&world, point, "signal=KILL"), Some(-9), "{point:?}");
        assert!(files(&tree(&world)).is_subset(&either), "a torn file at {point:?}");
        assert!(
            world.exists("edited") && (world.exists("moved") || world.exists("to-folder/in/moved")),
            "{point:?}"
        );
        apply(&world, &[]).ok();
        assert_eq!(tree(&world), after, "{point:?}");
    }
}

#[test]
fn a_full_disk_or_a_discard_after_a_kill_leaves_the_original() {
    let before = tree(&filled(SETUP));
    let world = held();
    assert_eq!(disturbed(&world, &("pwrite64".into(), 2), "error=ENOSPC"), Some(2));
    assert_eq!(tree(&world), before);
    disturbed(&world, &("pwrite64".into(), 2), "signal=KILL");
    assert_ne!(tree(&world), before);
    world.stockade(&["discard", "last"]).ok();
    assert_eq!(tree(&world), before);
}
