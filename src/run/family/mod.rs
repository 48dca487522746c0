//! A run and the boxes that it starts within itself. They have one set of labels, spend their parents' budgets,
//! and are counted together. Until the first child starts, none of this touches the disk.

pub mod delegates;
mod heritage;
mod load;
mod seats;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::process::Signal;
use stockade_gate::{Gate, Pool};
use stockade_policy::{Caller, Found, KeySource, MAX_GENERATIONS, Rules, Subject, Verdict};
use stockade_record::Store;
use stockade_sandbox::{MountTree, Notice};
use stockade_services::Watch;

pub use self::heritage::{Heritage, ancestors};
pub use self::seats::Kind;
use super::child::{Child, Order, Outcome, Report, Streams};
use super::tools::{Boxes, lock};
use crate::error::{Error, Result};
use crate::output;

/// In a run's folder, while it has children.
const FOLDER: &str = "family";
/// Of its children's different remarks, which the user hears at the end.
const MAX_WORDS: usize = 64;
/// Beyond what one box takes to end. Each generation closes its record after the one below it.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);

/// What a run hands down to its children.
pub struct Parent {
    pub gate: Arc<Gate>,
    pub store: Store,
    pub id: String,
    pub folder: PathBuf,
    /// The caller's.
    pub cwd: PathBuf,
    pub quiet: bool,
    pub keys: Vec<(KeySource, String)>,
    pub leak: Option<Watch>,
    pub tools: Arc<Boxes>,
    /// The folders whose changes an overlay holds.
    pub overlays: Vec<PathBuf>,
}

pub struct Family {
    own: Parent,
    /// The first generation's folder, if this is a later one.
    root: Option<PathBuf>,
    /// The budgets above this run.
    pools: Vec<Pool>,
    tree: OnceLock<MountTree>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Our own budget, once it is shared.
    pool: Option<Pool>,
    is_over: bool,
    started: u64,
    /// By the order of their starts, as are the next two.
    children: BTreeMap<u64, Arc<Child>>,
    /// Those that have a step waiting, with the notice that the user has not had yet.
    waiting: BTreeMap<u64, Option<Notice>>,
    words: Vec<String>,
    load: load::Load,
    /// What its children wrote that may later run outside.
    written: BTreeSet<PathBuf>,
}

impl Family {
    /// `order` is this run's own, if it has one.
    pub fn new(own: Parent, order: Option<&Order>) -> Result<Arc<Family>> {
        let root = order.and_then(|order| order.heritage.as_ref()).map(|it| PathBuf::from(&it.root));
        root.iter().try_for_each(|root| super::labels::join_family(root, &own.gate))?;
        let pools = order.map(|order| order.pools.clone()).unwrap_or_default();
        Ok(Arc::new(Family { own, root, pools, tree: OnceLock::new(), state: Mutex::default() }))
    }

    /// Every child takes its mounts from this run's box, so that no path gives it more than it gives this one.
    pub fn hand_down(&self, tree: MountTree) {
        let _ = self.tree.set(tree);
    }

    pub fn rules(&self) -> &Rules {
        self.own.gate.rules()
    }

    pub fn cwd(&self) -> &std::path::Path {
        &self.own.cwd
    }

    /// Starts a child, whose policy must be [`stockade_policy::Policy::under`] this run's. `ended` is called when
    /// the child is gone, and this run has its labels and its denials. The program may read an error.
    pub fn start(
        self: &Arc<Self>,
        kind: &'static Kind,
        mut order: Order,
        streams: Streams,
        ended: impl FnOnce(Outcome) + Send + 'static,
    ) -> Result<Arc<Child>> {
        let tree = self.tree.get().ok_or_else(|| Error::new("the run has not begun"))?;
        order.tree = Some(tree.copy()?.into());
        let mut state = lock(&self.state);
        if state.is_over {
            return Err(Error::new("the run is ending"));
        } else if ancestors().len() >= MAX_GENERATIONS {
            return Err(Error::new(format!(
                "a family has at most {MAX_GENERATIONS} generations of children"
            )));
        }
        let pool = match &state.pool {
            Some(pool) => pool.clone(),
            None => state.pool.insert(self.open()?).clone(),
        };
        let seat = seats::take(&self.root(), kind)?;
        order.heritage = Some(self.heritage(&order.policy));
        order.pools = self.pools.iter().cloned().chain([pool]).collect();
        (order.parent, order.quiet) = (Some(self.own.id.clone()), self.own.quiet);
        order.labels = self.own.gate.labels();
        state.started += 1;
        let (family, number) = (Arc::clone(self), state.started);
        let name = order.policy.agent.name.clone().unwrap_or_else(|| kind.name.to_owned());
        let (mut opened, mut last) = (None, Some((ended, seat)));
        let hear = move |report| match report {
            Report::Started(run) => opened = family.own.gate.child_started(&name, &run),
            Report::Words(text) => family.keep(text.replace("stockade: ", &format!("stockade: {name}: "))),
            Report::Notice(Some((lines, title))) => {
                _ = lock(&family.state).waiting.insert(number, Some(Notice { lines, title }));
            }
            Report::Notice(None) => _ = lock(&family.state).waiting.remove(&number),
            Report::Written(paths) => {
                let written = &mut lock(&family.state).written;
                let room = super::files::MAX_RUN_LATER.saturating_sub(written.len());
                written.extend(paths.into_iter().take(room).map(PathBuf::from));
            }
            Report::Usage(usage) => lock(&family.state).load.set(number, usage),
            Report::Ended(outcome) => {
                family.take_over(kind, &name, opened, &outcome);
                let mut state = lock(&family.state);
                _ = (state.children.remove(&number), state.waiting.remove(&number));
                state.load.end(number);
                drop(state);
                if let Some((ended, seat)) = last.take() {
                    drop(seat);
                    ended(outcome);
                }
            }
        };
        let child = Arc::new(Child::start(order, streams, hear)?);
        state.children.insert(number, Arc::clone(&child));
        Ok(child)
    }

