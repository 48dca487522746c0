//! A server in a box of its own: one message a line, on its standard streams.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::ToolBox;
use super::link::{Inbox, Incoming, Trouble};
use super::rpc::{self, MAX_REPLY_BYTES, Object};
use crate::{Shared, lock};

/// How much of its standard error is kept.
const TAIL_BYTES: usize = 2048;
/// Between two reads of it, so that a flood there slows only that server.
const ERROR_PAUSE: Duration = Duration::from_millis(1);
/// How long its last words may take, once its output has closed.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// Messages that wait for the server to read.
const MAX_QUEUED: usize = 8;

pub(super) struct Stdio {
    queue: mpsc::Sender<String>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    waiting: Mutex<HashMap<u64, oneshot::Sender<Object>>>,
    tail: Mutex<VecDeque<u8>>,
    closed: Mutex<Option<Trouble>>,
    closing: Notify,
}

/// Tells the server when nobody waits for a request any more.
struct Waiter<'a>(&'a Stdio, u64);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Waiter(stdio, id) = *self;
        if lock(&stdio.state.waiting).remove(&id).is_some() {
            let params = Object::of(json!({ "requestId": id }));
            // A server that reads nothing need not hear this either.
            let _ = stdio.queue.try_send(rpc::request(None, "notifications/cancelled", &params));
        }
    }
}

impl Stdio {
    pub(super) fn start(shared: &Arc<Shared>, table: &str, inbox: &Arc<Inbox>) -> Result<Stdio, Trouble> {
        let unstarted = |cause: io::Error| Trouble::new(format!("it cannot start: {cause}"));
        let boxes =
            shared.mcp.tools.boxes.as_ref().ok_or_else(|| Trouble::new("this run starts no boxes"))?;
        let ToolBox { stdin, stdout, stderr, life } = boxes.start(table).map_err(unstarted)?;
        let stdin = Sender::from_owned_fd(stdin).map_err(unstarted)?;
        let stdout = Receiver::from_owned_fd(stdout).map_err(unstarted)?;
        let stderr = Receiver::from_owned_fd(stderr).map_err(unstarted)?;
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let stdio = Stdio { queue: queue.clone(), state: Arc::default() };
        let (shared, inbox, state) = (Arc::clone(shared), Arc::clone(inbox), Arc::clone(&stdio.state));
        tokio::spawn(async move {
            let _life = life;
            let errors = tokio::spawn(keep_tail(stderr, Arc::clone(&state)));
            let trouble = tokio::select! {
                trouble = read(&shared, &inbox, &state, stdout, queue) => trouble,
                never = write(stdin, queued) => never,
                () = state.closing.notified() => return,
            };
            let _ = timeout(LAST_WORDS, errors).await;
            state.close(trouble);
        });
        Ok(stdio)
    }

    pub(super) async fn send(&self, message: String) -> Result<(), Trouble> {
        // The queue closes a moment before the cause is known, which the next request then gets.
        let _ = self.queue.send(message).await;
        lock(&self.state.closed).clone().map_or(Ok(()), Err)
    }

    pub(super) async fn request(&self, id: u64, message: String) -> Result<Object, Trouble> {
        let (sender, reply) = oneshot::channel();
        lock(&self.state.waiting).insert(id, sender);
        let _waiter = Waiter(self, id);
        self.send(message).await?;
        reply.await.map_err(|_| self.close(Trouble::new("it ended")))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.queue.is_closed() && lock(&self.state.closed).is_none()
    }

    pub(super) fn close(&self, trouble: Trouble) -> Trouble {
        self.state.close(trouble)
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        self.state.closing.notify_one();
    }
}

impl State {
    /// Ends the box, and fails each request that waits. The first cause counts.
    fn close(&self, trouble: Trouble) -> Trouble {
        let tail = String::from_utf8_lossy(lock(&self.tail).make_contiguous()).into_owned();
        let trouble = lock(&self.closed).get_or_insert(trouble.quoting(&tail)).clone();
        lock(&self.waiting).clear();
        self.closing.notify_one();
        trouble
    }
}

/// Never ends: when a server no longer reads, its output or its silence tells why.
async fn write(mut stdin: Sender, mut queued: mpsc::Receiver<String>) -> Trouble {
    while let Some(message) = queued.recv().await {
        let _ = stdin.write_all((message + "\n").as_bytes()).await;
    }
    std::future::pending().await
}

async fn read(
    shared: &Shared,
    inbox: &Inbox,
    state: &State,
    stdout: Receiver,
    queue: mpsc::Sender<String>,
) -> Trouble {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let mut line = Vec::new();
        match (&mut stdout).take(MAX_REPLY_BYTES as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Trouble::new("it ended, or its box did not start"),
            Ok(length) if length > MAX_REPLY_BYTES => {
                return Trouble::new(format!("it sent a message of over {} MiB", MAX_REPLY_BYTES >> 20));
            }
            Ok(_) => {}
        }
        match inbox.sort(shared, line.into()).await {
            Ok(Incoming::Reply(id, reply)) => {
                if lock(&state.waiting).remove(&id).is_some_and(|waiter| waiter.send(reply).is_ok()) {
                    inbox.replied();
                }
            }
            Ok(Incoming::Answer(answer)) => drop(queue.send(answer).await),
            Ok(Incoming::Nothing) => {}
            Err(trouble) => return trouble,
        }
        // One read can hold thousands of lines.
        tokio::task::coop::consume_budget().await;
    }
}

async fn keep_tail(mut stderr: Receiver, state: Arc<State>) {
    let mut piece = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut piece).await {
        {
            let mut tail = lock(&state.tail);
            tail.extend(piece.get(length.saturating_sub(TAIL_BYTES)..length).unwrap_or_default());
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
        sleep(ERROR_PAUSE).await;
    }
}
