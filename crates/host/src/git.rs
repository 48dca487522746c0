//! Keeps a boxed program from leaving, in a repository, something that the host's git runs later.
//!
//! What can be read-only is made so before the run (`protect`). Config files cannot, since git replaces them by
//! renaming, so they are watched and put back (`guard`). Git itself is never run.

mod config;
mod folder;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod glob;
mod grant;
mod guard;
mod identity;
mod include;
mod protect;
mod rules;
mod safe;
mod sweep;
#[cfg(test)]
mod tests;
mod tree;
mod undo;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Place, View};

use self::folder::{Folder, read_path};
pub(crate) use self::guard::Guard;
pub(crate) use self::identity::{HOME_CONFIG, identity, identity_sources, ignore};
use crate::error::shown;
use crate::{Error, Purpose};

/// The largest file that holds one path: `.git`, `commondir`, `gitdir`.
const MAX_POINTER_BYTES: usize = 8192;

/// A repository that could not be guarded, so the run does not start.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{}: cannot guard this part of a git repository: {source}\n  hint: mend that, or grant the repository for reading only", shown(.path))]
    Io { path: PathBuf, source: io::Error },
    #[error("{}: cannot be guarded, as it is {what}\n  hint: mend it, or name it in fs_write to leave it unguarded", shown(.path))]
    Config { path: PathBuf, what: &'static str },
}

impl Fault {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Fault {
        move |source| Fault::Io { path: path.to_owned(), source }
    }
}

/// A place where the host's git would find a repository. Nothing in it is trusted, not even that it is one.
#[derive(Debug, Clone)]
pub(crate) struct Repository {
    /// Canonical; `None` for a bare repository.
    worktree: Option<PathBuf>,
    /// Where git goes for the git folder, as written. `None` stands for the user's own settings alone.
    git: Option<PathBuf>,
    /// It is known only because it lies around a writable grant.
    is_outer: bool,
    /// The config files that git reads before the repository's own.
    user_files: Vec<PathBuf>,
    home: PathBuf,
}

/// The repository at exactly the canonical path `folder`.
///
/// Anything named `.git` counts, so that one run cannot lift the next one's guards by spoiling it for a while.
pub(crate) fn find(folder: &Path, caller: &Caller) -> Option<Repository> {
    let dot_git = folder.join(".git");
    let (worktree, git) = match dot_git.symlink_metadata() {
        Ok(found) if found.is_dir() => (Some(folder), dot_git),
        Ok(_) => {
            let text = read_path(&dot_git, MAX_POINTER_BYTES).unwrap_or_default();
            (Some(folder), text.strip_prefix(b"gitdir: ").map_or(dot_git, |path| follow(folder, path)))
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => (Some(folder), dot_git),
        Err(_)
            if ["HEAD", "objects", "refs"]
                .iter()
                .all(|name| folder.join(name).symlink_metadata().is_ok()) =>
        {
            (None, folder.to_owned())
        }
        Err(_) => return None,
    };
    Some(Repository { worktree: worktree.map(Path::to_owned), git: Some(git), ..user_settings(caller) })
}

/// As `find`, for a folder above a writable grant.
pub(crate) fn find_outer(folder: &Path, caller: &Caller) -> Option<Repository> {
    Some(Repository { is_outer: true, ..find(folder, caller)? })
}

/// What every repository of the user's shares: the global config, and the hooks that it names.
pub(crate) fn user_settings(caller: &Caller) -> Repository {
    let (user_files, home) = (identity::user_files(caller), caller.home.clone());
    Repository { worktree: None, git: None, is_outer: false, user_files, home }
}

impl Repository {
    /// Grants the git folder of a linked worktree or a submodule, then guards and pins what the box could write.
    /// A path in `named` stays writable. Tells whether anything is left for the guard to watch.
    pub(crate) fn extend(&self, view: &mut View, named: &[PathBuf], purpose: Purpose) -> Result<bool, Error> {
        if !self.is_outer {
            grant::git_folder(self, view);
        }
        Ok(protect::apply(self, view, named, purpose)?)
    }

    /// The writable paths that the guard watches, each with what it is.
    pub(crate) fn held(&self, view: &View, named: &[PathBuf]) -> Result<Vec<(PathBuf, &'static str)>, Error> {
        Ok(protect::held(self, view, named)?)
    }

    /// The file with which git would take the worktree for a bare repository, once `.git` is spoiled.
    pub(crate) fn bare_marker(&self) -> Option<PathBuf> {
        Some(self.worktree.as_ref()?.join("HEAD"))
    }

    fn git_folder(&self) -> Option<Folder> {
        Folder::open(&self.git.as_ref()?.canonicalize().ok()?).ok()
    }
}

/// Where the `commondir` file in `git` leads, as written.
fn common_folder(git: &Folder) -> Option<PathBuf> {
    Some(follow(&git.path, &git.bytes("commondir", MAX_POINTER_BYTES)?))
}

/// Where the text of a pointer file in `folder` leads. Git drops the line end, and stops at a NUL.
fn follow(folder: &Path, mut text: &[u8]) -> PathBuf {
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    folder.join(path_of(text.split(|&byte| byte == 0).next().unwrap_or_default()))
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Whether the box can change the host's `path`.
fn is_writable(view: &View, path: &Path) -> bool {
    view.covering(path).is_some_and(|(_, entry)| entry.place == Place::Write)
}

/// Whether the box can change `path`, and the user has not asked for that by naming it.
fn needs_guard(view: &View, named: &[PathBuf], path: &Path) -> bool {
    is_writable(view, path) && !named.iter().any(|lifted| lifted == path)
}
