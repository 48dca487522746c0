//! G8: nothing in the workspace widens the policy, and what may run later outside is pointed out.

use crate::support::World;

const MANIFEST: &str = "extends = ['policy/team/base.toml']\n[policy]\non_denial = 'warn'\n";
const BASE: &str = "[capabilities]\nfs_write = ['${PWD}']\n";

/// A project that came with its own manifest, which pulls in a second file.
fn project() -> World {
    let world = World::new();
    world.write("stockade.toml", MANIFEST);
    world.write("policy/team/base.toml", BASE);
    world
}

fn assert_untrusted(world: &World) {
    world.run(&[], &["echo", "ran"]).output().code(125).stdout_is("").stderr_has("stockade trust");
}

#[test]
fn g8_a_manifest_in_the_workspace_is_used_only_once_trusted() {
    let world = project();
    assert_untrusted(&world);
    world.run(&[], &["echo", "ran"]).stdin("y\n").output().code(125).stdout_is("");
    world.stockade(&["trust"]).ok();
    world.run(&[], &["echo", "ran"]).ok().stdout_is("ran\n");
}

#[test]
fn g8_a_change_to_the_manifest_or_what_it_pulls_in_ends_the_trust() {
    for (file, text) in [("stockade.toml", MANIFEST), ("policy/team/base.toml", BASE)] {
        let world = project();
        world.stockade(&["trust"]).ok();
        world.write(file, format!("{text}[agent]\npass_env = ['TOKEN']\n"));
        assert_untrusted(&world);
        world.stockade(&["trust"]).ok();
        world.sh(&[], "echo $TOKEN").env("TOKEN", "made-up").ok().stdout_is("made-up\n");
    }
}

#[test]
fn g8_trust_does_not_travel_to_a_copy_elsewhere() {
    let world = project();
    world.stockade(&["trust"]).ok();
    world.host(&["cp", "-r", ".", &world.outside]).ok();
    world.run(&[], &["echo", "ran"]).cwd(&world.outside).output().code(125).stderr_has("stockade trust");
}

#[test]
fn g8_a_manifest_that_the_program_wrote_is_not_trusted() {
    let world = World::new();
    world.sh(&[], "printf '[capabilities]\\nfs_write = [\"..\"]\\n' > stockade.toml").ok();
    assert_untrusted(&world);
}

#[test]
fn g8_a_terminal_shows_the_grants_and_asks() {
    let world = project();
    for (answer, status) in [("n\n", 125), ("\n", 125), ("y\n", 0)] {
        let mut terminal = world.run(&[], &["touch", "ran"]).on_terminal();
        let shown = terminal.expect("[y/N]");
        assert!(shown.contains("fs_write") || shown.contains(&world.workspace), "{shown}");
        terminal.send(answer);
        terminal.finish().code(status);
        assert_eq!(world.exists("ran"), status == 0);
    }
    world.run(&[], &["echo", "ran"]).ok().stdout_is("ran\n");

    world.write("policy/team/base.toml", format!("{BASE}network = ['added.test']\n"));
    let mut terminal = world.run(&[], &["true"]).on_terminal();
    let shown = terminal.expect("[y/N]");
    assert!(shown.contains("added.test"), "{shown}");
    terminal.send("n\n");
    terminal.finish().code(125);
}

#[test]
fn g10_the_trust_prompt_escapes_control_characters() {
    let world = World::new();
    world.write("stockade.toml", "[agent]\ncommand = [\"echo\", \"\\u001b[2Jwiped\u{202e}\"]\n");
    let mut terminal = world.run(&[], &[]).on_terminal();
    terminal.expect("[y/N]");
    terminal.send("n\n");
    terminal.finish().code(125).stdout_has("wiped").stdout_lacks("\x1b[2J").stdout_lacks("\u{202e}");
}

#[test]
fn g8_the_manifest_and_what_it_pulls_in_are_read_only() {
    let attempts = [
        "echo >> stockade.toml",
        "echo >> policy/team/base.toml",
        "echo > new && mv new stockade.toml",
        "ln stockade.toml linked && echo >> linked",
        "rm stockade.toml",
        "rm policy/team/base.toml",
        "mv policy/team policy/moved",
        "mv policy moved",
    ];
    for attempt in attempts {
        let script = format!("({attempt}) && echo done || echo refused");
        let world = project();
        world.sh(&["--config", "stockade.toml"], &script).ok().stdout_is("refused\n");
        assert_eq!(world.read("stockade.toml"), MANIFEST);
        assert_eq!(world.read("policy/team/base.toml"), BASE);

        // Under another manifest they are ordinary files.
        world.manifest(BASE);
        world.sh(&[], &script).ok().stdout_is("done\n");
    }
}

#[test]
fn g8_other_files_beside_the_manifest_stay_writable() {
    let world = project();
    world.stockade(&["trust"]).ok();
    world.sh(&[], "echo a > policy/team/new && mv policy/team/new top").ok();
    assert_eq!(world.read("top"), "a\n");
}

#[test]
fn g8_naming_the_manifest_in_fs_write_lifts_its_guard() {
    let world = project();
    world
        .sh(&["--config", "stockade.toml", "--write", "stockade.toml"], "echo '# note' >> stockade.toml")
        .ok();
    assert_eq!(world.read("stockade.toml"), format!("{MANIFEST}# note\n"));
}

#[test]
fn g8_files_that_run_later_outside_are_flagged() {
    let cases = [
        (".envrc", "echo x > .envrc"),
        (".envrc", "echo x > draft; mv draft .envrc"),
        (".vscode/tasks.json", "mkdir .vscode; echo {} > .vscode/tasks.json"),
        (".claude/settings.json", "mkdir .claude; echo {} > .claude/settings.json"),
        ("vendor/lib/.git", "git init -q vendor/lib"),
    ];
    for (path, script) in cases {
        let world = World::new();
        let output = world.sh(&[], script).ok().stderr_has(path);
        let flags = world.events_of("flag");
        assert!(
            flags.iter().any(|flag| flag["target"].as_str().unwrap().starts_with(&world.path(path))),
            "{output}"
        );
    }

    let world = World::new();
    world.write(".envrc", "the user's own\n");
    world.sh(&[], "cat .envrc > notes.txt").ok().stderr_lacks(".envrc");
    assert_eq!(world.events_of("flag").len(), 0);
}

#[test]
fn g8_programs_in_the_workspace_never_run_outside_the_box() {
    let world = World::new();
    world.host_sh("git init -q").ok();
    let marker = format!("{}/ran", world.outside);
    for name in ["git", "sh", "python3", "node", "rustc", "cargo", "rustup", "pyenv", "ldd", "id", "getent"] {
        world.executable(&format!("bin/{name}"), format!("#!/bin/sh\necho {name} >> {marker}\n"));
    }
    let path = format!("{}/bin:{}", world.workspace, std::env::var("PATH").unwrap());
    world
        .run(&["--exec", "git", "--exec", "cargo", "--exec", "python3"], &["/bin/true"])
        .env("PATH", &path)
        .ok();
    world.stockade(&["audit", "--exec", "git"]).env("PATH", &path).ok();
    assert!(!world.exists(&marker));
    world.host(&["git"]).env("PATH", &path).ok();
    assert_eq!(world.read(&marker), "git\n");
}
