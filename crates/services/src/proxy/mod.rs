//! The HTTP proxy: `CONNECT` tunnels, and plain requests with absolute URIs.

mod client;
mod message;
mod upstream;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use stockade_gate::Actor;
use stockade_policy::Host;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::client::{Client, Framing};
use self::message::Target;
use self::upstream::{Link, Upstream};
use crate::connection::{Failure, Slot};
use crate::socket::Socket;
use crate::{Shared, dial, lock, tunnel};

/// The first line and headers of a request or a response, and the most that we buffer of a body.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;
/// To send a request's head. An idle connection is closed after the same time.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client may go on sending after our last reply.
const LINGER: Duration = Duration::from_secs(2);

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// One connection from the program.
struct Session {
    shared: Arc<Shared>,
    actor: Actor,
    /// The connection that served the last request, kept for the next one to the same host.
    kept: Mutex<Option<Upstream>>,
    /// Set when a reply turns this connection into a tunnel: its far side, and what that has already sent.
    tunnel: Mutex<Option<(Link, Bytes)>>,
}

pub(crate) async fn serve(shared: Arc<Shared>, actor: Actor, slot: Slot, stream: TcpStream) {
    let session = Session { shared, actor, kept: Mutex::default(), tunnel: Mutex::default() };
    let (mut inside, result) = session.speak_http(stream).await;
    lock(&session.kept).take();
    let tunnel = lock(&session.tunnel).take();
    match (result, tunnel) {
        (Ok(()), Some((Link { stream, connection }, early))) => {
            if inside.write_all(&early).await.is_ok() {
                drop(early);
                let (inside, outside) = (Socket::Tcp(inside), Socket::Tcp(stream));
                tunnel::join(&session.shared.pipes, &connection, slot, inside, outside).await;
            }
        }
        // The far side broke off, and a clean end could pass for the end of its reply.
        (Err(error), _) if error.is_user() => Socket::Tcp(inside).reset_on_close(),
        // Closing on unread bytes sends a reset, and a client that is still sending would miss our reply.
        _ => {
            let _ = inside.shutdown().await;
            let _ = timeout(LINGER, tokio::io::copy(&mut inside, &mut tokio::io::sink())).await;
        }
    }
}

impl Session {
    /// Answers requests until there can be no more, then gives the stream back.
    async fn speak_http(&self, stream: TcpStream) -> (TcpStream, hyper::Result<()>) {
        let framing = Arc::new(Mutex::new(Framing::default()));
        let service = service_fn(|request: Request<Incoming>| {
            // This must come before hyper reads on, so it is not part of the future.
            let framed = lock(&framing).check(&request);
            Box::pin(self.answer(request, framed))
        });
        let mut http = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .max_header_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true)
            .serve_connection(TokioIo::new(Client::new(stream, Arc::clone(&framing))), service);
        let result = std::future::poll_fn(|context| http.poll_without_shutdown(context)).await;
        // `Client` never reads past a head, so hyper holds none of a tunnel's bytes.
        (http.into_parts().io.into_inner().into_stream(), result)
    }

    /// An error closes the connection without a reply.
    async fn answer(
        &self,
        request: Request<Incoming>,
        framed: Result<(), &'static str>,
    ) -> io::Result<Reply> {
        let mut target = match framed.map_err(String::from).and_then(|()| Target::of(&request)) {
            Ok(target) => target,
            Err(cause) => {
                let mut reply = text(StatusCode::BAD_REQUEST, &cause);
                reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                return Ok(reply);
            }
        };
        // A client that looks a name up itself asks for the address that our DNS gave it.
        if let Host::Address(address) = target.host {
            target.host = self.shared.names.host_at(address);
        }
        let reply = if request.method() == Method::CONNECT {
            self.connect(&target).await.map(Some)
        } else {
            self.forward(&target, request).await
        };
        let target = target.subject().target();
        match reply {
            Ok(reply) => reply.ok_or_else(|| io::ErrorKind::ConnectionReset.into()),
            Err(Failure::Denied(decision)) => {
                let fix = decision.fix.map(|fix| format!("\n  fix: {fix}")).unwrap_or_default();
                Ok(text(StatusCode::FORBIDDEN, &format!("denied {target}: {}{fix}", decision.reason)))
            }
            Err(Failure::Unreachable(cause)) => {
                Ok(text(StatusCode::BAD_GATEWAY, &format!("cannot reach {target}: {cause}")))
            }
        }
    }

    async fn connect(&self, target: &Target) -> Result<Reply, Failure> {
        let link = self.dial(target).await?;
        *lock(&self.tunnel) = Some((link, Bytes::new()));
        Ok(Response::new(Either::Right(Full::default())))
    }

    /// `None` if a kept connection closed under the request. Doing the same to the client lets
    /// it decide, as it would without us, whether the request is safe to send again.
    async fn forward(
        &self,
        target: &Target,
        mut request: Request<Incoming>,
    ) -> Result<Option<Reply>, Failure> {
        let upgrade = message::prepare_request(&mut request, target);
        let mut kept = lock(&self.kept).take().filter(|upstream| upstream.target == *target);
        if let Some(upstream) = &mut kept
            && !upstream.is_open().await
        {
            kept = None;
        }
        let reused = kept.is_some();
        let mut upstream = match kept {
            Some(upstream) => upstream,
            None => Upstream::start(target.clone(), self.dial(target).await?).await?,
        };
        let mut response = match upstream.send(request).await {
            Ok(response) => response,
            Err(error) if reused && !error.is_parse() && !error.is_user() => return Ok(None),
            Err(error) => return Err(upstream.fail(&error)),
        };
        message::prepare_response(&mut response, upgrade)
            .map_err(|cause| upstream.fail(&io::Error::other(cause)))?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let tunnel = upstream.into_link(&mut response).await?;
            *lock(&self.tunnel) = Some(tunnel);
        } else {
            *lock(&self.kept) = Some(upstream);
        }
        Ok(Some(response.map(Either::Left)))
    }

    async fn dial(&self, target: &Target) -> Result<Link, Failure> {
        let connection = self.shared.connections.open(&self.actor, target.subject())?;
        let stream = dial::dial(&self.shared, &connection, &target.host, target.port).await?;
        Ok(Link { stream, connection: Arc::new(connection) })
    }
}

/// A reply in our own words.
fn text(status: StatusCode, words: &str) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("stockade: {words}\n"))));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}
