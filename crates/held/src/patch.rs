//! What a change does to a file's lines, as data.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use rustix::fs::CWD;
use similar::{Algorithm, ChangeTag, DiffOp};

use crate::error::Doing;
use crate::{Change, Changes, Error, Kind, Node, Result, State, What, content, disk};

/// The largest file that is compared line by line.
const MAX_BYTES: u64 = 8 << 20;
const MAX_LINES: usize = 250_000;
/// After so long on one file, the patch is still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);
const CONTEXT: usize = 3;
/// As for git, a file is binary if it has a zero among so many first bytes.
const SNIFFED: usize = 8000;

/// Modes, kinds and sizes are in the [`Change`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// Against the real file as it is now. As in git, a link's one line is its target. There are no hunks for a
    /// rename, a mode, a folder or an empty file.
    Text(Vec<Hunk>),
    Binary,
    TooLarge,
    /// The change was applied or discarded.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hunk {
    /// The first line and the number of lines, as in `@@ -1,3 +1,4 @@`.
    pub old: (usize, usize),
    pub new: (usize, usize),
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub side: Side,
    /// The program's own bytes, with the newline unless the file ends without one.
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Both,
    Old,
    New,
}

impl Changes {
    pub fn patch(&self, change: &Change) -> Result<Patch> {
        if change.state != State::Held {
            return Ok(Patch::Gone);
        }
        if matches!(change.kind, Kind::Renamed { .. } | Kind::Mode) {
            return Ok(Patch::Text(Vec::new()));
        }
        let old = match disk::file(CWD, &change.path) {
            Ok(file) if change.was(What::File) => {
                content::read(&file, MAX_BYTES).doing("read", &change.path)?
            }
            _ => Some(target(change.old.as_ref())),
        };
        let (Some(old), Some(new)) = (old, self.new_bytes(change)?) else { return Ok(Patch::TooLarge) };
        let is_binary = |bytes: &[u8]| bytes.iter().take(SNIFFED).any(|&byte| byte == 0);
        // A shell runs a script with a zero in it, so a zero must not hide one.
        if (is_binary(&old) || is_binary(&new)) && change.runs_later.is_none() {
            return Ok(Patch::Binary);
        }
        let is_long = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count() > MAX_LINES;
        Ok(if is_long(&old) || is_long(&new) { Patch::TooLarge } else { Patch::Text(hunks(&old, &new)) })
    }

    fn new_bytes(&self, change: &Change) -> Result<Option<Vec<u8>>> {
        let Some(new) = change.new.as_ref().filter(|new| new.what == What::File) else {
            return Ok(Some(target(change.new.as_ref())));
        };
        if new.size > MAX_BYTES {
            return Ok(None);
        }
        let file = self.content(change)?;
        let digest = change.digest.as_deref().unwrap_or_default();
        if !content::has_digest(&file, new.size, digest).doing("read what is held for", &change.path)? {
            return Err(Error::Altered(change.path.clone()));
        }
        content::read(&file, MAX_BYTES).doing("read what is held for", &change.path)
    }
}

fn target(node: Option<&Node>) -> Vec<u8> {
    let target = node.and_then(|node| node.target.as_ref());
    target.map(|target| target.as_os_str().as_bytes().to_vec()).unwrap_or_default()
}

pub(crate) fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let [old, new] = [old, new].map(|bytes| bytes.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let hunk = |steps: Vec<DiffOp>| {
        let mut lines = Vec::new();
        for line in steps.iter().flat_map(|step| step.iter_changes(&old, &new)) {
            let side = match line.tag() {
                ChangeTag::Equal => Side::Both,
                ChangeTag::Delete => Side::Old,
                ChangeTag::Insert => Side::New,
            };
            lines.push(Line { side, bytes: line.value().to_vec() });
        }
        let span = |range: fn(&DiffOp) -> std::ops::Range<usize>| {
            let mut ranges = steps.iter().map(range);
            let count = ranges.clone().map(|range| range.len()).sum();
            (ranges.find(|range| !range.is_empty()).map_or(0, |range| range.start + 1), count)
        };
        Hunk { old: span(DiffOp::old_range), new: span(DiffOp::new_range), lines }
    };
    similar::group_diff_ops(steps, CONTEXT).into_iter().map(hunk).collect()
}
