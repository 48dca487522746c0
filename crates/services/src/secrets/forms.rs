//! The spellings in which a server may hand a value back, each with the text that takes its place.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem::Finder;

use super::DISTINCT_BYTES;

/// The punctuation that common percent-encoders leave alone.
const UNESCAPED: [&str; 4] = ["-._~", "-._~/", "-._*", "-._~!*'()"];
/// The punctuation that common JSON writers spell as `\uXXXX`.
const JSON_ESCAPED: [&str; 4] = ["", "<>&", "<>&='", "<>&+'`"];

pub(super) struct Form {
    pub(super) text: Finder<'static>,
    /// As long as `text`.
    pub(super) mask: Vec<u8>,
}

/// Shortest first, so that the longest of overlapping masks is written last.
#[derive(Clone, Default)]
pub(super) struct Forms(Vec<Arc<Form>>);

impl Forms {
    pub(super) fn of(value: &str, placeholder: &str) -> Forms {
        let mut forms = Forms::default();
        forms.add(value, placeholder);
        let all_escaped = percent(value, "", true);
        forms.add(&all_escaped, &percent_to_length(placeholder, all_escaped.len()));
        // Most tokens have nothing else that anyone escapes.
        if value.contains(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)) {
            forms.add_escaped(value, placeholder);
        }
        if value.len() >= DISTINCT_BYTES {
            for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                for offset in 0..3 {
                    forms.add(&base64(&engine, value, offset), &base64(&engine, placeholder, offset));
                }
            }
        }
        forms
    }

    fn add_escaped(&mut self, value: &str, placeholder: &str) {
        for kept in UNESCAPED {
            for (upper, plus) in [(true, false), (false, false), (true, true), (false, true)] {
                let text = percent(value, kept, upper);
                let text = if plus { text.replace("%20", "+") } else { text };
                self.add(&text, &percent_to_length(placeholder, text.len()));
            }
        }
        for escaped in JSON_ESCAPED {
            for (upper, ascii) in [(true, false), (false, false), (true, true), (false, true)] {
                let text = json(value, |c| escaped.contains(c) || ascii && !c.is_ascii(), upper);
                self.add(&text, placeholder);
                self.add(&text.replace('/', "\\/"), placeholder);
            }
        }
        let markup = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        self.add(&markup, placeholder);
        self.add(&markup.replace('"', "&quot;").replace('\'', "&#x27;"), placeholder);
        self.add(&markup.replace('"', "&#34;").replace('\'', "&#39;"), placeholder);
    }

    /// Adds one spelling. `mask` is cut, or filled up with `*`, to the same length.
    pub(super) fn add(&mut self, text: &str, mask: &str) {
        if !text.is_empty() && !self.0.iter().any(|form| form.text.needle() == text.as_bytes()) {
            let mask = mask.bytes().chain(std::iter::repeat(b'*')).take(text.len()).collect();
            self.0.push(Arc::new(Form { text: Finder::new(text).into_owned(), mask }));
            self.0.sort_by_key(|form| form.mask.len());
        }
    }

    pub(super) fn extend(&mut self, other: &Forms) {
        self.0.extend(other.0.iter().cloned());
        self.0.sort_by_key(|form| form.mask.len());
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Form> {
        self.0.iter().map(Arc::as_ref)
    }

    /// The length of the longest; 0 if there is none.
    pub(super) fn longest(&self) -> usize {
        self.0.last().map_or(0, |form| form.mask.len())
    }

    pub(super) fn occur_in(&self, bytes: &[u8]) -> bool {
        self.iter().any(|form| form.text.find(bytes).is_some())
    }

    /// `bytes` with every form masked; `None` if there is none in them.
    pub(super) fn masked(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for form in self.iter() {
            for at in form.text.find_iter(bytes) {
                let rest = masked.get_or_insert_with(|| bytes.to_vec()).iter_mut().skip(at);
                rest.zip(&form.mask).for_each(|(byte, new)| *byte = *new);
            }
        }
        masked
    }
}

/// Percent-encodes all but letters, digits and `kept`.
pub(super) fn percent(text: impl AsRef<[u8]>, kept: &str, upper: bool) -> String {
    let mut encoded = String::new();
    for byte in text.as_ref() {
        match char::from(*byte) {
            c if c.is_ascii_alphanumeric() || kept.contains(c) => encoded.push(c),
            _ if upper => encoded += &format!("%{byte:02X}"),
            _ => encoded += &format!("%{byte:02x}"),
        }
    }
    encoded
}

/// Encodes just enough letters to reach `length`, so that a link which held the value still works.
fn percent_to_length(text: &str, length: usize) -> String {
    let (start, rest) = text.split_at_checked(length.saturating_sub(text.len()) / 2).unwrap_or((text, ""));
    start.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>() + rest
}

fn json(text: &str, by_number: impl Fn(char) -> bool, upper: bool) -> String {
    let number = |unit: &u16| if upper { format!("\\u{unit:04X}") } else { format!("\\u{unit:04x}") };
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if by_number(c) => c.encode_utf16(&mut [0; 2]).iter().map(number).collect(),
        _ => c.to_string(),
    };
    text.chars().map(spell).collect()
}

/// The characters that `text` alone decides, when it starts `offset` bytes into a group of three.
fn base64(engine: &impl Engine, text: &str, offset: usize) -> String {
    let encoded = engine.encode(" ".repeat(offset) + text);
    let (start, end) = ((offset * 8).div_ceil(6), (offset + text.len()) * 8 / 6);
    encoded.get(start..end).unwrap_or_default().to_owned()
}
