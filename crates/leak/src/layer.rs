//! Follows a stream through its encodings. Whatever a decoder gives is a layer of its own.
//!
//! ```text
//! bytes ──► unescaped ──► unescaped again ──► base64, 4 alignments ──► layers
//!   │           │               │        └──► hex, 2 alignments ─────► layers
//!   └───────────┴───────────────┴─► matched, and searched for compressed data ─► layers
//! ```

use std::ops::Range;
use std::sync::Arc;

use crate::digits::{Base64, Hex};
use crate::escapes::Escapes;
use crate::fingerprint::{WINDOW, binary_fingerprints, fingerprints, from, is_anchor, is_noise};
use crate::inflate::{self, Inflate, MAGIC};
use crate::places::Places;
use crate::{Index, Opaque, boilerplate};

/// The bytes handled at a time.
pub const BLOCK: usize = 16 * 1024;
/// The bytes that all layers together may read for each byte fed.
pub const MAX_RATIO: usize = 64;
/// What they may read beyond that. A stream starts with this much and cannot save up more.
const MAX_CREDIT: usize = 8 << 20;
/// What setting up a decompressor is charged as.
const INFLATE_COST: usize = 1024;
/// Base64, hex and compression inside one another.
const MAX_DEPTH: usize = 6;
/// Inner layers of a stream at one time.
const MAX_LAYERS: usize = 256;

/// What the layers of one stream share.
pub struct Work {
    index: Arc<Index>,
    pub found: Places,
    credit: usize,
    /// Each inner layer holds a clone, which counts them.
    layers: Arc<()>,
}

impl Work {
    pub fn new(index: Arc<Index>) -> Self {
        Self { index, found: Places::default(), credit: MAX_CREDIT, layers: Arc::default() }
    }

    pub fn earn(&mut self, fed: usize) {
        self.credit = MAX_CREDIT.min(self.credit + fed * MAX_RATIO);
    }

    fn spend(&mut self, cost: usize) -> Result<(), Opaque> {
        self.credit = self.credit.checked_sub(cost).ok_or(Opaque::Bomb)?;
        Ok(())
    }

    fn layer(&self) -> Result<Layer, Opaque> {
        if Arc::strong_count(&self.layers) > MAX_LAYERS {
            return Err(Opaque::TooDeep);
        }
        Ok(Layer { _counted: Some(self.layers.clone()), ..Layer::default() })
    }

    /// Notes the watched windows that lie in `range` of `text`.
    fn search(&mut self, text: &[u8], range: Range<usize>, noise: bool) {
        let part = text.get(range.clone()).unwrap_or_default();
        let prints = match noise {
            false => fingerprints(part),
            true if self.index.has_binary => binary_fingerprints(part),
            true => return,
        };
        let mut run = 0..0;
        for (start, place) in self.index.find(prints) {
            let start = range.start + start;
            if boilerplate::is_fetched_id(text, start) {
                continue;
            }
            // A window also stands for the bytes around it that lie, on average, under no other.
            let margin = if text.get(start).copied().is_some_and(is_anchor) { 28 } else { 4 };
            let end = (place + WINDOW as u32 + margin).min(self.index.bytes() as u32);
            let next = place.saturating_sub(margin)..end;
            if run.contains(&next.start) {
                run.end = run.end.max(next.end);
            } else {
                self.found.insert(std::mem::replace(&mut run, next));
            }
        }
        self.found.insert(run);
    }
}

#[derive(Default)]
pub struct Layer {
    plain: Reader,
    unescaped: [(Escapes, Reader); 2],
    base64: (Base64, Vec<Layer>),
    hex: (Hex, Vec<Layer>),
    _counted: Option<Arc<()>>,
}

impl Layer {
    pub fn feed(&mut self, bytes: &[u8], depth: usize, work: &mut Work) -> Result<(), Opaque> {
        if bytes.is_empty() {
            return Ok(());
        }
        if depth > MAX_DEPTH {
            return Err(Opaque::TooDeep);
        }
        work.spend(bytes.len())?;
        // Most of what base64 gives is noise. Only its ends can be part of a text.
        if let Some((first, rest)) = bytes.split_first_chunk::<32>()
            && let Some((middle, last)) = rest.split_last_chunk::<32>()
            && is_noise(bytes)
        {
            self.feed_text(first, depth, work)?;
            self.plain.feed(middle, Fresh::Noise, depth, work)?;
            return self.feed_text(last, depth, work);
        }
        self.feed_text(bytes, depth, work)
    }

