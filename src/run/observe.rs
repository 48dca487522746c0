//! Puts each watched system call to the gate, and answers it.
//!
//! For files the verdict only explains what the kernel is about to do. For programs and connections the
//! answer also decides, with Landlock and the network namespace behind it.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use rustix::io::Errno;
use stockade_gate::{Actor, Gate};
use stockade_policy::{Attempt, Decision, Found, Host, Observe, OnDenial, Place, Subject, Verdict};
use stockade_sandbox::{Answer, BoxFiles, Call, FileUse, Observer, ProgramSocket, Request};
use stockade_services::{GATEWAY, Listener, Route, Services};

use super::backlog::{Backlog, Deferrer};
use super::files::{Files, actor};
use super::held::{self, Held};
use super::lookup::{Lookup, lookup};
use super::review;
use super::sockets::{self, Owner};

/// How many scripts deep the kernel follows `#!` lines, and how much of each it reads.
pub const MAX_INTERPRETERS: usize = 4;
pub const SCRIPT_HEAD_BYTES: u64 = 256;
pub const CALLERS_FOLDER: &str = "/proc/thread-self/cwd";
const DNS_PORT: u16 = 53;

/// What the observer's thread leaves for the supervisor's.
#[derive(Default)]
pub struct Notes {
    /// Written files of a kind that may later run outside the box.
    pub run_later: BTreeSet<PathBuf>,
    /// The files last opened for writing.
    pub recent: VecDeque<PathBuf>,
    /// For the supervisor to clear, once the box is dead.
    pub backlog: Option<Arc<Backlog>>,
    pub fault: Option<stockade_sandbox::Error>,
    /// The run's own command waits for a person.
    pub command_waits: bool,
    pub refused: held::Refused,
}

#[derive(Clone, Default)]
pub struct SharedNotes(Arc<Mutex<Notes>>);

impl SharedNotes {
    pub fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Watcher {
    pub observer: Observer,
    pub files: Files,
    pub gate: Arc<Gate>,
    pub services: Arc<Services>,
    pub runs: Arc<super::inner::Runs>,
    pub started: SystemTime,
    /// Whether `ask` names any program.
    pub asks: bool,
}

enum Reply {
    Now(Answer),
    Later(Box<Held>),
}

impl Watcher {
    /// Serves until the box is gone.
    pub fn serve(mut self) {
        let (mut deferrer, mut is_first, services) = (None, true, Arc::clone(&self.services));
        self.observer.find_own_servers(move |port| services.listener_on(port) == Listener::Box);
        loop {
            match self.observer.next_call() {
                Ok(Some(call)) => {
                    match deferrer.get_or_insert_with(|| self.deferrer()) {
                        Some(deferrer) if Deferrer::takes(&call) => {
                            self.observer.let_pass(call, |call| deferrer.add(call));
                            continue;
                        }
                        Some(deferrer) => deferrer.backlog.clear(),
                        None => {}
                    }
                    match self.judge(&call) {
                        Reply::Now(answer) => self.observer.answer(call, answer),
                        Reply::Later(held) => held.wait(call, is_first),
                    }
                    is_first = false;
                }
                Ok(None) => return,
                Err(fault) => {
                    self.files.notes.lock().fault = Some(fault);
                    // Holding on keeps the box's calls waiting until the supervisor has ended it.
                    return std::mem::forget(self);
                }
            }
        }
    }

    /// Where there is none, each read is recorded while it waits. A strict run needs that.
    fn deferrer(&self) -> Option<Deferrer> {
        if self.files.level != Observe::All || self.gate.rules().policy.on_denial == OnDenial::Abort {
            return None;
        }
        let deferrer = Deferrer::start(self.files.clone(), self.observer.hold_mounts()?).ok()?;
        self.files.notes.lock().backlog = Some(Arc::clone(&deferrer.backlog));
        Some(deferrer)
    }

    fn judge(&self, call: &Call) -> Reply {
        let actor = &actor(call);
        Reply::Now(match &call.request {
            Request::Files(files) if self.observer.is_bare() => self.bare_files(actor, call, files),
            Request::Files(_) if call.syscall.starts_with("rename") => self.rename(call),
            Request::Files(_) if self.files.record(call) => Answer::Continue,
            // Nothing changes unrecorded.
            Request::Files(_) => fail(Errno::IO),
            Request::Exec(program) => return self.exec(actor, call, program),
            Request::Connect(socket) => self.connect(actor, socket),
            Request::Bind(socket) => self.bind(actor, call, socket),
            Request::ConnectDatagram(socket) => self.connect_datagram(actor, socket),
            Request::ConnectUnix(socket) => self.connect_unix(actor, call, socket),
            Request::SetGroup { file, mode } => self.set_group(actor, call, file, *mode),
            Request::Refused { name, errno } => {
                self.allows(actor, &Subject::Syscall((*name).to_owned()), Found::InBox);
                Answer::Fail(*errno)
            }
        })
    }

