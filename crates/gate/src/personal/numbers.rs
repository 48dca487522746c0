//! Cards, IBANs, national IDs and phone numbers, found from their first digit.

use std::ops::Range;

use super::Kind::{Card, Iban, NationalId, Phone};
use super::words::{Label, after, before, in_a_row, joins_left, joins_right, leading, past_escape, trailing};
use super::{Finding, Kind, checks, phone};

/// The longest number, in letters and digits: an IBAN.
const MAX_SYMBOLS: usize = 34;
/// A word that starts with a digit is looked at only if so many digits follow closely.
const MIN_DIGITS: usize = 7;

/// What a number needs besides its shape and its check, because those alone fit too much.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    /// No other number right beside it.
    Room,
    /// One of these words shortly before it.
    Named(&'static [&'static str]),
}
use Needs::{Named, Nothing, Room};

/// In a shape, `#` is a digit, `@` a capital and `~` a space or a dash. Anything else is itself.
type Format = (&'static str, Kind, fn(&[u8]) -> bool, Needs);

const SSN: Needs = Named(&["ssn", "social", "itin", "taxpayer"]);
const SIN: Needs = Named(&["sin", "insurance"]);
const NHS: Needs = Named(&["nhs"]);
/// Numbers known by their label alone.
const OTHER: Needs = Named(&["passport", "pesel", "bsn", "idnr", "steuer", "personnummer", "national"]);

/// The formats whose first word has this many letters and digits. The longer come first.
fn formats(first_word: usize) -> &'static [Format] {
    match first_word {
        1 => &[
            ("# ## ## ## ### ### ##", NationalId, checks::nir, Nothing),
            ("#~###~###-####", Phone, checks::any, Room),
        ],
        2 => &[
            ("@@ ## ## ## @", NationalId, checks::nino, Nothing),
            ("##.###.###-@", NationalId, checks::dni, Nothing),
        ],
        3 => &[
            ("###-##-####", NationalId, checks::ssn, Nothing),
            ("### ## ####", NationalId, checks::ssn, Room),
            ("###.###.###-##", NationalId, checks::cpf, Nothing),
            ("756.####.####.##", NationalId, checks::swiss, Nothing),
            ("###~###~####", NationalId, checks::nhs, NHS),
            ("###~###~###", NationalId, checks::luhn, SIN),
            ("###-###-####", Phone, checks::any, Nothing),
            ("###.###.####", Phone, phone::has_area_code, Nothing),
            ("### ###~####", Phone, phone::has_area_code, Room),
        ],
        4 => &[
            ("####~####~####~####~###", Card, checks::card, Nothing),
            ("####~####~####~####", Card, checks::card, Nothing),
            ("####.####.####.####", Card, checks::card, Nothing),
            ("####~######~#####", Card, checks::card, Nothing),
            ("####~####~####~###", Card, checks::card, Nothing),
            ("####~######~####", Card, checks::card, Nothing),
            ("####~####~####", NationalId, checks::aadhaar, Room),
        ],
        6 => &[("######-####", NationalId, checks::swedish, Nothing)],
        8 => {
            &[("########-@", NationalId, checks::dni, Nothing), ("########", NationalId, checks::any, OTHER)]
        }
        9 => &[
            ("@@######@", NationalId, checks::nino, Nothing),
            ("########@", NationalId, checks::dni, Nothing),
            ("@#######@", NationalId, checks::dni, Nothing),
            ("#########", NationalId, checks::ssn, SSN),
            ("#########", NationalId, checks::luhn, SIN),
            ("#########", NationalId, checks::any, OTHER),
            ("@########", NationalId, checks::any, OTHER),
        ],
        10 => &[
            ("@@@@@####@", NationalId, checks::pan, Named(&["pan"])),
            ("##########", NationalId, checks::nhs, NHS),
        ],
        11 => &[
            ("###########", NationalId, checks::cpf, Named(&["cpf"])),
            ("###########", NationalId, checks::any, OTHER),
        ],
        12 => &[
            ("############", NationalId, checks::aadhaar, Named(&["aadhaar", "aadhar", "uidai"])),
            ("############", NationalId, checks::swedish, OTHER),
        ],
        13 => &[
            ("############# ##", NationalId, checks::nir, Nothing),
            ("#############", Card, checks::card, Nothing),
        ],
        14 => &[("##############", Card, checks::card, Nothing)],
        15 => &[
            ("###############", Card, checks::card, Nothing),
            ("###############", NationalId, checks::nir, Nothing),
        ],
        16 => &[
            ("################", Card, checks::card, Nothing),
            ("@@@@@@##@##@###@", NationalId, checks::fiscal_code, Nothing),
        ],
        18 => &[
            ("##################", NationalId, checks::chinese, Nothing),
            ("#################X", NationalId, checks::chinese, Nothing),
        ],
        19 => &[("###################", Card, checks::card, Named(&["card", "visa", "pan"]))],
        _ => &[],
    }
}

