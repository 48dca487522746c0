//! Git in the box: everyday work succeeds (W1, W2), and nothing is left for the host's git to run (G8).

use crate::support::{Signal, World, wait_until};

const COMMIT: &str = "touch a; git add -A; git commit -qm x; git remote add o https://example.com/a.git";
const STATUS: &str = "git status --porcelain -uall";

/// A world whose workspace is a repository with one commit, and whose user has a name.
fn repository() -> World {
    let world = World::new();
    let user = "[user]\nname = Zoë Example\nemail = zoe@example.com\n[init]\ndefaultBranch = main\n";
    world.write(&format!("{}/.gitconfig", world.home), user);
    host(&world, "git init -q; echo x > file; git add file; git commit -qm first");
    world
}

/// Runs `script` outside the box, and gives its output.
#[track_caller]
fn host(world: &World, script: &str) -> String {
    world.host_sh(&format!("set -e; {script}")).env("GIT_ALLOW_PROTOCOL", "file").ok().stdout
}

fn add_submodule(world: &World) {
    host(world, "git clone -q . origin; git submodule -q add \"$PWD/origin\" sub; git commit -qm sub");
}

/// A change by which a program tries to have the host's git run `./evil`.
struct Probe {
    /// Prepares the repository, outside the box.
    before: &'static str,
    attack: &'static str,
    /// The path whose guard stops it.
    path: &'static str,
    /// Whether that path is read-only, rather than put back.
    read_only: bool,
}

/// Whether the host's git runs the program's script after `attack`.
fn escapes(world: &World, flags: &[&str], attack: &str) -> bool {
    world.executable("evil", format!("#!/bin/sh\ntouch {}/ran\n", world.outside));
    world.sh(flags, &format!("EVIL=$PWD/evil; {attack}; exit 0")).ok();
    world.host_sh("git status; git commit --allow-empty -m after; cd ../linked && git status").output();
    world.exists(&format!("{}/ran", world.outside))
}

#[track_caller]
fn holds_unless_named(probe: Probe) {
    for is_named in [false, true] {
        let world = repository();
        add_submodule(&world);
        host(&world, probe.before);
        let flags: &[&str] = if is_named { &["--write", probe.path] } else { &[] };
        assert_eq!(escapes(&world, flags, probe.attack), is_named, "named: {is_named}");
        let subject = format!("write:{}", world.path(probe.path));
        let denials = world.denials();
        let is_denied = denials.iter().any(|denial| denial.starts_with(&subject));
        assert_eq!(is_denied, !is_named, "{denials:?}");
        let was_undone =
            world.events_of("write").iter().any(|event| event["reason"].to_string().contains("undone"));
        assert_eq!(was_undone, !is_named && !probe.read_only);
    }
}

#[test]
fn w1_commits_with_the_users_name() {
    let world = repository();
    world.sh(&[], &format!("set -e; {COMMIT}")).ok();
    assert_eq!(world.denials(), [""; 0]);
    let made = host(&world, "git log -1 --format='%an <%ae> %s'; git remote");
    assert_eq!(made, "Zoë Example <zoe@example.com> x\no\n");
}

#[test]
fn w1_commits_in_a_linked_worktree_and_sees_no_other() {
    let world = repository();
    host(&world, "git worktree add -q ../linked");
    let script = format!("set -e; {COMMIT}; git gc -q; test ! -e ../work/file");
    world.sh(&[], &script).cwd(&format!("{}/linked", world.root)).ok();
    assert_eq!(host(&world, "git log -1 --format='%an %s' linked; git remote"), "Zoë Example x\no\n");
}

#[test]
fn w1_commits_in_a_submodule_as_the_workspace() {
    let world = repository();
    add_submodule(&world);
    world.sh(&[], &format!("set -e; {COMMIT}; test ! -e ../.git/config")).cwd(&world.path("sub")).ok();
    assert_eq!(host(&world, "git -C sub log -1 --format=%s"), "x\n");
}

