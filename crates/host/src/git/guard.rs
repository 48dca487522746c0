//! Watches what no mount can protect, and undoes the changes that the host's git would act on.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use stockade_policy::{View, shell_word};

use super::folder::{Content, Folder};
use super::protect::{Expected, examine};
use super::rules::{CONFIGS, State, WATCHED};
use super::sweep::{Links, sweep, top_links};
use super::tree::{Role, Visitor, Walk, is_git_folder};
use super::undo::Undo;
use super::{Fault, Repository, config, is_writable, needs_guard};
use crate::{Error, Undone};

/// The most bytes of config files that are held, to be put back.
const MAX_HELD_BYTES: usize = 32 << 20;
/// The most that one check reports. It undoes the rest all the same.
const MAX_REPORTED: usize = 64;

/// The fix for an undone change to `key`, or to a whole file.
fn outside(key: Option<&str>) -> String {
    let to = key.map(|key| format!(" to {key}")).unwrap_or_default();
    format!("the change{to} was undone: make it outside the box, between runs")
}

pub(crate) struct Guard {
    /// The outermost git folders.
    tops: Vec<Folder>,
    /// Worktrees that the box can write.
    worktrees: Vec<Folder>,
    /// Folders that exist at the start, each with the paths below it that must stay as they are.
    anchors: Vec<(Folder, Vec<(PathBuf, Expected)>)>,
    /// The git folders that exist at the start. They are visited by path, so no change hides one from the walk.
    known: Vec<(PathBuf, Role)>,
    /// The links in those folders at the start.
    own_links: Links,
    checker: Checker,
}

struct Checker {
    view: View,
    named: Vec<PathBuf>,
    /// Links that were there at the start, and are kept as they are.
    links: BTreeSet<PathBuf>,
    known: BTreeMap<PathBuf, State>,
    /// Git folders that appeared during the run: those met in this check, and those from the one before.
    new: BTreeMap<PathBuf, State>,
    earlier: BTreeMap<PathBuf, State>,
    held_bytes: usize,
    undo: Undo,
    undone: Vec<Undone>,
}

impl Guard {
    /// Takes the repositories as they are now to be the user's own. Rejected files are saved below `keep`.
    pub(crate) fn new(
        repositories: &[Repository],
        view: &View,
        named: &[PathBuf],
        keep: &Path,
    ) -> Result<Guard, Error> {
        let (mut expected, mut git_folders) = (BTreeMap::new(), BTreeMap::new());
        for repository in repositories {
            let mut found = examine(repository, view, named)?;
            expected.append(&mut found.expected);
            found.git_folders.retain(|path, _| !repository.is_outer || is_writable(view, path));
            for (path, role) in found.git_folders {
                // A submodule is `Main` when it is examined by itself.
                let known = git_folders.entry(path).or_insert(role);
                *known = if *known == Role::Main { role } else { *known };
            }
        }
        git_folders.retain(|path, _| is_writable(view, path) || view.leads_to_entry(path));
        let open = |path: &Path| Folder::open(path).map(Folder::mending).map_err(Fault::at(path));

        let (mut tops, mut known) = (Vec::<Folder>::new(), BTreeMap::new());
        let mut own_links = Links::new();
        for (path, &role) in &git_folders {
            if !tops.last().is_some_and(|top| path.starts_with(&top.path)) {
                tops.push(open(path)?);
            }
            let git = Folder::open(path).map_err(Fault::at(path))?;
            known.insert(path.clone(), State::at_start(&git, role).map_err(Fault::at(path))?);
            own_links.append(&mut top_links(&git).map_err(Fault::at(path))?);
        }
        let mut below = BTreeMap::<&Path, Vec<_>>::new();
        for (path, expectation) in &expected {
            let anchor = path.ancestors().find(|above| !expected.contains_key(*above) && above.is_dir());
            below.entry(anchor.unwrap_or(path)).or_default().push((path.clone(), expectation.clone()));
        }
        let worktrees = repositories.iter().filter_map(|repository| repository.worktree.as_deref());
        let worktrees: BTreeSet<_> =
            worktrees.filter(|path| needs_guard(view, named, &path.join("HEAD"))).collect();
        let is_link = |(path, expectation): (&PathBuf, &Expected)| {
            matches!(expectation, Expected::Link(_)).then(|| path.clone())
        };
        Ok(Guard {
            tops,
            worktrees: worktrees.into_iter().map(open).collect::<Result<_, _>>()?,
            anchors: below
                .into_iter()
                .map(|(at, paths)| Ok((open(at)?, paths)))
                .collect::<Result<_, Fault>>()?,
            known: git_folders.into_iter().collect(),
            own_links,
            checker: Checker {
                view: view.clone(),
                named: named.to_vec(),
                links: expected.iter().filter_map(is_link).collect(),
                known,
                new: BTreeMap::new(),
                earlier: BTreeMap::new(),
                held_bytes: 0,
                undo: Undo::new(keep),
                undone: Vec::new(),
            },
        })
    }

