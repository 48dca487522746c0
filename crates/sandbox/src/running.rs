//! A box whose program runs: passes signals, keys and job control between it and the caller.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Signal};
use serde::{Deserialize, Serialize};

use crate::channel::{Order, Report};
use crate::error::{Result, Step};
use crate::launch::Sandbox;
use crate::screen::Screen;
use crate::streams::{Copier, Output, Streams};
use crate::sys;
use crate::terminal::Terminal;

/// The supervisor stops with the program only this soon after the user did something. Otherwise a
/// program could stop the one process that holds it to its limits.
const SUSPEND_WINDOW: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(u8),
    Signalled(i32),
}

#[derive(Debug, PartialEq)]
pub enum Happening {
    /// Time passed, or something was dealt with.
    Nothing,
    /// A folder given to [`Running::watch_folder`] changed, or is about to go unwatched for a while.
    FolderChanged,
    /// The supervisor got SIGTERM or SIGHUP, and has passed it on.
    Terminate,
    OutputFull,
    Readable,
    Ended(Status),
    /// The program's exec failed with this errno.
    NotStarted(i32),
}

/// What became of the program's output.
pub struct Outcome {
    pub output_full: bool,
    /// The reader had not taken it all when patience ran out.
    pub timed_out: bool,
    pub output_fault: Option<io::Error>,
    pub interrupt: Option<Interrupt>,
}

/// The user pressed Ctrl-C during the run.
pub struct Interrupt {
    /// A raw terminal sent it as a byte, so the rest of the user's job has not heard of it.
    typed: bool,
}

impl Interrupt {
    /// For when the program died of it. A shell ends its script only if its command dies of SIGINT too, so
    /// this process does, unless it leads the session and so runs under no shell.
    pub fn pass_on(self) {
        if process::getsid(None) != Ok(process::getpid()) {
            sys::block_only(&[]);
            let _ = match self.typed {
                true => process::kill_current_process_group(Signal::INT),
                false => process::kill_process(process::getpid(), Signal::INT),
            };
        }
    }
}

pub struct Running {
    sandbox: Sandbox,
    terminal: Option<Terminal>,
    screen: Option<Screen>,
    blocked: Vec<Signal>,
    signals: OwnedFd,
    woken: OwnedFd,
    /// The outputs that have had no byte yet.
    silent: Vec<Output>,
    copier: Copier,
    /// The box's description of the file on our standard input, which has a position of its own.
    input_file: Option<OwnedFd>,
    asked_to_stop: Option<Instant>,
    got_interrupt: bool,
    frozen: bool,
    /// Frozen for somebody else's sake.
    held: bool,
    /// Init has seen every other process end.
    empty: bool,
}

impl Running {
    pub(crate) fn new(
        sandbox: Sandbox,
        streams: Streams,
        input: OwnedFd,
        master: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let blocked = handled_signals();
        sys::block_only(&blocked);
        let signals = sys::signalfd(&blocked)?;
        let input_file = streams.input_file.is_some().then_some(input);
        let (mut silent, copier, woken) = streams.start()?;
        let (mut terminal, mut screen) = (None, None);
        if let Some(master) = master {
            let to = terminal.insert(Terminal::new(master.try_clone()?, sandbox.has_parent)?).screen;
            screen = Some(Screen::new(to, master.try_clone()?));
            silent.push((master, to, screen.clone()));
        }

        Ok(Self {
            sandbox,
            terminal,
            screen,
            blocked,
            signals,
            woken,
            silent,
            copier,
            input_file,
            asked_to_stop: None,
            got_interrupt: false,
            frozen: false,
            held: false,
            empty: false,
        })
    }

    /// The terminal that the box writes to, if there is one.
    pub fn screen(&self) -> Option<Screen> {
        self.screen.clone()
    }

    /// Whether the supervisor got SIGINT. Init passes on no signal until the program's first exec is over.
    pub fn got_interrupt(&self) -> bool {
        self.got_interrupt
    }

