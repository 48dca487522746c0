//! The web page: a server on loopback that hands out `page/` and answers its questions in JSON.

mod agents;
mod api;
mod chain;
mod changes;
mod events;
mod guard;
mod index;
mod lines;
mod runs;

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use stockade_policy::Caller;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::api::{Api, Query};
use self::guard::Guard;
use crate::error::{Error, Result};
use crate::output;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD: usize = 16 * 1024;
const MAX_BODY: usize = 1024 * 1024;
/// Requests that are worked on at once.
const MAX_WORKERS: usize = 8;
/// For a request's head, also on an idle connection, and again for its body.
const PATIENCE: Duration = Duration::from_secs(10);
/// The pause after a failed `accept`, as when descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

const PAGE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/base.js"),
    include_str!("page/waiting.js"),
    include_str!("page/lists.js"),
    include_str!("page/timeline.js"),
    include_str!("page/spend.js"),
    include_str!("page/changes.js"),
    include_str!("page/run.js"),
    include_str!("page/fleet.js"),
    include_str!("page/main.js"),
);

/// Why a request is not served.
struct Refusal(StatusCode, String);

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        Refusal(StatusCode::CONFLICT, error.into().to_string())
    }
}

impl Refusal {
    fn bad(why: impl Into<String>) -> Refusal {
        Refusal(StatusCode::BAD_REQUEST, why.into())
    }

    fn missing(why: impl Into<String>) -> Refusal {
        Refusal(StatusCode::NOT_FOUND, why.into())
    }
}

type Answer<T = serde_json::Value> = std::result::Result<T, Refusal>;

struct Site {
    guard: Guard,
    api: Api,
}

pub fn serve(port: u16, fleet: Option<PathBuf>, caller: &Caller) -> Result<Infallible> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(MAX_WORKERS).build()?.block_on(async {
        let (listener, _closed_to_boxes) = listen(port).map_err(|cause| {
            Error::new(format!("cannot listen on 127.0.0.1:{port}: {cause}"))
                .hint("give another --port, or none for a free one")
        })?;
        let site = Arc::new(Site {
            guard: Guard::new(listener.local_addr()?.port())?,
            api: Api::new(caller, fleet),
        });
        output::print(&format!("{}\n", site.guard.url()))?;
        output::note("whoever has this address can approve steps and apply changes; Ctrl-C ends the page");
        accept(&listener, &site).await
    })
}

fn listen(port: u16) -> io::Result<(TcpListener, UnixDatagram)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(port != 0)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let closed = stockade_services::close_to_boxes(socket.local_addr()?.port())?;
    Ok((socket.listen(MAX_CONNECTIONS as u32)?, closed))
}

async fn accept(listener: &TcpListener, site: &Arc<Site>) -> Result<Infallible> {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD);
    loop {
        let place = Arc::clone(&places).acquire_owned().await?;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let site = Arc::clone(site);
        let service = service_fn(move |request| respond(Arc::clone(&site), request));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _place = place;
            let _ = connection.await;
        });
    }
}

async fn respond(site: Arc<Site>, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
    let (status, kind, body) = match route(site, request).await {
        Ok((kind, body)) => (StatusCode::OK, kind, body),
        Err(Refusal(status, why)) => (status, "text/plain; charset=utf-8", why),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    guard::protect(&mut response);
    Ok(response)
}

/// The type of the content, and the content.
async fn route(site: Arc<Site>, request: Request<Incoming>) -> Answer<(&'static str, String)> {
    let (head, body) = request.into_parts();
    let query = Query::parse(head.uri.query().unwrap_or_default());
    site.guard.admit(&head, &query)?;
    let body = match (&head.method, head.uri.path()) {
        (&Method::GET, "/") => return Ok(("text/html; charset=utf-8", site.guard.fill(PAGE))),
        (&Method::GET, "/style.css") => return Ok(("text/css; charset=utf-8", STYLE.into())),
        (&Method::GET, "/script.js") => return Ok(("text/javascript; charset=utf-8", SCRIPT.into())),
        (&Method::GET, _) => None,
        (&Method::POST, _) => match timeout(PATIENCE, Limited::new(body, MAX_BODY).collect()).await {
            Ok(Ok(body)) => Some(body.to_bytes()),
            _ => return Err(Refusal::bad("the request's body is over 1 MiB, or did not arrive")),
        },
        _ => return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET and POST are served".into())),
    };
    let work = move || {
        let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let answer = match body {
            None => site.api.get(&path, &query),
            Some(body) => site.api.post(&path, &body),
        };
        answer.map(|value| ("application/json", value.to_string()))
    };
    tokio::task::spawn_blocking(work).await?
}
