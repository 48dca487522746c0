//! A body that is scrubbed as it passes.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body as _, Frame};
use tokio::time::{Sleep, sleep};

use super::coding::{Codec, Coding};
use super::response::scrub_headers;
use super::scrubber::Scrubber;
use crate::body::{Body, BoxError};

/// How long a last byte or two wait that could begin a value. The server may be waiting for an answer to them.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Scrubbed {
    /// `None` once it has ended.
    inner: Option<Body>,
    scrubber: Scrubber,
    /// The decoder and the encoder of a compressed body.
    codecs: Option<(Box<dyn Codec>, Box<dyn Codec>)>,
    /// Which of the bytes to come are passed on, if not all.
    part: Option<Range<u64>>,
    input: Bytes,
    trailers: Option<HeaderMap>,
    began: bool,
    finished: bool,
    /// Runs while the server is silent and a byte or two wait.
    pause: Option<Pin<Box<Sleep>>>,
}

impl Scrubbed {
    pub(super) fn new(
        inner: Body,
        scrubber: Scrubber,
        coding: Option<Coding>,
        part: Option<Range<u64>>,
    ) -> Scrubbed {
        Scrubbed {
            inner: Some(inner),
            scrubber,
            codecs: coding.map(|coding| (coding.decoder(), coding.encoder())),
            part,
            input: Bytes::new(),
            trailers: None,
            began: false,
            finished: false,
            pause: None,
        }
    }

    /// Works off some of `input`.
    fn advance(&mut self) -> io::Result<Bytes> {
        self.began = true;
        let clean = match &mut self.codecs {
            Some((decoder, _)) => self.scrubber.push(&decoder.step(&mut self.input)?),
            None => self.scrubber.push(&std::mem::take(&mut self.input)),
        };
        // Most bodies come in one piece, and should go on in one.
        if self.input.is_empty() && self.inner.take_if(|inner| inner.is_end_stream()).is_some() {
            return self.finish(clean);
        }
        self.pack(clean)
    }

    /// Gives `clean`, and all that is left after it.
    fn finish(&mut self, clean: Bytes) -> io::Result<Bytes> {
        self.finished = true;
        // Servers also label a body of no bytes as compressed.
        self.codecs.take_if(|_| !self.began);
        let last = self.codecs.as_mut().map(|(decoder, _)| decoder.all(&[], true)).transpose()?;
        let rest = [clean, self.scrubber.push(&last.unwrap_or_default()), self.scrubber.finish()].concat();
        self.pack(rest.into())
    }

    /// Puts clean bytes in the form that the box expects.
    fn pack(&mut self, clean: Bytes) -> io::Result<Bytes> {
        match &mut self.codecs {
            Some((_, encoder)) if self.finished || !clean.is_empty() => {
                Ok(encoder.all(&clean, self.finished)?.into())
            }
            _ => Ok(self.cut(clean)),
        }
    }

    fn cut(&mut self, bytes: Bytes) -> Bytes {
        let Some(part) = &mut self.part else { return bytes };
        let length = bytes.len() as u64;
        let kept = bytes.slice(part.start.min(length) as usize..part.end.min(length) as usize);
        *part = part.start.saturating_sub(length)..part.end.saturating_sub(length);
        kept
    }
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        loop {
            let output = if !this.input.is_empty() {
                this.advance()?
            } else if let Some(inner) = &mut this.inner {
                match Pin::new(inner).poll_frame(context) {
                    Poll::Ready(frame) => {
                        this.pause = None;
                        match frame.transpose()?.map(Frame::into_data) {
                            Some(Ok(data)) => this.input = data,
                            Some(Err(frame)) => {
                                (this.inner, this.trailers) = (None, frame.into_trailers().ok())
                            }
                            None => this.inner = None,
                        }
                        continue;
                    }
                    Poll::Pending if this.scrubber.waits_by_chance() => {
                        ready!(
                            this.pause
                                .get_or_insert_with(|| Box::pin(sleep(PATIENCE)))
                                .as_mut()
                                .poll(context)
                        );
                        let few = this.scrubber.release();
                        this.pack(few)?
                    }
                    Poll::Pending => return Poll::Pending,
                }
            } else if !this.finished {
                this.finish(Bytes::new())?
            } else {
                let mut trailers = this.trailers.take();
                trailers.iter_mut().for_each(|trailers| scrub_headers(this.scrubber.forms(), trailers));
                return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.finished && self.trailers.is_none()
    }
}
