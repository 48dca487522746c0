//! Hosts and addresses. These are pure functions: nothing is looked up or dialled.

use std::net::{IpAddr, Ipv4Addr};

use stockade_policy::{Flag, Found, Host, HostRule, Rules, Subject, Verdict};

use crate::{between, caller, rules, soup};

fn network(entries: &str) -> Rules {
    rules(&format!("capabilities.network = [{entries}]\n"))
}

fn subject(host: &str) -> Subject {
    Subject::parse(&format!("host:{host}"), &caller()).unwrap()
}

fn allows(rules: &Rules, host: &str) -> bool {
    rules.decide(&subject(host), Found::InBox).verdict == Verdict::Allow
}

fn reaches(rules: &Rules, host: &str, address: &str) -> bool {
    rules.decide_address(&host.parse().unwrap(), 443, address.parse().unwrap()).verdict == Verdict::Allow
}

#[test]
fn g2_a_host_has_one_spelling() {
    for (written, meant) in [
        ("Example.COM.", "example.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("ｅxample。com", "example.com"),
        ("１２７.0.0.1", "127.0.0.1"),
        ("127.0.0.1.", "127.0.0.1"),
        ("[::FFFF:7f00:1]", "127.0.0.1"),
        ("[0:0::1]", "::1"),
        ("_srv.3com.example", "_srv.3com.example"),
    ] {
        assert_eq!(written.parse::<Host>().unwrap(), meant.parse().unwrap());
        assert_eq!(written.parse::<Host>().unwrap().to_string(), meant);
    }
    let long = ["a".repeat(64), "a.".repeat(130)];
    let bad = [
        "",
        ".",
        "a..b",
        "a.b..",
        "a\0.b",
        "a\r\n",
        "a b",
        "a%2eb",
        "a/b",
        "a／b",
        "a@b",
        "a:1",
        "[a]",
        "fe80::1%lo",
    ];
    let numeric = ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "1.2.3.4.5", "a.0X1"];
    for written in bad.into_iter().chain(numeric).chain(long.iter().map(String::as_str)) {
        assert!(written.parse::<Host>().is_err(), "{written:?}");
    }
}

#[test]
fn g2_whatever_parses_reads_back_the_same() {
    let mut rng = fastrand::Rng::with_seed(5);
    let pieces = [
        "a", "B", "0", "1", "127", "0x", ".", ".", "。", "ü", "ß", "-", "xn--", ":", "::", "[", "]", "*",
        "*.", "/", "\0", "\u{ad}", "https://",
    ];
    let mut parsed = 0;
    for _ in 0..30_000 {
        let text = soup(&mut rng, &pieces, 7);
        if let Ok(rule) = text.parse::<HostRule>() {
            assert_eq!(rule.to_string().parse(), Ok(rule), "{text:?}");
        }
        let Ok(host) = text.parse::<Host>() else { continue };
        assert_eq!(Host::with_port(&host.authority(Some(1))), Ok((host.clone(), Some(1))), "{text:?}");
        if let Host::Name(name) = host {
            let name = name.as_str();
            assert!(
                name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-_.".contains(&b)),
                "{name}"
            );
            assert!(
                name.contains(|c: char| !c.is_ascii_digit() && c != '.') && !name.ends_with('.'),
                "{name}"
            );
            parsed += 1;
        }
    }
    assert!(parsed > 1000);
}

#[test]
fn g1_an_entry_covers_what_it_says_and_no_more() {
    for (entries, allowed, denied) in [
        ("", "", "a.example a.example:443 localhost:80 8.8.8.8:53"),
        (
            "'a.example'",
            "a.example a.example:443 a.example:80",
            "a.example:22 b.a.example aa.example a.example.org",
        ),
        ("'a.example:22'", "a.example a.example:22", "a.example:443"),
        ("'https://a.example/'", "a.example:443", "a.example:80"),
        ("'*.a.example'", "b.a.example:443 c.b.a.example", "a.example ba.example b.a.example:22"),
        (
            "'*'",
            "a.example:80 8.8.8.8:443",
            "a.example:22 10.0.0.1:443 127.0.0.1:80 localhost:80 a.localhost:80 [::]:80",
        ),
        (
            "'localhost:81'",
            "localhost:81 127.0.0.1:81 [::1]:81 [::ffff:127.0.0.1]:81",
            "localhost:80 127.0.0.2:81 0.0.0.0:81",
        ),
        ("'127.0.0.1:81'", "127.0.0.1:81 localhost:81", "[::1]:81"),
    ] {
        let rules = network(entries);
        allowed.split_whitespace().for_each(|host| assert!(allows(&rules, host), "{entries} denies {host}"));
        denied.split_whitespace().for_each(|host| assert!(!allows(&rules, host), "{entries} allows {host}"));
    }
}

