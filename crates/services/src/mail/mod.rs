//! One agent's end of a fleet's channels. The hub filters and passes on; the queues lie here.
//!
//! A message waits in its receiver's supervisor, so a call that is dropped has taken nothing. A sender holds as
//! many permits as the queue has places, and the hub gives them back as the receiver takes messages.

pub mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use tokio::sync::{Notify, Semaphore, oneshot};

use self::wire::{Down, Letter, Outcome, Outgoing, Seat, Up};
use crate::lock;

pub use crate::gateway::scrub;

pub struct Mailbox {
    pub(crate) name: String,
    /// By the receiver's name, with the free places of its queue. Those are closed once it has ended.
    pub(crate) outgoing: BTreeMap<String, (Outgoing, Semaphore)>,
    pub(crate) senders: Vec<String>,
    hub: Mutex<Box<dyn Write + Send>>,
    pub(crate) next_id: AtomicU64,
    pub(crate) state: Mutex<State>,
    /// Wakes the calls that wait for a message.
    pub(crate) news: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) inbox: VecDeque<Letter>,
    pub(crate) ended: BTreeSet<String>,
    /// The sends that wait for the hub's word.
    pub(crate) posted: BTreeMap<u64, oneshot::Sender<Outcome>>,
}

impl Mailbox {
    pub fn new(Seat { name, outgoing, senders }: Seat, hub: Box<dyn Write + Send>) -> Mailbox {
        let with_places = |channel: Outgoing| {
            let places = Semaphore::new(channel.max_queue.min(Semaphore::MAX_PERMITS));
            (channel.to.clone(), (channel, places))
        };
        Mailbox {
            name,
            outgoing: outgoing.into_iter().map(with_places).collect(),
            senders,
            hub: Mutex::new(hub),
            next_id: AtomicU64::default(),
            state: Mutex::default(),
            news: Notify::new(),
        }
    }

    /// Takes in what the hub says.
    pub fn hear(&self, word: Down) {
        let places = |to: &str| self.outgoing.get(to).map(|(_, places)| places);
        let mut state = lock(&self.state);
        match word {
            Down::Letter(letter) => state.inbox.push_back(letter),
            Down::Room { to, count } => places(&to).into_iter().for_each(|places| places.add_permits(count)),
            Down::Outcome { id, outcome } => drop(state.posted.remove(&id).map(|call| call.send(outcome))),
            Down::Ended(agent) => {
                places(&agent).inspect(|places| places.close());
                state.ended.insert(agent);
            }
            Down::Go(_) | Down::Stop => {}
        }
        self.news.notify_waiters();
    }

    pub(crate) fn tell(&self, word: &Up) {
        // If the hub has gone, whoever listens to it ends the run.
        let _ = wire::write(&mut *lock(&self.hub), word);
    }
}
