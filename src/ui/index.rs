//! What a record adds up to. It is read once, a slice at a time, and read on as it grows.

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use memchr::memchr;
use memchr::memmem::Finder;
use serde::Serialize;
use serde_json::Value;
use stockade_gate::Summary;
use stockade_record::{Cost, Event, Run, Verdict};

use super::chain::Check;
use super::lines::Record;

const MAX_TURNS: usize = 4096;
/// More than there are: a stored record may hold any.
const MAX_KINDS: usize = 64;
const MAX_NAME: usize = 100;

#[derive(Default)]
pub struct Index {
    /// How many bytes of the record the rest covers, and how many it has.
    pub read: u64,
    pub size: u64,
    pub is_current: bool,
    pub events: u64,
    pub kinds: BTreeMap<String, u64>,
    pub summary: Summary,
    pub turns: BTreeMap<u64, Turn>,
    /// Model calls and tool calls, as `max_steps` counts them.
    pub steps: u64,
    pub start: Value,
    /// The `reason` of the `exit` event.
    pub message: Option<String>,
    pub check: Check,
}

#[derive(Serialize)]
pub struct Turn {
    turn: u64,
    /// The place of its first event.
    at: u64,
    model: String,
    tokens: u64,
    cost_usd: Option<Cost>,
}

impl Index {
    pub fn extend(&mut self, run: &Run, deadline: Instant) -> io::Result<()> {
        let record = Record::of(run)?;
        if record.size < self.read {
            *self = Index::default();
        }
        self.size = record.size;
        let [kind, denied] = ["\"kind\":\"", "\"verdict\":\"deny\""].map(Finder::new);
        loop {
            let window = record.after(self.read)?;
            for (at, line) in window.lines() {
                let rest = kind.find(line).and_then(|at| line.get(at + kind.needle().len()..));
                let name = rest.and_then(|rest| str::from_utf8(rest.get(..memchr(b'"', rest)?)?).ok());
                let Some(name) = name.filter(|name| name.len() <= MAX_NAME) else { continue };
                self.count(name);
                // Nearly all of a long record is file calls, of which only denials add to a summary.
                if !matches!(name, "read" | "write") || denied.find(line).is_some() {
                    self.add(at, line);
                }
            }
            self.read = window.end();
            self.is_current = window.bytes.is_empty() || self.read == record.size;
            if self.is_current || Instant::now() > deadline {
                return Ok(());
            }
        }
    }

    fn count(&mut self, kind: &str) {
        self.events += 1;
        if let Some(count) = self.kinds.get_mut(kind) {
            *count += 1;
        } else if self.kinds.len() < MAX_KINDS {
            self.kinds.insert(kind.to_owned(), 1);
        }
    }

    fn add(&mut self, at: u64, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Event>(line) else { return };
        self.summary.add(&event);
        match &*event.kind {
            "start" => self.start = serde_json::from_slice(line).unwrap_or_default(),
            "exit" => self.message = event.reason.map(String::from),
            "tool" => self.steps += u64::from(event.verdict == Some(Verdict::Allow)),
            "model" if event.endpoint.is_some() => {
                self.steps += 1;
                if self.turns.len() < MAX_TURNS {
                    let model = event.target.chars().take(MAX_NAME).collect();
                    self.turns
                        .insert(event.turn, Turn { turn: event.turn, at, model, tokens: 0, cost_usd: None });
                }
            }
            "model" => {
                if let Some((turn, usage)) = self.turns.get_mut(&event.turn).zip(event.usage) {
                    (turn.tokens, turn.cost_usd) = (usage.total(), event.cost_usd);
                }
            }
            _ => {}
        }
    }
}
