//! Reads a record line by line, in flat memory, and checks its chain on the way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::open_plain;
use crate::text::{MAX_LINE, digest, first_link};
use crate::{Error, Event, FORMAT};

const READ_BUFFER: usize = 64 * 1024;

/// A whole line of a record.
#[derive(Debug)]
pub struct Line<'a> {
    /// As stored, without the newline.
    pub bytes: &'a [u8],
    /// None if the line is not an event, which breaks the chain.
    pub entry: Option<Entry<'a>>,
}

/// An event, with its place in the record.
#[derive(Debug)]
pub struct Entry<'a> {
    pub seq: u64,
    pub time: Timestamp,
    pub event: Event<'a>,
    prev: &'a str,
}

impl<'a> Entry<'a> {
    /// Reads one line of a record, and checks no chain.
    pub fn parse(line: &'a [u8]) -> Option<Entry<'a>> {
        parse(line, Path::new("")).ok()?
    }
}

/// What the lines read so far show about the record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    pub events: u64,
    /// The last line has no end, as after a crash or on a full disk. It is left out.
    pub torn: bool,
    /// The first sign that the record is not as it was written.
    pub broken: Option<Break>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Break {
    /// Counted from 1.
    pub line: u64,
    pub reason: &'static str,
}

#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    line: Vec<u8>,
    number: u64,
    prev: String,
    seal: Option<String>,
    ended: bool,
    chain: Chain,
}

impl Reader {
    /// `seal` is the hash that the last line must have, where that is known.
    pub(crate) fn open(path: PathBuf, seal: Option<String>) -> Result<Reader, Error> {
        let file = match open_plain(&path) {
            // Its supervisor died between making the folder and the file, so nothing has happened in it.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && seal.is_none() => {
                File::open("/dev/null")
            }
            file => file,
        };
        let file = file.map_err(|cause| Error::io("open", &path, cause))?;
        Ok(Reader { seal, ..Reader::new(file, path) })
    }

    /// Reads a copy of a record, which may come through a pipe. `path` is for errors.
    pub fn new(file: File, path: PathBuf) -> Reader {
        let file = BufReader::with_capacity(READ_BUFFER, file);
        let (line, prev, chain) = (Vec::new(), first_link(), Chain::default());
        Reader { path, file, line, number: 0, prev, seal: None, ended: false, chain }
    }

    /// The next whole line. Reading goes on past a break, which `chain` then reports.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, Error> {
        // A live record grows, and what follows a torn line is not the start of one.
        if self.ended || !self.fill().map_err(|cause| Error::io("read", &self.path, cause))? {
            self.ended = true;
            if self.seal.as_ref().is_some_and(|seal| *seal != self.prev) {
                self.chain.snap(self.number, "the run did not end with this line");
            } else if self.seal.is_some() && self.chain.torn {
                self.chain.snap(self.number + 1, "text was added after the run ended");
            }
            return Ok(None);
        }
        let entry = parse(&self.line, &self.path)?;
        match &entry {
            None => self.chain.snap(self.number, "it is not an event"),
            Some(entry) if entry.seq != self.number => {
                self.chain
                    .snap(self.number, "its seq is out of order, so lines were dropped, added or moved");
            }
            Some(entry) if entry.prev != self.prev => {
                self.chain
                    .snap(self.number, "its prev is not the hash of the line before, so one was changed");
            }
            Some(_) => {}
        }
        self.chain.events += u64::from(entry.is_some());
        self.prev = digest(&self.line);
        Ok(Some(Line { bytes: &self.line, entry }))
    }

    /// Speaks for the whole record once `next_line` has returned None.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The hash of the last line read.
    pub fn head(&self) -> &str {
        &self.prev
    }

    /// Puts the next whole line in `line`, and says whether there was one.
    fn fill(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            let length = self.file.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut self.line)?;
            let whole = self.line.pop_if(|last| *last == b'\n').is_some();
            if !whole && length < MAX_LINE {
                self.chain.torn = length > 0;
                return Ok(false);
            }
            self.number += 1;
            if whole {
                return Ok(true);
            }
            self.chain.snap(self.number, "it is longer than any event");
            self.file.skip_until(b'\n')?;
        }
    }
}

impl Chain {
    fn snap(&mut self, line: u64, reason: &'static str) {
        self.broken.get_or_insert(Break { line, reason });
    }
}

/// None if `line` is not an event; an error if it is in a later format.
pub(crate) fn parse<'a>(line: &'a [u8], path: &Path) -> Result<Option<Entry<'a>>, Error> {
    #[derive(Deserialize)]
    struct Stamp<'a> {
        v: u64,
        seq: u64,
        time: Timestamp,
        prev: &'a str,
    }
    #[derive(Deserialize)]
    struct Version {
        v: u64,
    }

    let Ok(line) = str::from_utf8(line) else { return Ok(None) };
    if let Ok(Stamp { v: FORMAT, seq, time, prev }) = serde_json::from_str(line) {
        return Ok(serde_json::from_str(line).ok().map(|event| Entry { seq, time, event, prev }));
    }
    // A later format promises nothing but its `v`.
    match serde_json::from_str(line) {
        Ok(Version { v }) if v > FORMAT => Err(Error::Newer { path: path.to_owned(), found: v }),
        _ => Ok(None),
    }
}
