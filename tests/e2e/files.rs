//! What the box shows of the host's files, and what it keeps to itself.

use std::os::unix::fs::MetadataExt;

use crate::support::{PYTHON, World, own_mounts};

#[test]
fn a_read_grant_cannot_be_changed_in_any_way() {
    let world = World::new();
    let file = world.write("../outside/file", "kept\n");
    let changes =
        ["echo x >> file", "chmod 600 file", "touch -d 2001-01-01 file", "mkdir new", "mv file moved"];
    let script = changes.map(|change| format!("({change}) 2>/dev/null && echo changed")).join("\n");
    let script = format!("cd ../outside; cat file\n{script}\ntrue");
    let before = std::fs::metadata(&file).unwrap();
    world.sh(&["--read", &world.outside], &script).ok().stdout_is("kept\n");
    let after = std::fs::metadata(&file).unwrap();
    assert_eq!((after.ctime(), after.ctime_nsec()), (before.ctime(), before.ctime_nsec()));
    world
        .sh(&["--write", &world.outside], &script)
        .ok()
        .stdout_is(&format!("kept\n{}", "changed\n".repeat(5)));
}

#[test]
fn the_most_specific_grant_decides() {
    let world = World::new();
    world.mkdir("docs/drafts");
    let script = "for folder in . docs docs/drafts; do touch $folder/new 2>/dev/null && echo $folder; done";
    world.sh(&["--read", "docs", "--write", "docs/drafts"], script).ok().stdout_is(".\ndocs/drafts\n");
}

#[test]
fn hidden_paths_cannot_be_read_changed_or_linked() {
    let world = World::new();
    world.write(".env", "TOKEN=made-up\n");
    world.write("secrets/key", "made-up key\n");
    let probe =
        "cat .env secrets/key; ls secrets; ln .env linked && cat linked; echo x > .env; rm -rf secrets; true";
    world.sh(&["--hide", ".env", "--hide", "secrets"], probe).ok().stdout_is("");
    assert_eq!(world.list("."), [".env", "secrets"]);
    world.sh(&[], probe).ok().stdout_is("TOKEN=made-up\nmade-up key\nkey\nTOKEN=made-up\n");
}

#[test]
fn a_missing_write_grant_is_made_as_a_folder() {
    let world = World::new();
    world.sh(&["--write", "../outside/a/b"], "echo x > ../outside/a/b/file").ok();
    assert_eq!(world.read("../outside/a/b/file"), "x\n");
}

#[test]
fn the_program_starts_in_scratch_space_when_the_callers_folder_is_not_granted() {
    let world = World::new();
    world.write("private", "x");
    world.manifest("");
    world.sh(&[], "ls -A; echo y > new && cat new").ok().stdout_is("y\n");
    assert_eq!(world.list("."), ["private"]);
}

#[test]
fn w3_grants_may_be_links_and_hold_spaces_and_accents() {
    let world = World::new();
    world.write("../outside/mes notes/été.txt", "read\n");
    world.mkdir("../outside/résultats finaux");
    let notes = world.symlink("outside/mes notes", "../lien à lire");
    world.symlink("outside/résultats finaux", "../middle");
    let results = world.symlink(&format!("{}/middle", world.root), "../lien à écrire");
    let script =
        format!("cat '{notes}/été.txt' '../outside/mes notes/été.txt'; echo written > '{results}/ça va'");
    world.sh(&["--read", &notes, "--write", &results], &script).ok().stdout_is("read\nread\n");
    assert_eq!(world.read("../outside/résultats finaux/ça va"), "written\n");
}

#[test]
fn w3_a_hidden_link_hides_what_it_points_at() {
    let world = World::new();
    world.write("config/clé secrète", "secret\n");
    world.symlink("config/clé secrète", ".env");
    let probe = "cat .env 'config/clé secrète'";
    world.sh(&["--hide", ".env"], probe).output().code(1).stdout_is("");
    world.sh(&[], probe).ok().stdout_is("secret\nsecret\n");
}

#[test]
fn w3_dangling_links_do_not_stop_the_run() {
    let world = World::new();
    let read = world.symlink("nowhere", "../dangling");
    world.symlink("also-nowhere", ".env");
    world
        .sh(&["--read", &read, "--hide", ".env"], "echo started")
        .ok()
        .stdout_is("started\n")
        .stderr_has("dangling");
    assert_eq!(world.list("."), [".env"]);
}

#[test]
fn w3_a_workspace_and_a_home_reached_through_links_work() {
    let world = World::new();
    let (workspace, home) = (world.symlink("work", "../to-work"), world.symlink("home", "../to-home"));
    let script = "echo a > $PWD/file; echo b > ~/file; cat ~/file";
    world.sh(&[], script).cwd(&workspace).env("HOME", &home).ok().stdout_is("b\n");
    assert_eq!(world.read("file"), "a\n");
    assert_eq!(world.list(&world.home), [""; 0]);
}

