//! Keeps account of connections: how many are open, and each one's two events in the record.

use std::fmt::{self, Display};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use stockade_gate::{Actor, Gate, Step};
use stockade_policy::{Decision, Observe, Subject, Verdict};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Connections that a box may have open through us at once.
const MAX_CONNECTIONS: usize = 2048;
/// Once the box is dead, what it sent gets this long to make progress, this many times.
const DRAIN_ROUND: Duration = Duration::from_secs(1);
const DRAIN_ROUNDS: u32 = 10;

pub(crate) struct Connections {
    gate: Arc<Gate>,
    room: Arc<Semaphore>,
    /// Has one receiver for each connection on which the box may still have bytes to send.
    sending: watch::Sender<()>,
    total_sent: Arc<AtomicU64>,
}

/// One of the [`MAX_CONNECTIONS`] places. Dropping it frees the place.
pub(crate) struct Slot {
    _place: OwnedSemaphorePermit,
    sending: Option<watch::Receiver<()>>,
}

/// An allowed connection. Dropping it records its counts, so no way of ending can lose them.
pub(crate) struct Connection {
    gate: Arc<Gate>,
    opened: u64,
    pub(crate) actor: Actor,
    subject: Subject,
    sent: AtomicU64,
    received: AtomicU64,
    total_sent: Arc<AtomicU64>,
    error: OnceLock<String>,
    heard: AtomicBool,
}

/// Why there is no connection.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The gate said no, and has recorded it.
    Denied(Decision),
    Unreachable(String),
}

impl Connections {
    pub(crate) fn new(gate: Arc<Gate>) -> Connections {
        Connections {
            gate,
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            sending: watch::Sender::new(()),
            total_sent: Arc::default(),
        }
    }

    /// Takes a place, or records that there is none.
    pub(crate) fn admit(&self, actor: &Actor, subject: &Subject) -> Option<Slot> {
        let Ok(place) = Arc::clone(&self.room).try_acquire_owned() else {
            let reason = format!("the box already has {MAX_CONNECTIONS} connections open");
            self.gate.refuse(actor, subject, &reason, Some("have the program open fewer at once"), false);
            return None;
        };
        Some(Slot { _place: place, sending: Some(self.sending.subscribe()) })
    }

    /// Records one more dial for a connection of the program's that is allowed, so nobody is asked again.
    pub(crate) fn reopen(&self, actor: &Actor, subject: Subject) -> Result<Connection, Failure> {
        let mut decision = self.gate.decide(&subject);
        if decision.verdict == Verdict::Ask {
            decision =
                crate::asking::decision(Verdict::Allow, "it serves a connection that was approved", None);
        }
        let step = self.gate.settle(actor, &subject, decision, Observe::Off);
        self.opened(actor, subject, step)
    }

    /// The connection that `step` allows, if it does.
    pub(crate) fn opened(&self, actor: &Actor, subject: Subject, step: Step) -> Result<Connection, Failure> {
        if !step.allowed() {
            return Err(Failure::Denied(step.decision));
        }
        Ok(Connection {
            gate: Arc::clone(&self.gate),
            opened: step.seq,
            actor: actor.clone(),
            subject,
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
            total_sent: Arc::clone(&self.total_sent),
            error: OnceLock::new(),
            heard: AtomicBool::new(false),
        })
    }

    /// Ends when all that the box sent has gone out, or has stopped moving.
    pub(crate) fn drained(&self) -> impl Future<Output = ()> + Send + use<> {
        let (sending, total_sent) = (self.sending.clone(), Arc::clone(&self.total_sent));
        async move {
            // The box's last connection may still wait in a listener's queue. Its accept loop
            // needs one turn to start, one to hear of it, and one to take it.
            for _ in 0..3 {
                tokio::task::yield_now().await;
            }
            for _ in 0..DRAIN_ROUNDS {
                let before = total_sent.load(Relaxed);
                let done = tokio::time::timeout(DRAIN_ROUND, sending.closed()).await.is_ok();
                if done || total_sent.load(Relaxed) == before {
                    return;
                }
            }
        }
    }
}

impl Slot {
    /// The box has sent its last byte here, so the end of the run need not wait for this connection.
    pub(crate) fn done_sending(&mut self) {
        self.sending = None;
    }
}

impl Connection {
    /// Ends the run if these bytes would take it past `max_upload_kb`. All connections share one thread, so
    /// the answer holds for a write that follows with no wait in between.
    pub(crate) fn may_send(&self, bytes: usize) -> io::Result<()> {
        let allowed = self.gate.may_upload(self.total_sent.load(Relaxed).saturating_add(bytes as u64));
        allowed.inspect_err(|reason| self.fail(reason)).map_err(io::Error::other)
    }

    /// Asks the breaker, before more of the program's bytes leave. A refusal is recorded.
    pub(crate) fn may_go_on(&self) -> Result<(), Decision> {
        self.gate.may_go_on(&self.actor, &self.subject).inspect_err(|denial| self.fail(&denial.reason))
    }

    /// Tells the gate that the far side's bytes are about to reach the box. After an error they must not.
    pub(crate) fn heard(&self) -> io::Result<()> {
        if !self.heard.load(Relaxed) && !self.gate.heard(&self.subject) {
            return Err(io::Error::other("the run's labels cannot be kept"));
        }
        self.heard.store(true, Relaxed);
        Ok(())
    }

    /// Counts bytes that left the box.
    pub(crate) fn sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Relaxed);
        self.total_sent.fetch_add(bytes as u64, Relaxed);
    }

    /// Counts bytes that came for the box.
    pub(crate) fn received(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Relaxed);
    }

    /// Keeps the first error for the record; later ones are its consequences.
    pub(crate) fn fail(&self, error: &dyn Display) {
        self.error.get_or_init(|| error.to_string());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (sent, received) = (self.sent.load(Relaxed), self.received.load(Relaxed));
        let error = self.error.get().map(String::as_str);
        self.gate.closed(self.opened, &self.actor, &self.subject, sent, received, error);
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Denied(decision) => f.write_str(&decision.reason),
            Failure::Unreachable(cause) => f.write_str(cause),
        }
    }
}
