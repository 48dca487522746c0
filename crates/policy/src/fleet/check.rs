//! Holds a fleet against each `never`: the shortest route, and the smallest cut.

use std::collections::{BTreeMap, BTreeSet};

use super::cut::{KEEP, cheapest};
use super::findings::{Change, Findings, Permission, Reliance, Ruling};
use super::graph::{Edge, Graph, Spread, Via, folder};
use super::places::near;
use super::{Channel, End, Filter, FilterKind, Fleet, Footprints, Never, Party};
use crate::Caller;

/// The cost of one change. What is added to it only chooses among cuts of the same size.
const CHANGE: u64 = 1 << 30;

impl Fleet {
    pub fn check(&self, parties: &[Party], footprints: &Footprints, caller: &Caller) -> Findings {
        let (graph, mut warnings) = (Graph::new(self, parties, footprints, caller), Vec::new());
        if self.never.is_empty() {
            warnings.push("the fleet has no [[never]], so no route is forbidden".into());
        }
        let never = self.never.iter().map(|never| graph.rule_on(never, &mut warnings)).collect();
        let (clears, start, joins) = graph.labels();
        Findings { never, permissions: graph.permissions(), joins, warnings, clears, start }
    }
}

impl Graph<'_> {
    /// The edges from the data to the nearest place where it must not be, and the node at which they start.
    pub(super) fn route(&self, spread: &Spread, sinks: &[usize]) -> Option<(usize, Vec<Edge>)> {
        let sinks: BTreeSet<_> = sinks.iter().collect();
        let (mut node, mut route) = (*spread.order.iter().find(|node| sinks.contains(node))?, Vec::new());
        while let Some(edge) = spread.edge_to(node) {
            route.push(self.edges[edge]);
            node = self.edges[edge].from;
        }
        route.reverse();
        Some((node, route))
    }

    fn rule_on(&self, never: &Never, warnings: &mut Vec<String>) -> Ruling {
        let (sources, sinks) = (self.sources(&never.from), self.sinks(&never.to, &never.except));
        let spread = self.spread(&sources, &never.unless);
        let reached = (0..self.parties.len()).filter(|party| spread.has(self.party(*party)[0]));
        let reached: Vec<_> = reached.collect();
        self.doubt(never, &reached, warnings);
        let route = self.route(&spread, &sinks);
        let agents = reached.iter().filter_map(|party| self.fleet.agents.get(*party));
        let mut ruling = Ruling {
            from: never.from.to_string(),
            to: never.to.to_string(),
            origin: never.origin.clone(),
            holds: route.is_none(),
            reaches: agents.map(|member| member.name.clone()).collect(),
            route: route.iter().flat_map(|(start, edges)| self.story(never, *start, edges)).collect(),
            cut: Vec::new(),
            cut_between: Vec::new(),
            relies_on: self.reliances(never, &spread),
        };
        if route.is_some() {
            [ruling.cut, ruling.cut_between] = self.cuts(never, &sources, &sinks);
        }
        ruling
    }

    /// A rule that can never apply holds, and so would a misspelt one.
    fn doubt(&self, never: &Never, reached: &[usize], warnings: &mut Vec<String>) {
        let is_idle = |end: &End| {
            let is_written = |node: &usize| {
                self.doors.iter().any(|door| {
                    self.place_at(*node)
                        .is_none_or(|at| self.runs(door, &door.writes).iter().any(|it| it.contains(&at)))
                })
            };
            end.pattern().is_some() && !self.sinks(end, &[]).iter().any(is_written)
        };
        let mut warn = |key: &str, end: &End, fault: &str| {
            warnings
                .push(format!("`{key}` ({}) names {end}, which {fault}; check its spelling", never.origin));
        };
        if reached.is_empty() {
            warn("from", &never.from, "no agent can touch");
        } else if never.is_of_missing_path() {
            warn("from", &never.from, "does not exist");
        }
        let ends = [("to", &never.to)].into_iter().chain(never.except.iter().map(|end| ("except", end)));
        ends.filter(|(_, end)| is_idle(end)).for_each(|(key, end)| warn(key, end, "no agent is granted"));

        let data = never.from.pattern().and_then(folder).map(|(path, _)| path);
        for hide in reached.iter().flat_map(|party| &self.footprints.each[*party].unmasked) {
            let is_written =
                |door: &super::doors::Door| door.writes.iter().any(|it| it.top.starts_with(&hide.value));
            let warning = format!(
                "fs_hide ({}) hides nothing while {} does not exist",
                hide.origin,
                near(&hide.value, &self.cwd)
            );
            if !warnings.contains(&warning)
                && (data.as_ref().is_some_and(|it| it.starts_with(&hide.value))
                    || self.doors.iter().any(is_written))
            {
                warnings.push(warning);
            }
        }
    }

    fn reliances(&self, never: &Never, spread: &Spread) -> Vec<Reliance> {
        let leads = self.leads_to(never);
        let relied = |channel: &Channel| {
            let is_between = spread.has(self.party(channel.from)[1]) && leads[self.party(channel.to)[0]];
            let filter = channel.release(&never.unless).filter(|_| is_between)?;
            Some(Reliance {
                from: self.parties[channel.from].name.clone(),
                to: self.parties[channel.to].name.clone(),
                filter: self.filter_name(filter),
                max_bytes: channel.max_bytes(),
                max_messages: channel.max_messages,
                origin: channel.origin.clone(),
            })
        };
        self.fleet.channels.iter().filter_map(relied).collect()
    }

    /// The smallest cut, and the smallest that leaves the data's readers and the ways out alone.
    fn cuts(&self, never: &Never, sources: &[usize], sinks: &[usize]) -> [Vec<Change>; 2] {
        let mut is_end = vec![false; self.leaving.len()];
        for (nodes, is_forward) in [(sources, true), (sinks, false)] {
            let (mut pending, mut seen) = (nodes.to_vec(), BTreeSet::new());
            while let Some(node) = pending.pop() {
                is_end[node] = true;
                let edges = if is_forward { &self.leaving[node] } else { &self.entering[node] };
                let edges = edges.iter().map(|edge| self.edges[*edge]).filter(|edge| edge.via == Via::Tree);
                let next = edges.map(|edge| if is_forward { edge.to } else { edge.from });
                pending.extend(next.filter(|next| seen.insert(*next)));
            }
        }
        let is_at_end = |edge: &Edge| match edge.via {
            Via::Take(_) => is_end[edge.from],
            Via::Send(_) => is_end[edge.to],
            _ => false,
        };
        let cut = |at_end: u64| {
            let cost = |edge: &Edge| match edge.via {
                _ if self.is_released(edge, &never.unless) => 0,
                Via::Channel(_) => CHANGE,
                Via::Take(door) | Via::Send(door) if self.doors[door].fix.is_none() => KEEP,
                Via::Take(_) | Via::Send(_) if is_at_end(edge) => at_end,
                Via::Take(_) | Via::Send(_) => CHANGE + 1,
                Via::Party(party) if self.parties[party].parent.is_some() => CHANGE + 2,
                _ => KEEP,
            };
            let edges: Vec<_> = self.edges.iter().map(|edge| (edge.from, edge.to, cost(edge))).collect();
            let cut = cheapest(self.leaving.len(), &edges, sources, sinks).unwrap_or_default();
            cut.into_iter().map(|edge| self.edges[edge]).collect::<Vec<_>>()
        };
        let smallest = cut(CHANGE + 3);
        let between = if smallest.iter().any(is_at_end) { cut(KEEP) } else { Vec::new() };
        [smallest, between]
            .map(|edges| edges.iter().filter_map(|edge| self.change(never, edge.via)).collect())
    }

    fn change(&self, never: &Never, via: Via) -> Option<Change> {
        let (party, key, subject, fix, origin) = match via {
            Via::Take(door) | Via::Send(door) => {
                let door = &self.doors[door];
                (door.party, door.key, door.subject.clone(), door.fix.clone()?, &door.origin)
            }
            Via::Channel(channel) => {
                let channel = &self.fleet.channels[channel];
                let to = &self.parties[channel.to].name;
                (channel.from, "channels", format!("agent:{to}"), self.mend(never, channel), &channel.origin)
            }
            Via::Party(party) => {
                let Party { name, parent, tool, origin, .. } = &self.parties[party];
                let own = name.get(self.parties[(*parent)?].name.len() + 1..)?;
                let (key, table) = if tool.is_some() {
                    ("tools", own.into())
                } else {
                    ("delegates", format!("delegates.{own}"))
                };
                ((*parent)?, key, format!("agent:{name}"), format!("remove [{table}]"), *origin)
            }
            _ => return None,
        };
        Some(Change { agent: self.parties[party].name.clone(), key, subject, fix, origin: origin.clone() })
    }

    fn mend(&self, never: &Never, channel: &Channel) -> String {
        let it = format!("its channel to {}", self.parties[channel.to].name);
        let counts = |filter: &&Filter| never.unless.contains(&filter.kind());
        match (channel.filters.iter().find(counts), never.unless.first()) {
            (Some(Filter::Schema(schema)), _) => {
                let why = schema.unbounded.as_deref().unwrap_or_default();
                format!("bound {} ({why}), or remove {it}", near(&schema.path, &self.cwd))
            }
            (_, Some(FilterKind::Schema)) => format!("put a filter \"schema:FILE\" on {it}, or remove that"),
            (_, Some(kind)) => format!("put a filter \"{kind}\" on {it}, or remove that"),
            (_, None) => format!("remove {it}"),
        }
    }

    fn permissions(&self) -> Vec<Permission> {
        let mut holders: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
        for door in
            self.doors.iter().filter(|door| !matches!(door.key, "command" | "key" | "home" | "output"))
        {
            holders.entry(&door.subject).or_default().insert(self.parties[door.party].agent);
        }
        let permission = |(subject, agents): (&str, BTreeSet<usize>)| Permission {
            subject: subject.into(),
            agents: agents.into_iter().map(|agent| self.parties[agent].name.clone()).collect(),
        };
        holders.into_iter().map(permission).collect()
    }
}
