//! PID 1 of the box: builds it, starts the program, and ends with it. When init ends, for whatever
//! reason, the kernel kills every process in the box.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::pty::OpenptFlags;
use rustix::thread;

use crate::channel::{Build, Channel, Descriptors, Go, Mapped, Next, Order, Report};
use crate::error::{Result, Step};
use crate::overlay::Overlay;
use crate::probe::Layer;
use crate::running::Status;
use crate::{errands, family, identity, mounts, network, program, sys, tree};

const NAME: &std::ffi::CStr = c"stockade-init";
/// A process can arrange its own SIGCONT, so a frozen box is stopped again this often.
const REFREEZE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The whole life of init, whose standard input is its channel to the supervisor.
pub(crate) fn main() {
    if let Ok(channel) = io::stdin().as_fd().try_clone_to_owned().map(Channel::from) {
        let last = start(&channel).and_then(|init| init.serve(&channel).step("watch the program"));
        let _ = channel.send(&last.map_or_else(Report::Failed, Report::Ended), &[]);
        // The supervisor may have woken on this core, and would wait there for the namespaces to come down.
        std::thread::yield_now();
    }
}

pub(crate) struct Init {
    pub(crate) program: Pid,
    pub(crate) children: OwnedFd,
    pub(crate) errands: Channel,
    pub(crate) terminal: Option<OwnedFd>,
}

fn start(channel: &Channel) -> Result<Init> {
    // All that needs no plan is done while the supervisor makes one.
    process::setsid().step("leave the caller's session")?;
    sys::unshare_the_rest().needs(Layer::Namespaces, "make the box's namespaces")?;
    let sockets = network::sockets().needs(Layer::Namespaces, "set up the box's network")?;
    rustix::system::sethostname(b"stockade").needs(Layer::Namespaces, "name the box")?;
    forget_caller(NAME)?;
    let segments =
        File::open("/proc/sysvipc/shm").or_else(|_| File::open("/dev/null")).step("open /dev/null")?;
    identity::forbid_gains().needs(Layer::Namespaces, "drop capabilities")?;
    let itself = family::own_program();

    let Mapped { root } = channel.receive().step("receive the box's ids")?.0;
    if let Some(ids) = root {
        identity::leave_root(ids).needs(Layer::Namespaces, "give up root")?;
    }
    let umask = process::umask(Mode::empty());
    let mut builder = mounts::Builder::new()?;
    itself.map(|mount| builder.add_itself(&mount)).transpose().step("put stockade in the box")?;

    let (build, mut fds) = loop {
        match channel.receive::<Next<Build>>().step("receive the plan")? {
            (Next::Build(build), fds) => break (build, fds),
            (Next::Parent, mut fds) => {
                fds.take().and_then(|tree| builder.take_from(tree)).step("take the parent's files")?;
            }
            (Next::Overlay(overlay), fds) => {
                let mounted = add_overlay(&mut builder, overlay, root.map(|_| fds)).step("mount an overlay");
                channel.send(&Report::Overlaid(mounted.err()), &[]).step("reach the supervisor")?;
            }
        }
    };
    channel.send(&Report::Network, &sockets.each_ref().map(AsFd::as_fd)).step("reach the supervisor")?;
    let errands = Channel::from(fds.take().step("receive the plan")?);
    let host_mount = |path: &Path, writable| match build.idmapped {
        true => channel.receive::<()>()?.1.take(),
        false => tree::copy_with(CWD, path, if writable { tree::WRITABLE } else { tree::READ_ONLY }),
    };
    let input_mount = build.input_file.as_deref().map(|file| host_mount(file, false));
    let input_mount = input_mount.transpose().step("hand standard input to the box")?;
    let built = builder.build(&build.plan, host_mount)?;
    process::umask(umask);
    for socket in &built.sockets {
        channel.send(&Report::Socket, &[socket.as_fd()]).step("hand out a socket")?;
    }

    let open_terminal = || open_terminal(Path::new("/dev/pts/ptmx"));
    let pty = build.on_terminal.contains(&true).then(open_terminal).transpose().step("open a terminal")?;
    let mut streams = streams(&build, pty.as_ref(), &mut fds)?;
    if let (Some(mount), Some(input)) = (input_mount, streams.first_mut()) {
        *input = reopen(&mount, input).step("hand standard input to the box")?;
    }
    let mut handed: Vec<BorrowedFd> = vec![built.root.as_fd(), built.scratch.as_fd(), segments.as_fd()];
    handed.extend(streams.first().map(AsFd::as_fd));
    handed.extend(pty.as_ref().map(|(master, _)| master.as_fd()));

    sys::block_only(&[Signal::CHILD, Signal::TTOU]);
    let children = sys::signalfd(&[Signal::CHILD]).step("watch the program")?;
    let terminal = pty.as_ref().map(|(_, terminal)| terminal.as_fd());
    let Go { filter } = channel.receive().step("receive the filter")?.0;
    let become_program =
        || program::become_program(&build.plan, &filter, channel, &streams, terminal, &handed);
    let program = sys::vfork(0, &become_program).step("start the program")?;
    // The program has the same uid, and must not read init or take its descriptors. Up to here init's
    // capabilities saw to that, while the supervisor could still read the first exec in init's memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect init")?;
    identity::drop_capabilities().step("drop capabilities")?;
    Ok(Init { program, children, errands, terminal: pty.map(|(_, terminal)| terminal) })
}