    fn root(&self) -> PathBuf {
        self.root.clone().unwrap_or_else(|| self.own.folder.join(FOLDER))
    }

    /// Puts on disk what the children share with this run.
    fn open(&self) -> Result<Pool> {
        let Parent { gate, store, id, folder, leak, .. } = &self.own;
        let folder = folder.join(FOLDER);
        std::fs::create_dir(&folder)?;
        if self.root.is_none() {
            super::labels::join_family(&folder, gate)?;
        }
        if let Some(watch) = leak {
            std::fs::write(folder.join(heritage::INDEX), postcard::to_stdvec(watch.index())?)?;
        }
        Ok(gate.share_budget(
            &folder.join("budget"),
            &format!("run {id}"),
            leak.as_ref().map(Watch::limit),
            store,
        )?)
    }

    fn take_over(&self, kind: &Kind, name: &str, opened: Option<u64>, outcome: &Outcome) {
        let gate = &self.own.gate;
        // Those of a child that was killed are in the family's file.
        gate.labels();
        gate.label(&outcome.labels);
        let Some(run) = &outcome.run else { return };
        if outcome.ending.is_none() && outcome.status == 128 | Signal::KILL.as_raw() as u8 {
            self.keep(format!("stockade: run {run} was killed; `stockade show {run}` has its denials\n"));
        }
        gate.child_ended(opened, name, run, outcome.status, outcome.ending);
        for denial in &outcome.denials {
            let subject = Subject::parse(&format!("{}:{}", denial.kind, denial.target), &Caller::default());
            let is_ours =
                subject.map_or(true, |it| gate.rules().decide(&it, Found::HostOnly).verdict == Verdict::Deny);
            gate.child_denied(run, denial, kind.fails_parent || is_ours);
        }
    }

    fn keep(&self, text: String) {
        let words = &mut lock(&self.state).words;
        if !text.is_empty() && words.len() < MAX_WORDS && !words.contains(&text) {
            words.push(text);
        }
    }

    /// For each tick. Gives whether a child has a step waiting, and with `wanted` a notice that is new.
    pub fn attend(&self, wanted: bool) -> (bool, Option<Notice>) {
        let mut state = lock(&self.state);
        let notice = state.waiting.values_mut().filter(|_| wanted).find_map(Option::take);
        let (waits, has_kin) = (!state.waiting.is_empty(), self.root.is_some() || !state.children.is_empty());
        drop(state);
        if has_kin {
            // This carries labels between the family and a persistent home.
            self.own.gate.labels();
        }
        (waits, notice)
    }

    /// For when this run is told to end. A child's own children get their grace along with it, and not after it.
    pub fn pass_on_the_end(&self) {
        if self.root.is_some() {
            self.dismiss();
        }
    }

    /// Ends every child, and waits for their last reports.
    pub fn end(&self) {
        let children = self.dismiss();
        let children = children.iter().map(|child| &**child);
        Child::wait_for(children.clone(), TIME_TO_REPORT);
        Child::end_all(children);
    }

    /// Tells every child to end, once, and lets no more start.
    fn dismiss(&self) -> Vec<Arc<Child>> {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.is_over, true) {
            state.children.values().for_each(|child| child.signal(Signal::TERM));
        }
        state.children.values().cloned().collect()
    }

    /// For when the children have ended.
    pub fn take_written(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut lock(&self.state).written)
    }

    /// Passes on what the children had to say.
    pub fn finish(&self) {
        self.end();
        let state = lock(&self.state);
        state.words.iter().for_each(|text| output::say(text));
        if state.pool.is_some() {
            let _ = std::fs::remove_dir_all(self.own.folder.join(FOLDER));
        }
    }
}
