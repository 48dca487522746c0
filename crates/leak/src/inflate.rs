//! Finds compressed data anywhere in a stream by its header, and unpacks gzip, zlib and zip.
//!
//! Other data looks like a header now and then. Unpacking it soon fails, and that is no error.

use flate2::{Decompress, FlushDecompress, Status};

use crate::Opaque;
use crate::fingerprint::{from, zip};

/// The bytes needed to tell whether a header starts here.
pub const MAGIC: usize = 10;
/// The longest gzip or zip header, with its names and comments.
const MAX_HEADER: usize = 4096;
/// All that the decoder can have unpacked in one step, so that an error right after hides none of it.
const OUTPUT: usize = 32 * 1024;

/// Where the first two bytes of a header are.
pub fn candidates(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let is_start = |a: u8, b: u8| {
        let pair = |[first, second]: [u8; 2]| (a == first) & (b == second);
        let zlib = (a == 0x78) & ((b == 0x01) | (b == 0x5e) | (b == 0x9c) | (b == 0xda));
        let others = pair([0x28, 0xb5]) | pair([0xfd, b'7']) | pair(*b"BZ") | pair(*b"7z");
        u8::from(zlib | pair([0x1f, 0x8b]) | pair(*b"PK") | others)
    };
    let flags = zip(bytes, from(bytes, 1), is_start);
    memchr::memchr_iter(1, &flags).collect::<Vec<_>>().into_iter()
}

/// One compressed stream.
pub struct Inflate {
    /// The header so far, until it is whole.
    header: Option<Vec<u8>>,
    decoder: Decompress,
}

impl Inflate {
    /// A decoder, if `bytes` start with a header.
    pub fn at(bytes: &[u8]) -> Result<Option<Self>, Opaque> {
        match bytes {
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]
            | [0x1f, 0x8b, 8, 0..32, _, _, _, _, 0 | 2 | 4, ..]
            | [b'P', b'K', 3, 4, _, 0, ..] => {
                Ok(Some(Self { header: Some(Vec::new()), decoder: Decompress::new(false) }))
            }
            [0x28, 0xb5, 0x2f, 0xfd, flags, ..] if flags & 0x1b == 0 => Err(Opaque::Format("zstd data")),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Err(Opaque::Format("xz data")),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => {
                Err(Opaque::Format("bzip2 data"))
            }
            [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => Err(Opaque::Format("a 7z archive")),
            _ => Ok(None),
        }
    }

    /// Unpacks the next bytes, and says whether the stream goes on. At each step `sink` gets how many
    /// were used, and what they gave.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        mut sink: impl FnMut(usize, &[u8]) -> Result<(), Opaque>,
    ) -> Result<bool, Opaque> {
        let mut rest = bytes;
        if let Some(header) = &mut self.header {
            let before = header.len();
            header.extend(bytes.iter().take(MAX_HEADER - before));
            if let [b'P', _, _, _, _, _, flags, _, method, ..] = **header {
                match (flags & 1, method) {
                    (0, 0) => return Ok(false), // stored as it is, and so matched already
                    (0, 8) => {}
                    _ => return Err(Opaque::Format("a zip entry that is encrypted or not deflated")),
                }
            }
            match header_len(header).filter(|&len| len <= header.len()) {
                Some(len) => rest = from(bytes, len.saturating_sub(before)),
                None if header.len() < MAX_HEADER => return Ok(true),
                None => return Err(Opaque::Format("a gzip or zip header of more than 4 KiB")),
            }
            self.header = None;
        }
        let mut out = Vec::with_capacity(OUTPUT);
        loop {
            out.clear();
            let before = self.decoder.total_in();
            let status = self.decoder.decompress_vec(rest, &mut out, FlushDecompress::None);
            let used = (self.decoder.total_in() - before) as usize;
            rest = from(rest, used);
            sink(used, &out)?;
            match status {
                Ok(Status::StreamEnd) | Err(_) => return Ok(false),
                Ok(_) if used == 0 && out.is_empty() => return Ok(true),
                Ok(_) => {}
            }
        }
    }
}

/// The length of a header, once enough of it is there to tell.
fn header_len(header: &[u8]) -> Option<usize> {
    let number = |at| from(header, at).first_chunk().map(|two| usize::from(u16::from_le_bytes(*two)));
    match header {
        [b'P', ..] => Some(30 + number(26)? + number(28)?),
        [0x1f, _, _, flags, ..] => {
            let mut len = if flags & 4 == 0 { 10 } else { 12 + number(10)? };
            for name_or_comment in [8, 16] {
                if flags & name_or_comment != 0 {
                    len += memchr::memchr(0, from(header, len))? + 1;
                }
            }
            Some(len + usize::from(flags & 2)) // a checksum of two bytes
        }
        _ => Some(2),
    }
}
