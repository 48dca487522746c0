//! The folder of kept runs: `record.jsonl`, `seal` and `mac` in each `runs/ID`.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::text::digest;
use crate::{Error, Key, Ledger, Overview, Run, Writer, seal};

pub(crate) const RECORD: &str = "record.jsonl";
pub(crate) const SEAL: &str = "seal";
pub(crate) const MAC: &str = "mac";
/// There while a run goes on elsewhere with nobody attached. Its backend says what is in it.
pub const DETACHED: &str = "detached.json";
/// Beside `runs`.
const KEY: &str = "keys/receipts-v1.pem";

/// No look-alikes, and no vowels: an id never spells a word, `last` least of all.
const ID_LETTERS: &[u8] = b"23456789bcdfghjkmnpqrstvwxz";
const ID_LENGTH: usize = 6;
const ID_TRIES: usize = 100;
/// How many ids an error lists when a prefix fits several.
const IDS_LISTED: usize = 5;

#[derive(Clone, Debug)]
pub struct Store {
    runs: PathBuf,
}

impl Store {
    /// Touches nothing on disk.
    pub fn new(state_dir: &Path) -> Store {
        Store { runs: state_dir.join("runs") }
    }

    /// Makes a run, whose record may grow to `max_bytes`.
    pub fn create(&self, max_bytes: u64) -> Result<Writer, Error> {
        self.create_as(None, max_bytes)
    }

    /// As [`Store::create`]. A run that has a record on two machines has one `id`, which may be anybody's text.
    pub fn create_as(&self, id: Option<&str>, max_bytes: u64) -> Result<Writer, Error> {
        let failed = |cause| Error::Create { path: self.runs.clone(), cause };
        let (id, folder) = self.claim(id).map_err(failed)?;
        self.key()
            .and_then(|key| Writer::create(id, folder.clone(), max_bytes, &key).map_err(failed))
            .inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    /// Goes on with the record of a run that has not ended, from the last event that its keyed seal covers.
    pub fn resume(&self, run: &Run, max_bytes: u64) -> Result<Writer, Error> {
        let (key, mut has_ended) = (self.key()?, false);
        let sealed = run.vouch(&key, |entry| has_ended |= entry.event.kind == "exit")?.sealed;
        let (mut reader, mut bytes) = (run.read()?, 0);
        for _ in 0..sealed {
            bytes += reader.next_line()?.map_or(0, |line| line.bytes.len() as u64 + 1);
        }
        let failed = |cause| Error::io("go on with", run.folder(), cause);
        if has_ended || sealed == 0 {
            return Err(failed(io::Error::other("its record is closed")));
        }
        Writer::resume(run, max_bytes, &key, (sealed, bytes, reader.head())).map_err(failed)
    }

    /// The signing key, which is made if there is none.
    pub fn key(&self) -> Result<Key, Error> {
        Key::read_or_make(&self.runs.with_file_name(KEY))
    }

    /// The signing key, if there is one.
    pub fn key_if_any(&self) -> Result<Option<Key>, Error> {
        Key::read(&self.runs.with_file_name(KEY))
    }

    /// The run with this very id, which may be anybody's text.
    pub fn get(&self, id: &str) -> Option<Run> {
        let folder = is_id(id).then(|| self.runs.join(id))?;
        fs::symlink_metadata(&folder).ok()?.is_dir().then(|| Run::new(id.to_owned(), folder))
    }

    /// The spend of the agent of that name, for the run `run`.
    pub fn ledger(&self, agent: &str, run: &str) -> Ledger {
        // A manifest may give any name, and names that differ must not share a folder.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let name = if agent.len() <= 64 && agent.bytes().all(plain) {
            agent.to_owned()
        } else {
            format!("={}", digest(agent.as_bytes()))
        };
        Ledger::new(self.clone(), self.runs.with_file_name("spend").join(name), run)
    }

    /// Whether the run with this very id goes on.
    pub fn is_live(&self, id: &str) -> bool {
        seal::is_held(&self.runs.join(id).join(SEAL)).unwrap_or(false)
    }

    /// `mkdir` fails on a name that is taken, which makes ids unique without a look at the others.
    fn claim(&self, wanted: Option<&str>) -> io::Result<(String, PathBuf)> {
        let make = |path: &Path, parents| DirBuilder::new().mode(0o700).recursive(parents).create(path);
        for _ in 0..ID_TRIES {
            let id = match wanted {
                Some(id) if is_id(id) => id.to_owned(),
                Some(_) => break,
                None => random_id()?,
            };
            let folder = self.runs.join(&id);
            match make(&folder, false) {
                Ok(()) => return Ok((id, folder)),
                Err(cause) if cause.kind() == ErrorKind::NotFound => make(&self.runs, true)?,
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                Err(cause) => return Err(cause),
            }
        }
        Err(io::Error::other("found no free run id"))
    }

    /// Every run, newest first. One that cannot be read is listed as such.
    pub fn list(&self) -> Result<Vec<(Run, Overview)>, Error> {
        let mut runs: Vec<_> = self.runs()?.into_iter().map(|run| (run.clone(), run.overview())).collect();
        runs.sort_by_key(|(_, overview)| Reverse(overview.start));
        Ok(runs)
    }

    /// The run that `name` stands for: an id, a prefix of only one id, or `last`.
    pub fn find(&self, name: &str) -> Result<Run, Error> {
        let mut runs = self.runs()?;
        if name == "last" {
            // Of runs that began together, the one that `list` puts first.
            let newest = runs.into_iter().min_by_key(|run| Reverse(run.start()));
            return newest.ok_or_else(|| Error::Empty(self.runs.clone()));
        }
        // An empty name is more likely an unset shell variable than a wish for the only run.
        let prefix = name.to_ascii_lowercase();
        runs.retain(|run| !prefix.is_empty() && run.id().starts_with(&prefix));
        match runs.as_slice() {
            [] => Err(Error::NotFound(name.to_owned())),
            [run] => Ok(run.clone()),
            several => Err(Error::Ambiguous {
                name: name.to_owned(),
                count: several.len(),
                some: several.iter().take(IDS_LISTED).map(Run::id).collect::<Vec<_>>().join(", "),
            }),
        }
    }

    /// In order of id. Only a real folder named like an id is a run: `prune` must touch nothing else.
    pub fn runs(&self) -> Result<Vec<Run>, Error> {
        let failed = |cause| Error::io("list", &self.runs, cause);
        let entries = match fs::read_dir(&self.runs) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(failed)?,
        };
        let mut runs = Vec::new();
        for entry in entries {
            let entry = entry.map_err(failed)?;
            if let Ok(id) = entry.file_name().into_string()
                && is_id(&id)
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                runs.push(Run::new(id, entry.path()));
            }
        }
        runs.sort_by(|a, b| a.id().cmp(b.id()));
        Ok(runs)
    }
}

fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|letter| ID_LETTERS.contains(&letter))
}

fn random_id() -> io::Result<String> {
    let mut bytes = [0; ID_LENGTH];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    let letters = bytes.iter().filter_map(|&byte| ID_LETTERS.get(usize::from(byte) % ID_LETTERS.len()));
    Ok(letters.copied().map(char::from).collect())
}

pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path)
}

/// Opens a regular file to read. Anything else in its place could hang the reader or never end.
pub(crate) fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}
