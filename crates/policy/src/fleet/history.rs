//! Finds the copy that git keeps of a tracked file, which no `fs_hide` of the file itself covers.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::path::follow;

/// The git folder of the repository around `data`, if its index lists that path or one below it.
pub(super) fn copy_of(data: &Path) -> Option<PathBuf> {
    let top = data.ancestors().skip(1).find(|folder| folder.join(".git/index").is_file())?;
    let index = std::fs::read(top.join(".git/index")).ok()?;
    let name = data.strip_prefix(top).ok()?.as_os_str().as_bytes();
    // An entry's path ends with a NUL, and comes after two bytes whose low 12 bits are its length.
    let is_entry = |at: usize| {
        let (before, rest) = index.split_at(at);
        let length = before.last_chunk().map(|flags| usize::from(u16::from_be_bytes(*flags) & 0xfff));
        matches!(rest.strip_prefix(name), Some([0 | b'/', ..]))
            && rest.iter().position(|it| *it == 0) == length
    };
    (0..index.len()).any(is_entry).then(|| follow(&top.join(".git"), true))
}
