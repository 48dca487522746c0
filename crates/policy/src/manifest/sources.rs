//! Reads where a key comes from. What is written there may be the key itself, so no error repeats it.

use super::field::Field;
use super::values;
use crate::template::is_variable;
use crate::{Error, KeySource};

pub(super) fn one_or_more(field: &Field) -> Result<Vec<KeySource>, Error> {
    if field.is_list() { field.list()?.iter().map(one).collect() } else { Ok(vec![one(field)?]) }
}

pub(super) fn one(field: &Field) -> Result<KeySource, Error> {
    field.read(|text| {
        let (kind, rest) = text.split_once(':').unwrap_or_default();
        match (kind.trim().to_ascii_lowercase().as_str(), rest.trim()) {
            ("env", name) if is_variable(name) => Ok(KeySource::Env(name.to_owned())),
            ("file", path) => values::path(path, field.folder(), field.caller).map(KeySource::File),
            ("command", line) if !line.is_empty() => Ok(KeySource::Command(line.to_owned())),
            _ => {
                Err(Error::new(format!("`{}` says where a key comes from, and cannot hold one", field.name))
                    .hint("write \"env:NAME\", \"file:PATH\" or \"command:LINE\""))
            }
        }
    })
}
