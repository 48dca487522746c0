//! Blanks what may be a key in a manifest's line, before the line is shown.

use std::ops::Range;

use crate::keylike;

/// `line`, with a `*` for each byte of a password, of a key's value, of a word that looks like a token, and of `also`.
pub(crate) fn conceal(line: &str, also: Range<usize>) -> String {
    let mut hidden = vec![false; line.len()];
    for range in [also, user(line), value(line)].into_iter().chain(tokens(line)) {
        hidden.get_mut(range).unwrap_or_default().fill(true);
    }
    let show = |(at, c): (usize, char)| match hidden.get(at) {
        Some(true) => "*".repeat(c.len_utf8()),
        _ => c.into(),
    };
    line.char_indices().map(show).collect()
}

/// What comes before the host in a URL, whose scheme may have been left out.
fn user(line: &str) -> Range<usize> {
    let Some((before, _)) = line.rsplit_once('@') else { return 0..0 };
    match (before.find("://"), before.find('=')) {
        (Some(scheme), _) => scheme + 3..before.len(),
        (None, Some(equals)) if before.contains(':') => equals + 1..before.len(),
        _ => 0..0,
    }
}

/// All that follows `key =` and its like, unless that names a source.
fn value(line: &str) -> Range<usize> {
    let start = line.match_indices('=').find_map(|(at, _)| {
        let (before, after) = line.split_at(at);
        let name = before.trim_end_matches([' ', '\t', '"', '\'']);
        let name = name.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
        let value = after.trim_start_matches(['=', ' ', '\t', '[', '"', '\'']);
        let is_source = ["env:", "file:", "command:"].iter().any(|kind| value.starts_with(kind));
        ((keylike::name(name) || name == "from" || name == "value") && !is_source)
            .then(|| line.len() - value.len())
    });
    start.map_or(0..0, |start| start..line.len())
}

fn tokens(line: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    line.split_inclusive(|c: char| !is_in_token(c)).filter_map(move |piece| {
        let (word, at) = (piece.trim_end_matches(|c| !is_in_token(c)), start);
        start += piece.len();
        keylike::word(word).then(|| at..at + word.len())
    })
}

fn is_in_token(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}
