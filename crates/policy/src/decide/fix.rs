//! The words of a fix. Each can be pasted as it is printed, whatever the program named its file.

use std::path::Path;

use crate::text::{shell_path, toml_string};
use crate::{Flag, Origin, printable, shell_word};

/// `add "example.com" to network, or pass --host example.com`.
pub(super) fn add(value: &str, key: &str, flag: Flag) -> String {
    // Without the `=`, a value that starts with a dash would be taken for another flag.
    let gap = if value.starts_with('-') { '=' } else { ' ' };
    format!("add {} to {key}, or pass {}{gap}{}", toml_string(value), flag.name(), shell_word(value))
}

/// The same for a path. A manifest cannot spell one that is not UTF-8, but a flag can.
pub(super) fn add_path(path: &Path, key: &str, flag: Flag) -> String {
    let pass = format!("pass {} {}", flag.name(), shell_path(path));
    match path.to_str() {
        Some(_) => format!("add {} to {key}, or {pass}", in_manifest(path)),
        None => pass,
    }
}

pub(super) fn in_manifest(path: &Path) -> String {
    toml_string(&path.to_string_lossy().replace("${", "$${"))
}

/// How to undo the `fs_hide` entry that came from `origin`.
pub(super) fn unhide(origin: &Origin) -> Option<String> {
    match origin {
        Origin::Manifest { .. } => {
            Some(format!("remove it from fs_hide ({})", printable(&origin.to_string())))
        }
        Origin::Flag(flag) => Some(format!("leave out {flag}")),
        Origin::BuiltIn(_) => None,
    }
}
