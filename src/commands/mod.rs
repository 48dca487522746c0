//! One module for each command but `run`.

pub mod agent;
pub mod apply;
pub mod approvals;
pub mod audit;
pub mod backends;
pub mod could;
pub mod diff;
pub mod discard;
pub mod export;
pub mod extras;
pub mod fleet;
pub mod import;
pub mod init;
pub mod key;
pub mod profiles;
pub mod prune;
pub mod receipt;
pub mod runs;
pub mod schema;
pub mod show;
pub mod stop;
pub mod suggest;
pub mod trace;
pub mod trust;
pub mod ui;
pub mod verify;
