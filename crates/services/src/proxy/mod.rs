//! The proxy: `CONNECT` and SOCKS5 tunnels, and requests with absolute URIs.

pub(crate) mod client;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
pub(crate) mod link;
pub(crate) mod message;
mod upstream;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};
use stockade_gate::Actor;
use stockade_policy::Site;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::link::Link;
use self::upstream::Upstream;
use crate::body::{self, Body};
use crate::connection::{Failure, Slot};
use crate::route::{Far, Target};
use crate::socket::Socket;
use crate::{Shared, dial, gateway, inspect, lock, opening, socks, tunnel};

/// The first line and headers of a request or a response.
pub(crate) const MAX_HEAD_BYTES: usize = 64 * 1024;
pub(crate) const MAX_HEADERS: usize = 256;
/// The most of a body that moves in one step. Large steps make few system calls and wake-ups.
pub(crate) const CHUNK_BYTES: usize = 256 * 1024;
/// To send a request's head. An idle connection is closed after the same time.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// No HTTP request starts with this byte.
const SOCKS_VERSION: u8 = 5;

/// One connection from the program.
struct Session {
    shared: Arc<Shared>,
    actor: Actor,
    next: Mutex<Option<Next>>,
}

/// What the last request left for the rest of the connection.
enum Next {
    /// The way to its host, kept for another request to the same.
    Kept(Upstream),
    Inspected(Arc<inspect::Session>),
    /// It was a `CONNECT`.
    Connected(Far),
    /// Its server switched protocols, and has already sent these bytes.
    Switched(Link, Bytes),
}

pub(crate) async fn serve(shared: Arc<Shared>, actor: Actor, slot: Slot, stream: TcpStream) {
    let mut first = [0];
    if timeout(HEAD_TIMEOUT, stream.peek(&mut first)).await.is_err() {
        return;
    }
    if first == [SOCKS_VERSION] {
        // An error means that the client has gone, or has been told.
        let _ = serve_socks(shared, &actor, slot, stream).await;
        return;
    }
    let session = Session { shared, actor, next: Mutex::default() };
    let answer = |request, framed| session.answer(request, framed);
    let (mut inside, _, result) = client::speak(stream, true, HEAD_TIMEOUT, answer).await;
    let next = lock(&session.next).take().filter(|_| result.is_ok());
    match next {
        Some(Next::Connected(far)) => far.join(session.shared, slot, inside).await,
        Some(Next::Inspected(inspected)) if inspected.is_websocket() => {
            inspected.join_websocket(inside).await
        }
        Some(Next::Switched(Link { stream, connection, .. }, early)) => {
            if inside.write_all(&early).await.is_ok() {
                drop(early);
                let (inside, outside) = (Socket::Tcp(inside), Socket::Tcp(stream));
                tunnel::join(&session.shared.pipes, &connection, slot, inside, outside).await;
            }
        }
        unused => {
            drop(unused);
            client::close(inside, result).await;
        }
    }
}

async fn serve_socks(
    shared: Arc<Shared>,
    actor: &Actor,
    slot: Slot,
    mut stream: TcpStream,
) -> io::Result<()> {
    let (host, port) = socks::greet(&mut stream).await?;
    let far = Far::reach(&shared, actor, Target { host, port }.by_name(&shared)).await;
    socks::reply(&mut stream, far.as_ref().map(drop)).await?;
    if let Ok(far) = far {
        far.join(shared, slot, stream).await;
    }
    Ok(())
}

