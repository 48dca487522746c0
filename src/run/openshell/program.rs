//! The program in the sandbox: its streams, its limits, its end, and the changes that it leaves.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use stockade_gate::Ending;
use stockade_held::{Holding, Luggage};

use super::cli::Call;
use super::session::{Connected, LAST_STEP, Session, Step, TICK};
use super::wire::{self, Order, Report};
use crate::error::Error;
use crate::run::desk::Desk;
use crate::run::supervise::Limit;
use crate::run::{ERROR, End, LIMIT, NOT_EXECUTABLE, NOT_FOUND};

/// How long a program has to end after a signal, and its output to go out after that.
const GRACE: Duration = Duration::from_secs(3);
/// The most new content that comes back.
const MAX_CHANGED_BYTES: u64 = 16 << 30;

pub(super) struct Program {
    exec: Call,
    control: TcpStream,
    files: TcpStream,
    output: Vec<JoinHandle<io::Result<()>>>,
    printed: Arc<AtomicU64>,
    deadline: Option<Instant>,
    /// Whether the relay is there to send the files.
    reported: bool,
}

impl Session<'_> {
    /// Sends the files and the order, and holds the program to its limits until it ends.
    pub(super) fn run(
        &self,
        sandbox: Connected,
        order: &Order,
        luggage: &Luggage,
        desk: &mut Desk,
    ) -> Step<(End, Program)> {
        let Connected { mut exec, streams: [control, files, mut stdin, stdout, stderr], .. } = sandbox;
        let send = || {
            control.set_write_timeout(Some(LAST_STEP))?;
            wire::send(&control, order)?;
            let mut to = BufWriter::new(&files);
            luggage.pack(&mut to)?;
            Ok(to.flush()?)
        };
        let sent = self.on("sending the files", &files, send)?;
        sent.map_err(|cause| exec.failure(&format!("cannot send the files into the sandbox: {cause}")))?;

        let limits = &self.gate.rules().policy.limits;
        let (printed, room) =
            (Arc::new(AtomicU64::new(0)), limits.max_output_kb.map_or(u64::MAX, |kb| kb << 10));
        let ours = |fd: BorrowedFd| fd.try_clone_to_owned().map(File::from).map_err(Error::from);
        let mut input = ours(io::stdin().as_fd())?;
        thread::spawn(move || (wire::copy(&mut input, &mut stdin), stdin.shutdown(Shutdown::Write)));
        let pairs = [(stdout, ours(io::stdout().as_fd())?), (stderr, ours(io::stderr().as_fd())?)];
        let output = pairs.map(|(from, to)| {
            let printed = Arc::clone(&printed);
            thread::spawn(move || pass_output(from, to, &printed, room))
        });
        let (sender, report) = mpsc::channel();
        let mut reader = BufReader::new(control.try_clone().map_err(Error::from)?);
        thread::spawn(move || sender.send(wire::receive(&mut reader, wire::MAX_REPORT).ok()));
        let deadline =
            limits.max_wall_sec.and_then(|time| Instant::now().checked_add(Duration::from_secs(time)));
        // A relay that reads nothing must not hold us up.
        control.set_write_timeout(Some(TICK)).map_err(Error::from)?;
        let mut program =
            Program { exec, control, files, output: output.into(), printed, deadline, reported: false };
        let end = self.supervise(&mut program, &report, desk, &order.command);
        Ok((end, program))
    }

    fn supervise(
        &self,
        run: &mut Program,
        reports: &mpsc::Receiver<Option<Report>>,
        desk: &mut Desk,
        command: &[std::ffi::OsString],
    ) -> End {
        let signal = |signal: Signal| drop(wire::send(&run.control, &signal.as_raw()));
        let (mut kill_at, mut interrupted, mut lost_at) = (None, false, None);
        let mut stopped = None;
        let report = loop {
            if let Ok(report) = reports.recv_timeout(TICK) {
                break report;
            }
            let now = Instant::now();
            desk.attend(run.deadline, None);
            if let Some(caught) = self.signals.pending() {
                signal(caught);
                // As on this host, a program may take one Ctrl-C in its stride.
                if caught != Signal::INT || std::mem::replace(&mut interrupted, true) {
                    kill_at = kill_at.or(Some(now + GRACE));
                }
            }
            if run.exec.status().is_some() {
                lost_at = lost_at.or(Some(now + GRACE));
            }
            if lost_at.is_some_and(|at| now >= at) {
                break None;
            } else if stopped.is_none() {
                let killed = End::new(128 | Signal::KILL.as_raw() as u8, Ending::Stopped);
                stopped = self.over_a_limit(run).or(kill_at.filter(|at| now >= *at).map(|_| killed));
                if stopped.is_some() {
                    signal(Signal::KILL);
                    lost_at = lost_at.or(Some(now + GRACE * 2));
                }
            }
        };
        run.reported = report.is_some();
        let ending = |own| if kill_at.is_some() { Ending::Stopped } else { own };
        match (stopped, report) {
            (Some(end), _) => end,
            (_, Some(Report::Exited(status))) => End::new(status, ending(Ending::Exited)),
            (_, Some(Report::Signalled(signal))) => End::new(128 | signal, ending(Ending::Signalled)),
            (_, Some(Report::NotStarted { found, cause })) => {
                let program = command.first().map(|word| word.to_string_lossy()).unwrap_or_default();
                let error = Error::new(format!(
                    "cannot start {program} in the sandbox: {:.200}",
                    cause.replace('\n', " ")
                ));
                End::failed(
                    if found { NOT_EXECUTABLE } else { NOT_FOUND },
                    error.hint("programs come from the image"),
                )
            }
            (_, None) => {
                let lost = run
                    .exec
                    .failure("the sandbox was lost before the program ended, and its changes with it");
                lost.hint("if the words above name no cause, it may have passed max_memory_mb").into()
            }
        }
    }

    fn over_a_limit(&self, run: &Program) -> Option<End> {
        let room = self.gate.rules().policy.limits.max_output_kb;
        match self.gate.flush() {
            Err(stockade_gate::Fault::TooLarge) => Some(End::new(LIMIT, Ending::Limit)),
            Err(fault) => Some(End::failed(ERROR, fault)),
            _ if self.gate.is_stopped() => Some(End::new(LIMIT, Ending::Limit)),
            _ if room.is_some_and(|kb| run.printed.load(Relaxed) > kb << 10) => {
                Some(Limit::Output.stop(self.gate))
            }
            _ => run.deadline.filter(|at| Instant::now() >= *at).map(|_| Limit::Wall.stop(self.gate)),
        }
    }

    /// Takes the changes back, and lets the last output out. Gives the end as it stands then, and whether
    /// the changes came.
    pub(super) fn collect(&self, mut end: End, mut run: Program, holding: &mut Holding) -> (End, bool) {
        let by_itself = matches!(end.ending, Ending::Exited | Ending::Signalled);
        let take = || Ok(holding.take_back(&mut BufReader::new(&run.files), MAX_CHANGED_BYTES)?);
        let _ = run.files.set_read_timeout(Some(LAST_STEP));
        let taken = match run.reported {
            true => self.on("taking the changes back", &run.files, take),
            false => return (end, false),
        };
        let start = Instant::now();
        let late = self.until("passing on the output", || {
            let is_out = run.output.iter().all(JoinHandle::is_finished);
            let is_late = !by_itself || run.deadline.is_some_and(|at| Instant::now() >= at);
            Ok((is_out || is_late && start.elapsed() > GRACE).then_some(is_out))
        });
        let results = std::mem::take(&mut run.output).into_iter().filter(JoinHandle::is_finished);
        let mut faults = results.filter_map(|copy| copy.join().ok()?.err());
        let fault = faults.find(|fault| fault.kind() != io::ErrorKind::BrokenPipe);
        run.deadline = run.deadline.filter(|_| matches!(late, Ok(false)));
        if by_itself {
            let fault = fault
                .map(|fault| End::failed(ERROR, format!("cannot pass on the program's output: {fault}")));
            end = self.over_a_limit(&run).or(late.err()).or(fault).unwrap_or(end);
        }
        let _ = run.files.shutdown(Shutdown::Both);
        run.exec.wait(GRACE);
        match taken {
            Ok(Ok(())) => (end, true),
            Ok(Err(cause)) => {
                (run.exec.failure(&format!("the changes did not come back: {cause}")).into(), false)
            }
            Err(stopped) => (stopped, false),
        }
    }
}

/// Both streams together pass `room` bytes at most.
fn pass_output(mut from: TcpStream, mut to: File, printed: &AtomicU64, room: u64) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        let left = room.saturating_sub(printed.fetch_add(count as u64, Relaxed));
        to.write_all(buffer.get(..left.min(count as u64) as usize).unwrap_or_default())?;
    }
    Ok(())
}
