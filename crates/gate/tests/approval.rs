//! Steps that wait, under races and in any order.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::Path;
use std::sync::{Arc, Barrier};
use std::thread;

use stockade_gate::{Actor, Answer, AnswerError, Gate, MAX_DETAIL, Outcome, Pending, Start};
use stockade_policy::{Caller, Decision, Found, Labels, Observe, Policy, Rules, Subject, Verdict};
use stockade_record::Store;
use tempfile::TempDir;

/// `asked.test` is declared and in `ask`. Any other host is undeclared, and waits too.
fn gate() -> (TempDir, Arc<Gate>) {
    let manifest = "capabilities.network = ['asked.test']
        policy = { on_denial = 'ask', ask = ['host:asked.test'] }";
    let caller = Caller { cwd: "/project".into(), home: "/home/me".into(), env: Default::default() };
    let policy = Policy::parse(manifest, Path::new("/project/box.toml"), &caller).unwrap();
    let state = tempfile::tempdir().unwrap();
    let writer = Store::new(state.path()).create(u64::MAX).unwrap();
    let gate = Gate::new(Rules { policy, ..Rules::default() }, writer, Start::default()).unwrap();
    gate.on_waiting(|| {});
    (state, Arc::new(gate))
}

fn host(name: &str, port: u16) -> Subject {
    Subject::Host { host: name.parse().unwrap(), port: Some(port) }
}

fn hold(gate: &Arc<Gate>, subject: &Subject) -> Pending {
    gate.hold(&Actor::default(), subject, gate.rules().decide(subject, Found::InBox), String::new)
}

fn answer(gate: &Gate, step: u64, outcome: Outcome) -> Result<(), AnswerError> {
    gate.answer(step, Answer { by: "jo".into(), outcome })
}

fn newest(gate: &Gate) -> u64 {
    gate.waiting().last().unwrap().step
}

/// The steps that asked, and those that were answered, by the record.
fn recorded(state: &TempDir) -> (Vec<u64>, Vec<u64>) {
    let mut reader = Store::new(state.path()).find("last").unwrap().read().unwrap();
    let (mut asked, mut answered) = (Vec::new(), Vec::new());
    while let Some(line) = reader.next_line().unwrap() {
        let entry = line.entry.unwrap();
        asked.extend((entry.event.verdict == Some(stockade_record::Verdict::Ask)).then_some(entry.seq));
        answered.extend(entry.event.step.filter(|_| entry.event.kind == "approval"));
    }
    answered.sort_unstable();
    (asked, answered)
}

#[test]
fn g13_in_any_order_a_step_passes_only_by_its_own_answer_or_a_grant_of_its_host_and_port() {
    let subjects = [host("asked.test", 443), host("a.test", 443), host("a.test", 80), host("b.test", 443)];
    for seed in 0..40 {
        let (mut rng, (state, gate)) = (fastrand::Rng::with_seed(seed), gate());
        let (mut held, mut granted) = (Vec::<(u64, usize, Pending)>::new(), [false; 4]);
        for _ in 0..40 {
            if held.is_empty() || rng.bool() {
                let which = rng.usize(..subjects.len());
                match hold(&gate, &subjects[which]).ready() {
                    Ok(step) => assert!(step.allowed() && granted[which], "seed {seed}"),
                    Err(pending) => held.push((newest(&gate), which, pending)),
                }
                continue;
            }
            let (step, which, pending) = held.remove(rng.usize(..held.len()));
            let outcomes = [Outcome::Once, Outcome::ForRun, Outcome::Declined(None)];
            match outcomes.get(rng.usize(..=outcomes.len())).cloned() {
                Some(Outcome::ForRun) if which == 0 => {
                    assert_eq!(answer(&gate, step, Outcome::ForRun), Err(AnswerError::NotGrantable));
                    drop(pending);
                }
                Some(outcome) => {
                    answer(&gate, step, outcome.clone()).unwrap();
                    assert_eq!(pending.wait().allowed(), outcome != Outcome::Declined(None), "seed {seed}");
                    granted[which] = outcome == Outcome::ForRun;
                }
                None => drop(pending),
            }
            assert_eq!(answer(&gate, step, Outcome::Once), Err(AnswerError::NotWaiting));
            for (.., pending) in held.extract_if(.., |(_, which, _)| granted[*which]) {
                assert!(pending.ready().is_ok_and(|step| step.allowed()), "seed {seed}");
            }
            let waiting = gate.waiting().into_iter().map(|waiting| waiting.step);
            assert!(waiting.eq(held.iter().map(|(step, ..)| *step)), "seed {seed}");
        }
        gate.give_up_waiting("the run ended");
        assert!(held.into_iter().all(|(.., pending)| !pending.wait().allowed()));
        gate.flush().unwrap();
        let (asked, answered) = recorded(&state);
        assert!(!asked.is_empty() && asked == answered, "seed {seed}");
    }
}

