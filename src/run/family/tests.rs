//! Random chains of delegation, on a small tree of real folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stockade_host::{Purpose, Survey};
use stockade_policy::{Caller, Chosen, Found, Labels, Policy, Rules, Subject, Verdict};

use super::delegates::settle;
use crate::run::child::Order;

const PATHS: &[&str] = &[".", "a", "a/b", "a/b/c", "d", "d/e", "link", "../out", "0.toml"];
const HOSTS: &[&str] = &["a.test", "b.test", "x.a.test", "*.a.test", "a.test:8443", "*"];
const NAMED: &[&str] =
    &["host:a.test", "host:*.a.test", "http:POST https://b.test/x/**", "model:big*", "tool:*"];
const ROUTE: &str = "[[models]]\nname = 'm'\napi = 'openai'\nurl = 'https://llm.test/v1'";
/// A list's key, and what it may hold. With no key, each entry is a whole table.
const LISTS: &[(&str, &[&str])] = &[
    ("capabilities.fs_read", PATHS),
    ("capabilities.fs_write", PATHS),
    ("capabilities.fs_hide", &["a/b", "d/e"]),
    ("capabilities.network", HOSTS),
    ("capabilities.exec", &["cat", "ls", "/usr/bin"]),
    ("policy.ask", NAMED),
    ("flow.may_receive", NAMED),
    ("flow.private", &["read:./d", "host:b.test"]),
    (
        "",
        &[
            "[[http]]\nhost = 'b.test'\nallow = ['* /x/**']\ndeny = ['* /x/no']",
            "[[http]]\nhost = 'b.test'\nallow = ['GET /**']",
            "[[http]]\nhost = '*.a.test'\nallow = ['GET /x/**']",
            "[[git]]\nrepo = 'a.test/x/repo'",
            "[tools.t]\nurl = 'https://tool.test/mcp'\nallow = ['read*']",
        ],
    ),
];

fn survey(policy: Policy, caller: &Caller) -> Survey {
    stockade_host::survey(policy, caller, 1000, 1000, Purpose::Report).unwrap()
}

/// Mostly a part of `above`, and now and then something else.
fn manifest(rng: &mut fastrand::Rng, above: &mut Vec<Vec<&'static str>>) -> String {
    let is_first = above.is_empty();
    above.resize(LISTS.len(), Vec::new());
    let mut text = String::from("agent.command = ['true']\n");
    for (key, words) in [("agent.nested", ["none", "userns"]), ("policy.on_denial", ["ask", "warn"])] {
        text.extend((rng.u8(..8) == 0).then(|| format!("{key} = '{}'\n", rng.choice(words).unwrap())));
    }
    for ((key, all), chosen) in LISTS.iter().zip(above) {
        chosen.retain(|_| rng.u8(..3) > 0);
        for entry in all.iter().filter(|_| rng.u8(..if is_first { 3 } else { 45 }) == 0) {
            chosen.extend((!chosen.contains(entry)).then_some(entry));
        }
        text += &match *key {
            _ if chosen.is_empty() => String::new(),
            "" => chosen.join("\n") + "\n",
            _ => format!("{key} = ['{}']\n", chosen.join("', '")),
        };
    }
    let models = rng.choice(["*", "big*", "big-1"]).unwrap();
    text + &if is_first || rng.u8(..4) == 0 {
        format!("{ROUTE}\nallow = ['{models}']\n")
    } else {
        String::new()
    }
}

