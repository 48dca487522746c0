//! Passes `Expect: 100-continue` through. The program is told to go on when its body is first read,
//! so we do not read it before the server has said the same.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::{Request, StatusCode, header};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::request::has_word;
use crate::body::{self, Body, BoxError};

/// A server need not answer the expectation. curl waits as long.
const PATIENCE: Duration = Duration::from_secs(1);

struct Held {
    until: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    body: Body,
}

/// For a request that goes out as HTTP/1.
pub(super) fn hold_body(mut request: Request<Body>) -> Request<Body> {
    if !has_word(request.headers(), &header::EXPECT, "100-continue") {
        return request;
    }
    let go_on = Arc::new(Notify::new());
    let heard = Arc::clone(&go_on);
    hyper::ext::on_informational(&mut request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            heard.notify_one();
        }
    });
    let until = async move { timeout(PATIENCE, go_on.notified()).await.unwrap_or_default() };
    request.map(|body| body::boxed(Held { until: Some(Box::pin(until)), body }))
}

impl hyper::body::Body for Held {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(until) = &mut self.until {
            ready!(until.as_mut().poll(context));
            self.until = None;
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
