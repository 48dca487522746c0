//! `stockade init`: writes a first manifest for the project in this folder.

mod outside;
mod registries;
mod url;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::json;
use stockade_policy::{Caller, Policy, Template, printable, toml_string};
use stockade_record::path_text;

use crate::error::{Error, Result};
use crate::manifest::{LOCAL, is_missing, store};
use crate::output;
use crate::trust::Review;
use outside::Outside;
use registries::Registries;

/// A kind of project.
struct Project {
    profile: &'static str,
    /// Any one of these files tells it.
    markers: &'static [&'static str],
    find_registries: fn(&Outside, &mut Registries),
}

const PROJECTS: &[Project] = &[
    Project { profile: "rust", markers: &["Cargo.toml"], find_registries: registries::cargo },
    Project { profile: "node", markers: &["package.json"], find_registries: registries::npm },
    Project {
        profile: "python",
        markers: &["pyproject.toml", "requirements.txt", "setup.py"],
        find_registries: registries::pip,
    },
    Project { profile: "go", markers: &["go.mod"], find_registries: registries::go },
    Project {
        profile: "java",
        markers: &["pom.xml", "build.gradle", "build.gradle.kts"],
        find_registries: registries::maven,
    },
];

/// How far the search for `.env` files goes: folders deep, and names in all.
const MAX_DEPTH: usize = 3;
const MAX_NAMES: usize = 20_000;
/// The most files that are hidden, nearest first.
const MAX_HIDDEN: usize = 256;
const NOT_SEARCHED: &[&str] = &["node_modules", "target", "vendor", "venv", "build", "dist"];
/// Words in the names of `.env` files that are meant to be shared.
const SAMPLES: &[&str] = &["example", "sample", "template", "dist"];

#[derive(clap::Args)]
pub struct Args {
    /// Replace a stockade.toml that is there
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let path = caller.cwd.join(LOCAL);
    let exists =
        || Error::new(format!("{LOCAL} is already there")).hint("edit it, or pass --force to replace it");
    if !args.force && !is_missing(&path) {
        return Err(exists());
    }
    // That one grants the same folder, and refuses the same ones.
    Policy::built_in(caller).map_err(|_| {
        Error::new(format!("{} holds your whole home folder, so it is no project", caller.cwd.display()))
            .hint("change to a project's folder")
    })?;

    let is_here = |project: &&Project| project.markers.iter().any(|file| caller.cwd.join(file).is_file());
    let projects: Vec<_> = PROJECTS.iter().filter(is_here).collect();
    let (outside, mut registries) = (Outside::new(caller), Registries::default());
    projects.iter().for_each(|project| (project.find_registries)(&outside, &mut registries));
    let profiles: Vec<_> = projects.iter().map(|project| project.profile).collect();
    let hidden = env_files(&caller.cwd);
    let root = repository_above(caller);
    let text = render(&profiles, &hidden, root.as_deref(), &registries)?;

    // Trust goes to the text that was made here, not to whatever is in the file a moment later.
    let review = Review::new(&Policy::parse(text.as_str(), &path, caller)?, caller)?;
    let write = if args.force { store::replace } else { store::create };
    write(&path, &text, 0o666).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists if !args.force => exists(),
        _ => Error::new(format!("cannot write {}: {cause}", path.display())),
    })?;
    review.accept()?;

    let hosts: Vec<_> = registries.hosts.iter().map(|(host, _)| host.as_str()).collect();
    let mut notes = registries.notes.clone();
    notes.extend(root.map(|root| {
        format!(
            "the repository's root, \"{root}\", is not granted, so git will say \"not a git repository\"; \
             uncomment it in fs_write and run `stockade trust`, or run `stockade init` there"
        )
    }));
    if args.json {
        let manifest = path_text(&path);
        output::json(&json!({
            "manifest": manifest, "profiles": profiles, "hidden": hidden, "hosts": hosts, "notes": notes,
        }))?;
        return Ok(0);
    }
    let row = |key: &str, values: String| {
        vec![format!("  {key}"), if values.is_empty() { "(none)".into() } else { values }]
    };
    let rows = [
        row("extends", profiles.join(", ")),
        row("fs_write", ".".into()),
        row("fs_hide", hidden.join(", ")),
        row("network", hosts.join(", ")),
    ];
    output::print(&format!("wrote and trusted {}\n{}", review.manifest(), output::table(&rows)))?;
    notes.iter().for_each(|note| output::note(note));
    Ok(0)
}

