//! `stockade` inside a box, and the narrower boxes that it starts.

mod family;
mod files;
mod hostile;
mod streams;

use crate::support::*;

/// A world whose box may write the workspace, and has `more` in its `[capabilities]`.
fn world(more: &str) -> World {
    let world = World::new();
    world.manifest(format!("[policy]\non_denial = 'warn'\n[capabilities]\nfs_write = ['work']\n{more}"));
    world
}

#[test]
fn stockade_is_on_the_path_read_only_and_under_an_exec_list() {
    let world = world("exec = ['chmod']");
    let script = "stockade --version; stockade profiles > /dev/null && stockade run -- sh -c 'echo inside'";
    world.sh(&["--env", "PATH=/usr/bin"], script).ok().stdout_has("stockade 0.").stdout_has("inside");
    assert!(world.denials().is_empty());
    world.sh(&[], "chmod +w $(command -v stockade)").output().code(1).stderr_has("Read-only");
    world.sh(&[], "stockade runs").output().code(2).stderr_has("`stockade runs` belongs outside the box");
    world.run(&[], &["stockade", "run", "--", "chmod", "--version"]).ok();
    world.run(&[], &["/dev/.stockade/stockade", "--version"]).ok();
    world.stockade(&["could", "--exec", "true", "exec:/dev/.stockade/stockade"]).ok();
}

#[test]
fn an_installed_copy_is_found_first_only_if_it_may_run() {
    for (list, said) in [("", "installed"), ("exec = ['chmod']", "stockade 0.")] {
        let world = world(list);
        world.executable("bin/stockade", "#!/bin/sh\necho installed\n");
        let path = format!("PATH={}:/usr/bin", world.path("bin"));
        world.sh(&["--env", &path], "stockade --version").ok().stdout_has(said);
        assert!(world.denials().is_empty());
    }
}

#[test]
fn the_help_inside_names_no_flag_that_is_refused_there() {
    world("").sh(&[], "stockade run --help").ok().stdout_has("--host").stdout_lacks("--backend");
}

#[test]
fn the_status_and_the_environment_are_as_outside() {
    let world = world("");
    world.write(
        "child.toml",
        "[agent]\ncommand = ['sh', '-c', 'echo $A $B $C $0', '${STOCKADE_GOAL}']\npass_env = ['B']",
    );
    world.write("plain", "");
    let script = r#"
        stockade run -- sh -c 'exit 7'; echo $?
        stockade run -- sh -c 'kill -9 $$'; echo $?
        stockade run -- nothing-there; echo $?
        stockade run -- ./plain; echo $?
        stockade run --timeout 1 -- sleep 60; echo $?
        A=1 B=2 stockade run --config child.toml --env C=3 --goal aim
        env -i /dev/.stockade/stockade run -- printf '%s\n' "$(printf 'a%%41\303')" | od -An -tx1"#;
    let output =
        world.sh(&["-q"], script).ok().stdout_is("7\n137\n127\n126\n124\n2 3 aim\n 61 25 34 31 c3 0a\n");
    output.stderr_has("command not found").stderr_has("max_wall_sec");
}

#[test]
fn a_child_has_only_the_hosts_that_it_asks_for() {
    let server = Server::http("hello\n");
    let host = format!("localhost:{}", server.port);
    let world = world(&format!("network = ['{host}']"));
    world.sh(&[], &format!("stockade run -- curl -s http://{host}/")).output().code(7);
    assert_eq!(server.connections(), 0);
    world.sh(&[], &format!("stockade run --host {host} -- curl -s http://{host}/")).ok().stdout_is("hello\n");
}

