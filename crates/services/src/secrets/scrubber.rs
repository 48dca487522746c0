//! Masks values in bytes that arrive in pieces. As many bytes come out as went in.

use bytes::Bytes;
use memchr::memmem;

use super::forms::Forms;

/// What follows this many bytes of a form is not compared: a program that can have its own text echoed
/// could otherwise guess a value letter by letter, from what waits and what does not.
const OPENING_BYTES: usize = 3;

/// What waits for the next piece, in case a form goes on there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    /// The end of the last line, whatever it says, so waiting tells nothing of a value. For bytes that
    /// are of no use until more have come.
    Always,
    /// Only a last word that starts like a form. For a stream in which any byte may end a message.
    IfAlike,
}

pub(super) struct Scrubber {
    forms: Forms,
    wait: Wait,
    /// The last bytes, as they came. A form may begin in them.
    tail: Vec<u8>,
    /// The end of `tail` that has not gone out, masked as far as is known.
    waiting: Vec<u8>,
}

impl Scrubber {
    pub(super) fn new(forms: Forms, wait: Wait) -> Scrubber {
        Scrubber { forms, wait, tail: Vec::new(), waiting: Vec::new() }
    }

    pub(super) fn forms(&self) -> &Forms {
        &self.forms
    }

    /// Takes the next piece, and gives what may go out now.
    pub(super) fn push(&mut self, piece: &[u8]) -> Bytes {
        let gone = self.tail.len() - self.waiting.len();
        let mut bytes = [&self.tail, piece].concat();
        let wait_from = self.first_opening(&bytes).unwrap_or(bytes.len());
        let old_tail = std::mem::replace(&mut self.tail, bytes.get(wait_from..).unwrap_or_default().to_vec());
        bytes = self.forms.masked(&bytes).unwrap_or(bytes);
        // A form that began before the tail may have ended in it. Its mask stays.
        for ((byte, came), waited) in bytes.iter_mut().zip(&old_tail).skip(gone).zip(&self.waiting) {
            if byte == came {
                *byte = *waited;
            }
        }
        self.waiting = bytes.split_off(wait_from.max(gone));
        Bytes::from(bytes).split_off(gone)
    }

    /// Whether too little waits to be more than chance.
    pub(super) fn waits_by_chance(&self) -> bool {
        self.wait == Wait::IfAlike && !self.waiting.is_empty() && self.tail.len() < OPENING_BYTES
    }

    /// Gives what waits. If it did begin a form, the rest of that is still masked.
    pub(super) fn release(&mut self) -> Bytes {
        std::mem::take(&mut self.waiting).into()
    }

    /// Gives what waits, since nothing follows it.
    pub(super) fn finish(&mut self) -> Bytes {
        self.tail.clear();
        self.release()
    }

    /// Where the first form may begin that `bytes` do not hold to its end.
    fn first_opening(&self, bytes: &[u8]) -> Option<usize> {
        let always = self.wait == Wait::Always;
        let parts = |byte: &u8| if always { byte.is_ascii_control() } else { !byte.is_ascii_graphic() };
        let last_break = |from: usize, form: &[u8]| {
            let breaks = |byte: &u8| parts(byte) && memchr::memchr(*byte, form).is_none();
            bytes.get(from..)?.iter().rposition(breaks).map(|at| from + at + 1)
        };
        let opening = |form: &[u8]| {
            let from = (bytes.len() + 1).saturating_sub(form.len());
            let from = last_break(from, form).unwrap_or(from);
            if always {
                return Some(from);
            }
            let whole = memmem::find(bytes.get(from..)?, form.get(..OPENING_BYTES).unwrap_or(form));
            let mut last_few = from.max(bytes.len().saturating_sub(OPENING_BYTES - 1))..bytes.len();
            let begun = || last_few.find(|at| bytes.get(*at..).is_some_and(|end| form.starts_with(end)));
            whole.map(|at| from + at).or_else(begun)
        };
        self.forms.iter().filter_map(|form| opening(form.text.needle())).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "s3cret/with+odd \"bytes\"";
    const PLACEHOLDER: &str = "ABCDEFGHIJKLMNOPQRSTUVW";

    #[test]
    fn no_form_survives_any_split_and_other_bytes_are_untouched() {
        let mut forms = Forms::of(VALUE, PLACEHOLDER);
        forms.extend(&Forms::of("with+odd", "XXXXXXXX"));
        let texts: Vec<_> = forms.iter().map(|form| form.text.needle().to_vec()).collect();
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let (mut input, mut spans) = (Vec::new(), Vec::new());
            for _ in 0..6 {
                let text = &texts[random.usize(..texts.len())];
                input.extend(&text[..random.usize(..5)]);
                input.extend((0..random.usize(..9)).map(|_| random.u8(..)));
                spans.push(input.len()..input.len() + text.len());
                input.extend(text);
            }
            let wait = if random.bool() { Wait::Always } else { Wait::IfAlike };
            let (mut scrubber, mut output) = (Scrubber::new(forms.clone(), wait), Vec::new());
            let hasty = random.bool() && wait == Wait::IfAlike;
            for piece in input.chunks(random.usize(1..40)) {
                output.extend(scrubber.push(piece));
                if hasty && scrubber.waits_by_chance() {
                    output.extend(scrubber.release());
                }
            }
            output.extend(scrubber.finish());
            let whole = forms.masked(&input).unwrap();
            assert_eq!(output.len(), input.len());
            for (at, byte) in output.iter().enumerate() {
                match spans.iter().find(|span| span.contains(&at)) {
                    None => assert_eq!(*byte, input[at]),
                    Some(span) if hasty && at < span.start + OPENING_BYTES - 1 => {}
                    Some(_) => assert!(*byte == whole[at] || *byte != input[at], "{}", output.escape_ascii()),
                }
            }
            assert!(!forms.occur_in(&output));
        }
    }

    #[test]
    fn what_waits_does_not_tell_a_right_guess_from_a_wrong_one() {
        let out =
            |text: &str| Scrubber::new(Forms::of(VALUE, PLACEHOLDER), Wait::IfAlike).push(text.as_bytes());
        assert_eq!(out("say s3cre"), "say ");
        assert_eq!(out("say s3cXX"), "say ");
        assert_eq!(out("say s3"), "say ");
        assert_eq!(out("data: s3cre\n\n"), "data: s3cre\n\n");
        assert_eq!(out("word"), "word");
    }

    #[test]
    fn what_waits_tells_three_bytes_of_a_value_at_most_and_mostly_none() {
        let mut random = fastrand::Rng::with_seed(3);
        for (wait, known) in [(Wait::Always, 0), (Wait::IfAlike, OPENING_BYTES)].repeat(30) {
            let one: String = (0..24).map(|_| random.alphanumeric()).collect();
            let other = one.chars().take(known).chain((known..24).map(|_| random.alphanumeric())).collect();
            let both = [one, other].map(|value| Forms::of(&value, PLACEHOLDER));
            for text in both.iter().flat_map(Forms::iter).map(|form| form.text.needle()) {
                for length in 1..16 {
                    let [seen, seen_otherwise] = both.clone().map(|forms| {
                        let mut scrubber = Scrubber::new(forms, wait);
                        (scrubber.push(&text[..length]), scrubber.waits_by_chance())
                    });
                    assert_eq!(seen, seen_otherwise, "{}", text[..length].escape_ascii());
                }
            }
        }
    }
}
