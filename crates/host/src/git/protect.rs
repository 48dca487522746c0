//! Works out what the host's git would run or read for a repository, and how to keep the box from changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Uid};
use stockade_policy::{Caller, Entry, Origin, Place, View};

use super::config::{self, Setting};
use super::folder::{Content, Folder, read_path};
use super::include::{Included, expand};
use super::rules::{CONFIGS, WATCHED};
use super::tree::{Role, Visitor, Walk};
use super::{Fault, Repository, common_folder, find, is_writable, needs_guard, path_of};
use crate::Purpose;

/// The most paths that one repository may have guarded, pinned or watched.
const MAX_PATHS: usize = 8192;
/// How far down a hooks folder links are looked for: hook managers keep theirs in `pre-commit.d`.
const MAX_HOOK_DEPTH: usize = 1;

/// What must stay true of a path that no mount can hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Expected {
    /// Git would read it, as the text says, if it appeared.
    Missing(&'static str),
    /// It is missing, and on the way to such a path.
    NoLink,
    /// It is on the way to something that git reads.
    Link(PathBuf),
}

/// All paths are canonical.
#[derive(Default)]
pub(super) struct Findings {
    guarded: BTreeMap<PathBuf, &'static str>,
    pins: BTreeSet<PathBuf>,
    /// Git folders that have no hooks folder.
    without_hooks: Vec<PathBuf>,
    pub expected: BTreeMap<PathBuf, Expected>,
    pub git_folders: BTreeMap<PathBuf, Role>,
}

/// Adds the read-only entries and the pins to `view`. Tells whether anything is left to watch.
pub(super) fn apply(
    repository: &Repository,
    view: &mut View,
    named: &[PathBuf],
    purpose: Purpose,
) -> Result<bool, Fault> {
    let mut found = examine(repository, view, named)?;
    for git in &found.without_hooks {
        // If the folder cannot be made, the guard sees to it that none appears.
        if purpose != Purpose::Run || make_hooks(git).is_ok() {
            found.guarded.insert(git.join("hooks"), "git hooks");
        }
    }
    // Git replaces a config file by renaming, which a mount point would refuse.
    for git in found.git_folders.keys() {
        for file in CONFIGS.map(|name| git.join(name)) {
            if is_writable(view, git) && named.contains(&file) && is_writable(view, &file) {
                view.entries.remove(&file);
            }
        }
    }
    // A folder sorts before its contents, which then need no entry of their own.
    for (path, what) in found.guarded {
        if is_writable(view, &path) {
            view.entries.insert(path, Entry { place: Place::Guarded, origin: Origin::BuiltIn(what.into()) });
        }
    }
    found.pins.retain(|pin| is_writable(view, pin) && !view.entries.contains_key(pin));
    view.pins.append(&mut found.pins);
    let is_granted = repository.git.is_some() && !repository.is_outer;
    Ok(is_granted || !found.expected.is_empty() || found.git_folders.keys().any(|git| is_writable(view, git)))
}

/// What `view` leaves writable, though the box may not change it freely.
pub(super) fn held(
    repository: &Repository,
    view: &View,
    named: &[PathBuf],
) -> Result<Vec<(PathBuf, &'static str)>, Fault> {
    let found = examine(repository, view, named)?;
    let settings =
        found.git_folders.keys().flat_map(|git| WATCHED.map(|name| (git.join(name), "git config")));
    let expected = found.expected.into_iter().filter_map(|(path, expected)| match expected {
        Expected::Missing(what) => Some((path, what)),
        Expected::Link(_) => Some((path, "a link that git follows")),
        Expected::NoLink => None,
    });
    let held = found.guarded.into_iter().chain(settings).chain(expected);
    Ok(held.filter(|(path, _)| needs_guard(view, named, path)).collect())
}

fn make_hooks(git: &Path) -> io::Result<()> {
    let git = Folder::open(git)?;
    fs::mkdirat(git.fd(), "hooks", Mode::from_raw_mode(0o777))?;
    let owner = fs::fstat(git.fd())?;
    let (uid, gid) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
    // Only root may give it away, and only root needs to.
    let _ = fs::chownat(git.fd(), "hooks", Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW);
    Ok(())
}

/// Looks, and changes nothing.
pub(super) fn examine(repository: &Repository, view: &View, named: &[PathBuf]) -> Result<Findings, Fault> {
    let mut examiner = Examiner {
        view,
        named,
        home: &repository.home,
        user: Included::default(),
        worktree: None,
        pending: vec![repository.clone()],
        seen: BTreeMap::new(),
        found: Findings::default(),
        fault: None,
    };
    for file in &repository.user_files {
        examiner.user.read(file, &repository.home, &|_, _| true);
    }
    for file in std::mem::take(&mut examiner.user.files) {
        examiner.guard(&file, "git config");
    }
    // A relative one has a meaning only in a repository.
    let hooks = hooks_paths(&examiner.user.settings, Path::new(""), &repository.home);
    for path in hooks.iter().filter(|path| path.is_absolute()) {
        examiner.hooks(path);
    }
    while let Some(repository) = examiner.pending.pop().filter(|_| examiner.fault.is_none()) {
        examiner.repository(repository);
    }
    examiner.fault.map_or(Ok(examiner.found), Err)
}

