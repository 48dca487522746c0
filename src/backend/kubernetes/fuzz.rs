//! What a pod says of its records, for the `commands` target in `fuzz/`.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]
#![allow(dead_code, reason = "the binary never calls it")]

use std::path::Path;

use stockade_record::{Entry, Store, Verdict};

use super::line::Line;
use super::mirror::Mirror;

/// Each line is a run's id, a space and an event. The pod's run is `own`.
pub fn mirror(state: &Path, own: &str, data: &[u8]) {
    let store = Store::new(state);
    let writer = store.create_as(Some(own), 1 << 20).unwrap();
    let mut mirror = Mirror::new(store, writer, 1 << 20, Line::new(), None, jiff::Timestamp::UNIX_EPOCH);
    for line in String::from_utf8_lossy(data).lines() {
        let (run, line) = line.split_once(' ').unwrap_or((own, line));
        // A waiting step would leave a desk's thread behind.
        let waits = Entry::parse(line.as_bytes()).is_some_and(|it| it.event.verdict == Some(Verdict::Ask));
        if waits || mirror.take(run, line.as_bytes()).is_err() {
            break;
        }
    }
    if let Some(exit) = mirror.exit.take() {
        let _ = mirror.close(None, &exit);
    }
    mirror.flush().unwrap();
}
