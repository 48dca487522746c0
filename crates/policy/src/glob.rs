//! Glob matching. The boxed program writes the text, so the time is at most pattern length times text length.

/// Matches one name: `*` is any run of characters, and `?` is one character.
pub(crate) fn name_matches(pattern: &str, text: &str) -> bool {
    wildcard(pattern.chars(), text.chars(), |p| *p == '*', |p, c| *p == '?' || p == c)
}

/// Whether `pattern` surely matches every name that the glob `inner` does.
pub(crate) fn name_covers(pattern: &str, inner: &str) -> bool {
    wildcard(pattern.chars(), inner.chars(), |p| *p == '*', |p, c| p == c || *p == '?' && *c != '*')
}

/// Whether two globs may match the same name. It errs towards yes.
pub(crate) fn names_meet(one: &str, other: &str) -> bool {
    fn agree(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> bool {
        one.zip(other)
            .take_while(|(a, b)| *a != '*' && *b != '*')
            .all(|(a, b)| a == b || a == '?' || b == '?')
    }
    match (one.contains(['*', '?']), other.contains(['*', '?'])) {
        (_, false) => name_matches(one, other),
        (false, _) => name_matches(other, one),
        _ => agree(one.chars(), other.chars()) && agree(one.chars().rev(), other.chars().rev()),
    }
}

/// Matches a path name by name. A `**` between slashes is any number of names, or none.
pub(crate) fn path_matches(pattern: &str, text: &str) -> bool {
    let names = |path| str::split(path, '/').filter(|name: &&str| !name.is_empty());
    wildcard(names(pattern), names(text), |p| *p == "**", |p, name| name_matches(p, name))
}

/// Only the last star is ever given more text: whatever an earlier one could take, it can take too.
fn wildcard<I: Iterator + Clone>(
    mut pattern: I,
    mut text: I,
    is_star: impl Fn(&I::Item) -> bool,
    fits: impl Fn(&I::Item, &I::Item) -> bool,
) -> bool {
    let mut last_star = None;
    loop {
        let wanted = pattern.next();
        if wanted.as_ref().is_some_and(&is_star) {
            last_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if fits(&wanted, &found) => {}
            _ => {
                let Some((after_star, rest)) = &mut last_star else { return false };
                if rest.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_star.clone(), rest.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([], _) => text.is_empty(),
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|taken| by_definition(rest, &text[taken..])),
            ([p, rest @ ..], [c, more @ ..]) => (*p == b'?' || p == c) && by_definition(rest, more),
            _ => false,
        }
    }

    #[test]
    fn names_match_as_the_definition_says() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut word = |letters: &str| -> String {
                (0..rng.usize(..7)).map(|_| char::from(*rng.choice(letters.as_bytes()).unwrap())).collect()
            };
            let (pattern, text) = (word("ab*?"), word("ab"));
            let expected = by_definition(pattern.as_bytes(), text.as_bytes());
            assert_eq!(name_matches(&pattern, &text), expected, "{pattern} against {text}");
        }
    }

    #[test]
    fn only_a_double_star_crosses_folders() {
        assert!(path_matches("/a/*/c", "/a/b/c") && !path_matches("/a/*/c", "/a/b/b/c"));
        assert!(path_matches("/a/**/c", "/a/c") && path_matches("/a/**/c", "/a/b/b/c"));
        assert!(path_matches("/a/**", "/a") && !path_matches("/a/**", "/ab"));
    }

    /// A matcher that backtracks to every star would not finish these.
    #[test]
    fn many_stars_stay_cheap() {
        assert!(!name_matches(&("*a".repeat(100) + "b"), &"a".repeat(4000)));
        assert!(!path_matches(&("**/a/".repeat(100) + "b"), &"a/".repeat(2000)));
    }
}
