//! What is left out of a watch because it is public, and ordinary requests repeat it.

use memchr::{memchr_iter, memmem};

use crate::fingerprint::{WINDOW, from};

/// Lines at the top of a file that may be a licence notice.
const NOTICE_LINES: usize = 60;
/// The MIT, BSD, Apache, GPL and MPL notices, each on one line.
const NOTICES: &str = include_str!("notices.txt");

/// Whether a file or folder inside a watched folder is history, other people's code, a list of
/// packages or a licence.
pub fn is_public_name(name: &str) -> bool {
    let stem = name.trim_end_matches(".txt").trim_end_matches(".md");
    matches!(name, ".git" | "node_modules" | "package.json" | "npm-shrinkwrap.json" | "go.mod" | "go.sum")
        || [".lock", "-lock.json", "-lock.yaml"].iter().any(|end| name.ends_with(end))
        || name.starts_with("requirements") && name.ends_with(".txt")
        || matches!(stem, "LICENSE" | "LICENCE" | "LICENSE-MIT" | "LICENSE-APACHE" | "COPYING")
}

/// Overwrites licence notices, web addresses and `@scope/package` names with zeros, which are not text.
pub fn blank(file: &mut [u8]) {
    let in_url = |b: &u8| b.is_ascii_alphanumeric() || b"-._~:/?#@&=%+".contains(b);
    let in_name = |b: &u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-./".contains(b);

    for line in file.split_mut(|&b| b == b'\n').take(NOTICE_LINES) {
        let words = str::from_utf8(line).unwrap_or_default().trim_matches(|c: char| !c.is_alphanumeric());
        if words.len() >= WINDOW && NOTICES.contains(words) {
            line.fill(0);
        }
    }
    for at in memmem::find_iter(file, b"http").collect::<Vec<_>>() {
        if from(file, at).starts_with(b"http://") || from(file, at).starts_with(b"https://") {
            zero(file, at, from(file, at).iter().take_while(|b| in_url(b)).count());
        }
    }
    for at in memchr_iter(b'@', file).collect::<Vec<_>>() {
        let len = from(file, at + 1).iter().take_while(|b| in_name(b)).count();
        if len + 1 >= WINDOW && matches!(file.get(at.wrapping_sub(1)), Some(b'"' | b'\'')) {
            zero(file, at, len + 1);
        }
    }
}

fn zero(file: &mut [u8], start: usize, len: usize) {
    file.get_mut(start..start + len).unwrap_or_default().fill(0);
}

/// Whether a window is little more than padding or a ruled line.
pub fn is_filler(window: &[u8]) -> bool {
    window.iter().zip(from(window, 1)).map(|(a, b)| u8::from(a != b)).sum::<u8>() < 3
}

/// Whether the window at `start` of some traffic is in a commit's id that a git fetch names.
pub fn is_fetched_id(traffic: &[u8], start: usize) -> bool {
    let inner = traffic.get(start + 1..start + WINDOW - 1).unwrap_or_default();
    let before = traffic.get(start.saturating_sub(WINDOW)..=start).unwrap_or_default();
    inner.iter().all(u8::is_ascii_hexdigit) && before.windows(5).any(|w| w == b"have " || w == b"want ")
}
