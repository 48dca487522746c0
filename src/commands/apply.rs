//! `stockade apply`: puts a run's held changes into the real folders.

use std::path::PathBuf;

use serde_json::json;
use stockade_held::{Applied, Change, Choice, Conflict, State};
use stockade_policy::Caller;
use stockade_record::path_text;

use super::diff::name;
use super::held;
use crate::error::Result;
use crate::output;
use crate::summary::counted;

/// The most paths that one message names. `--json` has them all.
const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Only the changes at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Apply what has no conflict, and go on holding the rest
    #[arg(long)]
    skip_conflicts: bool,
    /// Replace the files that are named, even if you have changed them
    #[arg(long, requires = "paths")]
    force: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let run = held::ended(&args.run, caller)?;
    let (id, cwd) = (run.id(), &caller.cwd);
    let mut changes = held::open(&run)?;
    let paths = held::resolve(&args.paths, &changes, &run, caller);
    let choice = Choice { paths, force: args.force, skip_conflicts: args.skip_conflicts };
    let Applied { changes: places, skipped: conflicts, kept } = match changes.apply_with(&choice) {
        Err(stockade_held::Error::Conflicts(skipped)) => Applied { skipped, ..Applied::default() },
        applied => applied?,
    };
    let applied: Vec<&Change> = places.iter().filter_map(|&place| changes.list().get(place)).collect();
    let count = |state| changes.list().iter().filter(|it| it.state == state && !it.implied).count() as u64;
    let shown = applied.iter().filter(|change| !change.implied);

    if args.json {
        let conflict = |it: &Conflict| json!({ "path": path_text(&it.path), "reason": it.reason });
        output::json(&json!({
            "run": id,
            "applied": shown.map(|change| path_text(&change.path)).collect::<Vec<_>>(),
            "conflicts": conflicts.iter().map(conflict).collect::<Vec<_>>(),
            "kept": kept.iter().map(|path| path_text(path)).collect::<Vec<_>>(),
            "held": count(State::Held),
        }))?;
    } else if !applied.is_empty() {
        let held = Some(count(State::Held)).filter(|&held| held > 0);
        let held = held.map(|held| format!("; {held} still held")).unwrap_or_default();
        output::note(&format!("applied {} of run {id}{held}", counted(shown.count() as u64, "change")));
        let later = applied
            .iter()
            .filter_map(|it| Some(format!("{}: {}", name(&it.path, cwd), it.runs_later.as_ref()?)));
        list("these run later, outside the box:", later.collect(), "");
        list(
            "these folders stay, since they hold other files:",
            kept.iter().map(|path| name(path, cwd)).collect(),
            "",
        );
        held::note_left_out(&changes, caller);
    } else if conflicts.is_empty() {
        output::note(&held::nothing_held(&run, &changes));
    }
    let title = if applied.is_empty() { "nothing was applied, because of:" } else { "not applied:" };
    let hint = format!(
        "\n  hint: `stockade diff {id} PATH` compares your file with the run's, and \
         `stockade apply {id} --force PATH` replaces yours"
    );
    let rest = format!("\n  hint: `stockade apply {id} --skip-conflicts` applies the other changes");
    let lines =
        conflicts.iter().map(|conflict| format!("{}: {}", name(&conflict.path, cwd), conflict.reason));
    list(title, lines.collect(), &if args.skip_conflicts { hint } else { hint + &rest });
    Ok(u8::from(!conflicts.is_empty() || count(State::Discarded) > 0))
}

fn list(title: &str, lines: Vec<String>, end: &str) {
    let named: String = lines.iter().take(MAX_NAMED).map(|line| format!("\n  {line}")).collect();
    let more = lines
        .len()
        .checked_sub(MAX_NAMED)
        .filter(|&more| more > 0)
        .map(|more| format!("\n  and {more} more"));
    if !lines.is_empty() {
        output::note(&format!("{title}{named}{}{end}", more.unwrap_or_default()));
    }
}
