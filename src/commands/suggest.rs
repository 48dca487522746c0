//! `stockade suggest-manifest`: the least manifest that fits what traced runs did.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, printable, toml_string};

use crate::error::{Error, Result};
use crate::output;
use crate::suggest::{Request, Suggestion, suggest};

#[derive(clap::Args)]
pub struct Args {
    /// A trace from `stockade run --trace FILE`; give several for a manifest that fits them all
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    trace: Vec<PathBuf>,
    /// Write the manifest to this file [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also grant what was denied, but never credentials
    #[arg(long)]
    include_denied: bool,
    /// The manifest to start from [default: the one that the runs used]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let file = args.output.as_deref().map(|path| destination(path, &args.trace, caller)).transpose()?;
    let request = Request {
        traces: &args.trace,
        config: args.config.as_deref(),
        output: file.as_deref(),
        include_denied: args.include_denied,
    };
    let suggestion = suggest(&request, caller)?;
    if let Some(file) = &file {
        replace(file, &suggestion.manifest).map_err(|cause| cannot_write(file, cause))?;
    }
    if args.json {
        return output::json(&suggestion).map(|()| 0);
    }
    if file.is_none() {
        output::print(&suggestion.manifest)?;
    }
    output::say(&report(&suggestion));
    Ok(0)
}

fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot write {}: {cause}", path.display()))
        .hint("give --output a file in a folder that you can write, or leave it out for standard output")
}

/// The output's path, with its folder canonical.
fn destination(path: &Path, traces: &[PathBuf], caller: &Caller) -> Result<PathBuf> {
    let path = caller.cwd.join(path);
    let is_file = path.symlink_metadata().map_or(true, |found| found.is_file());
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| is_file) else {
        return Err(cannot_write(&path, "it is not a regular file"));
    };
    stockade_host::check_links(folder, caller)?;
    let path = folder.canonicalize().map_err(|cause| cannot_write(&path, cause))?.join(name);
    if traces.iter().any(|trace| trace.canonicalize().is_ok_and(|trace| trace == path)) {
        return Err(cannot_write(&path, "it is one of the traces"));
    }
    Ok(path)
}

/// The file may be the original, so it is replaced whole or not at all.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let next = path.with_file_name(format!(".stockade-suggestion-{}", std::process::id()));
    let mut file = File::create_new(&next)?;
    let written = (|| {
        if let Ok(old) = path.metadata() {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&next, path)
    })();
    written.inspect_err(|_| _ = fs::remove_file(&next))
}

fn report(suggestion: &Suggestion) -> String {
    let from = suggestion.original.as_deref().map(printable);
    let mut text = match (from, suggestion.changes.is_empty()) {
        (None, _) => "stockade: a new manifest\n".to_owned(),
        (Some(from), true) => format!("stockade: no grant of {from} changes\n"),
        (Some(from), false) => format!("stockade: changes from {from}\n"),
    };
    let rows = suggestion.changes.iter().map(|change| {
        let entry = if change.key == "publish" { change.entry.clone() } else { toml_string(&change.entry) };
        vec![format!("  {}", change.action), change.key.to_owned(), entry, change.reason.clone()]
    });
    text += &output::table(&rows.collect::<Vec<_>>());
    let open = suggestion.suggestions.iter().filter(|advice| !advice.added);
    let open: String = open.map(|advice| format!("  {}\n", advice.line())).collect();
    if !open.is_empty() {
        text += &format!("stockade: not granted, and left as comments\n{open}");
    }
    text.extend(suggestion.notes.iter().map(|note| format!("stockade: note: {}\n", printable(note))));
    text
}
