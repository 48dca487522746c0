//! `stockade key`: the public half of the key that signs this machine's receipts.

use serde_json::json;
use stockade_policy::Caller;
use stockade_record::Store;

use crate::error::Result;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with the key's id
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let key = Store::new(&caller.state_dir()).key()?.public()?;
    match args.json {
        true => output::json(&json!({"algorithm": "ed25519", "keyid": key.id(), "public_key": key.pem()}))?,
        false => output::print(&key.pem())?,
    }
    Ok(0)
}
