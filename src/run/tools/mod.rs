//! Stdio tool servers. Each runs in a box of its own, under a second supervisor that this one starts on first use.

mod code;
mod order;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use stockade_host::Survey;
use stockade_policy::{Caller, Observe, Origin};
use stockade_services::{ToolBox, ToolBoxes};

pub use self::code::foresee;
pub use self::order::{Order, receive};
use super::sources::Read;
use crate::error::Result;
use crate::output;

/// Each start leaves a record, and the program can make a server crash without end.
const MAX_STARTS: usize = 16;
const MAX_NOTES: usize = 32;
/// For a second supervisor to end its box and close its record: more than the grace that it gives its program.
const PATIENCE: Duration = Duration::from_secs(5);

/// The boxes of one run's tools.
#[derive(Default)]
pub struct Boxes {
    /// By table. An error is why that server never starts.
    orders: BTreeMap<String, std::result::Result<Order, &'static str>>,
    run_folder: PathBuf,
    started: Mutex<Vec<Started>>,
    notes: Mutex<Vec<String>>,
}

struct Started {
    table: String,
    child: Arc<Mutex<Child>>,
    /// Where it leaves what it has to say to the user.
    words: PathBuf,
}

/// Asks a second supervisor to end, when it is dropped.
struct Life(Arc<Mutex<Child>>);

impl Drop for Life {
    fn drop(&mut self) {
        let mut child = lock(&self.0);
        // Until we have waited for it, its id is nobody else's.
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(&child), Signal::TERM);
        }
    }
}

impl Boxes {
    /// Decides each tool's box now, before the program can touch anything, and shields the tools' code from it.
    pub fn plan(survey: &mut Survey, read: &Read, caller: &Caller, level: Observe) -> Result<Boxes> {
        let policy = &survey.rules.policy;
        let mut orders: Vec<_> =
            policy.tools.iter().filter_map(|table| Order::new(policy, table, level)).collect();
        if orders.is_empty() {
            return Ok(Boxes::default());
        }
        let ours = survey.rules.view.withheld.iter().filter(|path| matches!(path.origin, Origin::BuiltIn(_)));
        let holders = policy.sources.iter().filter(|source| read.held_by(&source.bytes).is_some());
        let hidden = ours.map(|path| &path.value).chain(holders.map(|source| &source.path));
        let hidden: Vec<OsString> = hidden.map(OsString::from).collect();
        orders.iter_mut().for_each(|order| order.withheld.clone_from(&hidden));
        for order in orders.iter().filter(|order| survey.review && !order.fs_write.is_empty()) {
            survey.warnings.push(format!("--review does not hold what [tools.{}] writes", order.table));
        }
        let faults = code::secure(survey, caller, &mut orders)?;
        let decided =
            |(order, fault): (Order, Option<_>)| (order.table.clone(), fault.map_or(Ok(order), Err));
        Ok(Boxes { orders: orders.into_iter().zip(faults).map(decided).collect(), ..Boxes::default() })
    }

    pub fn of_run(mut self, id: &str, folder: &Path, trace: Option<PathBuf>) -> Arc<Boxes> {
        for order in self.orders.values_mut().flatten() {
            order.parent = id.to_owned();
            order
                .withheld
                .extend(trace.as_ref().and_then(|trace| trace.canonicalize().ok()).map(OsString::from));
        }
        Arc::new(Boxes { run_folder: folder.to_owned(), ..self })
    }

    /// Waits for the boxes to end, and passes on what they and the endpoint had to say.
    pub fn finish(&self, quiet: bool) {
        let (started, deadline) = (std::mem::take(&mut *lock(&self.started)), Instant::now() + PATIENCE);
        started.iter().for_each(|started| drop(Life(Arc::clone(&started.child))));
        let mut said = Vec::new();
        for Started { table, child, words } in started {
            let mut child = lock(&child);
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            // These fail only if it has ended, or had nothing to say.
            let _ = (child.kill(), child.wait());
            let text = std::fs::read_to_string(&words).unwrap_or_default();
            let _ = std::fs::remove_file(&words);
            let text = text.replace("stockade: ", &format!("stockade: [tools.{table}]: "));
            if !quiet && !said.contains(&text) {
                output::say(&text);
                said.push(text);
            }
        }
        lock(&self.notes).iter().filter(|_| !quiet).for_each(|note| output::note(note));
    }
}

impl ToolBoxes for Boxes {
    fn start(&self, table: &str) -> io::Result<ToolBox> {
        let order = self
            .orders
            .get(table)
            .ok_or(io::ErrorKind::NotFound)?
            .as_ref()
            .map_err(|why| io::Error::other(*why))?;
        let mut started = lock(&self.started);
        if started.iter().filter(|started| started.table == table).count() >= MAX_STARTS {
            return Err(io::Error::other(format!("it has ended {MAX_STARTS} times in this run")));
        }
        let words = self.run_folder.join(format!("tool-{}.txt", started.len()));
        let mut order = order.clone();
        order.words = words.clone().into();
        let opening = order.encode()?;
        // A box must be opened before any thread exists. This path leads to our own file, even if that was replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("stockade").args(["run", "--tool-box"]).current_dir("/").process_group(0);
        stockade_sandbox::unblock_signals_in(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = spawn_for_life(command)?;
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let child = Arc::new(Mutex::new(child));
        started.push(Started { table: table.to_owned(), child: Arc::clone(&child), words });
        let (Some(stdin), Some(stdout), Some(stderr)) = streams else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        Ok(ToolBox {
            opening,
            stdin: stdin.into(),
            stdout: stdout.into(),
            stderr: stderr.into(),
            life: Box::new(Life(child)),
        })
    }

    fn tell(&self, words: String) {
        let mut notes = lock(&self.notes);
        if notes.len() < MAX_NOTES && !notes.contains(&words) {
            notes.push(words);
        }
    }
}

/// The kernel kills the child when the thread that started it ends, so that thread lasts as long as we do.
fn spawn_for_life(mut command: Command) -> io::Result<Child> {
    let (sender, spawned) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = sender.send(command.spawn());
        loop {
            std::thread::park();
        }
    })?;
    spawned.recv().map_err(io::Error::other)?
}

/// A panic ends the process, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
