//! `stockade import`: another system's policy as a manifest.

use stockade_policy::Caller;

use crate::error::{Error, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print an OpenShell policy as a manifest
    Openshell,
}

pub fn run(command: Command, _caller: &Caller) -> Result<u8> {
    match command {
        Command::Openshell => Err(Error::not_built("`stockade import openshell`")),
    }
}
