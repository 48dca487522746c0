//! Subjects with globs in them.

/// A set of subjects.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(String);