    /// Whether the next [`Running::wait`] suspends this process.
    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    /// Freezes or thaws the box, while this process goes on.
    pub fn hold(&mut self, held: bool) {
        if std::mem::replace(&mut self.held, held) != held {
            self.order(if held { Order::Freeze } else { Order::Thaw });
        }
    }

    /// Asks for [`Happening::FolderChanged`] for as long as `folder` is open. Not every kernel can tell.
    pub fn watch_folder(&self, folder: BorrowedFd) -> io::Result<()> {
        sys::signal_on_change(folder)
    }

    /// Waits for at most `patience`, or until `also` can be read.
    pub fn wait(&mut self, patience: Duration, also: Option<BorrowedFd>) -> Result<Happening> {
        if std::mem::take(&mut self.frozen) {
            self.suspend();
        }
        if let Some(terminal) = &mut self.terminal {
            terminal.follow();
        }
        // An absent source is stood in for by one that never wakes.
        let never = || PollFd::new(&self.signals, PollFlags::empty());
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let sources = [self.signals.as_fd(), self.woken.as_fd(), self.sandbox.channel.as_fd()];
        let mut polled = Vec::from(sources.map(readable));
        polled.push(also.map_or_else(never, readable));
        polled.push(self.terminal.as_ref().and_then(Terminal::interest).unwrap_or_else(never));
        polled.extend(self.silent.iter().map(|(output, ..)| readable(output.as_fd())));
        poll(&mut polled, Some(patience)).step("watch the box")?;
        let [signal, full, report, also, keys] =
            [0, 1, 2, 3, 4].map(|at| polled.get(at).is_some_and(is_ready));
        if polled.iter().skip(5).any(is_ready) {
            self.copier.start_ready(&mut self.silent).step("pass on the program's output")?;
        }
        if let Some(terminal) = &mut self.terminal {
            terminal.relay(keys);
        }
        match () {
            () if full => Ok(Happening::OutputFull),
            () if signal && let Some(happening) = self.pass_signals() => Ok(happening),
            () if report => self.hear_init(),
            () if also => Ok(Happening::Readable),
            () => Ok(Happening::Nothing),
        }
    }

    fn pass_signals(&mut self) -> Option<Happening> {
        let signal = sys::next_signal(&self.signals)?;
        match signal {
            Signal::IO => return Some(Happening::FolderChanged),
            Signal::TERM | Signal::HUP => {
                self.order(Order::SignalProgram(signal.as_raw()));
                return Some(Happening::Terminate);
            }
            Signal::USR1 | Signal::USR2 => self.order(Order::SignalProgram(signal.as_raw())),
            Signal::INT | Signal::QUIT => {
                self.got_interrupt |= signal == Signal::INT;
                self.order(Order::SignalJob(signal.as_raw()));
            }
            Signal::TSTP => {
                self.asked_to_stop = Some(Instant::now());
                self.order(Order::SignalJob(signal.as_raw()));
            }
            _ => self.terminal.iter().for_each(Terminal::resize),
        }
        None
    }

    fn hear_init(&mut self) -> Result<Happening> {
        match self.sandbox.channel.receive().step("watch the box")?.0 {
            Report::Ended(status) => {
                self.empty = true;
                self.sandbox.move_to_another_core();
                self.sandbox.let_go();
                return Ok(Happening::Ended(status));
            }
            Report::NotStarted(errno) => return Ok(Happening::NotStarted(errno)),
            Report::Failed(error) => return Err(error),
            Report::Stopped | Report::Frozen if self.held => {}
            Report::Stopped => {
                let last_key = self.terminal.as_ref().and_then(|terminal| terminal.last_key);
                if last_key.max(self.asked_to_stop).is_some_and(|when| when.elapsed() < SUSPEND_WINDOW) {
                    self.order(Order::Freeze);
                } else if self.terminal.is_some() {
                    // No shell knows of this stop, so nobody else could end it.
                    self.order(Order::Thaw);
                }
            }
            Report::Frozen => {
                self.frozen = true;
                return Ok(Happening::FolderChanged);
            }
            Report::Ready | Report::Network | Report::Socket | Report::Overlaid(_) => {}
        }
        Ok(Happening::Nothing)
    }

