//! What a run's policy was made from, for its `start` event.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::text::{MAX_LIST, cut_list, digest, path_text};

/// What a source takes beside its path.
const SOURCE_BYTES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inputs {
    /// The release of stockade, which fixes the built-in manifest and the profiles.
    pub version: String,
    pub sources: Vec<Input>,
    /// What went on top, as `--name` or `--name=value`.
    pub flags: Vec<String>,
    /// The budgets that were set, by their keys in `[limits]`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub budget: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Input {
    pub role: String,
    /// A path, or a profile's name.
    pub name: String,
    pub sha256: String,
}

impl Input {
    pub fn new(role: &str, name: &Path, bytes: &[u8]) -> Input {
        Input { role: role.to_owned(), name: path_text(name).into(), sha256: digest(bytes) }
    }
}

impl Inputs {
    /// Cuts both lists to their bounds, and says whether it had to.
    pub(crate) fn cut(&mut self) -> bool {
        let (count, mut bytes) = (self.sources.len(), 0);
        self.sources.retain(|source| {
            bytes += source.name.len() + SOURCE_BYTES;
            bytes <= MAX_LIST
        });
        cut_list(&mut self.flags) | (self.sources.len() < count)
    }
}