/// Every value counts, not just the last: the program may take settings away.
fn hooks_paths(settings: &[Setting], base: &Path, home: &Path) -> BTreeSet<PathBuf> {
    let values = settings.iter().filter_map(|setting| setting.value_of("core.hookspath"));
    values.filter(|value| !value.is_empty()).map(|value| expand(value, base, home)).collect()
}

#[derive(Clone, PartialEq)]
enum Seen {
    Folder,
    Link(PathBuf),
    Other,
    Missing,
}

struct Examiner<'a> {
    view: &'a View,
    named: &'a [PathBuf],
    home: &'a Path,
    user: Included,
    /// The worktree of the repository that is being walked.
    worktree: Option<PathBuf>,
    /// Submodules that are still to be examined.
    pending: Vec<Repository>,
    seen: BTreeMap<PathBuf, Seen>,
    found: Findings,
    fault: Option<Fault>,
}

impl Examiner<'_> {
    fn repository(&mut self, repository: Repository) {
        if let Some(worktree) = &repository.worktree {
            self.hold(&worktree.join(".git"), "the .git file");
            self.submodules(worktree);
        }
        let git = repository.git.and_then(|path| self.hold(&path, "the git folder"));
        let Some(git) = git.and_then(|path| self.open(&path)) else { return };
        self.worktree = repository.worktree;
        let common = common_folder(&git).and_then(|path| self.hold(&path, "the git folder"));
        for folder in common.and_then(|path| self.open(&path)).into_iter().chain([git]) {
            if !self.found.git_folders.contains_key(&folder.path) {
                Walk::new(self).from(&folder, Role::Main);
            }
        }
    }

    /// `git status` enters each submodule, also one that keeps its git folder to itself.
    fn submodules(&mut self, worktree: &Path) {
        let bytes = read_path(&worktree.join(".gitmodules"), config::MAX_BYTES).unwrap_or_default();
        for setting in config::parse(&bytes).unwrap_or_default() {
            let ((b"submodule", Some(_), b"path"), Some(path)) = (setting.parts(), &setting.value) else {
                continue;
            };
            let is_below = path_of(path).components().all(|part| matches!(part, Component::Normal(_)));
            let path = worktree.join(path_of(path));
            if is_below && !self.seen.contains_key(&path.join(".git")) && Folder::open(&path).is_ok() {
                self.look(&path.join(".git"));
                self.pending.extend(find(&path, &Caller::default()));
            }
        }
    }

    fn open(&mut self, path: &Path) -> Option<Folder> {
        Folder::open(path).map_err(|error| self.fault(path, error)).ok()
    }

    /// The settings of `git`, with all that they include under any condition: the program can change branch.
    fn settings(&mut self, git: &Folder) -> Vec<Setting> {
        let mut included = Included::default();
        for name in CONFIGS {
            let path = git.path.join(name);
            let parsed = match git.read(name, config::MAX_BYTES) {
                Ok(Content::Missing) => Ok(Vec::new()),
                Ok(Content::File(bytes, _)) => config::parse(&bytes).ok_or("not valid git config"),
                _ if matches!(self.look(&path), Seen::Link(_)) => {
                    included.read(&path, self.home, &|_, _| true);
                    continue;
                }
                Ok(Content::Unfit(what)) => Err(what),
                Err(_) => Err("not readable"),
            };
            match parsed {
                Ok(settings) => included.add(settings, &path, self.home, &|_, _| true),
                Err(what) if needs_guard(self.view, self.named, &path) => {
                    self.fault.get_or_insert(Fault::Config { path, what });
                }
                Err(_) => {}
            }
        }
        for file in included.files {
            self.guard(&file, "git config");
        }
        included.settings
    }

    /// Guards a hooks folder, and what the links in it lead to.
    fn hooks(&mut self, path: &Path) {
        if let Some(folder) = self.guard(path, "git hooks").and_then(|path| Folder::open(&path).ok()) {
            self.hook_links(&folder, 0).unwrap_or_else(|error| self.fault(&folder.path, error));
        }
    }

    fn hook_links(&mut self, folder: &Folder, depth: usize) -> io::Result<()> {
        for (name, kind) in folder.list()? {
            if kind == FileType::Symlink
                && let Some(target) = folder.link(&name)?
            {
                self.guard(&folder.path.join(target), "a git hook");
            } else if kind == FileType::Directory
                && depth < MAX_HOOK_DEPTH
                && let Ok(Some(child)) = folder.child(&name)
            {
                self.hook_links(&child, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Makes `path` read-only. Gives its canonical form, if it is a folder.
    fn guard(&mut self, path: &Path, what: &'static str) -> Option<PathBuf> {
        let folder = self.hold(path, what)?;
        if needs_guard(self.view, self.named, &folder) {
            self.found.guarded.insert(folder.clone(), what);
        }
        Some(folder)
    }

    /// Sees to it that `path` keeps leading where it does now, and that a file there stays as it is.
    /// Gives its canonical form, if it is a folder.
    fn hold(&mut self, path: &Path, what: &'static str) -> Option<PathBuf> {
        let mut steps = Vec::new();
        // A loop of links has no end; holding each of them keeps it that way.
        let end = stockade_policy::resolve(path, true, |step| {
            let seen = self.look(step);
            steps.push((step.to_owned(), seen.clone()));
            Ok(if let Seen::Link(target) = seen { Some(target) } else { None })
        })
        .ok();
        let mut beyond_file = None::<PathBuf>;
        let is_lifted = end.as_ref().is_some_and(|end| self.named.contains(end));
        for (step, seen) in steps.into_iter().filter(|_| !is_lifted) {
            if !needs_guard(self.view, self.named, &step)
                || beyond_file.as_ref().is_some_and(|file| step.starts_with(file))
            {
                continue;
            }
            match seen {
                Seen::Folder => _ = self.found.pins.insert(step),
                Seen::Other => _ = self.found.guarded.insert(beyond_file.insert(step).clone(), what),
                Seen::Link(target) => _ = self.found.expected.insert(step, Expected::Link(target)),
                Seen::Missing if Some(&step) == end.as_ref() => {
                    self.found.expected.insert(step, Expected::Missing(what));
                }
                Seen::Missing => _ = self.found.expected.entry(step).or_insert(Expected::NoLink),
            }
        }
        end.filter(|end| self.look(end) == Seen::Folder)
    }

    /// What is at `path`, whose parent is canonical.
    fn look(&mut self, path: &Path) -> Seen {
        if let Some(seen) = self.seen.get(path) {
            return seen.clone();
        }
        if self.seen.len() >= MAX_PATHS {
            let source = io::Error::other(format!("it has more than {MAX_PATHS} paths to guard"));
            self.fault.get_or_insert(Fault::at(path)(source));
            return Seen::Missing;
        }
        let seen = path.symlink_metadata().and_then(|found| match found.file_type() {
            kind if kind.is_symlink() => path.read_link().map(Seen::Link),
            kind => Ok(if kind.is_dir() { Seen::Folder } else { Seen::Other }),
        });
        let seen = seen.unwrap_or_else(|error| {
            if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
                self.fault(path, error);
            }
            Seen::Missing
        });
        self.seen.insert(path.to_owned(), seen.clone());
        seen
    }
}

impl Visitor for Examiner<'_> {
    fn git_folder(&mut self, git: &Folder, role: Role) {
        if self.fault.is_some() || self.found.git_folders.insert(git.path.clone(), role).is_some() {
            return;
        }
        let settings = self.settings(git);
        let hooks = git.path.join("hooks");
        match self.look(&hooks) {
            // Git reads these only once `commondir` is gone, and the guard lets none appear.
            Seen::Missing if role == Role::Worktree => {}
            Seen::Missing if needs_guard(self.view, self.named, &hooks) => {
                self.hold(&git.path, "the git folder");
                self.found.without_hooks.push(git.path.clone());
            }
            _ => self.hooks(&hooks),
        }
        let worktree = match role {
            Role::Submodule => {
                config::last(&settings, "core.worktree").map(|path| git.path.join(path_of(path)))
            }
            _ => self.worktree.clone(),
        };
        if let Some(dot_git) = worktree.as_ref().map(|path| path.join(".git"))
            && role == Role::Submodule
            && dot_git.is_file()
        {
            self.hold(&dot_git, "the .git file");
        }
        if role == Role::Main {
            for path in ["objects", "refs"].map(|name| git.path.join(name)) {
                if self.look(&path) == Seen::Folder {
                    self.found.pins.insert(path);
                }
            }
        }
        let user = if role == Role::Worktree { &[][..] } else { &self.user.settings };
        let base = worktree.as_ref().unwrap_or(&git.path);
        let mut paths = hooks_paths(user, base, self.home);
        paths.append(&mut hooks_paths(&settings, base, self.home));
        for path in paths {
            self.hooks(&path);
        }
    }

    fn link(&mut self, parent: &Folder, name: &OsStr) {
        self.guard(&parent.path.join(name), "a git folder behind a link");
    }

    /// What the box cannot write needs no guard.
    fn fault(&mut self, path: &Path, error: io::Error) {
        if is_writable(self.view, path) {
            self.fault.get_or_insert(Fault::at(path)(error));
        }
    }
}
