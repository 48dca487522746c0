//! Looks at the host's files, each path once, and resolves paths without trusting a box's links.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, FileType};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use stockade_policy::{Caller, Files};

use crate::Error;
use crate::ledger::{History, Stamp};

/// The most names taken from one folder.
pub(crate) const MAX_NAMES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Missing,
    Folder,
    File { executable: bool },
    Link(PathBuf),
    Socket,
    Pipe,
    CharacterDevice(u64),
    BlockDevice,
}

/// Where a path leads, and what it passes on the way.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub path: PathBuf,
    pub kind: Kind,
    /// Each link that was followed, with its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Folders that were entered and then left by `..`.
    pub detours: Vec<PathBuf>,
}

impl Resolved {
    /// What must stay in place, besides the folders above it, for the path to lead here again.
    pub fn trail(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().map(|(link, _)| link).chain(&self.detours)
    }
}

#[derive(Clone)]
struct Seen {
    kind: Kind,
    changed: Stamp,
    mode: u32,
}

pub(crate) struct Disk {
    state: PathBuf,
    seen: RefCell<HashMap<OsString, Seen>>,
    histories: RefCell<HashMap<OsString, History>>,
}

/// Refuses a path that leads through a link which a boxed program may have made, out of the folder that the
/// program could write. For any path that the supervisor is about to open.
pub fn check_links(path: &Path, caller: &Caller) -> Result<(), Error> {
    Disk::new(caller).resolve_trusted(&caller.cwd.join(path)).map(drop)
}

impl Disk {
    pub fn new(caller: &Caller) -> Disk {
        let seen = RefCell::new(HashMap::with_capacity(128));
        Disk { state: caller.state_dir(), seen, histories: RefCell::default() }
    }

    fn look(&self, path: &Path) -> io::Result<Seen> {
        if let Some(known) = self.seen.borrow().get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let found = match fs::symlink_metadata(path) {
            Ok(metadata) => {
                let kind = match metadata.file_type() {
                    kind if kind.is_dir() => Kind::Folder,
                    kind if kind.is_file() => Kind::File { executable: metadata.mode() & 0o111 != 0 },
                    kind if kind.is_symlink() => Kind::Link(fs::read_link(path)?),
                    kind if kind.is_socket() => Kind::Socket,
                    kind if kind.is_fifo() => Kind::Pipe,
                    kind if kind.is_char_device() => Kind::CharacterDevice(metadata.rdev()),
                    _ => Kind::BlockDevice,
                };
                Seen { kind, changed: Stamp::of(&metadata), mode: metadata.mode() }
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Seen { kind: Kind::Missing, changed: Stamp::MIN, mode: 0 }
            }
            Err(error) => return Err(error),
        };
        self.seen.borrow_mut().insert(path.as_os_str().to_owned(), found.clone());
        Ok(found)
    }

    /// What is at `path` itself. A path that the caller cannot reach counts as missing.
    pub fn kind(&self, path: &Path) -> Kind {
        self.look(path).map_or(Kind::Missing, |seen| seen.kind)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.kind(path) != Kind::Missing
    }

    /// Whether this is a folder that only its owner and group may enter.
    pub fn is_private(&self, path: &Path) -> bool {
        self.look(path).is_ok_and(|seen| seen.kind == Kind::Folder && seen.mode & 0o001 == 0)
    }

    pub fn make_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        use std::os::unix::fs::DirBuilderExt;
        fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
        let mut seen = self.seen.borrow_mut();
        for folder in path.ancestors() {
            seen.remove(folder.as_os_str());
        }
        Ok(())
    }

    /// Follows every link, whoever made it. Only for paths that give no access.
    pub fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        let (mut links, mut detours) = (Vec::new(), Vec::new());
        let mut last_folder: Option<PathBuf> = None;
        let path = stockade_policy::resolve(path, true, |step| {
            detours.extend(last_folder.take().filter(|folder| !step.starts_with(folder)));
            match self.look(step)?.kind {
                Kind::Link(target) => {
                    links.push((step.to_owned(), target.clone()));
                    return Ok(Some(target));
                }
                Kind::Folder => last_folder = Some(step.to_owned()),
                _ => {}
            }
            Ok(None)
        })?;
        detours.extend(last_folder.filter(|folder| !path.starts_with(folder)));
        Ok(Resolved { kind: self.look(&path)?.kind, path, links, detours })
    }

    /// Resolves a path that gives access.
    pub fn resolve_trusted(&self, path: &Path) -> Result<Resolved, Error> {
        let resolved = self
            .resolve(path)
            .map_err(|cause| Error::path(path, cause, "check the links and permissions along this path"))?;
        self.check(&resolved)?;
        Ok(resolved)
    }

    /// Resolves a path that nobody asked for by name, and so is skipped when it is missing or in doubt.
    pub fn find(&self, path: &Path) -> Option<Resolved> {
        path.is_absolute()
            .then(|| self.resolve_trusted(path).ok())?
            .filter(|found| found.kind != Kind::Missing)
    }

    /// The end of the whole path counts, not the link's own target, which could be a link of the user's.
    pub fn check(&self, resolved: &Resolved) -> Result<(), Error> {
        for (link, _) in &resolved.links {
            let mut left = link.ancestors().skip(1).take_while(|folder| !resolved.path.starts_with(folder));
            if let Some(folder) = left.find(|folder| self.changed_under(link, folder)) {
                let (link, target) = (link.clone(), resolved.path.clone());
                return Err(Error::BoxLink { link, target, folder: folder.to_owned() });
            }
        }
        Ok(())
    }

    /// Whether a boxed program may have made or changed this file or link.
    pub fn made_in_a_box(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| self.changed_under(path, folder))
    }

    fn changed_under(&self, path: &Path, folder: &Path) -> bool {
        // No box can write `/` itself.
        if folder.parent().is_none() {
            return false;
        }
        let mut histories = self.histories.borrow_mut();
        let history = histories
            .entry(folder.as_os_str().to_owned())
            .or_insert_with(|| History::read(&self.state, folder));
        self.look(path).map_or(true, |seen| history.covers(seen.changed))
    }
}

/// The host's files as they are, for the policy's checks of risk.
pub struct HostFiles;

impl Files for HostFiles {
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        path.read_link().ok()
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }
}

/// The names in a folder; none if it cannot be read.
pub(crate) fn names(folder: &Path) -> impl Iterator<Item = (OsString, FileType)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().take(MAX_NAMES).flatten();
    entries.filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)))
}

/// The first bytes of a file. It never waits, should a pipe have taken the file's place.
pub(crate) fn head(path: &Path, limit: usize) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut bytes = vec![0; limit];
    let length = file.read(&mut bytes).ok()?;
    bytes.truncate(length);
    Some(bytes)
}
