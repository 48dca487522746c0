//! The program's side of an inspected connection: finds out what it speaks, and serves that.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::server::Acceptor;
use stockade_policy::{Host, Site};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::batched::Batched;
use super::request::same_host;
use super::{Refusal, Session, upstream};
use crate::Shared;
use crate::body::{self, Body};
use crate::connection::Connection;
use crate::proxy::client::{self, Source, Tls};
use crate::proxy::{CHUNK_BYTES, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::route::Target;
use crate::tls::{self, HTTP1, HTTP2};

/// For the program's first byte, and for each of its two turns in a TLS handshake.
pub(super) const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// With no request under way. It is also the time to send an HTTP/1 request's head.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Requests at once on one HTTP/2 connection.
pub(super) const MAX_STREAMS: u32 = 100;
const READ_BYTES: usize = 32 * 1024;
/// What an HTTP/2 client may send ahead, for one request and for all.
const STREAM_WINDOW_BYTES: u32 = 512 * 1024;
const WINDOW_BYTES: u32 = 2 << 20;

/// Serves a connection that the gate has allowed to an inspected `target`.
pub(crate) async fn serve(shared: Arc<Shared>, target: Target, connection: Connection, stream: TcpStream) {
    let mut first = [0];
    let peeked = timeout(OPENING_TIMEOUT, stream.peek(&mut first)).await;
    let site = Site { tls: first == [tls::HANDSHAKE_RECORD], host: target.host, port: target.port };
    let mut session = Session::new(shared, site, connection);
    let served = match peeked {
        Err(_) => Err(late()),
        // The program only wanted to know whether the port is open.
        Ok(Ok(0) | Err(_)) => Ok(()),
        Ok(Ok(_)) if session.site.tls => match accept(&mut session, stream).await {
            Ok(stream) if stream.get_ref().1.alpn_protocol() == Some(HTTP2) => {
                return speak_http2(Arc::new(session), stream).await;
            }
            Ok(stream) => return speak_http1(&session, stream).await,
            Err(refusal) => Err(refusal),
        },
        Ok(Ok(_)) if first.iter().all(u8::is_ascii_alphabetic) => return speak_http1(&session, stream).await,
        Ok(Ok(_)) => Err(Refusal::unreadable("the program speaks another protocol")),
    };
    if let Err(refusal) = served {
        session.record(&refusal);
    }
}

fn late() -> Refusal {
    Refusal::unreadable(format!("the program said nothing for {} seconds", OPENING_TIMEOUT.as_secs()))
}

/// Answers the TLS handshake in the server's name.
async fn accept(session: &mut Session, stream: TcpStream) -> Result<Tls, Refusal> {
    let acceptor = LazyConfigAcceptor::new(Acceptor::default(), BufReader::with_capacity(READ_BYTES, stream));
    let start = timeout(OPENING_TIMEOUT, acceptor).await.map_err(|_| late())?;
    let start =
        start.map_err(|error| Refusal::unreadable(format!("the TLS handshake cannot be read ({error})")))?;
    let hello = start.client_hello();
    if let Some(name) = hello.server_name() {
        let named = name.parse::<Host>().ok().filter(|named| same_host(named, &session.site.host));
        session.site.host = named.ok_or_else(|| Refusal::other_site("the TLS handshake", name))?;
    }
    let offers =
        |wanted| hello.alpn().is_some_and(|mut protocols| protocols.any(|protocol| protocol == wanted));
    let offered = (offers(HTTP1), offers(HTTP2));
    let alpn: &[&[u8]] = match offered {
        // A client that speaks both gets what it would have had without us, and no translation.
        (true, true) if !upstream::prefers_http2(session).await => &[HTTP1],
        // Whatever it has in mind is refused when it turns out not to be HTTP/1.
        (false, false) => &[],
        _ => &[HTTP2, HTTP1],
    };
    let authority = session.shared.authority.as_ref();
    let config = authority.and_then(|authority| authority.answer_as(&session.site.host, alpn).ok());
    let config = config.ok_or_else(|| Refusal::unreadable("no certificate can be made for this name"))?;
    let finish = start.into_stream_with(config, |tls| tls.set_buffer_limit(Some(CHUNK_BYTES)));
    timeout(OPENING_TIMEOUT, finish).await.map_err(|_| late())?.map_err(|error| {
        match tls::objection(&error) {
            Some(rustls::Error::PeerIncompatible(cause)) => Refusal::new(
                format!("the program's TLS is too old or too narrow ({cause:?})"),
                "use a client with TLS 1.2 or 1.3, and ECDSA certificates",
            ),
            Some(cause) => Refusal::certificate(format!("the program broke off the TLS handshake ({cause})")),
            // Clients also drop a connection that they opened in advance.
            None => Refusal::certificate("the program hung up during the TLS handshake").quiet(),
        }
    })
}

async fn speak_http1(session: &Session, stream: impl Source) {
    let spoke = &AtomicBool::new(false);
    // Over TLS nobody half-closes, so the end of the client's bytes can cancel its request at once.
    let (stream, early, result) =
        client::speak(stream, !session.site.tls, IDLE_TIMEOUT, |request, framed| {
            spoke.store(true, Relaxed);
            async move {
                match framed {
                    Ok(()) => session.answer(request).await,
                    Err(cause) => Ok(session.refuse(&Refusal::malformed(cause))),
                }
            }
        })
        .await;
    match &result {
        Ok(()) if session.is_websocket() => {
            let (reader, writer) = tokio::io::split(stream);
            return session
                .join_websocket(tokio::io::join(AsyncReadExt::chain(&*early, reader), writer))
                .await;
        }
        Err(error) if error.is_parse_too_large() => session.record(&Refusal::new(
            format!("a request's head is over {} KiB or {MAX_HEADERS} headers", MAX_HEAD_BYTES / 1024),
            "have the program send less in the URL and the headers",
        )),
        Err(error) if error.is_parse() => {
            session.record(&Refusal::unreadable(format!("the program's bytes are not HTTP/1 ({error})")));
        }
        Err(error) if error.is_timeout() && !spoke.load(Relaxed) => {
            let what = format!("the program made no request for {} seconds", IDLE_TIMEOUT.as_secs());
            session.record(&Refusal::unreadable(what).quiet());
        }
        _ => {}
    }
    client::close(stream, result).await;
}

async fn speak_http2(session: Arc<Session>, stream: Tls) {
    // Each request holds a receiver until its reply has been sent, and counts itself on arrival.
    let requests = &watch::Sender::new(0_u64);
    let service = service_fn(|request| {
        requests.send_modify(|count| *count += 1);
        answer_stream(Arc::clone(&session), request, requests.subscribe())
    });
    let idle = async {
        loop {
            requests.closed().await;
            let before = *requests.borrow();
            let mut watching = requests.subscribe();
            if timeout(IDLE_TIMEOUT, watching.wait_for(|count| *count != before)).await.is_err() {
                return;
            }
        }
    };
    let stream = Batched::new(stream);
    let mut http = pin!(
        http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_send_buf_size(CHUNK_BYTES)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream.clone()), service)
    );
    tokio::select! {
        () = stream.drive(http.as_mut()) => return,
        () = idle => http.as_mut().graceful_shutdown(),
    }
    // A request that crossed our farewell is still served.
    while timeout(client::LINGER, stream.drive(http.as_mut())).await.is_err() && !requests.is_closed() {}
}

/// A stream costs as much memory as a connection, so it takes a connection's place.
async fn answer_stream(
    session: Arc<Session>,
    request: Request<Incoming>,
    under_way: watch::Receiver<u64>,
) -> std::io::Result<Response<Body>> {
    let Some(slot) = session.shared.connections.admit(&session.actor, &session.target().subject()) else {
        return Ok(body::text(StatusCode::SERVICE_UNAVAILABLE, "the box has too many connections open"));
    };
    let response = session.answer(request).await?;
    let held_until_the_body_ends = move |error| {
        let _ = (&slot, &under_way);
        error
    };
    Ok(response.map(|body| body::boxed(body.map_err(held_until_the_body_ends))))
}
