//! The one thread that serves every connection, started at first use.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::lock;
use crate::lookup::MAX_LOOKUPS;

/// Threads for calls that block: every lookup, and a few to connect into the box.
const MAX_BLOCKING_THREADS: usize = MAX_LOOKUPS + 4;
/// The most that [`gather`] delays any connection.
const GATHER_TIME: Duration = Duration::from_micros(500);
/// How long [`stay_awake`] lasts.
const AWAKE_TIME: Duration = Duration::from_micros(300);

thread_local! {
    static AWAKE_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    static GATHER: Cell<bool> = const { Cell::new(false) };
}

/// Makes the thread sleep for a moment when it next runs out of work, rather than wake at the
/// first packet. Waking for each packet of a fast download costs more than moving its bytes.
pub(crate) fn gather() {
    GATHER.set(true);
}

/// Has the thread poll for a moment, rather than sleep. To wake it for the next message of a quick
/// exchange takes as long as to handle that message. Any other thread that wants the core gets it.
pub(crate) fn stay_awake() {
    if AWAKE_UNTIL.replace(Some(Instant::now() + AWAKE_TIME)).is_none() {
        tokio::spawn(async {
            // A download gains more from sleeping.
            while !GATHER.get() && AWAKE_UNTIL.get().is_some_and(|until| Instant::now() < until) {
                thread::yield_now();
                tokio::task::yield_now().await;
            }
            AWAKE_UNTIL.set(None);
        });
    }
}

type LastJob = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Default)]
pub(crate) struct Executor(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Running {
        handle: Handle,
        stop: oneshot::Sender<LastJob>,
        thread: JoinHandle<()>,
    },
    Stopped,
}

impl Executor {
    pub(crate) fn handle(&self) -> io::Result<Handle> {
        let mut state = lock(&self.0);
        if matches!(*state, State::Unused) {
            *state = start()?;
        }
        match &*state {
            State::Running { handle, .. } => Ok(handle.clone()),
            State::Unused | State::Stopped => Err(io::Error::other("the run has ended")),
        }
    }

    /// Runs `last_job` beside the other tasks, then drops them all.
    pub(crate) fn stop(&self, last_job: impl Future<Output = ()> + Send + 'static) {
        let state = std::mem::replace(&mut *lock(&self.0), State::Stopped);
        if let State::Running { stop, thread, .. } = state {
            // Either fails only if the thread has already ended.
            let _ = stop.send(Box::pin(last_job));
            let _ = thread.join();
        }
    }
}

fn start() -> io::Result<State> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .on_thread_park(|| {
            if GATHER.take() {
                thread::sleep(GATHER_TIME);
            }
        })
        .build()?;
    let handle = runtime.handle().clone();
    let (stop, stopped) = oneshot::channel::<LastJob>();
    let thread = thread::Builder::new().name("services".into()).spawn(move || {
        runtime.block_on(async {
            if let Ok(last_job) = stopped.await {
                last_job.await;
            }
        });
        // A lookup that hangs must not hold up the end of the run.
        runtime.shutdown_background();
    })?;
    Ok(State::Running { handle, stop, thread })
}
