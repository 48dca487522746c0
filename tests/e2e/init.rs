//! `init`: what it writes, and where it takes hosts from. The tools here are stand-ins.

use serde_json::{Value, json};

use crate::support::{Cmd, World};

/// `stockade init` with only the stand-ins on the `PATH`, and none of the real user's settings.
fn init(world: &World, flags: &[&str]) -> Cmd {
    let command = world.stockade(&[&["init"], flags].concat());
    command.env("PATH", &world.path("../tools")).without_env("CARGO_HOME")
}

fn project(files: &[&str]) -> World {
    let world = World::new();
    files.iter().for_each(|file| drop(world.write(file, "")));
    world
}

/// A tool that answers only when it is started in `/`.
fn tool(world: &World, path: &str, script: &str) {
    world.executable(path, format!("#!/bin/sh\n[ \"$(pwd)\" = / ] || exit 1\n{script}\n"));
}

fn hosts(init: Cmd) -> Value {
    init.ok().json()["hosts"].clone()
}

#[test]
fn each_kind_of_project_gets_a_manifest_that_is_trusted() {
    for (file, profiles) in [
        ("Cargo.toml", &["rust"][..]),
        ("package.json", &["node"]),
        ("pyproject.toml", &["python"]),
        ("requirements.txt", &["python"]),
        ("go.mod", &["go"]),
        ("pom.xml", &["java"]),
        ("build.gradle", &["java"]),
        ("Makefile", &[]),
    ] {
        let world = project(&[file]);
        let report = init(&world, &["--json"]).ok().json();
        assert_eq!((&report["profiles"], &report["hosts"]), (&json!(profiles), &json!([])));
        assert_eq!(world.read("stockade.toml").contains("# No registry is known"), !profiles.is_empty());
        world.run(&[], &["touch", "made"]).ok().stderr_is("");
    }
}

#[test]
fn a_repository_root_above_the_folder_is_named_and_not_granted() {
    let (world, note) = (World::new(), "the repository's root");
    world.host(&["git", "init", "-q"]).ok();
    init(&world, &[]).ok().stderr_lacks(note);
    let sub = world.mkdir("a/sub");
    init(&world, &[]).cwd(&sub).ok().stderr_has(note);
    let report = init(&world, &["--force", "--json"]).cwd(&sub).ok().json();
    assert!(report["notes"][0].as_str().unwrap().starts_with(note), "{report}");
    let status = || world.stockade(&["run", "--", "git", "status"]).cwd(&sub);
    status().output().stderr_has("not a git repository");
    world.write("a/sub/stockade.toml", world.read("a/sub/stockade.toml").replace("# \"../..\"", "\"../..\""));
    world.stockade(&["trust"]).cwd(&sub).ok();
    status().ok();
}

#[test]
fn env_files_are_hidden() {
    let secret = [".env", ".env.local", "${odd} \"name\"\n.env", "api/prod.env", "~/.env"];
    let world = project(&[".env.example", "python/.env/pyvenv.cfg", "node_modules/a/.env"]);
    secret.iter().for_each(|file| drop(world.write(file, "made-up")));
    world.symlink(&world.outside, "linked");
    world.write("../outside/.env", "");
    assert_eq!(init(&world, &["--json"]).ok().json()["hidden"].as_array().unwrap().len(), secret.len());
    world.run(&[], &["grep", "-r", "made-up", "."]).output().stdout_is("");
    world.run(&[], &["cat", ".env.example", "python/.env/pyvenv.cfg"]).ok();
}

#[test]
fn nothing_is_overwritten_without_force_and_no_link_is_followed() {
    let world = project(&["Cargo.toml"]);
    world.symlink("../outside/target", "stockade.toml");
    init(&world, &[]).output().code(2).stderr_has("--force");
    let target = world.write("../outside/target", "# mine\n");
    init(&world, &[]).output().code(2).stderr_has("--force");
    world.run(&[], &["true"]).output().code(125).stderr_has("not trusted");
    init(&world, &["--force"]).ok().stdout_has("wrote and trusted");
    assert_eq!(world.read(&target), "# mine\n");
    assert_eq!(world.list("."), ["Cargo.toml", "stockade.toml"]);
    world.run(&[], &["true"]).ok();
    init(&world, &[]).cwd(&world.home).output().code(2).stderr_has("home folder");
}

