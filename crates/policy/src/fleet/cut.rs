//! The cheapest edges that part two sets of nodes, by Dinic's maximum flow.

use std::collections::VecDeque;

/// The cost of an edge that must stay. All others together cost less.
pub(super) const KEEP: u64 = 1 << 60;

/// Each edge is followed by its reverse.
struct Network {
    heads: Vec<usize>,
    room: Vec<u64>,
    leaving: Vec<Vec<usize>>,
}

/// `edges` holds each one's start, end and cost. Gives places in it, or `None` if no cut exists.
pub(super) fn cheapest(
    nodes: usize,
    edges: &[(usize, usize, u64)],
    sources: &[usize],
    sinks: &[usize],
) -> Option<Vec<usize>> {
    let (source, sink) = (nodes, nodes + 1);
    let mut network = Network { heads: Vec::new(), room: Vec::new(), leaving: vec![Vec::new(); nodes + 2] };
    let ends = sources.iter().map(|it| (source, *it, KEEP)).chain(sinks.iter().map(|it| (*it, sink, KEEP)));
    for (from, to, cost) in edges.iter().copied().chain(ends) {
        for (from, to, room) in [(from, to, cost), (to, from, 0)] {
            network.leaving[from].push(network.heads.len());
            network.heads.push(to);
            network.room.push(room);
        }
    }
    loop {
        let levels = network.levels(source);
        if levels[sink].is_none() {
            let is_cut = |(from, to, cost): (usize, usize, u64)| {
                cost > 0 && levels[from].is_some() && levels[to].is_none()
            };
            return Some((0..edges.len()).filter(|edge| is_cut(edges[*edge])).collect());
        }
        network.fill(&levels, source, sink)?;
    }
}

impl Network {
    fn levels(&self, source: usize) -> Vec<Option<usize>> {
        let mut levels = vec![None; self.leaving.len()];
        levels[source] = Some(0);
        let mut queue = VecDeque::from([(source, 0)]);
        while let Some((node, level)) = queue.pop_front() {
            for &edge in &self.leaving[node] {
                let next = self.heads[edge];
                if self.room[edge] > 0 && levels[next].is_none() {
                    levels[next] = Some(level + 1);
                    queue.push_back((next, level + 1));
                }
            }
        }
        levels
    }

    /// Fills every path that climbs the levels. `None` if one holds nothing that may be cut.
    fn fill(&mut self, levels: &[Option<usize>], source: usize, sink: usize) -> Option<()> {
        let (mut tried, mut path) = (vec![0; self.leaving.len()], Vec::<usize>::new());
        loop {
            let node = path.last().map_or(source, |edge| self.heads[*edge]);
            if node == sink {
                let flow = path.iter().map(|edge| self.room[*edge]).min().filter(|flow| *flow < KEEP / 2)?;
                for edge in path.drain(..) {
                    self.room[edge] -= flow;
                    self.room[edge ^ 1] += flow;
                }
                continue;
            }
            let climbs = |edge: usize| levels[self.heads[edge]] == levels[node].map(|level| level + 1);
            match self.leaving[node].get(tried[node]) {
                Some(&edge) if self.room[edge] > 0 && climbs(edge) => path.push(edge),
                Some(_) => tried[node] += 1,
                None => match path.pop() {
                    Some(edge) => tried[self.heads[edge ^ 1]] += 1,
                    None => return Some(()),
                },
            }
        }
    }
}
