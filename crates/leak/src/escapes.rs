//! Undoes one level of URL and JSON escapes in a stream.

use std::ops::Range;

use crate::fingerprint::from;

/// Changes closer together than this are reported as one range.
const NEAR: usize = 128;

#[derive(Default)]
pub struct Escapes {
    /// An escape that the last bytes began: at most 11 bytes.
    held: Vec<u8>,
}

/// Why some bytes are not an escape.
enum Not {
    Yet,
    Ever,
}

impl Escapes {
    /// The next bytes unescaped, and the ranges of the result that have changed.
    pub fn decode(&mut self, bytes: &[u8]) -> (Vec<u8>, Vec<Range<usize>>) {
        let input = [&std::mem::take(&mut self.held), bytes].concat();
        let (mut out, mut changed) = (Vec::with_capacity(input.len()), Vec::<Range<usize>>::new());
        let mut rest = input.as_slice();
        while let Some(at) = memchr::memchr2(b'%', b'\\', rest) {
            out.extend_from_slice(rest.get(..at).unwrap_or_default());
            rest = from(rest, at);
            let start = out.len();
            match unescape(rest, &mut out) {
                Ok(len) => {
                    rest = from(rest, len);
                    match changed.last_mut() {
                        Some(last) if start < last.end + NEAR => last.end = out.len(),
                        _ => changed.push(start..out.len()),
                    }
                }
                Err(Not::Ever) => {
                    out.extend(rest.first());
                    rest = from(rest, 1);
                }
                Err(Not::Yet) => self.held = std::mem::take(&mut rest).to_vec(),
            }
        }
        out.extend_from_slice(rest);
        (out, changed)
    }
}

/// Writes what the escape at the start of `bytes` stands for, and gives its length.
fn unescape(bytes: &[u8], out: &mut Vec<u8>) -> Result<usize, Not> {
    let (byte, len) = match bytes {
        [b'%', ..] => (number(bytes, 1..3)? as u8, 3),
        [_, b'x', ..] => (number(bytes, 2..4)? as u8, 4),
        [_, b'u', ..] => {
            let (mut code, mut len) = (number(bytes, 2..6)?, 6);
            if (0xd800..0xdc00).contains(&code) {
                if from(bytes, 6).iter().zip(b"\\u").any(|(a, b)| a != b) {
                    return Err(Not::Ever);
                }
                (code, len) = (0x10000 + ((code & 0x3ff) << 10 | number(bytes, 8..12)? & 0x3ff), 12);
            }
            out.extend(char::from_u32(code).ok_or(Not::Ever)?.encode_utf8(&mut [0; 4]).bytes());
            return Ok(len);
        }
        [_, b'n', ..] => (b'\n', 2),
        [_, b'r', ..] => (b'\r', 2),
        [_, b't', ..] => (b'\t', 2),
        [_, b'b', ..] => (8, 2),
        [_, b'f', ..] => (12, 2),
        [_, byte @ (b'"' | b'\'' | b'/' | b'\\'), ..] => (*byte, 2),
        [_] => return Err(Not::Yet),
        _ => return Err(Not::Ever),
    };
    out.push(byte);
    Ok(len)
}

fn number(bytes: &[u8], mut digits: Range<usize>) -> Result<u32, Not> {
    digits.try_fold(0, |sum, at| {
        Ok(sum << 4 | char::from(*bytes.get(at).ok_or(Not::Yet)?).to_digit(16).ok_or(Not::Ever)?)
    })
}
