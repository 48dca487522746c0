//! The supervisor's side of starting a box.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use rustix::thread;

use crate::bare::{self, Bare, Members, Sockets, Tree};
use crate::channel::{Build, Channel, Go, Mapped, Next, Report};
use crate::errands::Errands;
use crate::error::{Error, Result, Step};
use crate::family::MountTree;
use crate::files::BoxFiles;
use crate::filter::Filter;
use crate::identity::{self, Idmaps};
use crate::network::{self, DOOR_PORT, Dialer, Door};
use crate::observer::Observer;
use crate::overlay::Overlay;
use crate::plan::{Nesting, Plan, Source};
use crate::probe::Layer;
use crate::running::{self, Running};
use crate::streams::Streams;
use crate::usage::Meter;
use crate::{confine, init, sys};

/// Init makes the other namespaces itself, while the supervisor gets on.
const NAMESPACES: c_int = libc::CLONE_NEWUSER | libc::CLONE_NEWPID;

/// An empty box, waiting for its plan. Dropping it ends the box and every process in it.
pub struct Sandbox {
    pid: Pid,
    pidfd: OwnedFd,
    pub(crate) channel: Channel,
    gateway: Ipv4Addr,
    idmapped: bool,
    bare: bool,
    pub(crate) has_parent: bool,
    /// Whether dropping this must wait until init has taken its namespaces down.
    waits: bool,
    /// Its layer may be read and removed as soon as the box has ended.
    has_overlay: bool,
}

/// A box that is being built.
pub struct Starting {
    sandbox: Sandbox,
    build: Build,
    streams: Streams,
    errands: Channel,
}

/// What the supervisor holds of a running box.
pub struct Handles {
    pub observer: Observer,
    pub files: BoxFiles,
    pub meter: Meter,
    pub dialer: Dialer,
    pub tree: MountTree,
    /// A bare box has none, and asks for names over TCP.
    pub dns: Option<UdpSocket>,
    /// The listener for each `Socket` mount.
    pub sockets: Vec<(PathBuf, UnixListener)>,
}

impl Sandbox {
    /// `gateway` is the first address of the /15 that goes on the box's loopback. DNS listens there.
    ///
    /// The box's first process is a copy of this one, less its arguments and environment. So call this
    /// before reading the environment or any other secret, and before starting a thread.
    pub fn open(gateway: Ipv4Addr) -> Result<Self> {
        let sandbox = Self::fork(NAMESPACES, gateway, init::main)?;
        identity::map_ids(sandbox.pid, sandbox.idmapped)
            .needs(Layer::Namespaces, "use the user namespace")?;
        let mapped = Mapped { root: sandbox.idmapped.then(identity::box_ids) };
        sandbox.channel.send(&mapped, &[]).map_err(|error| sandbox.why_gone(error))?;
        Ok(sandbox)
    }

    /// A box with no namespaces, for a plan that is `bare`. Call this before starting a thread.
    pub fn open_bare() -> Result<Self> {
        bare::abi()?;
        Self::fork(0, bare::GATEWAY, bare::init)
    }

    fn fork(namespaces: c_int, gateway: Ipv4Addr, init: impl FnOnce()) -> Result<Self> {
        // The observer finds the box's processes in /proc, by the numbers that the kernel gives us.
        let own = rustix::fs::readlink("/proc/self", Vec::new()).needs(Layer::Proc, "use /proc")?;
        if own.to_bytes() != process::getpid().to_string().as_bytes() {
            let cause = io::Error::other("it belongs to another PID namespace");
            return Err(Error::new("use /proc", cause).in_layer(Layer::Proc));
        }
        let (channel, theirs) = Channel::pair().step("make a channel to the box")?;
        // Were it ignored, our children would be gone before we had waited for them.
        sys::restore_default(Signal::CHILD);
        let (forked, bare) = (sys::fork(namespaces, theirs.as_fd(), init), namespaces == 0);
        let (pid, pidfd) = if bare {
            forked.step("start the box")
        } else {
            forked.needs(Layer::Namespaces, "make a user namespace")
        }?;
        let sandbox = Self {
            pid,
            pidfd,
            channel,
            gateway,
            idmapped: !bare && identity::caller_is_root(),
            bare,
            has_parent: false,
            waits: true,
            has_overlay: false,
        };
        drop(theirs);
        sandbox.move_to_another_core();
        // Each of the box's connections takes descriptors of ours.
        let most = process::getrlimit(Resource::Nofile).maximum;
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        Ok(sandbox)
    }

