//! `stockade prune`: removes kept runs, but never a live one, nor unasked one that holds changes.

use jiff::Timestamp;
use serde::Serialize;
use stockade_policy::Caller;
use stockade_record::{Overview, Run, Store};

use crate::error::Result;
use crate::output;
use crate::summary::counted;

const DEFAULT_DAYS: u32 = 30;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Remove the runs that ended over DAYS days ago [default: 30, unless --keep is given]
    #[arg(long, value_name = "DAYS")]
    older_than: Option<u32>,
    /// Keep the newest N runs, whatever their age, and remove the others
    #[arg(long, value_name = "N")]
    keep: Option<usize>,
    /// Remove every run that has ended
    #[arg(long, conflicts_with_all = ["older_than", "keep"])]
    all: bool,
    /// Also remove the runs that hold changes which were never applied
    #[arg(long)]
    discard: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

/// Ids, newest first. Each run is in one list.
#[derive(Default, Serialize)]
struct Report {
    dry_run: bool,
    removed: Vec<String>,
    kept: Vec<String>,
    running: Vec<String>,
    held: Vec<String>,
    failed: Vec<String>,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let now = Timestamp::now();
    let mut report = Report { dry_run: args.dry_run, ..Report::default() };
    for (newer, (run, overview)) in Store::new(&caller.state_dir()).list()?.into_iter().enumerate() {
        let list = match run.is_live() {
            Ok(true) => Ok(&mut report.running),
            _ if !args.drops(&overview, newer, now) => Ok(&mut report.kept),
            Ok(false) if !args.discard && stockade_held::is_waiting(run.folder()) => Ok(&mut report.held),
            Ok(false) if args.dry_run => Ok(&mut report.removed),
            Ok(false) => remove(&run).map(|()| &mut report.removed),
            Err(problem) => Err(problem.into()),
        };
        match list {
            Ok(list) => list.push(overview.id),
            Err(problem) => {
                output::note(&problem.to_string());
                report.failed.push(overview.id);
            }
        }
    }
    if args.json {
        output::json(&report)?;
    } else {
        output::print(&report.words(&args))?;
    }
    Ok(u8::from(!report.failed.is_empty()))
}

/// What a program left may be of any depth and mode, so it goes first, by its own means.
fn remove(run: &Run) -> Result<()> {
    if run.folder().exists() {
        stockade_held::discard(run.folder())?;
    }
    Ok(run.remove()?)
}

impl Args {
    /// The age from which runs go, if age counts.
    fn days(&self) -> Option<u32> {
        self.older_than.or((!self.all && self.keep.is_none()).then_some(DEFAULT_DAYS))
    }

    /// Whether to remove a run that has `newer` runs after it.
    fn drops(&self, run: &Overview, newer: usize, now: Timestamp) -> bool {
        let end = run.start.as_millisecond().saturating_add_unsigned(run.duration_ms.unwrap_or(0));
        let age = now.as_millisecond().saturating_sub(end);
        newer >= self.keep.unwrap_or(0) && self.days().is_none_or(|days| age >= i64::from(days) * DAY_MS)
    }
}

impl Report {
    fn words(&self, args: &Args) -> String {
        let runs = |ids: &[String]| counted(ids.len() as u64, "run");
        let (removed, kept) = if self.dry_run { ("would remove", "would keep") } else { ("removed", "kept") };
        let older = args.days().map(|days| format!(" older than {}", counted(days.into(), "day")));
        let mut words = format!("{removed} {}{}\n", runs(&self.removed), older.unwrap_or_default());
        if self.dry_run {
            words.extend(self.removed.iter().map(|id| format!("  {id}\n")));
        }
        if !self.kept.is_empty() {
            let how = "to remove more, pass --older-than DAYS, --keep N or --all";
            words += &format!("{kept} {}; {how}\n", runs(&self.kept));
        }
        if !self.running.is_empty() {
            words += &format!("{kept} {} still running; `stockade stop RUN` ends one\n", runs(&self.running));
        }
        if !self.held.is_empty() {
            let how =
                "`stockade apply RUN` or `stockade discard RUN` settles one, and --discard removes them";
            words += &format!("{kept} {} with changes that were not applied; {how}\n", runs(&self.held));
            words.extend(self.held.iter().map(|id| format!("  {id}\n")));
        }
        words
    }
}
