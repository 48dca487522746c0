//! Whether one box's requests stay inside its ceiling's.
//!
//! Each entry is compared with one entry of the ceiling at a time. So the check is sound, but may report an
//! entry that only several of the ceiling's cover together.

use super::patterns::{RequestPattern, method_covers};
use super::readings::{Readings, is_blank, names};
use super::{GitRule, GraphqlRule, Operation, Tables};
use crate::glob::name_matches;
use crate::{Concern, Escape, Found, Host, HostRule, Hosts, Origin, Rules, Subject, Verdict, toml_string};

/// The requests that `rules` allow beyond `ceiling`, on the hosts that both reach.
pub(crate) fn escapes(rules: &Rules, ceiling: &Rules) -> Vec<Escape> {
    let mut escapes: Vec<Escape> = Vec::new();
    for (host, port) in examples(rules, ceiling) {
        let (ours, bound) = (rules.tables(&host, port), ceiling.tables(&host, port));
        let reach = rules.decide(&Subject::Host { host: host.clone(), port: Some(port) }, Found::InBox);
        if bound.is_empty() || reach.verdict != Verdict::Allow {
            continue;
        }
        let mut add = |key, origin: Option<&Origin>, what: String| {
            let (reason, origin) = (format!("on {host}, {what}"), origin.cloned());
            let escape = Escape { what: Concern::Key(key), reason, origin };
            if !escapes.contains(&escape) {
                escapes.push(escape);
            }
        };
        if ours.is_empty() {
            add(
                "http",
                reach.origin.as_ref(),
                "the ceiling allows only some requests; repeat its rules".into(),
            );
        }
        for allow in ours.allow() {
            if let Some(why) = beyond_allow(&allow.value, &ours, &bound) {
                add("http.allow", Some(&allow.origin), format!("\"{}\" {why}", allow.value));
            }
        }
        for (rule, origin) in ours.graphql() {
            beyond_graphql(rule, &ours, &bound)
                .into_iter()
                .for_each(|why| add("http.graphql", Some(origin), why));
        }
        for rule in &ours.git {
            beyond_git(rule, &ours, &bound).into_iter().for_each(|why| add("git", Some(&rule.origin), why));
        }
    }
    escapes
}

/// A host and port for each set of tables that can apply together.
fn examples(rules: &Rules, ceiling: &Rules) -> Vec<(Host, u16)> {
    let mut written: Vec<HostRule> = Vec::new();
    for policy in [&ceiling.policy, &rules.policy] {
        written.extend(policy.http.iter().map(|rule| rule.host.clone()));
        written.extend(policy.git.iter().map(|rule| rule.repo.host_rule()));
        written.extend(policy.capabilities.network.iter().map(|rule| rule.value.clone()));
    }
    let taken: Vec<String> = written.iter().map(HostRule::to_string).collect();
    let mut examples = Vec::new();
    for rule in &written {
        // The shortest name that no rule holds, so that it fits below a long one.
        let unwritten = |top: &str| {
            let mut names = (0..).map(|number| format!("{number}.{top}"));
            names.find(|name| !taken.iter().any(|text| text.contains(name)))?.parse().ok()
        };
        let hosts = match &rule.hosts {
            Hosts::Exact(host) if host.is_loopback() => {
                ["localhost", "127.0.0.1", "::1"].map(|name| name.parse().ok()).into()
            }
            Hosts::Exact(host) => vec![Some(host.clone())],
            Hosts::Below(top) => vec![unwritten(top.as_str())],
            Hosts::Any => vec![unwritten("any-host")],
        };
        for example in
            hosts.iter().flatten().flat_map(|host| rule.ports().iter().map(|port| (host.clone(), *port)))
        {
            if !examples.contains(&example) {
                examples.push(example);
            }
        }
    }
    examples
}

fn beyond_allow(allow: &RequestPattern, ours: &Tables, bound: &Tables) -> Option<String> {
    let covers = |wide: &RequestPattern| {
        method_covers(&wide.method, &allow.method) && always_covers(&wide.path.exact, &allow.path.exact)
    };
    if !bound.allow().any(|wide| covers(&wide.value)) {
        return Some("is within no entry of the ceiling's allow".into());
    }
    let path = &allow.path.exact;
    unrepeated_denial(&allow.method, path, ours, bound)
        .or_else(|| unguarded_git(path, ours, bound))
        .or_else(|| unguarded_graphql(path, ours, bound))
}

