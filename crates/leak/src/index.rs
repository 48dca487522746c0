//! Reads the watched files into a table from fingerprints to places.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::boilerplate;
use crate::fingerprint::{MAX_GAP, WINDOW, fingerprints, is_anchor};
use crate::layer::BLOCK;

/// An entry is the low 36 bits of a fingerprint, then this many bits of place.
const PLACE_BITS: u32 = 28;
/// The most bytes that can be watched: 256 MiB.
const MAX_BYTES: u64 = 1 << PLACE_BITS;
/// The most files and folders that a watch may hold.
const MAX_ENTRIES: usize = 500_000;

/// Fingerprints of the watched files.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Index {
    /// Sorted entries. A fingerprint's high bits choose the shard.
    shards: Vec<Vec<u64>>,
    /// A Bloom filter, small enough to stay in the processor's cache, that turns most look-ups away.
    filter: Vec<u64>,
    /// The filter's words for each shard: 8 bits for each entry.
    filter_words: usize,
    bytes: u64,
    /// Whether any window was picked as binary.
    pub(crate) has_binary: bool,
}

impl Index {
    /// Reads every regular file at or under `roots`.
    /// A root may be a link; no link below one is followed. An error names its path.
    pub fn build(roots: &[PathBuf]) -> io::Result<Self> {
        let files = walk(roots)?;
        let size = files.iter().map(|(_, len)| len).sum::<u64>() as usize;
        // About one byte in seven starts a kept window.
        let shards = (0..=size / 2048).map(|_| Vec::with_capacity(320)).collect();
        let mut index = Self { shards, filter: Vec::new(), filter_words: 0, bytes: 0, has_binary: false };
        for (path, len) in files {
            index.add(read(&path, len).map_err(|e| failed(&path, e))?);
        }
        for shard in &mut index.shards {
            // Text that occurs twice keeps its first place, and so counts once.
            shard.sort_unstable();
            shard.dedup_by_key(|entry| *entry >> PLACE_BITS);
            shard.shrink_to_fit();
        }
        let entries: usize = index.shards.iter().map(Vec::len).sum();
        index.filter_words = entries / 8 / index.shards.len() + 1;
        let mut filter = vec![0; index.filter_words * index.shards.len()];
        for (number, shard) in index.shards.iter().enumerate() {
            for print in shard.iter().map(|entry| entry >> PLACE_BITS) {
                if let Some(word) = filter.get_mut(index.filter_word(number, print)) {
                    *word |= filter_bits(print);
                }
            }
        }
        Ok(Self { filter, ..index })
    }

    /// The size of the watched files together.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The fingerprints that are watched, each with its place instead.
    pub(crate) fn find(&self, mut prints: Vec<(usize, u64)>) -> impl Iterator<Item = (usize, u32)> {
        // Each loop is short and has no branch on what it loads, so it waits for many loads at once.
        let number = |print| slot(print, self.shards.len());
        let words: Vec<_> = prints.iter().map(|&(_, print)| self.filter_word(number(print), print)).collect();
        let words: Vec<_> = words.into_iter().map(|at| self.filter.get(at).copied().unwrap_or(0)).collect();
        let mut words = words.into_iter();
        prints.retain(|&(_, print)| filter_bits(print) & !words.next().unwrap_or(0) == 0);
        let shard =
            |&(_, print): &(usize, u64)| self.shards.get(number(print)).map_or(&[][..], Vec::as_slice);
        let shards: Vec<_> = prints.iter().map(shard).collect();
        // Brings the entries into the cache.
        let near = prints
            .iter()
            .zip(&shards)
            .filter_map(|(&(_, print), shard)| shard.get(slot(print << PLACE_BITS, shard.len())));
        std::hint::black_box(near.fold(0, |all, entry| all ^ entry));
        prints
            .into_iter()
            .zip(shards)
            .filter_map(|((start, print), shard)| Some((start, Self::place(shard, print)?)))
    }

