//! A run's held changes. The page names a change by its place in the list, never by a path.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::json;
use stockade_held::{Change, Changes, Kind, Patch, Side, State};
use stockade_record::{Run, path_text};

use super::api::Query;
use super::{Answer, Refusal};
use crate::commands::held::as_recorded;
use crate::error::Error;

const PAGE: usize = 100;
/// A piece of a patch ends at so many lines, or once it holds so many bytes.
const MAX_LINES: usize = 1000;
const MAX_BYTES: usize = 256 * 1024;
/// A longer line goes on in the next, since a browser fails on one of megabytes.
const MAX_LINE: usize = 16 * 1024;

/// The changes last looked at, while nobody applies or discards any.
#[derive(Default)]
pub struct Review(Option<(String, Option<SystemTime>, Changes)>);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Chosen {
    All,
    Places(BTreeSet<usize>),
}

/// When a run's held changes last changed. `None` if it is not under review.
pub fn changed_at(run: &Run) -> Option<SystemTime> {
    fs::metadata(run.folder().join("held")).and_then(|folder| folder.modified()).ok()
}

impl Review {
    fn open(&mut self, run: &Run) -> Answer<&mut Changes> {
        let as_of = changed_at(run);
        let known = self.0.take().filter(|(id, time, _)| id == run.id() && *time == as_of);
        let changes = match known {
            Some((_, _, changes)) => changes,
            None => {
                let changes = Changes::open(run.folder())?;
                as_recorded(run, changes.ok_or(Refusal::missing("this run was not under --review"))?)?
            }
        };
        Ok(&mut self.0.insert((run.id().to_owned(), as_of, changes)).2)
    }

    pub(super) fn list(&mut self, run: &Run, query: &Query) -> Answer {
        let changes = &*self.open(run)?;
        let all = changes.list();
        // Git's own files make one row for each repository and state.
        let mut repositories = BTreeSet::new();
        let mut rows: Vec<_> = all.iter().enumerate().collect();
        rows.retain(|&(_, it)| {
            !it.implied && it.git.as_ref().is_none_or(|git| repositories.insert((git, it.state.name())))
        });
        let conflicts = changes.conflicts(&[])?;
        let conflicts: HashMap<_, _> = conflicts.iter().map(|it| (it.path.as_path(), it.reason)).collect();
        let conflict =
            |it: &Change| conflicts.get(it.path.as_path()).or(conflicts.get(it.old_path())).copied();
        let row = |&(place, change): &(usize, &Change)| {
            let git_files = || change.git.iter().flat_map(|_| all).filter(|it| is_beside(it, change));
            let node = |node: &stockade_held::Node| json!({ "what": node.what, "mode": node.mode, "size": node.size });
            json!({
                "place": place,
                "path": path_text(change.git.as_ref().unwrap_or(&change.path)),
                "from": path_text(change.old_path()),
                "kind": change.kind.name(),
                "state": change.state.name(),
                "runs_later": change.runs_later,
                "old": change.old.as_ref().map(node),
                "new": change.new.as_ref().map(node),
                "git_files": git_files().count(),
                "git_deleted": git_files().filter(|it| it.kind == Kind::Deleted).count(),
                "conflict": conflict(change).or_else(|| git_files().find_map(conflict)),
            })
        };
        let (left_out, left_out_total) = changes.left_out();
        let left_out = left_out.iter().map(|it| json!({ "path": path_text(&it.path), "reason": it.reason }));
        Ok(json!({
            "changes": rows.iter().skip(query.number("skip")?.unwrap_or(0)).take(PAGE).map(row).collect::<Vec<_>>(),
            "total": rows.len(),
            "page": PAGE,
            "held": rows.iter().filter(|(_, change)| change.state == State::Held).count(),
            "run_later": all.iter().filter(|it| it.state == State::Held && it.runs_later.is_some()).count(),
            "conflicts": conflicts.len(),
            "open": changes.is_interrupted() || all.iter().any(|it| it.state == State::Held),
            "interrupted": changes.is_interrupted(),
            "left_out": left_out.collect::<Vec<_>>(),
            "left_out_total": left_out_total,
        }))
    }

