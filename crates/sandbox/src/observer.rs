//! Hears the box's watched system calls one at a time, and ends each as the supervisor says.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::net::{SocketType, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::bare::Bare;
use crate::call::{Call, Destination, ExecOperands, FileUse, Request, Thread, Use};
use crate::errands::{Errand, Errands};
use crate::error::{Error, Result, Step};
use crate::exec::Exec;
use crate::filter::{Action, Filter, Shape};
use crate::network::{Door, ProgramSocket};
use crate::probe::Layer;
use crate::sys::Listener;

const MAX_KNOWN_THREADS: usize = 256;

#[derive(Debug, Clone, Copy)]
pub enum Answer {
    /// The kernel carries the call out, under its own checks.
    Continue,
    /// The call ends with this errno.
    Fail(i32),
    /// The supervisor has done what was asked.
    Done,
}

impl From<io::Result<()>> for Answer {
    fn from(done: io::Result<()>) -> Self {
        done.map_or_else(|error| Answer::Fail(error.raw_os_error().unwrap_or(libc::EPERM)), |()| Answer::Done)
    }
}

impl Answer {
    pub(crate) fn send(self, listener: &Listener, id: u64) {
        let errno = match self {
            Answer::Continue => None,
            Answer::Fail(errno) => Some(errno),
            Answer::Done => Some(0),
        };
        // Fails only when the caller has been killed meanwhile.
        let _ = listener.reply(id, errno);
    }
}

pub struct Observer {
    pub(crate) errands: Errands,
    pub(crate) overlays: Vec<PathBuf>,
    pub(crate) listener: Arc<Listener>,
    pub(crate) filter: Filter,
    pub(crate) door: Door,
    pub(crate) bare: Option<Bare>,
    pub(crate) decides_programs: bool,
    pub(crate) watches_reads: bool,
    pub(crate) threads: HashMap<u32, Thread>,
}

