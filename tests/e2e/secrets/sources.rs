//! The environment, files and commands as sources.

use super::*;

const SEND: &str = "get https://api.test/ok";

/// A world whose one secret comes from `from`. `more` goes on in the table `[capabilities]`.
fn declare(world: &World, from: &str, more: &str) -> Cmd {
    world.manifest(format!(
        "[secrets.TOKEN]\nfrom = '''{from}'''\nhosts = ['api.test']
         [capabilities]\nfs_write = ['work']\nnetwork = ['api.test']\n{more}"
    ));
    world.sh(&[], "echo started")
}

#[track_caller]
fn refused(command: Cmd, cause: &str) {
    command.output().code(125).stdout_is("").stderr_has(cause).stderr_lacks(CORE);
}

#[test]
fn files_and_commands_give_the_value_without_its_line_end() {
    let mirror = Mirror::start();
    mirror.world.write("../outside/token", format!("{VALUE}\r\n"));
    // The second leaves a process behind that keeps its output open, as a key agent does.
    for from in ["file:outside/token", "command:printf '%s\\n\\n' \"$REAL\"; sleep 5 &"] {
        mirror.secret_from(from, "");
        mirror.assert_unseen(mirror.sh(SEND).ok());
        assert_eq!(mirror.last()["headers"]["x-token"], VALUE);
    }
}

#[test]
fn a_source_that_fails_stops_the_run_and_shows_no_value() {
    let world = World::new();
    world.write("../outside/lines", format!("{CORE}\n{CORE}\n"));
    world.write("../outside/long", CORE.repeat(2000));
    world.write("../outside/binary", [CORE.as_bytes(), b"\xff"].concat());
    world.host(&["mkfifo", "../outside/pipe"]).ok();
    for (from, cause) in [
        ("env:UNSET", "env:UNSET is not set"),
        ("file:outside/none", "is missing or empty"),
        ("file:outside/lines", "several lines"),
        ("file:outside/long", "longer than 16384 bytes"),
        ("file:outside/binary", "not UTF-8"),
        ("file:outside/pipe", "not a plain file"),
        ("command:true", "printed nothing"),
        ("command:no-such-program", "not found"),
        (&format!("command:echo {CORE}; echo {CORE} >&2; exit 3"), "exit status 3"),
        (&format!("command:yes {CORE}"), "more than 16384 bytes"),
    ] {
        refused(declare(&world, from, ""), cause);
    }
}

#[test]
fn a_value_that_would_reach_the_environment_stops_the_run() {
    let world = World::new();
    let with = |agent: &str| declare(&world, "env:REAL", &format!("[agent]\n{agent}")).env("REAL", VALUE);
    refused(with("pass_env = ['REAL']"), "REAL");
    refused(
        with("pass_env = ['URL']").env("URL", &format!("https://x:{VALUE}@h")),
        "variable URL would hold the secret TOKEN",
    );
    with("pass_env = ['URL']").env("URL", "https://h").ok();
    world.manifest(
        "[agent]\npass_env = ['COPY']
         [[models]]\nname = 'main'\napi = 'openai'\nurl = 'https://llm.test/v1'\nkey = ['env:UNSET', 'env:REAL']",
    );
    refused(
        world.sh(&[], "true").env("REAL", VALUE).env("COPY", VALUE),
        "would hold the key of the model route `main`",
    );
}

#[test]
fn a_key_file_in_a_grant_is_hidden_and_cannot_be_replaced() {
    let mirror = Mirror::start();
    let world = &mirror.world;
    world.write("keys/token", VALUE);
    mirror.sh("cat keys/token").ok().stdout_is(VALUE);
    mirror.secret_from("file:work/keys/token", "[policy]\non_denial = 'warn'");
    let script =
        format!("! cat keys/token && ! ln keys/token copy && ! rm keys/token && ! mv keys x && {SEND}");
    mirror.sh(&script).ok().stdout_is("ok");
    assert_eq!(mirror.last()["headers"]["x-token"], VALUE);
    refused(declare(world, "file:work/none", ""), "the box could make it");
}

#[test]
fn g9_a_file_source_follows_the_users_links_and_not_the_programs() {
    let world = World::new();
    let private = world.write("../outside/private", VALUE);
    world.symlink(&private, "mine");
    declare(&world, "file:work/mine", "").ok();
    let _ = declare(&world, "env:PATH", "");
    world.sh(&[], &format!("ln -s {private} planted")).ok();
    refused(declare(&world, "file:work/planted", ""), "planted");
}

#[test]
fn g8_a_command_runs_nothing_that_the_box_could_have_written() {
    let world = World::new();
    let (workspace, outside) = (&world.workspace, &world.outside);
    let planted =
        world.executable("bin/helper", format!("#!/bin/sh\ntouch {outside}/ran; echo planted-value"));
    let honest = format!("#!/bin/sh\necho \"$PWD:$PYTHONPATH:$KEPT\" >{outside}/saw; echo honest-value");
    world.executable("../outside/bin/helper", honest);
    world.symlink(&format!("{workspace}/bin"), "../outside/linked");
    let path = format!("{workspace}/bin:bin:{outside}/linked::{outside}/bin:/usr/bin:/bin");
    let run = |from: &str| declare(&world, from, "").env("PATH", &path);
    run("command:helper").env("PYTHONPATH", &format!("/usr:{workspace}")).env("KEPT", "yes").ok();
    assert_eq!(world.read("../outside/saw"), "/::yes\n");
    world.symlink(&planted, "../outside/bin/alias");
    refused(run("command:true; alias"), "which a boxed program can change");
    assert!(!world.exists("../outside/ran"));
    // A file that the command names is read-only in a writable grant, also in one that a flag makes.
    let (elsewhere, named) =
        (World::new(), world.executable("bin/named", "#!/bin/sh\nprintf %s-%s named value"));
    for from in [format!("command:{named}"), format!("command:sh '{named}'")] {
        let _ = declare(&elsewhere, &from, "");
        let script = format!("echo x >> {named} || echo guarded");
        elsewhere.sh(&["--write", workspace], &script).output().stdout_is("guarded\n");
    }
    world.host_sh("helper").env("PATH", &path).ok();
    assert!(world.exists("../outside/ran"));
}

#[test]
fn a_script_or_manifest_with_the_value_in_it_is_hidden() {
    let world = World::new();
    world.executable("plain.sh", "#!/bin/sh\necho \"$REAL\"");
    world.executable("holds.sh", format!("#!/bin/sh\necho '{VALUE}'"));
    let read = |from: &str, file: &str| {
        let _ = declare(&world, from, "fs_read = ['box.toml']");
        world.run(&[], &["cat", file]).env("REAL", VALUE).output().stdout_lacks(CORE).stderr_lacks(CORE)
    };
    read("command:./work/plain.sh", "plain.sh").code(0);
    read("command:./work/holds.sh", "holds.sh").code(1).stderr_has("is hidden from the box");
    read("env:REAL", "../box.toml").code(0);
    read(&format!("command:echo '{VALUE}'"), "../box.toml").code(1);
}

#[test]
fn a_command_can_ask_for_a_passphrase_on_the_terminal() {
    let world = World::new();
    let ask = "command:printf 'Passphrase: ' >&2; read -r word </dev/tty; echo value-of-$word";
    let mut run = declare(&world, ask, "").on_terminal();
    run.expect("Passphrase: ");
    run.send("sesame\n").expect("started");
    run.finish().code(0);
}
