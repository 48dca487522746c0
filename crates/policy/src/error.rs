//! The one error type: what is wrong, where, and how to mend it.

use std::fmt;

use crate::printable;

/// Bad input. Its text is safe to print on a terminal, and may span several lines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
    /// The file's name and the line at fault, ready to print.
    pub(crate) excerpt: Option<String>,
}

impl Error {
    pub(crate) fn new(message: impl AsRef<str>) -> Error {
        Error { message: printable(message.as_ref()).into_owned(), hint: None, excerpt: None }
    }

    pub(crate) fn hint(self, hint: impl AsRef<str>) -> Error {
        Error { hint: Some(printable(hint.as_ref()).into_owned()), ..self }
    }

    /// What is wrong, on one line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(excerpt) = &self.excerpt {
            write!(f, "\n{excerpt}")?;
        }
        if let Some(hint) = &self.hint {
            write!(f, "\n  hint: {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