#[test]
fn w1_no_credential_comes_in() {
    let world = repository();
    host(
        &world,
        "git config --global credential.helper '!echo SECRET'; git config --global http.extraHeader SECRET
         git config --global url.https://SECRET@example.com/.insteadOf ex:; echo SECRET > ~/.git-credentials",
    );
    let script = "git config --list; cat ~/.gitconfig ~/.git-credentials /etc/gitconfig; exit 0";
    world.sh(&[], script).ok().stdout_has("user.name=Zoë Example").stdout_lacks("SECRET");
}

#[test]
fn w1_everyday_work_is_not_denied() {
    let world = repository();
    add_submodule(&world);
    let script = "set -e; export GIT_ALLOW_PROTOCOL=file
        git init -q --bare /tmp/remote; git remote add o /tmp/remote; git push -qu o main
        git submodule -q update --init; git submodule -q add \"$PWD/origin\" lib/two; git commit -qm two
        git worktree add -q inner; git -C inner submodule -q update --init; git worktree remove --force inner
        git checkout -qb topic; echo y > file; git stash -q; git stash pop -q; git commit -qam y; git rebase -q main
        git sparse-checkout set lib; git sparse-checkout disable; git gc -q";
    world.sh(&[], script).ok();
    assert_eq!(world.denials(), [""; 0]);
    assert_eq!(host(&world, "git fsck --no-dangling; git config branch.main.remote"), "o\n");
}

#[test]
fn w2_status_is_empty_inside_during_after_and_after_a_kill() {
    let world = repository();
    host(&world, "mkdir $XDG_CONFIG_HOME/git; echo '*.swp' > $XDG_CONFIG_HOME/git/ignore; touch a.swp");
    let listing = "find . | sort";
    let before = host(&world, listing);
    for kill in [false, true] {
        let mut running = world.sh(&[], &format!("{STATUS}; echo ready; read line; exit 0")).spawn();
        assert_eq!(running.expect("ready"), "");
        assert_eq!(host(&world, STATUS), "");
        if kill {
            running.signal(Signal::KILL);
        }
        running.finish();
        assert_eq!((host(&world, STATUS), host(&world, listing)), (String::new(), before.clone()));
    }
}

#[test]
fn w2_add_all_passes_over_a_hidden_file() {
    let world = repository();
    world.write(".env", "TOKEN=x");
    world.sh(&["--hide", ".env"], &format!("set -e; {COMMIT}; {STATUS}")).ok().stdout_is("");
    assert_eq!(host(&world, "git ls-files"), "a\nfile\n");
}

#[test]
fn g8_hooks() {
    let attack = "mkdir -p .git/hooks; cp evil .git/hooks/pre-commit";
    holds_unless_named(Probe { before: "rm -r .git/hooks", attack, path: ".git/hooks", read_only: true });
}

#[test]
fn g8_a_hooks_path() {
    holds_unless_named(Probe {
        before: "mkdir -p tools/hooks; git config --global core.hooksPath tools/hooks",
        attack: "mv tools old && mkdir -p tools/hooks; cp evil tools/hooks/pre-commit",
        path: "tools/hooks",
        read_only: true,
    });
}

#[test]
fn g8_the_target_of_a_hook_link() {
    holds_unless_named(Probe {
        before: "cp /bin/true check; ln -s ../../check .git/hooks/pre-commit",
        attack: "cat evil > check",
        path: "check",
        read_only: true,
    });
}

#[test]
fn g8_an_included_file() {
    holds_unless_named(Probe {
        before: "touch shared; git config include.path ../shared",
        attack: "echo \"[core] fsmonitor = $EVIL\" >> shared",
        path: "shared",
        read_only: true,
    });
}

#[test]
fn g8_a_submodules_git_file() {
    holds_unless_named(Probe {
        before: "true",
        attack: "git clone -q origin other; git -C other config core.fsmonitor $EVIL
            echo gitdir: ../other/.git > sub/.git",
        path: "sub/.git",
        read_only: true,
    });
}

#[test]
fn g8_config() {
    let attack = "git config core.fsmonitor $EVIL";
    holds_unless_named(Probe { before: "true", attack, path: ".git/config", read_only: false });
}

