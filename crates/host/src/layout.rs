//! A view under construction: what may be added to it, and the passes that finish it.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Entry, Grant, Origin, Place, View, is_kernels};

use crate::Purpose;
use crate::disk::{Disk, Kind, Resolved};

pub(crate) struct Layout<'a> {
    pub caller: &'a Caller,
    pub disk: &'a Disk,
    pub purpose: Purpose,
    pub view: View,
    /// The user's read and write grants, canonical, also those that need no entry of their own.
    pub granted: Vec<PathBuf>,
    /// The write grants that lift a guard by naming its path.
    pub named: Vec<PathBuf>,
    /// Canonical paths at and below which nothing of the host's is shown.
    pub hidden: Vec<Grant<PathBuf>>,
    /// Links and folders that must stay put, or the next run would protect another file.
    pub anchors: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// Folders that a path as written enters and leaves again.
    detours: Vec<Grant<PathBuf>>,
    is_root: bool,
}

pub(crate) fn built_in(what: impl Into<Cow<'static, str>>) -> Origin {
    Origin::BuiltIn(what.into())
}

/// Whether the box sees the host's own files there, at their own paths.
pub(crate) fn is_hosts(place: &Place) -> bool {
    matches!(place, Place::System | Place::Read | Place::Write | Place::Guarded | Place::Device)
}

/// The nearest entry strictly above `path`.
fn enclosing<'v>(view: &'v View, path: &Path) -> Option<(&'v Path, &'v Entry)> {
    view.covering(path.parent()?)
}

