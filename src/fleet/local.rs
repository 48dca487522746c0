//! Starts an agent's supervisor on this machine.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::link::Link;
use crate::error::Result;
use crate::run::{ERROR, child};

/// Only for the main thread: until it has joined the fleet, the supervisor dies with the thread that started it.
pub fn start(order: &child::Order) -> Result<Link> {
    let (opening, (ours, theirs)) = (order.encode()?, UnixStream::pair()?);
    let ((stdout, output), (stderr, errors), to) = (io::pipe()?, io::pipe()?, ours.try_clone()?);
    let mut process = child::command().stdin(OwnedFd::from(theirs)).stdout(output).stderr(errors).spawn()?;
    let pidfd = pidfd_open(Pid::from_child(&process), PidfdFlags::empty())?;
    let wait = move || {
        let status = process.wait().ok().and_then(|it| it.code().or(it.signal().map(|signal| 128 | signal)));
        status.map_or(ERROR, |status| status as u8)
    };
    Ok(Link {
        opening,
        to: Box::new(to),
        from: Box::new(ours),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        wait: Box::new(wait),
        // It fails only if the supervisor has ended.
        kill: Arc::new(move || _ = pidfd_send_signal(&pidfd, Signal::KILL)),
    })
}
