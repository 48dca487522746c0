//! Follows a pod until its run ends, and closes the run here however it ended.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;
use stockade_held::Holding;
use stockade_policy::printable;
use stockade_record::Ending;

use super::collect::Whereabouts;
use super::kubectl::text;
use super::launch::{Pod, items};
use super::line::Line;
use super::mirror::{Exit, Mirror};
use super::wire::{Down, PATIENCE, Stream, Up};
use crate::error::{Error, Result};
use crate::run::{ERROR, LIMIT, review};
use crate::{output, summary};

const RETRY: Duration = Duration::from_secs(1);
/// For the names in the stream of changes, beside their content.
const NAMES_BYTES: u64 = 1 << 30;
const DELETED: &str = "its pod was deleted in mid-run, by a person, a drain or the Job's deadline";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Attached,
    /// Only until the record has begun.
    Detach,
    /// The run lives on if this process goes.
    Collect,
}

/// Where the pod's streams go. One that has no place is dropped.
#[derive(Default)]
pub struct Outputs {
    pub stdout: Option<File>,
    pub stderr: Option<File>,
    pub link: Option<File>,
}

pub struct Follower {
    pub pod: Pod,
    pub line: Line,
    pub mirror: Mirror,
    pub holding: Holding,
    pub outputs: Outputs,
    pub mode: Mode,
    /// Of the changes.
    pub max_bytes: u64,
    pub quiet: bool,
}

/// What the pod has said so far, beside its record.
struct Heard {
    files: File,
    file_bytes: u64,
    is_evicted: bool,
    /// Why its output could not be passed on.
    fault: Option<String>,
}

enum Outcome {
    /// It had its last word. With a fault, its changes did not come.
    Ended {
        status: u8,
        fault: Option<String>,
    },
    Lost {
        status: u8,
        ending: Ending,
        why: String,
    },
}

/// Why this process stopped listening.
enum Parting {
    Over(Outcome),
    Detached,
    Left(Signal),
    OutOfReach(String),
}

impl Outputs {
    pub fn standard(link: Option<File>) -> io::Result<Outputs> {
        let (stdout, stderr) =
            (io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?);
        Ok(Outputs { stdout: Some(stdout.into()), stderr: Some(stderr.into()), link })
    }
}

impl Follower {
    pub fn follow(mut self) -> Result<u8> {
        let spool = self.mirror.folder().join("returning");
        let files = File::options().read(true).write(true).create(true).truncate(true).open(&spool)?;
        fs::remove_file(spool)?;
        let mut heard = Heard { files, file_bytes: 0, is_evicted: false, fault: None };
        let lost = |status, ending, why| Outcome::Lost { status, ending, why };
        let id = self.pod.run.clone();
        let outcome = match (self.listen(&mut heard), self.mode) {
            (Ok(Parting::Detached), _) => {
                Whereabouts::of(&self).write(self.mirror.folder())?;
                output::print(&format!("{id}\n"))?;
                if !self.quiet {
                    output::note(&format!(
                        "run {id} is detached; `stockade collect {id}` fetches its results"
                    ));
                }
                return Ok(0);
            }
            (Ok(Parting::Left(signal)), Mode::Collect) => {
                output::note(&format!("run {id} is still detached; `stockade stop {id}` ends it"));
                return Ok(128 | signal.as_raw() as u8);
            }
            (Ok(Parting::OutOfReach(why)), Mode::Collect) => {
                return Err(Error::new(format!("cannot reach the pod of run {id}: {why}")).hint("try again"));
            }
            // A full disk here must not cost the run.
            (Err(error), Mode::Collect) => {
                let job = super::objects::name(&id);
                return Err(
                    error.or_hint(format!("try again; to give the run up, first `kubectl delete job {job}`"))
                );
            }
            (Ok(Parting::Left(signal)), _) => {
                lost(128 | signal.as_raw() as u8, Ending::Stopped, "its pod was given up".to_owned())
            }
            (Ok(Parting::OutOfReach(why)), _) => {
                lost(ERROR, Ending::Error, format!("its pod is out of reach: {why}"))
            }
            (Err(error), _) => lost(ERROR, Ending::Error, error.to_string()),
            (Ok(Parting::Over(outcome)), _) => outcome,
        };
        let pod = self.pod.clone();
        let status = self.conclude(outcome, heard);
        pod.remove();
        status
    }

