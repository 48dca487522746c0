//! Appends events to the record of a live run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use crate::mac::{MacFile, Sealer};
use crate::seal::Seal;
use crate::store::{MAC, RECORD, SEAL, create_private};
use crate::text::{MAX_LINE, Printable, digest, first_link};
use crate::{Event, FORMAT, Fault, Inputs, Key, Run, Trace, Verdict};

/// How many bytes of harmless reads may wait for the next write.
const MAX_WAITING: usize = 64 * 1024;
/// Room past `max_bytes` for the limits and flags that explain how a full run ended.
const RESERVE: u64 = 1024 * 1024;

/// The record of a live run. The run counts as live until this is dropped.
#[derive(Debug)]
pub struct Writer {
    id: String,
    folder: PathBuf,
    file: File,
    seal: Seal,
    mac: MacFile,
    inputs: Option<Box<Inputs>>,
    trace: Option<Trace>,
    max_bytes: u64,
    /// Bytes in the chain, whether written or waiting.
    bytes: u64,
    waiting: Vec<u8>,
    seq: u64,
    prev: String,
    /// The last millisecond seen, and its text: many events share one.
    clock: (i64, String),
}

#[derive(Serialize)]
struct Stamped<'a> {
    v: u64,
    seq: u64,
    time: &'a str,
    run: &'a str,
    #[serde(flatten)]
    event: &'a Event<'a>,
    prev: &'a str,
}

impl Writer {
    pub(crate) fn create(id: String, folder: PathBuf, max_bytes: u64, key: &Key) -> io::Result<Writer> {
        Writer::open(id, folder, max_bytes, key, create_private)
    }

    /// Drops what follows the first `seq` lines, which take `bytes` and end with the hash `head`.
    pub(crate) fn resume(
        run: &Run,
        max_bytes: u64,
        key: &Key,
        (seq, bytes, head): (u64, u64, &str),
    ) -> io::Result<Writer> {
        let reopen = |path: &Path| File::options().append(true).open(path);
        let mut writer = Writer::open(run.id().to_owned(), run.folder().to_owned(), max_bytes, key, reopen)?;
        (writer.seq, writer.bytes, writer.prev) = (seq, bytes, head.to_owned());
        writer.file.set_len(bytes)?;
        Ok(writer)
    }

