//! Decisions on GraphQL: by root field, and by argument.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::patterns::PathGlob;
use super::readings::names;
use super::{Asked, Content, MAX_LISTED, listed, steps};
use crate::glob::name_matches;
use crate::{Decision, Error, Origin, toml_string};

/// With no schema, this is all that we know of which field takes which argument.
const KNOWN: [(&str, &str); 2] = [("repository", "owner"), ("repository", "name")];

/// An `[http.graphql]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GraphqlRule {
    pub path: String,
    pub queries: Vec<String>,
    pub mutations: Vec<String>,
    /// `NAME` binds each argument or input field of that name. `FIELD.NAME` must also be given.
    pub arguments: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Query,
    Mutation,
}

/// A field at the top of an operation, under its real name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RootField {
    pub operation: Operation,
    pub name: String,
    pub arguments: Vec<Argument>,
}

/// One value among a field's arguments. Each item of a list is one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Argument {
    /// The names that lead to it, such as `input.repositoryId`.
    pub path: String,
    /// `None` for what equals no text: null, a missing variable, an input object, an empty list.
    pub value: Option<String>,
}

/// Reads `path` of `[http.graphql]`.
pub(crate) fn graphql_path(text: &str) -> Result<String, Error> {
    let path = text.trim().parse::<PathGlob>()?.text;
    if path.contains(['*', '%', ';']) || path.split('/').any(|name| name.ends_with('.')) {
        return Err(Error::new(format!("`{text}` is not one plain path")).hint("write \"/graphql\""));
    }
    Ok(format!("/{}", path.trim_matches('/')))
}

/// Reads an entry of `queries` or `mutations`, or a key of `arguments`.
pub(crate) fn graphql_name(text: &str) -> Result<String, Error> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_*".contains(c));
    match text.trim() {
        name if name.split('.').all(is_name) => Ok(name.to_owned()),
        _ => {
            Err(Error::new(format!("`{text}` is not a GraphQL name"))
                .hint("give each name an entry of its own"))
        }
    }
}

impl Operation {
    pub(super) fn key(self) -> &'static str {
        match self {
            Operation::Query => "queries",
            Operation::Mutation => "mutations",
        }
    }
}

impl RootField {
    fn label(&self) -> String {
        format!("{} {}", if self.operation == Operation::Query { "query" } else { "mutation" }, self.name)
    }

    /// The argument that a key of `arguments` requires of this field, if any.
    fn required<'k>(&self, key: &'k str) -> Option<&'k str> {
        let below = key.split_once('.').filter(|(field, _)| name_matches(field, &self.name));
        below.map(|(_, path)| path).or(Some(key).filter(|key| KNOWN.contains(&(&self.name, key))))
    }

    /// The values that a key of `arguments` binds.
    fn bound(&self, key: &str) -> impl Iterator<Item = Option<&str>> {
        let (required, nested) = (self.required(key), format!("*.{key}"));
        let is_bound = move |Argument { path, .. }: &&Argument| {
            required == Some(path) || name_matches(key, path) || name_matches(&nested, path)
        };
        self.arguments.iter().filter(is_bound).map(|argument| argument.value.as_deref())
    }

    /// Whether it keeps to one entry of `arguments`.
    fn keeps(&self, key: &str, wanted: &str) -> bool {
        self.required(key).is_none_or(|path| self.arguments.iter().any(|argument| argument.path == path))
            && self.bound(key).all(|value| value == Some(wanted))
    }
}

impl GraphqlRule {
    pub(super) fn fields(&self, operation: Operation) -> &[String] {
        match operation {
            Operation::Query => &self.queries,
            Operation::Mutation => &self.mutations,
        }
    }

    fn names(&self, field: &RootField) -> bool {
        field.name == "__typename"
            || self.fields(field.operation).iter().any(|glob| name_matches(glob, &field.name))
    }

