//! A record's lines, read a window at a time from any place, in either direction. `chain` checks them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use memchr::{memchr, memchr_iter, memrchr};
use rustix::fs::{Mode, OFlags};
use stockade_record::Run;

/// Room for the longest line of a record, and the newline before it.
const WINDOW: u64 = (1 << 20) + 1;
/// How long one request reads. It then says how far it got, and the page asks again.
pub const SLICE: Duration = Duration::from_millis(150);

pub struct Record {
    file: Option<File>,
    pub size: u64,
}

/// Whole lines, and where they are in the record. A line too long for an event is cut into pieces that are none.
pub struct Window {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Record {
    /// A run that is being set up has an empty one.
    pub fn of(run: &Run) -> io::Result<Record> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = match rustix::fs::open(run.folder().join("record.jsonl"), flags, Mode::empty()) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Record { file: None, size: 0 }),
            file => File::from(file?),
        };
        Ok(Record { size: file.metadata()?.len(), file: Some(file) })
    }

    /// The lines from `start`. Empty at the end, and before a line that is still being written.
    pub fn after(&self, start: u64) -> io::Result<Window> {
        let mut bytes = self.read(start, start.saturating_add(WINDOW))?;
        match memrchr(b'\n', &bytes) {
            Some(last) => bytes.truncate(last + 1),
            None if (bytes.len() as u64) < WINDOW => bytes.clear(),
            None => {}
        }
        Ok(Window { start, bytes })
    }

    /// The lines up to `end`, less one that is unfinished there.
    pub fn before(&self, end: u64) -> io::Result<Window> {
        let start = end.saturating_sub(WINDOW);
        let mut bytes = self.read(start, end)?;
        let first = memchr(b'\n', &bytes).map(|at| at + 1).filter(|&at| start > 0 && at < bytes.len());
        bytes.truncate(memrchr(b'\n', &bytes).map_or(0, |last| last + 1));
        let skipped = bytes.drain(..first.unwrap_or(0)).len();
        Ok(Window { start: start + skipped as u64, bytes })
    }

    fn read(&self, start: u64, end: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; end.min(self.size).saturating_sub(start) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, start))?;
        Ok(bytes)
    }
}

impl Window {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Each with its place, and its newline.
    pub fn lines(&self) -> Vec<(u64, &[u8])> {
        let mut from = 0;
        let line = |newline: usize| {
            let start = std::mem::replace(&mut from, newline + 1);
            Some((self.start + start as u64, self.bytes.get(start..=newline)?))
        };
        memchr_iter(b'\n', &self.bytes).filter_map(line).collect()
    }
}
