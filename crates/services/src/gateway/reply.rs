//! Takes a provider's 2xx reply to the box.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{Response, StatusCode};

use super::meter::Meter;
use super::room::Shortfall;
use super::stream::Stream;
use super::{Endpoint, Fault, json};
use crate::Shared;
use crate::body::{self, Body};

/// A reply that is not streamed. The largest are batches of embeddings.
pub(super) const MAX_REPLY_BYTES: usize = 128 << 20;

pub(super) async fn relay(
    shared: &Arc<Shared>,
    mut meter: Meter,
    hides_usage: bool,
    response: Response<Body>,
) -> Result<Response<Body>, Fault> {
    let (head, body) = response.into_parts();
    let kind = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let kind = kind.to_ascii_lowercase();
    if kind.starts_with("text/event-stream") || meter.streamed && !kind.starts_with("application/json") {
        meter.replying(head.status);
        let stream = Stream::new(&shared.gateway, meter, hides_usage, body);
        return Ok(Response::from_parts(head, body::boxed(stream)));
    }
    let room = &shared.gateway.room;
    let text = room.read(body, MAX_REPLY_BYTES).await.map_err(Shortfall::of_reply);
    let text = text.inspect_err(|fault| meter.settle(Some(&fault.reason)))?;
    let (shared, status) = (Arc::clone(shared), head.status);
    let text = room.work(text.len(), move || whole(&shared, meter, status, text)).await?;
    Ok(Response::from_parts(head, body::full(text.map_err(Shortfall::of_reply)?)))
}

/// Meters a whole reply, and puts back what was masked.
fn whole(shared: &Shared, mut meter: Meter, status: StatusCode, text: Bytes) -> Result<Bytes, Shortfall> {
    meter.replying(status);
    let restorer = shared.gateway.screen.restorer(meter.endpoint);
    // Its vectors are many, and of no interest.
    let parsed = (meter.endpoint != Endpoint::Embeddings).then(|| json::parse(&text));
    let restored = if let Some(Ok((mut reply, _))) = parsed {
        let restored = restorer.map(|mut restorer| {
            restorer.whole(&mut reply);
            reply.to_string()
        });
        meter.whole(&reply);
        Ok(restored)
    } else {
        if let Some(outline) = meter.outline(&text) {
            meter.whole(&outline);
        }
        restorer.map_or(Ok(None), |mut restorer| restorer.unparsed(&text))
    };
    meter.settle(restored.as_ref().err().copied());
    let Some(restored) = restored.map_err(|cause| Shortfall::Broken(cause.into()))? else { return Ok(text) };
    let mut buffer = shared.gateway.room.buffer(MAX_REPLY_BYTES);
    buffer.push(restored.as_bytes())?;
    Ok(buffer.take())
}
