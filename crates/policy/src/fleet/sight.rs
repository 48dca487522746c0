//! What the check counted on one box to find of the host's files. The box does not start if it would find more.
//!
//! A tool server's box is planned at its first use, and by then any agent may have put a link in its way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Footprint, Footprints};
use crate::{Error, Place, View};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sight {
    #[serde(with = "crate::wire")]
    reads: BTreeSet<PathBuf>,
    #[serde(with = "crate::wire")]
    writes: BTreeSet<PathBuf>,
    #[serde(with = "crate::wire")]
    hidden: BTreeSet<PathBuf>,
}

impl Footprint {
    pub(super) fn writes(&self) -> impl Iterator<Item = &PathBuf> {
        self.grants.iter().filter(|grant| grant.writes).flat_map(|grant| &grant.real)
    }
}

impl Footprints {
    /// `party` is a place in [`super::Fleet::parties`].
    pub fn sight(&self, party: usize) -> Sight {
        let own = &self.each[party];
        let granted = own.grants.iter().flat_map(|grant| &grant.real);
        Sight {
            reads: granted.chain(&own.program).chain(&self.common).cloned().collect(),
            writes: own.writes().chain(own.home.iter().map(|(home, _)| home)).cloned().collect(),
            hidden: own.hidden.iter().cloned().collect(),
        }
    }
}

impl Sight {
    pub fn admit(&self, view: &View) -> Result<(), Error> {
        let holds = |tops: &BTreeSet<PathBuf>, path: &Path| path.ancestors().any(|top| tops.contains(top));
        let shows =
            |place: &Place| matches!(place, Place::System | Place::Read | Place::Write | Place::Guarded);
        let beyond = view.entries.iter().find_map(|(path, entry)| match &entry.place {
            Place::Kept(home) => (!self.writes.contains(home)).then_some(home),
            // It comes with a graphics card, and nobody writes it.
            Place::System if path.starts_with("/sys") => None,
            place if shows(place) => {
                let tops = if *place == Place::Write { &self.writes } else { &self.reads };
                (!holds(tops, path) || holds(&self.hidden, path)).then_some(path)
            }
            _ => None,
        });
        let bared =
            self.hidden.iter().find(|path| view.covering(path).is_some_and(|(_, it)| shows(&it.place)));
        beyond.or(bared).map_or(Ok(()), |path| {
            Err(Error::new(format!(
                "this box would get {}, which the fleet's check did not count",
                path.display()
            ))
            .hint(
                "a link or a hidden path has changed since the check; look at it, then run the fleet again",
            ))
        })
    }
}
