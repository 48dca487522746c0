//! One module for each command but `run`.

pub mod audit;
pub mod backends;
pub mod could;
pub mod prune;
pub mod runs;
pub mod show;
pub mod stop;
pub mod trace;
pub mod trust;
