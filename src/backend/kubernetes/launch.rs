//! Makes the Job, sends its pod all that it needs, and removes it again.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::{Value, json};
use stockade_policy::{KeySource, Policy};
use stockade_sandbox::EndSignals;

use super::baggage::Baggage;
use super::follow::Mode;
use super::kubectl::{Kubectl, last_words, text};
use super::line::{Line, lock};
use super::objects::{self, AGENT, RECEIVER, RETURN_SEC, RUN_LABEL, START_SEC};
use super::pod;
use super::wire::{self, KEPT, Ticket, Up};
use crate::error::{Error, Result};
use crate::output;
use crate::run::ERROR;
use crate::run::sources::handed_as;

/// How often the events of a Job that has no pod are read.
const LOOK: Duration = Duration::from_secs(3);
/// After a second Ctrl-C the record has this long to be closed.
const LAST_WORDS: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Pod {
    pub kubectl: Kubectl,
    pub run: String,
    pub name: String,
}

#[derive(PartialEq)]
enum Stage {
    Nothing,
    JobMade,
    Started,
}

/// A run until its pod has started. Whatever ends it by then leaves nothing behind.
#[derive(Clone)]
pub struct Launch {
    state: Arc<Mutex<(Stage, Pod)>>,
    folder: PathBuf,
    quiet: bool,
}

impl Pod {
    /// The Job owns all else.
    pub fn remove(&self) {
        let name = objects::name(&self.run);
        if let Err(cause) =
            self.kubectl.ask(&["delete", "job", &name, "--wait=false", "--ignore-not-found"], b"")
        {
            output::note(&format!(
                "warning: cannot remove the Job {name}, which will end by itself: {cause}"
            ));
        }
    }

    /// `seconds` count from the Job's start.
    fn set_deadline(&self, seconds: Option<u64>) -> Result<()> {
        let patch = json!({"spec": {"activeDeadlineSeconds": seconds}}).to_string();
        let words = ["patch", "job", &objects::name(&self.run), "--type=merge", "--patch", &patch];
        let patched = self.kubectl.ask(&words, b"");
        patched.map(drop).map_err(|cause| Error::new(format!("cannot set the Job's deadline: {cause}")))
    }
}

impl Launch {
    pub fn new(kubectl: Kubectl, run: &str, folder: &Path, quiet: bool) -> Launch {
        let pod = Pod { kubectl, run: run.to_owned(), name: String::new() };
        Launch { state: Arc::new(Mutex::new((Stage::Nothing, pod))), folder: folder.to_owned(), quiet }
    }

    /// For a pod that an earlier process started.
    pub fn done(pod: Pod) -> Launch {
        Launch { state: Arc::new(Mutex::new((Stage::Started, pod))), folder: PathBuf::new(), quiet: true }
    }

    /// The first signal goes to the program, and the second gives the pod up. Only SIGTERM reaches a detached run.
    pub fn obey_signals(&self, line: &Line, mode: Mode) -> Result<()> {
        let signals = EndSignals::take()?;
        let (launch, line) = (self.clone(), line.clone());
        thread::Builder::new().name("signals".into()).spawn(move || {
            let mut signal = next_signal(&signals);
            let state = lock(&launch.state);
            if state.0 != Stage::Started {
                launch.remove(&state);
                std::process::exit(128 + signal.as_raw());
            }
            let pod = state.1.clone();
            drop(state);
            if mode == Mode::Attached || signal == Signal::TERM {
                line.send(&Up::Signal(signal.as_raw()));
                signal = next_signal(&signals);
            }
            line.leave(signal);
            thread::sleep(LAST_WORDS);
            if mode != Mode::Collect {
                pod.remove();
            }
            std::process::exit(128 + signal.as_raw());
        })?;
        Ok(())
    }

