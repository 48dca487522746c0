//! What the box of one tool server is to be.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stockade_policy::{
    Agent, Grant, Limits, Network, Observe, OnDenial, Origin, Policy, Source, Template, ToolServer, Transport,
};

use crate::error::Result;
use crate::run::child::Order;

pub(super) struct Draft {
    pub(super) table: String,
    /// As a manifest spells them.
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// All but those two.
    pub(super) rest: Order,
}

impl Draft {
    /// Its own capabilities, with the run's `[network]` and limits. `None` for a remote server.
    pub(super) fn new(policy: &Policy, table: &ToolServer, level: Observe) -> Option<Draft> {
        let Transport::Stdio { command, env, pass_env, capabilities, folder } = &table.transport else {
            return None;
        };
        let name = Some(format!("tools.{}", table.name));
        let path_of =
            |source: &Source| Source { path: source.path.clone(), bytes: Vec::new(), role: source.role };
        let own = Policy {
            agent: Agent {
                name,
                pass_env: pass_env.clone(),
                backend: match policy.agent.backend {
                    // Only the program goes there. Its tools stay on this host.
                    stockade_policy::Backend::Openshell => stockade_policy::Backend::Native,
                    own => own,
                },
                unguarded: policy.agent.unguarded,
                ..Agent::default()
            },
            capabilities: capabilities.clone(),
            // It ends with the run, and its output is its answers.
            limits: Limits {
                max_wall_sec: None,
                max_output_kb: None,
                max_steps: None,
                max_tokens: None,
                max_cost_usd: None,
                max_cost_usd_per_day: None,
                max_cost_usd_per_month: None,
                ..policy.limits
            },
            on_denial: if policy.on_denial == OnDenial::Abort { OnDenial::Abort } else { OnDenial::Warn },
            observe: level,
            in_fleet: policy.in_fleet,
            network: Network { loopback: Default::default(), ..policy.network.clone() },
            sources: policy.sources.iter().map(path_of).collect(),
            ..Policy::default()
        };
        Some(Draft {
            table: table.name.clone(),
            command: command.iter().map(Template::written).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), value.written())).collect(),
            rest: Order { tool: Some(table.name.clone()), ..Order::new(own, folder) },
        })
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = &Path> {
        self.rest.policy.capabilities.fs_write.iter().map(|grant| grant.value.as_path())
    }

    pub(super) fn order(&self) -> Result<Order> {
        let mut order = self.rest.clone();
        let agent = &mut order.policy.agent;
        agent.command = self.command.iter().map(|word| Ok(Template::parse(word)?)).collect::<Result<_>>()?;
        for (name, value) in &self.env {
            agent.env.insert(name.clone(), Template::parse(value)?);
        }
        Ok(order)
    }
}

/// For the files of keys, and the parent's trace.
pub(super) fn withhold(order: &mut Order, path: impl Into<OsString>) {
    let (value, origin) = (PathBuf::from(path.into()), Origin::BuiltIn("kept from every box".into()));
    order.policy.capabilities.fs_hide.push(Grant { value, origin });
}

/// Turns a fix for a manifest into one for this table, where no flag reaches.
pub fn rewording(table: String) -> impl Fn(&str) -> String {
    move |fix| {
        let step = |step: &str| match step.split_once(", or pass --").map_or(step, |(keys, _)| keys) {
            step if step.contains("add \"") && !step.contains(" under [") => {
                format!("{step}, in capabilities under [tools.{table}]")
            }
            step => step.to_owned(),
        };
        fix.split("; then ").map(step).collect::<Vec<_>>().join("; then ")
    }
}
