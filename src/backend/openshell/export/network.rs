//! `network`, `[[http]]` and `[[git]]` as endpoints.

use serde_json::{Value, json};
use stockade_policy::{Grant, Host, HostRule, Hosts, Policy, RequestPattern};

use super::cannot;
use crate::backend::openshell::notes::{Kind, Notes};
use crate::backend::openshell::{HOST, is_blocked};
use crate::error::Result;

/// Each `**` of a path doubles the number of its spellings.
const MAX_DOUBLE_STARS: usize = 4;

pub fn endpoints(policy: &Policy, notes: &mut Notes) -> Result<Vec<Value>> {
    let mut endpoints = Vec::new();
    for Grant { value: rule, .. } in &policy.capabilities.network {
        for &port in rule.ports() {
            let at = format!("network: {}", HostRule { port: Some(port), ..rule.clone() });
            let host = match &rule.hosts {
                Hosts::Exact(host) if host.is_localhost() => Ok(HOST.to_owned()),
                Hosts::Exact(host) if is_blocked(host, port) => Err("OpenShell never connects there"),
                Hosts::Exact(Host::Name(name)) if is_alias(name.as_str()) => {
                    Err("in a sandbox, that name is the gateway's host")
                }
                Hosts::Exact(host) => Ok(host.to_string()),
                Hosts::Below(name) if name.as_str().contains('.') => Ok(format!("**.{name}")),
                Hosts::Below(_) | Hosts::Any => Err("a wildcard there needs a domain, as in *.example.com"),
            };
            let host = match host {
                Ok(host) => host,
                Err(why) => {
                    notes.add(Kind::Less, &at, why);
                    continue;
                }
            };
            if host == HOST {
                notes.add(Kind::NotCarried, &at, &format!("the address; it is {HOST}, the gateway's host"));
            }
            let endpoint = endpoint(policy, &rule.hosts, host, port)?;
            endpoints.extend(endpoint.filter(|endpoint| !endpoints.contains(endpoint)));
        }
    }
    if policy.http.iter().any(|rule| !rule.deny.is_empty()) {
        let note = "OpenShell matches a path as written, so another case or escape of it may pass";
        notes.add(Kind::More, "[[http]] deny", note);
    }
    if policy.http.iter().flat_map(|rule| &rule.allow).any(|it| it.value.to_string().contains("/*")) {
        let note = "a wildcard also takes an empty name, and names that some servers read as `..`";
        notes.add(Kind::More, "[[http]] allow", note);
    }
    Ok(endpoints)
}

fn is_alias(name: &str) -> bool {
    [HOST, "host.docker.internal", "host.containers.internal"].contains(&name)
}

/// Whether `outer` names every host that `inner` does.
fn includes(outer: &HostRule, inner: &Hosts, port: u16) -> bool {
    match inner {
        Hosts::Exact(host) => outer.covers(host, port),
        _ if outer.hosts == *inner => outer.ports().contains(&port),
        Hosts::Below(name) => {
            !matches!(outer.hosts, Hosts::Exact(_)) && outer.covers(&Host::Name(name.clone()), port)
        }
        Hosts::Any => false,
    }
}

