//! The writes of an apply: new files under temporary names, then renames and deletions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, RenameFlags};
use rustix::io::Errno;

use crate::change::is;
use crate::check::Step;
use crate::disk::{self, Flush, Meta};
use crate::error::Doing;
use crate::{Changes, Error, Node, Result, What, content};

pub(crate) fn is_staged(step: &Step) -> bool {
    step.new.is_some_and(|new| new.what != What::Folder)
}

fn is_folder(meta: &Option<Meta>) -> bool {
    meta.as_ref().is_some_and(|meta| meta.is(What::Folder))
}

pub(crate) struct Work<'a> {
    pub changes: &'a Changes,
    pub prefix: &'a str,
    pub kept: Vec<&'a Step<'a>>,
}

impl<'a> Work<'a> {
    fn temporary(&self, step: &Step) -> OsString {
        format!("{}{}", self.prefix, step.place).into()
    }

    /// Makes the new files in the order in which the program last wrote them, which is what `make` goes by.
    pub fn stage(&self, steps: &[&Step]) -> Result<()> {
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
        held: Option<File>,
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

    pub fn commit(&mut self, steps: &[&'a Step<'a>]) -> Result<()> {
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
fn copy_attributes(from: &File, to: &File) {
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
