//! Git's config syntax. What git refuses is refused here, and so is the little that it could read another way.

use std::iter::{Copied, Peekable};
use std::slice;

/// The largest config file that is read.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// The longest key. Each entry holds a copy of its section's name, so this bounds the memory that a file costs.
const MAX_KEY: usize = 1024;
const MAX_ENTRIES: usize = 20_000;

/// One `name = value` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Setting {
    /// As git hands it to its readers: `section.Subsection.name`, the first and last part in lower case.
    pub key: Vec<u8>,
    /// `None` for a name alone, which means true.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    /// Section, subsection and name. Git splits at the first and the last dot, however the header was written.
    pub fn parts(&self) -> (&[u8], Option<&[u8]>, &[u8]) {
        let mut front = self.key.splitn(2, |&byte| byte == b'.');
        let section = front.next().unwrap_or_default();
        let mut back = front.next().unwrap_or_default().rsplitn(2, |&byte| byte == b'.');
        let name = back.next().unwrap_or_default();
        (section, back.next(), name)
    }

    /// The value, if this sets `key`, which is given in lower case.
    pub fn value_of(&self, key: &str) -> Option<&[u8]> {
        self.value.as_deref().filter(|_| self.key == key.as_bytes())
    }
}

/// The value of `key` that counts: the last.
pub(super) fn last<'a>(settings: &'a [Setting], key: &str) -> Option<&'a [u8]> {
    settings.iter().rev().find_map(|setting| setting.value_of(key))
}

/// The settings of a file, in order; `None` if it is refused.
pub(super) fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    // Git cuts keys and values short at a NUL.
    if bytes.len() > MAX_BYTES || bytes.contains(&0) {
        return None;
    }
    let mut text = Text(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).iter().copied().peekable());
    let mut section = None;
    let mut settings = Vec::new();
    while text.0.peek().is_some() {
        match text.next() {
            b'#' | b';' => text.skip_line(),
            b'[' => section = Some(text.header()?),
            byte if is_space(byte) => {}
            byte if byte.is_ascii_alphabetic() && settings.len() < MAX_ENTRIES => {
                settings.push(text.setting(section.as_deref()?, byte)?);
            }
            _ => return None,
        }
    }
    Some(settings)
}

/// Git's own idea of white space, which has no form feed.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

struct Text<'a>(Peekable<Copied<slice::Iter<'a, u8>>>);

impl Text<'_> {
    /// The next byte. CRLF and the end of the file read as a line feed.
    fn next(&mut self) -> u8 {
        match self.0.next() {
            Some(b'\r') => self.0.next_if_eq(&b'\n').unwrap_or(b'\r'),
            byte => byte.unwrap_or(b'\n'),
        }
    }

    fn next_in_line(&mut self) -> Option<u8> {
        Some(self.next()).filter(|&byte| byte != b'\n')
    }

    fn skip_line(&mut self) {
        while self.next_in_line().is_some() {}
    }

    /// What follows a `[`.
    fn header(&mut self) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        let mut byte = self.next_in_line()?;
        while is_in_name(byte) || byte == b'.' {
            name.push(byte.to_ascii_lowercase());
            byte = self.next_in_line()?;
        }
        if name.is_empty() {
            return None;
        }
        if !is_space(byte) {
            return (byte == b']').then_some(name);
        }
        while is_space(byte) {
            byte = self.next_in_line()?;
        }
        if byte != b'"' {
            return None;
        }
        name.push(b'.');
        loop {
            match self.next_in_line()? {
                b'"' => return (self.next() == b']').then_some(name),
                b'\\' => name.push(self.next_in_line()?),
                byte => name.push(byte),
            }
        }
    }

    fn setting(&mut self, section: &[u8], first: u8) -> Option<Setting> {
        let mut key = [section, b"."].concat();
        let mut byte = first;
        while is_in_name(byte) {
            key.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        while matches!(byte, b' ' | b'\t') {
            byte = self.next();
        }
        match byte {
            _ if key.len() > MAX_KEY => None,
            b'\n' => Some(Setting { key, value: None }),
            b'=' => Some(Setting { key, value: Some(self.value()?) }),
            _ => None,
        }
    }

    /// What follows a `=`. Git before 2.45 turns each bare tab or CR inside a value into a space; no safe value
    /// holds either.
    fn value(&mut self) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        let mut without_trailing_space = 0;
        let mut quoted = false;
        while let Some(byte) = self.next_in_line() {
            match byte {
                _ if is_space(byte) && !quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                _ => value.push(byte),
            }
            without_trailing_space = value.len();
        }
        value.truncate(without_trailing_space);
        (!quoted).then_some(value)
    }
}

/// Appends one setting, under a header of its own, in a form that git reads back unchanged.
pub(super) fn write(out: &mut Vec<u8>, section: &[u8], name: &[u8], value: &[u8]) {
    out.extend([b"[", section, b"]\n\t", name, b" = \""].concat());
    for &byte in value {
        match byte {
            b'\n' => out.extend(b"\\n"),
            b'\\' | b'"' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.extend(b"\"\n");
}
