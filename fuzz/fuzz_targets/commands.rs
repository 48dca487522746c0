//! The commands that read a file: a record, a trace, a receipt, a package tool's settings, a fleet, an OpenShell
//! policy, a pod's records. The first byte picks one.

#![no_main]
#![recursion_limit = "256"]

/// The binary has no library, so its modules are compiled here, as `src/main.rs` lists them.
#[path = "../../src"]
#[allow(unused, reason = "only some commands are called")]
mod product {
    pub mod backend;
    pub mod cli;
    pub mod commands;
    pub mod error;
    pub mod fleet;
    pub mod inner;
    pub mod manifest;
    pub mod output;
    pub mod run;
    pub mod suggest;
    pub mod summary;
    pub mod trust;
    pub mod ui;
}
mod support;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use product::*;
use serde_json::Value;
use stockade_policy::Caller;
use stockade_record::{Envelope, Store};
use support::{assert_printable, caller, scratch};

const RUN: &str = "bcdfgh";

static STDOUT: LazyLock<File> = LazyLock::new(|| {
    let file = File::options().append(true).create(true).open(scratch().join("stdout")).unwrap();
    rustix::stdio::dup2_stdout(&file).unwrap();
    output::divert(assert_printable);
    file
});

/// What the command prints.
fn call<A: clap::Args>(
    command: fn(A, &Caller) -> error::Result<u8>,
    words: &[&str],
) -> error::Result<String> {
    STDOUT.set_len(0).unwrap();
    let matches = A::augment_args(clap::Command::new("").no_binary_name(true)).get_matches_from(words);
    command(A::from_arg_matches(&matches).unwrap(), &caller())?;
    Ok(fs::read_to_string(scratch().join("stdout")).unwrap())
}

fn write(path: &Path, bytes: &[u8]) -> String {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
    path.to_str().unwrap().to_owned()
}

fn record(data: &[u8]) {
    write(&no_runs().join(RUN).join("record.jsonl"), data);
    read_back();
}

/// The folder of the runs, emptied.
fn no_runs() -> PathBuf {
    let runs = caller().state_dir().join("runs");
    let _ = fs::remove_dir_all(&runs);
    runs
}

/// A pod cannot write to a run that is not its own.
fn pod(data: &[u8]) {
    let other = write(&no_runs().join("bcdfgk/record.jsonl"), b"");
    backend::kubernetes::fuzz::mirror(&caller().state_dir(), RUN, data);
    assert_eq!(fs::read(other).unwrap(), b"");
    read_back();
}

fn read_back() {
    assert_printable(&call(commands::show::run, &[RUN]).unwrap_or_default());
    assert_printable(&call(commands::runs::run, &[]).unwrap());
    if let Ok(spans) = call(commands::trace::run, &[RUN, "--format", "otlp"]) {
        assert!(serde_json::from_str::<Value>(&spans).is_ok(), "{spans}");
    }
}

fn trace(data: &[u8]) {
    let file = write(&scratch().join("trace"), data);
    let _ = call(commands::suggest::run, &["--trace", &file, "--include-denied"]);
}

/// As it is, and as the statement of a receipt that is well signed.
fn receipt(data: &[u8]) {
    let _ = Envelope::open(data);
    fs::create_dir_all(caller().state_dir()).unwrap();
    let key = Store::new(&caller().state_dir()).key().unwrap();
    let pinned = write(&scratch().join("key"), key.public().unwrap().pem().as_bytes());
    let signed = serde_json::to_vec(&Envelope::sign(data, &key).unwrap()).unwrap();
    let file = write(&scratch().join("receipt"), &signed);
    assert_printable(&call(commands::verify::run, &[&file, "--key", &pinned]).unwrap_or_default());
    assert_printable(&call(commands::verify::run, &[&file]).unwrap_or_default());
}

/// Whatever the tools' settings say, `init` writes a manifest that loads.
fn settings(data: &[u8]) {
    let caller = caller();
    for marker in ["Cargo.toml", "package.json", "setup.py", "go.mod", "pom.xml"] {
        write(&caller.cwd.join(marker), b"");
    }
    for file in [".cargo/config.toml", ".npmrc", ".pip/pip.conf", ".config/go/env", ".m2/settings.xml"] {
        write(&caller.home.join(file), data);
    }
    assert_printable(&call(commands::init::run, &["--force"]).unwrap());
}

/// A policy that is understood gives a manifest that loads.
fn openshell(data: &[u8]) {
    match call(backend::openshell::import::run, &[&write(&scratch().join("policy.yaml"), data)]) {
        Ok(manifest) => {
            assert_printable(&manifest);
            let file = write(&caller().cwd.join("imported.toml"), manifest.as_bytes());
            assert_printable(
                &call(backend::openshell::export::run, &["--config", &file]).unwrap_or_default(),
            );
        }
        Err(error) => assert!(!error.to_string().contains("would not load"), "{error}"),
    }
}

/// A fleet file and two manifests, with a NUL between them.
fn fleet(data: &[u8]) {
    let mut parts = data.split(|byte| *byte == 0);
    let [file, ..] = ["fleet.toml", "a.toml", "b.toml"]
        .map(|name| write(&caller().cwd.join(name), parts.next().unwrap_or_default()));
    let Ok(text) = call(commands::fleet::check::run, &[&file]) else { return };
    assert_printable(&text);
    assert_printable(&call(commands::fleet::check::run, &[&file, "--mermaid"]).unwrap());
    serde_json::from_str::<Value>(&call(commands::fleet::check::run, &[&file, "--json"]).unwrap()).unwrap();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| match data {
    [b'r', rest @ ..] => record(rest),
    [b't', rest @ ..] => trace(rest),
    [b'v', rest @ ..] => receipt(rest),
    [b'i', rest @ ..] => settings(rest),
    [b'o', rest @ ..] => openshell(rest),
    [b'f', rest @ ..] => fleet(rest),
    [b'p', rest @ ..] => pod(rest),
    _ => {}
});
