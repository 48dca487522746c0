//! The last steps of init's child, which confines itself and becomes the program.

use std::ffi::{CString, OsStr, c_int};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::process::{self, Resource, Rlimit, Signal};

use crate::channel::{Channel, Report};
use crate::error::{Result, Step};
use crate::filter::Instruction;
use crate::plan::{Limits, Plan};
use crate::probe::Layer;
use crate::{confine, identity, sys};

/// Returns only on failure, which it has reported.
pub(crate) fn become_program(
    plan: &Plan,
    filter: &[Instruction],
    channel: &Channel,
    streams: &[OwnedFd],
    terminal: Option<BorrowedFd>,
    handed: &[BorrowedFd],
) -> c_int {
    let report = match confine(plan, filter, channel, streams, terminal, handed) {
        Ok(()) => Report::NotStarted(exec(plan).raw_os_error().unwrap_or(libc::EINVAL)),
        Err(error) => Report::Failed(error),
    };
    let _ = channel.send(&report, &[]);
    127
}

fn confine(
    plan: &Plan,
    filter: &[Instruction],
    channel: &Channel,
    streams: &[OwnedFd],
    terminal: Option<BorrowedFd>,
    handed: &[BorrowedFd],
) -> Result<()> {
    identity::drop_capabilities().step("drop capabilities")?;
    take_streams(streams, terminal).step("connect the standard streams")?;
    process::chdir(&plan.cwd).step(format_args!("start in {}", plan.cwd.display()))?;
    sys::restore_default(Signal::PIPE);
    sys::block_only(&[]);
    let others = if plan.bare.is_some() { room_for_others(&plan.limits) } else { 1 };
    confine::restrict(plan)?;
    // From here on a watched call waits for the supervisor, which hears none until it has the listener.
    let listener = sys::install_filter(filter).needs(Layer::Seccomp, "install the seccomp filter")?;
    set_limits(&plan.limits, others).step("set the limits")?;
    channel.send(&Report::Ready, &[&[listener.as_fd()], handed].concat()).step("reach the supervisor")
}

fn take_streams(streams: &[OwnedFd], terminal: Option<BorrowedFd>) -> io::Result<()> {
    process::setpgid(None, None)?;
    if let Some(terminal) = terminal {
        rustix::termios::tcsetpgrp(terminal, process::getpid())?;
    }
    let [input, output, errors] = streams else { return Err(rustix::io::Errno::BADF.into()) };
    rustix::stdio::dup2_stdin(input)?;
    rustix::stdio::dup2_stdout(output)?;
    // Init inherited no other descriptor, and all that it opened close on exec.
    Ok(rustix::stdio::dup2_stderr(errors)?)
}

/// With no user namespace the kernel counts all of the user's processes, in other containers too. So its limit
/// only backs the supervisor's count, and leaves room for all that the machine runs now, and for more.
fn room_for_others(limits: &Limits) -> u64 {
    const MORE: u64 = 256;
    u64::from(rustix::system::sysinfo().procs).saturating_add(limits.processes).saturating_add(MORE)
}

fn set_limits(limits: &Limits, others: u64) -> io::Result<()> {
    for (resource, wanted) in [
        // Init is counted too.
        (Resource::Nproc, limits.processes.saturating_add(others)),
        (Resource::Nofile, limits.open_files),
        (Resource::Fsize, limits.file_bytes),
        // The supervisor counts the whole box and names the limit. This only backs it.
        (Resource::Cpu, limits.cpu_seconds.saturating_add(2)),
        // The one size at which the kernel neither writes a core file nor starts the host's crash handler.
        (Resource::Core, 1),
    ] {
        let limit = Some(process::getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

fn exec(plan: &Plan) -> io::Error {
    let attempt = |program: &OsStr, args: &mut dyn Iterator<Item = &OsStr>| -> io::Result<io::Error> {
        let args = args.map(|arg| CString::new(arg.as_bytes()));
        let env =
            plan.env.iter().map(|(key, value)| CString::new([key.as_bytes(), value.as_bytes()].join(&b'=')));
        let args: Vec<_> = args.collect::<std::result::Result<_, _>>()?;
        let env: Vec<_> = env.collect::<std::result::Result<_, _>>()?;
        Ok(sys::execve(&CString::new(program.as_bytes())?, &args, &env))
    };
    let args = plan.args.iter().map(AsRef::as_ref);
    let (Ok(error) | Err(error)) = attempt(&plan.program, &mut args.clone());
    if error.raw_os_error() == Some(libc::ENOEXEC) {
        // As a shell would: a text file with no `#!` line is a shell script.
        let shell = OsStr::new("/bin/sh");
        let _ = attempt(shell, &mut [shell, &plan.program].into_iter().chain(args.skip(1)));
    }
    error
}
