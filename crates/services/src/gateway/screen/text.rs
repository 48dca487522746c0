//! Finds personal data in every string of a request, known field or not.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::Value;
use stockade_gate::personal::{self, Finding, Full, Masks};

use super::lock;
use super::shape::{Object, Place, is_opaque, rename, sealed, word};

/// Longer arguments are read as plain text: parsed, they could take many times their size.
const MAX_PARSED: usize = 1 << 20;
/// A longer name is no label, and a longer value needs none.
const MAX_LABELLED: usize = 64;

/// Counts what is in `request` by kind, and masks it if there are `masks` to do that with.
pub fn screen(request: &mut Value, masks: Option<&Mutex<Masks>>) -> Result<BTreeMap<String, u64>, Full> {
    let mut walk = Walk { masks, counts: BTreeMap::new(), total: 0 };
    walk.value("", request, Place::Request)?;
    Ok(walk.counts.into_iter().map(|(kind, count)| (kind.name().into(), count)).collect())
}

/// Masks all that is in `data`, which has no protocol's fields.
pub fn scrub(data: &mut Value, masks: &Mutex<Masks>) -> Result<(), Full> {
    Walk { masks: Some(masks), counts: BTreeMap::new(), total: 0 }.value("", data, Place::Data)
}

struct Walk<'a> {
    masks: Option<&'a Mutex<Masks>>,
    counts: BTreeMap<personal::Kind, u64>,
    total: usize,
}

impl Walk<'_> {
    /// `label` is the name of the field that holds it. The parser bounds the depth.
    fn value(&mut self, label: &str, value: &mut Value, place: Place) -> Result<(), Full> {
        let masked = match value {
            Value::Array(items) => {
                return items.iter_mut().try_for_each(|item| self.value(label, item, place));
            }
            Value::Object(object) => return self.object(object, place),
            Value::String(text) if place == Place::Data => self.labelled(label, text)?,
            Value::String(text) => self.text(text)?,
            // A card number need not be in quotes. Elsewhere, a number is a setting such as `seed`.
            Value::Number(number) if place == Place::Data => self.labelled(label, &number.to_string())?,
            _ => None,
        };
        if let Some(masked) = masked {
            *value = masked.into();
        }
        Ok(())
    }

    fn object(&mut self, object: &mut Object, place: Place) -> Result<(), Full> {
        let is_protocol = place != Place::Data;
        let kind = if is_protocol { word(object, "type").to_owned() } else { String::new() };
        let (place, sealed) = (place.of(&kind), sealed(object, &kind));
        let mut renamed = BTreeMap::new();
        for (name, field) in object.iter_mut() {
            if let Some(masked) = self.text(name)? {
                renamed.insert(name.clone(), masked);
            }
            match field {
                Value::String(_) if sealed.contains(&name.as_str()) => {}
                Value::String(text) if is_protocol && is_opaque(&kind, name, text) && !is_one_value(text) => {
                }
                Value::String(text) if is_protocol && name == "arguments" => self.arguments(text)?,
                _ => self.value(name, field, place.field(name))?,
            }
        }
        rename(object, renamed);
        Ok(())
    }

    /// JSON in a string. Its values are masked as the tool gets them, with the escapes undone.
    fn arguments(&mut self, text: &mut String) -> Result<(), Full> {
        if !text.contains('\\') && self.find(text).is_empty() {
            return Ok(());
        }
        if text.len() <= MAX_PARSED
            && let Ok(mut parsed) = serde_json::from_str(text)
        {
            let before = self.total;
            self.value("", &mut parsed, Place::Data)?;
            if self.total > before {
                *text = parsed.to_string();
                return Ok(());
            }
        }
        // It is too long or cut short, or the parser dropped a field that came twice.
        if let Some(masked) = self.text(text)? {
            *text = masked;
        }
        Ok(())
    }

    fn find(&self, text: &str) -> Vec<Finding> {
        self.masks.map_or_else(|| personal::find(text), |masks| lock(masks).find(text))
    }

    /// The text with masks in it, if it needs any.
    fn text(&mut self, text: &str) -> Result<Option<String>, Full> {
        self.hide(text, self.find(text))
    }

    /// As `text`, for a value that its field's name may give away, as in `{"ssn": "123456789"}`.
    fn labelled(&mut self, label: &str, text: &str) -> Result<Option<String>, Full> {
        if label.len().max(text.len()) > MAX_LABELLED || !text.bytes().any(|byte| byte.is_ascii_digit()) {
            return self.text(text);
        }
        let shift = label.len() + 2;
        let shifted =
            |Finding { kind, at }| Some(Finding { kind, at: at.start.checked_sub(shift)?..at.end - shift });
        let found = self.find(&format!("{label}=\"{text}")).into_iter().filter_map(shifted).collect();
        self.hide(text, found)
    }

    fn hide(&mut self, text: &str, found: Vec<Finding>) -> Result<Option<String>, Full> {
        self.total += found.len();
        for finding in &found {
            *self.counts.entry(finding.kind).or_default() += 1;
        }
        self.masks.filter(|_| !found.is_empty()).map(|masks| lock(masks).hide(text, &found)).transpose()
    }
}

/// A finding that fills a whole id is no chance.
fn is_one_value(text: &str) -> bool {
    /// No blob is so short, and no id is longer.
    const MAX_ID: usize = 256;
    text.len() <= MAX_ID && personal::find(text).first().is_some_and(|finding| finding.at == (0..text.len()))
}
