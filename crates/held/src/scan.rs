//! Compares what a dead box left with the real folders, and lists the differences.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode};

use crate::change::Base;
use crate::copy::{COPIED, Copied, Original};
use crate::disk::{self, Meta, Time};
use crate::error::Doing;
use crate::holding::UPPER;
use crate::store::{CONTENT, LAYERS, List, Root, Setup, Store};
use crate::{Change, Error, How, Kind, LeftOut, Result, State, What, content, index, marks};

/// The longest real path, in bytes. That also bounds the depth.
pub(crate) const MAX_PATH: usize = 4000;
const MAX_CHANGES: usize = 1_000_000;
/// The most bytes in all paths and link targets of the list.
const MAX_TEXT: usize = 256 << 20;
/// The most paths that are named as left out.
const MAX_LEFT_OUT: usize = 100;

pub(crate) fn changes(store: &Store, setup: &Setup) -> Result<List> {
    let path = store.path(CONTENT);
    store.remove(CONTENT)?;
    fs::mkdir(&path, Mode::RWXU).doing("make", &path)?;
    let mut found = Found {
        list: List::default(),
        text: 0,
        content: disk::folder(&path).doing("open", &path)?,
        files: HashMap::new(),
        holes: content::MAX_HOLES,
    };
    for root in &setup.roots {
        let layer = Store(store.layer(root.layer));
        let copied = match root.how {
            How::Overlay => None,
            How::Copy => {
                Some(layer.read::<Copied>(COPIED)?.ok_or_else(|| layer.damaged(COPIED, "it is missing"))?)
            }
        };
        let others = root.spared.iter().map(|path| &path.0).chain(setup.roots.iter().map(|root| &root.path));
        let others = others.map(PathBuf::as_path).chain([store.state()]);
        let mut scan = Scan {
            found: &mut found,
            root,
            start: setup.start,
            layer: disk::folder(&layer.0).doing("open", &layer.0)?,
            spared: others.filter(|path| path.starts_with(&root.path) && *path != root.path).collect(),
            copied_at: copied.as_ref().map(|copied| copied.at),
            copied: copied.into_iter().flat_map(|all| all.files).map(|(path, was)| (path.0, was)).collect(),
            queue: Vec::new(),
        };
        scan.all(store)?;
    }
    marks::finish(&mut found.list.changes, &setup.runs_later);
    Ok(found.list)
}

struct Found {
    list: List,
    text: usize,
    content: OwnedFd,
    /// The digest of each held file that was read, by inode, and its name in `content/` if it is kept.
    files: HashMap<u64, (String, Option<u64>)>,
    holes: u64,
}

struct Scan<'a> {
    found: &'a mut Found,
    root: &'a Root,
    start: Time,
    layer: OwnedFd,
    spared: Vec<&'a Path>,
    /// Of a copy: when it was complete, and what it held, by path in the layer.
    copied_at: Option<Time>,
    copied: HashMap<PathBuf, Original>,
    queue: Vec<Folder>,
}

/// A path that is a folder on one side at least.
#[derive(Default)]
struct Folder {
    path: PathBuf,
    is_held: bool,
    is_real: bool,
    /// A real name that the held side lacks was deleted.
    is_whole: bool,
    /// The user may have put it here during the run, with old files in it.
    is_moved: bool,
    /// The user may have removed names from it during the run.
    is_busy: bool,
}

/// Both sides of a [`Folder`].
struct Sides {
    held: Option<OwnedFd>,
    real: Option<OwnedFd>,
}

