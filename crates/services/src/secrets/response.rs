//! Takes real values out of a response: its status line, headers, body and trailers.

use std::ops;

use bytes::Bytes;
use hyper::body::Body as _;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::response::Parts;
use hyper::{Response, StatusCode};
use tokio::task::spawn_blocking;

use super::DISTINCT_BYTES;
use super::coding::Coding;
use super::forms::Forms;
use super::held::{self, MAX_HELD_BYTES};
use super::range::{self, Range};
use super::request::Misplaced;
use super::scrubber::{Scrubber, Wait};
use super::stream::Scrubbed;
use crate::body::{self, Body};

/// A compressed body that unpacks to more is checked as it streams, not beforehand.
const MAX_UNPACKED_BYTES: usize = 256 << 20;
/// How the names of headers start that hold a checksum of the body as the server sent it.
const CHECKSUMS: [&str; 5] = ["content-md5", "content-digest", "digest", "x-amz-checksum-", "x-goog-hash"];

/// What the response to one request needs.
#[derive(Default)]
pub(crate) struct Scrub {
    pub(super) forms: Forms,
    pub(super) range: Option<Range>,
    /// S3's `partNumber` asks for a part as it was uploaded, which is megabytes long.
    pub(super) is_upload_part: bool,
    pub(super) misplaced: Vec<Misplaced>,
}

/// Scrubs a key that stockade itself sent. A short one, such as `none`, is a word that a reply may well
/// use, so it is left in the body of a success.
pub(crate) fn scrub_key(key: &str, response: Response<Body>) -> Response<Body> {
    if key.len() < DISTINCT_BYTES && response.status().is_success() {
        return response;
    }
    let forms = Forms::of(key, &"*".repeat(key.len()));
    let (mut head, body) = response.into_parts();
    scrub_head(&forms, &mut head);
    match Coding::of(&head.headers) {
        _ if body.is_end_stream() => Response::from_parts(head, body),
        Ok(coding) => stream(forms, coding, None, head, body),
        Err(cause) => withhold(cause),
    }
}

impl Scrub {
    pub(crate) async fn response(self, response: Response<Body>) -> Response<Body> {
        if response.status() == StatusCode::UNAUTHORIZED {
            self.misplaced.iter().for_each(Misplaced::record_failure);
        }
        if self.forms.longest() == 0 {
            return response;
        }
        let (mut head, body) = response.into_parts();
        scrub_head(&self.forms, &mut head);
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return match head.headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS) {
                true => withhold("it turns on a WebSocket extension"),
                false => Response::from_parts(head, body),
            };
        }
        if body.is_end_stream() {
            return Response::from_parts(head, body);
        }
        self.body(head, body).await.unwrap_or_else(withhold)
    }

    async fn body(self, mut head: Parts, mut body: Body) -> Result<Response<Body>, &'static str> {
        let coding = Coding::of(&head.headers)?;
        if range::is_part(&head) && !(self.range.is_none() && range::is_whole(&head.headers)) {
            if coding.is_some() {
                return Err("it is a part of a compressed body");
            }
            if let Some(range) = self.range {
                let part = range.narrow(&mut head.headers).ok_or("it is not the range that was asked for")?;
                drop_checksums(&mut head.headers);
                if part.is_empty() {
                    head.status = StatusCode::RANGE_NOT_SATISFIABLE;
                    return Ok(Response::from_parts(head, body::full("")));
                }
                return Ok(stream(self.forms, None, Some(part), head, body));
            }
            if !self.is_upload_part {
                return Err("it is a part of a body; ask for it with the Range header");
            }
        }
        // A stored file has to arrive byte for byte, or its checksum fails.
        let is_small = body.size_hint().exact().is_some_and(|size| size <= MAX_HELD_BYTES as u64);
        if let Some(coding) = coding.filter(|_| is_small && held::has_room()) {
            let packed = held::hold(body).await.map_err(|_| "it broke off")?;
            body = body::full(packed.clone());
            let forms = self.forms.clone();
            if spawn_blocking(move || is_clean(forms, coding, packed)).await.unwrap_or(false) {
                return Ok(Response::from_parts(head, body));
            }
        }
        Ok(stream(self.forms, coding, None, head, body))
    }
}

fn withhold(cause: &str) -> Response<Body> {
    let words = format!("the response is withheld, as it cannot be checked for secrets: {cause}");
    body::text(StatusCode::BAD_GATEWAY, &words)
}

fn is_clean(forms: Forms, coding: Coding, mut packed: Bytes) -> bool {
    // The header of gzip has room for text.
    if forms.occur_in(&packed) {
        return false;
    }
    let (mut decoder, mut window, mut total) = (coding.decoder(), Vec::new(), 0);
    while !packed.is_empty() {
        let Ok(piece) = decoder.step(&mut packed) else { return false };
        total += piece.len();
        window.drain(..window.len().saturating_sub(forms.longest()));
        window.extend(piece);
        if total > MAX_UNPACKED_BYTES || forms.occur_in(&window) {
            return false;
        }
    }
    decoder.all(&[], true).is_ok_and(|rest| rest.is_empty())
}

fn scrub_head(forms: &Forms, head: &mut Parts) {
    if head.extensions.get::<ReasonPhrase>().is_some_and(|reason| forms.occur_in(reason.as_bytes())) {
        head.extensions.remove::<ReasonPhrase>();
    }
    scrub_headers(forms, &mut head.headers);
}

pub(super) fn scrub_headers(forms: &Forms, headers: &mut HeaderMap) {
    // Names reach us in lower case, and go on as the server spelled them.
    let holds_value = |name: &str| {
        let mut texts = forms.iter().map(|form| form.text.needle());
        texts.any(|text| {
            text.len() >= DISTINCT_BYTES
                && name.as_bytes().windows(text.len()).any(|part| part.eq_ignore_ascii_case(text))
        })
    };
    remove_headers(headers, holds_value);
    for (name, value) in headers.iter_mut() {
        let is_number = name == header::CONTENT_LENGTH;
        if let Some(masked) = forms.masked(value.as_bytes()).filter(|_| !is_number) {
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

fn drop_checksums(headers: &mut HeaderMap) {
    remove_headers(headers, |name| CHECKSUMS.iter().any(|start| name.starts_with(start)));
}

fn remove_headers(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<HeaderName> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

fn stream(
    forms: Forms,
    coding: Option<Coding>,
    part: Option<ops::Range<u64>>,
    mut head: Parts,
    inner: Body,
) -> Response<Body> {
    let kind = head.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    let has_ends =
        head.headers.contains_key(header::CONTENT_LENGTH) || kind.starts_with(b"text/event-stream");
    let scrubber = Scrubber::new(forms, if has_ends { Wait::Always } else { Wait::IfAlike });
    if coding.is_some() {
        head.headers.remove(header::CONTENT_LENGTH);
        drop_checksums(&mut head.headers);
    }
    Response::from_parts(head, body::boxed(Scrubbed::new(inner, scrubber, coding, part)))
}