fn subject(rng: &mut fastrand::Rng, caller: &Caller) -> Subject {
    let mut pick = |all: &[&'static str]| *rng.choice(all).unwrap();
    let (path, host) =
        (pick(&[".", "a", "a/b", "a/b/c", "d", "d/e"]), pick(&["a.test", "b.test", "x.a.test", "z.test"]));
    let text = match pick(&["file", "file", "out", "host", "http", "http", "other"]) {
        "file" => format!("{}:{path}{}", pick(&["read", "write"]), pick(&["", "/f", "/0.toml", "/2.toml"])),
        "out" => format!("{}:{}/out/f", pick(&["read", "write"]), caller.cwd.parent().unwrap().display()),
        "host" => format!("host:{host}:{}", pick(&["443", "8443"])),
        "http" => {
            let path = pick(&["/", "/x/a", "/x/no", "/x/repo/git-upload-pack", "/x/repo/git-receive-pack"]);
            format!("http:{} https://{host}{path}", pick(&["GET", "POST"]))
        }
        _ => pick(&[
            "exec:/usr/bin/cat",
            "exec:/usr/bin/ls",
            "exec:/usr/bin/id",
            "model:big-1",
            "model:big-2",
            "model:small",
            "tool:read_it",
            "tool:send",
            "syscall:unshare",
        ])
        .to_owned(),
    };
    Subject::parse(&text, caller).unwrap()
}

fn freedom(rules: &Rules, labels: &Labels, subject: &Subject) -> u8 {
    let found =
        if matches!(subject, Subject::Read(_) | Subject::Write(_)) { Found::HostOnly } else { Found::InBox };
    match rules.breaker(labels, subject, rules.decide(subject, found)).verdict {
        Verdict::Allow => 2,
        Verdict::Ask => 1,
        Verdict::Deny | Verdict::Absent => 0,
    }
}

fn caller_in(root: &Path, work: &OsStr) -> Caller {
    let cwd = root.join(work);
    for folder in ["a/b/c", "d/e", "../out", "../home"] {
        std::fs::create_dir_all(cwd.join(folder)).unwrap();
    }
    std::os::unix::fs::symlink("../out", cwd.join("link")).unwrap();
    Caller { cwd, home: root.join("home"), env: [("PATH".into(), "/usr/bin".into())].into() }
}

#[test]
fn no_chain_of_delegation_gains_a_permission() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let caller = caller_in(&folder.path().canonicalize().unwrap(), "work".as_ref());
    let tripped = Labels { private: Some("data".into()), untrusted: Some("words".into()) };
    let (mut accepted, mut refused, mut allowed) = (0, 0, 0);
    for seed in 0..150 {
        let (mut rng, mut lists, mut story) = (fastrand::Rng::with_seed(seed), Vec::new(), String::new());
        let depth = rng.usize(1..=3);
        for at in 0..=depth {
            let table = (at < depth).then(|| format!("[delegates.next]\nconfig = '{}.toml'\n", at + 1));
            let text = manifest(&mut rng, &mut lists) + &table.unwrap_or_default();
            std::fs::write(caller.cwd.join(format!("{at}.toml")), &text).unwrap();
            story += &format!("--- {at}\n{text}");
        }
        let mut first = survey(Policy::load("0.toml".as_ref(), &caller, Chosen::ByUser).unwrap(), &caller);
        if let Err(error) = settle(&mut first, &caller, Purpose::Report) {
            assert!(error.to_string().contains("more than its parent"), "seed {seed}: {error}");
            refused += 1;
            continue;
        }
        accepted += 1;
        let mut parent = first.rules;
        while let Some(delegate) = parent.policy.delegates.first() {
            let mut child = survey((*delegate.policy).clone(), &caller).rules;
            child.keep_guards_of(&parent);
            for _ in 0..150 {
                let subject = subject(&mut rng, &caller);
                for labels in [&Labels::default(), &tripped] {
                    let [own, bound] = [&child, &parent].map(|rules| freedom(rules, labels, &subject));
                    assert!(
                        own <= bound,
                        "seed {seed}: {subject} with {labels:?}, {own} over {bound}\n{story}"
                    );
                    allowed += u32::from(own == 2);
                }
                let [own, bound] =
                    [&child, &parent].map(|rules| rules.labels_from(&subject).private.is_some());
                assert!(own || !bound, "seed {seed}: {subject} is private only to the parent\n{story}");
            }
            parent = child;
        }
    }
    assert!(accepted >= 20 && refused >= 20 && allowed >= 1000, "{accepted}, {refused}, {allowed}");
}

#[test]
fn an_order_carries_a_whole_policy_from_a_folder_that_is_not_utf8() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let caller = caller_in(folder.path(), OsStr::from_bytes(b"w\xffrk"));
    std::fs::write(caller.cwd.join("child.toml"), "agent.command = ['./x']").unwrap();
    let rest = "[agent.settings.'~/s.json']\nn = [1.5, true]\n[limits]\nmax_tokens = 7\n[leak]\nwatch = ['a']\n\
                [secrets.S]\nfrom = 'file:key'\nhosts = ['a.test']\n[tools.own]\ncommand = ['./s.py']\n\
                [delegates.c]\nconfig = 'child.toml'";
    for seed in 0..20 {
        let text = manifest(&mut fastrand::Rng::with_seed(seed), &mut Vec::new()) + rest;
        let mut policy = Policy::parse(text, "box.toml".as_ref(), &caller).unwrap();
        policy.apply(stockade_policy::Flag::Read, "d".as_ref(), &caller).unwrap();
        policy.limits.max_cost_usd = Some(stockade_policy::Money(999_999_999_999_999 - seed));
        let bytes = [Order::new(policy.clone(), &caller.cwd).encode().unwrap(), b"rest".to_vec()].concat();
        let mut input = &bytes[..];
        assert_eq!(Order::decode(&mut input).unwrap().policy, policy);
        assert_eq!(input, b"rest");
        assert!(Order::decode(&bytes[1..]).is_none() && Order::decode(&bytes[..bytes.len() - 9]).is_none());
    }
}
