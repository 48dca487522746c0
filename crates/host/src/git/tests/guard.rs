//! What is undone during a run, and what is left alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::super::Guard;
use super::Site;

/// The paths that one check undoes. A second check must find nothing.
#[track_caller]
fn undone(site: &Site, guard: &mut Guard) -> Vec<String> {
    let undone = guard.check();
    assert!(undone.iter().all(|undone| !undone.failed), "{undone:?}");
    assert!(guard.check().is_empty());
    assert_eq!(site.sh("find . -name 'stockade-*'"), "");
    undone.iter().map(|undone| site.relative(&undone.path)).collect()
}

#[test]
fn everyday_work_is_left_alone() {
    let site = Site::with_submodule();
    site.sh("git config alias.st status; git init -q --bare ../remote; touch HEAD");
    let mut guard = site.guard(&["w"]);
    for step in [
        "git remote add o $ROOT/remote; git push -qu o main; git remote rename o origin; git fetch -q",
        "git config user.name 'A B'; git config branch.main.vscode-merge-base origin/main",
        "git checkout -qb config --track origin/main; git branch -m hooks; git config remote.origin.gh-resolved base",
        "git submodule -q add $ROOT/origin lib/config; git submodule -q add $ROOT/origin lib/hooks; git commit -qm more",
        "git submodule -q deinit -f lib/config",
        "git submodule -q update --init",
        "git submodule -q add $ROOT/origin gone; git rm -qf gone",
        "git worktree add -q inner; cd inner; git submodule -q update --init",
        "git sparse-checkout set lib; git -C lib/one sparse-checkout set x; git -C inner sparse-checkout set x",
        "git worktree add -q ../far; cd ../far; git submodule -q update --init",
        "git worktree remove --force inner; git gc -q; git init -q; git config --unset alias.st",
    ] {
        site.sh(step);
        assert_eq!(undone(&site, &mut guard), [""; 0], "{step}");
    }
}

