//! The client's end of the connection to a pod. It may break at any byte, and then goes on from where it was.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::process::{Child, ChildStdout};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::launch::Pod;
use super::objects::AGENT;
use super::pod::PROGRAM;
use super::wire::{self, BEAT, CHUNK, Down, MAX_FRAME, Up};

/// A connection that is silent for so long is made anew.
const SILENCE: Duration = Duration::from_secs(25);
const LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// The pod is told each time that so much more of its journal is dealt with.
const REPORT_BYTES: u64 = 1 << 20;
/// Less than those who ask the desk wait.
const ANSWER: Duration = Duration::from_secs(15);

/// Shared by all threads that speak to the pod.
#[derive(Clone, Default)]
pub struct Line(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    /// What the pod has yet to confirm, and how much went before that.
    unconfirmed: VecDeque<u8>,
    confirmed: u64,
    /// How far this connection has got. The next one writes the same bytes to the same places of the inbox.
    sent: u64,
    /// The size of the inbox when this process first reached it.
    base: Option<u64>,
    seen: u64,
    connection: u64,
    is_feeding: bool,
    /// By the end of each request in our own count.
    answers: BTreeMap<u64, Option<String>>,
    leaving: Option<Signal>,
}

pub struct Connection {
    kubectl: Child,
    from: BufReader<Patient>,
    line: Line,
}

/// Fails after a long silence, and when the user leaves.
struct Patient(ChildStdout, Line);

impl Line {
    pub fn new() -> Line {
        Line::default()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.0.0));
        self.0.1.notify_all();
        result
    }

    fn wait(&self, patience: Duration, until: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.0.1.wait_timeout_while(lock(&self.0.0), patience, |state| !until(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn send(&self, frame: &Up) {
        self.change(|state| state.push(frame));
    }

    /// Asks a desk in the pod.
    pub fn ask(&self, run: String, request: String) -> Option<String> {
        let end = self.change(|state| {
            let end = state.push(&Up::Ask { run, request });
            state.answers.insert(end, None);
            end
        });
        self.wait(ANSWER, |state| state.answers.get(&end).is_some_and(Option::is_some))
            .answers
            .remove(&end)?
    }

    /// Passes `input` on, no faster than the pod takes it.
    pub fn feed(&self, mut input: File) -> io::Result<()> {
        let line = self.clone();
        let feed = move || loop {
            let mut chunk = vec![0; CHUNK];
            let _ = poll(&mut [PollFd::new(&input, PollFlags::IN)], None);
            let count = input.read(&mut chunk).unwrap_or(0);
            chunk.truncate(count);
            line.change(|state| (state.is_feeding, _) = (true, state.push(&Up::Input(chunk))));
            if count == 0 {
                return;
            }
            while line.wait(BEAT, |state| !state.is_feeding).is_feeding {}
        };
        thread::Builder::new().name("input".into()).spawn(feed).map(drop)
    }

    pub fn leave(&self, signal: Signal) {
        self.change(|state| state.leaving = Some(signal));
    }

    pub fn leaving(&self) -> Option<Signal> {
        lock(&self.0.0).leaving
    }

    pub fn connect(&self, pod: &Pod) -> io::Result<Connection> {
        let (seen, at, number) = self.change(|state| {
            (state.connection, state.sent) = (state.connection + 1, state.confirmed);
            (state.seen, state.base.map(|base| base + state.confirmed), state.connection)
        });
        let (journal, inbox) = (format!("--journal={seen}"), at.map(|at| format!("--inbox={at}")));
        let words =
            ["exec", "--stdin", &pod.name, "--container", AGENT, "--", PROGRAM, "pod", "attach", &journal];
        let mut kubectl = pod.kubectl.spawn(&[&words[..], inbox.as_deref().as_slice()].concat())?;
        let (mut to, stdout) =
            kubectl.stdin.take().zip(kubectl.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let reader = BufReader::with_capacity(CHUNK, Patient(stdout, self.clone()));
        let mut connection = Connection { kubectl, from: reader, line: self.clone() };
        let mut base = [0; 8];
        if connection.from.read_exact(&mut base).is_err() {
            return Err(io::Error::other(connection.close()));
        }
        self.change(|state| {
            state.base.get_or_insert(u64::from_le_bytes(base).min(u64::MAX / 2));
            state.push(&Up::Seen(seen));
        });
        let (line, mut beat) = (self.clone(), Instant::now());
        thread::Builder::new().name("line".into()).spawn(move || -> io::Result<()> {
            loop {
                let mut state =
                    line.wait(BEAT, |state| state.connection != number || state.end() > state.sent);
                if state.connection != number {
                    return Ok(());
                } else if beat.elapsed() >= BEAT {
                    let seen = state.seen;
                    state.push(&Up::Seen(seen));
                    beat = Instant::now();
                }
                let bytes: Vec<u8> =
                    state.unconfirmed.iter().skip((state.sent - state.confirmed) as usize).copied().collect();
                state.sent = state.end();
                drop(state);
                to.write_all(&bytes)?;
            }
        })?;
        Ok(connection)
    }
}

impl State {
    fn end(&self) -> u64 {
        self.confirmed + self.unconfirmed.len() as u64
    }

    fn push(&mut self, frame: &Up) -> u64 {
        self.unconfirmed.extend(wire::encode(frame));
        self.end()
    }
}

impl Connection {
    /// The next frame that is not about the line itself.
    pub fn next(&mut self) -> io::Result<Option<Down>> {
        let (frame, size) = wire::decode(&mut self.from, MAX_FRAME)?;
        Ok(self.line.change(|state| {
            let (before, base) = (state.seen, state.base.unwrap_or(0));
            state.seen += size;
            if state.seen / REPORT_BYTES > before / REPORT_BYTES {
                state.push(&Up::Seen(state.seen));
            }
            match frame {
                Down::Took(end) => {
                    let count = end.saturating_sub(base).min(state.sent).saturating_sub(state.confirmed);
                    state.unconfirmed.drain(..count as usize);
                    state.confirmed += count;
                }
                Down::Fed => state.is_feeding = false,
                Down::Answer { asked, reply } => {
                    let waiting = asked.checked_sub(base).and_then(|end| state.answers.get_mut(&end));
                    waiting.into_iter().for_each(|slot| *slot = Some(reply.clone()));
                }
                other => return Some(other),
            }
            None
        }))
    }

    /// Gives what kubectl had to say.
    pub fn close(&mut self) -> String {
        self.line.change(|state| state.connection += 1);
        // It fails only if kubectl has ended already.
        let _ = (self.kubectl.kill(), self.kubectl.wait());
        let mut words = vec![0; 4096];
        let is_ready = |pipe: &std::process::ChildStderr| {
            poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let count =
            self.kubectl.stderr.take().filter(is_ready).and_then(|mut pipe| pipe.read(&mut words).ok());
        words.truncate(count.unwrap_or(0));
        super::kubectl::last_words(&words)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = Instant::now();
        while self.1.leaving().is_none() {
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&LOOK)).is_ok_and(|ready| ready > 0) {
                return self.0.read(buffer);
            } else if start.elapsed() >= SILENCE {
                break;
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

/// A panic ends the process, so no lock is ever seen poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
