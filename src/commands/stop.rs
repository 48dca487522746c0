//! `stockade stop`: ends a live run, and waits until it is over.

use std::time::Duration;

use serde::Serialize;
use stockade_policy::Caller;
use stockade_record::{Overview, Store};

use crate::error::{Error, Result};
use crate::output;

/// The supervisor ends its box within five seconds. The rest is for a busy machine.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    was_running: bool,
    #[serde(flatten)]
    run: Overview,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let run = Store::new(&caller.state_dir()).find(&args.run)?;
    let (id, supervisor) = (run.id(), run.supervisor()?);
    let is_detached = supervisor.is_none() && run.detached_file().exists();
    if is_detached {
        crate::backend::kubernetes::stop(&run, caller)?;
    }
    if let Some(supervisor) = &supervisor {
        let ended = supervisor.stop(PATIENCE);
        if !ended.map_err(|cause| Error::new(format!("cannot stop run {id}: {cause}")))? {
            return Err(Error::new(format!("run {id} did not end within {} s", PATIENCE.as_secs()))
                .hint(format!("`kill -KILL {}` ends it and its box at once", supervisor.pid())));
        }
    }
    let report = Report { was_running: supervisor.is_some() || is_detached, run: run.overview() };
    if args.json {
        output::json(&report)?;
    } else if report.was_running {
        output::note(&format!("stopped run {id}"));
    } else {
        output::note(&format!("run {id} is not running; its state is {}", <&str>::from(report.run.state)));
    }
    Ok(u8::from(!report.was_running))
}
