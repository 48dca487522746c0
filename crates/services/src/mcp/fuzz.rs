//! JSON-RPC, from the program and from a tool server.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use serde_json::value::RawValue;
use stockade_gate::Actor;
use stockade_policy::Policy;

use super::link::{Inbox, Incoming};
use super::remote::mirrored;
use super::rpc::Object;
use crate::Setup;
use crate::fuzz::{Open, block_on, drain, pieces, request, shared};

/// Whatever either side sends, what we say to it is JSON.
pub fn mcp(open: Open, data: &[u8]) {
    let Some(mut request) = request(data) else { return };
    request.headers_mut().insert("authorization", "Bearer token".parse().unwrap());
    let (shared, body) = (shared(open(Policy::default()), Setup::default()), *request.body());
    block_on(async {
        let reply = super::answer(&shared, &Actor::default(), request.map(|_| pieces(body, 64))).await;
        let (text, _) = drain(reply.into_body()).await;
        assert!(text.is_empty() || serde_json::from_slice::<&RawValue>(&text).is_ok());

        if let Ok(Incoming::Answer(line)) = Inbox::default().sort(&shared, body.to_vec().into()).await {
            assert!(serde_json::from_str::<Object>(&line).is_ok() && !line.contains('\n'));
        }
    });
    if let Ok(object) = serde_json::from_slice::<Object>(body) {
        assert_eq!(serde_json::from_str::<Object>(&object.text()).unwrap().text(), object.text());
        let name = object.get::<String>("name").unwrap_or_default();
        object.raw("arguments").map(|arguments| mirrored(&name, &object, arguments));
    }
}
