//! `[agent] settings`: merges the manifest's keys into the JSON and TOML files that an agent keeps in its home.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use stockade_policy::{Template, View};
use stockade_sandbox::HomeFile;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::environment::Environment;
use crate::error::{Error, Result};

/// What to write for `path`, below the home. A file that holds the settings already is left alone, since
/// another run may be using it. One that cannot be parsed is kept beside the new one.
pub fn files(view: &View, path: &Path, settings: &Value, variables: &Environment) -> Result<Vec<HomeFile>> {
    let Value::Object(settings) = expand(settings, variables)? else { return Ok(Vec::new()) };
    let merge = if path.extension().is_some_and(|kind| kind == "toml") { into_toml } else { into_json };
    let file = |at: PathBuf, content| HomeFile { at, content, replace: true };
    let at = view.own_home().join(path);
    let old = stockade_host::kept_file(view, path)?.unwrap_or_default();
    Ok(match str::from_utf8(&old).ok().and_then(|old| merge(old, &settings)) {
        Some(new) if new.as_bytes() == old => Vec::new(),
        Some(new) => vec![file(at, new.into())],
        None => {
            let new = merge("", &settings).unwrap_or_default();
            vec![file(at.with_added_extension("broken"), old), file(at, new.into())]
        }
    })
}

/// Fills in the variables of every key and string. They stay data, whatever they hold.
fn expand(value: &Value, variables: &Environment) -> Result<Value> {
    let text = |written: &str| {
        Template::parse(written)?.expand(variables)?.into_string().map_err(|_| {
            Error::new(format!("`{written}` in [agent] settings does not come out as valid UTF-8"))
                .hint("JSON and TOML hold only UTF-8; rename the folder, or change the variable")
        })
    };
    Ok(match value {
        Value::String(written) => text(written)?.into(),
        Value::Array(list) => list.iter().map(|entry| expand(entry, variables)).collect::<Result<_>>()?,
        Value::Object(table) => {
            let pairs = table.iter().map(|(key, value)| Ok((text(key)?, expand(value, variables)?)));
            Value::Object(pairs.collect::<Result<_>>()?)
        }
        other => other.clone(),
    })
}

fn into_json(old: &str, settings: &Map<String, Value>) -> Option<String> {
    let before = if old.trim().is_empty() { Map::new() } else { serde_json::from_str(old).ok()? };
    let mut after = before.clone();
    merge_json(&mut after, settings);
    if after == before && !before.is_empty() {
        return Some(old.to_owned());
    }
    Some(format!("{:#}\n", Value::Object(after)))
}

fn merge_json(table: &mut Map<String, Value>, settings: &Map<String, Value>) {
    for (key, wanted) in settings {
        match (table.entry(key).or_insert(Value::Null), wanted) {
            (Value::Object(inner), Value::Object(wanted)) => merge_json(inner, wanted),
            (slot, _) => *slot = wanted.clone(),
        }
    }
}

/// Comments and layout are kept.
fn into_toml(old: &str, settings: &Map<String, Value>) -> Option<String> {
    let mut document: DocumentMut = old.parse().ok()?;
    merge_toml(document.as_table_mut(), settings);
    Some(document.to_string())
}

fn merge_toml(table: &mut dyn TableLike, settings: &Map<String, Value>) {
    for (key, wanted) in settings {
        let Value::Object(wanted) = wanted else {
            let mut wanted = toml_value(wanted);
            match table.get_mut(key).and_then(Item::as_value_mut) {
                Some(old) => {
                    *wanted.decor_mut() = old.decor().clone();
                    *old = wanted;
                }
                None => drop(table.insert(key, wanted.into())),
            }
            continue;
        };
        if !table.get(key).is_some_and(Item::is_table_like) {
            let mut new = Table::new();
            new.set_implicit(true);
            table.insert(key, new.into());
        }
        if let Some(inner) = table.get_mut(key).and_then(Item::as_table_like_mut) {
            merge_toml(inner, wanted);
        }
    }
}

fn toml_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.into(),
        Value::Array(list) => list.iter().map(toml_value).collect(),
        Value::Object(table) => table.iter().map(|(key, value)| (key, toml_value(value))).collect(),
        // A manifest has no null.
        Value::Null => "".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Few keys, so that two tables clash often.
    fn table(rng: &mut fastrand::Rng, depth: u8) -> Map<String, Value> {
        const WORDS: [&str; 4] = ["a", "b.c", "\"'''\n", ""];
        let pair = |rng: &mut fastrand::Rng| {
            let value = match rng.u8(..5) {
                0 => rng.i64(..).into(),
                1 => rng.choice(WORDS).into(),
                _ if depth == 0 => rng.bool().into(),
                2 => vec![table(rng, depth - 1)].into(),
                _ => table(rng, depth - 1).into(),
            };
            (rng.choice(WORDS).unwrap().to_owned(), value)
        };
        (0..rng.u8(1..4)).map(|_| pair(rng)).collect()
    }

    fn as_json(item: Item) -> Value {
        if let Some(table) = item.as_table_like() {
            return table.iter().map(|(key, item)| (key, as_json(item.clone()))).collect();
        }
        let list = || item.as_array().map(|list| list.iter().map(|entry| as_json(entry.into())).collect());
        let scalar = item.as_str().map(Value::from).or(item.as_integer().map(Value::from));
        scalar.or(item.as_bool().map(Value::from)).or_else(list).unwrap()
    }

    #[test]
    fn both_formats_merge_alike_and_a_second_merge_changes_nothing() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..1000 {
            let (old, settings) = (table(&mut rng, 3), table(&mut rng, 3));
            let inline =
                old.iter().map(|(key, value)| (key, toml_value(value))).collect::<Table>().to_string();
            let json = into_json(&into_json("", &old).unwrap(), &settings).unwrap();
            assert_eq!(into_json(&json, &settings).unwrap(), json);
            for old in [inline, into_toml("", &old).unwrap()] {
                let toml = into_toml(&old, &settings).unwrap();
                assert_eq!(into_toml(&toml, &settings).unwrap(), toml);
                let read = as_json(toml.parse::<DocumentMut>().unwrap().into_item());
                assert_eq!(read, json.parse::<Value>().unwrap(), "{toml}");
            }
        }
    }
}
