//! An agent's profile is of no use without a key, so a run that has none says what the choices are.

use stockade_policy::{Caller, KeySource, Policy, Profile};

use crate::error::{Error, Result};

pub fn require_one(policy: &Policy, caller: &Caller) -> Result<()> {
    let routes = || policy.declared_models.iter();
    let Some(profile) = routes().find_map(|route| Profile::of(&route.origin)) else { return Ok(()) };
    let names: Vec<&str> = routes()
        .flat_map(|route| &route.key)
        .filter_map(|source| match source {
            KeySource::Env(name) => Some(name.as_str()),
            _ => None,
        })
        .collect();
    if names.iter().any(|name| caller.var(name).is_some()) {
        return Ok(());
    }
    let (name, keys) = (profile.name, names.join(" or "));
    let subscription = match name {
        "claude" => " (with a subscription, `claude setup-token` gives the last)",
        _ => "",
    };
    Err(Error::new(format!("the profile `{name}` needs a key, and none is set")).hint(format!(
        "set {keys}{subscription}; it stays outside the box\n  \
         hint: or log in inside the box with the profile `{name}-login`; the agent can then read that login, \
         and no budget applies"
    )))
}
