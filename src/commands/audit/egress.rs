//! The parts of `audit` on model routes, secrets and request rules. No key is read for them.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use stockade_policy::{
    GitRule, Grant, GraphqlRule, HostRule, Hosts, HttpRule, ModelRoute, Pattern, Policy, RequestPattern,
    Rules, Secret,
};

use super::{row, short};
use crate::manifest::describe;
use crate::output;

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn is_in_use(policy: &Policy, route: &ModelRoute) -> bool {
    policy.models.iter().any(|used| used.name == route.name)
}

pub(super) fn models(policy: &Policy) -> Vec<Value> {
    let route = |route: &ModelRoute| {
        json!({
            "name": route.name, "api": route.api, "url": route.url.to_string(), "key": strings(&route.key),
            "in_use": is_in_use(policy, route), "fallback": route.fallback, "allow": route.allow,
            "price": route.price, "personal_data": route.personal_data, "private_data": route.private_data,
            "hosted_tools": route.hosted_tools, "origin": route.origin.to_string(),
        })
    };
    policy.declared_models.iter().map(route).collect()
}

pub(super) fn secrets(policy: &Policy) -> Vec<Value> {
    let secret = |Secret { name, from, hosts, origin }: &Secret| json!({ "name": name, "from": from.to_string(), "hosts": strings(hosts), "origin": origin.to_string() });
    policy.secrets.iter().map(secret).collect()
}

pub(super) fn http(policy: &Policy) -> Vec<Value> {
    let patterns =
        |all: &[Grant<RequestPattern>]| all.iter().map(|it| it.value.to_string()).collect::<Vec<_>>();
    let fields = |GraphqlRule { path, queries, mutations, arguments }: &GraphqlRule| json!({ "path": path, "queries": queries, "mutations": mutations, "arguments": arguments });
    let rule = |HttpRule { host, allow, deny, graphql, origin }: &HttpRule| {
        json!({
            "host": host.to_string(), "allow": patterns(allow), "deny": patterns(deny),
            "graphql": graphql.as_ref().map(fields), "origin": origin.to_string(),
        })
    };
    policy.http.iter().map(rule).collect()
}

pub(super) fn git(policy: &Policy) -> Vec<Value> {
    let rule = |GitRule { repo, push, delete, origin }: &GitRule| json!({ "repo": repo.to_string(), "push": push, "delete": delete, "origin": origin.to_string() });
    policy.git.iter().map(rule).collect()
}

/// The hosts whose TLS is opened.
pub(super) fn inspected(rules: &Rules) -> BTreeSet<String> {
    let policy = &rules.policy;
    let http = policy.http.iter().map(|rule| rule.host.to_string());
    let git = policy.git.iter().map(|rule| rule.repo.host_rule().to_string());
    let secrets = policy.secrets.iter().flat_map(|secret| strings(&secret.hosts));
    let is_metered = |rule: &&HostRule| match &rule.hosts {
        Hosts::Exact(host) => rule.ports().iter().any(|port| rules.inspects(host, *port)),
        _ => true,
    };
    let declared = policy.capabilities.network.iter().map(|rule| &rule.value);
    let metered = declared.filter(|_| policy.leak.is_some()).filter(is_metered).map(HostRule::to_string);
    http.chain(git).chain(secrets).chain(rules.listed().filter_map(Pattern::hosts)).chain(metered).collect()
}

pub(super) fn network_rows(rules: &Rules, cwd: &Path) -> Vec<Vec<String>> {
    let policy = &rules.policy;
    let mut rows: Vec<_> = inspected(rules).iter().map(|host| row(["inspected", host])).collect();
    for file in &policy.network.ca_files {
        rows.push(row(["ca_file", &file.value.to_string_lossy(), &short(&file.origin, cwd)]));
    }
    if let Some((shown, proxy)) = policy.proxy_shown().zip(policy.network.proxy.as_ref()) {
        rows.push(row(["proxy", &shown, &short(&proxy.origin, cwd)]));
    }
    rows
}

pub(super) fn rules_text(policy: &Policy, cwd: &Path) -> String {
    let http = policy.http.iter().flat_map(describe::http).map(|(line, origin)| ("http", line, origin));
    let git = policy.git.iter().map(|rule| ("git", describe::git(rule), &rule.origin));
    let rows =
        http.chain(git).map(|(kind, line, origin)| row([kind, &format!("{line}  ({})", short(origin, cwd))]));
    output::table(&rows.collect::<Vec<_>>())
}

pub(super) fn models_text(policy: &Policy, cwd: &Path) -> String {
    let mut rows = Vec::new();
    for route in &policy.declared_models {
        rows.push(row([
            &route.name,
            &format!("{} at {}  ({})", route.api, route.url, short(&route.origin, cwd)),
        ]));
        let unset = if is_in_use(policy, route) { "" } else { " (not set, so the route is left out)" };
        rows.push(row(["  key", &format!("{}{unset}", describe::list(&route.key))]));
        rows.extend(
            describe::route_settings(route).iter().map(|(key, value)| row([&format!("  {key}"), value])),
        );
    }
    output::table(&rows)
}

pub(super) fn secrets_text(policy: &Policy, cwd: &Path) -> String {
    let secret = |Secret { name, from, hosts, origin }: &Secret| {
        row([name, &format!("from {from}, for {}", describe::list(hosts)), &short(origin, cwd)])
    };
    output::table(&policy.secrets.iter().map(secret).collect::<Vec<_>>())
}
