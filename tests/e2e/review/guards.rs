//! What a box may not do, it may not do under review either, nor by way of `apply`.

use super::everyday::repository;
use super::{Way, apply, host};
use crate::support::PYTHON;

const FLAGS: [&str; 6] = ["--hide", "config/.env", "--hide", "secrets", "--read", "vendor"];

/// A script in which each of `attempts`, a line of Python, has to fail.
fn all_fail(attempts: &[&str]) -> String {
    let each = |attempt: &&str| format!("if {PYTHON} -ISc \"import os; {attempt}\"; then exit 9; fi");
    attempts.iter().map(each).collect::<Vec<_>>().join("\n")
}

#[test]
fn masks_read_grants_and_pins_hold() {
    let attempts = [
        "open('config/.env').read()",
        "open('secrets/key').read()",
        "open('vendor/lib', 'w')",
        "open('.git/hooks/pre-commit', 'w')",
        "os.link('config/.env', 'link')",
        "os.rename('config/.env', 'env')",
        "os.rename('config', 'c')",
        "os.rename('secrets', 's')",
        "os.rename('vendor', 'v')",
    ];
    for way in Way::BOTH {
        let world = repository(way);
        for file in ["config/.env", "config/plain", "secrets/key", "vendor/lib"] {
            world.write(
                file,
                if file.ends_with("plain") || file.ends_with("lib") { "x" } else { "made-up-key" },
            );
        }
        let script = format!(
            "{}\n{}; ls -A config; cat vendor/lib",
            all_fail(&attempts),
            all_fail(&["os.rename('.git', 'g')"])
        );
        way.review(&world, &FLAGS, &script).stdout_is(".env\nplain\nx").stderr_has("nothing is held");
        world.host_sh("grep -rls made-up-key ../state").output().stdout_is("");
        let control = ["--write", ".git/hooks"];
        way.review(&world, &control, &format!("{PYTHON} -ISc \"import os; {}\"", attempts.join("; ")));
    }
}

#[test]
fn the_trace_and_the_exec_list_hold() {
    for way in Way::BOTH {
        let world = way.world();
        world.executable("tool", "#!/bin/sh\necho ran\n");
        let script = "./tool; echo forged > trace; read line < trace; echo \"[$line]\"";
        let output = world.sh(&["--review", "--exec", "sh", "--trace", "trace"], script).output();
        output.stdout_is("[]\n").stderr_has("nothing is held");
        assert!(world.read("trace").lines().all(|line| line.starts_with('{')));
        way.review(&world, &["--exec", "./tool"], "./tool").stdout_is("ran\n");
    }
}

#[test]
fn forged_overlay_marks_show_nothing_and_remove_nothing() {
    let forge = "import ctypes, os, stat
def attempt(call, *operands):
    try: call(*operands)
    except OSError: pass
os.mkdir('window'); open('peek', 'w').close()
for prefix in ['user.overlay.', 'trusted.overlay.']:
    for path, mark, value in [('window', 'redirect', b'/secrets'), ('peek', 'redirect', b'/config/.env'),
            ('peek', 'metacopy', b''), ('peek', 'whiteout', b''), ('config', 'opaque', b'y'), ('.', 'opaque', b'y')]:
        attempt(os.setxattr, path, prefix + mark, value)
attempt(os.mknod, 'config/later', stat.S_IFCHR, 0)
open('spare', 'w').close(); os.rename('spare', 'config/later')
ctypes.CDLL(None).renameat2(-100, b'config/later', -100, b'spare', 4)
print(os.listdir('window'), repr(open('peek').read()))";
    for way in Way::BOTH {
        let world = way.world();
        let kept = ["config/.env", "config/plain", "secrets/key", "vendor/lib"];
        kept.iter().for_each(|file| drop(world.write(file, "made-up-key")));
        way.review(&world, &FLAGS, &format!("{PYTHON} -ISc \"{forge}\"")).stdout_is("[] ''\n");
        world.stockade(&["diff", "last"]).output().stdout_has("peek").stdout_lacks("made-up-key");
        world.stockade(&["apply", "last"]).output();
        assert!(kept.iter().all(|file| world.read(file) == "made-up-key"));
        assert!(world.list("window").is_empty() && world.read("peek").is_empty());
        let marks = "import os; print([m for p in ['.', 'config', 'window', 'peek'] for m in os.listxattr(p) if 'overlay' in m])";
        world.host(&[PYTHON, "-c", marks]).ok().stdout_is("[]\n");
    }
}

