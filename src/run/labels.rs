//! Joins a run's labels to those of its persistent home, which other runs may be using too.

use std::sync::{Arc, Mutex, PoisonError};

use stockade_gate::Gate;
use stockade_host::HomeLabels;

pub(super) fn share(home: HomeLabels, gate: &Gate) {
    let reader = Arc::new(Mutex::new(home));
    let writer = Arc::clone(&reader);
    gate.on_label(move |labels| writer.lock().unwrap_or_else(PoisonError::into_inner).keep(labels));
    gate.share_labels(move || reader.lock().unwrap_or_else(PoisonError::into_inner).news());
    // Takes over the home's labels now, so that the record shows them from the start.
    gate.labels();
}
