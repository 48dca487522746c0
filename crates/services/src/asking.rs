//! Waits for a person on behalf of a client, for as long as that client does, and words what is shown.

use std::borrow::Cow;
use std::fmt::Write;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stockade_gate::{Pending, Step};
use stockade_policy::{Decision, OnDenial, Verdict};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::{Shared, listeners};

/// How often a waiting client is looked at. Its bytes are left unread, so no read would show its end.
const LOOK_PAUSE: Duration = Duration::from_millis(100);
/// The same for one that has stopped sending, where a look costs more.
const HALF_CLOSED_PAUSE: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// The program's connection that this task serves.
    static CLIENT: Client;
}

/// Our end of it, and the box's first process.
#[derive(Clone)]
pub(crate) struct Client(Option<Arc<(TcpStream, u32)>>);

impl Client {
    /// It costs a descriptor, so it is kept only in a run whose steps can wait.
    pub(crate) fn of(stream: &impl AsFd, shared: &Shared) -> Client {
        let policy = &shared.gate.rules().policy;
        let can_ask = policy.on_denial == OnDenial::Ask
            || !(policy.ask.is_empty() && policy.flow.private.is_empty() && policy.leak.is_none())
            || !policy.delegates.is_empty()
            || shared.gate.labels().private.is_some()
            || shared.mcp.mailbox().is_some();
        let socket = can_ask.then(|| stream.as_fd().try_clone_to_owned().ok()).flatten();
        Client(socket.map(|socket| Arc::new((socket.into(), shared.listeners.init_pid))))
    }

    /// The client of this task. An HTTP/2 stream has none: its task ends when it is reset.
    pub(crate) fn current() -> Client {
        CLIENT.try_with(Client::clone).unwrap_or(Client(None))
    }

    /// Does `work` for this client.
    pub(crate) fn serve<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CLIENT.scope(self, work)
    }

    /// Whether it has hung up by now.
    pub(crate) fn is_gone(&self) -> bool {
        let Some((socket, pid)) = self.0.as_deref() else { return false };
        let is_held = || {
            Some(listeners::is_held(*pid, socket.peer_addr().ok()?.port(), socket.local_addr().ok()?.port()))
        };
        poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
            && is_held() != Some(true)
    }

    pub(crate) async fn hangs_up(self) {
        let Some((socket, init_pid)) = self.0.as_deref() else { return std::future::pending().await };
        while poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Timespec::default())) != Ok(1) {
            sleep(LOOK_PAUSE).await;
        }
        // It has sent its last byte. If it still holds its socket, it waits for the reply, as `nc -N` does.
        let (Ok(theirs), Ok(ours), pid) = (socket.peer_addr(), socket.local_addr(), *init_pid) else {
            return;
        };
        let is_held = move || listeners::is_held(pid, theirs.port(), ours.port());
        while spawn_blocking(is_held).await.unwrap_or(false) {
            sleep(HALF_CLOSED_PAUSE).await;
        }
    }
}

/// The step if it is allowed, or else its denial. A client that hangs up withdraws it.
pub(crate) async fn wait(pending: Pending) -> Result<Step, Decision> {
    tokio::select! {
        biased;
        step = pending => if step.allowed() { Ok(step) } else { Err(step.decision) },
        () = Client::current().hangs_up() => Err(decision(Verdict::Deny, "the program stopped waiting", None)),
    }
}

/// A decision that the rules do not make.
pub(crate) fn decision(
    verdict: Verdict,
    reason: impl Into<Cow<'static, str>>,
    fix: Option<String>,
) -> Decision {
    Decision { verdict, reason: reason.into(), fix, quiet: false, origin: None }
}

/// A request's first line and headers. No header's name has a bracket, so none can pass for our remarks.
pub(crate) fn head_text(first_line: &str, headers: &HeaderMap) -> String {
    let mut text = format!("{first_line}\n");
    for (name, value) in headers {
        let _ = match str::from_utf8(value.as_bytes()) {
            Ok(value) => writeln!(text, "{name}: {value}"),
            Err(_) => writeln!(text, "{name} (escaped): {}", value.as_bytes().escape_ascii()),
        };
    }
    text
}

/// `head`, and then every byte of `body`.
pub(crate) fn shown(head: &str, body: &[u8]) -> String {
    match str::from_utf8(body) {
        Ok(text) => format!("{head}\n{text}"),
        Err(_) => format!("{head}(not text: {} bytes, in base64)\n\n{}", body.len(), STANDARD.encode(body)),
    }
}
