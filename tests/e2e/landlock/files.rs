//! The box has the host's paths, and no mounts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::{Host, all_are};
use crate::support::is_root;

#[test]
fn modes_owners_times_and_attributes_change_only_in_writable_places() {
    let host = Host::new();
    let file = host.write("../outside/file", "text");
    let state = || fs::metadata(&file).map(|file| (file.mode(), file.ctime(), file.ctime_nsec())).unwrap();
    let before = state();
    all_are(host.probe(&[], &["change", &file]), &["EACCES", "ENOENT"]);
    all_are(host.probe(&["--read", &file], &["change", &file]), &["EACCES"]);
    all_are(host.probe(&["--read", &file], &["flags", &file]), &["ENOTSUP"]);
    assert_eq!(state(), before);

    all_are(host.probe(&["--write", &file], &["change", &file]), &["ok"]);
    let after = fs::metadata(&file).unwrap();
    assert_eq!((after.mode() & 0o777, after.mtime(), after.mtime_nsec()), (0o640, 2, 3));
    all_are(host.control(&["flags", &file]), &["ok"]);
    all_are(host.probe(&[], &["subvolumes"]), &["ENOTSUP"]);
    all_are(host.control(&["subvolumes"]), &["ENOTTY", "EFAULT"]);
    all_are(host.probe(&[], &["nameless"]), &["ENOENT"]);
}

#[test]
fn no_file_outside_opens_even_for_neither_reading_nor_writing() {
    let host = Host::new();
    let file = host.write("../outside/file", "text");
    all_are(host.control(&["no_access", &file]), &["ok"]);
    all_are(host.probe(&[], &["no_access", &file]), &["EACCES", "ENOSYS"]);
    assert_eq!(host.denials(), ["syscall:open(ioctl only)"]);
}

#[test]
fn its_home_and_scratch_space_are_its_own() {
    let host = Host::new();
    let (key, notes) = (host.write("../home/.ssh/key", "key"), host.write("../home/notes/a", "noted\n"));
    let script = "echo > ~/new; mktemp > /dev/null; cat ~/notes/a; ls ~; test ~ = $(getent passwd $USER | cut -d: -f6)";
    host.sh(&["--read", &notes], script).ok().stdout_is("noted\nnew\nnotes\n").stderr_is("");
    assert_eq!(host.list("../home"), [".ssh", "notes"]);
    all_are(host.probe(&[], &["read", &key, &host.home, "/tmp"]), &["EACCES"]);
    // What exists is no secret on this backend.
    host.run(&[], &["test", "-e", &key]).ok();

    assert!(!host.could(&[], "write:/tmp/new") && !host.could(&[], &format!("read:{}", host.root)));

    host.manifest(
        "agent.name = 'a'\nagent.home = 'persistent'\nagent.files = { '~/.tool/config' = '${HOME}' }",
    );
    host.sh(&[], "test $(cat ~/.tool/config) = ~ && echo kept > ~/state").ok();
    host.sh(&[], "cat ~/state").ok().stdout_is("kept\n");
}

#[test]
fn a_readable_grant_keeps_its_holes() {
    let host = Host::new();
    let (open, hidden) =
        (host.write("../outside/a/open", "open\n"), host.write("../outside/a/hidden", "hidden"));
    let state = host.write("../state/stockade/keys/mine", "key");
    let flags = ["--read", &host.root, "--hide", &hidden];
    all_are(host.probe(&flags, &["read", &hidden, &state, &format!("{}/stockade", host.state)]), &["EACCES"]);
    host.sh(&flags, &format!("cat {open}; ls ../outside/a")).ok().stdout_is("open\nhidden\nopen\n");
    assert!(!host.could(&flags, &format!("read:{hidden}")) && host.could(&flags, &format!("read:{open}")));
    all_are(host.probe(&flags[..2], &["read", &hidden]), &["ok"]);
}

#[test]
fn what_needs_a_mount_in_a_writable_grant_needs_review_or_the_opt_out() {
    let host = Host::new();
    host.write(".env", "secret\n");
    host.write("docs/a", "a\n");
    let refused = |flags: &[&str], words: &str| {
        host.run(flags, &["touch", "ran"]).output().code(125).stderr_has(words).stderr_has("--review");
        assert!(!host.exists("ran"));
    };
    refused(&["--hide", ".env"], "cannot enforce fs_hide");
    refused(&["--read", "docs"], "cannot enforce fs_read");
    refused(&["--trace", "trace.jsonl"], "cannot guard the trace");
    refused(&["--config", &host.write("box.toml", "capabilities.fs_write = ['.']")], "(the manifest)");
    refused(&["--unguarded", "--write", &host.root], "stockade's own files");
    host.executable("judge", "#!/bin/sh\n");
    let judged =
        host.write("../judged.toml", "capabilities.fs_write = ['work']\npolicy.approver = ['work/judge']");
    refused(&["--unguarded", "--config", &judged], "changing its approver");
    host.host(&["git", "init", "-q"]).ok();
    refused(&[], "(git hooks)");

    let opted = ["--unguarded", "--hide", ".env"];
    host.run(&opted, &["cat", ".env"])
        .ok()
        .stdout_is("secret\n")
        .stderr_has("unguarded: the program can read");
    assert!(host.could(&opted, "read:.env") && !host.could(&opted[1..], "read:.env"));
    // The watch on a repository's settings needs no mount.
    host.sh(&opted, "git config core.fsmonitor evil").output().stderr_has(".git/config");
    assert!(!host.read(".git/config").contains("evil"));
}