/// The way up to the root of the repository that this is a subfolder of. One that holds the home is no project.
fn repository_above(caller: &Caller) -> Option<String> {
    let home = fs::canonicalize(&caller.home).unwrap_or_else(|_| caller.home.clone());
    let mut folders = caller.cwd.ancestors().take_while(|folder| !home.starts_with(folder));
    let up = folders.position(|folder| folder.join(".git").exists())?;
    (up > 0).then(|| vec![".."; up].join("/"))
}

/// The `.env` files in and near the top of `root`, as a manifest spells them. No link to a folder is entered.
fn env_files(root: &Path) -> Vec<String> {
    let (mut found, mut level, mut seen) = (Vec::new(), vec![PathBuf::new()], 0);
    for _ in 0..MAX_DEPTH {
        let mut here = BTreeSet::new();
        for folder in std::mem::take(&mut level) {
            for entry in
                fs::read_dir(root.join(&folder)).into_iter().flatten().flatten().take(MAX_NAMES - seen)
            {
                seen += 1;
                let Ok(name) = entry.file_name().into_string() else { continue };
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let is_searched = !name.starts_with('.') && !NOT_SEARCHED.contains(&name.as_str());
                    level.extend(is_searched.then(|| folder.join(name)));
                } else if is_env_file(&name) && entry.path().is_file() {
                    here.insert(Template::literal(folder.join(name)).written());
                }
            }
        }
        found.extend(
            here.into_iter().map(|path| if path.starts_with('~') { format!("./{path}") } else { path }),
        );
    }
    if found.len() > MAX_HIDDEN {
        output::note(&format!(
            "warning: only the first {MAX_HIDDEN} of {} .env files are hidden",
            found.len()
        ));
        found.truncate(MAX_HIDDEN);
    }
    found
}

fn is_env_file(name: &str) -> bool {
    let is_env = name.ends_with(".env")
        || [".env.", ".env-", ".env_", ".envrc"].iter().any(|start| name.starts_with(start));
    is_env && !name.split(['.', '-', '_']).any(|word| SAMPLES.contains(&word))
}

fn render(
    profiles: &[&str],
    hidden: &[String],
    root: Option<&str>,
    registries: &Registries,
) -> Result<String> {
    let mut text = String::from(
        "# What a box in this folder may reach. All that is not granted here is absent.\n\
         # Start one with `stockade run -- COMMAND`. After a change, run `stockade trust`.\n\n\
         # A profile keeps a toolchain's caches between runs. `stockade profiles` lists them.\n",
    );
    match profiles {
        [] => writeln!(text, "# extends = [\"python\"]")?,
        names => writeln!(text, "extends = {}", list(names))?,
    }
    text += "\n[agent]\n# command = [\"make\", \"test\"]\n# pass_env = [\"CI\"]\n";
    for (table, pairs) in [("env", &registries.env), ("files", &registries.files)] {
        if !pairs.is_empty() {
            writeln!(
                text,
                "\n# The box sees none of your settings, so these point its tools at your mirrors."
            )?;
            writeln!(text, "[agent.{table}]")?;
        }
        for (name, value) in pairs {
            let key = if table == "env" { name.clone() } else { toml_string(name) };
            writeln!(text, "{key} = {}", toml_edit::Value::from(Template::literal(value).written()))?;
        }
    }
    text += "\n[capabilities]\n";
    match root {
        None => writeln!(text, "fs_write = [\".\"]")?,
        Some(root) => writeln!(
            text,
            "fs_write = [\n    \".\",\n    \
             # Git needs the repository's root. Add the .env files elsewhere in it to fs_hide.\n    \
             # \"{root}\",\n]"
        )?,
    }
    text += "# fs_read = [\"~/notes\"]\n\n\
             # Files in the project that the program must not read.\n";
    match hidden {
        [] => writeln!(text, "# fs_hide = [\".env\"]")?,
        files => writeln!(text, "fs_hide = {}", list(files))?,
    }
    text += "\n# The only hosts that it can connect to. A run names each one that it denied, with the fix.\n";
    for note in &registries.notes {
        writeln!(text, "# {}", printable(note))?;
    }
    text += "network = [\n";
    for (host, source) in &registries.hosts {
        writeln!(text, "    {}, # {}", toml_string(host), printable(source))?;
    }
    text += "    # \"api.example.com\",\n]\n\n[limits]\n# max_memory_mb = 4096\n# max_wall_sec = 3600\n\n\
             [policy]\n# A denial turns exit status 0 into 123. To only be told:\n# on_denial = \"warn\"\n";
    Ok(text)
}

fn list(entries: &[impl AsRef<str>]) -> String {
    format!("[{}]", entries.iter().map(|entry| toml_string(entry.as_ref())).collect::<Vec<_>>().join(", "))
}
