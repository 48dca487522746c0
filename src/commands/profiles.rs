//! `stockade profiles`: lists the built-in profiles, or prints one.

use serde_json::{Value, json};
use stockade_policy::{PROFILES, Profile};

use crate::error::Result;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print this profile's manifest
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let row = |profile: &Profile| vec![profile.name.to_owned(), profile.description().to_owned()];
    match (args.name.as_deref().map(Profile::find).transpose()?, args.json) {
        (Some(profile), true) => output::json(&describe(profile))?,
        (Some(profile), false) => output::print(profile.text)?,
        (None, true) => output::json(&PROFILES.iter().map(describe).collect::<Vec<_>>())?,
        (None, false) => output::print(&output::table(&PROFILES.iter().map(row).collect::<Vec<_>>()))?,
    }
    Ok(0)
}

fn describe(profile: &Profile) -> Value {
    json!({ "name": profile.name, "description": profile.description(), "text": profile.text })
}
