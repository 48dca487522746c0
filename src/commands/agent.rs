//! `stockade agent`: manifests that are kept by name, outside any workspace.

mod set;

use std::fs;
use std::io::ErrorKind;

use serde_json::{Value, json};
use stockade_policy::{AgentName, Caller, Policy, Template, printable, shell_line};
use stockade_record::{State, Store, path_text};

use crate::error::{Error, Result};
use crate::manifest::{is_missing, stored_agent};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an agent, or add to one
    Set(Box<set::Args>),
    /// Print an agent's manifest
    Show(One),
    /// List the agents
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Empty an agent's homes, and keep its manifest
    Reset(One),
    /// Remove an agent and its homes
    Remove(One),
}

#[derive(clap::Args)]
pub struct One {
    /// The agent's name
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command, caller: &Caller) -> Result<u8> {
    match command {
        Command::Set(args) => set::run(&args, caller),
        Command::Show(one) => show(&one, caller),
        Command::List { json } => list(json, caller),
        Command::Reset(one) => clear(&one, false, caller),
        Command::Remove(one) => clear(&one, true, caller),
    }?;
    Ok(0)
}

fn show(one: &One, caller: &Caller) -> Result<()> {
    let name = stored_agent(&one.name, caller)?;
    let policy = name.load(caller)?;
    let text = policy.sources.first().map(|file| String::from_utf8_lossy(&file.bytes)).unwrap_or_default();
    let user = policy.network.proxy.as_ref().and_then(|proxy| proxy.value.rsplit_once('@'));
    let text = match user.map(|(user, _)| user.split_once("://").map_or(user, |(_, user)| user)) {
        Some(user) if !user.is_empty() => text.replace(&format!("{user}@"), "***@"),
        _ => text.into_owned(),
    };
    if one.json {
        let mut report = describe(&name, Ok(&policy), caller)?;
        report.extend([("text".to_owned(), text.into())]);
        return output::json(&report);
    }
    output::note(&path_text(&name.file(caller)));
    let line = |line: &str| format!("{}\n", printable(&line.replace('\t', "    ")));
    output::print(&text.lines().map(line).collect::<String>())
}

/// An agent whose manifest is broken is listed with its problem, and hides no other.
fn list(json: bool, caller: &Caller) -> Result<()> {
    let (mut reports, mut rows) = (Vec::new(), vec![["NAME", "HOMES", "COMMAND"].map(String::from).to_vec()]);
    for name in names(caller)? {
        let policy = name.load(caller);
        let policy = policy.as_ref().map_err(stockade_policy::Error::message);
        let last = match policy {
            Ok(policy) => shell_line(command(policy)),
            Err(problem) => format!("(cannot be used: {problem})"),
        };
        rows.push(vec![name.to_string(), stockade_host::agent_homes(&name, caller)?.len().to_string(), last]);
        reports.push(describe(&name, policy, caller)?);
    }
    if json {
        return output::json(&reports);
    }
    if reports.is_empty() {
        output::note("there are no agents yet; `stockade agent set NAME -- COMMAND` makes one");
        return Ok(());
    }
    output::print(&output::table(&rows))
}

fn names(caller: &Caller) -> Result<Vec<AgentName>> {
    let folder = AgentName::folder(caller);
    let files = match fs::read_dir(&folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        files => files.map_err(|cause| Error::new(format!("cannot read {}: {cause}", folder.display())))?,
    };
    let mut names: Vec<_> =
        files.iter().filter_map(|file| AgentName::of_file(&file.path(), caller)).collect();
    names.sort();
    Ok(names)
}

fn command(policy: &Policy) -> Vec<String> {
    policy.agent.command.iter().map(Template::written).collect()
}

fn describe(
    name: &AgentName,
    policy: std::result::Result<&Policy, &str>,
    caller: &Caller,
) -> Result<serde_json::Map<String, Value>> {
    let homes = stockade_host::agent_homes(name, caller)?;
    let fields = [
        ("name", json!(name.to_string())),
        ("manifest", json!(path_text(&name.file(caller)))),
        ("command", json!(policy.ok().map(command))),
        ("homes", json!(homes.iter().map(|home| path_text(home)).collect::<Vec<_>>())),
        ("problem", json!(policy.err())),
    ];
    Ok(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

/// Never reads the manifest, so a broken one can be removed. It goes last, so that a failure can be tried again.
fn clear(one: &One, with_manifest: bool, caller: &Caller) -> Result<()> {
    let name = AgentName::parse(&one.name)?;
    let (file, homes) = (name.file(caller), stockade_host::agent_homes(&name, caller)?.len());
    // A manifest that was deleted by hand leaves its homes behind.
    if homes == 0 {
        stored_agent(&one.name, caller)?;
    }
    refuse_if_running(&name, caller)?;
    stockade_host::remove_agent_homes(&name, caller)?;
    if with_manifest && !is_missing(&file) {
        fs::remove_file(&file)
            .map_err(|cause| Error::new(format!("cannot remove {}: {cause}", file.display())))?;
    }
    if one.json {
        return output::json(&json!({ "name": one.name, "homes_removed": homes, "removed": with_manifest }));
    }
    let homes = if homes == 1 { "1 home".to_owned() } else { format!("{homes} homes") };
    output::print(&match with_manifest {
        true => format!("removed agent {name} and its {homes}\n"),
        false => format!("emptied {homes} of agent {name}\n"),
    })
}

fn refuse_if_running(name: &AgentName, caller: &Caller) -> Result<()> {
    let file = name.file(caller);
    for (run, overview) in Store::new(&caller.state_dir()).list()? {
        if overview.state == State::Running && manifest_of(&run).is_some_and(|path| path == path_text(&file))
        {
            return Err(Error::new(format!("agent {name} is still running"))
                .hint(format!("wait for it, or end it with `stockade stop {}`", run.id())));
        }
    }
    Ok(())
}

/// What the run's first event names as its manifest.
fn manifest_of(run: &stockade_record::Run) -> Option<String> {
    let mut record = run.read().ok()?;
    let first = record.next_line().ok()??;
    Some(first.entry?.event.manifest?.into())
}
