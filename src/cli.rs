//! The command line, and the exit status of each way that it can end.

use std::env;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use stockade_policy::Caller;

use crate::backend::kubernetes;
use crate::commands::{
    agent, apply, approvals, audit, backends, could, diff, discard, export, extras, fleet, import, init, key,
    profiles, prune, receipt, runs, schema, show, stop, suggest, trace, trust, ui, verify,
};
use crate::error::{Error, Result};
use crate::{inner, output, run};

const ERROR: u8 = 2;

/// Runs an AI agent's own program in a box, and hands in only what a manifest declares.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the manifest's command, or the one given, in a box
    Run(run::Args),
    /// Say whether something would be allowed, and if not, what to add
    Could(could::Args),
    /// List all that the box permits
    Audit(audit::Args),
    /// Write a stockade.toml for the project in this folder
    Init(init::Args),
    /// Keep named agents, for `run --agent NAME`
    #[command(subcommand)]
    Agent(agent::Command),
    /// List the built-in profiles, or print one
    Profiles(profiles::Args),
    /// Print the manifest's JSON Schema, for editors
    Schema(schema::Args),
    /// Write the least manifest that fits what traced runs did
    SuggestManifest(suggest::Args),
    /// Accept this folder's stockade.toml
    Trust(trust::Args),
    /// Check that this host can run boxes, and say how to mend what is missing
    Backends(backends::Args),
    /// Print a manifest in the form that another system takes
    #[command(subcommand)]
    Export(export::Command),
    /// Print another system's policy as a manifest
    #[command(subcommand)]
    Import(import::Command),
    /// The far end of a run in an OpenShell sandbox
    #[command(hide = true)]
    OpenshellRelay(run::openshell::relay::Args),
    /// List the kept runs
    Runs(runs::Args),
    /// Tell what a run did
    Show(show::Args),
    /// Print a run's record as JSON Lines
    Trace(trace::Args),
    /// List the steps that wait for a person
    Approvals(approvals::List),
    /// Let a waiting step go on
    Approve(approvals::Approve),
    /// Refuse a waiting step
    Decline(approvals::Decline),
    /// Print a signed account of a run
    Receipt(receipt::Args),
    /// Check a receipt, and a record against it
    Verify(verify::Args),
    /// Print the public key that checks this machine's receipts
    Key(key::Args),
    /// Show the changes that `run --review` holds
    Diff(diff::Args),
    /// Put held changes into the real folders
    Apply(apply::Args),
    /// Drop held changes
    Discard(discard::Args),
    /// Serve a web page of the runs, on this machine only
    Ui(ui::Args),
    /// Check or run several agents that talk to each other
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// End a live run
    Stop(stop::Args),
    /// Wait for a detached run, and fetch its output, record and changes
    Collect(kubernetes::Collect),
    /// The part of a run that is in its pod
    #[command(subcommand, hide = true)]
    Pod(kubernetes::pod::Command),
    /// Remove old runs
    Prune(prune::Args),
    /// Print completions for a shell
    Completions(extras::Completions),
    /// Write the man pages, shell completions, JSON Schema and AppArmor profile into a folder
    Extras(extras::Args),
}

/// `run` alone, which is quicker to set up than all the commands.
#[derive(Parser)]
#[command(name = "stockade")]
enum RunAlone {
    /// Run the manifest's command, or the one given, in a box
    Run(run::Args),
}

pub fn main() -> u8 {
    let first = env::args_os().nth(1).unwrap_or_default();
    // A run's low statuses belong to its program.
    let runs_fleet = first == "fleet" && env::args_os().nth(2).is_some_and(|second| second == "run");
    let failure = if first == "run" || first == "collect" || runs_fleet { run::ERROR } else { ERROR };
    let fail = |error: Error| {
        output::note(&error.to_string());
        failure
    };
    if let Some(supervisor) = inner::supervisor(&first) {
        return caller().and_then(|caller| inner::main(&first, &supervisor, &caller)).unwrap_or_else(fail);
    }
    // First of all, so that the box holds nothing of the caller's, and is set up while the rest is read.
    let parsed = match (first == "run").then(run::open_sandbox) {
        Some(sandbox) => RunAlone::try_parse().map(|RunAlone::Run(args)| run::run(args, &caller()?, sandbox)),
        None => any_but_run(),
    };
    match parsed {
        Ok(result) => result.unwrap_or_else(fail),
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { failure } else { 0 }
        }
    }
}

/// Apart from `main`, so that a run need not bring in the pages of this code and of its stack.
#[inline(never)]
fn any_but_run() -> std::result::Result<Result<u8>, clap::Error> {
    Cli::try_parse().map(|cli| dispatch(cli.command, &caller()?))
}

fn dispatch(command: Command, caller: &Caller) -> Result<u8> {
    match command {
        Command::Run(_) => Err(Error::new("`run` must be the first word")),
        Command::Could(args) => could::run(args, caller),
        Command::Audit(args) => audit::run(args, caller),
        Command::Init(args) => init::run(args, caller),
        Command::Agent(command) => agent::run(command, caller),
        Command::Profiles(args) => profiles::run(args),
        Command::Schema(args) => schema::run(args),
        Command::SuggestManifest(args) => suggest::run(args, caller),
        Command::Trust(args) => trust::run(args, caller),
        Command::Backends(args) => backends::run(args, caller),
        Command::Export(command) => export::run(command, caller),
        Command::Import(command) => import::run(command, caller),
        Command::OpenshellRelay(args) => run::openshell::relay::run(args, caller),
        Command::Runs(args) => runs::run(args, caller),
        Command::Show(args) => show::run(args, caller),
        Command::Trace(args) => trace::run(args, caller),
        Command::Approvals(args) => approvals::list(args, caller),
        Command::Approve(args) => approvals::approve(args, caller),
        Command::Decline(args) => approvals::decline(args, caller),
        Command::Receipt(args) => receipt::run(args, caller),
        Command::Verify(args) => verify::run(args, caller),
        Command::Key(args) => key::run(args, caller),
        Command::Diff(args) => diff::run(args, caller),
        Command::Apply(args) => apply::run(args, caller),
        Command::Discard(args) => discard::run(args, caller),
        Command::Ui(args) => ui::run(args, caller),
        Command::Fleet(command) => fleet::run(command, caller),
        Command::Stop(args) => stop::run(args, caller),
        Command::Collect(args) => kubernetes::collect(args, caller),
        Command::Pod(command) => kubernetes::pod::run(command, caller),
        Command::Prune(args) => prune::run(args, caller),
        Command::Completions(args) => extras::completions(args, Cli::command()),
        Command::Extras(args) => extras::run(args, Cli::command()),
    }
}

fn caller() -> Result<Caller> {
    let cwd = env::current_dir().map_err(|cause| {
        Error::new(format!("cannot tell the current folder: {cause}")).hint("change to a folder that exists")
    })?;
    let home = env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    let caller =
        Caller { cwd, home: home.unwrap_or_else(|| PathBuf::from("/")), env: env::vars_os().collect() };
    Ok(caller)
}
