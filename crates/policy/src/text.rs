//! Makes other people's text safe to show, and to paste into a shell or a manifest.

use std::borrow::Cow;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Characters that steer a terminal, reorder what it shows, or cannot be seen.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Escapes control, bidirectional and invisible characters, line ends included.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// Quotes `text` as one word of a shell command, where it needs it. The result is printable.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_alphanumeric() || "/._-+:@,%=".contains(c);
    if !text.is_empty() && !text.starts_with('=') && text.chars().all(plain) {
        Cow::Borrowed(text)
    } else if text.contains(is_unsafe) {
        Cow::Owned(shell_bytes(text.as_bytes()))
    } else {
        Cow::Owned(format!("'{}'", text.replace('\'', r"'\''")))
    }
}

/// A command, with each word quoted by [`shell_word`].
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| shell_word(word.as_ref()).into_owned()).collect::<Vec<_>>().join(" ")
}

/// As [`shell_word`], for a path that need not be UTF-8.
pub(crate) fn shell_path(path: &Path) -> Cow<'_, str> {
    path.to_str().map_or_else(|| shell_bytes(path.as_os_str().as_bytes()).into(), shell_word)
}

/// The `$'…'` form, which alone can spell any byte in printable text.
fn shell_bytes(bytes: &[u8]) -> String {
    let mut word = String::from("$'");
    for &byte in bytes {
        if (byte.is_ascii_graphic() || byte == b' ') && !b"'\\!".contains(&byte) {
            word.push(char::from(byte));
        } else {
            let _ = write!(word, "\\{byte:03o}");
        }
    }
    word + "'"
}

/// Quotes `text` as a TOML string. The result is printable.
pub fn toml_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\u{10000}'.. if is_unsafe(c) => write!(quoted, "\\U{:08X}", u32::from(c)),
            _ if is_unsafe(c) => write!(quoted, "\\u{:04X}", u32::from(c)),
            _ => write!(quoted, "{c}"),
        };
    }
    quoted + "\""
}
