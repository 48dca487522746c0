//! What a person, the breaker and the leak meter have to say before a request goes to a provider.

use bytes::Bytes;
use stockade_policy::{Decision, Labels, ModelRoute, Observe, Subject};

use super::{Asked, Fault, headers};
use crate::{asking, leak};

/// The request as the provider would get it, but for the key.
pub(super) fn shown(asked: &Asked<'_>, route: &ModelRoute, path: &str, body: &[u8]) -> String {
    asking::shown(&head(asked, route, path), body)
}

fn head(asked: &Asked<'_>, route: &ModelRoute, path: &str) -> String {
    let (method, query) = (&asked.head.method, headers::query(asked.head.uri.query()));
    let line = format!("{method} {path}{query} to the route `{}` at {}", route.name, route.url.site);
    asking::head_text(&line, &headers::to_provider(&asked.head.headers))
}

/// Comes just before each request is sent, since a fallback has its own say and the breaker may have tripped.
pub(super) async fn to_send(
    asked: &Asked<'_>,
    route: &ModelRoute,
    model: &str,
    path: &str,
    body: &Bytes,
) -> Result<(), Fault> {
    let (gate, subject) = (&asked.shared.gate, Subject::Model(model.into()));
    let breaker = || match gate.rules().breaker_for_route(&gate.labels(), route, model) {
        Some(denial) => Err(Fault::denied(gate.settle(asked.actor, &subject, denial, Observe::Off).decision)),
        None => Ok(()),
    };
    breaker()?;
    // The meter covers the routes that the breaker would close.
    let tripped = Labels { private: Some(String::new()), untrusted: Some(String::new()) };
    if asked.shared.leak.is_none() || gate.rules().breaker_for_route(&tripped, route, model).is_none() {
        return Ok(());
    }
    let passing = headers::to_provider(&asked.head.headers);
    let values = passing.values().map(|value| value.as_bytes()).collect::<Vec<_>>().join(&0);
    let parts = vec![head(asked, route, path).into(), values.into(), body.clone()];
    if let Some(objection) = leak::Tap::new(asked.shared, &subject).weigh(parts).await {
        let pending = gate.hold(asked.actor, &subject, objection, || shown(asked, route, path, body));
        asking::wait(pending).await.map_err(Fault::denied)?;
    }
    breaker()
}

/// Records each tool that the request lets the provider run. `detail` gives the request.
pub(super) async fn to_host_tools(
    asked: &Asked<'_>,
    tools: &[(Subject, Decision)],
    detail: impl Fn() -> String,
) -> Result<(), Fault> {
    let gate = &asked.shared.gate;
    for (tool, decision) in tools {
        let decision = match leak::covers(asked.shared, tool) {
            true => leak::unreadable(tool, "the tool runs at the provider"),
            false => gate.rules().asked(tool, decision.clone()),
        };
        asking::wait(gate.hold(asked.actor, tool, decision, &detail)).await.map_err(Fault::denied)?;
    }
    Ok(())
}
