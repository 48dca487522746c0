//! The user's terminal, when both the box and stockade have something to show on it.
//!
//! Our words go only between the box's escape sequences and characters. Where the box draws a screen they
//! take no cell of it: they become a bell, a desktop notification and the window's title.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use rustix::termios::{LocalModes, tcgetattr};

use crate::streams::write_all;

const ESC: u8 = 0x1b;
const BEL: u8 = 7;
/// CAN and SUB end any sequence.
const CANCEL: [u8; 2] = [0x18, 0x1a];
const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";
const ALTERNATE_SCREENS: [&[u8]; 3] = [b"47", b"1047", b"1049"];
/// No more of a sequence's parameters are kept.
const MAX_PARAMETERS: usize = 64;

/// Something to tell the user, in two forms. Both must be free of control characters, but for line ends in `lines`.
pub struct Notice {
    pub lines: String,
    pub title: String,
}

#[derive(Clone)]
pub struct Screen(Arc<Mutex<Inner>>);

struct Inner {
    to: BorrowedFd<'static>,
    /// The box's terminal, whose modes say whether a program has taken it over.
    master: OwnedFd,
    parser: Parser,
    /// It waits for the box to finish a sequence.
    unsaid: Option<Notice>,
    titled: bool,
    title_is_stale: bool,
}

impl Screen {
    pub(crate) fn new(to: BorrowedFd<'static>, master: OwnedFd) -> Screen {
        let parser = Parser::default();
        let inner = Inner { to, master, parser, unsaid: None, titled: false, title_is_stale: false };
        Screen(Arc::new(Mutex::new(inner)))
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows `notice` as soon as that is safe. `None` takes back the last one's title. Blocks while the
    /// terminal takes no output.
    pub fn tell(&self, notice: Option<Notice>) {
        let mut inner = self.lock();
        (inner.title_is_stale, inner.unsaid) = (notice.is_none(), notice);
        // If the terminal has gone there is nobody to tell.
        let _ = inner.speak();
    }

    /// Passes on the box's output.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<(), Errno> {
        let mut inner = self.lock();
        let mut rest = bytes;
        while !rest.is_empty() {
            let stops_early = inner.unsaid.is_some();
            let mut count = 0;
            for &byte in rest {
                inner.parser.feed(byte);
                count += 1;
                if stops_early && inner.parser.state == State::Text {
                    break;
                }
            }
            let (now, later) = rest.split_at(count);
            write_all(inner.to, now)?;
            inner.speak()?;
            rest = later;
        }
        Ok(())
    }
}

impl Inner {
    fn speak(&mut self) -> Result<(), Errno> {
        if self.parser.state != State::Text {
            return Ok(());
        }
        let text = match self.unsaid.take() {
            Some(Notice { title, .. }) if self.is_drawn() => {
                let save = if std::mem::replace(&mut self.titled, true) { "" } else { SAVE_TITLE };
                format!("{save}\x1b]2;{title}\x07\x1b]9;{title}\x07\x07")
            }
            Some(Notice { lines, .. }) => {
                let start = if std::mem::take(&mut self.parser.in_line) { "\n" } else { "" };
                // The user's terminal may be raw.
                format!("{start}{lines}\n").replace('\n', "\r\n")
            }
            None if self.title_is_stale && std::mem::take(&mut self.titled) => RESTORE_TITLE.to_owned(),
            None => return Ok(()),
        };
        write_all(self.to, text.as_bytes())
    }

    /// Some agents draw on the main screen, but all of them read keys one by one.
    fn is_drawn(&self) -> bool {
        let by_lines =
            tcgetattr(self.master.as_fd()).map(|modes| modes.local_modes.contains(LocalModes::ICANON));
        self.parser.alternate || by_lines == Ok(false)
    }
}

/// Follows output as a terminal would, only far enough to know where each sequence ends.
#[derive(Default)]
struct Parser {
    state: State,
    parameters: Vec<u8>,
    alternate: bool,
    in_line: bool,
}

#[derive(Default, Clone, Copy, PartialEq, Debug)]
enum State {
    #[default]
    Text,
    /// Inside a UTF-8 character, with this many bytes to come.
    Character(u32),
    Escape,
    /// After the `(` of `ESC ( B`, and the like.
    Intermediate,
    Control,
    /// A title, a link or a picture. Only the first two kinds end at a bell.
    String {
        ends_at_bell: bool,
    },
}

impl Parser {
    fn feed(&mut self, byte: u8) {
        self.state = match (self.state, byte) {
            (_, ESC) => State::Escape,
            _ if CANCEL.contains(&byte) => State::Text,
            (State::Character(left @ 2..), 0x80..=0xbf) => State::Character(left - 1),
            (State::Text | State::Character(_), _) => {
                self.in_line = byte != b'\n' && (self.in_line || byte >= b' ');
                match byte {
                    0xc2..=0xf4 => State::Character(byte.leading_ones() - 1),
                    _ => State::Text,
                }
            }
            (State::String { ends_at_bell: true }, BEL) => State::Text,
            (state @ State::String { .. }, _) | (state, ..0x20 | 0x7f) => state,
            (_, 0xc2..=0xf4) => State::Character(byte.leading_ones() - 1),
            (State::Escape, b'[') => {
                self.parameters.clear();
                State::Control
            }
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_') => State::String { ends_at_bell: byte == b']' },
            (State::Escape | State::Intermediate, ..0x30) => State::Intermediate,
            (State::Escape | State::Intermediate, _) => State::Text,
            (State::Control, ..0x40) => {
                self.parameters.extend((self.parameters.len() < MAX_PARAMETERS).then_some(byte));
                State::Control
            }
            (State::Control, _) => {
                let modes = self.parameters.strip_prefix(b"?").filter(|_| b"hl".contains(&byte));
                let mut modes = modes.unwrap_or_default().split(|&byte| byte == b';');
                if modes.any(|mode| ALTERNATE_SCREENS.contains(&mode)) {
                    self.alternate = byte == b'h';
                }
                State::Text
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_room_after_each_sequence_and_character_and_nowhere_inside_one() {
        let pieces = [
            "a",
            "\n",
            "é",
            "→",
            "🦀",
            "\x1b7",
            "\x1b(B",
            "\x1b[38;2;1;2;3m",
            "\x1b[1\n;2H",
            "\x1b]0;é\x07",
            "\x1b]8;;http://a.test\x1b\\",
            "\x1bPq\x07#0\x1b\\",
            "\x1b[12\x18",
            "\x1b[1\x7fm",
            "\x1b[1🦀",
            "\x1bé",
        ];
        let (mut random, mut parser) = (fastrand::Rng::with_seed(6), Parser::default());
        for _ in 0..2000 {
            let piece = random.choice(pieces).unwrap();
            for (index, byte) in piece.bytes().enumerate() {
                parser.feed(byte);
                assert_eq!(parser.state == State::Text, index + 1 == piece.len(), "{piece:?} at {index}");
            }
        }
        for (text, alternate) in [("\x1b[?25;1049h", true), ("\x1b[1049l", true), ("\x1b[?1049l", false)] {
            text.bytes().for_each(|byte| parser.feed(byte));
            assert_eq!(parser.alternate, alternate, "{text:?}");
        }
    }
}
