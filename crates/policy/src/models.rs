//! The routes of the model gateway.

use serde::{Deserialize, Serialize};

use crate::glob::name_matches;
use crate::policy::choice;
use crate::{KeySource, Money, Origin, Policy, Url};

choice! {
    /// The protocol that a provider speaks.
    Api { Openai = "openai", Anthropic = "anthropic" }
}
choice! {
    /// What becomes of personal data on its way to a provider. Each choice lets more through than `Refuse`.
    PersonalData { Mask = "mask", Refuse = "refuse", Allow = "allow" }
}

/// What a million tokens cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    pub input: Money,
    pub output: Money,
    pub cache_read: Money,
    pub cache_write: Money,
}

/// One `[[models]]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelRoute {
    pub name: String,
    pub api: Api,
    /// As the provider's SDK takes it. The path has no trailing slash, so it may be empty.
    pub url: Url,
    /// The first that is set counts. Empty: the server needs none.
    pub key: Vec<KeySource>,
    /// Another route with the same API. Fallbacks never go round.
    pub fallback: Option<String>,
    /// Globs of models. `None` allows any.
    pub allow: Option<Vec<String>>,
    pub price: Option<Price>,
    pub personal_data: PersonalData,
    pub private_data: bool,
    /// Globs of the provider's own tools.
    pub hosted_tools: Vec<String>,
    pub origin: Origin,
}

impl ModelRoute {
    /// Some proxies take `a,b` for two models, so each part must be allowed.
    pub fn allows(&self, model: &str) -> bool {
        let fits = |globs: &[String], name| globs.iter().any(|glob| name_matches(glob, name));
        self.allow.as_ref().is_none_or(|globs| model.split(',').all(|name| fits(globs, name)))
    }

    pub fn allows_hosted(&self, tool: &str) -> bool {
        self.names_hosted(tool).is_some()
    }

    /// The shortest spelling of a tool's type that `hosted_tools` holds.
    pub fn names_hosted<'a>(&self, tool: &'a str) -> Option<&'a str> {
        let is_named = |name: &&str| self.hosted_tools.iter().any(|glob| name_matches(glob, name));
        [ModelRoute::hosted_name(tool), undated(tool), tool].into_iter().find(is_named)
    }

    /// The name of a hosted tool's type, which all its versions share.
    pub fn hosted_name(tool: &str) -> &str {
        match undated(tool) {
            "mcp_toolset" => "mcp",
            name => name.strip_suffix("_preview").unwrap_or(name),
        }
    }
}

/// Without a date such as `_20250305` or `_2025_08_26`.
fn undated(tool: &str) -> &str {
    let name = tool.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    tool.get(name.len()..)
        .and_then(|tail| tail.find("_20"))
        .and_then(|at| tool.get(..name.len() + at))
        .unwrap_or(tool)
}

impl Policy {
    /// The route that takes a call: the first whose `api` and `allow` fit.
    pub fn route_for(&self, api: Api, model: &str) -> Option<&ModelRoute> {
        self.models.iter().find(|route| route.api == api && route.allows(model))
    }

    pub fn fallback_of(&self, route: &ModelRoute) -> Option<&ModelRoute> {
        let name = route.fallback.as_ref()?;
        self.models.iter().find(|other| other.name == *name)
    }
}
