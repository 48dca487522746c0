//! What a run's children use counts against its limits, and they stand still while it does.

use std::collections::BTreeMap;
use std::time::Duration;

use stockade_sandbox::Usage;

use super::{Family, lock};
use crate::run::child::{self, Report};

/// In the family's folder, while its first run is suspended and so guards nothing.
const HELD: &str = "held";

#[derive(Default)]
pub(super) struct Load {
    living: BTreeMap<u64, Usage>,
    /// The processor time of the children that have ended.
    spent: Duration,
}

impl Load {
    pub(super) fn set(&mut self, child: u64, usage: Usage) {
        self.living.insert(child, usage);
    }

    pub(super) fn end(&mut self, child: u64) {
        self.spent += self.living.remove(&child).unwrap_or_default().cpu;
    }
}

impl Family {
    /// Gives the usage of this box and all below it, and tells its parent. `measure` is given the memory that
    /// is left for this box, as it may overstate less than that.
    pub fn usage(&self, memory_limit: u64, mut measure: impl FnMut(u64) -> Usage) -> Usage {
        let state = lock(&self.state);
        let spent = Usage { cpu: state.load.spent, ..Usage::default() };
        let below = state.load.living.values().fold(spent, |sum, &one| sum + one);
        drop(state);
        if self.root.is_none() {
            return measure(memory_limit.saturating_sub(below.memory_bytes)) + below;
        }
        // A parent could not tell an estimate that is too high, so it is given none.
        let usage = measure(0) + below;
        child::report(|| Report::Usage(usage));
        usage
    }

    /// For the first run, as it is suspended and resumed. `notice` is how long the others take to see it.
    pub fn hold(&self, held: bool, notice: Duration) {
        if self.root.is_none() && lock(&self.state).pool.is_some() {
            let file = self.root().join(HELD);
            let _ = if held { std::fs::write(file, "") } else { std::fs::remove_file(file) };
            std::thread::sleep(if held { notice } else { Duration::ZERO });
        }
    }

    pub fn is_held(&self) -> bool {
        self.root.as_ref().is_some_and(|root| root.join(HELD).exists())
    }
}
