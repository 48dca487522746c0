//! What the targets in `fuzz/` reach of this crate.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::store::Stored;
use crate::{Side, index, patch};

/// Git's index, a stored path, and two files with a NUL between them, whose hunks must turn one into the other.
pub fn held(data: &[u8]) {
    let _ = [20, 32].map(|id_length| index::entries(data, id_length));

    let _ = serde_json::from_value::<Stored>(String::from_utf8_lossy(data).into());
    let stored = serde_json::to_value(Stored(OsStr::from_bytes(data).into())).unwrap();
    assert_eq!(serde_json::from_value::<Stored>(stored).unwrap().0.as_os_str().as_bytes(), data);

    let mut files = data.splitn(2, |byte| *byte == 0);
    let (old, new) = (files.next().unwrap(), files.next().unwrap_or_default());
    let lines: Vec<_> = old.split_inclusive(|byte| *byte == b'\n').collect();
    let (mut made, mut at) = (Vec::new(), 0);
    for hunk in patch::hunks(old, new) {
        let start = hunk.old.0.saturating_sub(1);
        made.extend(lines[at..start].concat());
        at = start;
        for line in hunk.lines {
            if line.side != Side::New {
                assert_eq!(line.bytes, lines[at]);
                at += 1;
            }
            if line.side != Side::Old {
                made.extend(line.bytes);
            }
        }
        assert_eq!(at - start, hunk.old.1);
    }
    assert_eq!([made, lines[at..].concat()].concat(), new);
}
