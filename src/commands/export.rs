//! `stockade export`: a manifest in the form that another system takes.

use stockade_policy::Caller;

use crate::backend::openshell;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the objects that a run on Kubernetes is made of
    Kubernetes(crate::backend::kubernetes::Export),
    /// Print the manifest as an OpenShell policy
    Openshell(openshell::export::Args),
}

pub fn run(command: Command, caller: &Caller) -> Result<u8> {
    match command {
        Command::Kubernetes(args) => crate::backend::kubernetes::export(args, caller),

        Command::Openshell(args) => openshell::export::run(args, caller),
    }
}
