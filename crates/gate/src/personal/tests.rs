use std::borrow::Cow;

use super::Kind::{Card, Email, Iban, Key, NationalId, Phone};
use super::{Full, Kind, Masks, find, redact};

/// Published examples and made-up values.
#[rustfmt::skip]
const VALUES: &[(Kind, &[&str])] = &[
    (Email, &["ada@example.com", "a.b+tag@mail.example.co.uk", "sean.o'brien@corp.test", "josé@münchen.example",
              "x@163.com", "ADA@EXAMPLE.ORG", "ada%40example.com", r"jos\u00e9\u0040example.com"]),
    (Phone, &["+1 415 555 2671", "+14155552671", "+1 (415) 555-2671", "+1-555-0100", "+44 20 7946 0958",
              "+44 (0)20 7946 0958", "+442079460958", "(+34) 612 34 56 78", "+33 6 12 34 56 78", "+49 30/123456",
              "+91 98765 43210", "+1.415.555.2671", "(415) 555-2671", "(415)555-2671", "415-555-2671",
              "555-123-4567", "415.555.2671", "415 555 2671", "1-800-555-0199", "1 (800) 555-0199",
              "020 7946 0958", "07700 900123", "(020) 7946 0958", "06 12 34 56 78", "06.12.34.56.78",
              "030/12345678", "03-1234-5678", "0412 345 678", "(11) 91234-5678", "0044 20 7946 0958"]),
    (Card, &["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "378282246310005",
             "3782 822463 10005", "6011111111111117", "2223003122003222", "30569309025904", "3530111333300000"]),
    (Iban, &["DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "GB82 WEST 1234 5698 7654 32",
             "FR1420041010050500013M02606", "NO9386011117947", "de89370400440532013000", "NL91ABNA0417164300"]),
    (NationalId, &["123-45-6789", "078 05 1120", "AB123456C", "QQ 12 34 56 C", "12345678Z", "12345678-Z",
                   "X1234567L", "RSSMRA85T10A562S", "2 55 08 14 168 025 38", "255081416802538", "529.982.247-25",
                   "2341 2341 2346", "11010519491231002X", "811228-9874", "756.9217.0769.85"]),
];

