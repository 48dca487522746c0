//! Finds the copy that git keeps of a tracked file, which no `fs_hide` of the file itself covers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::path::follow;

const MAX_POINTER_BYTES: u64 = 8192;

/// The git folder of the repository around `data`, if its index lists that path or one below it.
pub fn git_copy_of(data: &Path) -> Option<PathBuf> {
    if let Some(git) = named_in(data, ".git", b"gitdir: ") {
        return Some(objects_of(git));
    }
    let (top, git) = data.ancestors().skip(1).find_map(|top| {
        let git = named_in(top, ".git", b"gitdir: ").unwrap_or_else(|| top.join(".git"));
        git.join("index").is_file().then_some((top, git))
    })?;
    let index = std::fs::read(git.join("index")).ok()?;
    let name = data.strip_prefix(top).ok()?.as_os_str().as_bytes();
    // An entry's path ends with a NUL, and comes after two bytes whose low 12 bits are its length.
    let is_entry = |at: usize| {
        let (before, rest) = index.split_at(at);
        let length = before.last_chunk().map(|flags| usize::from(u16::from_be_bytes(*flags) & 0xfff));
        matches!(rest.strip_prefix(name), Some([0 | b'/', ..]))
            && rest.iter().position(|it| *it == 0) == length
    };
    (0..index.len()).any(is_entry).then(|| objects_of(git))
}

/// A linked worktree has an index of its own, and shares the rest.
fn objects_of(git: PathBuf) -> PathBuf {
    follow(&named_in(&git, "commondir", b"").unwrap_or(git), true)
}

/// The path that a file such as a submodule's `.git` holds.
fn named_in(folder: &Path, file: &str, prefix: &[u8]) -> Option<PathBuf> {
    let file = folder.join(file);
    file.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_POINTER_BYTES)?;
    Some(folder.join(OsStr::from_bytes(std::fs::read(file).ok()?.strip_prefix(prefix)?.trim_ascii_end())))
}
