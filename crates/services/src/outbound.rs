//! An HTTP/1.1 client for endpoints that the manifest names for stockade itself. It keeps
//! connections for the next request, and follows no redirect.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use stockade_policy::Site;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::body::{self, Body};
use crate::dial::{self, DIAL_TIMEOUT};
use crate::{Shared, lock, tls};

/// Idle connections kept for each site.
const MAX_IDLE: usize = 32;
/// Routers forget an idle connection without telling either end, so an older one is not used.
const IDLE_LIFE: Duration = Duration::from_secs(50);
/// A kept connection that breaks this soon was being closed as the request left, which is then sent again.
const CLOSING_TIME: Duration = Duration::from_millis(500);

type Sender = http1::SendRequest<Full<Bytes>>;
type Idle = HashMap<Site, Vec<(Sender, Instant)>>;

#[derive(Default)]
pub(crate) struct Outbound {
    idle: Arc<Mutex<Idle>>,
}

/// Why a request has no reply.
pub(crate) struct Unanswered {
    pub(crate) cause: String,
    /// The server may have acted on the request.
    pub(crate) sent: bool,
}

/// Sends `request`, whose URI is a path. Dropping the future or the reply's body closes the connection.
pub(crate) async fn send(
    shared: &Shared,
    site: &Site,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Body>, Unanswered> {
    let unsent = |cause| Unanswered { cause, sent: false };
    let host = HeaderValue::try_from(site.authority()).map_err(|error| unsent(error.to_string()))?;
    request.headers_mut().insert(HOST, host);
    let outbound = &shared.outbound;
    let broken = |error: hyper::Error| Unanswered { cause: describe(&error), sent: true };
    if let Some(sender) = outbound.take(site) {
        let start = Instant::now();
        match outbound.exchange(site, sender, request.clone()).await {
            Err(error) if !error.is_parse() && start.elapsed() < CLOSING_TIME => {}
            result => return result.map_err(broken),
        }
    }
    let sender = connect(shared, site).await.map_err(unsent)?;
    outbound.exchange(site, sender, request).await.map_err(broken)
}

impl Outbound {
    fn take(&self, site: &Site) -> Option<Sender> {
        let mut idle = lock(&self.idle);
        let kept = idle.get_mut(site)?;
        kept.retain(|(sender, since)| sender.is_ready() && since.elapsed() < IDLE_LIFE);
        kept.pop().map(|(sender, _)| sender)
    }

    async fn exchange(
        &self,
        site: &Site,
        mut sender: Sender,
        request: Request<Full<Bytes>>,
    ) -> hyper::Result<Response<Body>> {
        let response = sender.send_request(request).await?;
        let (idle, site) = (Arc::clone(&self.idle), site.clone());
        tokio::spawn(async move {
            // It is ready again once the whole body has been read.
            if sender.ready().await.is_ok() {
                let mut idle = lock(&idle);
                let kept = idle.entry(site).or_default();
                if kept.len() < MAX_IDLE {
                    kept.push((sender, Instant::now()));
                }
            }
        });
        let is_framed =
            [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers().contains_key(name));
        Ok(if is_framed {
            response.map(body::boxed)
        } else {
            response.map(|body| body::boxed(UntilClose(body)))
        })
    }
}

/// A body that ends when its connection does. Small servers close without the farewell that TLS asks for,
/// and other clients take that as the end.
struct UntilClose(Incoming);

impl hyper::body::Body for UntilClose {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let is_close = |error: &hyper::Error| {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
        };
        let frame = Pin::new(&mut self.0).poll_frame(context);
        frame.map(|frame| frame.filter(|frame| !frame.as_ref().is_err_and(is_close)))
    }
}

async fn connect(shared: &Shared, site: &Site) -> Result<Sender, String> {
    let stream = dial::own(shared, &site.host, site.port).await.map_err(|failure| failure.to_string())?;
    if !site.tls {
        return start(stream).await;
    }
    match timeout(DIAL_TIMEOUT, tls::connect(shared, &site.host, stream, &[b"http/1.1"])).await {
        Ok(Ok(stream)) => start(stream).await,
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("no TLS handshake within {} seconds", DIAL_TIMEOUT.as_secs())),
    }
}

async fn start(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Sender, String> {
    let (sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(|error| describe(&error))?;
    // Its errors reach us through the request or the body that they break.
    tokio::spawn(connection);
    Ok(sender)
}

/// An error and its cause, on one line. The box reads it and takes on no label, so the text of an HTTP/2
/// server's `GOAWAY` is cut off.
pub(crate) fn describe(error: &dyn Error) -> String {
    let mut text = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
    text.truncate(text.find(" (b\"").unwrap_or(text.len()));
    text
}
