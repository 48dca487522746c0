//! The `openshell` command. The program's streams go through the door, so all that it prints is its own.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use stockade_policy::{Caller, Rules};

use crate::error::{Error, Result};
use crate::run::outside::Outside;

pub const MISSING: &str = "`openshell` is not on the PATH, outside this folder and the writable grants";
pub const INSTALL: &str = "install NVIDIA OpenShell, and check its gateway with `openshell status`";
/// How much of the end of its output is kept.
const MAX_WORDS: usize = 2000;

pub struct Cli<'a> {
    outside: Outside<'a>,
}

/// One running command. Dropping it ends it.
pub struct Call {
    child: Child,
    words: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl<'a> Cli<'a> {
    pub fn find(rules: &'a Rules, caller: &'a Caller) -> Result<Cli<'a>> {
        let cli = Cli { outside: Outside::new(rules, caller) };
        cli.command().map(|_| cli)
    }

    fn command(&self) -> Result<Command> {
        self.outside.program("openshell").ok_or_else(|| Error::new(MISSING).hint(INSTALL))
    }

    /// Starts `openshell sandbox ARGS`. `input` must fit a pipe.
    pub fn start(&self, args: &[&str], input: &str) -> Result<Call> {
        let (mut output, writer) = io::pipe()?;
        let mut command = self.command()?;
        // In a group of its own, it does not hear a Ctrl-C that is meant for the program.
        command.arg("sandbox").args(args).env("NO_COLOR", "1").process_group(0);
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        stockade_sandbox::unblock_signals_in(&mut command);
        let mut child =
            command.spawn().map_err(|cause| Error::new(format!("cannot start `openshell`: {cause}")))?;
        // If it has ended already, its status says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let words = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&words);
        let reader = thread::spawn(move || {
            let mut buffer = [0; MAX_WORDS];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(buffer.iter().take(count));
                let extra = kept.len().saturating_sub(MAX_WORDS);
                kept.drain(..extra);
            }
        });
        Ok(Call { child, words, reader })
    }
}

impl Call {
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// `None` if it has not ended in that time.
    pub fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while (self.status().is_none() || !self.reader.is_finished()) && start.elapsed() < patience {
            thread::sleep(Duration::from_millis(5));
        }
        self.status()
    }

    /// `what` went wrong, and this is what the command said.
    pub fn failure(&mut self, what: &str) -> Error {
        self.wait(Duration::from_secs(2));
        let words = self.words.lock().unwrap_or_else(PoisonError::into_inner);
        let words = String::from_utf8_lossy(&words);
        let lines = words.lines().map(str::trim).filter(|line| !line.is_empty());
        Error::new(format!("{what}{}", String::from_iter(lines.map(|line| format!("\n  openshell: {line}")))))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // Until we have waited for it, its id is nobody else's.
        if self.status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
