//! The manifest being written: the original's text, its lists as they now stand, and what changed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_policy::{Caller, Capabilities, KeySource, Policy, toml_string};
use toml_edit::{Array, DocumentMut, Item, Value};

use super::lists::{rewrite, string, text_of};
use super::places::is_shared;
use super::tables::each_table;
use crate::error::{Error, Result};

const TABLE: &str = "capabilities";
/// The lists that a suggestion changes, in the order that new ones are written.
pub const LISTS: [&str; 7] = ["fs_read", "fs_write", "exec", "network", "sockets", "devices", "publish"];
/// How many `..` a path may start with before an absolute one reads better.
const MAX_UP: usize = 2;

#[derive(Clone, Serialize)]
pub struct Change {
    /// `dropped` or `added`.
    pub action: &'static str,
    pub key: &'static str,
    pub entry: String,
    pub reason: String,
}

#[derive(Clone)]
pub struct Draft<'a> {
    pub(super) document: DocumentMut,
    lists: BTreeMap<&'static str, Vec<String>>,
    /// Where the manifest will lie. Its folder is canonical.
    path: PathBuf,
    pub caller: &'a Caller,
    pub changes: Vec<Change>,
}

impl<'a> Draft<'a> {
    /// `text` was written for the folder `from`, and will lie at `path`.
    pub fn new(text: &str, from: &Path, path: PathBuf, caller: &'a Caller) -> Result<Draft<'a>> {
        let document = text.parse()?;
        let mut draft = Draft { document, lists: BTreeMap::new(), path, caller, changes: Vec::new() };
        if from != draft.folder() {
            draft.rebase(from)?;
            let commands = |policy: Policy| -> Vec<KeySource> {
                let sources = policy.key_sources().map(|(source, _)| source.clone());
                sources.filter(|source| matches!(source, KeySource::Command(_))).collect()
            };
            let original = Policy::parse(text, &from.join("original.toml"), caller)?;
            if commands(original) != commands(draft.policy()?) {
                return Err(Error::new("a `command:` source names a script beside the manifest")
                    .hint("put the output beside the original"));
            }
        }
        for key in LISTS {
            if let Some(list) = array(&mut draft.document, TABLE, key) {
                draft.lists.insert(key, list.iter().filter_map(text_of).collect());
            }
        }
        Ok(draft)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn entries(&self, key: &str) -> Vec<String> {
        self.lists.get(key).cloned().unwrap_or_default()
    }

    /// Makes sure that the list is there. For `exec`, an empty one differs from none.
    pub fn start(&mut self, key: &'static str) -> &mut Vec<String> {
        self.lists.entry(key).or_default()
    }

    pub fn add(&mut self, key: &'static str, entry: String, reason: impl Into<String>) {
        if !self.start(key).contains(&entry) {
            self.start(key).push(entry.clone());
            self.changes.push(Change { action: "added", key, entry, reason: reason.into() });
        }
    }

    pub fn remove(&mut self, key: &'static str, entry: String, reason: impl Into<String>) {
        if self.start(key).contains(&entry) {
            self.start(key).retain(|other| *other != entry);
            self.changes.push(Change { action: "dropped", key, entry, reason: reason.into() });
        }
    }

    /// The same manifest with nothing of its own in these lists.
    pub fn without(&self, keys: &[&str]) -> Draft<'a> {
        let mut draft = self.clone();
        draft.lists.iter_mut().filter(|(key, _)| keys.contains(key)).for_each(|(_, list)| list.clear());
        draft
    }

    pub fn text(&self) -> Result<String> {
        let mut document = self.document.clone();
        for (key, wanted) in LISTS.into_iter().filter_map(|key| Some((key, self.lists.get(key)?))) {
            let old = array(&mut document, TABLE, key).map(|list| list.clone());
            if old.as_ref().is_some_and(|old| old.iter().filter_map(text_of).eq(wanted.iter().cloned())) {
                continue;
            }
            let decor = old.as_ref().map(|old| old.decor().clone()).unwrap_or_default();
            let mut old = old.unwrap_or_default();
            old.decor_mut().clear();
            let mut new: Value = rewrite(&old, wanted, key == "publish").parse()?;
            *new.decor_mut() = decor;
            if let Some(table) = document.entry(TABLE).or_insert(toml_edit::table()).as_table_like_mut() {
                *table.entry(key).or_insert(Item::None) = Item::Value(new);
            }
        }
        Ok(document.to_string())
    }

    pub fn load(&self, text: &str) -> Result<Policy> {
        Policy::parse(text, &self.path, self.caller)
            .map_err(|error| Error::new(format!("the suggestion would not load: {error}")))
    }

    pub fn policy(&self) -> Result<Policy> {
        self.load(&self.text()?)
    }

    /// What one entry means by itself; `None` if a manifest would refuse it.
    pub fn meaning(&self, key: &str, entry: &str) -> Option<Capabilities> {
        let text = format!("[{TABLE}]\n{key} = [{}]", toml_string(entry));
        Policy::parse(text, &self.path, self.caller).ok().map(|policy| policy.capabilities)
    }

    /// The absolute path that an entry names, with its links not resolved.
    pub fn path_of(&self, entry: &str) -> Option<PathBuf> {
        self.meaning("fs_read", entry)?.fs_read.pop().map(|grant| grant.value)
    }

    /// An entry for a path that has no links in it. The program may have chosen the name, so the entry counts
    /// only if it is read back as that very path.
    pub fn spell(&self, path: &Path) -> Option<String> {
        let entry = self.shortest(path, MAX_UP)?.replace("${", "$${");
        self.names(&entry, path).then_some(entry)
    }

    pub fn names(&self, entry: &str, path: &Path) -> bool {
        self.path_of(entry).is_some_and(|named| real(&named) == path)
    }

    /// Relative if the path is near, so that the manifest works in another checkout.
    fn shortest(&self, path: &Path, max_up: usize) -> Option<String> {
        let home = real(&self.caller.home);
        let mut near = self.folder().ancestors().enumerate().take(max_up + 1);
        let is_near = |base: &Path| !(is_shared(base) || home.starts_with(base) && path.starts_with(&home));
        let base = near.find(|(_, base)| path.starts_with(base)).filter(|(_, base)| is_near(base));
        let (start, rest) = match (base, path.strip_prefix(&home)) {
            (Some((0, base)), _) => (".".to_owned(), path.strip_prefix(base).ok()?),
            (Some((up, base)), _) => (vec![".."; up].join("/"), path.strip_prefix(base).ok()?),
            (None, Ok(rest)) if home.parent().is_some() => ("~".to_owned(), rest),
            (None, _) => return path.to_str().map(str::to_owned),
        };
        Some(if rest.as_os_str().is_empty() { start } else { format!("{start}/{}", rest.to_str()?) })
    }

    /// Rewrites each relative path so that it names from here what it named from `from`.
    fn rebase(&mut self, from: &Path) -> Result<()> {
        // From its first variable or glob on, an entry stays as it is written.
        let moved = |draft: &Draft, entry: &str, max_up| {
            let plain = Path::new(entry).components().take_while(|part| {
                !part.as_os_str().as_encoded_bytes().iter().any(|byte| b"$*?".contains(byte))
            });
            let plain: PathBuf = plain.collect();
            let rest = Path::new(entry).strip_prefix(&plain).ok()?.to_str()?;
            let mut target = from.to_owned();
            let mut parts = plain.iter().filter(|part| *part != ".").peekable();
            while parts.next_if(|part| *part == "..").is_some() {
                target.pop();
            }
            target.extend(parts);
            let start = draft.shortest(&target, max_up)?.replace("${", "$${");
            Some(if rest.is_empty() { start } else { format!("{}/{rest}", start.trim_end_matches('/')) })
        };
        let paths = ["fs_read", "fs_write", "fs_hide", "sockets", "exec"].map(|key| (TABLE, key));
        let others = [
            ("", "extends"),
            ("agent", "command"),
            ("agent", "model_command"),
            ("agent", "goal_command"),
            ("policy", "quiet"),
            ("network", "ca_files"),
        ];
        let mut document = self.document.clone();
        let rebase = |key: &str, value: &mut Value| -> Result<()> {
            if let Some((kind, entry)) = value.as_str().and_then(|text| relative_path(key, text)) {
                let entry = moved(self, entry, if key == "quiet" { 0 } else { MAX_UP }).ok_or_else(|| {
                    Error::new(format!("a manifest cannot name {} from another folder", from.display()))
                        .hint("put the output beside the original")
                })?;
                let decor = value.decor().clone();
                *value = string(&format!("{kind}{entry}"));
                *value.decor_mut() = decor;
            }
            Ok(())
        };
        for (table, key) in paths.into_iter().chain(others) {
            let count = if table == "agent" { 1 } else { usize::MAX };
            let values = array(&mut document, table, key).into_iter().flat_map(Array::iter_mut);
            values.take(count).try_for_each(|value| rebase(key, value))?;
        }
        for (name, key) in [("secrets", "from"), ("models", "key")] {
            for table in each_table(document.get_mut(name)) {
                match table.get_mut(key).and_then(Item::as_value_mut) {
                    Some(Value::Array(list)) => {
                        list.iter_mut().try_for_each(|value| rebase("source", value))?
                    }
                    value => value.into_iter().try_for_each(|value| rebase("source", value))?,
                }
            }
        }
        for table in each_table(document.get_mut("delegates")) {
            let config = table.get_mut("config").and_then(Item::as_value_mut);
            config.into_iter().try_for_each(|value| rebase("config", value))?;
        }
        self.document = document;
        Ok(())
    }
}

/// Splits an entry that holds a relative path into what comes before it, and that path.
fn relative_path<'t>(key: &str, text: &'t str) -> Option<(&'t str, &'t str)> {
    let (kind, path) =
        text.split_at_checked(if matches!(key, "quiet" | "source") { text.find(':')? + 1 } else { 0 })?;
    let is_program = path.contains('/') || path == "." || path == "..";
    let is_path = match (key, kind.to_ascii_lowercase().trim_matches([' ', ':'])) {
        ("extends", _) => path.contains(['/', '.']),
        ("exec" | "command" | "model_command" | "goal_command", _) | ("quiet", "exec") => is_program,
        ("source", kind) => kind == "file",
        ("quiet", kind) => matches!(kind, "read" | "write" | "socket"),
        _ => true,
    };
    let is_anchored = path == "~" || ["/", "~/", "${", "**"].iter().any(|start| path.starts_with(start));
    (is_path && !is_anchored).then_some((kind, path))
}

fn array<'d>(document: &'d mut DocumentMut, table: &str, key: &str) -> Option<&'d mut Array> {
    let table = match table {
        "" => document.as_item_mut(),
        name => document.get_mut(name)?,
    };
    table.as_table_like_mut()?.get_mut(key)?.as_array_mut()
}

/// A path with its links resolved, whether or not it exists.
pub fn real(path: &Path) -> PathBuf {
    stockade_policy::resolve(path, true, |step| Ok(fs::read_link(step).ok()))
        .unwrap_or_else(|_| path.to_owned())
}
