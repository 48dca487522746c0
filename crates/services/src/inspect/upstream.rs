//! A session's connections to its server. Each has its own pair of events in the record.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::JoinSet;

use super::front::MAX_STREAMS;
use super::request::has_word;
use super::stream::Stream;
use super::{Session, Stop, expect};
use crate::body::{self, Body};
use crate::company::Via;
use crate::connection::{Connection, Failure, Slot};
use crate::proxy::link::{Link, fail};
use crate::proxy::{CHUNK_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, message};
use crate::tls::{HTTP1, HTTP2};
use crate::{dial, lock};

/// What an HTTP/2 server may send ahead, for one reply and for all. Less would slow a distant server.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const WINDOW_BYTES: u32 = 16 << 20;

pub(super) struct Upstreams {
    /// The leave that the session began with, until the first dial takes it.
    allowed: Mutex<Option<Connection>>,
    open: Mutex<Vec<Arc<Upstream>>>,
    /// Why the dial during the handshake failed. The first request can be told; the handshake could not.
    failed: Mutex<Option<Failure>>,
    /// Held during a first dial, since one HTTP/2 connection would serve all who wait.
    dialling: tokio::sync::Mutex<()>,
}

struct Upstream {
    sender: Mutex<Sender>,
    connection: Arc<Connection>,
    via: Option<Via>,
    /// The first connection shares the place of the program's own.
    _slot: Option<Slot>,
    /// Dropping it ends the task that drives the connection.
    _driver: JoinSet<()>,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

type Sending = Pin<Box<dyn Future<Output = hyper::Result<Response<Incoming>>> + Send>>;

impl Upstreams {
    pub(super) fn new(allowed: Connection) -> Upstreams {
        Upstreams {
            allowed: Mutex::new(Some(allowed)),
            open: Mutex::default(),
            failed: Mutex::default(),
            dialling: tokio::sync::Mutex::default(),
        }
    }

    /// A connection that can take a request now.
    fn ready(&self, one_at_a_time: bool) -> Option<Arc<Upstream>> {
        let mut open = lock(&self.open);
        // When the client sends one request at a time, a connection that is still busy never will be free.
        open.retain(|upstream| match &*lock(&upstream.sender) {
            Sender::Http1(sender) => sender.is_ready() || !(one_at_a_time || sender.is_closed()),
            Sender::Http2(sender) => !sender.is_closed(),
        });
        let is_free = |upstream: &&Arc<Upstream>| match &*lock(&upstream.sender) {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(_) => true,
        };
        open.iter().find(is_free).cloned()
    }
}

/// Dials ahead of the first request, to learn which version of HTTP the server would have chosen.
pub(super) async fn prefers_http2(session: &Session) -> bool {
    let dialled = dial(session, &[HTTP2, HTTP1]).await;
    let dialled = dialled.map_err(|failure| *lock(&session.upstreams.failed) = Some(failure));
    dialled.is_ok_and(|upstream| upstream.is_http2())
}

/// Sends `request`, and returns the server's response, fit to pass on.
pub(super) async fn exchange(session: &Session, request: Request<Body>) -> Result<Response<Body>, Stop> {
    let failed = |failure| Stop::from(message::failed(&session.target(), failure));
    let websocket = request.headers().contains_key(header::UPGRADE);
    let (upstream, mut response) = send(session, request).await?;
    let broken = |error: &dyn std::error::Error| failed(fail(&upstream.connection, error));
    let agreed = websocket && has_word(response.headers(), &header::UPGRADE, "websocket");
    message::prepare_response(&mut response, agreed).map_err(|cause| broken(&io::Error::other(cause)))?;
    // The first is this hop's business. The second would send the client to a port that is not inspected.
    for name in [header::TRANSFER_ENCODING, header::ALT_SVC] {
        response.headers_mut().remove(name);
    }
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let outside = hyper::upgrade::on(&mut response).await.map_err(|error| broken(&error))?;
        *lock(&session.websocket) = Some(outside);
    }
    // The body keeps its connection open, whatever becomes of the session.
    Ok(response.map(|incoming| {
        body::boxed(incoming.map_err(move |error| {
            fail(&upstream.connection, &*error);
            error
        }))
    }))
}

/// A server may close a kept connection at any time. A request that only reads is then sent once more.
async fn send(
    session: &Session,
    mut request: Request<Body>,
) -> Result<(Arc<Upstream>, Response<Body>), Stop> {
    let failed = |failure| Stop::from(message::failed(&session.target(), failure));
    let mut spare = None;
    if [Method::GET, Method::HEAD].contains(request.method()) && request.body().is_end_stream() {
        let (head, body) = request.into_parts();
        spare = Some(head.clone());
        request = Request::from_parts(head, body);
    }
    loop {
        let (upstream, reused) = connection_for(session, request.version()).await.map_err(failed)?;
        let sending = upstream.send(request).map_err(|error| failed(fail(&upstream.connection, &error)))?;
        match sending.await.map(|response| response.map(body::boxed)) {
            Ok(response) => {
                let response = upstream.via.iter().fold(response, |response, via| via.response(response));
                return Ok((upstream, response));
            }
            Err(error) if reused && !error.is_parse() && !error.is_user() => {
                request = Request::from_parts(spare.take().ok_or(Stop::HangUp)?, body::full(""));
                lock(&session.upstreams.open).retain(|open| !Arc::ptr_eq(open, &upstream));
            }
            Err(error) => return Err(failed(fail(&upstream.connection, &error))),
        }
    }
}

