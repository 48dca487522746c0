//! Holds a running box to its limits and guards, and decides how its run ends.

use std::fs::File;
use std::io::{self, Read};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use rustix::io::Errno;
use rustix::process::Signal;
use stockade_gate::{Actor, Ending, Fault, Gate};
use stockade_host::{Survey, Watch};
use stockade_policy::{Limits, Observe, OnDenial, Place, Subject, printable};
use stockade_sandbox::{BoxFiles, Handles, Happening, Meter, Running, Starting, Status};
use stockade_services::{Services, Setup};

use super::child::{self, Report};
use super::desk::{Desk, Site};
use super::family::{Family, ancestors};
use super::files::Files;
use super::observe::{SCRIPT_HEAD_BYTES, SharedNotes, Watcher};
use super::{DENIED, ERROR, End, INTERRUPTED, LIMIT, NOT_EXECUTABLE, NOT_FOUND, with_cure};
use crate::error::{Error, Result};

/// How often the guards look, and the longest gap between two measurements.
const TICK: Duration = Duration::from_millis(50);
/// Near the memory limit the box is measured more often: before it could write its way past, at this speed.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const SHORTEST_TICK: Duration = Duration::from_millis(5);
/// Measuring many processes is slow, and gets at most one part in this many of our time.
const MEASURING_SHARE: u32 = 5;
/// How long a program has to end after SIGTERM or SIGHUP.
const GRACE: Duration = Duration::from_secs(3);
/// How long a reader has to take the last output of a run that was cut short.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// A run is stopped when this many of its changes to a repository had to be undone.
const MAX_UNDONE: usize = 10;

/// What the services start with.
pub struct Served {
    pub published: Vec<(u16, TcpListener)>,
    pub setup: Setup,
}

pub fn supervise(
    starting: Starting,
    survey: &Survey,
    program: &Path,
    gate: &Arc<Gate>,
    Served { published, setup }: Served,
    site: Site,
    level: Observe,
) -> Result<End> {
    // This much is done while init builds the box.
    stockade_sandbox::configure_c_library();
    let services = Arc::new(Services::new(gate.clone(), starting.init_pid(), setup));
    let (hand_over, handed) = mpsc::sync_channel::<Watcher>(1);
    starting.spawn(move || handed.recv().into_iter().for_each(Watcher::serve))?;
    let aborts = gate.rules().policy.on_denial == OnDenial::Abort;
    if aborts {
        gate.abort_with(starting.killer()?);
    }
    let watch = survey.watch(&site.folder)?;
    let family = site.family.clone().ok_or_else(|| Error::new("a box on this machine needs its family"))?;
    let desk = Desk::new(gate, site);
    let (running, handles) = match connect(starting, &services, published) {
        Ok(started) => started,
        Err(error) => {
            watch.finish(&[]);
            let view = &survey.rules.view;
            return Err(match view.entries.get(view.own_home()).map(|home| &home.place) {
                Some(Place::Kept(folder)) => error.or_hint(format!(
                    "if an earlier run left something in the way, remove it from the persistent home, {}",
                    folder.display()
                )),
                _ => error,
            });
        }
    };
    // Init ends when the dialer is dropped, so that is kept.
    let Handles { observer, files, meter, dns, tree, dialer: _dialer, .. } = handles;
    for folder in watch.folders() {
        // Without the signal, the guard still looks at each tick.
        let _ = running.watch_folder(folder);
    }
    family.hand_down(tree);
    let notes = SharedNotes::default();
    let watcher = Watcher {
        observer,
        files: Files { tree: files.clone(), gate: gate.clone(), notes: notes.clone(), level },
        gate: gate.clone(),
        services: services.clone(),
        runs: super::inner::Runs::new(gate.clone(), family.clone(), survey.env.clone()),
        started: SystemTime::now(),
        asks: super::held::any_asks(&gate.rules().policy),
    };
    let limits = &gate.rules().policy.limits;
    let deadline =
        limits.max_wall_sec.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds)));
    let mut supervisor =
        Supervisor { gate, family: &family, limits, running, watch, desk, notes, deadline, undone: 0 };
    // The program's exec has waited for the observer, so all of the above is in place before it runs.
    let observing = hand_over.send(watcher);
    let end = observing
        .map_err(Error::from)
        .and_then(|()| supervisor.until_the_end(program, &services, dns, meter, files));
    let end = supervisor.close(end.unwrap_or_else(|error| match aborts && gate.denials() > 0 {
        // The box went missing because the gate ended it.
        true => End::new(DENIED, Ending::Denied),
        false => End::failed(ERROR, error),
    }));
    gate.give_up_waiting("the run ended first");
    services.shut_down();
    Ok(end)
}

