//! A sparse set of places in the watched bytes, which are numbered as if the files were joined.

use std::collections::HashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Places {
    /// One bit for each place, by the number of its group of 64.
    words: HashMap<u32, u64>,
    len: u64,
}

impl Places {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn insert(&mut self, Range { mut start, end }: Range<u32>) {
        while start < end {
            let count = (end - start).min(64 - start % 64);
            self.add(start / 64, (u64::MAX >> (64 - count)) << (start % 64));
            start += count;
        }
    }

    pub fn extend(&mut self, other: Self) {
        other.words.into_iter().for_each(|(word, bits)| self.add(word, bits));
    }

    /// How many of `other`'s places are not in this set.
    pub fn lacks(&self, other: &Self) -> u64 {
        let new = other.words.iter().map(|(word, bits)| bits & !self.words.get(word).unwrap_or(&0));
        new.map(|bits| u64::from(bits.count_ones())).sum()
    }

    fn add(&mut self, word: u32, bits: u64) {
        let old = self.words.entry(word).or_default();
        self.len += u64::from((bits & !*old).count_ones());
        *old |= bits;
    }
}
