//! What kind of place a path is, and whether a box has it already.

use std::path::Path;

use stockade_policy::{Place, View, holds_credentials, is_credential};

/// Folders whose children have nothing to do with each other, besides those at the top.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "/dev/shm", "/run/user", "/usr/bin", "/usr/lib", "/usr/local", "/usr/local/bin", "/usr/share",
    "/var/cache", "/var/lib", "/var/log", "/var/spool", "/var/tmp",
];

/// What marks the top of a project.
const MARKERS: &[&str] =
    &[".git", ".hg", "Cargo.toml", "package.json", "pyproject.toml", "go.mod", "pom.xml"];

/// Whether a grant would hand over keys or tokens, by the places where tools keep them.
pub fn is_secret(path: &Path, home: &Path) -> bool {
    is_credential(path, home) || holds_credentials(path, home)
}

/// Whether a folder is too much to grant for the sake of one thing in it.
pub fn is_wide(folder: &Path, home: &Path) -> bool {
    is_shared(folder) || is_secret(folder, home)
}

pub fn is_shared(folder: &Path) -> bool {
    folder.iter().count() <= 2
        || folder.parent() == Some(Path::new("/home"))
        || SHARED.iter().any(|shared| folder == Path::new(shared))
}

pub fn is_project(folder: &Path) -> bool {
    MARKERS.iter().any(|marker| folder.join(marker).exists())
}

pub fn place<'v>(view: &'v View, path: &Path) -> Option<&'v Place> {
    view.covering(path).map(|(_, entry)| &entry.place)
}

/// Whether a box with this view could do to the host's path what the run did.
pub fn gives(view: &View, path: &Path, write: bool) -> bool {
    match view.covering(path).map(|(at, entry)| (at, &entry.place)) {
        Some((_, Place::Write | Place::Device)) => true,
        Some((_, Place::Hidden)) => false,
        _ if write => false,
        Some((_, Place::Read | Place::System | Place::Guarded)) => true,
        Some((at, _)) if at == path => true,
        _ => view.leads_to_entry(path),
    }
}

pub fn is_above(folder: &Path, path: &Path) -> bool {
    path.starts_with(folder) && path != folder
}
