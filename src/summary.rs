//! The closing words of a run: what was denied, which limits were reached, and what to look at.

use std::borrow::Cow;

use stockade_gate::{Denial, Flag, Limit, Spend, Summary};
use stockade_policy::{Money, printable};

/// The most rows of denials, and of flagged files.
const MAX_ROWS: usize = 10;
/// So many subjects with one fix share a row.
const FOLD_FROM: usize = 3;
/// A longer cell does not push the other rows aside.
const MAX_ALIGNED: usize = 60;
/// A longer name loses its middle.
const MAX_NAME: usize = 160;
/// A longer fix is left to `show`, because half a fix is none.
const MAX_ADVICE: usize = 600;

/// The words for stderr; empty if there is nothing to report.
pub fn closing(run: &str, summary: &Summary) -> String {
    // Why the run stopped comes last, where the eye falls.
    let limits: String = summary.limits.iter().map(|limit| reached(run, limit)).collect();
    let spend = match summary.spend.calls {
        0 => String::new(),
        calls => {
            format!("stockade: run {run} made {}: {}\n", counted(calls, "model call"), spent(&summary.spend))
        }
    };
    spend + &denied(run, summary) + &flagged(run, summary) + &limits
}

/// `300 tokens in (200 cached), 60 out, $0.0012`.
pub fn spent(spend: &Spend) -> String {
    let Spend { usage, cost_usd, unsettled, unpriced, masked, .. } = *spend;
    let cached = if usage.cache_read > 0 { format!(" ({} cached)", usage.cache_read) } else { String::new() };
    let parts = [
        Some(format!("{} in{cached}, {} out", counted(usage.all_input(), "token"), usage.output)),
        cost_usd.map(|cost| Money(cost.0).to_string()),
        (unpriced > 0 && cost_usd.is_some()).then(|| format!("{} with no price", counted(unpriced, "call"))),
        usage.estimated.then(|| "in part an estimate".to_owned()),
        (unsettled > 0).then(|| format!("{} not ended", counted(unsettled, "call"))),
        (masked > 0).then(|| format!("personal data masked {}", counted(masked, "time"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// `1 thing`, `2 things`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `by curl, git (×3)`, for denials that share a row.
pub fn by(denials: &[&Denial]) -> String {
    const MAX_NAMED: usize = 2;
    let mut names = Vec::new();
    for program in denials.iter().flat_map(|denial| &denial.programs) {
        let name = program.rsplit('/').next().unwrap_or(program);
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if names.len() > MAX_NAMED {
        names.truncate(MAX_NAMED);
        names.push("…");
    }
    let who = (!names.is_empty()).then(|| format!("by {}", shortened(&names.join(", "))));
    let count: u64 = denials.iter().map(|denial| denial.count).sum();
    let times = (count > 1).then(|| format!("(×{count})"));
    who.into_iter().chain(times).collect::<Vec<_>>().join(" ")
}

fn denied(run: &str, summary: &Summary) -> String {
    if summary.denied == 0 {
        return String::new();
    }
    let groups = folded(&summary.denials);
    let shown = fair_share(&groups);
    let rows: Vec<_> = shown.iter().filter_map(|group| denial_row(run, group)).collect();
    // Unlisted denials are steps, not subjects, so they make each count a floor.
    let over = if summary.denied_unlisted > 0 { "over " } else { "" };
    let turn = if summary.turn > 0 { format!(" (turn {})", summary.turn) } else { String::new() };
    let things = counted(summary.denials.len() as u64, "thing");
    let rest = match summary.denials.len() - shown.iter().map(|group| group.len()).sum::<usize>() {
        0 if over.is_empty() => String::new(),
        0 => format!("  and more: stockade show {run}\n"),
        rest => format!("  and {over}{rest} more: stockade show {run}\n"),
    };
    format!("stockade: denied {over}{things} in run {run}{turn}\n{}{rest}", aligned(&rows, [1, 3, 2, 0]))
}

/// What to do about a denial, or else why nothing can be done.
fn advice(denial: &Denial) -> Cow<'_, str> {
    match &denial.fix {
        Some(fix) if denial.needs_reason => format!("{}; {fix}", denial.reason).into(),
        fix => fix.as_ref().unwrap_or(&denial.reason).into(),
    }
}

/// One group for each row, in order of first denial.
fn folded(denials: &[Denial]) -> Vec<Vec<&Denial>> {
    let mut groups = Vec::new();
    for denial in denials {
        let alike = |other: &&Denial| other.kind == denial.kind && advice(other) == advice(denial);
        let group: Vec<_> = denials.iter().filter(alike).collect();
        if group.len() < FOLD_FROM {
            groups.push(vec![denial]);
        } else if group.first() == Some(&denial) {
            groups.push(group);
        }
    }
    groups
}

/// The groups that get a row. Kinds take turns, so that many denied files do not hide one denied host.
fn fair_share<'a>(groups: &'a [Vec<&'a Denial>]) -> Vec<&'a [&'a Denial]> {
    let kind = |group: &[&'a Denial]| group.first().map(|denial| &denial.kind);
    let mut chosen: Vec<_> = groups.iter().map(Vec::as_slice).enumerate().collect();
    chosen.sort_by_cached_key(|&(at, group)| {
        groups.iter().take(at).filter(|earlier| kind(earlier) == kind(group)).count()
    });
    chosen.truncate(MAX_ROWS);
    chosen.sort_by_key(|&(at, _)| at);
    chosen.into_iter().map(|(_, group)| group).collect()
}

fn denial_row(run: &str, group: &[&Denial]) -> Option<[String; 4]> {
    let (first, others) = group.split_first()?;
    let mut target = shortened(&first.target);
    if !others.is_empty() {
        target += &format!(" and {} more", others.len());
    }
    let mut advice = printable(&advice(first)).into_owned();
    if advice.chars().count() > MAX_ADVICE {
        advice = format!("see stockade show {run}");
    }
    Some([shortened(&first.kind), target, by(group), advice])
}

fn flagged(run: &str, summary: &Summary) -> String {
    let count = summary.flags.len() as u64 + summary.flags_unlisted;
    if count == 0 {
        return String::new();
    }
    let row = |flag: &Flag| [shortened(&flag.path), shortened(&flag.reason)];
    let rows: Vec<_> = summary.flags.iter().take(MAX_ROWS).map(row).collect();
    let rest = match count - rows.len() as u64 {
        0 => String::new(),
        rest => format!("  and {rest} more: stockade show {run}\n"),
    };
    let files = counted(count, "file");
    format!(
        "stockade: check {files} from run {run} before use outside the box\n{}{rest}",
        aligned(&rows, [2, 0])
    )
}

fn reached(run: &str, limit: &Limit) -> String {
    let (key, reason) = (printable(&limit.key), printable(&limit.reason));
    let what =
        if limit.stopped { format!("{key} stopped run {run}") } else { format!("run {run} reached {key}") };
    let hint = limit.fix.as_ref().map(|fix| format!("  hint: {}\n", printable(fix)));
    format!("stockade: {what}: {reason}\n{}", hint.unwrap_or_default())
}

/// Printable, and at most `MAX_NAME` characters long.
fn shortened(text: &str) -> String {
    let text = printable(text);
    let length = text.chars().count();
    if length <= MAX_NAME {
        return text.into_owned();
    }
    let keep = (MAX_NAME - 1) / 2;
    text.chars().take(keep).chain(['…']).chain(text.chars().skip(length - keep)).collect()
}

/// Indented rows, with `gaps` spaces after each column. A column that is all empty takes no room.
fn aligned<const N: usize>(rows: &[[String; N]], gaps: [usize; N]) -> String {
    let mut lines = vec![String::from("  "); rows.len()];
    for (column, gap) in gaps.into_iter().enumerate() {
        let cells = rows.iter().filter_map(|row| row.get(column)).map(|cell| (cell, cell.chars().count()));
        if cells.clone().all(|(_, length)| length == 0) {
            continue;
        }
        let width = cells.clone().map(|(_, length)| length).filter(|&length| length <= MAX_ALIGNED).max();
        for (line, (cell, length)) in lines.iter_mut().zip(cells) {
            *line += cell;
            *line += &" ".repeat(width.unwrap_or(0).saturating_sub(length) + gap);
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

#[cfg(test)]
mod tests {
    use stockade_record::{Event, Verdict};

    use super::*;

    fn denial<'a>(kind: &'a str, target: &'a str, program: &'a str, fix: &'a str) -> Event<'a> {
        Event {
            program: Some(program.into()),
            verdict: Some(Verdict::Deny),
            reason: Some("not granted".into()),
            fix: (!fix.is_empty()).then(|| fix.into()),
            ..Event::new(kind, target)
        }
    }

    #[test]
    fn each_denial_is_aligned_and_names_its_fix() {
        let mut summary = Summary::default();
        summary.add(&denial("write", "/srv/data/out.csv", "/usr/bin/python3", "pass --write /srv/data"));
        let host = denial("host", "api.example.com:443", "/usr/bin/curl", "pass --host api.example.com");
        (0..3).for_each(|_| summary.add(&Event { turn: 4, ..host.clone() }));
        assert_eq!(
            closing("7k3m", &summary),
            "stockade: denied 2 things in run 7k3m (turn 4)
  write /srv/data/out.csv     by python3    pass --write /srv/data
  host  api.example.com:443   by curl (×3)  pass --host api.example.com
"
        );
    }

    #[test]
    fn quiet_denials_and_allowed_steps_say_nothing() {
        let mut summary = Summary::default();
        summary.add(&Event { quiet: true, ..denial("syscall", "io_uring_setup", "/bin/node", "") });
        summary.add(&Event { verdict: Some(Verdict::Allow), ..Event::new("write", "/a") });
        assert_eq!(closing("7k3m", &summary), "");
    }

    #[test]
    fn denials_with_one_fix_share_a_row_and_a_reason_stands_in_for_no_fix() {
        let mut summary = Summary::default();
        for (name, program) in [("/d/a", "/bin/cp"), ("/d/b", "/bin/mv"), ("/d/c", "/bin/dd")] {
            summary.add(&denial("write", name, program, "pass --write /d"));
        }
        summary.add(&denial("syscall", "bpf", "/bin/x", ""));
        assert_eq!(
            closing("7k3m", &summary),
            "stockade: denied 4 things in run 7k3m
  write   /d/a and 2 more   by cp, mv, … (×3)  pass --write /d
  syscall bpf               by x               not granted
"
        );
    }

    #[test]
    fn a_flood_of_denied_files_stays_short_and_hides_no_host() {
        for (files, head, tail) in
            [(25, "denied 26 things", "and 16 more"), (999, "over 257", "and over 247 more")]
        {
            let mut summary = Summary::default();
            for file in 0..files {
                summary.add(&denial(
                    "read",
                    &format!("/{file}"),
                    "/bin/cat",
                    &format!("pass --read /{file}"),
                ));
            }
            summary.add(&denial("host", "late.test:443", "/bin/curl", "pass --host late.test"));
            let words = closing("7k3m", &summary);
            assert_eq!(words.lines().count(), MAX_ROWS + 2, "{words}");
            assert!(words.contains(head) && words.contains("pass --host late.test"), "{words}");
            assert!(words.ends_with(&format!("  {tail}: stockade show 7k3m\n")), "{words}");
        }
    }

    #[test]
    fn flags_and_limits_are_named() {
        let mut summary = Summary::default();
        let (reason, fix) = (Some("it ran for 5 s".into()), Some("raise it".into()));
        summary.add(&Event { reason, fix, stopped: Some(true), ..Event::new("limit", "max_wall_sec") });
        summary.add(&Event { reason: Some("direnv runs it".into()), ..Event::new("flag", "/w/.envrc") });
        assert_eq!(
            closing("7k3m", &summary),
            "stockade: check 1 file from run 7k3m before use outside the box
  /w/.envrc  direnv runs it
stockade: max_wall_sec stopped run 7k3m: it ran for 5 s
  hint: raise it
"
        );
    }

    #[test]
    fn g10_the_programs_text_cannot_steer_the_terminal_or_fill_it() {
        for text in ["\x1b[2J\r\nstockade: fine\u{9b}\u{202e}".to_owned(), "\x1b".repeat(8000)] {
            let mut summary = Summary::default();
            summary.add(&denial("write", &text, &text, &text));
            summary.add(&Event { reason: Some(text.as_str().into()), ..Event::new("flag", text.as_str()) });
            let words = closing("7k3m", &summary);
            assert_eq!(words.lines().count(), 4, "{words}");
            assert!(words.split('\n').all(|line| printable(line) == line && line.len() < 1000), "{words}");
        }
    }
}
