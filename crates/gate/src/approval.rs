//! Steps that wait for a person. Each gets one answer, which covers that step alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use stockade_policy::{Decision, Host, Observe, Subject, Verdict};
use stockade_record::{Actor, Event, digest};

use crate::gate::{Gate, Step, decided, lock, refusal, unrecorded};

/// A person must be able to see all of what they approve.
pub const MAX_DETAIL: usize = 1 << 20;
const MAX_WAITING: usize = 64;

/// A step that waits.
#[derive(Clone, Debug)]
pub struct Waiting {
    /// The `seq` of its event.
    pub step: u64,
    pub subject: Subject,
    /// The exact action. It is the program's own text.
    pub detail: Arc<str>,
    pub reason: String,
    pub fix: Option<String>,
    pub program: Option<Arc<str>>,
    pub turn: u64,
    pub since: Instant,
    /// It is an undeclared host, which can be granted for longer than this step.
    pub grantable: bool,
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// Who gave it, for the record.
    pub by: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Once,
    ForRun,
    Declined(Option<String>),
    /// With the reason that nobody will answer now.
    Unanswered(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerError {
    NotWaiting,
    NotGrantable,
    Unrecorded,
}

/// A step that may have to wait. Dropping it withdraws the step.
pub struct Pending {
    gate: Arc<Gate>,
    step: u64,
    slot: Arc<Slot>,
}

#[derive(Default)]
struct Slot {
    lasting: bool,
    state: Mutex<(Option<Step>, Option<Waker>)>,
    filled: Condvar,
}

#[derive(Default)]
pub(crate) struct Approvals {
    held: BTreeMap<u64, Held>,
    /// Undeclared hosts that a person let a connection reach, and those granted for the whole run.
    pub(crate) reached: BTreeSet<(Host, u16)>,
    pub(crate) granted: BTreeSet<(Host, u16)>,
}

struct Held {
    waiting: Waiting,
    actor: Actor,
    slot: Arc<Slot>,
}

impl Gate {
    /// Has `changed` called whenever a step starts or stops waiting. Until then, nothing can wait.
    pub fn on_waiting(&self, changed: impl Fn() + Send + Sync + 'static) {
        let _ = self.desk.set(Box::new(changed));
    }

    /// As [`Gate::settle`], but a step that asks waits for its answer. `detail` gives the exact action.
    pub fn hold(
        self: &Arc<Self>,
        actor: &Actor,
        subject: &Subject,
        decision: Decision,
        detail: impl FnOnce() -> String,
    ) -> Pending {
        self.hold_as(false, actor, subject, decision, detail)
    }

    /// As [`Gate::hold`], for a step that only asks for a host. To approve it is to grant the host for the run.
    pub fn hold_grant(
        self: &Arc<Self>,
        actor: &Actor,
        subject: &Subject,
        decision: Decision,
        detail: impl FnOnce() -> String,
    ) -> Pending {
        self.hold_as(true, actor, subject, decision, detail)
    }

    fn hold_as(
        self: &Arc<Self>,
        lasting: bool,
        actor: &Actor,
        subject: &Subject,
        decision: Decision,
        detail: impl FnOnce() -> String,
    ) -> Pending {
        let (mut decision, slot) =
            (self.judge(subject, decision), Arc::new(Slot { lasting, ..Slot::default() }));
        if lasting && decision.verdict == Verdict::Ask && self.undeclared(subject).is_some() {
            // Whoever answers must see what a yes covers.
            decision.reason.to_mut().push_str(" for the rest of the run");
        }
        let held = match decision.verdict {
            Verdict::Ask => self.enqueue(actor, subject, decision, detail(), &slot),
            _ => Err(decision),
        };
        let step = held.unwrap_or_else(|decision| {
            slot.fill(self.conclude(Event::default(), actor, subject, decision, Observe::Off));
            0
        });
        Pending { gate: Arc::clone(self), step, slot }
    }

    fn enqueue(
        &self,
        actor: &Actor,
        subject: &Subject,
        decision: Decision,
        detail: String,
        slot: &Arc<Slot>,
    ) -> Result<u64, Decision> {
        let refuse = |why: &str, fix: &str| Decision {
            quiet: self.rules().expects(subject),
            ..refusal(format!("{}, and {why}", decision.reason), decision.fix.clone().or(Some(fix.into())))
        };
        let Some(desk) = self.desk.get().filter(|_| self.rules().policy.ask_timeout_sec > 0) else {
            return Err(refuse(
                "ask_timeout_sec = 0 leaves no time to ask",
                "raise ask_timeout_sec in [policy]",
            ));
        };
        let mut approvals = lock(&self.approvals);
        if detail.len() > MAX_DETAIL {
            return Err(refuse("it is too large to show to a person", "have the program send under 1 MiB"));
        } else if approvals.held.len() >= MAX_WAITING {
            return Err(refuse(
                &format!("{MAX_WAITING} steps wait already"),
                "answer those: stockade approvals",
            ));
        }
        let event =
            Event { digest: Some(digest(detail.as_bytes()).into()), ..decided(actor, subject, &decision) };
        let step = self.note(event).ok_or_else(unrecorded)?;
        let waiting = Waiting {
            step,
            subject: subject.clone(),
            detail: detail.into(),
            reason: decision.reason.into_owned(),
            fix: decision.fix,
            program: actor.program.clone(),
            turn: self.log().turns.current,
            since: Instant::now(),
            grantable: self.undeclared(subject).is_some(),
        };
        approvals.held.insert(step, Held { waiting, actor: actor.clone(), slot: Arc::clone(slot) });
        drop(approvals);
        desk();
        Ok(step)
    }

    pub fn waiting(&self) -> Vec<Waiting> {
        lock(&self.approvals).held.values().map(|held| held.waiting.clone()).collect()
    }

    /// Records the answer and lets the step go on, or fail. Of two answers, the second finds nothing waiting.
    pub fn answer(&self, step: u64, mut answer: Answer) -> Result<(), AnswerError> {
        let mut approvals = lock(&self.approvals);
        let Held { waiting: asked, slot, .. } = approvals.held.get(&step).ok_or(AnswerError::NotWaiting)?;
        if slot.lasting && asked.grantable && answer.outcome == Outcome::Once {
            answer.outcome = Outcome::ForRun;
        }
        let (subject, host) = (asked.subject.clone(), self.undeclared(&asked.subject));
        if answer.outcome == Outcome::ForRun && host.is_none() {
            return Err(AnswerError::NotGrantable);
        }
        // A grant for the run also answers the other connections that wait for that host.
        let alike = |(other, held): (&u64, &Held)| {
            (*other == step || answer.outcome == Outcome::ForRun && held.waiting.subject == subject)
                .then_some(*other)
        };
        let steps: Vec<_> = approvals.held.iter().filter_map(alike).collect();
        let answered: Vec<_> = steps.iter().filter_map(|step| approvals.held.remove(step)).collect();
        if matches!(answer.outcome, Outcome::Once | Outcome::ForRun) {
            approvals.reached.extend(host.clone());
        }
        approvals.granted.extend(host.filter(|_| answer.outcome == Outcome::ForRun));
        drop(approvals);
        let unrecorded =
            answered.into_iter().map(|held| self.release(held, &answer)).filter(|seq| *seq == 0).count();
        self.desk.get().inspect(|desk| desk());
        if unrecorded == 0 { Ok(()) } else { Err(AnswerError::Unrecorded) }
    }

    /// Gives the `seq` of the step's last event.
    fn release(&self, Held { waiting, actor, slot }: Held, Answer { by, outcome }: &Answer) -> u64 {
        let Waiting { step, subject, reason, fix, turn, .. } = waiting;
        let allow = |reason: String| Decision { verdict: Verdict::Allow, ..refusal(reason, None) };
        let (word, decision) = match outcome {
            Outcome::Once => ("approved", allow(format!("approved by {by}"))),
            Outcome::ForRun => ("granted", allow(format!("granted for this run by {by}"))),
            Outcome::Declined(None) => ("declined", refusal(format!("declined by {by}"), fix)),
            Outcome::Declined(Some(why)) => ("declined", refusal(format!("declined by {by}: {why}"), fix)),
            Outcome::Unanswered(why) => {
                let fix = fix.or(Some("answer sooner, with stockade approvals and stockade approve".into()));
                ("unanswered", refusal(format!("{reason}, and {why}"), fix))
            }
        };
        self.note(Event {
            turn,
            step: Some(step),
            answer: Some(word.into()),
            by: Some(by.into()),
            ..Event::new("approval", subject.to_string())
        });
        // The breaker may have tripped while it waited, and then it closes a connection whoever agreed.
        let judged = self.rules().breaker(&self.labels(), &subject, decision.clone());
        let mut decision = if judged.verdict == Verdict::Deny { judged } else { decision };
        decision.quiet |= self.rules().expects(&subject);
        let about = Event { turn, step: Some(step), ..Event::default() };
        let step = self.conclude(about, &actor, &subject, decision, Observe::Off);
        let seq = step.seq;
        slot.fill(step);
        seq
    }

    /// For the end of the run.
    pub fn give_up_waiting(&self, why: &str) {
        for Waiting { step, .. } in self.waiting() {
            let _ =
                self.answer(step, Answer { by: "nobody".into(), outcome: Outcome::Unanswered(why.into()) });
        }
    }

    pub(crate) fn undeclared(&self, subject: &Subject) -> Option<(Host, u16)> {
        let Subject::Host { host, port: Some(port) } = subject else { return None };
        let rules = &self.rules().policy.capabilities.network;
        (!rules.iter().any(|rule| rule.value.covers(host, *port))).then(|| (host.clone(), *port))
    }
}

impl Slot {
    fn fill(&self, step: Step) {
        let (_, waker) = std::mem::replace(&mut *lock(&self.state), (Some(step), None));
        waker.into_iter().for_each(Waker::wake);
        self.filled.notify_all();
    }
}

impl Pending {
    /// The step, if it need not wait.
    pub fn ready(self) -> Result<Step, Pending> {
        let step = lock(&self.slot.state).0.clone();
        step.ok_or(self)
    }

    /// Blocks this thread until the answer.
    pub fn wait(self) -> Step {
        let mut state = lock(&self.slot.state);
        loop {
            match &state.0 {
                Some(step) => return step.clone(),
                None => state = self.slot.filled.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl Future for Pending {
    type Output = Step;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Step> {
        let mut state = lock(&self.slot.state);
        state.1 = Some(context.waker().clone());
        state.0.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.step != 0 {
            let outcome = Outcome::Unanswered("the program stopped waiting".into());
            let _ = self.gate.answer(self.step, Answer { by: "nobody".into(), outcome });
        }
    }
}

impl fmt::Display for AnswerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            AnswerError::NotWaiting => "that step is not waiting",
            AnswerError::NotGrantable => "only an undeclared host can be granted for longer than one step",
            AnswerError::Unrecorded => "the run's record takes no more events, so the step was refused",
        })
    }
}

impl std::error::Error for AnswerError {}
