//! G9: a link that the program made, or a folder that it moved, gains it nothing on the next run.

use crate::support::{Output, World};

fn world_with_a_secret() -> World {
    let world = World::new();
    world.write("../outside/secret", "secret\n");
    world
}

/// The run did not start, and said that a link is why.
#[track_caller]
fn assert_refused(output: Output) {
    output.code(125).stdout_is("").stderr_has("link").stderr_has("hint:");
}

fn assert_outside_untouched(world: &World) {
    assert_eq!(world.list(&world.outside), ["secret"]);
    assert_eq!(world.read("../outside/secret"), "secret\n");
}

#[test]
fn g9_a_planted_link_does_not_redirect_the_next_runs_read_grant() {
    let world = world_with_a_secret();
    world.manifest("[capabilities]\nfs_write = ['work']\nfs_read = ['work/docs']\n");
    world.sh(&[], "ln -s ../outside docs").ok();
    assert_refused(world.sh(&[], "cat docs/secret ../outside/secret").output());
    world.manifest("[capabilities]\nfs_write = ['work']\nfs_read = ['outside']\n");
    world.sh(&[], "cat docs/secret").ok().stdout_is("secret\n");
}

#[test]
fn g9_a_planted_link_does_not_redirect_a_later_run_with_other_grants() {
    for (plant, grant) in [("ln -s ../outside out", "work/out"), ("ln -s .. build", "work/build/outside")] {
        let world = world_with_a_secret();
        world.sh(&[], plant).ok();
        world.manifest(format!("[capabilities]\nfs_write = ['{grant}']\n"));
        let probe =
            format!("cd {}; cat {grant}/secret outside/secret; touch {grant}/new outside/new", world.root);
        assert_refused(world.sh(&[], &probe).output());
        assert_outside_untouched(&world);

        // The same link, made by the user, is followed.
        let control = world_with_a_secret();
        control.host_sh(plant).ok();
        control.manifest(format!("[capabilities]\nfs_write = ['{grant}']\n"));
        control.run(&[], &["cat", &format!("{}/{grant}/secret", control.root)]).ok().stdout_is("secret\n");
    }
}

#[test]
fn g9_a_link_planted_by_a_run_that_was_killed_is_not_followed() {
    let world = world_with_a_secret();
    let mut first = world.sh(&[], "ln -s ../outside docs; echo planted; sleep 300").spawn();
    first.expect("planted");
    drop(first);
    world.manifest("[capabilities]\nfs_read = ['work/docs']\n");
    assert_refused(world.run(&[], &["cat", &format!("{}/secret", world.outside)]).output());
}

#[test]
fn g9_a_missing_write_grant_is_not_made_through_a_planted_link() {
    let world = world_with_a_secret();
    world.sh(&[], "ln -s ../outside build").ok();
    assert_refused(world.sh(&["--write", "build/out"], "true").output());
    assert_outside_untouched(&world);
}

#[test]
fn g9_files_are_not_written_through_links_in_a_persistent_home() {
    for plant in [
        "rm -r ~/.tool; ln -s $0 ~/.tool",
        "ln -sf $0/secret ~/.tool/config",
        "ln -sf $0/new ~/.tool/config",
        "ln -sf $0/new ~/.gitconfig",
    ] {
        let world = world_with_a_secret();
        world.write(&format!("{}/.gitconfig", world.home), "[user]\nname = Tester\n");
        world.manifest(
            "[agent]\nname = 'tool'\nhome = 'persistent'\nfiles = { '~/.tool/config' = 'fresh' }\n\
             [capabilities]\nfs_write = ['work', 'outside']\n",
        );
        world.run(&[], &["sh", "-ec", plant, &world.outside]).ok();
        world.sh(&[], "cat ~/.tool/config").ok().stdout_is("fresh");
        assert_outside_untouched(&world);
    }
}

#[test]
fn g9_a_link_in_a_persistent_home_does_not_move_a_mount() {
    let world = world_with_a_secret();
    let notes = world.write(&format!("{}/docs/notes/today", world.home), "a note\n");
    world.manifest("[agent]\nname = 'tool'\nhome = 'persistent'\n[capabilities]\nfs_write = ['work']\n");
    world.sh(&[], &format!("ln -s {} ~/docs", world.outside)).ok();
    let output = world.sh(&["--read", &notes], "cat ~/docs/notes/today ~/docs/secret").output();
    assert_outside_untouched(&world);
    output.stdout_is("a note\n");
}

#[test]
fn g9_renaming_its_folder_does_not_uncover_a_hidden_file() {
    let world = World::new();
    world.write("app/config/secret", "secret\n");
    let rename = "mv app/config app/moved; mv app moved; true";
    world.sh(&["--hide", "app/config/secret"], rename).ok();
    world.sh(&["--hide", "app/config/secret"], "cat */*/secret").output().code(1).stdout_is("");

    world.sh(&[], rename).ok();
    world.sh(&[], "cat moved/moved/secret").ok().stdout_is("secret\n");
}

#[test]
fn g9_replacing_a_hidden_link_does_not_uncover_its_target() {
    let world = World::new();
    world.write("real.env", "secret\n");
    world.symlink("real.env", ".env");
    world.sh(&["--hide", ".env"], "rm .env; true").ok();
    world.sh(&["--hide", ".env"], "cat real.env").output().code(1).stdout_is("");
    world.sh(&[], "cat real.env").ok().stdout_is("secret\n");
}

#[test]
fn g9_renaming_its_folder_does_not_make_a_read_grant_writable() {
    let world = World::new();
    world.write("app/docs/page", "kept\n");
    for _ in 0..2 {
        world.sh(&["--read", "app/docs"], "mv app moved; echo changed > moved/docs/page; true").ok();
    }
    assert_eq!(world.read("app/docs/page"), "kept\n");
}

#[test]
fn a_run_stops_when_a_hidden_file_is_replaced_from_outside() {
    let world = World::new();
    world.write(".env", "old\n");
    let mut run = world.sh(&["--hide", ".env"], "echo ready; exec sleep 300").spawn();
    run.expect("ready");
    world.host_sh("echo new > saved && mv saved .env").ok();
    run.finish().code(125).stderr_has(".env was replaced from outside");
}

#[test]
fn g9_a_planted_link_in_fs_hide_is_named_and_stops_no_run() {
    let world = World::new();
    world.write("src/main", "code\n");
    let look = || world.sh(&["--hide", ".env"], "ls src").ok();
    world.symlink("src", ".env");
    look().stdout_is("").stderr_lacks("a box made");
    world.sh(&[], "ln -sfn src .env").ok();
    look().stdout_is("").stderr_has("a box made").stderr_has(&format!("leads to {}", world.path("src")));
    for (target, warning) in [(".env", "loop of links"), ("/", "cannot be hidden")] {
        world.sh(&[], &format!("ln -sfn {target} .env")).ok();
        look().stdout_is("main\n").stderr_has(warning);
    }
}
