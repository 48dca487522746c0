//! What a child finds at a path: what its parent does, or less.

use std::os::unix::fs::{PermissionsExt, chown};

use super::world;
use crate::support::*;

#[test]
fn a_child_has_only_the_folders_that_it_names() {
    let world = world("");
    world.write("src/a", "source\n");
    world.write("src/notes", "private\n");
    world.write("other", "other\n");
    world.write(
        "child.toml",
        "[capabilities]\nfs_read = ['src']\nfs_write = ['out/new']\nfs_hide = ['src/notes']",
    );
    let at = &world.workspace;
    let inner =
        format!("cd {at}; cat src/a src/notes other; echo made > out/new/b; touch src/c beside; ls -A /tmp");
    let script = format!("touch /tmp/parents; stockade run --config child.toml -- sh -c '{inner}'");
    world.sh(&[], &script).ok().stdout_is("source\n").stderr_has("'beside': Read-only");
    assert_eq!(world.read("out/new/b"), "made\n");
    assert!(!world.exists("src/c"));
    world.sh(&[], &format!("stockade run -- sh -c '{inner}'")).ok().stdout_is("source\nprivate\nother\n");
    assert!(world.exists("src/c"));
}

#[test]
fn scratch_space_is_shared_only_by_name() {
    let world = world("");
    let script = "mkdir /tmp/job; echo in > /tmp/job/in; echo home > ~/note; ln -s /tmp/job ~/link
                  stockade run -- sh -c 'cat /tmp/job/in ~/note' 2> /dev/null
                  stockade run --write ~/link --read ~/note -- sh -c 'cat ~/link/in ~/note > /tmp/job/out'
                  stockade run --write /var/tmp -- touch here; cat /tmp/job/out";
    world.sh(&[], script).ok().stdout_is("in\nhome\n");
    assert!(world.exists("here"));
}

#[test]
fn a_child_of_a_reviewed_run_works_on_the_held_view() {
    let world = world("");
    world.write("kept", "real\n");
    let script = "echo held > kept; stockade run -- sh -c 'cat kept; echo child > new'; cat new";
    world.sh(&["--review"], script).ok().stdout_is("held\nchild\n").stderr_has("holds 2 changes");
    assert!(world.read("kept") == "real\n" && !world.exists("new"));
    world.write("a/b/file", "moved\n");
    let rename = format!("{PYTHON} -c 'import os; os.rename(\"b\", \"c\")'");
    world
        .sh(&["--review"], &format!("cd a; stockade run -- stockade run -- {rename}; cat c/file"))
        .ok()
        .stdout_is("moved\n");
    assert_eq!(world.list("a"), ["b"]);
}

#[test]
fn hides_and_repository_guards_hold_in_a_child() {
    let world = world("fs_hide = ['work/deep/.env']");
    world.write("deep/.env", "key");
    world.host_sh("git init -q").ok();
    let inner = "cat deep/.env; mv deep x; mv .git y; touch .git/hooks/pre-commit; git config core.pager evil
                 git remote add origin https://a.test/r; mkdir free; mv free moved";
    world.sh(&[], &format!("stockade run -- stockade run -- sh -c '{inner}'")).ok().stdout_is("");
    assert_eq!(world.list("."), [".git", "deep", "moved"]);
    assert!(!world.exists(".git/hooks/pre-commit") && !world.read(".git/config").contains("evil"));
    world.sh(&[], "stockade run --write .git/hooks -- true").output().code(125).stderr_has("write:");
}

/// Root's box stands in for the owner of each grant, and a child's grant must not choose another.
#[test]
fn a_child_enters_no_folder_that_its_parent_cannot() {
    let world = world("fs_read = ['shown']");
    let (closed, open) = (world.mkdir("../shown/closed"), world.mkdir("../shown/closed/open"));
    world.write("../shown/closed/open/file", "inside");
    let script = format!("{PYTHON} -c \"$0\" '{{\"fs_read\": [\"{open}\"]}}' cat {open}/file");
    let run = || world.run(&[], &["sh", "-c", &script, super::hostile::CLIENT]);
    run().ok().stdout_has("inside");
    if is_root() {
        chown(&closed, Some(4242), Some(4242)).unwrap();
    }
    let mode = if is_root() { 0o700 } else { 0 };
    std::fs::set_permissions(&closed, std::fs::Permissions::from_mode(mode)).unwrap();
    run().output().code(125).stdout_lacks("inside").stdout_has("Permission denied");
}
