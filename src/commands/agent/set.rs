//! `stockade agent set`: writes flags into a named agent's manifest.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;

use serde_json::json;
use stockade_host::Purpose;
use stockade_policy::{AgentName, Backend, Caller, Draft, Flag, Home, Policy, printable};
use stockade_record::path_text;

use crate::error::{Error, Result};
use crate::manifest::{Grants, is_missing, store};
use crate::{backend, output};

#[derive(clap::Args)]
pub struct Args {
    /// The agent's name
    name: String,
    #[command(flatten)]
    grants: Grants,
    /// Whether its home lasts between runs [a new agent's: persistent, if it runs on this machine]
    #[arg(long, value_name = "KIND", value_parser = Home::WORDS.to_vec())]
    home: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments; '${STOCKADE_GOAL}' stands for the text of `run --goal`
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args, caller: &Caller) -> Result<()> {
    let name = AgentName::parse(&args.name)?;
    let file = name.file(caller);
    let cannot = |cause: io::Error| {
        Error::new(format!("cannot store {}: {cause}", file.display()))
            .hint("make that folder writable, or set XDG_CONFIG_HOME")
    };
    let _lock = lock(caller).map_err(cannot)?;
    let is_new = is_missing(&file);
    let mut draft = if is_new { Draft::new(&name, caller) } else { Draft::open(&name, caller) }?;
    edit(&mut draft, args, is_new)?;
    let (text, policy) = draft.finish().map_err(|error| not_stored(&error))?;
    backend::check(&policy).map_err(|error| not_stored(&error))?;
    let warnings = check(policy, &text, caller).map_err(|error| not_stored(&error))?;

    let changes = draft.changes();
    if is_new || !changes.is_empty() {
        // The user may keep the file elsewhere and link to it, but a box may not choose where that is.
        stockade_host::check_links(&file, caller)?;
        let real = if is_new { file.clone() } else { fs::canonicalize(&file).map_err(cannot)? };
        store::replace(&real, &text, 0o600).map_err(cannot)?;
    }
    args.grants.warn_of_keys();
    warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    let file = path_text(&file);
    if args.json {
        let report = json!({ "name": args.name, "manifest": file, "created": is_new, "changes": changes });
        return output::json(&report);
    }
    let verb = match (is_new, changes) {
        (true, _) => "made",
        (false, []) => "changed nothing of",
        (false, _) => "changed",
    };
    let lines: String = changes.iter().map(|change| format!("  {}\n", printable(change))).collect();
    output::print(&format!("{verb} agent {name} in {}\n{lines}", printable(&file)))
}

/// Of two `set`s at once, the second waits, so that neither's change is lost.
fn lock(caller: &Caller) -> io::Result<File> {
    let folder = AgentName::folder(caller);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

fn edit(draft: &mut Draft, args: &Args, is_new: bool) -> Result<()> {
    for profile in args.grants.profiles()? {
        draft.add_profile(profile)?;
    }
    if !args.command.is_empty() {
        draft.set_command(&args.command)?;
    }
    let is_remote = |(flag, value): (Flag, &OsStr)| {
        matches!(flag, Flag::Backend)
            && [Backend::Kubernetes, Backend::Openshell].iter().any(|it| *value == *it.to_string())
    };
    let usual = if args.grants.flags().any(is_remote) { Home::Ephemeral } else { Home::Persistent };
    if let Some(home) = args.home.clone().or_else(|| is_new.then(|| usual.to_string())) {
        draft.set_word("home", &home)?;
    }
    args.grants.flags().try_for_each(|(flag, value)| Ok(draft.apply(flag, value)?))
}

/// Finds now what a run would refuse, and gives its warnings. `${PWD}` has no meaning until then.
fn check(
    policy: Policy,
    text: &str,
    caller: &Caller,
) -> std::result::Result<Vec<String>, stockade_host::Error> {
    if text.contains("${PWD}") {
        return Ok(Vec::new());
    }
    let (uid, gid) = stockade_sandbox::box_ids();
    Ok(stockade_host::survey(policy, caller, uid, gid, Purpose::Report)?.warnings)
}

fn not_stored(error: &dyn std::fmt::Display) -> Error {
    Error::new(format!("nothing was stored: {error}"))
}
