//! `fleet`: several agents that talk to each other.

pub mod check;
mod check_text;

use std::path::PathBuf;

use stockade_policy::Caller;

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find each route by which data could break a `never`
    Check(check::Args),
    /// Check the fleet, then run each agent in a box of its own
    Run { file: PathBuf },
}

pub fn run(command: Command, caller: &Caller) -> Result<u8> {
    match command {
        Command::Check(args) => check::run(args, caller),
        Command::Run { file } => crate::fleet::run(&file, caller),
    }
}
