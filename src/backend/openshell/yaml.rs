//! YAML, as far as policies need it. Every scalar is read as text, except a null.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};
use stockade_policy::toml_string;

use crate::error::{Error, Result};

/// OpenShell's own bound on a policy. Here it also holds once aliases are written out.
pub const MAX_BYTES: usize = 4 << 20;
/// What each value counts against that, beside its text.
const NODE_BYTES: usize = 16;
const MAX_DEPTH: usize = 24;

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    spent: usize,
    /// Each with its size.
    anchors: BTreeMap<usize, (Value, usize)>,
}

pub fn read(text: &str) -> Result<Value> {
    let parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let mut reader = Reader { parser, line: 1, spent: 0, anchors: BTreeMap::new() };
    let mut document = None;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(document.unwrap_or_default()),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            first if document.is_none() => document = Some(reader.value(first, 0)?),
            _ => return Err(reader.bad("a policy is one YAML document, and a second starts here")),
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        let (event, span) = self.parser.next().ok_or_else(|| Error::new("the YAML ends early"))??;
        self.line = span.start.line();
        Ok(event)
    }

    fn bad(&self, why: &str) -> Error {
        Error::new(format!("line {}: {why}", self.line))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        match self.spent <= MAX_BYTES {
            true => Ok(()),
            false => Err(self.bad("the policy is too large once its aliases are written out")),
        }
    }

    fn value(&mut self, first: Event<'a>, depth: usize) -> Result<Value> {
        if depth > MAX_DEPTH {
            return Err(self.bad("it is nested deeper than any policy"));
        }
        let before = self.spent;
        self.spend(NODE_BYTES)?;
        let (value, anchor) = match first {
            Event::Alias(anchor) => {
                self.spend(self.anchors.get(&anchor).map_or(0, |(_, size)| *size))?;
                let known = self.anchors.get(&anchor).map(|(value, _)| value.clone());
                return known.ok_or_else(|| self.bad("an alias stands inside its own anchor"));
            }
            Event::Scalar(text, style, anchor, _) => {
                self.spend(text.len())?;
                let is_null = style == ScalarStyle::Plain && ["", "~", "null"].contains(&&*text);
                (if is_null { Value::Null } else { text.into() }, anchor)
            }
            Event::SequenceStart(anchor, _) => {
                let mut list = Vec::new();
                loop {
                    match self.next()? {
                        Event::SequenceEnd => break (list.into(), anchor),
                        event => list.push(self.value(event, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(anchor, _) => (self.mapping(depth + 1)?.into(), anchor),
            _ => return Err(self.bad("a value is missing")),
        };
        if anchor != 0 {
            // Aliases could otherwise stack one deep value on another.
            if depth_of(&value) > MAX_DEPTH {
                return Err(self.bad("it is nested deeper than any policy"));
            }
            let size = self.spent - before;
            self.spend(size)?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        Ok(value)
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>> {
        let mut map = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(map),
                event => self.value(event, depth)?,
            };
            let Value::String(key) = key else { return Err(self.bad("a key is not text")) };
            if map.contains_key(&key) {
                return Err(self.bad(&format!("`{key:.80}` is given twice")));
            }
            let first = self.next()?;
            map.insert(key, self.value(first, depth)?);
        }
    }
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(list) => 1 + list.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}

/// Block style. The keys must be plain words; all other text is quoted.
pub fn write(value: &Value) -> String {
    let indented = |value| write(value).trim_end().replace('\n', "\n  ");
    let is_block = |value: &Value| depth_of(value) > 0 && !["[]\n", "{}\n"].contains(&&*write(value));
    match value {
        Value::Object(map) if !map.is_empty() => {
            let gap = |value| if is_block(value) { "\n  " } else { " " };
            map.iter().map(|(key, value)| format!("{key}:{}{}\n", gap(value), indented(value))).collect()
        }
        Value::Array(list) if !list.is_empty() => {
            list.iter().map(|value| format!("- {}\n", indented(value))).collect()
        }
        // YAML's double quotes take all of TOML's escapes.
        Value::String(text) => format!("{}\n", toml_string(text)),
        other => format!("{other}\n"),
    }
}