impl Scan<'_> {
    fn all(&mut self, store: &Store) -> Result<()> {
        let root = &self.root.path;
        let held = Some(self.layer.try_clone().doing("read the changes to", root)?);
        let sides = Sides { held, real: disk::folder(disk::split(root).0).ok() };
        self.entry(&sides, root, &Folder::default()).doing("read the changes to", root)?;
        while let Some(folder) = self.queue.pop() {
            let (sides, names) = self.open(&folder).doing("read the changes to", &folder.path)?;
            for path in names.iter().map(|name| folder.path.join(name)) {
                self.entry(&sides, &path, &folder).doing("read the changes to", &path)?;
                if self.found.list.changes.len() > MAX_CHANGES || self.found.text > MAX_TEXT {
                    return Err(Error::TooMany(store.path(LAYERS)));
                }
            }
        }
        Ok(())
    }

    fn inside(&self, path: &Path) -> PathBuf {
        disk::joined(Path::new(UPPER), path.strip_prefix(&self.root.path).unwrap_or(path))
    }

    fn open(&self, folder: &Folder) -> io::Result<(Sides, BTreeSet<OsString>)> {
        let held =
            folder.is_held.then(|| disk::folder_at(&self.layer, &self.inside(&folder.path))).transpose()?;
        let real = folder.is_real.then(|| disk::folder(&folder.path).ok()).flatten();
        let mut names = BTreeSet::from_iter(held.as_ref().map(disk::names).transpose()?.unwrap_or_default());
        // What cannot be listed is not deleted.
        names.extend(
            real.iter().filter(|_| folder.is_whole).flat_map(|real| disk::names(real).unwrap_or_default()),
        );
        Ok((Sides { held, real }, names))
    }

    fn entry(&mut self, sides: &Sides, path: &Path, above: &Folder) -> io::Result<()> {
        if self.spared.contains(&path) {
            return Ok(());
        }
        if path.as_os_str().len() > MAX_PATH {
            self.leave_out(path, "its path is too long");
            return Ok(());
        }
        let inside = self.inside(path);
        let look = |folder: &Option<OwnedFd>, path| match folder {
            Some(folder) => Meta::at(folder, disk::split(path).1),
            None => Ok(None),
        };
        let is_overlay = self.root.how == How::Overlay;
        let mut held = look(&sides.held, &inside)?.filter(|held| !(is_overlay && held.is_whiteout));
        if held.take_if(|held| held.is(What::Special)).is_some() {
            self.leave_out(path, "it is a socket or a device");
        }
        let original = self.copied.get(&inside).copied();
        let is_untouched = self.copied_at.is_some_and(|at| is_untouched(held.as_ref(), original, at));
        let is_folder = |meta: &Option<Meta>| meta.as_ref().is_some_and(|meta| meta.is(What::Folder));
        if is_untouched && !is_folder(&held) {
            return Ok(());
        }
        let Ok(real) = look(&sides.real, path) else {
            self.leave_out(path, "the real folder is closed to you");
            return Ok(());
        };

        let mut folder = Folder {
            path: path.to_owned(),
            is_held: is_folder(&held),
            is_real: is_folder(&real),
            is_whole: !is_overlay || above.is_whole || !is_folder(&held),
            is_moved: above.is_moved || real.as_ref().is_some_and(|real| self.is_changed(real)),
            is_busy: real.as_ref().is_some_and(|real| real.changed.since(self.start)),
        };
        // Whether the program saw something here, that the real folder has lost since.
        let mut is_lost = real.is_none() && original.is_some();
        if let (Some(meta), Some(parent)) = (&held, &sides.held) {
            let name = disk::split(&inside).1;
            let opened = match meta.node.what {
                What::Folder => Some(open_up(parent, name, meta)?),
                What::File if real.is_none() && above.is_busy => Some(disk::own_file(parent, name)?.into()),
                _ => None,
            };
            if let Some(opened) = opened.filter(|_| is_overlay) {
                folder.is_whole |=
                    attribute(&opened, "user.overlay.opaque").is_some_and(|value| value == b"y");
                is_lost =
                    real.is_none() && above.is_busy && attribute(&opened, "user.overlay.origin").is_some();
                folder.is_busy |= is_lost;
            }
        }
        let was_unseen = !is_overlay && original.is_none() && !(folder.is_held && folder.is_real);
        let stale = is_lost || (real.is_some() && (folder.is_moved || was_unseen));
        let must_stay =
            folder.is_real && !folder.is_held && self.spared.iter().any(|it| it.starts_with(path));
        if folder.is_held || folder.is_real {
            self.queue.push(folder);
        }
        if must_stay {
            self.leave_out(path, "the folder holds something that the box could not change");
        } else if !is_untouched {
            self.compare(sides, path, disk::split(&inside).1, (real, held), stale)?;
        }
        Ok(())
    }

    /// Whether the user changed something real during the run. Names that come and go do not change a folder.
    fn is_changed(&self, real: &Meta) -> bool {
        let is_new = real.born.is_some_and(|born| born.since(self.start));
        real.changed.since(self.start) && (!real.is(What::Folder) || is_new || real.changed != real.modified)
    }

    fn compare(
        &mut self,
        sides: &Sides,
        path: &Path,
        held_name: &OsStr,
        (real, held): (Option<Meta>, Option<Meta>),
        stale: bool,
    ) -> io::Result<()> {
        let mut base =
            Base { stale, seen: real.as_ref().map(|real| (real.inode, real.changed)), ..Base::default() };
        let is_file = |meta: &&Meta| meta.is(What::File);
        let old_file = sides.real.as_ref().filter(|_| real.iter().any(|real| is_file(&real)));
        let old_file = old_file.and_then(|folder| disk::file(folder, disk::split(path).1).ok());
        base.digest = old_file.as_ref().and_then(|file| content::digest(file, &mut self.found.holes).ok());
        let new_file = sides.held.as_ref().zip(held.as_ref().filter(is_file));
        let digest = match (new_file, held.as_ref().and_then(|held| held.node.target.as_ref())) {
            (Some((folder, meta)), _) => Some(self.found.digest(folder, held_name, meta)?),
            (None, target) => target.map(|target| content::sha256(target.as_os_str().as_bytes())),
        };
        if let Some(file) = old_file.filter(|_| index::is_index(path)) {
            base.staged = index::staged(&file);
            let at_start = self.root.staged.as_ref().filter(|_| path == self.root.path.join(".git/index"));
            base.stale &= at_start.is_none() || at_start != base.staged.as_ref();
            let new =
                new_file.and_then(|(folder, _)| index::staged(&disk::own_file(folder, held_name).ok()?));
            if new.is_some() && (new == base.staged || new.as_ref() == at_start) {
                return Ok(());
            }
        }
        let (old, new) = (real.map(|real| real.node), held.as_ref().map(|held| held.node.clone()));
        let kind = match (&old, &new) {
            (None, None) => return Ok(()),
            (None, Some(_)) => Kind::Added,
            (Some(_), None) => Kind::Deleted,
            (Some(old), Some(new)) if old.what != new.what || old.target != new.target => Kind::Modified,
            (Some(old), Some(_)) if old.what == What::File && base.digest != digest => Kind::Modified,
            (Some(old), Some(new)) if old.mode != new.mode => Kind::Mode,
            (Some(_), Some(_)) => return Ok(()),
        };
        let object = new_file.map(|(folder, meta)| self.found.keep(folder, held_name, meta)).transpose()?;
        let targets = old.iter().chain(&new).filter_map(|node| node.target.as_deref());
        self.found.text += targets.chain([path]).map(|text| text.as_os_str().len()).sum::<usize>();
        let time = new_file.map(|(_, meta)| meta.modified);
        let (path, state) = (path.to_owned(), State::Held);
        let (runs_later, git, implied) = (None, None, false);
        let change =
            Change { path, kind, old, new, digest, runs_later, git, implied, state, base, object, time };
        self.found.list.changes.push(change);
        Ok(())
    }

    fn leave_out(&mut self, path: &Path, reason: &str) {
        let list = &mut self.found.list;
        if list.left_out.len() < MAX_LEFT_OUT {
            list.left_out.push(LeftOut { path: path.to_owned(), reason: reason.to_owned() });
        } else {
            list.more_left_out += 1;
        }
    }
}

