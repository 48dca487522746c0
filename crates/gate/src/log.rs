//! The record of a live run, with all that must change in step with it.

use stockade_record::{Event, Fault, Writer};

use crate::Summary;
use crate::turns::Turns;

type Reword = Box<dyn Fn(&str) -> String + Send + Sync>;

pub(crate) struct Log {
    pub(crate) turns: Turns,
    pub(crate) writer: Writer,
    pub(crate) summary: Summary,
    /// The denials that the program may be told of.
    pub(crate) told: Summary,
    pub(crate) reword: Option<Reword>,
    pub(crate) fault: Option<Fault>,
    pub(crate) finished: bool,
    /// The denials that can fail the run.
    pub(crate) failing: u64,
    /// A service has met a limit that ends the run.
    pub(crate) stopped: bool,
}

impl Log {
    pub(crate) fn is_open(&self) -> bool {
        self.fault.is_none() && !self.finished
    }

    /// Records what the program did, and returns its `seq`. The summary learns of it even when the
    /// record cannot, so that filling the record hides no denial.
    pub(crate) fn record(&mut self, mut event: Event) -> Option<u64> {
        event.bound();
        let seq = if self.is_open() { self.append(&mut event) } else { None };
        if !self.finished {
            self.summary.add(&event);
        }
        seq
    }

    /// Records our own words on the run. They are few, and still worth trying after a fault.
    pub(crate) fn remark(&mut self, mut event: Event) {
        if !self.finished {
            self.append(&mut event);
            self.summary.add(&event);
        }
    }

    fn append(&mut self, event: &mut Event) -> Option<u64> {
        if let (Some(reword), Some(fix)) = (&self.reword, &mut event.fix) {
            *fix = reword(fix).into();
        }
        if event.turn == 0 {
            event.turn = self.turns.current;
        }
        self.writer.append(event).map_err(|fault| self.fail(fault)).ok()
    }

    pub(crate) fn fail(&mut self, fault: Fault) {
        match fault {
            Fault::Io(_) => self.fault = Some(fault),
            Fault::TooLarge if self.fault.is_none() => {
                self.fault = Some(fault);
                self.limit("max_record_mb", "the run's record is full", true);
            }
            Fault::TooLarge => {}
        }
    }

    pub(crate) fn limit(&mut self, key: &str, reason: &str, stopped: bool) {
        if self.summary.limits.iter().any(|limit| limit.key == key && (limit.stopped || !stopped)) {
            return;
        }
        let flag = match key {
            "max_wall_sec" => ", or pass --timeout SEC",
            "max_memory_mb" => ", or pass --memory-mb N",
            _ => "",
        };
        self.remark(Event {
            reason: Some(reason.into()),
            // Only a key of `[limits]` can be raised.
            fix: key.starts_with("max_").then(|| format!("raise {key} in [limits]{flag}").into()),
            stopped: Some(stopped),
            ..Event::new("limit", key)
        });
    }
}
