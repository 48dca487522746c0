//! The small languages: hosts, URLs, subjects, patterns, templates and quoting. The input is two lines.

#![no_main]

mod support;

use std::fmt::{Debug, Display};

use stockade_policy::{
    Error, Host, HostRule, Pattern, RequestPattern, Subject, Template, Url, concealed, printable, shell_word,
    toml_string,
};
use support::{assert_printable, caller, read};

/// What is read is written in a form that reads back the same.
#[track_caller]
fn round_trip<T: Debug + Display + PartialEq>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, Error>,
) -> Option<T> {
    let value = read(parse(text))?;
    assert_eq!(parse(&value.to_string()).as_ref(), Ok(&value), "{text:?}");
    Some(value)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (whole, caller) = (String::from_utf8_lossy(data), caller());
    let (text, other) = whole.split_once('\n').unwrap_or((&whole, ""));

    round_trip(text, str::parse::<Host>);
    round_trip(text, str::parse::<HostRule>);
    round_trip(text, str::parse::<RequestPattern>);
    if let Some((host, port)) = read(Host::with_port(text)) {
        assert_eq!(Host::with_port(&host.authority(port)), Ok((host, port)));
    }
    if let Some(url) = round_trip(text, str::parse::<Url>) {
        assert!(url.path.bytes().all(|byte| byte.is_ascii_graphic()) && !url.path.contains("//"));
        // The entry that a fix offers allows the request, if any rule can.
        if "GET /**".parse::<RequestPattern>().unwrap().allows("GET", &url.path) {
            let entry: RequestPattern = RequestPattern::entry("GET", &url.path).parse().unwrap();
            assert!(entry.allows("GET", &url.path));
        }
    }
    let subject = read(Subject::parse(other, &caller));
    if let Some(Subject::Host { .. } | Subject::Http { .. } | Subject::Publish(_)) = subject {
        round_trip(other, |text| Subject::parse(text, &caller));
    }
    if let Some(pattern) = read(Pattern::parse(text, &caller.cwd, &caller)) {
        let _ = (pattern.to_string(), subject.map(|subject| pattern.matches(&subject)));
    }

    if let Some(template) = read(Template::parse(&whole)) {
        assert_eq!(Template::parse(&template.written()).as_ref(), Ok(&template));
        read(template.expand(&caller.env));
    }
    let literal = Template::parse(&Template::literal(&*whole).written()).unwrap();
    assert_eq!(literal.expand(&caller.env).unwrap(), *whole);

    for shown in [printable(&whole), shell_word(&whole), toml_string(&whole).into()] {
        assert!(!shown.contains(char::is_control));
        assert_printable(&shown);
    }
    assert_eq!(toml_string(&whole).parse::<toml_edit::Value>().unwrap().as_str(), Some(&*whole));
    assert_eq!(concealed(text).len(), text.len());
});
