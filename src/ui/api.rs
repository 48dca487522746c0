//! What the page can ask and do, once the guard has let it in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stockade_gate::lock;
use stockade_policy::Caller;
use stockade_policy::fleet::Fleet;
use stockade_record::{Run, Store};

use super::changes::Review;
use super::runs::Runs;
use super::{Answer, Refusal, agents, events};
use crate::commands::approvals::client;
use crate::commands::fleet::check;
use crate::run::desk::MAX_REASON;
use crate::run::desk::wire::{Answered, Scope, Step};

pub struct Api {
    caller: Caller,
    fleet: Option<PathBuf>,
    store: Store,
    runs: Mutex<Runs>,
    review: Mutex<Review>,
}

/// The part of an address after `?`.
pub struct Query(BTreeMap<String, String>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Approval {
    step: u64,
    scope: Scope,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declining {
    step: u64,
    reason: Option<String>,
}

impl Api {
    pub fn new(caller: &Caller, fleet: Option<PathBuf>) -> Api {
        let store = Store::new(&caller.state_dir());
        Api { caller: caller.clone(), fleet, store, runs: Mutex::default(), review: Mutex::default() }
    }

    pub(super) fn get(&self, path: &[&str], query: &Query) -> Answer {
        match *path {
            ["api", "runs"] => self.runs()?.list(query),
            ["api", "agents"] => {
                let activity = self.runs()?.by_agent();
                agents::list(activity, &self.store, &self.caller)
            }
            ["api", "fleet"] => self.fleet(),
            ["api", "waiting"] => self.waiting(),
            ["api", "runs", id] => lock(&self.runs).account(&self.run(id)?),
            ["api", "runs", id, "chain"] => lock(&self.runs).chain(&self.run(id)?),
            ["api", "runs", id, "events"] => events::page(&self.run(id)?, query),
            ["api", "runs", id, "step"] => {
                let (steps, wanted) = (client::waiting(&self.run(id)?)?, query.number("step")?);
                Ok(json!(steps.into_iter().find(|step| Some(step.step) == wanted).ok_or_else(not_waiting)?))
            }
            ["api", "runs", id, "changes"] => lock(&self.review).list(&self.run(id)?, query),
            ["api", "runs", id, "patch"] => lock(&self.review).patch(&self.run(id)?, query),
            _ => Err(Refusal::missing("there is nothing to GET here")),
        }
    }

    pub(super) fn post(&self, path: &[&str], body: &[u8]) -> Answer {
        let answered = |answered: Option<Answered>| Ok(json!(answered.ok_or_else(not_waiting)?));
        match *path {
            ["api", "runs", id, "approve"] => {
                let Approval { step, scope } = parse(body)?;
                answered(client::approve(&self.run(id)?, step, scope)?)
            }
            ["api", "runs", id, "decline"] => {
                let Declining { step, reason } = parse(body)?;
                if reason.as_ref().is_some_and(|reason| reason.chars().count() > MAX_REASON) {
                    return Err(Refusal::bad(format!("a reason has at most {MAX_REASON} characters")));
                }
                answered(client::decline(&self.run(id)?, step, reason)?)
            }
            ["api", "runs", id, "apply"] => lock(&self.review).apply(&self.run(id)?, parse(body)?),
            ["api", "runs", id, "discard"] => lock(&self.review).discard(&self.run(id)?),
            _ => Err(Refusal::missing("there is nothing to POST here")),
        }
    }

    /// Read anew each time, so that the page follows an edit.
    fn fleet(&self) -> Answer {
        let Some(file) = &self.fleet else { return Ok(json!(false)) };
        let fleet = Fleet::load(file, &self.caller)?;
        let checked = check::examine(&fleet, &self.caller, Vec::new())?;
        let (picture, cwd) = (checked.picture(&fleet, &self.caller), self.caller.cwd.to_string_lossy());
        Ok(json!({ "cwd": cwd, "report": checked.json(&fleet), "picture": picture }))
    }

    fn run(&self, id: &str) -> Answer<Run> {
        self.store.get(id).ok_or_else(|| Refusal::missing("no such run is kept"))
    }

    fn runs(&self) -> Answer<MutexGuard<'_, Runs>> {
        let mut runs = lock(&self.runs);
        runs.refresh(&self.store)?;
        Ok(runs)
    }

    /// Without their details, which may be large: the page asks for each once.
    fn waiting(&self) -> Answer {
        let live = self.runs()?.live();
        let (mut steps, mut problems) = (Vec::new(), Vec::new());
        for run in live {
            let brief = |step: Step| Step { detail: String::new(), ..step };
            match client::waiting(&run) {
                Ok(more) => steps.extend(more.into_iter().map(brief)),
                Err(error) => problems.push(error.to_string()),
            }
        }
        Ok(json!({ "steps": steps, "problems": problems }))
    }
}

impl Query {
    pub fn parse(query: &str) -> Query {
        let decode =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Query(pairs.map(|(name, value)| (name.to_owned(), decode(value))).collect())
    }

    /// Empty if it is not given.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(super) fn number<N: std::str::FromStr>(&self, name: &str) -> Answer<Option<N>> {
        let given = Some(self.text(name)).filter(|text| !text.is_empty());
        given.map(str::parse).transpose().map_err(|_| Refusal::bad(format!("{name} must be a whole number")))
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Answer<T> {
    serde_json::from_slice(body)
        .map_err(|cause| Refusal::bad(format!("the request's body is wrong: {cause}")))
}

fn not_waiting() -> Refusal {
    Refusal::missing("that step is no longer waiting")
}
