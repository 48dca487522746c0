//! Profiles, with the real tools, and the schema.

use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::{PYTHON, Server, World};
use crate::toolchains::{node_project, rust_project};

const LANGUAGES: [&str; 5] = ["go", "java", "node", "python", "rust"];
#[rustfmt::skip]
const NAMES: [&str; 13] = [
    "claude", "claude-login", "codex", "codex-login", "go", "java", "node", "opencode", "opencode-login", "pi",
    "pi-login", "python", "rust",
];

/// Runs `script` on the host, so that the user has caches too, and then in a strict box. The box must fill
/// `cache`, find it again in its next run, and leave the user's home as it was.
#[track_caller]
fn check_cache(world: &World, profile: &str, script: &str, cache: &str) {
    world.host_sh(script).without_env("CARGO_HOME").without_env("XDG_CONFIG_HOME").ok();
    let listing = || world.host_sh("find ~ -printf '%p %s %T@\n' | sort").ok().stdout;
    let before = listing();
    assert!(before.contains(cache), "{before}");
    let flags = ["--profile", profile, "--strict"];
    world.sh(&flags, script).ok();
    world.sh(&flags, &format!("ls -A ~/{cache} | grep -q . && {script}")).ok();
    assert_eq!(listing(), before);
}

#[test]
fn cargo_keeps_its_cache() {
    let world = World::new();
    rust_project(&world);
    let repository =
        "cd sum && git init -q && git add . && git -c user.name=a -c user.email=a@b.example commit -qm x";
    world.host_sh(&format!("{repository} && git clone -q --bare . ../sum.git && rm -rf ../sum")).ok();
    let from_git = format!("git = 'file://{}/sum.git'", world.workspace);
    world.write("Cargo.toml", world.read("Cargo.toml").replace("path = 'sum'", &from_git));
    check_cache(&world, "rust", "cargo check", ".cargo/git");
}

#[test]
fn npm_keeps_its_cache_and_calls_nobody() {
    let world = World::new();
    node_project(&world);
    world.host_sh("rm .npmrc; printf 'audit=false\nupdate-notifier=false\n' > ~/.npmrc").ok();
    check_cache(&world, "node", "npm ci", ".npm/_cacache");
}

/// The whole way: `init` finds the user's index, and the box downloads from it only once.
#[test]
fn pip_keeps_its_cache_and_asks_for_no_newer_pip() {
    let world = World::new();
    let wheel = "adder-1.0-py3-none-any.whl";
    world.write(
        "../outside/adder-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: adder\nVersion: 1.0\n",
    );
    world.write("../outside/adder-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    world.write("../outside/adder-1.0.dist-info/RECORD", "");
    world.host(&[PYTHON, "-m", "zipfile", "-c", wheel, "adder-1.0.dist-info"]).cwd(&world.outside).ok();
    let bytes = std::fs::read(format!("{}/{wheel}", world.outside)).unwrap();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&asked);
    let index = Server::tcp("127.0.0.1:0", move |mut stream| {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let path = head[0].split(' ').nth(1).unwrap().to_owned();
        let body =
            if path.ends_with(".whl") { bytes.clone() } else { format!("<a href='/{wheel}'></a>").into() };
        log.lock().unwrap().push(path);
        let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %T GMT");
        let fields = format!(
            "Content-Type: text/html\r\nDate: {date}\r\nCache-Control: max-age=9999\r\nConnection: close"
        );
        write!(stream, "HTTP/1.1 200 OK\r\n{fields}\r\nContent-Length: {}\r\n\r\n", body.len())?;
        stream.write_all(&body)
    });
    world.write("requirements.txt", "adder\n");
    world.mkdir("../home/.cache/pip/http");
    world.stockade(&["init"]).env("PIP_INDEX_URL", &format!("http://localhost:{}/simple", index.port)).ok();
    // pip caches plain HTTP only from a host that it is told to trust.
    let install = "python3 -m pip install --trusted-host localhost --target /tmp/libs -r requirements.txt";
    world.sh(&["--strict"], install).ok().stdout_has("Downloading");
    world.sh(&["--strict"], install).ok().stdout_has("Using cached");
    assert_eq!(*asked.lock().unwrap(), ["/simple/adder/", &format!("/{wheel}"), "/simple/adder/"]);
    assert_eq!(world.list("../home/.cache/pip/http"), [""; 0]);
}