/// Put together here, so that no scanner takes this file for a leak.
fn keys() -> Vec<String> {
    let random = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6uX9b";
    let prefixes =
        ["sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "xoxb-", "AIza", "hf_", "ya29."];
    let mut keys: Vec<_> = prefixes.iter().map(|prefix| format!("{prefix}{random}")).collect();
    keys.push(format!("AKIA{}", "ABCDEFGHIJKLMNOP"));
    keys.push(format!("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{random}"));
    for newline in ["\n", "\r\n", "\\n", "\n    12\t", "\\n\" +\n  \""] {
        let line = |word| format!("-----{word} RSA PRIVATE KEY-----");
        keys.push([&line("BEGIN"), random, random, "AQAB==", &line("END")].join(newline));
    }
    keys
}

fn values() -> Vec<(Kind, String)> {
    let listed =
        VALUES.iter().flat_map(|(kind, values)| values.iter().map(|value| (*kind, value.to_string())));
    listed.chain(keys().into_iter().map(|key| (Key, key))).collect()
}

fn restored(masks: &Masks, text: &str) -> String {
    masks.restore(text, |value| Some(Cow::Borrowed(value))).unwrap_or(text.into())
}

#[test]
fn each_value_is_found_whole_wherever_it_stands() {
    let places = [
        ("", ""),
        ("It is ", ". Then"),
        ("{\"a\":\"", "\"}"),
        ("one\\n", "\\ntwo"),
        ("7,", ",8"),
        ("<", ">"),
        ("[", "]"),
        ("x=", "&y"),
        ("是", "。"),
        ("| ", " |"),
    ];
    let mut wrong = Vec::new();
    for (kind, value) in values() {
        for (left, right) in places {
            let text = format!("{left}{value}{right}");
            if redact(&text) != format!("{left}[{}]{right}", kind.name()) {
                wrong.push(format!("{text:?} became {:?}", redact(&text)));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn what_stands_around_a_value_decides() {
    let secret = "aB3dE6gH9j/2mN5pQ8sT1vW4yZ7cF0iL3oR6uX9b";
    for (text, expected) in [
        ("SSN: 123456789", "SSN: [national_id]"),
        ("{\"homePhone\": \"4155552671\"}", "{\"homePhone\": \"[phone]\"}"),
        ("call me on 555-0100", "call me on [phone]"),
        ("PAN: ABCPE1234F", "PAN: [national_id]"),
        ("cpf 52998224725", "cpf [national_id]"),
        ("NHS number 943 476 5919", "NHS number [national_id]"),
        ("4111 1111 1111 1111 12/29 123", "[card] 12/29 123"),
        ("4111111111111111 5555555555554444", "[card] [card]"),
        ("+1 415 555 2671 2024", "[phone] 2024"),
        ("(+44 20 7946 0958)", "([phone])"),
        ("b'ada@example.com'", "b'[email]'"),
        ("ada@example.com.pdf", "[email].pdf"),
        ("\x1b[32mada@example.com\x1b[0m", "\x1b[32m[email]\x1b[0m"),
        ("\\u003cada@example.com\\u003e", "\\u003c[email]\\u003e"),
        ("q=card%204111111111111111", "q=card%20[card]"),
        (&format!("aws_secret_access_key = {secret}\n"), "aws_secret_access_key = [key]\n"),
        (&format!("-----BEGIN {0}-----\n{secret}\n[cut]", "PRIVATE KEY"), "[key]\n[cut]"),
    ] {
        assert_eq!(redact(text), expected);
    }
}

#[test]
fn code_logs_and_wrong_check_digits_are_left_alone() {
    let text = r#"
        git@github.com:acme/app.git icon@2x.png react@18.2.0 pkg@1.0.0-beta.rc @scope/name getty@tty1.service
        +@pytest.mark.skip "\n@app.route" x@self.weight actions/checkout@v4.1.1 root@localhost image@sha256:ab
        2027-01-05T10:00:00.123Z, 2027-01-05 10:00:00 +0100, 01-02-2027 10:00, 05/01/2027, 20270105100000
        1767225600, 1767225600123, 1767225600123456, 1767225600123456789, 4294967295, 9223372036854775807
        192.168.100.200, 10.0.19041.1234, 0.4111111111111111, 4111111111111111.5, 1.5e+10, a+14155552671
        550e8400-e29b-41d4-a716-446655440000, 47f04d9c9223a119697d279647df5294b7200000, call_4111111111111111
        +2147483647, +1.2345678, +192.168.100.200, +2027-01-05, call(1767225600), 978-3-16-148410-0
        00 01 02 03 04 05 06 07 08 09, 100 200 300 4000 5000, 123456789, 4155552671, C++14 20.8.2.2.11, CVE-2027-123456
        4111111111111112, DE89370400440532013001, 12345678A, 529.982.247-26, 000-12-3456, RSSMRA85T10A562T
        sk-fading-circle-bounce-delay, task-0123456789abcdefghijklmn, hf_hub_download_with_retries_and_cache
        Co-Authored-By: Agent <noreply@example.com>
        starts_with("-----BEGIN PRIVATE KEY-----") && ends_with("-----END PRIVATE KEY-----")
    "#;
    assert_eq!(redact(text), text);
}

#[test]
fn any_text_comes_back_from_its_masks() {
    let values = values();
    let scraps =
        ["@", ".", "-", " ", "+", "(", ")", "\\", "\\u00e", "%", "é", "是", "0", "41", "n", "PII_", "-----"];
    let mut random = fastrand::Rng::with_seed(4);
    let mut masks = Masks::default();
    for _ in 0..3000 {
        let mut text = String::new();
        for _ in 0..random.usize(..12) {
            let value = &values[random.usize(..values.len())].1;
            match random.u8(..4) {
                0 => text.push_str(value),
                1 => text.extend(value.chars().take(random.usize(..40))),
                _ => text.push_str(scraps[random.usize(..scraps.len())]),
            }
        }
        let found = masks.find(&text);
        assert!(found.iter().all(|finding| text.get(finding.at.clone()).is_some()), "{text:?}");
        let hidden = masks.hide(&text, &found).unwrap();
        assert_eq!(masks.hide(&text, &found).unwrap(), hidden);
        assert_eq!(restored(&masks, &hidden), text);
    }
}

#[test]
fn a_value_that_a_label_gave_away_is_known_without_it() {
    let mut masks = Masks::default();
    let later = "Use 123456789, not 1234567890 or x123456789.";
    assert_eq!(masks.find(later), []);
    let hidden = masks.hide("SSN 123456789", &find("SSN 123456789")).unwrap();
    let mask = hidden.strip_prefix("SSN ").unwrap();
    assert_eq!(masks.hide(later, &masks.find(later)).unwrap(), later.replacen("123456789", mask, 1));
}

#[test]
fn only_the_start_of_a_mask_is_unfinished() {
    let mut masks = Masks::default();
    let mask = masks.hide("ada@example.com", &find("ada@example.com")).unwrap();
    for length in 1..mask.len() {
        assert_eq!(masks.unfinished(&format!("é {}", mask.get(..length).unwrap())), 3);
    }
    for text in [&mask, "PII_CARD", "Ping", ""] {
        assert_eq!(masks.unfinished(text), text.len());
    }
}

#[test]
fn masks_are_bounded() {
    let mut masks = Masks::default();
    let mut hide = |text: &str| masks.hide(text, &[super::Finding { kind: Key, at: 0..text.len() }]);
    let long = "a".repeat(10_000);
    let hidden = hide(&long).unwrap();
    assert_eq!(hidden.matches("PII_KEY_").count(), 3);
    let made = (0..5000).take_while(|number| hide(&format!("{number:4096}")).is_ok()).count();
    assert_eq!(made, 4094);
    assert_eq!(hide(&"b".repeat(4096)), Err(Full));
    assert_eq!(hide(&long).unwrap(), hidden);
    assert_eq!(restored(&masks, &hidden), long);
}
