//! What a fleet's record says of its channels, for `show` and the receipt.

use std::collections::BTreeMap;

use serde::Serialize;
use stockade_record::{Event, Verdict};

use crate::summary::counted;

/// A stored record may name any number.
const MAX_LISTED: usize = 4096;

/// By `FROM -> TO`.
#[derive(Default, Serialize)]
pub struct Channels(BTreeMap<String, Counts>);

#[derive(Default, Serialize)]
struct Counts {
    messages: u64,
    bytes: u64,
    refused: u64,
}

impl Channels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, event: &Event) {
        if event.kind == "message" && (self.0.len() < MAX_LISTED || self.0.contains_key(&*event.target)) {
            let counts = self.0.entry(event.target.to_string()).or_default();
            counts.messages += u64::from(event.verdict == Some(Verdict::Allow));
            counts.refused += u64::from(event.verdict == Some(Verdict::Deny));
            counts.bytes = counts.bytes.saturating_add(event.bytes_sent.unwrap_or(0));
        }
    }

    pub fn rows(&self) -> Vec<Vec<String>> {
        let row = |(name, Counts { messages, bytes, refused }): (&String, &Counts)| {
            let refused = if *refused > 0 { format!("{refused} refused") } else { String::new() };
            vec![name.clone(), counted(*messages, "message"), counted(*bytes, "byte"), refused]
        };
        self.0.iter().map(row).collect()
    }
}
