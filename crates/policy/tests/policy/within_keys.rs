//! The ceiling check of routes and secrets, held against listing all that each side can send anywhere.

use std::collections::BTreeSet;
use std::iter::successors;

use fastrand::Rng;
use stockade_policy::{PersonalData, Policy};

use crate::parse;
use crate::within::escapes;

const GLOBS: &[&str] = &["*", "a*", "a?", "ab", "*b", "?*", "a*b"];
const NAMES: &[&str] = &["a", "b", "ab", "aa", "bb", "aab", "abb", "aba"];
const RULES: &[&str] =
    &["a.test", "a.test:443", "a.test:22", "*.test", "*.a.test", "b.a.test", "*.a.test:443"];
const HOSTS: &[&str] = &["test", "a.test", "z.test", "b.a.test", "z.a.test"];

fn side(seeds: &[u64; 20]) -> String {
    let mut parts = seeds.iter().map(|seed| Rng::with_seed(*seed));
    let mut some = |among: &[&'static str], count: usize| -> Vec<&str> {
        let mut rng = parts.next().unwrap();
        (0..rng.usize(1..=count)).map(|_| *rng.choice(among).unwrap()).collect()
    };
    let mut text = "limits.max_cost_usd = 1\n".to_owned();
    for (name, fallback) in [("a", "fallback = 'b'"), ("b", "optional = true")] {
        text += &format!(
            "[[models]]\nname = '{name}'\napi = {:?}\nurl = {:?}\nkey = {:?}\nallow = {:?}\nhosted_tools = {:?}\n\
             personal_data = {:?}\nprice = {{ output = 1, input = {} }}\n{}\n",
            some(&["openai"], 1)[0],
            some(&["https://a.test", "https://a.test", "https://b.test"], 1)[0],
            some(&["env:A", "env:A", "env:B"], 2),
            some(GLOBS, 2),
            some(GLOBS, 1),
            some(&["refuse", "mask", "allow"], 1)[0],
            some(&["1", "2"], 1)[0],
            some(&[fallback, ""], 1)[0],
        );
    }
    for name in ["X", "Y"] {
        let (from, hosts) = (some(&["env:A", "env:B"], 1)[0], some(RULES, 2));
        text += &format!("[secrets.{name}]\nfrom = {from:?}\nhosts = {hosts:?}\n");
    }
    text
}

/// Every call that can reach a provider, at each price that covers its own, and every place a secret can go.
fn sent(policy: &Policy) -> BTreeSet<String> {
    let (routes, mut sent) = (&policy.declared_models, BTreeSet::new());
    for first in routes {
        let levels = [PersonalData::Refuse, PersonalData::Mask, PersonalData::Allow];
        let level = levels.iter().position(|level| *level == first.personal_data).unwrap();
        let chain =
            successors(Some(first), |at| routes.iter().find(|to| at.fallback.as_ref() == Some(&to.name)));
        for (last, key) in chain.flat_map(|last| last.key.iter().map(move |key| (last, key))) {
            for model in NAMES.iter().filter(|model| first.allows(model)) {
                for tool in NAMES.iter().filter(|tool| first.allows_hosted(tool)) {
                    for price in last.price.unwrap().input.usd() as u8..=2 {
                        let call = format!("{} {key} {model} {tool} {price}", last.url);
                        sent.extend((0..=level).map(|level| format!("{call} {level}")));
                    }
                }
            }
        }
    }
    for secret in &policy.secrets {
        for (host, port) in HOSTS.iter().flat_map(|host| [22, 80, 443].map(|port| (host, port))) {
            if secret.is_for(&host.parse().unwrap(), port) {
                sent.insert(format!("{} {host}:{port}", secret.from));
            }
        }
    }
    sent
}

#[test]
fn it_never_passes_routes_or_secrets_that_send_more() {
    let mut passed = 0;
    for seed in 0..800 {
        let mut rng = Rng::with_seed(seed);
        let mut seeds = [0; 20].map(|_| rng.u64(..));
        let manifest = side(&seeds);
        assert_eq!(escapes(&manifest, &manifest), [""; 0], "not within itself:\n{manifest}");
        for _ in 0..rng.usize(1..=2) {
            seeds[rng.usize(..20)] = rng.u64(..);
        }
        let ceiling = side(&seeds);
        if escapes(&manifest, &ceiling).is_empty() {
            passed += 1;
            let [has, may] = [&manifest, &ceiling].map(|text| sent(&parse(text.as_str()).unwrap()));
            assert_eq!(has.difference(&may).next(), None, "{manifest}\nwithin\n{ceiling}");
        }
    }
    assert!((200..600).contains(&passed), "{passed} passed");
}

#[test]
fn each_looser_part_of_a_route_or_secret_is_named_by_its_key() {
    let route = |lines: &str| format!("[[models]]\napi = 'openai'\n{lines}");
    let priced =
        |input| route(&format!("price = {{ input = {input}, output = 1 }}\n[limits]\nmax_cost_usd = 1"));
    let secret = |hosts: &str| format!("[secrets.A]\nfrom = 'env:A'\nhosts = [{hosts}]");
    for (key, loose, tight) in [
        ("models.url", route("key = 'env:GONE'\noptional = true"), String::new()),
        ("models.key", route("key = ['env:A', 'command:id']"), route("key = 'env:A'")),
        ("models.allow", route(""), route("allow = ['a*']")),
        ("models.allow", route("allow = ['a*']"), route("allow = ['a?']")),
        ("models.personal_data", route(""), route("personal_data = 'refuse'")),
        ("models.private_data", route(""), route("private_data = false")),
        ("models.hosted_tools", route("hosted_tools = ['web_*']"), route("hosted_tools = ['web_search']")),
        ("models.price", priced(0), priced(1)),
        ("secrets.from", secret("'a.test'"), String::new()),
        ("secrets.hosts", secret("'*.test'"), secret("'a.test', '*.a.test:443'")),
    ] {
        assert_eq!(escapes(&loose, &tight), [key], "{loose} within {tight}");
        assert_eq!(escapes(&tight, &loose), [""; 0], "{tight} within {loose}");
    }
    let daily = |name| format!("agent.name = '{name}'\nlimits.max_cost_usd_per_day = 1");
    for (key, one, other) in [
        ("network.resolve", route("[network.resolve]\n'api.openai.com' = '192.0.2.1'"), route("")),
        ("network.proxy", "network.proxy = ''".into(), String::new()),
        ("network.proxy", "network.proxy = 'a:b@p.test'".into(), "network.proxy = 'p.test'".into()),
        ("agent.name", daily("a"), daily("b")),
    ] {
        assert_eq!([escapes(&one, &other), escapes(&other, &one)], [[key], [key]], "{one}");
    }
}
