//! The step that opens a connection to a host, and whether the breaker needs to see inside it.

use rustls::server::Acceptor;
use stockade_gate::{Actor, Pending};
use stockade_policy::Verdict;
use tokio::net::TcpStream;

use crate::connection::{Connection, Failure};
use crate::route::Target;
use crate::tls::{HTTP1, HTTP2};
use crate::{Shared, asking, leak, lookup};

const HTTPS_PORT: u16 = 443;
/// A TLS client's first message is under 2 KiB, and comes in one piece.
const HELLO_BYTES: usize = 8 * 1024;

/// Asks the gate, and does not wait. Nothing has been looked up or dialled.
pub(crate) fn begin(shared: &Shared, actor: &Actor, target: &Target) -> Pending {
    let subject = target.subject();
    let mut decision = shared.gate.decide(&subject);
    if shared.leak.is_some()
        && matches!(decision.verdict, Verdict::Allow | Verdict::Ask)
        && !lookup::is_written_out(shared, &target.host, target.port)
    {
        decision = leak::weigh_name(shared, &subject, &target.host).unwrap_or(decision);
    }
    shared.gate.hold(actor, &subject, decision, || format!("a connection to {}", subject.target()))
}

/// Waits for the answer to [`begin`].
pub(crate) async fn finish(
    shared: &Shared,
    actor: &Actor,
    target: &Target,
    pending: Pending,
) -> Result<Connection, Failure> {
    let step = asking::wait(pending).await.map_err(Failure::Denied)?;
    shared.connections.opened(actor, target.subject(), step)
}

pub(crate) async fn open(shared: &Shared, actor: &Actor, target: &Target) -> Result<Connection, Failure> {
    finish(shared, actor, target, begin(shared, actor, target)).await
}

/// Whether a tunnel must be inspected after all. The server's half of a TLS handshake would trip the breaker
/// against this very connection, before its request was sent. Inspected, only the reply counts.
pub(crate) async fn needs_inspection(
    shared: &Shared,
    target: &Target,
    inside: &TcpStream,
    outside: &TcpStream,
) -> bool {
    if shared.authority.is_none() || !reply_would_close(shared, target) {
        return false;
    }
    let mut first = vec![0; HELLO_BYTES];
    let length = tokio::select! {
        biased;
        length = inside.peek(&mut first) => length.unwrap_or(0),
        // In TLS the client speaks first.
        _ = outside.readable() => 0,
    };
    opens_https(first.get(..length).unwrap_or_default(), target.port).unwrap_or(false)
}

fn reply_would_close(shared: &Shared, target: &Target) -> bool {
    let (rules, subject, mut labels) = (shared.gate.rules(), target.subject(), shared.gate.labels());
    labels.merge(&rules.labels_from(&subject));
    labels.tripped() && !rules.may_receive(&subject)
}

/// `None` if `first` is no TLS hello.
pub(crate) fn opens_https(mut first: &[u8], port: u16) -> Option<bool> {
    let mut acceptor = Acceptor::default();
    while !first.is_empty() {
        acceptor.read_tls(&mut first).ok()?;
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some(match accepted.client_hello().alpn() {
                Some(mut protocols) => protocols.any(|protocol| protocol == HTTP1 || protocol == HTTP2),
                None => port == HTTPS_PORT,
            });
        }
    }
    None
}
