//! Finds links through which the host's git would write. With `logs/HEAD` a link to `~/.bashrc`, the next
//! checkout appends a branch name to that file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use rustix::fs::FileType;

use super::folder::Folder;
use super::tree::{MAX_DEPTH, MAX_FOLDERS};

/// Folders in which git writes text that the program can choose, and in which no link belongs.
const WRITTEN: [&str; 5] = ["logs", "rebase-apply", "rebase-merge", "rr-cache", "sequencer"];

/// The most names in one of those folders: there is a log for each branch of each remote.
const MAX_LOGS: usize = 100_000;

/// Links, with their targets.
pub(super) type Links = BTreeMap<PathBuf, PathBuf>;

/// The links straight in `git`. Some tools share a repository's files that way.
pub(super) fn top_links(git: &Folder) -> io::Result<Links> {
    let mut links = Links::new();
    for (name, _) in git.list()?.into_iter().filter(|(_, kind)| *kind == FileType::Symlink) {
        links.extend(git.link(&name)?.map(|target| (git.path.join(name), target)));
    }
    Ok(links)
}

/// Calls `found` for each link that is not one of the user's `own`.
pub(super) fn sweep(git: &Folder, own: &Links, found: &mut dyn FnMut(&Folder, &OsStr)) -> io::Result<()> {
    let mut opened = 0;
    for (name, kind) in git.list()? {
        // Git itself checks where a `HEAD` link leads.
        if kind == FileType::Symlink && name != "HEAD" {
            if git.link(&name)?.as_ref() != own.get(&git.path.join(&name)) {
                found(git, &name);
            }
        } else if WRITTEN.iter().any(|written| name == *written) {
            below(git, &name, 0, &mut opened, found)?;
        }
    }
    Ok(())
}

fn below(
    parent: &Folder,
    name: &OsStr,
    depth: usize,
    opened: &mut usize,
    found: &mut dyn FnMut(&Folder, &OsStr),
) -> io::Result<()> {
    *opened += 1;
    if depth == MAX_DEPTH || *opened > MAX_FOLDERS {
        return Err(io::Error::other("it holds too many folders to look for links"));
    }
    let Some(folder) = parent.child(name)? else { return Ok(()) };
    for (name, kind) in folder.list_up_to(MAX_LOGS)? {
        match kind {
            FileType::Symlink => found(&folder, &name),
            FileType::Directory => below(&folder, &name, depth + 1, opened, found)?,
            _ => {}
        }
    }
    Ok(())
}
