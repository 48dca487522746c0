//! Tables that come more than once, such as `[[models]]`: their keys, and reading one of them.

use super::field::Field;
use super::keys::Kind;
use super::unknown;
use crate::{Error, Origin};

/// One key of such a table.
#[derive(Debug, PartialEq, Eq)]
pub struct Part {
    pub name: &'static str,
    pub kind: Kind,
    pub description: &'static str,
    /// For a key that must be there: a value to suggest.
    pub needed: Option<&'static str>,
}

pub(super) const fn part(name: &'static str, kind: Kind, description: &'static str) -> Part {
    Part { name, kind, description, needed: None }
}

impl Part {
    pub(super) const fn needed(self, example: &'static str) -> Part {
        Part { needed: Some(example), ..self }
    }
}

/// One table, all of whose keys are known.
pub(super) struct Entry<'a> {
    /// As messages name it: `[[models]]`.
    title: &'a str,
    table: &'a Field<'a>,
    parts: &'static [Part],
    fields: Vec<Field<'a>>,
}

impl<'a> Entry<'a> {
    pub(super) fn new(title: &'a str, table: &'a Field<'a>, parts: &'static [Part]) -> Result<Self, Error> {
        let names: Vec<_> = parts.iter().map(|part| part.name).collect();
        let fields = table
            .concealed()
            .entries(&format!("write {title} as a table, with the keys {}", names.join(", ")))?;
        match fields.iter().find(|field| !names.contains(&field.name)) {
            Some(field) => Err(field.at_name(unknown::part(title, field.name, &names))),
            None => Ok(Entry { title, table, parts, fields }),
        }
    }

    pub(super) fn origin(&self) -> Origin {
        self.table.origin()
    }

    /// Points an error at the key `name`, or at the table if it lacks that.
    pub(super) fn at(&self, name: &str, error: Error) -> Error {
        self.get(name).unwrap_or(self.table).at_value(error)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub(super) fn need(&self, name: &str) -> Result<&Field<'a>, Error> {
        self.get(name).ok_or_else(|| {
            let example = self.parts.iter().find(|part| part.name == name).and_then(|part| part.needed);
            let error = Error::new(format!("{} needs `{name}`", self.title));
            self.at(name, error.hint(format!("add {name} = {}", example.unwrap_or("..."))))
        })
    }

    /// The value of a key that may be absent.
    pub(super) fn map<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(name).map(read).transpose()
    }

    /// The strings of a list that may be absent.
    pub(super) fn each<T>(&self, name: &str, parse: fn(&str) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        Ok(self.map(name, |field| field.each(parse))?.unwrap_or_default())
    }
}
