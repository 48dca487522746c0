//! Bodies that must be read whole, and the bound on their memory.

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::body::{Body, BoxError};

pub(super) const MAX_HELD_BYTES: usize = 10 << 20;
const MAX_HELD_BODIES: usize = 16;

static ROOM: Semaphore = Semaphore::const_new(MAX_HELD_BODIES);

/// Keeps its place until the last of its bytes has been passed on.
struct Held {
    bytes: Bytes,
    _place: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) fn has_room() -> bool {
    ROOM.available_permits() > 0
}

/// Waits for a place, and reads `body` to its end.
pub(super) async fn hold(body: Body) -> Result<Bytes, BoxError> {
    let place = ROOM.acquire().await?;
    let (mut body, mut bytes) = (Limited::new(body, MAX_HELD_BYTES), Vec::new());
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(Bytes::from_owner(Held { bytes: bytes.into(), _place: place }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::body::full;

    #[tokio::test]
    async fn a_body_keeps_its_place_until_its_bytes_are_gone() {
        assert!(hold(full(vec![0; MAX_HELD_BYTES + 1])).await.is_err());
        let mut held = Vec::new();
        while has_room() {
            held.push(hold(full("bytes")).await.unwrap());
        }
        assert_eq!(held.len(), MAX_HELD_BODIES);
        let part = held.pop().unwrap().slice(1..);
        assert!(!has_room());
        drop(part);
        assert!(has_room());
    }
}
