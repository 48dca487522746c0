//! What can go wrong with the store, and with a record that is being written.

use std::io;
use std::path::{Path, PathBuf};

use crate::FORMAT;

/// A run could not be made, found, read, stopped or removed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot keep a record in {path}: {cause}; set XDG_STATE_HOME to a folder that you can write")]
    Create { path: PathBuf, cause: io::Error },
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} is in record format {found}, and this stockade reads format {FORMAT}; upgrade stockade")]
    Newer { path: PathBuf, found: u64 },
    #[error("{path} is damaged: its {which} line is not an event")]
    Damaged { path: PathBuf, which: &'static str },
    #[error("no runs are kept in {0} yet; `stockade run` makes one")]
    Empty(PathBuf),
    #[error("no run has an id that starts with {0:?}; `stockade runs` lists them")]
    NotFound(String),
    #[error("{name:?} starts the ids of {count} runs ({some}); type more of the id")]
    Ambiguous { name: String, count: usize, some: String },
    #[error("run {0} is still running; `stockade stop {0}` ends it")]
    Running(String),
    #[error("run {0} is detached; `stockade collect {0}` waits for its end and fetches its record")]
    Detached(String),
    #[error("run {0} was started in another PID namespace, such as a container; stop it from there")]
    OutOfReach(String),
    #[error(
        "cannot read the signing key {path}: {cause}; restore it, or remove it to get a new one, which \
         cannot vouch for earlier runs"
    )]
    Key { path: PathBuf, cause: io::Error },
    #[error("the signing key was refused by the Ed25519 code")]
    Signing,
    #[error("run {run} can have no receipt: {reason}")]
    Unvouched { run: String, reason: String },
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Error {
        Error::Io { action, path: path.to_owned(), cause: cause.into() }
    }
}

/// An event could not be recorded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the run's record has reached max_record_mb")]
    TooLarge,
    #[error("{0}")]
    Io(String),
}
