//! Checks that a request can mean only one thing, and puts it in the one form that the rules read.

use hyper::body::Body as _;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri, Version};
use stockade_policy::{Host, Site};

use super::{Refusal, Session};
use crate::body::Body;
use crate::lookup;
use crate::proxy::message;

/// Leaves an origin-form URI, one `Host`, and no hop-by-hop header but those that ask for a WebSocket
/// or for trailers. Returns the site as the request spells it.
pub(super) fn prepare(session: &Session, request: &mut Request<Body>) -> Result<Site, Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal::unreadable("the program asked for a tunnel inside the connection"));
    }
    let site = site_of(&session.site, request)?;
    check_length(request)?;
    let websocket = wants_websocket(session, request)?;
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();

    let headers = request.headers_mut();
    let trailers = has_word(headers, &header::TE, "trailers");
    message::drop_hop_by_hop(headers, websocket);
    headers.remove(header::TRANSFER_ENCODING);
    if trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    headers.insert(header::HOST, site.authority().try_into().map_err(Refusal::malformed)?);
    join_cookies(headers)?;
    Ok(site)
}

/// Whether two spellings lead to one host. `localhost:PORT` is one grant under each of its three.
pub(super) fn same_host(one: &Host, other: &Host) -> bool {
    let by_name = |host: &Host| {
        if let Host::Address(address) = host { lookup::by_name(*address) } else { host.clone() }
    };
    one == other || by_name(one) == by_name(other)
}

/// Every name in the request must be the connection's.
fn site_of<B>(site: &Site, request: &Request<B>) -> Result<Site, Refusal> {
    let mut hosts = request.headers().get_all(header::HOST).iter();
    let in_header = hosts.next().map(HeaderValue::to_str).transpose().map_err(Refusal::malformed)?;
    let in_url = request.uri().authority().map(|authority| authority.as_str());
    if hosts.next().is_some() {
        return Err(Refusal::malformed("the request has several Host headers"));
    }
    if let Some(scheme) = request.uri().scheme_str()
        && message::is_tls(scheme) != Some(site.tls)
    {
        return Err(Refusal::malformed("the URL's scheme is not the connection's"));
    }
    let mut spelled = site.clone();
    for (source, text) in [("the URL", in_url), ("the Host header", in_header)] {
        let Some(text) = text else { continue };
        let (host, port) =
            Host::with_port(text).map_err(|_| Refusal::malformed(format!("{source} has no valid host")))?;
        if !same_host(&host, &site.host) || port.is_some_and(|port| port != site.port) {
            return Err(Refusal::other_site(source, host.authority(port)));
        }
        spelled.host = host;
    }
    Ok(spelled)
}

/// HTTP/2 frames a body by itself, but an HTTP/1 server would go by the header.
fn check_length(request: &Request<Body>) -> Result<(), Refusal> {
    let mut lengths = request.headers().get_all(header::CONTENT_LENGTH).iter();
    let Some(length) = lengths.next() else { return Ok(()) };
    let digits = length.to_str().ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    let body = request.body();
    let framed = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
    match (digits.and_then(|digits| digits.parse().ok()), lengths.next()) {
        (Some(length), None) if framed == Some(length) => Ok(()),
        _ => Err(Refusal::malformed("Content-Length does not give the body's one length")),
    }
}

/// After any other change of protocol, the program could send requests that we never see.
fn wants_websocket(session: &Session, request: &Request<Body>) -> Result<bool, Refusal> {
    let mut protocols = request.headers().get_all(header::UPGRADE).iter().map(HeaderValue::as_bytes);
    match (protocols.next(), protocols.next()) {
        (None, _) => Ok(false),
        (Some(protocol), None) if protocol.eq_ignore_ascii_case(b"websocket") => {
            let opens = request.method() == Method::GET
                && request.version() == Version::HTTP_11
                && request.body().is_end_stream()
                && has_word(request.headers(), &header::CONNECTION, "upgrade");
            if opens {
                Ok(true)
            } else {
                Err(Refusal::malformed("a WebSocket opens with a GET that has no body"))
            }
        }
        // Java offers this with every plain request, and is content with an HTTP/1.1 reply.
        (Some(b"h2c"), None) => {
            let reason =
                "the program offered to change to HTTP/2 without TLS; the request goes on as HTTP/1.1";
            session.record(&Refusal::new(reason, "use https:// for HTTP/2").quiet());
            Ok(false)
        }
        _ => Err(Refusal::unreadable("the program asked to change to another protocol")),
    }
}

pub(super) fn has_word(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    message::words(headers, name).any(|word| word.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// HTTP/2 may send each cookie as a header of its own, which HTTP/1 does not allow.
fn join_cookies(headers: &mut HeaderMap) -> Result<(), Refusal> {
    let cookies: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = cookies.join(&b"; "[..]).try_into().map_err(Refusal::malformed)?;
        headers.insert(header::COOKIE, joined);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn g5_no_host_header_passes_for_another_site() {
        let site = Site { tls: true, host: "api.test".parse().unwrap(), port: 443 };
        let parts =
            ["api.test", "API.Test", "evil.test", ".", ":", "443", "80", "@", " ", ",", "/", "#", "%2e"];
        let mut random = fastrand::Rng::with_seed(5);
        let mut passed = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..5)).map(|_| parts[random.usize(..parts.len())]).collect();
            let request = Request::builder().header("host", &text).body(()).unwrap();
            let spellings = ["api.test", "api.test.", "api.test:443", "api.test.:443"];
            let found = site_of(&site, &request).ok();
            assert_eq!(found, spellings.contains(&&*text.to_lowercase()).then(|| site.clone()), "{text}");
            passed += usize::from(found.is_some());
        }
        assert!(passed > 0);
    }
}
