//! A value could be fetched in pieces that are each too short to know. So the server is asked for a margin
//! around every range, and the margin is cut off again after scrubbing.

use std::ops;

use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::response::Parts;

/// The headers that ask for a range. Azure's wins over the standard one, and old servers know the last.
const NAMES: [&str; 3] = ["x-ms-range", "range", "request-range"];

/// The one range that the program asked for.
#[derive(Clone, Copy)]
pub(super) enum Range {
    From { first: u64, last: Option<u64> },
    Last(u64),
}

/// Widens the request's range of bytes. Anything but one is dropped, so the server sends the whole.
/// Ranges of other things, such as rows, are left as they are.
pub(super) fn widen(headers: &mut HeaderMap, margin: u64) -> Option<Range> {
    let name = NAMES.into_iter().find(|name| headers.get_all(*name).iter().any(counts_bytes))?;
    let range = headers.get(name).and_then(parse).filter(|_| headers.get_all(name).iter().count() == 1);
    for name in NAMES {
        headers.remove(name);
    }
    let range = range?;
    let wider = match range {
        Range::From { first, last } => {
            let last = last.map(|last| last.saturating_add(margin).min(i64::MAX as u64).to_string());
            format!("bytes={}-{}", first.saturating_sub(margin), last.unwrap_or_default())
        }
        Range::Last(count) => format!("bytes=-{}", count.saturating_add(margin)),
    };
    headers.insert(name, wider.try_into().ok()?);
    Some(range)
}

fn counts_bytes(value: &HeaderValue) -> bool {
    value.as_bytes().get(.."bytes".len()).is_some_and(|unit| unit.eq_ignore_ascii_case(b"bytes"))
}

/// Whether a response holds a range of bytes. Some servers send one with 200.
pub(super) fn is_part(head: &Parts) -> bool {
    match head.headers.get(header::CONTENT_RANGE) {
        Some(range) => head.status.is_success() && counts_bytes(range),
        None => head.status == StatusCode::PARTIAL_CONTENT,
    }
}

/// Whether a response's range is all that there is.
pub(super) fn is_whole(headers: &HeaderMap) -> bool {
    sent(headers).is_some_and(|(span, total)| span.start == 0 && total.parse() == Ok(span.end))
}

/// The range that a response holds, and the length of the whole, which may be `*`.
fn sent(headers: &HeaderMap) -> Option<(ops::Range<u64>, &str)> {
    let sent = headers.get(header::CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    let (span, total) = sent.split_once('/')?;
    let (start, last) = span.split_once('-')?;
    Some((start.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, total))
}

fn parse(value: &HeaderValue) -> Option<Range> {
    match value.to_str().ok()?.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Some(Range::Last(count.parse().ok()?)),
        (first, "") => Some(Range::From { first: first.parse().ok()?, last: None }),
        (first, last) => {
            let (first, last) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(Range::From { first, last: Some(last) })
        }
    }
}

impl Range {
    /// Makes the headers of a 206 fit this range, and gives the part of its body to pass on. That is empty
    /// if the range lies past the end, and `None` if the server's answer is not to the question.
    pub(super) fn narrow(self, headers: &mut HeaderMap) -> Option<ops::Range<u64>> {
        let (ops::Range { start, end }, total) = sent(headers)?;
        let (from, to) = match self {
            Range::From { first, last } => (first, last.map_or(end, |last| last.saturating_add(1).min(end))),
            Range::Last(count) => (total.parse().unwrap_or(end).saturating_sub(count), end),
        };
        let part = from.checked_sub(start)?..to.max(from) - start;
        let span = if part.is_empty() { "*".to_owned() } else { format!("{from}-{}", to - 1) };
        let narrowed = format!("bytes {span}/{total}").try_into().ok()?;
        headers.insert(header::CONTENT_RANGE, narrowed);
        headers.insert(header::CONTENT_LENGTH, (part.end - part.start).into());
        headers.remove(header::TRANSFER_ENCODING);
        Some(part)
    }
}
