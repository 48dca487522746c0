//! stockade inside a box, where `run` asks the supervisor for a narrower one. Nothing here is trusted.

mod request;
mod streams;
pub mod wire;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use clap::Parser;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{self, Signal};
use stockade_policy::Caller;
use stockade_sandbox::{ITSELF, SUPERVISOR, Signals};

use self::streams::Copies;
use self::wire::{MAX_REQUEST_BYTES, Reply};
use crate::error::{Error, Result};
use crate::manifest::Grants;
use crate::{output, run};

/// Of [`ITSELF`].
pub const FOLDER: &str = "/dev/.stockade";
/// These need nothing of the host's.
const WORK_INSIDE: [&str; 4] = ["", "help", "profiles", "schema"];

/// Run a command in a box that has less than this one
#[derive(Parser)]
#[command(name = "stockade run", bin_name = "stockade run")]
#[command(mut_args = |arg| match arg.get_long() {
    Some("profile" | "publish" | "backend" | "image" | "unguarded") => arg.hide(true),
    _ => arg,
})]
struct Args {
    /// Keep this box's models, tools and secrets
    #[arg(long)]
    inherit: bool,
    /// What the child is to do; it gets this as $STOCKADE_GOAL
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    goal: Option<OsString>,
    /// Say nothing unless stockade changes the exit status
    #[arg(long, short)]
    quiet: bool,
    /// The manifest [default: what this box has in the current folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The program and its arguments, in place of the manifest's
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    grants: Grants,
}

/// The way to the supervisor, if this is a box and `first` a command that differs there. Outside, it takes no
/// system call to tell.
pub fn supervisor(first: &OsStr) -> Option<UnixStream> {
    let seems_inside = env::var_os("STOCKADE_RUN").is_some()
        || env::var_os("PATH").is_some_and(|folders| is_on(&folders))
        || env::args_os().next().is_some_and(|name| name == ITSELF);
    let is_outer =
        WORK_INSIDE.iter().all(|name| first != *name) && !first.as_encoded_bytes().starts_with(b"-");
    // A copy that was granted may have been given a state folder to work on.
    let differs =
        || first == "run" || is_outer && env::current_exe().is_ok_and(|own| own == Path::new(ITSELF));
    (seems_inside && differs()).then(|| UnixStream::connect(SUPERVISOR).ok())?
}

/// Whether a list such as `PATH` leads to the box's stockade.
pub fn is_on(folders: &OsStr) -> bool {
    env::split_paths(folders).any(|folder| folder == Path::new(FOLDER))
}

pub fn main(first: &OsStr, supervisor: &UnixStream, caller: &Caller) -> Result<u8> {
    if first != "run" {
        return Err(Error::new(format!("`stockade {}` belongs outside the box", first.display()))
            .hint("inside, there are `run`, `profiles` and `schema`"));
    }
    let args = match Args::try_parse_from(env::args_os().skip(1)) {
        Ok(args) => args,
        Err(usage) if usage.kind() == clap::error::ErrorKind::UnknownArgument => {
            let flag = usage.get(clap::error::ContextKind::InvalidArg);
            return Err(only(&flag.map(ToString::to_string).unwrap_or_default()));
        }
        Err(usage) => {
            let _ = usage.print();
            return Ok(if usage.use_stderr() { run::ERROR } else { 0 });
        }
    };
    let mut line = match request::build(&args, caller)? {
        Ok(request) => serde_json::to_vec(&request)?,
        Err(error) => return Ok(run::cannot_start(&error)),
    };
    line.push(b'\n');
    if line.len() > MAX_REQUEST_BYTES {
        return Err(Error::new(format!("the request is over {} MiB", MAX_REQUEST_BYTES >> 20))
            .hint("put long arguments in a file"));
    }
    let (signals, mut copies) = (Signals::catch()?, Copies::default());
    // A supervisor that takes no request has said why.
    let _ = send(supervisor, copies.start()?, &line);
    let (reply, interrupted) = wait(supervisor, &signals)?;
    signals.release();
    copies.finish().map_err(|cause| Error::new(format!("cannot pass on the program's output: {cause}")))?;
    reply.words.iter().for_each(|words| output::note(words));
    if interrupted && reply.status == 128 | Signal::INT.as_raw() as u8 {
        // A shell ends its script only if its command dies of the signal too.
        process::kill_process(process::getpid(), Signal::INT)?;
    }
    Ok(reply.status)
}

fn only(what: &str) -> Error {
    Error::new(format!("{what} cannot be used inside a box")).hint(
        "a run there may name only a command, its environment, [capabilities] and [limits]; it keeps this \
         box's rules, and with --inherit its models, tools and secrets",
    )
}

fn send(mut supervisor: &UnixStream, streams: [OwnedFd; 3], line: &[u8]) -> io::Result<()> {
    let streams = streams.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    rustix::net::sendmsg(supervisor, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    supervisor.write_all(line)
}

/// Passes on signals until the reply comes. Also says whether one was SIGINT.
fn wait(mut supervisor: &UnixStream, signals: &Signals) -> Result<(Reply, bool)> {
    let mut interrupted = false;
    loop {
        let mut polled = [PollFd::new(supervisor, PollFlags::IN), PollFd::new(&signals.0, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        if matches!(&polled, [reply, _] if !reply.revents().is_empty()) {
            break;
        } else if let Some(signal) = signals.next() {
            interrupted |= signal == Signal::INT;
            let _ = supervisor.write_all(&[signal.as_raw() as u8]);
        }
    }
    let mut reply = Vec::new();
    // Bytes of ours that it did not read make for an error after the reply.
    let _ = supervisor.read_to_end(&mut reply);
    let reply = serde_json::from_slice(&reply).map_err(|_| Error::new("the supervisor gave no answer"))?;
    Ok((reply, interrupted))
}