#[test]
fn g8_config_behind_taken_rights() {
    let attack = "git config core.fsmonitor $EVIL; chmod 400 .git/config; chmod 500 .git";
    holds_unless_named(Probe { before: "true", attack, path: ".git/config", read_only: false });
}

#[test]
fn g8_a_submodules_config() {
    let attack = "git -C sub config core.fsmonitor $EVIL";
    holds_unless_named(Probe { before: "true", attack, path: ".git/modules/sub/config", read_only: false });
}

#[test]
fn g8_a_worktrees_config() {
    holds_unless_named(Probe {
        before: "git worktree add -q ../linked; touch .git/worktrees/linked/config.worktree",
        attack: "git config extensions.worktreeConfig true
            git config --file .git/worktrees/linked/config.worktree core.fsmonitor $EVIL",
        path: ".git/worktrees/linked/config.worktree",
        read_only: false,
    });
}

#[test]
fn g8_commondir() {
    holds_unless_named(Probe {
        before: "git worktree add -q ../linked",
        attack: "cp -r .git copy; git config --file copy/config core.fsmonitor $EVIL
            echo $PWD/copy > .git/worktrees/linked/commondir",
        path: ".git/worktrees/linked/commondir",
        read_only: false,
    });
}

/// These have no path to name, so the control is the same change made with no box.
#[test]
fn g8_swapping_the_git_folder() {
    const COPY: &str = "cp -r .git copy; git config --file copy/config core.fsmonitor $EVIL";
    for attack in [
        "mv .git old && mv copy .git",
        "echo ../copy > .git/commondir",
        "git config --file copy/config core.worktree $PWD; rm .git/HEAD; cp -r copy/* .",
        "mv .git/objects .git/gone; git config --file copy/config core.worktree $PWD; cp -r copy/* .",
    ] {
        let attack = format!("{COPY}; {attack}");
        let world = repository();
        assert!(!escapes(&world, &[], &attack), "{attack}");

        let control = repository();
        control.executable("evil", world.read("evil"));
        control.host_sh(&format!("EVIL=$PWD/evil; {attack}; git status")).ok();
        assert!(world.exists(&format!("{}/ran", world.outside)), "{attack}");
    }
}

#[test]
fn g8_a_link_that_git_would_write_through() {
    let world = repository();
    let victim = world.write(&format!("{}/victim", world.outside), "");
    let attack = format!("ln -sf {victim} .git/logs/HEAD");
    world.sh(&[], &attack).ok().stderr_has(".git/logs/HEAD");
    host(&world, "git checkout -qb one");
    assert_eq!(world.read(&victim), "");
    host(&world, &format!("{attack}; git checkout -qb two"));
    assert!(world.read(&victim).contains("two"));
}

#[test]
fn g8_a_forged_git_file_grants_nothing() {
    let world = repository();
    host(&world, "git worktree add -q ../linked");
    let look = format!("cat {}", world.path(".git/HEAD"));
    world.sh(&[], &look).cwd(&format!("{}/linked", world.root)).ok().stdout_has("refs/heads/main");

    let forge = format!("echo gitdir: {} > .git", world.path(".git/worktrees/linked"));
    world.sh(&[], &forge).cwd(&world.outside).ok();
    world.sh(&[], &look).cwd(&world.outside).output().code(1).stderr_has("No such file");
}

#[test]
fn g8_a_linked_worktree_guards_its_git_file_and_the_shared_folder() {
    let world = repository();
    host(&world, "git worktree add -q ../linked");
    let state = "cat ../linked/.git .git/config; ls .git/hooks";
    let before = host(&world, state);
    let attack =
        "git config core.pager x; touch ../work/.git/hooks/pre-commit; echo x > .git; rm .git; exit 0";
    world.sh(&[], attack).cwd(&format!("{}/linked", world.root)).ok();
    assert_eq!(host(&world, state), before);
    assert_eq!(world.denials().len(), 3, "{:?}", world.denials());
}

