//! Guesses whether a value is a key, so that a user who hands one in is told.

/// How well-known tokens start.
const PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "hf_",
    "npm_",
    "pypi-",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];
/// Words in a variable's name.
const WORDS: &[&str] = &["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PAT", "CREDENTIALS"];

const MIN_NAMED: usize = 8;
const MIN_PREFIXED: usize = 16;
const MIN_RANDOM: usize = 24;

/// By a name alone.
pub fn name(name: &str) -> bool {
    name.to_ascii_uppercase().rsplit('_').next().is_some_and(|word| WORDS.contains(&word))
}

/// For a variable, by its name or its value.
pub fn variable(name: &str, value: &str) -> bool {
    let named = self::name(name);
    let is_path = value.starts_with(['/', '~']) || value.starts_with("./");
    let user = value.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    (named && value.len() >= MIN_NAMED && !is_path)
        || user.is_some_and(|(user, _)| user.contains(':') || word(user))
        || value.contains("PRIVATE KEY-----")
        || value.split_whitespace().any(word)
}

/// For one word: a well-known token, or a long run of mixed letters and digits.
pub fn word(text: &str) -> bool {
    let kinds = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
    let is_random =
        |run: &str| run.len() >= MIN_RANDOM && kinds.iter().all(|is_kind| run.chars().any(|c| is_kind(&c)));
    (text.len() >= MIN_PREFIXED && PREFIXES.iter().any(|prefix| text.starts_with(prefix)))
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_are_told_from_settings() {
        for (name, value, is_key) in [
            ("X", "sk-made-up-0123456789", true),
            ("X", "Bearer ghp_madeup0123456789", true),
            ("X", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ", true),
            ("db_password", "made-up-word", true),
            ("DATABASE_URL", "postgres://app:made-up@db.example/app", true),
            ("REMOTE", "ssh://git@git.example/app", false),
            ("COMMIT", "47f04d9c9223a119697d279647df5294b7200000", false),
            ("SSH_KEY", "/run/keys/deploy", false),
            ("TOKEN_ENDPOINT", "https://auth.example/token", false),
            ("API_KEY", "none", false),
            ("LOG", "debug", false),
        ] {
            assert_eq!(super::variable(name, value), is_key, "{name}={value}");
        }
    }
}
