//! Keys and tokens in well-known formats, JSON Web Tokens, and private keys in PEM.

use std::ops::Range;

use super::words::{after, before, leading, past_escape, trailing};
use super::{Finding, Kind};

/// Every key holds a run of this many token bytes, so only such runs are looked into.
const MIN_RUN: usize = 15;
/// A run of base64 this long is a line of a private key.
const PEM_LINE: usize = 40;
/// The most bytes between two lines of a private key: headers, quotes, line numbers, a short last line.
const PEM_GAP: usize = 160;

/// What comes after a key's prefix.
#[derive(Clone, Copy)]
enum Body {
    /// At least so many letters and digits.
    Plain(usize),
    /// At least so many of those, `_` and `-`.
    Token(usize),
    /// As `Token`, after a prefix that also starts ordinary names: it must not read as words.
    Random(usize),
    /// Just so many capitals and digits.
    Capitals(usize),
}
use Body::{Capitals, Plain, Random, Token};

impl Body {
    fn starts(self, rest: &[u8]) -> bool {
        let plain = leading(rest, u8::is_ascii_alphanumeric);
        match self {
            Plain(least) => plain >= least,
            Token(least) => rest.len() >= least,
            Random(least) => rest.len() >= least && is_random(rest),
            Capitals(count) => plain == count && !before(rest, count).iter().any(u8::is_ascii_lowercase),
        }
    }
}

/// The formats that start with this byte.
#[rustfmt::skip]
fn formats(first: u8) -> &'static [(&'static str, Body)] {
    match first {
        b'A' => &[("AKIA", Capitals(16)), ("ASIA", Capitals(16)), ("AIza", Token(30)), ("ATATT3", Token(40)),
                  ("AGE-SECRET-KEY-1", Plain(50))],
        b'G' => &[("GOCSPX-", Token(24))],
        b'd' => &[("dop_v1_", Plain(40)), ("dckr_pat_", Token(20)), ("dapi", Plain(32))],
        b'g' => &[("ghp_", Plain(20)), ("gho_", Plain(20)), ("ghs_", Plain(20)), ("ghu_", Plain(20)),
                  ("ghr_", Plain(20)), ("github_pat_", Random(22)), ("glpat-", Token(20)), ("glrt-", Token(20)),
                  ("gsk_", Plain(40))],
        b'h' => &[("hf_", Plain(30))],
        b'l' => &[("lin_api_", Plain(32))],
        b'n' => &[("npm_", Plain(30)), ("ntn_", Plain(40)), ("nvapi-", Random(40))],
        b'p' => &[("pypi-Ag", Token(40)), ("pplx-", Plain(40))],
        b'r' => &[("rk_live_", Plain(16)), ("rk_test_", Plain(16)), ("r8_", Plain(32))],
        b's' => &[("sk-ant-", Token(16)), ("sk-proj-", Token(16)), ("sk-", Random(20)), ("sk_live_", Plain(16)),
                  ("sk_test_", Plain(16)), ("shpat_", Plain(32)), ("sbp_", Plain(40))],
        b't' => &[("tskey-", Random(20))],
        b'w' => &[("whsec_", Plain(24))],
        b'x' => &[("xoxb-", Token(16)), ("xoxp-", Token(16)), ("xoxa-", Token(16)), ("xoxr-", Token(16)),
                  ("xoxs-", Token(16)), ("xapp-1-", Token(16)), ("xai-", Plain(40))],
        _ => &[],
    }
}

/// Formats with dots in them: SendGrid, Google's OAuth and Vault.
const DOTTED: &[&str] = &["SG.", "ya29.", "hvs."];

pub fn find(text: &str, found: &mut Vec<Finding>) {
    let mut add = |at| found.push(Finding { kind: Kind::Key, at });
    let bytes = text.as_bytes();
    let mut from = 0;
    while let Some(run) = long_run(bytes, from) {
        from = run.end;
        if let Some(key) = key_in(bytes, run) {
            from = from.max(key.end);
            add(key);
        }
    }
    if text.contains("PRIVATE KEY") {
        text.match_indices("-----BEGIN ").filter_map(|(at, _)| pem(text, at)).for_each(add);
    }
}

fn is_token(byte: &u8) -> bool {
    // Spelled without branches, so that a block is tested at once.
    ((byte | 0x20).wrapping_sub(b'a') < 26)
        | (byte.wrapping_sub(b'0') < 10)
        | (*byte == b'_')
        | (*byte == b'-')
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(byte)
}

