//! `stockade discard`: drops the changes that a run holds.

use serde_json::json;
use stockade_held::{Changes, State};
use stockade_policy::Caller;

use super::held;
use crate::error::Result;
use crate::output;
use crate::summary::counted;

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let run = held::ended(&args.run, caller)?;
    let id = run.id();
    // Changes that cannot be listed can still be dropped.
    let changes = Changes::open(run.folder()).ok().flatten();
    let count =
        |it: &Changes| it.list().iter().filter(|it| it.state == State::Held && !it.implied).count() as u64;
    if !stockade_held::discard(run.folder())? {
        return Err(held::not_reviewed(&run));
    }
    match &changes {
        _ if args.json => output::json(&json!({ "run": id, "discarded": changes.as_ref().map(count) }))?,
        Some(changes) if count(changes) == 0 => output::note(&held::nothing_held(&run, changes)),
        Some(changes) => {
            output::note(&format!("discarded {} of run {id}", counted(count(changes), "change")))
        }
        None => output::note(&format!("discarded the changes of run {id}")),
    }
    if changes.is_some_and(|changes| changes.is_interrupted()) {
        output::note("an apply had stopped half way; what it had put in place stays");
    }
    Ok(0)
}
