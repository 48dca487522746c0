//! A plain HTTP connection to an allowed host that is not inspected.

use std::error::Error;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::link::{Link, fail};
use super::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::body::{self, Body};
use crate::company::Via;
use crate::connection::{Connection, Failure};
use crate::route::Target;

pub(super) struct Upstream {
    pub(super) target: Target,
    sender: http1::SendRequest<Body>,
    via: Option<Via>,
    connection: Arc<Connection>,
    /// Dropping it ends the task that drives the connection, so none outlives its client's place.
    _driver: JoinSet<()>,
}

impl Upstream {
    pub(super) async fn start(target: Target, link: Link, via: Option<Via>) -> Result<Upstream, Failure> {
        let connection = Arc::clone(&link.connection);
        let (sender, http) = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .handshake(TokioIo::new(link))
            .await
            .map_err(|error| fail(&connection, &error))?;
        let mut driver = JoinSet::new();
        // Its errors reach us through the request or the body that they break.
        driver.spawn(async { drop(http.with_upgrades().await) });
        Ok(Upstream { target, sender, via, connection, _driver: driver })
    }

    pub(super) fn may_go_on(&self) -> Result<(), Failure> {
        self.connection.may_go_on().map_err(Failure::Denied)
    }

    pub(super) async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub(super) async fn send(&mut self, mut request: Request<Body>) -> hyper::Result<Response<Body>> {
        self.via.iter().for_each(|via| via.request(&mut request));
        let response = self.sender.send_request(request).await?.map(body::boxed);
        Ok(self.via.iter().fold(response, |response, via| via.response(response)))
    }

    /// After a 101: the stream, and the bytes that came with the response.
    pub(super) async fn into_link(self, response: &mut Response<Body>) -> Result<(Link, Bytes), Failure> {
        let upgraded = hyper::upgrade::on(response).await.map_err(|error| self.fail(&error))?;
        let parts = upgraded.downcast::<TokioIo<Link>>();
        let parts = parts.map_err(|_| self.fail(&io::Error::other("the connection changed its type")))?;
        Ok((parts.io.into_inner(), parts.read_buf))
    }

    pub(super) fn fail(&self, error: &dyn Error) -> Failure {
        fail(&self.connection, error)
    }
}
