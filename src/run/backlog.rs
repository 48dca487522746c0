//! Reads that a traced box has made, and that wait to be recorded.
//!
//! A verdict on a read only explains, so the box need not wait for it. Every other watched call first
//! clears the backlog: the record keeps its order, and a read is judged before the box can change its file.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;

use stockade_gate::lock;
use stockade_sandbox::{Call, Request, Use};

use super::files::Files;

/// Past this the box waits. Each may hold a descriptor.
const MAX_WAITING: usize = 32;
/// Waking for each read would cost the box more than recording it.
const GATHER_TIME: Duration = Duration::from_micros(50);

pub struct Backlog {
    waiting: Mutex<Vec<Call>>,
    /// Held while reads are recorded, which keeps them in order.
    files: Mutex<Files>,
    /// A box's last reads outlive it, and need its mounts.
    _mounts: OwnedFd,
}

/// The observer's end of a backlog.
pub struct Deferrer {
    pub backlog: Arc<Backlog>,
    recorder: Thread,
}

impl Deferrer {
    pub fn start(files: Files, mounts: OwnedFd) -> std::io::Result<Deferrer> {
        let backlog =
            Arc::new(Backlog { waiting: Mutex::default(), files: Mutex::new(files), _mounts: mounts });
        let weak = Arc::downgrade(&backlog);
        let record = move || {
            while weak.upgrade().map(|backlog| backlog.clear()).is_some() {
                thread::park();
                thread::sleep(GATHER_TIME);
            }
        };
        let recorder = thread::Builder::new().name("reads".into()).spawn(record)?.thread().clone();
        Ok(Deferrer { backlog, recorder })
    }

    /// What is in `/proc` and `/dev` comes and goes with no watched call, so it is judged at once.
    pub fn takes(call: &Call) -> bool {
        matches!(&call.request, Request::Files(uses) if uses.iter().all(|file| {
            file.used == Use::Read && !file.starts_with("/proc") && !file.starts_with("/dev")
        }))
    }

    /// Must come before the call is answered, or the run could end without it.
    pub fn add(&self, call: Call) {
        let mut waiting = lock(&self.backlog.waiting);
        waiting.push(call);
        let full = waiting.len() >= MAX_WAITING;
        drop(waiting);
        if full { self.backlog.clear() } else { self.recorder.unpark() }
    }
}

impl Backlog {
    /// Returns once all that waited is recorded. If the record fails, the supervisor hears of it from the gate.
    pub fn clear(&self) {
        let files = lock(&self.files);
        let calls = std::mem::take(&mut *lock(&self.waiting));
        for call in calls {
            files.record(&call);
        }
    }
}
