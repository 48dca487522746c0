//! What the check finds. Its text comes from manifests and file names, so it is not yet printable.

use serde::{Serialize, Serializer};

use crate::{Labels, Origin, Tripped};

#[derive(Debug, Clone, Serialize)]
pub struct Findings {
    /// One for each `[[never]]`.
    pub never: Vec<Ruling>,
    pub permissions: Vec<Permission>,
    pub joins: Vec<Join>,
    pub warnings: Vec<String>,
    /// By channel: its filters release all the private data that can reach its sender.
    #[serde(skip)]
    pub clears: Vec<bool>,
    /// By agent: what may come to it from another agent by a way that carries no label.
    #[serde(skip)]
    pub start: Vec<Labels>,
}

impl Findings {
    pub fn holds(&self) -> bool {
        self.never.iter().all(|ruling| ruling.holds)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Ruling {
    pub from: String,
    pub to: String,
    #[serde(serialize_with = "as_text")]
    pub origin: Origin,
    pub holds: bool,
    /// The agents that the data can reach, unreleased.
    pub reaches: Vec<String>,
    /// By the fewest boxes.
    pub route: Vec<Step>,
    /// The fewest changes that together cut every route. Empty if none can.
    pub cut: Vec<Change>,
    /// The same, where `cut` takes away the data itself or a way out, for a fleet that keeps both.
    pub cut_between: Vec<Change>,
    pub relies_on: Vec<Reliance>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    /// `AGENT`, `AGENT/DELEGATE` or `AGENT/tools.SERVER`.
    pub agent: String,
    /// The key that allows it, such as `fs_write` or `channels`.
    pub key: &'static str,
    pub text: String,
    #[serde(serialize_with = "as_text")]
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    pub agent: String,
    pub key: &'static str,
    /// The grant, or for a channel its receiver, as `agent:NAME`.
    pub subject: String,
    pub fix: String,
    #[serde(serialize_with = "as_text")]
    pub origin: Origin,
}

/// A filter that stands between the data and where it must not go.
#[derive(Debug, Clone, Serialize)]
pub struct Reliance {
    pub from: String,
    pub to: String,
    pub filter: String,
    /// Of one message.
    pub max_bytes: u64,
    pub max_messages: Option<u64>,
    #[serde(serialize_with = "as_text")]
    pub origin: Origin,
}

#[derive(Debug, Clone, Serialize)]
pub struct Permission {
    pub subject: String,
    pub agents: Vec<String>,
}

/// An agent in which private data, somebody else's words and a way out can meet.
#[derive(Debug, Clone, Serialize)]
pub struct Join {
    pub agent: String,
    pub private: String,
    pub untrusted: String,
    pub ways_out: Vec<WayOut>,
}

#[derive(Debug, Clone, Serialize)]
pub struct WayOut {
    pub subject: String,
    /// What the breaker leaves of it.
    pub tripped: Tripped,
}

fn as_text<S: Serializer>(origin: &Origin, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(origin)
}
