//! `network_policies` as `network` and `[[http]]`.

use std::collections::{BTreeMap, BTreeSet};

use stockade_policy::{Host, HostRule, Hosts, RequestPattern, toml_string};

use super::node::Node;
use super::{list, note_unknown};
use crate::backend::openshell::notes::{Kind, Notes};
use crate::backend::openshell::{HOST, is_blocked};
use crate::error::{Error, Result};

/// Bounds on the work, and so on the manifest.
const MAX_SITES: usize = 1024;
const MAX_PORTS: usize = 16;

const CARRIED: [&str; 11] = [
    "host",
    "port",
    "ports",
    "path",
    "allowed_ips",
    "protocol",
    "tls",
    "enforcement",
    "access",
    "rules",
    "deny_rules",
];
/// These open nothing, and close nothing on an endpoint that is carried over.
const OPTIONS: [&str; 13] = [
    "allow_encoded_slash",
    "allow_uninspected_credentials",
    "credential_binding",
    "credential_signing",
    "signing_service",
    "signing_region",
    "request_body_credential_rewrite",
    "websocket_credential_rewrite",
    "persisted_queries",
    "graphql_persisted_queries",
    "graphql_max_body_bytes",
    "mcp",
    "json_rpc",
];

/// What all the endpoints say of one host and port.
#[derive(Default)]
struct Site {
    /// One of them lets everything through.
    open: bool,
    /// One of them has rules, so that only `allow` passes.
    ruled: bool,
    /// One of them has rules that a manifest cannot hold.
    lost: bool,
    allow: BTreeSet<String>,
    deny: BTreeSet<String>,
}

/// Gives the entries of `network`, and the `[[http]]` tables.
pub fn translate(section: &Node, notes: &mut Notes) -> Result<(BTreeSet<String>, String)> {
    let mut sites = BTreeMap::<String, (HostRule, Site)>::new();
    for rule in section.fields_but(&[])? {
        note_unknown(&rule, &["name", "endpoints", "binaries"], notes)?;
        let binaries = rule.get("binaries").list()?;
        binaries.iter().try_for_each(|binary| note_unknown(binary, &["path", "harness"], notes))?;
        let mut programs =
            binaries.iter().map(|binary| binary.get("path").text()).collect::<Result<Vec<_>>>()?;
        programs.retain(|program| !program.is_empty());
        if programs.is_empty() {
            notes.add(Kind::NotCarried, &rule.at, "it names no program, so it allows nothing");
            continue;
        } else if !programs.contains(&"/**") {
            let note = format!("every program may use these hosts, not only {}", programs.join(", "));
            notes.add(Kind::More, &rule.get("binaries").at, &note);
        }
        for endpoint in rule.get("endpoints").list()? {
            let hosts = hosts(&endpoint, notes)?;
            let said = if hosts.is_empty() { Site::default() } else { requests(&endpoint, notes)? };
            for host in hosts {
                let (_, site) = sites.entry(host.to_string()).or_insert((host, Site::default()));
                site.open |= said.open;
                site.ruled |= said.ruled;
                site.lost |= said.lost;
                site.allow.extend(said.allow.iter().cloned());
                site.deny.extend(said.deny.iter().cloned());
            }
            if sites.len() > MAX_SITES {
                return Err(Error::new(format!("it has over {MAX_SITES} pairs of host and port")));
            }
        }
    }
    let (mut open, mut tables) = (BTreeSet::new(), String::new());
    for (name, (rule, site)) in &sites {
        let is_above = |(other, _): &&(HostRule, Site)| match &rule.hosts {
            Hosts::Exact(host) => other.covers(host, rule.port.unwrap_or(0)),
            Hosts::Below(name) => {
                other == rule
                    || matches!(other.hosts, Hosts::Below(_))
                        && other.covers(&Host::Name(name.clone()), rule.port.unwrap_or(0))
            }
            Hosts::Any => false,
        };
        let above: Vec<_> = sites.values().filter(is_above).map(|(_, site)| site).collect();
        if above.iter().any(|site| site.open) && above.iter().any(|site| site.ruled) {
            notes.add(
                Kind::Less,
                name,
                "one endpoint has request rules and another none; the rules hold for all",
            );
        }
        if site.lost && above.iter().any(|site| !site.allow.is_empty()) {
            notes.add(Kind::More, name, "what `allow` lets through skips the rules that were left out");
        }
        if site.ruled {
            let lists = [list("allow", &site.allow), list("deny", &site.deny)].concat();
            tables += &format!("\n[[http]]\nhost = {}\n{lists}", toml_string(name));
        } else {
            open.insert(name.clone());
        }
    }
    Ok((open, tables))
}

