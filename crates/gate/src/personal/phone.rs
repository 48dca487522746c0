//! Phone numbers that have no one shape. They have no check digit, so their look and their label decide.

use std::ops::Range;

use super::words::{Label, after, before, in_a_row, joins_right, leading, past_escape};

/// E.164 allows no more.
const MAX_DIGITS: usize = 15;
const MAX_GROUPS: usize = 7;
const SEPARATORS: &[&str] = &[") ", ")-", " (", " - ", " ", "-", ".", "/", "(", ")", "\u{a0}", "\u{202f}"];

const LABELS: &[&str] = &[
    "phone",
    "phones",
    "telephone",
    "cellphone",
    "phonenumber",
    "tel",
    "mobile",
    "fax",
    "whatsapp",
    "msisdn",
    "telefon",
    "telefono",
    "telefone",
];
/// Labels that are also common in code.
const PROSE_LABELS: &[&str] = &["call", "cell", "dial"];

/// Groups of digits, as many as could be one phone number.
#[derive(Default)]
struct Groups {
    lengths: [usize; MAX_GROUPS],
    count: usize,
    digits: usize,
    dots: usize,
    end: usize,
}

impl Groups {
    /// Reads from `start` until there are `enough` digits.
    fn read(text: &[u8], start: usize, enough: usize) -> Groups {
        let mut groups = Groups::default();
        let (mut at, mut separator) = (start, "");
        for slot in &mut groups.lengths {
            let length = leading(after(text, at), u8::is_ascii_digit);
            if length == 0 || groups.digits >= enough || groups.digits + length > MAX_DIGITS {
                break;
            }
            *slot = length;
            groups.count += 1;
            groups.digits += length;
            groups.dots += usize::from(separator == ".");
            groups.end = at + length;
            let rest = after(text, groups.end);
            let starts_rest = |next: &&&str| next.bytes().eq(rest.iter().take(next.len()).copied());
            let Some(next) = SEPARATORS.iter().find(starts_rest) else { break };
            (at, separator) = (groups.end + next.len(), next);
        }
        groups
    }

    fn lengths(&self) -> &[usize] {
        self.lengths.get(..self.count).unwrap_or_default()
    }

    /// Whether they are a date, a decimal, a version or an IP address.
    fn is_something_else(&self) -> bool {
        match self.lengths() {
            [4, 2, 2] | [2, 2, 4] | [4, 2, 2, 2] | [2, 2, 4, 2] => true,
            [1..=3, 1..=3, 1..=3, 1..=3, ..] if self.dots == 3 => true,
            _ => self.dots > 0 && (self.dots == 1 || self.dots + 2 < self.count),
        }
    }
}

/// North American area codes start with neither 0 nor 1.
pub fn has_area_code(digits: &[u8]) -> bool {
    matches!(digits, [b'2'..=b'9', ..])
}

/// The number whose country code starts at `start`, after a plus.
pub fn international(text: &[u8], start: usize) -> Option<Range<usize>> {
    let left = before(text, start);
    let plus = ["(+", "+", "%2B"].iter().find(|plus| left.ends_with(plus.as_bytes()))?;
    let mut first = start - plus.len();
    let rest = after(text, start);
    if *plus == "(+" && rest.get(leading(rest, u8::is_ascii_digit)) != Some(&b')') {
        first += 1;
    }
    // A sum or an exponent, unless the letter belongs to an escape.
    let is_sum = before(text, first).last().is_some_and(u8::is_ascii_alphanumeric)
        && past_escape(text, first - 1) != first;
    // Zones 1 and 7 have numbers of one length.
    let is_fixed = matches!(rest, [b'1' | b'7', ..]);
    let groups = Groups::read(text, start, if is_fixed { 11 } else { MAX_DIGITS });
    let fits = match groups.lengths() {
        [length] if is_fixed => *length == 11,
        [10] => matches!(rest, [b'4', b'5' | b'7', ..] | [b'6', b'5', ..]),
        [length] => (11..=14).contains(length),
        _ => groups.digits >= 8 && !groups.is_something_else(),
    };
    let is_found =
        fits && !is_sum && !left.ends_with(b"C++") && !rest.starts_with(b"0") && ends_here(text, groups.end);
    is_found.then_some(first..groups.end)
}

/// A number as it is dialled within a country: with an area code in brackets, a leading zero, or a label.
pub fn national(text: &[u8], start: usize) -> Option<Range<usize>> {
    let (left, rest) = text.split_at_checked(start)?;
    let has_bracket = left.ends_with(b"(") && rest.get(leading(rest, u8::is_ascii_digit)) == Some(&b')');
    let groups = Groups::read(text, start, if has_bracket { 10 } else { MAX_DIGITS });
    if groups.digits < 7 || groups.is_something_else() || !ends_here(text, groups.end) {
        return None;
    }
    let has_room = !in_a_row(left, after(text, groups.end));
    let is_plain = has_room && groups.lengths().iter().all(|length| *length >= 2);
    let has_the_look = match (rest, groups.lengths()) {
        (_, [3, 3, 4] | [2, 4 | 5, 4] | [3, 7]) if has_bracket => true,
        ([b'1', b' ', b'(', ..], [1, 3, 3, 4]) => true,
        ([b'0', b'1'..=b'9', ..], [2..=5, _, ..]) => is_plain && (10..=12).contains(&groups.digits),
        // A dump of memory has groups of one length.
        ([b'0', b'0', b'1'..=b'9', ..], [4, others @ ..]) => {
            has_room && groups.digits >= 12 && others.iter().any(|length| *length != 4)
        }
        _ => false,
    };
    let is_labelled = || {
        let label = Label::ending(left);
        label.has(LABELS) || ((groups.count > 1 || groups.digits >= 10) && label.prose().has(PROSE_LABELS))
    };
    (has_the_look || is_labelled()).then(|| start - usize::from(has_bracket)..groups.end)
}

/// An extension may follow at once, as in `x12`.
fn ends_here(text: &[u8], end: usize) -> bool {
    let right = after(text, end);
    !joins_right(right) || matches!(right, [b'x', b'0'..=b'9', ..])
}
