//! Refuses the fields by which a request could slip past its route or its budget.

use hyper::StatusCode;
use serde_json::Value;
use stockade_policy::{Limits, ModelRoute};

use super::Fault;
use super::json::Lenient;

const MAX_MODEL_BYTES: usize = 256;

/// The keys that the gateway or the screen acts on.
#[rustfmt::skip]
const MEANINGFUL: &[&str] = &[
    "api_base", "api_key", "audio", "audio_url", "background", "base_url", "best_of", "budget_tokens",
    "container", "content", "conversation", "data", "data_sources", "definition", "document_url",
    "enable_search", "environment", "execution", "extra_body", "extra_headers", "fallbacks", "file",
    "file_data", "file_id", "file_uri", "file_url", "image_url", "images", "include_usage", "inline_data",
    "input", "input_audio", "max_completion_tokens", "max_new_tokens", "max_output_tokens", "max_tokens",
    "mcp_servers", "messages", "model", "models", "n", "n_cmpl", "n_predict", "output", "plugins", "preset",
    "previous_response_id", "prompt", "search_parameters", "service_tier", "source", "speed", "stream",
    "stream_options", "system", "thinking", "tool_choice", "tools", "type", "url", "user_config", "video_url",
    "web_search_options",
];
/// Where the APIs nest their own lists and objects. Elsewhere, as in a tool's schema, keys are the user's.
const LISTS: &[&str] = &["messages", "input", "content", "output", "system", "tools", "fallbacks"];
const OBJECTS: &[&str] = &["stream_options", "thinking", "source", "tool_choice", "prompt", "extra_body"];
/// Model proxies let these choose the account or the server.
const REDIRECTING: &[&str] = &["api_base", "api_key", "base_url", "extra_headers", "user_config"];
/// Values of `service_tier` and `speed` that cost no more than the list price.
const PLAIN_TIERS: &[&str] = &["auto", "default", "flex", "standard", "standard_only"];

pub(super) fn model(body: &Value) -> Result<&str, Fault> {
    if !body.is_object() {
        return Err(Fault::malformed("the request's body must be a JSON object"));
    }
    model_name(body.text("model"))
}

pub(super) fn model_name(name: &str) -> Result<&str, Fault> {
    if name.is_empty() || name.len() > MAX_MODEL_BYTES || name.contains(char::is_control) {
        return Err(Fault::malformed(format!("`model` must be a name of 1 to {MAX_MODEL_BYTES} bytes")));
    }
    Ok(name)
}

pub(super) fn check(body: &Value, route: &ModelRoute, limits: &Limits) -> Result<(), Fault> {
    check_spelling(body)?;
    for key in ["stream", "background"] {
        // Some servers take "true" and 1 for true.
        if !matches!(body.at(key), Value::Null | Value::Bool(_)) {
            return Err(Fault::malformed(format!("`{key}` must be true or false")));
        }
    }
    let refuse = |reason: String| Fault::refused(StatusCode::FORBIDDEN, reason);
    if body.at("background") == true {
        let reason = "a `background` response goes on after its call, where it cannot be metered";
        return Err(refuse(reason.into()).fix("have the program stream the response"));
    }
    if let Some(key) = REDIRECTING.iter().find(|key| !body.at(key).is_null()) {
        return Err(refuse(format!("`{key}` could send the call to another account or server")));
    }
    // Model proxies lay its fields over the request's own.
    if let Some(key) = MEANINGFUL.iter().find(|key| body.at("extra_body").get(key).is_some()) {
        return Err(refuse(format!("`{key}` in `extra_body` could take the place of what was checked"))
            .fix(format!("have the program send `{key}` as a field of the request")));
    }
    for key in ["models", "fallbacks"] {
        let allowed = |other: &Value| route.allows(other.as_str().unwrap_or_else(|| other.text("model")));
        let is_list = body.at(key).is_array() || body.at(key).is_null();
        if route.allow.is_some() && !(is_list && body.items(key).iter().all(allowed)) {
            return Err(refuse(format!("`{key}` names a model that route `{}` does not allow", route.name)));
        }
    }
    let budgets = [limits.max_cost_usd, limits.max_cost_usd_per_day, limits.max_cost_usd_per_month];
    let is_dearer = |key: &&str| !body.at(key).is_null() && !PLAIN_TIERS.contains(&body.text(key));
    match ["service_tier", "speed"].into_iter().find(is_dearer) {
        Some(key) if budgets.iter().any(Option::is_some) => {
            Err(refuse(format!("this `{key}` may cost more than the route's price, so no budget would hold"))
                .fix(format!("have the program leave `{key}` out")))
        }
        _ => Ok(()),
    }
}

/// Servers written in Go match keys in any case, so they would act on a `Model` that we never saw.
fn check_spelling(value: &Value) -> Result<(), Fault> {
    for (key, inner) in value.as_object().into_iter().flatten() {
        if !key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
            // By way of upper case, so that the long s folds too.
            let folded = || key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
            if let Some(known) = MEANINGFUL.iter().find(|known| folded().eq(known.chars())) {
                let reason =
                    format!("the key `{key}` must be spelled `{known}`: servers differ on what it means");
                return Err(Fault::refused(StatusCode::BAD_REQUEST, reason));
            }
        }
        match inner {
            Value::Array(items) if LISTS.contains(&key.as_str()) => {
                items.iter().try_for_each(check_spelling)?
            }
            Value::Object(_) if OBJECTS.contains(&key.as_str()) => check_spelling(inner)?,
            _ => {}
        }
    }
    Ok(())
}
