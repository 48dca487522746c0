//! `stockade ui`: serves the web page until it is interrupted.

use stockade_policy::Caller;

use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    match crate::ui::serve(args.port.unwrap_or(0), caller)? {}
}