    fn broken<'a>(&'a self, field: &RootField) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.arguments.iter().filter(|(key, wanted)| !field.keeps(key, wanted))
    }

    /// Servers also answer at `/graphql/anything` and `/graphql.json`.
    pub(super) fn guards(&self, folded: &str) -> bool {
        let own = self.path.to_ascii_lowercase();
        let path: String = names(folded).flat_map(|name| ["/", name]).collect();
        own == "/" && path.is_empty()
            || path.strip_prefix(&own).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '.']))
    }
}

impl<'a> Asked<'a> {
    /// The tables whose endpoint some server might take this path for.
    pub(super) fn endpoints(&self) -> impl Iterator<Item = (&'a GraphqlRule, &'a Origin)> {
        self.tables.graphql().filter(|(rule, _)| self.folded.each().any(|path| rule.guards(path)))
    }

    pub(super) fn graphql(&self, content: &Content) -> Decision {
        let is_here = |(rule, _): &(&GraphqlRule, &Origin)| names(&rule.path).eq(names(&self.url.path));
        let here: Vec<_> = self.endpoints().filter(is_here).collect();
        let Some((first, origin)) = here.first() else {
            let path = self.endpoints().next().map(|(rule, _)| rule.path.as_str()).unwrap_or_default();
            return Decision::deny(format!(
                "a server may take this path for {path}: send GraphQL to that very path"
            ));
        };
        if !matches!(self.method, "GET" | "POST") {
            return Decision::deny("GraphQL goes by GET or POST").by(origin);
        }
        let Content::Fields(fields) = content else {
            let names = here.iter().flat_map(|(rule, _)| rule.queries.iter().chain(&rule.mutations));
            return match listed(names.cloned()) {
                names if names.is_empty() => Decision::deny("queries and mutations are empty")
                    .fix(self.add_field("FIELD", Operation::Query)),
                names => Decision::allow(format!("GraphQL, only for the root fields {names}")),
            }
            .by(origin);
        };
        let passes = |field: &RootField| {
            here.iter().any(|(rule, _)| rule.names(field) && rule.broken(field).next().is_none())
        };
        let refusal = |field: &RootField| {
            let named = here.iter().map(|(rule, _)| rule).find(|rule| rule.names(field));
            self.refusal(field, named.unwrap_or(first), here.len() == 1)
        };
        let refusals: Vec<_> =
            fields.iter().filter(|field| !passes(field)).take(MAX_LISTED).map(refusal).collect();
        if refusals.is_empty() {
            return Decision::allow(listed(fields.iter().map(RootField::label))).by(origin);
        }
        let (reasons, fixes): (Vec<_>, Vec<_>) = refusals.into_iter().unzip();
        Decision::deny(listed(reasons.into_iter())).by(origin).fix(steps(fixes.into_iter()))
    }

    fn add_field(&self, name: &str, operation: Operation) -> String {
        let host = self.url.site.entry();
        format!("add {} to {}, in the [http.graphql] table for {host}", toml_string(name), operation.key())
    }

    /// Why `rule`, the nearest, does not let a field through; and the least that would.
    fn refusal(&self, field: &RootField, rule: &GraphqlRule, is_only: bool) -> (String, String) {
        let (label, key) = (field.label(), field.operation.key());
        let broken = rule.broken(field).next();
        let reason = match broken.filter(|_| rule.names(field)) {
            Some((name, wanted)) => format!("{label} needs {name} = {}", toml_string(wanted)),
            None => format!("{label} is not in {key}"),
        };
        if broken.is_none() && is_only {
            return (reason, self.add_field(&field.name, field.operation));
        }
        // A table of its own, bound to the values that were given.
        let given = |(name, wanted): (&String, &String)| {
            let value = field.bound(name).next().flatten().unwrap_or(wanted);
            field.keeps(name, value).then(|| format!("{} = {}", toml_string(name), toml_string(value)))
        };
        let arguments: Vec<_> = rule.arguments.iter().filter_map(given).collect();
        let fix = format!(
            "add a table: [[http]] with host = {} and graphql = {{ path = {}, {key} = [{}], arguments = {{ {} }} }}",
            toml_string(&self.url.site.entry()),
            toml_string(&rule.path),
            toml_string(&field.name),
            arguments.join(", ")
        );
        (reason, fix)
    }
}
