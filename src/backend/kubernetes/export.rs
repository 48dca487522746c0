//! `stockade export kubernetes`: the objects of a run, for review. It reads no key and asks no cluster.

use std::ffi::OsString;

use serde_json::Value;
use stockade_host::Purpose;
use stockade_policy::{Backend, Caller};
use stockade_record::printable_json;

use super::baggage::{self, Baggage};
use super::{check, objects};
use crate::error::Result;
use crate::manifest::ManifestArgs;
use crate::output;
use crate::run::sources::handed_as;

/// Stands for the id of a run.
const RUN: &str = "example";

#[derive(clap::Args)]
pub struct Export {
    /// Print a JSON List in place of YAML
    #[arg(long)]
    json: bool,
    /// The program and its arguments, in place of the manifest's
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    manifest: ManifestArgs,
}

pub fn export(args: Export, caller: &Caller) -> Result<u8> {
    let mut policy = args.manifest.load(caller, &args.command)?;
    policy.agent.backend = Backend::Kubernetes;
    check::policy(&policy)?;
    let baggage = Baggage::new(&policy, &baggage::survey(&policy, caller, Purpose::Report)?, caller)?;
    baggage.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    let keys = policy.key_sources().map(|(source, _)| (handed_as(source), ""));
    let mut all = objects::owned(RUN, None, &policy, keys.collect());
    all.insert(0, objects::job(RUN, &policy, &baggage, policy.key_sources().next().is_some())?);
    match args.json {
        true => output::json(&objects::list(all))?,
        false => {
            output::print(&all.iter().map(|object| format!("---\n{}", yaml(object))).collect::<String>())?
        }
    }
    Ok(0)
}

/// Block style. Keys are our own words, and every other string is written as in JSON.
fn yaml(value: &Value) -> String {
    let is_block = |value: &Value| match value {
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => false,
    };
    let indented = |value| yaml(value).lines().map(|line| format!("  {line}\n")).collect::<String>();
    match value {
        Value::Object(fields) if is_block(value) => (fields.iter())
            .map(|(key, value)| match is_block(value) {
                true => format!("{key}:\n{}", indented(value)),
                false => format!("{key}: {}", yaml(value)),
            })
            .collect(),
        Value::Array(items) if is_block(value) => {
            items.iter().map(|item| indented(item).replacen(' ', "-", 1)).collect()
        }
        _ => format!("{}\n", printable_json(&value.to_string())),
    }
}
