//! Where git comes into a survey: the granted repositories, and who the user is to git.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stockade_policy::Place;

use crate::git::{self, Repository};
use crate::layout::Layout;
use crate::{Error, Purpose, system};

/// Guards the repository at each grant, each one around `cwd` that a grant holds, each one around a writable
/// grant, and the user's own settings. Gives those that are to be watched.
pub(crate) fn add(layout: &mut Layout, cwd: &Path) -> Result<Vec<Repository>, Error> {
    let caller = layout.caller;
    let mut seen = BTreeSet::new();
    // Each of them counts, or a program could shadow the real repository with one of its own.
    let around = cwd.ancestors().take_while(|folder| layout.is_granted(folder));
    let granted = layout.granted.iter().map(PathBuf::as_path).chain(around);
    let mut found: Vec<Repository> = granted
        .filter(|folder| seen.insert(*folder))
        .filter_map(|folder| git::find(folder, caller))
        .collect();
    // A repository may keep its hooks, or a part of its config, in any folder of its worktree.
    let writable: Vec<_> = layout.granted.iter().filter(|grant| layout.is_writable(grant)).collect();
    let outer = writable.iter().flat_map(|grant| grant.ancestors()).filter(|folder| seen.insert(*folder));
    found.extend(outer.filter_map(|folder| git::find_outer(folder, caller)));
    // Any repository brings the user's settings with it.
    if found.is_empty() && !writable.is_empty() {
        found.push(git::user_settings(caller));
    }
    let mut repositories = Vec::new();
    for repository in found {
        let is_watched = repository.extend(&mut layout.view, &layout.named, layout.purpose)?;
        // A report also asks which guards were lifted.
        if is_watched || layout.purpose != Purpose::Run {
            repositories.push(repository);
        }
    }
    Ok(repositories)
}

/// Adds the box's git settings, except to a writable `/etc`, whose files are there to be changed.
pub(crate) fn add_identity(layout: &mut Layout, cwd: &Path) {
    let masks = layout.view.entries.iter().filter(|(_, entry)| entry.place == Place::Hidden);
    let hidden: Vec<PathBuf> = masks.map(|(path, _)| path.clone()).collect();
    for (path, bytes) in git::identity(layout.caller, cwd, &hidden) {
        if !layout.is_writable(&path) {
            system::overlay(layout, path, bytes, "git settings");
        }
    }
}