/// One for each port, unless the endpoint is left out.
fn hosts(endpoint: &Node, notes: &mut Notes) -> Result<Vec<HostRule>> {
    let (written, at) = (endpoint.get("host").text()?.to_ascii_lowercase(), &endpoint.at);
    let mut leave_out = |why: &str| {
        notes.add(Kind::Less, at, &format!("`{written:.100}` is left out: {why}"));
        if endpoint.get("deny_rules").is_set() {
            notes.add(
                Kind::More,
                at,
                "its deny_rules no longer hold where another endpoint names the same host",
            );
        }
        Ok(Vec::new())
    };
    // It might be a restriction.
    if let Some(field) = endpoint.fields_but(&[&CARRIED[..], &OPTIONS].concat())?.first() {
        return leave_out(&format!("{} is not known", field.at));
    }
    let mut ports = endpoint.get("ports").list()?;
    if ports.is_empty() {
        ports.push(endpoint.get("port"));
    } else if ports.len() > MAX_PORTS {
        return Err(endpoint.get("ports").must_be(&format!("at most {MAX_PORTS} ports")));
    }
    let name = if written == HOST { "localhost".to_owned() } else { written.replacen("**.", "*.", 1) };
    let hosts = match name.strip_prefix("*.").unwrap_or(&name).parse() {
        _ if written.is_empty() => return leave_out("a manifest has no ranges of addresses"),
        Ok(Host::Name(top)) if name.starts_with('*') && top.as_str().contains('.') => Hosts::Below(top),
        Ok(host) if !name.starts_with('*') => Hosts::Exact(host),
        _ => return leave_out("it is neither a host nor of the form *.example.com"),
    };
    let mut rules = Vec::new();
    for port in ports {
        let number =
            port.text()?.parse().ok().filter(|port| *port != 0).ok_or_else(|| port.must_be("a port"))?;
        let rule = HostRule { hosts: hosts.clone(), port: Some(number) };
        let is_shut = written != HOST && matches!(&hosts, Hosts::Exact(host) if is_blocked(host, number));
        if is_shut || rule.to_string().parse::<HostRule>().is_err() {
            notes.add(Kind::NotCarried, at, &format!("OpenShell never connects to {rule}"));
        } else {
            rules.push(rule);
        }
    }
    if written == HOST {
        notes.add(Kind::More, at, &format!("{HOST} is now `localhost`, this host's own loopback"));
    } else if written.starts_with("*.") {
        notes.add(Kind::More, at, &format!("{written} now covers names at any depth, not one level"));
    }
    if !endpoint.get("allowed_ips").list()?.is_empty() {
        notes.add(Kind::More, at, &format!("{written} is no longer held to allowed_ips"));
        if written.starts_with('*') {
            notes.add(
                Kind::Less,
                at,
                "a wildcard never reaches a private address, whatever allowed_ips says",
            );
        }
    }
    for option in OPTIONS.iter().map(|key| endpoint.get(key)).filter(Node::is_set) {
        notes.add(Kind::NotCarried, &option.at, "a manifest has no such key; credentials go in [secrets]");
    }
    Ok(rules)
}

