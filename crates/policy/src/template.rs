//! Text with `${VARIABLE}` in it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use crate::Error;

/// A command's word, a variable's value or a file's text, to be filled in from the box's environment.
///
/// `${NAME}` is a variable, `${NAME:-text}` one with a default, and `$${` is a literal `${`. Any other `$` stands for itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Part {
    Text(OsString),
    /// With the text that stands in if it is unset or empty.
    Variable(String, Option<String>),
}

impl Template {
    /// Text that is used as it is, whatever it holds.
    pub fn literal(text: impl Into<OsString>) -> Template {
        Template(vec![Part::Text(text.into())])
    }

    /// Reads text as a manifest spells it.
    pub fn parse(written: &str) -> Result<Template, Error> {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), written);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').unwrap_or_default();
            let (name, default) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
            if !is_variable(name) || inside.contains("${") {
                return Err(not_a_variable());
            }
            text.push_str(before);
            parts.extend([
                Part::Text(std::mem::take(&mut text).into()),
                Part::Variable(name.to_owned(), default.map(str::to_owned)),
            ]);
            rest = after;
        }
        parts.push(Part::Text((text + rest).into()));
        Ok(Template(parts))
    }

    /// As [`Template::parse`], but with no defaults: in a shell's script they are the shell's to fill in.
    pub(crate) fn argument(written: &str) -> Result<Template, Error> {
        let has_default = |part: &Part| matches!(part, Part::Variable(_, Some(_)));
        Some(Template::parse(written)?)
            .filter(|word| !word.0.iter().any(has_default))
            .ok_or_else(not_a_variable)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable(name, _) => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    pub(crate) fn after(mut self, prefix: impl Into<OsString>) -> Template {
        self.0.insert(0, Part::Text(prefix.into()));
        self
    }

    /// The text as a manifest would spell it.
    pub fn written(&self) -> String {
        let spell = |part: &Part| match part {
            Part::Text(text) => text.to_string_lossy().replace("${", "$${"),
            Part::Variable(name, None) => format!("${{{name}}}"),
            Part::Variable(name, Some(default)) => format!("${{{name}:-{default}}}"),
        };
        self.0.iter().map(spell).collect()
    }

    /// Fills in the variables. One that `env` lacks is an error; values are not searched for more.
    pub fn expand(&self, env: &BTreeMap<OsString, OsString>) -> Result<OsString, Error> {
        self.fill(|name| {
            env.get(OsStr::new(name)).map(OsString::as_os_str).ok_or_else(|| {
                Error::new(format!("the manifest uses ${{{name}}}, which is not set in the box"))
                    .hint(format!("set it under `env`, add \"{name}\" to pass_env, or write $${{{name}}} for that very text"))
            })
        })
    }

    pub(crate) fn fill<'a>(
        &self,
        value: impl Fn(&str) -> Result<&'a OsStr, Error>,
    ) -> Result<OsString, Error> {
        let mut filled = OsString::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled.push(text),
                Part::Variable(name, None) => filled.push(value(name)?),
                Part::Variable(name, Some(default)) => filled
                    .push(value(name).ok().filter(|value| !value.is_empty()).unwrap_or(default.as_ref())),
            }
        }
        Ok(filled)
    }
}

fn not_a_variable() -> Error {
    Error::new("`${` must be followed by a variable's name and `}`")
        .hint("write `${NAME}` for a variable, or `$${` for a literal `${`, as a shell script needs")
}

/// Whether a shell would take `name` as a variable's name.
pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
