//! The children that an agent may start.

use serde::{Deserialize, Serialize};

use crate::{Origin, Policy};

/// How many generations may lie below a run.
pub const MAX_GENERATIONS: usize = 4;

/// One `[delegates.NAME]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delegate {
    pub name: String,
    /// For the parent's model: what this child is good for.
    pub description: Option<String>,
    /// As its own manifest has it, without what it takes from its parent.
    pub policy: Box<Policy>,
    pub origin: Origin,
}

impl Policy {
    pub fn delegate(&self, name: &str) -> Option<&Delegate> {
        self.delegates.iter().find(|delegate| delegate.name == name)
    }
}
