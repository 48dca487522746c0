//! Grants the git folder of a linked worktree or a submodule, which lies outside the workspace.
//!
//! The `.git` file that names it is in the workspace, so it proves nothing. The git folder has to point back.

use std::path::{Path, PathBuf};

use stockade_policy::{Entry, Origin, Place, View, without_dots};

use super::folder::Folder;
use super::tree::is_git_folder;
use super::{MAX_POINTER_BYTES, Repository, common_folder, config, follow, path_of};

pub(super) fn git_folder(repository: &Repository, view: &mut View) {
    let Some(worktree) = repository.worktree.as_deref() else { return };
    let place_of = |path: &Path| view.covering(path).map(|(_, entry)| entry.place.clone());
    let Some(access @ (Place::Read | Place::Write)) = place_of(worktree) else { return };
    if repository.git == Some(worktree.join(".git")) {
        return;
    }
    let Some(folder) = verified(repository, worktree) else { return };
    let may_widen = match place_of(&folder) {
        Some(Place::Write | Place::Guarded | Place::Hidden) => false,
        place => place.as_ref() != Some(&access),
    };
    // An entry for the very folder is the user's own word on it.
    if may_widen && !view.entries.contains_key(&folder) && !view.home.starts_with(&folder) {
        let origin = Origin::BuiltIn("the workspace's git folder".into());
        view.entries.insert(folder, Entry { place: access, origin });
    }
}

impl Repository {
    /// The folder that a grant of this worktree would bring with it.
    pub(crate) fn linked_folder(&self) -> Option<PathBuf> {
        verified(self, self.worktree.as_deref()?)
    }
}

/// The canonical folder that git needs for `worktree`, if that folder agrees.
fn verified(repository: &Repository, worktree: &Path) -> Option<PathBuf> {
    let git = repository.git_folder().filter(|git| !git.path.starts_with(worktree))?;
    let Some(common) = common_folder(&git) else {
        let settings = |name| git.bytes(name, config::MAX_BYTES).and_then(|bytes| config::parse(&bytes));
        let settings: Vec<_> =
            ["config", "config.worktree"].into_iter().filter_map(settings).flatten().collect();
        let back = git.path.join(path_of(config::last(&settings, "core.worktree")?));
        return (is_at(&back, worktree) && is_git_folder(&git)).then_some(git.path);
    };
    let above = git.path.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    let back = follow(&git.path, &git.bytes("gitdir", MAX_POINTER_BYTES)?);
    let agrees = back.ends_with(".git") && is_at(back.parent()?, worktree) && is_at(&common, above);
    (agrees && is_git_folder(&Folder::open(above).ok()?)).then(|| above.to_owned())
}

/// Whether `path` names the canonical path `place` without the help of a link. Git writes real paths, and a
/// link in some other worktree is one that a boxed program could have made.
pub(super) fn is_at(path: &Path, place: &Path) -> bool {
    Folder::open(path).is_ok() && without_dots(path) == place
}
