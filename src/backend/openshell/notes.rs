//! Where a translation differs from its original.

use serde::Serialize;
use stockade_policy::printable;

use crate::error::Result;
use crate::output;

/// A note may quote a hostile policy.
const MAX_CHARS: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    More,
    Less,
    NotCarried,
}

#[derive(Serialize)]
struct Note {
    kind: Kind,
    /// The place in the original.
    at: String,
    note: String,
}

#[derive(Default, Serialize)]
pub struct Notes(Vec<Note>);

impl Notes {
    pub fn add(&mut self, kind: Kind, at: &str, note: &str) {
        let short = |text: &str| printable(&format!("{text:.MAX_CHARS$}")).into_owned();
        self.0.push(Note { kind, at: short(at), note: short(note) });
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let titles = [
            (Kind::More, "allows more"),
            (Kind::Less, "allows less"),
            (Kind::NotCarried, "not carried over"),
        ];
        titles.into_iter().flat_map(|(kind, title)| {
            let notes = self.0.iter().filter(move |note| note.kind == kind);
            notes.map(move |Note { at, note, .. }| format!("{title}: {at}: {note}"))
        })
    }

    /// `body` below a title and the notes, as comments that TOML and YAML both take.
    pub fn above(&self, title: &str, body: &str) -> String {
        let notes: String = self.lines().map(|line| format!("# {line}\n")).collect();
        format!("# {}\n{notes}\n{body}", printable(title))
    }

    /// Prints the translation, and says the notes too, since that is seldom read as it goes by.
    pub fn print(&self, field: &str, text: &str, json: bool) -> Result<u8> {
        if json {
            output::json(&serde_json::json!({ field: text, "notes": self }))?;
        } else {
            output::print(text)?;
            self.lines().for_each(|line| output::note(&line));
        }
        Ok(0)
    }
}
