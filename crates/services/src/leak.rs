//! Puts the leak meter in the way of what leaves for places outside `may_receive`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use stockade_gate::{Actor, Gate};
use stockade_leak::{Index, Meter, Opaque, Scan};
use stockade_policy::{Decision, Host, Leak, Subject, Verdict, toml_string};
use tokio::sync::Semaphore;

use crate::Shared;
use crate::asking::{self, decision};

/// Scans at once, each on a thread. Others wait their turn.
const MAX_SCANS: usize = 2;
/// So little is scanned on the services' thread. At worst it unpacks to the scan's reserve of 8 MiB.
const MAX_INLINE_BYTES: usize = 512;

/// The watched files of one run, and how much of them has left.
#[derive(Clone)]
pub struct Watch {
    meter: Meter,
    limit: u64,
    turns: Arc<Semaphore>,
}

/// One outgoing stream, on its way past the meter.
pub(crate) struct Tap {
    shared: Arc<Shared>,
    subject: Subject,
    /// `None` while a thread has it, and for good if that thread is abandoned.
    scan: Option<Scan>,
}

impl Watch {
    /// Reads the watched files, so it must come before the box starts.
    pub fn new(leak: &Leak) -> io::Result<Watch> {
        let roots: Vec<PathBuf> = leak.watch.iter().map(|path| path.value.clone()).collect();
        Ok(Watch::of(Index::build(&roots)?, leak))
    }

    /// With fingerprints that were taken earlier.
    pub fn of(index: Index, leak: &Leak) -> Watch {
        let limit = leak.limit(index.bytes());
        Watch { meter: Meter::new(index), limit, turns: Arc::new(Semaphore::new(MAX_SCANS)) }
    }

    pub fn index(&self) -> &Index {
        self.meter.index()
    }

    /// How many watched bytes may leave.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Counts what `scan` has found if that fits the limit. If not, it is never counted: counted bytes may
    /// leave again, and an approval covers one step.
    fn weigh(
        &self,
        gate: &Gate,
        subject: &Subject,
        scan: &mut Scan,
        fed: Result<(), Opaque>,
    ) -> Option<Decision> {
        if let Err(opaque) = fed {
            return Some(unreadable(subject, &opaque.to_string()));
        }
        let why = scan
            .commit_if(|more, _| if more == 0 { Ok(()) } else { gate.may_leak(more, self.limit) })
            .err()?;
        let reason = format!("it holds about {} bytes of the watched files, {why}", scan.pending());
        scan.forget();
        let fix = format!("raise the limit in [leak], or {}", exemption(subject));
        Some(decision(Verdict::Ask, reason, Some(fix)))
    }
}

/// Whether what goes to `subject` is metered.
pub(crate) fn covers(shared: &Shared, subject: &Subject) -> bool {
    shared.leak.is_some() && !shared.gate.rules().may_receive(subject)
}

/// The denial of what the meter cannot read.
pub(crate) fn unreadable(subject: &Subject, why: &str) -> Decision {
    let reason = format!("the leak meter cannot inspect it: {why}");
    decision(Verdict::Deny, reason, Some(exemption(subject)))
}

pub(crate) fn exemption(subject: &Subject) -> String {
    let entry = match subject {
        Subject::Http { url, .. } => format!("host:{}", url.site.entry()),
        _ => subject.to_string(),
    };
    format!("add {} to may_receive, under [flow], if the watched files may go there", toml_string(&entry))
}

/// The meter's objection to a host's name, which leaves in its lookup.
pub(crate) fn weigh_name(shared: &Shared, subject: &Subject, host: &Host) -> Option<Decision> {
    let watch = shared.leak.as_ref().filter(|_| covers(shared, subject))?;
    let (name, mut scan) = (host.to_string(), watch.meter.scan());
    // A label holds only 63 characters, so an encoded piece is cut by dots.
    let fed = scan.feed(format!("{name}\0{}", name.replace('.', "")).as_bytes());
    watch.weigh(&shared.gate, subject, &mut scan, fed)
}

/// Meters one whole message. It may wait for a person, and a refusal is recorded.
pub(crate) async fn clear(
    shared: &Arc<Shared>,
    actor: &Actor,
    subject: &Subject,
    bytes: &[u8],
) -> Result<(), Decision> {
    if !covers(shared, subject) {
        return Ok(());
    }
    let mut tap = Tap::new(shared, subject);
    let Some(objection) = tap.weigh(vec![Bytes::copy_from_slice(bytes)]).await else { return Ok(()) };
    let detail = || asking::shown(&format!("{subject}\n"), bytes);
    asking::wait(shared.gate.hold(actor, subject, objection, detail)).await.map(drop)
}

impl Tap {
    pub(crate) fn new(shared: &Arc<Shared>, subject: &Subject) -> Tap {
        let scan = shared.leak.as_ref().map(|watch| watch.meter.scan());
        Tap { shared: Arc::clone(shared), subject: subject.clone(), scan }
    }

    /// Reads the stream's next parts. `None` if they may leave; else a decision that asks or denies.
    pub(crate) async fn weigh(&mut self, parts: Vec<Bytes>) -> Option<Decision> {
        let watch = self.shared.leak.as_ref()?;
        let is_small = parts.iter().map(Bytes::len).sum::<usize>() <= MAX_INLINE_BYTES;
        let (shared, subject, scan) = (Arc::clone(&self.shared), self.subject.clone(), self.scan.take());
        let job = move || {
            let mut scan = scan?;
            let fed = parts.iter().try_for_each(|part| scan.feed(part));
            let objection = shared.leak.as_ref()?.weigh(&shared.gate, &subject, &mut scan, fed);
            Some((scan, objection))
        };
        let done = if is_small {
            job()
        } else {
            let turn = Arc::clone(&watch.turns).acquire_owned().await;
            let job = move || {
                let _turn = turn;
                job()
            };
            tokio::task::spawn_blocking(job).await.ok().flatten()
        };
        let Some((scan, objection)) = done else {
            return Some(unreadable(&self.subject, "its scan was broken off"));
        };
        self.scan = Some(scan);
        objection
    }
}