    /// Until the pod has started, a fleet's hub can only say that the fleet is over. So does its death.
    pub fn obey_hub(&self, link: File) -> Result<()> {
        let launch = self.clone();
        thread::Builder::new().name("hub".into()).spawn(move || {
            let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&link, PollFlags::IN)], None));
            let state = lock(&launch.state);
            if state.0 != Stage::Started {
                launch.remove(&state);
                std::process::exit(ERROR.into());
            }
        })?;
        Ok(set_parent_process_death_signal(None)?)
    }

    pub fn abandon(&self) {
        self.remove(&lock(&self.state));
    }

    fn remove(&self, (stage, pod): &(Stage, Pod)) {
        if *stage != Stage::Nothing {
            pod.remove();
        }
        // A folder with no record is no run, so whatever stays is harmless.
        let _ = stockade_held::discard(&self.folder);
        let _ = stockade_host::remove_tree(&self.folder);
    }

    pub fn start(
        &self,
        policy: &Policy,
        baggage: &Baggage,
        keys: &[(KeySource, String)],
        ticket: &Ticket,
    ) -> Result<Pod> {
        let refused = |what: &str, cause| Error::new(format!("the cluster refused {what}: {cause}"));
        let (mut pod, job) = {
            let mut state = lock(&self.state);
            let pod = &mut state.1;
            let job = objects::job(&pod.run, policy, baggage, !keys.is_empty())?.to_string();
            let job = pod.kubectl.ask(&["create", "--filename=-", "--output=json"], job.as_bytes());
            let job: Value = serde_json::from_str(&job.map_err(|cause| refused("the Job", cause))?)?;
            pod.kubectl.cluster.namespace = Some(text(&job, "/metadata/namespace").to_owned());
            state.0 = Stage::JobMade;
            (state.1.clone(), job)
        };
        let (began, uid) = (Instant::now(), text(&job, "/metadata/uid"));
        let keys = keys.iter().map(|(source, value)| (handed_as(source), value.as_str())).collect();
        let owned = objects::list(objects::owned(&pod.run, Some(uid), policy, keys)).to_string();
        let made = pod.kubectl.ask(&["create", "--filename=-"], owned.as_bytes());
        made.map_err(|cause| refused("the NetworkPolicy or the Secret", cause))?;

        let wall = policy.limits.max_wall_sec;
        let (starting, started) = mpsc::channel::<()>();
        let renewed = pod.clone();
        let lease = thread::Builder::new().name("lease".into()).spawn(move || {
            while started.recv_timeout(Duration::from_secs(START_SEC / 3)) == Err(RecvTimeoutError::Timeout) {
                // There are two more tries before it runs out.
                let _ = renewed.set_deadline(Some(began.elapsed().as_secs() + START_SEC + wall.unwrap_or(0)));
            }
        })?;
        let mut watch = Watch { pod: pod.clone(), uid, quiet: self.quiet, said: String::new(), stream: None };
        pod.name = watch.until("/status/initContainerStatuses", RECEIVER)?;
        send(&pod, baggage, ticket)?;
        watch.until("/status/containerStatuses", AGENT)?;
        drop((watch, starting));
        let _ = lease.join();
        let after = if ticket.detached { KEPT.as_secs() } else { 0 } + RETURN_SEC;
        pod.set_deadline(wall.map(|wall| began.elapsed().as_secs() + wall + after))?;
        *lock(&self.state) = (Stage::Started, pod.clone());
        Ok(pod)
    }
}

