//! The pod's first process. It runs the supervisor, writes the journal and obeys the inbox.
//!
//! It ends when its client has gone, and the kernel then ends all else in the pod.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use stockade_policy::Caller;
use stockade_record::Store;
use stockade_sandbox::EndSignals;

use super::journal::{self, Framed, Journal, LOOK, Tail};
use super::{INBOX, JOURNAL, TICKET};
use crate::backend::kubernetes::line::lock;
use crate::backend::kubernetes::wire::{self, CHUNK, Down, KEPT, MAX_FRAME, PATIENCE, Stream, Ticket, Up};
use crate::commands::approvals::client;
use crate::error::{Error, Result};
use crate::output;
use crate::run::ERROR;
use crate::run::child::{self, Child, Order, Report, Streams};
use crate::run::desk::wire::Reply;

/// The client learns that this container runs only through the cluster, which may be slow.
const FIRST_WORD: Duration = Duration::from_secs(300);
/// In a pod that the cluster is ending, the client has this long after its last word.
const LAST_WORD: Duration = Duration::from_secs(10);

struct Shared {
    journal: Journal,
    store: Store,
    /// When the client last spoke.
    heard: Mutex<Option<Instant>>,
    closed: Mutex<Vec<Stream>>,
    signal: OnceLock<Box<dyn Fn(Signal) + Send + Sync>>,
    status: OnceLock<u8>,
    /// When the last frame was written.
    ended: OnceLock<Instant>,
    evicted: OnceLock<()>,
}

pub fn keep(caller: &Caller) -> Result<()> {
    let signals = EndSignals::take()?;
    let (ticket, _): (Ticket, _) = wire::decode(&mut File::open(TICKET)?, u32::MAX as usize)?;
    fs::remove_file(TICKET)?;
    let is_detached = ticket.detached;
    let shared = Arc::new(Shared {
        journal: Journal::open(JOURNAL, is_detached)?,
        store: Store::new(&caller.state_dir()),
        heard: Mutex::default(),
        closed: Mutex::default(),
        signal: OnceLock::new(),
        status: OnceLock::new(),
        ended: OnceLock::new(),
        evicted: OnceLock::new(),
    });
    spawn(&shared, move |shared| watch_client(shared, is_detached))?;
    spawn(&shared, move |shared| {
        super::super::launch::next_signal(&signals);
        // The client removes the Job once it has all.
        if shared.ended.get().is_some() || shared.signal.get().is_none() {
            std::process::exit(0);
        }
        shared.evicted.get_or_init(|| shared.journal.add(&Down::Evicted));
        shared.pass_on(Signal::TERM);
    })?;
    // Nothing runs for a client that is already gone.
    Tail::open(INBOX, 0)?.read_exact(&mut [0])?;
    let (feed, input) = mpsc::channel();
    let inbox = spawn(&shared, move |shared| obey(shared, feed))?;
    let fault = supervise(&shared, ticket, input, caller).err().map(|error| error.to_string());
    shared.journal.add(&Down::Ended { status: *shared.status.get_or_init(|| ERROR), fault });
    shared.ended.get_or_init(Instant::now);
    inbox.join().map_err(|_| Error::new("cannot read the inbox"))
}

fn spawn(shared: &Arc<Shared>, work: impl FnOnce(&Shared) + Send + 'static) -> io::Result<JoinHandle<()>> {
    let shared = Arc::clone(shared);
    thread::Builder::new().spawn(move || work(&shared))
}

fn give_up(why: &str) -> ! {
    output::note(why);
    std::process::exit(ERROR.into())
}

fn watch_client(shared: &Shared, is_detached: bool) {
    let start = Instant::now();
    loop {
        thread::sleep(Duration::from_secs(1));
        let (heard, ended) = (*lock(&shared.heard), shared.ended.get());
        let is_gone = match (heard.map(|heard| heard.elapsed()), ended) {
            (None, _) => start.elapsed() > FIRST_WORD,
            (Some(silence), Some(_)) if shared.evicted.get().is_some() => silence > LAST_WORD,
            (Some(silence), _) => {
                silence > PATIENCE && (!is_detached || ended.is_some_and(|it| it.elapsed() > KEPT))
            }
        };
        if is_gone {
            give_up("the client has gone, and the run is given up");
        }
    }
}

