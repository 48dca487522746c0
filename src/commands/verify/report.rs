//! What `verify` found, for a person. Whoever made the receipt chose its text.

use serde_json::Value;
use stockade_policy::{printable, shell_line};

use super::Outcome;
use crate::output;

/// Of each list, and of each row.
const MAX_SHOWN: usize = 20;
const MAX_CHARS: usize = 400;

pub(super) fn text(outcome: &Outcome) -> String {
    if let Some(problem) = &outcome.problem {
        return format!("NOT VALID: {}\n", printable(problem));
    }
    let predicate = outcome.statement.as_ref().and_then(|statement| statement.get("predicate"));
    let predicate = predicate.unwrap_or_default();
    let unpinned = if outcome.pinned { "" } else { ", but the key was not pinned" };
    let title = format!("The receipt of run {} is valid{unpinned}.", word(predicate, "/run"));
    format!(
        "{}\n\nChecks\n{}\nIt says\n{}",
        printable(&title),
        rows(checks(outcome, predicate)),
        rows(says(predicate))
    )
}

fn checks(outcome: &Outcome, predicate: &Value) -> Vec<(&'static str, String)> {
    let key = match (outcome.pinned, outcome.own_key) {
        (true, _) => "pinned: it is the one given with --key",
        (false, true) => "NOT PINNED, though it is this machine's own; elsewhere, pass --key FILE",
        (false, false) => {
            "NOT PINNED: it came with the receipt, so anybody could have made both; pass --key FILE"
        }
    };
    let events = word(predicate, "/record/events");
    let record = match outcome.record_checked {
        Some("file") => format!("the file given is the signed record, of {events} events"),
        Some(_) => format!("this machine's record is the signed one, of {events} events"),
        None => "NOT CHECKED: this machine does not have the run; pass --record FILE".to_owned(),
    };
    let signature = format!("good, by the key {}", outcome.keyid.as_deref().unwrap_or_default());
    let mut rows = vec![("signature", signature), ("key", key.into()), ("record", record)];
    let (checked, unchecked) = (outcome.children_checked.len(), &outcome.children_unchecked);
    rows.extend((checked > 0).then(|| ("children", format!("records that are the signed ones: {checked}"))));
    rows.extend((!unchecked.is_empty()).then(|| {
        ("children", format!("NOT CHECKED, so pass --child-record FILE for each of: {}", unchecked.join(" ")))
    }));
    rows.push(("others", "NOT CHECKED: the manifest's files and held files".into()));
    rows.extend(each(predicate, "/lacks", "LACKS", |lack| word(lack, "")));
    rows
}

fn says(predicate: &Value) -> Vec<(&'static str, String)> {
    let at = |pointer| word(predicate, pointer);
    let words = |pointer| {
        let words = list(predicate, pointer).iter().filter_map(Value::as_str).take(MAX_CHARS);
        shell_line(words)
    };
    let has = |pointer| !at(pointer).is_empty();
    let status = if has("/status") { format!(", status {}", at("/status")) } else { String::new() };
    let steps = |of: &Value| {
        ["done", "refused", "failed"]
            .map(|name| format!("{} {name}", word(of, &format!("/steps/{name}"))))
            .join(", ")
    };
    let mut rows = vec![("agent", at("/agent")), ("command", words("/command"))];
    rows.extend(each(predicate, "/inputs/sources", "source", |source| {
        format!("{} {}, sha256 {}", word(source, "/role"), word(source, "/name"), word(source, "/sha256"))
    }));
    rows.extend([
        ("flags", words("/inputs/flags")),
        ("box", format!("{}: {}", at("/backend"), words("/layers"))),
        ("time", format!("{} to {}", at("/started"), at("/ended"))),
        ("ending", at("/ending") + &status),
        ("steps", steps(predicate)),
    ]);
    if at("/spend/calls") != "0" {
        let cost =
            if has("/spend/cost_usd") { format!("${}", at("/spend/cost_usd")) } else { "no price".into() };
        rows.push(("spend", format!("{cost}; model calls: {}", at("/spend/calls"))));
    }
    rows.extend(each(predicate, "/approvals", "approval", |one| {
        format!("{} by {}: {}", word(one, "/answer"), word(one, "/by"), word(one, "/subject"))
    }));
    if has("/held/count") {
        rows.push((
            "held",
            format!("changes: {}, sha256 of their list {}", at("/held/count"), at("/held/digest")),
        ));
    }
    rows.extend(each(predicate, "/children", "child", |child| match child.get("problem") {
        Some(_) => format!("{}: not vouched for", word(child, "/run")),
        None => {
            let [run, ending, agent] = ["/run", "/ending", "/agent"].map(|pointer| word(child, pointer));
            format!(
                "{run}: {ending}; {}{}",
                steps(child),
                if agent.is_empty() { agent } else { format!("; {agent}") }
            )
        }
    }));
    rows
}

fn list<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn each(
    value: &Value,
    pointer: &str,
    name: &'static str,
    say: impl Fn(&Value) -> String,
) -> Vec<(&'static str, String)> {
    let all = list(value, pointer);
    let more = (all.len() > MAX_SHOWN).then(|| format!("and {} more; --json has all", all.len() - MAX_SHOWN));
    all.iter().take(MAX_SHOWN).map(say).chain(more).map(|text| (name, text)).collect()
}

fn word(value: &Value, pointer: &str) -> String {
    match value.pointer(pointer) {
        Some(Value::String(text)) => text.chars().take(MAX_CHARS).collect(),
        Some(Value::Number(number)) => number.to_string(),
        _ => String::new(),
    }
}

fn rows(rows: Vec<(&str, String)>) -> String {
    let cut = |text: String| match text.chars().count() > MAX_CHARS {
        true => text.chars().take(MAX_CHARS).chain(['…']).collect(),
        false => text,
    };
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty());
    output::table(&rows.map(|(name, text)| vec![format!("  {name}"), cut(text)]).collect::<Vec<_>>())
}