    fn listen(&mut self, heard: &mut Heard) -> Result<Parting> {
        let mut broken_since = None;
        loop {
            let cause = match self.line.connect(&self.pod) {
                Err(cause) => cause.to_string(),
                Ok(mut connection) => loop {
                    let frame = match connection.next() {
                        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return Err(cause.into()),
                        Err(_) => break connection.close(),
                        Ok(frame) => frame,
                    };
                    broken_since = None;
                    match frame {
                        Some(Down::Ended { status, fault }) => {
                            return Ok(Parting::Over(Outcome::Ended { status, fault }));
                        }
                        Some(frame) => self.take(frame, heard)?,
                        None => self.mirror.flush()?,
                    }
                    if self.mode == Mode::Detach && self.mirror.has_started() {
                        return Ok(Parting::Detached);
                    }
                },
            };
            if let Some(signal) = self.line.leaving() {
                return Ok(Parting::Left(signal));
            } else if let Some(lost) = self.fate() {
                return Ok(Parting::Over(lost));
            } else if broken_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return Ok(Parting::OutOfReach(cause));
            }
            thread::sleep(RETRY);
        }
    }

    fn take(&mut self, frame: Down, heard: &mut Heard) -> Result<()> {
        match frame {
            Down::Line { run, line } => self.mirror.take(&run, &line)?,
            Down::Words(text) => {
                output::say(&text.lines().map(|line| format!("{}\n", printable(line))).collect::<String>())
            }
            Down::Evicted => heard.is_evicted = true,
            Down::Bytes(Stream::Files, bytes) => {
                heard.file_bytes += bytes.len() as u64;
                if heard.file_bytes > self.max_bytes.saturating_add(NAMES_BYTES) {
                    return Err(Error::new("its changes are larger than max_file_mb"));
                }
                heard.files.write_all(&bytes)?;
            }
            Down::Bytes(stream, bytes) => {
                let Outputs { stdout, stderr, link } = &mut self.outputs;
                let slot = match stream {
                    Stream::Stdout => stdout,
                    Stream::Stderr => stderr,
                    _ => link,
                };
                if let Some(Err(cause)) = slot.as_mut().map(|file| write_patiently(file, &bytes)) {
                    *slot = None;
                    self.line.send(&Up::Closed(stream));
                    if cause.kind() != io::ErrorKind::BrokenPipe {
                        heard.fault = Some(format!("cannot pass on the program's output: {cause}"));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// What became of the pod, if it is gone for good.
    fn fate(&self) -> Option<Outcome> {
        let pod = self.pod.kubectl.get(&["pod", &self.pod.name]).ok()?;
        let ended = items(&pod, "/status/containerStatuses").find_map(|it| it.pointer("/state/terminated"));
        let (status, ending, why) = match ended {
            _ if pod.is_null() && self.mode == Mode::Collect => (
                ERROR,
                Ending::Error,
                "its pod is gone: it was deleted, or not collected within a day".to_owned(),
            ),
            _ if pod.is_null() => (ERROR, Ending::Error, DELETED.to_owned()),
            Some(ended) if text(ended, "/reason") == "OOMKilled" => {
                let why = "its pod ran out of memory\n  hint: raise max_memory_mb in [limits], or pass --memory-mb N";
                (LIMIT, Ending::Limit, why.to_owned())
            }
            _ if text(&pod, "/status/reason") == "Evicted" => {
                (ERROR, Ending::Error, format!("its pod was evicted: {}", text(&pod, "/status/message")))
            }
            Some(_) if !text(&pod, "/metadata/deletionTimestamp").is_empty() => {
                (ERROR, Ending::Error, DELETED.to_owned())
            }
            Some(ended) => {
                (ERROR, Ending::Error, format!("its pod has ended: {}", text(ended, "/message").trim()))
            }
            None => return None,
        };
        Some(Outcome::Lost { status, ending, why })
    }

    fn conclude(self, outcome: Outcome, mut heard: Heard) -> Result<u8> {
        let Follower { pod, mut mirror, mut holding, max_bytes, quiet, .. } = self;
        let (id, folder, told) = (&pod.run, mirror.folder().to_owned(), mirror.exit.take());
        let error = |why: String| (ERROR, Ending::Error, why);
        // What the pod's own record does not say, and why the changes did not come.
        let (mut trouble, mut lack) = match outcome {
            Outcome::Ended { status, fault: None } if !mirror.has_started() => {
                drop(holding);
                stockade_held::discard(&folder)?;
                return Ok(status);
            }
            Outcome::Ended { fault, .. } if heard.is_evicted => (Some(error(DELETED.to_owned())), fault),
            Outcome::Ended { status, fault: None } if told.is_none() => {
                (Some(error(format!("the supervisor in its pod died with status {status}"))), None)
            }
            Outcome::Ended { fault, .. } => (heard.fault.map(error), fault),
            Outcome::Lost { status, ending, why } => {
                output::say(&summary::closing(id, &mirror.summary));
                (Some((status, ending, why.clone())), Some(why))
            }
        };
        if lack.is_none() {
            heard.files.rewind()?;
            lack =
                holding.take_back(&mut BufReader::new(heard.files), max_bytes).err().map(|it| it.to_string());
        }
        if lack.is_some() {
            holding.give_up()?;
        }
        let mut held = None;
        let words = review::close(holding, id, |count, digest| held = Some((count, digest.to_owned())));
        trouble = trouble.or(lack.clone().or(words.as_ref().err().map(Error::to_string)).map(error));
        let exit = match (&trouble, told) {
            (None, Some(exit)) => exit,
            _ => {
                let (status, ending, why) =
                    trouble.clone().unwrap_or_else(|| error("it has no exit".to_owned()));
                if !mirror.has_started() {
                    return Err(Error::new(format!("the run did not start: {why}")));
                }
                Exit { status, ending, reason: Some(why), time: Timestamp::now() }
            }
        };
        mirror.close(held, &exit)?;
        Whereabouts::remove(&folder)?;
        if let Some((.., why)) = trouble {
            let changes = if lack.is_some() { "; its changes did not come back" } else { "" };
            output::note(&format!("run {id}: {why}\n  `stockade show {id}` has its record so far{changes}"));
        }
        words.iter().filter(|_| lack.is_none() && !quiet).for_each(|text| output::note(text));
        Ok(exit.status)
    }
}

/// Another process may have made the stream non-blocking.
fn write_patiently(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = bytes.get(count..).unwrap_or_default(),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None);
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}