    /// Whether the rules allow a step that is none of the services', and so is recorded only if observed.
    fn allows(&self, actor: &Actor, subject: &Subject, found: Found) -> bool {
        self.settle(actor, subject, self.decide(actor, subject, found))
    }

    fn decide(&self, actor: &Actor, subject: &Subject, found: Found) -> Decision {
        let attempt = Attempt { program: actor.program.as_deref().map(Path::new), ..Attempt::default() };
        self.gate.rules().decide_attempt(subject, found, attempt)
    }

    pub(super) fn settle(&self, actor: &Actor, subject: &Subject, decision: Decision) -> bool {
        self.settle_for(None, actor, subject, decision)
    }

    fn settle_for(&self, call: Option<&str>, actor: &Actor, subject: &Subject, decision: Decision) -> bool {
        match self.files.level {
            Observe::Off => decision.verdict == Verdict::Allow,
            _ => self.gate.settle_for(call, actor, subject, decision, Observe::Light).allowed(),
        }
    }

    /// A denial that the rules do not make.
    pub(super) fn denial(
        &self,
        subject: &Subject,
        reason: &'static str,
        fix: Option<&str>,
        quiet: bool,
    ) -> Decision {
        let (fix, quiet) = (fix.map(str::to_owned), quiet || self.gate.rules().expects(subject));
        Decision { verdict: Verdict::Deny, reason: reason.into(), fix, quiet, origin: None }
    }

    /// Below the level that sees all, a rename is heard only for the sake of an overlay.
    fn rename(&self, call: &Call) -> Answer {
        if self.files.level == Observe::All && !self.files.record(call) {
            return fail(Errno::IO);
        }
        review::prepare_rename(&self.observer, &self.files, call);
        Answer::Continue
    }

    fn set_group(&self, actor: &Actor, call: &Call, file: &FileUse, mode: u32) -> Answer {
        match self.files.find(call, file).and_then(|at| Ok((at.file?.is_dir(), at.path))) {
            Ok((true, _)) if self.files.level == Observe::All && !self.files.file(actor, call, file) => {
                fail(Errno::IO)
            }
            Ok((true, path)) => self
                .files
                .tree
                .share_folder(&path, mode)
                .map_or_else(|error| fail_with(&error), |()| Answer::Done),
            Ok((false, _)) => {
                self.allows(actor, &Subject::Syscall(stockade_sandbox::SET_ID.to_owned()), Found::InBox);
                fail(Errno::PERM)
            }
            Err(error) => fail_with(&error),
        }
    }

    fn exec(&self, actor: &Actor, call: &Call, program: &FileUse) -> Reply {
        let listed = self.gate.rules().programs.is_some();
        if self.observer.is_bare()
            && let Some(refusal) = self.beside_the_copy(actor, program, self.files.level != Observe::Off)
        {
            return Reply::Now(refusal);
        }
        // Under a list or an `ask`, the kernel gets only the calls that we have understood and allowed.
        let refuse = |error: &io::Error| {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            // Landlock's own answer for a program outside the grants would be "not allowed".
            let decides = listed || if is_missing { self.observer.is_bare() } else { self.asks };
            Reply::Now(if decides { fail_with(error) } else { Answer::Continue })
        };
        let target = match self.files.find(call, program) {
            Ok(target) => target,
            Err(error) => return refuse(&error),
        };
        let (found, subject) = (target.found(), Subject::Exec(target.path.clone()));
        if let Err(missing) = &target.file {
            // A search of the PATH tries many places where the program is not.
            if found == Found::HostOnly || self.files.level == Observe::All {
                self.allows(actor, &subject, found);
            }
            return refuse(missing);
        }
        if listed && target.nameless {
            let fix = "run it from a file that is on the exec list, or remove `exec` from the manifest";
            self.settle(
                actor,
                &subject,
                self.denial(&subject, "a program with no path cannot be listed", Some(fix), false),
            );
            return Reply::Now(fail(Errno::PERM));
        }
        let (subject, found) = self.denied_interpreter(call, target).unwrap_or((subject, found));
        let decision = self.decide(actor, &subject, found);
        if self.asks && matches!(decision.verdict, Verdict::Allow | Verdict::Ask) {
            match held::hold(&self.files, &self.observer, call, program, &decision) {
                // It is no file, and only bears a program's name.
                Ok(None) if decision.verdict == Verdict::Ask => return Reply::Now(fail(Errno::ACCESS)),
                Ok(None) => {}
                Ok(Some(held)) => return Reply::Later(Box::new(held)),
                Err(error) => return Reply::Now(fail_with(&error)),
            }
        }
        let asked = self.gate.call_behind(|| call.arguments());
        match (self.settle_for(asked.as_deref(), actor, &subject, decision), found) {
            (true, _) => Reply::Now(Answer::Continue),
            (false, Found::InBox) => refuse(&Errno::PERM.into()),
            // The answer must not tell that the host has the interpreter.
            (false, _) => refuse(&Errno::NOENT.into()),
        }
    }

