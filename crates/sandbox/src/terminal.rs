//! Joins the user's terminal to the box's own. The program never holds the user's, so it cannot type
//! into it or read it after the run.
//!
//! With input and output both on the terminal, the user's goes raw and the box's does all the work. In a
//! pipeline the terminal is shared, perhaps with a pager, so it keeps doing its own line editing, and its
//! modes change only when the program changes those of the box's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, isatty, tcgetattr,
    tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize,
};

const LOCAL: LocalModes =
    LocalModes::ICANON.union(LocalModes::ECHO).union(LocalModes::ISIG).union(LocalModes::IEXTEN);
const INPUT: InputModes = InputModes::ICRNL.union(InputModes::IXON);

const CTRL_C: u8 = 3;

/// The modes that decide how typing is treated.
type Typing = (LocalModes, InputModes);

fn typing(modes: &Termios) -> Typing {
    (modes.local_modes & LOCAL, modes.input_modes & INPUT)
}

pub(crate) struct Terminal {
    pub(crate) screen: BorrowedFd<'static>,
    /// `None` once it has hung up.
    keyboard: Option<OwnedFd>,
    master: OwnedFd,
    exclusive: bool,
    initial: Typing,
    /// While the user's modes are changed: what they were, and the box's that they follow.
    changed: Option<(Termios, Typing)>,
    foreground: bool,
    /// Typed, but not yet taken by the box.
    pending: Vec<u8>,
    pending_end: bool,
    pub(crate) last_key: Option<Instant>,
    /// Whether Ctrl-C was among the last keys.
    pub(crate) interrupted: bool,
}

impl Terminal {
    /// With `is_programs`, our terminal is that of another box's program. It could make a read of a description that
    /// we share wait, and with it all that holds this box to its limits.
    pub(crate) fn new(master: OwnedFd, is_programs: bool) -> io::Result<Self> {
        let screen = [stdout(), stderr(), stdin()].into_iter().find(|fd| isatty(fd)).ok_or(Errno::NOTTY)?;
        let source = if isatty(stdin()) { stdin() } else { screen };
        // A description of our own can be non-blocking without the shell's becoming so.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let keyboard =
            rustix::fs::open(format!("/proc/self/fd/{}", source.as_raw_fd()), flags, Mode::empty())
                .or_else(|_| {
                    tcgetpgrp(source).and_then(|_| rustix::fs::open("/dev/tty", flags, Mode::empty()))
                })
                .or_else(|cause| if is_programs { Err(cause.into()) } else { source.try_clone_to_owned() })?;
        let exclusive = isatty(stdin()) && isatty(stdout());
        let mut modes = tcgetattr(&keyboard)?;
        if !exclusive {
            modes.local_modes |= LocalModes::EXTPROC;
            modes.output_modes -= OutputModes::OPOST;
        }
        tcsetattr(&master, OptionalActions::Now, &modes)?;
        let mut terminal = Self {
            screen,
            keyboard: Some(keyboard),
            master,
            exclusive,
            initial: typing(&modes),
            changed: None,
            foreground: false,
            pending: Vec::new(),
            pending_end: false,
            last_key: None,
            interrupted: false,
        };
        terminal.resize();
        terminal.follow();
        Ok(terminal)
    }

    /// Whether it is our controlling terminal, with our job in its foreground.
    pub(crate) fn is_ours(&self) -> bool {
        tcgetpgrp(self.screen) == Ok(rustix::process::getpgrp())
    }

    pub(crate) fn resize(&self) {
        let _ = tcgetwinsize(self.screen).and_then(|size| tcsetwinsize(&self.master, size));
    }

    /// Brings the user's modes in line with who is in the foreground and what the program wants.
    pub(crate) fn follow(&mut self) {
        let Some(keyboard) = &self.keyboard else { return };
        self.foreground = tcgetpgrp(keyboard).map_or(true, |group| group == rustix::process::getpgrp());
        if !self.foreground {
            // The shell has taken the terminal back, and set the modes that it wants.
            self.changed = None;
            return;
        }
        let wanted = match self.exclusive {
            true => Some(self.initial),
            false => {
                tcgetattr(&self.master).ok().map(|modes| typing(&modes)).filter(|now| *now != self.initial)
            }
        };
        if wanted != self.changed.as_ref().map(|(_, followed)| *followed) {
            self.restore();
            self.changed = wanted.and_then(|wanted| Some((self.change(wanted)?, wanted)));
        }
    }

