//! `stockade runs`: the kept runs, newest first.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stockade_policy::{Caller, shell_line};
use stockade_record::{Overview, Store};

use crate::error::Result;
use crate::output;

/// The most characters of a command that the table shows.
const MAX_COMMAND: usize = 72;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let runs: Vec<_> = Store::new(&caller.state_dir()).list()?.into_iter().map(|(_, run)| run).collect();
    if args.json {
        output::json(&runs)?;
    } else if runs.is_empty() {
        output::note("no runs are kept yet; `stockade run` makes one");
    } else {
        let head = ["ID", "START", "DURATION", "STATE", "STATUS", "DENIALS", "COMMAND"].map(String::from);
        let rows: Vec<_> = [head.to_vec()].into_iter().chain(runs.iter().map(row)).collect();
        output::print(&output::table(&rows))?;
    }
    Ok(0)
}

fn row(run: &Overview) -> Vec<String> {
    let known = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let mut command = shell_line(&run.command);
    if command.chars().count() > MAX_COMMAND {
        command = command.chars().take(MAX_COMMAND - 1).chain(['…']).collect();
    }
    vec![
        run.id.clone(),
        local_time(run.start),
        known(run.duration_ms.map(duration)),
        <&str>::from(run.state).into(),
        known(run.status.map(|status| status.to_string())),
        known(run.denials.map(|denials| denials.to_string())),
        run.problem.clone().unwrap_or(command),
    ]
}

pub(super) fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub(super) fn duration(ms: u64) -> String {
    let seconds = ms / 1000;
    match seconds {
        0 => format!("{ms}ms"),
        1..60 => format!("{seconds}.{}s", ms % 1000 / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations_take_the_unit_that_suits() {
        let shown = [0, 999, 1000, 59_999, 60_000, 3_599_999, 3_600_000, 90_060_000].map(super::duration);
        assert_eq!(shown, ["0ms", "999ms", "1.0s", "59.9s", "1m00s", "59m59s", "1h00m", "25h01m"]);
    }
}
