//! One key's value in a file, taken as the type that the key needs.

use std::ops::Range;
use std::path::{Path, PathBuf};

use toml_edit::{ArrayOfTables, Item, Table, TableLike, Value};

use super::file::File;
use super::{concealed, unknown, values};
use crate::text::toml_string;
use crate::{Caller, Error, Grant, Money, Origin};

/// How long a list or a table may be. It bounds the work of each decision.
pub(super) const MAX_ENTRIES: usize = 1024;

/// A value, or one entry of a list, that knows its place in the file.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub(super) name: &'a str,
    pub(super) caller: &'a Caller,
    file: &'a File,
    name_span: Range<usize>,
    span: Range<usize>,
    value: Option<&'a Value>,
    table: Option<&'a dyn TableLike>,
    tables: Option<&'a ArrayOfTables>,
    may_be_key: bool,
}

impl<'a> Field<'a> {
    pub(super) fn all_of(table: &'a dyn TableLike, file: &'a File, caller: &'a Caller) -> Vec<Field<'a>> {
        let field = |(name, item): (&'a str, &'a Item)| {
            let name_span = table.key(name).and_then(toml_edit::Key::span).unwrap_or(0..0);
            let span = item.as_value().and_then(Value::span).unwrap_or(name_span.clone());
            let (value, table, tables) = (item.as_value(), item.as_table_like(), item.as_array_of_tables());
            Field { name, caller, file, name_span, span, value, table, tables, may_be_key: false }
        };
        table.iter().map(field).collect()
    }

    /// The same value, which errors then do not show.
    pub(super) fn concealed(&self) -> Field<'a> {
        Field { may_be_key: true, ..self.clone() }
    }