/// `None` if the host has rules, and they let nothing through.
fn endpoint(policy: &Policy, hosts: &Hosts, host: String, port: u16) -> Result<Option<Value>> {
    let own = HostRule { hosts: hosts.clone(), port: Some(port) };
    let git_hosts = policy.git.iter().map(|rule| rule.repo.host_rule());
    let mut ruled = policy.http.iter().map(|rule| rule.host.clone()).chain(git_hosts);
    let is_inside = |ruled: &HostRule| {
        ruled.ports().contains(&port) && includes(&own, &ruled.hosts, port) && !includes(ruled, hosts, port)
    };
    if let Some(inner) = ruled.find(is_inside) {
        return Err(cannot(&format!("the request rules for {inner}, since `network` also has {own}"))
            .hint("name those hosts one by one, in place of the wildcard"));
    }
    let http: Vec<_> = policy.http.iter().filter(|rule| includes(&rule.host, hosts, port)).collect();
    let git: Vec<_> =
        policy.git.iter().filter(|rule| includes(&rule.repo.host_rule(), hosts, port)).collect();
    if http.is_empty() && git.is_empty() {
        return Ok(Some(json!({ "host": host, "port": port })));
    }
    let mut allow = matchers(http.iter().flat_map(|rule| &rule.allow), false)?;
    let deny = matchers(http.iter().flat_map(|rule| &rule.deny), true)?;
    if !git.is_empty() && !allow.is_empty() {
        return Err(cannot(&format!(
            "`[[git]]` beside `[[http]] allow` on {own}, which may open other repositories"
        ))
        .hint("keep one of the two for that host"));
    }
    for repo in git.iter().map(|rule| &rule.repo.path) {
        let suffixes: &[_] = if repo.ends_with('*') { &[""] } else { &["", ".git"] };
        for repo in suffixes.iter().map(|suffix| format!("{}{suffix}", repo.trim_end_matches('/'))) {
            for path in spellings(&format!("{repo}/info/refs"))? {
                allow.push(
                    json!({ "method": "GET", "path": path, "query": { "service": "git-upload-pack" } }),
                );
            }
            let fetches = spellings(&format!("{repo}/git-upload-pack"))?;
            allow.extend(fetches.iter().map(|path| json!({ "method": "POST", "path": path })));
        }
    }
    let rules: Vec<_> = allow.iter().map(|matcher| json!({ "allow": matcher })).collect();
    // Without both `protocol` and `enforce`, the rules would stop nothing.
    let mut endpoint =
        json!({ "host": host, "port": port, "protocol": "rest", "enforcement": "enforce", "rules": rules });
    if let Some(fields) = endpoint.as_object_mut().filter(|_| !deny.is_empty()) {
        fields.insert("deny_rules".into(), deny.into());
    }
    Ok((!allow.is_empty()).then_some(endpoint))
}

fn matchers<'a>(
    patterns: impl Iterator<Item = &'a Grant<RequestPattern>>,
    denies: bool,
) -> Result<Vec<Value>> {
    let mut matchers = Vec::new();
    for pattern in patterns.map(|pattern| pattern.value.to_string()) {
        let (method, path) = pattern.split_once(' ').unwrap_or_default();
        let mut paths = spellings(path)?;
        if denies {
            let ends = paths.iter().filter(|path| !path.ends_with('/') && !path.ends_with("**"));
            let others = ends.map(|path| format!("{path}/"));
            let bare = paths.iter().filter_map(|path| path.strip_suffix('/').filter(|path| !path.is_empty()));
            paths.extend(Vec::from_iter(others.chain(bare.map(str::to_owned))));
        }
        for method in [method].into_iter().chain((method == "GET").then_some("HEAD")) {
            matchers.extend(paths.iter().map(|path| json!({ "method": method, "path": path })));
        }
    }
    Ok(matchers)
}

/// Our `**` may stand for no name, and OpenShell's may not. So each is written both ways.
fn spellings(path: &str) -> Result<Vec<String>> {
    if path.contains(['[', ']']) || path.matches("**").count() > MAX_DOUBLE_STARS {
        return Err(cannot(&format!("the path {path} of `[[http]]` or `[[git]]`"))
            .hint(format!("write it without brackets, and with at most {MAX_DOUBLE_STARS} of `**`")));
    }
    let mut paths = vec![String::new()];
    for name in path.split('/').skip(1) {
        let longer = Vec::from_iter(paths.iter().map(|path| format!("{path}/{name}")));
        paths.retain(|_| name == "**");
        paths.extend(longer);
    }
    Ok(paths.into_iter().map(|path| if path.is_empty() { "/".to_owned() } else { path }).collect())
}
