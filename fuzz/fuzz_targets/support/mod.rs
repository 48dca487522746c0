//! What several targets need.

#![allow(dead_code, reason = "each target uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use stockade_gate::{Gate, Start};
use stockade_policy::{Caller, Policy, Rules, printable};
use stockade_record::Store;

/// A folder of this process's own.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = std::env::temp_dir().join(format!("stockade-fuzz-{}", std::process::id()));
        for below in ["home", "project"] {
            fs::create_dir_all(folder.join(below)).unwrap();
        }
        folder
    });
    &FOLDER
}

pub fn caller() -> Caller {
    let env = [("DATA", "/srv/a*b"), ("EMPTY", "")].map(|(name, value)| (name.into(), value.into())).into();
    Caller { cwd: scratch().join("project"), home: scratch().join("home"), env }
}

/// A gate with a fresh record, which takes the place of the last one's.
pub fn gate(policy: Policy) -> Gate {
    let _ = fs::remove_dir_all(scratch().join("runs"));
    let writer = Store::new(scratch()).create(u64::MAX).unwrap();
    Gate::new(Rules { policy, ..Rules::default() }, writer, Start::default()).unwrap()
}

/// But for its line ends, `text` cannot steer a terminal.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(text.split('\n').all(|line| printable(line) == line), "{text:?}");
}

/// The value, if there is one. An error must be safe to show.
#[track_caller]
pub fn read<T>(result: Result<T, stockade_policy::Error>) -> Option<T> {
    result.inspect_err(|error| assert_printable(&error.to_string())).ok()
}
