//! Where git comes into a survey: the granted repositories, and who the user is to git.

use std::path::{Path, PathBuf};

use stockade_policy::Place;

use crate::git::{self, Repository};
use crate::layout::Layout;
use crate::{Error, system};

/// Guards the repository at each grant, and each one around `cwd` that a grant holds.
pub(crate) fn add(layout: &mut Layout, cwd: &Path) -> Result<Vec<Repository>, Error> {
    let caller = layout.caller;
    let mut repositories: Vec<Repository> =
        layout.granted.iter().filter_map(|grant| git::find(grant, caller)).collect();
    let around = cwd.ancestors().take_while(|folder| layout.is_granted(folder));
    // Each of them counts, or a program could shadow the real repository with one of its own.
    for folder in around.filter(|folder| !layout.granted.iter().any(|grant| grant == folder)) {
        repositories.extend(git::find(folder, caller));
    }
    for repository in &repositories {
        repository.extend(&mut layout.view, &layout.named, layout.purpose)?;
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
