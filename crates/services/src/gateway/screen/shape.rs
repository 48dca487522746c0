//! What the APIs' JSON means, as far as the screen must know it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub type Object = Map<String, Value>;

/// The field `name` if it is a string, else nothing.
pub fn word<'a>(object: &'a Object, name: &str) -> &'a str {
    // Most objects have few fields, and comparing them is quicker than hashing.
    object.iter().find(|(key, _)| *key == name).and_then(|(_, value)| value.as_str()).unwrap_or_default()
}

/// Gives fields their new names, and keeps their order.
pub fn rename(object: &mut Object, mut names: BTreeMap<String, String>) {
    if !names.is_empty() {
        let fields = std::mem::take(object).into_iter();
        *object = fields.map(|(name, field)| (names.remove(&name).unwrap_or(name), field)).collect();
    }
}

/// Whether a field that is there says anything.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

/// Where a value stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The top of a request, whatever `type` it claims.
    Request,
    /// The provider acts on its fields and types.
    Protocol,
    /// The call of a tool, whose `input` is data.
    ToolUse,
    /// A stored prompt's variables: the program names them, and the provider acts on their values.
    Variables,
    /// It is the program's own: a schema, a tool's arguments, metadata. A `type` means nothing here.
    Data,
}

impl Place {
    /// The place of an object that stands here, given its `type`.
    pub fn of(self, kind: &str) -> Place {
        if self == Place::Protocol && kind.ends_with("tool_use") { Place::ToolUse } else { self }
    }

    /// The place of its field `name`.
    pub fn field(self, name: &str) -> Place {
        match (self, name) {
            (Place::Data, _) | (Place::ToolUse, "input") => Place::Data,
            (Place::Variables, _) => Place::Protocol,
            (_, "variables") => Place::Variables,
            (
                _,
                "arguments" | "client_metadata" | "env" | "guided_json" | "input_examples" | "input_schema"
                | "json_schema" | "metadata" | "output_schema" | "parameters" | "schema",
            ) => Place::Data,
            _ => Place::Protocol,
        }
    }
}

/// The fields of this object that the provider signed or encrypted, and refuses if they come back changed.
/// They are neither masked nor restored: the model wrote them from text that was masked already.
pub fn sealed(object: &Object, kind: &str) -> &'static [&'static str] {
    let is_signed = || !word(object, "signature").is_empty();
    match kind {
        "thinking" if is_signed() => &["thinking"],
        "reasoning.text" if is_signed() => &["text"],
        "compaction" if is_signed() => &["content"],
        _ => &[],
    }
}

/// Whether this string is an id or a blob of the provider's, in which a detector could fire by chance.
pub fn is_opaque(kind: &str, name: &str, value: &str) -> bool {
    let is_named = match name {
        "id" | "call_id" | "tool_call_id" | "tool_use_id" | "item_id" | "previous_response_id" => true,
        "signature" | "thought_signature" | "fingerprint" => true,
        "data" => matches!(kind, "redacted_thinking" | "reasoning.encrypted"),
        _ => name.starts_with("encrypted_"),
    };
    is_named && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte))
}
