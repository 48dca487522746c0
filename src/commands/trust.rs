//! `stockade trust`: accepts the current folder's manifest, and shows what it grants.

use serde_json::json;
use stockade_policy::Caller;

use crate::error::{Error, Result};
use crate::trust::Review;
use crate::{manifest, output};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let policy = manifest::local(caller)?.ok_or_else(|| {
        Error::new("there is no stockade.toml in this folder")
            .hint("run this where the manifest is; a file that you name with --config needs no trust")
    })?;
    let review = Review::new(&policy, caller)?;
    review.accept()?;
    let changes = review.changes();
    if args.json {
        output::json(&json!({
            "manifest": review.now.files.first().map(|file| &file.path),
            "already_trusted": review.is_trusted(),
            "files": review.now.files,
            "links": review.now.links,
            "settings": review.now.settings,
            "changes": changes.map(|(added, removed)| json!({ "added": added, "removed": removed })),
        }))?;
        return Ok(0);
    }
    let mut text = format!("trusted {}\n{}", review.manifest(), review.listing());
    if changes.is_some_and(|(added, removed)| added.len() + removed.len() > 0) {
        text += &format!("changed since it was last trusted:\n{}", review.describe());
    }
    output::print(&text)?;
    Ok(0)
}
