//! Puts held changes into the real folders, so that a kill at any point loses nothing.
//!
//! 1. `progress.json` notes what is about to happen.
//! 2. Each new file is made beside its place under a temporary name, and checked against its digest.
//! 3. Those are renamed into place. Deletions come last, unless they make room.
//! 4. `progress.json` notes what was applied. Only then does held content go.
//!
//! Whoever next holds the lock tidies up, and a path that already is what it should be counts as applied.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags};

use crate::change::is;
use crate::check::{Plan, Step};
use crate::disk::{self, Meta};
use crate::error::Doing;
use crate::store::{CONTENT, LAYERS, PROGRESS, Progress, Store, Stored};
use crate::work::{Work, is_staged};
use crate::{Changes, Conflict, Error, Result, State, What, content};

const TEMPORARY: &str = ".stockade-";

#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Absolute. A folder stands for all changes in it, and no path at all for every change.
    pub paths: Vec<PathBuf>,
    /// Replace the files that `paths` name exactly, even if the user has changed them.
    pub force: bool,
    /// Apply what has no conflict, and go on holding the rest.
    pub skip_conflicts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// The places in [`Changes::list`] of what this call applied.
    pub changes: Vec<usize>,
    /// What [`Choice::skip_conflicts`] passed over.
    pub skipped: Vec<Conflict>,
    /// Deleted folders that stay, since they hold other files.
    pub kept: Vec<PathBuf>,
}

impl Changes {
    /// Applies the changes at or below `paths`, or with none, all. With [`Error::Conflicts`] it applies nothing.
    pub fn apply(&mut self, paths: &[PathBuf]) -> Result<Applied> {
        self.apply_with(&Choice { paths: paths.to_vec(), ..Choice::default() })
    }

    pub fn apply_with(&mut self, choice: &Choice) -> Result<Applied> {
        let _lock = self.store.lock()?;
        self.refresh()?;
        tidy(&self.store, &mut self.progress)?;
        let plan = self.plan(&choice.paths, if choice.force { &choice.paths } else { &[] })?;
        if !plan.conflicts.is_empty() && !choice.skip_conflicts {
            return Err(Error::Conflicts(plan.conflicts));
        }
        let applied = self.carry_out(plan);
        self.refresh()?;
        let tidied = tidy(&self.store, &mut self.progress);
        let applied = applied.and_then(|applied| tidied.map(|()| applied))?;
        if self.list().iter().all(|change| change.state != State::Held) {
            self.store.remove(LAYERS)?;
            self.store.remove(CONTENT)?;
        }
        Ok(applied)
    }

    fn carry_out(&self, plan: Plan) -> Result<Applied> {
        let todo: Vec<&Step> = plan.steps.iter().filter(|step| !step.is_done).collect();
        if plan.steps.is_empty() {
            return Ok(Applied { skipped: plan.conflicts, ..Applied::default() });
        }
        let mut modes: BTreeMap<_, _> = todo.iter().filter_map(|it| Some((it.folder, it.closed?))).collect();
        let in_order = |modes: &BTreeMap<&Path, u32>| {
            modes.iter().rev().map(|(path, mode)| (Stored(path.into()), *mode)).collect()
        };
        let stored = |paths: BTreeSet<&Path>| paths.into_iter().map(|path| Stored(path.into())).collect();
        let links = plan.steps.iter().filter(|step| is(step.new, What::Link));
        let mut progress = Progress {
            applied: self.progress.applied.clone(),
            begun: self.progress.begun.clone(),
            discarded: false,
            prefix: prefix().doing("name temporary files for", &self.store.0)?,
            staging: stored(todo.iter().filter(|step| is_staged(step)).map(|step| step.folder).collect()),
            modes: in_order(&modes),
            linked: stored(links.filter_map(|step| Some(self.root_of(step.path)?.path.as_path())).collect()),
        };
        self.store.write(PROGRESS, &progress)?;
        for (folder, mode) in &modes {
            set_folder_mode(folder, mode | 0o300).doing("make writable", folder)?;
        }
        let mut work = Work { changes: self, prefix: &progress.prefix.clone(), kept: Vec::new() };
        as_a_box(&self.store, &progress.linked.clone(), || {
            work.stage(&todo)?;
            progress.begun.extend(todo.iter().map(|step| step.place));
            self.store.write(PROGRESS, &progress)?;
            work.commit(&todo)
        })?;

        let mut done: BTreeSet<usize> = plan.steps.iter().map(|step| step.place).collect();
        // A folder's deletion stays held as long as something in it does.
        for step in
            work.kept.iter().filter(|it| plan.conflicts.iter().any(|bad| bad.path.starts_with(it.path)))
        {
            done.remove(&step.place);
        }
        let planned: HashSet<usize> = plan.steps.iter().map(|step| step.place).collect();
        progress.begun.retain(|place| !planned.contains(place));
        progress.applied.extend(&done);
        let folders =
            todo.iter().filter_map(|step| Some((step.path, step.new.filter(|it| it.what == What::Folder)?)));
        modes.extend(folders.map(|(path, new)| (path, new.mode)));
        progress.modes = in_order(&modes);
        (progress.staging, progress.linked) = (Vec::new(), Vec::new());
        self.store.write(PROGRESS, &progress)?;
        let kept = work.kept.iter().map(|step| step.path.to_owned()).collect();
        Ok(Applied { changes: done.into_iter().collect(), skipped: plan.conflicts, kept })
    }
}

/// Removes an apply's temporary files, gives folders their modes, and ends its entries in the link ledger.
pub(crate) fn tidy(store: &Store, progress: &mut Progress) -> Result<()> {
    if progress.prefix.is_empty() {
        return Ok(());
    }
    if !progress.prefix.starts_with(TEMPORARY) {
        return Err(store.damaged(PROGRESS, "it does not name temporary files"));
    }
    for Stored(path) in &progress.staging {
        let Ok(folder) = disk::folder(path) else { continue };
        let names = disk::names(&folder).unwrap_or_default();
        for name in names.iter().filter(|name| name.as_bytes().starts_with(progress.prefix.as_bytes())) {
            fs::unlinkat(&folder, name, AtFlags::empty()).doing("remove", &path.join(name))?;
        }
    }
    for (Stored(path), mode) in &progress.modes {
        match set_folder_mode(path, *mode) {
            // It was deleted, or the folder above is closed already and so this one was done.
            Err(error) if disk::is_no_folder(&error) || error.kind() == io::ErrorKind::PermissionDenied => {}
            result => result.doing("set the mode of", path)?,
        }
    }
    // A killed apply left its entries open, and the next to end closes them.
    as_a_box(store, &progress.linked, || Ok(()))?;
    let (applied, begun) = (std::mem::take(&mut progress.applied), std::mem::take(&mut progress.begun));
    *progress = Progress { applied, begun, discarded: progress.discarded, ..Progress::default() };
    store.write(PROGRESS, progress)
}

/// The links are the program's, so later runs must not follow them out of their folder.
fn as_a_box(store: &Store, roots: &[Stored], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let roots: Vec<_> = roots.iter().map(|root| root.0.clone()).collect();
    stockade_host::as_a_box(store.state(), &roots, work)?
}

fn prefix() -> io::Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{TEMPORARY}{}-", content::hex(&bytes)))
}

/// The folder keeps the set-group-id bit that it has or inherited.
fn set_folder_mode(path: &Path, mode: u32) -> io::Result<()> {
    let folder = disk::folder(path)?;
    disk::set_mode(&folder, mode & 0o1777 | Meta::of(&folder)?.full_mode & 0o2000)
}