    pub(super) fn folder(&self) -> &'a Path {
        self.file.folder()
    }

    pub(super) fn origin(&self) -> Origin {
        self.file.origin(&self.span)
    }

    pub(super) fn at_name(&self, error: Error) -> Error {
        self.file.locate(error, &self.name_span, false)
    }

    pub(super) fn at_value(&self, error: Error) -> Error {
        self.file.locate(error, &self.span, self.may_be_key && self.value.is_some())
    }

    fn must_be(&self, wanted: &str, hint: impl AsRef<str>) -> Error {
        let found = match self.value {
            Some(Value::String(_)) => "a string",
            Some(Value::Integer(_)) => "a number",
            Some(Value::Float(_)) => "a decimal number",
            Some(Value::Boolean(_)) => "true or false",
            Some(Value::Datetime(_)) => "a date",
            Some(Value::Array(_)) => "a list",
            _ if self.table.is_some() => "a table",
            _ => "a list of tables",
        };
        self.at_value(Error::new(format!("`{}` needs {wanted} here, not {found}", self.name)).hint(hint))
    }

    fn string(&self) -> Option<&'a str> {
        self.value.and_then(Value::as_str)
    }

    /// The keys of one of the manifest's own tables.
    pub(super) fn section(&self) -> Result<Vec<Field<'a>>, Error> {
        match self.name {
            "network" if self.value.is_some() && self.table.is_none() => {
                Err(self.must_be("a table", "the list of hosts belongs under [capabilities]"))
            }
            name => self.entries(&format!("write [{name}] on a line of its own, with its keys below")),
        }
    }

    /// The pairs of a table whose keys are the user's.
    pub(super) fn pairs(&self) -> Result<Vec<Field<'a>>, Error> {
        self.entries(&format!("write {} = {{ \"name\" = \"value\" }}", self.name))
    }

    pub(super) fn entries(&self, hint: &str) -> Result<Vec<Field<'a>>, Error> {
        let table = self.table.ok_or_else(|| self.must_be("a table", hint))?;
        self.bound(table.len())?;
        Ok(Field::all_of(table, self.file, self.caller))
    }

    /// The tables of `[[name]]`, or of a list of inline tables.
    pub(super) fn tables(&self) -> Result<Vec<Field<'a>>, Error> {
        let Some(tables) = self.tables else {
            let hint = format!("write [[{}]], with two brackets, above each one", self.name);
            return if self.is_list() { self.list() } else { Err(self.must_be("a list of tables", hint)) };
        };
        self.bound(tables.len())?;
        let entry = |table: &'a Table| {
            let span = table.span().unwrap_or(self.span.clone());
            Field { name_span: span.clone(), span, table: Some(table), tables: None, ..*self }
        };
        Ok(tables.iter().map(entry).collect())
    }

    pub(super) fn is_table(&self) -> bool {
        self.table.is_some()
    }

    pub(super) fn is_tables(&self) -> bool {
        self.tables.is_some()
    }

    pub(super) fn number_or_switch(&self) -> Option<serde_json::Value> {
        match self.value? {
            Value::Integer(number) => Some((*number.value()).into()),
            Value::Float(number) => serde_json::Number::from_f64(*number.value()).map(Into::into),
            Value::Boolean(switch) => Some((*switch.value()).into()),
            _ => None,
        }
    }

    pub(super) fn is_list(&self) -> bool {
        self.value.is_some_and(Value::is_array)
    }

    /// Reads each string of a list with `parse`.
    pub(super) fn each<T>(&self, parse: fn(&str) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        self.list()?.iter().map(|entry| entry.read(parse)).collect()
    }

    pub(super) fn list(&self) -> Result<Vec<Field<'a>>, Error> {
        let Some(Value::Array(list)) = self.value else {
            let entries: Vec<String> = match (self.string(), self.value.and_then(Value::as_integer)) {
                (Some(text), _) if self.name.ends_with("command") || self.name == "approver" => {
                    text.split_whitespace().map(toml_string).collect()
                }
                (Some(text), _) => text.split(',').map(|entry| toml_string(entry.trim())).collect(),
                (_, Some(number)) => vec![number.to_string()],
                _ => vec!["...".to_owned()],
            };
            return Err(
                self.must_be("a list", format!("write {} = [{}]", self.name, concealed(&entries.join(", "))))
            );
        };
        self.bound(list.len())?;
        let entry = |value: &'a Value| Field {
            name_span: self.name_span.clone(),
            span: value.span().unwrap_or(self.span.clone()),
            value: Some(value),
            table: value.as_inline_table().map(|table| table as &dyn TableLike),
            ..*self
        };
        Ok(list.iter().map(entry).collect())
    }

    fn bound(&self, entries: usize) -> Result<(), Error> {
        let most = self.file.max_entries;
        if entries > most {
            let error = Error::new(format!("`{}` has more than {most} entries", self.name));
            return Err(
                self.at_name(error.hint("grant a folder or a wildcard in place of many single things"))
            );
        }
        Ok(())
    }

    /// Reads a string with `parse`, whose errors then point at it.
    pub(super) fn read<T>(&self, parse: impl FnOnce(&'a str) -> Result<T, Error>) -> Result<T, Error> {
        let text = self.string().ok_or_else(|| match (self.value, self.table) {
            (None, Some(_)) => {
                self.must_be("a string", "put a key that holds dots in quotes: \"api.test\" = \"...\"")
            }
            (Some(Value::Array(_) | Value::InlineTable(_)), _) => {
                self.must_be("a string", "remove the brackets")
            }
            _ => self.must_be("a string", "put it in quotes"),
        })?;
        if text.contains('\0') {
            return Err(self.at_value(Error::new("a value cannot hold a NUL character")));
        }
        parse(text).map_err(|error| self.at_value(error))
    }

    /// Reads the key of a pair with `parse`, whose errors then point at it.
    pub(super) fn read_name<T>(&self, parse: impl FnOnce(&'a str) -> Result<T, Error>) -> Result<T, Error> {
        parse(self.name).map_err(|error| self.at_name(error))
    }

    /// Adds each string of a list to `grants`.
    pub(super) fn add_to<T: PartialEq>(
        &self,
        grants: &mut Vec<Grant<T>>,
        parse: impl Fn(&str) -> Result<T, Error>,
    ) -> Result<(), Error> {
        for entry in self.list()? {
            values::add(grants, entry.read(&parse)?, entry.origin());
        }
        Ok(())
    }

    pub(super) fn add_paths_to(&self, grants: &mut Vec<Grant<PathBuf>>) -> Result<(), Error> {
        self.add_to(grants, |text| values::path(text, self.folder(), self.caller))
    }

    /// A whole number from 1 to `max`.
    pub(super) fn number(&self, max: u64) -> Result<u64, Error> {
        let Some(number) = self.value.and_then(Value::as_integer) else {
            let hint = match self.string().map(|text| text.trim().parse::<u64>()) {
                Some(Ok(number)) => format!("write {number} without quotes"),
                _ => format!("write one number from 1 to {max}, with no quotes, unit or decimal point"),
            };
            return Err(self.must_be("a whole number", hint));
        };
        values::in_range(self.name, number.into(), max).map_err(|error| self.at_value(error))
    }

    pub(super) fn limit(&self) -> Result<u64, Error> {
        self.number(values::MAX_LIMIT)
    }

    /// As [`Field::limit`], where 0 has a meaning too.
    pub(super) fn count(&self) -> Result<u64, Error> {
        match self.value.and_then(Value::as_integer).map(u64::try_from) {
            Some(Ok(number)) if number <= values::MAX_LIMIT => Ok(number),
            Some(_) => Err(self.at_value(
                Error::new(format!("`{}` must be from 0 to {}", self.name, values::MAX_LIMIT))
                    .hint("no value means \"unlimited\"; leave it out for the default"),
            )),
            None => self.limit(),
        }
    }

    pub(super) fn percent(&self) -> Result<f64, Error> {
        let hint = "write a share of the watched bytes as 2.5, with no quotes and no %";
        let percent = match self.value {
            Some(Value::Float(percent)) => *percent.value(),
            Some(Value::Integer(percent)) => *percent.value() as f64,
            _ => return Err(self.must_be("a number", hint)),
        };
        let error = Error::new(format!("`{}` must be from 0 to 100", self.name)).hint(hint);
        Some(percent).filter(|it| (0.0..=100.0).contains(it)).ok_or_else(|| self.at_value(error))
    }

    pub(super) fn switch(&self) -> Result<bool, Error> {
        let switch = self.value.and_then(Value::as_bool);
        switch.ok_or_else(|| self.must_be("true or false", "write true or false, without quotes"))
    }

    /// A sum of money, which may be 0.
    pub(super) fn usd(&self) -> Result<Money, Error> {
        let usd = match self.value {
            Some(Value::Float(usd)) => *usd.value(),
            Some(Value::Integer(usd)) => *usd.value() as f64,
            _ => return Err(self.must_be("a number", "write dollars as 2.5, with no quotes and no $")),
        };
        Money::from_usd(usd).ok_or_else(|| {
            self.at_value(Error::new(format!("`{}` must be from 0 to {} dollars", self.name, Money::MAX_USD)))
        })
    }

    pub(super) fn budget(&self) -> Result<Money, Error> {
        Some(self.usd()?).filter(|sum| sum.0 > 0).ok_or_else(|| {
            let error = Error::new(format!("`{}` must be more than 0", self.name));
            self.at_value(error.hint("no value means \"unlimited\"; leave it out for no budget"))
        })
    }

    pub(super) fn choice<T>(&self, words: &[&str], from_word: fn(&str) -> Option<T>) -> Result<T, Error> {
        if self.string().is_none() {
            return Err(self.must_be("a string", unknown::choices(words)));
        }
        self.read(|text| {
            let word = text.trim().to_ascii_lowercase();
            from_word(&word).ok_or_else(|| unknown::choice(self.name, &word, words))
        })
    }
}
