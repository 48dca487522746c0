//! How each API cuts a text into the events of a stream.

use serde_json::{Value, json};

use super::Endpoint;
use super::shape::{Object, word};

/// The fields by which a Responses event says which text it belongs to.
const RESPONSES_INDEXES: [&str; 4] = ["output_index", "content_index", "summary_index", "command_index"];

/// Where an event holds a piece of a longer text.
pub struct Piece {
    pub pointer: String,
    /// The text is a tool's arguments.
    pub is_json: bool,
    /// The sort of text, and which one of that sort.
    sort: String,
    indexes: Vec<Value>,
}

impl Piece {
    pub fn is_same_text(&self, other: &Piece) -> bool {
        self.sort == other.sort && self.indexes == other.indexes
    }
}

fn field(value: &Value, name: &str) -> Value {
    value.get(name).cloned().unwrap_or_default()
}

fn kind(event: &Value) -> &str {
    event.as_object().map_or("", |event| word(event, "type"))
}

fn list<'a>(value: &'a Value, name: &str) -> &'a [Value] {
    value.get(name).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn of(endpoint: Endpoint, event: &Value) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut add = |pointer: String, sort: &str, indexes| {
        if event.pointer(&pointer).is_some_and(Value::is_string) {
            pieces.push(Piece { pointer, is_json: sort.contains("arguments"), sort: sort.into(), indexes });
        }
    };
    match (endpoint, kind(event)) {
        (Endpoint::Messages, "content_block_start") => {
            add("/content_block/text".into(), "text", vec![field(event, "index")]);
        }
        (Endpoint::Messages, "content_block_delta") => {
            add("/delta/text".into(), "text", vec![field(event, "index")]);
            add("/delta/partial_json".into(), "arguments", vec![field(event, "index")]);
        }
        (Endpoint::Responses, sort) if sort.ends_with(".delta") => {
            add("/delta".into(), sort, RESPONSES_INDEXES.map(|name| field(event, name)).into());
        }
        (Endpoint::Chat, _) => {
            for (at, choice) in list(event, "choices").iter().enumerate() {
                let Some(delta) = choice.get("delta") else { continue };
                let texts = ["content", "refusal", "reasoning", "reasoning_content"];
                for sort in texts.into_iter().chain(["function_call/arguments", "audio/transcript"]) {
                    add(format!("/choices/{at}/delta/{sort}"), sort, vec![field(choice, "index")]);
                }
                for (call_at, call) in list(delta, "tool_calls").iter().enumerate() {
                    for sort in ["function/arguments", "custom/input"] {
                        let pointer = format!("/choices/{at}/delta/tool_calls/{call_at}/{sort}");
                        add(pointer, sort, vec![field(choice, "index"), field(call, "index")]);
                    }
                }
            }
        }
        _ => {}
    }
    pieces
}

/// Whether no more of the piece's text comes after this event.
pub fn ends(endpoint: Endpoint, event: &Value, piece: &Piece) -> bool {
    let is_its = |holder: &Value| piece.indexes.first() == Some(&field(holder, "index"));
    match (endpoint, kind(event)) {
        (_, "error") => true,
        (Endpoint::Messages, "content_block_stop") => is_its(event),
        (Endpoint::Messages, "message_delta" | "message_stop") => true,
        (Endpoint::Responses, "response.completed" | "response.incomplete" | "response.failed") => true,
        (Endpoint::Responses, kind) if kind.ends_with(".done") => {
            let mut indexes = RESPONSES_INDEXES.iter().zip(&piece.indexes);
            indexes.all(|(name, index)| event.get(name).is_none_or(|other| other == index))
        }
        (Endpoint::Chat, _) => {
            let is_done = |choice: &Value| {
                choice.get("finish_reason").and_then(Value::as_str).is_some_and(|why| !why.is_empty())
            };
            list(event, "choices").iter().any(|choice| is_done(choice) && is_its(choice))
        }
        _ => false,
    }
}

/// An event like this one that goes on with the piece's text and says nothing else, and where the text goes.
pub fn carrier(endpoint: Endpoint, event: &Value, piece: &Piece) -> (Value, String) {
    let keep = |names: &[&str]| -> Object {
        names.iter().filter_map(|name| Some((name.to_string(), event.get(name)?.clone()))).collect()
    };
    let index = piece.indexes.first();
    match endpoint {
        Endpoint::Messages => {
            let (kind, name) =
                if piece.is_json { ("input_json_delta", "partial_json") } else { ("text_delta", "text") };
            let event =
                json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, name: ""}});
            (event, format!("/delta/{name}"))
        }
        Endpoint::Chat => {
            let mut delta = piece.sort.rsplit('/').fold(json!(""), |inner, name| json!({name: inner}));
            let mut pointer = piece.sort.clone();
            if let (Some(call), Some(fields)) = (piece.indexes.get(1), delta.as_object_mut()) {
                fields.insert("index".into(), call.clone());
                delta = json!({"tool_calls": [delta]});
                pointer.insert_str(0, "tool_calls/0/");
            }
            let mut event = keep(&["id", "object", "created", "model"]);
            event.insert("choices".into(), json!([{"index": index, "delta": delta, "finish_reason": null}]));
            (event.into(), format!("/choices/0/delta/{pointer}"))
        }
        _ => {
            let mut carrier = keep(&["type", "sequence_number", "item_id", "delta"]);
            carrier.extend(keep(&RESPONSES_INDEXES));
            carrier.extend(event.get("logprobs").map(|_| ("logprobs".into(), json!([]))));
            (carrier.into(), "/delta".into())
        }
    }
}
