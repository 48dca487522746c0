//! The socket on which a person answers. It lies in the run's folder, which no box sees.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use stockade_gate::{Answer, AnswerError, Outcome};

use super::manifest::Edit;
use super::wire::{self, Answered, Reply, Request, Scope};
use super::{Shared, declined, lock};
use crate::error::{Error, Result};

pub(super) const MAX_REQUEST: u64 = 64 * 1024;
/// The pause after a failed `accept`, as when descriptors have run out.
pub(super) const RETRY: Duration = Duration::from_millis(100);

pub fn listen(shared: &Arc<Shared>) -> io::Result<()> {
    let listener = wire::at_socket(&shared.site.folder, UnixListener::bind)?;
    let weak = Arc::downgrade(shared);
    let accept = move || {
        for stream in listener.incoming() {
            match (stream, weak.upgrade()) {
                (_, None) => return,
                // A client that gets no word from us says so itself.
                (Ok(stream), Some(shared)) => {
                    drop(thread::Builder::new().spawn(move || serve(&shared, &stream)))
                }
                (Err(_), _) => thread::sleep(RETRY),
            }
        }
    };
    thread::Builder::new().name("desk".into()).spawn(accept).map(drop)
}

fn serve(shared: &Shared, stream: &UnixStream) -> io::Result<()> {
    let person = person(stream)?;
    wire::send(stream, &wire::VERSION)?;
    let request = wire::receive(stream, MAX_REQUEST)?;
    let Some(by) = person else {
        let refusal = "a run is answered only by its own user, from outside any box or container";
        return wire::send(stream, &Reply::Failed(refusal.into()));
    };
    let (step, outcome, keeps) = match request {
        Request::List => {
            let steps = shared.gate.waiting().iter().map(|step| shared.describe(step)).collect();
            return wire::send(stream, &Reply::Steps(steps));
        }
        Request::Approve { step, scope: Scope::Once } => (step, Outcome::Once, false),
        Request::Approve { step, scope } => (step, Outcome::ForRun, scope == Scope::Manifest),
        Request::Decline { step, reason } => (step, declined(&reason.unwrap_or_default()), false),
    };
    let _answering = lock(&shared.answering);
    let reply = answer(shared, step, Answer { by, outcome }, keeps);
    wire::send(stream, &reply.unwrap_or_else(|error| Reply::Failed(error.to_string())))
}

fn answer(shared: &Shared, step: u64, answer: Answer, keeps: bool) -> Result<Reply> {
    let Some(waiting) = shared.gate.waiting().into_iter().find(|waiting| waiting.step == step) else {
        return Ok(Reply::NotWaiting);
    };
    // What can go wrong with the file is found while the step still waits.
    let edit = (keeps && waiting.grantable).then(|| Edit::prepare(shared, &waiting.subject)).transpose()?;
    match shared.gate.answer(step, answer) {
        Ok(()) => {}
        Err(AnswerError::NotWaiting) => return Ok(Reply::NotWaiting),
        Err(error @ AnswerError::NotGrantable) => return Err(Error::from(error).hint("leave out --for")),
        Err(error) => return Err(error.into()),
    }
    let manifest = edit.map(Edit::write).transpose()?;
    Ok(Reply::Answered(Answered { subject: waiting.subject.to_string(), manifest }))
}

/// Who is at the other end, if they may answer. A native box is a PID namespace below ours, so none may, even
/// one that was wrongly granted this folder. A box with no namespaces can connect to no socket but its own.
pub(super) fn person(stream: &UnixStream) -> io::Result<Option<String>> {
    let (pid, uid) = stockade_sandbox::peer_of(stream.as_fd())?;
    let depth = |process: &str| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some(status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().count())
    };
    let is_outside = pid == 0 || depth(&pid.to_string()).is_some_and(|theirs| Some(theirs) == depth("self"));
    let is_ours = uid == 0 || uid == rustix::process::geteuid().as_raw();
    Ok((is_outside && is_ours).then(|| name_of(uid)))
}

fn name_of(uid: u32) -> String {
    let (users, number) = (fs::read_to_string("/etc/passwd").unwrap_or_default(), uid.to_string());
    let line = users.lines().find(|line| line.split(':').nth(2) == Some(&number));
    match line.and_then(|line| line.split(':').next()) {
        Some(name) => format!("{name} (uid {uid})"),
        None => format!("uid {uid}"),
    }
}