#[test]
fn asking_for_more_is_refused_by_name_and_recorded() {
    let world =
        world("fs_read = ['shown']\nfs_hide = ['work/.env']\nexec = ['touch']\nnetwork = ['*.a.test']");
    let (shown, outside, hidden) = (world.mkdir("../shown"), &world.outside, world.write(".env", "key"));
    for (flags, excess) in [
        (format!("--read {outside}"), format!("read:{outside}")),
        (format!("--write {outside}/new"), format!("write:{outside}/new")),
        (format!("--write {shown}"), format!("write:{shown}")),
        ("--read .env".into(), format!("read:{hidden}")),
        ("--read ~/.ssh".into(), format!("read:{}/.ssh", world.home)),
        ("--read /".into(), "read:/".into()),
        ("--host b.test".into(), "host:b.test:443".into()),
        ("--host x.a.test:22".into(), "host:x.a.test:22".into()),
        ("--exec id".into(), "exec:/usr/bin/id".into()),
        ("--publish 8080".into(), "publish:8080".into()),
    ] {
        world
            .sh(&["-q"], &format!("stockade run {flags} -- touch ran"))
            .output()
            .code(125)
            .stderr_has(&excess);
        assert!(world.denials().contains(&excess), "{flags}: {:?}", world.denials());
    }
    world.sh(&["-q"], "stockade run -- id").output().code(125).stderr_has("exec:/usr/bin/id");
    let more = "stockade run --memory-mb 2049 -- touch ran";
    world.sh(&["-q"], more).output().code(125).stderr_has("limits.max_memory_mb = 2049");
    assert_eq!(world.denials().len(), 1);
    assert!(!world.exists("ran") && world.list(outside).is_empty());
    let within =
        format!("stockade run --read {shown} --host x.a.test --exec touch --memory-mb 2048 -- touch ran");
    world.sh(&[], &within).ok();
    assert!(world.exists("ran"));
}

#[test]
fn any_other_key_or_flag_is_refused_by_name() {
    let world = world("");
    for (text, key) in [
        ("extends = ['rust']", "`extends`"),
        ("[secrets.A]\nfrom = 'command:touch ran'", "`secrets`"),
        ("[policy]\napprover = ['touch', 'ran']", "`policy`"),
        ("[network]\nresolve = { 'a.test' = '127.0.0.1' }", "`network`"),
        ("[tools.a]\ncommand = ['touch', 'ran']", "`tools`"),
        ("[agent]\nnested = 'mounts'\nhome = 'persistent'", "`agent.nested`, `agent.home`"),
    ] {
        world.write("child.toml", text);
        let output = world.sh(&[], "stockade run --config child.toml -- touch ran").output();
        output.code(125).stderr_has(&format!("{key} cannot be used inside a box"));
    }
    for flag in ["--review", "--trace t", "--agent a", "--profile rust", "--backend native"] {
        let output = world.sh(&[], &format!("stockade run {flag} -- touch ran")).output();
        output.code(125).stderr_has(&format!("{} cannot be used", flag.split(' ').next().unwrap()));
    }
    assert!(!world.exists("ran"));
}

#[test]
fn a_child_can_shorten_the_exec_list_and_keeps_it_otherwise() {
    let world = world("exec = ['id', 'uname']");
    let script = "stockade run --exec id -- sh -c 'id > /dev/null && echo yes; uname'
                  stockade run -- sh -c 'uname; date'";
    let output = world.sh(&["-q"], script).output().stdout_is("yes\nLinux\n");
    output.stderr_has("uname: Operation not permitted").stderr_has("date: Operation not permitted");
}

#[test]
fn a_backend_with_no_mounts_refuses_by_name() {
    let flags = ["--backend", "landlock", "--read", STOCKADE];
    World::new()
        .run(&flags, &[STOCKADE, "run", "--", "true"])
        .output()
        .code(125)
        .stderr_has("needs the native backend");
}

#[test]
fn a_child_has_a_socket_only_by_name_and_keeps_what_must_be_asked() {
    let world = World::new();
    let _server = std::os::unix::net::UnixListener::bind(world.path("agent.sock")).unwrap();
    world.manifest(
        "[capabilities]\nfs_write = ['work']\nsockets = ['work/agent.sock']
         [policy]\non_denial = 'warn'\nask = ['exec:touch']\nask_timeout_sec = 0",
    );
    world.write("child.toml", "[capabilities]\nfs_write = ['.']\nsockets = ['agent.sock']");
    let connect =
        format!("{PYTHON} -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"agent.sock\")'");
    world.sh(&[], &format!("stockade run --config child.toml -- {connect}")).ok();
    world.sh(&[], &format!("stockade run -- {connect}")).output().code(1);
    world.sh(&[], "stockade run -- sh -c 'touch asked; mkdir free'").ok();
    assert!(!world.exists("asked") && world.exists("free"));
}

#[test]
fn what_a_child_leaves_to_run_later_is_flagged() {
    let world = world("");
    world.mkdir("a/b/c");
    world.sh(&[], "stockade run -- sh -c 'echo x > a/b/c/.envrc'").ok().stderr_has("a/b/c/.envrc");
}
