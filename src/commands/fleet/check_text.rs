//! What `fleet check` finds, as text for a terminal and as a Mermaid graph.

use std::path::Path;

use stockade_policy::fleet::{Change, Findings, Picture, Reliance, Ruling};
use stockade_policy::{Escape, Origin, Tripped, printable};

use crate::commands::audit::{findings, short};
use crate::output;

/// Of agents in one line. `--json` has them all.
const MAX_NAMES: usize = 6;

/// A subject, with a path below `cwd` named from there.
fn near(subject: &str, cwd: &Path) -> String {
    let below = subject
        .split_once(':')
        .and_then(|(kind, path)| Some((kind, Path::new(path).strip_prefix(cwd).ok()?)));
    match below {
        Some((kind, path)) if path.as_os_str().is_empty() => format!("{kind}:."),
        Some((kind, path)) => format!("{kind}:./{}", path.display()),
        None => subject.to_owned(),
    }
}

fn some(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMES) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn line(text: &str, origin: &Origin, cwd: &Path) -> String {
    format!("{}  ({})\n", printable(text), printable(&short(origin, cwd)))
}

pub fn ruling(ruling: &Ruling, cwd: &Path) -> String {
    let (from, to) = (near(&ruling.from, cwd), near(&ruling.to, cwd));
    let head = match ruling.holds {
        true => format!("holds: {from} never gets to {to}"),
        false => format!("broken: {from} can get to {to}"),
    };
    let mut text = line(&head, &ruling.origin, cwd);
    for (number, step) in (1..).zip(&ruling.route) {
        text += &line(&format!("  {number}. {}", step.text), &step.origin, cwd);
    }
    let changes = |title: &str, changes: &[Change]| {
        let each = changes.iter().map(|it| line(&format!("    {}: {}", it.agent, it.fix), &it.origin, cwd));
        if changes.is_empty() { String::new() } else { format!("  {title}:\n{}", each.collect::<String>()) }
    };
    text += &changes("the smallest change that cuts every route", &ruling.cut);
    text += &changes("or, to keep the data's readers and the ways out", &ruling.cut_between);
    if !ruling.holds && ruling.cut.is_empty() {
        text += "  no change of grants cuts it: that agent has the data from the start\n";
    }
    if ruling.holds && !ruling.reaches.is_empty() {
        text += &format!("  the data stays with {}\n", some(&ruling.reaches));
    }
    for Reliance { from, to, filter, max_bytes, max_messages, origin } in &ruling.relies_on {
        let total = max_messages.map(|count| format!(", and {} in a run", max_bytes.saturating_mul(count)));
        let total = total.unwrap_or(", and any number of them until it has max_messages".into());
        let words =
            format!("  relies on {filter}, from {from} to {to}: up to {max_bytes} bytes a message{total}");
        text += &line(&words, origin, cwd);
    }
    text + "\n"
}

pub fn overview(findings: &Findings, cwd: &Path) -> String {
    let rows =
        findings.permissions.iter().map(|it| vec![format!("  {}", near(&it.subject, cwd)), some(&it.agents)]);
    let mut text = match rows.collect::<Vec<_>>().as_slice() {
        [] => "the agents are granted no folder and no way out\n".to_owned(),
        rows => format!("together the agents may:\n{}", output::table(rows)),
    };
    for join in &findings.joins {
        let mut rows = vec![
            vec!["  private".to_owned(), near(&join.private, cwd)],
            vec!["  untrusted".to_owned(), near(&join.untrusted, cwd)],
        ];
        rows.extend(join.ways_out.iter().map(|way| {
            let fate = match way.tripped {
                Tripped::Open => "stays open",
                Tripped::PartlyOpen => "stays partly open",
                Tripped::Asks => "waits for a person",
                Tripped::Closed => "is closed",
            };
            vec!["  way out".to_owned(), format!("{}, which {fate} once the breaker trips", way.subject)]
        }));
        let (agent, rows) = (&join.agent, output::table(&rows));
        text += &format!("\nprivate data, untrusted words and a way out can meet in {agent}:\n{rows}");
    }
    text
}

pub fn within(file: &Path, escapes: &[(&str, Escape)], cwd: &Path) -> String {
    let file = printable(&file.to_string_lossy()).into_owned();
    let mut text = format!("\nthe fleet stays within {file}\n");
    for (at, group) in escapes.chunk_by(|one, next| one.0 == next.0).enumerate() {
        if at == 0 {
            text = "\n".into();
        }
        text.extend(group.first().map(|(agent, _)| format!("{agent} is allowed more than {file}\n")));
        text.extend(
            group.iter().map(|(_, it)| findings::lines(&it.what, &it.reason, it.origin.as_ref(), cwd)),
        );
    }
    text
}

/// Any character that Mermaid, Markdown or HTML might act on is written as its number.
fn label(text: &str) -> String {
    let plain = |c: char| match c.is_ascii_alphanumeric() || " .,:/-".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    printable(text).chars().map(plain).collect()
}

pub fn mermaid(picture: &Picture) -> String {
    let mut text = "flowchart LR\n".to_owned();
    for (number, node) in picture.nodes.iter().enumerate() {
        let (open, close) = match node.kind {
            "agent" => ("[", "]"),
            "child" => ("[[", "]]"),
            "way_out" => ("([", "])"),
            _ => ("[(", ")]"),
        };
        text += &format!("  n{number}{open}\"{}\"{close}\n", label(&node.name));
    }
    for arrow in &picture.arrows {
        let line = if arrow.breaks { "==>" } else { "-->" };
        let words =
            if arrow.label.is_empty() { String::new() } else { format!("|\"{}\"|", label(&arrow.label)) };
        text += &format!("  n{} {line}{words} n{}\n", arrow.from, arrow.to);
    }
    let broken = picture.arrows.iter().enumerate().filter(|(_, arrow)| arrow.breaks);
    text.extend(broken.map(|(number, _)| format!("  linkStyle {number} stroke:#b3261e\n")));
    text
}
