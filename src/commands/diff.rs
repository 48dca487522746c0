//! `stockade diff`: shows the changes that a run holds.

mod text;

use std::collections::HashMap;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stockade_held::{Change, Kind, Node, Patch, Side};
use stockade_policy::Caller;
use stockade_record::{path_text, printable_json};

use self::text::Printer;
pub use self::text::name;
use super::held::{ended, note_left_out, nothing_held, open, resolve};
use crate::error::{Error, Result};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Only the changes at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// List the files and count their lines
    #[arg(long)]
    stat: bool,
    /// Escape nothing in the files' lines, for `git apply` or `patch`
    #[arg(long, conflicts_with_all = ["stat", "json"])]
    raw: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

/// One change to show.
struct Row<'a> {
    change: &'a Change,
    patch: Patch,
    conflict: Option<&'static str>,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let run = ended(&args.run, caller)?;
    let changes = open(&run)?;
    let paths = resolve(&args.paths, &changes, &run, caller);
    let conflicts = changes.conflicts(&paths)?;
    let conflicts: HashMap<&Path, _> = conflicts.iter().map(|it| (it.path.as_path(), it.reason)).collect();
    let chosen: Vec<&Change> =
        changes.within(&paths)?.iter().filter_map(|&at| changes.list().get(at)).collect();
    let conflict =
        |change: &Change| conflicts.get(change.path.as_path()).or(conflicts.get(change.old_path())).copied();
    // To name a path in a git folder is to ask for its files.
    let is_folded = |change: &Change| {
        change.git.as_ref().is_some_and(|git| !args.json && !paths.iter().any(|path| path.starts_with(git)))
    };
    let (folded, shown): (Vec<&Change>, Vec<&Change>) = chosen.iter().partition(|change| is_folded(change));

    let is_terminal = io::stdout().is_terminal();
    let colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut printer = Printer::new(&caller.cwd, colour, is_terminal, args.raw);
    let mut out = BufWriter::new(io::stdout().lock());
    let mut written = Ok(());
    let mut is_first = true;
    for change in shown.into_iter().filter(|change| !change.implied || conflict(change).is_some()) {
        let row = Row { change, patch: changes.patch(change)?, conflict: conflict(change) };
        written = if args.json {
            let object = serde_json::to_string(&object(&row, args.stat))?;
            write!(out, "{}\n{}", if is_first { "[" } else { "," }, printable_json(&object))
        } else if args.stat {
            printer.stat(&mut out, &row)
        } else {
            printer.patch(&mut out, &row)
        };
        is_first = false;
        if written.is_err() {
            break;
        }
    }
    let finished = written.and_then(|()| {
        if args.json {
            writeln!(out, "{}]", if is_first { "[" } else { "\n" })?;
        } else {
            printer.folded(&mut out, &folded, &conflict)?;
        }
        if args.stat && !args.json && !is_first {
            printer.total(&mut out)?;
        }
        out.flush()
    });
    match finished {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            return Err(Error::new(format!("cannot write to standard output: {error}")));
        }
        _ => {}
    }
    if printer.escaped && !is_terminal {
        output::note("control characters in some lines are escaped; --raw gives them as they are");
    }
    if chosen.is_empty() {
        output::note(&nothing_held(&run, &changes));
    } else if changes.is_interrupted() {
        output::note(&format!("an apply stopped half way; `stockade apply {}` finishes it", run.id()));
    }
    note_left_out(&changes, caller);
    Ok(0)
}

/// Lines added and lines removed.
fn counts(patch: &Patch) -> Option<(usize, usize)> {
    let Patch::Text(hunks) = patch else { return None };
    let count = |side| hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.side == side).count();
    Some((count(Side::New), count(Side::Old)))
}

fn object(Row { change, patch, conflict }: &Row, brief: bool) -> Value {
    let node = |node: &Node| {
        let target = node.target.as_deref().map(path_text);
        json!({ "type": node.what.name(), "mode": format!("{:o}", node.mode), "size": node.size, "target": target })
    };
    let hunks = match patch {
        Patch::Text(hunks) if !brief => Some(String::from_utf8_lossy(&text::plain(hunks)).into_owned()),
        _ => None,
    };
    json!({
        "path": path_text(&change.path),
        "kind": change.kind.name(),
        "from": matches!(change.kind, Kind::Renamed { .. }).then(|| path_text(change.old_path())),
        "old": change.old.as_ref().map(node),
        "new": change.new.as_ref().map(node),
        "digest": change.digest,
        "runs_later": change.runs_later,
        "conflict": conflict,
        "git": change.git.as_deref().map(path_text),
        "binary": *patch == Patch::Binary,
        "additions": counts(patch).map(|counts| counts.0),
        "deletions": counts(patch).map(|counts| counts.1),
        "patch": hunks,
    })
}
