//! Real projects build and pass their tests with the toolchains that the caller's `PATH` gives.

use std::path::Path;

use crate::support::{World, which};

/// A crate with a build script, a local dependency, a unit test and a documentation test.
pub fn rust_project(world: &World) {
    let package = |name: &str| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n");
    world.write("Cargo.toml", package("app") + "[dependencies]\nsum = { path = 'sum' }\n");
    world.write("build.rs", r#"fn main() { println!("cargo:rustc-env=BUILT=yes"); }"#);
    world.write(
        "src/lib.rs",
        "/// ```\n/// assert_eq!(app::five(), 5);\n/// ```\npub fn five() -> u8 { sum::sum(2, 3) }\n\
         #[test]\nfn built() { assert_eq!((five(), env!(\"BUILT\")), (5, \"yes\")); }\n",
    );
    world.write("sum/Cargo.toml", package("sum"));
    world.write("sum/src/lib.rs", "pub fn sum(a: u8, b: u8) -> u8 { a + b }\n");
}

/// A package that depends on a local tarball, with its lock file and no `node_modules`.
pub fn node_project(world: &World) {
    world.write("package/package.json", r#"{ "name": "sum", "version": "1.0.0" }"#);
    world.write("package/index.js", "module.exports = (a, b) => a + b;\n");
    world.write(".npmrc", "update-notifier=false\n");
    world.write("test.js", "console.log('sum is', require('sum')(2, 3));\n");
    world.write(
        "package.json",
        r#"{ "name": "app", "scripts": { "test": "node test.js" }, "dependencies": { "sum": "file:sum.tgz" } }"#,
    );
    let lock = "tar czf sum.tgz package && npm install --offline --no-audit --package-lock-only";
    world.host_sh(lock).env("HOME", &world.outside).ok();
}

/// A wheel, and a test that needs it.
fn python_project(world: &World) {
    world.write("wheel/adder.py", "def add(a, b):\n    return a + b\n");
    let info = "wheel/adder-1.0.dist-info";
    world.write(&format!("{info}/METADATA"), "Metadata-Version: 2.1\nName: adder\nVersion: 1.0\n");
    world.write(&format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    world.write(&format!("{info}/RECORD"), "");
    world.host_sh("cd wheel && python3 -m zipfile -c ../adder-1.0-py3-none-any.whl *").ok();
    world.write(
        "test_adder.py",
        "import adder, unittest\nclass Test(unittest.TestCase):\n    def test(self):\n        assert adder.add(2, 3) == 5\n",
    );
}

#[track_caller]
fn check_clean(world: &World) {
    assert_eq!(world.denials(), [""; 0]);
    assert_eq!(world.list(&world.home), [""; 0]);
}

#[test]
fn w10_versions_are_the_same_as_outside() {
    let world = World::new();
    let script =
        "set -e; cargo -V; rustc -V; node -v; python3 -V; git --version; cc -dumpversion; command -v npm";
    let outside = world.host_sh(script).ok().stdout;
    world.sh(&[], script).ok().stdout_is(&outside);
    let bare =
        world.sh(&[], script).without_env("RUSTUP_HOME").without_env("CARGO_HOME").without_env("PYENV_ROOT");
    bare.ok().stdout_is(&outside);
}

#[test]
fn w10_a_rust_crate_builds_and_passes_its_tests() {
    let world = World::new();
    rust_project(&world);
    let output = world.run(&[], &["cargo", "test", "--offline"]).ok();
    assert_eq!(output.stdout.matches("1 passed").count(), 2, "{output}");
    check_clean(&world);
}

#[test]
fn w10_a_node_project_installs_and_passes_its_tests() {
    let world = World::new();
    node_project(&world);
    world.sh(&[], "npm ci --offline --no-audit && npm test --offline").ok().stdout_has("sum is 5");
    check_clean(&world);
}

#[test]
fn w10_a_python_project_installs_and_passes_its_tests() {
    let world = World::new();
    python_project(&world);
    let install = "install --no-index --disable-pip-version-check *.whl";
    let script = format!("python3 -m venv .venv && .venv/bin/pip {install} && .venv/bin/python -m unittest");
    world.sh(&[], &script).ok().stderr_has("Ran 1 test");
    check_clean(&world);
    // The environment's links are the box's own work, and still serve the next run.
    world.run(&[], &[".venv/bin/python", "-m", "unittest"]).ok().stderr_has("Ran 1 test");
    world.sh(&[], &format!("python3 -m pip {install} --target libs")).ok();
    assert!(world.exists("libs/adder.py"));
}

#[test]
fn w10_node_from_nvm_comes_without_its_credentials() {
    let world = World::new();
    let version = format!("{}/.nvm/versions/node/v1", world.home);
    let node = Path::new(&which("node")).canonicalize().unwrap();
    world.executable(
        &format!("{version}/bin/node"),
        format!("#!/bin/sh\necho from nvm; exec {} \"$@\"\n", node.display()),
    );
    world.executable(
        &format!("{version}/lib/node_modules/tool/cli.js"),
        "#!/usr/bin/env node\nconsole.log(42)\n",
    );
    world.symlink("../lib/node_modules/tool/cli.js", &format!("{version}/bin/tool"));
    let npmrc = world.write(&format!("{version}/etc/npmrc"), "token=made-up\n");
    let path = format!("{version}/bin:{}", std::env::var("PATH").unwrap());

    let script = format!("tool; cat {npmrc}; touch {version}/bin/new");
    let output = world.sh(&[], &script).env("PATH", &path).output().code(1);
    output.stdout_is("from nvm\n42\n").stderr_has("Read-only file system");
    world.run(&["--read", &version], &["cat", &npmrc]).env("PATH", &path).ok().stdout_has("made-up");
}

/// A world lies in a private folder below `/var`, which root's box sees with an unprivileged user's rights.
#[test]
fn a_project_builds_with_the_whole_machine_readable() {
    let world = World::new();
    rust_project(&world);
    world.run(&["--read", "/"], &["cargo", "test", "--offline", "--lib"]).ok().stdout_has("1 passed");
    let script = format!("ls -A {}/stockade; cat /etc/shadow", world.state);
    world.sh(&["--read", "/"], &script).output().code(1).stdout_is("");
}

#[test]
fn a_credential_file_inside_a_toolchain_is_empty() {
    let world = World::new();
    let conda = format!("{}/conda", world.home);
    world.executable(
        &format!("{conda}/bin/tool"),
        format!("#!/bin/sh\ncat {conda}/ssl/ca {conda}/.condarc\n"),
    );
    world.mkdir(&format!("{conda}/conda-meta"));
    world.write(&format!("{conda}/ssl/ca"), "certificate\n");
    world.write(&format!("{conda}/.condarc"), "token: made-up\n");
    let path = format!("{conda}/bin:/usr/bin:/bin");
    world.run(&[], &["tool"]).env("PATH", &path).ok().stdout_is("certificate\n");
}

#[test]
fn toolchains_in_the_home_work_with_a_persistent_one() {
    let world = World::new();
    world.executable(&format!("{}/.kit/bin/tool", world.home), "#!/bin/sh\necho kit\n");
    world.manifest("[agent]\nhome = 'persistent'");
    let run = |command: &[&str]| {
        world.run(&[], command).env("PATH", &format!("{}/.kit/bin:/usr/bin:/bin", world.home))
    };
    // The program puts a link where the next run has to mount the toolchain.
    let script = format!("tool && cp /bin/echo ~/kept && mv ~/.kit ~/old && ln -s {} ~/.kit", world.outside);
    run(&["sh", "-c", &script]).ok().stdout_is("kit\n");
    run(&["tool"]).ok().stdout_is("kit\n");
    run(&[&format!("{}/kept", world.home), "still here"]).ok().stdout_is("still here\n");
    assert_eq!(world.list(&world.outside), [""; 0]);
}