/// A connection for a client that speaks `version`, and whether it was open already.
async fn connection_for(session: &Session, version: Version) -> Result<(Arc<Upstream>, bool), Failure> {
    let (upstreams, one_at_a_time) = (&session.upstreams, version != Version::HTTP_2);
    let turn = upstreams.dialling.lock().await;
    if let Some(failure) = lock(&upstreams.failed).take() {
        return Err(failure);
    }
    if let Some(upstream) = upstreams.ready(one_at_a_time) {
        return Ok((upstream, true));
    }
    let _turn = lock(&upstreams.open).is_empty().then_some(turn);
    let alpn: &[&[u8]] = if one_at_a_time { &[HTTP1] } else { &[HTTP2, HTTP1] };
    Ok((dial(session, alpn).await?, false))
}

/// Adds a connection to the session's.
async fn dial(session: &Session, mut alpn: &[&[u8]]) -> Result<Arc<Upstream>, Failure> {
    let Session { shared, actor, site, upstreams, .. } = session;
    let subject = session.target().subject();
    let full = || Failure::Unreachable("the box has too many connections open".into());
    let is_first = lock(&upstreams.open).is_empty();
    let slot =
        if is_first { None } else { Some(shared.connections.admit(actor, &subject).ok_or_else(full)?) };
    let (stream, connection, via) = loop {
        let allowed = lock(&upstreams.allowed).take();
        let connection = allowed.map_or_else(|| shared.connections.reopen(actor, subject.clone()), Ok)?;
        let (stream, via) = if site.tls {
            (dial::dial(shared, &connection, &site.host, site.port).await?, None)
        } else {
            dial::plain(shared, &connection, &site.host, site.port).await?
        };
        let link = Link::inspected(stream, connection);
        let connection = Arc::clone(&link.connection);
        match Stream::start(session, link, alpn).await {
            Ok(stream) => break (stream, connection, via),
            Err(error) if error.kind() == io::ErrorKind::Unsupported && alpn == [HTTP1] => alpn = &[HTTP2],
            Err(error) => return Err(fail(&connection, &error)),
        }
    };
    let (sender, driver) = handshake(stream).await.map_err(|error| fail(&connection, &error))?;
    let upstream =
        Arc::new(Upstream { sender: Mutex::new(sender), connection, via, _slot: slot, _driver: driver });
    lock(&upstreams.open).push(Arc::clone(&upstream));
    Ok(upstream)
}

/// A driver's errors reach us through the request or the body that they break.
async fn handshake(stream: Stream) -> hyper::Result<(Sender, JoinSet<()>)> {
    let mut driver = JoinSet::new();
    if stream.is_http2 {
        let (sender, http) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_max_send_streams(MAX_STREAMS as usize)
            .max_frame_size(CHUNK_BYTES as u32)
            .max_send_buf_size(CHUNK_BYTES)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .handshake(TokioIo::new(stream))
            .await?;
        driver.spawn(async { drop(http.await) });
        return Ok((Sender::Http2(sender), driver));
    }
    let (mut sender, http) = http1::Builder::new()
        .max_buf_size(CHUNK_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    driver.spawn(async { drop(http.with_upgrades().await) });
    sender.ready().await?;
    Ok((Sender::Http1(sender), driver))
}

impl Upstream {
    fn is_http2(&self) -> bool {
        matches!(*lock(&self.sender), Sender::Http2(_))
    }

    fn send(&self, mut request: Request<Body>) -> Result<Sending, hyper::http::Error> {
        self.via.iter().for_each(|via| via.request(&mut request));
        Ok(match &mut *lock(&self.sender) {
            Sender::Http1(sender) => Box::pin(sender.send_request(as_http1(request))),
            Sender::Http2(sender) => Box::pin(sender.send_request(as_http2(request)?)),
        })
    }
}

fn as_http1(mut request: Request<Body>) -> Request<Body> {
    *request.version_mut() = Version::HTTP_11;
    let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    if !expects_body && !request.body().is_end_stream() {
        // A server that does not read such a body would take it for the next request, which no rule has seen.
        request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    expect::hold_body(request)
}

fn as_http2(mut request: Request<Body>) -> Result<Request<Body>, hyper::http::Error> {
    let host = request.headers_mut().remove(header::HOST);
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let uri = Uri::builder().scheme("https").authority(host.as_ref().map_or(&b""[..], HeaderValue::as_bytes));
    *request.uri_mut() = uri.path_and_query(path).build()?;
    *request.version_mut() = Version::HTTP_2;
    Ok(request)
}
