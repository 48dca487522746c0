//! Manifests through the binary: each key binds, and a wrong one is explained.

use crate::support::{Server, World};

/// A manifest with only the basic keys, whose program is the script in `work/task.sh`.
struct Basic {
    world: World,
    declared: Server,
}

impl Basic {
    fn new(max_wall_sec: u32) -> Basic {
        let (world, declared) = (World::new(), Server::http("declared page"));
        world.write(&format!("{}/notes/today", world.root), "a note\n");
        world.manifest(format!(
            r#"
            [agent]
            name = "basic"
            model_command = ["sh", "task.sh"]

            [capabilities]
            fs_write = ["work"]
            fs_read = ["notes"]
            network = ["localhost:{}"]
            exec = ["cat", "curl", "head", "sleep"]

            [limits]
            max_wall_sec = {max_wall_sec}
            max_output_kb = 8
            "#,
            declared.port
        ));
        Basic { world, declared }
    }

    fn run(&self, task: &str) -> crate::support::Output {
        self.world.write("task.sh", task);
        self.world.run(&[], &[]).output()
    }
}

#[test]
fn a_basic_manifest_runs_as_it_stands() {
    let basic = Basic::new(300);
    let port = basic.declared.port;
    let task = format!("echo $STOCKADE_AGENT; cat ../notes/today > copy; curl -sS http://localhost:{port}/");
    basic.run(&task).code(0).stdout_is("basic\ndeclared page");
    assert_eq!(basic.world.read("copy"), "a note\n");
    assert_eq!(basic.world.events()[0]["agent"], "basic");
}

#[test]
fn fs_write_and_fs_read_bind() {
    let basic = Basic::new(300);
    let root = &basic.world.root;
    basic.world.write("../outside/secret", "secret\n");
    basic
        .run("cat ../outside/secret; echo x > ../notes/today; echo x > ../outside/new; true")
        .code(123)
        .stdout_is("");
    assert_eq!(basic.world.read("../notes/today"), "a note\n");
    assert_eq!(basic.world.list("../outside"), ["secret"]);
    assert_eq!(
        basic.world.denials(),
        [format!("write:{root}/notes/today"), format!("write:{root}/outside/new")]
    );
}

#[test]
fn network_binds() {
    let (basic, other) = (Basic::new(300), Server::http("other page"));
    basic.run(&format!("curl -sS http://localhost:{}/", other.port)).code(7).stdout_is("");
    assert_eq!(other.connections(), 0);
}

#[test]
fn exec_binds() {
    let basic = Basic::new(300);
    basic.run("ls").code(126).stdout_is("").stderr_has("Operation not permitted").stderr_has("--exec");
    basic.world.run(&["--exec", "ls"], &[]).ok().stdout_is("task.sh\n");
}

#[test]
fn max_wall_sec_binds() {
    Basic::new(1).run("sleep 300").code(124).stderr_has("max_wall_sec");
}

#[test]
fn max_output_kb_binds() {
    let output = Basic::new(300).run("head -c 100000 /dev/zero").code(124).stderr_has("max_output_kb");
    assert_eq!(output.stdout_bytes.len(), 8 * 1024);
}

#[test]
fn g1_empty_or_missing_path_lists_grant_nothing() {
    for manifest in ["", "[capabilities]\n", "[capabilities]\nfs_read = []\nfs_write = []\n"] {
        let world = World::new();
        let file = world.write("file", "kept\n");
        world.manifest(manifest);
        let probe = format!("cat {file}; echo changed > {file}");
        world.sh(&[], &probe).output().code(2).stdout_is("");
        assert_eq!(world.read("file"), "kept\n");
        world.sh(&["--write", "."], &probe).ok().stdout_is("kept\n");
        assert_eq!(world.read("file"), "changed\n");
    }
}

#[test]
fn g1_an_empty_exec_list_allows_only_the_command() {
    let world = World::new();
    world.manifest("[capabilities]\nexec = []\n");
    world.sh(&[], "echo shell; /bin/echo program").output().code(126).stdout_is("shell\n");
    world.manifest("[capabilities]\n");
    world.sh(&[], "echo shell; /bin/echo program").ok().stdout_is("shell\nprogram\n");
}

#[test]
fn g1_one_missing_path_or_program_drops_no_other_rule() {
    let world = World::new();
    world.write("../notes/today", "a note\n");
    world.write("secret", "secret\n");
    world.manifest(
        r#"[capabilities]
        fs_read = ["gone", "notes"]
        fs_write = ["work"]
        fs_hide = ["work/gone", "work/secret"]
        exec = ["no-such-program", "cat"]"#,
    );
    let probe = "cat ../notes/today secret; echo x > ../notes/today; /bin/echo ran";
    world.sh(&[], probe).output().code(126).stdout_is("a note\n").stderr_has(&format!("{}/gone", world.root));
    assert_eq!(world.read("../notes/today"), "a note\n");
    assert_eq!(world.list("."), ["secret"]);
}

