//! Carries filtered messages along their channels: asks where a channel asks, numbers, records and delivers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use stockade_gate::{Actor, Gate, Pending, Step};
use stockade_policy::fleet::{Channel, Filter, Fleet};
use stockade_policy::{Decision, Subject, Verdict};
use stockade_services::mail::wire::{Down, Letter, Marks, Outcome, Outgoing, Refusal, Seat};

use super::filter::{refusal, schemas};

pub struct Post<'a> {
    fleet: &'a Fleet,
    gate: &'a Arc<Gate>,
    /// In the order of the fleet's channels.
    lanes: Vec<Lane<'a>>,
    /// To each agent that has not ended.
    lines: Vec<Option<Sender<Down>>>,
    /// The messages that wait for a person, by sender and id.
    asking: BTreeMap<(usize, u64), (Offer, Pending)>,
}

struct Lane<'a> {
    channel: &'a Channel,
    /// `FROM -> TO`.
    name: String,
    /// Its filters release all the private data that its sender can hold.
    clears: bool,
    delivered: u64,
    taken: u64,
    /// Of those taken, how many the sender has heard of.
    told: u64,
}

/// A message on its way along the channel at `lane`.
pub struct Offer {
    pub lane: usize,
    pub id: u64,
    pub message: Result<String, Refusal>,
    pub marks: Marks,
}

