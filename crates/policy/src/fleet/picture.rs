//! A fleet as boxes and arrows: who talks to whom, what they share, and the routes that break a rule.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::graph::{Graph, Via};
use super::{Fleet, Footprints, Party};
use crate::Caller;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Picture {
    pub nodes: Vec<Node>,
    pub arrows: Vec<Arrow>,
    #[serde(skip)]
    nodes_by_name: BTreeMap<(&'static str, String), usize>,
    #[serde(skip)]
    arrows_by_ends: BTreeMap<(usize, usize), usize>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Node {
    /// `agent`, `child` (a delegate or a tool server), `place`, `data` or `way_out`.
    pub kind: &'static str,
    pub name: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Arrow {
    /// A place in [`Picture::nodes`], as `to` is.
    pub from: usize,
    pub to: usize,
    /// Of a channel: its filters, or `message`.
    pub label: String,
    /// It lies on the shortest route that breaks a rule.
    pub breaks: bool,
}

impl Picture {
    fn node(&mut self, kind: &'static str, name: String) -> usize {
        *self.nodes_by_name.entry((kind, name.clone())).or_insert_with(|| {
            self.nodes.push(Node { kind, name });
            self.nodes.len() - 1
        })
    }

    fn arrow(&mut self, from: usize, to: usize) -> &mut Arrow {
        let index = *self.arrows_by_ends.entry((from, to)).or_insert_with(|| {
            self.arrows.push(Arrow { from, to, label: String::new(), breaks: false });
            self.arrows.len() - 1
        });
        &mut self.arrows[index]
    }
}

impl Fleet {
    /// The parties are its first nodes.
    pub fn picture(&self, parties: &[Party], footprints: &Footprints, caller: &Caller) -> Picture {
        let (graph, mut picture) = (Graph::new(self, parties, footprints, caller), Picture::default());
        for (index, party) in parties.iter().enumerate() {
            let kind = if party.parent.is_some() { "child" } else { "agent" };
            picture.nodes.push(Node { kind, name: party.name.clone() });
            for (from, to) in party.parent.iter().flat_map(|parent| [(*parent, index), (index, *parent)]) {
                picture.arrow(from, to);
            }
        }
        for channel in &self.channels {
            let filters: Vec<_> = channel.filters.iter().map(|filter| filter.kind().to_string()).collect();
            let label = if filters.is_empty() { "message".into() } else { filters.join(", ") };
            picture.arrow(channel.from, channel.to).label = label;
        }
        graph.draw_shared(&mut picture);
        for door in graph.doors.iter().filter(|door| door.is_way_out) {
            let way = picture.node("way_out", door.subject.clone());
            picture.arrow(door.party, way);
        }
        self.never.iter().for_each(|never| graph.draw_rule(never, &mut picture));
        picture
    }
}

impl Graph<'_> {
    /// Of the places that join the same parties, the first stands for all.
    fn draw_shared(&self, picture: &mut Picture) {
        let mut users = vec![[BTreeSet::new(), BTreeSet::new()]; self.places.0.len()];
        for door in &self.doors {
            for (side, spans) in [&door.writes, &door.reads].into_iter().enumerate() {
                self.runs(door, spans)
                    .into_iter()
                    .flatten()
                    .for_each(|at| _ = users[at][side].insert(door.party));
            }
        }
        for place in self.common_runs().flatten() {
            let [writers, readers] = &mut users[place];
            readers.extend((0..self.parties.len()).filter(|_| !writers.is_empty()));
        }
        let mut drawn = BTreeSet::new();
        for (place, both @ [writers, readers]) in users.iter().enumerate() {
            if writers.iter().any(|writer| readers.iter().any(|reader| reader != writer))
                && drawn.insert(both)
            {
                let node = picture.node("place", self.places.name(place, &self.cwd));
                writers.iter().for_each(|writer| _ = picture.arrow(*writer, node));
                readers.iter().for_each(|reader| _ = picture.arrow(node, *reader));
            }
        }
    }

    fn draw_rule(&self, never: &super::Never, picture: &mut Picture) {
        let short =
            |end: &super::End| end.to_string().replacen(&format!(":{}/", self.cwd.display()), ":./", 1);
        let (sources, data) = (self.sources(&never.from), picture.node("data", short(&never.from)));
        let (mut pending, mut seen) = (sources.clone(), BTreeSet::new());
        while let Some(node) = pending.pop() {
            if node / 2 < self.parties.len() {
                picture.arrow(data, node / 2);
            } else if seen.insert(node) {
                pending.extend(self.leaving[node].iter().map(|edge| self.edges[*edge].to));
            }
        }
        let spread = self.spread(&sources, &never.unless);
        let Some((start, route)) = self.route(&spread, &self.sinks(&never.to, &never.except)) else { return };
        let mut stops = vec![data];
        stops.extend((start / 2 < self.parties.len()).then_some(start / 2));
        for edge in &route {
            stops.push(match (edge.via, self.place_at(edge.from).zip(self.place_at(edge.to))) {
                (Via::Tree, Some((place, _))) => picture.node("place", self.places.name(place, &self.cwd)),
                (Via::Tree | Via::Party(_) | Via::Send(_), _) => continue,
                _ => edge.to / 2,
            });
        }
        stops.extend(match route.last().map(|edge| edge.via) {
            Some(Via::Send(door)) => Some(picture.node("way_out", self.doors[door].subject.clone())),
            Some(Via::Tree) => Some(picture.node("way_out", short(&never.to))),
            _ => None,
        });
        stops.windows(2).for_each(|pair| picture.arrow(pair[0], pair[1]).breaks = true);
    }
}
