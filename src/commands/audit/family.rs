//! The delegates, as `audit` lists them.

use std::path::Path;

use serde_json::{Value, json};
use stockade_policy::{Agent, Delegate, Policy, Template};

use super::{row, short};
use crate::manifest::describe;

/// A delegate always has a goal.
fn command(agent: &Agent) -> &[Template] {
    if agent.goal_command.is_empty() { &agent.command } else { &agent.goal_command }
}

pub(super) fn delegates(policy: &Policy) -> Vec<Value> {
    let one = |Delegate { name, description, policy, origin }: &Delegate| {
        json!({
            "name": name, "description": description,
            "config": policy.sources.first().map(|source| source.path.to_string_lossy()),
            "command": command(&policy.agent).iter().map(Template::written).collect::<Vec<_>>(),
            "origin": origin.to_string(), "delegates": delegates(policy),
        })
    };
    policy.delegates.iter().map(one).collect()
}

/// `above` names the delegates that lead to this policy.
pub(super) fn rows(policy: &Policy, above: &str, cwd: &Path) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    for Delegate { name, policy, origin, .. } in &policy.delegates {
        let line = describe::command(command(&policy.agent)).unwrap_or_default();
        all.push(row([&format!("{above}{name}"), &line, &short(origin, cwd)]));
        all.extend(rows(policy, &format!("{above}{name} > "), cwd));
    }
    all
}
