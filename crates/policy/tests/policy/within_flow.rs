//! The ceiling check on tools, asking and flow, held against playing runs in a small world.

use fastrand::Rng;
use stockade_policy::{Found, Labels, Place, Rights, Rules, Subject, Verdict};

use crate::flow::{show, subject};
use crate::rules;
use crate::within::escapes;

#[rustfmt::skip]
const SUBJECTS: &[&str] = &[
    "host:a.test:443", "host:a.test:80", "host:b.test:443", "host:c.example:443", "http:GET https://a.test/x",
    "http:POST https://a.test/x", "http:GET https://b.test/x", "http:POST https://b.test/y", "tool:read_a", "tool:read_b",
    "tool:send", "tool:p_send", "tool:web", "model:big", "model:small",
];
#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "host:a.test", "host:a.test:443", "host:*.test", "host:*", "http:POST https://a.test/x", "http:b.test", "tool:*",
    "tool:read_*", "tool:send", "tool:web",
];
const PARTS: usize = 14;

/// Each part has a seed of its own, so two sides can be alike in all but a few.
fn side(seeds: &[u64; PARTS]) -> (String, Rules) {
    let mut parts = seeds.iter().map(|seed| Rng::with_seed(*seed));
    let mut some = |among: &[&[&'static str]], least, most| -> Vec<&str> {
        let (mut rng, among) = (parts.next().unwrap(), among.concat());
        (0..rng.usize(least..=most)).map(|_| *rng.choice(&among).unwrap()).collect()
    };
    let (paths, models) = (&["read:/d", "read:/d/a", "read:/e"][..], &["model:big", "model:*"][..]);
    let lines = [
        format!("capabilities.network = {:?}", some(&[&["a.test", "b.test", "*.test", "a.test:443"]], 0, 2)),
        format!("policy.ask = {:?}", some(&[PATTERNS, models], 0, 2)),
        format!("policy.on_denial = {:?}", some(&[&["fail", "fail", "ask"]], 1, 1)[0]),
        format!("flow.private = {:?}", some(&[PATTERNS, paths, paths], 0, 3)),
        format!("flow.may_receive = {:?}", some(&[PATTERNS, models], 0, 2)),
        format!("flow.assume = {:?}", some(&[&["hostile", "honest", "honest"]], 1, 1)[0]),
        format!("flow.trusted = {:?}", some(&[PATTERNS], 0, 3)),
        format!("flow.untrusted = {:?}", some(&[PATTERNS, paths], 0, 1)),
        format!(
            "tools.t.command = ['t']\ntools.t.allow = {:?}",
            some(&[&["read_*", "read_a", "send"]], 0, 2)
        ),
        format!("tools.t.prefix = {:?}", some(&[&["", "", "p_"]], 1, 1)[0]),
        format!("tools.t.capabilities.fs_read = {:?}", some(&[&["/d/a", "/e"]], 0, 1)),
        some(&[&["http = [{ host = 'b.test', allow = ['GET /**'] }]"]], 0, 1).concat(),
        some(
            &[&[
                "models = [{ api = 'openai', private_data = false, hosted_tools = ['web'] }]",
                "models = [{ api = 'openai' }]",
            ]],
            0,
            1,
        )
        .concat(),
    ];
    let text = lines.join("\n");
    let mut rules = rules(&text);
    for path in some(&[&["/d", "/d/a", "/e", "/f"]], 0, 1) {
        show(&mut rules, path, Place::Read);
    }
    (text, rules)
}

/// 0 is refused, 1 waits, 2 passes. A person's yes to a host is for its requests too, as far as the rules let them.
fn rank(rules: &Rules, labels: &Labels, subject: &Subject) -> u8 {
    let of = |subject| match rules.breaker(labels, &subject, rules.decide(&subject, Found::InBox)).verdict {
        Verdict::Allow => 2,
        Verdict::Ask => 1,
        Verdict::Deny | Verdict::Absent => 0,
    };
    let connection = match subject {
        Subject::Http { url, .. } => {
            of(Subject::Host { host: url.site.host.clone(), port: Some(url.site.port) })
        }
        _ => 2,
    };
    of(subject.clone()).min(connection)
}

#[test]
fn no_run_gets_further_under_a_manifest_that_passes_than_under_its_ceiling() {
    let subjects: Vec<_> = SUBJECTS.iter().map(|text| subject(text)).collect();
    let (mut passed, mut failed, mut tripped) = (0, 0, 0);
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut seeds = [0; PARTS].map(|_| rng.u64(..));
        let (text, manifest) = side(&seeds);
        assert_eq!(manifest.escapes(&manifest, Rights::User), [], "not within itself:\n{text}");
        for _ in 0..rng.usize(1..=2) {
            seeds[rng.usize(..PARTS)] = rng.u64(..);
        }
        let (bound, ceiling) = side(&seeds);
        if !manifest.escapes(&ceiling, Rights::User).is_empty() {
            failed += 1;
            continue;
        }
        passed += 1;
        // The ceiling's marks and rules, on a box that is granted what the manifest's is.
        let (own, theirs) =
            [&text, &bound].map(|text| text.lines().find(|line| line.contains("fs_read")).unwrap()).into();
        let ceiling = Rules { view: manifest.view.clone(), ..rules(&bound.replace(theirs, own)) };
        for _ in 0..4 {
            let [mut has, mut must] = [&manifest, &ceiling].map(Rules::labels_at_start);
            for _ in 0..4 {
                for next in &subjects {
                    let (got, may) = (rank(&manifest, &has, next), rank(&ceiling, &must, next));
                    assert!(got <= may, "seed {seed}: {next} with {has:?}, {must:?}\n{text}\n\n{bound}");
                }
                let open: Vec<_> = subjects.iter().filter(|it| rank(&manifest, &has, it) > 0).collect();
                let Some(heard) = rng.choice(open) else { break };
                // A connection is heard request by request if either side tells requests apart.
                if !matches!(heard, Subject::Host { host, .. } if manifest.inspects(host, 443) || ceiling.inspects(host, 443))
                {
                    has.merge(&manifest.labels_from(heard));
                    must.merge(&ceiling.labels_from(heard));
                }
            }
            tripped += u32::from(must.tripped());
        }
    }
    assert!(
        passed > 400 && failed > 400 && tripped > 400,
        "{passed} passed, {failed} failed, {tripped} tripped"
    );
}

