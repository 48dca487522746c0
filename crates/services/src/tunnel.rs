//! Copies bytes both ways between two sockets, untouched, and counts them.
//!
//! An idle tunnel holds no buffer. A busy one borrows a large pipe, so that its bytes stay in
//! the kernel and never add to our own memory.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::connection::{Connection, Slot};
use crate::socket::Socket;
use crate::{executor, lock};

const BUFFER_BYTES: usize = 16 * 1024;
/// A direction that has moved this much is worth a pipe.
const SPLICE_AFTER_BYTES: usize = 256 * 1024;
/// This much with no word in return is a transfer, which gains from large steps. Less may be a
/// conversation, which must not wait for them.
const TRANSFER_BYTES: usize = 1024 * 1024;
const LARGE_STEP_BYTES: usize = 256 * 1024;
const PIPE_BYTES: usize = 1024 * 1024;
/// Pipes count against 64 MB that all of the user's programs share. Past this, we copy.
const MAX_PIPES: usize = 8;
/// When one side stops taking bytes, how long its last words have to reach the other.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// Once the breaker has closed the way out, a reply goes on until it pauses for this long.
const REPLY_PAUSE: Duration = Duration::from_secs(2);

/// Runs the tunnel to its end. `inside` leads to the box.
pub(crate) async fn join(
    pipes: &Pipes,
    connection: &Connection,
    mut slot: Slot,
    inside: Socket,
    outside: Socket,
) {
    let (sent, received) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // The program hanging up is its own business; only the far side's errors are recorded.
    let mut outward = pin!(async {
        let may_send = |bytes| {
            connection.may_go_on().map_err(|_| Broken::Closed)?;
            connection.may_send(bytes).map_err(Broken::Sink)
        };
        let result = pump(pipes, &inside, &outside, may_send, |bytes| {
            connection.sent(bytes);
            pace(&sent, &received, bytes);
        })
        .await;
        slot.done_sending();
        if let Err(Broken::Sink(error)) = &result {
            connection.fail(error);
        }
        result
    });
    let mut inward = pin!(async {
        let result = pump(
            pipes,
            &outside,
            &inside,
            |_| connection.heard().map_err(Broken::Source),
            |bytes| {
                connection.received(bytes);
                pace(&received, &sent, bytes);
            },
        )
        .await;
        if let Err(Broken::Source(error)) = &result {
            connection.fail(error);
        }
        result
    });
    tokio::select! {
        first = &mut outward => match first {
            Err(Broken::Closed) => {
                if !runs_out(inward, &received).await {
                    inside.reset_on_close();
                }
            }
            first => finish(first, inward).await,
        },
        first = &mut inward => finish(first, outward).await,
    }
}

/// Notes a step of one direction. `this` and `other` count what each has moved since the other last did.
fn pace(this: &AtomicUsize, other: &AtomicUsize, step: usize) {
    other.store(0, Relaxed);
    if this.fetch_add(step, Relaxed) >= TRANSFER_BYTES && step < LARGE_STEP_BYTES {
        executor::gather();
    }
}

/// Gives the other direction the time that it is due, now that one has ended.
async fn finish(first: Result<(), Broken>, other: impl Future) {
    match first {
        Ok(()) => drop(other.await),
        Err(Broken::Sink(_)) => drop(timeout(LAST_WORDS, other).await),
        Err(Broken::Source(_) | Broken::Closed) => {}
    }
}

/// Runs `direction` while its count of bytes grows, and says whether it came to its end.
async fn runs_out(mut direction: impl Future + Unpin, moved: &AtomicUsize) -> bool {
    loop {
        let before = moved.load(Relaxed);
        let ended = timeout(REPLY_PAUSE, &mut direction).await.is_ok();
        if ended || moved.load(Relaxed) == before {
            return ended;
        }
    }
}

/// The end of a direction that failed.
enum Broken {
    Source(io::Error),
    Sink(io::Error),
    /// By the breaker.
    Closed,
}

/// Bytes that have been read and not yet written.
enum Load {
    Copied(Vec<u8>),
    Spliced(Pipe),
}

/// Moves one direction until `source` ends, and passes on the way in which it ended.
async fn pump(
    pipes: &Pipes,
    source: &Socket,
    sink: &Socket,
    may_send: impl Fn(usize) -> Result<(), Broken>,
    count: impl Fn(usize),
) -> Result<(), Broken> {
    let mut moved = 0_usize;
    loop {
        let read =
            source.when(Interest::READABLE, || read(source, (moved >= SPLICE_AFTER_BYTES).then_some(pipes)));
        let (load, length) = read.await.inspect_err(|_| sink.reset_on_close()).map_err(Broken::Source)?;
        if length == 0 {
            // This fails only if the sink has gone, which the other direction will find.
            let _ = shutdown(sink, Shutdown::Write);
            return Ok(());
        }
        let mut done = 0;
        while done < length {
            // Asked anew before each write: the answer may have changed while the sink was full.
            let write = sink.when(Interest::WRITABLE, || match (may_send(length - done), &load) {
                (Err(refusal), _) => Ok(Err(refusal)),
                (Ok(()), Load::Copied(bytes)) => {
                    send(sink, bytes.get(done..).unwrap_or_default(), SendFlags::NOSIGNAL).map(Ok)
                }
                (Ok(()), Load::Spliced(pipe)) => {
                    splice(&pipe.output, None, sink, None, length - done, SpliceFlags::NONBLOCK).map(Ok)
                }
            });
            let written = write.await.map_err(Broken::Sink)?.inspect_err(|_| sink.reset_on_close())?;
            count(written);
            done += written;
        }
        moved = moved.saturating_add(length);
        // Only here is the pipe known to be empty. After an error it is closed, with what it held.
        if let Load::Spliced(pipe) = load {
            pipes.put_back(pipe);
        }
    }
}

fn read(source: &Socket, pipes: Option<&Pipes>) -> rustix::io::Result<(Load, usize)> {
    if let Some((pipes, pipe)) = pipes.and_then(|pipes| Some((pipes, pipes.take()?))) {
        match splice(source, None, &pipe.input, None, PIPE_BYTES, SpliceFlags::NONBLOCK) {
            // Splicing also stops at TCP's urgent mark, so only a plain read can say that nothing is left.
            Ok(0) | Err(rustix::io::Errno::AGAIN) => pipes.put_back(pipe),
            Ok(length) => return Ok((Load::Spliced(pipe), length)),
            Err(error) => return Err(error),
        }
    }
    let mut bytes = Vec::with_capacity(BUFFER_BYTES);
    let (length, _) = recv(source, spare_capacity(&mut bytes), RecvFlags::empty())?;
    Ok((Load::Copied(bytes), length))
}

/// The pipes that all tunnels share.
pub(crate) struct Pipes {
    empty: Mutex<Vec<Pipe>>,
    room: Arc<Semaphore>,
}

struct Pipe {
    input: OwnedFd,
    output: OwnedFd,
    _place: OwnedSemaphorePermit,
}

impl Pipes {
    pub(crate) fn new() -> Pipes {
        Pipes { empty: Mutex::default(), room: Arc::new(Semaphore::new(MAX_PIPES)) }
    }

    fn take(&self) -> Option<Pipe> {
        lock(&self.empty).pop().or_else(|| {
            let place = Arc::clone(&self.room).try_acquire_owned().ok()?;
            let (output, input) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A pipe of the default size is slower, but works.
            let _ = fcntl_setpipe_size(&input, PIPE_BYTES);
            Some(Pipe { input, output, _place: place })
        })
    }

    fn put_back(&self, pipe: Pipe) {
        lock(&self.empty).push(pipe);
    }
}
