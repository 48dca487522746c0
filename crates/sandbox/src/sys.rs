//! The system calls that no safe crate offers, each behind a safe function. All of stockade's `unsafe`.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

use crate::filter::Instruction;

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
/// `result` is what a call that returns a new descriptor has just returned.
unsafe fn new_fd(result: impl Into<c_long>) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

// Processes

/// Forks into new `namespaces`. Returns the child's pid and pidfd. The child has only the standard streams,
/// with `input` as the first, and runs `child`. There must be no other thread, or it may wait forever.
pub(crate) fn fork(namespaces: c_int, input: BorrowedFd, child: impl FnOnce()) -> io::Result<(Pid, OwnedFd)> {
    let mut pidfd: c_int = -1;
    let flags = c_long::from(namespaces | libc::CLONE_PIDFD | libc::SIGCHLD);
    // SAFETY: with no stack and no CLONE_VM this is a fork. The third argument, on both architectures,
    // is where the kernel stores the pidfd.
    let pid =
        check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, &raw mut pidfd, 0usize, 0usize) })?;
    if let Some(pid) = Pid::from_raw(pid as i32) {
        // SAFETY: the kernel has just made this descriptor.
        return Ok((pid, unsafe { new_fd(pidfd) }?));
    }
    // SAFETY: the owners of the closed descriptors are in frames that the child never returns to, and the
    // one `child` that this crate passes captures none.
    unsafe {
        if libc::dup2(input.as_raw_fd(), 0) == 0 && libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) == 0
        {
            child();
        }
        libc::_exit(0)
    }
}

/// Starts a process in new `namespaces` that runs `child` in our memory, which saves copying that. Returns
/// once it has exec'd, or has exited with the result.
pub(crate) fn vfork(namespaces: c_int, mut child: &dyn Fn() -> c_int) -> io::Result<Pid> {
    const STACK_BYTES: usize = 1 << 20;
    extern "C" fn start(child: *mut c_void) -> c_int {
        // SAFETY: this points at `child` in the frame of the thread that waits for us.
        unsafe { (*child.cast::<&dyn Fn() -> c_int>())() }
    }
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = namespaces | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has an aligned stack of its own, and this thread sleeps until the child has left our
    // memory, so the two never run at once. A shared `Fn` cannot drop what this thread owns.
    let pid = check(unsafe { libc::clone(start, top.cast(), flags, (&raw mut child).cast()) })?;
    Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidData.into())
}

/// Forks a process that runs `child`, and exits with the result. There must be no other thread.
pub(crate) fn spawn(child: &dyn Fn() -> c_int) -> io::Result<Pid> {
    // SAFETY: with no other thread, the child has a whole copy of this process, and it never returns.
    unsafe {
        match Pid::from_raw(check(libc::fork())? as i32) {
            Some(pid) => Ok(pid),
            None => libc::_exit(child()),
        }
    }
}

/// Overwrites this process's arguments and environment where the kernel put them, leaving only `name`.
pub(crate) fn forget_caller(name: &CStr) -> io::Result<()> {
    let stat = std::fs::read("/proc/self/stat")?;
    // Fields 48 to 51 are where the arguments start and end, and then the environment.
    let fields = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
    let bounds: Vec<usize> = fields.split_whitespace().skip(45).take(4).flat_map(str::parse).collect();
    let [start @ 1..=usize::MAX, arguments_end, _, end] = bounds[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    // SAFETY: the kernel laid these strings out together on our stack. There is no other thread, and no
    // reference to them is held. Each stays a C string, since the last byte written is always zero.
    let strings = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, end - start) };
    strings.fill(0);
    let room = (arguments_end - start).saturating_sub(1);
    strings.iter_mut().take(room).zip(name.to_bytes()).for_each(|(to, from)| *to = *from);
    Ok(())
}

pub(crate) fn execve(program: &CStr, args: &[CString], env: &[CString]) -> io::Error {
    let pointers = |strings: &[CString]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
    };
    // SAFETY: both arrays end in null, and point at strings that outlive the call.
    unsafe { libc::execve(program.as_ptr(), pointers(args).as_ptr(), pointers(env).as_ptr()) };
    io::Error::last_os_error()
}

