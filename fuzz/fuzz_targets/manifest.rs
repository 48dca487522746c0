//! A manifest, a ceiling and subjects, with a NUL after each.

#![no_main]

mod support;

use stockade_policy::{Draft, Found, Policy, Rights, Rules, Subject, Verdict};
use support::{caller, read};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (caller, mut parts) = (caller(), data.split(|byte| *byte == 0));
    let mut next = || {
        let policy = read(Policy::parse(parts.next()?, "box.toml".as_ref(), &caller))?;
        Some(Rules { policy, ..Rules::default() })
    };
    let Some(rules) = next() else { return };
    // To open a manifest for editing changes nothing that it means.
    let (_, again) = Draft::of(rules.policy.sources[0].clone(), &caller).unwrap().finish().unwrap();
    assert_eq!(again.limits, rules.policy.limits);
    assert_eq!(again.agent.command, rules.policy.agent.command);

    // What a manifest within a ceiling allows, the ceiling does not deny.
    let ceiling = next().filter(|ceiling| rules.escapes(ceiling, Rights::User).is_empty());
    for subject in parts.filter_map(|text| Subject::parse(str::from_utf8(text).ok()?, &caller).ok()) {
        if rules.decide(&subject, Found::InBox).verdict == Verdict::Allow
            && let Some(ceiling) = &ceiling
        {
            assert_ne!(ceiling.decide(&subject, Found::InBox).verdict, Verdict::Deny, "{subject}");
        }
    }
});
