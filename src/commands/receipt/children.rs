//! The part of a receipt that vouches for the runs below its own: a fleet's agents, delegates and tools' boxes.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stockade_record::{Key, Run, Store};

use super::MAX_LISTED;
use super::account::Account;
use crate::error::Result;

/// Deeper than any runs nest, and shallow enough for every reader of JSON.
const MAX_DEPTH: usize = 32;

struct Tree<'a> {
    key: &'a Key,
    /// The kept runs that are yet to be listed, by parent, oldest first.
    below: BTreeMap<String, Vec<Run>>,
    room: usize,
    lacks: &'a mut Vec<String>,
}

/// The kept runs that `run` started, each with those that it started in turn.
pub fn list(store: &Store, run: &Run, key: &Key, account: &mut Account) -> Result<Vec<Value>> {
    let mut below = BTreeMap::<_, Vec<_>>::new();
    for (child, parent) in store.list()?.into_iter().rev().filter_map(|(run, it)| Some((run, it.parent?))) {
        below.entry(parent).or_default().push(child);
    }
    Ok(Tree { key, below, room: MAX_LISTED, lacks: &mut account.lacks }.children(
        run,
        &account.started,
        MAX_DEPTH,
    ))
}

impl Tree<'_> {
    fn children(&mut self, run: &Run, started: &BTreeMap<String, String>, depth: usize) -> Vec<Value> {
        let runs = self.below.remove(run.id()).unwrap_or_default();
        let gone = started.iter().filter(|(id, _)| runs.iter().all(|run| run.id() != *id));
        self.lacks.extend(gone.map(|(id, agent)| format!("the run {id} of the agent {agent} is not kept")));
        let listed = if depth == 0 { 0 } else { runs.len().min(self.room) };
        if listed < runs.len() {
            self.lacks.push(format!(
                "only {listed} of the {} child runs of {} are listed",
                runs.len(),
                run.id()
            ));
        }
        self.room -= listed;
        runs.iter().take(listed).map(|child| self.describe(child, depth - 1)).collect()
    }

    fn describe(&mut self, child: &Run, depth: usize) -> Value {
        let (mut account, id) = (Account::default(), child.id());
        let record = match child.attest(self.key, |entry| account.add(entry)) {
            Ok(record) if record.sealed > 0 => record,
            other => {
                let problem = other.err().map_or("it has no keyed seal".into(), |error| error.to_string());
                self.lacks.push(format!("nothing is vouched for of its child run {id}: {problem}"));
                return json!({"run": id, "problem": problem});
            }
        };
        account.note_gaps(&record);
        json!({
            "run": id,
            "agent": account.start.agent,
            "command": account.start.command,
            "manifest": account.start.manifest,
            "backend": account.start.backend,
            "layers": account.start.layers,
            "ending": account.ending(),
            "status": account.status,
            "steps": account.steps,
            "spend": account.spend,
            "record": record,
            "lacks": account.lacks,
            "children": self.children(child, &account.started, depth),
        })
    }
}
