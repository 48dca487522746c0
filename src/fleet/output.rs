//! Passes on the agents' output in whole lines, each behind its agent's name.
//!
//! No line holds a control character, and on a terminal none is long enough to wrap: the second row of a
//! wrapped line would start with whatever name its writer chose.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

use rustix::termios::tcgetwinsize;
use stockade_policy::printable;

/// A longer line is passed on in pieces.
const MAX_LINE: u64 = 64 << 10;
/// Of a terminal that does not tell.
const COLUMNS: usize = 80;
const TAB: &str = "    ";

/// Held for each write, as both streams may lead to one place, where long writes would mix.
static TURN: Mutex<()> = Mutex::new(());

/// Copies until `from` ends. If `to` fails, the rest is dropped, so that the agent goes on. If it has lost its
/// reader, so has the agent.
pub fn relay(prefix: &str, from: impl Read, to: BorrowedFd) -> io::Result<()> {
    let (mut from, mut line, mut result) = (BufReader::new(from), Vec::new(), Ok(()));
    while from.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        let rest = line.split_off(line.len() - unfinished(&line));
        let columns = tcgetwinsize(to).ok().map(|size| usize::from(size.ws_col));
        let rows = rows(prefix, &line, columns.map(|columns| if columns == 0 { COLUMNS } else { columns }));
        result = result.and_then(|()| write(to, &rows));
        if result.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            break;
        }
        line = rest;
    }
    result.and_then(|()| if line.is_empty() { Ok(()) } else { write(to, &rows(prefix, &line, None)) })
}

fn write(to: BorrowedFd, rows: &str) -> io::Result<()> {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    std::fs::File::from(to.try_clone_to_owned()?).write_all(rows.as_bytes())
}

/// How many bytes at the end of a piece belong to a character that the next piece completes.
fn unfinished(piece: &[u8]) -> usize {
    let is_cut = piece.len() as u64 >= MAX_LINE;
    piece.utf8_chunks().last().filter(|_| is_cut).map_or(0, |chunk| chunk.invalid().len())
}

fn rows(prefix: &str, line: &[u8], columns: Option<usize>) -> String {
    let line = String::from_utf8_lossy(line);
    let line = line.strip_suffix('\n').map_or(&*line, |line| line.strip_suffix('\r').unwrap_or(line));
    let text = line.split('\t').map(printable).collect::<Vec<_>>().join(columns.map_or("\t", |_| TAB));
    let Some(columns) = columns else { return format!("{prefix}{text}\n") };
    let (mut rows, mut used) = (prefix.to_owned(), 0);
    for c in text.chars() {
        // Terminals disagree on the others, but give none more than two cells.
        let width = if c.is_ascii() { 1 } else { 2 };
        if used > 0 && prefix.len() + used + width > columns {
            rows.extend(["\n", prefix]);
            used = 0;
        }
        rows.push(c);
        used += width;
    }
    rows + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_any_bytes_has_the_prefix_no_control_and_fits() {
        let parts: [&[u8]; 12] = [
            b"\r",
            b"\x1b[2K",
            b"\x08",
            b"\t",
            b"        ",
            b"other | ",
            b"\xff",
            b"\xc2\x9b",
            b"\xc2\x85",
            "\u{2028}".as_bytes(),
            "\u{202e}".as_bytes(),
            "漢".as_bytes(),
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let line: Vec<u8> =
                (0..random.usize(..40)).flat_map(|_| random.choice(parts).unwrap()).copied().collect();
            let columns = random.usize(10..60);
            for row in rows("one | ", &line, Some(columns)).lines() {
                assert!(row.starts_with("one | ") && printable(row) == row, "{row:?}");
                assert!(row.chars().map(|c| 2 - usize::from(c.is_ascii())).sum::<usize>() <= columns);
            }
            assert_eq!(rows("one | ", &line, None).matches(['\n', '\r', '\x1b', '\u{85}']).count(), 1);
        }
    }

    #[test]
    fn a_long_line_is_cut_between_characters_and_loses_none() {
        let (mut file, text) = (tempfile::tempfile().unwrap(), "漢".repeat(100_000));
        relay("a | ", text.as_bytes(), std::os::fd::AsFd::as_fd(&file)).unwrap();
        io::Seek::rewind(&mut file).unwrap();
        let shown = io::read_to_string(file).unwrap();
        assert_eq!(shown.lines().count(), 5);
        assert_eq!(shown.lines().map(|row| row.strip_prefix("a | ").unwrap()).collect::<String>(), text);
    }
}
