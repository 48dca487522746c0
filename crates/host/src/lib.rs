//! Finds what a policy means on this machine, and guards the files that later run outside.
//!
//! [`survey`] looks at the host's files and gives the rules for a box. [`Survey::watch`] then covers the
//! run itself. Nothing here starts a program, and nothing here trusts a link that a boxed program made.

mod applying;
mod bare;
mod command;
mod devices;
mod disk;
mod env;
mod error;
mod footprint;
mod foresee;
mod git;
mod grants;
mod home;
mod inside;
mod labels;
mod later;
mod layout;
mod ledger;
mod locate;
mod programs;
mod repositories;
mod survey;
mod system;
#[cfg(test)]
mod tests;
mod toolchains;
mod watch;
mod wipe;

pub use applying::{remove_tree, why_followed_later};
pub use bare::Scratch;
pub use command::interpreter;
pub use disk::{HostFiles, check_links};
pub use error::{CommandError, Error};
pub use footprint::footprints;
#[cfg(fuzzing)]
pub use git::fuzz::git_config;
pub use home::{agent_homes, kept_file, remove_agent_homes};
pub use inside::{Inside, Programs};
pub use labels::{HomeLabels, home_labels};
pub use later::{runs_later, why_runs_later};
pub use locate::locate;
pub use survey::{Purpose, Survey, survey};
pub use watch::{Flagged, Undone, Watch, as_a_box};
