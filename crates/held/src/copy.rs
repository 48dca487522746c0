//! Copies a writable place for the box, where an overlay cannot serve.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode};
use serde::{Deserialize, Serialize};

use crate::disk::{self, Meta, Time};
use crate::error::Doing;
use crate::holding::UPPER;
use crate::scan::MAX_PATH;
use crate::store::Stored;
use crate::{Result, What, content};

pub(crate) const COPIED: &str = "copied.json";

/// What the copy began with. The real folder cannot say, since the user may change it during the run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Copied {
    /// The program's changes to the copy are from this time on.
    pub at: Time,
    /// By path in the layer.
    pub files: Vec<(Stored, Original)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Original(pub What, pub u64, pub u32);

struct Copier<'a> {
    layer: OwnedFd,
    /// Folders to fill, by real path and by path in the layer.
    queue: Vec<(PathBuf, PathBuf)>,
    /// Folders that get their mode and time last.
    folders: Vec<(PathBuf, Meta)>,
    /// The first copy of each file with several names.
    linked: HashMap<((u32, u32), u64), PathBuf>,
    files: Vec<(Stored, Original)>,
    spared: Vec<&'a Path>,
    is_root: bool,
}

/// Copies `root` to `upper` in `layer`. It leaves out what the caller cannot read, sockets and devices.
pub(crate) fn tree(
    root: &Path,
    layer: &Path,
    spared: &[Stored],
    state: &Path,
) -> Result<Vec<(Stored, Original)>> {
    // The copy itself lies in the state folder.
    let spared = spared.iter().map(|path| path.0.as_path()).chain([state]).filter(|path| *path != root);
    let mut copier = Copier {
        layer: disk::folder(layer).doing("open", layer)?,
        queue: Vec::new(),
        folders: Vec::new(),
        linked: HashMap::new(),
        files: Vec::new(),
        spared: spared.filter(|path| path.starts_with(root)).collect(),
        is_root: rustix::process::geteuid().is_root(),
    };
    let (from, to) = (disk::folder(disk::split(root).0), disk::folder(layer));
    from.and_then(|from| copier.entry(&from, root, &to?, Path::new(UPPER))).doing("copy", root)?;
    while let Some((real, inside)) = copier.queue.pop() {
        let to = disk::folder_at(&copier.layer, &inside).doing("copy", &real)?;
        let listed = disk::folder(&real).and_then(|from| Ok((disk::names(&from)?, from)));
        let Some((names, from)) = unless_unreachable(listed).doing("copy", &real)? else { continue };
        for name in names {
            let path = real.join(&name);
            unless_unreachable(copier.entry(&from, &path, &to, &inside.join(&name))).doing("copy", &path)?;
        }
    }
    for (inside, meta) in copier.folders.iter().rev() {
        copier.dress(&copier.layer, inside.as_os_str(), meta).doing("copy", root)?;
    }
    Ok(copier.files)
}

/// Passes over what is closed to the caller, or went while we were copying.
fn unless_unreachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied || disk::is_no_folder(&error) => Ok(None),
        result => result.map(Some),
    }
}

impl Copier<'_> {
    fn entry(&mut self, from: &OwnedFd, real: &Path, to: &OwnedFd, inside: &Path) -> io::Result<()> {
        let (name, copy) = (disk::split(real).1, disk::split(inside).1);
        let Some(meta) = Meta::at(from, name)? else { return Ok(()) };
        let is_spared = self.spared.contains(&real);
        match (meta.node.what, &meta.node.target) {
            _ if real.as_os_str().len() > MAX_PATH => return Ok(()),
            (What::Folder, _) => {
                fs::mkdirat(to, copy, Mode::RWXU)?;
                self.queue.extend((!is_spared).then(|| (real.to_owned(), inside.to_owned())));
                self.folders.push((inside.to_owned(), meta.clone()));
            }
            (_, Some(target)) => fs::symlinkat(target, to, copy)?,
            _ if is_spared => drop(disk::create(to, copy)?),
            (What::File, _) => match self.linked.get(&(meta.device, meta.inode)) {
                Some(first) => fs::linkat(&self.layer, first, to, copy, AtFlags::empty())?,
                None => {
                    content::copy(&disk::file(from, name)?, &disk::create(to, copy)?)?;
                    self.linked
                        .extend((meta.links > 1).then(|| ((meta.device, meta.inode), inside.to_owned())));
                }
            },
            (What::Pipe, _) => fs::mknodat(to, copy, FileType::Fifo, Mode::RUSR, 0)?,
            _ => return Ok(()),
        }
        if !meta.is(What::Folder) {
            self.dress(to, copy, &meta)?;
        }
        let inode = fs::statat(to, copy, AtFlags::SYMLINK_NOFOLLOW)?.st_ino;
        self.files.push((Stored(inside.to_owned()), Original(meta.node.what, inode, meta.node.mode)));
        Ok(())
    }

    /// No box has the copy yet, so names in it are safe to use.
    fn dress(&self, folder: &OwnedFd, name: &OsStr, meta: &Meta) -> io::Result<()> {
        if self.is_root {
            disk::set_owner(folder, name, meta.owner)?;
        }
        if !meta.is(What::Link) {
            fs::chmodat(folder, name, Mode::from_raw_mode(meta.node.mode), AtFlags::empty())?;
        }
        disk::set_time(folder, name, meta.modified)
    }
}