    /// Mounts an overlay for the plan's [`Source::Overlay`]. If the kernel refuses, the box is still good.
    pub fn overlay(&self, overlay: Overlay) -> Result<()> {
        let mut idmaps = Idmaps::default();
        let folders = [&overlay.at, &overlay.layer].into_iter().filter(|_| self.idmapped);
        let mounts: Vec<_> = folders.map(|path| idmaps.mount(path, true)).collect::<Result<_>>()?;
        let fds: Vec<_> = mounts.iter().map(AsFd::as_fd).collect();
        self.channel.send(&Next::<()>::Overlay(overlay), &fds).map_err(|error| self.why_gone(error))?;
        match self.channel.receive().map_err(|error| self.why_gone(error))?.0 {
            Report::Overlaid(None) => Ok(()),
            Report::Overlaid(Some(error)) | Report::Failed(error) => Err(error),
            _ => Err(Error::new("mount an overlay", io::Error::other("the box gave no answer"))),
        }
    }

    /// Takes the plan's `System`, `Host` and `Overlay` mounts from a [`MountTree::copy`], in place of the host.
    pub fn take_from(&mut self, tree: impl AsFd) -> Result<()> {
        self.has_parent = true;
        self.channel.send(&Next::<()>::Parent, &[tree.as_fd()]).map_err(|error| self.why_gone(error))
    }

    /// Hands over the plan and this process's standard streams, and returns while the box is built.
    pub fn start(self, plan: Plan) -> Result<Starting> {
        let streams =
            Streams::of_caller(self.idmapped, plan.limits.output_bytes).step("use the standard streams")?;
        self.start_with(plan, streams)
    }

    pub(crate) fn start_with(self, plan: Plan, mut streams: Streams) -> Result<Starting> {
        confine::abi(plan.own_servers)?;
        if plan.bare.is_some() != self.bare || self.bare && plan.nesting != Nesting::None {
            return Err(Error::new("start the box", io::Error::other("the plan is for another kind of box")));
        }
        self.check_proc_is_safe(&plan)?;
        let (errands, theirs) = Channel::pair().step("make a channel to the box")?;
        let inner = streams.take_inner();
        let on_terminal = inner.each_ref().map(Option::is_none);
        let build =
            Build { plan, on_terminal, input_file: streams.input_file.clone(), idmapped: self.idmapped };
        let fds: Vec<_> =
            [theirs.as_fd()].into_iter().chain(inner.iter().flatten().map(AsFd::as_fd)).collect();
        self.channel.send(&Next::Build(&build), &fds).map_err(|error| self.why_gone(error))?;
        if self.idmapped {
            let mut idmaps = Idmaps::default();
            let mounts = build.plan.mounts.iter().filter_map(|mount| match &mount.source {
                Source::Host { writable } if !self.has_parent => Some((&mount.at, *writable)),
                Source::Kept(ours) | Source::Copy(ours) => Some((ours, true)),
                _ => None,
            });
            for (path, writable) in build.input_file.iter().map(|file| (file, false)).chain(mounts) {
                let tree = idmaps.mount(path, writable)?;
                self.channel.send(&(), &[tree.as_fd()]).map_err(|error| self.why_gone(error))?;
            }
        }
        Ok(Starting { sandbox: self, build, streams, errands })
    }

