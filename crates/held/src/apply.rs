//! Puts held changes into the real folders, so that a kill at any point loses nothing.
//!
//! 1. `progress.json` notes what is about to happen.
//! 2. Each new file is made beside its place under a temporary name, and checked against its digest.
//! 3. Those are renamed into place. Deletions come last, unless they make room.
//! 4. `progress.json` notes what was applied. Only then does held content go.
//!
//! Whoever next holds the lock tidies up, and a path that already is what it should be counts as applied.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, RenameFlags};
use rustix::io::Errno;

use crate::change::is;
use crate::check::{Plan, Step};
use crate::disk::{self, Flush, Meta};
use crate::error::Doing;
use crate::store::{CONTENT, LAYERS, PROGRESS, Progress, Store, Stored};
use crate::{Changes, Conflict, Error, Node, Result, State, What, content};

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

fn is_staged(step: &Step) -> bool {
    step.new.is_some_and(|new| new.what != What::Folder)
}

fn is_folder(meta: &Option<Meta>) -> bool {
    meta.as_ref().is_some_and(|meta| meta.is(What::Folder))
}

struct Work<'a> {
    changes: &'a Changes,
    prefix: &'a str,
    kept: Vec<&'a Step<'a>>,
}

impl<'a> Work<'a> {
    fn temporary(&self, step: &Step) -> OsString {
        format!("{}{}", self.prefix, step.place).into()
    }

    /// Makes the new files in the order in which the program last wrote them, which is what `make` goes by.
    fn stage(&self, steps: &[&Step]) -> Result<()> {
        let mut steps: Vec<&Step> = steps.iter().copied().filter(|step| is_staged(step)).collect();
        steps.sort_by_key(|step| step.change.time);
        let mut flush = Flush::default();
        let mut first_names: HashMap<u64, &Step> = HashMap::new();
        for step in steps {
            let (Some(new), name) = (step.new, self.temporary(step)) else { continue };
            let folder = disk::folder(step.folder).doing("open", step.folder)?;
            let first = step.change.object.map(|object| *first_names.entry(object).or_insert(step));
            let link = |first: &Step| {
                let from = disk::folder(first.folder)?;
                io::Result::Ok(fs::linkat(from, self.temporary(first), &folder, &name, AtFlags::empty())?)
            };
            if first.is_some_and(|first| first.place != step.place && link(first).is_ok()) {
                continue;
            }
            let held = (new.what == What::File).then(|| self.changes.content(step.change)).transpose()?;
            if !self.make(step, new, held, (&folder, &name), &mut flush).doing("write", step.path)? {
                return Err(Error::Altered(step.path.to_owned()));
            }
        }
        flush.finish().doing("sync the files of", &self.changes.store.0)
    }

