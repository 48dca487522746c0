//! A streamed reply on its way to the box. Each event goes on as soon as it is whole.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::Frame;
use serde_json::Value;

use super::json::{self, Lenient};
use super::meter::Meter;
use super::reply::MAX_REPLY_BYTES;
use super::room::{Buffer, Shortfall};
use super::screen::Restorer;
use super::sse::{self, Splitter};
use super::{Endpoint, Fault, Gateway, target};
use crate::body::{Body, BoxError};
use crate::outbound::describe;

/// The last event of a Responses stream repeats the whole reply, pictures included.
const MAX_EVENT_BYTES: usize = 32 << 20;

pub(super) struct Stream {
    provider: Body,
    state: State,
    meter: Meter,
    restorer: Option<Restorer>,
    hides_usage: bool,
    /// The provider has sent an error as an event.
    failed: bool,
    splitter: Splitter,
    /// The event that has begun, and the whole ones that the box has yet to get.
    event: Buffer,
    ready: Buffer,
}

enum State {
    Open,
    Ended,
    /// The box is told in an event, which must be written out before its connection is broken too.
    Broken {
        fault: Fault,
        told: bool,
        flushed: bool,
    },
}

impl Stream {
    pub(super) fn new(gateway: &Gateway, meter: Meter, hides_usage: bool, provider: Body) -> Stream {
        Stream {
            provider,
            state: State::Open,
            restorer: gateway.screen.restorer(meter.endpoint),
            meter,
            hides_usage,
            failed: false,
            splitter: Splitter::default(),
            event: gateway.room.buffer(MAX_EVENT_BYTES),
            ready: gateway.room.buffer(MAX_REPLY_BYTES),
        }
    }

    fn take_in(&mut self, mut bytes: &[u8]) -> Result<(), Shortfall> {
        while let Some((last, rest)) = self.splitter.end(bytes).and_then(|end| bytes.split_at_checked(end)) {
            self.event.push(last)?;
            self.pass_event()?;
            bytes = rest;
        }
        self.event.push(bytes)
    }

    fn pass_event(&mut self) -> Result<(), Shortfall> {
        let text = self.event.take();
        let data = sse::data(&text);
        if data == b"[DONE]" {
            self.meter.done();
            self.finish()?;
            return self.ready.push(&text);
        }
        let Ok((event, _)) = json::parse(&data) else { return self.pass_unparsed(&text, &data) };
        let is_last = self.meter.event(&event);
        self.failed |=
            !event.at("error").is_null() || matches!(event.text("type"), "error" | "response.failed");
        if self.hides_usage && event.at("usage").is_object() && event.items("choices").is_empty() {
            return Ok(());
        }
        match &mut self.restorer {
            Some(restorer) => restorer.event(event).iter().try_for_each(|event| self.show(event))?,
            None => {
                self.meter.shown(&event);
                self.ready.push(&text)?;
            }
        }
        if is_last { self.finish() } else { Ok(()) }
    }

    fn pass_unparsed(&mut self, text: &[u8], data: &[u8]) -> Result<(), Shortfall> {
        if let Some(outline) = self.meter.outline(data) {
            self.meter.shown(&outline);
            if self.meter.event(&outline) {
                self.finish()?;
            }
        }
        let restored = self.restorer.as_mut().map_or(Ok(None), |restorer| restorer.unparsed(text));
        let restored = restored.map_err(|cause| Shortfall::Broken(cause.into()))?;
        self.ready.push(restored.as_ref().map_or(text, String::as_bytes))
    }

    fn show(&mut self, event: &Value) -> Result<(), Shortfall> {
        self.meter.shown(event);
        self.ready.push(sse::event(event).as_bytes())
    }

    /// Settles before the box sees the end, so that its next call finds the budget as it is.
    fn finish(&mut self) -> Result<(), Shortfall> {
        let held_back = self.restorer.as_mut().map(Restorer::finish).unwrap_or_default();
        held_back.iter().try_for_each(|event| self.show(event))?;
        self.meter.settle(self.failed.then_some("the provider sent an error in its stream"));
        Ok(())
    }

    fn advance(&mut self, frame: Option<Result<Frame<Bytes>, BoxError>>) -> Result<(), Shortfall> {
        match frame {
            Some(Ok(frame)) => frame.data_ref().map_or(Ok(()), |data| self.take_in(data)),
            Some(Err(error)) if !self.meter.is_settled() => Err(Shortfall::Broken(describe(&*error))),
            // After the reply's last event, it does not matter how the connection ends.
            _ => {
                self.state = State::Ended;
                // The last event may lack its blank line.
                self.pass_event()?;
                self.finish()
            }
        }
    }
}

impl hyper::body::Body for Stream {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let stream = self.get_mut();
        while stream.ready.as_ref().is_empty() {
            match &mut stream.state {
                State::Open => {
                    let frame = ready!(Pin::new(&mut stream.provider).poll_frame(context));
                    if let Err(fault) = stream.advance(frame).map_err(Shortfall::of_reply) {
                        stream.meter.settle(Some(&fault.reason));
                        stream.state = State::Broken { fault, told: false, flushed: false };
                    }
                }
                State::Ended => return Poll::Ready(None),
                State::Broken { fault, told: told @ false, .. } => {
                    *told = true;
                    return Poll::Ready(Some(Ok(Frame::data(
                        error_event(stream.meter.endpoint, fault).into(),
                    ))));
                }
                State::Broken { flushed: flushed @ false, .. } => {
                    *flushed = true;
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
                State::Broken { fault, .. } => return Poll::Ready(Some(Err(fault.reason.clone().into()))),
            }
        }
        Poll::Ready(Some(Ok(Frame::data(stream.ready.take()))))
    }
}

fn error_event(endpoint: Endpoint, fault: &Fault) -> String {
    let mut error = fault.json(target::api_of(endpoint));
    let message = error.at("error").at("message").clone();
    if let (Endpoint::Responses, Some(fields)) = (endpoint, error.as_object_mut()) {
        fields.extend([("type".into(), "error".into()), ("message".into(), message)]);
    }
    sse::event(&error)
}
