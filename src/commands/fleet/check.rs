//! `fleet check`: whether data can break a `never`, from the manifests alone.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stockade_host::Purpose;
use stockade_policy::fleet::{Findings, Fleet, Footprints, Member, Picture};
use stockade_policy::{Backend, Caller, Chosen, Escape, Nested, Policy, printable};

use super::check_text;
use crate::commands::audit::findings;
use crate::error::{Error, Result};
use crate::run::family::delegates;
use crate::{backend, output};

#[derive(clap::Args)]
pub struct Args {
    /// The fleet file
    file: PathBuf,
    /// Also fail if the agents together are allowed more than this manifest
    #[arg(long, value_name = "FILE")]
    within: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the fleet as a Mermaid graph
    #[arg(long, conflicts_with_all = ["json", "within"])]
    mermaid: bool,
}

pub struct Checked {
    pub findings: Findings,
    pub footprints: Footprints,
}

/// What each agent is allowed beyond a ceiling.
type Escapes<'a> = Vec<(&'a str, Escape)>;

/// `output` holds the files that a run's output goes to.
pub fn examine(fleet: &Fleet, caller: &Caller, output: Vec<PathBuf>) -> Result<Checked> {
    let parties = fleet.parties();
    for party in parties.iter().filter(|party| party.tool.is_none()) {
        can_hold(party.policy).map_err(|error| of_agent(&party.name, &error))?;
    }
    let mut settled = BTreeSet::new();
    for Member { name, policy, goal, .. } in &fleet.agents {
        backend::check(policy).map_err(|error| of_agent(name, &error))?;
        let manifest = policy.sources.first().map(|source| &source.path);
        if !policy.delegates.is_empty() && settled.insert((manifest, goal.is_some())) {
            let mut policy = policy.clone();
            if goal.is_some() {
                policy.agent.expect_goal();
            }
            delegates::settled(policy, caller, Purpose::Report).map_err(|error| of_agent(name, &error))?;
        }
    }
    crate::fleet::check_schemas(fleet)?;
    let footprints = stockade_host::footprints(fleet, &parties, caller, stockade_sandbox::box_ids())?;
    let footprints = Footprints { output, ..footprints };
    let findings = fleet.check(&parties, &footprints, caller);
    let mut rules = fleet.never.iter().zip(&findings.never);
    if let Some((never, _)) = rules.find(|(never, it)| it.reaches.is_empty() && never.is_of_missing_path()) {
        let cause = format!("{} names nothing that exists or that an agent is granted", never.from);
        return Err(Error::new(format!("`from` ({}): {}", never.origin, printable(&cause)))
            .hint("correct its spelling, make that path, or remove the rule"));
    }
    Ok(Checked { findings, footprints })
}

/// Refuses a box that would not hold what the check counts on.
fn can_hold(policy: &Policy) -> Result<()> {
    let agent = &policy.agent;
    if !matches!(agent.backend, Backend::Native | Backend::Kubernetes) {
        let why = "the check counts on each box having its own network, processes and scratch space";
        Err(backend::cannot_enforce(policy, "a fleet", why).hint("use the native backend"))
    } else if agent.unguarded {
        let cause = "with unguarded = true, neither its fs_hide nor the fleet's own files are safe from it";
        Err(Error::new(cause).hint("remove that key"))
    } else if agent.nested == Nested::Mounts {
        let cause = "with nested = \"mounts\", it could move a hidden folder into another agent's sight, or reach \
                     one through a named pipe or a socket";
        Err(Error::new(cause).hint("use nested = \"userns\", or turn the program's own sandbox off"))
    } else {
        Ok(())
    }
}

fn of_agent(name: &str, error: &Error) -> Error {
    Error::new(format!("[agents.{name}]: {error}"))
}

impl Checked {
    /// Each rule's verdict, ready to print.
    pub fn text(&self, caller: &Caller) -> String {
        self.findings.never.iter().map(|ruling| check_text::ruling(ruling, &caller.cwd)).collect()
    }

    pub fn picture(&self, fleet: &Fleet, caller: &Caller) -> Picture {
        fleet.picture(&fleet.parties(), &self.footprints, caller)
    }

    pub fn json(&self, fleet: &Fleet) -> Value {
        let name = |agent: usize| fleet.agents.get(agent).map(|member| &member.name);
        let channels = fleet.channels.iter().zip(&self.findings.clears).map(|(channel, clears)| {
            json!({
                "from": name(channel.from), "to": name(channel.to),
                "filters": channel.filters.iter().map(ToString::to_string).collect::<Vec<_>>(),
                "max_bytes": channel.max_bytes(), "max_messages": channel.max_messages,
                "clears_private": clears,
            })
        });
        let Findings { never, permissions, joins, warnings, .. } = &self.findings;
        json!({
            "holds": self.findings.holds(),
            "fleet": fleet.sources.first().map(|source| source.path.to_string_lossy()),
            "agents": fleet.agents.iter().map(|member| &member.name).collect::<Vec<_>>(),
            "channels": channels.collect::<Vec<_>>(),
            "never": never, "permissions": permissions, "joins": joins, "warnings": warnings,
        })
    }
}

/// The fleet is within a ceiling if each agent is, and the sum of their budgets. A delegate is within its parent.
fn escapes<'a>(fleet: &'a Fleet, file: &Path, caller: &Caller) -> Result<Escapes<'a>> {
    let (ceiling, mut all) = (Policy::load(file, caller, Chosen::ByUser)?, Vec::new());
    let mut known = BTreeMap::new();
    for member in &fleet.agents {
        let manifest = member.policy.sources.first().map(|source| &source.path);
        if let Entry::Vacant(entry) = known.entry(manifest) {
            let found = findings::escapes(fleet.limited(member), ceiling.clone(), caller);
            entry.insert(found.map_err(|error| of_agent(&member.name, &error))?);
        }
        all.extend(known.get(&manifest).into_iter().flatten().map(|it| (member.name.as_str(), it.clone())));
    }
    all.extend(fleet.overspends(&ceiling.limits).into_iter().map(|it| ("the fleet", it)));
    Ok(all)
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let fleet = Fleet::load(&args.file, caller)?;
    let checked = examine(&fleet, caller, Vec::new())?;
    let escapes = args.within.as_ref().map(|file| escapes(&fleet, file, caller)).transpose()?;
    let is_within = escapes.as_ref().map(Vec::is_empty);
    checked.findings.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    if args.mermaid {
        output::print(&check_text::mermaid(&checked.picture(&fleet, caller)))?;
    } else if args.json {
        let row = |(agent, escape): &(&str, Escape)| {
            let mut row = findings::row(&escape.what, &escape.reason, escape.origin.as_ref());
            row.as_object_mut().and_then(|row| row.insert("agent".into(), json!(agent)));
            row
        };
        let mut report = checked.json(&fleet);
        let rows: Vec<_> = escapes.iter().flatten().map(row).collect();
        let more = [("within".to_owned(), json!(is_within)), ("escapes".to_owned(), json!(rows))];
        report.as_object_mut().into_iter().for_each(|report| report.extend(more.clone()));
        output::json(&report)?;
    } else {
        let mut text = checked.text(caller) + &check_text::overview(&checked.findings, &caller.cwd);
        if let Some((file, escapes)) = args.within.zip(escapes) {
            text += &check_text::within(&file, &escapes, &caller.cwd);
        }
        output::print(&text)?;
    }
    Ok(u8::from(!checked.findings.holds() || is_within == Some(false)))
}