impl Found {
    fn digest(&mut self, folder: &OwnedFd, name: &OsStr, meta: &Meta) -> io::Result<String> {
        if let Some((digest, _)) = self.files.get(&meta.inode) {
            return Ok(digest.clone());
        }
        let digest = content::digest(&disk::own_file(folder, name)?, &mut self.holes)?;
        self.files.insert(meta.inode, (digest.clone(), None));
        Ok(digest)
    }

    /// Links a file into `content/`. The layer stays whole, so a scan that is killed can start again.
    fn keep(&mut self, folder: &OwnedFd, name: &OsStr, meta: &Meta) -> io::Result<u64> {
        let (_, kept) = self.files.entry(meta.inode).or_default();
        if let Some(number) = kept {
            return Ok(*number);
        }
        let number = self.list.changes.len() as u64;
        let object = OsString::from(number.to_string());
        if fs::linkat(folder, name, &self.content, &object, AtFlags::empty()).is_err() {
            content::copy(&disk::own_file(folder, name)?, &disk::create(&self.content, &object)?)?;
        }
        Ok(*kept.insert(number))
    }
}

/// Whether the program left this name of a copy as it was. It cannot set a change time.
fn is_untouched(held: Option<&Meta>, original: Option<Original>, copied_at: Time) -> bool {
    match (held, original) {
        (None, None) => true,
        (Some(held), Some(Original(What::Folder, _, mode))) => {
            held.is(What::Folder) && held.node.mode == mode
        }
        (Some(held), Some(Original(_, inode, _))) => held.inode == inode && !held.changed.since(copied_at),
        _ => false,
    }
}

/// Opens a held folder for reading, whatever mode the program gave it.
fn open_up(parent: &OwnedFd, name: &OsStr, meta: &Meta) -> io::Result<OwnedFd> {
    let folder = disk::folder_at(parent, Path::new(name))?;
    if meta.node.mode & 0o500 != 0o500 && !rustix::process::geteuid().is_root() {
        disk::set_mode(&folder, meta.node.mode | 0o500)?;
    }
    disk::readable(folder)
}

fn attribute(file: impl AsFd, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    let length = fs::fgetxattr(file, name, &mut value).ok()?;
    value.get(..length).map(<[u8]>::to_vec)
}
