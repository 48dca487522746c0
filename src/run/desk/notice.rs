//! Tells the user that a step waits.

use std::io::{self, IsTerminal};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use stockade_gate::Waiting;
use stockade_policy::printable;
use stockade_sandbox::{Notice, Screen};

use super::{Shared, lock};
use crate::output;
use crate::run::child::{self, Report};
use crate::run::family::{self, Family};

/// The least time between two notices. Steps that come sooner share the next.
const GAP: Duration = Duration::from_secs(2);
/// The user is not called for a step that the approver answers within this time.
const APPROVERS_START: Duration = Duration::from_secs(3);
/// How much of the subject a notice holds.
const MAX_SUBJECT: usize = 200;
/// How long the run's end waits for the terminal.
const LAST_WRITE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Notices {
    /// The waiting steps that the user has been told of.
    told: Vec<u64>,
    last: Option<Instant>,
    /// The terminal that has our last notice.
    screen: Option<Screen>,
    /// The parent has our last notice.
    reported: bool,
    children_wait: bool,
    /// A stream may take no output, and the supervisor must not wait for it.
    writer: Option<JoinHandle<()>>,
}

impl Notices {
    pub fn attend(&mut self, shared: &Shared, screen: Option<Screen>) {
        if self.writer.as_ref().is_some_and(|writer| !writer.is_finished()) {
            return;
        }
        let waiting = shared.gate.waiting();
        self.told.retain(|told| waiting.iter().any(|step| step.step == *told));
        let is_due = |step: &&Waiting| {
            let is_persons = shared.gate.rules().policy.approver.is_empty()
                || step.since.elapsed() >= APPROVERS_START
                || lock(&shared.passed_on).contains_key(&step.step);
            is_persons && !self.told.contains(&step.step)
        };
        let due: Vec<_> = waiting.iter().filter(is_due).collect();
        match due.first() {
            Some(first) if self.last.is_none_or(|last| last.elapsed() >= GAP) => {
                let notice = notice(shared, first, waiting.len() - 1);
                self.told.extend(due.iter().map(|step| step.step));
                self.last = Some(Instant::now());
                self.show(notice, screen);
            }
            _ if self.told.is_empty() => self.take_back(),
            _ => {}
        }
    }

    /// Tells of the steps that wait in this run's children.
    pub fn pass_on(&mut self, family: &Family, screen: Option<Screen>) {
        let is_free = self.writer.as_ref().is_none_or(JoinHandle::is_finished);
        let notice;
        (self.children_wait, notice) = family.attend(is_free);
        match notice {
            Some(notice) => self.show(notice, screen),
            None if is_free && self.told.is_empty() => self.take_back(),
            None => {}
        }
    }

    fn show(&mut self, notice: Notice, screen: Option<Screen>) {
        // A child's own terminal is its parent's program's.
        self.reported = !family::ancestors().is_empty();
        self.screen = screen.filter(|_| io::stderr().is_terminal() && !self.reported);
        match self.screen.clone() {
            _ if self.reported => {
                self.write(|| child::report(|| Report::Notice(Some((notice.lines, notice.title)))))
            }
            Some(screen) => self.write(move || screen.tell(Some(notice))),
            None => self.write(move || output::say(&(notice.lines + "\n"))),
        }
    }

    pub fn finish(mut self) {
        self.children_wait = false;
        self.take_back();
        let start = Instant::now();
        while self.writer.as_ref().is_some_and(|writer| !writer.is_finished()) && start.elapsed() < LAST_WRITE
        {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn take_back(&mut self) {
        if self.children_wait {
            return;
        }
        if std::mem::take(&mut self.reported) {
            self.write(|| child::report(|| Report::Notice(None)));
        } else if let Some(screen) = self.screen.take() {
            self.write(move || screen.tell(None));
        }
    }

    fn write(&mut self, write: impl FnOnce() + Send + 'static) {
        self.writer = thread::Builder::new().name("notice".into()).spawn(write).ok();
    }
}

fn notice(shared: &Shared, waiting: &Waiting, others: usize) -> Notice {
    let (run, step, subject) = (&shared.site.id, waiting.step, waiting.subject.to_string());
    let cut = if subject.chars().nth(MAX_SUBJECT).is_some() { "…" } else { "" };
    let subject: String = subject.chars().take(MAX_SUBJECT).collect();
    let mut lines = format!("stockade: step {step} waits for you: {}{cut}\n", printable(&subject));
    if let Some(why) = lock(&shared.passed_on).get(&step) {
        lines += &format!("  {}\n", printable(why));
    }
    let more = if others > 0 { format!(" and {others} more") } else { String::new() };
    lines += &format!(
        "  see it{more} with `stockade approvals {run}`, then `stockade approve {run} {step}` or decline"
    );
    // The program's text stays out of the title.
    Notice { lines, title: format!("stockade: step {step} waits; see `stockade approvals {run}`") }
}
