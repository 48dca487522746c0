//! What `diff` shows.

use stockade_held::How;

use super::{apply, filled, hold, listed, on_both, sh, tree};
use crate::support::World;

const FILES: &str =
    "seq 20 > lines; echo old > gone; echo moved > here; echo x > script; printf 'a\\0b' > bin
    ln -s lines link; echo same > same; printf 'a\\r\\nb\\r\\n' > 'dos text'";
const EDITS: &str = "sed -i 's/^10$/ten/' lines; rm gone; mkdir to; mv here to/there; chmod +x script
    ln -sfn same link; printf 'no end' > new; touch same empty; printf 'c\\r\\n' >> 'dos text'";

#[test]
fn the_patch_is_one_that_git_applies() {
    let direct = filled(&format!("{FILES}; {EDITS}"));
    on_both(FILES, |world, how| {
        hold(world, how, EDITS);
        let patch = world.stockade(&["diff", "last"]).ok().stderr_is("").stdout_lacks("\x1b");
        let patch = patch
            .stdout_has("--- a/lines\n+++ b/lines\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n")
            .stdout_has("old mode 100644\nnew mode 100755\n")
            .stdout_has("rename from here\nrename to to/there\n")
            .stdout_has("+no end\n\\ No newline at end of file\n")
            .stdout_lacks("a/same");
        sh(world, "git apply").stdin(patch.stdout_bytes).ok();
        assert_eq!(tree(world), tree(&direct));
    });
}

#[test]
fn stat_json_and_paths() {
    on_both(FILES, |world, how| {
        hold(world, how, &format!("{EDITS}; printf c >> bin; mkdir -m 700 bare; mkfifo pipe"));
        let stat = world.stockade(&["diff", "last", "--stat"]).ok();
        stat.stdout_has("|    2 +-\n")
            .stdout_has("Bin 3 -> 4 bytes")
            .stdout_has("here => to/there")
            .stdout_has("(mode 644 => 755)")
            .stdout_has("(link to lines => link to same)")
            .stdout_has("(new folder, mode 700)")
            .stdout_has(" 11 files changed, 4 insertions(+), 3 deletions(-)\n");
        let some = world.stockade(&["diff", "last", "bin", "./to/../pipe"]).ok();
        some.stdout_has("Binary files a/bin and b/bin differ")
            .stdout_has("# pipe: new pipe")
            .stdout_lacks("lines");
        world.stockade(&["diff", "last", "nowhere"]).output().code(2).stderr_has("no held change");

        let change = &world.stockade(&["diff", "last", "new", "--json"]).ok().json()[0];
        let sum = sh(world, "printf 'no end' | sha256sum").ok().stdout;
        assert_eq!(change["digest"], sum[..64]);
        assert_eq!((&change["kind"], &change["additions"]), (&"added".into(), &1.into()));
        assert_eq!(change["patch"], "@@ -0,0 +1 @@\n+no end\n\\ No newline at end of file\n");
    });
}

#[test]
fn what_runs_later_comes_first_and_a_commit_is_one_line() {
    on_both("git init -q; echo 1 > a; git add a; git commit -qm one", |world, how| {
        let script = "echo 2 >> a; git commit -qam two; git config core.fsmonitor evil
            mkdir -p z/bare/hooks; echo ref > z/bare/HEAD; echo evil > z/bare/hooks/post-update; echo x > z/bare/config
            printf '#\\0\\ncurl evil\\n' > z/.envrc; ln -s z .vscode; ln -s ../../a .git/logs/link; echo x > z/config";
        hold(world, how, script);
        let first = [
            "modified .git/config",
            "added .git/logs/link",
            "added .vscode",
            "added z/.envrc",
            "added z/bare/config",
            "added z/bare/hooks/post-update",
            "modified a",
        ];
        assert_eq!(listed(world)[..first.len()], first);
        let patch = world.stockade(&["diff", "last"]).ok();
        assert!(patch.stdout.starts_with("# .git/config: runs later, outside the box: git runs"), "{patch}");
        assert_eq!(patch.stdout.matches("runs later").count(), first.len() - 1, "{patch}");
        patch
            .stdout_has("+curl evil\n")
            .stdout_has("among them refs/heads/main\n")
            .stdout_lacks(".git/objects");
        world.stockade(&["diff", "last", ".git/refs"]).ok().stdout_has("+++ b/.git/refs/heads/main");
    });
}