/// The next run of at least `MIN_RUN` token bytes. Each holds a whole block, which is quick to test.
fn long_run(text: &[u8], mut from: usize) -> Option<Range<usize>> {
    const BLOCK: usize = MIN_RUN.div_ceil(2);
    loop {
        let rest = after(text, from);
        let is_whole = |block: &[u8; BLOCK]| block.iter().fold(true, |all, byte| all & is_token(byte));
        let (left, right) = rest.split_at_checked(rest.as_chunks().0.iter().position(is_whole)? * BLOCK)?;
        let at = from + left.len();
        let run = at - trailing(left, is_token)..at + leading(right, is_token);
        if run.len() >= MIN_RUN {
            return Some(run);
        }
        from = run.end;
    }
}

fn key_in(text: &[u8], run: Range<usize>) -> Option<Range<usize>> {
    let (left, word) = (before(text, run.start), text.get(run.clone())?);
    if let Some(prefix) = DOTTED.iter().find(|prefix| left.ends_with(prefix.as_bytes()))
        && is_random(word)
    {
        return Some(run.start - prefix.len()..dotted_end(text, run.end));
    }
    // A key starts the run, or a part of it, as on a removed line of a diff.
    let parts = word.iter().zip(run.start + 1..).filter(|(byte, _)| matches!(byte, b'-' | b'_'));
    let mut starts = [past_escape(text, run.start)].into_iter().chain(parts.map(|(_, next)| next));
    let prefixed = starts.find_map(|start| {
        let rest = text.get(start..run.end)?;
        if rest.starts_with(b"eyJ") && after(text, run.end).starts_with(b".ey") {
            return Some(start..dotted_end(text, run.end));
        }
        let fits = |(prefix, body): &(&str, Body)| {
            rest.strip_prefix(prefix.as_bytes()).is_some_and(|rest| body.starts(rest))
        };
        // To the run's end, since another key may follow in it.
        formats(*rest.first()?).iter().any(fits).then_some(start..run.end)
    });
    prefixed.or_else(|| aws_secret(text, word, run.end))
}

/// Whether its start has an unbroken stretch longer than a word, or mixes both cases with digits.
fn is_random(token: &[u8]) -> bool {
    let start = token.get(..64).unwrap_or(token);
    let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    start.split(|byte| !byte.is_ascii_alphanumeric()).any(|stretch| stretch.len() >= 16)
        || kinds.iter().all(|is_kind| start.iter().any(is_kind))
}

/// The end of the tokens that follow `end`, each after a dot.
fn dotted_end(text: &[u8], mut end: usize) -> usize {
    while let Some(rest) = after(text, end).strip_prefix(b".")
        && let length @ 1.. = leading(rest, is_token)
    {
        end += 1 + length;
    }
    end
}

/// AWS's secret has no prefix, so it is known by the name before it.
fn aws_secret(text: &[u8], name: &[u8], name_end: usize) -> Option<Range<usize>> {
    let ends_name = |end: &&[u8]| after(name, name.len().saturating_sub(end.len())).eq_ignore_ascii_case(end);
    if ![&b"secret_access_key"[..], b"SecretAccessKey"].iter().any(ends_name) {
        return None;
    }
    let start = name_end + leading(after(text, name_end), |byte| b" \t=:\"'\\".contains(byte));
    (leading(after(text, start), is_base64) == 40).then_some(start..start + 40)
}

/// The private key whose first line starts at `start`. One that was cut short ends with its last full line.
fn pem(text: &str, start: usize) -> Option<Range<usize>> {
    const DASHES: &str = "-----";
    let mut parts = text.get(start + DASHES.len()..)?.splitn(4, DASHES);
    let (title, body) = (parts.next()?, parts.next()?);
    if title.contains('\n') || !title.contains("PRIVATE KEY") {
        return None;
    }
    let (mut at, mut lines_end) = (0, 0);
    for run in body.as_bytes().split(|byte| !is_base64(byte)) {
        if at - lines_end > PEM_GAP {
            break;
        }
        if run.len() >= PEM_LINE {
            lines_end = at + run.len();
        }
        at += run.len() + 1;
    }
    // Code that only names the two lines has more between them than base64.
    let is_bare = body.bytes().all(|byte| is_base64(&byte) || b" \r\n\\".contains(&byte))
        && body.as_bytes().split(|byte| !is_base64(byte)).any(|run| run.len() >= 8);
    let body_start = start + title.len() + 2 * DASHES.len();
    let last_line = parts.next().filter(|line| line.strip_prefix("END") == title.strip_prefix("BEGIN"));
    match last_line {
        Some(line) if is_bare || (lines_end > 0 && body.len() - lines_end <= PEM_GAP) => {
            Some(start..text.len().min(body_start + body.len() + line.len() + 2 * DASHES.len()))
        }
        _ => (lines_end > 0).then_some(start..body_start + lines_end),
    }
}
