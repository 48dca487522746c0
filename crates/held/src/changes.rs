//! The held changes of a run that has ended.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, unlinkat};

use crate::error::Doing;
use crate::store::{AWAY, CONTENT, LAYERS, LIST, List, PROGRESS, Progress, RUN, Root, Setup, Store};
use crate::{Change, Error, LeftOut, Result, State, apply, content, disk, scan};

pub struct Changes {
    pub(crate) store: Store,
    pub(crate) setup: Setup,
    pub(crate) progress: Progress,
    list: List,
    digest: String,
}

impl Changes {
    /// `None` if the run was not under review, and [`Error::Busy`] if it is live. If it crashed, its changes
    /// are worked out now.
    pub fn open(run_folder: &Path) -> Result<Option<Changes>> {
        let store = Store::of(run_folder)?;
        let Some(setup) = store.read(RUN)? else { return Ok(None) };
        if store.path(LIST).exists() {
            return Changes::load(store, setup).map(Some);
        }
        let _lock = store.lock()?;
        if store.path(AWAY).exists() && store.path(LAYERS).exists() {
            return Err(Error::Away);
        }
        let setup = store.read(RUN)?.unwrap_or(setup);
        Changes::work_out(store, setup).map(Some)
    }

    /// The caller holds the lock.
    pub(crate) fn work_out(store: Store, setup: Setup) -> Result<Changes> {
        if !store.path(LIST).exists() {
            let is_dropped = store.read::<Progress>(PROGRESS)?.is_some_and(|progress| progress.discarded);
            store.write(LIST, &if is_dropped { List::default() } else { scan::changes(&store, &setup)? })?;
        }
        store.remove(LAYERS)?;
        let changes = Changes::load(store, setup)?;
        unmake(&changes.setup, changes.list());
        Ok(changes)
    }

    fn load(store: Store, setup: Setup) -> Result<Changes> {
        let bytes = store.bytes(LIST)?.unwrap_or_default();
        let (list, digest) = (store.parse(LIST, &bytes)?, content::sha256(&bytes));
        let mut changes = Changes { store, setup, progress: Progress::default(), list, digest };
        let is_sound = |path: &Path| {
            changes.root_of(path).is_some() && path.components().all(|name| name != Component::ParentDir)
        };
        if !changes.list().iter().all(|change| is_sound(&change.path) && is_sound(change.old_path())) {
            return Err(changes.store.damaged(LIST, "it names a path that the run could not write"));
        }
        changes.refresh()?;
        Ok(changes)
    }

    /// Reads what has been applied or discarded, by any process.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        self.progress = self.store.read(PROGRESS)?.unwrap_or_default();
        let rest = if self.progress.discarded { State::Discarded } else { State::Held };
        self.list.changes.iter_mut().for_each(|change| change.state = rest);
        for &place in &self.progress.applied {
            self.list.changes.get_mut(place).into_iter().for_each(|change| change.state = State::Applied);
        }
        Ok(())
    }

    /// First those that would later run outside the box, and last git's own files; each group by path.
    pub fn list(&self) -> &[Change] {
        &self.list.changes
    }

    /// The first few things that the program left and that are not held, and how many there are in all.
    pub fn left_out(&self) -> (&[LeftOut], u64) {
        (&self.list.left_out, self.list.left_out.len() as u64 + self.list.more_left_out)
    }

    /// The SHA-256 of the stored list, which holds the digest of each change.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The writable places of the run.
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.setup.roots.iter().map(|root| root.path.as_path())
    }

    /// Whether an apply stopped half way. Another one finishes it.
    pub fn is_interrupted(&self) -> bool {
        !self.progress.begun.is_empty() || !self.progress.modes.is_empty()
    }

    /// Drops all that is still held.
    pub fn discard(&mut self) -> Result<()> {
        drop_held(&self.store)?;
        self.refresh()
    }

    pub(crate) fn root_of(&self, path: &Path) -> Option<&Root> {
        let around = self.setup.roots.iter().filter(|root| path.starts_with(&root.path));
        around.max_by_key(|root| root.path.as_os_str().len())
    }

    /// The new content of a file. Its digest is for the caller to check.
    pub(crate) fn content(&self, change: &Change) -> Result<File> {
        let name = change.object.ok_or_else(|| Error::Altered(change.path.clone()))?.to_string();
        let opened =
            disk::folder(&self.store.path(CONTENT)).and_then(|it| disk::own_file(it, OsStr::new(&name)));
        opened.doing("read what is held for", &change.path)
    }

    /// The places in the list of the held changes at or below `paths`, which are absolute. With none, of all.
    pub fn within(&self, paths: &[PathBuf]) -> Result<Vec<usize>> {
        let is_known = |path: &&PathBuf| self.list().iter().any(|change| change.is_within(path));
        if let Some(unknown) = paths.iter().find(|path| !is_known(path)) {
            return Err(Error::NoSuchChange(unknown.clone()));
        }
        let is_named = |change: &Change| paths.is_empty() || paths.iter().any(|path| change.is_within(path));
        let held = self.list().iter().enumerate().filter(|(_, change)| change.state == State::Held);
        Ok(held.filter(|(_, change)| is_named(change)).map(|(place, _)| place).collect())
    }
}

/// Drops what a run still holds, even if its changes cannot be listed. Says whether it was under review.
pub fn discard(run_folder: &Path) -> Result<bool> {
    let store = Store::of(run_folder)?;
    Ok(store.0.exists() && drop_held(&store).map(|()| true)?)
}

fn drop_held(store: &Store) -> Result<()> {
    let _lock = store.lock()?;
    let mut progress: Progress = store.read(PROGRESS).ok().flatten().unwrap_or_default();
    apply::tidy(store, &mut progress)?;
    store.write(PROGRESS, &Progress { applied: progress.applied, discarded: true, ..Progress::default() })?;
    if let Ok(Some(setup)) = store.read(RUN) {
        unmake(&setup, &[]);
    }
    store.remove(LAYERS)?;
    store.remove(CONTENT)
}

/// Removes the real folders that the run made, if they are empty and none of `changes` needs them.
fn unmake(setup: &Setup, changes: &[Change]) {
    let made: BTreeSet<&Path> = setup.made.iter().map(|folder| folder.0.as_path()).collect();
    for folder in made.into_iter().rev().filter(|folder| !changes.iter().any(|it| it.is_within(folder))) {
        let (parent, name) = disk::split(folder);
        let _ = disk::folder(parent).map(|parent| unlinkat(parent, name, AtFlags::REMOVEDIR));
    }
}

/// Whether removing a run that has ended would lose changes, or leave an apply half done. If in doubt, it would.
pub fn is_waiting(run_folder: &Path) -> bool {
    let Ok(store) = Store::of(run_folder) else { return false };
    if store.read::<Progress>(PROGRESS).is_ok_and(|progress| progress.is_some_and(|it| it.discarded)) {
        return false;
    }
    match Changes::open(run_folder) {
        Ok(Some(changes)) => {
            changes.is_interrupted() || changes.list().iter().any(|it| it.state == State::Held)
        }
        Ok(None) => false,
        Err(_) => true,
    }
}