/// Runs the program to its end, and sends back its changes.
fn supervise(shared: &Arc<Shared>, ticket: Ticket, input: Receiver<Vec<u8>>, caller: &Caller) -> Result<()> {
    let mut order = Order::decode(&ticket.order[..]).ok_or_else(|| Error::new("the order is damaged"))?;
    order.policy.locate_programs(caller);
    let far = ticket.luggage.watch(Path::new("/"))?;
    let ((stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?);
    let mut pipes = vec![(Stream::Stdout, OwnedFd::from(stdout)), (Stream::Stderr, stderr.into())];
    let (sender, reports) = mpsc::channel();
    let mut stdin: File = if ticket.linked {
        let (mut link, theirs) = UnixStream::pair()?;
        let mut command = child::command();
        let mut process =
            command.envs(ticket.env).stdin(OwnedFd::from(theirs)).stdout(output).stderr(errors).spawn()?;
        let pidfd = pidfd_open(Pid::from_child(&process), PidfdFlags::empty())?;
        shared.signal.get_or_init(|| Box::new(move |signal| _ = pidfd_send_signal(&pidfd, signal)));
        spawn(shared, move |_| {
            let status =
                process.wait().ok().and_then(|it| it.code().or(it.signal().map(|signal| 128 | signal)));
            let status = status.map_or(ERROR, |status| status as u8);
            let _ = sender.send(Report::Ended(child::Outcome { status, ..Default::default() }));
        })?;
        link.write_all(&order.encode()?)?;
        pipes.push((Stream::Link, link.try_clone()?.into()));
        OwnedFd::from(link).into()
    } else {
        order.env = ticket.env;
        let (theirs, stdin) = io::pipe()?;
        let streams = Streams { input: theirs.into(), output: output.into(), errors: errors.into() };
        let child = Child::start(order, streams, move |report| _ = sender.send(report))?;
        shared.signal.get_or_init(|| Box::new(move |signal| child.signal(signal)));
        OwnedFd::from(stdin).into()
    };
    spawn(shared, move |shared| {
        let fed = |chunk: &Vec<u8>| !chunk.is_empty() && stdin.write_all(chunk).is_ok();
        input.iter().take_while(fed).for_each(|_| shared.journal.add(&Down::Fed));
        // A link is also being read, so closing it here would not end it.
        let _ = rustix::net::shutdown(&stdin, rustix::net::Shutdown::Write);
    })?;
    let pumps = pipes
        .into_iter()
        .map(|(stream, pipe)| spawn(shared, move |shared| pump(shared, stream, pipe.into())));
    let pumps = pumps.collect::<io::Result<Vec<_>>>()?;

    let (mut records, mut last_words) = (Records::default(), Vec::new());
    while shared.status.get().is_none() {
        let report = reports.recv_timeout(LOOK);
        // A notice must not reach the user before the step that it speaks of.
        records.pass_on(shared)?;
        match report {
            Ok(Report::Ended(outcome)) => _ = shared.status.set(outcome.status),
            Ok(Report::Words(text)) if records.has_ended => last_words.push(text),
            Ok(Report::Words(text)) => shared.journal.add(&Down::Words(text)),
            _ => {}
        }
    }
    pumps.into_iter().for_each(|pump| drop(pump.join()));
    last_words.into_iter().for_each(|text| shared.journal.add(&Down::Words(text)));
    Ok(far.give_back(&mut BufWriter::with_capacity(CHUNK, Framed(&shared.journal, Stream::Files)))?)
}

/// Ends once the supervisor has, and the pipe is empty.
fn pump(shared: &Shared, stream: Stream, mut pipe: File) {
    let (mut buffer, patience) = (vec![0; CHUNK], Timespec::try_from(LOOK * 5).unwrap_or_default());
    while !lock(&shared.closed).contains(&stream) {
        let has_ended = shared.status.get().is_some();
        if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&patience)) == Ok(1) {
            let Ok(count @ 1..) = pipe.read(&mut buffer) else { return };
            shared.journal.add(&Down::Bytes(stream, buffer.get(..count).unwrap_or_default().to_vec()));
        } else if has_ended {
            return;
        }
    }
}

