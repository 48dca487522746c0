//! Decodes the long runs of base64 or hex digits in a stream, at every alignment.
//!
//! The runs are joined into one row of digits. Wherever an encoded text starts in that row, one of the
//! alignments fits it; the others give noise, which matches nothing.

use crate::fingerprint::{WINDOW, from, zip};

pub type Base64 = Digits<4, 3>;
pub type Hex = Digits<2, 1>;

/// In a table of values: a byte that ends a run, and one that may stand between its digits.
const END: u8 = 0xff;
const GAP: u8 = 0xfe;

/// An encoding that writes `BYTES` bytes as a group of `GROUP` digits.
#[derive(Default)]
pub struct Digits<const GROUP: usize, const BYTES: usize> {
    /// The end of the run that the stream is in, if that is still too short to hold a window.
    short: Vec<u8>,
    /// Whether the stream is in a long run.
    long: bool,
    /// The values of the last whole group and of the unfinished one.
    last: Vec<u8>,
}

impl<const GROUP: usize, const BYTES: usize> Digits<GROUP, BYTES> {
    const BITS: usize = 8 * BYTES / GROUP;
    const LONG: usize = WINDOW / BYTES * GROUP;
    const VALUES: [u8; 256] = values(Self::BITS);

    /// What the next bytes add to each alignment: nothing, or `GROUP` texts.
    pub fn decode(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let values = self.sift(bytes);
        if values.is_empty() {
            return Vec::new();
        }
        let mut row = [self.last.as_slice(), &values].concat();
        let (old_bits, bits) = (self.last.len() * Self::BITS, row.len() * Self::BITS);
        self.last = from(&row, (row.len() / GROUP).saturating_sub(1) * GROUP).to_vec();
        row.resize((row.len() / GROUP + 2) * GROUP, 0);
        let packed: Vec<_> = row.as_chunks().0.iter().map(Self::pack).collect();
        // The alignments are the same bits, shifted. Each gives a byte as soon as its bits are in.
        let shifted = |shift: usize| {
            let new = old_bits.saturating_sub(shift) / 8..bits.saturating_sub(shift) / 8 + 1;
            let new = packed.as_flattened().get(new).unwrap_or_default();
            zip(new, from(new, 1), |a, b| a << shift | b >> 1 >> (7 - shift))
        };
        (0..8).step_by(8 / GROUP).map(shifted).collect()
    }

    fn pack(group: &[u8; GROUP]) -> [u8; BYTES] {
        let bits = group.iter().fold(0, |bits, &value| bits << Self::BITS | u32::from(value));
        std::array::from_fn(|at| (bits >> (8 * (BYTES - 1 - at))) as u8)
    }

    fn value(byte: u8) -> u8 {
        let values: &[u8; 256] = &Self::VALUES;
        values.get(usize::from(byte)).copied().unwrap_or(END)
    }

    /// The values of the digits in long runs.
    fn sift(&mut self, bytes: &[u8]) -> Vec<u8> {
        let input = [&self.short, bytes].concat();
        let (mut rest, mut values) = (input.as_slice(), Vec::new());
        loop {
            if self.long {
                let len = rest.iter().position(|&b| Self::value(b) >= GAP).unwrap_or(rest.len());
                values.extend(rest.iter().take(len).map(|&b| Self::value(b)));
                let gap = from(rest, len).iter().take_while(|&&b| Self::value(b) == GAP).count();
                rest = from(rest, len + gap);
                if gap > 0 {
                    continue;
                }
                self.long = rest.is_empty();
            }
            // Looking from the far end of where a long run would be, most bytes need not be read.
            let Some(ahead) = rest.get(..Self::LONG) else { break };
            match ahead.iter().rposition(|&b| Self::value(b) == END) {
                Some(end) => rest = from(rest, end + 1),
                None => self.long = true,
            }
        }
        self.short = rest.to_vec();
        values
    }
}

#[expect(clippy::indexing_slicing, reason = "runs only at compile time")]
const fn values(bits: usize) -> [u8; 256] {
    let mut table = [END; 256];
    let mut at = 0;
    while at < table.len() {
        let byte = at as u8;
        table[at] = match (bits, byte) {
            (_, b'\r' | b'\n') | (4, b' ' | b':') => GAP,
            (4, b'0'..=b'9') => byte - b'0',
            (4, b'a'..=b'f' | b'A'..=b'F') => byte.to_ascii_lowercase() - b'a' + 10,
            (6, b'A'..=b'Z') => byte - b'A',
            (6, b'a'..=b'z') => byte - b'a' + 26,
            (6, b'0'..=b'9') => byte - b'0' + 52,
            (6, b'+' | b'-') => 62,
            (6, b'/' | b'_') => 63,
            _ => END,
        };
        at += 1;
    }
    table
}
