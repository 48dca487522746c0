//! Bounds the memory and the threads that all the gateway's bodies take together.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Fault;
use crate::body::Body;
use crate::outbound::describe;

/// For all requests and replies in memory at once.
const MAX_HELD_BYTES: usize = 256 << 20;
/// Work on more bytes than this would hold up the services' one thread.
const MAX_INLINE_BYTES: usize = 256 << 10;
const MAX_WORKERS: usize = 2;

#[derive(Clone)]
pub(crate) struct Room {
    bytes: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

/// Bytes, counted against the room until they are dropped.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    limit: usize,
    room: Room,
    held: Option<OwnedSemaphorePermit>,
}

/// Why a body could not be taken in.
pub(crate) enum Shortfall {
    TooLarge(usize),
    NoRoom,
    Broken(String),
}

impl Room {
    pub(crate) fn new() -> Room {
        Room {
            bytes: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
            workers: Arc::new(Semaphore::new(MAX_WORKERS)),
        }
    }

    /// Never waits: bodies that each held a part and waited for more would wait for ever.
    pub(crate) fn hold(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Shortfall> {
        let bytes = u32::try_from(bytes).map_err(|_| Shortfall::NoRoom)?;
        Arc::clone(&self.bytes).try_acquire_many_owned(bytes).map_err(|_| Shortfall::NoRoom)
    }

    pub(crate) fn buffer(&self, limit: usize) -> Buffer {
        Buffer { bytes: Vec::new(), limit, room: self.clone(), held: None }
    }

    pub(crate) async fn read(&self, mut body: Body, limit: usize) -> Result<Bytes, Shortfall> {
        if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
            return Err(Shortfall::TooLarge(limit));
        }
        let mut buffer = self.buffer(limit);
        while let Some(frame) = body.frame().await {
            if let Some(data) = frame.map_err(|error| Shortfall::Broken(describe(&*error)))?.data_ref() {
                buffer.push(data)?;
            }
        }
        Ok(buffer.take())
    }

    /// Does `job`, which handles about `bytes`: on another thread if they are many.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Fault> {
        if bytes <= MAX_INLINE_BYTES {
            return Ok(job());
        }
        let turn = Arc::clone(&self.workers).acquire_owned().await;
        let job = move || {
            let _turn = turn;
            job()
        };
        tokio::task::spawn_blocking(job).await.map_err(|_| Fault::provider("the run has ended"))
    }
}

impl Buffer {
    pub(crate) fn push(&mut self, more: &[u8]) -> Result<(), Shortfall> {
        if self.bytes.len() + more.len() > self.limit {
            return Err(Shortfall::TooLarge(self.limit));
        }
        let permit = self.room.hold(more.len())?;
        match &mut self.held {
            Some(held) => held.merge(permit),
            None => self.held = Some(permit),
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Empties the buffer. Its bytes still count until their last copy is dropped.
    pub(crate) fn take(&mut self) -> Bytes {
        let empty = self.room.buffer(self.limit);
        Bytes::from_owner(std::mem::replace(self, empty))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Shortfall {
    pub(crate) fn of_request(self) -> Fault {
        let status = match self {
            Shortfall::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Shortfall::NoRoom => StatusCode::TOO_MANY_REQUESTS,
            Shortfall::Broken(_) => StatusCode::BAD_REQUEST,
        };
        Fault::harmless(status, self.words("the request's body"))
    }

    pub(crate) fn of_reply(self) -> Fault {
        Fault::provider(self.words("the provider's reply"))
    }

    pub(crate) fn words(&self, what: &str) -> String {
        match self {
            Shortfall::TooLarge(limit) => format!("{what} is too large: over {} MiB", limit >> 20),
            Shortfall::NoRoom => {
                format!("there is no room for {what}: calls in flight hold {} MiB", MAX_HELD_BYTES >> 20)
            }
            Shortfall::Broken(cause) => format!("cannot read {what}: {cause}"),
        }
    }
}
