//! Reads `[agent.settings]`: values to merge into the JSON and TOML files of the box's home.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::field::Field;
use super::values;
use crate::{Error, Policy, Template};

pub(super) fn set(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    let hint = "write [agent.settings.\"~/.tool/config.json\"], with the file's keys below";
    for file in field.entries(hint)? {
        let path = file.read_name(path)?;
        file.entries(hint)?;
        merge(policy.agent.settings.entry(path).or_default(), value(&file)?);
    }
    Ok(())
}

fn path(text: &str) -> Result<PathBuf, Error> {
    let path = values::home_file(text)?;
    if path.extension().is_some_and(|ending| ending == "json" || ending == "toml") {
        return Ok(path);
    }
    Err(Error::new(format!("`{text}` ends in neither .json nor .toml"))
        .hint("write other files with `files`"))
}

/// The parser bounds the depth. Variables are checked here, and filled in when the box is made.
fn value(field: &Field) -> Result<Value, Error> {
    let checked = |text: &str| Template::parse(text).map(|_| text.to_owned());
    if let Some(plain) = field.number_or_switch() {
        Ok(plain)
    } else if field.is_table() {
        let pair = |pair: &Field| Ok((pair.read_name(checked)?, value(pair)?));
        field.pairs()?.iter().map(pair).collect::<Result<Map<_, _>, _>>().map(Value::Object)
    } else if field.is_list() || field.is_tables() {
        field.tables()?.iter().map(value).collect()
    } else {
        field.read(checked).map(Value::String)
    }
}

/// Tables merge key by key. Any other value replaces the old one.
fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter().for_each(|(key, value)| merge(old.entry(key).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}
