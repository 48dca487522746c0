//! The endpoints that the gateway knows. What goes to a provider is a path from this file, never the program's.

use hyper::{HeaderMap, Method};
use percent_encoding::percent_decode_str;
use stockade_policy::{Api, Policy};

use super::Endpoint;

const ENDPOINTS: [Endpoint; 6] = [
    Endpoint::Chat,
    Endpoint::Responses,
    Endpoint::Embeddings,
    Endpoint::Messages,
    Endpoint::CountMessages,
    Endpoint::CountResponses,
];
/// Where clients look to see whether a server is there, and of what make.
const PROBES: [&str; 8] =
    ["", "/", "/health", "/props", "/version", "/api/hello", "/api/tags", "/api/version"];

pub(super) enum Target {
    Post(Endpoint),
    Models,
    Model(String),
    /// Refused, but no sign of ill will.
    Probe,
    Unknown,
}

impl Target {
    pub(super) fn of(method: &Method, path: &str) -> Target {
        // Clients disagree on whether a base URL includes /v1.
        let path = path.strip_prefix("/v1").unwrap_or(path);
        let endpoint = ENDPOINTS.into_iter().find(|known| path.strip_prefix('/') == Some(path_of(*known)));
        match (method, endpoint, path.strip_prefix("/models/")) {
            (&Method::POST, Some(endpoint), _) => Target::Post(endpoint),
            (&Method::GET, _, None) if path == "/models" => Target::Models,
            (&Method::GET, _, Some(name)) => match percent_decode_str(name).decode_utf8() {
                Ok(name) if stays_in_path(&name) => Target::Model(name.into_owned()),
                _ => Target::Unknown,
            },
            (&Method::HEAD | &Method::OPTIONS, ..) => Target::Probe,
            (&Method::GET, ..) if PROBES.contains(&path) => Target::Probe,
            _ => Target::Unknown,
        }
    }
}

/// Whether `name`, put after `models/`, can lead nowhere else, however a server decodes it.
fn stays_in_path(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:@+".contains(&byte);
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_plain))
}

pub(super) fn path_of(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Chat => "chat/completions",
        Endpoint::Responses => "responses",
        Endpoint::Embeddings => "embeddings",
        Endpoint::Messages => "messages",
        Endpoint::CountMessages => "messages/count_tokens",
        Endpoint::CountResponses => "responses/input_tokens",
    }
}

pub(super) fn api_of(endpoint: Endpoint) -> Api {
    match endpoint {
        Endpoint::Messages | Endpoint::CountMessages => Api::Anthropic,
        Endpoint::Chat | Endpoint::Responses | Endpoint::Embeddings | Endpoint::CountResponses => Api::Openai,
    }
}

/// The API that a client speaks, where the path does not tell.
pub(super) fn api_meant(policy: &Policy, headers: &HeaderMap) -> Api {
    let has = |api| policy.models.iter().any(|route| route.api == api);
    let by_key = headers.contains_key("x-api-key") && has(Api::Anthropic);
    let only_one = has(Api::Anthropic) && !has(Api::Openai);
    if headers.contains_key("anthropic-version") || by_key || only_one { Api::Anthropic } else { Api::Openai }
}