#[test]
fn w3_resolv_conf_may_be_a_chain_of_links() {
    let server = crate::support::Server::http("found");
    for end in ["stub", "missing"] {
        let world = World::new();
        world.write("../outside/stub", "nameserver 127.0.0.53\n");
        let first = world.symlink(end, "../outside/resolv.conf");
        world.symlink(&first, &format!("{}/resolv.conf", world.mkdir("../etc")));
        let port = server.port;
        world.manifest(format!(
            "[capabilities]\nnetwork = ['api.test:{port}']\n[network]\nresolve = {{ 'api.test' = '127.0.0.1' }}\n"
        ));
        let setup = format!(
            "mount -t overlay -o lowerdir={}/etc:/etc overlay /etc; test $(readlink /etc/resolv.conf) = {first}",
            world.root
        );
        let fetch = ["curl", "-sS", "--noproxy", "*", &format!("http://api.test:{port}/")];
        own_mounts(world.run(&[], &fetch), &setup).ok().stdout_is("found");
    }
}

#[test]
fn w4_mktemp_works_when_the_callers_tmpdir_is_not_granted() {
    let world = World::new();
    let script = "file=$(mktemp) && echo x > $file && test $(cat $file) = x && printf $file";
    let output = world.sh(&[], script).env("TMPDIR", &world.outside).ok().stdout_has("/tmp/tmp.");
    assert!(!world.exists(&output.stdout));
    assert_eq!(world.list(&world.outside), [""; 0]);
}

#[test]
fn w4_a_project_under_tmp_works_and_the_hosts_tmp_gains_nothing() {
    let world = World::under("/tmp");
    world.write("../outside/file", "kept\n");
    let beside = format!("{}.beside", world.root);
    let script =
        format!("echo a > file; echo b > {beside}; cat {beside}; echo c > ../outside/file || echo refused");
    world.sh(&["--read", &world.outside], &script).ok().stdout_is("b\nrefused\n");
    assert_eq!(world.read("file"), "a\n");
    assert_eq!(world.read("../outside/file"), "kept\n");
    assert!(!world.exists(&beside));
}

#[test]
fn scratch_space_is_private_and_discarded() {
    let world = World::new();
    world.write(&format!("{}/mine", world.home), "x");
    let script = "for folder in /tmp /dev/shm ~; do ls $folder | grep -x -e left -e mine; touch $folder/left || exit; done";
    for _ in 0..2 {
        world.sh(&[], script).ok().stdout_is("");
    }
    assert_eq!(world.list(&world.home), ["mine"]);
}

#[test]
fn w5_rename_and_link_work_across_folders_of_the_workspace() {
    let world = World::new();
    world.write("a/file", "x");
    world.write("a/folder/inner", "y");
    world.write("b/.env", "hidden");
    world.mkdir("c");
    let script = "import os
os.link('a/file', 'b/linked'); os.rename('a/file', 'b/moved'); os.rename('b/moved', 'c/moved')
os.rename('a/folder', 'b/folder'); os.link('b/folder/inner', 'top')";
    world.run(&["--hide", "b/.env"], &[PYTHON, "-c", script]).ok();
    let inode = |path| std::fs::metadata(world.path(path)).unwrap().ino();
    assert_eq!(inode("b/linked"), inode("c/moved"));
    assert_eq!(inode("top"), inode("b/folder/inner"));
    assert_eq!(world.list("a"), [""; 0]);
}

/// Adds one to the number in `~/.tool.json`, saving it as careful tools do.
const SAVE_SETTINGS: &str = "import fcntl, os, pathlib
home = pathlib.Path.home(); settings = home / '.tool.json'; draft = home / '.tool.json.tmp'
with open(home / '.tool.json.lock', 'x') as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    draft.write_text(str(int(settings.read_text() if settings.exists() else 0) + 1))
    os.rename(draft, settings)
    os.unlink(lock.name)
print(settings.read_text())";

#[test]
fn w6_settings_are_saved_by_rename_and_last_in_a_persistent_home() {
    let world = World::new();
    let users_own = world.write(&format!("{}/.tool.json", world.home), "100");
    for (home, counts) in [("ephemeral", ["1\n", "1\n"]), ("persistent", ["1\n", "2\n"])] {
        world.manifest(format!(
            "[agent]\nname = 'tool'\nhome = '{home}'\n[capabilities]\nfs_write = ['work']\n"
        ));
        for count in counts {
            world.run(&[], &[PYTHON, "-c", SAVE_SETTINGS]).ok().stdout_is(count);
        }
    }
    assert_eq!(world.read(&users_own), "100");
}

#[test]
fn a_persistent_home_belongs_to_one_agent_in_one_workspace() {
    let world = World::new();
    let save = |agent: &str, workspace: &str| {
        world.manifest(format!(
            "[agent]\nname = '{agent}'\nhome = 'persistent'\n[capabilities]\nfs_write = ['${{PWD}}']\n"
        ));
        world.run(&[], &[PYTHON, "-c", SAVE_SETTINGS]).cwd(workspace).ok()
    };
    save("one", &world.workspace).stdout_is("1\n");
    save("two", &world.workspace).stdout_is("1\n");
    save("one", &world.outside).stdout_is("1\n");
    save("one", &world.workspace).stdout_is("2\n");
}

