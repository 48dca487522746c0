//! Ties what the box does to the model call, and the tool call, that led to it.
//!
//! This explains and never decides: the program is free to do what no model asked for.

use std::collections::VecDeque;

use serde_json::Value;
use stockade_record::Event;

use crate::gate::Gate;
use crate::personal;

/// Commands that wait for their exec.
const MAX_ASKED: usize = 64;
/// So much of a command is compared, and so much of a tool's arguments read.
const MAX_WORDS: usize = 64;
const MAX_WORD: usize = 256;
const MAX_ARGUMENTS: usize = 1 << 20;
/// So much of a tool call is recorded.
const MAX_DETAIL: usize = 200;
const MAX_ID: usize = 128;

/// Where tools take a command.
const COMMAND_KEYS: [&str; 4] = ["command", "cmd", "commands", "script"];
/// Where others take what they work on. No key here holds a file's content.
const SUBJECT_KEYS: [&str; 7] = ["file_path", "filePath", "path", "notebook_path", "url", "pattern", "name"];

#[derive(Default)]
pub(crate) struct Turns {
    pub(crate) current: u64,
    /// The `seq` of the latest tool call.
    last_asked: u64,
    asked: VecDeque<Asked>,
}

struct Asked {
    turn: u64,
    id: String,
    words: Vec<String>,
    started: bool,
}

impl Turns {
    /// A side call, such as for a title, does not take the turn from a tool call that came while it ran.
    pub(crate) fn replying(&mut self, turn: u64, opened: u64) {
        if opened > self.last_asked {
            self.current = turn;
        }
    }

    /// The tool call that asked for this command line. Its turn becomes the current one.
    fn exec(&mut self, words: &[String]) -> Option<String> {
        let current = self.current;
        self.asked.retain(|asked| !asked.started || asked.turn == current);
        let fitting = self.asked.iter_mut().rev().filter(|asked| holds(words, &asked.words));
        let asked = fitting.max_by_key(|asked| (asked.turn, asked.words.len(), !asked.started))?;
        (asked.started, self.current) = (true, asked.turn);
        Some(asked.id.clone())
    }
}

impl Gate {
    pub(crate) fn tool_call(&self, turn: u64, id: &str, name: &str, arguments: &str) {
        let arguments = start(arguments, MAX_ARGUMENTS);
        let json = serde_json::from_str::<Value>(arguments).ok();
        let commands = json.as_ref().map_or_else(|| commands_in_code(arguments), commands_in_json);
        let named = || SUBJECT_KEYS.iter().find_map(|key| json.as_ref()?.get(key)?.as_str());
        let detail = commands.first().map(String::as_str).or_else(named).map(detail);
        let id = start(id, MAX_ID);
        let event = Event {
            turn,
            call: Some(id.into()),
            detail: detail.map(Into::into),
            ..Event::new("call", start(name, MAX_ID))
        };
        let seq = self.note(event);
        let turns = &mut self.log().turns;
        (turns.current, turns.last_asked) = (turn, seq.unwrap_or(0));
        for command in commands.iter().take(MAX_ASKED) {
            if turns.asked.len() == MAX_ASKED {
                turns.asked.pop_front();
            }
            let words = words(command).take(MAX_WORDS).collect();
            turns.asked.push_back(Asked { turn, id: id.to_owned(), words, started: false });
        }
    }

    /// The id of the tool call that asked for a program with these arguments. They are read only if
    /// some command has been asked for, and are not kept.
    pub fn call_behind(&self, arguments: impl FnOnce() -> Vec<String>) -> Option<String> {
        if self.log().turns.asked.is_empty() {
            return None;
        }
        let words: Vec<_> = arguments().iter().flat_map(|argument| words(argument)).collect();
        self.log().turns.exec(&words)
    }
}

fn start(text: &str, most: usize) -> &str {
    text.split_at(text.floor_char_boundary(most)).0
}

/// The first line only, since what follows is often a file's content.
fn detail(command: &str) -> String {
    let whole = personal::redact(start(command.trim(), 64 * MAX_DETAIL));
    let shown = start(whole.lines().next().unwrap_or_default(), MAX_DETAIL);
    format!("{shown}{}", if shown.len() < whole.len() { "…" } else { "" })
}

fn commands_in_json(arguments: &Value) -> Vec<String> {
    let found = COMMAND_KEYS.iter().find_map(|key| Some((*key, arguments.get(key)?)));
    let texts = |list: &[Value]| list.iter().filter_map(Value::as_str).map(str::to_owned).collect::<Vec<_>>();
    match found {
        Some((_, Value::String(command))) => vec![command.clone()],
        Some(("commands", Value::Array(commands))) => texts(commands),
        Some((_, Value::Array(words))) => vec![texts(words).join(" ")],
        _ => Vec::new(),
    }
}

/// Codex can ask for tools in JavaScript: `tools.exec_command({cmd: "ls"})`.
fn commands_in_code(code: &str) -> Vec<String> {
    let literal = |after: &str| {
        let value = after.trim_start_matches('"').trim_start().strip_prefix(':')?.trim_start();
        let mut values =
            serde_json::Deserializer::from_str(value.starts_with('"').then_some(value)?).into_iter();
        values.next()?.ok()
    };
    let places = COMMAND_KEYS.iter().flat_map(|key| code.match_indices(key)).take(MAX_ASKED);
    places.filter_map(|(at, key)| literal(code.get(at + key.len()..)?)).collect()
}

/// Agents wrap a command in a script of their own, quote it, and redirect its input. This sees past that.
fn words(text: &str) -> impl Iterator<Item = String> {
    let bare = |word: &str| start(word, MAX_WORD).replace(['\'', '"', '\\'], "");
    text.split_whitespace().map(bare).filter(|word| !matches!(word.as_str(), "" | "<" | "/dev/null"))
}

fn holds(line: &[String], command: &[String]) -> bool {
    let Some((program, arguments)) = command.split_first() else { return false };
    let name = |word| str::rsplit(word, '/').next();
    line.windows(command.len())
        .filter_map(<[_]>::split_first)
        .any(|(first, rest)| rest == arguments && name(first) == name(program))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(line: &str, command: &str) -> bool {
        holds(&words(line).collect::<Vec<_>>(), &words(command).collect::<Vec<_>>())
    }

    #[test]
    fn a_command_is_found_through_an_agents_wrapping() {
        let wrapped = r#"/bin/bash -c source x.sh && eval 'echo '"'"'a b'"'"' < /dev/null | wc' && pwd"#;
        assert!(fits(wrapped, "echo 'a b' | wc"));
        assert!(fits("/usr/bin/ls -l", "ls -l"));
        assert!(!fits("false -l", "ls -l") && !fits("ls", "ls -l") && !fits("ls", " "));
    }

    #[test]
    fn commands_are_read_from_each_shape_of_call() {
        assert_eq!(commands_in_json(&serde_json::json!({"command": ["sh", "-c", "ls"]})), ["sh -c ls"]);
        assert_eq!(commands_in_json(&serde_json::json!({"commands": ["a", "b"]})), ["a", "b"]);
        assert_eq!(
            commands_in_code(r#"await tools.exec_command({cmd: "a \"b\""}); f({"cmd":"c"})"#),
            ["a \"b\"", "c"]
        );
        assert_eq!(detail("cat > notes <<E\nprivate\nE"), "cat > notes <<E…");
    }
}
