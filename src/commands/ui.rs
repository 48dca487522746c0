//! `stockade ui`: serves the web page until it is interrupted.

use std::path::PathBuf;

use stockade_policy::Caller;
use stockade_policy::fleet::Fleet;

use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Also show this fleet: its graph, and what `fleet check` finds
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    args.fleet.iter().try_for_each(|file| Fleet::load(file, caller).map(drop))?;
    match crate::ui::serve(args.port.unwrap_or(0), args.fleet, caller)? {}
}
