//! What everyday tools probe ends no strict run, and a look at somebody's files does.

use crate::support::{Cmd, Output, PYTHON, Server, World};
use crate::toolchains::{node_project, rust_project};

/// What a developer has in the home, and in the folder that holds the projects.
const HOME: &str = "
    .bashrc .profile .bash_profile .bash_logout .bash_history .inputrc .terminfo/x/a .curlrc .netrc .ssh/id_rsa
    .gitconfig .config/git/config .config/git/ignore .git/HEAD notes.txt .local/bin/a .local/share/a
    .config/pip/pip.conf .pip/pip.conf .cache/pip/http/a .python_history .local/lib/python3.11/site-packages/a.py
    .npmrc .npm/_logs/a .npm/_cacache/index-v5/a .npm/_cacache/tmp/a .npm/_update-notifier-last-checked
    .node_repl_history package.json node_modules/.bin/a node_modules/optional/index.js .tool-versions
    .cargo/config.toml .cargo/credentials.toml .cargo/.package-cache .cargo/.global-cache .cargo/registry/CACHEDIR.TAG
    code/.git/HEAD code/.gitignore code/.editorconfig code/package.json code/.npmrc code/node_modules/.bin/a
    code/Cargo.toml code/.cargo/config.toml code/pyproject.toml code/setup.cfg code/.python-version
    code/other/package.json code/other/Cargo.toml code/other/pyproject.toml code/other/.gitignore code/other/.git/HEAD
    code/other/.cargo/config.toml code/other/node_modules/a/index.js code/other/__pycache__/a.pyc";

/// A world whose workspace is `~/code/app`, with a hidden file and a hidden folder.
fn lived_in() -> World {
    let mut world = World::new();
    for file in HOME.split_whitespace() {
        world.write(&format!("{}/{file}", world.home), "");
    }
    world.workspace = world.mkdir(&format!("{}/code/app", world.home));
    world.write(".env", "KEY=made-up\n");
    world.write("secrets/key", "made-up\n");
    world.write(".gitignore", ".env\n");
    world.manifest("[capabilities]\nfs_write = ['${PWD}']\nfs_hide = ['${PWD}/.env', '${PWD}/secrets']\n");
    world
}

fn strictly(world: &World, script: &str) -> Cmd {
    world.run(&["--strict"], &["sh", "-ec", script]).env("TERM", "xterm")
}

/// The script passes, though it was denied each of `probes`, which are paths below the home.
#[track_caller]
fn passes(world: &World, script: &str, probes: &[&str]) -> Output {
    let output = strictly(world, script).ok();
    let denied = world.targets("read", "deny");
    for probe in probes {
        assert!(denied.contains(&format!("{}/{probe}", world.home)), "{probe} is not in {denied:#?}");
    }
    output
}

#[test]
fn git_passes() {
    let world = lived_in();
    world.write("file", "text\n");
    let script = "git status 2> /dev/null && exit 9; git init -q; git status; git add .
                  git -c user.name=a -c user.email=a@a.test commit -m first; git log; git diff; git gc -q";
    passes(&world, script, &[".config/git/config", "code/app/secrets"]).stdout_has("first");
}

#[test]
fn git_reads_a_read_only_repository_though_it_tries_to_link_and_to_lock() {
    let world = lived_in();
    let commit = "git init -q; git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m first";
    world.host_sh(commit).cwd(&world.outside).ok();
    for command in [["git", "clone", &world.outside, "copy"], ["git", "-C", &world.outside, "status"]] {
        world.run(&["--strict", "--read", &world.outside], &command).ok();
        assert!(!world.targets("write", "deny").is_empty());
    }
}

#[test]
fn python_and_pip_pass() {
    let world = lived_in();
    let index = Server::http("");
    let script = format!(
        "python3 -c 'import asyncio, getpass, json, mimetypes, platform, ssl, uuid; platform.platform(); mimetypes.init()'
         echo 1 | {PYTHON} -i
         python3 -m venv .venv
         export PIP_DISABLE_PIP_VERSION_CHECK=1
         .venv/bin/pip list
         .venv/bin/pip install --index-url http://localhost:{} nothing 2>&1 | grep 'No matching'",
        index.port
    );
    world
        .sh(&["--strict", "--host", &format!("localhost:{}", index.port)], &format!("set -e; {script}"))
        .ok();
    assert!(world.targets("read", "deny").contains(&format!("{}/.netrc", world.home)));
    assert!(index.connections() > 0);
}