fn beyond_graphql(rule: &GraphqlRule, ours: &Tables, bound: &Tables) -> Vec<String> {
    let is_tighter = |wide: &&GraphqlRule| {
        wide.path == rule.path
            && wide.arguments.iter().all(|(key, value)| rule.arguments.get(key) == Some(value))
    };
    let wider: Vec<_> = bound.graphql().map(|(wide, _)| wide).filter(is_tighter).collect();
    let mut found = Vec::new();
    if wider.is_empty() {
        let is_open = ["GET", "POST"].iter().all(|method| {
            [rule.path.clone(), format!("{}/", rule.path)]
                .iter()
                .all(|path| bound.allow().any(|allow| allow.value.allows(method, path)))
        });
        if !is_open || bound.graphql().any(|(wide, _)| wide.guards(&rule.path.to_ascii_lowercase())) {
            found.push(format!(
                "the ceiling has no GraphQL table for {} whose arguments this one repeats",
                rule.path
            ));
        }
    } else {
        for operation in [Operation::Query, Operation::Mutation] {
            let is_named = |name: &&String| {
                wider.iter().flat_map(|wide| wide.fields(operation)).any(|glob| name_matches(glob, name))
            };
            let beyond = rule.fields(operation).iter().filter(|name| !is_named(name));
            found.extend(beyond.map(|name| format!("the ceiling's {} lack {name}", operation.key())));
        }
    }
    if let Ok(path) = Readings::of_glob(&rule.path) {
        let denial = ["GET", "POST"].iter().find_map(|method| unrepeated_denial(method, &path, ours, bound));
        found.extend(
            denial.or_else(|| unguarded_git(&path, ours, bound)).map(|why| format!("{} {why}", rule.path)),
        );
    }
    found
}

fn beyond_git(rule: &GitRule, ours: &Tables, bound: &Tables) -> Vec<String> {
    let repo = &rule.repo;
    let base = repo.path.trim_end_matches('/');
    let suffixed = if base.ends_with("**") { format!("{base}/*.git") } else { format!("{base}.git") };
    let services = [("GET", "info/refs"), ("POST", "git-upload-pack"), ("POST", "git-upload-archive")];
    let mut requests = Vec::new();
    for (method, tail) in services.into_iter().chain([("POST", "git-receive-pack")]) {
        // Without a ref to push, nothing is sent to the last.
        if tail != "git-receive-pack" || !(rule.push.is_empty() && rule.delete.is_empty()) {
            requests
                .extend([base, &suffixed].map(|base| (method, Readings::of_glob(&format!("{base}/{tail}")))));
        }
    }
    let mut found = Vec::new();
    for (method, path) in requests {
        let why = path.map_or_else(
            |why| Some(why.to_owned()),
            |path| {
                let is_open = |wide: &RequestPattern| {
                    method_covers(&wide.method, method) && always_covers(&wide.path.exact, &path)
                };
                match bound.git.is_empty() {
                    true if !bound.allow().any(|wide| is_open(&wide.value)) => {
                        Some("is not in the ceiling".into())
                    }
                    true if bound.graphql().any(|(wide, _)| may_reach(&path, wide)) => {
                        Some("is at GraphQL's path".into())
                    }
                    _ => unrepeated_denial(method, &path, ours, bound),
                }
            },
        );
        found.extend(why.map(|why| format!("{repo} {why}")));
    }
    let wider: Vec<_> = bound.git.iter().filter(|wide| always_covers(&wide.repo.glob, &repo.glob)).collect();
    if bound.git.is_empty() {
        return found;
    } else if wider.is_empty() {
        return vec![format!("{repo} is not in the ceiling")];
    }
    for (deletes, key) in [(false, "push"), (true, "delete")] {
        let is_named = |name: &&String| {
            wider.iter().flat_map(|wide| wide.refs(deletes)).any(|glob| name_matches(glob, name))
        };
        let beyond = rule.refs(deletes).iter().filter(|name| !is_named(name));
        found
            .extend(beyond.map(|name| format!("the ceiling's {key} for {repo} lacks {}", toml_string(name))));
    }
    found
}

