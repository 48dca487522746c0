//! Several agents, the channels between them, and where their data must never go.
#![allow(clippy::indexing_slicing, reason = "each index is a place in a list that this module made")]

mod check;
mod cut;
mod doors;
mod findings;
mod graph;
mod labels;
mod limits;
mod parties;
mod picture;
mod places;
mod schema;
mod sight;
mod story;

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::policy::choice;
use crate::{Money, Origin, Pattern, Policy, Source};
pub use findings::{Change, Findings, Join, Permission, Reliance, Ruling, Step, WayOut};
pub use parties::{Footprint, Footprints, Granted, Party};
pub use picture::{Arrow, Node, Picture};
pub use schema::Schema;
pub use sight::Sight;

/// A fleet file, with its agents' manifests.
#[derive(Debug, Clone, PartialEq)]
pub struct Fleet {
    pub agents: Vec<Member>,
    pub channels: Vec<Channel>,
    pub never: Vec<Never>,
    pub limits: FleetLimits,
    /// The fleet file first, then its schemas.
    pub sources: Vec<Source>,
}

/// One `[agents.NAME]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    /// Of ASCII letters, digits, `-` and `_`.
    pub name: String,
    /// A manifest that has no `name` takes the member's.
    pub policy: Policy,
    pub goal: Option<String>,
    pub origin: Origin,
}

/// One `[[channels]]` table. No two join the same agents in the same direction.
#[derive(Debug, Clone, PartialEq)]
pub struct Channel {
    /// A place in [`Fleet::agents`], as `to` is.
    pub from: usize,
    pub to: usize,
    /// A message must pass them all.
    pub filters: Vec<Filter>,
    pub max_message_kb: u64,
    /// How many messages may wait.
    pub max_queue: u64,
    /// How many may be sent in one run.
    pub max_messages: Option<u64>,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Filter {
    Schema(Schema),
    Scrub,
    Ask,
}

choice! {
    /// A filter, as `unless` names it.
    FilterKind { Schema = "schema", Scrub = "scrub", Ask = "ask" }
}

/// One `[[never]]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct Never {
    pub from: End,
    pub to: End,
    pub except: Vec<End>,
    pub unless: Vec<FilterKind>,
    pub origin: Origin,
}

/// Where data starts, or where it must not arrive.
#[derive(Debug, Clone, PartialEq)]
pub enum End {
    /// Any host, model route, remote tool, socket or published port.
    Outside,
    /// A glob of the fleet's agents.
    Agents(String),
    Subjects(Pattern),
}

/// The fleet file's `[limits]`, which all agents share.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct FleetLimits {
    pub max_steps: Option<u64>,
    pub max_tokens: Option<u64>,
    pub max_cost_usd: Option<Money>,
    pub max_wall_sec: Option<u64>,
}

impl Fleet {
    /// The policy that a member runs under: its own, with all the fleet's files read-only.
    pub fn policy_to_run(&self, agent: usize, parties: &[Party], footprints: &Footprints) -> Policy {
        let member = &self.agents[agent];
        let mut policy = member.policy.clone();
        let others = parties.iter().zip(&footprints.each).filter(|(party, _)| party.agent != agent);
        policy.others_write = others.flat_map(|(_, footprint)| footprint.writes()).cloned().collect();
        let is_new = |source: &&Source| member.policy.sources.iter().all(|own| own.path != source.path);
        policy.sources.extend(self.all_sources().filter(is_new).cloned());
        policy
    }

    /// Every file that decides what the fleet does, once.
    pub fn all_sources(&self) -> impl Iterator<Item = &Source> {
        let mut seen = BTreeSet::new();
        let members = self.agents.iter().flat_map(|member| &member.policy.sources);
        self.sources.iter().chain(members).filter(move |source| seen.insert(&source.path))
    }
}

impl Never {
    /// Whether its data is a path at which there is nothing.
    pub fn is_of_missing_path(&self) -> bool {
        self.from.pattern().and_then(graph::folder).is_some_and(|(path, _)| !path.exists())
    }
}

impl Filter {
    pub fn kind(&self) -> FilterKind {
        match self {
            Filter::Schema(_) => FilterKind::Schema,
            Filter::Scrub => FilterKind::Scrub,
            Filter::Ask => FilterKind::Ask,
        }
    }
}

impl Channel {
    /// Of one message, by its size limit and its schemas.
    pub fn max_bytes(&self) -> u64 {
        let bound = |filter: &Filter| if let Filter::Schema(it) = filter { it.max_bytes } else { None };
        self.filters.iter().filter_map(bound).fold(self.max_message_kb << 10, u64::min)
    }

    /// The first of its filters that counts as a release. A schema that leaves a message unbounded never does.
    pub fn release(&self, unless: &[FilterKind]) -> Option<&Filter> {
        let counts =
            |filter: &&Filter| !matches!(filter, Filter::Schema(schema) if schema.max_bytes.is_none());
        self.filters.iter().filter(counts).find(|filter| unless.contains(&filter.kind()))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Filter::Schema(schema) => write!(f, "schema:{}", schema.path.display()),
            other => other.kind().fmt(f),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            End::Outside => f.write_str("outside"),
            End::Agents(glob) => write!(f, "agent:{glob}"),
            End::Subjects(pattern) => pattern.fmt(f),
        }
    }
}
