//! A request's body, made fit for one route.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use serde_json::{Value, json};
use stockade_gate::Actor;
use stockade_policy::{Api, Found, ModelRoute, Observe, Subject, Verdict};
use tokio::sync::OwnedSemaphorePermit;

use super::json::{self, Lenient};
use super::room::Shortfall;
use super::screen::Hosted;
use super::size::{self, Size};
use super::{Asked, Endpoint, Fault, fields, target};
use crate::Shared;

/// Room for what the gateway adds to a body, so that writing it seldom needs a second allocation.
const EDITS_BYTES: usize = 1024;

pub(super) struct Prompt {
    pub(super) endpoint: Endpoint,
    pub(super) route: ModelRoute,
    pub(super) model: String,
    pub(super) size: Size,
    pub(super) masked: BTreeMap<String, u64>,
    pub(super) hosted: Hosted,
    pub(super) streamed: bool,
    /// We asked for the stream's usage, and the client did not.
    pub(super) hides_usage: bool,
    body: Value,
    /// About how long the body is as text.
    bytes: usize,
    held: Arc<OwnedSemaphorePermit>,
}

impl Prompt {
    /// Checks and screens `text` for `route`, or else for the route that its model has.
    pub(super) async fn new(
        asked: &Asked<'_>,
        endpoint: Endpoint,
        text: &Bytes,
        route: Option<&ModelRoute>,
    ) -> Result<Prompt, Fault> {
        let (shared, actor) = (Arc::clone(asked.shared), asked.actor.clone());
        let (bytes, text, route) = (text.len(), text.clone(), route.cloned());
        asked
            .shared
            .gateway
            .room
            .work(bytes, move || prepare(&shared, &actor, endpoint, &text, route))
            .await?
    }

    /// The bytes to send, asking for `cap` tokens at most.
    pub(super) async fn encode(&mut self, shared: &Shared, cap: Option<u64>) -> Result<Bytes, Fault> {
        if let Some(cap) = cap {
            size::cap(self.endpoint, &self.route, &mut self.body, cap);
        }
        let (body, held) = (self.body.take(), Arc::clone(&self.held));
        let bytes = self.bytes;
        let encode = move || {
            let _held = held;
            let mut text = Vec::with_capacity(bytes + EDITS_BYTES);
            (serde_json::to_writer(&mut text, &body).map(|()| text), body)
        };
        let (text, body) = shared.gateway.room.work(bytes, encode).await?;
        self.body = body;
        text.map(Bytes::from).map_err(|error| Fault::malformed(error.to_string()))
    }
}

fn prepare(
    shared: &Shared,
    actor: &Actor,
    endpoint: Endpoint,
    text: &[u8],
    route: Option<ModelRoute>,
) -> Result<Prompt, Fault> {
    let (gate, gateway) = (&shared.gate, &shared.gateway);
    let parsed = json::parse(text);
    let (mut body, values) = parsed
        .map_err(|error| Fault::malformed(format!("cannot read the request's body as JSON: {error}")))?;
    // Once as values, and once more as the bytes that are sent.
    let held =
        gateway.room.hold(2 * text.len() + values * json::BYTES_PER_VALUE).map_err(Shortfall::of_request)?;
    let model = fields::model(&body)?.to_owned();
    let route = match route {
        Some(route) => route,
        None => route_for(shared, actor, target::api_of(endpoint), &model)?.clone(),
    };
    fields::check(&body, &route, &gate.rules().policy.limits)?;
    let (masked, hosted) =
        gateway.screen.request(gate, actor, &route, endpoint, &model, &mut body).map_err(Fault::denied)?;
    let size = Size::of(endpoint, &body, gateway.stored.load(Relaxed))?;
    let streamed = body.at("stream") == true;
    let hides_usage = streamed && matches!(endpoint, Endpoint::Chat) && ask_for_usage(&mut body);
    Ok(Prompt {
        endpoint,
        route,
        model,
        size,
        masked,
        hosted,
        streamed,
        hides_usage,
        body,
        bytes: text.len(),
        held: Arc::new(held),
    })
}

/// The route for a model. If there is none, the denial is recorded.
pub(super) fn route_for<'a>(
    shared: &'a Shared,
    actor: &Actor,
    api: Api,
    model: &str,
) -> Result<&'a ModelRoute, Fault> {
    let rules = shared.gate.rules();
    rules.policy.route_for(api, model).ok_or_else(|| {
        let subject = Subject::Model(model.into());
        let mut decision = rules.decide(&subject, Found::InBox);
        if decision.verdict == Verdict::Allow {
            decision.verdict = Verdict::Deny;
            decision.reason = format!("no route of the {api} API allows this model").into();
            decision.fix = Some(format!("add a [[models]] route with api = \"{api}\""));
            decision.quiet = rules.expects(&subject);
        }
        Fault::denied(shared.gate.settle(actor, &subject, decision, Observe::Off).decision)
    })
}

/// A Chat stream reports its usage only when asked. Returns whether the client had not asked.
fn ask_for_usage(body: &mut Value) -> bool {
    let asked = body.at("stream_options").at("include_usage") == true;
    if let Some(fields) = body.as_object_mut() {
        match fields.entry("stream_options").or_insert(Value::Null) {
            Value::Object(options) => drop(options.insert("include_usage".into(), true.into())),
            other => *other = json!({"include_usage": true}),
        }
    }
    !asked
}
