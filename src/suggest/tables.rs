//! Edits the tables of a draft that come in lists, as `[[http]]` and `[[models]]` do.

use toml_edit::{Array, ArrayOfTables, InlineTable, Item, Table, TableLike, Value};

use super::draft::{Change, Draft};
use super::lists::{rewrite, string, text_of};
use crate::error::Result;

/// The tables of `[[name]]`, of `name = [{…}]`, or of `[name.KEY]`.
pub fn each_table(item: Option<&mut Item>) -> Vec<&mut dyn TableLike> {
    match item {
        Some(Item::ArrayOfTables(tables)) => tables.iter_mut().map(|table| table as _).collect(),
        Some(Item::Value(Value::Array(tables))) => {
            tables.iter_mut().filter_map(|table| Some(table.as_inline_table_mut()? as _)).collect()
        }
        other => {
            let named =
                other.and_then(Item::as_table_like_mut).into_iter().flat_map(|tables| tables.iter_mut());
            named.filter_map(|(_, table)| table.as_table_like_mut()).collect()
        }
    }
}

impl Draft<'_> {
    fn table(&mut self, name: &str, index: usize) -> Option<&mut dyn TableLike> {
        each_table(self.document.get_mut(name)).into_iter().nth(index)
    }

    /// The text at `key` in each of the manifest's own tables.
    pub fn tables(&mut self, name: &str, key: &str) -> Vec<String> {
        let tables = each_table(self.document.get_mut(name));
        tables
            .iter()
            .map(|table| table.get(key).and_then(Item::as_str).unwrap_or_default().to_owned())
            .collect()
    }

    pub fn allow(&mut self, name: &str, index: usize) -> Option<Vec<String>> {
        Some(self.table(name, index)?.get("allow")?.as_array()?.iter().filter_map(text_of).collect())
    }

    pub fn set_allow(&mut self, name: &str, index: usize, wanted: &[String], reason: &str) -> Result<()> {
        let had = self.allow(name, index).unwrap_or_default();
        let key = if name == "http" { "http.allow" } else { "models.allow" };
        let before = self.changes.len();
        for (action, from, to) in [("dropped", &had[..], wanted), ("added", wanted, &had[..])] {
            let change =
                |entry: &String| Change { action, key, entry: entry.clone(), reason: reason.to_owned() };
            self.changes.extend(from.iter().filter(|entry| !to.contains(entry)).map(change));
        }
        let has_changed = self.changes.len() > before;
        if let Some(table) = self.table(name, index).filter(|_| has_changed) {
            let mut old = table.get("allow").and_then(Item::as_array).cloned().unwrap_or_else(Array::new);
            let decor = std::mem::take(old.decor_mut());
            let mut new: Value = rewrite(&old, wanted, false).parse()?;
            *new.decor_mut() = decor;
            *table.entry("allow").or_insert(Item::None) = Item::Value(new);
        }
        Ok(())
    }

    /// Adds to `allow` in the table for `host`, which is made if need be.
    pub fn add_request(&mut self, host: &str, entry: &str, reason: &str) -> Result<()> {
        let hosts = self.tables("http", "host");
        let index = hosts.iter().position(|written| written == host).unwrap_or(hosts.len());
        if index == hosts.len() {
            match self.document.entry("http").or_insert(ArrayOfTables::new().into()) {
                Item::ArrayOfTables(tables) => tables.push(Table::from_iter([("host", string(host))])),
                Item::Value(Value::Array(tables)) => {
                    tables.push(InlineTable::from_iter([("host", string(host))]))
                }
                _ => {}
            }
        }
        let mut wanted = self.allow("http", index).unwrap_or_default();
        wanted.extend(Some(entry.to_owned()).filter(|entry| !wanted.contains(entry)));
        self.set_allow("http", index, &wanted, reason)
    }
}
