//! The model gateway. It takes this run's token at a few known endpoints, has each request screened
//! and paid for, and sends it on with the real key.

mod call;
mod fault;
mod fields;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod headers;
mod intake;
mod json;
mod leave;
mod listing;
mod meter;
mod port;
mod prompt;
mod reply;
pub(crate) mod room;
mod screen;
mod size;
pub(crate) mod sse;
mod stream;
mod target;
mod tool_calls;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use hyper::header::UPGRADE;
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use stockade_gate::Actor;
use stockade_policy::Api;

use self::fault::Fault;
pub(crate) use self::port::serve;
pub use self::screen::scrub;
use self::screen::{Endpoint, Screen};
use self::target::Target;
use crate::body::Body;
use crate::{Key, Shared};

pub(crate) struct Gateway {
    pub(crate) token: port::Token,
    /// By the route's name.
    keys: BTreeMap<String, Key>,
    screen: Screen,
    pub(crate) room: room::Room,
    /// The tokens of the run's longest Responses call, which the provider may have kept.
    stored: Arc<AtomicU64>,
}

/// A request from the box, less its body.
struct Asked<'a> {
    shared: &'a Arc<Shared>,
    actor: &'a Actor,
    head: &'a Parts,
}

impl Gateway {
    pub(crate) fn new(token: String, keys: BTreeMap<String, Key>) -> Gateway {
        Gateway {
            token: port::Token::new(&token),
            keys,
            screen: Screen::default(),
            room: room::Room::new(),
            stored: Arc::default(),
        }
    }
}

/// Answers one request, whether it came to the local port or through the proxy.
pub(crate) async fn answer(shared: &Arc<Shared>, actor: &Actor, request: Request<Body>) -> Response<Body> {
    if request.uri().path().trim_end_matches('/') == crate::MCP_PATH {
        return Box::pin(crate::mcp::answer(shared, actor, request)).await;
    }
    let (head, body) = request.into_parts();
    let target = Target::of(&head.method, head.uri.path());
    let api = match target {
        Target::Post(endpoint) => target::api_of(endpoint),
        _ => target::api_meant(&shared.gate.rules().policy, &head.headers),
    };
    let result = dispatch(&Asked { shared, actor, head: &head }, api, target, body).await;
    result.unwrap_or_else(|fault| {
        fault.record(&shared.gate, actor, &head);
        fault.response(api)
    })
}

async fn dispatch(asked: &Asked<'_>, api: Api, target: Target, body: Body) -> Result<Response<Body>, Fault> {
    let headers = &asked.head.headers;
    if headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        // At this status, clients fall back on plain requests.
        return Err(Fault::harmless(StatusCode::UPGRADE_REQUIRED, "the model gateway takes no WebSockets"));
    }
    let unknown = "the model gateway has no such endpoint: it serves chat/completions, responses, \
                   embeddings, messages, their token counts, and models";
    match target {
        Target::Probe => Err(Fault::harmless(StatusCode::NOT_FOUND, unknown)),
        _ if !asked.shared.gateway.token.admits(headers) => {
            Err(Fault::refused(StatusCode::UNAUTHORIZED, "the model gateway takes only this run's token")
                .fix("send $STOCKADE_RUN_TOKEN as the API key"))
        }
        Target::Unknown => Err(Fault::refused(StatusCode::FORBIDDEN, unknown)),
        Target::Models => listing::all(asked, api).await,
        Target::Model(name) => listing::one(asked, api, &name).await,
        Target::Post(endpoint) => call::answer(asked, endpoint, body).await,
    }
}
