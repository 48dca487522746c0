//! Bounds the children of a whole family, with files that all its supervisors share.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

use crate::error::{Error, Result};

/// A sort of child, which is counted by itself.
pub struct Kind {
    pub name: &'static str,
    pub most_at_once: usize,
    /// Each start leaves a record.
    pub most_in_all: u64,
    /// Whether all its denials can fail its parent's run, or only those that the parent would have met too.
    pub fails_parent: bool,
}

/// The place is free again when the file is closed, also by the death of this process.
pub(super) fn take(folder: &Path, kind: &Kind) -> Result<File> {
    let Kind { name, most_at_once, most_in_all, .. } = kind;
    let open = |file: String| File::options().append(true).create(true).open(folder.join(file));
    for place in 0..*most_at_once {
        let seat = open(format!("{name}-{place}"))?;
        if seat.try_lock().is_err() {
            continue;
        }
        let mut starts = open(format!("{name}-starts"))?;
        if starts.metadata()?.len() < *most_in_all {
            starts.write_all(b".")?;
            if starts.stream_position()? <= *most_in_all {
                return Ok(seat);
            }
        }
        return Err(Error::new(format!("a family starts at most {most_in_all} {name}s, and this one has")));
    }
    Err(Error::new(format!("a family runs at most {most_at_once} {name}s at once; wait for one to end")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_free_again_and_a_start_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let kind = Kind { name: "kid", most_at_once: 2, most_in_all: 3, fails_parent: false };
        let take = || take(folder.path(), &kind).map_err(|error| error.to_string());
        let (first, _second) = (take().unwrap(), take().unwrap());
        assert!(take().unwrap_err().contains("2 kids at once"));
        first.unlock().unwrap();
        take().unwrap().unlock().unwrap();
        assert!(take().unwrap_err().contains("starts at most 3 kids"));
    }
}
