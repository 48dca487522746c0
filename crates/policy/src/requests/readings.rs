//! The ways in which servers read one canonical path.
//!
//! Some drop `;parameters`, some take `%2F` for a slash, some decode twice, and some ignore case. We do not
//! know which is ahead. So a path is allowed only if it fits in every reading, and denied if it does in any.

use serde::{Deserialize, Serialize};

use super::url::next_byte;
use crate::glob::path_matches;

/// With the bound on a pattern, this bounds the time of one match.
const MAX_PATH: usize = 8 * 1024;
/// How many times over a path may be escaped.
const MAX_DECODINGS: usize = 4;
const COUNT: usize = 5;

/// Of a path or of a glob. Most have only one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Readings(Vec<String>);

impl Readings {
    /// The error says why no rule can judge the path.
    pub(super) fn of_path(path: &str) -> Result<Readings, &'static str> {
        if path.len() > MAX_PATH {
            return Err("the path is longer than 8 KiB");
        }
        Readings::of_glob(&path.replace('*', "%2A"))
    }

    pub(super) fn of_glob(glob: &str) -> Result<Readings, &'static str> {
        if !glob.contains(['%', ';']) {
            return Readings(vec![glob.to_owned()]).checked();
        }
        if glob.contains("%C0") || glob.contains("%C1") {
            return Err("the path holds an overlong form of a character");
        }
        let written = with_scopes_split(&decoded(glob, b"/\\;%*?#"));
        let (bare, split) = (without_parameters(&written), fully_decoded(&written)?);
        let readings: [String; COUNT] =
            [fully_decoded(&bare)?, without_parameters(&split), written, bare, split];
        Readings(readings.into()).checked()
    }

    fn checked(self) -> Result<Readings, &'static str> {
        let is_dots = |name: &str| matches!(name.trim_matches(is_blank), "." | "..");
        if self.0.iter().any(|path| path.split('/').any(is_dots)) {
            Err("the path hides a `.` or `..` that some servers would follow")
        } else if self.0.iter().any(|path| path.contains('\0')) {
            Err("the path holds a NUL")
        } else {
            Ok(self)
        }
    }

    /// As a server reads them that ignores case, and dots and blanks at the end of a name.
    pub(super) fn folded(&self) -> Readings {
        let is_folded = |byte: u8| byte.is_ascii_graphic() && !byte.is_ascii_uppercase();
        if self.each().all(|path| path.bytes().all(is_folded) && !names(path).any(|name| name.ends_with('.')))
        {
            return self.clone();
        }
        let name = |name: &str| -> String {
            let trimmed = name.trim_end_matches(|c| c == '.' || is_blank(c));
            let name = if trimmed.is_empty() { name } else { trimmed };
            name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
        };
        Readings(self.0.iter().map(|path| path.split('/').map(name).collect::<Vec<_>>().join("/")).collect())
    }

    pub(super) fn each(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Each reading, beside the same reading of `other`.
    pub(super) fn beside<'a>(&'a self, other: &'a Readings) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.0.iter().cycle().zip(other.0.iter().cycle());
        pairs.take(self.0.len().max(other.0.len())).map(|(ours, theirs)| (ours.as_str(), theirs.as_str()))
    }

    pub(super) fn always_matches(&self, path: &Readings) -> bool {
        self.beside(path).all(|(glob, path)| path_matches(glob, path))
    }

    pub(super) fn ever_matches(&self, path: &Readings) -> bool {
        self.beside(path).any(|(glob, path)| path_matches(glob, path))
    }
}

/// The names between the slashes.
pub(super) fn names(path: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    path.split('/').filter(|name| !name.is_empty())
}

pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

/// Undoes the escapes, but for those of the bytes in `kept`.
fn decoded(text: &str, kept: &[u8]) -> String {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    while let Some((byte, was_escaped)) = next_byte(&mut rest) {
        if was_escaped && kept.contains(&byte) {
            bytes.extend(format!("%{byte:02X}").bytes());
        } else {
            bytes.push(byte);
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A `?` or a `#` that comes to light ends its name, as a `;` does.
fn fully_decoded(text: &str) -> Result<String, &'static str> {
    let mut text = text.to_owned();
    for _ in 0..=MAX_DECODINGS {
        let next = decoded(&text, b"*");
        if next == text {
            return Ok(text.replace('\\', "/").replace(['?', '#'], ";"));
        }
        text = next;
    }
    Err("the path is escaped too many times over")
}

fn without_parameters(path: &str) -> String {
    path.split('/').map(|name| name.split(';').next().unwrap_or(name)).collect::<Vec<_>>().join("/")
}

/// npm asks for `@scope%2Fname`, which a registry takes for `@scope/name`.
fn with_scopes_split(path: &str) -> String {
    let split = |name: &str| name.replacen("%2F", "/", usize::from(name.starts_with('@')));
    path.split('/').map(split).collect::<Vec<_>>().join("/")
}
