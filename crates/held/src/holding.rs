//! The run's side: gives the box something to write in place of the real folders.

use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::disk::{self, Meta, Time};
use crate::error::Doing;
use crate::store::{Lock, RUN, Root, Setup, Store, Stored};
use crate::{Changes, Result, What, copy, index};

pub(crate) const UPPER: &str = "upper";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    /// The box gets an overlay, mounted with `userxattr`.
    Overlay,
    Copy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    /// An overlay's empty upper folder, or the copy. It has the root's mode and, if the caller is root, its owner.
    pub upper: PathBuf,
    /// An overlay's work folder, with the same owner. A copy has none.
    pub work: PathBuf,
}

pub struct Holding {
    pub(crate) store: Store,
    pub(crate) setup: Setup,
    lock: Lock,
    layers: usize,
}

impl Holding {
    /// A real file that changes from now on counts as changed by the user.
    pub fn begin(run_folder: &Path) -> Result<Holding> {
        let store = Store::of(run_folder)?;
        make_folder(&store.0)?;
        let lock = store.lock()?;
        let setup =
            Setup { start: Time::now(&lock.0).doing("read the time in", &store.0)?, ..Setup::default() };
        store.write(RUN, &setup)?;
        Ok(Holding { store, setup, lock, layers: 0 })
    }

    /// Takes up a run that another process began, and whose files are away.
    pub fn resume(run_folder: &Path) -> Result<Holding> {
        let store = Store::of(run_folder)?;
        let lock = store.lock()?;
        let setup: Setup = store.read(RUN)?.ok_or_else(|| store.damaged(RUN, "it is missing"))?;
        let layers = setup.roots.iter().map(|root| root.layer).max().unwrap_or(0);
        Ok(Holding { store, setup, lock, layers })
    }

    /// The writable places.
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.setup.roots.iter().map(|root| root.path.as_path())
    }

    /// Marks the changes at or below `path` as ones that later run outside the box.
    pub fn runs_later(&mut self, path: &Path, reason: &str) {
        self.setup.runs_later.push((Stored(path.to_owned()), reason.to_owned()));
    }

    /// Names a real folder that the run had to make. It goes again if it stays empty and nothing is held for it.
    pub fn made(&mut self, folder: &Path) {
        self.setup.made.push(Stored(folder.to_owned()));
    }

    /// Holds the changes to `root`: the canonical path of a folder or, with [`How::Copy`], of a file.
    /// Adding a root again replaces its layer.
    ///
    /// `spared` are the paths in it that other mounts will cover. Nothing at or below them is copied, listed or
    /// deleted; a copy gets empty mount points.
    pub fn add(&mut self, root: &Path, how: How, spared: &[PathBuf]) -> Result<Layer> {
        let spared: Vec<_> = spared.iter().cloned().map(Stored).collect();
        let meta = disk::handle(CWD, root.as_os_str()).and_then(Meta::of).doing("open", root)?;
        // A layer is on the list only while it is whole, or a run that is killed here would seem to have deleted files.
        if self.setup.roots.iter().any(|known| known.path == root) {
            self.setup.roots.retain(|known| known.path != root);
            self.store.write(RUN, &self.setup)?;
        }
        self.layers += 1;
        let folder = self.store.layer(self.layers);
        make_folder(&folder)?;
        let layer = Layer { upper: folder.join(UPPER), work: folder.join("work") };
        let staged = disk::file(CWD, root.join(".git/index")).ok().and_then(|file| index::staged(&file));
        match how {
            How::Overlay => make_overlay(&folder, &meta).doing("make an overlay for", root)?,
            How::Copy => {
                let files = copy::tree(root, &folder, &spared, self.store.state())?;
                let at = Time::now(&self.lock.0).doing("read the time in", &self.store.0)?;
                Store(folder).write(copy::COPIED, &copy::Copied { at, files })?;
            }
        }
        // As without review: the box stands in for the owner, or where anybody may write, for the caller.
        let is_shared = meta.full_mode & 0o002 != 0;
        let owner = if is_shared { (geteuid().as_raw(), getegid().as_raw()) } else { meta.owner };
        self.setup.roots.push(Root { path: root.to_owned(), how, layer: self.layers, spared, owner, staged });
        self.store.write(RUN, &self.setup)?;
        Ok(layer)
    }

    /// Call this only once the box is dead.
    pub fn finish(self) -> Result<Changes> {
        self.store.write(RUN, &self.setup)?;
        Changes::work_out(self.store, self.setup)
    }
}

fn make_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).doing("make", path)
}

/// The top of an overlay shows the upper folder's mode, owner and time.
fn make_overlay(layer: &Path, root: &Meta) -> io::Result<()> {
    if !root.is(What::Folder) {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let layer = disk::folder(layer)?;
    for (name, mode) in [(UPPER, root.node.mode), ("work", 0o700)] {
        let name = OsStr::new(name);
        rustix::fs::mkdirat(&layer, name, rustix::fs::Mode::RWXU)?;
        if geteuid().is_root() {
            disk::set_owner(&layer, name, root.owner)?;
        }
        disk::set_mode(disk::handle(&layer, name)?, mode)?;
        disk::set_time(&layer, name, root.modified)?;
    }
    Ok(())
}
