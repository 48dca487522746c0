//! Joins a run's labels to those of its persistent home and of its family, which other runs are using too.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use stockade_gate::Gate;
use stockade_host::HomeLabels;

use super::tools::lock;

pub(super) fn share(home: HomeLabels, gate: &Gate) -> Arc<Mutex<HomeLabels>> {
    let file = Arc::new(Mutex::new(home));
    let (reader, writer) = (Arc::clone(&file), Arc::clone(&file));
    gate.on_label(move |labels| lock(&writer).keep(labels));
    gate.share_labels(move || lock(&reader).news());
    // Takes over the file's labels now, so that the record shows them from the start.
    gate.labels();
    file
}

/// Parent and child may share folders and pipes while both run, so what one of them holds, all do at once.
pub(super) fn join_family(folder: &Path, gate: &Gate) -> io::Result<()> {
    let file = share(HomeLabels::of_family(&folder.join("labels"))?, gate);
    let labels = gate.labels();
    lock(&file).keep(&labels)
}