    /// Gives the DNS socket and the door.
    fn set_up_network(&self) -> Result<(UdpSocket, TcpListener)> {
        let step = "set up the box's network";
        match self.channel.receive().map_err(|error| self.why_gone(error))? {
            (Report::Network, mut fds) => {
                let (dns, door) = (fds.take().step(step)?, fds.take().step(step)?);
                network::listen(dns, door, self.gateway).needs(Layer::Namespaces, step)
            }
            (Report::Failed(error), _) => Err(error),
            _ => Err(Error::new(step, io::Error::other("the box gave no answer"))),
        }
    }

    /// Root in a user namespace of its own has no other uid to give the box, and a writable /proc would
    /// then hand it the machine's sysctls.
    fn check_proc_is_safe(&self, plan: &Plan) -> Result<()> {
        let owns_sysctls =
            || rustix::fs::access("/proc/sys/kernel/core_pattern", rustix::fs::Access::WRITE_OK).is_ok();
        if plan.nesting != Nesting::None && !self.idmapped && owns_sysctls() {
            let cause = "the caller is the machine's root inside a user namespace; run as an ordinary user";
            return Err(Error::new("allow an inner sandbox", io::Error::other(cause)));
        }
        Ok(())
    }

    /// The scheduler tends to queue init behind us, and as the box is built and taken down, both have work to do.
    pub(crate) fn move_to_another_core(&self) {
        let Ok(all) = thread::sched_getaffinity(None) else { return };
        let mut others = all;
        others.unset(thread::sched_getcpu());
        // With one core there is nowhere to go, and the first call fails.
        let allow = |cores| thread::sched_setaffinity(Some(self.pid), cores);
        let _ = allow(&others).and_then(|()| allow(&all));
    }

    /// The best account of why init no longer answers.
    fn why_gone(&self, error: io::Error) -> Error {
        // If the fault was ours, init is still waiting for us, and there would be nothing to receive.
        self.end();
        loop {
            match self.channel.receive() {
                Ok((Report::Failed(error), _)) => return error,
                Ok((Report::Network | Report::Socket, _)) => {}
                _ => return Error::new("start the box", error),
            }
        }
    }

    /// For when init is alone and has said its last. Its exit takes a tenth of a short run, so we leave it to be
    /// reaped by the machine's first process. A container's may never reap, and would gather zombies.
    pub(crate) fn let_go(&mut self) {
        const MACHINES_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
        let is_reaped =
            || rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|ns| ns.st_ino == MACHINES_PID_NAMESPACE);
        self.waits = self.bare || self.has_overlay || !is_reaped();
    }

    /// Kills the box, and returns once no process of it is left.
    pub(crate) fn end(&self) {
        // Both fail harmlessly when the box has been ended before.
        stop(&self.pidfd, Some(&self.channel).filter(|_| self.bare));
        let wait = || process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        let _ = rustix::io::retry_on_intr(wait);
    }
}

/// The death of a bare box's init would end nothing, so it is told to end the box.
fn stop(init: &OwnedFd, bare: Option<&Channel>) {
    bare.inspect(|channel| channel.hang_up());
    let _ = process::pidfd_send_signal(init, if bare.is_some() { Signal::CONT } else { Signal::KILL });
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.waits {
            self.end();
        }
    }
}

impl Starting {
    /// The host's number for the box's first process.
    pub fn init_pid(&self) -> u32 {
        self.sandbox.pid.as_raw_pid().unsigned_abs()
    }

