//! Where the data that manifests call private can get to, and what each agent's breaker must know of that.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::{Join, WayOut};
use super::graph::{Graph, Via};
use super::{Channel, FilterKind, Never};
use crate::{Labels, Pattern, Rules, Subject};

/// Private data at a node, and the agent that calls it so.
struct Seed {
    node: usize,
    agent: usize,
    cause: String,
}

impl Graph<'_> {
    /// The channels that clear the label `private`, the labels to start with, and the joins.
    pub(super) fn labels(&self) -> (Vec<bool>, Vec<Labels>, Vec<Join>) {
        let seeds = self.seeds();
        let mut clears = vec![None; self.fleet.channels.len()];
        // By party: the first private data that can reach it.
        let mut private: Vec<Option<&Seed>> = vec![None; self.parties.len()];
        for (unless, seeds) in &seeds {
            let spread = self.spread(&seeds.iter().map(|seed| seed.node).collect::<Vec<_>>(), unless);
            let mut causes = vec![None; self.leaving.len()];
            seeds.iter().for_each(|seed| causes[seed.node] = Some(seed));
            for &node in &spread.order {
                causes[node] =
                    spread.edge_to(node).map_or(causes[node], |edge| causes[self.edges[edge].from]);
            }
            for (party, cause) in private.iter_mut().enumerate() {
                *cause = cause.or(causes[self.party(party)[0]]);
            }
            for (channel, clears) in self.fleet.channels.iter().zip(&mut clears) {
                if spread.has(self.party(channel.from)[1]) {
                    *clears = Some(clears.unwrap_or(true) && channel.release(unless).is_some());
                }
            }
        }

        let outward = |(index, door): (usize, &super::doors::Door)| (self.door(index)[1], door.party);
        let doors = || self.doors.iter().enumerate().map(outward);
        let agent = |party: usize| self.parties[party].agent;
        let written = doors().filter_map(|(node, party)| Some((node, agent(party), private[party]?)));
        let resting = seeds.values().flatten().filter(|seed| self.place_at(seed.node).is_some());
        let data = self.heard(resting.map(|seed| (seed.node, seed.agent, seed)).chain(written));
        let words = self.heard(doors().map(|(node, party)| (node, agent(party), agent(party))));
        let labels = |(data, words): (Option<&Seed>, Option<usize>)| Labels {
            private: data.map(|seed| seed.cause.clone()),
            untrusted: words.map(|writer| format!("what agent:{} leaves for it", self.parties[writer].name)),
        };
        let start: Vec<_> = data.into_iter().zip(words).map(labels).collect();

        let senders: BTreeMap<_, _> = self.fleet.channels.iter().map(|it| (it.to, it)).collect();
        let join = |(agent, start): (usize, &Labels)| {
            self.join(agent, private[agent]?, start, senders.get(&agent).copied())
        };
        let joins = start.iter().enumerate().filter_map(join).collect();
        (clears.into_iter().map(Option::unwrap_or_default).collect(), start, joins)
    }

    /// All private data, by the filters that release it. Each rule that covers it must name them.
    fn seeds(&self) -> BTreeMap<Vec<FilterKind>, Vec<Seed>> {
        let mut seeds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut add = |nodes: Vec<usize>, agent: usize, cause: String, covers: &dyn Fn(&Pattern) -> bool| {
            let name = &self.parties[agent].name;
            let rules = self.fleet.never.iter();
            let rules = rules.filter(|it| it.from.names_agent(name) || it.from.pattern().is_some_and(covers));
            let rules: Vec<&Never> = rules.collect();
            let mut unless = rules.first().map(|it| it.unless.clone()).unwrap_or_default();
            unless.retain(|kind| rules.iter().all(|it| it.unless.contains(kind)));
            unless.sort();
            let seed = |node| Seed { node, agent, cause: cause.clone() };
            seeds.entry(unless).or_default().extend(nodes.into_iter().map(seed));
        };
        let mut doors = vec![Vec::new(); self.fleet.agents.len()];
        for (index, door) in self.doors.iter().enumerate() {
            let (node, agent) = (self.door(index)[0], self.parties[door.party].agent);
            doors[agent].push((node, door));
            if let Some(cause) = self.kept(door) {
                add(vec![node], agent, cause.into(), &|from| is_about(cause, &from.to_string()));
            }
        }
        let mut seen = BTreeSet::new();
        for (index, party) in self.parties.iter().enumerate().filter(|(_, party)| party.tool.is_none()) {
            for entry in party.policy.flow.private.iter().map(|entry| &entry.value) {
                let own = doors[party.agent].iter().filter(|(_, door)| door.is_touched_by(entry));
                let mut nodes: Vec<_> = own.map(|(node, _)| *node).collect();
                let sends = |it: &Channel| {
                    it.to == index && entry.matches(&Subject::Agent(self.parties[it.from].name.clone()))
                };
                if entry.kind() == "agent"
                    && (party.policy.may_start(entry) || self.fleet.channels.iter().any(sends))
                {
                    nodes.push(self.party(index)[0]);
                }
                let names =
                    self.fleet.never.iter().map(|it| it.from.names_agent(&self.parties[party.agent].name));
                if seen.insert((entry.to_string(), names.collect::<Vec<_>>())) {
                    nodes.extend(self.places_of(entry, &[]).map(|[read, _]| read));
                }
                add(nodes, party.agent, entry.to_string(), &|from| from.covers(entry));
            }
        }
        seeds
    }

    /// By agent: something that another agent put where one of its boxes reads. Two agents' marks on a node are
    /// enough, as one of them is not the reader's.
    fn heard<T: Copy>(&self, marks: impl Iterator<Item = (usize, usize, T)>) -> Vec<Option<T>> {
        let (mut seen, mut heard) =
            (vec![[None; 2]; self.leaving.len()], vec![None; self.fleet.agents.len()]);
        let mut pending: Vec<_> = marks.collect();
        while let Some((node, agent, mark)) = pending.pop() {
            let Some(free) = seen[node].iter_mut().find(|it| it.is_none_or(|it| it == agent)) else {
                continue;
            };
            if free.replace(agent).is_some() {
                continue;
            }
            for edge in self.leaving[node].iter().map(|edge| self.edges[*edge]) {
                if edge.via == Via::Tree {
                    pending.push((edge.to, agent, mark));
                } else if let reader = self.parties[edge.to / 2].agent
                    && reader != agent
                {
                    heard[reader].get_or_insert(mark);
                }
            }
        }
        heard
    }

    fn join(&self, agent: usize, data: &Seed, start: &Labels, channel: Option<&Channel>) -> Option<Join> {
        let member = &self.fleet.agents[agent];
        let outlook = Rules { policy: member.policy.clone(), ..Rules::default() }.outlook(start);
        let marked = member.policy.flow.untrusted.first().map(|entry| entry.value.to_string());
        let sender = channel.map(|channel| format!("agent:{}", self.parties[channel.from].name));
        let untrusted = outlook.untrusted.into_iter().next().or(marked).or(sender)?;
        let ways =
            outlook.ways.iter().map(|way| WayOut { subject: way.reach.to_string(), tripped: way.tripped });
        let join = Join {
            agent: member.name.clone(),
            private: data.cause.clone(),
            untrusted,
            ways_out: ways.collect(),
        };
        Some(join).filter(|join| !join.ways_out.is_empty())
    }
}

/// Whether a label's cause names this subject, or something below it.
fn is_about(cause: &str, subject: &str) -> bool {
    let rest = cause.split_once(subject).map(|(_, rest)| rest);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ',', ' ', ':', ')']))
}
