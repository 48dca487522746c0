//! What a person needs to know of a run, gathered from its events as they happen or as they are read.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stockade_record::{Cost, Event, Usage, Verdict};

/// How many denied subjects of each kind a live run keeps. The bound is by kind, so that a flood of
/// denied files cannot crowd out one denied host.
const MAX_LISTED: usize = 256;
/// More kinds than there are: a stored record may hold any.
const MAX_KINDS: usize = 16;
/// How many programs are named for one subject.
const MAX_PROGRAMS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// In order of first denial. Quiet ones are only counted.
    pub denials: Vec<Denial>,
    /// Denied steps, with repeats and without quiet ones.
    pub denied: u64,
    /// Of those, the ones whose subject found no room in `denials`.
    pub denied_unlisted: u64,
    pub quiet: u64,
    pub limits: Vec<Limit>,
    pub flags: Vec<Flag>,
    pub flags_unlisted: u64,
    pub connections: Connections,
    pub spend: Spend,
    /// The turn of the latest denial.
    pub turn: u64,
    labelled: bool,
    max_listed: usize,
    /// Kind, then target, to the place in `denials`.
    places: BTreeMap<String, BTreeMap<String, usize>>,
}

/// All the denials of one subject. The reason and fix are those of the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub kind: String,
    pub target: String,
    pub count: u64,
    pub programs: Vec<String>,
    pub reason: String,
    pub fix: Option<String>,
    /// The fix alone does not tell why: a person or the breaker had a say.
    #[serde(skip)]
    pub needs_reason: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Limit {
    pub key: String,
    pub reason: String,
    pub fix: Option<String>,
    pub stopped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Flag {
    pub path: String,
    pub reason: String,
}

/// Totals over connections that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Connections {
    pub count: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl Connections {
    /// Counts the event if it is the end of a connection.
    pub fn add(&mut self, event: &Event) {
        if event.closes.is_some() && event.bytes_sent.is_some() {
            self.count += 1;
            self.bytes_sent = self.bytes_sent.saturating_add(event.bytes_sent.unwrap_or(0));
            self.bytes_received = self.bytes_received.saturating_add(event.bytes_received.unwrap_or(0));
        }
    }
}

/// Totals over model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Spend {
    pub calls: u64,
    /// Calls whose end is not in the record.
    pub unsettled: u64,
    pub usage: Usage,
    /// Of the calls whose route has a price.
    pub cost_usd: Option<Cost>,
    pub unpriced: u64,
    /// How often personal data was masked. A conversation is sent again with each call, and counts again.
    pub masked: u64,
}

impl Spend {
    pub fn add(&mut self, event: &Event) {
        if event.endpoint.is_some() {
            self.calls += 1;
            self.unsettled += 1;
            self.masked = event.masked.values().copied().fold(self.masked, u64::saturating_add);
        }
        let Some(usage) = &event.usage else { return };
        self.unsettled = self.unsettled.saturating_sub(1);
        self.usage.add(usage);
        match event.cost_usd {
            Some(cost) => {
                self.cost_usd = Some(Cost(self.cost_usd.unwrap_or_default().0.saturating_add(cost.0)))
            }
            None => self.unpriced += 1,
        }
    }
}

impl Default for Summary {
    fn default() -> Summary {
        Summary::listing(MAX_LISTED)
    }
}

impl Summary {
    /// An empty summary that will list `max_listed` flags, and as many denied subjects of each kind.
    pub fn listing(max_listed: usize) -> Summary {
        Summary {
            denials: Vec::new(),
            denied: 0,
            denied_unlisted: 0,
            quiet: 0,
            limits: Vec::new(),
            flags: Vec::new(),
            flags_unlisted: 0,
            connections: Connections::default(),
            spend: Spend::default(),
            turn: 0,
            labelled: false,
            max_listed,
            places: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, event: &Event) {
        self.connections.add(event);
        self.spend.add(event);
        match (&*event.kind, event.verdict) {
            ("label", _) => self.labelled = true,
            ("limit", _) => self.add_limit(event),
            ("flag", _) if self.flags.len() >= self.max_listed => self.flags_unlisted += 1,
            ("flag", _) => self.flags.push(Flag { path: event.target.to_string(), reason: reason(event) }),
            (_, Some(Verdict::Deny)) if event.quiet => self.quiet += 1,
            (_, Some(Verdict::Deny)) => self.add_denial(event),
            _ => {}
        }
    }

    fn add_limit(&mut self, event: &Event) {
        self.limits.retain(|limit| limit.key != event.target);
        if self.limits.len() < self.max_listed {
            let (key, stopped) = (event.target.to_string(), event.stopped == Some(true));
            self.limits.push(Limit { key, reason: reason(event), fix: fix(event), stopped });
        }
    }

    fn add_denial(&mut self, event: &Event) {
        self.denied += 1;
        self.turn = event.turn;
        let Some(denial) = self.place(event).and_then(|place| self.denials.get_mut(place)) else {
            self.denied_unlisted += 1;
            return;
        };
        denial.count += 1;
        if let Some(program) = &event.program
            && denial.programs.len() < MAX_PROGRAMS
            && !denial.programs.iter().any(|known| known == program)
        {
            denial.programs.push(program.to_string());
        }
    }

    /// Where the event's subject is in `denials`. It is added if it is new and there is room.
    fn place(&mut self, event: &Event) -> Option<usize> {
        if self.places.len() >= MAX_KINDS && !self.places.contains_key(&*event.kind) {
            return None;
        }
        let targets = self.places.entry(event.kind.to_string()).or_default();
        if targets.len() < self.max_listed && !targets.contains_key(&*event.target) {
            targets.insert(event.target.to_string(), self.denials.len());
            self.denials.push(Denial {
                kind: event.kind.to_string(),
                target: event.target.to_string(),
                count: 0,
                programs: Vec::new(),
                reason: reason(event),
                fix: fix(event),
                needs_reason: event.step.is_some()
                    || self.labelled && !matches!(&*event.kind, "read" | "write" | "exec"),
            });
        }
        targets.get(&*event.target).copied()
    }
}

fn reason(event: &Event) -> String {
    event.reason.as_deref().unwrap_or_default().to_owned()
}

fn fix(event: &Event) -> Option<String> {
    event.fix.clone().map(Cow::into_owned)
}
