//! Stdio tool servers. Each runs in a box of its own, under a second supervisor that this one starts on first use.

mod code;
mod order;
mod within;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
pub(super) use stockade_gate::lock;
use stockade_host::Survey;
use stockade_policy::{Caller, Observe, Origin, Policy};
use stockade_services::{ToolBox, ToolBoxes};

pub use self::code::{foresee, shield};
pub use self::order::rewording;
use self::order::{Draft, withhold};
pub use self::within::escapes;
use super::child::{Child, Order, Report, Streams};
use super::sources::Read;
use crate::error::Result;
use crate::output;

/// Each start leaves a record, and the program can make a server crash without end.
const MAX_STARTS: usize = 16;
const MAX_NOTES: usize = 32;

/// The box of one server, or why it never starts.
pub type Decided = std::result::Result<Order, String>;

/// The boxes of one run's tools.
#[derive(Default)]
pub struct Boxes {
    /// By table.
    orders: BTreeMap<String, Decided>,
    started: Mutex<Vec<Started>>,
    notes: Mutex<Vec<String>>,
}

struct Started {
    table: String,
    child: Arc<Child>,
    /// What it has to say to the user.
    words: Arc<Mutex<String>>,
}

/// Asks a second supervisor to end, when it is dropped.
struct Life(Arc<Child>);

impl Drop for Life {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
    }
}

impl Boxes {
    /// Decides each tool's box now, before the program can touch anything, and shields the tools' code from it.
    pub fn plan(survey: &mut Survey, read: &Read, caller: &Caller, level: Observe) -> Result<Boxes> {
        let policy = &survey.rules.policy;
        let mut drafts: Vec<_> =
            policy.tools.iter().filter_map(|table| Draft::new(policy, table, level)).collect();
        if drafts.is_empty() {
            return Ok(Boxes::default());
        }
        let ours = survey.rules.view.withheld.iter().filter(|path| matches!(path.origin, Origin::BuiltIn(_)));
        let holders = policy.sources.iter().filter(|source| read.held_by(&source.bytes).is_some());
        for path in ours.map(|path| &path.value).chain(holders.map(|source| &source.path)) {
            drafts.iter_mut().for_each(|draft| withhold(&mut draft.rest, path));
        }
        for draft in drafts.iter().filter(|draft| survey.review && draft.writes().next().is_some()) {
            survey.warnings.push(format!("--review does not hold what [tools.{}] writes", draft.table));
        }
        let faults = code::secure(survey, caller, &mut drafts)?;
        let decided = |(draft, fault): (&Draft, Option<_>)| {
            Ok((draft.table.clone(), fault.map(str::to_owned).map_or(Ok(draft.order()?), Err)))
        };
        Ok(Boxes {
            orders: drafts.iter().zip(faults).map(decided).collect::<Result<_>>()?,
            ..Boxes::default()
        })
    }

    /// For a child, whose servers run the code that its parent settled on before any program ran.
    pub fn inherit(policy: &Policy, parents: &BTreeMap<String, Decided>, level: Observe) -> Boxes {
        let decided = |Draft { table, mut rest, .. }| {
            let theirs =
                parents.get(&table).cloned().unwrap_or_else(|| Err("its parent has no such server".into()));
            let order = theirs.map(|Order { policy, cwd, search_path, shielded, checked, .. }| {
                (rest.policy.agent.command, rest.policy.agent.env) = (policy.agent.command, policy.agent.env);
                rest.policy.capabilities.fs_hide.extend(policy.capabilities.fs_hide);
                Order { cwd, search_path, shielded, checked, ..rest }
            });
            (table, order)
        };
        let drafts = policy.tools.iter().filter_map(|table| Draft::new(policy, table, level));
        Boxes { orders: drafts.map(decided).collect(), ..Boxes::default() }
    }

    pub fn decided(&self, table: &str) -> Option<Decided> {
        self.orders.get(table).cloned()
    }

    /// `own` is this run's order. Its tools spend the budgets that it does.
    pub fn of_run(mut self, id: &str, trace: Option<PathBuf>, own: Option<&Order>) -> Arc<Boxes> {
        for order in self.orders.values_mut().flatten() {
            let checked = own.zip(order.tool.as_ref()).and_then(|(own, table)| own.checked_tools.get(table));
            order.checked = checked.cloned().or(order.checked.take());
            order.parent = Some(id.to_owned());
            order.pools = own.map(|own| own.pools.clone()).unwrap_or_default();
            trace.iter().filter_map(|trace| trace.canonicalize().ok()).for_each(|file| withhold(order, file));
        }
        Arc::new(self)
    }

    /// Waits for the boxes to end, and passes on what they and the endpoint had to say.
    pub fn finish(&self, quiet: bool) {
        let started = std::mem::take(&mut *lock(&self.started));
        Child::end_all(started.iter().map(|started| &*started.child));
        let mut said = Vec::new();
        for Started { table, words, .. } in started {
            let text = lock(&words).replace("stockade: ", &format!("stockade: [tools.{table}]: "));
            if !quiet && !said.contains(&text) {
                output::say(&text);
                said.push(text);
            }
        }
        lock(&self.notes).iter().filter(|_| !quiet).for_each(|note| output::note(note));
    }
}

impl ToolBoxes for Boxes {
    fn start(&self, table: &str) -> io::Result<ToolBox> {
        let order = self
            .orders
            .get(table)
            .ok_or(io::ErrorKind::NotFound)?
            .as_ref()
            .map_err(|why| io::Error::other(why.as_str()))?;
        let mut started = lock(&self.started);
        if started.iter().filter(|started| started.table == table).count() >= MAX_STARTS {
            return Err(io::Error::other(format!("it has ended {MAX_STARTS} times in this run")));
        }
        let ((input, stdin), (stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let streams = Streams { input: input.into(), output: output.into(), errors: errors.into() };
        let words = Arc::<Mutex<String>>::default();
        let heard = Arc::clone(&words);
        let child = Arc::new(Child::start(order.clone(), streams, move |report| {
            if let Report::Words(text) = report {
                lock(&heard).push_str(&text);
            }
        })?);
        started.push(Started { table: table.to_owned(), child: Arc::clone(&child), words });
        let life = Box::new(Life(child));
        Ok(ToolBox { stdin: stdin.into(), stdout: stdout.into(), stderr: stderr.into(), life })
    }

    fn tell(&self, words: String) {
        let mut notes = lock(&self.notes);
        if notes.len() < MAX_NOTES && !notes.contains(&words) {
            notes.push(words);
        }
    }
}
