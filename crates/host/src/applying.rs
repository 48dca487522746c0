//! What this crate lends to the code that holds a run's changes and applies them later.

use std::io;
use std::path::Path;

use crate::later::RUNS_LATER;

/// What outside the box may run a file that it reaches through a link at `path`, such as `.vscode`.
pub fn why_followed_later(path: &Path) -> Option<&'static str> {
    let leads_to = |name: &&str| {
        let mut folders = Path::new(name).ancestors().filter(|folder| !folder.as_os_str().is_empty());
        folders.any(|folder| path.ends_with(folder))
    };
    RUNS_LATER.iter().find(|(_, names)| names.iter().any(leads_to)).map(|(reason, _)| *reason)
}

/// Removes a folder that a boxed program filled, whatever its depth, modes and links.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    crate::wipe::wipe(path)
}
