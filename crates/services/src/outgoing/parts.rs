//! Reads a body in parts, none of which leaves before it is cleared. Trailers are dropped.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use stockade_gate::MAX_DETAIL;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use super::Outgoing;
use crate::asking::{self, Client};
use crate::body::{Body, BoxError};
use crate::leak::Tap;

/// A part ends once it is this long. With one more frame, its head, and in base64, it fits a step's detail.
const PART_BYTES: usize = 384 * 1024;
/// How long a part waits to fill. A body of no stated length may be a conversation, so it gets little time.
const PART_TIME: Duration = Duration::from_secs(5);
const STREAM_PART_TIME: Duration = Duration::from_millis(20);
/// For a body that a person must see whole.
const WHOLE_TIME: Duration = Duration::from_secs(60);
/// Parts in memory at once. Others wait their turn. It is more than the steps that can wait for a person.
static TURNS: Semaphore = Semaphore::const_new(96);

pub(super) struct Part {
    pub(super) data: Bytes,
    pub(super) is_last: bool,
}

/// Keeps its turn until it has been sent.
struct Gathered {
    data: Vec<u8>,
    turn: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Gathered {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Part {
    /// For a person. `before` is how much of the body has left.
    pub(super) fn shown(&self, head: &str, before: u64) -> String {
        if before == 0 && self.is_last {
            return asking::shown(head, &self.data);
        }
        asking::shown(&format!("{head}(one part of the body, after {before} bytes)\n"), &self.data)
    }
}

/// All of a body, or else more than a step can show, which the gate then refuses.
pub(super) async fn whole(body: &mut Body) -> Result<Part, BoxError> {
    let part = gather(body, Bytes::new(), MAX_DETAIL + 1, WHOLE_TIME).await?;
    if part.is_last || part.data.len() > MAX_DETAIL { Ok(part) } else { Err("the body stalled".into()) }
}

/// The part that is cleared with the head. It may be empty.
pub(super) async fn first(body: &mut Body, is_encoded: bool) -> Result<Part, BoxError> {
    let time = if is_encoded { PART_TIME } else { patience(body) };
    gather(body, Bytes::new(), PART_BYTES, time).await
}

fn patience(body: &Body) -> Duration {
    if body.size_hint().exact().is_some() { PART_TIME } else { STREAM_PART_TIME }
}

/// Adds to `next` what arrives in `time`, until there are `enough` bytes.
async fn gather(body: &mut Body, mut next: Bytes, enough: usize, time: Duration) -> Result<Part, BoxError> {
    let (mut part, mut deadline) = (Gathered { data: Vec::new(), turn: None }, Instant::now() + time);
    let is_last = loop {
        if part.turn.is_none() && !next.is_empty() {
            part.turn = Some(TURNS.acquire().await?);
            deadline = Instant::now() + time;
        }
        part.data.extend_from_slice(&next);
        if body.is_end_stream() || part.data.len() >= enough {
            break body.is_end_stream();
        }
        match timeout_at(deadline, body.frame()).await {
            Ok(Some(frame)) => next = frame?.into_data().unwrap_or_default(),
            Ok(None) => break true,
            Err(_) => break false,
        }
    };
    Ok(Part { data: Bytes::from_owner(part), is_last })
}

/// What is still to be read of a metered body.
pub(super) struct Rest {
    outgoing: Outgoing,
    client: Client,
    body: Body,
    tap: Tap,
    head: String,
}

type Clearing = Pin<Box<dyn Future<Output = Result<(Part, Rest), BoxError>> + Send>>;

impl Rest {
    pub(super) fn new(outgoing: &Outgoing, body: Body, tap: Tap, head: String) -> Rest {
        Rest { outgoing: outgoing.clone(), client: Client::current(), body, tap, head }
    }

    /// The part after `before` bytes. One that the meter objects to is a step of its own.
    fn clear_next(mut self, before: u64) -> Clearing {
        Box::pin(self.client.clone().serve(async move {
            let Some(frame) = self.body.frame().await else {
                return Ok((Part { data: Bytes::new(), is_last: true }, self));
            };
            let time = patience(&self.body);
            let part =
                gather(&mut self.body, frame?.into_data().unwrap_or_default(), PART_BYTES, time).await?;
            if let Some(objection) = self.tap.weigh(vec![part.data.clone()]).await {
                let Outgoing { shared, actor, subject, .. } = &self.outgoing;
                let pending = shared.gate.hold(actor, subject, objection, || part.shown(&self.head, before));
                asking::wait(pending).await.map_err(|denial| self.outgoing.cut_off(denial))?;
            }
            Ok((part, self))
        }))
    }
}

/// A body that gives only parts that have been cleared.
pub(super) struct Cleared {
    ready: Bytes,
    next: Option<Clearing>,
    /// How much has been cleared, of what length if one was stated.
    cleared: u64,
    length: Option<u64>,
}

impl Cleared {
    pub(super) fn new(first: Part, rest: Option<Rest>) -> Cleared {
        let cleared = first.data.len() as u64;
        let more = rest.as_ref().map_or(Some(0), |rest| rest.body.size_hint().exact());
        let length = more.and_then(|more| more.checked_add(cleared));
        Cleared { ready: first.data, next: rest.map(|rest| rest.clear_next(cleared)), cleared, length }
    }
}

impl hyper::body::Body for Cleared {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while self.ready.is_empty() {
            let Some(next) = &mut self.next else { return Poll::Ready(None) };
            let cleared = ready!(next.as_mut().poll(context));
            self.next = None;
            let (part, rest) = cleared?;
            self.cleared += part.data.len() as u64;
            self.next = (!part.is_last).then(|| rest.clear_next(self.cleared));
            self.ready = part.data;
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ready)))))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.next.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let given = self.cleared - self.ready.len() as u64;
        self.length.map_or_else(SizeHint::new, |length| SizeHint::with_exact(length.saturating_sub(given)))
    }
}
