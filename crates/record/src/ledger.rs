//! What a named agent has spent over all its runs: `spend/NAME/YYYY-MM.jsonl`, only ever added to.
//!
//! A call writes what it might cost before it is made, and what it did cost after. So a run that dies
//! in between leaves the larger figure, and nothing is lost with it.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Cost, Error, Store};

const FORMAT: u64 = 1;

/// One run's view of its agent's spend. Nothing is opened before the first call.
pub struct Ledger {
    store: Store,
    folder: PathBuf,
    run: String,
    month: Option<Month>,
}

/// What a day or a month has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Taken {
    pub spent: u64,
    /// By calls that are still in flight.
    pub held: u64,
}

/// The ledger, while no other run can add a hold to it.
pub struct Locked<'a> {
    store: &'a Store,
    run: &'a str,
    day: i8,
    month: &'a mut Month,
}

/// A call's line in the ledger. Unless it is settled, the call cost all that it held.
pub struct Hold {
    file: Arc<File>,
    line: Line,
}

struct Month {
    first: Date,
    path: PathBuf,
    file: Arc<File>,
    /// How much of the file the figures below cover.
    read: u64,
    spent: BTreeMap<i8, u64>,
    /// Run and call, to day and amount.
    open: BTreeMap<(String, u64), (i8, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    v: u64,
    day: i8,
    run: String,
    turn: u64,
    cost_usd: Cost,
    settled: bool,
}

impl Ledger {
    pub(crate) fn new(store: Store, folder: PathBuf, run: &str) -> Ledger {
        Ledger { store, folder, run: run.to_owned(), month: None }
    }

    /// `None` while another run has the lock, which is never waited for: that run may be suspended.
    pub fn lock(&mut self, today: Date) -> Result<Option<Locked<'_>>, Error> {
        let month = match self.month.take().filter(|month| month.first == today.first_of_month()) {
            Some(month) => month,
            None => self.open(today)?,
        };
        let month = self.month.insert(month);
        match month.file.try_lock() {
            Ok(()) => Ok(Some(Locked { store: &self.store, run: &self.run, day: today.day(), month })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", &month.path, cause)),
        }
    }

    /// What each day of this month has taken, with what calls hold. It makes and locks nothing.
    pub fn days(&self, today: Date) -> Result<BTreeMap<i8, u64>, Error> {
        if !self.path(today).exists() {
            return Ok(BTreeMap::new());
        }
        let mut month = self.open(today)?;
        month.read_on().map_err(|cause| Error::io("read", &month.path, cause))?;
        for (day, amount) in month.open.into_values() {
            let spent = month.spent.entry(day).or_default();
            *spent = spent.saturating_add(amount);
        }
        Ok(month.spent)
    }

    fn path(&self, today: Date) -> PathBuf {
        self.folder.join(format!("{:04}-{:02}.jsonl", today.year(), today.month()))
    }

    fn open(&self, today: Date) -> Result<Month, Error> {
        let path = self.path(today);
        let file = DirBuilder::new()
            .mode(0o700)
            .recursive(true)
            .create(&self.folder)
            .and_then(|()| File::options().read(true).append(true).create(true).mode(0o600).open(&path))
            .map_err(|cause| Error::io("open", &path, cause))?;
        let (first, spent, open) = (today.first_of_month(), BTreeMap::new(), BTreeMap::new());
        Ok(Month { first, path, file: Arc::new(file), read: 0, spent, open })
    }
}

impl Locked<'_> {
    /// Today's figures, then the month's.
    pub fn taken(&mut self) -> Result<[Taken; 2], Error> {
        self.month.read_on().map_err(|cause| Error::io("read", &self.month.path, cause))?;
        let [mut today, mut month] = [Taken::default(); 2];
        let mut count = |day, amount: u64, in_flight| {
            for taken in [Some(&mut month), (day == self.day).then_some(&mut today)].into_iter().flatten() {
                let sum = if in_flight { &mut taken.held } else { &mut taken.spent };
                *sum = sum.saturating_add(amount);
            }
        };
        self.month.spent.iter().for_each(|(&day, &amount)| count(day, amount, false));
        for ((run, _), &(day, amount)) in &self.month.open {
            count(day, amount, run == self.run || self.store.is_live(run));
        }
        Ok([today, month])
    }

    pub fn hold(self, turn: u64, most: Cost) -> Result<Hold, Error> {
        let line =
            Line { v: FORMAT, day: self.day, run: self.run.into(), turn, cost_usd: most, settled: false };
        line.append_to(&self.month.file).map_err(|cause| Error::io("write", &self.month.path, cause))?;
        Ok(Hold { file: Arc::clone(&self.month.file), line })
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = self.month.file.unlock();
    }
}

impl Hold {
    pub fn settle(self, cost_usd: Cost) -> io::Result<()> {
        Line { cost_usd, settled: true, ..self.line }.append_to(&self.file)
    }
}

impl Line {
    /// One write, so that the lines of two runs cannot mix.
    fn append_to(&self, mut file: &File) -> io::Result<()> {
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        let after_torn = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{after_torn}{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

impl Month {
    fn read_on(&mut self) -> io::Result<()> {
        let mut reader = BufReader::new(&*self.file);
        reader.seek(SeekFrom::Start(self.read))?;
        let mut bytes = Vec::new();
        while reader.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
            match serde_json::from_slice::<Line>(bytes.trim_ascii_end()) {
                Ok(line) if line.v > FORMAT => {
                    return Err(io::Error::other("a later stockade wrote it; upgrade this one"));
                }
                Ok(Line { run, turn, day, cost_usd, settled: false, .. }) => {
                    self.open.insert((run, turn), (day, cost_usd.0));
                }
                Ok(Line { run, turn, day, cost_usd, .. }) => {
                    self.open.remove(&(run, turn));
                    let spent = self.spent.entry(day).or_default();
                    *spent = spent.saturating_add(cost_usd.0);
                }
                // A full disk tore it. A torn hold made no call, and after a torn cost the hold stands.
                Err(error) if error.is_eof() => {}
                Err(_) => {
                    let at = self.read;
                    return Err(io::Error::other(format!(
                        "the line at byte {at} is damaged; mend or remove it"
                    )));
                }
            }
            self.read += bytes.len() as u64;
            bytes.clear();
        }
        Ok(())
    }
}
