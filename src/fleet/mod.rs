//! `stockade fleet run`. This process is the hub: it has no box, and a record of its own. Each agent has a
//! second supervisor, which one stream joins to the hub. `docs/messages.md` gives the rules.

mod channels;
mod filter;
mod hub;
mod link;
mod local;
pub mod member;
mod output;
mod post;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_gate::{Gate, Pool, Start, Summary};
use stockade_policy::fleet::{Fleet, FleetLimits, Member};
use stockade_policy::{Backend, Caller, Flag, Limits, Policy, Rules};
use stockade_record::{Store, path_text};
use stockade_sandbox::EndSignals;

pub use self::channels::Channels;
use self::filter::{Filters, schemas};
use self::hub::{End, Hub};
use self::link::Ends;
use crate::commands::fleet::check::examine;
use crate::error::{Error, Result};
use crate::run::child::Order;
use crate::run::desk::{Desk, Site};
use crate::{backend, run, summary};

/// What the record gives as the backend of a run that has no box.
const BACKEND: &str = "fleet";
/// In the fleet's own run folder.
const BUDGET: &str = "budget.json";

/// `flags` go on top of each agent's manifest.
pub fn run(file: &Path, flags: &[(Flag, &OsStr)], caller: &Caller) -> Result<u8> {
    let mut fleet = Fleet::load(file, caller)?;
    for member in &mut fleet.agents {
        flags.iter().try_for_each(|(flag, value)| member.policy.apply(*flag, value, caller))?;
    }
    let ends = (0..fleet.agents.len()).map(|agent| Ends::of(&fleet, agent)).collect::<Result<Vec<_>>>()?;
    let checked = examine(&fleet, caller, output_files())?;
    // A fleet may be run for its messages and its budget alone.
    let warnings = checked.findings.warnings.iter().filter(|_| !fleet.never.is_empty());
    warnings.for_each(|warning| crate::output::note(&format!("warning: {warning}")));
    if !checked.findings.holds() {
        crate::output::say(&checked.text(caller));
        return Err(Error::new("the fleet fails its check, so no agent was started"));
    }
    let FleetLimits { max_steps, max_tokens, max_cost_usd, max_wall_sec } = fleet.limits;
    let is_shared = max_steps.is_some() || max_tokens.is_some() || max_cost_usd.is_some();
    for member in &fleet.agents {
        can_run(member, is_shared, caller)
            .map_err(|cause| Error::new(format!("[agents.{}]: {cause}", member.name)))?;
    }

    let limits = Limits { max_steps, max_tokens, max_cost_usd, max_wall_sec, ..Limits::default() };
    let policy = Policy {
        limits: limits.clone(),
        sources: fleet.all_sources().cloned().collect(),
        ..Policy::default()
    };
    // Each agent takes several descriptors. If this fails, so does the start of one too many.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let signals = EndSignals::take()?;
    let mut writer = Store::new(&caller.state_dir()).create(limits.max_record_mb << 20)?;
    writer.made_from(run::receipt::of_fleet(&policy));
    let (id, folder) = (writer.id().to_owned(), writer.folder().to_owned());
    let pool = is_shared.then(|| Pool::create(&folder.join(BUDGET), "the fleet", limits)).transpose()?;
    let start = Start {
        command: ["stockade", "fleet", "run", &path_text(file)].map(String::from).into(),
        cwd: caller.cwd.clone(),
        manifest: policy.sources.first().map(|source| source.path.clone()),
        backend: BACKEND.into(),
        observe: "off".into(),
        ..Start::default()
    };
    let gate = Arc::new(Gate::new(Rules { policy, ..Rules::default() }, writer, start)?);
    let desk = Desk::new(&gate, Site { id: id.clone(), folder, caller: caller.clone(), family: None });

    let (parties, footprints) = (fleet.parties(), &checked.footprints);
    let links =
        fleet.agents.iter().zip(&checked.findings.start).enumerate().map(|(own, (member, labels))| {
            let mut order = Order::new(fleet.policy_to_run(own, &parties, footprints), &caller.cwd);
            // A pod has files of its own.
            if member.policy.agent.backend == Backend::Native {
                let below = parties.iter().enumerate().filter(|(_, party)| party.parent == Some(own));
                let tools =
                    below.filter_map(|(at, party)| Some((party.tool?.name.clone(), footprints.sight(at))));
                (order.checked, order.checked_tools) = (Some(footprints.sight(own)), tools.collect());
            }
            if member.goal.is_some() {
                order.policy.agent.expect_goal();
            }
            (order.goal, order.parent) = (member.goal.clone().map(Into::into), Some(id.clone()));
            (order.labels, order.pools, order.has_hub) = (labels.clone(), Vec::from_iter(pool.clone()), true);
            local::start(&order)
        });
    let (end, remarks) =
        Hub::new(&fleet, &checked.findings.clears, &gate, desk, signals).run(ends.into_iter().zip(links));
    Ok(conclude(end, &remarks, &gate, &id))
}

/// Whether each schema of the fleet can be used.
pub fn check_schemas(fleet: &Fleet) -> Result<()> {
    let mut seen = BTreeSet::new();
    let mut new = fleet.channels.iter().filter(|it| schemas(it).any(|schema| seen.insert(&schema.path)));
    new.try_for_each(|channel| Filters::new(channel).map(drop))
}

/// Where standard output and standard error lead, if that has a path.
fn output_files() -> Vec<PathBuf> {
    let files =
        ["/proc/self/fd/1", "/proc/self/fd/2"].iter().filter_map(|link| std::fs::read_link(link).ok());
    files
        .filter(|file| file.is_absolute() && (!file.starts_with("/dev") || file.starts_with("/dev/shm")))
        .collect()
}

fn can_run(Member { policy, goal, .. }: &Member, shares_budget: bool, caller: &Caller) -> Result<()> {
    if policy.agent.command.is_empty() && (goal.is_none() || policy.agent.goal_command.is_empty()) {
        return Err(
            Error::new("there is no command to run").hint("set `command` under [agent] in its manifest")
        );
    }
    if policy.agent.backend == Backend::Kubernetes && shares_budget {
        return Err(backend::cannot_enforce(
            policy,
            "a fleet's shared [limits]",
            "pods cannot share a budget",
        )
        .hint("move max_steps, max_tokens and max_cost_usd into each agent's manifest"));
    }
    run::keys::require_one(policy, caller)
}

/// Closes the record, and has the last word. Each agent has told of its own denials.
fn conclude(mut end: End, remarks: &[String], gate: &Gate, id: &str) -> u8 {
    if let Err(fault) = gate.finish(end.status, end.ending, end.message.as_deref()) {
        end = End::failed(fault);
    }
    let mut limits = Summary::default();
    limits.limits = gate.summary().limits;
    crate::output::say(&summary::closing(id, &limits));
    remarks.iter().chain(&end.message).for_each(|remark| crate::output::note(remark));
    end.status
}
