//! Finds a run's held changes, for `diff`, `apply`, `discard` and the web page.

use std::path::PathBuf;

use stockade_held::{Changes, State};
use stockade_policy::{Caller, without_dots};
use stockade_record::{Run, Store};

use super::diff::name;
use crate::error::{Error, Result};
use crate::output;
use crate::summary::counted;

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

pub fn note_left_out(changes: &Changes, caller: &Caller) {
    const MAX_NAMED: usize = 10;
    let (named, count) = changes.left_out();
    let lines =
        named.iter().take(MAX_NAMED).map(|it| format!("\n  {}: {}", name(&it.path, &caller.cwd), it.reason));
    if count > 0 {
        output::note(&format!("{} could not be held:{}", counted(count, "path"), lines.collect::<String>()));
    }
}