#[test]
fn python_goes_on_without_the_programs_that_it_asks_about_the_machine() {
    let world = lived_in();
    let program = "import platform; platform.processor()";
    world.run(&["--strict", "--exec", PYTHON], &[PYTHON, "-c", program]).ok();
    assert!(world.targets("exec", "deny").iter().any(|program| program.ends_with("/uname")));
    world.sh(&["--strict", "--exec", PYTHON], "uname").output().code(123);
}

#[test]
fn node_and_npm_pass() {
    let world = lived_in();
    node_project(&world);
    let script = "npm ci --offline --no-audit; npm test --offline; npm ls --offline
                  node -e 'os.cpus(); os.userInfo(); try { require(\"optional\") } catch {}'";
    passes(&world, script, &[".npmrc", "code/node_modules"]).stdout_has("sum is 5");
}

#[test]
fn cargo_passes() {
    let world = lived_in();
    rust_project(&world);
    let probes = [".cargo/config.toml", "code/.cargo/config.toml", "code/Cargo.toml"];
    passes(&world, "cargo build --offline; cargo test --offline", &probes).stdout_has("1 passed");
}

#[test]
fn bash_passes_also_as_a_login_shell_and_on_a_terminal() {
    let world = lived_in();
    let script = "bash -c true; bash -l -c true; echo ls | bash -i; echo ls | bash -li";
    passes(&world, script, &[".bashrc", ".bash_profile", ".bash_history"]);
    let mut shell = world.run(&["--strict"], &["bash", "-li"]).on_terminal();
    shell.send("tty; ls -l; echo $((6 * 7))nd; exit\n").expect("42nd");
    shell.finish().code(0);
}

#[test]
fn make_gcc_and_the_small_tools_pass() {
    let world = lived_in();
    world.write("hello.c", "#include <stdio.h>\nint main() { puts(\"hello\"); }\n");
    world.write("Makefile", "all: hello\n\t./hello\n");
    let script =
        "make; ls -la . .. ~ / /dev /tmp; id; date; nproc; find . -name '*.c'; mkdir -p \"$PWD/a/b\"";
    passes(&world, script, &["code/app/.env"]).stdout_has("hello\n");
}

#[test]
fn curl_passes() {
    let (world, server) = (lived_in(), Server::http("served"));
    let host = format!("localhost:{}", server.port);
    world.run(&["--strict", "--host", &host], &["curl", "-s", &host]).ok().stdout_is("served");
    assert!(world.targets("read", "deny").contains(&format!("{}/.curlrc", world.home)));
}

#[test]
fn a_look_at_anything_else_ends_the_run() {
    let world = lived_in();
    let private =
        "notes.txt .ssh/id_rsa .npmrc .netrc .bash_history .cargo/credentials.toml .cargo/config.toml
                   .config/pip/pip.conf .npm/_logs/a code/app/.env code/app/secrets/key";
    let neighbours = HOME.split_whitespace().filter(|file| file.starts_with("code/other/"));
    for file in private.split_whitespace().chain(neighbours) {
        strictly(&world, &format!("cat ~/{file} || echo went on")).output().code(123).stdout_is("");
        assert_eq!(world.denials(), [format!("read:{}/{file}", world.home)]);
    }
    // A tool is excused only its own files.
    for (script, file) in [
        ("node -e 'fs.readFileSync(process.argv[1])'", ".ssh/id_rsa"),
        ("node -e 'fs.readFileSync(process.argv[1])'", "code/other/package.json"),
        (&format!("{PYTHON} -c 'import sys; open(sys.argv[1])'"), ".npmrc"),
        ("exec 3<", ".config"),
    ] {
        strictly(&world, &format!("{script} ~/{file}")).output().code(123);
        assert_eq!(world.denials(), [format!("read:{}/{file}", world.home)]);
    }
}

#[test]
fn a_device_or_a_setting_of_the_hosts_is_no_probe() {
    let world = lived_in();
    // Each is only opened, so nothing would be written even if the box let it.
    for (script, subject) in [
        (": >> /dev/fuse", "write:/dev/fuse"),
        (": < /dev/fuse", "read:/dev/fuse"),
        (": >> /proc/sys/kernel/hostname", "write:/proc/sys/kernel/hostname"),
    ] {
        strictly(&world, script).output().code(123);
        assert_eq!(world.denials(), [subject]);
    }
}
