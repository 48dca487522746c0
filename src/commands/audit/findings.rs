//! What `audit` finds beyond its listing: risky grants, and what escapes a ceiling.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use stockade_host::{Purpose, Survey};
use stockade_policy::{Caller, Chosen, Concern, Escape, Origin, Place, Policy, Risk, printable, shell_word};

use super::{short, survey};
use crate::error::Result;
use crate::output;
use crate::run::family::delegates;
use crate::run::tools;

type Boxes = BTreeMap<String, Survey>;

pub(super) fn risks(foreseen: &Survey, caller: &Caller) -> Vec<Risk> {
    foreseen.rules.risks(caller, &foreseen.lifted_guards(caller), &stockade_host::HostFiles)
}

/// The risky grants of the tool servers' boxes.
pub(super) fn tool_risks(boxes: &Boxes, caller: &Caller) -> Vec<Risk> {
    let mut found = Vec::new();
    for (name, own) in boxes {
        let risks = risks(own, caller).into_iter();
        found.extend(risks.map(|risk| Risk { reason: in_box_of(name, &risk.reason), ..risk }));
    }
    found
}

fn in_box_of(server: &str, reason: &str) -> String {
    format!("in the box of [tools.{server}]: {reason}")
}

/// All that `policy` allows beyond `ceiling`.
pub fn escapes(policy: Policy, mut ceiling: Policy, caller: &Caller) -> Result<Vec<Escape>> {
    // The ceiling is never the manifest in use. What it guards are the files of the one that is.
    let files = std::mem::replace(&mut ceiling.sources, policy.sources.clone());
    let mut with_goal = policy.clone();
    with_goal.agent.command = std::mem::take(&mut with_goal.agent.goal_command);
    let rules = delegates::settled(policy, caller, Purpose::Foresee)?.rules;
    // A ceiling may offer both the real home and a persistent one, though no box can have both.
    let home = std::mem::take(&mut ceiling.agent.home);
    let mut ceiling = survey(ceiling, caller, Purpose::Foresee)?.rules;
    ceiling.policy.agent.home = home;
    let rights = delegates::rights();
    let mut escapes = rules.escapes(&ceiling, rights);
    escapes.extend(tools::escapes(&rules.policy, &ceiling.policy, rights, caller)?);
    // A command's program is handed in, and a run with a goal has another.
    if !with_goal.agent.command.is_empty() {
        let mut more = survey(with_goal, caller, Purpose::Foresee)?.rules.escapes(&ceiling, rights);
        more.retain(|escape| !escapes.contains(escape));
        escapes.extend(more);
    }

    for path in files.iter().filter_map(|file| file.path.canonicalize().ok()) {
        if rules.view.covering(&path).is_some_and(|(_, entry)| entry.place == Place::Write) {
            let path = path.to_string_lossy();
            output::note(&format!("warning: the box could rewrite its ceiling, {}", printable(&path)));
        }
    }
    Ok(escapes)
}

/// `audit --within FILE`.
pub(super) fn within(policy: Policy, file: &Path, as_json: bool, caller: &Caller) -> Result<u8> {
    let ceiling = Policy::load(file, caller, Chosen::ByUser)?;
    let path =
        |policy: &Policy| policy.sources.first().map(|source| source.path.to_string_lossy().into_owned());
    let (manifest, ceiling_path) = (path(&policy), path(&ceiling));
    let escapes = escapes(policy, ceiling, caller)?;
    if as_json {
        let row = |escape: &Escape| row(&escape.what, &escape.reason, escape.origin.as_ref());
        output::json(&json!({
            "within": escapes.is_empty(),
            "manifest": manifest,
            "ceiling": ceiling_path,
            "escapes": escapes.iter().map(row).collect::<Vec<_>>(),
        }))?;
    } else {
        let file = file.to_string_lossy();
        let mut text = match escapes.is_empty() {
            true => format!("yes: it stays within {}\n", printable(&file)),
            false => format!("no: it allows more than {}\n", printable(&file)),
        };
        for Escape { what, reason, origin } in &escapes {
            text += &lines(what, reason, origin.as_ref(), &caller.cwd);
        }
        output::print(&text)?;
    }
    Ok(u8::from(!escapes.is_empty()))
}

/// A finding in JSON. It has either a subject or a key.
pub fn row(what: &Concern, reason: &str, origin: Option<&Origin>) -> Value {
    let (subject, key) = match what {
        Concern::Subject(subject) => (Some(subject.to_string()), None),
        Concern::Key(key) => (None, Some(key)),
    };
    let (file, line) = match origin {
        Some(Origin::Manifest { file, line }) => (Some(file.to_string_lossy()), Some(line)),
        _ => (None, None),
    };
    json!({
        "subject": subject, "key": key, "reason": reason,
        "origin": origin.map(Origin::to_string), "file": file, "line": line,
    })
}

/// A finding as text. A subject is quoted so that it can be pasted after `could`.
pub fn lines(what: &Concern, reason: &str, origin: Option<&Origin>, cwd: &Path) -> String {
    let what = match what {
        Concern::Subject(subject) => shell_word(&subject.to_string()).into_owned(),
        Concern::Key(key) => (*key).to_owned(),
    };
    let by = origin.map(|origin| format!("  ({})", short(origin, cwd))).unwrap_or_default();
    format!("  {}{}\n      {}\n", printable(&what), printable(&by), printable(reason))
}
