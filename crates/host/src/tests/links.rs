//! G9: links that a program made.

use super::*;
use crate::check_links;

fn tree() -> Tree {
    let tree = Tree::new();
    tree.file("secret/key", "");
    tree
}

#[test]
fn g9_only_links_made_during_a_run_are_refused() {
    let tree = tree();
    for round in 0..50 {
        let name = |when: &str| format!("work/{when}{round}");
        let survey = tree.survey("fs_write = ['.']");
        tree.link(&name("before"), "@/secret").let_the_clock_move();
        let watch = survey.watch(&tree.path("keep")).unwrap();
        tree.link(&name("first"), "@/secret").link(&name("last"), "../secret");
        watch.finish(&[]);
        tree.let_the_clock_move();
        tree.link(&name("after"), "@/secret");
        for (when, is_followed) in [("before", true), ("first", false), ("last", false), ("after", true)] {
            assert_eq!(
                check_links(&tree.path(&name(when)), &tree.caller).is_ok(),
                is_followed,
                "{}",
                name(when)
            );
        }
    }
}

#[test]
fn g9_every_kind_of_grant_names_the_link_and_its_target() {
    let tree = tree();
    tree.run(&[], |tree| tree.link("work/deep/out", "@/secret").link("work/new", "@/unmade"));
    for key in ["fs_read", "fs_write", "sockets", "exec"] {
        tree.refuses(&format!("{key} = ['deep/out/key']"), &[key, "@/work/deep/out", "@/secret/key"]);
    }
    tree.refuses("fs_write = ['new']", &["@/unmade"]);
    assert!(!tree.path("unmade").exists());
    tree.check_reads(&tree.survey("fs_read = ['@/secret']"), &["secret/key"], &[]);
}

#[test]
fn g9_a_link_may_stay_inside_but_not_leave_by_the_users_own_link() {
    let tree = tree();
    tree.folder("work/real").link("work/users", "@/secret").file("work/box.toml", "").let_the_clock_move();
    tree.run(&[], |tree| {
        tree.link("work/in", "real").link("work/via", "users").link("work/lift", "box.toml")
    });
    tree.survey("fs_read = ['in', 'users']");
    tree.refuses("fs_read = ['via']", &["@/work/via"]);
    assert_eq!(tree.entry(&tree.survey("fs_write = ['.', 'lift']"), "work/box.toml"), Some(Place::Guarded));
}

#[test]
fn g9_a_renamed_link_is_the_programs() {
    let tree = tree();
    tree.link("work/users", "@/secret").let_the_clock_move();
    tree.run(&[], |tree| fs::rename(tree.path("work/users"), tree.path("work/out")).map(|()| tree).unwrap());
    tree.refuses("fs_read = ['out']", &["@/secret"]);
}

#[test]
fn g9_implicit_paths_are_skipped() {
    let mut tree = tree();
    tree.program("secret/tool", "");
    tree.run(&[], |tree| tree.link("work/bin", "@/secret").link("work/tools/tool", "@/secret/tool"));
    let survey =
        tree.set("PATH", "@/work/bin:@/work/tools").survey("exec = ['tool']\n[agent]\ncommand = ['tool']");
    tree.check_reads(&survey, &[], &["secret/key", "secret/tool"]);
    assert!(survey.program.unwrap_err().to_string().contains("a boxed program may have made"));
    assert_eq!(survey.rules.programs, Some(Vec::new()));
}

#[test]
fn g9_a_boxs_link_to_a_visible_program_still_runs() {
    let tree = tree();
    tree.run(&[], |tree| tree.link("work/venv/bin/sh", "/bin/sh"));
    let survey = tree.survey("fs_write = ['.']\n[agent]\ncommand = ['venv/bin/sh']");
    assert_eq!(survey.program, Ok(tree.path("work/venv/bin/sh")));
}

#[test]
fn g9_the_last_run_to_end_closes_the_interval_and_a_killed_run_does_not() {
    let tree = tree();
    let start = || tree.survey("fs_write = ['.']").watch(&tree.path("keep")).unwrap();
    let is_followed = |link: &str| {
        tree.let_the_clock_move();
        check_links(&tree.link(link, "@/secret").path(link), &tree.caller).is_ok()
    };
    let (first, second) = (start(), start());
    first.finish(&[]);
    assert!(!is_followed("work/while-running"));
    drop(second);
    assert!(!is_followed("work/after-kill"));
    start().finish(&[]);
    assert!(is_followed("work/after-next-run"));
    assert!(check_links(&tree.path("work/after-kill"), &tree.caller).is_err());
}
