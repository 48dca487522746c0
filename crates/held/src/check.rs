//! Decides, before anything is touched, whether each real path is still as the run found it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, accessat};
use rustix::process::geteuid;

use crate::change::is;
use crate::disk::{self, Meta};
use crate::{Change, Changes, Kind, Node, Result, State, What, content, index};

const CHANGED: &str = "it has changed since the run began";
const APPEARED: &str = "it has appeared since the run began";
const REMOVED: &str = "it has been removed since the run began";
const MAYBE_REMOVED: &str = "it may have been removed while the run went on";
const NO_FOLDER: &str = "a folder on the way to it is gone, or is a link now";
const NOT_EMPTY: &str = "the folder holds files that would not be deleted with it";
const CLOSED: &str = "you may not change it or its folder";

/// A change that cannot be applied as things stand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub path: PathBuf,
    pub reason: &'static str,
}

/// What to do at one real path. A rename is two.
pub(crate) struct Step<'a> {
    /// The change, and its place in the list.
    pub change: &'a Change,
    pub place: usize,
    pub path: &'a Path,
    old: Option<&'a Node>,
    pub new: Option<&'a Node>,
    /// What is there now.
    pub found: Option<Meta>,
    /// The nearest folder above it that exists.
    pub folder: &'a Path,
    /// That folder's mode, if its owner must first make it writable.
    pub closed: Option<u32>,
    pub is_done: bool,
}

pub(crate) struct Plan<'a> {
    /// By path, so a folder comes before what it holds.
    pub steps: Vec<Step<'a>>,
    pub conflicts: Vec<Conflict>,
}

impl Changes {
    /// What would stand in the way of applying `paths` now, or with none, all that is held.
    pub fn conflicts(&self, paths: &[PathBuf]) -> Result<Vec<Conflict>> {
        Ok(self.plan(paths, &[])?.conflicts)
    }

    /// Whatever is now at the paths in `forced` may be replaced, except a folder that holds something.
    pub(crate) fn plan(&self, paths: &[PathBuf], forced: &[PathBuf]) -> Result<Plan<'_>> {
        let mut steps = self.steps(paths)?;
        let begun: HashSet<usize> = self.progress.begun.iter().copied().collect();
        let mut conflicts = BTreeMap::new();
        // One refusal can lead to another: the other half of a rename, or a folder that now stays.
        loop {
            let planned = steps.iter().map(|step| (step.path, step.new)).collect();
            let mut checker = Checker { changes: self, planned, coming: HashMap::new() };
            let mut refused = HashSet::new();
            for step in &mut steps {
                let is_forced = forced.iter().any(|path| path == step.path);
                let verdict = checker.check(step, begun.contains(&step.place), is_forced);
                if let Some(reason) = verdict.unwrap_or(Some(CLOSED)) {
                    conflicts.insert(step.path, reason);
                    refused.insert(step.place);
                }
            }
            if refused.is_empty() {
                let conflicts =
                    conflicts.into_iter().map(|(path, reason)| Conflict { path: path.into(), reason });
                return Ok(Plan { steps, conflicts: conflicts.collect() });
            }
            // Git deletes a ref or an object once it has packed it, and the pack may be what was refused.
            let torn = steps.iter().filter(|step| refused.contains(&step.place));
            let torn: HashSet<&PathBuf> = torn.filter_map(|step| step.change.git.as_ref()).collect();
            steps.retain(|step| {
                let waits =
                    step.new.is_none() && step.change.git.as_ref().is_some_and(|git| torn.contains(git));
                !refused.contains(&step.place) && !waits
            });
        }
    }

    /// For the changes at `paths`, and for the new folders that those need.
    fn steps(&self, paths: &[PathBuf]) -> Result<Vec<Step<'_>>> {
        let chosen: HashSet<usize> = self.within(paths)?.into_iter().collect();
        let mut needed = HashSet::new();
        for change in chosen.iter().filter_map(|&place| self.list().get(place)).filter(|it| it.new.is_some())
        {
            change.path.ancestors().skip(1).take_while(|folder| needed.insert(*folder)).for_each(drop);
        }
        let mut steps = Vec::new();
        for (place, change) in self.list().iter().enumerate() {
            let is_new_folder =
                change.state == State::Held && change.makes(What::Folder) && change.kind != Kind::Mode;
            if !(chosen.contains(&place) || (is_new_folder && needed.contains(change.path.as_path()))) {
                continue;
            }
            let (old, new) = (change.old.as_ref(), change.new.as_ref());
            let halves = match &change.kind {
                Kind::Renamed { from } => vec![(from, old, None), (&change.path, None, new)],
                _ => vec![(&change.path, old, new)],
            };
            for (path, old, new) in halves {
                let folder = disk::split(path).0;
                steps.push(Step {
                    change,
                    place,
                    path,
                    old,
                    new,
                    found: None,
                    folder,
                    closed: None,
                    is_done: false,
                });
            }
        }
        steps.sort_by_key(|step| step.path);
        Ok(steps)
    }
}

struct Checker<'a> {
    changes: &'a Changes,
    /// What each path of the plan is to become.
    planned: HashMap<&'a Path, Option<&'a Node>>,
    /// Folders that earlier steps will make, each with the nearest that exists.
    coming: HashMap<&'a Path, &'a Path>,
}

