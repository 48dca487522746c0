//! The kept runs. One that has ended is read once; its record, only when the page shows it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::time::{Instant, SystemTime};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use stockade_policy::shell_line;
use stockade_record::{Cost, Overview, Run, State, Store};

use super::api::Query;
use super::index::Index;
use super::lines::SLICE;
use super::{Answer, changes};

const PAGE: usize = 50;
/// Records whose index is kept: more than a page of live runs.
const MAX_INDEXES: usize = 64;
/// The most characters of a command that the list keeps and searches.
const MAX_COMMAND: usize = 400;

#[derive(Default)]
pub struct Runs {
    rows: HashMap<String, Row>,
    indexes: Indexes,
}

/// The one last used comes last.
#[derive(Default)]
struct Indexes(VecDeque<(String, Index)>);

#[derive(Serialize)]
struct Row {
    #[serde(skip)]
    run: Run,
    #[serde(flatten)]
    overview: Overview,
    line: String,
    cost_usd: Option<Cost>,
    /// `cost_usd` and `denials` cover the whole record.
    counted: bool,
    /// It has changes that wait to be applied or discarded.
    held: bool,
    #[serde(skip)]
    held_as_of: Option<SystemTime>,
}

/// An agent's runs.
#[derive(Clone, Default, Serialize)]
pub struct Activity {
    runs: u64,
    running: u64,
    last: Option<Timestamp>,
}

impl Runs {
    pub fn refresh(&mut self, store: &Store) -> crate::error::Result<()> {
        let runs = store.runs()?;
        if runs.len() != self.rows.len() || !runs.iter().all(|run| self.rows.contains_key(run.id())) {
            self.rows.retain(|id, _| runs.binary_search_by(|run| run.id().cmp(id)).is_ok());
        }
        for run in runs {
            // A run looks crashed for a moment while it is made.
            let may_change = |row: &Row| row.overview.state == State::Running || row.line.is_empty();
            if self.rows.get(run.id()).is_none_or(may_change) {
                self.rows.insert(run.id().to_owned(), Row::of(run));
            }
        }
        Ok(())
    }

    /// Oldest first.
    pub fn live(&self) -> Vec<Run> {
        let mut rows: Vec<_> =
            self.rows.values().filter(|row| row.overview.state == State::Running).collect();
        rows.sort_by_key(|row| row.overview.start);
        rows.into_iter().map(|row| row.run.clone()).collect()
    }

    pub fn by_agent(&self) -> BTreeMap<String, Activity> {
        let mut agents = BTreeMap::<_, Activity>::new();
        for run in self.rows.values().map(|row| &row.overview) {
            let Some(name) = &run.agent else { continue };
            let agent = agents.entry(name.clone()).or_default();
            agent.runs += 1;
            agent.running += u64::from(run.state == State::Running);
            agent.last = agent.last.max(Some(run.start));
        }
        agents
    }

    pub(super) fn list(&mut self, query: &Query) -> Answer {
        let (state, agent, text) =
            (query.text("state"), query.text("agent"), query.text("text").to_lowercase());
        let fits = |row: &&mut Row| {
            let run = &row.overview;
            let texts = [Some(&run.id), Some(&row.line), run.agent.as_ref(), run.cwd.as_ref()];
            (state.is_empty() || state == <&str>::from(run.state))
                && (agent.is_empty() || run.agent.as_deref() == Some(agent))
                && (text.is_empty() || texts.iter().flatten().any(|it| it.to_lowercase().contains(&text)))
        };
        let mut rows: Vec<_> = self.rows.values_mut().filter(fits).collect();
        rows.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
        let (total, deadline) = (rows.len(), Instant::now() + SLICE);
        let mut rows: Vec<_> = rows.into_iter().skip(query.number("skip")?.unwrap_or(0)).take(PAGE).collect();
        for row in &mut rows {
            row.look_closer(&mut self.indexes, deadline);
        }
        Ok(json!({ "runs": rows, "total": total, "page": PAGE }))
    }

    pub(super) fn account(&mut self, run: &Run) -> Answer {
        // First, so that the record of a run that is said to have ended is read to its end.
        let overview = run.overview();
        let index = self.indexes.of(run, Instant::now() + SLICE)?;
        let (summary, start) = (&index.summary, |name| index.start.get(name).unwrap_or(&Value::Null));
        Ok(json!({
            "run": overview,
            "line": shell_line(&overview.command),
            "manifest": start("manifest"),
            "backend": start("backend"),
            "layers": start("layers"),
            "budget": start("inputs").get("budget"),
            "message": index.message,
            "reviewed": changes::changed_at(run).is_some(),
            "read": (!index.is_current).then(|| index.read as f64 / index.size as f64),
            "events": index.events,
            "kinds": index.kinds,
            "steps": index.steps,
            "spend": summary.spend,
            "turns": index.turns.values().collect::<Vec<_>>(),
            "denials": summary.denied,
            "denied": summary.denials,
            "unlisted": summary.denied_unlisted,
            "quiet": summary.quiet,
            "limits": summary.limits,
            "flags": summary.flags,
        }))
    }

    pub(super) fn chain(&mut self, run: &Run) -> Answer {
        let deadline = Instant::now() + SLICE;
        Ok(self.indexes.of(run, deadline)?.check.go_on(run, deadline)?)
    }
}

impl Indexes {
    fn of(&mut self, run: &Run, deadline: Instant) -> io::Result<&mut Index> {
        let known = self.0.iter().position(|(id, _)| id == run.id()).and_then(|place| self.0.remove(place));
        let (id, mut index) = known.unwrap_or_else(|| (run.id().to_owned(), Index::default()));
        index.extend(run, deadline)?;
        if self.0.len() >= MAX_INDEXES {
            self.0.pop_front();
        }
        Ok(&mut self.0.push_back_mut((id, index)).1)
    }
}

impl Row {
    fn of(run: Run) -> Row {
        let overview = run.overview();
        let line = shell_line(&overview.command).chars().take(MAX_COMMAND).collect();
        let overview = Overview { command: Vec::new(), ..overview };
        Row { run, overview, line, cost_usd: None, counted: false, held: false, held_as_of: None }
    }

    /// Live runs first, then the newest.
    fn order(&self) -> (bool, Reverse<Timestamp>, &str) {
        (self.overview.state != State::Running, Reverse(self.overview.start), &self.overview.id)
    }

    fn look_closer(&mut self, indexes: &mut Indexes, deadline: Instant) {
        if !self.counted {
            match indexes.of(&self.run, deadline) {
                Ok(index) if index.is_current => {
                    (self.counted, self.cost_usd) = (true, index.summary.spend.cost_usd);
                    self.overview.denials = Some(index.summary.denied);
                }
                Ok(_) => {}
                Err(cause) => (self.counted, self.overview.problem) = (true, Some(cause.to_string())),
            }
        }
        let changed_at = changes::changed_at(&self.run);
        if self.overview.state != State::Running && changed_at != self.held_as_of {
            // To list what a crashed run holds is work, which waits until somebody opens it.
            self.held = self.overview.state != State::Crashed && stockade_held::is_waiting(self.run.folder());
            self.held_as_of = changed_at;
        }
    }
}
