//! The hub's hold on one agent, whatever runs it, and the threads that serve it. None can hold up the hub.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{Builder, JoinHandle};

use rustix::stdio::{stderr, stdout};
use stockade_policy::fleet::Fleet;
use stockade_services::mail::wire::{self, Down, Up};

use super::filter::Filters;
use super::output;
use super::post::{Offer, name};
use crate::error::Result;

/// An agent's supervisor that has been started.
pub struct Link {
    /// Goes to it before any line.
    pub opening: Vec<u8>,
    pub to: Box<dyn Write + Send>,
    pub from: Box<dyn Read + Send>,
    pub stdout: Box<dyn Read + Send>,
    pub stderr: Box<dyn Read + Send>,
    /// Called once `from` has ended. Gives its exit status.
    pub wait: Box<dyn FnOnce() -> u8 + Send>,
    /// Ends it and its box at once.
    pub kill: Kill,
}

pub type Kill = Arc<dyn Fn() + Send + Sync>;

/// What the hub hears of an agent. The hub knows whose stream it came on, so nobody names a sender.
pub enum Heard {
    Ready(String),
    Offer(Offer),
    Withdraw(u64),
    /// A message of the channel at this place.
    Taken(usize),
    Ended(u8),
}

/// One agent's channels, by the name at their other end.
pub struct Ends {
    outgoing: BTreeMap<String, (usize, Filters)>,
    incoming: BTreeMap<String, usize>,
}

impl Ends {
    pub fn of(fleet: &Fleet, agent: usize) -> Result<Ends> {
        let mut ends = Ends { outgoing: BTreeMap::new(), incoming: BTreeMap::new() };
        for (lane, channel) in fleet.channels.iter().enumerate() {
            if channel.from == agent {
                ends.outgoing.insert(name(fleet, channel.to).into(), (lane, Filters::new(channel)?));
            }
            if channel.to == agent {
                ends.incoming.insert(name(fleet, channel.from).into(), lane);
            }
        }
        Ok(ends)
    }

    /// `None` for what no supervisor says.
    fn heard(&self, word: Up) -> Option<Heard> {
        Some(match word {
            Up::Ready { run } => Heard::Ready(run),
            Up::Send { id, to, message, marks } => {
                let (lane, filters) = self.outgoing.get(&to)?;
                Heard::Offer(Offer { lane: *lane, id, message: filters.pass(&message), marks })
            }
            Up::Withdraw { id } => Heard::Withdraw(id),
            Up::Taken { from } => Heard::Taken(*self.incoming.get(&from)?),
        })
    }
}

impl Link {
    /// Gives the line to the agent, and the threads that end when its output has all been passed on.
    pub fn serve(
        self,
        ends: Ends,
        prefix: String,
        hub: impl Fn(Heard) + Send + 'static,
    ) -> io::Result<(Sender<Down>, [Relay; 2])> {
        let Link { opening, mut to, from, wait, kill, .. } = self;
        let (line, words) = mpsc::channel::<Down>();
        Builder::new().spawn(move || {
            to.write_all(&opening)?;
            words.iter().try_for_each(|word| wire::write(&mut to, &word))
        })?;
        let relay = |from: Box<dyn Read + Send>, to| {
            let prefix = prefix.clone();
            Builder::new().spawn(move || output::relay(&prefix, from, to))
        };
        let relays = [relay(self.stdout, stdout())?, relay(self.stderr, stderr())?];
        Builder::new().spawn(move || {
            let mut from = BufReader::new(from);
            while let Some(word) = wire::read(&mut from) {
                ends.heard(word).map_or_else(|| kill(), &hub);
            }
            hub(Heard::Ended(wait()));
        })?;
        Ok((line, relays))
    }
}

/// The thread that passes on one of an agent's streams.
pub type Relay = JoinHandle<io::Result<()>>;
