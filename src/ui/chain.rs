//! Checks a record's chain, a slice at a time.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use serde_json::{Value, json};
use stockade_record::{Reader, Run};

use crate::error::Result;

/// Lines between two looks at the clock.
const STRIDE: usize = 64;

/// How far the check has come, and of which size and change time the file was when it began.
#[derive(Default)]
pub struct Check(Option<((u64, i64, i64), Reader)>);

impl Check {
    /// It begins again if the record has changed.
    pub fn go_on(&mut self, run: &Run, deadline: Instant) -> Result<Value> {
        let file = fs::symlink_metadata(run.folder().join("record.jsonl"))?;
        let as_of = (file.size(), file.ctime(), file.ctime_nsec());
        let mut reader = match self.0.take() {
            Some((known, reader)) if known == as_of => reader,
            _ => run.read()?,
        };
        let is_done = 'check: loop {
            for _ in 0..STRIDE {
                if reader.next_line()?.is_none() {
                    break 'check true;
                }
            }
            if Instant::now() > deadline {
                break false;
            }
        };
        let answer = json!({ "done": is_done, "broken": reader.chain().broken });
        self.0 = Some((as_of, reader));
        Ok(answer)
    }
}
