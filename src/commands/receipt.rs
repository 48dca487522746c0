//! `stockade receipt`: a signed account of a run that is over. `docs/receipts.md` gives the format.

mod account;
mod children;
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
    let children = children::list(&store, &run, &key, &mut account)?;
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
        "channels": account.channels,
        "children": children,
        "record": record,
        "lacks": account.lacks,
        "public_key": key.public()?.pem(),
    }))
}
