//! `run --backend openshell`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use rustix::net;
use serde_json::json;

use super::{Gateway, with_cli};
use crate::approvals::waiting;
use crate::inspect::{Ca, Https};
use crate::support::*;

impl Gateway {
    fn run(&self, world: &World, image: &str, flags: &[&str], command: &[&str]) -> Cmd {
        with_cli(
            world.run(&[&["--backend", "openshell", "--image", image], flags].concat(), command),
            self.port,
        )
    }

    fn sh(&self, world: &World, flags: &[&str], script: &str) -> Cmd {
        self.run(world, "proxied:1", flags, &["sh", "-c", script])
    }

    #[track_caller]
    fn is_tidy(&self) {
        let names = |call| Vec::from_iter(self.calls(call).iter().map(|request| request["name"].clone()));
        assert_eq!(names("create"), names("delete"));
    }
}

#[test]
fn streams_and_the_exit_status_come_through_and_changes_are_held() {
    let (world, gateway) = (World::new(), Gateway::start());
    for (file, text) in [("old", "old\n"), ("gone", ""), (".env", "hidden"), ("../outside/notes", "notes\n")]
    {
        world.write(file, text);
    }
    world.manifest("[capabilities]\nfs_write = ['work']\nfs_read = ['outside']\nfs_hide = ['work/.env']\n[agent]\nfiles = { '~/at' = '${PWD}' }");
    let script = r#"cat; cat old ../outside/notes >&2; ls -A >&2; [ "$(cat ~/at)" = "$PWD" ] && echo "$FROM_IMAGE $1" >/dev/stderr
        echo new > old; rm gone; echo x > ../outside/notes; ln -s /etc/passwd link; setsid sleep 300 & exit 7"#;
    let bytes = Vec::from_iter((0..5 << 20).map(|n| (n % 251) as u8));
    let run =
        gateway.run(&world, "direct:1", &["--memory-mb", "512"], &["sh", "-c", script, "-", "a 'b'\n$c"]);
    let output = run.stdin(&bytes).output().code(7).stderr_has("old\nnotes\ngone\nold\nyes a 'b'\n$c\n");
    assert!(output.stderr_has("holds 3 changes").stdout_bytes == bytes);
    assert_eq!((world.read("old"), world.exists("gone")), ("old\n".into(), true));
    world.stockade(&["apply", "last"]).ok();
    assert_eq!(world.list("."), [".env", "link", "old"]);
    assert_eq!((world.read("old"), world.read("../outside/notes")), ("new\n".into(), "notes\n".into()));
    assert_eq!(gateway.calls("exec")[0]["status"], 7);
    gateway.is_tidy();

    let create = &gateway.calls("create")[0];
    assert!(create["name"].as_str().unwrap().len() <= 19);
    assert_eq!(create["spec"]["template"]["resources"]["limits"]["memory"], "512Mi");
    let endpoints = create["spec"]["policy"]["network_policies"]["stockade"]["endpoints"].as_array().unwrap();
    assert_eq!((endpoints.len(), &endpoints[0]["host"]), (1, &json!("host.openshell.internal")));
    world.write("../receipt", world.stockade(&["receipt", "last"]).ok().stdout);
    world.stockade(&["verify", "../receipt"]).ok();
    world.stockade(&["show", "last", "--json"]).ok().stdout_has("\"openshell\"");
}

#[test]
fn hiding_a_tracked_file_draws_a_warning() {
    let (world, gateway) = (World::new(), Gateway::start());
    world.host_sh("git init -q; touch tracked other; git add tracked").ok();
    let run = |more| gateway.sh(&world, &["--hide", "tracked", "--hide", more], "true").ok();
    run("other").stderr_has("tracked is hidden, but git tracks it").stderr_lacks("other is hidden");
    run(".git").stderr_lacks("git tracks it");
}

#[test]
fn a_commit_comes_back_with_the_callers_name_and_a_hook_does_not() {
    let (world, gateway) = (World::new(), Gateway::start());
    world
        .host_sh("git config --global user.name Ada; git config --global user.email ada@a.test; git init -q")
        .ok();
    let script = "echo a > a; git add a; git commit -qm first; echo evil > .git/hooks/pre-commit";
    gateway.sh(&world, &[], script).ok();
    world.stockade(&["apply", "last"]).ok();
    world.host_sh("git log --format='%an %s'; git status --short").ok().stdout_is("Ada first\n");
    assert!(!world.exists(".git/hooks/pre-commit"));

    let profile = ["--profile", "claude-login"];
    gateway.sh(&world, &profile, "true").ok().stderr_has("a sandbox's home ends with it");
}