/// Enters new mount, network, IPC, UTS and cgroup namespaces.
pub(crate) fn unshare_the_rest() -> io::Result<()> {
    use UnshareFlags as Flags;
    let namespaces = Flags::NEWNS | Flags::NEWNET | Flags::NEWIPC | Flags::NEWUTS | Flags::NEWCGROUP;
    // SAFETY: only unsharing the descriptor table is unsafe.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Copies from another process. Stops short at the first page that is not mapped.
pub(crate) fn read_memory(pid: u32, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes at most `into.len()` bytes to `into`, and checks the remote address.
    let read = unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) };
    check(read as c_long).map(|read| read as usize).or_else(|refusal| {
        // Some containers' filters refuse that call. The file takes the same right over the process.
        let is_refused = matches!(refusal.raw_os_error(), Some(libc::EPERM | libc::ENOSYS));
        let file = is_refused.then(|| std::fs::File::open(format!("/proc/{pid}/mem")).ok()).flatten();
        rustix::io::pread(file.ok_or(refusal)?, into, address)
            .map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))
    })
}

/// Sets the C library up for a short-lived program that may be linked statically. Call it before any thread
/// exists.
pub fn configure_c_library() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: the strings are C strings, and the other call takes no pointer.
        unsafe {
            // A heap for each thread costs more to make than our threads lose by sharing one.
            libc::mallopt(libc::M_ARENA_MAX, 1);
            // A static program cannot load the host's lookup modules, so every build asks these two alone.
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
        }
    }
}

// Signals

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and sigaddset checks the number.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal.as_raw());
        }
        set
    }
}

/// Blocks `signals`, and no others, in this thread and those that it starts.
pub(crate) fn block_only(signals: &[Signal]) {
    // SAFETY: the set is valid, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signal_set(signals), ptr::null_mut()) };
}

/// The supervisor blocks the signals that it passes on, and a child would inherit that.
pub fn unblock_signals_in(command: &mut Command) {
    let unblock = || {
        block_only(&[]);
        Ok(())
    };
    // SAFETY: setting the mask allocates nothing and takes no lock.
    unsafe { command.pre_exec(unblock) };
}

/// Has the kernel kill the child when the thread that starts it ends.
pub fn end_with_this_thread(command: &mut Command) {
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: it is one system call, which allocates nothing and takes no lock.
    unsafe { command.pre_exec(ask) };
}

/// A descriptor from which blocked `signals` are read with [`next_signal`].
pub(crate) fn signalfd(signals: &[Signal]) -> io::Result<OwnedFd> {
    // SAFETY: the set is valid, and -1 asks for a new descriptor.
    unsafe { new_fd(libc::signalfd(-1, &signal_set(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)) }
}

pub(crate) fn next_signal(signals: &OwnedFd) -> Option<Signal> {
    let mut info = [0; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(signals, &mut info).ok()?;
    Signal::from_named_raw(i32::from_ne_bytes(*info.first_chunk()?))
}

pub(crate) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid sigaction, and a null new action changes nothing.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn restore_default(signal: Signal) {
    // SAFETY: installs no handler.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// For init alone: signals every other process in its PID namespace, or in a bare box, its Landlock domain.
pub(crate) fn signal_all(signal: Signal) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(-1, signal.as_raw()) };
}

/// Asks for SIGIO whenever an entry of `folder` is made, written, renamed or removed.
pub(crate) fn signal_on_change(folder: BorrowedFd) -> io::Result<()> {
    const MODIFY_CREATE_DELETE_RENAME_ALWAYS: u32 = 0x2 | 0x4 | 0x8 | 0x10 | 0x8000_0000;
    // SAFETY: takes no pointer.
    check(unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, MODIFY_CREATE_DELETE_RENAME_ALWAYS) })
        .map(drop)
}

// Mounts and the network

/// Sets `flags` on a mount and all below it, and cuts it off from the host's mount events. With an
/// `idmap`, a user namespace, file owners are seen through that namespace's map.
pub(crate) fn set_mount_flags(mount: BorrowedFd, flags: u64, idmap: Option<BorrowedFd>) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: idmap.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    let (fd, how, size) =
        (mount.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the path is a C string, and `size` is that of `attributes`.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), how, &raw const attributes, size)
    })
    .map(drop)
}

