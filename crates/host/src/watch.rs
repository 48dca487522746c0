//! Watches over a run's writable folders, from just before the program starts until the box is dead.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use stockade_policy::{Place, View};

use crate::git::Guard;
use crate::later::{self, REPOSITORY, RUNS_LATER};
use crate::ledger::{Interval, Stamp};
use crate::{Error, Survey, disk};

/// The most files of one folder, such as `.idea`, that are flagged by name without having been seen written.
const MAX_IN_FOLDER: usize = 32;

/// A change that would have run something on the host, and was taken back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undone {
    pub path: PathBuf,
    pub reason: String,
    pub fix: String,
    /// The change is still there, since taking it back failed.
    pub failed: bool,
}

/// A file that changed in this run, and that something outside the box may run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flagged {
    pub path: PathBuf,
    pub reason: String,
}

pub struct Watch {
    git: Guard,
    /// Each writable folder, with this run's entry in its ledger.
    roots: Vec<(PathBuf, Interval)>,
    /// Each file that is granted for writing by itself, with its last change before the run.
    files: Vec<(PathBuf, Stamp)>,
    cwd: PathBuf,
    /// What is protected by other means, and so needs no flag.
    guarded: BTreeSet<PathBuf>,
}

impl Survey {
    /// Call this just before the program starts. What is undone is kept in the folder `keep`.
    pub fn watch(&self, keep: &Path) -> Result<Watch, Error> {
        let view = &self.rules.view;
        let repositories = if self.review { &[][..] } else { &self.repositories };
        let git = Guard::new(repositories, view, &self.named, keep)?;
        let (mut roots, mut files) = (Vec::new(), Vec::new());
        for (path, _) in view.entries.iter().filter(|(_, entry)| entry.place == Place::Write && !self.review)
        {
            match fs::symlink_metadata(path) {
                Ok(file) if !file.is_dir() => files.push((path.clone(), Stamp::of(&file))),
                _ => roots.push((path.clone(), open_interval(&self.state, path)?)),
            }
        }
        Ok(Watch { git, roots, files, cwd: self.cwd.clone(), guarded: guarded(view) })
    }

    /// The writable paths that the host's git would read or run, whatever their names, each with a reason.
    pub fn read_by_git(&self) -> Result<Vec<(PathBuf, &'static str)>, Error> {
        let mut paths = Vec::new();
        for repository in &self.repositories {
            paths.extend(repository.held(&self.rules.view, &[])?.into_iter().map(|(path, _)| path));
            paths.extend(repository.bare_marker());
        }
        Ok(paths.into_iter().map(|path| (path, REPOSITORY)).collect())
    }
}

/// Does `work`, which puts a program's changes into the folders `roots`. Later runs then take the links that it
/// made there for a program's, not the user's.
pub fn as_a_box<T>(state: &Path, roots: &[PathBuf], work: impl FnOnce() -> T) -> Result<T, Error> {
    let intervals: Vec<_> = roots.iter().map(|root| open_interval(state, root)).collect::<Result<_, _>>()?;
    let result = work();
    // An interval that stays open only makes later runs trust fewer links.
    intervals.into_iter().for_each(|interval| drop(interval.close()));
    Ok(result)
}

fn open_interval(state: &Path, folder: &Path) -> Result<Interval, Error> {
    Interval::open(state, folder).map_err(|cause| {
        let cause = format!("cannot note that a box may write {}: {cause}", folder.display());
        Error::path(state, cause, "set XDG_STATE_HOME to a folder that you can write")
    })
}

fn guarded(view: &View) -> BTreeSet<PathBuf> {
    let repositories = view.pins.iter().chain(view.entries.keys()).filter(|path| path.ends_with(".git"));
    let read_only =
        view.entries.iter().filter(|(_, entry)| entry.place != Place::Write).map(|(path, _)| path);
    repositories.chain(read_only).cloned().collect()
}

