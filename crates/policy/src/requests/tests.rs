//! Properties of the request rules.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::url::canonical;
use super::*;

const NAMES: &[&str] = &["a", "b", "A", "a.", "a;b", "a%2Fb", "@a%2Fb", "ab", "gql", "gql.x", "a.git"];
const GLOBS: &[&str] = &["a", "a", "b", "*", "**", "**", "a*", "*b", "A", "a%2F*", "gql", "@a"];
const TAILS: &[&str] = &["", "", "", "/", "/info/refs", "/git-upload-pack", "/git-receive-pack"];
const HOSTS: &[&str] = &["a.test", "a.test", "a.test", "*.test", "a.test:443"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn some(rng: &mut Rng, choices: &[&str]) -> Vec<String> {
    (0..rng.usize(..3)).map(|_| pick(rng, choices).to_owned()).collect()
}

fn path(rng: &mut Rng, names: &[&str]) -> String {
    (0..rng.usize(1..3)).map(|_| format!("/{}", pick(rng, names))).collect()
}

fn patterns(rng: &mut Rng, most: usize) -> Vec<Grant<RequestPattern>> {
    let count = rng.usize(..=most);
    let mut text = || format!("{} {}", pick(rng, &["GET", "HEAD", "POST", "*", "*"]), path(rng, GLOBS));
    (0..count).map(|_| Grant { value: text().parse().unwrap(), origin: Origin::TRACE }).collect()
}

fn add_table(rng: &mut Rng, rules: &mut Rules) {
    const REFS: &[&str] = &["refs/*", "refs/a/*", "refs/a/b"];
    let host = if rng.usize(..3) == 0 {
        let repo: Repo = format!("a.test{}", path(rng, GLOBS)).parse().unwrap();
        let rule = GitRule { repo, push: some(rng, REFS), delete: some(rng, REFS), origin: Origin::TRACE };
        rules.policy.git.push(rule.clone());
        rule.repo.host_rule()
    } else {
        let graphql = (rng.usize(..3) == 0).then(|| GraphqlRule {
            path: pick(rng, &["/gql", "/gql", "/gql/a"]).into(),
            queries: some(rng, &["a", "b", "*"]),
            mutations: some(rng, &["a", "b"]),
            arguments: BTreeMap::from_iter(rng.bool().then(|| ("o".into(), pick(rng, &["1", "2"]).into()))),
        });
        let host: HostRule = pick(rng, HOSTS).parse().unwrap();
        let (allow, deny) = (patterns(rng, 2), patterns(rng, 1));
        rules.policy.http.push(HttpRule { host: host.clone(), allow, deny, graphql, origin: Origin::TRACE });
        host
    };
    rules.policy.capabilities.network.push(Grant { value: host, origin: Origin::TRACE });
}

/// Whether a service would pass the request on.
fn passes(rules: &Rules, method: &str, url: &Url, field: &RootField, update: &RefUpdate) -> bool {
    let content = match rules.needs(method, url) {
        Needs::Nothing => Content::Unread,
        Needs::Fields => Content::Fields(vec![field.clone()]),
        Needs::Refs => Content::Refs(vec![update.clone()]),
    };
    rules.request(method, url, &content).verdict == Verdict::Allow
}

#[test]
fn what_is_within_a_ceiling_allows_no_request_that_the_ceiling_refuses() {
    let (mut rng, mut compared) = (Rng::with_seed(5), 0);
    for _ in 0..2500 {
        let mut ceiling = Rules::default();
        (0..rng.usize(1..4)).for_each(|_| add_table(&mut rng, &mut ceiling));
        assert_eq!(escapes(&ceiling, &ceiling), [], "{:?}", ceiling.policy);
        let mut rules = ceiling.clone();
        rules.policy.http.retain(|_| rng.bool());
        rules.policy.git.retain(|_| rng.bool());
        add_table(&mut rng, &mut rules);
        ceiling.policy.capabilities = rules.policy.capabilities.clone();
        if !escapes(&rules, &ceiling).is_empty() {
            continue;
        }
        for _ in 0..150 {
            let site = pick(&mut rng, &["https://a.test", "http://a.test", "https://b.test"]);
            let url: Url =
                format!("{site}{}{}", path(&mut rng, NAMES), pick(&mut rng, TAILS)).parse().unwrap();
            let method = pick(&mut rng, &["GET", "HEAD", "POST", "POST", "PUT"]);
            let field = RootField {
                operation: if rng.bool() { Operation::Query } else { Operation::Mutation },
                name: pick(&mut rng, &["a", "b", "c"]).into(),
                arguments: vec![Argument {
                    path: "o".into(),
                    value: Some(pick(&mut rng, &["1", "2"]).into()),
                }],
            };
            let update =
                RefUpdate::new(pick(&mut rng, &["refs/b", "refs/a/b", "refs/a/c"]), rng.bool()).unwrap();
            if passes(&rules, method, &url, &field, &update)
                && ceiling.has_request_rules(&url.site.host, url.site.port)
            {
                compared += 1;
                let tables = |rules: &Rules| format!("{:?}\n{:?}", rules.policy.http, rules.policy.git);
                let (ours, theirs) = (|| tables(&rules), || tables(&ceiling));
                assert!(
                    passes(&ceiling, method, &url, &field, &update),
                    "{method} {url}\n{}\n\n{}",
                    ours(),
                    theirs()
                );
            }
        }
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn a_canonical_path_stays_as_it_is_and_its_own_entry_allows_it() {
    let pieces =
        ["/", "/", ".", "..", "%2e", "%2F", "%25", "%", "\\", ";", "*", "a", "é", "%ff", " ", "@", "{", "2"];
    let mut rng = Rng::with_seed(7);
    for _ in 0..20_000 {
        let raw: String = (0..rng.usize(..8)).map(|_| pick(&mut rng, &pieces)).collect();
        let path = canonical(&format!("/{raw}"));
        assert_eq!(canonical(&path), path, "{raw}");
        assert!(path.bytes().all(|byte| byte.is_ascii_graphic()) && !path.contains("//"), "{raw}");
        if let Ok(readings) = Readings::of_path(&path) {
            let entry: RequestPattern = RequestPattern::entry("GET", &path).parse().unwrap();
            assert!(entry.allows("GET", &path) && !entry.allows("GET", "/z/z"), "{raw}");
            assert!(entry.ever_matches("GET", &readings, &readings.folded()), "{raw}");
        }
    }
}