fn requests(endpoint: &Node, notes: &mut Notes) -> Result<Site> {
    let (at, host) = (&endpoint.at, endpoint.get("host").text()?);
    let protocol =
        endpoint.get("protocol").word(&["rest", "websocket", "graphql", "mcp", "json-rpc", "sql", "tcp"])?;
    let enforced = endpoint.get("enforcement").word(&["enforce", "audit"])? == "enforce";
    let access = endpoint.get("access").word(&["read-only", "read-write", "full"])?;
    let (rules, denials) = (endpoint.get("rules").list()?, endpoint.get("deny_rules").list()?);
    endpoint.get("tls").word(&["skip", "terminate", "passthrough"])?;
    if ["", "tcp"].contains(&protocol) {
        if !access.is_empty() || !rules.is_empty() || !denials.is_empty() {
            notes.add(
                Kind::NotCarried,
                at,
                &format!("the rules for {host}, which do nothing without a `protocol`"),
            );
        }
        return Ok(Site { open: true, ..Site::default() });
    }
    if !enforced && (access != "full" || !denials.is_empty()) {
        notes.add(Kind::Less, at, &format!("the rules for {host} were only audited, and are now enforced"));
    }
    let mut site = Site { ruled: true, ..Site::default() };
    let is_partial = !["", "**", "/**"].contains(&endpoint.get("path").text()?);
    if protocol != "rest" || is_partial {
        let what = if is_partial { "an endpoint's `path`" } else { protocol };
        notes.add(
            Kind::Less,
            at,
            &format!("what {host} allowed is left out: a manifest cannot hold its rules for {what}"),
        );
        return Ok(Site { lost: true, ..site });
    }
    let methods: &[_] = match access {
        "full" => &["*"],
        "read-write" => &["GET", "OPTIONS", "POST", "PUT", "PATCH"],
        "read-only" => &["GET", "OPTIONS"],
        _ => &[],
    };
    site.allow.extend(methods.iter().map(|method| format!("{method} /**")));
    for rule in rules.iter().map(|rule| rule.get("allow")) {
        match (pattern(&rule)?, rule.fields_but(&["method", "path"])?.first()) {
            (Some(pattern), None) => drop(site.allow.insert(pattern)),
            _ => notes.add(
                Kind::Less,
                &rule.at,
                "left out: a manifest matches only a method, and a path with * and **",
            ),
        }
    }
    for rule in denials {
        let pattern = pattern(&rule)?;
        if pattern.is_none() {
            notes.add(
                Kind::Less,
                &rule.at,
                "a manifest cannot say this, so every request is denied in its place",
            );
        } else if let Some(field) = rule.fields_but(&["method", "path"])?.first() {
            notes.add(Kind::Less, &field.at, "the method and path are denied whatever this holds");
        }
        site.deny.insert(pattern.unwrap_or("* /**".to_owned()));
    }
    // Here `GET` brings `HEAD` with it.
    for (entries, kind) in [(&mut site.allow, Kind::More), (&mut site.deny, Kind::Less)] {
        let heads = Vec::from_iter(
            entries.iter().filter_map(|it| Some(format!("HEAD {}", it.strip_prefix("GET ")?))),
        );
        let added = heads.iter().filter(|head| !entries.remove(*head)).count();
        if added > usize::from(kind == Kind::More && access.starts_with("read")) {
            notes.add(kind, at, &format!("a rule for GET on {host} now covers HEAD too"));
        }
    }
    Ok(site)
}

/// `None` if a manifest cannot say it.
fn pattern(rule: &Node) -> Result<Option<String>> {
    let (method, path) = (rule.get("method").text()?, rule.get("path").text()?);
    // There `**` is one name at least, and beside other characters it is a `*`.
    let name = |name: &str| match name {
        "**" => "*/**".to_owned(),
        _ => name.split('*').enumerate().fold(String::new(), |name, (index, part)| {
            format!("{name}{}{part}", if index == 0 || name.ends_with('*') { "" } else { "*" })
        }),
    };
    let path = match path {
        "**" | "/**" => "/**".to_owned(),
        _ if path.len() > 4096 || path.contains(['[', '\\']) || path.contains(char::is_whitespace) => {
            return Ok(None);
        }
        _ => Vec::from_iter(path.split('/').map(name)).join("/"),
    };
    Ok(format!("{method} {path}").parse::<RequestPattern>().ok().map(|pattern| pattern.to_string()))
}