#[test]
fn files_are_written_into_the_boxs_home() {
    let world = World::new();
    world.manifest("[agent]\nname = 'tool'\nfiles = { '~/.tool/config' = 'agent = ${STOCKADE_AGENT}' }\n");
    world.sh(&[], "echo ! >> ~/.tool/config; cat ~/.tool/config").ok().stdout_is("agent = tool!\n");
    assert_eq!(world.list(&world.home), [""; 0]);
}

#[test]
fn w7_a_write_outside_the_grants_is_an_error() {
    let world = World::new();
    let name = format!("{}.new", world.root.rsplit('/').next().unwrap());
    for folder in [&world.outside, &world.root, "", "/etc", "/usr", "/var", "/dev", "/sys"] {
        let path = format!("{folder}/{name}");
        let script = format!("(echo x > {path}) || echo no file; mkdir {path} || echo no folder");
        world.sh(&[], &script).ok().stdout_is("no file\nno folder\n");
        assert!(!world.exists(&path));
    }
    world.sh(&["--write", &world.outside], "echo x > ../outside/new").ok();
    assert_eq!(world.read("../outside/new"), "x\n");
}

#[test]
fn state_and_config_are_unseen_when_a_parent_is_granted() {
    let world = World::new();
    world.write("../state/stockade/marker", "state\n");
    world.write("../config/stockade/marker", "config\n");
    world.write("../state/other/marker", "other\n");
    let probe = "cd ..; cat */*/marker; find state/stockade config/stockade -mindepth 1
                 touch state/stockade/new config/stockade/new; mv state/stockade state/moved; mv config moved; true";
    for flag in ["--read", "--write"] {
        world.sh(&[flag, &world.root], probe).ok().stdout_is("other\n");
    }
    assert_eq!(world.list("../state"), ["other", "stockade"]);
    assert_eq!(world.list("../config/stockade"), ["marker"]);
    assert!(!world.exists("../state/stockade/new"));
}

#[test]
fn a_config_folder_that_does_not_exist_yet_cannot_be_planted() {
    let world = World::new();
    let probe = "mkdir -p ../config/stockade/agents ../config/other; true";
    world.sh(&["--write", &world.config], probe).ok();
    assert!(world.exists("../config/other"));
    assert!(!world.exists("../config/stockade/agents"));
}

#[test]
fn proc_shows_only_the_box_and_sys_no_hardware() {
    let world = World::new();
    world.run(&[], &["ps", "-e", "-o", "ppid="]).ok().stdout_is("      0\n      1\n");
    let hardware = "ls -d /sys/block/* /sys/bus/* /sys/firmware/* 2>/dev/null | head -n 1 | wc -l";
    world.sh(&[], hardware).ok().stdout_is("0\n");
    world.host_sh(hardware).ok().stdout_is("1\n");
    world.sh(&[], "free > /dev/null && nproc").ok().stdout_is(&world.host(&["nproc"]).ok().stdout);
}

#[test]
fn dev_holds_only_harmless_devices_until_one_is_granted() {
    let world = World::new();
    let harmless = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n";
    world.sh(&[], "ls /dev | xargs").ok().stdout_is(harmless);
    world.sh(&[], "head -qc 2 /dev/zero /dev/random /dev/urandom | wc -c").ok().stdout_is("6\n");

    // A stand-in, so that the test needs no hardware and opens no real device.
    let setup = "mkdir ../dev; touch ../dev/null ../dev/fuse
                 mount --bind /dev/null ../dev/null; mount --bind /dev/zero ../dev/fuse
                 for name in zero full random urandom tty; do touch ../dev/$name; mount --bind /dev/$name ../dev/$name; done
                 mount --rbind ../dev /dev";
    let probe = "echo x > /dev/fuse && head -c 3 /dev/fuse";
    world.manifest("[capabilities]\ndevices = ['fuse']\n");
    own_mounts(world.sh(&[], probe), setup).ok().stdout_is("\0\0\0");
    let world = World::new();
    own_mounts(world.sh(&[], probe), setup).output().code(2).stdout_is("");
    assert_eq!(world.events_of("write")[0]["fix"], r#"add "fuse" to devices"#);
}

#[test]
fn a_persistent_home_that_is_in_the_way_is_named() {
    let world = World::new();
    world.manifest("[agent]\nhome = 'persistent'\nfiles = { '~/.tool' = 'x' }\n");
    world.sh(&[], "rm ~/.tool; mkdir -p ~/.tool/more").ok();
    world.run(&[], &["true"]).output().code(125).stderr_has(".tool").stderr_has("homes/v1");
}
