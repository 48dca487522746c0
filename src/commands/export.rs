//! `stockade export`: a manifest in the form that another system takes.

use stockade_policy::Caller;

use crate::error::{Error, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the objects that a run on Kubernetes is made of
    Kubernetes,
    /// Print the manifest as an OpenShell policy
    Openshell,
}

pub fn run(command: Command, _caller: &Caller) -> Result<u8> {
    match command {
        Command::Kubernetes => Err(Error::not_built("`stockade export kubernetes`")),

        Command::Openshell => Err(Error::not_built("`stockade export openshell`")),
    }
}
