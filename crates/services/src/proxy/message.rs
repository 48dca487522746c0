//! What the proxy reads from a message, and what it changes before passing it on.

use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use stockade_policy::Host;

use crate::body::{self, Body};
use crate::connection::Failure;
use crate::denial;
use crate::route::Target;

pub(super) const ONLY_HTTP: &str = "only http:// URLs are passed on: use CONNECT for others";
/// Headers that speak of one connection, beside those that `Connection` names.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// Where a request goes, and whether its URL asks for TLS. Only its first line says so.
pub(super) fn target_of(request: &Request<Incoming>) -> Result<(Target, bool), String> {
    let connect = request.method() == Method::CONNECT;
    let Some(authority) = request.uri().authority() else {
        return Err("this is a proxy: send CONNECT, or a request with a whole http:// URL".into());
    };
    // The parser refuses `@`, so `http://allowed@other/` is not read as either.
    let (host, port) = Host::with_port(authority.as_str()).map_err(|error| error.to_string())?;
    let (port, tls) = match (connect, request.uri().scheme_str().map(is_tls), port) {
        (true, _, _) if !request.body().is_end_stream() => return Err("CONNECT takes no body".into()),
        (true, None, Some(port)) => (port, false),
        (true, _, _) => return Err("CONNECT takes HOST:PORT".into()),
        (false, Some(Some(tls)), port) => (port.unwrap_or(if tls { 443 } else { 80 }), tls),
        (false, _, _) => return Err(ONLY_HTTP.into()),
    };
    Ok((Target { host, port }, tls))
}

/// `None` for a scheme that is not one of HTTP's.
pub(crate) fn is_tls(scheme: &str) -> Option<bool> {
    match scheme {
        "http" | "ws" => Some(false),
        "https" | "wss" => Some(true),
        _ => None,
    }
}

/// Tells the program why it has no connection to `target`.
pub(crate) fn failed(target: &Target, failure: Failure) -> Response<Body> {
    let target = target.subject().target();
    match failure {
        Failure::Denied(decision) => denial::reply(target, &decision.reason, decision.fix.as_deref()),
        Failure::Unreachable(cause) => {
            body::text(StatusCode::BAD_GATEWAY, &format!("cannot reach {target}: {cause}"))
        }
    }
}

/// Makes `reply` its connection's last, since we cannot tell where the next request would begin.
pub(crate) fn last(mut reply: Response<Body>) -> Response<Body> {
    reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    reply
}

/// Whether the body is chunked. Any other coding is an error, as we could not pass it on truly.
pub(super) fn is_chunked(headers: &HeaderMap) -> Result<bool, &'static str> {
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(coding), None) if coding.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err("Transfer-Encoding must be `chunked` alone"),
    }
}

/// Makes `request` fit to send to `target`, and says whether it asks to change protocol.
pub(super) fn prepare_request(request: &mut Request<Body>, target: &Target) -> bool {
    let upgrade = request.version() == Version::HTTP_11
        && request.body().is_end_stream()
        && request.headers().contains_key(header::UPGRADE)
        && named_by_connection(request.headers()).contains(&header::UPGRADE);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    drop_hop_by_hop(headers, upgrade);
    let authority = target.host.authority(Some(target.port));
    match authority.strip_suffix(":80").unwrap_or(&authority).try_into() {
        Ok(host) => headers.insert(header::HOST, host),
        Err(_) => headers.remove(header::HOST),
    };
    upgrade
}

/// Makes `response` fit to send to the program. `upgrade` is what its request asked for.
pub(crate) fn prepare_response(response: &mut Response<Body>, upgrade: bool) -> Result<(), &'static str> {
    let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switching && !upgrade {
        return Err("the server switched protocols without being asked");
    }
    // A server's old version must not end the program's connection, which serves other hosts too.
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    if is_chunked(headers)? {
        headers.remove(header::CONTENT_LENGTH);
    }
    drop_hop_by_hop(headers, switching);
    Ok(())
}

pub(crate) fn drop_hop_by_hop(headers: &mut HeaderMap, upgrade: bool) {
    let fixed: Vec<_> = headers.keys().filter(|name| HOP_BY_HOP.contains(&name.as_str())).cloned().collect();
    for name in named_by_connection(headers).into_iter().chain(fixed) {
        // The body is passed on as it was framed, whatever `Connection` says.
        let frames = name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING;
        if !(frames || upgrade && name == header::UPGRADE) {
            headers.remove(name);
        }
    }
    if upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

fn named_by_connection(headers: &HeaderMap) -> Vec<HeaderName> {
    words(headers, &header::CONNECTION).filter_map(|word| HeaderName::from_bytes(word).ok()).collect()
}

/// The items of a header that is a list.
pub(crate) fn words<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