impl Session {
    /// An error closes the connection without a reply.
    async fn answer(
        &self,
        request: Request<Incoming>,
        framed: Result<(), &'static str>,
    ) -> io::Result<Response<Body>> {
        let bad = |cause: &str| Ok(message::last(body::text(StatusCode::BAD_REQUEST, cause)));
        let (target, tls) = match message::target_of(&request) {
            Ok((target, tls)) => (target.by_name(&self.shared), tls),
            Err(cause) => return bad(&cause),
        };
        let connect = request.method() == Method::CONNECT;
        let reply = match framed {
            _ if !connect && target.is_inspected(&self.shared) => {
                match (self.inspected(&target, tls).await, framed) {
                    (Ok(inspected), Ok(())) => return inspected.answer(request).await,
                    (Ok(inspected), Err(cause)) => {
                        Ok(Some(inspected.refuse(&inspect::Refusal::malformed(cause))))
                    }
                    (Err(failure), _) => Err(failure),
                }
            }
            Err(cause) => return bad(cause),
            Ok(()) if tls => return bad(message::ONLY_HTTP),
            Ok(()) if connect => self.connect(&target).await.map(Some),
            Ok(()) if target.is_gateway() => {
                return Ok(gateway::answer(&self.shared, &self.actor, request.map(body::boxed)).await);
            }
            Ok(()) => self.forward(&target, request.map(body::boxed)).await,
        };
        match (reply, framed) {
            (Ok(reply), _) => reply.ok_or_else(|| io::ErrorKind::ConnectionReset.into()),
            (Err(failure), Ok(())) => Ok(message::failed(&target, failure)),
            (Err(_), Err(cause)) => bad(cause),
        }
    }

    async fn connect(&self, target: &Target) -> Result<Response<Body>, Failure> {
        let far = Far::reach(&self.shared, &self.actor, target.clone()).await?;
        *lock(&self.next) = Some(Next::Connected(far));
        Ok(Response::new(body::full("")))
    }

    async fn inspected(&self, target: &Target, tls: bool) -> Result<Arc<inspect::Session>, Failure> {
        let site = Site { tls, host: target.host.clone(), port: target.port };
        let kept = lock(&self.next).take();
        let inspected = match kept {
            Some(Next::Inspected(inspected)) if inspected.site == site => inspected,
            _ => {
                let connection = opening::open(&self.shared, &self.actor, target).await?;
                Arc::new(inspect::Session::new(Arc::clone(&self.shared), site, connection))
            }
        };
        *lock(&self.next) = Some(Next::Inspected(Arc::clone(&inspected)));
        Ok(inspected)
    }

    /// `None` if a kept connection closed under the request. Doing the same to the client lets
    /// it decide, as it would without us, whether the request is safe to send again.
    async fn forward(
        &self,
        target: &Target,
        mut request: Request<Body>,
    ) -> Result<Option<Response<Body>>, Failure> {
        let upgrade = message::prepare_request(&mut request, target);
        let mut kept = match lock(&self.next).take() {
            Some(Next::Kept(upstream)) if upstream.target == *target => Some(upstream),
            _ => None,
        };
        if let Some(upstream) = &mut kept
            && !upstream.is_open().await
        {
            kept = None;
        }
        let reused = kept.is_some();
        let mut upstream = match kept {
            Some(upstream) => upstream.may_go_on().map(|()| upstream)?,
            None => self.dial(target).await?,
        };
        let mut response = match upstream.send(request).await {
            Ok(response) => response,
            Err(error) if reused && !error.is_parse() && !error.is_user() => return Ok(None),
            Err(error) => return Err(upstream.fail(&error)),
        };
        message::prepare_response(&mut response, upgrade)
            .map_err(|cause| upstream.fail(&io::Error::other(cause)))?;
        let next = if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (link, early) = upstream.into_link(&mut response).await?;
            Next::Switched(link, early)
        } else {
            Next::Kept(upstream)
        };
        *lock(&self.next) = Some(next);
        Ok(Some(response))
    }

    async fn dial(&self, target: &Target) -> Result<Upstream, Failure> {
        let connection = opening::open(&self.shared, &self.actor, target).await?;
        let (stream, via) = dial::plain(&self.shared, &connection, &target.host, target.port).await?;
        Upstream::start(target.clone(), Link::new(stream, connection), via).await
    }
}