/// Waits for the box, and joins its published ports and granted sockets to the services.
fn connect(
    starting: Starting,
    services: &Services,
    published: Vec<(u16, TcpListener)>,
) -> Result<(Running, Handles)> {
    let (running, mut handles) = starting.ready().map_err(with_cure)?;
    for (port, listener) in published {
        let dialer = handles.dialer.clone();
        services.publish(listener, port, Arc::new(move |port| dialer.dial(port)))?;
    }
    for (path, listener) in handles.sockets.drain(..) {
        services.relay_socket(listener, path)?;
    }
    Ok((running, handles))
}

struct Supervisor<'a> {
    gate: &'a Gate,
    family: &'a Family,
    limits: &'a Limits,
    running: Running,
    watch: Watch,
    desk: Desk,
    notes: SharedNotes,
    deadline: Option<Instant>,
    undone: usize,
}

impl Supervisor<'_> {
    /// Takes our last hold on the box's mounts, so that init can take them down while the run is closed.
    fn until_the_end(
        &mut self,
        program: &Path,
        services: &Services,
        mut unused_dns: Option<UdpSocket>,
        mut meter: Meter,
        files: BoxFiles,
    ) -> Result<End> {
        let (mut next_guard, mut next_measure) = (Instant::now() + TICK, Instant::now() + self.gap(0));
        let (mut kill_at, mut frozen) = (None, false);
        loop {
            let next = next_guard.min(next_measure);
            let patience = next.saturating_duration_since(Instant::now());
            match self.running.wait(patience, unused_dns.as_ref().map(AsFd::as_fd)).map_err(with_cure)? {
                Happening::Readable => unused_dns.take().map_or(Ok(()), |dns| services.serve_dns(dns))?,
                Happening::Nothing => {}
                Happening::FolderChanged => next_guard = Instant::now(),
                Happening::Terminate => {
                    self.family.pass_on_the_end();
                    kill_at = kill_at.or(Some(Instant::now() + GRACE));
                }
                Happening::OutputFull => return Ok(Limit::Output.stop(self.gate)),
                Happening::NotStarted(errno) => return Ok(not_started(program, errno)),
                Happening::Ended(status) if kill_at.is_some() => {
                    return Ok(End::new(code(status), Ending::Stopped));
                }
                Happening::Ended(status) => return Ok(self.ended(status, &meter)),
            }
            if std::mem::replace(&mut frozen, self.running.is_frozen()) != frozen {
                self.family.hold(frozen, 3 * TICK);
            }
            let now = Instant::now();
            if now >= next_guard {
                next_guard = now + TICK;
                self.running.hold(self.family.is_held());
                self.desk.attend(self.deadline, self.running.screen());
                if self.running.got_interrupt() && self.notes.lock().command_waits {
                    return Ok(End::new(INTERRUPTED, Ending::Signalled));
                }
                if let Some(end) =
                    self.guard_repositories().or_else(|| self.faults()).or_else(|| self.lost_mask(&files))
                {
                    return Ok(end);
                }
            }
            if kill_at.is_some_and(|at| now >= at) {
                return Ok(End::new(code(Status::Signalled(Signal::KILL.as_raw())), Ending::Stopped));
            } else if self.deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(Limit::Wall.stop(self.gate));
            } else if now >= next_measure {
                match self.measure(&mut meter) {
                    Ok(gap) => next_measure = now + gap.max(now.elapsed() * MEASURING_SHARE),
                    Err(end) => return Ok(end),
                }
            }
        }
    }

    /// Gives the time until the next measurement, or the end if a limit is passed.
    fn measure(&self, meter: &mut Meter) -> std::result::Result<Duration, End> {
        let Limits { max_memory_mb, max_cpu_sec, max_processes, .. } = *self.limits;
        let usage = self.family.usage(max_memory_mb << 20, |room| meter.measure(room));
        if usage.memory_bytes > max_memory_mb << 20 {
            return Err(Limit::Memory.stop(self.gate));
        } else if usage.cpu >= Duration::from_secs(max_cpu_sec) {
            return Err(Limit::Cpu.stop(self.gate));
        }
        // The kernel refuses one more, except to the machine's root in a user namespace. That run is stopped.
        // With no namespace it cannot count the box's processes apart, and the limit is ours alone.
        let is_bare = self.gate.rules().is_bare();
        if usage.tasks > max_processes.saturating_mul(if is_bare { 1 } else { 2 }) {
            return Err(Limit::Processes.stop(self.gate));
        } else if usage.tasks >= max_processes && !is_bare {
            let reason =
                format!("the box reached {max_processes} processes and threads, and could start no more");
            self.gate.limit("max_processes", &reason, false);
        }
        Ok(self.gap(usage.memory_bytes))
    }

    fn gap(&self, memory_bytes: u64) -> Duration {
        let room = (self.limits.max_memory_mb << 20).saturating_sub(memory_bytes);
        Duration::from_millis(room / BYTES_PER_MILLISECOND).clamp(SHORTEST_TICK, TICK)
    }

    fn guard_repositories(&mut self) -> Option<End> {
        let mut failed = false;
        for undone in self.watch.check() {
            self.undone += 1;
            failed |= undone.failed;
            self.gate.refuse(
                &Actor::default(),
                &Subject::Write(undone.path),
                &undone.reason,
                Some(&undone.fix),
                false,
            );
        }
        let message = match failed {
            true => "a change to a repository could not be undone; look at it before you run git there",
            false if self.undone >= MAX_UNDONE => {
                "the run was stopped, as it kept making git run things outside the box"
            }
            false => return None,
        };
        Some(End { message: Some(message.to_owned()), ..End::new(DENIED, Ending::Denied) })
    }

    fn faults(&self) -> Option<End> {
        match self.gate.flush() {
            Err(Fault::TooLarge) => Some(End::new(LIMIT, Ending::Limit)),
            Err(fault) => Some(End::failed(ERROR, fault)),
            Ok(()) if self.gate.is_stopped() => Some(End::new(LIMIT, Ending::Limit)),
            Ok(()) => self.notes.lock().fault.take().map(|fault| End::failed(ERROR, with_cure(fault))),
        }
    }

    /// The kernel drops a mask when its file is replaced from outside, as an editor does when it saves.
    fn lost_mask(&self, files: &BoxFiles) -> Option<End> {
        if self.gate.rules().is_bare() {
            return None;
        }
        let device = |path: &Path| files.metadata(path).ok().map(|file| file.dev());
        let mut hidden =
            self.gate.rules().view.entries.iter().filter(|(_, entry)| entry.place == Place::Hidden);
        let (path, _) = hidden
            .find(|(path, _)| device(path).is_some_and(|found| Some(found) != device(Path::new("/"))))?;
        let error = Error::new(format!(
            "{} was replaced from outside, which uncovered it; the run was stopped",
            path.display()
        ));
        Some(End::failed(ERROR, error.hint("run again; to edit it during a run, hide its folder instead")))
    }

    /// The program ended by itself, though perhaps because the kernel held it to a limit.
    fn ended(&self, status: Status, meter: &Meter) -> End {
        let file_bytes = self.limits.max_file_mb << 20;
        // The status must tell a box nothing about the host's other files.
        let view = &ancestors().first().unwrap_or(self.gate.rules()).view;
        let is_granted =
            |path: &Path| view.covering(path).is_some_and(|(_, entry)| entry.place == Place::Write);
        let is_full = |path: &std::path::PathBuf| {
            is_granted(path) && path.symlink_metadata().is_ok_and(|file| file.len() == file_bytes)
        };
        match status {
            Status::Exited(0) => End::new(0, Ending::Exited),
            _ if meter.scratch_bytes() > self.limits.max_memory_mb << 20 => Limit::Memory.stop(self.gate),
            _ if status == Status::Signalled(Signal::XFSZ.as_raw())
                || self.notes.lock().recent.iter().any(is_full) =>
            {
                Limit::File.stop(self.gate)
            }
            Status::Exited(status) => End::new(status, Ending::Exited),
            Status::Signalled(_) => End::new(code(status), Ending::Signalled),
        }
    }

    /// Ends the box, and then takes the last look at what it left.
    fn close(mut self, end: End) -> End {
        self.running.end();
        self.desk.close();
        let backlog = self.notes.lock().backlog.take();
        backlog.inspect(|backlog| backlog.clear());
        let by_itself = matches!(end.ending, Ending::Exited | Ending::Signalled);
        let late = self.guard_repositories().or_else(|| self.faults());
        let Supervisor { gate, family, running, watch, desk, notes, deadline, .. } = self;
        let written = Vec::from_iter(&family.take_written() | &notes.lock().run_later);
        if watch.is_idle() {
            child::report(|| Report::Written(written.iter().map(Into::into).collect()));
        }
        for flagged in watch.finish(&written) {
            gate.flag(&flagged.path, &flagged.reason);
        }
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now()).max(LAST_OUTPUT);
        let outcome = running.finish(if by_itself { deadline.map(left) } else { Some(LAST_OUTPUT) });
        desk.clear_notice();
        match (late, outcome.output_fault) {
            (Some(late), _) if by_itself || late.ending == Ending::Denied => late,
            _ if !by_itself => end,
            _ if outcome.output_full => Limit::Output.stop(gate),
            _ if outcome.timed_out => Limit::Wall.stop(gate),
            (_, Some(fault)) => End::failed(ERROR, format!("cannot pass on the program's output: {fault}")),
            _ => End { interrupt: outcome.interrupt, ..end },
        }
    }
}