#[test]
fn under_review_it_works_in_a_copy_and_the_real_folder_is_closed() {
    let host = Host::new();
    host.host(&["git", "init", "-q"]).ok();
    let (secret, real) = (host.write(".env", "secret\n"), host.write("a", "old\n"));
    host.executable("job", "#!/bin/sh\necho new > a; echo > .git/hooks/pre-push; cat .env \"$1\"; true");
    let flags = ["--review", "--hide", ".env"];
    host.run(&flags, &["./job", &real]).ok().stdout_is("new\n").stderr_has("would later run outside");
    assert!(host.targets("write", "allow").contains(&real) && host.read("a") == "old\n");
    host.stockade(&["apply", "last", "a"]).ok();
    assert!(
        host.read("a") == "new\n" && host.read(".env") == "secret\n" && !host.exists(".git/hooks/pre-push")
    );

    // Paths among the arguments are moved to the copy, so these come on standard input.
    host.sh(&flags, "read path; echo x > $path")
        .stdin(&real)
        .output()
        .stderr_has("use a relative path")
        .code(2);
    let open = "import os, sys; os.open(input(), os.O_RDONLY, dir_fd=os.open('/usr', os.O_PATH))";
    host.run(&flags, &[crate::support::PYTHON, "-c", open])
        .stdin(&secret)
        .output()
        .stderr_has("PermissionError");
    assert_eq!(host.read("a"), "new\n");
}

#[test]
fn it_gets_none_of_its_callers_capabilities_nor_through_the_supervisor() {
    let host = Host::new();
    let status =
        host.run(&[], &["grep", "-E", "^(CapPrm|CapEff|CapAmb|NoNewPrivs)", "/proc/self/status"]).ok();
    assert_eq!(status.stdout.matches("0000000000000000").count(), 3);
    status.stdout_has("NoNewPrivs:\t1");
    let file = host.write("file", "text");
    fs::set_permissions(&file, Permissions::from_mode(0o000)).unwrap();
    let script = "cat file; chown 7 file && echo gave; chmod 4755 file && echo set; cat /etc/shadow; true";
    host.sh(&[], script).ok().stdout_is("");
    host.sh(&[], "exec 3>> /proc/sys/kernel/hostname").output().code(2);
    let etc = host.run(&["--read", "/etc"], &["cat", "/etc/shadow"]).output().stdout_is("");
    if is_root() {
        etc.code(125).stderr_has("only root may read");
        host.sh(&[], "chmod 2755 file").output().code(1);
        host.host(&["sh", "-c", "cat file; chown 7 file && echo gave"]).ok().stdout_is("textgave\n");
    }
}

#[test]
fn a_program_that_the_supervisor_cannot_read_changes_nothing_unrecorded() {
    let host = Host::new();
    let file = host.path("new");
    host.sh(&[], &format!("cp /bin/sh closed; chmod 111 closed; ./closed -c 'echo > {file}'")).output();
    // Root's supervisor reads it all the same.
    assert_eq!((host.exists("new"), host.targets("write", "allow").contains(&file)), (is_root(), is_root()));
}

#[test]
fn everyday_builds_work_below_a_home_that_has_settings() {
    let host = Host::new();
    host.write("../.cargo/config.toml", "this is private, and no TOML");
    host.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'");
    host.write("src/main.rs", "fn main() { println!(\"built\") }");
    host.run(&[], &["cargo", "run", "--offline", "--quiet"]).ok().stdout_is("built\n");
    let pool = "import multiprocessing; print(multiprocessing.Pool(2).map(abs, [-1]))";
    host.run(&["--write", "/dev/shm"], &[crate::support::PYTHON, "-c", pool]).ok().stdout_is("[1]\n");
}

#[test]
fn programs_that_pass_over_tmpdir_find_scratch_space_or_are_told_the_fix() {
    let host = Host::new();
    let pool = [
        crate::support::PYTHON,
        "-c",
        "import multiprocessing; print(multiprocessing.Pool(2).map(abs, [-1]))",
    ];
    host.run(&["--review"], &pool).output().stderr_has("pass --write /dev/shm");
    let output = host.run(&["--review", "--write", "/dev/shm"], &pool).ok();
    output.stdout_is("[1]\n").stderr_has("does not hold changes to /dev/shm");
    host.sh(&[], "echo > /tmp/stockade-refused").output().stderr_has("have the program use $TMPDIR");
    host.write("A.java", "class A { public static void main(String[] a) throws Exception { java.io.File.createTempFile(\"abc\", null); } }");
    host.run(&[], &["java", "-XX:-UsePerfData", "A.java"]).ok();
}

#[test]
fn root_unpacks_another_users_archive_and_is_warned_of_their_folder() {
    let host = Host::new();
    host.host_sh("touch f; tar --owner=1234 -cf a.tar f; rm f").ok();
    host.sh(&[], "tar xf a.tar").ok().stderr_is("");
    if is_root() {
        host.host_sh("chown 1234 .").ok();
        host.sh(&[], "true").ok().stderr_has("run stockade as uid 1234");
    }
}

#[test]
fn a_held_change_that_names_the_copy_draws_a_warning() {
    let host = Host::new();
    for script in ["ln -s $PWD/f made", "echo home = $PWD > made"] {
        host.sh(&["--review"], script).ok().stderr_has("made names the copy's path");
    }
    host.sh(&["--review"], "echo text > made").ok().stderr_lacks("copy's path");
}
