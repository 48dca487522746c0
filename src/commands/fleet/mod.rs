//! `fleet`: several agents that talk to each other.

use std::path::PathBuf;

use stockade_policy::Caller;

use crate::error::{Error, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find each route by which data could break a `never`
    Check { file: PathBuf },
    /// Check the fleet, then run each agent in a box of its own
    Run { file: PathBuf },
}

pub fn run(command: Command, _caller: &Caller) -> Result<u8> {
    match command {
        Command::Check { .. } => Err(Error::not_built("`stockade fleet check`")),
        Command::Run { .. } => Err(Error::not_built("`stockade fleet run`")),
    }
}