#[test]
fn each_looser_key_is_named_and_a_tighter_one_passes() {
    let base = "capabilities.network = ['a.test']\ntools.t.command = ['t']\ntools.r.url = 'https://r.test'";
    let [private, honest, watch] =
        ["flow.private = ['host:a.test']", "flow.assume = 'honest'", "leak.watch = ['a']"];
    for (key, both, loose, tight) in [
        ("policy.ask", &[][..], "", "policy.ask = ['tool:send']"),
        ("policy.ask", &[], "policy.ask = ['tool:send']", "policy.ask = ['tool:s*']"),
        ("policy.ask_timeout_sec", &[], "", "policy.ask_timeout_sec = 0"),
        ("policy.approver", &[], "policy.approver = ['yes']", ""),
        ("policy.on_denial", &[], "policy.on_denial = 'ask'", ""),
        ("tools", &[], "tools.u.command = ['u']", ""),
        ("tools.allow", &[], "", "tools.t.allow = ['read_*']"),
        ("tools.pass_env", &[], "tools.t.pass_env = ['TOKEN']", ""),
        ("tools.key", &[], "tools.r.key = 'env:KEY'", ""),
        ("flow.private", &[], "", private),
        (
            "flow.may_receive",
            &[private],
            "flow.may_receive = ['host:*.test']",
            "flow.may_receive = ['host:a.test']",
        ),
        ("flow.may_receive", &[watch], "flow.may_receive = ['host:a.test']", ""),
        ("flow.assume", &[private], honest, ""),
        ("flow.trusted", &[private, honest], "flow.trusted = ['host:a.test']", ""),
        ("flow.untrusted", &[private, honest], "", "flow.untrusted = ['tool:mail']"),
        ("leak.watch", &[], "", watch),
        ("leak.watch", &[], watch, "leak.watch = ['.']"),
        ("leak.max_bytes", &[watch], "leak.max_bytes = 1025", ""),
        ("leak.max_percent", &[watch], "leak.max_percent = 2", "leak.max_percent = 1"),
    ] {
        let [loose, tight] = [loose, tight].map(|own| format!("{base}\n{}\n{own}", both.join("\n")));
        assert_eq!(escapes(&loose, &tight), [key], "{loose} within {tight}");
        assert_eq!(escapes(&tight, &loose), [""; 0], "{tight} within {loose}");
    }
    let share = |watch| format!("leak = {{ watch = ['{watch}'], max_percent = 1 }}");
    assert_eq!(escapes(&share("."), &share("a")), ["leak.max_percent"]);
    assert_eq!(escapes("", "policy.ask = ['tool:send']"), [""; 0]);
}
