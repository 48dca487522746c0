//! A provider that says back what it was first told, as text and in a tool call, three characters an event.

use std::io;

use serde_json::{Value, json};

use crate::gateway::provider::{Reply, Seen};

pub fn answer(seen: &Seen, reply: Reply) -> io::Result<()> {
    let said = seen.body.get("input").unwrap_or(&seen.body["messages"]);
    let Some(text) = said[0]["content"].as_str() else { return reply.usual(seen) };
    let arguments = json!({"text": text}).to_string();
    let (whole, events) = match seen.path.rsplit('/').next() {
        Some("completions") => chat(text, &arguments),
        Some("responses") => responses(text, &arguments),
        Some("messages") => messages(text, &arguments),
        _ => return reply.usual(seen),
    };
    if seen.body["stream"] == true { reply.stream(&events) } else { reply.json(200, &whole) }
}

fn cut(text: &str, event: impl Fn(&str) -> Value) -> Vec<Value> {
    text.as_bytes().chunks(3).map(|piece| event(str::from_utf8(piece).unwrap())).collect()
}

fn chat(text: &str, arguments: &str) -> (Value, Vec<Value>) {
    let chunk = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    let calls = |arguments: &str| json!([{"index": 0, "function": {"arguments": arguments}}]);
    let events = [
        cut(text, |piece| chunk(json!({"content": piece}))),
        cut(arguments, |piece| chunk(json!({"tool_calls": calls(piece)}))),
        vec![json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}), json!("[DONE]")],
    ];
    (json!({"choices": [{"message": {"content": text, "tool_calls": calls(arguments)}}]}), events.concat())
}

fn responses(text: &str, arguments: &str) -> (Value, Vec<Value>) {
    let message = json!({"type": "message", "content": [{"type": "output_text", "text": text}]});
    let call = json!({"type": "function_call", "call_id": "c", "name": "save", "arguments": arguments});
    let whole = json!({"output": [message, call]});
    let item = |at: usize, kind: &str, text| {
        let mut events = cut(text, |piece| json!({"type": kind, "output_index": at, "delta": piece}));
        let item = &whole["output"][at];
        events.push(json!({"type": "response.output_item.done", "output_index": at, "item": item}));
        events
    };
    let events = [
        item(0, "response.output_text.delta", text),
        item(1, "response.function_call_arguments.delta", arguments),
        vec![json!({"type": "response.completed", "response": whole})],
    ];
    (whole, events.concat())
}

fn messages(text: &str, arguments: &str) -> (Value, Vec<Value>) {
    let block = |at: usize, start: Value, kind: &str, field: &str, text| {
        let delta = |piece: &str| json!({"type": kind, field: piece});
        let events = [
            vec![json!({"type": "content_block_start", "index": at, "content_block": start})],
            cut(text, |piece| json!({"type": "content_block_delta", "index": at, "delta": delta(piece)})),
            vec![json!({"type": "content_block_stop", "index": at})],
        ];
        events.concat()
    };
    let call = |input| json!({"type": "tool_use", "id": "t", "name": "save", "input": input});
    let events = [
        block(0, json!({"type": "text", "text": ""}), "text_delta", "text", text),
        block(1, call(json!({})), "input_json_delta", "partial_json", arguments),
        vec![json!({"type": "message_stop"})],
    ];
    (json!({"content": [{"type": "text", "text": text}, call(json!({"text": text}))]}), events.concat())
}