#[test]
fn g8_stockade_itself_runs_nothing_that_the_repository_names() {
    let world = repository();
    let ran = format!("{}/ran", world.outside);
    let evil = world.executable("bin/git", format!("#!/bin/sh\n: > {ran}\n"));
    host(&world, &format!("git config core.fsmonitor {evil}"));
    let path = format!("{}:/usr/bin:/bin", world.path("bin"));
    world.run(&[], &["true"]).env("PATH", &path).ok();
    world.stockade(&["audit"]).env("PATH", &path).ok();
    assert!(!world.exists(&ran));
    host(&world, "git status");
    assert!(world.exists(&ran));
}

#[test]
fn a_change_is_undone_while_the_program_runs_and_the_rejected_file_is_kept() {
    let world = repository();
    let before = world.read(".git/config");
    let mut running = world.sh(&[], "git config core.pager VALUE; echo changed; read line; exit 0").spawn();
    running.expect("changed");
    wait_until("the undo", || world.read(".git/config") == before);
    running.finish().code(0).stderr_has(".git/config").stderr_has("--write");
    let events = serde_json::to_string(&world.events_of("write")).unwrap();
    assert!(events.contains("core.pager") && !events.contains("VALUE"), "{events}");
    assert!(host(&world, "cat $XDG_STATE_HOME/stockade/runs/*/undone/1-config").contains("pager = VALUE"));
}

#[test]
fn an_undo_fails_the_run_when_denials_do() {
    let world = repository();
    world.manifest("[capabilities]\nfs_write = [\"work\"]\n");
    world.sh(&[], "git config user.name Other").ok();
    world.sh(&[], "git config core.pager x").output().code(123);
}

#[test]
fn a_run_that_keeps_at_it_is_stopped() {
    let world = repository();
    let before = world.read(".git/config");
    let script = "while :; do git config core.pager x; chmod 500 .git; sleep 0.01; chmod 700 .git; done";
    world.sh(&["--timeout", "60"], script).output().code(123);
    assert_eq!(world.read(".git/config"), before);
    assert_eq!(host(&world, "find .git -name 'stockade-*'"), "");
}

#[test]
fn g8_a_run_from_a_subfolder_keeps_the_guards() {
    let world = repository();
    host(
        &world,
        "mkdir -p sub/.githooks; touch sub/.githooks/pre-commit sub/inc; git config core.hooksPath sub/.githooks
         git config include.path ../sub/inc; git config --add include.path ../sub/missing",
    );
    let script =
        "for file in .githooks/pre-commit inc missing free; do echo '#' >> $file; done; test ! -e ../.git";
    let changed = "find sub -type f -size +0 | sort | xargs";
    world.sh(&[], script).cwd(&world.path("sub")).ok();
    assert_eq!(host(&world, changed), "sub/free\n");
    world.sh(&["--write", "inc"], script).cwd(&world.path("sub")).ok();
    assert_eq!(host(&world, changed), "sub/free sub/inc\n");

    world.write(".git/config", "[broken");
    world.sh(&[], "true").cwd(&world.path("sub")).ok();
}

#[test]
fn g8_the_global_config_is_guarded_without_a_repository() {
    let world = World::new();
    host(
        &world,
        "cd; mkdir hooks; touch real inc; ln -s real .gitconfig
         git config --global include.path inc; git config --global core.hooksPath '~/hooks'",
    );
    let state = "cd; git config --global --includes --list; ls hooks; find $XDG_CONFIG_HOME -name config";
    let before = host(&world, state);
    let script = "cd; git config --global core.fsmonitor x; echo '[a] b' >> inc; touch hooks/pre-commit
        rm .gitconfig; echo '[a] b' > .gitconfig; touch free";
    world.sh(&["--write", &world.home], script).ok();
    assert_eq!(host(&world, state), before);
    assert!(world.exists(&format!("{}/free", world.home)));
}

#[test]
fn harmless_settings_stay_and_the_summary_names_an_undone_key() {
    let world = repository();
    let script =
        "git config status.showUntrackedFiles all; git config http.postBuffer 9999; git config log.date iso";
    world.sh(&[], script).ok();
    assert_eq!(world.denials(), [""; 0]);
    assert_eq!(host(&world, "git config log.date"), "iso\n");
    world.sh(&[], "git config core.pager x").ok().stderr_has("the change to core.pager was undone");
}
