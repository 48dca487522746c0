//! What is staged in git's index. A mere `git status` rewrites that file, and that must count as no change.

use std::fs::File;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::content;

const MAX_BYTES: u64 = 256 << 20;

pub(crate) fn is_index(path: &Path) -> bool {
    path.ends_with("index") && path.iter().any(|name| name == ".git")
}

/// A digest of the entries without their times and inodes. `None` if the file is no index that we know.
pub(crate) fn staged(file: &File) -> Option<String> {
    let bytes = content::read(file, MAX_BYTES).ok()??;
    // The index does not say whether its object ids are SHA-1 or SHA-256.
    [20, 32].into_iter().find_map(|id_length| entries(&bytes, id_length))
}

pub(crate) fn entries(mut rest: &[u8], id_length: usize) -> Option<String> {
    const EXTENDED: u8 = 0x40;
    let number = |bytes: &[u8]| Some(u32::from_be_bytes(bytes.try_into().ok()?) as usize);
    rest = rest.strip_prefix(b"DIRC")?;
    let version = number(rest.split_off(..4)?).filter(|version| (2..=4).contains(version))?;
    let mut hash = Sha256::new();
    for _ in 0..number(rest.split_off(..4)?)? {
        let before = rest.len();
        // Of ten numbers from `stat`, only the mode is staged.
        hash.update(rest.split_off(..40)?.get(24..28)?);
        hash.update(rest.split_off(..id_length)?);
        let flags = if rest.first()? & EXTENDED == 0 { 2 } else { 4 };
        hash.update(rest.split_off(..flags)?);
        if version == 4 {
            // How much of the last name to drop.
            let end = rest.iter().position(|byte| byte & 0x80 == 0)?;
            hash.update(rest.split_off(..=end)?);
        }
        let end = rest.iter().position(|&byte| byte == 0)?;
        hash.update(rest.split_off(..=end)?);
        if version < 4 {
            let length = before - rest.len();
            rest.split_off(..length.next_multiple_of(8) - length)?;
        }
    }
    while rest.len() != id_length {
        let name = rest.split_off(..4)?;
        let length = number(rest.split_off(..4)?)?;
        let extension = rest.split_off(..length)?;
        // Those with a capital are caches and notes. The others change what the entries mean.
        if !name.first()?.is_ascii_uppercase() {
            hash.update(name);
            hash.update(extension);
        }
    }
    Some(content::hex(&hash.finalize()))
}
