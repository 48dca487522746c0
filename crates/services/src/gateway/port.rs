//! Serves connections to the local port, and knows this run's token. It knows nothing of models.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};
use stockade_gate::Actor;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connection::Slot;
use crate::{Shared, body};

/// The first line and headers of a request, and the most that a connection buffers.
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// To send a request's head. An idle connection is closed after the same time, which is longer than
/// clients keep one, so that none sends a request on a connection that we are closing.
const HEAD_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a client may go on sending after our last reply.
const LINGER: Duration = Duration::from_secs(5);

/// The digest of this run's token. Digests are compared, so the time taken says nothing of the token.
pub(crate) struct Token(Vec<u8>);

impl Token {
    pub(super) fn new(token: &str) -> Token {
        Token(Sha256::digest(token).to_vec())
    }

    /// Whether the request holds the token, as `x-api-key` or as a Bearer token.
    pub(crate) fn admits(&self, headers: &HeaderMap) -> bool {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let credentials = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let offered = [text("x-api-key"), bearer.map(|(_, token)| token.trim())];
        offered.into_iter().flatten().any(|token| !token.is_empty() && Token::new(token).0 == self.0)
    }
}

pub(crate) async fn serve(shared: Arc<Shared>, actor: Actor, mut slot: Slot, stream: TcpStream) {
    // Once the box is dead nobody waits for a reply, so the end of the run need not either.
    slot.done_sending();
    let service = service_fn(|request: Request<Incoming>| {
        let answer = super::answer(&shared, &actor, request.map(body::boxed));
        Box::pin(async { Ok::<_, Infallible>(answer.await) })
    });
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    // However it ends, there is nobody to tell.
    let _ = std::future::poll_fn(|context| http.poll_without_shutdown(context)).await;
    // This drops an unfinished answer, which hangs up on the provider.
    let mut stream = http.into_parts().io.into_inner();
    // Closing on unread bytes sends a reset, and a client that is still sending would miss our reply.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
