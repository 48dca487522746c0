//! Digests and copies of files. Holes cost neither time nor space.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, ioctl_ficlone, seek};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

/// How many bytes of holes one run's files may have before their digests leave the holes out.
pub(crate) const MAX_HOLES: u64 = 256 << 20;
const SPARSE: &str = "sparse:";
const BLOCK: usize = 4096;
const CHUNK: u64 = 64 * BLOCK as u64;

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// The file's SHA-256 if its holes fit into `holes_left`, and otherwise its sparse digest.
pub(crate) fn digest(file: &File, holes_left: &mut u64) -> io::Result<String> {
    let size = file.metadata()?.len();
    let (mut holes, mut at) = (size, 0);
    while let Some((start, end)) = next_data(file, at, size)? {
        (holes, at) = (holes.saturating_sub(end - start), end);
    }
    match holes_left.checked_sub(holes) {
        Some(left) => {
            *holes_left = left;
            plain(file, size)
        }
        None => sparse(file, size),
    }
}

pub(crate) fn has_digest(file: &File, size: u64, digest: &str) -> io::Result<bool> {
    let method = if digest.starts_with(SPARSE) { sparse } else { plain };
    Ok(file.metadata()?.len() == size && method(file, size)? == digest)
}

fn plain(file: &File, size: u64) -> io::Result<String> {
    let mut hash = Sha256::new();
    chunks(file, 0, size, &mut |_, bytes| {
        hash.update(bytes);
        Ok(())
    })?;
    Ok(hex(&hash.finalize()))
}

/// Of each block that is not all zeros, with its offset, and then the size. Where the holes are does not matter.
fn sparse(file: &File, size: u64) -> io::Result<String> {
    let mut hash = Sha256::new();
    data(file, size, &mut |at, bytes| {
        for (block, at) in bytes.chunks(BLOCK).zip((at..).step_by(BLOCK)) {
            if block.iter().any(|&byte| byte != 0) {
                hash.update(at.to_be_bytes());
                hash.update(block);
            }
        }
        Ok(())
    })?;
    hash.update(size.to_be_bytes());
    Ok(format!("{SPARSE}{}", hex(&hash.finalize())))
}

/// Fills the empty file `to`.
pub(crate) fn copy(from: &File, to: &File) -> io::Result<()> {
    if ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let size = from.metadata()?.len();
    data(from, size, &mut |at, bytes| to.write_all_at(bytes, at))?;
    to.set_len(size)
}

/// All of a file, unless it has over `max` bytes.
pub(crate) fn read(file: &File, max: u64) -> io::Result<Option<Vec<u8>>> {
    if file.metadata()?.len() > max {
        return Ok(None);
    }
    seek(file, SeekFrom::Start(0))?;
    let mut bytes = Vec::new();
    file.take(max).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

type Sink<'a> = &'a mut dyn FnMut(u64, &[u8]) -> io::Result<()>;

/// Passes on all but the holes.
fn data(file: &File, size: u64, sink: Sink) -> io::Result<()> {
    let mut at = 0;
    while let Some((start, end)) = next_data(file, at, size)? {
        chunks(file, start, end, sink)?;
        at = end;
    }
    Ok(())
}

/// The next stretch from `at` on that is not a hole, in whole blocks.
fn next_data(file: &File, at: u64, size: u64) -> io::Result<Option<(u64, u64)>> {
    let (start, end) = match seek(file, SeekFrom::Data(at)) {
        Ok(start) => (start, seek(file, SeekFrom::Hole(start))?),
        Err(Errno::NXIO) => return Ok(None),
        Err(_) => (at, size),
    };
    let block = BLOCK as u64;
    let (start, end) = ((start / block * block).max(at), end.next_multiple_of(block).min(size));
    Ok((start < end).then_some((start, end)))
}

fn chunks(file: &File, start: u64, end: u64, sink: Sink) -> io::Result<()> {
    let mut buffer = Vec::new();
    for at in (start..end).step_by(CHUNK as usize) {
        buffer.resize(CHUNK.min(end - at) as usize, 0);
        file.read_exact_at(&mut buffer, at)?;
        sink(at, &buffer)?;
    }
    Ok(())
}