#[test]
fn g3_the_address_is_checked_when_it_is_dialled() {
    let rules = network("'*', '*.example', 'exact.example'");
    for (addresses, by_wildcard, by_name) in [
        ("8.8.8.8 172.32.0.1 100.128.0.1 198.20.0.1 2606:4700::1", true, true),
        (
            "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 198.19.0.1 240.0.0.1 fd12::1 fec0::1 2001::1",
            false,
            true,
        ),
        ("127.0.0.1 127.9.9.9 169.254.1.1 100.100.100.200 ::1 fe80::1 fd00:ec2::1 ::127.0.0.1", false, false),
        ("0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 :: ff02::1", false, false),
    ] {
        for address in addresses.split(' ') {
            let mut forms = vec![address.to_owned()];
            if let Ok(v4) = address.parse::<Ipv4Addr>() {
                let hex = format!("{:x}:{:x}", v4.to_bits() >> 16, v4.to_bits() & 0xffff);
                forms.extend([format!("::ffff:{v4}"), format!("64:ff9b::{v4}"), format!("2002:{hex}::1")]);
            }
            for form in forms {
                assert_eq!(reaches(&rules, "wild.example", &form), by_wildcard, "{form}");
                assert_eq!(reaches(&rules, &form, &form), by_wildcard, "{form}");
                assert_eq!(reaches(&rules, "exact.example", &form), by_name, "{form}");
            }
        }
    }
    let local = network("'localhost:443', '10.0.0.1'");
    assert!(
        reaches(&local, "localhost", "::1")
            && reaches(&local, "127.0.0.1", "::1")
            && reaches(&local, "10.0.0.1", "10.0.0.1")
    );
    assert!(!reaches(&local, "localhost", "8.8.8.8") && !reaches(&local, "10.0.0.1", "10.0.0.2"));
    assert!(!reaches(&local, "undeclared.example", "8.8.8.8"));
}

#[test]
fn a_pin_opens_one_address_for_a_declared_name() {
    let rules = rules(
        "capabilities.network = ['*.test']\nnetwork.resolve = { 'a.test' = '127.0.0.1:81', 'a.other' = '::1' }",
    );
    assert_eq!(rules.pinned(&"a.test".parse().unwrap(), 443), "127.0.0.1:81".parse().ok());
    assert_eq!(rules.pinned(&"a.other".parse().unwrap(), 443), "[::1]:443".parse().ok());
    assert!(reaches(&rules, "a.test", "127.0.0.1") && !reaches(&rules, "a.test", "127.0.0.2"));
    assert!(
        !allows(&rules, "a.other") && !reaches(&rules, "a.other", "::1") && !allows(&rules, "127.0.0.1:81")
    );
}

#[test]
fn a_fix_ends_its_denial() {
    for host in
        ["a.example", "-a.example", "localhost", "127.0.0.1", "127.0.0.2", "[::1]", "10.0.0.1", "[fe80::1]"]
    {
        for target in [80, 443, 22].map(|port| format!("{host}:{port}")) {
            let fix = network("").decide(&subject(&target), Found::InBox).fix.unwrap();
            assert!(allows(&network(between(&fix, "add ", " to network")), &target), "{fix}");
            let mut flagged = network("");
            let word = between(&fix, "pass --host", "").trim_matches([' ', '=', '\'']);
            flagged.policy.apply(Flag::Host, word.as_ref(), &caller()).unwrap();
            assert!(allows(&flagged, &target), "{fix}");
        }
    }
    let fix = |address: &str| {
        let address: IpAddr = address.parse().unwrap();
        network("'*'").decide_address(&"a.example".parse().unwrap(), 443, address).fix.unwrap()
    };
    assert_eq!(fix("10.0.0.1"), "add \"a.example\" to network, or pass --host a.example");
    let pin = between(&fix("::1"), "add ", " to resolve").to_owned();
    assert!(reaches(
        &rules(&format!("capabilities.network = ['*']\n[network.resolve]\n{pin}")),
        "a.example",
        "::1"
    ));
}
