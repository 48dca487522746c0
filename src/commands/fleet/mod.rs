//! `fleet`: several agents that talk to each other.

pub mod check;
mod check_text;

use std::ffi::OsString;
use std::path::PathBuf;

use stockade_policy::{Caller, Flag};

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find each route by which data could break a `never`
    Check(check::Args),
    /// Check the fleet, then run each agent in a box of its own
    Run {
        /// The fleet file
        file: PathBuf,
        /// Where every agent runs: native or kubernetes
        #[arg(long, value_name = "NAME")]
        backend: Option<OsString>,
        /// Every agent's image, for the kubernetes backend
        #[arg(long, value_name = "IMAGE")]
        image: Option<OsString>,
    },
}

pub fn run(command: Command, caller: &Caller) -> Result<u8> {
    match command {
        Command::Check(args) => check::run(args, caller),
        Command::Run { file, backend, image } => {
            let flags = [(Flag::Backend, &backend), (Flag::Image, &image)];
            let given: Vec<_> =
                flags.iter().filter_map(|(flag, value)| Some((*flag, value.as_deref()?))).collect();
            crate::fleet::run(&file, &given, caller)
        }
    }
}
