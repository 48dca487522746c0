//! What the targets in `fuzz/` reach of this crate.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::OnceLock;

use crate::{Notice, Screen, confine};

/// The dynamic loader that the file names.
pub fn loader(program: &Path) {
    confine::loader_of(program);
}

/// The box's output reaches the terminal unchanged, and our notice never lands inside a character.
pub fn screen(scratch: &Path, data: &[u8]) {
    static TERMINAL: OnceLock<File> = OnceLock::new();
    let path = scratch.join("terminal");
    let terminal = TERMINAL.get_or_init(|| File::options().append(true).create(true).open(&path).unwrap());
    terminal.set_len(0).unwrap();
    let screen = Screen::new(terminal.as_fd(), terminal.try_clone().unwrap().into());
    let (before, after) = data.split_at(data.len() / 2);
    screen.write(before).unwrap();
    screen.tell(Some(Notice { lines: "lines".into(), title: "title".into() }));
    screen.write(after).unwrap();

    let shown = fs::read(&path).unwrap();
    let ours = shown.len() - data.len();
    let is_its_place = |at: usize| shown[..at] == data[..at] && shown[at + ours..] == data[at..];
    assert!((before.len()..=data.len()).any(is_its_place));
    assert!(str::from_utf8(&shown).is_ok() || str::from_utf8(data).is_err());
}
