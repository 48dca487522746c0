//! Stands a mask in for each value, and puts the values back.
//!
//! A mask is a plain name such as `PII_EMAIL_3fa94c07`, which no language needs to quote or escape, so a
//! model copies it unchanged. Its digits are random: they say nothing of the value, and no file holds them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;

use super::words::{after, before, past_escape};
use super::{Finding, Kind, find, merged, replace};

const PREFIX: &str = "PII_";
const DIGITS: usize = 8;
const LONGEST: usize = "PII_NATIONAL_ID_".len() + DIGITS;

/// The most masks in a run, and the most bytes that they stand for.
const MAX_MASKS: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// A longer value gets several masks in a row, which bounds how much a reply can grow.
const MAX_VALUE_BYTES: usize = 4096;
/// No value that needs a label is longer.
const MAX_LABELLED_BYTES: usize = 40;

/// The run has all the masks that it may have.
#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// One run's masks. It holds the values, so it has no `Debug`.
#[derive(Default)]
pub struct Masks {
    by_value: HashMap<Arc<str>, String>,
    by_mask: BTreeMap<String, Arc<str>>,
    /// The values that were found only by the label before them.
    labelled: BTreeMap<Vec<u8>, Kind>,
    /// A bit for each byte that one of them starts with, which spares most lookups.
    labelled_starts: u128,
    bytes: usize,
}

impl Masks {
    pub fn is_empty(&self) -> bool {
        self.by_mask.is_empty()
    }

    /// As `find`, and also values that a label gave away earlier: a reply may repeat one without it, and
    /// the next request holds that reply.
    pub fn find(&self, text: &str) -> Vec<Finding> {
        let mut found = find(text);
        if self.labelled.is_empty() {
            return found;
        }
        let bytes = text.as_bytes();
        let is_edge = |byte: Option<&u8>| !byte.is_some_and(u8::is_ascii_alphanumeric);
        let starts = (0..bytes.len()).filter(|at| is_edge(before(bytes, *at).last()));
        found.extend(starts.filter_map(|start| {
            let start = past_escape(bytes, start);
            let rest = after(bytes, start);
            if self.labelled_starts & bit(*rest.first()?) == 0 {
                return None;
            }
            let mut earlier = self.labelled.range::<[u8], _>((Bound::Unbounded, Bound::Included(rest)));
            let (value, kind) = earlier.next_back()?;
            is_edge(rest.strip_prefix(value.as_slice())?.first())
                .then(|| Finding { kind: *kind, at: start..start + value.len() })
        }));
        merged(found)
    }

    /// `text` with a mask in the place of each of its findings. A value always gets the same one.
    pub fn hide(&mut self, text: &str, found: &[Finding]) -> Result<String, Full> {
        replace(text, found, |kind, mut value, out| {
            while let Some((piece, rest)) = value.split_at_checked(value.floor_char_boundary(MAX_VALUE_BYTES))
                && !piece.is_empty()
            {
                out.push_str(&self.mask(kind, piece)?);
                value = rest;
            }
            Ok(())
        })
    }

    fn mask(&mut self, kind: Kind, value: &str) -> Result<String, Full> {
        if let Some(mask) = self.by_value.get(value) {
            return Ok(mask.clone());
        }
        if self.by_mask.len() >= MAX_MASKS || self.bytes + value.len() > MAX_BYTES {
            return Err(Full);
        }
        // The map's hasher has a random key, so it serves to scramble a count.
        let name = kind.name().to_ascii_uppercase();
        let numbers =
            (0_u32..).map(|attempt| self.by_value.hasher().hash_one((self.by_mask.len(), attempt)) as u32);
        let mut masks = numbers.map(|number| format!("{PREFIX}{name}_{number:0DIGITS$x}"));
        let mask = masks.find(|mask| !self.by_mask.contains_key(mask)).ok_or(Full)?;
        if value.len() <= MAX_LABELLED_BYTES && find(value).is_empty() {
            self.labelled.insert(value.into(), kind);
            self.labelled_starts |= value.bytes().next().map_or(0, bit);
        }
        let value = Arc::<str>::from(value);
        self.bytes += value.len();
        self.by_mask.insert(mask.clone(), Arc::clone(&value));
        self.by_value.insert(value, mask.clone());
        Ok(mask)
    }

    /// `text` with the values back, each as `spell` writes it, if it does. `None` if nothing changed.
    pub fn restore(&self, text: &str, mut spell: impl FnMut(&str) -> Option<Cow<str>>) -> Option<String> {
        let mut out = String::new();
        let mut done = 0;
        for (at, _) in text.match_indices(PREFIX) {
            let rest = text.get(at..)?;
            // No mask starts another, so only the last one that sorts before the text can start it.
            let mut earlier = self.by_mask.range::<str, _>((Bound::Unbounded, Bound::Included(rest)));
            if let Some((mask, value)) = earlier.next_back().filter(|(mask, _)| rest.starts_with(*mask))
                && let Some(value) = spell(value)
            {
                out.push_str(text.get(done..at)?);
                out.push_str(&value);
                done = at + mask.len();
            }
        }
        (done > 0).then(|| out + text.get(done..).unwrap_or_default())
    }

    /// Where the end of `text` starts a mask and does not finish it; the text's length if nowhere.
    pub fn unfinished(&self, text: &str) -> usize {
        let starts_a_mask = |tail: &str| {
            let mut later = self.by_mask.range::<str, _>((Bound::Excluded(tail), Bound::Unbounded));
            tail.starts_with('P') && later.next().is_some_and(|(mask, _)| mask.starts_with(tail))
        };
        let mut starts = text.len().saturating_sub(LONGEST)..text.len();
        starts.find(|at| text.get(*at..).is_some_and(starts_a_mask)).unwrap_or(text.len())
    }
}

fn bit(byte: u8) -> u128 {
    1 << (byte % 128)
}
