//! Reads `[secrets.NAME]`, `[[http]]`, `[[git]]` and `proxy`.

use std::collections::BTreeMap;

use super::entry::{Entry, Part, part};
use super::field::Field;
use super::keys::Kind;
use super::{sources, values};
use crate::secrets::proxy_address;
use crate::{Error, GitRule, Grant, GraphqlRule, HostRule, Hosts, HttpRule, Policy, Repo, Secret, requests};

const OWN_VARIABLES: &[&str] = &["PATH", "HOME", "USER", "PWD", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"];

#[rustfmt::skip]
pub(super) const SECRET: &[Part] = &[
    part("from", Kind::Source, "Where the value comes from: env:NAME, file:PATH or command:LINE.").needed("\"env:NAME\""),
    part("hosts", Kind::List, "The only hosts that get the real value. This does not declare them.").needed("[\"api.example.com\"]"),
];

#[rustfmt::skip]
pub(super) const HTTP: &[Part] = &[
    part("host", Kind::Text, "The host, which this declares. Only what its rules allow passes.").needed("\"api.example.com\""),
    part("allow", Kind::List, "Requests that pass, each as METHOD /PATH."),
    part("deny", Kind::List, "Requests that never pass, each as METHOD /PATH."),
    part("graphql", Kind::Table(GRAPHQL), "Rules for the host's GraphQL endpoint."),
];

const GRAPHQL: &[Part] = &[
    part("path", Kind::Text, "The endpoint's path. Absent: /graphql."),
    part("queries", Kind::List, "The root fields that a query may use."),
    part("mutations", Kind::List, "The root fields that a mutation may use."),
    part("arguments", Kind::Pairs, "The values that these arguments must have."),
];

#[rustfmt::skip]
pub(super) const GIT: &[Part] = &[
    part("repo", Kind::Text, "The repository that may be fetched. This declares its host.").needed("\"github.com/acme/app\""),
    part("push", Kind::List, "The refs that may be pushed, as globs."),
    part("delete", Kind::List, "The refs that may be deleted, as globs."),
];

/// A nearer secret replaces one of the same name whole, so that no source gains another file's hosts.
pub(super) fn secrets(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for table in field.entries("write [secrets.NAME] on a line of its own, with `from` and `hosts` below")? {
        let name = table.read_name(secret_name)?;
        let title = format!("[secrets.{name}]");
        let entry = Entry::new(&title, &table, SECRET)?;
        let (from, hosts) = (sources::one(entry.need("from")?)?, entry.need("hosts")?.each(secret_host)?);
        if hosts.is_empty() {
            let error = Error::new(format!("{title} is for no host"));
            return Err(entry.at("hosts", error.hint("name the hosts that may get it, or remove the table")));
        }
        policy.secrets.retain(|secret| secret.name != name);
        policy.secrets.push(Secret { name, from, hosts, origin: entry.origin() });
    }
    Ok(())
}

fn secret_name(text: &str) -> Result<String, Error> {
    if ["from", "hosts"].contains(&text) {
        return Err(
            Error::new("a secret needs a name").hint("write [secrets.NAME], with its variable's name")
        );
    }
    let name = values::variable(text)?;
    let upper = name.to_ascii_uppercase();
    if OWN_VARIABLES.contains(&name.as_str())
        || name.starts_with("STOCKADE_")
        || ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"].contains(&upper.as_str())
    {
        return Err(Error::new(format!("stockade sets {name} in the box, so it cannot be a secret"))
            .hint("give the secret another name"));
    }
    Ok(name)
}

fn secret_host(text: &str) -> Result<HostRule, Error> {
    let rule: HostRule = text.parse()?;
    match &rule.hosts {
        Hosts::Exact(_) | Hosts::Below(_) => Ok(rule),
        Hosts::Any => Err(Error::new(format!("a secret for \"{rule}\" could be sent to anybody"))
            .hint("name the hosts that it is for")),
    }
}

pub(super) fn http(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for table in field.tables()? {
        let entry = Entry::new("[[http]]", &table, HTTP)?;
        let host = entry.need("host")?;
        let mut rule = HttpRule {
            host: host.read(str::parse)?,
            allow: Vec::new(),
            deny: Vec::new(),
            graphql: entry.map("graphql", graphql)?,
            origin: entry.origin(),
        };
        entry.map("allow", |list| list.add_to(&mut rule.allow, str::parse))?;
        entry.map("deny", |list| list.add_to(&mut rule.deny, str::parse))?;
        values::add(&mut policy.capabilities.network, rule.host.clone(), host.origin());
        policy.http.push(rule);
    }
    Ok(())
}

fn graphql(field: &Field) -> Result<GraphqlRule, Error> {
    let entry = Entry::new("[http.graphql]", field, GRAPHQL)?;
    let mut arguments = BTreeMap::new();
    for pair in entry.map("arguments", Field::pairs)?.unwrap_or_default() {
        arguments.insert(pair.read_name(requests::graphql_name)?, pair.read(|text| Ok(text.to_owned()))?);
    }
    Ok(GraphqlRule {
        path: entry.map("path", |path| path.read(requests::graphql_path))?.unwrap_or("/graphql".to_owned()),
        queries: entry.each("queries", requests::graphql_name)?,
        mutations: entry.each("mutations", requests::graphql_name)?,
        arguments,
    })
}

pub(super) fn git(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for table in field.tables()? {
        let entry = Entry::new("[[git]]", &table, GIT)?;
        let written = entry.need("repo")?;
        let repo: Repo = written.read(str::parse)?;
        values::add(&mut policy.capabilities.network, repo.host_rule(), written.origin());
        policy.git.push(GitRule {
            repo,
            push: entry.each("push", requests::ref_pattern)?,
            delete: entry.each("delete", requests::ref_pattern)?,
            origin: entry.origin(),
        });
    }
    Ok(())
}

pub(super) fn proxy(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    let value = field.concealed().read(|text| match values::fill(text, field.caller)?.trim() {
        url if url.is_empty() || proxy_address(url).is_some() => Ok(url.to_owned()),
        _ => Err(Error::new("`proxy` is not of the form http://[USER:PASSWORD@]HOST[:PORT]")
            .hint("proxies behind https:// or socks5:// are not supported; \"\" means no proxy")),
    })?;
    policy.network.proxy = Some(Grant { value, origin: field.origin() });
    Ok(())
}
