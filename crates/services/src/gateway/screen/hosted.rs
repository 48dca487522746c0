//! Tools that run at the provider. They reach the web and other accounts where no proxy of ours can see it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stockade_policy::ModelRoute;

use super::Endpoint;
use super::shape::{Object, Place, is_set, word};

/// The most hosted tools that one request may name. Each is an event in the record.
pub const MAX_TOOLS: usize = 32;
/// A longer `type` is no tool's name.
const MAX_NAME: usize = 64;

/// Tool types that reach nothing: the program runs them, or they search the request's own tools.
const HARMLESS: &[&str] = &[
    "function",
    "custom",
    "apply_patch",
    "bash",
    "browser_toolset",
    "computer",
    "computer_toolset",
    "computer_use",
    "local_shell",
    "memory",
    "text_editor",
    "tool_search",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
    "wait",
];

/// Fields of a request that turn a hosted tool on, and its name. The last four are of compatible servers.
const SWITCHES: &[(&str, &str)] = &[
    ("mcp_servers", "mcp"),
    ("container", "code_execution"),
    ("web_search_options", "web_search"),
    ("search_parameters", "web_search"),
    ("enable_search", "web_search"),
    ("data_sources", "file_search"),
    ("plugins", "plugins"),
];

/// Words in the name of a model that searches the web unasked.
const SEARCHING: &[&str] = &["search", "online", "sonar", "compound"];

/// What became of a hosted tool. The worst that befell it counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Named,
    Stripped,
    /// It cannot be taken out, for this reason.
    Refused(&'static str),
}

/// Takes the hosted tools that the route does not name out of `request`, and says what became of each.
pub fn strip(
    route: &ModelRoute,
    endpoint: Endpoint,
    model: &str,
    fetches: bool,
    request: &mut Object,
) -> BTreeMap<String, Fate> {
    let mut sieve = Sieve { route, fates: BTreeMap::new(), gone: BTreeSet::new(), kept: 0 };
    if fetches {
        sieve.passes("web_fetch", Fate::Refused("the provider would fetch a picture or file from a URL"));
    }
    let model = model.to_ascii_lowercase();
    let has_word = model.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| SEARCHING.contains(&word));
    if !matches!(endpoint, Endpoint::Embeddings) && (has_word || model.contains("deep-research")) {
        sieve.passes("web_search", Fate::Refused("this model searches the web by itself"));
    }
    let is_stored =
        request.get("prompt").is_some_and(Value::is_object) || request.get("preset").is_some_and(is_set);
    if is_stored || model.contains("@preset/") {
        sieve.passes(
            "stored_prompt",
            Fate::Refused("a prompt stored at the provider can bring any hosted tool"),
        );
    }
    for (field, name) in SWITCHES {
        if request.get(*field).is_some_and(is_set) && !sieve.passes(name, Fate::Stripped) {
            request.shift_remove(*field);
        }
    }
    let choice = request.get_mut("tool_choice").map(Value::take);
    sieve.object(request, Place::Request);
    sieve.mend(request, choice);
    sieve.fates
}

struct Sieve<'a> {
    route: &'a ModelRoute,
    fates: BTreeMap<String, Fate>,
    /// The `name` of each stripped tool, by which a `tool_choice` may call for it.
    gone: BTreeSet<String>,
    /// How many tools are still on offer.
    kept: usize,
}

