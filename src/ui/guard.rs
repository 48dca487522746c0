//! Who is served, and what a browser may do with the answer.
//!
//! There is no cookie: a browser would send it to every port of this host, where a box may have published a server.

use hyper::header::{AUTHORIZATION, CONNECTION, HOST, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use rustix::rand::{GetRandomFlags, getrandom};
use stockade_record::digest;

use super::api::Query;
use super::{Answer, Refusal};
use crate::error::Result;

/// With trusted types required and none allowed, no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; worker-src 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub fn new(port: u16) -> Result<Guard> {
        let mut bytes = [0; 16];
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Guard { port, token: format!("{:032x}", u128::from_ne_bytes(bytes)) })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// Puts the token into the addresses of the page's own files.
    pub fn fill(&self, page: &str) -> String {
        page.replace("{token}", &self.token)
    }

    pub(super) fn admit(&self, head: &Parts, query: &Query) -> Answer<()> {
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let forbidden = |why: &str| Err(Refusal(StatusCode::FORBIDDEN, why.into()));
        let Some(host) = header(HOST).filter(|host| self.is_ours(host)) else {
            return forbidden("the page is served only as 127.0.0.1 or localhost, at its own port");
        };
        let is_from_page = match header(ORIGIN) {
            Some(origin) => origin.strip_prefix("http://") == Some(host),
            None => head.method == Method::GET,
        };
        if !is_from_page {
            return forbidden("the request did not come from the page");
        }
        // No form or link can set a header.
        let given = match head.uri.path().starts_with("/api/") {
            true => header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default(),
            false => query.text("token"),
        };
        // The time that it takes to compare digests tells nothing of the token.
        if digest(given.as_bytes()) != digest(self.token.as_bytes()) {
            let why = "the token is missing or wrong: open the address that `stockade ui` printed";
            return Err(Refusal(StatusCode::UNAUTHORIZED, why.into()));
        }
        Ok(())
    }

    fn is_ours(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        matches!(name, "127.0.0.1" | "localhost") && port == self.port.to_string()
    }
}

pub fn protect<B>(response: &mut Response<B>) {
    // A stranger does not get to keep a connection.
    if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
}