#[test]
fn extends_adds_up_lists_and_the_nearer_scalar_wins() {
    let world = World::new();
    world.write("../team/notes/a", "from the base\n");
    world.write("../notes/b", "from the top\n");
    world.write(
        "../team/base.toml",
        "[agent]\nname = 'base'\nenv = { A = 'base', B = 'base' }\n[capabilities]\nfs_read = ['notes']\n",
    );
    world.manifest(
        "extends = ['team/base.toml']\n[agent]\nname = 'top'\nenv = { B = 'top' }\n[capabilities]\nfs_read = ['notes']\n",
    );
    let script = format!("echo $STOCKADE_AGENT $A $B; cd {}; cat team/notes/a notes/b", world.root);
    world.sh(&[], &script).ok().stdout_is("top base top\nfrom the base\nfrom the top\n");
}

#[test]
fn a_wrong_manifest_is_refused_with_its_line_and_cause() {
    let cases = [
        ("[capabilities]\nfs_wrte = ['.']\n", "fs_write"),
        ("# comment\n[limit]\n", "limits"),
        ("[capabilities]\nfs_read = 3\n", "fs_read"),
        ("[limits]\nmax_wall_sec = -1\n", "max_wall_sec"),
        ("[policy]\non_denial = 'wran'\n", "warn"),
        ("[capabilities]\nfs_read = ['${NOT_SET}/x']\n", "NOT_SET"),
        ("[capabilities]\nnetwork = ['exa mple.test']\n", "exa mple.test"),
        ("[capabilities]\npublish = [70000]\n", "70000"),
        ("[agent]\nname = 'unclosed\n", "unclosed"),
        ("# comment\nextends = ['missing.toml']\n", "missing.toml"),
        ("# comment\nextends = ['box.toml']\n", "box.toml"),
    ];
    for (manifest, cause) in cases {
        let world = World::new();
        let path = world.manifest(manifest);
        world
            .run(&[], &["echo", "ran"])
            .output()
            .code(125)
            .stdout_is("")
            .stderr_has("box.toml:2")
            .stderr_has(cause);
        world.stockade(&["audit", "--config", &path]).output().code(2).stdout_is("").stderr_has(cause);
    }
}

#[test]
fn a_manifest_that_cannot_be_read_is_named() {
    let world = World::new();
    world.write("noise.toml", [0xff, 0x00, 0xc3, 0x28]);
    world.mkdir("folder.toml");
    for name in ["absent.toml", "noise.toml", "folder.toml"] {
        world.run(&["--config", name], &["echo", "ran"]).output().code(125).stdout_is("").stderr_has(name);
    }
}

#[test]
fn a_manifest_saved_on_windows_reads_as_the_clean_one() {
    let world = World::new();
    let clean = "[agent]\ncommand = ['sh', '-c', '''\necho one\necho two > out\n''']\n[capabilities]\nfs_write = ['work']\n";
    let crlf = clean.replace('\n', "\r\n");
    for saved in [clean.to_owned(), crlf.clone(), format!("\u{feff}{clean}"), format!("\u{feff}{crlf}")] {
        world.manifest(saved);
        world.run(&[], &[]).ok().stdout_is("one\n");
        assert_eq!(world.list("."), ["out"]);
        assert_eq!(world.read("out"), "two\n");
        std::fs::remove_file(world.path("out")).unwrap();
    }
}

#[test]
fn a_manifest_saved_as_utf_16_is_read_or_the_encoding_is_named() {
    let world = World::new();
    let text = "\u{feff}[agent]\r\ncommand = ['echo', 'ran']\r\n";
    world.manifest(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let output = world.run(&[], &[]).output();
    match output.status {
        Some(0) => output.stdout_is("ran\n"),
        _ => output.code(125).stderr_has("UTF-16"),
    };
}

#[test]
fn loosely_typed_grants_mean_what_the_clean_ones_do() {
    let world = World::new();
    let path = world.manifest("[capabilities]\nfs_write = ['./work/']\nnetwork = ['API.Example.Test.']\n");
    world.sh(&[], "echo x > out").ok();
    assert_eq!(world.read("out"), "x\n");
    world.stockade(&["could", "--config", &path, "host:api.example.test"]).ok();

    world.manifest("[capabilities]\nnetwork = ['https://api.example.test/v1/chat']\n");
    world.run(&[], &["true"]).output().code(125).stderr_has("write \"api.example.test\"");
}

#[test]
fn the_built_in_manifest_is_refused_in_the_home_folder_and_at_the_root() {
    let world = World::new();
    for folder in [&world.home, "/"] {
        world.run(&[], &["echo", "ran"]).cwd(folder).output().code(125).stdout_is("").stderr_has(folder);
    }
    world.run(&[], &["echo", "ran"]).ok().stdout_is("ran\n");
}