/// Brings `lo` up and gives it a second address.
pub(crate) fn raise_loopback(socket: BorrowedFd, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
    // `struct ifreq`: a name of 16 bytes, then a union of 24.
    let set = |request, name: &[u8], value: &[u8]| {
        let mut ifreq = [[0u8; 16], [0; 16], [0; 16]];
        for (field, bytes) in ifreq.iter_mut().zip([name, value]) {
            field.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        }
        // SAFETY: these requests read one `struct ifreq`, which is no larger than the buffer.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), request as libc::Ioctl, ifreq.as_ptr()) }).map(drop)
    };
    let sockaddr = |ip: Ipv4Addr| [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0], &ip.octets()].concat();
    set(libc::SIOCSIFFLAGS, b"lo", &((libc::IFF_UP | libc::IFF_LOOPBACK) as u16).to_ne_bytes())?;
    set(libc::SIOCSIFADDR, b"lo:1", &sockaddr(address))?;
    set(libc::SIOCSIFNETMASK, b"lo:1", &sockaddr(mask))
}

/// Sets a socket's option whose value is one number.
pub(crate) fn set_option(socket: BorrowedFd, (level, name): (c_int, c_int), value: u32) -> io::Result<()> {
    let size = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `size` bytes of the value.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size) })
        .map(drop)
}

/// The pid and uid of the process that connected. The pid is 0 if our PID namespace does not hold it.
pub fn peer_of(socket: BorrowedFd) -> io::Result<(u32, u32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (fd, into) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes, and any bytes are a valid `ucred`.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut size) })?;
    Ok((peer.pid.unsigned_abs(), peer.uid))
}

// Landlock and seccomp

pub(crate) fn landlock_abi() -> io::Result<i32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map(|abi| abi as i32)
}

/// Installs a filter on this thread, and returns the descriptor on which its notifications arrive.
pub(crate) fn install_filter(code: &[Instruction]) -> io::Result<OwnedFd> {
    let len = code.len().try_into().map_err(|_| io::Error::from_raw_os_error(libc::E2BIG))?;
    let program = libc::sock_fprog { len, filter: code.as_ptr().cast_mut().cast() };
    // Once the supervisor has a call, only a fatal signal interrupts it, so no call is acted on twice.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads `len` instructions, which have its layout, and returns a new descriptor.
    unsafe {
        new_fd(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program))
    }
}

/// The supervisor's end of a seccomp filter.
pub(crate) struct Listener(pub(crate) OwnedFd);

impl Listener {
    /// # Safety
    /// `request` takes a pointer to a `T`.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, ptr::from_mut(argument)) }).map(drop)
    }

    /// Has caller and supervisor hand one core back and forth. Kernels before 6.6 are just slower.
    pub(crate) fn wake_on_same_core(&self) {
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    }

    pub(crate) fn receive(&self) -> io::Result<libc::seccomp_notif> {
        // SAFETY: all zeroes is valid, and the kernel demands it. The request fills in this type.
        unsafe {
            let mut notification = mem::zeroed();
            self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification).map(|()| notification)
        }
    }

    /// Ends the call with `errno`, which may be 0, or lets the kernel carry it out.
    pub(crate) fn reply(&self, id: u64, errno: Option<i32>) -> io::Result<()> {
        let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: -errno.unwrap_or(0), flags };
        // SAFETY: the request reads this type.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }
    }

    /// Ends the call with a copy of `fd` as its result.
    pub(crate) fn reply_with_fd(&self, id: u64, fd: BorrowedFd, close_on_exec: bool) -> io::Result<()> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads this type.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    /// Puts a copy of `fd` in the place of the caller's descriptor `number`. The call still waits.
    pub(crate) fn put_fd(&self, id: u64, fd: BorrowedFd, number: i32, close_on_exec: bool) -> io::Result<()> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads this type.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    /// Fails if the caller has died, in which case its pid may be somebody else's by now.
    pub(crate) fn still_waiting(&self, mut id: u64) -> io::Result<()> {
        // SAFETY: the request reads a u64.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }
    }
}
