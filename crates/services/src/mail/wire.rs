//! What a fleet's hub and an agent's supervisor say to each other: JSON Lines on one byte stream.
//!
//! Both ends are one release of stockade, and no box holds either, so this has no version.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Far more than the largest message takes, with every byte escaped.
const MAX_LINE: u64 = 64 << 20;

/// From a supervisor to the hub.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// It has surveyed the host, and waits for [`Down::Go`].
    Ready {
        run: String,
    },
    /// `message` is JSON. Each gets one [`Down::Outcome`].
    Send {
        id: u64,
        to: String,
        message: String,
        marks: Marks,
    },
    /// The program no longer waits for this send.
    Withdraw {
        id: u64,
    },
    Taken {
        from: String,
    },
}

/// From the hub to a supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    Go(Seat),
    Letter(Letter),
    Outcome {
        id: u64,
        outcome: Outcome,
    },
    /// So many places in the queue to that agent are free again.
    Room {
        to: String,
        count: usize,
    },
    /// That agent is gone. All its letters came before this.
    Ended(String),
    /// The end of the stream means the same.
    Stop,
}

/// An agent's place in its fleet.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seat {
    pub name: String,
    pub outgoing: Vec<Outgoing>,
    pub senders: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outgoing {
    pub to: String,
    pub max_bytes: usize,
    pub max_queue: usize,
    /// For the tool's description, as text: a schema may be as deep as a parser allows.
    pub schemas: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Letter {
    pub from: String,
    /// Counts the channel's messages, from 1.
    pub number: u64,
    /// JSON.
    pub message: String,
    pub marks: Marks,
}

/// A sender's labels without their causes, which may be text of the program's and would pass no filter.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Marks {
    pub private: bool,
    pub untrusted: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Sent { number: u64 },
    Refused(Refusal),
    ReceiverEnded,
}

/// It holds nothing of the message, so it may be recorded.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: String,
    pub fix: Option<String>,
}

impl Letter {
    pub(crate) fn value(&self) -> Value {
        serde_json::from_str(&self.message).unwrap_or_default()
    }
}

pub fn write(to: &mut impl Write, word: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(word)?;
    line.push(b'\n');
    to.write_all(&line).and_then(|()| to.flush())
}

/// `None` once the stream has ended or broken.
pub fn read<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    let mut line = Vec::new();
    from.take(MAX_LINE).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}
