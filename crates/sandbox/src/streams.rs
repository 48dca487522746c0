//! The program's standard streams.
//!
//! Output always goes through pipes of ours. That lets it be counted, lets `/dev/stdout` be reopened, and
//! keeps the program from truncating a log that it was only meant to append to. Input is not copied
//! where that is safe, so that what the program does not read is left for the next reader.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::isatty;

use crate::identity::UNPRIVILEGED;
use crate::screen::Screen;
use crate::tree;

const BUFFER_BYTES: usize = 64 * 1024;
const PIPEFS_MAGIC: u64 = 0x5049_5045;

pub(crate) struct Streams {
    /// What the program gets as descriptors 0, 1 and 2. `None` stands for the box's terminal.
    inner: [Option<OwnedFd>; 3],
    outputs: Vec<Output>,
    /// Our end of the pipe that input is copied into, if it is.
    input: Option<OwnedFd>,
    pub(crate) input_file: Option<PathBuf>,
    limit: Option<u64>,
}

/// Our end of an output pipe or of the terminal, and where its bytes go.
pub(crate) type Output = (OwnedFd, BorrowedFd<'static>, Option<Screen>);

/// What the threads that copy output have met.
pub(crate) struct Tally {
    room: AtomicU64,
    pub(crate) full: AtomicBool,
    pub(crate) fault: OnceLock<Errno>,
}

/// Held by each thread that copies output. The pipe wakes the supervisor with a byte when the limit is
/// reached, and by closing when the last holder has gone.
#[derive(Clone)]
pub(crate) struct Copier {
    pub(crate) tally: Arc<Tally>,
    wake: Arc<OwnedFd>,
}

impl Streams {
    pub(crate) fn of_caller(idmapped: bool, limit: Option<u64>) -> io::Result<Self> {
        let pipe = || -> io::Result<(OwnedFd, OwnedFd)> {
            let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            if idmapped {
                rustix::fs::fchown(
                    &reader,
                    Some(Uid::from_raw(UNPRIVILEGED)),
                    Some(Gid::from_raw(UNPRIVILEGED)),
                )?;
            }
            Ok((reader, writer))
        };
        let (mut input, mut outputs) = (None, Vec::new());
        let stat = rustix::fs::fstat(stdin())?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let input_file = (kind.is_file() && stat.st_nlink > 0).then(name_of_input).flatten();
        let is_pipe = kind.is_fifo() && rustix::fs::fstatfs(stdin())?.f_type as u64 == PIPEFS_MAGIC;
        let zero = if isatty(stdin()) {
            None
        } else if kind.is_dir() {
            return Err(io::Error::other("standard input is a folder"));
        } else if is_pipe || input_file.is_some() || kind.is_char_device() {
            // A pipe with no name is open to no one else, and `/dev/stdin` needs the right to read it.
            if is_pipe && idmapped {
                rustix::fs::fchmod(stdin(), Mode::from(0o604))?;
            }
            Some(stdin().try_clone_to_owned()?)
        } else {
            // Anything else would be a foothold outside, as a socket is in the host's network.
            let (reader, writer) = pipe()?;
            input = Some(writer);
            Some(reader)
        };
        let mut output = |to: BorrowedFd<'static>| -> io::Result<Option<OwnedFd>> {
            if isatty(to) {
                return Ok(None);
            }
            let (reader, writer) = pipe()?;
            outputs.push((reader, to, None));
            Ok(Some(writer))
        };
        let one = output(stdout())?;

        let two = match &one {
            // One pipe for both keeps their lines in order.
            Some(one) if tree::identity(stdout())? == tree::identity(stderr())? => Some(one.try_clone()?),
            _ => output(stderr())?,
        };
        Ok(Self { inner: [zero, one, two], outputs, input, input_file, limit })
    }

    pub(crate) fn none() -> io::Result<Self> {
        let null = || std::fs::File::open("/dev/null").map(|file| Some(file.into()));
        Ok(Self {
            inner: [null()?, null()?, null()?],
            outputs: Vec::new(),
            input: None,
            input_file: None,
            limit: None,
        })
    }

    pub(crate) fn take_inner(&mut self) -> [Option<OwnedFd>; 3] {
        std::mem::take(&mut self.inner)
    }

    /// Starts copying input. Returns the outputs, their copier, and the pipe that [`Copier`] describes.
    pub(crate) fn start(self) -> io::Result<(Vec<Output>, Copier, OwnedFd)> {
        let (woken, wake) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let room = AtomicU64::new(self.limit.unwrap_or(u64::MAX));
        let tally = Arc::new(Tally { room, full: AtomicBool::new(false), fault: OnceLock::new() });
        let copier = Copier { tally, wake: Arc::new(wake) };

        if let Some(to) = self.input {
            thread::Builder::new().spawn(move || copy(stdin(), to.as_fd(), None, |count| count))?;
        }
        Ok((self.outputs, copier, woken))
    }
}

