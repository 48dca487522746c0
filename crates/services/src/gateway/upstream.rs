//! One exchange with a route's provider. The key goes in here, and nothing that leaves holds it.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};
use stockade_policy::{Api, ModelRoute};

use super::{Asked, Fault, headers};
use crate::body::{self, Body};
use crate::outbound::{self, Unanswered};
use crate::secrets;

const MAX_ERROR_BYTES: usize = 1 << 20;

pub(super) enum Outcome {
    /// A 2xx reply, whose body is still to come.
    Accepted(Response<Body>),
    /// Any other reply, read whole.
    Rejected(Response<Bytes>),
    Unanswered(Unanswered),
}

/// Sends the request to `path` below the route's URL.
pub(super) async fn send(asked: &Asked<'_>, route: &ModelRoute, path: &str, body: Bytes) -> Outcome {
    exchange(asked, route, path, body).await.unwrap_or_else(|Unanswered { cause, sent }| {
        let cause = format!("route `{}` at {}: {cause}", route.name, route.url.site);
        Outcome::Unanswered(Unanswered { cause, sent })
    })
}

async fn exchange(
    asked: &Asked<'_>,
    route: &ModelRoute,
    path: &str,
    body: Bytes,
) -> Result<Outcome, Unanswered> {
    let failure = |cause: &str, sent| Unanswered { cause: cause.into(), sent };
    let gateway = &asked.shared.gateway;
    let base = route.url.path.trim_end_matches('/');
    let version = if route.api == Api::Anthropic && !base.ends_with("/v1") { "/v1" } else { "" };
    let uri = format!("{base}{version}/{path}{}", headers::query(asked.head.uri.query()));

    let mut sent = headers::to_provider(&asked.head.headers);
    // A compressed reply could not be metered.
    sent.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if !body.is_empty() {
        sent.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let key = gateway.keys.get(&route.name);
    if let Some(key) = key {
        let authorized = headers::authorize(&mut sent, route.api, key);
        authorized.map_err(|_| failure("its key has characters that no header can hold", false))?;
    }
    let request = Request::builder().method(&asked.head.method).uri(uri).body(Full::new(body));
    let mut request = request.map_err(|error| failure(&error.to_string(), false))?;
    *request.headers_mut() = sent;

    let mut response = outbound::send(asked.shared, &route.url.site, request).await?;
    let status = response.status();
    if status.is_redirection() || status.is_informational() {
        return Err(failure(
            &format!("it answered {status}, and redirects are not followed: check its url"),
            false,
        ));
    }
    if response.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        return Err(failure("it compressed its reply, though asked not to", status.is_success()));
    }
    if let Some(key) = key {
        response = secrets::scrub_key(&key.value, response);
    }
    headers::to_box(response.headers_mut());
    if status.is_success() {
        return Ok(Outcome::Accepted(response));
    }
    let (head, body) = response.into_parts();
    let text = gateway.room.read(body, MAX_ERROR_BYTES).await;
    let text =
        text.map_err(|shortfall| failure(&format!("{status}: {}", shortfall.of_reply().reason), false))?;
    Ok(Outcome::Rejected(Response::from_parts(head, text)))
}

impl Outcome {
    /// Why the route's fallback should be tried, if it should.
    pub(super) fn cause_to_fall_back(&self) -> Option<String> {
        match self {
            Outcome::Rejected(reply) if reply.status().is_server_error() || reply.status() == 429 => {
                Some(format!("the provider answered {}", reply.status().as_u16()))
            }
            Outcome::Unanswered(failure) => Some(failure.cause.clone()),
            Outcome::Accepted(_) | Outcome::Rejected(_) => None,
        }
    }

    /// The reply for the box, as the provider gave it.
    pub(super) fn pass_on(self) -> Result<Response<Body>, Fault> {
        match self {
            Outcome::Accepted(reply) => Ok(reply),
            Outcome::Rejected(reply) => Ok(reply.map(body::full)),
            Outcome::Unanswered(failure) => Err(Fault::provider(failure.cause)),
        }
    }
}