#[test]
fn marks_that_an_earlier_run_left_on_the_real_files_uncover_nothing() {
    let world = Way::Overlay.world();
    world.write("secrets/key", "made-up-key");
    let plant = "import os; os.mkdir('window'); open('peek', 'w').truncate(11)
os.setxattr('window', 'user.overlay.redirect', b'/secrets'); os.setxattr('peek', 'user.overlay.metacopy', b'')
os.setxattr('peek', 'user.overlay.redirect', b'/secrets/key')";
    world.run(&["--hide", "secrets"], &[PYTHON, "-ISc", plant]).ok();
    let look = "touch window/x peek || true; mv window w || true; cat peek window/key w/key || echo looked";
    Way::Overlay
        .review(&world, &["--hide", "secrets"], look)
        .stdout_has("looked")
        .stdout_lacks("made-up-key");
}

#[test]
fn g8_changes_to_git_are_held_as_running_later_and_nothing_is_undone() {
    for way in Way::BOTH {
        let world = repository(way);
        host(&world, "git config include.path ../extra; git config core.hooksPath checks");
        let script = "git config core.fsmonitor ./evil; echo '#' > extra; mkdir checks; echo x > checks/pre-commit
            mkdir -p .git/modules/m; echo '#' > .git/modules/m/config; echo x > plain; sleep 0.2; git config core.fsmonitor";
        let output = way.review(&world, &[], script).stdout_is("./evil\n");
        assert!(world.denials().is_empty() && world.events_of("flag").is_empty(), "{output}");
        let changes = world.stockade(&["diff", "last", "--json"]).ok().json();
        let runs_later = |path: &str| {
            let is_it = |change: &&serde_json::Value| change["path"] == world.path(path);
            changes.as_array().unwrap().iter().find(is_it).unwrap()["runs_later"].is_string()
        };
        for path in [".git/config", "extra", "checks/pre-commit", ".git/modules/m/config"] {
            assert!(runs_later(path), "{path}: {changes}");
        }
        assert!(!runs_later("plain"));
    }
}

#[test]
fn g9_no_link_of_the_programs_is_followed() {
    for way in Way::BOTH {
        let world = way.world();
        let (outside, victim) = (&world.outside, world.write("../outside/file", "theirs\n"));
        world.write("dir/file", "x\n");
        world.write("moved/file", "x\n");
        world.symlink(outside, "moved/link");
        let before = host(&world, "ls -liR --full-time ../outside");
        let script = format!(
            "rm -r dir; ln -s {outside} dir; ln -s {victim} out; {PYTHON} -ISc \"import os; os.rename('moved', 'm')\""
        );
        way.review(&world, &[], &script);
        world.stockade(&["diff", "last"]).output().stdout_has("dir").stdout_lacks("theirs");
        apply(&world);
        assert_eq!(host(&world, "ls -liR --full-time ../outside"), before);
        assert_eq!(host(&world, "readlink dir m/link"), format!("{outside}\n{outside}\n"));
        // The next run's grants do not follow it either, though they follow the user's own.
        world.run(&["--read", "out"], &["cat", "out"]).output().code(125).stdout_is("");
        world.symlink(&victim, "own");
        world.run(&["--read", "own"], &["cat", "own"]).ok().stdout_is("theirs\n");
    }
}
