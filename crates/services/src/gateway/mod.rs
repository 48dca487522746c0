//! The model gateway.

mod screen;

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::{Request, Response, StatusCode};
use stockade_gate::Actor;
use tokio::net::TcpStream;

use crate::body::{self, Body};
use crate::connection::Slot;
use crate::{Key, Shared};

pub(crate) struct Gateway;

impl Gateway {
    pub(crate) fn new(_token: String, _keys: BTreeMap<String, Key>) -> Gateway {
        Gateway
    }
}

pub(crate) async fn serve(_: Arc<Shared>, _: Actor, _: Slot, _: TcpStream) {}

pub(crate) async fn answer(_: &Arc<Shared>, _: &Actor, _: Request<Body>) -> Response<Body> {
    body::text(StatusCode::NOT_IMPLEMENTED, "the model gateway is not built yet")
}