    /// Stops the supervisor, so that the user's shell takes over. Returns after `fg` or `bg`.
    fn suspend(&mut self) {
        let typed = self.terminal.as_mut().and_then(|terminal| {
            terminal.restore();
            terminal.last_key.take()
        });
        sys::block_only(&Vec::from_iter(
            self.blocked.iter().copied().filter(|&signal| signal != Signal::TSTP),
        ));
        // A raw terminal sent Ctrl-Z as a byte, so the rest of the user's job has not heard of it yet.
        let _ = match self.asked_to_stop.take() < typed
            && self.terminal.as_ref().is_some_and(Terminal::is_ours)
        {
            true => process::kill_current_process_group(Signal::TSTP),
            false => process::kill_process(process::getpid(), Signal::TSTP),
        };
        sys::block_only(&self.blocked);
        self.order(Order::Thaw);
    }

    fn order(&self, order: Order) {
        // If init has gone, the next wait says so.
        let _ = self.sandbox.channel.send(&order, &[]);
    }

    /// Kills whatever is left in the box, and returns once it is all gone.
    pub fn end(&mut self) {
        if !self.empty {
            self.sandbox.end();
        }
    }

    /// Waits for the last output to be taken, for at most `patience`, and gives the terminal back.
    pub fn finish(mut self, patience: Option<Duration>) -> Outcome {
        self.end();
        if let Some(Ok(position)) = self.input_file.as_ref().map(rustix::fs::tell) {
            let _ = rustix::fs::seek(rustix::stdio::stdin(), rustix::fs::SeekFrom::Start(position));
        }
        let started = self.copier.start_ready(&mut self.silent);
        let tally = self.copier.tally.clone();
        drop(self.copier);
        let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
        let timed_out = loop {
            let mut polled =
                [PollFd::new(&self.woken, PollFlags::empty()), PollFd::new(&self.signals, PollFlags::IN)];
            let waited = poll(
                &mut polled,
                deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
            );
            let interrupted =
                |signal| [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT].contains(&signal);
            if polled.first().is_some_and(is_ready)
                || !matches!(waited, Ok(1..))
                || sys::next_signal(&self.signals).is_some_and(interrupted)
            {
                break matches!(waited, Ok(0));
            }
        };
        let terminal = self.terminal.as_ref().filter(|terminal| terminal.is_ours());
        let interrupt = terminal.filter(|terminal| terminal.interrupted || self.got_interrupt);
        let interrupt = interrupt.map(|terminal| Interrupt { typed: terminal.interrupted });
        let output_fault = started.err().or(tally.fault.get().map(|&fault| fault.into()));
        Outcome { output_full: tally.full.load(Ordering::SeqCst), timed_out, output_fault, interrupt }
    }
}

pub(crate) fn handled_signals() -> Vec<Signal> {
    // What the caller ignores, as under `nohup`, stays ignored.
    let passed = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TSTP, Signal::USR1, Signal::USR2];
    let own =
        [Signal::TERM, Signal::CONT, Signal::WINCH, Signal::IO, Signal::TTIN, Signal::TTOU, Signal::XFSZ];
    passed.into_iter().filter(|&signal| !sys::is_ignored(signal)).chain(own).collect()
}

fn poll(fds: &mut [PollFd], patience: Option<Duration>) -> io::Result<usize> {
    let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(fds, patience.as_ref()))?)
}

fn is_ready(polled: &PollFd) -> bool {
    !polled.revents().is_empty()
}