    /// Returns the modes that were in force.
    fn change(&self, (local, input): Typing) -> Option<Termios> {
        let keyboard = self.keyboard.as_ref()?;
        let before = tcgetattr(keyboard).ok()?;
        let mut modes = before.clone();
        if self.exclusive {
            // Another run has made it raw, and will put it back. We take over then.
            if !before.local_modes.contains(LocalModes::ICANON)
                && !before.output_modes.contains(OutputModes::OPOST)
            {
                return None;
            }
            // A run that began in the background, or under another, copied modes that were never meant for it.
            let untouched = tcgetattr(&self.master).is_ok_and(|inner| typing(&inner) == self.initial);
            if untouched && !self.initial.0.contains(LocalModes::ICANON) {
                let _ = tcsetattr(&self.master, OptionalActions::Now, &before);
            }
            modes.make_raw();
        } else {
            modes.local_modes = (modes.local_modes - LOCAL) | local;
            modes.input_modes = (modes.input_modes - INPUT) | input;
        }
        tcsetattr(keyboard, OptionalActions::Now, &modes).ok().map(|()| before)
    }

    pub(crate) fn restore(&mut self) {
        if let (Some((before, _)), Some(keyboard)) = (self.changed.take(), &self.keyboard) {
            let _ = tcsetattr(keyboard, OptionalActions::Now, &before);
        }
    }

    /// What to wait for before calling [`Terminal::relay`].
    pub(crate) fn interest(&self) -> Option<PollFd<'_>> {
        if !self.pending.is_empty() {
            return Some(PollFd::new(&self.master, PollFlags::OUT));
        }
        self.readable().map(|keyboard| PollFd::from_borrowed_fd(keyboard, PollFlags::IN))
    }

    /// The keyboard, if what is typed now is meant for the box.
    fn readable(&self) -> Option<BorrowedFd<'_>> {
        let keyboard = self.keyboard.as_ref().filter(|_| self.foreground && !self.pending_end)?;
        // A pager further down the pipeline shows itself by turning line editing off.
        let by_lines =
            || tcgetattr(keyboard).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
        (self.exclusive || self.changed.is_some() || (isatty(stdin()) && by_lines()))
            .then(|| keyboard.as_fd())
    }

    pub(crate) fn relay(&mut self, woken: bool) {
        if woken
            && self.pending.is_empty()
            && let Some(keyboard) = self.readable()
        {
            let mut typed = [0; 4096];
            match rustix::io::read(keyboard, &mut typed) {
                Ok(0) if !self.exclusive && isatty(keyboard) => self.pending_end = true,
                Ok(count @ 1..) => {
                    self.pending.extend(typed.iter().take(count));
                    self.last_key = Some(Instant::now());
                    self.interrupted = self.pending.contains(&CTRL_C);
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                // A background job gets EIO too, but its terminal is still there.
                _ if isatty(keyboard) => self.foreground = false,
                _ => self.keyboard = None,
            }
        }
        if self.pending_end
            && self.pending.is_empty()
            && let Some(end) = self.end_of_input()
        {
            (self.pending, self.pending_end) = (vec![end], false);
        }
        if !self.pending.is_empty() {
            match rustix::io::write(&self.master, &self.pending) {
                Ok(count) => drop(self.pending.drain(..count)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.pending.clear(),
            }
        }
    }

    /// The end-of-file character, once all before it has been read: under EXTPROC it counts only alone.
    fn end_of_input(&self) -> Option<u8> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let inner = rustix::pty::ioctl_tiocgptpeer(&self.master, flags).ok()?;
        let unread =
            rustix::event::poll(&mut [PollFd::new(&inner, PollFlags::IN)], Some(&Default::default())).ok()?;
        (unread == 0).then_some(tcgetattr(&inner).ok()?.special_codes[SpecialCodeIndex::VEOF])
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}
