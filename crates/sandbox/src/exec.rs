//! An exec that can be read whole, more than once, and answered later from any thread.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use crate::call::{ExecOperands, FileUse, Thread, arg};
use crate::observer::Answer;
use crate::sys::{self, Listener};

/// Each argument takes a system call to read, while the box's other calls wait.
pub const MAX_ARGUMENTS: usize = 16 * 1024;

pub struct Exec {
    pub(crate) listener: Arc<Listener>,
    pub(crate) id: u64,
    pub(crate) thread: Thread,
    pub(crate) operands: ExecOperands,
}

impl Exec {
    /// What the caller's memory names now.
    pub fn program(&self) -> io::Result<FileUse> {
        self.thread.file(self.operands.program, &self.operands.args)
    }

    pub fn folder(&self) -> io::Result<PathBuf> {
        self.thread.link("cwd")
    }

    /// All of them, or E2BIG if there are over [`MAX_ARGUMENTS`] or they hold over `max_bytes`.
    pub fn arguments(&self, max_bytes: usize) -> io::Result<Vec<OsString>> {
        let ExecOperands { program, args, .. } = &self.operands;
        let list = arg(args, program.path + 1);
        if list == 0 {
            return Ok(Vec::new());
        }
        let addresses = self.read_to_zero::<8>(list, 8 * MAX_ARGUMENTS)?;
        let mut room = max_bytes;
        let word = |address: &[u8; 8]| {
            let bytes = self.read_to_zero::<1>(u64::from_ne_bytes(*address), room)?;
            room -= bytes.len();
            Ok(OsString::from_vec(bytes))
        };
        let words = addresses.as_chunks().0.iter().map(word).collect();
        // Had the caller died, its number could have been another process's.
        self.listener.still_waiting(self.id).and(words)
    }

    /// The items of `N` bytes that come before one of zeroes.
    fn read_to_zero<const N: usize>(&self, address: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut size = 256;
        loop {
            let mut bytes = vec![0; size.min(max_bytes + N)];
            let (wanted, read) = (bytes.len(), sys::read_memory(self.operands.host_id, address, &mut bytes)?);
            bytes.truncate(read);
            match bytes.as_chunks::<N>().0.iter().position(|item| *item == [0; N]) {
                Some(count) => {
                    bytes.truncate(count * N);
                    return Ok(bytes);
                }
                None if read < wanted => return Err(Errno::FAULT.into()),
                None if wanted == max_bytes + N => return Err(Errno::TOOBIG.into()),
                None => size *= 4,
            }
        }
    }

    /// False once the caller has been killed.
    pub fn is_waiting(&self) -> bool {
        self.listener.still_waiting(self.id).is_ok()
    }

    pub fn answer(&self, answer: Answer) {
        answer.send(&self.listener, self.id);
    }
}
