//! Relays for granted Unix sockets, out of the box, and for published ports, into it.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use stockade_gate::Actor;
use stockade_policy::{Found, Subject};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::connection::{Connection, Slot};
use crate::dial::DIAL_TIMEOUT;
use crate::socket::{Socket, adopt};
use crate::{Shared, tunnel};

/// Without it, a listener that cannot accept for want of descriptors would spin.
const PAUSE_BEFORE_RETRY: Duration = Duration::from_millis(50);

/// Connects to a port of the box's own loopback. It may block.
pub type Dial = Arc<dyn Fn(u16) -> io::Result<std::net::TcpStream> + Send + Sync>;

pub(crate) fn socket(
    shared: Arc<Shared>,
    runtime: &Handle,
    listener: std::os::unix::net::UnixListener,
    path: PathBuf,
) -> io::Result<()> {
    let _context = runtime.enter();
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    runtime.spawn(async move {
        loop {
            let (inside, _) = next(|| listener.accept()).await;
            let Some((slot, connection)) =
                open(&shared, &peer(&shared, &inside), Subject::Socket(path.clone()))
            else {
                continue;
            };
            let (shared, path) = (Arc::clone(&shared), path.clone());
            tokio::spawn(async move {
                match in_time(connect(&path)).await {
                    Ok(outside) => {
                        let (inside, outside) = (Socket::Unix(inside), Socket::Unix(outside));
                        tunnel::join(&shared.pipes, &connection, slot, inside, outside).await;
                    }
                    Err(error) => {
                        connection.fail(&format_args!("cannot connect to the host's socket: {error}"))
                    }
                }
            });
        }
    });
    Ok(())
}

pub(crate) fn publish(
    shared: Arc<Shared>,
    runtime: &Handle,
    listener: std::net::TcpListener,
    port: u16,
    dial: Dial,
) -> io::Result<()> {
    let _context = runtime.enter();
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    runtime.spawn(async move {
        loop {
            let (outside, _) = next(|| listener.accept()).await;
            // Only latency depends on it.
            let _ = outside.set_nodelay(true);
            let outside = Socket::Tcp(outside);
            let Some((slot, connection)) = open(&shared, &Actor::default(), Subject::Publish(port)) else {
                outside.reset_on_close();
                continue;
            };
            let (shared, dial) = (Arc::clone(&shared), Arc::clone(&dial));
            tokio::spawn(async move {
                match in_time(async { adopt(spawn_blocking(move || dial(port)).await??) }).await {
                    Ok(inside) => {
                        tunnel::join(&shared.pipes, &connection, slot, Socket::Tcp(inside), outside).await
                    }
                    Err(error) => {
                        connection.fail(&format_args!("cannot connect to port {port} in the box: {error}"));
                        outside.reset_on_close();
                    }
                }
            });
        }
    });
    Ok(())
}

/// The next connection. No error of `accept` is for good, so none ends the relay.
async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(PAUSE_BEFORE_RETRY).await,
        }
    }
}

fn open(shared: &Shared, actor: &Actor, subject: Subject) -> Option<(Slot, Connection)> {
    let slot = shared.connections.admit(actor, &subject)?;
    let step = shared.gate.step(actor, &subject, Found::InBox);
    Some((slot, shared.connections.opened(actor, subject, step).ok()?))
}

async fn in_time<T>(connect: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(DIAL_TIMEOUT, connect).await?
}

/// Connects to the socket at the canonical `path`. The program may be able to write to a folder
/// on the way, so no link is followed, and the connection goes to the very file that was opened.
async fn connect(path: &Path) -> io::Result<UnixStream> {
    let file = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    loop {
        match UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await {
            // The server's queue is full, and the kernel offers no way to wait for room.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(PAUSE_BEFORE_RETRY).await,
            result => return result,
        }
    }
}

/// Who in the box made this connection, as far as can still be told.
fn peer(shared: &Shared, stream: &UnixStream) -> Actor {
    // For a box with no namespaces, we made it ourselves.
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
    let is_ours = |pid: &i32| shared.gate.rules().is_bare() && pid.unsigned_abs() == std::process::id();
    let Some(pid) = pid.filter(|pid| !is_ours(pid)) else {
        return Actor::default();
    };
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    // The record names a process as the box does, and the innermost pid comes last.
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    Actor {
        pid: pids.and_then(|pids| pids.split_ascii_whitespace().last()?.parse().ok()),
        program: fs::read_link(format!("/proc/{pid}/exe")).ok().map(|path| path.to_string_lossy().into()),
        syscall: Some("connect"),
    }
}
