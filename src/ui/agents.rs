//! The named agents: those that are stored, and those that a kept run names.

use std::collections::BTreeMap;
use std::fs;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use stockade_policy::{AgentName, Caller, shell_line};
use stockade_record::{Cost, Store};

use super::Answer;
use super::runs::Activity;

const MAX_AGENTS: usize = 500;

pub(super) fn list(mut agents: BTreeMap<String, Activity>, store: &Store, caller: &Caller) -> Answer {
    let files = fs::read_dir(AgentName::folder(caller)).into_iter().flatten().flatten();
    let names = files.filter_map(|file| AgentName::of_file(&file.path(), caller));
    let stored: BTreeMap<_, _> = names.map(|name| (name.to_string(), name)).collect();
    for name in stored.keys() {
        agents.entry(name.clone()).or_default();
    }
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let describe = |(name, activity): (&String, &Activity)| {
        let loaded = stored.get(name).map(|name| name.load(caller));
        let policy = loaded.as_ref().and_then(|loaded| loaded.as_ref().ok());
        let line = policy.map(|policy| shell_line(policy.agent.command.iter().map(|word| word.written())));
        let spends_as = policy.and_then(|policy| policy.agent.name.as_ref()).unwrap_or(name);
        let days = store.ledger(spends_as, "").days(today);
        let problem = loaded.as_ref().and_then(|loaded| Some(loaded.as_ref().err()?.message().to_owned()));
        let problem = problem.or(days.as_ref().err().map(ToString::to_string));
        let days = days.unwrap_or_default();
        let on = |day| Cost(days.get(&day).copied().unwrap_or(0));
        json!({
            "name": name,
            "stored": loaded.is_some(),
            "line": line,
            "problem": problem,
            "activity": activity,
            "days": (1..=today.day()).map(on).collect::<Vec<_>>(),
            "budget": policy.map(|policy| json!({
                "max_cost_usd_per_day": policy.limits.max_cost_usd_per_day,
                "max_cost_usd_per_month": policy.limits.max_cost_usd_per_month,
            })),
        })
    };
    let listed: Vec<_> = agents.iter().take(MAX_AGENTS).map(describe).collect();
    Ok(json!({ "agents": listed, "total": agents.len(), "days_in_month": today.days_in_month() }))
}
