//! Holds the start of a body while the rules look at it, and then passes it on with the rest.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tokio::time::timeout;

use super::Unread;
use crate::body::{Body, BoxError, boxed};

/// The most that all requests together may have buffered.
const MAX_HELD_BYTES: usize = 32 << 20;
/// The longest pause in a body that we wait on.
const MAX_PAUSE: Duration = Duration::from_secs(60);

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Bytes that count against [`MAX_HELD_BYTES`] until they have been sent or dropped.
#[derive(Default)]
struct Held(Vec<u8>);

impl Held {
    fn extend(&mut self, bytes: &[u8]) -> Result<(), Unread> {
        let add = |held: usize| Some(held + bytes.len()).filter(|held| *held <= MAX_HELD_BYTES);
        HELD_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| Unread::Busy)?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

pub(super) struct Buffered {
    held: Held,
    /// `None` once it has ended.
    rest: Option<Body>,
}

impl Buffered {
    pub(super) fn new(body: Body) -> Buffered {
        Buffered { held: Held::default(), rest: Some(body) }
    }

    /// All that has been read.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.held.0
    }

    /// Reads some more. False at the end.
    pub(super) async fn read(&mut self) -> Result<bool, Unread> {
        let Some(bytes) = self.next().await? else { return Ok(false) };
        self.held.extend(&bytes).map(|()| true)
    }

    /// Reads to the end, or until `most` more bytes have come, and keeps nothing.
    pub(super) async fn discard(mut self, mut most: u64) {
        self.held = Held::default();
        while most > 0
            && let Ok(Some(bytes)) = self.next().await
        {
            most = most.saturating_sub(bytes.len() as u64);
        }
    }

    /// Trailers are dropped: the rules have not seen them.
    async fn next(&mut self) -> Result<Option<Bytes>, Unread> {
        let Some(rest) = &mut self.rest else { return Ok(None) };
        match timeout(MAX_PAUSE, rest.frame()).await {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(None) => {
                self.rest = None;
                Ok(None)
            }
            _ => Err(Unread::Broken),
        }
    }

    /// Takes what has been read, to be given back with [`Buffered::whole`].
    pub(super) fn take(&mut self) -> Bytes {
        Bytes::from_owner(std::mem::take(&mut self.held))
    }

    /// A body that has been read to its end.
    pub(super) fn whole(bytes: Bytes) -> Buffered {
        Buffered::new(crate::body::full(bytes))
    }

    pub(super) fn into_body(mut self) -> Body {
        match self.rest.take() {
            Some(rest) if self.bytes().is_empty() => rest,
            rest => boxed(Resumed { start: self.take(), rest }),
        }
    }
}

struct Resumed {
    start: Bytes,
    rest: Option<Body>,
}

impl hyper::body::Body for Resumed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        self.rest.as_mut().map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.and_then(|rest| rest.checked_add(self.start.len() as u64))
            .map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
