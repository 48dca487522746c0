//! Text that the boxed program chose: its bounds, and its form in JSON.

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};

/// The most bytes in one text field: a folder and a name of `PATH_MAX` each.
pub const MAX_TEXT: usize = 8192;
/// The most bytes in a list of words, counting one more for each word.
pub(crate) const MAX_LIST: usize = 32 * 1024;
/// No line is longer, even with every field at its bound and every byte escaped to six.
pub(crate) const MAX_LINE: usize = 1024 * 1024;

/// A path as text. Each byte that is not UTF-8 becomes `\xNN`, so that unlike names stay unlike.
pub fn path_text(path: &Path) -> Cow<'_, str> {
    if let Some(text) = path.to_str() {
        return text.into();
    }
    let chunks = path.as_os_str().as_bytes().utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Cuts `text` to at most `max` bytes, and says whether it had to.
pub(crate) fn cut(text: &mut Cow<str>, max: usize) -> bool {
    let long = text.len() > max;
    if long {
        let end = text.floor_char_boundary(max);
        text.to_mut().truncate(end);
    }
    long
}

/// Cuts `words` to `MAX_LIST`, and says whether it had to.
pub(crate) fn cut_list(words: &mut Vec<String>) -> bool {
    let mut room = MAX_LIST;
    for (index, word) in words.iter_mut().enumerate() {
        if word.len() >= room {
            word.truncate(word.floor_char_boundary(room));
            words.truncate(index + 1);
            return true;
        }
        room -= word.len() + 1;
    }
    false
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |n: u8| char::from(if n < 10 { b'0' + n } else { b'a' + n - 10 });
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        text.push(digit(byte >> 4));
        text.push(digit(byte & 15));
    }
    text
}

/// SHA-256, in hex. Of a line, it is the `prev` of the next.
pub fn digest(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// The `prev` of the first line.
pub(crate) fn first_link() -> String {
    hex(&[0; 32])
}

/// The same JSON, safe to print. JSON escapes only C0 controls, but a terminal also obeys C1 and bidi
/// controls, and some tools end a line at U+2028.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    // Without an early exit the compiler can test many bytes at once.
    if json.bytes().fold(true, |plain, byte| plain & (byte < 0x7f)) {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match u32::from(c) {
            code @ (0x7f..=0x9f | 0x61c | 0x200e | 0x200f | 0x2028..=0x202e | 0x2066..=0x2069) => {
                safe += &format!("\\u{code:04x}");
            }
            _ => safe.push(c),
        }
    }
    safe.into()
}

/// Writes compact JSON as `printable_json` would leave it.
pub(crate) struct Printable;

impl serde_json::ser::Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        out.write_all(printable_json(text).as_bytes())
    }
}
