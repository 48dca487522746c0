//! Lists the root fields of a GraphQL document, with the values of their arguments.
//!
//! Aliases and directives are ignored: a field that `@skip` might leave out counts all the same.

use std::collections::{HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection};
use serde_json::{Map, Value};
use stockade_policy::{Argument, Operation, RootField};

use super::Unread;

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 100_000;
/// The root fields, fragments and values that a whole request may expand to.
const MAX_STEPS: usize = 10_000;
/// The longest name or path of names. A longer value equals nothing.
const MAX_TEXT: usize = 512;

const MALFORMED: &str = "the GraphQL query cannot be parsed";

#[derive(Default)]
pub(super) struct Fields {
    pub(super) found: Vec<RootField>,
    steps: usize,
}

/// The variables of one operation.
struct Scope<'a> {
    given: &'a Map<String, Value>,
    /// Those that it declares, with their defaults.
    declared: HashMap<String, Option<cst::Value>>,
}

impl Fields {
    pub(super) fn add(&mut self, text: &str, variables: &Map<String, Value>) -> Result<(), Unread> {
        // Servers differ on whether these end a comment.
        let is_odd = |c: char| c.is_control() && !"\t\n".contains(c) || "\u{2028}\u{2029}".contains(c);
        if text.split("\r\n").any(|line| line.contains(is_odd)) {
            return Err("the GraphQL query holds a control character".into());
        }
        let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
        if tree.errors().any(apollo_parser::Error::is_limit) {
            return Err("the GraphQL query is over 64 levels deep or 100,000 tokens long".into());
        } else if let Some(error) = tree.errors().next() {
            return Err(Unread::Refused(format!("{MALFORMED}, at byte {}", error.index()).into()));
        }
        let (mut operations, mut fragments) = (Vec::new(), HashMap::new());
        for definition in tree.document().definitions() {
            self.step()?;
            match definition {
                Definition::OperationDefinition(operation) => operations.push(operation),
                Definition::FragmentDefinition(fragment) => {
                    let name = name(fragment.fragment_name().and_then(|name| name.name()))?;
                    if fragments.insert(name, fragment.selection_set().ok_or(MALFORMED)?).is_some() {
                        return Err("the GraphQL query defines a fragment twice".into());
                    }
                }
                _ => return Err("the GraphQL query holds a part of a schema".into()),
            }
        }
        if operations.is_empty() {
            return Err("the GraphQL query holds no operation".into());
        }
        Ok(operations.iter().try_for_each(|operation| self.operation(operation, &fragments, variables))?)
    }

