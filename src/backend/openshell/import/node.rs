//! A value of the policy, and the way to it, for messages.

use serde_json::Value;

use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Node<'a> {
    value: &'a Value,
    pub at: String,
}

impl<'a> Node<'a> {
    pub fn top(value: &'a Value) -> Node<'a> {
        Node { value, at: String::new() }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn must_be(&self, what: &str) -> Error {
        Error::new(format!("{} must be {what}", if self.at.is_empty() { "a policy" } else { &self.at }))
    }

    pub fn get(&self, key: &str) -> Node<'a> {
        let dot = if self.at.is_empty() { "" } else { "." };
        Node { value: self.value.get(key).unwrap_or(&Value::Null), at: format!("{}{dot}{key:.60}", self.at) }
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().or((!self.is_set()).then_some("")).ok_or_else(|| self.must_be("text"))
    }

    /// One of `words`, or empty.
    pub fn word(&self, words: &[&str]) -> Result<&'a str> {
        let text = self.text()?;
        let known = (text.is_empty() || words.contains(&text)).then_some(text);
        known.ok_or_else(|| self.must_be(&format!("one of {}", words.join(", "))))
    }

    pub fn list(&self) -> Result<Vec<Node<'a>>> {
        let item = |(index, value)| Node { value, at: format!("{}[{index}]", self.at) };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(list) => Ok(list.iter().enumerate().map(item).collect()),
            _ => Err(self.must_be("a list")),
        }
    }

    /// The fields of a mapping, but for those in `known`.
    pub fn fields_but(&self, known: &[&str]) -> Result<Vec<Node<'a>>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => {
                Ok(map.keys().filter(|key| !known.contains(&key.as_str())).map(|key| self.get(key)).collect())
            }
            _ => Err(self.must_be("a mapping")),
        }
    }
}
