//! Changes the entries of a TOML array, and keeps its comments and its layout.

use stockade_policy::toml_string;
use toml_edit::{Array, RawString, Value};

/// A longer list gets a line for each entry.
const MAX_WIDTH: usize = 88;

/// An entry's text: a string's contents, or a number's digits.
pub fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_integer().map(|number| number.to_string()))
}

/// A string whose spelling is safe to print.
pub fn string(text: &str) -> Value {
    toml_string(text).parse().unwrap_or_else(|_| text.into())
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

/// The source of an array that holds `wanted`. A comment goes only with a dropped entry on its own line.
pub fn rewrite(old: &Array, wanted: &[String], are_numbers: bool) -> String {
    let mut rows = Rows { lines: vec![String::new()], entries: Vec::new(), takes_comment: true };
    let mut kept = Vec::new();
    for value in old {
        rows.gap(raw(value.decor().prefix()));
        match text_of(value).filter(|text| wanted.contains(text) && !kept.contains(text)) {
            Some(text) => {
                rows.entry(value.clone().decorated("", "").to_string());
                kept.push(text);
            }
            None => rows.takes_comment = false,
        }
        rows.gap(raw(value.decor().suffix()));
    }
    rows.gap(raw(Some(old.trailing())));
    for text in wanted.iter().filter(|text| !kept.contains(text)) {
        rows.entry(if are_numbers { text.clone() } else { toml_string(text) });
    }

    let flat = rows.entries.join(", ");
    let had_lines = old.clone().to_string().trim().contains('\n');
    if !had_lines && flat.len() <= MAX_WIDTH {
        return format!("[{flat}]");
    }
    format!("[{}\n]", rows.lines.join("\n    "))
}

struct Rows {
    /// The first is the rest of the opening bracket's line.
    lines: Vec<String>,
    entries: Vec<String>,
    /// Whether the last of `lines` is where a comment at the end of this line belongs.
    takes_comment: bool,
}

impl Rows {
    fn entry(&mut self, source: String) {
        self.lines.push(format!("{source},"));
        self.entries.push(source);
        self.takes_comment = true;
    }

    /// Takes the comments from the white space between two entries.
    fn gap(&mut self, text: &str) {
        for (index, comment) in text.split('\n').map(str::trim).enumerate() {
            match self.lines.last_mut() {
                _ if comment.is_empty() => {}
                Some(line) if index == 0 && self.takes_comment => *line += &format!(" {comment}"),
                _ if index == 0 => {}
                _ => self.lines.push(comment.to_owned()),
            }
        }
    }
}