    /// Each line is `[sign, old number, new number, text, whether it goes on]`. The sign of a hunk's head is `@`.
    pub(super) fn patch(&mut self, run: &Run, query: &Query) -> Answer {
        let changes = &*self.open(run)?;
        let hunks = match changes.patch(at(changes, query.number("place")?.unwrap_or(usize::MAX))?)? {
            Patch::Text(hunks) => hunks,
            Patch::Binary => return Ok(json!({ "instead": "A binary file." })),
            Patch::TooLarge => return Ok(json!({ "instead": "Too large to compare." })),
            Patch::Gone => return Ok(json!({ "instead": "No longer held." })),
        };
        let skip: usize = query.number("skip")?.unwrap_or(0);
        let (mut lines, mut total, mut bytes) = (Vec::new(), 0, 0);
        let mut add = |sign, mut old: Option<usize>, mut new: Option<usize>, text: &[u8]| {
            let text = path_text(Path::new(OsStr::from_bytes(text)));
            let mut rest = &*text;
            while !rest.is_empty() {
                let part;
                (part, rest) = rest.split_at(rest.floor_char_boundary(MAX_LINE));
                if total >= skip && lines.len() < MAX_LINES && bytes < MAX_BYTES {
                    lines.push(json!([sign, old, new, part, !rest.is_empty()]));
                    bytes += part.len();
                }
                (old, new, total) = (None, None, total + 1);
            }
        };
        for hunk in &hunks {
            let head = format!("@@ -{},{} +{},{} @@\n", hunk.old.0, hunk.old.1, hunk.new.0, hunk.new.1);
            add('@', None, None, head.as_bytes());
            let (mut old, mut new) = (hunk.old.0.., hunk.new.0..);
            for line in &hunk.lines {
                match line.side {
                    Side::Both => add(' ', old.next(), new.next(), &line.bytes),
                    Side::Old => add('-', old.next(), None, &line.bytes),
                    Side::New => add('+', None, new.next(), &line.bytes),
                }
            }
        }
        Ok(json!({ "lines": lines, "total": total }))
    }

    pub(super) fn apply(&mut self, run: &Run, chosen: Chosen) -> Answer {
        let changes = self.open(run)?;
        let paths = match chosen {
            Chosen::All => Vec::new(),
            Chosen::Places(places) => paths_of(changes, &places)?,
        };
        let applied = changes.apply(&paths)?;
        let done = applied.changes.iter().filter_map(|&place| changes.list().get(place));
        // As they are listed: one for all of a repository's own files.
        let rows: BTreeSet<_> =
            done.filter(|it| !it.implied).map(|it| it.git.as_ref().ok_or(&it.path)).collect();
        let kept: Vec<_> = applied.kept.iter().map(|path| path_text(path)).collect();
        Ok(json!({ "applied": rows.len(), "kept": kept }))
    }

    pub(super) fn discard(&mut self, run: &Run) -> Answer {
        self.0 = None;
        Ok(json!({ "discarded": stockade_held::discard(run.folder())? }))
    }
}

fn at(changes: &Changes, place: usize) -> Answer<&Change> {
    changes.list().get(place).ok_or(Refusal::missing("the run has no such change"))
}

/// Whether both are in the one row of a repository's own files.
fn is_beside(change: &Change, row: &Change) -> bool {
    row.git.is_some() && change.git == row.git && change.state == row.state && !change.implied
}

/// A path stands for all that is below it, and no path for everything. Neither may apply what was not ticked.
fn paths_of(changes: &Changes, places: &BTreeSet<usize>) -> Answer<Vec<PathBuf>> {
    let mut chosen = places.clone();
    for &place in places {
        let row = at(changes, place)?;
        if row.git.is_some() {
            chosen.extend(changes.list().iter().enumerate().filter(|it| is_beside(it.1, row)).map(|it| it.0));
        }
    }
    let paths: Vec<_> =
        chosen.iter().filter_map(|&place| Some(changes.list().get(place)?.path.clone())).collect();
    if paths.is_empty() {
        return Err(Refusal::bad("no change was chosen"));
    }
    for place in changes.within(&paths)? {
        let change = at(changes, place)?;
        if !change.implied && !chosen.contains(&place) {
            let why =
                format!("nothing was applied: that choice would also apply {}", path_text(&change.path));
            return Err(Error::new(why).hint("tick that too, or leave out the folder above it").into());
        }
    }
    Ok(paths)
}
