//! Tells a route, step by step.

use super::doors::Door;
use super::findings::Step;
use super::graph::{Edge, Graph, Via};
use super::places::{Space, near};
use super::{Channel, Filter, Never};
use crate::Origin;

impl Graph<'_> {
    pub(super) fn story(&self, never: &Never, start: usize, route: &[Edge]) -> Vec<Step> {
        let name = |party: usize| &self.parties[party].name;
        let step = |party: usize, key, text: String, origin: &Origin| Step {
            agent: name(party).clone(),
            key,
            text: format!("{} {text}", name(party)),
            origin: origin.clone(),
        };
        let mut steps = Vec::new();
        if start / 2 < self.parties.len() {
            steps.push(step(start / 2, "agents", "holds the data".into(), self.parties[start / 2].origin));
        }
        // The place that the data was last in.
        let mut place = self.place_at(start);
        for (at, edge) in route.iter().enumerate() {
            place = self.place_at(edge.to).or(place);
            steps.push(match edge.via {
                Via::Tree | Via::Party(_) => continue,
                Via::Take(door) => {
                    let door = &self.doors[door];
                    step(door.party, door.key, self.takes(door, place.take()), &door.origin)
                }
                Via::Send(door) => {
                    let (door, next) =
                        (&self.doors[door], route[at..].iter().find_map(|it| self.place_at(it.to)));
                    step(door.party, door.key, self.sends(door, next), &door.origin)
                }
                Via::Common(party) => {
                    let place = place.take().map(|it| self.places.name(it, &self.cwd)).unwrap_or_default();
                    let origin = Origin::BuiltIn("system folders and toolchains".into());
                    step(party, "system", format!("reads {place}, as every box may"), &origin)
                }
                Via::Channel(channel) => {
                    let channel = &self.fleet.channels[channel];
                    let text = format!(
                        "sends it to {} in a message{}",
                        name(channel.to),
                        self.excuse(never, channel)
                    );
                    step(channel.from, "channels", text, &channel.origin)
                }
                Via::Down(child) | Via::Up(child) => {
                    let key = if self.parties[child].tool.is_some() { "tools" } else { "delegates" };
                    let verb = if edge.via == Via::Down(child) { "hands" } else { "returns" };
                    step(
                        edge.from / 2,
                        key,
                        format!("{verb} it to {}", name(edge.to / 2)),
                        self.parties[child].origin,
                    )
                }
            });
        }
        let is_copy =
            |place: usize| self.copies.values().any(|git| self.places.0[place].top.starts_with(git));
        if let Some(first) = steps.first_mut().filter(|_| self.place_at(start).is_some_and(is_copy)) {
            first.text += ", where git keeps a copy";
        }
        steps
    }

    pub(super) fn filter_name(&self, filter: &Filter) -> String {
        match filter {
            Filter::Schema(schema) => format!("schema:{}", near(&schema.path, &self.cwd)),
            other => other.to_string(),
        }
    }

    /// Why a channel's filter is no release.
    fn excuse(&self, never: &Never, channel: &Channel) -> String {
        let counts = |filter: &&Filter| never.unless.contains(&filter.kind());
        match (channel.filters.iter().find(counts), channel.filters.first()) {
            (Some(filter), _) => format!(", whose size {} does not bound", self.filter_name(filter)),
            (None, Some(filter)) => format!("; `unless` does not name its filter, \"{}\"", filter.kind()),
            (None, None) => String::new(),
        }
    }

    fn takes(&self, door: &Door, place: Option<usize>) -> String {
        let Some(place) = place else {
            return match self.kept(door) {
                Some(_) => format!("finds it in {}, where an earlier run left private data", door.subject),
                None => format!("gets it from {}", door.subject),
            };
        };
        let name = self.places.name(place, &self.cwd);
        match door.key {
            "fs_read" | "fs_write" => format!("reads {name}{}", self.within(door, place)),
            "command" => format!("runs {name}"),
            "key" => format!("takes a key from {name}"),
            "home" => "has the same home".into(),
            _ => format!("gets it from {name}{}", self.through(door, &name)),
        }
    }

    fn sends(&self, door: &Door, place: Option<usize>) -> String {
        let Some(place) = place else { return format!("sends it to {}", door.subject) };
        let name = self.places.name(place, &self.cwd);
        match door.key {
            "fs_write" => format!("writes it to {name}{}", self.within(door, place)),
            "home" => format!("leaves it in {name}"),
            "output" => format!("prints it, and the fleet's output goes to {name}"),
            _ => format!("sends it to {name}{}", self.through(door, &name)),
        }
    }

    fn within(&self, door: &Door, place: usize) -> String {
        let (place, Some(grant)) = (&self.places.0[place], door.reads.first()) else { return String::new() };
        match place.top.starts_with(&grant.top) {
            _ if place.space != Space::File || place.top == grant.top => String::new(),
            true => format!(", inside {}", near(&grant.top, &self.cwd)),
            false => format!(", the git folder of {}", near(&grant.top, &self.cwd)),
        }
    }

    fn through(&self, door: &Door, place: &str) -> String {
        if door.subject == place { String::new() } else { format!(", through {}", door.subject) }
    }
}