fn unrepeated_denial(method: &str, path: &Readings, ours: &Tables, bound: &Tables) -> Option<String> {
    let is_repeated = |theirs: &RequestPattern| {
        ours.deny().any(|own| {
            let (own, method) = (&own.value, if theirs.method == "*" { method } else { &theirs.method });
            method_covers(&own.method, method)
                && always_covers(&own.path.exact, &theirs.path.exact)
                && always_covers(&own.path.folded, &theirs.path.folded)
        })
    };
    let meets = |theirs: &RequestPattern| {
        (method_covers(&theirs.method, method) || method_covers(method, &theirs.method))
            && may_meet(path, &theirs.path.exact)
    };
    let deny = bound.deny().find(|deny| meets(&deny.value) && !is_repeated(&deny.value))?;
    Some(format!("takes in what the ceiling denies; add \"{}\" to deny", deny.value))
}

fn unguarded_git(path: &Readings, ours: &Tables, bound: &Tables) -> Option<String> {
    let is_gits = ["/**/info/refs", "/**/git-*"]
        .iter()
        .flat_map(|glob| Readings::of_glob(glob))
        .any(|glob| may_meet(path, &glob));
    (is_gits && ours.git.is_empty() && !bound.git.is_empty())
        .then(|| "takes in git's paths, which the ceiling leaves to [[git]]; add such a table".into())
}

fn unguarded_graphql(path: &Readings, ours: &Tables, bound: &Tables) -> Option<String> {
    let is_guarded = |theirs: &GraphqlRule| ours.graphql().any(|(own, _)| own.path == theirs.path);
    let (rule, _) = bound.graphql().find(|(rule, _)| may_reach(path, rule) && !is_guarded(rule))?;
    Some(format!("takes in {}, which the ceiling leaves to [http.graphql]; add such a table", rule.path))
}

fn may_reach(path: &Readings, rule: &GraphqlRule) -> bool {
    let globs = if rule.path == "/" {
        vec!["/".into()]
    } else {
        ["/**", ".*/**"].map(|tail| format!("{}{tail}", rule.path)).into()
    };
    globs.iter().flat_map(|glob: &String| Readings::of_glob(glob)).any(|glob| may_meet(path, &glob))
}

/// True only if `wide` matches all that `narrow` does. A star of `narrow` is matched as a letter, which only
/// a star can take.
fn always_covers(wide: &Readings, narrow: &Readings) -> bool {
    wide.beside(narrow).all(|(wide, narrow)| {
        walk(wide, narrow, |wide, narrow| match (wide, narrow) {
            (Some("**"), _) => Moves { first: true, second: narrow.is_some(), both: false },
            (Some(wide), Some(narrow)) => {
                Moves { both: narrow != "**" && name_matches(wide, narrow), ..Moves::default() }
            }
            _ => Moves::default(),
        })
    })
}

/// False only if no path matches both, whether or not the server ignores case.
fn may_meet(one: &Readings, other: &Readings) -> bool {
    let stem = |name: &str| {
        name.split('*').next().unwrap_or(name).trim_end_matches(|c| c == '.' || is_blank(c)).to_owned()
    };
    let may_equal = |one: &str, other: &str| {
        let (first, second) = (stem(one), stem(other));
        first == second
            || one.contains('*') && second.starts_with(&first)
            || other.contains('*') && first.starts_with(&second)
    };
    one.folded().beside(&other.folded()).any(|(one, other)| {
        walk(one, other, |one, other| match (one, other) {
            (Some("**"), _) | (_, Some("**")) => {
                Moves { first: one.is_some(), second: other.is_some(), both: false }
            }
            (Some(one), Some(other)) => Moves { both: may_equal(one, other), ..Moves::default() },
            _ => Moves::default(),
        })
    })
}

/// Which of two globs may go on to its next name.
#[derive(Default)]
struct Moves {
    first: bool,
    second: bool,
    both: bool,
}

/// Whether the ends of two globs can be reached together.
fn walk(first: &str, second: &str, moves: impl Fn(Option<&str>, Option<&str>) -> Moves) -> bool {
    let (first, second): (Vec<_>, Vec<_>) = (names(first).collect(), names(second).collect());
    let (mut seen, mut open) = (std::collections::HashSet::new(), vec![(0, 0)]);
    while let Some((i, j)) = open.pop() {
        if seen.insert((i, j)) {
            let moves = moves(first.get(i).copied(), second.get(j).copied());
            let next = [(moves.first, (i + 1, j)), (moves.second, (i, j + 1)), (moves.both, (i + 1, j + 1))];
            open.extend(next.into_iter().filter(|(is_open, _)| *is_open).map(|(_, place)| place));
        }
    }
    seen.contains(&(first.len(), second.len()))
}
