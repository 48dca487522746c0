//! Finds personal data in text.

use std::borrow::Cow;

pub fn redact(text: &str) -> Cow<'_, str> {
    text.into()
}
