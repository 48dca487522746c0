//! One kept run, and what its first and last lines tell of it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::reader::{Entry, parse};
use crate::store::{DETACHED, RECORD, SEAL, open_plain};
use crate::text::MAX_LINE;
use crate::{Ending, Error, Reader, Supervisor, seal};

/// How much of a record's end to read in search of a line: what nearly always does, then what must.
const WINDOWS: [usize; 2] = [4096, 2 * MAX_LINE];
/// A run's folder exists a moment before its lock. So long, a folder with no record counts as live.
const SETTING_UP: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Run {
    id: String,
    folder: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum State {
    Running,
    Detached,
    Exited,
    Denied,
    Limit,
    Stopped,
    Error,
    Crashed,
    Unreadable,
}

/// A run at a glance. The chain is not checked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Overview {
    pub id: String,
    pub start: Timestamp,
    pub duration_ms: Option<u64>,
    pub state: State,
    pub status: Option<u8>,
    pub denials: Option<u64>,
    pub agent: Option<String>,
    pub command: Vec<String>,
    pub cwd: Option<String>,
    /// The run that started this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Why the state is `unreadable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Run {
    pub(crate) fn new(id: String, folder: PathBuf) -> Run {
        Run { id, folder }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The file that marks it as detached, if it is there.
    pub fn detached_file(&self) -> PathBuf {
        self.folder.join(DETACHED)
    }

    pub fn read(&self) -> Result<Reader, Error> {
        // The seal is written last and read first, so a run that ends meanwhile does not look changed.
        Reader::open(self.folder.join(RECORD), seal::last_link(&self.folder.join(SEAL))?)
    }

    /// The process that runs it, if it is live.
    pub fn supervisor(&self) -> Result<Option<Supervisor>, Error> {
        Supervisor::holding(&self.folder.join(SEAL), &self.id)
    }

    pub fn is_live(&self) -> Result<bool, Error> {
        let bare = matches!(self.folder.join(RECORD).try_exists(), Ok(false));
        let setting_up = bare && Timestamp::now().duration_since(self.made()).abs() < SETTING_UP;
        Ok(setting_up || seal::is_held(&self.folder.join(SEAL))?)
    }

    /// Deletes the run, unless it is live.
    pub fn remove(&self) -> Result<(), Error> {
        if self.is_live()? {
            return Err(Error::Running(self.id.clone()));
        }
        match fs::remove_dir_all(&self.folder) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::io("remove", &self.folder, cause))
            }
            _ => Ok(()),
        }
    }

    pub fn overview(&self) -> Overview {
        let mut overview = Overview {
            id: self.id.clone(),
            start: self.made(),
            duration_ms: None,
            state: State::Unreadable,
            status: None,
            denials: None,
            agent: None,
            command: Vec::new(),
            cwd: None,
            parent: None,
            problem: None,
        };
        match self.glance(&mut overview) {
            Ok(state) => overview.state = state,
            Err(problem) => overview.problem = Some(problem.to_string()),
        }
        overview
    }

    /// The digest in its `held` event, which is among the last. A run that crashed has none.
    pub fn held_digest(&self) -> Result<Option<String>, Error> {
        let path = self.folder.join(RECORD);
        let read = |file: File| {
            let size = file.metadata()?.len();
            let mut bytes = vec![0; size.min(2 * MAX_LINE as u64) as usize];
            let from = size - bytes.len() as u64;
            file.read_exact_at(&mut bytes, from).map(|()| bytes)
        };
        let bytes = open_plain(&path).and_then(read).map_err(|cause| Error::io("read", &path, cause))?;
        let mut entries = bytes.rsplit(|&byte| byte == b'\n').filter_map(|line| parse(line, &path).ok()?);
        let held = entries.find(|entry| entry.event.kind == "held");
        Ok(held.and_then(|held| held.event.digest).map(String::from))
    }

    /// Whether a person started it, not another run, and when. Less work than `overview`.
    pub(crate) fn start(&self) -> (bool, Timestamp) {
        let path = self.folder.join(RECORD);
        let line = open_plain(&path).and_then(|file| first_line(&file)).ok().flatten();
        let first = line.as_ref().and_then(|line| parse(line, &path).ok()?);
        first.map_or_else(|| (true, self.made()), |first| (first.event.parent.is_none(), first.time))
    }

    /// Stands in for the start of a run whose record does not give it.
    fn made(&self) -> Timestamp {
        let time = fs::metadata(&self.folder).and_then(|folder| folder.modified());
        time.ok().and_then(|time| Timestamp::try_from(time).ok()).unwrap_or(Timestamp::UNIX_EPOCH)
    }

    fn glance(&self, overview: &mut Overview) -> Result<State, Error> {
        // Asked before the record is read, so a run that ends meanwhile does not look crashed.
        let live = self.is_live()?;
        let unfinished = match live {
            true => State::Running,
            false if self.detached_file().exists() => State::Detached,
            false => State::Crashed,
        };
        let path = self.folder.join(RECORD);
        let failed = |cause| Error::io("read", &path, cause);
        let file = match open_plain(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(unfinished),
            file => file.map_err(failed)?,
        };

        let Some(line) = first_line(&file).map_err(failed)? else { return Ok(unfinished) };
        let first = entry(&line, &path, "first")?;
        overview.start = first.time;
        overview.agent = first.event.agent.map(String::from);
        overview.cwd = first.event.cwd.map(String::from);
        overview.parent = first.event.parent.map(String::from);
        overview.command = first.event.command;

        let line = last_line(&file).map_err(failed)?;
        let last = entry(&line, &path, "last")?;
        let ended = last.event.kind == "exit";
        let end = if live && !ended { Timestamp::now() } else { last.time };
        overview.duration_ms = end.duration_since(overview.start).as_millis().try_into().ok();
        if !ended {
            return Ok(unfinished);
        }
        (overview.status, overview.denials) = (last.event.status, last.event.denials);
        Ok(match last.event.ending {
            Some(Ending::Denied) => State::Denied,
            Some(Ending::Limit) => State::Limit,
            Some(Ending::Stopped) => State::Stopped,
            Some(Ending::Error) => State::Error,
            Some(Ending::Exited | Ending::Signalled | Ending::Unknown) | None => State::Exited,
        })
    }
}

