//! Turns what an agent sent into what may be delivered: masked, in one spelling, and valid.

use std::sync::Mutex;

use boon::{Compiler, ErrorKind, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::Value;
use stockade_gate::personal::Masks;
use stockade_policy::fleet::{Channel, Filter, Schema};
use stockade_services::mail::scrub;
use stockade_services::mail::wire::Refusal;

use crate::error::{Error, Result};

const MAX_DEPTH: usize = 32;
/// Of the ways in which a message misses its schema.
const MAX_FAULTS: usize = 4;
/// A schema's name while it is compiled. Nothing lies there, nor at any other address.
const SCHEMA_URL: &str = "stockade:///schema.json";

/// The filters of one channel, less `ask`, which comes after them.
pub struct Filters {
    masks: Option<Mutex<Masks>>,
    schemas: Vec<Compiled>,
    /// The channel's bound, or a schema's if that is lower.
    max_bytes: u64,
}

struct Compiled {
    name: String,
    all: Schemas,
    root: SchemaIndex,
}

impl Filters {
    pub fn new(channel: &Channel) -> Result<Filters> {
        Ok(Filters {
            masks: channel.filters.contains(&Filter::Scrub).then(Mutex::default),
            schemas: schemas(channel).map(Compiled::new).collect::<Result<_>>()?,
            max_bytes: channel.max_bytes(),
        })
    }

    pub fn pass(&self, text: &str) -> std::result::Result<String, Refusal> {
        let parse = |text: &str| serde_json::from_str(text).ok().and_then(|value| plain(value, MAX_DEPTH));
        let value = parse(text).ok_or_else(|| refusal(format!("it is nested more than {MAX_DEPTH} deep")))?;
        // Models often put JSON in quotes.
        let unquoted = value.as_str().filter(|_| !self.schemas.is_empty()).and_then(parse);
        self.finish(value).or_else(|refusal| unquoted.map_or(Err(refusal), |value| self.finish(value)))
    }

    /// Masks come first, so that a schema holds for what is delivered.
    fn finish(&self, mut value: Value) -> std::result::Result<String, Refusal> {
        if let Some(masks) = &self.masks {
            scrub(&mut value, masks)
                .map_err(|_| refusal("the channel has masked all the values that it can"))?;
        }
        self.schemas.iter().try_for_each(|schema| schema.check(&value))?;
        let (text, most) = (value.to_string(), self.max_bytes);
        match text.len() as u64 <= most {
            true => Ok(text),
            false => Err(refusal(format!("once filtered, it is over the channel's {most} bytes"))),
        }
    }
}

pub fn schemas(channel: &Channel) -> impl Iterator<Item = &Schema> {
    channel.filters.iter().filter_map(|filter| match filter {
        Filter::Schema(schema) => Some(schema),
        Filter::Scrub | Filter::Ask => None,
    })
}

impl Compiled {
    fn new(schema: &Schema) -> Result<Compiled> {
        let (mut compiler, mut all) = (Compiler::new(), Schemas::new());
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let root = compiler.add_resource(SCHEMA_URL, Value::clone(&schema.json));
        let root = root
            .map_err(Box::new)
            .and_then(|()| Ok(compiler.compile(SCHEMA_URL, &mut all)?))
            .map_err(|cause| {
                let cause = format!("{cause:#}").replace(SCHEMA_URL, "");
                Error::new(format!("{} is no JSON Schema that can be used: {cause}", schema.path.display()))
                    .hint("mend it; each `$ref` must lead to a place in the same file")
            })?;
        Ok(Compiled { name: schema.path.file_name().unwrap_or_default().display().to_string(), all, root })
    }

    fn check(&self, value: &Value) -> std::result::Result<(), Refusal> {
        self.all.validate(value, self.root).map_err(|error| {
            let mut places = Vec::new();
            faults(&error, &mut places);
            refusal(format!("it does not fit the schema {} at {}", self.name, places.join(", ")))
        })
    }
}

/// Places in the schema. The validator's own words would quote the message.
fn faults(error: &ValidationError, places: &mut Vec<String>) {
    if error.causes.is_empty() && places.len() < MAX_FAULTS {
        let (_, place) = error.schema_url.split_once('#').unwrap_or_default();
        let keyword = match error.kind {
            // The validator misspells this one.
            ErrorKind::AdditionalProperties { .. } => Some("additionalProperties"),
            ref kind => kind.keyword_path().map(|path| path.keyword),
        };
        let keyword = keyword.map(|keyword| format!("/{keyword}"));
        places.push(format!("#{place}{}", keyword.unwrap_or_default()));
    }
    error.causes.iter().for_each(|cause| faults(cause, places));
}

/// The one spelling of a value, so that neither the order of keys nor the form of a number says anything.
fn plain(value: Value, depth: usize) -> Option<Value> {
    Some(match value {
        Value::Number(number) => {
            match number.as_f64().filter(|float| number.is_f64() && float.fract() == 0.0) {
                Some(whole) if (0.0..u64::MAX as f64).contains(&whole) => (whole as u64).into(),
                Some(whole) if (i64::MIN as f64..0.0).contains(&whole) => (whole as i64).into(),
                _ => number.into(),
            }
        }
        Value::Array(items) => {
            let depth = depth.checked_sub(1)?;
            items.into_iter().map(|item| plain(item, depth)).collect::<Option<_>>()?
        }
        Value::Object(mut object) => {
            let depth = depth.checked_sub(1)?;
            object.sort_keys();
            object.into_iter().map(|(key, item)| Some((key, plain(item, depth)?))).collect::<Option<_>>()?
        }
        other => other,
    })
}

pub fn refusal(reason: impl Into<String>) -> Refusal {
    Refusal { reason: reason.into(), fix: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_value_is_delivered_as_the_same_bytes() {
        let filters = Filters { masks: None, schemas: Vec::new(), max_bytes: 1000 };
        let fields: [&[&str]; 4] = [
            &[r#""a":0"#, r#""a":-0.0"#, r#""a":0e9"#, r#""a":"hidden","a":0"#, r#""a":1e-999"#],
            &[r#""b":-20"#, r#""b":-2E1"#, r#""b":-20.00000000000000000000000031337"#],
            &[r#""c":"é""#, r#""\u0063":"\u00e9""#, r#""c":"\u00E9""#],
            &[r#""d":[0.5,{"x":1,"y":2}]"#, r#""d":[5e-1,{"y":2.0,"x":1}]"#],
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let mut chosen = fields.map(|spellings| *random.choice(spellings).unwrap());
            random.shuffle(&mut chosen);
            let text = format!("{{{}}}", chosen.join(random.choice([",", " ,\t", ",\n  "]).unwrap()));
            assert_eq!(filters.pass(&text).unwrap(), r#"{"a":0,"b":-20,"c":"é","d":[0.5,{"x":1,"y":2}]}"#);
        }
        let nested = |depth| filters.pass(&("[".repeat(depth) + &"]".repeat(depth))).is_ok();
        assert_eq!([MAX_DEPTH, MAX_DEPTH + 1, 400].map(nested), [true, false, false]);
    }
}
