//! Finds personal data and keys in text. Each detector is one pass in linear time, with nothing to compile.

mod checks;
mod email;
mod keys;
mod masks;
mod numbers;
mod phone;
#[cfg(test)]
mod tests;
mod words;

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;

pub use masks::{Full, Masks};

/// What was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Email,
    Phone,
    Card,
    Iban,
    NationalId,
    Key,
}

impl Kind {
    /// Its name in the record.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Email => "email",
            Kind::Phone => "phone",
            Kind::Card => "card",
            Kind::Iban => "iban",
            Kind::NationalId => "national_id",
            Kind::Key => "key",
        }
    }
}

/// One value, and the bytes of the text that it takes up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    pub at: Range<usize>,
}

/// No detector finds anything in fewer bytes.
const SHORTEST: usize = 6;

/// Everything in `text`, in order. Findings that overlap become one.
pub fn find(text: &str) -> Vec<Finding> {
    let mut found = Vec::new();
    if text.len() >= SHORTEST {
        email::find(text, &mut found);
        keys::find(text, &mut found);
        numbers::find(text.as_bytes(), &mut found);
    }
    merged(found)
}

fn merged(mut found: Vec<Finding>) -> Vec<Finding> {
    found.sort_by_key(|finding| finding.at.start);
    found.dedup_by(|next, first| {
        let overlaps = next.at.start < first.at.end;
        if overlaps {
            first.at.end = first.at.end.max(next.at.end);
        }
        overlaps
    });
    found
}

/// `text` with each value replaced for good by its kind, as in `[email]`.
pub fn redact(text: &str) -> Cow<'_, str> {
    let found = find(text);
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    let Ok(redacted) = replace(text, &found, |kind, _, out| {
        out.extend(["[", kind.name(), "]"]);
        Ok::<_, Infallible>(())
    });
    Cow::Owned(redacted)
}

/// Copies `text`, and has `write` put something in the place of each finding.
fn replace<E>(
    text: &str,
    found: &[Finding],
    mut write: impl FnMut(Kind, &str, &mut String) -> Result<(), E>,
) -> Result<String, E> {
    let mut out = String::with_capacity(text.len());
    let mut done = 0;
    for Finding { kind, at } in found {
        out.push_str(text.get(done..at.start).unwrap_or_default());
        write(*kind, text.get(at.clone()).unwrap_or_default(), &mut out)?;
        done = at.end;
    }
    out.push_str(text.get(done..).unwrap_or_default());
    Ok(out)
}