pub fn next_signal(signals: &EndSignals) -> Signal {
    loop {
        match signals.pending() {
            Some(signal) => return signal,
            None => thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// Sends this binary, and then to it the ticket and the files.
fn send(pod: &Pod, baggage: &Baggage, ticket: &Ticket) -> Result<()> {
    let mut program = File::open("/proc/self/exe")?;
    let size = program.metadata()?.len().to_string();
    let words =
        ["exec", "--stdin", &pod.name, "--container", RECEIVER, "--", "sh", "-c", pod::RECEIVE, "sh", &size];
    let mut child = pod.kubectl.spawn(&words)?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (to, mut from) = pipes.ok_or_else(|| Error::new("kubectl has no pipes"))?;
    let mut to = BufWriter::with_capacity(wire::CHUNK, to);
    let sent = (|| -> Result<()> {
        io::copy(&mut program, &mut to)?;
        to.flush()?;
        // The image's `head` may read ahead, so the rest waits until our own program asks for it.
        from.read_exact(&mut [0])?;
        to.write_all(&wire::encode(ticket))?;
        baggage.luggage.pack(&mut to)?;
        Ok(from.read_exact(&mut [0])?)
    })();
    drop(to);
    let output = child.wait_with_output()?;
    // Once it has confirmed, the container ends, and may take the command with it.
    sent.map_err(|cause| {
        Error::new(format!("cannot send the run to its pod: {cause}\n  {}", last_words(&output.stderr)))
            .hint("the image needs sh, head, chmod and sleep, and the node room for the granted files")
    })
}

/// The pod of a Job, as it changes.
struct Watch<'a> {
    pod: Pod,
    uid: &'a str,
    quiet: bool,
    said: String,
    stream: Option<(std::process::Child, Receiver<Value>)>,
}

impl Watch<'_> {
    /// Waits until a container runs, and gives the pod's name. Scheduling may take as long as it likes.
    fn until(&mut self, statuses: &str, container: &str) -> Result<String> {
        let mut has_pod = container != RECEIVER;
        loop {
            let event = match self.stream()?.recv_timeout(LOOK) {
                Ok(event) => event,
                Err(RecvTimeoutError::Timeout) if has_pod => continue,
                Err(cause) => {
                    if cause == RecvTimeoutError::Disconnected {
                        self.close();
                        thread::sleep(LOOK);
                    }
                    self.look_at_job()?;
                    continue;
                }
            };
            has_pod = true;
            let pod = event.get("object").unwrap_or(&Value::Null);
            if text(&event, "/type") == "DELETED" || !text(pod, "/metadata/deletionTimestamp").is_empty() {
                return Err(Error::new("the pod was deleted before the run began"));
            } else if let Some(fault) = fault_of(pod) {
                return Err(fault);
            }
            let is_it = |status: &&Value| text(status, "/name") == container;
            if items(pod, statuses)
                .find(is_it)
                .is_some_and(|status| status.pointer("/state/running").is_some())
            {
                return Ok(text(pod, "/metadata/name").to_owned());
            }
            let unscheduled =
                items(pod, "/status/conditions").find(|it| text(it, "/reason") == "Unschedulable");
            unscheduled.into_iter().for_each(|condition| self.waits(text(condition, "/message")));
        }
    }

    fn stream(&mut self) -> Result<&Receiver<Value>> {
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let selector = format!("--selector={RUN_LABEL}={}", self.pod.run);
                let words = ["get", "pods", &selector, "--watch", "--output-watch-events", "--output=json"];
                let mut child = self.pod.kubectl.spawn(&words)?;
                let from = child.stdout.take().ok_or_else(|| Error::new("kubectl has no pipes"))?;
                let (sender, events) = mpsc::channel();
                thread::Builder::new().name("watch".into()).spawn(move || {
                    let events = serde_json::Deserializer::from_reader(BufReader::new(from)).into_iter();
                    events.map_while(|event| event.ok()).try_for_each(|event| sender.send(event))
                })?;
                (child, events)
            }
        };
        Ok(&self.stream.insert(stream).1)
    }

    /// Admission's refusal of a pod is only an event of its Job.
    fn look_at_job(&mut self) -> Result<()> {
        let kubectl = &self.pod.kubectl;
        kubectl.get(&["pods", &format!("--selector={RUN_LABEL}={}", self.pod.run)])?;
        if kubectl.get(&["job", &objects::name(&self.pod.run)])?.is_null() {
            return Err(Error::new("the Job was deleted before the run began"));
        }
        let selector = format!("--field-selector=involvedObject.uid={},reason=FailedCreate", self.uid);
        let events = kubectl.get(&["events", &selector])?;
        match items(&events, "/items").last().map(|event| text(event, "/message")) {
            Some(why) if why.contains("exceeded quota") => {
                self.waits(why.split_once("forbidden: ").map_or(why, |it| it.1))
            }
            Some(why) => {
                let error = Error::new(format!("the cluster does not admit the pod: {why}"));
                return Err(error.hint("`stockade export kubernetes` prints what it was asked to run"));
            }
            None => {}
        }
        Ok(())
    }

    fn waits(&mut self, why: &str) {
        if self.said != why && !self.quiet {
            output::note(&format!("run {} waits for room on the cluster: {why}", self.pod.run));
            why.clone_into(&mut self.said);
        }
    }

    fn close(&mut self) {
        if let Some((mut child, _)) = self.stream.take() {
            // It fails only if kubectl has ended already.
            let _ = (child.kill(), child.wait());
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

pub fn items<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// Why a pod will never run.
fn fault_of(pod: &Value) -> Option<Error> {
    let statuses = items(pod, "/status/initContainerStatuses").chain(items(pod, "/status/containerStatuses"));
    for status in statuses {
        let (image, reason) = (text(status, "/image"), text(status, "/state/waiting/reason"));
        let why = text(status, "/state/waiting/message");
        if ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"].contains(&reason) {
            let error = Error::new(format!("the cluster cannot get the image {image}: {reason}: {why}"));
            return Some(
                error.hint("check its name, and the imagePullSecrets of the namespace's default account"),
            );
        } else if reason.ends_with("Error") {
            return Some(Error::new(format!("the pod cannot start: {reason}: {why}")));
        } else if let Some(code) = status.pointer("/state/terminated/exitCode").filter(|code| **code != 0) {
            let (name, why) = (text(status, "/name"), text(status, "/state/terminated/message").trim());
            let error = Error::new(format!("the pod's container `{name}` failed with status {code}: {why}"));
            return Some(
                error.hint("the image needs sh, head, chmod and sleep, for a user that is not root"),
            );
        }
    }
    let why = || {
        Error::new(format!(
            "the pod failed: {} {}",
            text(pod, "/status/reason"),
            text(pod, "/status/message")
        ))
    };
    (text(pod, "/status/phase") == "Failed").then(why)
}
