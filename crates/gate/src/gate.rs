//! Asks the rules about a step, and records the answer before anyone can act on it.

use std::borrow::Cow;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use stockade_policy::{Decision, Found, Host, Labels, Observe, Place, Rules, Subject, Verdict, shell_line};
use stockade_record::{self as record, Actor, Ending, Error, Event, Fault, Ledger, Start, Writer, path_text};

use crate::approval::Approvals;
use crate::log::Log;
use crate::spending::Spending;
use crate::turns::Turns;
use crate::{Denial, Summary};

/// Shared by everything that watches or serves one box.
pub struct Gate {
    rules: Rules,
    log: Mutex<Log>,
    /// Never held together with `log`.
    pub(crate) spending: Mutex<Spending>,
    /// Ends the box, under `on_denial = "abort"`.
    abort: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// Each of these two is taken before `log`, never after.
    pub(crate) approvals: Mutex<Approvals>,
    pub(crate) labels: Mutex<Labels>,
    pub(crate) desk: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// For the persistent home, and for the family.
    pub(crate) keep_labels: [OnceLock<KeepLabels>; 2],
    pub(crate) shared_labels: [OnceLock<LabelNews>; 2],
}

type LabelNews = Box<dyn Fn() -> Option<Labels> + Send + Sync>;
type KeepLabels = Box<dyn Fn(&Labels) -> io::Result<()> + Send + Sync>;

/// A decided step.
#[derive(Clone, Debug)]
pub struct Step {
    /// The `seq` of its event; 0 if it could not be recorded, and so was denied.
    pub seq: u64,
    pub decision: Decision,
}

impl Step {
    pub fn allowed(&self) -> bool {
        self.decision.verdict == Verdict::Allow
    }
}

impl Gate {
    /// Writes the `start` event.
    pub fn new(rules: Rules, mut writer: Writer, start: Start) -> Result<Gate, Error> {
        let line = shell_line(&start.command);
        writer.append(&mut Event {
            agent: start.agent.map(Cow::from),
            command: start.command,
            cwd: Some(path_text(&start.cwd)),
            manifest: start.manifest.as_deref().map(path_text),
            parent: start.parent.map(Cow::from),
            backend: Some(start.backend.into()),
            layers: start.layers,
            observe: Some(start.observe.into()),
            ..Event::new("start", line)
        })?;
        let spending = Spending::new(&rules.policy.limits, writer.id());
        let (turns, summary) = (Turns::default(), Summary::default());
        let log = Log {
            turns,
            writer,
            summary,
            told: Summary::default(),
            reword: None,
            fault: None,
            finished: false,
            failing: 0,
            stopped: false,
        };
        let gate = Gate {
            labels: Mutex::new(rules.labels_at_start()),
            rules,
            log: Mutex::new(log),
            spending: Mutex::new(spending),
            abort: OnceLock::new(),
            approvals: Mutex::default(),
            desk: OnceLock::new(),
            keep_labels: Default::default(),
            shared_labels: Default::default(),
        };
        gate.note_labels(&Labels::default(), &gate.labels());
        Ok(gate)
    }

    /// Keeps the cost of each model call in the agent's ledger, which the budgets for a day and a month need.
    pub fn keep_spend(&self, ledger: Ledger) {
        if let Some(own) = lock(&self.spending).purses.all.last_mut() {
            own.ledger = Some((self.rules.policy.agent.name.clone().unwrap_or_default(), ledger));
        }
    }

    /// Has each fix put in other words before it is recorded.
    pub fn reword_fixes(&self, reword: impl Fn(&str) -> String + Send + Sync + 'static) {
        self.log().reword = Some(Box::new(reword));
    }

    /// The denials so far, less those that would tell the program which files the host has.
    pub fn denials_told(&self) -> Vec<Denial> {
        self.log().told.denials.clone()
    }

    fn may_be_told(&self, event: &Event) -> bool {
        let shown =
            |place: &Place| matches!(place, Place::System | Place::Read | Place::Write | Place::Guarded);
        match &*event.kind {
            "read" | "socket" => false,
            "write" | "exec" => self
                .rules
                .view
                .covering(Path::new(&*event.target))
                .is_some_and(|(_, entry)| shown(&entry.place)),
            _ => true,
        }
    }

