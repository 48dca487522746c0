//! All the ways in which data can move in a fleet, as one graph of about the fleet's size.
//!
//! No two boxes are joined as a pair. A door leads down a binary tree to the places that it writes, and a second
//! tree leads up from the places to the doors that read them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;

use super::doors::{Door, Doors};
use super::places::{Places, Span};
use super::{End, FilterKind, Fleet, Footprints, Never, Party};
use crate::glob::name_matches;
use crate::path::follow;
use crate::{Caller, Pattern, git_copy_of};

/// What an edge stands for. Each number is a place in the list of its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    /// Wiring.
    Tree,
    /// A party passes on whatever it gets.
    Party(usize),
    Send(usize),
    Take(usize),
    /// A party reads the system's files.
    Common(usize),
    Channel(usize),
    /// To a party from its parent.
    Down(usize),
    Up(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Edge {
    pub from: usize,
    pub to: usize,
    pub via: Via,
}

/// Parties and doors have two nodes each: data comes in at the first, and goes out at the second.
pub(super) struct Graph<'a> {
    pub fleet: &'a Fleet,
    pub parties: &'a [Party<'a>],
    pub footprints: &'a Footprints,
    /// With its links resolved.
    pub cwd: PathBuf,
    pub doors: Vec<Door>,
    pub places: Places,
    /// By a rule's data, the git folder that has a copy.
    pub copies: BTreeMap<PathBuf, PathBuf>,
    pub edges: Vec<Edge>,
    pub leaving: Vec<Vec<usize>>,
    pub entering: Vec<Vec<usize>>,
}

/// For each node that data reaches, the edge by which it first does, unless it starts there.
pub(super) struct Spread {
    by: Vec<Option<Option<usize>>>,
    /// The nodes, nearest first.
    pub order: Vec<usize>,
}

impl Spread {
    pub fn has(&self, node: usize) -> bool {
        self.by[node].is_some()
    }

    pub fn edge_to(&self, node: usize) -> Option<usize> {
        self.by[node].flatten()
    }
}

/// Of `read:` or `write:`: where it leads, and whether it names all that is there.
pub(super) fn folder(pattern: &Pattern) -> Option<(PathBuf, bool)> {
    pattern.files().map(|(base, is_whole)| (follow(base, true), is_whole))
}

impl End {
    pub(super) fn pattern(&self) -> Option<&Pattern> {
        if let End::Subjects(pattern) = self { Some(pattern) } else { None }
    }

    pub(super) fn names_agent(&self, name: &str) -> bool {
        matches!(self, End::Agents(glob) if name_matches(glob, name))
    }
}

impl<'a> Graph<'a> {
    pub fn new(fleet: &'a Fleet, parties: &'a [Party], footprints: &'a Footprints, caller: &Caller) -> Self {
        let (mut doors, cwd) = (Vec::new(), follow(&caller.cwd, true));
        for (index, (party, footprint)) in parties.iter().zip(&footprints.each).enumerate() {
            Doors { all: &mut doors, index, party, cwd: &cwd, caller }.add_all(footprint, &footprints.output);
        }
        let ends = fleet.never.iter().flat_map(|it| [&it.from, &it.to].into_iter().chain(&it.except));
        let private = parties.iter().flat_map(|party| &party.policy.flow.private).map(|it| &it.value);
        let named = ends.filter_map(End::pattern).chain(private).filter_map(folder).map(|(path, _)| path);
        let data = fleet.never.iter().filter_map(|it| folder(it.from.pattern()?));
        let copies: BTreeMap<_, _> =
            data.filter_map(|(data, _)| git_copy_of(&data).map(|git| (data, git))).collect();
        let hidden = footprints.each.iter().flat_map(|it| &it.hidden);
        let files = hidden.chain(&footprints.common).chain(copies.values()).cloned();
        let spans = doors.iter().flat_map(|door| door.reads.iter().chain(&door.writes)).cloned();
        let places = Places::new(spans.chain(files.chain(named).map(|path| Span::file(&path))));
        let (edges, leaving, entering) = Default::default();
        let mut graph =
            Graph { fleet, parties, footprints, cwd, doors, places, copies, edges, leaving, entering };
        graph.edges = graph.wire();
        graph.leaving = vec![Vec::new(); graph.common() + 1];
        graph.entering = graph.leaving.clone();
        for (index, edge) in graph.edges.iter().enumerate() {
            graph.leaving[edge.from].push(index);
            graph.entering[edge.to].push(index);
        }
        graph
    }

