//! How many bytes a message can have and still fit a JSON Schema.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{Error, Source};

/// The longest that a 64-bit number is written.
const NUMBER: u64 = 24;
/// The longest that a character is written: `\u001f`.
const CHARACTER: u64 = 6;
/// Of a schema with its references written out.
const MAX_DEPTH: usize = 100;
/// References can make a small schema stand for a huge one.
const MAX_STEPS: usize = 100_000;
const DIALECTS: [&str; 3] = ["/draft/2020-12/schema", "/draft/2019-09/schema", "/draft-07/schema"];

/// The keywords that are read here, and those that only describe or narrow. Any other might widen.
#[rustfmt::skip]
const KNOWN: &[&str] = &[
    "$ref", "type", "enum", "const", "anyOf", "oneOf", "allOf", "maxLength", "maxItems", "items", "properties",
    "additionalProperties", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
    "$id", "$defs", "definitions", "$comment", "title", "description", "default", "examples", "deprecated", "readOnly",
    "writeOnly", "format", "pattern", "minLength", "minItems", "uniqueItems", "required", "minProperties",
    "maxProperties", "multipleOf", "not", "if", "then", "else", "contains", "minContains", "maxContains",
    "propertyNames", "dependentRequired",
];

/// A channel's JSON Schema. It refers to nothing outside its own file.
#[derive(Debug, Clone, PartialEq)]
pub struct Schema {
    pub path: PathBuf,
    pub json: Arc<Value>,
    /// Of a valid message, once it is parsed and written again without white space.
    pub max_bytes: Option<u64>,
    /// Why there is no such bound.
    pub unbounded: Option<String>,
}

impl Schema {
    pub(crate) fn new(source: &Source, text: &str) -> Result<Schema, Error> {
        let name = source.path.display();
        let json: Value = serde_json::from_str(text).map_err(|cause| {
            Error::new(format!("{name} is not valid JSON: {cause}")).hint("write a JSON Schema there")
        })?;
        if !json.is_object() && !json.is_boolean() {
            return Err(Error::new(format!("{name} is not a JSON Schema"))
                .hint("write an object, such as {\"type\": \"string\", \"maxLength\": 80}"));
        }
        unfold(&json, &json, 0, &mut 0)
            .map_err(|(fault, fix)| Error::new(format!("{name} {fault}")).hint(fix))?;
        let bound = Measure { root: &json }.schema(&json, "#");
        let (max_bytes, unbounded) = (bound.clone().ok(), bound.err());
        Ok(Schema { path: source.path.clone(), json: Arc::new(json), max_bytes, unbounded })
    }
}

fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'))?)
}

/// Follows every reference. With a cycle, a short message could keep the validator busy for ever. An error is the
/// fault and its fix.
fn unfold(root: &Value, json: &Value, depth: usize, steps: &mut usize) -> Result<(), (String, &'static str)> {
    const LOCAL: &str = "copy that schema under $defs, and write \"$ref\": \"#/$defs/NAME\"";
    *steps += 1;
    if depth > MAX_DEPTH || *steps > MAX_STEPS {
        return Err((
            "refers to itself, or is too deep or too large".into(),
            "write out the levels that a message needs",
        ));
    }
    let mut inner = |json| unfold(root, json, depth + 1, steps);
    match json {
        Value::Array(items) => items.iter().try_for_each(inner),
        Value::Object(keys) => {
            keys.iter().try_for_each(|(key, value)| match (key.as_str(), value.as_str()) {
                ("$ref", Some(to)) if !to.starts_with('#') => {
                    Err((format!("refers to `{to}`, outside its own file"), LOCAL))
                }
                ("$ref", Some(to)) => inner(
                    target(root, to)
                        .ok_or_else(|| (format!("refers to `{to}`, which is no path in it"), LOCAL))?,
                ),
                ("$dynamicRef" | "$recursiveRef", Some(_)) => Err((format!("has `{key}`"), LOCAL)),
                ("$id" | "id", Some(_)) if depth > 0 && !is_data_key(root, key) => {
                    Err((format!("has an inner `{key}`, which changes what references mean"), "remove it"))
                }
                _ => inner(value),
            })
        }
        _ => Ok(()),
    }
}

/// Only draft 4 gives `id` a meaning.
fn is_data_key(root: &Value, key: &str) -> bool {
    key == "id" && !root.get("$schema").and_then(Value::as_str).is_some_and(|url| url.contains("draft-04"))
}

/// A number of bytes, or why there is none.
type Bound = Result<u64, String>;

/// Of a schema that [`unfold`] has passed.
struct Measure<'a> {
    root: &'a Value,
}