    fn open(
        id: String,
        folder: PathBuf,
        max_bytes: u64,
        key: &Key,
        open: fn(&Path) -> io::Result<File>,
    ) -> io::Result<Writer> {
        // The lock comes first, so a record without a lock always belongs to a run that is over.
        let seal = Seal::hold(open(&folder.join(SEAL))?)?;
        let mac = MacFile::new(open(&folder.join(MAC))?, Sealer::new(key, &id))?;
        let file = open(&folder.join(RECORD))?;
        let (waiting, prev, clock) = (Vec::new(), first_link(), (i64::MIN, String::new()));
        let (inputs, trace) = (None, None);
        Ok(Writer {
            id,
            folder,
            file,
            seal,
            mac,
            inputs,
            trace,
            max_bytes,
            bytes: 0,
            waiting,
            seq: 0,
            prev,
            clock,
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The `seq` of the last event.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes each line from now on to `trace` too.
    pub fn copy_to(&mut self, trace: Trace) {
        self.trace = Some(trace);
    }

    /// Has the `start` event say what the policy was made from.
    pub fn made_from(&mut self, inputs: Inputs) {
        self.inputs = Some(Box::new(inputs));
    }

    /// Cuts the event's text to its bounds, appends it and returns its `seq`. The line is in the file
    /// on return, unless it is a read that was not denied. An `exit` event seals the record.
    pub fn append(&mut self, event: &mut Event) -> Result<u64, Fault> {
        self.append_at(event, Timestamp::now())
    }

    /// As [`Writer::append`], for an event that happened elsewhere at `time`.
    pub fn append_at(&mut self, event: &mut Event, time: Timestamp) -> Result<u64, Fault> {
        if event.kind == "start" {
            event.inputs = self.inputs.take();
        }
        event.bound();
        let room = match &*event.kind {
            "start" | "exit" => u64::MAX,
            "limit" | "flag" | "held" => self.max_bytes.saturating_add(RESERVE),
            _ => self.max_bytes,
        };
        let start = self.waiting.len();
        if let Err(fault) = self.chain(event, room, time) {
            self.waiting.truncate(start);
            return Err(fault);
        }
        // File calls come by the thousand, so they are sealed with the next other event, or the next flush.
        match (&*event.kind, event.verdict) {
            ("read", Some(Verdict::Allow | Verdict::Absent)) if self.waiting.len() < MAX_WAITING => {}
            ("write", Some(Verdict::Allow | Verdict::Absent)) => self.write()?,
            _ => self.flush()?,
        }
        if event.kind == "exit" {
            self.seal.close(&self.prev).map_err(|cause| self.fault(&cause))?;
        }
        Ok(self.seq)
    }

    /// Writes the lines that wait, and puts the keyed seal on all that is written.
    pub fn flush(&mut self) -> Result<(), Fault> {
        let written = self.write();
        if self.waiting.is_empty() {
            self.mac.cover(self.seq, &self.prev).map_err(|cause| self.fault(&cause))?;
        }
        written
    }

    /// Writes the lines that wait. After a failure it goes on from the byte where it stopped, so
    /// the chain stays whole if the disk gains room before the run ends.
    fn write(&mut self) -> Result<(), Fault> {
        let mut copied = Ok(());
        while !self.waiting.is_empty() {
            match self.file.write(&self.waiting) {
                Ok(0) => return Err(self.fault(&io::ErrorKind::WriteZero.into())),
                Ok(written) => {
                    let lines = self.waiting.drain(..written);
                    if let Some(trace) = &mut self.trace {
                        copied = copied.and(trace.write(lines.as_slice()));
                    }
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.fault(&cause)),
            }
        }
        copied
    }

    /// Formats the event at the end of `waiting`, and makes it the chain's last link if it fits.
    fn chain(&mut self, event: &Event, room: u64, now: Timestamp) -> Result<(), Fault> {
        if now.as_millisecond() != self.clock.0 {
            self.clock = (now.as_millisecond(), format!("{now:.3}"));
        }
        let (seq, start) = (self.seq + 1, self.waiting.len());
        Stamped { v: FORMAT, seq, time: &self.clock.1, run: &self.id, event, prev: &self.prev }
            .serialize(&mut serde_json::Serializer::with_formatter(&mut self.waiting, Printable))
            .map_err(|cause| self.fault(&cause.into()))?;
        let (_, line) = self.waiting.split_at(start);
        let bytes = self.bytes + line.len() as u64 + 1;
        // An event from another machine may be long in any field, and a reader takes such a line for damage.
        if line.len() >= MAX_LINE {
            return Err(Fault::Io("an event is longer than a line of the record may be".into()));
        } else if bytes > room {
            return Err(Fault::TooLarge);
        }
        (self.seq, self.bytes, self.prev) = (seq, bytes, digest(line));
        self.waiting.push(b'\n');
        Ok(())
    }

    fn fault(&self, cause: &io::Error) -> Fault {
        Fault::Io(format!(
            "cannot write the record in {}: {cause}; make room (`stockade prune` drops old runs), \
             or set XDG_STATE_HOME to another folder",
            self.folder.display()
        ))
    }
}

impl Drop for Writer {
    /// Errors have nowhere to go from here; whoever needs them calls `flush`.
    fn drop(&mut self) {
        let _ = self.flush();
        // A run that never wrote a byte is no run, and must not be listed as a crash.
        if self.bytes == self.waiting.len() as u64 {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn a_full_disk_is_a_fault_and_the_chain_outlives_it() {
        let state = tempfile::tempdir().unwrap();
        let store = Store::new(state.path());
        let mut writer = store.create(u64::MAX).unwrap();
        writer.append(&mut Event::new("start", "true")).unwrap();

        let full = File::options().write(true).open("/dev/full").unwrap();
        let disk = std::mem::replace(&mut writer.file, full);
        let fault = writer.append(&mut Event::new("write", "/a")).unwrap_err().to_string();
        assert!(fault.contains("No space left") && fault.contains("stockade prune"), "{fault}");

        writer.file = disk;
        assert_eq!(writer.append(&mut Event::new("exit", "125")), Ok(3));
        let mut reader = store.find("last").unwrap().read().unwrap();
        while reader.next_line().unwrap().is_some() {}
        assert_eq!((reader.chain().events, &reader.chain().broken), (3, &None));
    }

    #[test]
    fn waiting_reads_take_flat_memory() {
        let state = tempfile::tempdir().unwrap();
        let mut writer = Store::new(state.path()).create(u64::MAX).unwrap();
        for _ in 0..5000 {
            writer.append(&mut Event { verdict: Some(Verdict::Allow), ..Event::new("read", "/a") }).unwrap();
        }
        assert!(writer.bytes > 8 * MAX_WAITING as u64);
        assert!(writer.waiting.capacity() <= 2 * MAX_WAITING);
    }
}
