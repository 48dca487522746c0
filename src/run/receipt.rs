//! What a run's receipt will say of its policy. It is noted at the start, from the very bytes that were parsed.

use std::path::Path;

use serde_json::{Map, Value, json};
use stockade_policy::{Flag, Limits, Money, Policy, Role};
use stockade_record::{Cost, Input, Inputs};

use super::Args;
use crate::error::Result;

pub fn inputs(args: &Args, policy: &Policy) -> Result<Inputs> {
    let grants = &args.manifest.grants;
    let profiles = grants.profiles()?;
    // A child is told only the paths of its parent's sources, whose record has their digests.
    let files = policy.sources.iter().filter(|source| !(args.order && source.bytes.is_empty()));
    let files = files.map(|source| Input::new(role(source.role), &source.path, &source.bytes));
    let texts = profiles.iter().map(|one| Input::new("profile", Path::new(one.name), one.text.as_bytes()));
    let switches = [
        ("--strict", args.strict),
        ("--ask", args.ask),
        ("--review", args.review),
        ("--goal", args.goal.is_some()),
    ];
    let granted = grants.flags().map(|(flag, value)| {
        let value = value.to_string_lossy();
        // A variable's value may be a key, as a goal is a prompt.
        let name = value.split('=').next().filter(|_| matches!(flag, Flag::Env));
        match flag {
            Flag::Unguarded => flag.name().to_owned(),
            _ => format!("{}={}", flag.name(), name.unwrap_or(&value)),
        }
    });
    let flags = (switches.iter().filter(|(_, given)| *given).map(|(name, _)| name.to_string()))
        .chain(profiles.iter().map(|profile| format!("--profile={}", profile.name)))
        .chain(granted);
    let (version, budget) = (env!("CARGO_PKG_VERSION").to_owned(), budget(&policy.limits));
    Ok(Inputs { version, sources: files.chain(texts).collect(), flags: flags.collect(), budget })
}

pub fn of_fleet(Policy { sources, limits, .. }: &Policy) -> Inputs {
    let sources = sources.iter().map(|source| Input::new(role(source.role), &source.path, &source.bytes));
    let version = env!("CARGO_PKG_VERSION").to_owned();
    Inputs { version, sources: sources.collect(), flags: Vec::new(), budget: budget(limits) }
}

fn budget(limits: &Limits) -> Map<String, Value> {
    let dollars = |limit: Option<Money>| json!(limit.map(|money| Cost(money.0)));
    let all = [
        ("max_steps", json!(limits.max_steps)),
        ("max_tokens", json!(limits.max_tokens)),
        ("max_cost_usd", dollars(limits.max_cost_usd)),
        ("max_cost_usd_per_day", dollars(limits.max_cost_usd_per_day)),
        ("max_cost_usd_per_month", dollars(limits.max_cost_usd_per_month)),
    ];
    all.into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

fn role(role: Role) -> &'static str {
    match role {
        Role::Manifest => "manifest",
        Role::Script => "script",
        Role::Authority => "authority",
        Role::Delegate => "delegate",
    }
}