impl<'a> Post<'a> {
    pub fn new(fleet: &'a Fleet, clears: &[bool], gate: &'a Arc<Gate>) -> Post<'a> {
        let lane = |(channel, &clears): (&'a Channel, &bool)| {
            let name = format!("{} -> {}", name(fleet, channel.from), name(fleet, channel.to));
            Lane { channel, name, clears, delivered: 0, taken: 0, told: 0 }
        };
        let lanes = fleet.channels.iter().zip(clears).map(lane).collect();
        Post { fleet, gate, lanes, lines: Vec::new(), asking: BTreeMap::new() }
    }

    /// For each agent in turn.
    pub fn connect(&mut self, line: Sender<Down>) {
        self.lines.push(Some(line));
    }

    pub fn tell(&self, agent: usize, word: Down) {
        // This fails only for an agent whose end is about to be heard.
        self.lines.get(agent).and_then(Option::as_ref).map(|line| line.send(word));
    }

    pub fn seat(&self, agent: usize) -> Seat {
        let (name, channels) = (|agent| name(self.fleet, agent).to_owned(), &self.fleet.channels);
        let outgoing = channels.iter().filter(|channel| channel.from == agent).map(|channel| Outgoing {
            to: name(channel.to),
            max_bytes: (channel.max_message_kb << 10) as usize,
            max_queue: channel.max_queue as usize,
            schemas: schemas(channel).map(|schema| schema.json.to_string()).collect(),
        });
        let senders = channels.iter().filter(|channel| channel.to == agent).map(|channel| name(channel.from));
        Seat { name: name(agent), outgoing: outgoing.collect(), senders: senders.collect() }
    }

    pub fn offer(&mut self, offer: Offer) {
        let Some(lane) = self.lanes.get(offer.lane) else { return };
        let Channel { from, to, filters, .. } = lane.channel;
        let asks = filters.contains(&Filter::Ask) && self.is_live(*to) && !lane.is_spent();
        let Some(text) = offer.message.as_ref().ok().filter(|_| asks) else { return self.finish(offer) };
        let reason = format!("the channel {} has the filter ask", lane.name).into();
        let decision = Decision { verdict: Verdict::Ask, reason, fix: None, quiet: false, origin: None };
        let actor = Actor { program: Some(name(self.fleet, *from).into()), ..Actor::default() };
        let subject = Subject::Agent(name(self.fleet, *to).into());
        let pending = self.gate.hold(&actor, &subject, decision, || text.clone());
        self.asking.insert((*from, offer.id), (offer, pending));
    }

    pub fn withdraw(&mut self, agent: usize, id: u64) {
        if let Some((offer, _)) = self.asking.remove(&(agent, id)) {
            self.finish(Offer { message: Err(refusal("its sender stopped waiting")), ..offer });
        }
    }

    pub fn taken(&mut self, lane: usize) {
        self.lanes.get_mut(lane).into_iter().for_each(|lane| lane.taken += 1);
    }

    /// Carries out the answers, and frees the places of the messages that were taken. As a sender learns of
    /// those only here, a receiver can signal back little by when it takes them.
    pub fn tick(&mut self) {
        for (key, (offer, pending)) in std::mem::take(&mut self.asking) {
            match pending.ready() {
                Ok(step) if step.allowed() => self.finish(offer),
                Ok(Step { decision: Decision { reason, fix, .. }, .. }) => {
                    self.finish(Offer { message: Err(Refusal { reason: reason.into(), fix }), ..offer });
                }
                Err(pending) => drop(self.asking.insert(key, (offer, pending))),
            }
        }
        let freed = self.lanes.iter_mut().filter(|lane| lane.taken > lane.told);
        let freed =
            freed.map(|lane| (lane.channel, lane.taken - std::mem::replace(&mut lane.told, lane.taken)));
        for (channel, count) in freed.collect::<Vec<_>>() {
            self.free(channel, count);
        }
    }

    /// Tells the agent's neighbours, so that none waits for it.
    pub fn ended(&mut self, agent: usize) {
        self.lines.get_mut(agent).map(Option::take);
        let lanes = &self.lanes;
        let is_moot = |(from, _): &(usize, u64), (offer, _): &mut (Offer, Pending)| {
            *from == agent || lanes.get(offer.lane).is_some_and(|lane| lane.channel.to == agent)
        };
        for (_, (offer, _)) in self.asking.extract_if(.., is_moot).collect::<Vec<_>>() {
            self.finish(Offer { message: Err(refusal("its sender ended while it waited")), ..offer });
        }
        for Channel { from, to, .. } in
            self.fleet.channels.iter().filter(|it| agent == it.from || agent == it.to)
        {
            self.tell(if agent == *from { *to } else { *from }, Down::Ended(name(self.fleet, agent).into()));
        }
    }

    /// Each channel whose receiver left messages untaken, with their count.
    pub fn unread(&self) -> impl Iterator<Item = (&str, u64)> {
        let left = self.lanes.iter().map(|lane| (&*lane.name, lane.delivered.saturating_sub(lane.taken)));
        left.filter(|(_, count)| *count > 0)
    }

    fn is_live(&self, agent: usize) -> bool {
        self.lines.get(agent).is_some_and(Option::is_some)
    }

    fn free(&self, channel: &Channel, count: u64) {
        self.tell(
            channel.from,
            Down::Room { to: name(self.fleet, channel.to).into(), count: count as usize },
        );
    }

    /// Delivers or refuses, and tells the sender which.
    fn finish(&mut self, Offer { lane, id, message, marks }: Offer) {
        let Some(channel) = self.fleet.channels.get(lane) else { return };
        let is_live = self.is_live(channel.to);
        let Some(lane) = self.lanes.get_mut(lane).filter(|_| is_live) else {
            return self.tell(channel.from, Down::Outcome { id, outcome: Outcome::ReceiverEnded });
        };
        let outcome =
            match message.and_then(|message| lane.admit(self.gate, &message, marks).map(|()| message)) {
                Ok(message) => {
                    let (from, number) = (name(self.fleet, channel.from).into(), lane.delivered);
                    let marks = Marks { private: marks.private && !lane.clears, ..marks };
                    self.tell(channel.to, Down::Letter(Letter { from, number, message, marks }));
                    Outcome::Sent { number }
                }
                Err(refusal) => {
                    self.gate.message_refused(&lane.name, &refusal.reason, refusal.fix.as_deref());
                    self.free(channel, 1);
                    Outcome::Refused(refusal)
                }
            };
        self.tell(channel.from, Down::Outcome { id, outcome });
    }
}

impl Lane<'_> {
    fn is_spent(&self) -> bool {
        self.channel.max_messages.is_some_and(|most| self.delivered >= most)
    }

    /// Records the message and counts it, unless it may not go.
    fn admit(&mut self, gate: &Gate, message: &str, marks: Marks) -> Result<(), Refusal> {
        if self.is_spent() {
            let fix = Some("raise max_messages in its [[channels]] table".into());
            return Err(Refusal { reason: "the channel has carried its max_messages".into(), fix });
        }
        let reason = match (marks.private, self.clears) {
            (true, true) => "the channel's filter releases its private data",
            (true, false) => "the channel is declared, and the label private goes with it",
            (false, _) => "the channel is declared",
        };
        if !gate.message(&self.name, message, reason) {
            return Err(refusal("the fleet's record takes no more events, and nothing is sent unrecorded"));
        }
        self.delivered += 1;
        Ok(())
    }
}

pub fn name(fleet: &Fleet, agent: usize) -> &str {
    fleet.agents.get(agent).map_or("", |member| &member.name)
}
