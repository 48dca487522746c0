//! Lists of models. The box sees only those that it may call.

use bytes::Bytes;
use hyper::{Response, StatusCode};
use serde_json::Value;
use stockade_policy::{Api, ModelRoute, Observe, Subject, Verdict};

use super::fault::json_response;
use super::json::{self, Lenient};
use super::room::Shortfall;
use super::upstream::{self, Outcome};
use super::{Asked, Fault, fields, leave, prompt};
use crate::asking;
use crate::body::Body;

const MAX_LIST_BYTES: usize = 8 << 20;
/// Where servers put their list, and what they call a model's name in it.
const LISTS: [&str; 2] = ["data", "models"];
const NAMES: [&str; 4] = ["id", "slug", "model", "name"];

pub(super) async fn one(asked: &Asked<'_>, api: Api, name: &str) -> Result<Response<Body>, Fault> {
    let route = prompt::route_for(asked.shared, asked.actor, api, fields::model_name(name)?)?;
    let path = format!("models/{name}");
    admit(asked, route, name, &path).await?;
    upstream::send(asked, route, &path, Bytes::new()).await.pass_on()
}

/// Joins the lists of all the API's routes. It fails only if they all do, and then as the first did.
pub(super) async fn all(asked: &Asked<'_>, api: Api) -> Result<Response<Body>, Fault> {
    let policy = &asked.shared.gate.rules().policy;
    let (mut joined, mut failure) = (None::<Value>, None);
    for route in policy.models.iter().filter(|route| route.api == api) {
        let mut list = match fetch(asked, route).await {
            Ok(list) => list,
            Err(reply) => {
                failure.get_or_insert(reply);
                continue;
            }
        };
        for key in LISTS {
            let Some(Value::Array(models)) = list.get_mut(key) else { continue };
            models.retain(|model| {
                let name = NAMES.iter().find_map(|key| model.at(key).as_str());
                name.and_then(|name| policy.route_for(api, name))
                    .is_some_and(|taker| taker.name == route.name)
            });
            if let Some(Value::Array(earlier)) = joined.as_mut().and_then(|joined| joined.get_mut(key)) {
                earlier.append(models);
            }
        }
        joined.get_or_insert(list);
        // No call gets past a route that takes any model.
        if route.allow.is_none() {
            break;
        }
    }
    match (joined, failure) {
        (Some(list), _) => Ok(json_response(StatusCode::OK, &list)),
        (None, Some(failure)) => *failure,
        (None, None) => Err(Fault::harmless(StatusCode::NOT_FOUND, format!("no route has the {api} API"))),
    }
}

/// It sends no prompt, so `ask` does not hold it.
async fn admit(asked: &Asked<'_>, route: &ModelRoute, name: &str, path: &str) -> Result<(), Fault> {
    leave::to_send(asked, route, name, path, &Bytes::new()).await?;
    let reason = format!("a list of the models of route `{}`", route.name);
    let decision = asking::decision(Verdict::Allow, reason, None);
    let step = asked.shared.gate.settle(asked.actor, &Subject::Model(name.into()), decision, Observe::Off);
    if step.allowed() { Ok(()) } else { Err(Fault::denied(step.decision)) }
}

/// One route's list, or else the answer that tells the box why there is none.
async fn fetch(asked: &Asked<'_>, route: &ModelRoute) -> Result<Value, Box<Result<Response<Body>, Fault>>> {
    admit(asked, route, "*", "models").await.map_err(|fault| Box::new(Err(fault)))?;
    let response = match upstream::send(asked, route, "models", Bytes::new()).await {
        Outcome::Accepted(response) => response,
        other => return Err(Box::new(other.pass_on())),
    };
    let text = asked.shared.gateway.room.read(response.into_body(), MAX_LIST_BYTES).await;
    let list = text.map_err(Shortfall::of_reply).and_then(|text| match json::parse(&text) {
        Ok((list, _)) if list.is_object() => Ok(list),
        _ => Err(Fault::provider(format!("route `{}` did not answer with a list of models", route.name))),
    });
    list.map_err(|fault| Box::new(Err(fault)))
}
