//! Parses JSON within bounds. A request is sent on as it was parsed, never as it was written, so a
//! provider cannot read it another way: of two equal keys, for one, it sees only the last.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Values in one document. serde_json itself bounds the depth, to 128.
const MAX_VALUES: usize = 500_000;
/// About what a parsed value takes, apart from its text.
pub(super) const BYTES_PER_VALUE: usize = 160;

/// The document, and how many values it has.
pub(super) fn parse(text: &[u8]) -> serde_json::Result<(Value, usize)> {
    parse_exactly(text, None).or_else(|error| match without_lone_surrogates(text) {
        Some(mended) => parse_exactly(&mended, None),
        None => Err(error),
    })
}

/// The document less every field named `bulk`, which may then be of any size.
pub(super) fn parse_without(text: &[u8], bulk: &str) -> Option<Value> {
    parse_exactly(text, Some(bulk)).ok().map(|(value, _)| value)
}

fn parse_exactly(text: &[u8], skipped: Option<&str>) -> serde_json::Result<(Value, usize)> {
    let count = Cell::new(0);
    let mut deserializer = serde_json::Deserializer::from_slice(text);
    let value = Counted { count: &count, skipped }.deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok((value, count.get()))
}

/// JavaScript writes half of a surrogate pair when it cuts a string short. Each becomes U+FFFD.
fn without_lone_surrogates(text: &[u8]) -> Option<Vec<u8>> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (None, 0);
    while let Some(offset) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        at += match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                mended.get_or_insert_with(|| text.to_vec()).get_mut(at..at + 6)?.copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// Builds a `Value`. Its own parser has no bound, and gives one key a meaning that restarts the depth.
#[derive(Clone, Copy)]
struct Counted<'a> {
    count: &'a Cell<usize>,
    skipped: Option<&'a str>,
}

impl<'de> DeserializeSeed<'de> for Counted<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.count.set(self.count.get() + 1);
        if self.count.get() > MAX_VALUES {
            return Err(Error::custom(format!("it has over {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Counted<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            array.push(item);
        }
        array.shrink_to_fit();
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if self.skipped == Some(&key) {
                entries.next_value::<IgnoredAny>()?;
            } else {
                object.insert(key, entries.next_value_seed(self)?);
            }
        }
        Ok(object.into())
    }
}

/// Reads parts of a document that may be absent, or of another type.
pub(super) trait Lenient {
    /// `Null` if there is no such key.
    fn at(&self, key: &str) -> &Value;
    fn text(&self, key: &str) -> &str;
    fn items(&self, key: &str) -> &[Value];
    fn number(&self, key: &str) -> Option<u64>;
}

impl Lenient for Value {
    fn at(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&Value::Null)
    }

    fn text(&self, key: &str) -> &str {
        self.at(key).as_str().unwrap_or_default()
    }

    fn items(&self, key: &str) -> &[Value] {
        self.at(key).as_array().map_or(&[], Vec::as_slice)
    }

    /// Takes `100.0` for 100, as servers do.
    fn number(&self, key: &str) -> Option<u64> {
        let value = self.at(key);
        value.as_u64().or_else(|| value.as_f64().filter(|real| *real >= 0.0).map(|real| real.ceil() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_string_of_escapes_parses_as_lossy_utf16_does() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let choices = [0xd83d, 0xde00, 0x5c, 0x75, 0xe9];
            let units: Vec<u16> = (0..random.usize(..8)).map(|_| choices[random.usize(..5)]).collect();
            let escape = |unit: &u16| match unit {
                0x5c => "\\\\".to_owned(),
                0x75 => "u".to_owned(),
                _ => format!("\\u{unit:04x}"),
            };
            let text = format!("\"{}\"", units.iter().map(escape).collect::<String>());
            assert_eq!(parse(text.as_bytes()).unwrap().0, String::from_utf16_lossy(&units), "{text}");
        }
    }

    #[test]
    fn no_key_is_special() {
        let text = r#"{"$serde_json::private::RawValue":"[1]"}"#;
        assert_eq!(parse(text.as_bytes()).unwrap().0.to_string(), text);
    }
}