/// The path by which the file on standard input can be opened again.
fn name_of_input() -> Option<PathBuf> {
    let path = std::fs::read_link("/proc/self/fd/0").ok()?;
    let again = tree::open(CWD, &path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
    let is_same = tree::identity(again).ok()? == tree::identity(stdin()).ok()?;
    // Init covers the host's /proc.
    (is_same && !path.starts_with("/proc")).then_some(path)
}

impl Copier {
    /// Starts a thread for each output that has bytes, and drops each that has closed without any. Many
    /// runs print nothing, and a thread costs as much as a few mounts.
    pub(crate) fn start_ready(&self, outputs: &mut Vec<Output>) -> io::Result<()> {
        for output in std::mem::take(outputs) {
            let mut polled = [PollFd::new(&output.0, PollFlags::IN)];
            rustix::event::poll(&mut polled, Some(&Default::default()))?;
            match polled.map(|polled| polled.revents()) {
                [events] if events.contains(PollFlags::IN) => self.spawn(output)?,
                [events] if events.is_empty() => outputs.push(output),
                _ => {}
            }
        }
        Ok(())
    }

    fn spawn(&self, (from, to, screen): Output) -> io::Result<()> {
        let copier = self.clone();
        // `from` closes when the copy stops, so a program whose reader has gone gets SIGPIPE as outside.
        let work = move || match copy(from.as_fd(), to, screen, |count| copier.admit(count)) {
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => {}
            Err(Errno::IO) if isatty(&from) => {}
            Err(fault) => drop(copier.tally.fault.set(fault)),
        };
        thread::Builder::new().spawn(work).map(drop)
    }

    /// How many of `count` more bytes fit under the limit.
    fn admit(&self, count: usize) -> usize {
        let take = |room: u64| Some(room.saturating_sub(count as u64));
        let (Ok(room) | Err(room)) = self.tally.room.fetch_update(Ordering::SeqCst, Ordering::SeqCst, take);
        if room < count as u64 && !self.tally.full.swap(true, Ordering::SeqCst) {
            let _ = rustix::io::write(&self.wake, &[0]);
        }
        room.min(count as u64) as usize
    }
}

/// Copies until the source ends, or `admit` lets less through than it is offered.
fn copy(
    from: BorrowedFd,
    to: BorrowedFd,
    screen: Option<Screen>,
    admit: impl Fn(usize) -> usize,
) -> Result<(), Errno> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        // Some programs, such as `tail -f`, end when their reader has gone, without writing first.
        let mut polled = [PollFd::new(&from, PollFlags::IN), PollFd::new(&to, PollFlags::empty())];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
        if matches!(&polled, [from, _] if from.revents().is_empty()) {
            return Ok(());
        }
        buffer.clear();
        let read = || rustix::io::read(from, rustix::buffer::spare_capacity(&mut buffer));
        let count = match patiently(from, PollFlags::IN, read) {
            // EIO is how a terminal says that its other end has closed.
            Ok(0) | Err(Errno::IO) => return Ok(()),
            result => result?,
        };
        buffer.truncate(admit(count));
        match &screen {
            Some(screen) => screen.write(&buffer)?,
            None => write_all(to, &buffer)?,
        }
        if buffer.len() < count {
            return Ok(());
        }
    }
}

pub(crate) fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        let written = patiently(to, PollFlags::OUT, || rustix::io::write(to, bytes))?;
        bytes = bytes.get(written..).unwrap_or_default();
    }
    Ok(())
}

/// The caller's streams may be non-blocking, and are not ours to change.
fn patiently(
    fd: BorrowedFd,
    ready: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    loop {
        match call() {
            Err(Errno::AGAIN | Errno::INTR) => {
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(&fd, ready)], None))?;
            }
            result => return result,
        }
    }
}
