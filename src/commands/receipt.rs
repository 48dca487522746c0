//! `stockade receipt`: a signed account of a run that is over. `docs/receipts.md` gives the format.

mod account;
mod held;

use serde_json::{Value, json};
use stockade_policy::Caller;
use stockade_record::{Attested, Envelope, Error as Refusal, Key, Run, Store, printable_json};

use self::account::Account;
use crate::error::Result;
use crate::output;

pub const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
/// The version follows. A new field keeps it; a changed meaning raises it.
pub const PREDICATE_TYPE: &str = "urn:stockade:receipt:v";
pub const FORMAT: u64 = 1;
/// The most entries in each list.
const MAX_LISTED: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Changes nothing: a receipt is JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let store = Store::new(&caller.state_dir());
    let (run, key) = (store.find(&args.run)?, store.key()?);
    let mut account = Account::default();
    let record = run.attest(&key, |entry| account.add(entry));
    let record = match record.and_then(|record| held::list(&run, &mut account).map(|()| record)) {
        Err(refusal @ Refusal::Unvouched { .. }) => {
            output::note(&refusal.to_string());
            return Ok(1);
        }
        record => record?,
    };
    account.note_gaps(&record);
    let children = children(&store, &run, &key, &mut account.lacks)?;
    account.lacks.iter().for_each(|lack| output::note(&format!("warning: {lack}")));

    let statement = json!({
        "_type": STATEMENT_TYPE,
        "subject": [{"name": format!("{}/record.jsonl", run.id()), "digest": {"sha256": record.sha256}}],
        "predicateType": format!("{PREDICATE_TYPE}{FORMAT}"),
        "predicate": predicate(&run, &account, &record, &children, &key)?,
    });
    output::json(&Envelope::sign(printable_json(&statement.to_string()).as_bytes(), &key)?)?;
    Ok(0)
}

fn predicate(
    run: &Run,
    account: &Account,
    record: &Attested,
    children: &[Value],
    key: &Key,
) -> Result<Value> {
    Ok(json!({
        "run": run.id(),
        "parent": account.start.parent,
        "agent": account.start.agent,
        "command": account.start.command,
        "cwd": account.start.cwd,
        "manifest": account.start.manifest,
        "inputs": account.start.inputs,
        "backend": account.start.backend,
        "layers": account.start.layers,
        "observe": account.start.observe,
        "started": account.first,
        "ended": account.last,
        "ending": account.ending(),
        "status": account.status,
        "message": account.message,
        "steps": account.steps,
        "steps_by_kind": account.kinds,
        "spend": account.spend,
        "approvals": account.approvals,
        "limits": account.limits,
        "held": account.held,
        "children": children,
        "record": record,
        "lacks": account.lacks,
        "public_key": key.public()?.pem(),
    }))
}

/// The kept runs that `run` started, oldest first. Each has a receipt of its own.
fn children(store: &Store, run: &Run, key: &Key, lacks: &mut Vec<String>) -> Result<Vec<Value>> {
    let mut runs = store.list()?;
    runs.retain(|(_, overview)| overview.parent.as_deref() == Some(run.id()));
    if runs.len() > MAX_LISTED {
        lacks.push(format!("only {MAX_LISTED} of its {} child runs are listed", runs.len()));
    }
    let mut describe = |child: &Run| {
        let mut account = Account::default();
        match child.attest(key, |entry| account.add(entry)) {
            Ok(record) if record.sealed > 0 => json!({
                "run": child.id(),
                "agent": account.start.agent,
                "ending": account.ending(),
                "status": account.status,
                "steps": account.steps,
                "record": record,
            }),
            other => {
                let problem = other.err().map_or("it has no keyed seal".into(), |error| error.to_string());
                lacks.push(format!("nothing is vouched for of its child run {}: {problem}", child.id()));
                json!({"run": child.id(), "problem": problem})
            }
        }
    };
    Ok(runs.iter().rev().take(MAX_LISTED).map(|(child, _)| describe(child)).collect())
}
