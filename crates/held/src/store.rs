//! The files in a run's `held/` folder.
//!
//! ```text
//! lock            held by the run, and then by each apply or discard
//! run.json        the writable places, and when the run began
//! away.json       there while the files are on another machine
//! layers/N/       `upper` and `work`, or a copy and `copied.json`; gone once the changes are listed
//! changes.json    the list; it never changes
//! content/N       the new files; gone once nothing is held
//! progress.json   what was applied or discarded, and what an apply has yet to tidy up
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::Time;
use crate::error::Doing;
use crate::{Change, Error, How, LeftOut, Result};

const VERSION: u64 = 1;
pub(crate) const RUN: &str = "run.json";
pub(crate) const AWAY: &str = "away.json";
pub(crate) const LAYERS: &str = "layers";
pub(crate) const LIST: &str = "changes.json";
pub(crate) const CONTENT: &str = "content";
pub(crate) const PROGRESS: &str = "progress.json";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub start: Time,
    pub roots: Vec<Root>,
    /// Paths that run later for reasons of this run's own.
    pub runs_later: Vec<(Stored, String)>,
    /// Real folders that the run made.
    pub made: Vec<Stored>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    #[serde(with = "bytes")]
    pub path: PathBuf,
    pub how: How,
    pub layer: usize,
    /// Places in it that the box could not see, or not change.
    pub spared: Vec<Stored>,
    /// Whose new files are, if the caller is root.
    pub owner: (u32, u32),
    /// What was staged in `.git/index` at the start.
    pub staged: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct List {
    pub changes: Vec<Change>,
    pub left_out: Vec<LeftOut>,
    /// How many more were left out.
    pub more_left_out: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Places in the list.
    pub applied: Vec<usize>,
    /// Those that an apply began and did not finish.
    pub begun: Vec<usize>,
    /// All that was not applied is dropped.
    pub discarded: bool,
    /// How the names of an apply's temporary files start, and the real folders that may hold some.
    pub prefix: String,
    pub staging: Vec<Stored>,
    /// Real folders that are yet to get these modes, in this order.
    pub modes: Vec<(Stored, u32)>,
    /// The roots in which it makes links.
    pub linked: Vec<Stored>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stored(#[serde(with = "bytes")] pub PathBuf);

#[derive(Serialize)]
struct Versioned<T> {
    v: u64,
    #[serde(flatten)]
    value: T,
}

#[derive(Deserialize)]
struct Version {
    v: u64,
}

pub(crate) struct Lock(pub File);

impl Drop for Lock {
    /// Closing is not enough while a child that has just been forked shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Store(pub PathBuf);

impl Store {
    pub fn of(run_folder: &Path) -> Result<Store> {
        // The user may keep their state behind a link.
        Ok(Store(run_folder.canonicalize().doing("open", run_folder)?.join("held")))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn layer(&self, number: usize) -> PathBuf {
        self.0.join(LAYERS).join(number.to_string())
    }

    /// stockade's state folder, which holds `runs/ID/held`.
    pub fn state(&self) -> &Path {
        self.0.ancestors().nth(3).unwrap_or(&self.0)
    }

    pub fn lock(&self) -> Result<Lock> {
        let path = self.path("lock");
        let file = File::options().append(true).create(true).mode(0o600).open(&path).doing("open", &path)?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Busy),
            Err(TryLockError::Error(cause)) => Err(cause).doing("lock", &path),
        }
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.bytes(name)?.map(|bytes| self.parse(name, &bytes)).transpose()
    }

    pub fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.path(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some).doing("read", &self.path(name)),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, name: &str, bytes: &[u8]) -> Result<T> {
        let damaged = |cause: serde_json::Error| self.damaged(name, &cause.to_string());
        match serde_json::from_slice(bytes).map_err(damaged)? {
            Version { v: VERSION } => serde_json::from_slice(bytes).map_err(damaged),
            Version { v: found } => Err(Error::Version { path: self.path(name), found }),
        }
    }

    pub fn damaged(&self, name: &str, cause: &str) -> Error {
        Error::Damaged { path: self.path(name), cause: cause.to_owned() }
    }

    /// Replaces a file whole. The progress also reaches the disk, since changes to real files rest on it.
    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, new) = (self.path(name), self.path("new"));
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
            file.write_all(&serde_json::to_vec(&Versioned { v: VERSION, value })?)?;
            if name != PROGRESS {
                return fs::rename(&new, &path);
            }
            file.sync_data()?;
            fs::rename(&new, &path)?;
            File::open(&self.0)?.sync_all()
        };
        write().doing("write", &path)
    }

    /// Removes a folder, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        match stockade_host::remove_tree(&self.path(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            result => result.doing("remove", &self.path(name)),
        }
    }
}

/// A path in JSON: `%` and each byte that is not UTF-8 are written `%XX`.
pub(crate) mod bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        let mut text = String::new();
        for chunk in path.as_os_str().as_bytes().utf8_chunks() {
            text += &chunk.valid().replace('%', "%25");
            text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02x}")));
        }
        to.serialize_str(&text)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(from)?;
        let mut pieces = text.split('%');
        let mut bytes = Vec::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (digits, rest) = piece.split_at_checked(2).ok_or_else(|| Error::custom("a bad escape"))?;
            bytes.push(u8::from_str_radix(digits, 16).map_err(Error::custom)?);
            bytes.extend(rest.as_bytes());
        }
        Ok(OsString::from_vec(bytes).into())
    }
}

pub(crate) mod maybe_bytes {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Stored;

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        path.clone().map(Stored).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<Stored>::deserialize(from)?.map(|path| path.0))
    }
}
