//! The client's standard streams. Pipes and terminals go to the child as they are, and the rest through pipes.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio::{stderr, stdin, stdout};

use super::wire::can_cross;

#[derive(Default)]
pub struct Copies {
    /// For input from a file: the child's end of the pipe, and what stops the copying.
    input: Option<(PipeReader, Arc<AtomicBool>)>,
    outputs: Vec<JoinHandle<io::Result<()>>>,
}

impl Copies {
    /// Gives the child's three streams.
    pub fn start(&mut self) -> io::Result<[OwnedFd; 3]> {
        let identity = |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
        let one = self.output(stdout())?;
        // One pipe for both keeps their lines in order.
        let two = if identity(stdout())? == identity(stderr())? {
            one.try_clone()?
        } else {
            self.output(stderr())?
        };
        Ok([self.input()?, one, two])
    }

    fn input(&mut self) -> io::Result<OwnedFd> {
        // The supervisor is no job of this terminal, so nothing else would keep it from the shell's keys.
        let is_background =
            rustix::termios::tcgetpgrp(stdin()).is_ok_and(|job| job != rustix::process::getpgrp());
        if can_cross(stdin()) && !is_background {
            return stdin().try_clone_to_owned();
        }
        let (reader, writer) = io::pipe()?;
        if !is_background {
            let from = File::from(stdin().try_clone_to_owned()?);
            let ended = Arc::new(AtomicBool::new(false));
            self.input = from.metadata()?.is_file().then_some((reader.try_clone()?, ended.clone()));
            thread::Builder::new().spawn(move || copy(from, OwnedFd::from(writer).into(), &ended))?;
        }
        Ok(reader.into())
    }

    fn output(&mut self, to: BorrowedFd) -> io::Result<OwnedFd> {
        let own = to.try_clone_to_owned()?;
        if can_cross(to) {
            return Ok(own);
        }
        let (reader, writer) = io::pipe()?;
        let copier = move || copy(OwnedFd::from(reader).into(), own.into(), &AtomicBool::new(false));
        self.outputs.push(thread::Builder::new().spawn(copier)?);
        Ok(writer.into())
    }

    /// Once the child has ended: passes on the last output, and leaves unread input for the next reader.
    pub fn finish(self) -> io::Result<()> {
        if let Some((mut unread, ended)) = self.input {
            ended.store(true, Ordering::SeqCst);
            let count = io::copy(&mut unread, &mut io::sink())?;
            File::from(stdin().try_clone_to_owned()?).seek_relative(-(count as i64))?;
        }
        self.outputs.into_iter().try_for_each(|copier| copier.join().unwrap_or(Ok(())))
    }
}

/// Copies until either side ends, or it is told to.
fn copy(mut from: File, mut to: File, ended: &AtomicBool) -> io::Result<()> {
    // Either may be non-blocking, and is not ours to change.
    let wait =
        |fd: BorrowedFd, ready| rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, ready)], None));
    let mut buffer = vec![0; 64 << 10];
    while !ended.load(Ordering::SeqCst) {
        wait(from.as_fd(), PollFlags::IN)?;
        let mut rest = match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => buffer.get(..count).unwrap_or_default(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            Err(error) => return Err(error),
        };
        while !rest.is_empty() {
            match to.write(rest) {
                Ok(count) => rest = rest.get(count..).unwrap_or_default(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    wait(to.as_fd(), PollFlags::OUT)?;
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
                {
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}