    /// Folders in which a change should bring on a check at once.
    pub(crate) fn folders(&self) -> Vec<BorrowedFd<'_>> {
        self.tops.iter().map(Folder::fd).collect()
    }

    /// Undoes what may not stay, and tells what that was.
    pub(crate) fn check(&mut self) -> Vec<Undone> {
        let checker = &mut self.checker;
        checker.earlier = std::mem::take(&mut checker.new);
        checker.held_bytes =
            checker.known.values().chain(checker.earlier.values()).map(State::held_bytes).sum();
        for (anchor, paths) in &self.anchors {
            for (path, expected) in paths {
                let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { continue };
                let result = anchor.at(parent, |parent| checker.expect(parent, name, expected));
                result.unwrap_or_else(|error| checker.fault(path, error));
            }
        }
        for top in &self.tops {
            for (path, role) in self.known.iter().filter(|(path, _)| path.starts_with(&top.path)) {
                let result = top.at(path, |git| {
                    Walk::new(checker).from(git, *role);
                    Ok(())
                });
                result.unwrap_or_else(|error| checker.fault(path, error));
            }
        }
        for worktree in &self.worktrees {
            checker.not_bare(worktree).unwrap_or_else(|error| checker.fault(&worktree.path, error));
        }
        std::mem::take(&mut checker.undone)
    }

    /// Removes links that git would write through. That costs too much for each check, so it is done once, after
    /// the last.
    pub(crate) fn finish(&mut self) -> Vec<Undone> {
        let checker = &mut self.checker;
        let paths: Vec<_> = checker.known.keys().chain(checker.new.keys()).cloned().collect();
        for top in &self.tops {
            for path in paths.iter().filter(|path| path.starts_with(&top.path)) {
                let mut remove = |parent: &Folder, name: &OsStr| {
                    checker.remove(parent, name, "git would write through this link")
                };
                let result = top.at(path, |git| sweep(git, &self.own_links, &mut remove));
                result.unwrap_or_else(|error| checker.fault(path, error));
            }
        }
        std::mem::take(&mut checker.undone)
    }
}

impl Checker {
    fn expect(&mut self, parent: &Folder, name: &OsStr, expected: &Expected) -> io::Result<()> {
        match expected {
            Expected::Missing(what) if parent.kind(name)?.is_some() => {
                self.remove(parent, name, &format!("git would take it for {what}"));
            }
            Expected::NoLink if parent.link(name)?.is_some() => self.link(parent, name),
            Expected::Link(target) if parent.link(name)?.as_ref() != Some(target) => {
                let result = self.undo.relink(parent, name, target);
                let path = parent.path.join(name);
                self.report(path, "git follows this link to its config or hooks", outside(None), result);
            }
            _ => {}
        }
        Ok(())
    }

    /// When git rejects `.git`, it takes the worktree itself for a bare repository, if that has a `HEAD`.
    fn not_bare(&mut self, worktree: &Folder) -> io::Result<()> {
        if worktree.kind("HEAD")?.is_none_or(|kind| kind == FileType::Directory) {
            return Ok(());
        }
        let is_sound = match worktree.kind(".git")? {
            Some(FileType::RegularFile) => true,
            Some(FileType::Symlink) => {
                let git = worktree.path.join(".git").canonicalize().and_then(|path| Folder::open(&path));
                git.is_ok_and(|git| is_git_folder(&git))
            }
            _ => worktree.child(".git")?.is_some_and(|git| is_git_folder(&git)),
        };
        if !is_sound {
            let why = "with .git spoiled, git would take this folder for a bare repository";
            self.remove(worktree, "HEAD".as_ref(), why);
        }
        Ok(())
    }

