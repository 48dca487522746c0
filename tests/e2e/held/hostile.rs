//! Trees that a hostile program leaves.

use stockade_held::How;

use super::{Held, apply, filled, hold, listed, on_both, sh, tree};
use crate::support::{PYTHON, World};

#[test]
fn g9_apply_follows_no_link_that_the_program_made() {
    on_both(
        "mkdir d; echo 1 > d/key; echo 1 > f; echo secret > ../outside/key; ln -s ../outside old",
        |world, how| {
            hold(
                world,
                how,
                "rm -r d f old; ln -s ../outside d; ln -s ../outside/key f; mkdir old; echo evil > old/key",
            );
            world.stockade(&["diff", "last"]).ok().stdout_has("+../outside/key").stdout_lacks("secret");
            apply(world, &[]).ok();
            assert_eq!((world.read("d/key"), world.read("old/key")), ("secret\n".into(), "evil\n".into()));
            assert_eq!(world.list("../outside"), ["key"]);
        },
    );
}

#[test]
fn g9_apply_follows_no_link_that_has_appeared_since() {
    on_both("mkdir d; echo 1 > d/a; echo 1 > d/b; echo 1 > f", |world, how| {
        hold(world, how, "echo 2 > d/a; rm d/b; echo 2 > d/c; echo 2 > f");
        sh(world, "mv d f ../outside; ln -s ../outside/d ../outside/f .").ok();
        let outside = || sh(world, "grep -r . ../outside | sort").ok().stdout;
        let before = outside();
        assert_eq!(
            apply(world, &["--json"]).output().code(1).json()["conflicts"].as_array().unwrap().len(),
            4
        );
        apply(world, &["--force", "--skip-conflicts", "d/a", "d/b", "d/c", "f"]).output().code(1);
        assert_eq!((outside(), world.read("f")), (before, "2\n".into()));
    });
}

#[test]
fn g9_later_runs_distrust_an_applied_link() {
    let world = filled("echo secret > ../outside/key");
    hold(&world, How::Overlay, "ln -s ../outside theirs");
    apply(&world, &[]).ok();
    // Only a kernel from 6.13 on tells two moments in one tick apart.
    sh(&world, "sleep 0.02; ln -s ../outside mine").ok();
    world.run(&["--read", "mine"], &["cat", "mine/key"]).ok().stdout_is("secret\n");
    world.run(&["--read", "theirs"], &["cat", "theirs/key"]).output().code(125).stderr_has("is not followed");
}

#[test]
fn odd_files_are_applied_or_named() {
    on_both("echo 1 > old", |world, how| {
        let script = format!(
            "cp /bin/true suid; chmod 6755 suid; mkdir sgid; chmod 2755 sgid; mkfifo pipe; echo 1 > one; ln one two
            mkdir -p shut/in; echo 1 > shut/in/file; chmod 0 shut/in/file shut/in shut
            yes '' | head -n 250001 > lines; truncate -s 1T hole; echo end >> hole; {PYTHON} -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'"
        );
        hold(world, how, &script);
        let shown = world.stockade(&["diff", "last"]).ok();
        shown
            .stdout_has("b/hole differ, and are too large")
            .stdout_has("b/lines differ, and are too large")
            .stderr_has("socket: it is a socket or a device");
        apply(world, &[]).ok();
        let stat = "stat -c '%n %a %F' suid sgid pipe shut; test one -ef two; tail -c 4 hole; test $(du -k hole | cut -f1) -lt 999
            chmod 700 shut shut/in; stat -c %a shut/in/file";
        sh(world, stat).ok().stdout_is(
            "suid 755 regular file\nsgid 755 directory\npipe 644 fifo\nshut 0 directory\nend\n0\n",
        );
    });
}

#[test]
fn a_tree_of_any_depth_is_cut_off_and_removed() {
    let deep = format!(
        "{PYTHON} -c 'import os\nfor _ in range(1100): os.mkdir(\"d\" * 30); os.chdir(\"d\" * 30)\nos.chmod(\".\", 0)'"
    );
    on_both(":", |world, how| {
        let folder = hold(world, how, &format!("echo 1 > a; {deep}"));
        world.stockade(&["diff", "last", "--stat"]).ok().stderr_has("its path is too long");
        apply(world, &[]).ok();
        assert_eq!(world.read("a"), "1\n");
        world.stockade(&["prune", "--all"]).ok();
        assert!(!folder.exists());
    });
    // Also one that was never listed.
    let world = World::new();
    drop(Held::begin(&world, How::Overlay, &[]).program(&deep));
    world.stockade(&["prune", "--all", "--discard"]).ok().stdout_has("removed 1 run");
    assert_eq!(world.list("../state/stockade/runs"), [""; 0]);
}

#[test]
fn forged_overlay_marks_delete_nothing() {
    on_both("mkdir d; echo 1 > d/a; echo 1 > b", |world, how| {
        let before = tree(world);
        let forge = "import os, stat
for path, name, value in [('d', 'opaque', b'y'), ('d', 'redirect', b'/b'), ('b', 'whiteout', b'y'), ('b', 'metacopy', b'')]:
    try: os.setxattr(path, 'user.overlay.' + name, value)
    except OSError: pass
try: os.mknod('d/device', stat.S_IFCHR, 0)
except OSError: pass";
        world.write("../forge.py", forge);
        hold(world, how, &format!("{PYTHON} {}", world.path("../forge.py")));
        assert_eq!(listed(world), [""; 0]);
        apply(world, &[]).ok();
        assert_eq!(tree(world), before);
    });
}
