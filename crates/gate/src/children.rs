//! What a run's record holds of its children. Each has a record of its own for the rest.

use std::borrow::Cow;

use stockade_policy::Observe;
use stockade_record::{Ending, Event, Verdict};

use crate::{Denial, Gate};

impl Gate {
    /// Gives the event's `seq`.
    pub fn child_started(&self, agent: &str, run: &str) -> Option<u64> {
        self.note(Event { child: Some(run.into()), ..Event::new("child", agent) })
    }

    pub fn child_ended(
        &self,
        opened: Option<u64>,
        agent: &str,
        run: &str,
        status: u8,
        ending: Option<Ending>,
    ) {
        let event = Event { child: Some(run.into()), ..Event::new("child", agent) };
        self.note(Event { closes: opened, status: Some(status), ending, ..event });
    }

    /// Repeats a denial of the child `run`. If it `counts`, it does to this run what one of its own would.
    pub fn child_denied(&self, run: &str, denial: &Denial, counts: bool) {
        let event = Event {
            child: Some(run.into()),
            program: denial.programs.first().map(Cow::from),
            verdict: Some(Verdict::Deny),
            reason: Some(denial.reason.as_str().into()),
            fix: denial.fix.as_deref().map(Cow::from),
            ..Event::new(denial.kind.as_str(), denial.target.as_str())
        };
        match counts {
            true => self.record(event, Observe::Off),
            false => self.note(event),
        };
    }
}