impl From<State> for &'static str {
    fn from(state: State) -> &'static str {
        match state {
            State::Running => "running",
            State::Detached => "detached",
            State::Exited => "exited",
            State::Denied => "denied",
            State::Limit => "limit",
            State::Stopped => "stopped",
            State::Error => "error",
            State::Crashed => "crashed",
            State::Unreadable => "unreadable",
        }
    }
}

fn entry<'a>(line: &'a [u8], path: &Path, which: &'static str) -> Result<Entry<'a>, Error> {
    parse(line, path)?.ok_or_else(|| Error::Damaged { path: path.to_owned(), which })
}

fn first_line(file: &File) -> io::Result<Option<Vec<u8>>> {
    let size = file.metadata()?.len();
    for window in WINDOWS {
        let mut bytes = vec![0; size.min(window as u64) as usize];
        file.read_exact_at(&mut bytes, 0)?;
        if let Some(end) = bytes.iter().position(|&byte| byte == b'\n') {
            bytes.truncate(end);
            return Ok(Some(bytes));
        }
    }
    Ok(None)
}

/// The last line that has its newline; empty if there is none of a length that an event can have.
fn last_line(file: &File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    for window in WINDOWS {
        let from = size.saturating_sub(window as u64);
        let mut bytes = vec![0; (size - from) as usize];
        file.read_exact_at(&mut bytes, from)?;
        // The first piece is what follows the last newline: nothing, or a torn line.
        let mut pieces = bytes.rsplit(|&byte| byte == b'\n').skip(1);
        if let Some(line) = pieces.next()
            && (from == 0 || pieces.next().is_some())
        {
            return Ok(line.to_vec());
        }
    }
    Ok(Vec::new())
}