    fn place(shard: &[u64], print: u64) -> Option<u32> {
        let key = print << PLACE_BITS;
        // Entries are spread evenly, so the key tells nearly where its own is.
        let (below, above) = shard.split_at_checked(slot(key, shard.len()))?;
        let entry = below.iter().rev().take_while(|&&entry| entry >= key).last();
        let place = entry.or_else(|| above.iter().find(|&&entry| entry >= key))? - key;
        (place < MAX_BYTES).then_some(place as u32)
    }

    fn add(&mut self, mut file: Vec<u8>) {
        boilerplate::blank(&mut file);
        self.has_binary |= file.iter().copied().any(is_anchor);
        let part =
            |start: usize, len: usize| file.get(start..file.len().min(start + len)).unwrap_or_default();
        let mut prints = (0..file.len())
            .step_by(BLOCK)
            .flat_map(|base| {
                let prints = fingerprints(part(base, BLOCK + WINDOW - 1));
                prints.into_iter().map(move |(start, print)| (base + start, print))
            })
            .filter(|&(start, _)| !boilerplate::is_filler(part(start, WINDOW)))
            .peekable();
        // Keep only as many as leave no gap wider than `MAX_GAP`.
        let (mut kept, mut reach) = (Vec::new(), 0);
        while let Some((start, print)) = prints.next() {
            if prints.peek().is_none_or(|&(next, _)| next > reach) {
                kept.push((print, self.bytes + start as u64));
                reach = start + MAX_GAP;
            }
            if kept.len() == BLOCK || prints.peek().is_none() {
                kept.drain(..).for_each(|(print, place)| self.insert(print, place));
            }
        }
        self.bytes += file.len() as u64;
    }

    fn insert(&mut self, print: u64, place: u64) {
        let shard = slot(print, self.shards.len());
        if let Some(shard) = self.shards.get_mut(shard) {
            shard.push(print << PLACE_BITS | place);
        }
    }

    fn filter_word(&self, shard: usize, print: u64) -> usize {
        shard * self.filter_words + slot(print << PLACE_BITS, self.filter_words)
    }
}

/// Scales a hash to `0..len`.
fn slot(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}

fn filter_bits(print: u64) -> u64 {
    1 << (print & 63) | 1 << (print >> 6 & 63) | 1 << (print >> 12 & 63)
}

/// The regular files to watch, each once, with their sizes.
fn walk(roots: &[PathBuf]) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut todo = Vec::new();
    for root in roots {
        let meta = fs::metadata(root).map_err(|e| failed(root, e))?;
        if !meta.is_file() && !meta.is_dir() {
            return Err(failed(root, io::Error::other("it is neither a file nor a folder")));
        }
        todo.push((root.clone(), meta));
    }
    let (mut files, mut seen, mut bytes, mut entries) = (Vec::new(), HashSet::new(), 0u64, 0);
    let too_big = |path: &Path, bound: String| {
        failed(path, io::Error::other(format!("the watch holds more than {bound}; watch less")))
    };
    while let Some((path, meta)) = todo.pop() {
        if meta.is_file() && seen.insert((meta.dev(), meta.ino())) {
            bytes = bytes.saturating_add(meta.len());
            if bytes > MAX_BYTES {
                return Err(too_big(&path, format!("{} MiB", MAX_BYTES >> 20)));
            }
            files.push((fs::canonicalize(&path).map_err(|e| failed(&path, e))?, meta.len()));
        } else if meta.is_dir() {
            for entry in fs::read_dir(&path).map_err(|e| failed(&path, e))? {
                let entry = entry.map_err(|e| failed(&path, e))?;
                entries += 1;
                if entries > MAX_ENTRIES {
                    return Err(too_big(&path, format!("{MAX_ENTRIES} files and folders")));
                }
                let inner = entry.path();
                if !boilerplate::is_public_name(&entry.file_name().to_string_lossy()) {
                    let meta = entry.metadata().map_err(|e| failed(&inner, e))?;
                    todo.push((inner, meta));
                }
            }
        }
    }
    files.sort();
    Ok(files)
}

/// Reads the `len` bytes that the walk saw. A link or a pipe put in the file's place since is an error.
fn read(path: &Path, len: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is no longer a regular file"));
    }
    let mut bytes = Vec::with_capacity(len as usize);
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn failed(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot watch {path:?}: {error}"))
}