    pub fn party(&self, party: usize) -> [usize; 2] {
        [2 * party, 2 * party + 1]
    }

    pub fn door(&self, door: usize) -> [usize; 2] {
        self.party(self.parties.len() + door)
    }

    /// A node of the readers' tree, and its twin in the writers'. Node `n` lies above `2n` and `2n + 1`.
    fn tree(&self, node: usize) -> [usize; 2] {
        self.door(self.doors.len() + node)
    }

    /// Where it is read, and where it is written.
    pub fn place(&self, place: usize) -> [usize; 2] {
        self.tree(self.places.0.len() + place)
    }

    pub fn place_at(&self, node: usize) -> Option<usize> {
        (self.place(0)[0]..self.common()).contains(&node).then(|| (node - self.place(0)[0]) / 2)
    }

    fn common(&self) -> usize {
        self.place(self.places.0.len())[0]
    }

    /// The fewest nodes of a tree that hold these places and no other.
    fn cover(&self, runs: impl IntoIterator<Item = Range<usize>>) -> Vec<[usize; 2]> {
        let (count, mut nodes) = (self.places.0.len(), Vec::new());
        for run in runs {
            let (mut start, mut end) = (run.start + count, run.end + count);
            while start < end {
                nodes.extend((start % 2 == 1).then(|| self.tree(start)));
                nodes.extend((end % 2 == 1).then(|| self.tree(end - 1)));
                (start, end) = (start.div_ceil(2), end / 2);
            }
        }
        nodes
    }

    /// The places that a door opens, of its `reads` or its `writes`.
    pub fn runs(&self, door: &Door, spans: &[Span]) -> Vec<Range<usize>> {
        let holes = if door.is_masked { self.footprints.each[door.party].hidden.as_slice() } else { &[] };
        spans.iter().flat_map(|span| self.places.runs(span, holes)).collect()
    }

