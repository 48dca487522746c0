//! Check digits and issuing rules. Each takes a number's letters and digits, in capitals, without separators.

use super::words::{after, before};

fn digits(text: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    text.iter().map(|byte| u32::from(byte.wrapping_sub(b'0')))
}

/// The remainder of a long number, in which the letters stand for 10 to 35.
fn remainder<'a>(text: impl IntoIterator<Item = &'a u8>, divisor: u32) -> u32 {
    let values = text.into_iter().filter_map(|byte| char::from(*byte).to_digit(36));
    values.fold(0, |rest, value| (rest * if value < 10 { 10 } else { 100 } + value) % divisor)
}

fn weighted(text: &[u8], weights: impl IntoIterator<Item = u32>) -> u32 {
    digits(text).zip(weights).map(|(digit, weight)| digit * weight).sum()
}

/// Whether `text` ends in the character at `index` of `table`.
fn ends_in(text: &[u8], table: &[u8], index: u32) -> bool {
    text.last() == table.get(index as usize)
}

pub fn any(_: &[u8]) -> bool {
    true
}

pub fn luhn(text: &[u8]) -> bool {
    let doubled =
        |(place, digit): (usize, u32)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
    digits(text).rev().enumerate().map(doubled).sum::<u32>() % 10 == 0
}

/// A payment card: a prefix that a large network issues at this length, and Luhn's digit.
pub fn card(text: &[u8]) -> bool {
    let is_issued = matches!(
        (text.len(), remainder(before(text, 4), 10_000)),
        (13 | 16 | 19, 4000..=4999)
            | (14, 3000..=3059 | 3600..=3699 | 3800..=3899)
            | (15, 3400..=3499 | 3700..=3799)
            | (16 | 19, 2200..=2204 | 2221..=2720 | 3528..=3589 | 5018..=5599 | 6011 | 6200..=6599 | 6759..=6763)
    );
    is_issued && luhn(text)
}

/// The length of an IBAN of this country.
pub fn iban_length(country: [u8; 2]) -> Option<usize> {
    const COUNTRIES: &[(usize, &str)] = &[
        (15, "NO"),
        (16, "BE"),
        (18, "DK FI FK FO GL NL SD"),
        (19, "MK SI"),
        (20, "AT BA EE KZ LT LU MN XK"),
        (21, "CH HR LI LV"),
        (22, "BG BH CR DE GB GE IE ME RS VA"),
        (23, "AE GI IL IQ OM SO TL"),
        (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
        (25, "LY PT ST"),
        (26, "IS TR"),
        (27, "BI DJ FR GR IT MC MR SM"),
        (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
        (29, "BR EG PS QA UA"),
        (30, "JO KW MU YE"),
        (31, "MT SC"),
        (32, "LC"),
        (33, "RU"),
    ];
    let has = |names: &str| names.as_bytes().chunks(3).any(|name| name.starts_with(&country));
    COUNTRIES.iter().find(|(_, names)| has(names)).map(|(length, _)| *length)
}

pub fn iban(text: &[u8]) -> bool {
    remainder(after(text, 4).iter().chain(before(text, 4)), 97) == 1
}

/// A US Social Security or taxpayer number. It has no check digit, but no part is all zeros.
pub fn ssn(text: &[u8]) -> bool {
    !matches!(text, [b'0', b'0', b'0', ..] | [b'6', b'6', b'6', ..] | [_, _, _, b'0', b'0', ..])
        && !text.ends_with(b"0000")
}

/// A UK National Insurance number. `QQ` is the prefix of the official examples.
pub fn nino(text: &[u8]) -> bool {
    let [first, second, .., b'A'..=b'D'] = text else { return false };
    text.starts_with(b"QQ") || (!b"DFIQUV".contains(first) && !b"DFIOQUV".contains(second))
}

/// A UK NHS number.
pub fn nhs(text: &[u8]) -> bool {
    weighted(text, (1..=10).rev()).is_multiple_of(11)
}

/// A Spanish DNI, or an NIE, whose first letter stands for a digit.
pub fn dni(text: &[u8]) -> bool {
    let [first, middle @ .., _] = text else { return false };
    let first = match first {
        b'X'..=b'Z' => first - b'X' + b'0',
        b'0'..=b'9' => *first,
        _ => return false,
    };
    ends_in(text, b"TRWAGMYFPDXBNJZSQVHLCKE", remainder([&first].into_iter().chain(middle), 23))
}

/// An Italian fiscal code.
pub fn fiscal_code(text: &[u8]) -> bool {
    const ODD: &[u8] = b"BAFHJNPRTVCESULDGIMOQKWZYX";
    let value = |(place, byte): (usize, &u8)| {
        let index = byte - if byte.is_ascii_digit() { b'0' } else { b'A' };
        let odd = ODD.get(usize::from(index)).map_or(0, |letter| letter - b'A');
        u32::from(if place % 2 == 0 { odd } else { index })
    };
    let sum: u32 = before(text, 15).iter().enumerate().map(value).sum();
    ends_in(text, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", sum % 26)
}

/// A French NIR: sex, year, month, place, serial number and key.
pub fn nir(text: &[u8]) -> bool {
    matches!(text, [b'1' | b'2', _, _, b'0', b'1'..=b'9', ..] | [b'1' | b'2', _, _, b'1', b'0'..=b'2', ..])
        && 97 - remainder(before(text, 13), 97) == remainder(after(text, 13), 100)
}

/// A Brazilian CPF.
pub fn cpf(text: &[u8]) -> bool {
    let holds = |count: u32| {
        let check = weighted(text, (2..=count + 1).rev()) * 10 % 11;
        ends_in(before(text, count as usize + 1), b"01234567890", check)
    };
    holds(9) && holds(10) && text.iter().any(|byte| Some(byte) != text.first())
}

/// An Indian Aadhaar number. Its check is Verhoeff's: a product in the symmetries of a pentagon.
pub fn aadhaar(text: &[u8]) -> bool {
    const NEXT: [u32; 10] = [1, 5, 7, 6, 2, 8, 3, 0, 9, 4];
    let product = digits(text).rev().enumerate().fold(0, |a, (place, digit)| {
        let b = (0..place % 8).fold(digit, |b, _| NEXT.get(b as usize).copied().unwrap_or(0));
        let turn = if a < 5 { a + b } else { a + 10 - b } % 5;
        turn + if (a < 5) == (b < 5) { 0 } else { 5 }
    });
    product == 0 && matches!(text, [b'2'..=b'9', ..])
}

/// An Indian PAN, of a person.
pub fn pan(text: &[u8]) -> bool {
    text.get(3) == Some(&b'P')
}

/// A Chinese resident's number, which holds a date of birth.
pub fn chinese(text: &[u8]) -> bool {
    let weights = [7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2];
    matches!(after(text, 6), [b'1', b'9', rest @ ..] | [b'2', b'0', rest @ ..] if is_date(rest))
        && ends_in(text, b"10X98765432", weighted(text, weights) % 11)
}

/// A Swedish personal number.
pub fn swedish(text: &[u8]) -> bool {
    let short = after(text, text.len().saturating_sub(10));
    is_date(short) && luhn(short)
}

/// A Swiss AHV number.
pub fn swiss(text: &[u8]) -> bool {
    weighted(text, [1, 3].into_iter().cycle()).is_multiple_of(10)
}

/// Whether it starts with YYMMDD.
fn is_date(text: &[u8]) -> bool {
    let part = |at| remainder(before(after(text, at), 2), 100);
    (1..=12).contains(&part(2)) && (1..=31).contains(&part(4))
}
