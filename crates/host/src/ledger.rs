//! Remembers when each folder was writable by a box, to tell a program's links from the user's.
//!
//! Each such folder has one append-only file, `links/v1/HASH` in the state folder, of lines
//! `start SECONDS.NANOSECONDS` and `end SECONDS.NANOSECONDS`. Running boxes share a lock on it and only
//! the last to leave writes `end`, so a killed run stays open until another ends in that folder.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Timespec, Timestamps, UTIME_NOW, flock, futimens};
use sha2::{Digest, Sha256};

/// A change time, as a file system gives it. A program cannot set it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    seconds: i64,
    nanoseconds: i64,
}

impl Stamp {
    pub const MIN: Stamp = Stamp { seconds: i64::MIN, nanoseconds: 0 };
    const MAX: Stamp = Stamp { seconds: i64::MAX, nanoseconds: 0 };

    pub fn of(metadata: &Metadata) -> Stamp {
        Stamp { seconds: metadata.ctime(), nanoseconds: metadata.ctime_nsec() }
    }

    /// Whether this change may have come at or after `start`. Some file systems keep whole seconds only.
    pub fn since(self, start: Stamp) -> bool {
        self >= start || (self.nanoseconds == 0 && self.seconds == start.seconds)
    }

    /// Reads the file systems' own clock, which lags the system's by up to a tick.
    ///
    /// From Linux 6.13, touching a file whose time was just read gives a fine stamp, and no later change
    /// anywhere gets a smaller one. The first round arms that, the second is our stamp, and the third puts
    /// all later changes strictly after it. Older kernels give equal stamps, which count as inside a run.
    fn now(file: &File) -> io::Result<Stamp> {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let touch = || {
            futimens(file, &Timestamps { last_access: now, last_modification: now })?;
            file.metadata().map(|metadata| Stamp::of(&metadata))
        };
        touch()?;
        let stamp = touch()?;
        touch()?;
        Ok(stamp)
    }

    fn parse(text: &str) -> Option<Stamp> {
        let (seconds, nanoseconds) = text.split_once('.').filter(|(_, fraction)| fraction.len() == 9)?;
        Some(Stamp { seconds: seconds.parse().ok()?, nanoseconds: nanoseconds.parse().ok()? })
    }
}

/// The times at which some box could write one folder.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct History(Vec<(Stamp, Stamp)>);

impl History {
    /// A ledger that is there but cannot be read clears no link.
    pub fn read(state: &Path, folder: &Path) -> History {
        match fs::read(file_of(state, folder)) {
            Ok(bytes) => History::parse(&String::from_utf8_lossy(&bytes)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                History::default()
            }
            Err(_) => History(vec![(Stamp::MIN, Stamp::MAX)]),
        }
    }

    fn parse(text: &str) -> History {
        let mut spans: Vec<(Stamp, Stamp)> = Vec::new();
        let mut open = None;
        for line in text.lines() {
            let last_end = spans.last().map_or(Stamp::MIN, |span| span.1);
            match line.split_once(' ').and_then(|(word, time)| Some((word, Stamp::parse(time)?))) {
                Some(("start", time)) => open = Some(open.map_or(time, |start| time.min(start))),
                Some(("end", time)) => spans.extend(open.take().map(|start| (start, time))),
                // A line torn by a full disk may have been a start.
                _ => open = open.or(Some(last_end)),
            }
        }
        spans.extend(open.map(|start| (start, Stamp::MAX)));
        History(spans)
    }

    pub fn covers(&self, change: Stamp) -> bool {
        self.0.iter().any(|&(start, end)| change.since(start) && change <= end)
    }
}

/// One run's hold on one folder. Dropped without [`Interval::close`], it stays open.
#[derive(Debug)]
pub(crate) struct Interval {
    file: File,
    pub start: Stamp,
}

impl Interval {
    pub fn open(state: &Path, folder: &Path) -> io::Result<Interval> {
        let path = file_of(state, folder);
        let open = || File::options().append(true).create(true).mode(0o600).open(&path);
        let file = open().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(state.join(FOLDER))?;
            open()
        })?;
        rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockShared))?;
        let start = append(&file, "start")?;
        Ok(Interval { file, start })
    }

    /// Call this only once the box is dead.
    pub fn close(self) -> io::Result<()> {
        flock(&self.file, FlockOperation::Unlock)?;
        if flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_ok() {
            let written = append(&self.file, "end");
            flock(&self.file, FlockOperation::Unlock)?;
            written?;
        }
        Ok(())
    }
}

const FOLDER: &str = "links/v1";

fn append(mut file: &File, word: &str) -> io::Result<Stamp> {
    let now = Stamp::now(file)?;
    file.write_all(format!("{word} {}.{:09}\n", now.seconds, now.nanoseconds).as_bytes())?;
    Ok(now)
}

fn file_of(state: &Path, folder: &Path) -> PathBuf {
    state.join(FOLDER).join(digest(folder.as_os_str().as_bytes()))
}

/// The first 128 bits of SHA-256, in hex. Stored names depend on it.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let number =
        Sha256::digest(bytes).iter().take(16).fold(0, |number, &byte| number << 8 | u128::from(byte));
    format!("{number:032x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64, nanoseconds: i64) -> Stamp {
        Stamp { seconds, nanoseconds }
    }

    #[test]
    fn version_1_still_reads() {
        let name = file_of(Path::new("/state"), Path::new("/srv/app"));
        assert_eq!(name, Path::new("/state/links/v1/dae668e4084f07b6cb946fb2809f0f82"));
        let history = History::parse(include_str!("../fixtures/links-v1"));
        for inside in [at(100, 5), at(200, 0), at(305, 1), at(399, 1), at(9999, 1)] {
            assert!(history.covers(inside), "{inside:?}");
        }
        for outside in [at(100, 4), at(200, 1), at(300, 1), at(450, 1)] {
            assert!(!history.covers(outside), "{outside:?}");
        }
    }

    #[test]
    fn a_time_in_whole_seconds_counts_for_its_whole_second() {
        assert!(History::parse("start 300.500000000\nend 300.600000000\n").covers(at(300, 0)));
    }

    #[test]
    fn a_file_torn_anywhere_clears_nothing_that_a_later_run_made() {
        let text = "start 100.000000000\nend 200.000000000\nstart 300.000000000\nend 400.000000000\n";
        for length in 0..text.len() {
            let torn = format!("{}start 500.000000000\nend 600.000000000\n", text.get(..length).unwrap());
            let history = History::parse(&torn);
            assert!(history.covers(at(550, 1)) && !history.covers(at(650, 1)), "{torn:?}");
        }
    }
}
