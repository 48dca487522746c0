//! `[flow]` and `[leak]`: what is private, whose words are trusted, and where data may go.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policy::choice;
use crate::{Grant, Pattern};

choice! {
    /// Whether a run counts as having read somebody else's words from its start.
    Assume { Hostile = "hostile", Honest = "honest" }
}

/// The `[flow]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub private: Vec<Grant<Pattern>>,
    pub may_receive: Vec<Grant<Pattern>>,
    pub assume: Assume,
    pub trusted: Vec<Grant<Pattern>>,
    /// Wins over `trusted`.
    pub untrusted: Vec<Grant<Pattern>>,
    /// The `read:` entries of `private` and `untrusted`, as they were on disk when the manifest was read.
    pub paths: Vec<Marked>,
    /// What each tool server's answers confer because of what the server can reach, by its name.
    pub(crate) servers: BTreeMap<String, Labels>,
}

/// A file or a whole folder that confers a label.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Marked {
    pub labels: Labels,
    /// With all links resolved.
    #[serde(with = "crate::wire")]
    pub real: PathBuf,
    /// The path as written, if it goes through a link that `fs_hide` leaves in sight.
    #[serde(with = "crate::wire")]
    pub(crate) link: Option<PathBuf>,
}

/// What a run has come into contact with. A label is never taken back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    /// What was private.
    pub private: Option<String>,
    /// Whose words were read.
    pub untrusted: Option<String>,
}

impl Labels {
    pub fn tripped(&self) -> bool {
        self.private.is_some() && self.untrusted.is_some()
    }

    /// Adds what is missing. The first cause of each label stays.
    pub fn merge(&mut self, more: &Labels) {
        for (label, cause) in [(&mut self.private, &more.private), (&mut self.untrusted, &more.untrusted)] {
            if label.is_none() {
                label.clone_from(cause);
            }
        }
    }
}

/// The `[leak]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub watch: Vec<Grant<PathBuf>>,
    pub max_bytes: Option<u64>,
    pub max_percent: Option<f64>,
}

impl Leak {
    /// The limit where neither key is set.
    const DEFAULT_BYTES: u64 = 1024;

    /// The limit in bytes, unless only a share is set.
    pub fn bytes(&self) -> Option<u64> {
        self.max_bytes.or(self.max_percent.is_none().then_some(Leak::DEFAULT_BYTES))
    }

    /// How many watched bytes may leave, out of so many. Of two limits the lower holds.
    pub fn limit(&self, watched_bytes: u64) -> u64 {
        let share = self.max_percent.map(|percent| (watched_bytes as f64 * percent / 100.0) as u64);
        self.bytes().into_iter().chain(share).min().unwrap_or_default()
    }
}
