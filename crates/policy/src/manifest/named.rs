//! Named agents: where their manifests are kept, and how flags are written into one.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Component, Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::file::{self, File};
use super::values::normal;
use crate::{Caller, Chosen, Error, Flag, Policy, Profile, Role, Source, Template};

/// A stored manifest's first line is this and then [`FORMAT`].
const HEADER: &str = "# stockade agent, format ";
const FORMAT: &str = "1";
const MAX_NAME: usize = 64;

/// A named agent's name. It is safe as a file's name and on a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentName(String);

impl AgentName {
    pub fn parse(text: &str) -> Result<AgentName, Error> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if text.len() <= MAX_NAME && text.starts_with(char::is_alphanumeric) && text.chars().all(plain) {
            return Ok(AgentName(text.to_owned()));
        }
        Err(Error::new(format!("`{text}` cannot be an agent's name")).hint(format!(
            "use up to {MAX_NAME} ASCII letters, digits, `.`, `_` and `-`, starting with a letter or a digit"
        )))
    }

    /// The folder of all the agents' manifests.
    pub fn folder(caller: &Caller) -> PathBuf {
        normal(&caller.config_dir().join("agents"))
    }

    pub fn file(&self, caller: &Caller) -> PathBuf {
        AgentName::folder(caller).join(format!("{self}.toml"))
    }

    /// The agent whose manifest this is. Only the place counts, never the `name` that a manifest gives itself.
    pub fn of_file(path: &Path, caller: &Caller) -> Option<AgentName> {
        let stem = path.file_name()?.to_str()?.strip_suffix(".toml")?;
        AgentName::parse(stem).ok().filter(|name| name.file(caller) == path)
    }

    /// The stored manifest.
    pub fn load(&self, caller: &Caller) -> Result<Policy, Error> {
        let mut policy = Policy::load(&self.file(caller), caller, Chosen::ByUser)?;
        policy.sources.first().map(has_header).transpose()?;
        policy.agent.name.get_or_insert_with(|| self.0.clone());
        Ok(policy)
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A file written by hand may have no header. One of another format is an error.
fn has_header(source: &Source) -> Result<bool, Error> {
    let text = file::decode(source)?;
    match text.lines().next().and_then(|line| line.strip_prefix(HEADER)).map(str::trim) {
        None => Ok(false),
        Some(FORMAT) => Ok(true),
        Some(other) => Err(Error::new(format!(
            "{} is in format {other}, and this release reads format {FORMAT}",
            source.path.display()
        ))
        .hint("upgrade stockade, or remove the agent and set it again")),
    }
}

/// A named agent's manifest while it is changed. Comments, and all else that is not changed, stay.
pub struct Draft<'a> {
    caller: &'a Caller,
    path: PathBuf,
    document: DocumentMut,
    has_header: bool,
    changes: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(name: &AgentName, caller: &'a Caller) -> Result<Draft<'a>, Error> {
        let (path, document) = (name.file(caller), DocumentMut::new());
        let mut draft = Draft { caller, path, document, has_header: false, changes: Vec::new() };
        draft.set_word("name", &name.0)?;
        draft.changes.clear();
        Ok(draft)
    }

    /// Starts from the stored manifest.
    pub fn open(name: &AgentName, caller: &'a Caller) -> Result<Draft<'a>, Error> {
        let path = name.file(caller);
        let source = Source { bytes: file::read(&path)?, path: path.clone(), role: Role::Manifest };
        let has_header = has_header(&source)?;
        let document = File::new(source, false)?.into_document();
        Ok(Draft { caller, path, document, has_header, changes: Vec::new() })
    }

    /// Starts from any manifest, whose bytes have been read. It gains no header.
    pub fn of(source: Source, caller: &'a Caller) -> Result<Draft<'a>, Error> {
        let path = source.path.clone();
        let document = File::new(source, false)?.into_document();
        Ok(Draft { caller, path, document, has_header: true, changes: Vec::new() })
    }

    /// Writes down a flag, so that it means the same from any folder.
    pub fn apply(&mut self, flag: Flag, value: &OsStr) -> Result<(), Error> {
        let text = utf8(value)?;
        let mut alone = Policy::default();
        alone.apply(flag, value, self.caller)?;
        let granted = alone.capabilities;
        for (key, paths) in [
            ("fs_read", granted.fs_read),
            ("fs_write", granted.fs_write),
            ("fs_hide", granted.fs_hide),
            ("exec", granted.exec.unwrap_or_default()),
        ] {
            for path in paths {
                self.add("capabilities", key, self.spell(&path.value)?.into())?;
            }
        }
        for rule in granted.network {
            self.add("capabilities", "network", rule.value.to_string().into())?;
        }
        for port in granted.publish {
            self.add("capabilities", "publish", i64::from(port.value).into())?;
        }
        for (name, value) in alone.agent.env {
            // A value may be a key, so it is not told.
            if put(self.table(&["agent", "env"])?, &name, value.written().into()) {
                self.changes.push(format!("set {name} in env"));
            }
        }
        match (flag, text.trim().parse::<i64>()) {
            (Flag::Backend, _) => self.set_word("backend", text),
            (Flag::Unguarded, _) => self.set("agent", "unguarded", true.into()),
            (Flag::Image, _) => self.set_word("image", text),
            (Flag::MemoryMb, Ok(number)) => self.set("limits", "max_memory_mb", number.into()),
            (Flag::Timeout, Ok(number)) => self.set("limits", "max_wall_sec", number.into()),
            _ => Ok(()),
        }
    }

    pub fn add_profile(&mut self, profile: &Profile) -> Result<(), Error> {
        self.add("", "extends", profile.name.into())
    }

    /// Sets a key of `[agent]`.
    pub fn set_word(&mut self, key: &str, word: &str) -> Result<(), Error> {
        self.set("agent", key, word.into())
    }

    /// The words are as a manifest spells them, so that they can hold `${STOCKADE_GOAL}`.
    pub fn set_command(&mut self, command: &[OsString]) -> Result<(), Error> {
        let mut words = Array::new();
        for word in command {
            let word = utf8(word)?;
            let is_relative = word.contains('/') && !word.starts_with(['/', '~', '$']);
            if words.is_empty() && is_relative {
                words.push(self.spell(&normal(&self.caller.cwd.join(word)))?);
            } else {
                words.push(word);
            }
        }
        let has_other = self.table(&["agent"])?.contains_key("model_command");
        self.set("agent", if has_other { "model_command" } else { "command" }, words.into())
    }

    /// What was changed, a line for each thing.
    pub fn changes(&self) -> &[String] {
        &self.changes
    }

    /// The text to store and its meaning, if it is a valid manifest.
    pub fn finish(&self) -> Result<(String, Policy), Error> {
        let header = if self.has_header { String::new() } else { format!("{HEADER}{FORMAT}\n") };
        let text = format!("{header}{}", self.document);
        let policy = Policy::parse(text.as_str(), &self.path, self.caller)?;
        Ok((text, policy))
    }

    /// A path as a manifest spells it. `../x` must not depend on the caller's folder still being there.
    fn spell(&self, path: &Path) -> Result<String, Error> {
        let mut plain = path.to_owned();
        if let Ok(below) = path.strip_prefix(&self.caller.cwd) {
            let ups = below.components().take_while(|part| *part == Component::ParentDir).count();
            plain = self.caller.cwd.ancestors().nth(ups).unwrap_or(Path::new("/")).to_owned();
            plain.extend(below.components().skip(ups));
        }
        Ok(Template::literal(utf8(plain.as_os_str())?).written())
    }

    fn table(&mut self, names: &[&str]) -> Result<&mut dyn TableLike, Error> {
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for (depth, name) in names.iter().filter(|name| !name.is_empty()).enumerate() {
            let empty = if depth == 0 {
                Item::Table(Table::new())
            } else {
                Value::InlineTable(Default::default()).into()
            };
            let item = table.entry(name).or_insert(empty);
            table = item.as_table_like_mut().ok_or_else(|| misshapen(&self.path, name, "table"))?;
        }
        Ok(table)
    }

    fn set(&mut self, table: &str, key: &str, value: Value) -> Result<(), Error> {
        let change = format!("set {key} to {value}");
        if put(self.table(&[table])?, key, value) {
            self.changes.push(change);
        }
        Ok(())
    }

    fn add(&mut self, table: &str, key: &str, value: Value) -> Result<(), Error> {
        let error = misshapen(&self.path, key, "list");
        let change = format!("added {value} to {key}");
        let item = self.table(&[table])?.entry(key).or_insert(Value::from(Array::new()).into());
        let list = item.as_array_mut().ok_or(error)?;
        if list.iter().any(|entry| same(entry, &value)) {
            return Ok(());
        }
        push(list, value);
        self.changes.push(change);
        Ok(())
    }
}

/// Adds to a list. Where each entry has a line, a comment after the last one stays on that line.
fn push(list: &mut Array, value: Value) {
    let mut tail = list.trailing().as_str().unwrap_or_default().to_owned();
    if let Some(last) = list.iter_mut().last() {
        tail.insert_str(0, last.decor().suffix().and_then(|text| text.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    match tail.rsplit_once('\n') {
        Some((comments, indent)) => {
            list.push_formatted(value.decorated(format!("{comments}\n{indent}    "), ""));
            list.set_trailing(format!("\n{indent}"));
            list.set_trailing_comma(true);
        }
        None => list.push(value),
    }
}

/// Sets a key, keeping the comments around it. Returns whether that changed anything.
fn put(table: &mut dyn TableLike, key: &str, mut value: Value) -> bool {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) if same(old, &value) => return false,
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
    true
}

fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::String(one), Value::String(other)) => one.value() == other.value(),
        (Value::Integer(one), Value::Integer(other)) => one.value() == other.value(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        _ => false,
    }
}

fn misshapen(path: &Path, key: &str, shape: &str) -> Error {
    Error::new(format!("`{key}` in {} is not a {shape}", path.display())).hint("mend that file first")
}

fn utf8(word: &OsStr) -> Result<&str, Error> {
    word.to_str().ok_or_else(|| {
        Error::new("a path or a value is not UTF-8, so a manifest cannot hold it")
            .hint("pass it to `stockade run` instead")
    })
}
