//! What to say about a key or a value that the parser does not take.

use super::keys::{KEYS, Key};
use crate::Error;

/// The tables that only a fleet file has.
const FLEETS: &[&str] = &["agents", "channels", "never"];

/// Words that mean a key without looking like it. Most are the names of its flag.
const OTHER_WORDS: &[(&str, &[&str])] = &[
    ("fs_read", &["read"]),
    ("fs_write", &["write"]),
    ("fs_hide", &["hide"]),
    ("network", &["host", "hosts"]),
    ("publish", &["ports"]),
    ("max_wall_sec", &["timeout"]),
    ("max_memory_mb", &["memory"]),
    ("max_cost_usd", &["budget", "max_cost", "max_budget_usd"]),
    ("max_steps", &["max_turns"]),
    ("ca_files", &["ca", "ca_bundle", "cafile"]),
    ("proxy", &["http_proxy", "https_proxy"]),
    ("api", &["provider", "type"]),
    ("url", &["base_url", "api_base", "endpoint"]),
    ("key", &["api_key", "token"]),
    ("allow", &["model", "models"]),
    ("from", &["source", "value", "env"]),
    ("repo", &["repository", "url"]),
    ("ask_timeout_sec", &["ask_timeout"]),
    ("tools", &["mcp", "mcp_servers", "mcpservers"]),
    ("command", &["args", "cmd"]),
    ("timeout_sec", &["timeout"]),
    ("push", &["branches", "refs"]),
];

/// A name is cut to this many characters before it is compared or shown.
const MAX_NAME: usize = 64;

pub(super) fn key(table: &str, name: &str) -> Error {
    let name: String = name.chars().take(MAX_NAME).collect();
    if table.is_empty() && FLEETS.contains(&name.as_str()) {
        return Error::new(format!("`{name}` belongs in a fleet file, not in a manifest"))
            .hint("a manifest has [agent]; for a fleet, use `stockade fleet check` or `stockade fleet run`");
    }
    let loose = loosely(&name);
    let meant = meant(&loose, |word| KEYS.iter().any(|key| key.name == word));
    // Of two keys that are as near, the one in this table is the likelier.
    let distance = |key: &&Key| (strsim::damerau_levenshtein(meant, key.name), key.table != table);
    let near = |word: &str| strsim::damerau_levenshtein(meant, word) <= meant.len().div_ceil(3);
    let near_table = KEYS.iter().map(|key| key.table).find(|other| table.is_empty() && near(other));
    let hint = match (KEYS.iter().min_by_key(distance).filter(|key| near(key.name)), near_table) {
        (_, Some(other)) => format!("did you mean [{other}]?"),
        (Some(key), _) if key.title() != key.name => format!("did you mean {}?", key.title()),
        (Some(key), _) if key.table == table => format!("did you mean `{}`?", key.name),
        (Some(key), _) if key.table.is_empty() => {
            format!("`{}` belongs at the top, before the first table", key.name)
        }
        (Some(key), _) => format!("`{}` belongs under [{}]", key.name, key.table),
        (None, _) if table.is_empty() => {
            let mut tables: Vec<_> =
                KEYS.iter().map(|key| key.table).filter(|table| !table.is_empty()).collect();
            tables.dedup();
            let top = KEYS.iter().filter(|key| key.title() != key.name).map(Key::title);
            let top = top.collect::<Vec<_>>().join(", ");
            format!("a manifest has `extends` and the tables [{}], {top}", tables.join("], ["))
        }
        (None, _) => {
            let mut here: Vec<_> = KEYS.iter().filter(|key| key.table == table).collect();
            here.sort_by_key(distance);
            let names: Vec<_> = here.iter().map(|key| key.name).collect();
            format!("the keys of [{table}], nearest first, are `{}`", names.join("`, `"))
        }
    };
    Error::new(format!("unknown key `{name}`{}", within(table))).hint(hint)
}

/// For a key in a table that has the keys `names`.
pub(super) fn part(title: &str, name: &str, names: &[&str]) -> Error {
    let name: String = name.chars().take(MAX_NAME).collect();
    let loose = loosely(&name);
    let meant = meant(&loose, |word| names.contains(&word));
    let distance = |name: &&&str| strsim::damerau_levenshtein(meant, name);
    let nearest = names.iter().min_by_key(distance).filter(|name| distance(name) <= meant.len().div_ceil(3));
    let hint = match (nearest, KEYS.iter().find(|key| key.name == meant)) {
        (Some(near), _) => format!("did you mean `{near}`?"),
        (_, Some(key)) if names.contains(&key.table) => format!("`{meant}` belongs under `{}`", key.table),
        (_, Some(key)) if key.table.is_empty() => {
            format!("`{meant}` belongs at the top, before the first table")
        }
        (_, Some(key)) => format!("`{meant}` belongs under [{}]", key.table),
        (None, None) => format!("its keys are `{}`", names.join("`, `")),
    };
    Error::new(format!("unknown key `{name}` in {title}")).hint(hint)
}

fn loosely(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' '], "_")
}

/// The key that `word` stands for, of those that `exists` knows. Else the word itself.
fn meant(word: &str, exists: impl Fn(&str) -> bool) -> &str {
    let stands_for = |(key, words): &&(&str, &[&str])| words.contains(&word) && exists(key);
    OTHER_WORDS.iter().find(stands_for).map_or(word, |(key, _)| key)
}

fn within(table: &str) -> String {
    if table.is_empty() { String::new() } else { format!(" in [{table}]") }
}

pub(super) fn choice(key: &str, word: &str, words: &[&str]) -> Error {
    Error::new(format!("{key} = \"{word}\" is not a known value")).hint(choices(words))
}

pub(super) fn choices(words: &[&str]) -> String {
    format!("use \"{}\"", words.join("\" or \""))
}
