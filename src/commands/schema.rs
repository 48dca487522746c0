//! `stockade schema`: the manifest's JSON Schema, made from the parser's own table of keys.

use serde_json::{Map, Value, json};
use stockade_policy::{KEYS, Key, Kind, Limits, Money, PROFILES, Part};

use crate::error::Result;
use crate::output;

const TABLES: &[(&str, &str)] = &[
    ("agent", "The program, and the surroundings that it starts in."),
    ("capabilities", "What is handed in. All else is absent from the box."),
    ("limits", "When the run is stopped."),
    ("policy", "What is recorded, and what a denial does."),
    ("flow", "What is private, whose words are trusted, and where private data may go."),
    ("leak", "Files whose content is metered on its way out."),
    ("network", "How declared hosts are reached."),
];

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, as it does anyway
    #[arg(long = "json")]
    _json: bool,
}

pub fn run(_: Args) -> Result<u8> {
    output::json(&manifest())?;
    Ok(0)
}

pub fn manifest() -> Value {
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
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "stockade manifest",
        "description": "What a box may reach. Every key is optional.",
        "type": "object",
        "properties": top,
        "additionalProperties": false,
    })
}

fn properties(table: &str) -> Map<String, Value> {
    KEYS.iter().filter(|key| key.table == table).map(|key| (key.name.to_owned(), property(key))).collect()
}

fn property(key: &Key) -> Value {
    let mut schema = described(key.kind, key.description);
    let Some(fields) = schema.as_object_mut() else { return schema };
    if key.name == "extends" {
        let names: Vec<_> = PROFILES.iter().map(|profile| profile.name).collect();
        let file = json!({ "type": "string", "pattern": "[/.$]" });
        fields.insert("items".to_owned(), json!({ "anyOf": [{ "enum": names }, file] }));
    }
    let default = json!(Limits::default()).get(key.name).filter(|limit| !limit.is_null()).cloned();
    fields.extend(default.map(|limit| ("default".to_owned(), limit)));
    if key.kind == Kind::Usd {
        fields.insert("exclusiveMinimum".to_owned(), 0.into());
    }
    schema
}

fn table(parts: &[Part]) -> Value {
    let property = |part: &Part| {
        let mut schema = described(part.kind, part.description);
        if let Some(fields) = schema.as_object_mut().filter(|_| part.needed.is_some()) {
            fields.remove("default");
        }
        (part.name.to_owned(), schema)
    };
    let properties: Map<_, _> = parts.iter().map(property).collect();
    let required: Vec<_> = parts.iter().filter(|part| part.needed.is_some()).map(|part| part.name).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn described(kind: Kind, description: &str) -> Value {
    let source = json!({ "type": "string", "pattern": "^(env|file|command):." });
    let text = json!({ "type": "string" });
    let number = |most: u32| json!({ "type": "integer", "minimum": 1, "maximum": most });
    let mut schema = match kind {
        Kind::Text => text,
        Kind::Choice(words) => json!({ "type": "string", "enum": words, "default": words.first() }),
        Kind::Number => number(u32::MAX),
        Kind::Count => json!({ "type": "integer", "minimum": 0, "maximum": u32::MAX }),
        Kind::Percent => json!({ "type": "number", "minimum": 0, "maximum": 100 }),
        Kind::Capabilities => {
            let mut keys = properties("capabilities");
            keys.remove("publish");
            json!({ "type": "object", "properties": keys, "additionalProperties": false })
        }
        Kind::List => json!({ "type": "array", "items": text }),
        Kind::Ports => json!({ "type": "array", "items": number(u16::MAX.into()) }),
        Kind::Pairs => json!({ "type": "object", "additionalProperties": text }),
        Kind::Documents => json!({ "type": "object", "additionalProperties": { "type": "object" } }),
        Kind::Switch(default) => json!({ "type": "boolean", "default": default }),
        Kind::Usd => json!({ "type": "number", "minimum": 0, "maximum": Money::MAX_USD }),
        Kind::Source => source,
        Kind::Sources => json!({ "anyOf": [source, { "type": "array", "items": source }] }),
        Kind::Table(parts) => table(parts),
        Kind::Tables(parts) => json!({ "type": "array", "items": table(parts) }),
        Kind::Named(parts) => json!({ "type": "object", "additionalProperties": table(parts) }),
    };
    if let Some(schema) = schema.as_object_mut() {
        schema.insert("description".to_owned(), description.into());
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