/// A limit that can stop a run.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Wall,
    Output,
    Memory,
    Cpu,
    Processes,
    File,
}

impl Limit {
    pub(super) fn stop(self, gate: &Gate) -> End {
        let limits = &gate.rules().policy.limits;
        let (key, did, most, unit) = match self {
            Limit::Wall => {
                ("max_wall_sec", "the run took longer than", limits.max_wall_sec.unwrap_or(0), "s")
            }
            Limit::Output => {
                ("max_output_kb", "the program printed more than", limits.max_output_kb.unwrap_or(0), "KB")
            }
            Limit::Memory => {
                ("max_memory_mb", "the box used more than", limits.max_memory_mb, "MB of memory")
            }
            Limit::Cpu => ("max_cpu_sec", "the box used", limits.max_cpu_sec, "s of processor time"),
            Limit::Processes => {
                ("max_processes", "the box ran more than", limits.max_processes, "processes and threads")
            }
            Limit::File => ("max_file_mb", "a file reached", limits.max_file_mb, "MB"),
        };
        gate.limit(key, &format!("{did} {most} {unit}"), true);
        End::new(LIMIT, Ending::Limit)
    }
}

fn code(status: Status) -> u8 {
    match status {
        Status::Exited(code) => code,
        Status::Signalled(signal) => 128 | signal as u8,
    }
}

fn not_started(program: &Path, errno: i32) -> End {
    let error =
        Error::new(format!("cannot start {}: {}", program.display(), io::Error::from_raw_os_error(errno)));
    if Errno::from_raw_os_error(errno) != Errno::NOENT {
        return End::failed(NOT_EXECUTABLE, error);
    }
    // The program itself was found, so what is missing is what runs it.
    if !ancestors().is_empty() {
        // Its parent's program may have chosen where the path leads on the host.
        return End::failed(NOT_FOUND, error.hint("its interpreter or loader is not in the box"));
    }
    let mut head = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(SCRIPT_HEAD_BYTES).read_to_end(&mut head));
    let hint = match stockade_host::interpreter(&head) {
        Some((path, _)) => {
            format!("its `#!` line names {}, which is not there", printable(&path.to_string_lossy()))
        }
        None => "the loader that it names is not in the box; pass --read with the loader's folder".to_owned(),
    };
    End::failed(NOT_FOUND, error.hint(hint))
}
