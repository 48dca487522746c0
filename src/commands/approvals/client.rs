//! Asks a live run what waits, and answers it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use stockade_record::Run;

use crate::error::{Error, Result};
use crate::run::desk::wire::{self, Answered, Reply, Request, Scope, Step};

/// Room for every waiting step, with each byte of its detail escaped.
const MAX_REPLY: u64 = 512 << 20;

pub fn waiting(run: &Run) -> Result<Vec<Step>> {
    match ask(run, &Request::List)? {
        Reply::Steps(steps) => Ok(steps),
        _ => Ok(Vec::new()),
    }
}

/// `None` if that step is not waiting.
pub fn approve(run: &Run, step: u64, scope: Scope) -> Result<Option<Answered>> {
    ask(run, &Request::Approve { step, scope }).map(answered)
}

/// `None` if that step is not waiting.
pub fn decline(run: &Run, step: u64, reason: Option<String>) -> Result<Option<Answered>> {
    ask(run, &Request::Decline { step, reason }).map(answered)
}

fn answered(reply: Reply) -> Option<Answered> {
    match reply {
        Reply::Answered(answered) => Some(answered),
        _ => None,
    }
}

pub fn ask(run: &Run, request: &Request) -> Result<Reply> {
    let id = run.id();
    let exchange = || -> io::Result<Reply> {
        let stream = wire::at_socket(run.folder(), UnixStream::connect)?;
        if is_suspended(run) {
            return Ok(Reply::Failed(format!(
                "run {id} is suspended, and cannot be asked\n  hint: resume it with `fg`, and answer from another terminal"
            )));
        } else if wire::receive::<u32>(&stream, MAX_REPLY)? != wire::VERSION {
            return Err(io::Error::other("another release of stockade started it; use that one"));
        }
        wire::send(&stream, request)?;
        wire::receive(&stream, MAX_REPLY)
    };
    match exchange() {
        Ok(Reply::Failed(message)) => Err(Error::new(message)),
        Ok(reply) => Ok(reply),
        Err(cause) => match cause.kind() {
            // No step has waited yet, or the run has ended.
            ErrorKind::NotFound
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::BrokenPipe => Ok(Reply::NotWaiting),
            ErrorKind::UnexpectedEof if !run.folder().join(wire::SOCKET).exists() || !run.is_live()? => {
                Ok(Reply::NotWaiting)
            }
            ErrorKind::WouldBlock => Err(Error::new(format!("run {id} does not answer")).hint("try again")),
            _ => Err(Error::new(format!("cannot ask run {id}: {cause}"))),
        },
    }
}

fn is_suspended(run: &Run) -> bool {
    let Ok(Some(supervisor)) = run.supervisor() else { return false };
    let status = fs::read(format!("/proc/{}/status", supervisor.pid())).unwrap_or_default();
    String::from_utf8_lossy(&status).lines().any(|line| line.starts_with("State:\tT"))
}