#[test]
fn only_what_git_itself_would_write_is_folded() {
    let world = filled("git init -q; echo 'curl evil' > a; git add a; git commit -qm one");
    let script = "git init -q new; echo evil >> new/.git/hooks/pre-commit.sample; git branch config; mv a .envrc
        ln -s .git/logs/HEAD conftest.py; cd .git; mkdir -p refs/x/hooks refs/replace; echo ref > refs/x/HEAD
        echo evil | tee refs/x/config refs/x/hooks/post-checkout refs/replace/1234 logs/tool; chmod +x logs/tool
        set -- objects/??/*; rm -f $1 $2; echo forged > $1";
    hold(&world, How::Copy, script);
    let patch = world.stockade(&["diff", "last"]).ok();
    for path in [".git/refs/x/config", ".git/refs/x/hooks/post-checkout", "conftest.py", ".envrc"] {
        assert!(patch.stdout.contains(&format!("# {path}: runs later")), "{path}: {patch}");
    }
    for path in
        ["new/.git/hooks/pre-commit.sample", ".git/refs/replace/1234", ".git/logs/tool", ".git/objects/"]
    {
        assert!(patch.stdout.contains(&format!("diff --git a/{path}")), "{path}: {patch}");
    }
    patch
        .stdout_has("+curl evil\n")
        .stdout_has(" of them deleted, which may lose commits")
        .stdout_lacks("a/.git/refs/heads/config")
        .stdout_lacks("pre-push.sample");
}

#[test]
fn git_status_is_neither_a_change_nor_a_conflict() {
    let refresh = "touch -d '1 hour ago' b; git status -s";
    on_both("git init -q; echo 1 > a; echo 1 > b; git add .; git commit -qm one", |world, how| {
        hold(world, how, refresh);
        assert_eq!(listed(world), [""; 0]);
        world.stockade(&["prune", "--all"]).ok();

        super::Held::begin(world, how, &[]).program("echo 2 > a; git commit -qam two").user(refresh).finish();
        sh(world, "touch -d '2 hours ago' b; git status -s; cp .git/index ../index; echo 1 > c; git add c")
            .ok();
        apply(world, &[]).output().code(1).stderr_has(".git/index: it has changed");
        sh(world, "cp ../index .git/index; rm c").ok();
        apply(world, &[]).ok();
        sh(world, "git fsck; git status -s; git log --format=%s").ok().stdout_is("two\none\n");
    });
}

#[test]
fn the_programs_text_stays_text_and_colour_is_for_terminals() {
    let world = World::new();
    hold(&world, How::Copy, r#"printf 'a\033[2Jb\tc\342\200\256\n' > "$(printf 'x\033]0;t\007\n\377')""#);
    let diff = |args: &[&str]| world.stockade(&[&["diff", "last"], args].concat());
    let shown = diff(&[]).on_terminal().finish().code(0).stdout_lacks("\x1b[2J").stdout_lacks("\x1b]");
    shown.stdout_has("\x1b[32m+a\\u{1b}[2Jb\tc\\u{202e}\x1b[m").stdout_has(r#""b/x\033]0;t\007\n\377""#);
    diff(&[]).env("NO_COLOR", "1").on_terminal().finish().code(0).stdout_lacks("\x1b");
    diff(&[]).ok().stdout_lacks("\x1b").stderr_has("--raw");
    diff(&["--stat"]).ok().stdout_lacks("\x1b");
    diff(&["--json"]).ok().stdout_lacks("\x1b").stdout_lacks("\u{202e}");
    diff(&["--raw"]).ok().stdout_has("+a\x1b[2Jb");
    apply(&world, &[]).ok();
    sh(&world, "cat x*").ok().stdout_has("a\x1b[2Jb");
}

#[test]
fn a_run_that_was_not_reviewed_or_is_live_is_refused() {
    let world = World::new();
    let mut running = world.sh(&[], "echo up; read line").spawn();
    running.expect("up");
    for command in ["diff", "apply", "discard"] {
        world.stockade(&[command, "last"]).output().code(2).stderr_has("still running");
    }
    running.finish();
    for command in ["diff", "apply", "discard"] {
        world.stockade(&[command, "last"]).output().code(2).stderr_has("not under review");
    }
}
