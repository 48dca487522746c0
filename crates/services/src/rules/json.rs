//! Reads JSON that has only one meaning. Given a key twice, some servers take the first and some the last.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub(super) fn parse(bytes: &[u8]) -> Result<Value, &'static str> {
    const INVALID: &str = "the GraphQL request is not valid JSON";
    match serde_json::from_slice(bytes) {
        Ok(Distinct) => serde_json::from_slice(bytes).map_err(|_| INVALID),
        Err(error) => Err(if error.is_data() { "the JSON has the same key twice" } else { INVALID }),
    }
}

/// Any value whose objects hold each key once.
struct Distinct;

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Distinct, D::Error> {
        deserializer.deserialize_any(Distinct)
    }
}

macro_rules! any_scalar {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Distinct, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Distinct {
    type Value = Distinct;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    any_scalar!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Distinct, A::Error> {
        while items.next_element::<Distinct>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Distinct, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, Distinct)) = entries.next_entry::<String, _>()? {
            // serde_json would read what follows this key of its own as JSON within a string.
            if key.starts_with("$serde_json::") || !keys.insert(key) {
                return Err(A::Error::custom("a key came twice"));
            }
        }
        Ok(self)
    }
}
