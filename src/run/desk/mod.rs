//! The person's side of approvals: time-outs, the socket that takes answers, the approver, and the notice.
//!
//! Until a step first waits, there is no socket, thread or process.

mod approver;
mod control;
mod manifest;
mod notice;
pub mod relay;
pub mod wire;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use stockade_gate::{Answer, Gate, Outcome, Waiting, lock};
use stockade_policy::Caller;
use stockade_sandbox::Screen;

use self::approver::Approvers;
pub use self::approver::check as check_approver;
use self::notice::Notices;
use super::family::Family;

/// A step is refused this long before the run's time ends, or a third of that time if less, so that the
/// program can still say why it failed.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// The most characters in the reason for a refusal.
pub const MAX_REASON: usize = 1000;

/// Which run this is, and whose.
pub struct Site {
    pub id: String,
    pub folder: PathBuf,
    pub caller: Caller,
    pub family: Option<Arc<Family>>,
}

pub struct Desk {
    shared: Arc<Shared>,
    approvers: Approvers,
    notices: Notices,
}

struct Shared {
    gate: Arc<Gate>,
    site: Site,
    /// Where the manifest was before the program could move any link.
    manifest: Option<PathBuf>,
    listening: OnceLock<io::Result<()>>,
    /// When the run's time leaves no more room to wait.
    last_call: OnceLock<Instant>,
    /// Held while a person's answer is carried out and confirmed, which the run's end waits for.
    answering: Mutex<()>,
    /// The steps that the approver has left to the person, and why.
    passed_on: Mutex<BTreeMap<u64, String>>,
}

impl Desk {
    /// From here on a step can wait.
    pub fn new(gate: &Arc<Gate>, site: Site) -> Desk {
        let source = gate.rules().policy.sources.first();
        let shared = Arc::new(Shared {
            gate: Arc::clone(gate),
            site,
            manifest: source.and_then(|source| source.path.canonicalize().ok()),
            listening: OnceLock::new(),
            last_call: OnceLock::new(),
            answering: Mutex::default(),
            passed_on: Mutex::default(),
        });
        let weak = Arc::downgrade(&shared);
        gate.on_waiting(move || {
            if let Some(shared) = weak.upgrade() {
                shared.listening.get_or_init(|| control::listen(&shared));
            }
        });
        Desk { shared, approvers: Approvers::default(), notices: Notices::default() }
    }

    /// Does what is due, and never waits. `deadline` is the end of the run's time.
    pub fn attend(&mut self, deadline: Option<Instant>, screen: Option<Screen>) {
        let shared = &*self.shared;
        shared.site.family.iter().for_each(|family| self.notices.pass_on(family, screen.clone()));
        let policy = &shared.gate.rules().policy;
        if let Some((deadline, seconds)) = deadline.zip(policy.limits.max_wall_sec) {
            shared.last_call.get_or_init(|| deadline - LAST_WORDS.min(Duration::from_secs(seconds) / 3));
        }
        match shared.listening.get() {
            None => return,
            Some(Ok(())) => {}
            Some(Err(cause)) => shared.gate.give_up_waiting(&format!("the run cannot take answers: {cause}")),
        }
        if shared.last_call.get().is_some_and(|last| Instant::now() >= *last) {
            shared.gate.give_up_waiting("nobody answered before the end of the run's time (max_wall_sec)");
        }
        for step in shared.gate.waiting().iter().filter(|step| shared.timeout_left(step).is_zero()) {
            let why = format!("nobody answered within {} s (ask_timeout_sec)", policy.ask_timeout_sec);
            // It fails if somebody has answered just now.
            let _ = shared
                .gate
                .answer(step.step, Answer { by: "nobody".into(), outcome: Outcome::Unanswered(why) });
        }
        self.approvers.attend(shared);
        self.notices.attend(shared, screen);
    }

    /// Ends the children, refuses what still waits, and ends the approvers.
    pub fn close(&mut self) {
        let shared = &*self.shared;
        shared.site.family.iter().for_each(|family| family.end());
        if shared.listening.set(Err(io::Error::other("it has ended"))).is_ok() {
            return;
        }
        let _answering = lock(&shared.answering);
        shared.gate.give_up_waiting("the run ended before anybody answered");
        self.approvers = Approvers::default();
        // A socket that is left behind refuses connections, which says the same.
        let _ = std::fs::remove_file(shared.site.folder.join(wire::SOCKET));
    }

    /// Gives the terminal its title back.
    pub fn clear_notice(self) {
        self.notices.finish();
    }
}

impl Shared {
    fn timeout_left(&self, step: &Waiting) -> Duration {
        Duration::from_secs(self.gate.rules().policy.ask_timeout_sec).saturating_sub(step.since.elapsed())
    }

    fn describe(&self, step: &Waiting) -> wire::Step {
        let run_left = self.last_call.get().map(|last| last.saturating_duration_since(Instant::now()));
        wire::Step {
            run: self.site.id.clone(),
            step: step.step,
            subject: step.subject.to_string(),
            detail: step.detail.to_string(),
            reason: step.reason.clone(),
            fix: step.fix.clone(),
            agent: self.gate.rules().policy.agent.name.clone(),
            program: step.program.as_deref().map(str::to_owned),
            turn: step.turn,
            grantable: step.grantable,
            expires_in_sec: self.timeout_left(step).min(run_left.unwrap_or(Duration::MAX)).as_secs(),
            approver: lock(&self.passed_on).get(&step.step).cloned(),
        }
    }
}

fn declined(reason: &str) -> Outcome {
    let reason: String = reason.trim().chars().take(MAX_REASON).collect();
    Outcome::Declined(Some(reason).filter(|reason| !reason.is_empty()))
}