#[test]
fn of_answers_that_race_one_counts_and_the_step_follows_it() {
    let (_state, gate) = gate();
    for _ in 0..100 {
        let (pending, step, start) = (hold(&gate, &host("a.test", 443)), newest(&gate), &Barrier::new(3));
        let outcomes = [Outcome::Once, Outcome::Declined(None), Outcome::Unanswered("late".into())];
        let (allowed, counted) = thread::scope(|scope| {
            let gate = &gate;
            let racers = outcomes.map(|outcome| {
                scope.spawn(move || {
                    start.wait();
                    answer(gate, step, outcome).is_ok()
                })
            });
            (pending.wait().allowed(), racers.map(|racer| racer.join().unwrap()))
        });
        assert_eq!(counted.iter().filter(|counted| **counted).count(), 1);
        assert_eq!(allowed, counted[0]);
    }
}

#[test]
fn a_breaker_that_trips_while_a_step_waits_outweighs_the_answer_and_the_grant() {
    let ((_state, gate), subject) = (gate(), host("a.test", 443));
    let pending = hold(&gate, &subject);
    assert!(gate.label(&Labels { private: Some("read:/crm".into()), untrusted: None }));
    answer(&gate, newest(&gate), Outcome::ForRun).unwrap();
    assert!(pending.wait().decision.reason.contains("the breaker has tripped"));
    assert_eq!(gate.decide(&subject).verdict, Verdict::Deny);
}

#[test]
fn a_request_for_a_host_says_how_long_it_lasts_and_lifts_no_guard() {
    let ((_state, gate), subject, actor) = (gate(), host("a.test", 443), Actor::default());
    let rules = gate.rules().decide(&subject, Found::InBox);
    let pending = gate.hold_grant(&actor, &subject, rules.clone(), String::new);
    assert!(gate.waiting()[0].reason.ends_with("for the rest of the run"));
    answer(&gate, newest(&gate), Outcome::Once).unwrap();
    assert!(pending.wait().allowed() && gate.step(&actor, &subject, Found::InBox).allowed());
    let guard = Decision { verdict: Verdict::Deny, reason: "UDP never leaves the box".into(), ..rules };
    assert!(!gate.settle(&actor, &subject, guard, Observe::Off).allowed());
}

#[test]
fn what_waits_is_bounded_in_number_and_size() {
    let ((_state, gate), subject) = (gate(), host("a.test", 443));
    let sized = |size| gate.hold(&Actor::default(), &subject, gate.decide(&subject), || "x".repeat(size));
    let refusal = |pending: Pending| pending.ready().ok().map(|step| step.decision.reason.into_owned());
    assert_eq!(refusal(sized(MAX_DETAIL)), None);
    assert!(refusal(sized(MAX_DETAIL + 1)).unwrap().contains("too large"));
    let mut held: Vec<_> = (0..64).map(|_| sized(1)).collect();
    assert!(refusal(sized(1)).unwrap().contains("64 steps wait already"));
    held.pop();
    assert_eq!(refusal(sized(1)), None);
}
