//! What can go wrong with held changes.

use std::io;
use std::path::{Path, PathBuf};

use stockade_policy::printable;

use crate::Conflict;

pub type Result<T> = std::result::Result<T, Error>;

/// Conflicts that an error names one by one.
const MAX_NAMED: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", shown(.path))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "these changes are in use, by their run or by another apply or discard\n  hint: wait until it ends"
    )]
    Busy,
    #[error(
        "this run's files have not come back from where it ran\n  \
         hint: `stockade collect` fetches those of a detached run; `stockade discard` gives them up"
    )]
    Away,
    #[error("{} is damaged: {}\n  hint: `stockade discard` drops the run's changes", shown(.path), printable(.cause))]
    Damaged { path: PathBuf, cause: String },
    #[error("{} has format {found}, which this stockade does not know\n  hint: use a newer stockade", shown(.path))]
    Version { path: PathBuf, found: u64 },
    #[error(
        "the run changed too many files to list\n  hint: copy what you need from {}, then `stockade discard` the run",
        shown(.0)
    )]
    TooMany(PathBuf),
    #[error("no held change is at or below {}\n  hint: `stockade diff RUN --stat` lists them", shown(.0))]
    NoSuchChange(PathBuf),
    #[error(
        "what is held for {} is not what was listed when the run ended\n  hint: apply other paths, or discard the run",
        shown(.0)
    )]
    Altered(PathBuf),
    #[error(transparent)]
    Ledger(#[from] stockade_host::Error),
    /// Nothing was applied.
    #[error("nothing was applied, because of:{}", named(.0))]
    Conflicts(Vec<Conflict>),
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

fn named(conflicts: &[Conflict]) -> String {
    let line = |conflict: &Conflict| format!("\n  {}: {}", shown(&conflict.path), conflict.reason);
    let more = conflicts.len().saturating_sub(MAX_NAMED);
    let rest = (more > 0).then(|| format!("\n  and {more} more"));
    conflicts.iter().take(MAX_NAMED).map(line).chain(rest).collect()
}

/// Says what was being done to which path.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
