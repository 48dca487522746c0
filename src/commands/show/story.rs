//! A run, turn by turn: what the model asked for, what the box then did, and what that cost.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use stockade_gate::Spend;
use stockade_policy::printable;
use stockade_record::{Event, Verdict};

use crate::output;
use crate::summary::spent;

const MAX_TURNS: usize = 4096;
/// The most entries in each list of a turn, and in each line of its text.
const MAX_ENTRIES: usize = 32;
const MAX_SHOWN: usize = 8;

pub struct Story {
    /// Where the run started.
    project: Option<String>,
    turns: BTreeMap<u64, Turn>,
    pub overflowed: bool,
}

#[derive(Default, Serialize)]
pub struct Turn {
    turn: u64,
    model: Option<String>,
    route: Option<String>,
    spend: Spend,
    http_status: Option<u16>,
    error: Option<String>,
    asked: Vec<Asked>,
    programs: Vec<String>,
    written: Vec<String>,
    /// So many of them, at the front, are in the project.
    #[serde(skip)]
    in_project: usize,
    reached: Vec<String>,
    denied: Vec<String>,
    /// A list is at its bound and leaves something out.
    truncated: bool,
}

#[derive(PartialEq, Serialize)]
struct Asked {
    call: Option<String>,
    tool: String,
    detail: Option<String>,
}

impl Story {
    pub fn new(project: Option<String>) -> Story {
        Story { project, turns: BTreeMap::new(), overflowed: false }
    }

    /// Such files are listed first: an agent writes many more of its own, in its home.
    pub fn is_in_project(&self, file: &str) -> bool {
        self.project.as_ref().is_some_and(|project| Path::new(file).starts_with(project))
    }

    pub fn add(&mut self, event: &Event) {
        if event.turn == 0 {
            return;
        } else if self.turns.len() >= MAX_TURNS && !self.turns.contains_key(&event.turn) {
            self.overflowed = true;
            return;
        }
        let is_in_project = self.is_in_project(&event.target);
        self.turns
            .entry(event.turn)
            .or_insert_with(|| Turn { turn: event.turn, ..Turn::default() })
            .add(event, is_in_project);
    }

    pub fn into_turns(self) -> Vec<Turn> {
        self.turns.into_values().collect()
    }
}

impl Turn {
    fn add(&mut self, event: &Event, is_in_project: bool) {
        let owned = |text: &Option<_>| Option::as_deref(text).map(str::to_owned);
        let (target, subject) = (|| event.target.to_string(), || format!("{} {}", event.kind, event.target));
        self.spend.add(event);
        self.truncated |= match (&*event.kind, event.verdict) {
            ("model", _) if event.route.is_some() => {
                (self.model, self.route) = (Some(target()), owned(&event.route));
                (self.http_status, self.error) = (event.http_status, owned(&event.error));
                false
            }
            ("call", _) => list(
                &mut self.asked,
                Asked { call: owned(&event.call), tool: target(), detail: owned(&event.detail) },
            ),
            (_, Some(Verdict::Deny)) if !event.quiet => list(&mut self.denied, subject()),
            ("exec", Some(Verdict::Allow)) => list(&mut self.programs, target()),
            ("write", Some(Verdict::Allow)) if is_in_project && !self.written.contains(&target()) => {
                self.written.insert(self.in_project, target());
                self.in_project = MAX_ENTRIES.min(self.in_project + 1);
                self.written.len() > MAX_ENTRIES && self.written.pop().is_some()
            }
            ("write", Some(Verdict::Allow)) if !event.target.starts_with("/dev/") => {
                list(&mut self.written, target())
            }
            // With no port it is only a lookup.
            ("host", Some(Verdict::Allow)) if !event.target.contains(':') => false,
            ("host" | "http" | "tool" | "socket", Some(Verdict::Allow)) => list(&mut self.reached, subject()),
            _ => false,
        };
    }

    pub fn text(&self) -> String {
        let model = self.model.as_deref().unwrap_or_default();
        let route = self.route.as_ref().map(|route| format!(" by {route}")).unwrap_or_default();
        let status =
            self.http_status.filter(|status| *status >= 300).map(|status| format!("status {status}"));
        let asked = self.asked.iter().map(|asked| match &asked.detail {
            Some(detail) => ("asked", format!("{}: {detail}", asked.tool)),
            None => ("asked", asked.tool.clone()),
        });
        let names: Vec<_> = self.programs.iter().filter_map(|path| path.rsplit('/').next()).collect();
        let rows: Vec<_> = (self.error.clone().or(status).into_iter().map(|error| ("failed", error)))
            .chain(asked)
            .chain([("ran", line(&names)), ("wrote", line(&self.written)), ("reached", line(&self.reached))])
            .chain(self.denied.iter().map(|subject| ("refused", subject.clone())))
            .chain([("cost", spent(&self.spend))])
            .filter(|(_, text)| !text.is_empty())
            .map(|(verb, text)| vec![format!("  {verb}"), text])
            .collect();
        format!("\n{}\n{}", printable(&format!("Turn {}: {model}{route}", self.turn)), output::table(&rows))
    }
}

/// Adds what is new, and says whether it found no room.
fn list<T: PartialEq>(entries: &mut Vec<T>, entry: T) -> bool {
    let (known, full) = (entries.contains(&entry), entries.len() >= MAX_ENTRIES);
    if !known && !full {
        entries.push(entry);
    }
    !known && full
}

fn line(entries: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = entries.iter().take(MAX_SHOWN).map(AsRef::as_ref).collect();
    shown.join(", ") + if entries.len() > MAX_SHOWN { ", and more" } else { "" }
}