impl Measure<'_> {
    /// A message must satisfy every keyword, so the tightest one holds.
    fn schema(&self, schema: &Value, at: &str) -> Bound {
        let keys = match schema {
            Value::Bool(false) => return Ok(0),
            Value::Object(keys) => keys,
            _ => return Err(format!("{at} allows any value")),
        };
        let is_known = |(key, value): &(&String, &Value)| match (key.as_str(), value.as_str()) {
            ("$schema", Some(url)) => DIALECTS.iter().any(|it| url.trim_end_matches('#').ends_with(it)),
            (key, _) => KNOWN.contains(&key),
        };
        if let Some((key, _)) = keys.iter().find(|pair| !is_known(pair)) {
            return Err(format!("{at} has `{key}`, which the check does not understand"));
        }
        // Older drafts ignore what stands beside a reference.
        if let Some(reference) = keys.get("$ref") {
            let to = reference.as_str().unwrap_or_default();
            let target = target(self.root, to).ok_or_else(|| format!("{at} has a `$ref` that is no text"))?;
            return self.schema(target, to);
        }
        let mut bounds = Vec::new();
        bounds.extend(keys.get("const").map(|value| Ok(size(value))));
        let listed = |key| keys.get(key).and_then(Value::as_array);
        bounds.extend(listed("enum").map(|values| Ok(values.iter().map(size).max().unwrap_or(0))));
        for key in ["anyOf", "oneOf", "allOf"] {
            let Some(parts) = listed(key).filter(|parts| !parts.is_empty()) else { continue };
            let each = parts.iter().enumerate();
            let each = each.map(|(place, part)| self.schema(part, &format!("{at}/{key}/{place}")));
            match key {
                "allOf" => bounds.extend(each),
                _ => bounds.push(largest(each)),
            }
        }
        if let Some(types) = keys.get("type") {
            let types = types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice);
            bounds.push(largest(types.iter().map(|name| self.typed(name.as_str(), keys, at))));
        }
        let tightest = bounds.iter().flatten().min().copied().map(Ok);
        tightest.or(bounds.pop()).unwrap_or_else(|| Err(format!("{at} needs `type`, `enum` or `const`")))
    }

    fn typed(&self, name: Option<&str>, keys: &Map<String, Value>, at: &str) -> Bound {
        let needs = |what: &str| format!("{at} needs {what}");
        let count = |key| keys.get(key).and_then(Value::as_u64).ok_or_else(|| needs(&format!("`{key}`")));
        let limit = |names: [&str; 2]| names.iter().find_map(|key| keys.get(*key)?.as_f64());
        Ok(match name {
            Some("null") => 4,
            Some("boolean") => 5,
            Some("string") => count("maxLength")?.saturating_mul(CHARACTER).saturating_add(2),
            Some(name @ ("integer" | "number")) => {
                let ends = limit(["minimum", "exclusiveMinimum"]).zip(limit(["maximum", "exclusiveMaximum"]));
                let (low, high) = ends.ok_or_else(|| needs("`minimum` and `maximum`"))?;
                if name == "integer" { whole(low.abs().max(high.abs()).ceil()) } else { NUMBER }
            }
            Some("array") => {
                let items = keys.get("items").ok_or_else(|| needs("`items`"))?;
                let each = self.schema(items, &format!("{at}/items"))?;
                count("maxItems")?.saturating_mul(each.saturating_add(1)).saturating_add(2)
            }
            Some("object") => {
                if keys.get("additionalProperties") != Some(&Value::Bool(false)) {
                    return Err(needs("`\"additionalProperties\": false`"));
                }
                let mut sum = 2u64;
                for (key, part) in keys.get("properties").and_then(Value::as_object).into_iter().flatten() {
                    let value = self.schema(part, &format!("{at}/properties/{key}"))?;
                    sum = sum.saturating_add(value).saturating_add(size(&key.as_str().into()) + 2);
                }
                sum
            }
            _ => return Err(format!("{at} has a `type` that JSON does not have")),
        })
    }
}

fn largest(mut bounds: impl Iterator<Item = Bound>) -> Bound {
    bounds.try_fold(0, |most, bound| Ok(most.max(bound?)))
}

/// A whole number may come with a sign, and as `1.0`.
fn whole(magnitude: f64) -> u64 {
    if magnitude < 1e15 { (magnitude as u64).to_string().len() as u64 + 3 } else { NUMBER }
}

/// Of any value that equals this one.
fn size(value: &Value) -> u64 {
    match value {
        Value::Number(number) => {
            number.as_f64().filter(|it| it.fract() == 0.0).map_or(NUMBER, |it| whole(it.abs()))
        }
        Value::Array(items) => 2 + items.iter().map(|item| size(item) + 1).sum::<u64>(),
        Value::Object(keys) => {
            2 + keys.iter().map(|(key, value)| size(&key.as_str().into()) + size(value) + 2).sum::<u64>()
        }
        other => other.to_string().len() as u64,
    }
}
