//! What can go wrong while a policy is applied to this machine.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use stockade_policy::{Origin, printable};

/// Why a box cannot be laid out or guarded. Every message ends with the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something about a path stands in the way.
    #[error("{}: {}\n  hint: {}", shown(.path), printable(.cause), printable(.fix))]
    Path { path: PathBuf, cause: String, fix: String },
    /// A link that a boxed program may have made leads out of the folder that the program could write.
    #[error(
        "{} is a link to {}, made while a box could write {}, so it is not followed\n  \
         hint: if you do mean {}, name it instead of the link; otherwise remove the link",
        shown(.link), shown(.target), shown(.folder), shown(.target)
    )]
    BoxLink { link: PathBuf, target: PathBuf, folder: PathBuf },
    /// A grant cannot be honoured.
    #[error("{key} ({origin}): {source}")]
    Grant { key: &'static str, origin: Origin, source: Box<Error> },
    #[error(transparent)]
    Git(#[from] crate::git::Fault),
    #[error(transparent)]
    Policy(Box<stockade_policy::Error>),
}

impl Error {
    pub fn path(path: impl Into<PathBuf>, cause: impl Display, fix: impl Into<String>) -> Error {
        Error::Path { path: path.into(), cause: cause.to_string(), fix: fix.into() }
    }

    /// Says which line or flag asked for the thing that failed.
    pub(crate) fn in_grant(self, key: &'static str, origin: &Origin) -> Error {
        Error::Grant { key, origin: origin.clone(), source: Box::new(self) }
    }
}

/// Why there is no program to start. Reports need none, so this is not an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("{}: {}\n  hint: {}", shown(.command), printable(.cause), printable(.fix))]
    NotFound { command: PathBuf, cause: String, fix: String },
    #[error("{}: {}\n  hint: {}", shown(.command), printable(.cause), printable(.fix))]
    NotExecutable { command: PathBuf, cause: String, fix: String },
    #[error("there is no command to run\n  hint: give one after `--`, or set `command` under [agent]")]
    Missing,
}

/// A path as it may be printed. A boxed program can choose file names.
pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