impl<'a> Checker<'a> {
    /// Fills in the step, and says why it is refused, if it is. An apply that was `begun` may have left it half done.
    fn check(&mut self, step: &mut Step<'a>, begun: bool, forced: bool) -> io::Result<Option<&'static str>> {
        let (parent, name) = disk::split(step.path);
        let coming = self.coming.get(parent).copied();
        step.folder = coming.unwrap_or(parent);
        let folder = match disk::folder(step.folder) {
            Err(error) if disk::is_no_folder(&error) => {
                step.is_done = step.new.is_none() && !self.passes_strange_link(parent);
                return Ok((!step.is_done).then_some(NO_FOLDER));
            }
            folder => folder?,
        };
        step.found = if coming.is_some() { None } else { Meta::at(&folder, name)? };
        let found = step.found.as_ref();
        let (is_folder, makes_folder) =
            (found.is_some_and(|it| it.is(What::Folder)), is(step.new, What::Folder));
        step.is_done = match (found, step.new) {
            // A folder that the user has made too keeps their mode.
            (Some(_), Some(_)) if is_folder && makes_folder && step.change.kind != Kind::Mode => !begun,
            (Some(found), Some(new)) => {
                // We cannot read back a file that we made without the right to.
                let is_shut = begun
                    && new.mode & 0o400 == 0
                    && step.change.base.seen.is_none_or(|it| it.0 != found.inode);
                found.node == *new && (is_shut || has_content(&folder, step, &step.change.digest))
            }
            (found, new) => found.is_none() && new.is_none(),
        };
        if step.is_done {
            return Ok(None);
        }
        // From one kind to another takes two steps, and a new folder gets its mode last.
        let changes_kind = makes_folder != is(step.old, What::Folder);
        let is_half_done = begun && changes_kind && (found.is_none() || (is_folder && makes_folder));
        if let Some(reason) = objection(&folder, step).filter(|_| !forced && !is_half_done) {
            return Ok(Some(reason));
        }
        if is_folder && makes_folder {
            return Ok(found.filter(|found| !is_ours(found)).map(|_| CLOSED));
        }
        if is_folder && step.new.is_some() {
            let goes = |name| self.planned.get(step.path.join(name).as_path()).is_some_and(Option::is_none);
            if !disk::names(disk::folder(step.path)?)?.into_iter().all(goes) {
                return Ok(Some(NOT_EMPTY));
            }
        }
        if let Err(cause) = accessat(&folder, ".", Access::WRITE_OK, AtFlags::EACCESS) {
            let meta = Meta::of(&folder)?;
            // A folder above the writable place is not ours to open up.
            let is_inside = self.changes.root_of(step.folder).is_some();
            if cause != rustix::io::Errno::ACCESS || !is_ours(&meta) || !is_inside {
                return Ok(Some(CLOSED));
            }
            step.closed = Some(meta.node.mode);
        }
        self.coming.extend(makes_folder.then_some((step.path, step.folder)));
        Ok(None)
    }

    /// Whether the way to `folder` has a link that this plan did not put there.
    fn passes_strange_link(&self, folder: &Path) -> bool {
        let look = |path: &'_ Path| {
            let (parent, name) = disk::split(path);
            disk::folder(parent).and_then(|parent| Meta::at(parent, name)).ok().flatten()
        };
        let last = folder.ancestors().find_map(|path| Some((path, look(path)?)));
        last.is_some_and(|(path, meta)| {
            meta.is(What::Link) && self.planned.get(path) != Some(&Some(&meta.node))
        })
    }
}

fn is_ours(meta: &Meta) -> bool {
    geteuid().is_root() || meta.owner.0 == geteuid().as_raw()
}

/// Why what is there now is not what the program saw.
fn objection(folder: &OwnedFd, step: &Step) -> Option<&'static str> {
    let base = &step.change.base;
    let (found, old) = match (&step.found, step.old) {
        (None, None) => return base.stale.then_some(MAYBE_REMOVED),
        (None, Some(_)) => return Some(REMOVED),
        (Some(_), None) => return Some(APPEARED),
        (Some(found), Some(old)) => (found, old),
    };
    let is_same = found.node == *old
        && (base.seen == Some((found.inode, found.changed)) || has_content(folder, step, &base.digest));
    let stages_same = || {
        let file = disk::file(folder, disk::split(step.path).1);
        base.staged.is_some() && file.is_ok_and(|file| index::staged(&file) == base.staged)
    };
    (base.stale || !(is_same || stages_same())).then_some(CHANGED)
}

/// Whether what was found has this digest, if it is a file.
fn has_content(folder: &OwnedFd, step: &Step, digest: &Option<String>) -> bool {
    let Some(found) = step.found.as_ref().filter(|found| found.is(What::File)) else { return true };
    let file = disk::file(folder, disk::split(step.path).1);
    let matches = |digest: &String| file.and_then(|file| content::has_digest(&file, found.node.size, digest));
    digest.as_ref().is_some_and(|digest| matches(digest).unwrap_or(false))
}