#[test]
fn maven_starts_without_the_users_settings() {
    let world = World::new();
    let names = "<groupId>a</groupId><artifactId>app</artifactId><version>1</version>";
    world.write("pom.xml", format!("<project><modelVersion>4.0.0</modelVersion>{names}</project>"));
    world.write("../home/.m2/settings.xml", "not settings");
    world.sh(&["--profile", "java", "--strict"], "mvn --offline validate").ok().stdout_has("BUILD SUCCESS");
    world.sh(&["--profile", "java"], "ls ~/.m2").ok().stdout_is("repository\n");
}

#[test]
fn go_keeps_its_cache() {
    let world = World::new();
    world.write("go.mod", "module app\n\ngo 1.19\n");
    world.write("main.go", "package main\n\nfunc main() { println(5) }\n");
    world.mkdir("../home/go/pkg/mod");
    check_cache(&world, "go", "go run .", ".cache/go-build");
}

#[test]
fn java_finds_the_kept_home_and_declared_hosts() {
    let world = World::new();
    let server = Server::http("fetched");
    world.manifest(format!(
        "extends = ['java']\n[capabilities]\nfs_read = ['work']\nnetwork = ['maven.example']\n\
         [network]\nresolve = {{ 'maven.example' = '127.0.0.1:{}' }}",
        server.port
    ));
    world.write(
        "Get.java",
        r#"import java.nio.file.*;
        class Get { public static void main(String[] words) throws Exception {
            Path cache = Files.createDirectories(Path.of(System.getProperty("user.home"), ".m2"));
            Files.copy(new java.net.URL("http://maven.example/").openStream(), cache.resolve("jar"));
        } }"#,
    );
    world.mkdir("../home/.m2");
    world.run(&["--strict"], &["java", "Get.java"]).ok();
    world.sh(&[], "cat ~/.m2/jar").ok().stdout_has("fetched");
    assert_eq!(world.list("../home/.m2"), [""; 0]);
}

#[test]
fn a_languages_profile_hands_nothing_in_and_is_no_file() {
    let world = World::new();
    let list = world.stockade(&["profiles", "--json"]).ok().json();
    assert_eq!(list.as_array().unwrap().iter().map(|profile| &profile["name"]).collect::<Vec<_>>(), NAMES);
    for name in LANGUAGES {
        world.stockade(&["profiles"]).ok().stdout_has(name);
        let text =
            world.stockade(&["profiles", name]).ok().stdout_lacks("capabilities").stdout_lacks("pass_env");
        world.stockade(&["audit", "--config", &world.manifest(text.stdout)]).ok();
        // A file of that name is not what the entry means.
        world.write(name, "[capabilities]\nnetwork = ['*']");
    }
    world.write("stockade.toml", format!("extends = {LANGUAGES:?}"));
    let trusted = world.stockade(&["trust", "--json"]).ok().json();
    assert_eq!(trusted["files"].as_array().unwrap().len(), 1);
    world.stockade(&["could", "host:a.example"]).output().code(1);
    world.stockade(&["could", "exec:cat"]).ok();
}

#[test]
fn the_manifest_wins_over_what_it_extends_and_a_flag_over_both() {
    let world = World::new();
    world.manifest("extends = ['node']\n[agent]\nhome = 'ephemeral'\nenv = { DO_NOT_TRACK = 'mine' }");
    let script = "echo >> ~/runs; echo $DO_NOT_TRACK $NPM_CONFIG_FUND $(wc -l < ~/runs)";
    for runs in [1, 2] {
        world.sh(&[], script).ok().stdout_is("mine false 1\n");
        world.sh(&["--profile", "python"], script).ok().stdout_is(&format!("1 false {runs}\n"));
    }
}

#[test]
fn an_unknown_profile_gets_the_nearest() {
    let world = World::new();
    let unknown = [
        ("pyhton", "did you mean `python`"),
        ("npm", "did you mean `node`"),
        ("claude-code", "did you mean `claude`"),
        ("cobol", "go, java"),
    ];
    for (name, said) in unknown {
        world.stockade(&["profiles", name]).output().code(2).stderr_has(said);
        world.stockade(&["run", "--profile", name, "--", "true"]).output().code(125).stderr_has(said);
        let manifest = world.manifest(format!("extends = ['{name}']"));
        world
            .stockade(&["audit", "--config", &manifest])
            .output()
            .code(2)
            .stderr_has(said)
            .stderr_has("box.toml:1");
    }
}

#[test]
fn the_schema_offers_every_profile() {
    let schema = World::new().stockade(&["schema"]).ok().json();
    assert_eq!(schema["properties"]["extends"]["items"]["anyOf"][0]["enum"], json!(NAMES));
}