    fn operation(
        &mut self,
        definition: &cst::OperationDefinition,
        fragments: &HashMap<String, cst::SelectionSet>,
        given: &Map<String, Value>,
    ) -> Result<(), &'static str> {
        let operation = match definition.operation_type() {
            Some(kind) if kind.mutation_token().is_some() => Operation::Mutation,
            Some(kind) if kind.query_token().is_none() => {
                return Err("no rule can allow a GraphQL subscription");
            }
            _ => Operation::Query,
        };
        let mut scope = Scope { given, declared: HashMap::new() };
        for variable in definition.variable_definitions().iter().flat_map(|list| list.variable_definitions())
        {
            let default = variable.default_value().and_then(|default| default.value());
            if scope.declared.insert(name(variable.variable().and_then(|it| it.name()))?, default).is_some() {
                return Err("the GraphQL query declares a variable twice");
            }
        }
        // Each fragment is opened once, so neither a cycle nor a doubling costs anything.
        let (mut open, mut opened) = (vec![definition.selection_set().ok_or(MALFORMED)?], HashSet::new());
        while let Some(set) = open.pop() {
            for selection in set.selections() {
                self.step()?;
                match selection {
                    Selection::Field(field) => self.field(operation, &field, &scope)?,
                    Selection::InlineFragment(inline) => open.push(inline.selection_set().ok_or(MALFORMED)?),
                    Selection::FragmentSpread(spread) => {
                        let name = name(spread.fragment_name().and_then(|name| name.name()))?;
                        let set =
                            fragments.get(&name).ok_or("the GraphQL query lacks a fragment that it uses")?;
                        open.extend(opened.insert(name).then(|| set.clone()));
                    }
                }
            }
        }
        Ok(())
    }

    fn field(&mut self, operation: Operation, field: &cst::Field, scope: &Scope) -> Result<(), &'static str> {
        self.found.push(RootField { operation, name: name(field.name())?, arguments: Vec::new() });
        let mut arguments = field.arguments().into_iter().flat_map(|list| list.arguments());
        arguments.try_for_each(|argument| self.literal(&name(argument.name())?, argument.value(), scope))
    }

    fn literal(&mut self, path: &str, value: Option<cst::Value>, scope: &Scope) -> Result<(), &'static str> {
        self.step()?;
        match value.ok_or(MALFORMED)? {
            cst::Value::Variable(variable) => {
                let name = name(variable.name())?;
                match (scope.declared.get(&name), scope.given.get(&name)) {
                    (Some(_), Some(given)) => self.given(path, given),
                    // A default holds no variable: the parser has seen to that.
                    (Some(default @ Some(_)), None) => self.literal(path, default.clone(), scope),
                    _ => self.argument(path, None),
                }
            }
            cst::Value::ListValue(list) if list.values().next().is_some() => {
                list.values().try_for_each(|item| self.literal(path, Some(item), scope))
            }
            cst::Value::ObjectValue(object) => {
                self.argument(path, None)?;
                let mut entries = object.object_fields();
                entries.try_for_each(|it| {
                    self.literal(&format!("{path}.{}", name(it.name())?), it.value(), scope)
                })
            }
            cst::Value::ListValue(_) | cst::Value::NullValue(_) => self.argument(path, None),
            scalar => self.argument(path, scalar_text(&scalar).as_deref()),
        }
    }

    fn given(&mut self, path: &str, value: &Value) -> Result<(), &'static str> {
        self.step()?;
        match value {
            Value::Array(items) if !items.is_empty() => {
                items.iter().try_for_each(|item| self.given(path, item))
            }
            Value::Object(entries) => {
                self.argument(path, None)?;
                // A dot in a key must not pass for a step of the path.
                let below = |key: &str| format!("{path}.{}", key.replace('.', " "));
                entries.iter().try_for_each(|(key, value)| self.given(&below(key), value))
            }
            Value::Array(_) | Value::Null => self.argument(path, None),
            Value::String(text) => self.argument(path, Some(text)),
            scalar => self.argument(path, Some(&scalar.to_string())),
        }
    }

    fn argument(&mut self, path: &str, value: Option<&str>) -> Result<(), &'static str> {
        if path.len() > MAX_TEXT {
            return Err("the name of a GraphQL argument is too long");
        }
        let value = value.filter(|value| value.len() <= MAX_TEXT).map(str::to_owned);
        self.found.last_mut().ok_or(MALFORMED)?.arguments.push(Argument { path: path.to_owned(), value });
        Ok(())
    }

    fn step(&mut self) -> Result<(), &'static str> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            Err("the GraphQL request has over 10,000 root fields and values")
        } else {
            Ok(())
        }
    }
}

fn name(node: Option<cst::Name>) -> Result<String, &'static str> {
    let token = node.and_then(|name| name.ident_token()).ok_or(MALFORMED)?;
    let text = Some(token.text()).filter(|text| text.len() <= MAX_TEXT);
    text.map(str::to_owned).ok_or("a GraphQL name is too long")
}

/// `None` for a string that is written in a way that JSON does not share, unless it is plain.
fn scalar_text(value: &cst::Value) -> Option<String> {
    let token = value.syntax().first_token().filter(|token| token.text().len() <= 6 * MAX_TEXT)?;
    match token.text().strip_prefix("\"\"\"").and_then(|rest| rest.strip_suffix("\"\"\"")) {
        Some(block) => {
            Some(block.to_owned()).filter(|block| !block.contains(['\\', '\n']) && block.trim() == block)
        }
        None if token.text().starts_with('"') => serde_json::from_str(token.text()).ok(),
        None => Some(token.text().to_owned()),
    }
}
