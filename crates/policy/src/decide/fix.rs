//! The words of a fix. Each can be pasted as it is printed, whatever the program named its file.

use std::path::{Path, PathBuf};

use crate::text::{shell_path, toml_string};
use crate::{Flag, Grant, Origin, printable, shell_word};

/// `add "example.com" to network, or pass --host example.com`.
pub(super) fn add(value: &str, key: &str, flag: Flag) -> String {
    // Without the `=`, a value that starts with a dash would be taken for another flag.
    let gap = if value.starts_with('-') { '=' } else { ' ' };
    format!("add {} to {key}, or pass {}{gap}{}", toml_string(value), flag.name(), shell_word(value))
}

/// The same for a path.
pub(super) fn add_path(path: &Path, key: &str, flag: Flag) -> String {
    add_paths(&[path], key, flag)
}

/// A manifest cannot spell a path that is not UTF-8, but a flag can.
pub(super) fn add_paths(paths: &[&Path], key: &str, flag: Flag) -> String {
    let flags: Vec<_> = paths.iter().map(|path| format!("{} {}", flag.name(), shell_path(path))).collect();
    let pass = format!("pass {}", flags.join(" "));
    if paths.iter().any(|path| path.to_str().is_none()) {
        return pass;
    }
    let entries: Vec<_> = paths.iter().map(|path| in_manifest(path)).collect();
    format!("add {} to {key}, or {pass}", entries.join(", "))
}

pub(super) fn add_socket(path: &Path) -> Option<String> {
    path.to_str().map(|_| format!("add {} to sockets", in_manifest(path)))
}

/// Joins the steps of a fix, all of which are needed.
pub(super) fn steps(steps: impl IntoIterator<Item = String>) -> String {
    steps.into_iter().collect::<Vec<_>>().join("; then ")
}

pub(super) fn in_manifest(path: &Path) -> String {
    toml_string(&path.to_string_lossy().replace("${", "$${"))
}

/// How to undo an `fs_hide` entry.
pub(super) fn unhide(Grant { value: path, origin }: &Grant<PathBuf>) -> Option<String> {
    match origin {
        Origin::Manifest { .. } => {
            let line = origin.to_string();
            Some(format!("remove the entry for {} from fs_hide ({})", in_manifest(path), printable(&line)))
        }
        Origin::Flag(flag) => Some(format!("leave out {flag} {}", shell_path(path))),
        Origin::BuiltIn(_) => None,
    }
}
