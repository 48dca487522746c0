//! `stockade import`: another system's policy as a manifest.

use stockade_policy::Caller;

use crate::backend::openshell;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print an OpenShell policy as a manifest
    Openshell(openshell::import::Args),
}

pub fn run(command: Command, caller: &Caller) -> Result<u8> {
    match command {
        Command::Openshell(args) => openshell::import::run(args, caller),
    }
}