fn add_overlay(
    builder: &mut mounts::Builder,
    overlay: Overlay,
    mut idmapped: Option<Descriptors>,
) -> io::Result<()> {
    let mut mount = |path| match &mut idmapped {
        Some(mounts) => mounts.take(),
        None => tree::copy_with(CWD, path, tree::WRITABLE),
    };
    let (lower, layer) = (mount(&overlay.at)?, mount(&overlay.layer)?);
    builder.add_overlay(overlay, &lower, &layer)
}

pub(crate) fn forget_caller(name: &std::ffi::CStr) -> Result<()> {
    sys::forget_caller(name).step("forget the caller's environment")?;
    let _ = thread::set_name(name);
    release_streams().step("release the caller's streams")
}

/// The program's standard streams.
pub(crate) fn streams(
    build: &Build,
    pty: Option<&(OwnedFd, OwnedFd)>,
    fds: &mut Descriptors,
) -> Result<Vec<OwnedFd>> {
    let streams = build.on_terminal.map(|on_terminal| match pty {
        Some((_, terminal)) if on_terminal => terminal.try_clone(),
        _ => fds.take(),
    });
    streams.into_iter().collect::<io::Result<_>>().step("receive the streams")
}

/// Returns once no other process of the box is left.
pub(crate) fn kill_the_rest() {
    sys::signal_all(Signal::KILL);
    while process::wait(WaitOptions::empty()).is_ok() {}
}

fn release_streams() -> io::Result<()> {
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

/// Opens the file that `mount` holds, at the position of `original`. Through the original, the program could
/// change the file's mode and times, or open it for writing.
pub(crate) fn reopen(mount: &OwnedFd, original: &OwnedFd) -> io::Result<OwnedFd> {
    if tree::identity(mount)? != tree::identity(original)? {
        return Err(io::Error::other("its file was replaced"));
    }
    let mut file = File::open(format!("/proc/self/fd/{}", mount.as_raw_fd()))?;
    file.seek(SeekFrom::Start(rustix::fs::tell(original)?))?;
    Ok(file.into())
}

/// A pty of the box's own. Init leads its session, as a shell would, so that Ctrl-Z can stop the program.
pub(crate) fn open_terminal(ptmx: &Path) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let master = rustix::fs::open(ptmx, flags, Mode::empty())?;
    rustix::pty::unlockpt(&master)?;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    process::ioctl_tiocsctty(&terminal)?;
    Ok((master, terminal))
}

impl Init {
    /// Serves until the supervisor ends, or until the program does and no other process is left.
    pub(crate) fn serve(&self, channel: &Channel) -> io::Result<Status> {
        let mut frozen = false;
        loop {
            let sources = [self.children.as_fd(), channel.as_fd(), self.errands.as_fd()];
            let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, frozen.then_some(&REFREEZE)))?;
            let [child, order, errand] = polled.map(|polled| !polled.revents().is_empty());
            if child && let Some(status) = self.reap(channel)? {
                kill_the_rest();
                return Ok(status);
            }
            if order {
                self.obey(channel, &mut frozen)?;
            } else if errand {
                errands::serve(&self.errands)?;
            } else if frozen {
                sys::signal_all(Signal::STOP);
            }
        }
    }

    fn reap(&self, channel: &Channel) -> io::Result<Option<Status>> {
        sys::next_signal(&self.children);
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            match (pid == self.program, status.exit_status(), status.terminating_signal()) {
                (false, ..) => {}
                (true, Some(code), _) => return Ok(Some(Status::Exited(code as u8))),
                (true, _, Some(signal)) => return Ok(Some(Status::Signalled(signal))),
                (true, None, None) => channel.send(&Report::Stopped, &[])?,
            }
        }
        Ok(None)
    }

    fn obey(&self, channel: &Channel, frozen: &mut bool) -> io::Result<()> {
        let named = |signal| Signal::from_named_raw(signal).ok_or(rustix::io::Errno::INVAL);
        // A signal may find its target gone, which is no fault.
        match channel.receive()?.0 {
            Order::SignalProgram(signal) => drop(process::kill_process(self.program, named(signal)?)),
            Order::SignalJob(signal) => {
                let job =
                    self.terminal.as_ref().and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
                let _ = process::kill_process_group(job.unwrap_or(self.program), named(signal)?);
            }
            Order::Freeze => {
                *frozen = true;
                sys::signal_all(Signal::STOP);
                channel.send(&Report::Frozen, &[])?;
            }
            Order::Thaw => {
                *frozen = false;
                sys::signal_all(Signal::CONT);
            }
        }
        Ok(())
    }
}
