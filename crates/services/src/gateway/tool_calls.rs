//! Finds the tool calls in a reply, so that the record can tie what the program does next to them.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::Value;
use stockade_gate::Reservation;

use super::json::Lenient;

/// Unfinished calls of one stream, and their text together. More still pass to the box, unreported.
const MAX_OPEN_CALLS: usize = 128;
const MAX_OPEN_BYTES: usize = 256 << 10;

/// The calls that a stream has begun, by choice and index.
#[derive(Default)]
pub(super) struct ToolCalls(BTreeMap<(u64, u64), Call>);

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

impl ToolCalls {
    pub(super) fn whole(reply: &Value, to: &mut Reservation) {
        for call in reply.items("choices").iter().flat_map(|choice| choice.at("message").items("tool_calls"))
        {
            let (name, arguments) = chat_call(call);
            to.tool_call(call.text("id"), name, &arguments);
        }
        for block in reply.items("content").iter().filter(|block| block.text("type") == "tool_use") {
            to.tool_call(block.text("id"), block.text("name"), &text_of(block.at("input")));
        }
        reply.items("output").iter().for_each(|item| responses_item(item, to));
    }

    pub(super) fn event(&mut self, event: &Value, to: &mut Reservation) {
        let (block, index) = (event.at("content_block"), (0, event.number("index").unwrap_or(0)));
        match event.text("type") {
            "response.output_item.done" => responses_item(event.at("item"), to),
            "content_block_start" if block.text("type") == "tool_use" => {
                let given = block.at("input").as_object().is_some_and(|input| !input.is_empty());
                let input = if given { text_of(block.at("input")) } else { String::new() };
                self.add(index, block.text("id"), block.text("name"), &input);
            }
            "content_block_delta" if self.0.contains_key(&index) => {
                self.add(index, "", "", event.at("delta").text("partial_json"));
            }
            "content_block_stop" => self.close(index, to),
            _ => event.items("choices").iter().for_each(|choice| self.chat_choice(choice, to)),
        }
    }

    fn chat_choice(&mut self, choice: &Value, to: &mut Reservation) {
        let number = choice.number("index").unwrap_or(0);
        for call in choice.at("delta").items("tool_calls") {
            let index = (number, call.number("index").unwrap_or(0));
            let (name, arguments) = chat_call(call);
            self.add(index, call.text("id"), name, &arguments);
            // Some clients run a tool as soon as its arguments parse.
            let parses = |call: &Call| serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
            if arguments.trim_end().ends_with('}') && self.0.get(&index).is_some_and(parses) {
                self.close(index, to);
            }
        }
        if !choice.at("finish_reason").is_null() {
            let open: Vec<_> = self.0.keys().filter(|(of, _)| *of == number).copied().collect();
            open.into_iter().for_each(|index| self.close(index, to));
        }
    }

    /// Reports the calls that the stream left open.
    pub(super) fn finish(&mut self, to: &mut Reservation) {
        while let Some(index) = self.0.keys().next().copied() {
            self.close(index, to);
        }
    }

    fn add(&mut self, index: (u64, u64), id: &str, name: &str, arguments: &str) {
        let held: usize =
            self.0.values().map(|call| call.id.len() + call.name.len() + call.arguments.len()).sum();
        let is_full = self.0.len() >= MAX_OPEN_CALLS && !self.0.contains_key(&index);
        if is_full || held + id.len() + name.len() + arguments.len() > MAX_OPEN_BYTES {
            return;
        }
        let call = self.0.entry(index).or_default();
        for (field, text) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(text);
            }
        }
        call.arguments.push_str(arguments);
    }

    fn close(&mut self, index: (u64, u64), to: &mut Reservation) {
        if let Some(call) = self.0.remove(&index).filter(|call| !call.name.is_empty()) {
            to.tool_call(&call.id, &call.name, &call.arguments);
        }
    }
}

/// The name and arguments of a Chat tool call, or of a piece of one.
fn chat_call(call: &Value) -> (&str, String) {
    match call.at("custom") {
        Value::Null => (call.at("function").text("name"), text_of(call.at("function").at("arguments"))),
        custom => (custom.text("name"), text_of(custom.at("input"))),
    }
}

fn responses_item(item: &Value, to: &mut Reservation) {
    let (name, arguments) = match item.text("type") {
        "function_call" => (item.text("name"), "arguments"),
        "custom_tool_call" => (item.text("name"), "input"),
        "local_shell_call" => ("local_shell", "action"),
        "shell_call" => ("shell", "action"),
        "computer_call" => ("computer", "action"),
        "apply_patch_call" => ("apply_patch", "operation"),
        _ => return,
    };
    to.tool_call(item.text("call_id"), name, &text_of(item.at(arguments)));
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