    fn file(&mut self, git: &Folder, name: &str, state: &mut State, is_known: bool) {
        let content = git.read(name, config::MAX_BYTES);
        let Some(file) = state.file(name) else { return };
        match &content {
            Ok(Content::Missing) => return,
            Ok(Content::File(bytes, stat)) if file.is_unchanged(bytes, stat) => return,
            _ => {}
        }
        let held_for_others =
            self.held_bytes.saturating_sub(file.good.as_ref().map_or(0, |(good, _)| good.len()));
        let path = git.path.join(name);
        if !needs_guard(&self.view, &self.named, &path) || self.links.contains(&path) {
            return;
        }
        let mut key = None;
        let why = match content {
            Ok(Content::Missing) => return,
            Ok(Content::Unfit(what)) => format!("it is {what}"),
            Ok(Content::File(bytes, _)) if held_for_others + bytes.len() > MAX_HELD_BYTES => {
                "the repository's config files are too large".into()
            }
            Ok(Content::File(bytes, stat)) => match state.objection(&self.view, git, name, &bytes) {
                Some((why, gained)) => {
                    key = gained;
                    why
                }
                None => {
                    self.held_bytes = held_for_others + bytes.len();
                    return state.file(name).map_or((), |file| file.accept(bytes, stat));
                }
            },
            // That we are short of descriptors or memory is no reason to take a file away.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return self.fault(&path, error),
            Err(_) => "it cannot be read".into(),
        };
        let good = state.file(name).and_then(|file| file.good.as_ref());
        let word = shell_word(&path.to_string_lossy()).into_owned();
        let outside = outside(key.as_deref());
        let (result, fix) = match good {
            Some(good) => {
                (self.undo.put_back(git, name.as_ref(), good), format!("{outside}, or pass --write {word}"))
            }
            // Naming a path that is missing would make a folder of it.
            None if CONFIGS.contains(&name) && is_known => {
                let fix = format!("{outside}, or run `touch {word}`; then pass --write {word}");
                (self.undo.remove(git, name.as_ref()), fix)
            }
            None => (self.undo.remove(git, name.as_ref()), outside),
        };
        self.report(path.clone(), &why, fix, result);
    }

    /// A hooks folder that is no read-only mount may hold only git's samples.
    fn hooks(&mut self, git: &Folder) -> io::Result<()> {
        let path = git.path.join("hooks");
        if !needs_guard(&self.view, &self.named, &path) {
            return Ok(());
        }
        let Some(hooks) = git.child("hooks")? else {
            if git.link("hooks")?.is_some() {
                self.link(git, "hooks".as_ref());
            }
            return Ok(());
        };
        for (name, kind) in hooks.list()? {
            if kind != FileType::Directory && !name.as_bytes().ends_with(b".sample") {
                self.remove(&hooks, &name, "git would run it as a hook");
            }
        }
        Ok(())
    }

    fn remove(&mut self, folder: &Folder, name: &OsStr, why: &str) {
        let path = folder.path.join(name);
        if needs_guard(&self.view, &self.named, &path) {
            let result = self.undo.remove(folder, name);
            self.report(path, why, outside(None), result);
        }
    }

    fn report(&mut self, path: PathBuf, why: &str, fix: String, result: io::Result<Option<PathBuf>>) {
        self.push(match result {
            Ok(saved) => {
                let saved =
                    saved.map(|at| format!("; what was there is in {}", at.display())).unwrap_or_default();
                Undone { path, reason: format!("undone: {why}{saved}"), fix, failed: false }
            }
            Err(error) => failure(path, format!("{why}, and it could not be undone: {error}")),
        });
    }

    fn push(&mut self, undone: Undone) {
        let is_first_failure = || undone.failed && !self.undone.iter().any(|other| other.failed);
        if self.undone.len() < MAX_REPORTED || is_first_failure() {
            self.undone.push(undone);
        }
    }
}

fn failure(path: PathBuf, reason: String) -> Undone {
    Undone { path, reason, fix: "look at it before you run git in this repository".into(), failed: true }
}

impl Visitor for Checker {
    fn git_folder(&mut self, git: &Folder, role: Role) {
        let known = self.known.remove(&git.path);
        let is_known = known.is_some();
        let new = || self.new.remove(&git.path).or_else(|| self.earlier.remove(&git.path));
        let mut state = known.or_else(new).unwrap_or_else(|| State::new(role));
        for name in WATCHED {
            self.file(git, name, &mut state, is_known);
        }
        self.hooks(git).unwrap_or_else(|error| self.fault(&git.path.join("hooks"), error));
        if is_known { &mut self.known } else { &mut self.new }.insert(git.path.clone(), state);
    }

    fn link(&mut self, parent: &Folder, name: &OsStr) {
        if !self.links.contains(&parent.path.join(name)) {
            self.remove(parent, name, "git would follow this link to config or hooks");
        }
    }

    fn fault(&mut self, path: &Path, error: io::Error) {
        if is_writable(&self.view, path) {
            self.push(failure(path.to_owned(), format!("it could not be checked: {error}")));
        }
    }

    fn knows(&self, path: &Path) -> bool {
        self.known.contains_key(path)
    }
}