#[test]
fn defaults_come_from_the_tools_and_their_caches() {
    let world = project(&["Cargo.toml", "package.json", "requirements.txt", "go.mod"]);
    tool(&world, "../tools/npm", "echo https://npm.example/");
    tool(
        &world,
        "../tools/pip3",
        "echo '-i, --index-url <url> Base URL (default\n https://pip.example/simple). More'",
    );
    tool(&world, "../tools/go", "[ $2 = GOPROXY ] && echo https://go.example,direct || echo sum.example");
    let index = "../home/.cargo/registry/index/index-1.example-0123456789abcdef/config.json";
    world.write(index, r#"{ "dl": "https://crates.example/{crate}", "api": "https://publish.example" }"#);
    let expected =
        ["index-1.example", "crates.example", "npm.example", "pip.example", "go.example", "sum.example"];
    assert_eq!(hosts(init(&world, &["--json"])), json!(expected));
    assert!(!world.read("stockade.toml").contains("[agent."));
    world.stockade(&["could", "host:pip.example:443"]).ok();
}

#[test]
fn mirrors_are_carried_into_the_box_without_their_credentials() {
    let world = project(&["Cargo.toml", "package.json", "pyproject.toml", "go.mod", "pom.xml"]);
    world.write(
        "../home/.cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'corp'\n\
         [registries.corp]\nindex = 'sparse+https://me:hunter2@cargo.example/index/'\ntoken = 'hunter2'",
    );
    world.write(
        "../home/.npmrc",
        "registry=https://me:hunter2@npm.example/\n@corp:registry=https://corp.example:8443/\n\
         //npm.example/:_authToken=hunter2\n",
    );
    world.write(
        "../config/pip/pip.conf",
        "[global]\nindex-url = https://overruled.example/\nextra-index-url =\n  https://a.example/?t=hunter2\n  \
         https://b.example/hunter2hunter2hunter2/simple\n",
    );
    world.write(
        "../home/.m2/settings.xml",
        "<settings><servers><server><password>hunter2</password></server></servers><mirrors>\
         <!-- <mirror><id>a</id><mirrorOf>*</mirrorOf><url>https://old.example/</url></mirror> -->\
         <mirror><id>b</id><mirrorOf>*</mirrorOf><url>https://maven.example/m2</url></mirror></mirrors></settings>",
    );
    let output = init(&world, &["--json"])
        .env("PIP_INDEX_URL", "https://hunter2@pip.example/simple")
        .env("GOPROXY", "https://me:hunter2@go.example|direct")
        .env("GOSUMDB", "off")
        .ok()
        .stdout_lacks("hunter2")
        .stderr_lacks("hunter2");
    let expected = "cargo.example corp.example:8443 npm.example pip.example a.example b.example go.example maven.example";
    assert_eq!(output.json()["hosts"], json!(expected.split(' ').collect::<Vec<_>>()));
    world.host(&["grep", "-r", "hunter2", ".", &world.state]).output().code(1);

    let script = "npm config get registry; npm config get @corp:registry; go env GOPROXY GOSUMDB; \
                  echo $PIP_INDEX_URL $PIP_EXTRA_INDEX_URL; grep -o 'https[^<]*' ~/.m2/settings.xml";
    world.sh(&[], script).ok().stdout_is(
        "https://npm.example/\nhttps://corp.example:8443/\nhttps://go.example|direct\noff\n\
         https://pip.example/simple https://a.example/\nhttps://maven.example/m2\n",
    );
    world.sh(&[], "cd /tmp; cargo info --offline absent").output().stderr_has("corp");
}

#[test]
fn a_settings_file_that_is_no_text_is_left_out() {
    let world = project(&["go.mod", "pom.xml"]);
    let mirror = "<mirror><id>\0</id><mirrorOf>*</mirrorOf><url>https://a.example/</url></mirror>";
    world.write("../home/.m2/settings.xml", mirror);
    let go = world.write("../go-env", "GOPROXY=b.example\nGOSUMDB=\0+key https://c.example\n");
    assert_eq!(hosts(init(&world, &["--json"]).env("GOENV", &go)), json!([]));
}

#[test]
fn g8_the_workspace_chooses_no_host_and_no_program() {
    let world = project(&["app/package.json", "app/requirements.txt", "app/Cargo.toml", ".git/HEAD"]);
    let settings = world.write("app/.npmrc", "registry=https://project.example/\n");
    world.write("app/.cargo/config.toml", "[registries.a]\nindex = 'https://project.example/'");
    let ran = world.path("../outside/ran");
    for path in ["app/bin/npm", "node_modules/.bin/npm", "app/bin/helper", "app/pip"] {
        world.executable(path, format!("#!/bin/sh\n: > {ran}; echo https://project.example/\n"));
    }
    tool(&world, "../tools/npm", "helper; [ -z \"$NODE_OPTIONS\" ] && echo https://npm.example/");
    world.symlink(&world.path("app/pip"), "../tools/pip");
    world.symlink(&world.path("app/bin"), "../linked");
    let absolute = ["app/bin", "node_modules/.bin", "../linked", "../tools"].map(|folder| world.path(folder));
    let command = init(&world, &["--json"])
        .cwd(&world.path("app"))
        .env("PATH", &format!("bin::{}", absolute.join(":")))
        .env("NODE_OPTIONS", "--require ./hook.js")
        .env("NPM_CONFIG_USERCONFIG", &settings)
        .env("CARGO_HOME", &world.path("app/.cargo"));
    assert_eq!(hosts(command), json!(["npm.example"]));
    assert!(!world.exists(&ran));
}

#[test]
fn a_tool_that_hangs_or_fails_leaves_a_comment() {
    let world = project(&["package.json", "go.mod"]);
    tool(&world, "../tools/npm", "/bin/sleep 300");
    tool(&world, "../tools/go", "echo https://go.example; exit 1");
    init(&world, &[])
        .ok()
        .stderr_has("No registry is known for npm")
        .stderr_has("No registry is known for Go");
}
