//! E-mail addresses, found from their `@`.

use super::words::past_escape;
use super::{Finding, Kind};

/// The most that is read on either side of the `@`, in characters.
const MAX_PART: usize = 254;

/// Names that are no person's: the one in every clone URL, and those that agents have in their own prompts.
const NOBODY: &[&str] = &["git", "noreply", "no-reply"];

/// Last labels that show a file, a systemd unit or a matrix product, and are no top-level domain.
const NOT_DOMAINS: &[&str] = &[
    "avif", "bak", "conf", "css", "csv", "eml", "gif", "gz", "html", "ico", "jpeg", "jpg", "js", "json",
    "log", "mount", "patch", "pdf", "png", "service", "slice", "socket", "svg", "target", "tgz", "timer",
    "toml", "ts", "tsx", "txt", "webp", "weight", "xml", "yaml", "yml",
];

pub fn find(text: &str, found: &mut Vec<Finding>) {
    let mut try_at = |(at, sign): (usize, &str)| {
        let (Some(left), Some(right)) = (text.get(..at), text.get(at + sign.len()..)) else { return };
        let Some(length) = domain(right) else { return };
        let is_quoted = right.as_bytes().get(length) == Some(&b'\'');
        if let Some(start) = local_part(left, is_quoted) {
            found.push(Finding { kind: Kind::Email, at: start..at + sign.len() + length });
        }
    };
    text.match_indices('@').for_each(&mut try_at);
    // As a URL and as JSON may spell it. `contains` is much the quicker search.
    for sign in ["%40", "\\u0040"].into_iter().filter(|sign| text.contains(sign)) {
        text.match_indices(sign).for_each(&mut try_at);
    }
}

/// Scripts that put no space between words are left out: the sentence would count as the address.
fn is_letter(c: char) -> bool {
    c.is_ascii_alphanumeric() || (('\u{c0}'..'\u{530}').contains(&c) && c.is_alphabetic())
}

/// Where the name at the end of `left` starts.
fn local_part(left: &str, is_quoted: bool) -> Option<usize> {
    let bytes = left.as_bytes();
    let mut start = left.len();
    for (at, c) in left.char_indices().rev().take(MAX_PART) {
        let fits = match c {
            '.' | '_' | '%' | '+' | '-' => true,
            // O'Brien and d'Arcy.
            '\'' => !is_quoted && left.get(..at)?.ends_with(['o', 'O', 'd', 'D']),
            // An accented letter, as JSON may spell it.
            '\\' => matches!(bytes.get(at + 1..at + 5), Some([b'u', b'0', b'0', b'c'..=b'f' | b'C'..=b'F'])),
            _ => is_letter(c),
        };
        if !fits {
            break;
        }
        start = at;
    }
    let name = left.get(past_escape(bytes, start)..)?.trim_start_matches(['.', '_', '%', '+', '-', '\'']);
    (!name.is_empty() && !NOBODY.contains(&name)).then(|| left.len() - name.len())
}

/// The length of the domain at the start of `right`.
fn domain(right: &str) -> Option<usize> {
    let fits = |c: &char| is_letter(*c) || matches!(c, '.' | '-');
    let length = right.chars().take(MAX_PART).take_while(fits).map(char::len_utf8).sum();
    let mut name = right.get(..length)?.split("..").next()?;
    let (first, rest) = name.split_once('.')?;
    let is_version = first.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit())
        && rest.starts_with(|c: char| c.is_ascii_digit());
    if first.is_empty() || first == "self" || is_version {
        return None;
    }
    // What follows the domain may look like more labels: a full stop, a dash, a file's ending.
    loop {
        let (front, last) = name.rsplit_once('.')?;
        let top = last.split('-').next()?;
        if top.len() >= 2 && top.chars().all(char::is_alphabetic) && !NOT_DOMAINS.contains(&top) {
            return Some(front.len() + 1 + top.len());
        }
        name = front;
    }
}