impl Sieve<'_> {
    /// Whether the route names the hosted tool of this type. If not, its fate is `otherwise`.
    fn passes(&mut self, kind: &str, otherwise: Fate) -> bool {
        // Recorded as the route spells it, so that `could` gives the same answer.
        let named = self.route.names_hosted(plain(kind));
        let (name, is_named) = (named.unwrap_or_else(|| name_of(kind)), named.is_some());
        let fate = if is_named { Fate::Named } else { otherwise };
        if self.fates.len() <= MAX_TOOLS {
            let noted = self.fates.entry(name.into()).or_insert(fate);
            *noted = fate.max(*noted);
        }
        is_named
    }

    /// Finds lists of tools at any depth. Returns whether the object's own list was emptied.
    fn object(&mut self, object: &mut Object, place: Place) -> bool {
        let place = place.of(word(object, "type"));
        let is_definition = word(object, "type") == "tool_definition";
        let mut is_emptied = false;
        for (name, field) in object {
            match (name.as_str(), field) {
                ("tools", Value::Array(tools)) => {
                    let had_some = !tools.is_empty();
                    tools.retain_mut(|tool| self.keeps(tool, Fate::Stripped));
                    is_emptied = had_some && tools.is_empty();
                }
                ("tools", field @ (Value::Object(_) | Value::String(_))) => {
                    self.keeps(field, Fate::Refused("`tools` is not a list"));
                }
                ("definition", field) if is_definition => {
                    self.keeps(field, Fate::Refused("a message adds it, and cannot do without it"));
                }
                (name, field) => self.value(field, place.field(name)),
            }
        }
        is_emptied
    }

    fn value(&mut self, value: &mut Value, place: Place) {
        match value {
            _ if place == Place::Data => {}
            Value::Object(object) => drop(self.object(object, place)),
            Value::Array(items) => items.retain_mut(|item| match item {
                Value::Object(object) => {
                    !(self.object(object, place) && word(object, "type") == "additional_tools")
                }
                _ => {
                    self.value(item, place);
                    true
                }
            }),
            _ => {}
        }
    }

    fn keeps(&mut self, tool: &mut Value, otherwise: Fate) -> bool {
        let Value::Object(tool) = tool else { return self.passes("unknown", otherwise) };
        if word(tool, "type") == "namespace" {
            return !self.object(tool, Place::Protocol);
        }
        let is_kept = hosted_type(tool).is_none_or(|kind| self.passes(kind, otherwise));
        if is_kept {
            self.kept += 1;
        } else if tool.contains_key("name") {
            self.gone.insert(word(tool, "name").into());
        }
        is_kept
    }

    /// Puts `tool_choice` back if it can still be met, and drops what providers refuse without tools.
    fn mend(&mut self, request: &mut Object, choice: Option<Value>) {
        let is_bare = self.kept == 0 && self.fates.values().any(|fate| *fate == Fate::Stripped);
        if let Some(mut choice) = choice {
            if choice.as_object_mut().is_none_or(|choice| self.can_meet(choice)) {
                request.insert("tool_choice".into(), choice);
            } else {
                request.shift_remove("tool_choice");
            }
        }
        if is_bare {
            for field in ["tools", "tool_choice", "parallel_tool_calls"] {
                request.shift_remove(field);
            }
        }
    }

    fn can_meet(&mut self, choice: &mut Object) -> bool {
        match word(choice, "type") {
            "" | "auto" | "any" | "none" | "required" => true,
            "tool" => !self.gone.contains(word(choice, "name")),
            "allowed_tools" => match choice.get_mut("allowed_tools") {
                Some(Value::Object(inner)) => !self.object(inner, Place::Protocol),
                _ => !self.object(choice, Place::Protocol),
            },
            kind if self.fates.get(name_of(kind)) == Some(&Fate::Stripped) => false,
            _ => hosted_type(choice).is_none_or(|kind| self.passes(kind, Fate::Stripped)),
        }
    }
}

/// The type of a tool that the provider runs. A type that we do not know counts as one.
fn hosted_type(tool: &Object) -> Option<&str> {
    let kind = match tool.get("type") {
        Some(Value::String(kind)) => kind,
        // Messages lets a function leave out its type. Other servers name a hosted tool by its one field.
        None | Some(Value::Null) if tool.contains_key("name") || tool.contains_key("function") => {
            return None;
        }
        None => return Some(tool.keys().next().map_or("unknown", String::as_str)),
        Some(_) => return Some("unknown"),
    };
    let is_harmless = match name_of(kind) {
        "shell" => {
            tool.get("environment").is_none_or(|at| at.is_null() || at.get("type") == Some(&"local".into()))
        }
        "video_read" => word(tool, "execution") == "client",
        name => HARMLESS.contains(&name),
    };
    (!is_harmless).then_some(kind)
}

fn plain(kind: &str) -> &str {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
    if (1..=MAX_NAME).contains(&kind.len()) && kind.bytes().all(is_plain) { kind } else { "unknown" }
}

/// The name by which `hosted_tools` and the record know a type.
fn name_of(kind: &str) -> &str {
    ModelRoute::hosted_name(plain(kind))
}
