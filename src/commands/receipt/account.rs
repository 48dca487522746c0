//! Sums up a run's events for its receipt, in bounded memory.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use stockade_gate::Spend;
use stockade_record::{Attested, Ending, Entry, Event, Inputs, Verdict};

use super::MAX_LISTED;
use crate::fleet::Channels;

/// Of the text of an approval or a limit, which the record has whole.
const MAX_CHARS: usize = 256;

#[derive(Default)]
pub struct Account {
    pub start: Start,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    ending: Option<Ending>,
    pub status: Option<u8>,
    pub message: Option<String>,
    pub steps: Steps,
    pub kinds: BTreeMap<String, Steps>,
    pub spend: Spend,
    pub approvals: Vec<Value>,
    approvals_unlisted: u64,
    pub limits: Vec<Value>,
    pub held: Option<Held>,
    pub channels: Channels,
    /// The names of the agents that it started, by their runs.
    pub started: BTreeMap<String, String>,
    /// What the receipt cannot say, in words for whoever verifies it.
    pub lacks: Vec<String>,
}

#[derive(Default)]
pub struct Start {
    pub parent: Option<String>,
    pub agent: Option<String>,
    pub command: Vec<String>,
    pub cwd: Option<String>,
    pub manifest: Option<String>,
    pub inputs: Option<Box<Inputs>>,
    pub backend: Option<String>,
    pub layers: Vec<String>,
    pub observe: Option<String>,
    truncated: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Steps {
    /// Allowed, and not seen to fail.
    done: u64,
    refused: u64,
    /// Of the refused: those that were expected.
    quiet: u64,
    /// Allowed, and then ended in an error.
    failed: u64,
    absent: u64,
}

#[derive(Serialize)]
pub struct Held {
    pub count: Option<u64>,
    pub digest: Option<String>,
    pub changes: Vec<Value>,
}

impl Account {
    pub fn add(&mut self, Entry { seq, time, event, .. }: &Entry) {
        let owned = |text: &Option<_>| Option::as_deref(text).map(str::to_owned);
        self.first.get_or_insert(*time);
        self.last = Some(*time);
        self.spend.add(event);
        self.steps.add(event);
        self.channels.add(event);
        if let Some(steps) = self.kinds.get_mut(&*event.kind) {
            steps.add(event);
        } else if event.verdict.is_some() && self.kinds.len() < MAX_LISTED {
            self.kinds.entry(short(&event.kind)).or_default().add(event);
        }
        match &*event.kind {
            "start" if *seq == 1 => {
                self.start = Start {
                    parent: owned(&event.parent),
                    agent: owned(&event.agent),
                    command: event.command.clone(),
                    cwd: owned(&event.cwd),
                    manifest: owned(&event.manifest),
                    inputs: event.inputs.clone(),
                    backend: owned(&event.backend),
                    layers: event.layers.clone(),
                    observe: owned(&event.observe),
                    truncated: event.truncated,
                };
            }
            "approval" if self.approvals.len() >= MAX_LISTED => self.approvals_unlisted += 1,
            "approval" => self.approvals.push(json!({
                "step": event.step,
                "subject": short(&event.target),
                "answer": event.answer.as_deref().map(short),
                "by": event.by.as_deref().map(short),
                "time": time,
            })),
            "limit" if self.limits.len() < MAX_LISTED => {
                self.limits.push(json!({"key": short(&event.target), "stopped": event.stopped}));
            }
            "child" if self.started.len() < MAX_LISTED => {
                self.started.extend(owned(&event.child).map(|run| (run, short(&event.target))));
            }
            "held" => {
                self.held = Some(Held {
                    count: event.target.parse().ok(),
                    digest: owned(&event.digest),
                    changes: Vec::new(),
                })
            }
            "exit" => {
                self.ending = Some(event.ending.unwrap_or(Ending::Unknown));
                (self.status, self.message) = (event.status, owned(&event.reason));
            }
            _ => {}
        }
    }

    pub fn ending(&self) -> Value {
        self.ending.map_or(json!("crashed"), |ending| json!(ending))
    }

    /// Fills `lacks`, once every event has been added.
    pub fn note_gaps(&mut self, record: &Attested) {
        let Attested { events, sealed, .. } = *record;
        let gaps = [
            (sealed == 0).then(|| {
                "the run has no keyed seal, so its record may have been rewritten before this was signed"
                    .into()
            }),
            (self.start.inputs.is_none())
                .then(|| "the record does not hold the manifest's digests, nor the flags".into()),
            (self.ending.is_none())
                .then(|| "the run crashed: its record has no end, and its last steps may be missing".into()),
            (1..events).contains(&sealed).then(|| {
                format!(
                    "the events after number {sealed} were never sealed: they are not counted or vouched for"
                )
            }),
            self.start
                .truncated
                .then(|| "the command, the flags or the list of sources was cut short".into()),
            (self.approvals_unlisted > 0)
                .then(|| format!("{} more approvals are only in the record", self.approvals_unlisted)),
        ];
        self.lacks.extend(gaps.into_iter().flatten());
    }
}

impl Steps {
    fn add(&mut self, event: &Event) {
        let failed = event.error.is_some() || event.http_status.is_some_and(|status| status >= 400);
        match event.verdict {
            Some(Verdict::Allow) => self.done += 1,
            Some(Verdict::Deny) => {
                self.refused += 1;
                self.quiet += u64::from(event.quiet);
            }
            Some(Verdict::Absent) => self.absent += 1,
            None if event.closes.is_some() && failed => {
                self.done = self.done.saturating_sub(1);
                self.failed += 1;
            }
            // A step that waits is counted by its outcome.
            Some(Verdict::Ask | Verdict::Unknown) | None => {}
        }
    }
}

fn short(text: &str) -> String {
    let mut chars = text.chars();
    let start: String = chars.by_ref().take(MAX_CHARS).collect();
    start + if chars.next().is_some() { "…" } else { "" }
}
