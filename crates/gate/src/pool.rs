//! Budgets that several supervisors spend together: a fleet's, or a run's that has children.
//!
//! The figures of such a budget lie in a file, which is locked for the moment that one step takes to count.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_policy::Limits;
use stockade_record::{Ledger, Store, Taken};

use crate::gate::{Gate, lock};

/// Where a shared budget is, and how large. Only steps, tokens, money, upload and leaks count here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    /// As a message names its owner: `the fleet`.
    whose: String,
    file: OsString,
    limits: Limits,
    /// Whose spend by day and month it adds to.
    agent: Option<String>,
    /// How many watched bytes may leave.
    max_leak: Option<u64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) steps: u64,
    sent: u64,
    leaked: u64,
    /// Tokens, then money.
    pub(crate) spent: [u64; 2],
    /// The same for calls in flight, by run.
    pub(crate) held: BTreeMap<String, [u64; 2]>,
}

/// One budget, as this run sees it.
#[derive(Default)]
pub(crate) struct Purse {
    /// `None` for the run's own.
    pub(crate) whose: Option<String>,
    pub(crate) limits: Limits,
    pub(crate) tally: Tally,
    pub(crate) ledger: Option<(String, Ledger)>,
    max_leak: Option<u64>,
    file: Option<File>,
}

/// All the budgets that a run spends: the widest first, so that every run locks them in one order, and its own last.
pub(crate) struct Purses {
    pub(crate) all: Vec<Purse>,
    pub(crate) run: String,
    store: Option<Store>,
    /// How much upload this run has been charged.
    sent: u64,
}

impl Pool {
    /// Makes an unspent one. No box may see `file`.
    pub fn create(file: &Path, whose: &str, limits: Limits) -> io::Result<Pool> {
        Pool::holding(&Tally::default(), file, whose, limits)
    }

    fn holding(tally: &Tally, file: &Path, whose: &str, limits: Limits) -> io::Result<Pool> {
        let made = File::options().write(true).create_new(true).mode(0o600).open(file)?;
        made.write_all_at(&serde_json::to_vec(tally)?, 0)?;
        Ok(Pool { whose: whose.to_owned(), file: file.into(), limits, agent: None, max_leak: None })
    }

    fn open(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(&self.file)
    }
}

impl Tally {
    /// Tokens, then money.
    pub(crate) fn taken(&self) -> [Taken; 2] {
        let held = self.held.values().fold([0; 2], |sum, more| plus(sum, *more));
        let ([tokens, money], [tokens_held, money_held]) = (self.spent, held);
        [Taken { spent: tokens, held: tokens_held }, Taken { spent: money, held: money_held }]
    }
}

pub(crate) fn plus([a, b]: [u64; 2], [c, d]: [u64; 2]) -> [u64; 2] {
    [a.saturating_add(c), b.saturating_add(d)]
}

impl Purses {
    pub(crate) fn new(limits: &Limits, run: &str) -> Purses {
        let own = Purse { limits: limits.clone(), ..Purse::default() };
        Purses { all: vec![own], run: run.to_owned(), store: None, sent: 0 }
    }

    /// Has `count` see and change the figures, while no other run can.
    pub(crate) fn with<T>(&mut self, count: impl FnOnce(&mut [Purse], &str) -> T) -> io::Result<T> {
        let result = self.read().and_then(|lengths| {
            let result = count(&mut self.all, &self.run);
            for (purse, length) in self.all.iter().zip(lengths) {
                let Some(file) = &purse.file else { continue };
                // One write, and no truncation, so that a run which is killed here leaves a whole file.
                let mut text = serde_json::to_vec(&purse.tally)?;
                text.resize(text.len().max(length), b' ');
                file.write_all_at(&text, 0)?;
            }
            Ok(result)
        });
        self.all.iter().filter_map(|purse| purse.file.as_ref()).for_each(|file| drop(file.unlock()));
        result
    }