    pub fn common_runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.footprints.common.iter().flat_map(|path| self.places.runs(&Span::file(path), &[]))
    }

    fn wire(&self) -> Vec<Edge> {
        let mut edges = Vec::new();
        let mut add = |from, to, via| edges.push(Edge { from, to, via });
        for (index, channel) in self.fleet.channels.iter().enumerate() {
            add(self.party(channel.from)[1], self.party(channel.to)[0], Via::Channel(index));
        }
        for (index, party) in self.parties.iter().enumerate() {
            let [gets, gives] = self.party(index);
            add(gets, gives, Via::Party(index));
            add(self.common(), gets, Via::Common(index));
            if let Some(parent) = party.parent {
                add(self.party(parent)[1], gets, Via::Down(index));
                add(gives, self.party(parent)[0], Via::Up(index));
            }
        }
        for (index, door) in self.doors.iter().enumerate() {
            let ([inward, outward], [gets, gives]) = (self.door(index), self.party(door.party));
            add(inward, gets, Via::Take(index));
            add(gives, outward, Via::Send(index));
            for [read, _] in self.cover(self.runs(door, &door.reads)) {
                add(read, inward, Via::Tree);
            }
            for [_, written] in self.cover(self.runs(door, &door.writes)) {
                add(outward, written, Via::Tree);
            }
        }
        for [read, _] in self.cover(self.common_runs()) {
            add(read, self.common(), Via::Tree);
        }
        for node in 2..2 * self.places.0.len() {
            let (lower, upper) = (self.tree(node), self.tree(node / 2));
            add(lower[0], upper[0], Via::Tree);
            add(upper[1], lower[1], Via::Tree);
        }
        for [read, written] in (0..self.places.0.len()).map(|place| self.place(place)) {
            add(written, read, Via::Tree);
        }
        edges
    }

    pub fn places_of(
        &self,
        pattern: &Pattern,
        holes: &[PathBuf],
    ) -> impl Iterator<Item = [usize; 2]> + use<'_> {
        let runs = folder(pattern).map(|(path, _)| self.places.runs(&Span::file(&path), holes));
        runs.into_iter().flatten().flatten().map(|place| self.place(place))
    }

    /// The nodes at which the data of `from` starts.
    pub fn sources(&self, from: &End) -> Vec<usize> {
        let agents = self.fleet.agents.iter().enumerate().filter(|(_, it)| from.names_agent(&it.name));
        let mut nodes: Vec<_> = agents.map(|(agent, _)| self.party(agent)[0]).collect();
        let Some(pattern) = from.pattern() else { return nodes };
        nodes.extend(self.places_of(pattern, &[]).map(|[read, _]| read));
        let copy = folder(pattern).and_then(|(data, _)| self.copies.get(&data));
        let copy = copy.into_iter().flat_map(|git| self.places.runs(&Span::file(git), &[])).flatten();
        nodes.extend(copy.map(|place| self.place(place)[0]));
        // A home's label names only the first private data that got there, so it may hold any.
        let is_kept = |door: &Door| self.kept(door).is_some();
        let doors = self.doors.iter().enumerate().filter(|(_, it)| it.is_touched_by(pattern) || is_kept(it));
        nodes.extend(doors.map(|(door, _)| self.door(door)[0]));
        nodes
    }

    /// Of a persistent home: the private data that an earlier run had there.
    pub fn kept(&self, door: &Door) -> Option<&str> {
        let (_, labels) = self.footprints.each[door.party].home.as_ref().filter(|_| door.key == "home")?;
        labels.private.as_deref()
    }

    /// The nodes at which data breaks the rule.
    pub fn sinks(&self, to: &End, except: &[End]) -> Vec<usize> {
        let counts = |agent: usize| !except.iter().any(|it| it.names_agent(&self.fleet.agents[agent].name));
        let except: Vec<_> = except.iter().filter_map(End::pattern).collect();
        let agents = self.fleet.agents.iter().enumerate();
        let agents = agents.filter(|(agent, it)| to.names_agent(&it.name) && counts(*agent));
        let mut nodes: Vec<_> = agents.map(|(agent, _)| self.party(agent)[0]).collect();
        for (index, door) in self.doors.iter().enumerate() {
            let is_named =
                to.pattern().map_or(*to == End::Outside && door.is_way_out, |it| door.is_touched_by(it));
            if is_named && counts(self.parties[door.party].agent) && !door.is_held_by(&except) {
                nodes.push(self.door(index)[1]);
            }
        }
        let holes = except.iter().filter_map(|it| folder(it)).filter(|(_, is_whole)| *is_whole);
        let holes: Vec<_> = holes.map(|(path, _)| path).collect();
        nodes.extend(
            to.pattern().iter().flat_map(|it| self.places_of(it, &holes)).map(|[_, written]| written),
        );
        nodes
    }

    pub fn is_released(&self, edge: &Edge, unless: &[FilterKind]) -> bool {
        matches!(edge.via, Via::Channel(channel) if self.fleet.channels[channel].release(unless).is_some())
    }

    /// Where data gets to, by the fewest boxes.
    pub fn spread(&self, sources: &[usize], unless: &[FilterKind]) -> Spread {
        let mut spread = Spread { by: vec![None; self.leaving.len()], order: Vec::new() };
        let mut queue: VecDeque<_> = sources.iter().map(|node| (*node, None)).collect();
        while let Some((node, by)) = queue.pop_front() {
            if spread.has(node) {
                continue;
            }
            spread.by[node] = Some(by);
            spread.order.push(node);
            for &index in &self.leaving[node] {
                let edge = &self.edges[index];
                match edge.via {
                    _ if self.is_released(edge, unless) => {}
                    Via::Party(_) => queue.push_back((edge.to, Some(index))),
                    _ => queue.push_front((edge.to, Some(index))),
                }
            }
        }
        spread
    }

    /// Which nodes lead to the rule's `to`, if no filter held.
    pub fn leads_to(&self, never: &Never) -> Vec<bool> {
        let (mut leads, mut pending) =
            (vec![false; self.leaving.len()], self.sinks(&never.to, &never.except));
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut leads[node], true) {
                pending.extend(self.entering[node].iter().map(|edge| self.edges[*edge].from));
            }
        }
        leads
    }
}