#[test]
fn the_last_good_config_comes_back_and_the_rejected_one_is_kept() {
    let site = Site::new();
    site.sh("chmod 600 .git/config");
    let mut guard = site.guard(&["w"]);
    site.sh("git remote add o https://example.com/a; chmod 666 .git/config");
    assert!(guard.check().is_empty());
    let good = site.read("w/.git/config");
    site.sh("git config url.https://TOKEN@example.com/.insteadOf VALUE");
    let rejected = site.read("w/.git/config");

    let undone = guard.check().remove(0);
    assert!(
        undone.reason.contains("url.*.insteadof") && undone.reason.contains("undone/1-config"),
        "{undone:?}"
    );
    assert!(!undone.reason.contains("TOKEN") && !undone.reason.contains("VALUE"));
    assert!(undone.fix.ends_with("/w/.git/config"), "{undone:?}");
    assert_eq!((site.read("w/.git/config"), site.read("run/undone/1-config")), (good, rejected));
    assert_eq!(fs::metadata(site.path("w/.git/config")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_config_that_is_anything_else_comes_back() {
    let site = Site::new();
    site.sh("echo precious > ../outside");
    let good = site.read("w/.git/config");
    let mut guard = site.guard(&["w"]);
    for change in [
        "echo '[' >> config",
        "printf '[user]\\nname = a\\0b' >> config",
        "rm config; ln -s $ROOT/outside config",
        "rm config; mkfifo config",
        "rm config; mkdir -p config/a/b; echo x > config/a/b/c; ln -s $ROOT/outside config/l",
        "truncate -s 1G config",
        "touch -r config ../stamp; sed s/filemode/pager111/ config > ../new; cat ../new > config; touch -r ../stamp config",
        "git config core.pager x; chmod 0 config .",
        "git config core.worktree $ROOT/home",
    ] {
        site.sh(&format!("cd .git; {change}"));
        assert_eq!(undone(&site, &mut guard), ["w/.git/config"], "{change}");
        assert_eq!(site.read("w/.git/config"), good, "{change}");
    }
    assert_eq!(site.read("outside"), "precious\n");
    assert_eq!(site.sh("grep -rl precious ../run || true"), "");
}

#[test]
fn a_rewrite_in_place_loses_nothing() {
    let site = Site::new();
    site.sh("git config alias.st status; cp .git/config ../copy");
    let mut guard = site.guard(&["w"]);
    for step in
        [": > .git/config", "cat ../copy > .git/config", "head -1 ../copy > .git/config", "rm .git/config"]
    {
        site.sh(step);
        assert!(guard.check().is_empty(), "{step}");
    }
    site.sh("echo '[core] pager = x' > .git/config");
    assert_eq!(undone(&site, &mut guard), ["w/.git/config"]);
    assert_eq!(site.read("w/.git/config"), site.read("copy"));
}

#[test]
fn the_users_settings_cannot_be_reordered_or_repeated() {
    for order in ["pager = b\npager = a", "pager = a\npager = b\npager = a"] {
        let site = Site::new();
        site.sh("printf '[core]\\npager = a\\npager = b' > .git/config");
        let mut guard = site.guard(&["w"]);
        fs::write(site.path("w/.git/config"), format!("[core]\n{order}")).unwrap();
        assert_eq!(undone(&site, &mut guard), ["w/.git/config"]);
    }
}

#[test]
fn each_other_way_to_config_and_hooks_is_undone() {
    const NEW: &str = "git init -q --bare .git/modules/a/b; cd .git/modules/a/b";
    const EVIL: &str = "echo '[core] fsmonitor = x' >>";
    for (change, path) in [
        (format!("{EVIL} .git/config.worktree"), "config.worktree"),
        ("echo ../other > .git/commondir".into(), "commondir"),
        ("echo ../../../other > .git/worktrees/linked/commondir".into(), "worktrees/linked/commondir"),
        ("echo ../../info/.. > .git/worktrees/linked/commondir".into(), "worktrees/linked/commondir"),
        ("ln -s .git up; echo ../../../up > .git/worktrees/linked/commondir".into(), "worktrees/linked/commondir"),
        (format!("{EVIL} .git/worktrees/linked/config.worktree"), "worktrees/linked/config.worktree"),
        (format!("cd .git/worktrees/linked; rm commondir; {EVIL} config"), "worktrees/linked/config"),
        ("cd .git/worktrees/linked; mkdir hooks; touch hooks/pre-push".into(), "worktrees/linked/hooks/pre-push"),
        ("mv .git/worktrees moved; ln -s ../moved .git/worktrees".into(), "worktrees"),
        ("mv .git/worktrees/linked moved; ln -s ../../moved .git/worktrees/linked".into(), "worktrees/linked"),
        ("ln -s $ROOT/origin/.git .git/modules/lib/two".into(), "modules/lib/two"),
        (format!("{EVIL} .git/modules/lib/one/config; chmod 0 .git/modules/lib"), "modules/lib/one/config"),
        // A git folder around a known one does not hide it.
        (format!("git init -q --bare .git/modules/lib; {EVIL} .git/modules/lib/one/config"), "modules/lib/one/config"),
        (
            "mkdir o; echo gitdir: ../.git/modules/lib/one > o/.git; git -C lib/one config core.worktree $PWD/o".into(),
            "modules/lib/one/config",
        ),
        (format!("{NEW}; {EVIL} config"), "modules/a/b/config"),
        (format!("{NEW}; git config core.worktree $ROOT/home"), "modules/a/b/config"),
        (format!("ln -s ~ out; {NEW}; git config core.worktree $ROOT/w/out"), "modules/a/b/config"),
        (format!("{NEW}; echo ../.. > commondir"), "modules/a/b/commondir"),
        (format!("{NEW}; mkdir -p hooks; touch hooks/post-checkout; chmod 100 hooks"), "modules/a/b/hooks/post-checkout"),
        (format!("{NEW}; rm -rf hooks; ln -s $ROOT/w hooks"), "modules/a/b/hooks"),
        (format!("{NEW}; git init -q --bare modules/c; {EVIL} modules/c/config"), "modules/a/b/modules/c/config"),
    ] {
        let site = Site::with_submodule();
        site.sh("git worktree add -q ../linked");
        let mut guard = site.guard(&["w"]);
        site.sh(&change);
        assert_eq!(undone(&site, &mut guard), [format!("w/.git/{path}")], "{change}");
    }
}

#[test]
fn naming_a_config_lifts_its_guard_alone() {
    let site = Site::new();
    let mut guard = site.guard(&["w", "w/.git/config"]);
    site.sh("git config core.pager x; cp .git/config .git/config.worktree");
    assert_eq!(undone(&site, &mut guard), ["w/.git/config.worktree"]);
}

#[test]
fn a_missing_path_that_git_would_read_cannot_appear() {
    let site = Site::new();
    site.sh("git config core.hooksPath tools/hooks; git config include.path ../local");
    let mut guard = site.guard(&["w"]);
    for (change, expected) in [
        ("mkdir -p other/hooks; ln -s other tools", &["w/tools"][..]),
        ("mkdir tools; touch tools/file", &[]),
        ("mkdir tools/hooks; echo mine > tools/hooks/pre-commit; touch local", &["w/local", "w/tools/hooks"]),
    ] {
        site.sh(change);
        assert_eq!(undone(&site, &mut guard), expected, "{change}");
    }
    assert_eq!(site.sh("ls tools; cat ../run/undone/*-pre-commit"), "file\nmine\n");
}

#[test]
fn a_link_that_git_follows_stays_as_it_is() {
    let site = Site::new();
    site.sh(
        "mv .git/hooks hooks; ln -s ../hooks .git/hooks; mv .git/config config; ln -s ../config .git/config",
    );
    let mut guard = site.guard(&["w"]);
    assert!(guard.check().is_empty());
    site.sh("rm .git/hooks; mkdir .git/hooks; touch .git/hooks/pre-commit; ln -sf ../other .git/config");
    assert_eq!(undone(&site, &mut guard), ["w/.git/config", "w/.git/hooks"]);
    assert_eq!(site.sh("readlink .git/config .git/hooks"), "../config\n../hooks\n");
}

#[test]
fn the_worktree_cannot_turn_into_a_bare_repository() {
    for spoil in ["echo x > .git/HEAD", "rm .git/HEAD", "chmod 600 .git/objects"] {
        let site = Site::new();
        let mut guard = site.guard(&["w"]);
        site.sh(&format!("cp .git/HEAD HEAD; {spoil}"));
        let undone = guard.check();
        site.sh("chmod 700 .git/objects; test ! -e HEAD");
        assert_eq!(undone[0].path, site.path("w/HEAD"), "{spoil}");
    }
}

#[test]
fn a_flood_is_a_failure_and_hides_no_known_config() {
    for flood in ["seq 5000 | xargs touch", "mkdir -p $(seq -s / 40)"] {
        let site = Site::with_submodule();
        let mut guard = site.guard(&["w"]);
        site.sh(&format!("git -C lib/one config core.pager x; cd .git/modules; {flood}"));
        assert!(guard.check().iter().any(|undone| undone.failed), "{flood}");
        assert!(!site.read("w/.git/modules/lib/one/config").contains("pager"));
    }
}

#[test]
fn what_is_saved_and_reported_is_bounded() {
    let site = Site::new();
    let mut guard = site.guard(&["w"]);
    site.sh("mkdir -p .git/worktrees/x/hooks; cd .git/worktrees/x/hooks; seq 1000 | xargs touch");
    assert_eq!(undone(&site, &mut guard).len(), 64);
    assert_eq!(site.sh("ls .git/worktrees/x/hooks; ls ../run/undone | wc -l").trim(), "256");
}

#[test]
fn links_that_git_would_write_through_are_removed_at_the_end() {
    let site = Site::new();
    site.sh("ln -s $ROOT/shared .git/packed-refs; ln -s $ROOT/shared .git/ORIG_HEAD");
    let mut guard = site.guard(&["w"]);
    site.sh("cd .git; for name in ORIG_HEAD logs/refs/heads/main; do ln -sf ~/.bashrc $name; done");
    let mut removed: Vec<_> = guard.finish().iter().map(|undone| site.relative(&undone.path)).collect();
    removed.sort();
    assert_eq!(removed, ["w/.git/ORIG_HEAD", "w/.git/logs/refs/heads/main"]);
    assert_eq!(site.sh("find .git -type l"), ".git/packed-refs\n");
}
