//! Starts a second supervisor, hears it, and ends it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, pidfd_open, pidfd_send_signal, prlimit,
};

use super::{Order, Outcome, Report};

/// To end its box and close its record: more than the grace that it gives its program.
const PATIENCE: Duration = Duration::from_secs(5);

/// The standard streams of a child's program.
pub struct Streams {
    pub input: OwnedFd,
    pub output: OwnedFd,
    pub errors: OwnedFd,
}

/// A second supervisor. Dropping this does not end it.
pub struct Child {
    pidfd: OwnedFd,
    attendant: Mutex<Option<JoinHandle<()>>>,
}

/// Starts a supervisor that reads its order from standard input. The kernel kills it when the calling thread ends.
pub fn command() -> Command {
    // A box must be opened before any thread exists. This path leads to our own file, even if that was replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stockade").args(["run", "--order"]).current_dir("/");
    stockade_sandbox::unblock_signals_in(&mut command);
    command
}

impl Child {
    /// Waits only for the process to exist. `hear` is called on a thread that lasts as long as the child.
    pub fn start(
        mut order: Order,
        Streams { input, output, errors }: Streams,
        hear: impl FnMut(Report) + Send + 'static,
    ) -> io::Result<Child> {
        order.attended = true;
        let (bytes, (link, theirs)) = (order.encode()?, UnixStream::pair()?);
        let tree = order.tree;
        let (sender, spawned) = mpsc::channel();
        let attendant = thread::Builder::new().name("child".into()).spawn(move || {
            let process =
                command().envs(order.env).stdin(OwnedFd::from(theirs)).stdout(output).stderr(errors).spawn();
            let Ok(mut process) = process.map_err(|cause| sender.send(Err(cause))) else { return };
            forbid_core_dumps(Pid::from_child(&process));
            let pidfd = pidfd_open(Pid::from_child(&process), PidfdFlags::empty()).map_err(io::Error::from);
            let is_held = pidfd.is_ok();
            let _ = sender.send(pidfd);
            if !is_held {
                return drop((process.kill(), process.wait()));
            } else if (&link).write_all(&bytes).and_then(|()| send_input(&link, input, tree)).is_err() {
                let _ = process.kill();
            }
            drop(bytes);
            attend(process, link, hear);
        })?;
        let pidfd = spawned.recv().map_err(io::Error::other)??;
        Ok(Child { pidfd, attendant: Mutex::new(Some(attendant)) })
    }

    /// With `TERM` it ends its program, and closes its record.
    pub fn signal(&self, signal: Signal) {
        // It fails only if the child has ended.
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    /// Whether its last report has been heard.
    pub fn has_ended(&self) -> bool {
        self.attendant
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .is_none_or(JoinHandle::is_finished)
    }

    /// Ends them all, by force if they take too long, and waits until their last reports have been heard.
    pub fn end_all<'a>(children: impl Iterator<Item = &'a Child> + Clone) {
        children.clone().for_each(|child| child.signal(Signal::TERM));
        for patience in [PATIENCE, Duration::from_secs(1)] {
            Child::wait_for(children.clone(), patience);
            children.clone().for_each(|child| child.signal(Signal::KILL));
        }
    }

    /// Waits until their last reports have been heard, or for `patience`.
    pub fn wait_for<'a>(children: impl Iterator<Item = &'a Child> + Clone, patience: Duration) {
        let deadline = Instant::now() + patience;
        while !children.clone().all(Child::has_ended) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// It holds keys, and a program's SIGQUIT may reach it before it passes signals on. A limit of one byte also stops
/// a dump into a pipe.
fn forbid_core_dumps(supervisor: Pid) {
    let one = Some(getrlimit(Resource::Core).maximum.map_or(1, |most| most.min(1)));
    // It fails only if the process has ended.
    let _ = prlimit(Some(supervisor), Resource::Core, Rlimit { current: one, maximum: one });
}

fn attend(mut process: std::process::Child, link: UnixStream, mut hear: impl FnMut(Report)) {
    let mut outcome = Outcome::default();
    for line in BufReader::new(link).lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Report::Ended(told)) => outcome = told,
            Ok(Report::Started(run)) => hear(Report::Started(outcome.run.insert(run).clone())),
            Ok(report) => hear(report),
            // Its death tore the line.
            Err(_) => break,
        }
    }
    let status = process.wait().ok().and_then(|it| it.code().or(it.signal().map(|signal| 128 | signal)));
    hear(Report::Ended(Outcome { status: status.map_or(crate::run::ERROR, |it| it as u8), ..outcome }));
}

fn send_input(link: &UnixStream, input: OwnedFd, tree: Option<Arc<OwnedFd>>) -> io::Result<()> {
    let input = Vec::from_iter([&input].into_iter().chain(tree.as_deref()).map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&input));
    sendmsg(link, &[IoSlice::new(b"\n")], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(super) fn receive_input(link: &File) -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(link, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let input = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sent) => Some((sent.next()?, sent.next())),
        _ => None,
    });
    input.ok_or_else(|| io::Error::other("the parent sent no standard input"))
}
