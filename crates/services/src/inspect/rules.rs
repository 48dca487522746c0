//! Decides a request by its method and path.

use crate::body::{self, Body};
pub(crate) async fn check(
    shared: &std::sync::Arc<crate::Shared>,
    actor: &stockade_gate::Actor,
    site: &stockade_policy::Site,
    request: hyper::Request<Body>,
) -> Result<hyper::Request<Body>, hyper::Response<Body>> {
    let refused = |why: &str| body::text(hyper::StatusCode::FORBIDDEN, why);
    let url =
        stockade_policy::Url::new(site.clone(), request.uri().path()).map_err(|e| refused(&e.to_string()))?;
    let subject = stockade_policy::Subject::Http { method: request.method().to_string(), url };
    let step = shared.gate.step(actor, &subject, stockade_policy::Found::InBox);
    if step.allowed() { Ok(request) } else { Err(refused(&step.decision.reason)) }
}
