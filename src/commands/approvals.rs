//! `stockade approvals`, `approve` and `decline`: the steps that wait for a person.

pub mod client;

use serde_json::json;
use stockade_policy::{Caller, printable};
use stockade_record::{Run, State, Store};

use crate::error::{Error, Result};
use crate::output;
use crate::run::desk::MAX_REASON;
use crate::run::desk::wire::{Answered, Edited, Scope, Step};

#[derive(clap::Args)]
pub struct List {
    /// An id, the start of one, or `last` [default: every live run]
    run: Option<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Target {
    /// An id, the start of one, or `last`
    run: String,
    /// The step's number, as `stockade approvals` gives it
    step: u64,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    target: Target,
    /// For how long to grant an undeclared host
    #[arg(long = "for", value_name = "SCOPE", default_value = "once")]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Decline {
    #[command(flatten)]
    target: Target,
    /// Why; the program is told, and the record keeps it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

pub fn list(args: List, caller: &Caller) -> Result<u8> {
    let store = Store::new(&caller.state_dir());
    let named = args.run.as_ref().map(|name| store.find(name)).transpose()?;
    let mut steps = named.as_ref().map_or(Ok(Vec::new()), client::waiting)?;
    // A run's steps include those of the runs below it, which are younger.
    let mut family = named.map(|run| vec![run.id().to_owned()]);
    for (run, overview) in store.list()?.iter().rev().filter(|(_, run)| run.state == State::Running) {
        match &mut family {
            Some(family) if overview.parent.as_ref().is_some_and(|parent| family.contains(parent)) => {
                family.push(overview.id.clone());
            }
            Some(_) => continue,
            None => {}
        }
        // One run that cannot be asked must not hide the others' steps.
        client::waiting(run).map_or_else(|error| output::note(&error.to_string()), |more| steps.extend(more));
    }
    if args.json {
        output::json(&steps)?;
    } else if steps.is_empty() {
        output::note("no step waits");
    } else {
        output::print(&steps.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(0)
}

/// Each line of the program's text is set off, so that none can pass for ours.
fn describe(waiting: &Step) -> String {
    let Step { run, step, .. } = waiting;
    let mut lines = vec![format!("run {run}, step {step}: {}", waiting.subject)];
    lines.extend(waiting.detail.split('\n').map(|line| format!("  | {line}")));
    let facts = [
        ("agent", waiting.agent.clone()),
        ("asked by", waiting.program.clone()),
        ("waits as", Some(waiting.reason.clone())),
        ("note", waiting.approver.clone()),
        ("refused in", Some(format!("{} s", waiting.expires_in_sec))),
    ];
    lines.extend(facts.into_iter().filter_map(|(name, fact)| Some(format!("  {name:10}  {}", fact?))));
    let scopes = if waiting.grantable { " [--for once|run|manifest]" } else { "" };
    lines.push(format!("  stockade approve {run} {step}{scopes}"));
    lines.push(format!("  stockade decline {run} {step} [--reason TEXT]"));
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

pub fn approve(Approve { target, scope }: Approve, caller: &Caller) -> Result<u8> {
    let run = Store::new(&caller.state_dir()).find(&target.run)?;
    let word = if scope == Scope::Once { "approved" } else { "granted" };
    report(&run, &target, word, client::approve(&run, target.step, scope)?)
}

pub fn decline(Decline { target, reason }: Decline, caller: &Caller) -> Result<u8> {
    if reason.as_ref().is_some_and(|reason| reason.chars().count() > MAX_REASON) {
        return Err(Error::new(format!("--reason takes at most {MAX_REASON} characters")).hint("shorten it"));
    }
    let run = Store::new(&caller.state_dir()).find(&target.run)?;
    report(&run, &target, "declined", client::decline(&run, target.step, reason)?)
}

fn report(
    run: &Run,
    Target { step, json, .. }: &Target,
    word: &str,
    answered: Option<Answered>,
) -> Result<u8> {
    let id = run.id();
    if *json {
        output::json(&json!({
            "run": id,
            "step": step,
            "answer": answered.as_ref().map(|_| word),
            "subject": answered.as_ref().map(|answered| &answered.subject),
            "manifest": answered.as_ref().map(|answered| &answered.manifest),
        }))?;
    }
    let Some(Answered { subject, manifest }) = answered else {
        output::note(&match run.is_live()? {
            true => format!(
                "step {step} of run {id} is not waiting\n  hint: `stockade approvals` lists those that are"
            ),
            false => format!("step {step} of run {id} is not waiting: the run has ended"),
        });
        return Ok(1);
    };
    if !json {
        output::note(&format!("{word} step {step} of run {id}: {}", printable(&subject)));
        manifest.iter().for_each(|Edited { path, entry, .. }| {
            output::note(&format!("added \"{entry}\" to network in {path}"))
        });
    }
    if let Some(Edited { path, trusted: false, needs_trust: true, .. }) = manifest {
        output::note(&format!(
            "warning: {path} was not trusted as it stood, and is not now\n  hint: `stockade trust` shows what changed, and accepts it"
        ));
    }
    Ok(0)
}
