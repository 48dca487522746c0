//! How a denial is worded for the program, whichever service makes it.

use std::fmt::Display;

use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use stockade_policy::printable;

use crate::body::{self, Body};

/// Marks a reply as a denial of ours.
#[derive(Clone)]
struct Words(String);

/// A 403 in plain text, which curl and git show.
pub(crate) fn reply(what: impl Display, reason: &str, fix: Option<&str>) -> Response<Body> {
    let words = format!("denied {what}: {}", explanation(reason, fix));
    let mut reply = body::text(StatusCode::FORBIDDEN, &words);
    reply.extensions_mut().insert(Words(words));
    reply
}

pub(crate) fn explanation(reason: &str, fix: Option<&str>) -> String {
    let fix = fix.map(|fix| format!("\n  fix: {}", printable(fix))).unwrap_or_default();
    without_host_paths(&format!("{}{fix}", printable(reason)))
}

pub(crate) fn wants_json(headers: &HeaderMap) -> bool {
    headers.get_all(ACCEPT).iter().any(|value| value.to_str().is_ok_and(|types| types.contains("json")))
}

/// Clients that ask for JSON show its `message` (gh, git-lfs) or `error` (npm). Any other reply stays as it is.
pub(crate) fn as_json(mut reply: Response<Body>) -> Response<Body> {
    if let Some(Words(words)) = reply.extensions_mut().remove() {
        let words = format!("stockade: {words}");
        *reply.body_mut() =
            body::full(format!("{}\n", serde_json::json!({ "message": words, "error": words })));
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    }
    reply
}

/// Turns each `(/PATH:LINE)` into a line number. It goes by the form alone, so it confirms no guess at a path.
pub(crate) fn without_host_paths(text: &str) -> String {
    let is_origin = |rest: &&str| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        after.len() < rest.len() && after.starts_with(')')
    };
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, inside)) = rest.split_once("(/")
        && let Some(line) =
            inside.match_indices(':').filter_map(|(at, _)| inside.get(at + 1..)).find(is_origin)
    {
        plain.extend([before, "(the manifest, line "]);
        rest = line;
    }
    plain + rest
}