#[test]
fn the_three_services_work_with_the_gate_and_keys_stay_outside() {
    const KEY: &str = "made-up-key-0123456789";
    let (world, gateway) = (World::new(), Gateway::start());
    let (model, local, ca) =
        (Server::http(r#"{"choices":[],"id":"from-the-model"}"#), Server::http("local"), Ca::new(&world));
    let api = Https::start(&world, &ca, "api.test", "res.end('inspected')");
    world.manifest(format!(
        "capabilities.network = ['localhost:{}']\npolicy.ask = ['tool:read']\n\
         [[models]]\nname = 'main'\napi = 'openai'\nurl = 'http://127.0.0.1:{}/v1'\nkey = 'env:KEY'\n\
         [secrets.TOKEN]\nfrom = 'env:KEY'\nhosts = ['api.test']\n[[http]]\nhost = 'api.test'\nallow = ['GET /a']\n{}{}",
        local.port, model.port, ca.network(&[&api]), crate::tools::table(&world, "docs", "")
    ));
    let call = crate::tools::call("read", json!({ "path": world.write("../outside/page", "from-the-tool") }));
    let script = format!(
        r#"post() {{ curl -sS -H "Authorization: Bearer $OPENAI_API_KEY" -H 'Content-Type: application/json' -d "$2" "$1"; }}
        post $OPENAI_BASE_URL/chat/completions '{{"model":"m","messages":[]}}'; post $STOCKADE_MCP_URL '{}'
        curl -sS -H "X-Key: $TOKEN" https://api.test/a http://localhost:{}/ https://api.test/b https://other.test/; env"#,
        call["body"], local.port
    );
    let run = gateway.sh(&world, &[], &script).env("KEY", KEY).spawn();
    waiting(&world).approve(&[]).ok();
    let output = run.finish().code(123).stdout_has("from-the-model").stdout_has("from-the-tool");
    output.stdout_has("inspectedlocal").stdout_lacks(KEY).stderr_has("--host other.test");
    assert!(model.requests()[0].contains(KEY));
    assert_eq!((api.lines(), &api.requests()[0]["headers"]["x-key"]), (vec!["GET /a".into()], &json!(KEY)));
    assert_eq!(world.denials(), ["host:other.test:443", "http:GET https://api.test/b"]);
    assert_eq!(
        (world.targets("model", "allow"), world.targets("tool", "allow")),
        (vec!["m".into()], vec!["read".into()])
    );
    assert!(!gateway.world.read("log").contains(KEY));
    gateway.is_tidy();
}

#[test]
fn only_the_runs_token_opens_the_door_and_no_command_line_shows_it() {
    let (world, gateway, server) = (World::new(), Gateway::start(), Server::http("reached"));
    let host = format!("localhost:{}", server.port);
    let mut run = gateway.sh(&world, &["--host", &host], "echo $STOCKADE_RUN_TOKEN; read end").spawn();
    let token = run.expect("\n");
    let policy = &gateway.calls("create")[0]["spec"]["policy"];
    let door = format!("127.0.0.1:{}", policy["network_policies"]["stockade"]["endpoints"][0]["port"]);
    let knock_from = |from: [u8; 4], hello: &str| {
        let socket = net::socket(net::AddressFamily::INET, net::SocketType::STREAM, None).unwrap();
        net::bind(&socket, &SocketAddr::from((from, 0))).unwrap();
        net::connect(&socket, &door.parse::<SocketAddr>().unwrap()).unwrap();
        let (mut stream, mut reply) = (TcpStream::from(socket), [0; 100]);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request =
            format!("{hello}GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\nUser-Agent: a test\r\n\r\n");
        // The door may have shut already.
        let _ = stream.write_all(request.as_bytes());
        let count = stream.read(&mut reply).unwrap_or(0);
        String::from_utf8_lossy(&reply[..count]).into_owned()
    };
    let knock = |hello: &str| knock_from([127, 0, 0, 1], hello);
    assert_eq!(knock_from([127, 0, 0, 2], &format!("{token} S03128\n")), "");
    assert!(TcpStream::connect(door.replace("127.0.0.1", "127.0.0.2")).is_err());
    let wrong = format!("{}{}", if token.starts_with('0') { '1' } else { '0' }, &token[1..]);
    for hello in
        [String::new(), format!("{wrong} S03128\n"), format!("{token} B00000\n"), format!("{token} L00009\n")]
    {
        assert_eq!(knock(&hello), "", "{hello}");
    }
    assert_eq!(server.connections(), 0);
    // Those who say nothing do not keep the sandbox out.
    let _silent = Vec::from_iter((0..300).map(|_| TcpStream::connect(&door).unwrap()));
    assert!(knock(&format!("{token} S03128\n")).starts_with("HTTP/1.1 200"));
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    let lines =
        String::from_iter(children.split_whitespace().map(|pid| world.read(&format!("/proc/{pid}/cmdline"))));
    assert!(lines.contains("sandbox\0exec") && !lines.contains(&token), "{lines}");
    run.send("\n");
    run.finish().code(0);
    assert!(!gateway.calls("create")[0].to_string().contains(&token));
}

#[test]
fn limits_and_signals_end_the_run_and_the_sandbox_is_deleted() {
    let (world, gateway) = (World::new(), Gateway::start());
    let mut run = gateway.sh(&world, &[], "echo > made; echo ready; exec sleep 300").spawn();
    run.expect("ready");
    run.signal(Signal::INT);
    run.finish().code(130).stderr_has("holds 1 change");
    gateway.sh(&world, &["--timeout", "1"], "exec sleep 300").output().code(124).stderr_has("max_wall_sec");
    let run = gateway.run(&world, "slow:1", &[], &["true"]).spawn();
    wait_until("the third sandbox", || gateway.calls("create").len() == 3);
    run.signal(Signal::TERM);
    run.finish().code(143);
    world.manifest("limits.max_output_kb = 1");
    assert_eq!(
        gateway.sh(&world, &[], "yes").output().code(124).stderr_has("max_output_kb").stdout.len(),
        1024
    );
    gateway.is_tidy();
}

#[test]
fn openshells_own_failures_are_told_apart_from_the_programs() {
    let (world, gateway) = (World::new(), Gateway::start());
    gateway.run(&world, "proxied:1", &["--quiet"], &["false"]).output().code(1).stderr_is("");
    gateway.run(&world, "proxied:1", &[], &["no-such"]).output().code(127).stderr_has("come from the image");
    gateway
        .run(&world, "broken:1", &[], &["true"])
        .output()
        .code(125)
        .stdout_is("")
        .stderr_has("no such image");
    gateway
        .sh(&world, &[], "echo > made; kill -KILL $PPID")
        .output()
        .code(125)
        .stderr_has("sandbox was lost");
    gateway.is_tidy();

    let mut run = gateway.sh(&world, &[], "echo ready; exec sleep 300").spawn();
    run.expect("ready");
    drop(gateway);
    run.finish().code(125).stderr_has("sandbox was lost").stderr_has("`openshell sandbox delete stockade-");
    assert_eq!(world.events_of("exit").len(), 1);
    assert!(world.list(".").is_empty());
}

#[test]
fn what_it_cannot_enforce_is_refused_and_the_workspace_has_no_say() {
    let world = World::new();
    let run = |flags: &[&str]| world.run(&[&["--backend", "openshell"], flags].concat(), &["true"]);
    let planted = format!("#!/bin/sh\ntouch {}/ran\nexit 1\n", world.outside);
    for (folder, status) in [(&world.workspace, false), (&world.outside, true)] {
        world.executable(&format!("{folder}/openshell"), &planted);
        run(&["--image", "a:1"]).env("PATH", &format!(".:{folder}:/usr/bin:/bin")).output().code(125);
        assert_eq!(world.exists("../outside/ran"), status);
    }
    run(&[]).output().code(125).stderr_has("--image IMAGE");
    run(&["--image", "usr"]).output().code(125).stderr_has("must name an image");
    run(&["--image", "a:1", "--strict"]).output().code(125).stderr_has("cannot enforce --strict");
    for (manifest, key) in [
        ("capabilities.exec = ['git']", "`exec`"),
        ("capabilities.publish = [3000]", "`publish`"),
        ("capabilities.sockets = ['a']", "`sockets`"),
        ("policy.ask = ['exec:git']", "`ask`"),
        ("limits.max_processes = 9", "`max_processes`"),
        ("limits.max_processes = 4096", "`max_processes`"),
        ("capabilities.fs_hide = ['/usr/bin/curl']", "`fs_hide`"),
        ("agent.home = 'persistent'", "`home"),
    ] {
        world.manifest(manifest);
        run(&["--image", "a:1"]).output().code(125).stderr_has(&format!("cannot enforce {key}"));
    }
}

#[test]
fn reports_claim_nothing_that_only_a_box_on_this_host_has() {
    let world = World::new();
    for (backend, is_ours) in [("native", true), ("openshell", false)] {
        let report = |words: &[&str]| world.stockade(&[words, &["--backend", backend]].concat()).output();
        let audit = report(&["audit", "--json"]).code(0).json();
        assert_eq!(audit["refused_syscalls"] != json!([]), is_ours);
        assert_eq!(audit["limits"]["max_processes"].is_number(), is_ours);
        assert!(audit["limits"]["max_memory_mb"].is_number());
        assert_eq!(audit["warnings"].to_string().contains("the image's"), !is_ours);
        report(&["could", "syscall:ptrace"]).code(if is_ours { 1 } else { 2 });
        assert_eq!(report(&["could", "exec:sh"]).stderr.contains("the image's"), !is_ours);
    }
}
