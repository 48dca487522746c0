//! What a second supervisor tells the one that attends to it, as JSON Lines.

use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};
use stockade_gate::{Denial, Ending};
use stockade_policy::Labels;

use crate::output;

static LINK: OnceLock<Mutex<File>> = OnceLock::new();

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the id of its run.
    Started(String),
    /// Finished, printable text for the user. It may name the host's files, so no program may read it.
    Words(String),
    /// The lines and the title that tell the user of a step that waits. `None`: none waits any more.
    Notice(Option<(String, String)>),
    /// What it and its own children use, each time that it is measured.
    Usage(stockade_sandbox::Usage),
    /// The files that it wrote and that may later run outside, if it leaves the looking to its parent.
    Written(Vec<std::ffi::OsString>),
    /// Comes once and last, when the process is gone, however it ended.
    Ended(Outcome),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` if it never began a record.
    pub run: Option<String>,
    /// As `stockade run` would exit.
    pub status: u8,
    /// `None` if it did not close its record, and so has told neither its labels nor its denials.
    pub ending: Option<Ending>,
    pub labels: Labels,
    pub denials: Vec<Denial>,
    /// The limit that stopped it, or why its program did not start.
    pub words: Option<String>,
}

/// From now on our own words go over the link too, and standard error is the program's alone.
pub(super) fn begin(link: File) {
    let _ = LINK.set(Mutex::new(link));
    output::divert(|text| report(|| Report::Words(text.to_owned())));
}

/// Does nothing in a run that nobody attends to.
pub fn report(report: impl FnOnce() -> Report) {
    if let Some(link) = LINK.get()
        && let Ok(line) = serde_json::to_string(&report())
    {
        // If the parent is gone, this process is about to be.
        let _ = link.lock().unwrap_or_else(PoisonError::into_inner).write_all((line + "\n").as_bytes());
    }
}
