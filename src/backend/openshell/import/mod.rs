//! `import openshell`: a policy as a manifest. Where the two cannot agree, the manifest takes the narrower side
//! if there is one, and a note says so.

mod network;
mod node;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Policy, holds_credentials, is_credential, toml_string};

use self::node::Node;
use super::notes::{Kind, Notes};
use super::yaml;
use crate::error::{Error, Result};

const WORKSPACE: &str = "${PWD}";
/// Where OpenShell's images keep the working directory.
const WORKDIR: &str = "/sandbox";
/// A box has its own of these, and the host's are no stand-in for an image's.
const SYSTEM: [&str; 14] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/dev", "/run", "/var/run",
    "/var/log", "/app",
];

#[derive(clap::Args)]
pub struct Args {
    /// The policy, in YAML
    file: PathBuf,
    /// Print a JSON object, with the manifest and the notes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let (mut notes, name) = (Notes::default(), args.file.display());
    let body = read(&args.file)
        .and_then(|text| translate(&Node::top(&yaml::read(&text)?), caller, &mut notes))
        .map_err(|cause| Error::new(format!("cannot import {name}: {cause}")))?;
    let manifest = notes.above(&format!("From the OpenShell policy {name}."), &body);
    Policy::parse(manifest.clone(), &caller.cwd.join("stockade.toml"), caller).map_err(|cause| {
        Error::new(format!("cannot import {name}, as the manifest would not load: {cause}"))
    })?;
    notes.print("manifest", &manifest, args.json)
}

fn read(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > yaml::MAX_BYTES {
        return Err(Error::new(format!("a policy is at most {} MiB", yaml::MAX_BYTES >> 20)));
    }
    Ok(String::from_utf8(bytes)?)
}

fn translate(policy: &Node, caller: &Caller, notes: &mut Notes) -> Result<String> {
    let known =
        ["version", "filesystem_policy", "landlock", "process", "network_policies", "network_middlewares"];
    note_unknown(policy, &known, notes)?;
    if policy.get("version").text()? != "1" {
        return Err(policy.get("version").must_be("1"));
    }
    for (key, kind, note) in [
        ("landlock", Kind::NotCarried, "a run never starts with a layer missing"),
        ("process", Kind::NotCarried, "the program runs as you, with no privileges"),
        ("network_middlewares", Kind::More, "nothing of this filters the traffic; see [leak] and [secrets]"),
    ] {
        if policy.get(key).is_set() {
            notes.add(kind, key, note);
        }
    }
    let [read, write] = files(&policy.get("filesystem_policy"), caller, notes)?;
    let (hosts, tables) = network::translate(&policy.get("network_policies"), notes)?;
    let lists = [list("fs_read", &read), list("fs_write", &write), list("network", &hosts)].concat();
    Ok(format!(
        "[capabilities]\n{lists}\n[policy]\non_denial = \"warn\"  # as in OpenShell, a denial does not fail the run\n{tables}"
    ))
}

fn note_unknown(node: &Node, known: &[&str], notes: &mut Notes) -> Result<()> {
    for field in node.fields_but(known)? {
        notes.add(Kind::NotCarried, &field.at, "this field is not known");
    }
    Ok(())
}

/// A key of the manifest, or nothing if it has no entries.
fn list(key: &str, entries: &BTreeSet<String>) -> String {
    let lines: String = entries.iter().map(|entry| format!("    {},\n", toml_string(entry))).collect();
    if lines.is_empty() { lines } else { format!("{key} = [\n{lines}]\n") }
}

/// Gives `fs_read` and `fs_write`.
fn files(section: &Node, caller: &Caller, notes: &mut Notes) -> Result<[BTreeSet<String>; 2]> {
    note_unknown(section, &["include_workdir", "read_only", "read_write"], notes)?;
    let [mut read, mut write] = [BTreeSet::new(), BTreeSet::new()];
    if !section.is_set() || section.get("include_workdir").word(&["true", "false"])? == "true" {
        write.insert(WORKSPACE.to_owned());
    }
    for (key, grants) in [("read_only", &mut read), ("read_write", &mut write)] {
        let (section, mut system) = (section.get(key), Vec::new());
        for entry in section.list()? {
            let text = entry.text()?;
            let path: PathBuf = Path::new(text).components().collect();
            // Nothing else can be a variable, a glob or a way up.
            let is_plain = path.is_absolute()
                && text.chars().all(|c| c.is_alphanumeric() || "/._-+@=: ".contains(c))
                && text.split('/').all(|name| name != ".." && name.trim() == name && !name.ends_with(':'));
            let mut leave_out =
                |why: &str| notes.add(Kind::NotCarried, &entry.at, &format!("{text:.200} {why}"));
            if !is_plain {
                leave_out("is not a plain absolute path");
            } else if let Ok(below) = path.strip_prefix(WORKDIR) {
                grants.insert(
                    Path::new(WORKSPACE).join(below).to_string_lossy().trim_end_matches('/').to_owned(),
                );
            } else if path == Path::new("/tmp") || SYSTEM.iter().any(|folder| path.starts_with(folder)) {
                system.push(text);
            } else if holds_credentials(&path, &caller.home) || is_credential(&path, &caller.home) {
                leave_out("would hand in this host's keys");
            } else {
                notes.add(Kind::More, &entry.at, &format!("{text} was the image's, and is now this host's"));
                grants.insert(path.to_string_lossy().into_owned());
            }
        }
        for some in system.chunks(10) {
            let note = format!("{}: the image's; a box has its own system folders and /tmp", some.join(", "));
            notes.add(Kind::NotCarried, &section.at, &note);
        }
    }
    // There rights add up, while here the longer path would win.
    let is_writable =
        |path: &String| Path::new(path).ancestors().any(|it| write.contains(&*it.to_string_lossy()));
    read.retain(|path| !is_writable(path));
    Ok([read, write])
}
