//! The children that an agent may start.

use serde::{Deserialize, Serialize};

use crate::{Assume, Origin, Outlook, Pattern, Policy, Subject};

/// How many generations may lie below a run.
pub const MAX_GENERATIONS: usize = 4;

/// One `[delegates.NAME]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delegate {
    pub name: String,
    /// For the parent's model: what this child is good for.
    pub description: Option<String>,
    /// As its own manifest has it, until a run puts it [`Policy::under`] its parent's.
    pub policy: Box<Policy>,
    pub origin: Origin,
}

impl Policy {
    pub fn delegate(&self, name: &str) -> Option<&Delegate> {
        self.delegates.iter().find(|delegate| delegate.name == name)
    }

    /// Whether `entry` names a delegate, at any depth.
    pub(crate) fn may_start(&self, entry: &Pattern) -> bool {
        self.delegates
            .iter()
            .any(|it| entry.matches(&Subject::Agent(it.name.clone())) || it.policy.may_start(entry))
    }

    /// Adds the labels that a delegate with this policy may hand back to a parent that assumes `above`.
    pub(crate) fn marks(&self, outlook: &mut Outlook, above: Assume) {
        let own = |origin: &Origin| matches!(origin, Origin::Manifest { file, .. } if self.sources_of(crate::Role::Manifest).any(|it| *it.path == **file));
        let entries = |list: &[crate::Grant<Pattern>]| -> Vec<String> {
            list.iter()
                .filter(|it| own(&it.origin) && self.may_meet(&it.value))
                .map(|it| it.value.to_string())
                .collect()
        };
        outlook.private.extend(entries(&self.flow.private));
        outlook
            .untrusted
            .extend(entries(&self.flow.untrusted).into_iter().filter(|_| above == Assume::Honest));
        self.delegates.iter().for_each(|delegate| delegate.policy.marks(outlook, above));
    }
}
