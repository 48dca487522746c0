//! Which headers and query parameters cross the gateway, and how a key is put in.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue, InvalidHeaderValue};
use stockade_policy::{Api, KeySource};

use crate::Key;

/// The request headers that pass. Any other could choose an account, a project, a model or a server.
#[rustfmt::skip]
const SENT: &[&str] = &[
    "accept", "anthropic-beta", "anthropic-dangerous-direct-browser-access", "anthropic-version", "conversation_id",
    "http-referer", "idempotency-key", "openai-beta", "originator", "session-id", "session_id", "thread-id",
    "traceparent", "user-agent", "x-app", "x-client-request-id", "x-openai-subagent", "x-request-id",
    "x-session-affinity", "x-title",
];
const SENT_FAMILIES: &[&str] = &["x-claude-code-", "x-codex-", "x-openai-internal-codex-", "x-stainless-"];
const PARAMETERS: &[&str] =
    &["after", "after_id", "api-version", "before_id", "beta", "client_version", "limit"];
/// The reply headers that do not pass: those of one connection, and those that tell of the account.
#[rustfmt::skip]
const WITHHELD: &[&str] = &[
    "alt-svc", "anthropic-organization-id", "connection", "content-length", "keep-alive", "location",
    "openai-organization", "openai-project", "proxy-authenticate", "set-cookie", "trailer", "transfer-encoding",
    "upgrade",
];
const OAUTH_BETA: &str = "oauth-2025-04-20";

pub(super) fn to_provider(headers: &HeaderMap) -> HeaderMap {
    let passes =
        |name: &str| SENT.contains(&name) || SENT_FAMILIES.iter().any(|start| name.starts_with(start));
    let passing = headers.iter().filter(|(name, _)| passes(name.as_str()));
    passing.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(super) fn to_box(headers: &mut HeaderMap) {
    for name in WITHHELD {
        headers.remove(*name);
    }
}

/// The parameters that pass, with their `?`.
pub(super) fn query(query: Option<&str>) -> String {
    let passes = |pair: &&str| {
        // Some servers also split a query at semicolons.
        pair.split_once('=').is_some_and(|(name, value)| PARAMETERS.contains(&name) && !value.contains(';'))
    };
    let pairs: Vec<_> = query.unwrap_or_default().split('&').filter(passes).collect();
    if pairs.is_empty() { String::new() } else { format!("?{}", pairs.join("&")) }
}

pub(super) fn authorize(headers: &mut HeaderMap, api: Api, key: &Key) -> Result<(), InvalidHeaderValue> {
    let secret = |text: &str| {
        let mut value = HeaderValue::try_from(text)?;
        value.set_sensitive(true);
        Ok::<_, InvalidHeaderValue>(value)
    };
    let named =
        |names: &[&str]| matches!(&key.source, KeySource::Env(name) if names.contains(&name.as_str()));
    let is_oauth = named(&["CLAUDE_CODE_OAUTH_TOKEN"]) || key.value.starts_with("sk-ant-oat");
    if api == Api::Anthropic && !is_oauth && !named(&["ANTHROPIC_AUTH_TOKEN"]) {
        headers.insert("x-api-key", secret(&key.value)?);
        return Ok(());
    }
    headers.insert(AUTHORIZATION, secret(&format!("Bearer {}", key.value))?);
    if api == Api::Anthropic && is_oauth {
        let lines = headers.get_all("anthropic-beta").iter().filter_map(|line| line.to_str().ok());
        let others = lines.flat_map(|line| line.split(',')).map(str::trim);
        let betas: Vec<_> =
            others.filter(|beta| !["", OAUTH_BETA].contains(beta)).chain([OAUTH_BETA]).collect();
        headers.insert("anthropic-beta", HeaderValue::try_from(betas.join(","))?);
    }
    Ok(())
}
