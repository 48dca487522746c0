//! The held changes that a receipt lists.

use serde_json::{Value, json};
use stockade_held::{Change, Changes};
use stockade_record::{Error as Refusal, Run, path_text};

use super::account::Account;

/// Of the list, as JSON.
const MAX_BYTES: usize = 16 << 20;

/// The stored list counts only if it has the digest that the sealed record gives for it.
pub fn list(run: &Run, account: &mut Account) -> Result<(), Refusal> {
    let Some(held) = &mut account.held else { return Ok(()) };
    let changes = match Changes::open(run.folder()) {
        Ok(Some(changes)) => changes,
        other => {
            let why = other.err().map_or("it is gone".to_owned(), |error| error.to_string());
            account.lacks.push(format!("there is only the digest of the list of held changes: {why}"));
            return Ok(());
        }
    };
    if held.digest.as_deref() != Some(changes.digest()) {
        let reason = "its list of held changes was rewritten after the run".to_owned();
        return Err(Refusal::Unvouched { run: run.id().to_owned(), reason });
    }
    let mut bytes = 0;
    let fits = |change: &Value| {
        bytes += change.to_string().len();
        bytes <= MAX_BYTES
    };
    held.changes = changes.list().iter().map(describe).take_while(fits).collect();
    if held.changes.len() < changes.list().len() {
        let listed = held.changes.len();
        account.lacks.push(format!("only {listed} held changes are listed; the list's digest covers all"));
    }
    Ok(())
}

fn describe(change: &Change) -> Value {
    json!({
        "path": path_text(&change.path),
        "kind": change.kind.name(),
        "from": (change.old_path() != change.path).then(|| path_text(change.old_path())),
        "type": change.new.as_ref().map(|new| new.what.name()),
        "mode": change.new.as_ref().map(|new| format!("{:o}", new.mode)),
        "digest": change.digest,
        "runs_later": change.runs_later,
    })
}