impl Observer {
    /// Waits for a call that needs an answer. `None` once the box has no process left.
    pub fn next_call(&mut self) -> Result<Option<Call>> {
        loop {
            let heard = match self.listener.receive() {
                Ok(heard) => heard,
                // The caller was interrupted or killed.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                    let mut polled = [PollFd::new(&self.listener.0, PollFlags::IN)];
                    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))
                        .step("watch the box")?;
                    match polled {
                        [polled] if polled.revents().contains(PollFlags::HUP) => return Ok(None),
                        _ => continue,
                    }
                }
                Err(error) => return Err(Error::new("watch the box", error)),
            };
            let first = self.threads.is_empty();
            let Some((syscall, action)) = self.filter.classify(&heard.data) else {
                self.reply(heard.id, Answer::Fail(libc::ENOSYS));
                continue;
            };
            let answer = match (self.decode(&heard, syscall, action), action) {
                (Ok(Ok(call)), _) => return Ok(Some(call)),
                (Ok(Err(answer)), _) => answer,
                (Err(error), _)
                    if first && matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) =>
                {
                    return Err(
                        Error::new("read the program's system calls", error).in_layer(Layer::Observer)
                    );
                }
                // A call that cannot be read gets nothing that it would not get unwatched, and where it
                // needs our consent, it does not have it.
                (Err(_), Action::Refuse { errno, .. }) => Answer::Fail(errno),
                (Err(error), Action::Watch(Shape::Exec(_) | Shape::Memfd)) if self.decides_programs => {
                    Answer::Fail(error.raw_os_error().unwrap_or(libc::EPERM))
                }
                (Err(error), Action::Watch(Shape::Duty(_))) => Err(error).into(),
                (Err(_), Action::Watch(Shape::SetGroup(_))) => Answer::Fail(libc::EPERM),
                // With no user namespace, a program closes itself to us by running a file that it cannot read.
                (Err(error), _) if self.bare.is_some() && error.kind() == io::ErrorKind::PermissionDenied => {
                    Answer::Fail(libc::EACCES)
                }
                (Err(_), Action::Watch(_)) => Answer::Continue,
            };
            self.reply(heard.id, answer);
        }
    }

    pub fn answer(&self, call: Call, answer: Answer) {
        let id = call.id;
        let answer = match (&call.request, answer, &self.bare) {
            (Request::Refused { errno, .. }, ..) => Some(Answer::Fail(*errno)),
            (Request::SetGroup { .. }, Answer::Continue, _) => Some(Answer::Fail(libc::EPERM)),
            (.., Some(bare)) => bare.finish(call, answer),
            _ => Some(answer),
        };
        answer.into_iter().for_each(|answer| self.reply(id, answer));
    }

    /// Hands a call on files to `keep`, and then lets the kernel carry it out.
    pub fn let_pass(&self, call: Call, keep: impl FnOnce(Call)) {
        let (id, on_files) = (call.id, matches!(call.request, Request::Files(_)) && call.change.is_none());
        keep(call);
        self.reply(id, if on_files { Answer::Continue } else { Answer::Fail(libc::EPERM) });
    }

    /// Gives a way to read and answer an exec that does not need the observer.
    pub fn exec(&self, call: &Call) -> io::Result<Exec> {
        let operands = call.exec.ok_or(Errno::INVAL)?;
        let thread = Thread::open(operands.host_id, false)?;
        self.listener.still_waiting(call.id)?;
        Ok(Exec { listener: Arc::clone(&self.listener), id: call.id, thread, operands })
    }

    /// Keeps the box's mounts in place after its end. To be asked while the first call waits.
    pub fn hold_mounts(&self) -> Option<OwnedFd> {
        self.threads.values().next().filter(|_| self.bare.is_none())?.mounts().ok()
    }

    /// Connects the program's socket to the supervisor, in place of where it was going. Returns the
    /// supervisor's end, and the answer that completes the call.
    pub fn divert(&self, socket: &ProgramSocket) -> io::Result<(TcpStream, Answer)> {
        let (stream, errno) = socket.divert(&self.door)?;
        Ok((stream, if errno == 0 { Answer::Done } else { Answer::Fail(errno) }))
    }

    /// Ends a connect to [`crate::SUPERVISOR`] by putting one of a pair in the socket's place. Gives the other.
    pub fn join(&self, call: &Call) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.listener.put_fd(call.id, theirs.as_fd(), call.descriptor, true).map(|()| ours)
    }

    /// Where the box has an overlay.
    pub fn overlays(&self) -> &[PathBuf] {
        &self.overlays
    }

    /// Has a folder on an overlay rebuilt in its place, so that the kernel will rename it. If that fails, the
    /// program gets the kernel's own error for its call.
    pub fn make_movable(&self, folder: &Path) {
        let _ = self.errands.ask(&Errand::MakeMovable(folder.into()));
    }

    fn reply(&self, id: u64, answer: Answer) {
        answer.send(&self.listener, id);
    }

    /// Gives the call, or the answer to one that the supervisor need not see.
    fn decode(
        &mut self,
        heard: &libc::seccomp_notif,
        syscall: &'static str,
        action: Action,
    ) -> io::Result<std::result::Result<Call, Answer>> {
        let program = self.meet(heard.pid, matches!(action, Action::Watch(Shape::Exec(_))))?;
        let (thread, args) = (self.threads.get(&heard.pid).ok_or(Errno::SRCH)?, &heard.data.args);
        let mut change = None;
        let request = match action {
            Action::Watch(Shape::Duty(duty)) => {
                match self.bare.as_ref().ok_or(Errno::PERM)?.hear(heard, thread, duty)? {
                    Ok((request, its)) => {
                        change = its;
                        request
                    }
                    Err(answer) => return Ok(Err(answer)),
                }
            }
            Action::Refuse { errno, name } => Request::Refused { name: name.unwrap_or(syscall), errno },
            Action::Watch(Shape::Exec(program)) => Request::Exec(thread.file(program, args)?),
            Action::Watch(Shape::Open(file)) => Request::Files(vec![thread.opened_file(file, args, false)?]),
            Action::Watch(Shape::OpenHow(file)) => {
                Request::Files(vec![thread.opened_file(file, args, true)?])
            }
            Action::Watch(Shape::Files(one, other)) => {
                let files = [one].into_iter().chain(other).map(|file| thread.file(file, args));
                Request::Files(files.collect::<io::Result<_>>()?)
            }
            Action::Watch(Shape::SetGroup(file)) => thread.set_group(file, args)?,
            Action::Watch(Shape::Memfd) => return self.make_memfd(heard, thread).map(|()| Err(Answer::Done)),
            Action::Watch(Shape::Connect) => match thread.destination(args)? {
                Some(Destination::Unix(path)) => Request::ConnectUnix(FileUse::at(path, Use::Read)),
                Some(Destination::Inet(to)) => match self.connection(heard, thread, to)? {
                    Some(request) => request,
                    None => return Ok(Err(Answer::Continue)),
                },
                None => return Ok(Err(Answer::Continue)),
            },
        };
        let exec = match action {
            Action::Watch(Shape::Exec(program)) => {
                Some(ExecOperands { host_id: heard.pid, program, args: *args })
            }
            _ => None,
        };
        let (id, descriptor) = (heard.id, crate::call::arg(args, 0) as i32);
        Ok(Ok(Call {
            id,
            exec,
            change,
            descriptor,
            syscall,
            pid: thread.pid,
            thread: thread.id,
            program,
            request,
        }))
    }

    /// Makes sure that the thread is known, and returns what it is running.
    fn meet(&mut self, host_id: u32, execs: bool) -> io::Result<Option<Arc<Path>>> {
        if self.threads.len() >= MAX_KNOWN_THREADS {
            self.threads.clear();
        }
        let thread = match self.threads.entry(host_id) {
            Entry::Occupied(known) if known.get().is_alive() => known.into_mut(),
            entry => entry.insert_entry(Thread::open(host_id, self.watches_reads)?).into_mut(),
        };
        let program = thread.program.take().or_else(|| thread.link("exe").ok().map(Arc::from));
        // The answer holds until the process execs, and so can be kept only where we hear of that.
        if execs {
            let pid = thread.pid;
            self.threads.values_mut().filter(|other| other.pid == pid).for_each(|other| other.program = None);
        } else if self.filter.hears_all_execs() {
            thread.program.clone_from(&program);
        }
        Ok(program)
    }

    fn connection(
        &self,
        heard: &libc::seccomp_notif,
        thread: &Thread,
        to: SocketAddr,
    ) -> io::Result<Option<Request>> {
        let process = rustix::process::pidfd_open(
            Pid::from_raw(thread.host_pid).ok_or(Errno::SRCH)?,
            PidfdFlags::empty(),
        )?;
        self.listener.still_waiting(heard.id)?;
        let [number, ..] = heard.data.args;
        let socket = ProgramSocket {
            fd: rustix::process::pidfd_getfd(process, number as i32, PidfdGetfdFlags::empty())?,
            to,
            fence: None,
        };
        Ok(match sockopt::socket_type(&socket.fd)? {
            // Some clients call again to learn whether the first call has finished.
            SocketType::STREAM if rustix::net::getpeername(&socket.fd).is_err() => {
                Some(Request::Connect(socket))
            }
            SocketType::DGRAM => Some(Request::ConnectDatagram(socket)),
            _ => None,
        })
    }

    /// Landlock does not cover memfds, so under a list of programs we make them, unable ever to execute.
    fn make_memfd(&self, heard: &libc::seccomp_notif, thread: &Thread) -> io::Result<()> {
        let [name, flags, ..] = heard.data.args;
        let asked = MemfdFlags::from_bits_retain(flags as u32);
        let flags = (asked - MemfdFlags::EXEC) | MemfdFlags::NOEXEC_SEAL | MemfdFlags::CLOEXEC;
        // Kernels before 6.3 cannot, and there programs fall back on a file in /dev/shm or /tmp.
        let memfd = rustix::fs::memfd_create(thread.string(name)?, flags).map_err(|_| Errno::NOSYS)?;
        self.listener.reply_with_fd(heard.id, memfd.as_fd(), asked.contains(MemfdFlags::CLOEXEC))
    }
}
