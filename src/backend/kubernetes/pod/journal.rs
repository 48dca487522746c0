//! All that a pod has to say, in one file, so that a client can read on from any place.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};

use crate::backend::kubernetes::line::lock;
use crate::backend::kubernetes::wire::{self, CHUNK, Down, Stream};

/// How far the program's output may run ahead of a client that is attached.
const WINDOW: u64 = 16 << 20;
pub const LOOK: Duration = Duration::from_millis(20);

pub struct Journal {
    state: Mutex<State>,
    room: Condvar,
}

struct State {
    file: File,
    end: u64,
    /// `None` while nobody is waited for.
    seen: Option<u64>,
}

/// A file that is still being written. Reading it waits for more, and never ends.
pub struct Tail(File);

/// One stream, as frames of a journal.
pub struct Framed<'a>(pub &'a Journal, pub Stream);

impl Journal {
    /// That of a detached run is kept whole, since each `collect` reads it from the start.
    pub fn open(path: &str, is_kept: bool) -> io::Result<Journal> {
        let state =
            State { file: File::options().write(true).open(path)?, end: 0, seen: (!is_kept).then_some(0) };
        Ok(Journal { state: Mutex::new(state), room: Condvar::new() })
    }

    /// A journal that cannot be written ends the pod: nothing may go on unrecorded.
    pub fn add(&self, frame: &Down) {
        let (bytes, mut state) = (wire::encode(frame), lock(&self.state));
        if matches!(frame, Down::Bytes(..)) {
            let is_ahead = |state: &mut State| state.seen.is_some_and(|seen| state.end > seen + WINDOW);
            state = self.room.wait_while(state, is_ahead).unwrap_or_else(PoisonError::into_inner);
        }
        state.end += bytes.len() as u64;
        if let Err(cause) = state.file.write_all(&bytes) {
            crate::output::note(&format!("cannot write the pod's journal: {cause}"));
            std::process::exit(crate::run::ERROR.into());
        }
    }

    pub fn seen(&self, place: u64) {
        let mut state = lock(&self.state);
        if state.seen.is_some_and(|seen| place > seen) {
            state.seen = Some(place);
            release(&state.file, place);
            self.room.notify_all();
        }
    }
}

/// Gives back the room of a file's first bytes, where the file system can.
pub fn release(file: &File, bytes: u64) {
    let _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes);
}

impl Write for Framed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = bytes.get(..CHUNK).unwrap_or(bytes);
        self.0.add(&Down::Bytes(self.1, chunk.to_vec()));
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tail {
    pub fn open(path: &str, from: u64) -> io::Result<Tail> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(from))?;
        Ok(Tail(file))
    }
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer)? {
                0 if !buffer.is_empty() => thread::sleep(LOOK),
                count => return Ok(count),
            }
        }
    }
}
