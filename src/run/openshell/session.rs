//! One sandbox, from its creation to its deletion. All that comes out of it is the program's own word.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use stockade_gate::{Ending, Gate};
use stockade_policy::shell_word;
use stockade_sandbox::EndSignals;
use stockade_services::Services;

use super::cli::{Call, Cli};
use super::door;
use super::wire::{self, Channel, Environment};
use crate::backend::openshell::{HOST, image, policy_for};
use crate::error::{Error, Result};
use crate::run::{ERROR, End};

pub const TICK: Duration = Duration::from_millis(10);
/// For each step but the program itself. An image may have to be pulled, and a workspace may be large.
const STEP: Duration = Duration::from_secs(900);
/// For the relay to go on with the changes, and for the gateway to delete a sandbox.
pub const LAST_STEP: Duration = Duration::from_secs(25);

pub(super) struct Session<'a> {
    cli: Cli<'a>,
    pub gate: &'a Gate,
    pub signals: EndSignals,
    name: String,
    /// Whether the gateway may have a sandbox of that name.
    created: bool,
}

/// A sandbox whose relay has connected.
pub struct Connected {
    /// The image's.
    pub env: Environment,
    pub exec: Call,
    /// As [`Channel::OWN`].
    pub streams: [TcpStream; 5],
}

impl From<Error> for End {
    fn from(error: Error) -> End {
        End::failed(ERROR, error)
    }
}

pub(super) type Step<T> = std::result::Result<T, End>;

impl<'a> Session<'a> {
    /// From here on, a signal leaves time to clean up. Call this before any thread is started.
    pub fn new(cli: Cli<'a>, gate: &'a Gate, random: &str) -> Result<Session<'a>> {
        // A name has 19 characters at most.
        Ok(Session {
            cli,
            gate,
            signals: EndSignals::take()?,
            name: format!("stockade-{random:.10}"),
            created: false,
        })
    }

    fn folder(&self) -> PathBuf {
        Path::new("/tmp").join(&self.name)
    }

    /// Where the host's files lie in the sandbox.
    pub fn prefix(&self) -> PathBuf {
        wire::prefix(&self.folder())
    }

    /// Waits until `done` gives something, unless a signal comes first.
    pub fn until<T>(&self, what: &str, mut done: impl FnMut() -> Result<Option<T>>) -> Step<T> {
        let start = Instant::now();
        loop {
            if let Some(value) = done()? {
                return Ok(value);
            } else if let Some(signal) = self.signals.pending() {
                return Err(End::new(128 | signal.as_raw() as u8, Ending::Stopped));
            } else if start.elapsed() > STEP {
                return Err(Error::new(format!("{what} took over {} s", STEP.as_secs())).into());
            }
            thread::sleep(TICK);
        }
    }

    /// Does `work`, which blocks on `stream`, and cuts it short at a signal.
    pub fn on<T: Send>(
        &self,
        what: &str,
        stream: &TcpStream,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Step<Result<T>> {
        thread::scope(|scope| {
            let worker = scope.spawn(work);
            let waited = self.until(what, || Ok(worker.is_finished().then_some(())));
            waited.inspect_err(|_| drop(stream.shutdown(Shutdown::Both)))?;
            Ok(worker.join().unwrap_or_else(|_| Err(Error::new(format!("{what} failed")))))
        })
    }

    /// Creates the sandbox, and starts the relay in it. `ports` are those of the host's loopback.
    pub fn connect(
        &mut self,
        run: &Path,
        token: &str,
        ports: &[u16],
        services: Arc<Services>,
    ) -> Step<Connected> {
        let (port, arrivals) = door::open(token, ports, services).map_err(Error::from)?;
        self.create(run, port)?;
        let (folder, door) = (self.folder().display().to_string(), format!("{HOST}:{port}"));
        let hello = Channel::Binary.hello(token);
        let script = format!(
            "export {}={token}; door={door} folder={folder} hello={}\n{}",
            wire::TOKEN_VARIABLE,
            shell_word(&hello),
            include_str!("start.sh")
        );
        let mut exec =
            self.cli.start(&["exec", "-n", &self.name, "--no-tty", "--", "bash", "-s"], &script)?;
        let not_started = |exec: &mut Call| {
            exec.failure("stockade's relay did not start in the sandbox").hint(format!(
                "the image needs bash and this host's processor, and the sandbox must reach this host as {door}"
            ))
        };
        let mut arrived = BTreeMap::new();
        let streams = self.until("starting the relay", || {
            arrived.extend(arrivals.try_iter());
            if let Some(mut stream) = arrived.remove(&Channel::Binary) {
                thread::spawn(move || io::copy(&mut File::open("/proc/self/exe")?, &mut stream));
            }
            match arrived.len() == Channel::OWN.len() {
                true => {
                    Ok(<[_; 5]>::try_from(Vec::from_iter(std::mem::take(&mut arrived).into_values())).ok())
                }
                false => exec.status().map_or(Ok(None), |_| Err(not_started(&mut exec))),
            }
        })?;
        let [control, ..] = &streams;
        let receive = || Ok(wire::receive(&mut BufReader::new(control), wire::MAX_REPORT)?);
        let env = self.on("starting the relay", control, receive)?.map_err(|_| not_started(&mut exec))?;
        Ok(Connected { env, exec, streams })
    }

    fn create(&mut self, run: &Path, port: u16) -> Step<()> {
        let policy = &self.gate.rules().policy;
        let file = run.join("openshell.yaml");
        std::fs::write(&file, policy_for(port)).map_err(Error::from)?;
        let (file, memory) = (file.to_string_lossy(), format!("{}Mi", policy.limits.max_memory_mb));
        let label = format!("stockade-run={}", run.file_name().unwrap_or_default().display());
        #[rustfmt::skip]
        let mut create = self.cli.start(&[
            "create", "--name", &self.name, "--from", image(policy)?, "--policy", &file, "--memory", &memory,
            "--label", &label, "--no-tty", "--no-auto-providers", "--detach", "--", "sleep", "infinity",
        ], "")?;
        self.created = true;
        match self.until("creating the sandbox", || Ok(create.status()))?.success() {
            true => Ok(()),
            false => Err(create
                .failure("OpenShell could not create the sandbox")
                .hint("`openshell status` checks its gateway")
                .into()),
        }
    }

    /// Deletes the sandbox, which ends whatever still runs in it.
    pub fn delete(self) -> Result<()> {
        if !self.created {
            return Ok(());
        }
        let mut delete = self.cli.start(&["delete", &self.name], "")?;
        if delete.wait(LAST_STEP).is_some_and(|status| status.success()) {
            return Ok(());
        }
        let error = delete.failure(&format!("the sandbox {} may be left on the gateway", self.name));
        Err(error.hint(format!("`openshell sandbox delete {}` removes it", self.name)))
    }
}