    /// Says whether the content was what the list has.
    fn make(
        &self,
        step: &Step,
        new: &Node,
        held: Option<std::fs::File>,
        (folder, name): (&OwnedFd, &OsStr),
        flush: &mut Flush,
    ) -> io::Result<bool> {
        match (held, &new.target) {
            (Some(held), _) => {
                let file = disk::create(folder, name)?;
                content::copy(&held, &file)?;
                if !content::has_digest(&file, new.size, step.change.digest.as_deref().unwrap_or_default())? {
                    return Ok(false);
                }
                // A file written in the run is new to the real folder now. An older time was put there on purpose.
                if let Some(time) = step.change.time.filter(|time| *time < self.changes.setup.start) {
                    disk::set_time(folder, name, time)?;
                }
                if let Ok(old) = disk::file(fs::CWD, step.path) {
                    copy_attributes(&old, &file);
                }
                flush.add(file.into())?;
            }
            (None, Some(target)) => fs::symlinkat(target, folder, name)?,
            (None, None) => fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0)?,
        }
        self.give(step, folder, name)?;
        if new.what != What::Link {
            disk::set_mode(disk::handle(folder, name)?, new.mode & 0o777)?;
        }
        Ok(true)
    }

    /// A file keeps its owner. What root makes anew goes to the owner of the writable place.
    fn give(&self, step: &Step, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let root = self.changes.root_of(step.path).filter(|_| rustix::process::geteuid().is_root());
        let owner = match (&step.found, root) {
            (Some(found), _) if is_staged(step) && is(step.new, found.node.what) => found.owner,
            (_, Some(root)) => {
                let above = Meta::of(folder)?;
                (root.owner.0, if above.full_mode & 0o2000 == 0 { root.owner.1 } else { above.owner.1 })
            }
            _ => return Ok(()),
        };
        disk::set_owner(folder, name, owner)
    }

    fn commit(&mut self, steps: &[&'a Step<'a>]) -> Result<()> {
        let replaced: HashSet<&Path> = steps
            .iter()
            .filter(|step| is_staged(step) && is_folder(&step.found))
            .map(|step| step.path)
            .collect();
        let makes_room = |step: &&&Step| step.path.ancestors().any(|path| replaced.contains(path));
        let deletions = steps.iter().rev().filter(|step| step.new.is_none() || replaced.contains(step.path));
        let (early, late): (Vec<_>, Vec<_>) = deletions.partition(makes_room);
        for step in early {
            self.delete(step).doing("delete", step.path)?;
        }
        for step in steps.iter().filter(|step| step.new.is_some()) {
            self.put(step).doing("write", step.path)?;
        }
        for step in late {
            self.delete(step).doing("delete", step.path)?;
        }
        let mut flush = Flush::default();
        for path in steps.iter().map(|step| disk::split(step.path).0).collect::<BTreeSet<_>>() {
            if let Ok(folder) = disk::folder(path).and_then(disk::readable) {
                flush.add(folder).doing("sync", path)?;
            }
        }
        flush.finish().doing("sync the files of", &self.changes.store.0)
    }

    fn delete(&mut self, step: &'a Step<'a>) -> io::Result<()> {
        let (parent, name) = disk::split(step.path);
        let folder = disk::folder(parent)?;
        if !is_folder(&step.found) {
            still_as_found(&folder, step)?;
            return Ok(fs::unlinkat(folder, name, AtFlags::empty())?);
        }
        // Only ever an empty folder: whatever the list does not name stays.
        match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::BUSY) if step.new.is_none() => self.kept.push(step),
            result => result?,
        }
        Ok(())
    }

    fn put(&self, step: &Step) -> io::Result<()> {
        let (parent, name) = disk::split(step.path);
        let folder = disk::folder(parent)?;
        let replaces = step.found.is_some() && !is_folder(&step.found);
        if replaces {
            still_as_found(&folder, step)?;
        }
        if is_staged(step) {
            let (from, temporary) = (disk::folder(step.folder)?, self.temporary(step));
            let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
            return match fs::renameat_with(&from, &temporary, &folder, name, flags) {
                // Network file systems lack the flag.
                Err(Errno::INVAL) if Meta::at(&folder, name)?.is_none() => {
                    Ok(fs::renameat(from, temporary, folder, name)?)
                }
                result => Ok(result?),
            };
        }
        if replaces {
            fs::unlinkat(&folder, name, AtFlags::empty())?;
        }
        if !is_folder(&step.found) {
            fs::mkdirat(&folder, name, Mode::RWXU)?;
        }
        // A killed apply may have made the folder and not given it away.
        if step.change.was(What::Folder) && is_folder(&step.found) {
            Ok(())
        } else {
            self.give(step, &folder, name)
        }
    }
}

/// Staging takes time, in which the user may have saved the file.
fn still_as_found(folder: &OwnedFd, step: &Step) -> io::Result<()> {
    let marks = |meta: &Meta| (meta.inode, meta.modified, meta.node.clone());
    if Meta::at(folder, disk::split(step.path).1)?.as_ref().map(marks) != step.found.as_ref().map(marks) {
        return Err(io::Error::other("it changed while the changes were being applied"));
    }
    Ok(())
}

/// A replaced file keeps its access list and its user's attributes, where that can be done. It gets none of the program's.
fn copy_attributes(from: &std::fs::File, to: &std::fs::File) {
    const MAX_BYTES: usize = 65536;
    let mut names = vec![0; MAX_BYTES];
    let length = fs::flistxattr(from, names.as_mut_slice()).unwrap_or(0);
    names.truncate(length);
    for name in names.split(|&byte| byte == 0) {
        if name.starts_with(b"user.") || name == b"system.posix_acl_access" {
            let mut value = vec![0; MAX_BYTES];
            if let Ok(length) = fs::fgetxattr(from, name, value.as_mut_slice()) {
                value.truncate(length);
                let _ = fs::fsetxattr(to, name, &value, fs::XattrFlags::empty());
            }
        }
    }
}
