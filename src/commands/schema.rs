//! `stockade schema`: the manifest's JSON Schema, made from the parser's own table of keys.

use serde_json::{Map, Value, json};
use stockade_policy::{KEYS, Key, Kind, Limits, PROFILES};

use crate::error::Result;
use crate::output;

const TABLES: &[(&str, &str)] = &[
    ("agent", "The program, and the surroundings that it starts in."),
    ("capabilities", "What is handed in. All else is absent from the box."),
    ("limits", "When the run is stopped."),
    ("policy", "What is recorded, and what a denial does."),
    ("network", "How declared hosts are reached."),
];

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, as it does anyway
    #[arg(long = "json")]
    _json: bool,
}

pub fn run(_: Args) -> Result<u8> {
    let mut top = properties("");
    for (table, description) in TABLES {
        let schema = json!({
            "description": description,
            "type": "object",
            "properties": properties(table),
            "additionalProperties": false,
        });
        top.insert((*table).to_owned(), schema);
    }
    // Draft 7 is the newest that TOML editors read.
    output::json(&json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "stockade manifest",
        "description": "What a box may reach. Every key is optional.",
        "type": "object",
        "properties": top,
        "additionalProperties": false,
    }))?;
    Ok(0)
}

fn properties(table: &str) -> Map<String, Value> {
    KEYS.iter().filter(|key| key.table == table).map(|key| (key.name.to_owned(), property(key))).collect()
}

fn property(key: &Key) -> Value {
    let text = json!({ "type": "string" });
    let number = |most: u32| json!({ "type": "integer", "minimum": 1, "maximum": most });
    let mut schema = match key.kind {
        Kind::Text => text,
        Kind::Choice(words) => json!({ "type": "string", "enum": words, "default": words.first() }),
        Kind::Number => number(u32::MAX),
        Kind::List if key.name == "extends" => {
            let names: Vec<_> = PROFILES.iter().map(|profile| profile.name).collect();
            let file = json!({ "type": "string", "pattern": "[/.$]" });
            json!({ "type": "array", "items": { "anyOf": [{ "enum": names }, file] } })
        }
        Kind::List => json!({ "type": "array", "items": text }),
        Kind::Ports => json!({ "type": "array", "items": number(u16::MAX.into()) }),
        Kind::Pairs => json!({ "type": "object", "additionalProperties": text }),
    };
    if let Some(schema) = schema.as_object_mut() {
        let default = json!(Limits::default()).get(key.name).filter(|limit| !limit.is_null()).cloned();
        schema.extend(default.map(|limit| ("default".to_owned(), limit)));
        schema.insert("description".to_owned(), key.description.into());
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_table_is_left_out() {
        for key in KEYS.iter().filter(|key| !key.table.is_empty()) {
            assert!(TABLES.iter().any(|(table, _)| *table == key.table), "[{}]", key.table);
        }
    }
}