    /// Whether a budget has refused a step.
    pub fn ran_out(&self) -> bool {
        lock(&self.spending).ran_out
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Has `end_box` called at each denial that can fail the run, before anyone learns of that denial.
    pub fn abort_with(&self, end_box: impl Fn() + Send + Sync + 'static) {
        let _ = self.abort.set(Box::new(end_box));
    }

    /// Decides and records. A step that cannot be recorded is denied, and so is one that would ask: see [`Gate::hold`].
    pub fn step(&self, actor: &Actor, subject: &Subject, found: Found) -> Step {
        self.settle(actor, subject, self.rules.decide(subject, found), Observe::Off)
    }

    /// Records a decision on a step that `level` is the lowest to see. If the run sees it only because it
    /// is traced, a denial does not fail the run.
    pub fn settle(&self, actor: &Actor, subject: &Subject, decision: Decision, level: Observe) -> Step {
        self.settle_for(None, actor, subject, decision, level)
    }

    /// As [`Gate::settle`], for a step that the tool call with the id `call` asked for.
    pub fn settle_for(
        &self,
        call: Option<&str>,
        actor: &Actor,
        subject: &Subject,
        decision: Decision,
        level: Observe,
    ) -> Step {
        let about = Event { call: call.map(Cow::from), ..Event::default() };
        self.conclude(about, actor, subject, self.judge(subject, decision), level)
    }

    /// Records the last word on a step, with the `turn`, `call` and `step` of `about`.
    pub(crate) fn conclude(
        &self,
        about: Event,
        actor: &Actor,
        subject: &Subject,
        mut decision: Decision,
        level: Observe,
    ) -> Step {
        if decision.verdict == Verdict::Ask {
            let reason = format!("{}, and this step cannot wait for a person", decision.reason);
            decision = Decision { quiet: self.rules.expects(subject), ..refusal(reason, decision.fix) };
        }
        let Event { turn, call, step, .. } = about;
        match self.record(Event { turn, call, step, ..decided(actor, subject, &decision) }, level) {
            Some(seq) => Step { seq, decision },
            None => Step { seq: 0, decision: unrecorded() },
        }
    }

    /// Records what is no decision.
    pub(crate) fn note(&self, event: Event) -> Option<u64> {
        self.log().record(event)
    }

    pub(crate) fn record(&self, mut event: Event, level: Observe) -> Option<u64> {
        let fails =
            event.verdict == Some(record::Verdict::Deny) && !event.quiet && self.rules.policy.sees(level);
        let mut log = self.log();
        log.failing += u64::from(fails);
        if event.verdict == Some(record::Verdict::Deny) && self.may_be_told(&event) {
            event.bound();
            log.told.add(&event);
        }
        let seq = log.record(event);
        drop(log);
        if fails && let Some(end_box) = self.abort.get() {
            end_box();
        }
        seq
    }

    /// Decides on the address that an allowed name led to. Only a denial is recorded: the step that
    /// allowed the name has its event already.
    pub fn dial(&self, actor: &Actor, host: &Host, port: u16, address: IpAddr) -> Decision {
        let mut decision = self.dial_rules(host, port).decide_address(host, port, address);
        if decision.verdict != Verdict::Allow {
            let subject = Subject::Host { host: host.clone(), port: Some(port) };
            decision.quiet |= self.rules.expects(&subject);
            self.record(decided(actor, &subject, &decision), Observe::Off);
        } else if !self.log().is_open() {
            return unrecorded();
        }
        decision
    }

    /// Records a denial that a guard or a bound made, not the rules.
    pub fn refuse(&self, actor: &Actor, subject: &Subject, reason: &str, fix: Option<&str>, quiet: bool) {
        let event = Event {
            verdict: Some(record::Verdict::Deny),
            quiet: quiet || self.rules.expects(subject),
            reason: Some(reason.into()),
            fix: fix.map(Cow::from),
            ..about(actor, subject)
        };
        self.record(event, Observe::Off);
    }

    /// Records the end of the connection that the step `opened` allowed.
    pub fn closed(
        &self,
        opened: u64,
        actor: &Actor,
        subject: &Subject,
        sent: u64,
        received: u64,
        error: Option<&str>,
    ) {
        self.log().record(Event {
            closes: Some(opened),
            bytes_sent: Some(sent),
            bytes_received: Some(received),
            error: error.map(Cow::from),
            ..about(actor, subject)
        });
    }

    /// Records that the limit `key` was reached. A program can hit one without end, so a repeat is
    /// left out unless it is the one that stops the run.
    pub fn limit(&self, key: &str, reason: &str, stopped: bool) {
        self.log().limit(key, reason, stopped);
    }

    /// Records that the limit `key` ends the run.
    pub fn stop(&self, key: &str, reason: &str) {
        let mut log = self.log();
        log.limit(key, reason, true);
        log.stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.log().stopped
    }

    /// Records a written file that a person should look at.
    pub fn flag(&self, path: &Path, reason: &str) {
        self.log().remark(Event { reason: Some(reason.into()), ..Event::at("flag", path) });
    }

    /// Records how many changes the run holds, and the digest of their list.
    pub fn held(&self, changes: u64, digest: &str) {
        self.log().remark(Event { digest: Some(digest.into()), ..Event::new("held", changes.to_string()) });
    }

    /// Writes the events that wait. A fault lasts: every later step is denied, and the run must end.
    pub fn flush(&self) -> Result<(), Fault> {
        let mut log = self.log();
        if let Err(fault) = log.writer.flush() {
            log.fail(fault);
        }
        log.fault.clone().map_or(Ok(()), Err)
    }

    /// How many denials can fail the run: those that are not quiet, and that the manifest's level sees.
    pub fn denials(&self) -> u64 {
        self.log().failing
    }

    /// The summary so far, which is also there when `finish` fails.
    pub fn summary(&self) -> Summary {
        self.log().summary.clone()
    }

    /// Writes the `exit` event, the record's last. It fails only with `Fault::Io`: a record that grew
    /// too large is one of the summary's limits.
    pub fn finish(&self, status: u8, ending: Ending, message: Option<&str>) -> Result<Summary, Fault> {
        let mut log = self.log();
        let denials = Some(log.summary.denied);
        log.remark(Event {
            reason: message.map(Cow::from),
            status: Some(status),
            ending: Some(ending),
            denials,
            ..Event::new("exit", status.to_string())
        });
        log.finished = true;
        match &log.fault {
            Some(fault @ Fault::Io(_)) => Err(fault.clone()),
            _ => Ok(log.summary.clone()),
        }
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }
}

/// A panic ends the process, so no holder of a lock leaves it half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn about<'a>(actor: &'a Actor, subject: &'a Subject) -> Event<'a> {
    match subject {
        Subject::Read(path) | Subject::Write(path) | Subject::Exec(path) | Subject::Socket(path) => {
            Event::at(subject.kind(), path).by(actor)
        }
        _ => Event::new(subject.kind(), subject.target()).by(actor),
    }
}

pub(crate) fn decided<'a>(actor: &'a Actor, subject: &'a Subject, decision: &'a Decision) -> Event<'a> {
    let mut event = about(actor, subject);
    event.verdict = Some(match decision.verdict {
        Verdict::Allow => record::Verdict::Allow,
        Verdict::Deny => record::Verdict::Deny,
        Verdict::Ask => record::Verdict::Ask,
        Verdict::Absent => record::Verdict::Absent,
    });
    event.quiet = decision.quiet && decision.verdict == Verdict::Deny;
    event.reason = Some(Cow::Borrowed(&*decision.reason));
    event.fix = decision.fix.as_deref().map(Cow::from);
    event
}

/// A denial that the rules do not make.
pub(crate) fn refusal(reason: impl Into<Cow<'static, str>>, fix: Option<String>) -> Decision {
    Decision { verdict: Verdict::Deny, reason: reason.into(), fix, quiet: false, origin: None }
}

pub(crate) fn unrecorded() -> Decision {
    refusal("the run's record takes no more events, and nothing is allowed unrecorded", None)
}