pub fn find(text: &[u8], found: &mut Vec<Finding>) {
    let mut from = 0;
    while let Some(offset) = next_digit(after(text, from)) {
        let digit = from + offset;
        let start = past_escape(text, digit - trailing(before(text, digit), u8::is_ascii_alphabetic));
        from = digit + leading(after(text, digit), u8::is_ascii_alphanumeric);
        let finding = match after(text, start).first() {
            Some(b'0'..=b'9') => with_digit(text, start..from),
            Some(_) => iban(text, start).or_else(|| shaped(text, start..from)),
            None => None,
        };
        if let Some(finding) = finding {
            from = from.max(finding.at.end);
            found.push(finding);
        }
    }
}

fn next_digit(text: &[u8]) -> Option<usize> {
    const BLOCK: usize = 16;
    let has_none = |block: &&[u8; BLOCK]| block.iter().fold(true, |none, byte| none & !byte.is_ascii_digit());
    let skipped = text.as_chunks().0.iter().take_while(has_none).count() * BLOCK;
    after(text, skipped).iter().position(u8::is_ascii_digit).map(|offset| skipped + offset)
}

/// A number whose first word starts with a digit.
fn with_digit(text: &[u8], word: Range<usize>) -> Option<Finding> {
    let left = before(text, word.start);
    // A National Insurance number in pairs starts a word earlier.
    if let [.., b'A'..=b'Z', b'A'..=b'Z', b' '] = left
        && trailing(before(left, left.len() - 1), u8::is_ascii_alphanumeric) <= 3
        && let Some(finding) = shaped(text, word.start - 3..word.start - 1)
    {
        return Some(finding);
    }
    let near = after(text, word.start).iter().take(3 * MIN_DIGITS);
    let near = near
        .take_while(|byte| matches!(byte, b'0'..=b'9' | b' ' | b'-' | b'.' | b'/' | b'(' | b')' | 0x80..));
    if joins_left(left) || near.filter(|byte| byte.is_ascii_digit()).nth(MIN_DIGITS - 1).is_none() {
        return None;
    }
    let phone = |at| Finding { kind: Phone, at };
    let international = phone::international(text, word.start).map(phone);
    international
        .or_else(|| shaped(text, word.clone()))
        .or_else(|| phone::national(text, word.start).map(phone))
}

fn shaped(text: &[u8], word: Range<usize>) -> Option<Finding> {
    let (left, rest) = text.split_at_checked(word.start)?;
    formats(word.len()).iter().find_map(|(shape, kind, check, needs)| {
        let (number, right) = rest.split_at_checked(shape.len())?;
        let fits = |(wanted, byte): (u8, &u8)| match wanted {
            b'#' => byte.is_ascii_digit(),
            b'@' => byte.is_ascii_uppercase(),
            b'~' => matches!(byte, b' ' | b'-'),
            _ => wanted == *byte,
        };
        let is_found = shape.bytes().zip(number).all(fits)
            && !joins_right(right)
            && check(&symbols(number))
            && match needs {
                Nothing => true,
                Room => !in_a_row(left, right),
                Named(names) => Label::ending(left).has(names),
            };
        is_found.then(|| Finding { kind: *kind, at: word.start..word.start + shape.len() })
    })
}

fn symbols(number: &[u8]) -> Vec<u8> {
    let mut symbols = Vec::with_capacity(MAX_SYMBOLS);
    symbols.extend(number.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_uppercase));
    symbols
}

/// An IBAN, whole or in groups.
fn iban(text: &[u8], start: usize) -> Option<Finding> {
    let rest = after(text, start);
    let [first, second, b'0'..=b'9', b'0'..=b'9', ..] = rest else { return None };
    let length = checks::iban_length([first, second].map(u8::to_ascii_uppercase))?;
    let mut end = 0;
    for _ in 0..length {
        end += match after(rest, end) {
            [next, ..] if next.is_ascii_alphanumeric() => 1,
            [b' ' | b'-', next, ..] if next.is_ascii_alphanumeric() => 2,
            [0xc2, 0xa0, next, ..] if next.is_ascii_alphanumeric() => 3,
            _ => return None,
        };
    }
    let (number, right) = rest.split_at_checked(end)?;
    // In small letters, the start of a hash or a UUID would pass once in 97 times.
    let is_hash =
        first.is_ascii_lowercase() && after(number, 2).iter().any(|byte| matches!(byte, b'a'..=b'f' | b'-'));
    let is_found =
        !is_hash && !right.first().is_some_and(u8::is_ascii_alphanumeric) && checks::iban(&symbols(number));
    is_found.then(|| Finding { kind: Iban, at: start..start + end })
}
