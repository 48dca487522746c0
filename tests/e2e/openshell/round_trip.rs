//! Random manifests decide alike as written, as exported, and as imported again.

use std::path::Path;

use serde_json::Value;
use stockade_policy::{Caller, Policy, Rules, Verdict};

use super::{Gateway, export, import};
use crate::support::*;

const PATHS: [&str; 8] = ["/", "/a", "/b", "/a/b", "/b/a", "/a/a/b", "/ab/b", "/a/b/b/a"];

fn manifest(random: &mut fastrand::Rng) -> String {
    let mut pick = |words: &[&'static str]| words[random.usize(..words.len())];
    let mut text = format!(
        "capabilities.network = ['{}', '{}']\n",
        pick(&["x.test", "y.test:443"]),
        pick(&["a.w.test", "y.test:80"])
    );
    for _ in 0..2 {
        text += &format!("[[http]]\nhost = '{}'\n", pick(&["x.test", "x.test:443", "y.test", "*.w.test"]));
        for (key, count) in [("allow", 3), ("deny", 1)] {
            let entry = |_| {
                let (method, first) = (pick(&["GET", "POST", "*", "HEAD"]), pick(&["a", "*", "**", "a*"]));
                format!("{method} /{first}{}{}", pick(&["", "/b", "/**", "/*"]), pick(&["", "", "/b", "/**"]))
            };
            text += &format!("{key} = {:?}\n", Vec::from_iter((0..count).map(entry)));
        }
    }
    text
}

/// A glob as OpenShell's reference describes it: `**` is one name or more.
fn matches(glob: &[&str], names: &[&str]) -> bool {
    match (glob, names) {
        (["**", rest @ ..], _) => (1..=names.len()).any(|taken| matches(rest, &names[taken..])),
        ([first, rest @ ..], [name, more @ ..]) => {
            first.strip_suffix('*').map_or(first == name, |start| name.starts_with(start))
                && matches(rest, more)
        }
        _ => glob.is_empty() && names.is_empty(),
    }
}

fn openshell_allows(policy: &Value, host: &str, port: u16, method: &str, path: &str) -> bool {
    let fits = |glob: &Value, text: &str, at: char| {
        let names = |text| Vec::from_iter(str::split(text, at).filter(|name| !name.is_empty()));
        matches(&names(glob.as_str().unwrap()), &names(text))
    };
    let hits =
        |rule: &Value| (rule["method"] == "*" || rule["method"] == method) && fits(&rule["path"], path, '/');
    let all = |list: &Value| list.as_array().cloned().unwrap_or_default();
    all(&policy["network_policies"]["stockade"]["endpoints"]).iter().any(|endpoint| {
        let passes = all(&endpoint["rules"]).iter().any(|rule| hits(&rule["allow"]))
            && !all(&endpoint["deny_rules"]).iter().any(hits);
        fits(&endpoint["host"], host, '.')
            && endpoint["port"] == port
            && (endpoint["enforcement"] != "enforce" || passes)
    })
}

fn rules(manifest: &str) -> Rules {
    let policy = Policy::parse(manifest, Path::new("/box.toml"), &Caller::default()).unwrap();
    Rules { policy, view: Default::default(), programs: None }
}

#[test]
fn requests_are_decided_alike_after_export_and_import() {
    let (world, gateway, mut seen) = (World::new(), Gateway::start(), [0, 0]);
    for seed in 0..25 {
        let written = manifest(&mut fastrand::Rng::with_seed(seed));
        let exported = export(&world, &written).code(0).stdout;
        let (parsed, imported) = (gateway.parse(&exported), import(&world, &exported).code(0).stdout);
        let (before, after) = (rules(&written), rules(&imported));
        for host in ["x.test", "y.test", "a.w.test", "b.a.w.test", "w.test"] {
            for (port, method) in
                [(443, "GET"), (443, "HEAD"), (443, "POST"), (443, "PUT"), (80, "GET"), (81, "GET")]
            {
                for path in PATHS {
                    let url = format!("https://{host}:{port}{path}").parse().unwrap();
                    let allowed = before.http(method, &url).verdict == Verdict::Allow;
                    let case = format!("seed {seed}, {method} {url}\n{written}");
                    assert_eq!(
                        openshell_allows(&parsed, host, port, method, path),
                        allowed,
                        "{case}\n{exported}"
                    );
                    assert_eq!(
                        after.http(method, &url).verdict == Verdict::Allow,
                        allowed,
                        "{case}\n{imported}"
                    );
                    seen[usize::from(allowed)] += 1;
                }
            }
        }
    }
    assert!(seen.iter().all(|count| *count > 500), "{seen:?}");
}