    /// Gives the length of each file.
    fn read(&mut self) -> io::Result<Vec<usize>> {
        let is_live = |run: &str| run == self.run || self.store.as_ref().is_some_and(|it| it.is_live(run));
        let read = |purse: &mut Purse| {
            let (Some(file), mut text) = (&mut purse.file, Vec::new()) else { return Ok(0) };
            file.lock().and_then(|()| file.rewind())?;
            file.read_to_end(&mut text)?;
            let mut tally: Tally = serde_json::from_slice(&text)?;
            // A run that died in a call has used all that it held.
            let lost = tally.held.extract_if(.., |run, _| !is_live(run));
            tally.spent = lost.fold(tally.spent, |spent, (_, held)| plus(spent, held));
            purse.tally = tally;
            Ok(text.len())
        };
        self.all.iter_mut().map(read).collect()
    }
}

impl Gate {
    /// Has this run spend these budgets too, the widest first. Call it once, before the program starts.
    pub fn spend_from(&self, pools: &[Pool], store: &Store) -> io::Result<()> {
        let purses = &mut lock(&self.spending).purses;
        let open = |pool: &Pool| {
            let ledger = pool.agent.as_ref().map(|name| (name.clone(), store.ledger(name, &purses.run)));
            let (whose, limits, file) = (Some(pool.whose.clone()), pool.limits.clone(), Some(pool.open()?));
            Ok(Purse { whose, limits, tally: Tally::default(), ledger, max_leak: pool.max_leak, file })
        };
        let wider = pools.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        purses.all.splice(..0, wider);
        purses.store = Some(store.clone());
        Ok(())
    }

    /// Moves this run's own budget, with what is spent of it, to a new `file`, for its children to spend too.
    pub fn share_budget(
        &self,
        file: &Path,
        whose: &str,
        max_leak: Option<u64>,
        store: &Store,
    ) -> io::Result<Pool> {
        let purses = &mut lock(&self.spending).purses;
        let own = purses.all.last_mut().ok_or(io::ErrorKind::NotFound)?;
        let pool = Pool::holding(&own.tally, file, whose, own.limits.clone())?;
        own.file = Some(pool.open()?);
        let agent = own.ledger.as_ref().map(|(name, _)| name.clone());
        purses.store = Some(store.clone());
        Ok(Pool { agent, max_leak, ..pool })
    }

    /// Counts `more` watched bytes, if they fit this run's `limit` and each one above it. If not, says why.
    pub fn may_leak(&self, more: u64, limit: u64) -> Result<(), String> {
        let counted = lock(&self.spending).purses.with(|all, _| {
            for Purse { whose, tally, max_leak, .. } in &*all {
                let limit = if whose.is_some() { max_leak.unwrap_or(u64::MAX) } else { limit };
                if more > limit.saturating_sub(tally.leaked) {
                    let of = whose.as_ref().map(|whose| format!(" for {whose}")).unwrap_or_default();
                    return Err(format!(
                        "{} have left already, and the leak meter's limit{of} is {limit}",
                        tally.leaked
                    ));
                }
            }
            // A run above that watches nothing has no allowance to take from.
            let meters = all.iter_mut().filter(|purse| purse.whose.is_none() || purse.max_leak.is_some());
            meters.for_each(|purse| purse.tally.leaked = purse.tally.leaked.saturating_add(more));
            Ok(())
        });
        counted.unwrap_or_else(|cause| Err(format!("they cannot be counted: {cause}")))
    }

    /// Whether the box may have sent `total` bytes by the end of its next write. If not, the run is stopped.
    pub fn may_upload(&self, total: u64) -> Result<(), String> {
        let mut spending = lock(&self.spending);
        let purses = &mut spending.purses;
        let more = total.saturating_sub(purses.sent);
        if more == 0 || purses.all.iter().all(|purse| purse.limits.max_upload_kb.is_none()) {
            return Ok(());
        }
        let counted = purses.with(|all, _| {
            for Purse { whose, limits, tally, .. } in &*all {
                let passed = |kb: &u64| tally.sent.saturating_add(more) > kb.saturating_mul(1024);
                if let Some(limit) = limits.max_upload_kb.filter(passed) {
                    let who = whose.as_deref().unwrap_or("the box");
                    return Err(format!("{who} tried to send out more than {limit} KiB"));
                }
            }
            all.iter_mut().for_each(|purse| purse.tally.sent = purse.tally.sent.saturating_add(more));
            Ok(())
        });
        let counted = counted.unwrap_or_else(|cause| Err(format!("the upload cannot be counted: {cause}")));
        purses.sent = if counted.is_ok() { total } else { purses.sent };
        drop(spending);
        counted.inspect_err(|reason| self.stop("max_upload_kb", reason))
    }
}