impl<'a> Layout<'a> {
    pub fn new(caller: &'a Caller, disk: &'a Disk, purpose: Purpose) -> Layout<'a> {
        Layout {
            caller,
            disk,
            purpose,
            view: View::default(),
            granted: Vec::new(),
            named: Vec::new(),
            hidden: Vec::new(),
            anchors: Vec::new(),
            warnings: Vec::new(),
            detours: Vec::new(),
            is_root: rustix::process::geteuid().is_root(),
        }
    }

    pub fn place(&self, path: &Path) -> Option<&Place> {
        self.view.covering(path).map(|(_, entry)| &entry.place)
    }

    pub fn hider(&self, path: &Path) -> Option<&Grant<PathBuf>> {
        self.hidden.iter().find(|hidden| path.starts_with(&hidden.value))
    }

    /// Whether the box will see the host's file at this canonical path.
    pub fn shows(&self, path: &Path) -> bool {
        self.place(path).is_some_and(is_hosts) && self.hider(path).is_none() && self.barrier(path).is_none()
    }

    /// The outermost folder at or above `path` that root's box may not enter, though it lies in a system folder.
    fn barrier<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let (root, entry) = self.is_root.then(|| self.view.covering(path))??;
        let inside = path.ancestors().take_while(|step| entry.place == Place::System && *step != root);
        inside.filter(|step| self.disk.is_private(step)).last()
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.place(path) == Some(&Place::Write) && self.hider(path).is_none()
    }

    pub fn is_granted(&self, path: &Path) -> bool {
        self.granted.iter().any(|grant| path.starts_with(grant)) && self.shows(path)
    }

    pub fn set(&mut self, path: impl Into<PathBuf>, place: Place, origin: &Origin) {
        self.view.entries.insert(path.into(), Entry { place, origin: origin.clone() });
    }

    /// Adds something of our own making, unless the path is taken or the host's files are shown there.
    pub fn make(&mut self, path: impl AsRef<Path>, place: Place, origin: &Origin) {
        let path = path.as_ref();
        if !self.view.entries.contains_key(path) && !self.shows(path) {
            self.set(path, place, origin);
        }
    }

    /// Makes a path work in the box as it was written.
    pub fn add_trail(&mut self, resolved: &Resolved, origin: &Origin) {
        for (link, target) in &resolved.links {
            if !is_kernels(link) && self.hider(link).is_none() {
                self.make(link, Place::Link(target.clone()), origin);
            }
        }
        let detours =
            resolved.detours.iter().map(|folder| Grant { value: folder.clone(), origin: origin.clone() });
        self.detours.extend(detours);
    }

    /// Shows a file or folder of the host's that nobody granted by name. Grants and hidden paths win.
    pub fn show(&mut self, resolved: &Resolved, place: Place, origin: &Origin) {
        let path = &resolved.path;
        if matches!(resolved.kind, Kind::Folder | Kind::File { .. })
            && path.parent().is_some()
            && !is_kernels(path)
            && self.hider(path).is_none()
        {
            self.make(path, place, origin);
            self.add_trail(resolved, origin);
        }
    }

    /// Turns what was asked for into the fewest entries that mean the same and can all be mounted.
    pub fn finish(&mut self) {
        self.mask();
        self.bridge();
        self.seal();
        self.prune();
        self.pin();
        let masks = self.view.entries.iter().filter(|(_, entry)| entry.place == Place::Hidden);
        let folders = masks.map(|(path, _)| path).filter(|path| self.disk.kind(path) == Kind::Folder);
        self.view.masked_folders = folders.cloned().collect();
        self.view.withheld.clone_from(&self.hidden);
    }

    /// A missing path gets no mask, which would need a mount point in the user's tree.
    pub fn mask(&mut self) {
        for Grant { value: path, origin } in self.hidden.clone() {
            self.view.entries.retain(|below, entry| !(below.starts_with(&path) && is_hosts(&entry.place)));
            if self.place(&path).is_some_and(is_hosts)
                && (self.purpose == Purpose::Foresee || self.disk.has(&path))
            {
                // The box's home, say, may lie below a hidden folder.
                let place = if self.view.leads_to_entry(&path) { Place::Sealed } else { Place::Hidden };
                self.set(path, place, &origin);
            }
        }
    }

    /// The way to an entry has to be open. A folder that the box could not enter anyway is replaced.
    fn bridge(&mut self) {
        let parents = self.view.entries.keys().filter_map(|path| path.parent());
        let barriers: Vec<PathBuf> =
            parents.filter_map(|parent| self.barrier(parent)).map(Path::to_owned).collect();
        for folder in barriers {
            self.set(folder, Place::Sealed, &built_in("leads to a grant"));
        }
    }

    /// A write beside a grant must fail, not vanish into scratch space. Tools expect to write the
    /// dot-folders of their home, though.
    fn seal(&mut self) {
        for Grant { value: folder, origin } in std::mem::take(&mut self.detours) {
            let is_ours =
                matches!(self.place(&folder), None | Some(Place::Scratch | Place::Kept(_) | Place::Sealed));
            if is_ours && !self.view.leads_to_entry(&folder) {
                self.make(folder, Place::Sealed, &origin);
            }
        }
        // A linked worktree's git folder is writable too, though no line grants it.
        let writable = self.view.entries.iter().filter(|(_, entry)| entry.place == Place::Write);
        let grants: Vec<PathBuf> = writable.map(|(path, _)| path).chain(&self.granted).cloned().collect();
        for grant in grants {
            let Some((root, Entry { place: Place::Scratch | Place::Kept(_), .. })) =
                enclosing(&self.view, &grant)
            else {
                continue;
            };
            let Some(first) = grant.iter().nth(root.iter().count()) else { continue };
            if !(root == self.view.home && first.as_bytes().starts_with(b".")) {
                self.make(root.join(first), Place::Sealed, &built_in("leads to a grant"));
            }
        }
    }

    /// Paths sort with parents first, so each entry is judged against those that stay.
    fn prune(&mut self) {
        let mut entries = std::mem::take(&mut self.view.entries).into_iter().peekable();
        while let Some((path, entry)) = entries.next() {
            let holds_entries = entries.peek().is_some_and(|(next, _)| next.starts_with(&path));
            let outer = self.place(&path);
            let needless = match (&entry.place, outer) {
                (Place::Link(_) | Place::File(_), _) if holds_entries => true,
                (Place::Hidden, Some(Place::Sealed)) => true,
                (Place::Link(_), Some(outer)) => is_hosts(outer),
                (Place::File(_), Some(outer)) => is_hosts(outer) && !self.disk.has(&path),
                // A mount point of its own would also make renames into it fail with EXDEV.
                (Place::Write | Place::Read | Place::System | Place::Hidden, Some(outer)) => {
                    entry.place == *outer
                }
                _ => false,
            };
            if !needless {
                self.view.entries.insert(path, entry);
            }
        }
    }

    /// A mount follows its folder when that is renamed, so `mv config x` would free `config/.env` for the
    /// next run. Everything between a writable folder and what is protected inside it has to stay put.
    fn pin(&mut self) {
        let view = &mut self.view;
        let asked = std::mem::take(&mut view.pins);
        let mut pins = Vec::new();
        for start in view.entries.keys().chain(&self.anchors).chain(&asked) {
            if let Some((root, Entry { place: Place::Write, .. })) = enclosing(view, start) {
                let between = start.ancestors().take_while(|step| *step != root);
                pins.extend(between.filter(|step| !view.entries.contains_key(*step)).map(Path::to_owned));
            }
        }
        view.pins.extend(pins);
    }
}
