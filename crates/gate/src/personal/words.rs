//! Looking around in bytes, with no way to step outside them.

/// How far before a number its label may start.
const LABEL_BYTES: usize = 40;
/// How many words before a number may be its label, as in "phone number is".
const LABEL_WORDS: usize = 4;

pub fn before(text: &[u8], at: usize) -> &[u8] {
    text.get(..at).unwrap_or_default()
}

pub fn after(text: &[u8], at: usize) -> &[u8] {
    text.get(at..).unwrap_or_default()
}

/// How many bytes at the start fit.
pub fn leading(text: &[u8], fits: impl Fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| fits(byte)).count()
}

/// How many bytes at the end fit.
pub fn trailing(text: &[u8], fits: impl Fn(&u8) -> bool) -> usize {
    text.iter().rev().take_while(|byte| fits(byte)).count()
}

/// Where the word at `start` really starts: after the rest of an escape such as `\n`, `\u003c` or `%20`,
/// or of a terminal's colour code.
pub fn past_escape(text: &[u8], start: usize) -> usize {
    let word = after(text, start);
    let is_hex = |count| word.get(1..=count).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    start
        + match (before(text, start).last(), word) {
            (Some(b'\\'), [b'n' | b'r' | b't', ..]) => 1,
            (Some(b'\\'), [b'u', ..]) if is_hex(4) => 5,
            (Some(b'\\'), [b'x', ..]) if is_hex(2) => 3,
            (Some(b'%'), [b'0' | b'2', ..] | [b'3', b'A'..=b'F', ..]) if is_hex(1) => 2,
            (Some(b'[' | b';'), [b'0'..=b'9', b'm', ..]) => 2,
            (Some(b'[' | b';'), [b'0'..=b'9', b'0'..=b'9', b'm', ..]) => 3,
            _ => 0,
        }
}

/// Whether a number that comes after `left` is the end of something longer: a version, a decimal, a name.
pub fn joins_left(left: &[u8]) -> bool {
    matches!(left, [.., b'0'..=b'9', b'.' | b'-'])
        || matches!(left, [.., c, b'_'] if c.is_ascii_alphanumeric())
}

/// Whether a number that comes before `right` is the start of something longer.
pub fn joins_right(right: &[u8]) -> bool {
    match right {
        [b'.' | b'-', next, ..] => next.is_ascii_digit(),
        [b'_', next, ..] | [next, ..] => next.is_ascii_alphanumeric(),
        [] => false,
    }
}

/// Whether the number between these is part of a row of numbers, a date or a time.
pub fn in_a_row(left: &[u8], right: &[u8]) -> bool {
    matches!(left, [.., b'0'..=b'9', b' ' | b':' | b'/'])
        || matches!(right, [b' ' | b':' | b'/', b'0'..=b'9', ..])
}

/// The last few words before a number, back to the number before it. `homePhone` is two words.
pub struct Label<'a> {
    text: &'a [u8],
}

impl<'a> Label<'a> {
    pub fn ending(left: &'a [u8]) -> Label<'a> {
        let near = after(left, left.len().saturating_sub(LABEL_BYTES));
        Label { text: after(near, near.len() - trailing(near, |byte| !byte.is_ascii_digit())) }
    }

    pub fn has(&self, names: &[&str]) -> bool {
        let is_one_word = |a: &u8, b: &u8| {
            a.is_ascii_alphabetic()
                && (b.is_ascii_lowercase() || (a.is_ascii_uppercase() && b.is_ascii_uppercase()))
        };
        let words = self.text.chunk_by(is_one_word).rev().filter(|word| word.len() > 1);
        words
            .take(LABEL_WORDS)
            .any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes())))
    }

    /// The part that reads as a sentence, and not as code.
    pub fn prose(&self) -> Label<'a> {
        let length = trailing(self.text, |byte| byte.is_ascii_alphabetic() || b" :".contains(byte));
        Label { text: after(self.text, self.text.len() - length) }
    }
}
