//! `stockade diff`: shows the changes that a run holds.

mod text;

use std::collections::HashMap;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};
use stockade_held::{Change, Changes, Kind, Node, Patch, Side, State};
use stockade_policy::Caller;
use stockade_record::{Run, Store, path_text, printable_json};

use self::text::Printer;
pub use self::text::name;
use crate::error::{Error, Result};
use crate::output;
use crate::summary::counted;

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

/// The run of that name, unless it is live.
pub fn ended(name: &str, caller: &Caller) -> Result<Run> {
    let run = Store::new(&caller.state_dir()).find(name)?;
    if run.is_live()? {
        let id = run.id();
        return Err(Error::new(format!("run {id} is still running"))
            .hint(format!("wait for it, or end it with `stockade stop {id}`")));
    } else if run.detached_file().exists() {
        return Err(stockade_record::Error::Detached(run.id().to_owned()).into());
    }
    Ok(run)
}

pub fn open(run: &Run) -> Result<Changes> {
    as_recorded(run, Changes::open(run.folder())?.ok_or_else(|| not_reviewed(run))?)
}

/// Refuses a list other than the one that the run's record, and so its receipt, names.
pub fn as_recorded(run: &Run, changes: Changes) -> Result<Changes> {
    if run.held_digest()?.is_some_and(|digest| digest != changes.digest()) {
        let id = run.id();
        return Err(Error::new(format!("the list of changes that run {id} holds was altered after the run"))
            .hint(format!("`stockade discard {id}` drops them")));
    }
    Ok(changes)
}

pub fn not_reviewed(run: &Run) -> Error {
    Error::new(format!("run {} held no changes: it was not under review", run.id()))
        .hint("`stockade run --review` holds a run's changes")
}

pub fn nothing_held(run: &Run, changes: &Changes) -> String {
    let count = |state| changes.list().iter().filter(|change| change.state == state).count();
    match (count(State::Held), count(State::Applied), count(State::Discarded)) {
        (0, 0, 0) => format!("run {} holds no changes", run.id()),
        (0, _, 0) => format!("the changes of run {} are already applied", run.id()),
        (0, ..) => format!("the changes of run {} were discarded", run.id()),
        _ => "the changes at those paths are already applied".to_owned(),
    }
}

/// Makes paths absolute: from the current folder, or if no change is there, from the one where the run began.
pub fn resolve(paths: &[PathBuf], changes: &Changes, run: &Run, caller: &Caller) -> Vec<PathBuf> {
    let started_in = run.overview().cwd.map(PathBuf::from);
    let has_changes = |path: &PathBuf| changes.list().iter().any(|change| change.is_within(path));
    let resolve = |path: &PathBuf| {
        let here = without_dots(&caller.cwd.join(path));
        // The folder may have been granted through a link.
        let real = here.ancestors().filter_map(|above| Some((above, above.canonicalize().ok()?)));
        let mut granted = real.filter(|(_, real)| changes.roots().any(|root| root == real));
        let real = granted.next().and_then(|(above, real)| Some(real.join(here.strip_prefix(above).ok()?)));
        let is_elsewhere = !changes.roots().any(|root| caller.cwd.starts_with(root));
        let there =
            started_in.as_ref().filter(|_| is_elsewhere).map(|folder| without_dots(&folder.join(path)));
        [Some(here.clone()), real, there].into_iter().flatten().find(has_changes).unwrap_or(here)
    };
    paths.iter().map(resolve).collect()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for name in path.components() {
        match name {
            Component::ParentDir => drop(plain.pop()),
            name => plain.push(name),
        }
    }
    plain
}

pub fn note_left_out(changes: &Changes, caller: &Caller) {
    const MAX_NAMED: usize = 10;
    let (named, count) = changes.left_out();
    let lines =
        named.iter().take(MAX_NAMED).map(|it| format!("\n  {}: {}", name(&it.path, &caller.cwd), it.reason));
    if count > 0 {
        output::note(&format!("{} could not be held:{}", counted(count, "path"), lines.collect::<String>()));
    }
}
