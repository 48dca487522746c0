//! The hash-chained record of a run, and the store of runs.
