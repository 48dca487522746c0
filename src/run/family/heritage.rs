//! What a child is handed, so that it need not look at anything that its parent's program may have changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use stockade_policy::{KeySource, Place, Policy, Rules};
use stockade_sandbox::{Plan, Source};

use super::{FOLDER, Family};
use crate::run::tools::Decided;

/// In the parent's [`FOLDER`].
pub(super) const INDEX: &str = "leak-index";

static ANCESTORS: OnceLock<Vec<Rules>> = OnceLock::new();

#[derive(Clone, Serialize, Deserialize)]
pub struct Heritage {
    /// The folder that the whole family shares.
    pub(super) root: OsString,
    ancestors: Vec<Rules>,
    /// The values of the sources that it names. One that was not set is empty.
    pub keys: Vec<(KeySource, String)>,
    /// The file with the fingerprints of the watched files, as they were before any program ran.
    pub leak_index: Option<OsString>,
    /// By its own tables' names, the boxes that its parent has for the same servers.
    pub tools: BTreeMap<String, Decided>,
    overlays: Vec<OsString>,
}

/// The rules of the runs above this one, the parent's last. What any of them may write is not to be trusted here.
pub fn ancestors() -> &'static [Rules] {
    ANCESTORS.get().map_or(&[], Vec::as_slice)
}

impl Heritage {
    /// Makes this process the child that it describes.
    pub fn enter(&mut self) {
        let _ = ANCESTORS.set(std::mem::take(&mut self.ancestors));
    }

    /// Tells the plan which of its folders lie in an overlay of the parent's, where renames need help.
    pub fn mark_overlays(&self, plan: &mut Plan) {
        for mount in plan.mounts.iter_mut().filter(|mount| mount.source == Source::Host { writable: true }) {
            if self.overlays.iter().any(|root| mount.at.starts_with(root)) {
                mount.source = Source::Overlay;
            }
        }
    }
}

impl Family {
    pub(super) fn heritage(&self, child: &Policy) -> Heritage {
        let (own, mut rules) = (&self.own, self.rules().clone());
        let is_named = |(source, _): &&(KeySource, String)| child.key_sources().any(|(its, _)| its == source);
        let tools = child.tools.iter().filter_map(|table| {
            Some((table.name.clone(), own.tools.decided(&table.bound_in(&rules.policy)?.name)?))
        });
        let tools = tools.collect();
        // These can be large, and decide nothing.
        rules.policy.delegates.clear();
        rules.policy.sources.iter_mut().for_each(|source| source.bytes.clear());
        for entry in rules.view.entries.values_mut() {
            if let Place::File(bytes) = &mut entry.place {
                bytes.clear();
            }
        }
        Heritage {
            root: self.root().into(),
            ancestors: ancestors().iter().cloned().chain([rules]).collect(),
            keys: own.keys.iter().filter(is_named).cloned().collect(),
            leak_index: own.leak.as_ref().map(|_| own.folder.join(FOLDER).join(INDEX).into()),
            tools,
            overlays: own.overlays.iter().map(Into::into).collect(),
        }
    }
}
