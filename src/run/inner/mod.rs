//! Serves `stockade run` inside the box. The hostile program wrote each request, so none is acted on with our
//! rights: the child's rules are cut from the parent's, and its mounts from the parent's own tree.

mod grant;
#[cfg(test)]
mod tests;
mod view;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use stockade_gate::{Actor, Gate};
use stockade_host::Survey;
use stockade_policy::{Caller, Found, Policy, Rules, Subject};
use stockade_sandbox::Signals;

use self::grant::Excess;
use super::ERROR;
use super::child::{Child, Order, Streams};
use super::environment::Environment;
use super::family::{Family, Kind};
use super::tools::lock;
use crate::error::{Error, Result};
use crate::inner::wire::{self, MAX_REQUEST_BYTES, Reply, Request};

const INNER_RUN: Kind =
    Kind { name: "inner run", most_at_once: 32, most_in_all: 10_000, fails_parent: false };
/// Between two requests.
const GAP: Duration = Duration::from_millis(5);
/// Each takes a thread, whether or not it ever sends a request.
const MAX_CLIENTS: usize = 64;
const MAX_TOLD: usize = 16;

/// What takes the place of a survey in the child's supervisor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Surveyed {
    /// Without their policy, which is the order's.
    rules: Rules,
    cwd: OsString,
    program: OsString,
    env: Environment,
}

impl Surveyed {
    pub fn survey(&self, policy: Policy, caller: &Caller) -> Survey {
        let Surveyed { rules, cwd, program, env } = self.clone();
        Survey::of_child(Rules { policy, ..rules }, cwd.into(), program.into(), env, caller)
    }
}

pub struct Runs {
    gate: Arc<Gate>,
    family: Arc<Family>,
    /// What the survey gave the parent.
    env: Environment,
    last_start: Mutex<Option<Instant>>,
}

impl Runs {
    pub fn new(gate: Arc<Gate>, family: Arc<Family>, env: Environment) -> Arc<Runs> {
        Arc::new(Runs { gate, family, env, last_start: Mutex::default() })
    }

    /// Never waits.
    pub fn serve(self: &Arc<Self>, actor: Actor, client: UnixStream) {
        // The observer holds one, and each client's thread another.
        if Arc::strong_count(self) > MAX_CLIENTS {
            let busy = Error::new(format!("this box has {MAX_CLIENTS} requests at once"))
                .hint("wait for one to end");
            return reply(&client, ERROR, Some(busy.to_string()));
        }
        let runs = Arc::clone(self);
        // Without a thread the client finds its socket closed.
        let _ = std::thread::Builder::new().spawn(move || {
            let mut reader = BufReader::new(&client);
            match runs.start(&actor, &mut reader) {
                Ok(child) => {
                    let signals = reader.bytes().map_while(io::Result::ok);
                    let named = |byte| Signals::PASSED.into_iter().find(|it| it.as_raw() == i32::from(byte));
                    signals.filter_map(named).for_each(|signal| child.signal(signal));
                    child.signal(Signal::TERM);
                }
                Err(error) => reply(&client, ERROR, Some(error.to_string())),
            }
        });
    }

    fn start(&self, actor: &Actor, reader: &mut BufReader<&UnixStream>) -> Result<Arc<Child>> {
        if self.gate.rules().is_bare() {
            return Err(Error::new(
                "`stockade run` inside a box needs the native backend, and this is landlock",
            )
            .hint("start the outer box with --backend native"));
        }
        let streams = receive_streams(reader.get_ref())?;
        let mut line = Vec::new();
        reader.take(MAX_REQUEST_BYTES as u64).read_until(b'\n', &mut line)?;
        let turn = self.wait_for_turn();
        let request: Request = serde_json::from_slice(&line)
            .map_err(|cause| Error::new(format!("the request is not valid: {:.200}", cause.to_string())))?;
        let parent = self.gate.rules();
        let (mut rules, cwd) =
            grant::grant(parent, &request)?.map_err(|excess| self.refuse(actor, &excess))?;
        // The request's variables go in last, as a manifest's do, so that they steer nothing out here.
        let mut env = self.env.clone();
        let secrets = parent.policy.secrets.iter().map(|secret| &secret.name);
        let passed = parent.policy.agent.pass_env.iter().chain(secrets).map(String::as_str);
        for name in passed.filter(|name| !["HOME", "PATH", "USER"].contains(name)) {
            env.remove(&OsString::from(name));
        }
        env.retain(|name, _| name != "SSH_AUTH_SOCK" || !request.sockets.is_empty());
        let policy = std::mem::take(&mut rules.policy);
        drop(turn);
        let order = Order {
            goal: request.goal.map(|goal| goal.0),
            surveyed: Some(Surveyed { rules, cwd: cwd.into(), program: request.program.0, env }),
            ..Order::new(policy, self.family.cwd())
        };
        let client = reader.get_ref().try_clone()?;
        self.family.start(&INNER_RUN, order, streams, move |outcome| {
            let unsaid = || "the box could not be started; the summary of this run says why".to_owned();
            reply(&client, outcome.status, outcome.words.or(outcome.run.is_none().then(unsaid)));
        })
    }

    /// Requests are judged one at a time, which bounds the memory and the cores that they take.
    fn wait_for_turn(&self) -> MutexGuard<'_, Option<Instant>> {
        let mut last = lock(&self.last_start);
        last.inspect(|last| std::thread::sleep(GAP.saturating_sub(last.elapsed())));
        *last = Some(Instant::now());
        last
    }

    /// Records each excess. The fixes are for the user, and the error for the program.
    fn refuse(&self, actor: &Actor, excess: &[Excess]) -> Error {
        const REASON: &str = "a run inside the box asked for more than the box has";
        let told = excess.iter().take(MAX_TOLD).map(|excess| match excess {
            Excess::Subject(subject) => {
                let fix = self.gate.rules().decide(subject, Found::HostOnly).fix;
                self.gate.refuse(actor, subject, REASON, fix.as_deref(), false);
                subject.to_string()
            }
            Excess::Key(key) => {
                let (itself, fix) =
                    (Subject::Exec(stockade_sandbox::ITSELF.into()), "raise it in the manifest");
                self.gate.refuse(actor, &itself, &format!("{REASON}: {key}"), Some(fix), false);
                key.clone()
            }
        });
        Error::new(format!("this asks for more than this box has: {}", Vec::from_iter(told).join(", ")))
            .hint("ask for less; only whoever started this box can give it more")
    }
}

fn receive_streams(client: &UnixStream) -> Result<Streams> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(client, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut sent = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(fds) = message {
            sent.extend(fds);
        }
    }
    let fit =
        <[OwnedFd; 3]>::try_from(sent).ok().filter(|fds| fds.iter().all(|fd| wire::can_cross(fd.as_fd())));
    let [input, output, errors] =
        fit.ok_or(Error::new("a request takes three streams, all pipes and terminals"))?;
    Ok(Streams { input, output, errors })
}

/// Never waits, since nothing else is ever written, and the words are cut to fit the socket.
fn reply(mut client: &UnixStream, status: u8, words: Option<String>) {
    let words = words.map(|words| format!("{words:.4096}"));
    // The client may have gone.
    let _ = serde_json::to_vec(&Reply { status, words }).map(|reply| client.write_all(&reply));
    let _ = client.shutdown(Shutdown::Both);
}