    /// The first that is denied among `program` and the interpreters that the kernel would run it with.
    fn denied_interpreter(&self, call: &Call, mut program: Lookup) -> Option<(Subject, Found)> {
        for _ in 0..=MAX_INTERPRETERS {
            let (subject, found) = (Subject::Exec(program.path.clone()), program.found());
            if self.gate.rules().decide(&subject, found).verdict == Verdict::Deny {
                return Some((subject, found));
            }
            program = lookup(&self.files.tree, call, &interpreter(&self.files.tree, &program)?, true).ok()?;
        }
        None
    }

    fn connect(&self, actor: &Actor, socket: &ProgramSocket) -> Answer {
        let to = socket.destination();
        match self.services.route(actor, to) {
            // On a loopback that is the host's too, only the box's own servers are dialled.
            Route::Inside
                if self.observer.is_bare() && self.services.listener_on(to.port()) != Listener::Box =>
            {
                fail(Errno::CONNREFUSED)
            }
            Route::Inside => Answer::Continue,
            Route::Refuse => fail(Errno::ACCESS),
            Route::Serve(ticket) => match self.observer.divert(socket) {
                Ok((stream, answer)) => {
                    self.services.serve(ticket, stream);
                    answer
                }
                Err(error) => fail_with(&error),
            },
        }
    }

    fn connect_datagram(&self, actor: &Actor, socket: &ProgramSocket) -> Answer {
        let to = socket.destination();
        let address = to.ip().to_canonical();
        if SocketAddr::new(address, to.port()) == (GATEWAY, DNS_PORT).into()
            && let Ok(port) = socket.connect_datagram()
        {
            self.services.dns_client(port, actor.clone());
            return Answer::Done;
        }
        let is_ours = matches!(address, IpAddr::V4(v4) if v4.to_bits() >> 17 == GATEWAY.to_bits() >> 17);
        if !is_ours && !address.is_loopback() && !address.is_unspecified() {
            // Programs "connect" to a public address just to learn their own, and send nothing.
            let subject = Subject::Host { host: Host::from(address), port: Some(to.port()) };
            self.settle(actor, &subject, self.denial(&subject, "UDP never leaves the box", None, true));
        }
        Answer::Continue
    }

    fn connect_unix(&self, actor: &Actor, call: &Call, socket: &FileUse) -> Answer {
        let target = match self.files.find(call, socket) {
            Ok(target) => target,
            Err(error) => return fail_with(&error),
        };
        if target.path == Path::new(stockade_sandbox::SUPERVISOR) {
            return self.observer.join(call).map(|client| self.runs.serve(actor.clone(), client)).into();
        }
        let subject = Subject::Socket(target.path.clone());
        let file = match &target.file {
            Ok(file) => file,
            Err(missing) => {
                // Some programs try a list of places, where the host may have a folder.
                let is_socket = || target.path.metadata().is_ok_and(|file| file.file_type().is_socket());
                if target.found() == Found::HostOnly && is_socket() {
                    self.allows(actor, &subject, Found::HostOnly);
                }
                return fail_with(missing);
            }
        };
        let owner = match self.gate.rules().view.covering(&target.path).map(|(_, entry)| &entry.place) {
            // The relay records its own connections.
            Some(Place::Socket) => return self.observer.relay(call, &target.path),
            Some(Place::Scratch | Place::Kept(_)) => Owner::Box,
            Some(Place::Write) => sockets::owner(&target.path, file, self.started, self.observer.is_bare()),
            _ => Owner::Host,
        };
        match owner {
            Owner::Nobody => fail(Errno::CONNREFUSED),
            Owner::Box if self.allows(actor, &subject, Found::InBox) => Answer::Continue,
            Owner::Box => fail(Errno::ACCESS),
            Owner::Host => {
                self.allows(actor, &subject, Found::HostOnly);
                fail(Errno::ACCESS)
            }
        }
    }
}

/// The path in the `#!` line of `program`, if that is a script.
pub fn interpreter(tree: &BoxFiles, program: &Lookup) -> Option<PathBuf> {
    program.file.as_ref().ok().filter(|file| file.is_file() && !program.nameless)?;
    let (named, _) = stockade_host::interpreter(&tree.head(&program.path, SCRIPT_HEAD_BYTES).ok()?)?;
    Some(Path::new(CALLERS_FOLDER).join(named))
}

pub fn fail(errno: Errno) -> Answer {
    Answer::Fail(errno.raw_os_error())
}

pub fn fail_with(error: &io::Error) -> Answer {
    fail(Errno::from_io_error(error).unwrap_or(Errno::PERM))
}
