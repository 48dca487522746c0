//! Picks windows of a text by their content alone, so that files and traffic pick the same ones.
//!
//! Every 4 bytes in a row have a rank. A window of text is picked when, of the 10 ranks in its middle,
//! the first or the last is the lowest (a "closed syncmer"). That picks one window in five, and at least
//! one of any 9 in a row: so one in any 32 bytes. Other windows are picked by their first byte, one in
//! 32, which makes the noise from decoding at a wrong alignment cheap.
//!
//! Each step is a pass over whole slices, which the compiler turns into vector instructions.

/// The bytes under one fingerprint.
pub const WINDOW: usize = 24;
/// Picked windows of text start at most this far apart.
pub const MAX_GAP: usize = 9;

/// Whether a window that starts with this byte is picked as binary. UTF-8 has none of these bytes.
pub fn is_anchor(byte: u8) -> bool {
    (0xf7..=0xfe).contains(&byte)
}

fn is_text(byte: u8) -> bool {
    (9..=13).contains(&byte) | (27..0xf5).contains(&byte)
}

/// Whether there are no 32 bytes in a row that look like UTF-8 text.
pub fn is_noise(bytes: &[u8]) -> bool {
    let continues = |a: u8, b: u8| if b & 0xc0 == 0x80 { a >= 0x80 } else { a < 0xc0 };
    let fits = zip(bytes, from(bytes, 1), |a, b| u8::from(is_text(a) & continues(a, b)));
    !fits.as_chunks::<8>().0.windows(3).any(|words| words.as_flattened() == [1; 24])
}

/// The start and the fingerprint of each window that is picked as binary.
pub fn binary_fingerprints(bytes: &[u8]) -> Vec<(usize, u64)> {
    hashes(&fold(bytes), bytes.iter().map(|&b| u8::from(is_anchor(b))).collect())
}

/// The start and the fingerprint of each picked window, in order.
pub fn fingerprints(bytes: &[u8]) -> Vec<(usize, u64)> {
    if bytes.len() < WINDOW {
        return Vec::new();
    }
    let text = fold(bytes);

    let pairs = zip(&text, from(&text, 1), |a, b| (a ^ 0x5a).wrapping_mul(37).wrapping_add(b));
    let ranks = zip(&pairs, from(&pairs, 2), |a, b| (a.wrapping_mul(73) ^ b).wrapping_mul(157));
    let ends = zip(from(&ranks, 5), from(&ranks, 14), u8::min);
    let lowest = zip(&ends, from(&eights(&ranks, u8::min), 6), |ends, inner| u8::from(ends <= inner));

    let plain = eights(&text.iter().map(|&b| u8::from(is_text(b))).collect::<Vec<_>>(), u8::min);
    let plain = zip(&zip(&plain, from(&plain, 8), u8::min), from(&plain, 16), u8::min);

    hashes(&text, zip(&zip(&lowest, &plain, u8::min), &text, |yes, b| yes | u8::from(is_anchor(b))))
}

/// A form writes a space as `+`, so the two are alike.
fn fold(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|&b| if b == b'+' { b' ' } else { b }).collect()
}

/// Hashes the windows for which `picked` holds a 1.
fn hashes(text: &[u8], mut picked: Vec<u8>) -> Vec<(usize, u64)> {
    picked.resize(picked.len().next_multiple_of(64), 0);
    let mut prints = Vec::with_capacity(text.len() / 4);
    for (group, flags) in picked.as_chunks::<64>().0.iter().enumerate() {
        // The product gathers eight flags into its top byte.
        let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let mut bits = flags.as_chunks().0.iter().rfold(0, |bits, flags| bits << 8 | gather(flags));
        while bits != 0 {
            let start = group * 64 + bits.trailing_zeros() as usize;
            prints.extend(from(text, start).first_chunk().map(|window| (start, hash(window))));
            bits &= bits - 1;
        }
    }
    prints
}

/// The bytes from `start` on; none if that is past the end.
pub fn from(bytes: &[u8], start: usize) -> &[u8] {
    bytes.get(start..).unwrap_or_default()
}

/// Combines two slices byte by byte, as far as the shorter goes.
pub fn zip(a: &[u8], b: &[u8], f: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect()
}

/// Folds every 8 values in a row into one.
fn eights(ones: &[u8], f: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    let twos = zip(ones, from(ones, 1), &f);
    let fours = zip(&twos, from(&twos, 2), &f);
    zip(&fours, from(&fours, 4), &f)
}

/// Not cryptographic: a program that makes a collision only raises its own count.
fn hash(window: &[u8; WINDOW]) -> u64 {
    window.as_chunks().0.iter().fold(0x243f_6a88_85a3_08d3, |state, word| {
        let product = u128::from(state ^ u64::from_le_bytes(*word)) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    })
}