impl Watch {
    /// The folders in which a change calls for a [`Watch::check`] at once.
    pub fn folders(&self) -> Vec<BorrowedFd<'_>> {
        self.git.folders()
    }

    /// Whether it looks after no folder of the host's.
    pub fn is_idle(&self) -> bool {
        self.roots.is_empty()
    }

    /// Takes back changes that would make the host's git run something.
    pub fn check(&mut self) -> Vec<Undone> {
        self.git.check()
    }

    /// Call this once the box is dead. `written` holds the paths opened for writing that [`later::runs_later`].
    pub fn finish(mut self, written: &[PathBuf]) -> Vec<Flagged> {
        let undone =
            self.git.finish().into_iter().map(|Undone { path, reason, .. }| Flagged { path, reason });
        let mut flagged = BTreeMap::new();
        for (root, interval) in &self.roots {
            let mut search = Search { since: interval.start, flagged: &mut flagged };
            search.known_names(root);
            if self.cwd != *root && self.cwd.starts_with(root) {
                search.known_names(&self.cwd);
            }
            for (path, reason) in written.iter().filter_map(|path| later::classify(path)) {
                match path.strip_prefix(root) {
                    // A hook can change while the repository's own folder does not.
                    Ok(_) if reason == REPOSITORY && path.exists() => _ = search.flagged.insert(path, reason),
                    Ok(below) => _ = search.file(root, below, reason),
                    Err(_) => {}
                }
            }
        }
        for (path, before) in &self.files {
            if fs::symlink_metadata(path).is_ok_and(|file| Stamp::of(&file) != *before) {
                flagged.extend(later::classify(path));
            }
        }
        for (_, interval) in self.roots {
            // An interval that stays open only makes later runs trust fewer links.
            let _ = interval.close();
        }
        let unguarded = flagged.into_iter().filter(|(path, _)| !self.guarded.contains(path));
        undone.chain(unguarded.map(|(path, reason)| Flagged { path, reason: reason.to_owned() })).collect()
    }
}

/// Looks for changes by their time, since renames are not observed. It follows no link and walks no tree.
struct Search<'a> {
    since: Stamp,
    flagged: &'a mut BTreeMap<PathBuf, &'static str>,
}

impl Search<'_> {
    fn known_names(&mut self, root: &Path) {
        let present: Vec<_> = disk::names(root).map(|(name, _)| name).collect();
        let may_exist = |name: &Path| {
            present.len() >= disk::MAX_NAMES
                || present.iter().any(|present| name.iter().next() == Some(present))
        };
        for (reason, names) in RUNS_LATER {
            for name in names.iter().map(Path::new).filter(|name| may_exist(name)) {
                if let Some(changed) = self.file(root, name, reason) {
                    self.folder(&root.join(name), changed, reason);
                }
            }
        }
        let git = Path::new(".git");
        if may_exist(git) && self.file(root, git, REPOSITORY) == Some(true) {
            self.flagged.insert(root.join(git), REPOSITORY);
        }
    }

    /// Flags the file, or a link on the way to it, if it changed. For a folder, says whether it changed.
    fn file(&mut self, root: &Path, below: &Path, reason: &'static str) -> Option<bool> {
        let mut path = root.to_owned();
        let mut changed = false;
        for name in below {
            path.push(name);
            let found = fs::symlink_metadata(&path).ok()?;
            changed = Stamp::of(&found).since(self.since);
            if !found.is_dir() {
                self.flagged.extend(changed.then_some((path, reason)));
                return None;
            }
        }
        Some(changed)
    }

    fn folder(&mut self, folder: &Path, changed: bool, reason: &'static str) {
        let is_new =
            |path: &PathBuf| fs::symlink_metadata(path).is_ok_and(|file| Stamp::of(&file).since(self.since));
        let inside = disk::names(folder).map(|(name, _)| folder.join(name));
        let new: Vec<PathBuf> = inside.filter(is_new).take(MAX_IN_FOLDER + 1).collect();
        if new.len() > MAX_IN_FOLDER || (new.is_empty() && changed) {
            self.flagged.insert(folder.to_owned(), reason);
        } else {
            self.flagged.extend(new.into_iter().map(|path| (path, reason)));
        }
    }
}
