//! The leak meter: how much of the watched files is in what leaves a run.
//!
//! An [`Index`] holds fingerprints of the files. A [`Scan`] follows one outgoing stream through its
//! encodings and notes which watched bytes it holds. The [`Meter`] sums them over the run, each once.

mod boilerplate;
mod digits;
mod escapes;
mod fingerprint;
mod index;
mod inflate;
mod layer;
mod places;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use index::Index;
use layer::{Layer, Work};
use places::Places;

/// The watched bytes that have left so far. Clones share the count.
#[derive(Clone)]
pub struct Meter {
    index: Arc<Index>,
    counted: Arc<Mutex<Places>>,
}

impl Meter {
    pub fn new(index: Index) -> Self {
        Self { index: Arc::new(index), counted: Arc::default() }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Distinct watched bytes in all that was committed.
    pub fn total(&self) -> u64 {
        self.counted().len()
    }

    /// Starts to follow one outgoing stream. Allocates next to nothing.
    pub fn scan(&self) -> Scan {
        let work = Work::new(self.index.clone());
        Scan { meter: self.clone(), layer: Layer::default(), work, opaque: None }
    }

    fn counted(&self) -> MutexGuard<'_, Places> {
        self.counted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One outgoing stream: a URL, a header, a body, a tool's arguments. Dropping it counts nothing.
pub struct Scan {
    meter: Meter,
    layer: Layer,
    work: Work,
    opaque: Option<Opaque>,
}

impl Scan {
    /// Reads the stream's next bytes, before they leave. All that they decode to is matched at once, so
    /// there is nothing to call at the end. After an error, every later call gives the same error.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Opaque> {
        for block in bytes.chunks(layer::BLOCK) {
            if self.opaque.is_none() {
                self.work.earn(block.len());
                self.opaque = self.layer.feed(block, 0, &mut self.work).err();
            }
        }
        self.opaque.map_or(Ok(()), Err)
    }

    /// Watched bytes in what was fed that the meter has not counted.
    pub fn pending(&self) -> u64 {
        self.meter.counted().lacks(&self.work.found)
    }

    /// Drops what is pending uncounted, so that the same bytes are pending again if they are fed again.
    pub fn forget(&mut self) {
        self.work.found = Places::default();
    }

    /// Counts what is pending, if `fits` agrees when told that and the total. This is one step, so streams on
    /// different threads cannot pass a limit together.
    pub fn commit_if<E>(&mut self, fits: impl FnOnce(u64, u64) -> Result<(), E>) -> Result<(), E> {
        let mut counted = self.meter.counted();
        fits(counted.lacks(&self.work.found), counted.len())?;
        counted.extend(std::mem::take(&mut self.work.found));
        Ok(())
    }
}

/// Whether `bytes` start with a header of compressed data that a [`Scan`] unpacks.
pub fn unpacks(bytes: &[u8]) -> bool {
    matches!(inflate::Inflate::at(bytes), Ok(Some(_)))
}

/// Why a stream cannot be inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opaque {
    /// It decodes to far more than its size.
    Bomb,
    /// Its encodings are nested too deeply, or too many are open at once.
    TooDeep,
    /// It holds the named format, which is not unpacked.
    Format(&'static str),
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bomb => write!(f, "it unpacks to more than {} times its size", layer::MAX_RATIO),
            Self::TooDeep => write!(f, "it has too many encodings inside one another"),
            Self::Format(name) => write!(f, "it holds {name}, which the leak meter cannot unpack"),
        }
    }
}

impl std::error::Error for Opaque {}
