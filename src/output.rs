//! Data goes to standard output, and our own words to standard error.

use std::io::{self, Write};
use std::sync::OnceLock;

use serde::Serialize;
use stockade_policy::printable;
use stockade_record::printable_json;

use crate::error::{Error, Result};

type Say = Box<dyn Fn(&str) + Send + Sync>;

static DIVERTED: OnceLock<Say> = OnceLock::new();

/// From now on our own words go to `say`, and standard error is the program's alone.
pub fn divert(say: impl Fn(&str) + Send + Sync + 'static) {
    let _ = DIVERTED.set(Box::new(say));
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(&format!("{}\n", printable_json(&serde_json::to_string_pretty(value)?)))
}

/// Says something as stockade. Whatever the text holds, only its line ends reach the terminal as controls.
pub fn note(text: &str) {
    let lines: Vec<_> = text.lines().map(printable).collect();
    say(&format!("stockade: {}\n", lines.join("\n")));
}

/// Writes finished, printable text to standard error.
pub fn say(text: &str) {
    match DIVERTED.get() {
        Some(say) => say(text),
        // If that fails there is nowhere left to say so.
        None => drop(io::stderr().write_all(text.as_bytes())),
    }
}

/// Lines up the columns, and makes each cell printable.
pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        // A row's last cell may run on without pushing the others aside.
        let cells = rows.iter().filter(|row| column + 1 < row.len()).filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<_>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