/// The records in the pod's store, each with the start of a line that is still being written.
#[derive(Default)]
struct Records {
    open: Vec<(String, BufReader<File>, Vec<u8>)>,
    known: BTreeSet<String>,
    /// The first run's record is closed, so what its supervisor says now comes after all output.
    has_ended: bool,
}

impl Records {
    fn pass_on(&mut self, shared: &Shared) -> Result<()> {
        let mut new = shared.store.runs()?;
        new.retain(|run| !self.known.contains(run.id()));
        // A parent's first line goes before its children's.
        new.sort_by_cached_key(|run| run.overview().start);
        for run in new {
            let file = File::open(run.folder().join("record.jsonl"));
            if let Some(file) = file.ok().filter(|file| file.metadata().is_ok_and(|it| it.len() > 0)) {
                self.known.insert(run.id().to_owned());
                self.open.push((run.id().to_owned(), BufReader::new(file), Vec::new()));
            }
        }
        let mut closed = Vec::new();
        for (place, (run, file, line)) in self.open.iter_mut().enumerate() {
            while file.read_until(b'\n', line)? > 0 && line.pop_if(|last| *last == b'\n').is_some() {
                if stockade_record::Entry::parse(line).is_some_and(|entry| entry.event.kind == "exit") {
                    self.has_ended |= place == 0;
                    closed.push(run.clone());
                }
                shared.journal.add(&Down::Line { run: run.clone(), line: std::mem::take(line) });
            }
        }
        self.open.retain(|(run, ..)| !closed.contains(run));
        Ok(())
    }
}

fn obey(shared: &Shared, feed: Sender<Vec<u8>>) {
    let opened = Tail::open(INBOX, 0).and_then(|tail| Ok((tail, File::options().write(true).open(INBOX)?)));
    let Ok((mut inbox, file)) = opened else { give_up("cannot open the inbox") };
    let mut place = 0;
    loop {
        let Ok((frame, size)) = wire::decode(&mut inbox, MAX_FRAME) else { give_up("the inbox is damaged") };
        place += size;
        *lock(&shared.heard) = Some(Instant::now());
        match frame {
            Up::Seen(seen) => {
                shared.journal.seen(seen);
                shared.journal.add(&Down::Took(place));
                journal::release(&file, place);
            }
            // Once the program has closed its input, the client waits with the rest.
            Up::Input(chunk) => drop(feed.send(chunk)),
            Up::Closed(stream) => lock(&shared.closed).push(stream),
            Up::Signal(number) => {
                Signal::from_named_raw(number).into_iter().for_each(|it| shared.pass_on(it))
            }
            Up::Ask { run, request } => {
                shared.journal.add(&Down::Answer { asked: place, reply: shared.ask(&run, &request) });
            }
        }
    }
}

impl Shared {
    /// A signal that comes while the supervisor is being started waits for it.
    fn pass_on(&self, signal: Signal) {
        while self.signal.get().is_none() && self.status.get().is_none() {
            thread::sleep(LOOK);
        }
        self.signal.get().into_iter().for_each(|send| send(signal));
    }

    fn ask(&self, run: &str, request: &str) -> String {
        let reply = match self.store.get(run).zip(serde_json::from_str(request).ok()) {
            Some((run, request)) => {
                client::ask(&run, &request).unwrap_or_else(|it| Reply::Failed(it.to_string()))
            }
            None => Reply::NotWaiting,
        };
        let fitting = serde_json::to_string(&reply).ok().filter(|reply| reply.len() < MAX_FRAME - CHUNK);
        fitting.unwrap_or_else(|| r#"{"failed":"the waiting steps are too large to send"}"#.to_owned())
    }
}