    /// A function that kills the box from any thread, and returns once no process of it is left.
    pub fn killer(&self) -> io::Result<impl Fn() + Send + Sync + use<>> {
        let init = self.sandbox.pidfd.try_clone()?;
        let bare = self.sandbox.bare.then(|| self.sandbox.channel.try_clone()).transpose()?;
        Ok(move || {
            stop(&init, bare.as_ref());
            let _ = rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut [PollFd::new(&init, PollFlags::IN)], None)
            });
        })
    }

    /// Starts a thread ahead of [`Starting::ready`], which leaves all signals to the main one.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        sys::block_only(&running::handled_signals());
        let thread = std::thread::Builder::new().spawn(work);
        sys::block_only(&[]);
        thread.map(drop)
    }

    /// Waits until the program is confined. Its watched calls wait from then on for the observer.
    ///
    /// This blocks the signals that [`Running`] handles, so start no other thread before it.
    pub fn ready(self) -> Result<(Running, Handles)> {
        let Self { mut sandbox, build: Build { plan, .. }, streams, errands } = self;
        let filter = Filter::new(&plan, sandbox.idmapped);
        let network = (!sandbox.bare).then(|| sandbox.set_up_network()).transpose()?;
        sandbox
            .channel
            .send(&Go { filter: filter.compile() }, &[])
            .map_err(|error| sandbox.why_gone(error))?;
        let mut paths = plan.mounts.iter().filter(|mount| mount.source == Source::Socket);
        let mut sockets = Vec::new();
        let step = "take over the box";
        let mut fds = loop {
            match sandbox.channel.receive().map_err(|error| sandbox.why_gone(error))? {
                (Report::Ready, fds) => break fds,
                (Report::Failed(error), _) => return Err(error),
                (Report::Socket, mut fds) => {
                    let listener = UnixListener::from(fds.take().step(step)?);
                    sockets.extend(paths.next().map(|mount| (mount.at.clone(), listener)));
                }
                _ => return Err(Error::new(step, io::Error::other("the program ended before it started"))),
            }
        };
        let listener = Arc::new(sys::Listener(fds.take().step(step)?));
        listener.wake_on_same_core();
        let (files, meter, dns, door, bare);
        if let Some(folder) = &plan.bare {
            let members = Members { init: sandbox.pid.as_raw_pid().unsigned_abs() };
            let tree = Arc::new(Tree::new(plan.mounts.clone(), members));
            let root = Arc::new(crate::tree::handle(rustix::fs::CWD, Path::new("/")).step(step)?);
            files = BoxFiles(Arc::clone(&root), Some(Arc::clone(&tree)));
            (meter, dns) = (Meter::bare(BoxFiles(root, None), members), None);
            let opened = Sockets::door().and_then(|door| Ok((door.local_addr()?.port(), door)));
            door = opened.step("listen on loopback")?;
            let mut own = Sockets::new(Arc::clone(&listener), door.0);
            for mount in paths {
                sockets.push((mount.at.clone(), own.add_relay(&mount.at, folder).step("hand in a socket")?));
            }
            bare = Some(Bare { tree, sockets: own });
        } else {
            files = BoxFiles(Arc::new(fds.take().step(step)?), None);
            meter = Meter::new(files.clone(), fds.take().step(step)?, fds.take().step(step)?.into());
            let (socket, listener) = network.ok_or(io::ErrorKind::NotFound).step(step)?;
            (dns, door, bare) = (Some(socket), (DOOR_PORT, listener), None);
        }
        let (input, master) = (fds.take().step(step)?, fds.take().ok());
        if let Some((bare, master)) = bare.as_ref().zip(master.as_ref()) {
            bare.tree.adopt_terminal(master).step("open a terminal")?;
        }
        let door = Door { port: door.0, listener: door.1, gateway: sandbox.gateway };
        let decides_programs = plan.programs.is_some() || plan.holds_programs;
        let watches_reads = matches!(plan.watching, crate::Watching::All);
        let overlays = plan.mounts.iter().filter(|mount| mount.source == Source::Overlay);
        let errands = Errands::new(errands);
        let observer = Observer {
            errands: errands.clone(),
            overlays: overlays.map(|mount| mount.at.clone()).collect(),
            listener,
            filter,
            door,
            bare,
            decides_programs,
            watches_reads,
            threads: HashMap::new(),
        };

        sandbox.has_overlay = !observer.overlays.is_empty();
        let tree = MountTree(errands.clone());
        let handles = Handles { observer, files, meter, tree, dialer: Dialer(errands), dns, sockets };
        Ok((Running::new(sandbox, streams, input, master).step(step)?, handles))
    }
}