    fn feed_text(&mut self, bytes: &[u8], depth: usize, work: &mut Work) -> Result<(), Opaque> {
        self.plain.feed(bytes, Fresh::All, depth, work)?;
        let mut text = bytes.to_vec();
        for (escapes, reader) in &mut self.unescaped {
            let changed;
            (text, changed) = escapes.decode(&text);
            reader.feed(&text, Fresh::Only(changed), depth, work)?;
        }
        let base64 = (self.base64.0.decode(&text), &mut self.base64.1);
        for (alignments, layers) in [base64, (self.hex.0.decode(&text), &mut self.hex.1)] {
            while layers.len() < alignments.len() {
                layers.push(work.layer()?);
            }
            for (layer, decoded) in layers.iter_mut().zip(alignments) {
                layer.feed(&decoded, depth + 1, work)?;
            }
        }
        Ok(())
    }
}

/// Which of a reader's next bytes no other reader has seen.
enum Fresh {
    All,
    /// All, and they hold no text.
    Noise,
    Only(Vec<Range<usize>>),
}

/// Looks for watched windows and for compressed data in one form of a stream.
#[derive(Default)]
struct Reader {
    /// The last bytes, for what straddles two feeds.
    tail: Vec<u8>,
    /// How far into the next bytes a window with a fresh byte in it can reach.
    reach: usize,
    open: Vec<(Inflate, Layer)>,
}

impl Reader {
    fn feed(&mut self, bytes: &[u8], fresh: Fresh, depth: usize, work: &mut Work) -> Result<(), Opaque> {
        for stream in std::mem::take(&mut self.open) {
            self.unpack(stream, bytes, depth, work)?;
        }
        let noise = matches!(fresh, Fresh::Noise);
        let fresh = match fresh {
            Fresh::Only(ranges) => ranges,
            Fresh::All | Fresh::Noise => std::iter::once(0..bytes.len()).collect(),
        };
        let (old, text) = (self.tail.len(), [&self.tail, bytes].concat());
        let carried = (self.reach > 0).then_some(0..self.reach);
        let mut headers_from = old.saturating_sub(MAGIC - 1);
        self.reach = self.reach.saturating_sub(bytes.len());
        for range in carried.into_iter().chain(fresh.iter().map(|range| range.start..range.end + WINDOW - 1))
        {
            self.reach = self.reach.max(range.end.saturating_sub(bytes.len()));
            let (start, end) =
                ((old + range.start).saturating_sub(WINDOW - 1), text.len().min(old + range.end));
            work.search(&text, start..end, noise);

            // Each place is tried once, when `MAGIC` bytes from it are in.
            let (start, end) = (start.max(headers_from), end.saturating_sub(MAGIC - 1));
            headers_from = start.max(end);
            for at in inflate::candidates(text.get(start..=end).unwrap_or_default()) {
                let rest = from(&text, start + at);
                if let Some(inflate) = Inflate::at(rest)? {
                    work.spend(INFLATE_COST)?;
                    self.unpack((inflate, work.layer()?), rest, depth, work)?;
                }
            }
        }
        self.tail = from(&text, text.len().saturating_sub(2 * WINDOW)).to_vec();
        Ok(())
    }

    /// Feeds a compressed stream, and keeps it if it goes on.
    fn unpack(
        &mut self,
        stream: (Inflate, Layer),
        bytes: &[u8],
        depth: usize,
        work: &mut Work,
    ) -> Result<(), Opaque> {
        let (mut inflate, mut layer) = stream;
        let goes_on = inflate.feed(bytes, |used, out| {
            work.spend(used)?;
            layer.feed(out, depth + 1, work)
        })?;
        if goes_on {
            self.open.push((inflate, layer));
        }
        Ok(())
    }
}
