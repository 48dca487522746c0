//! `network`, `sockets`, `devices` and `publish`: each keeps what was used.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stockade_policy::{Capabilities, Found, Host, HostRule, Hosts, Rules, Subject, Verdict};

use super::Job;
use super::draft::{Draft, LISTS, real};
use crate::error::Result;

const CARRIED: &str = "used, and not granted by this manifest";

pub fn narrow(job: &Job, draft: &mut Draft) -> Result<()> {
    let inherited = draft.without(&LISTS).policy()?.capabilities;
    hosts(job, draft, &inherited);
    sockets(job, draft, &inherited);
    if job.saw_all {
        devices(job, draft);
    }
    for entry in draft.entries("publish") {
        if !job.usage.ports.iter().any(|port| port.to_string() == entry) {
            draft.remove("publish", entry, "nothing connected to it");
        }
    }
    for port in job.usage.ports.iter().filter(|port| inherited.publish.iter().all(|has| has.value != **port))
    {
        draft.add("publish", port.to_string(), CARRIED);
    }
    Ok(())
}

fn rules(capabilities: Capabilities) -> Rules {
    let mut rules = Rules::default();
    rules.policy.capabilities = capabilities;
    rules
}

fn allows(rules: &Rules, subject: &Subject) -> bool {
    rules.decide(subject, Found::InBox).verdict == Verdict::Allow
}

fn hosts(job: &Job, draft: &mut Draft, inherited: &Capabilities) {
    let inherited = rules(inherited.clone());
    let read = |entry: String| Some((entry.parse().ok()?, rules(draft.meaning("network", &entry)?), entry));
    let own: Vec<(HostRule, Rules, String)> = draft.entries("network").into_iter().filter_map(read).collect();
    let (mut wanted, mut used) = (Vec::new(), BTreeSet::new());
    for (host, ports) in &job.usage.hosts {
        let subject = |port| Subject::Host { host: host.clone(), port };
        // An exact entry reaches further than a wildcard, so it is the one that decided.
        let is_exact = |rule: &HostRule| matches!(rule.hosts, Hosts::Exact(_));
        let source = |port| {
            let fitting = own.iter().filter(|(_, rules, _)| allows(rules, &subject(port)));
            fitting.max_by_key(|(rule, ..)| is_exact(rule))
        };
        let mut ports: Vec<Option<u16>> = ports.iter().filter(|port| port.is_some()).copied().collect();
        if ports.is_empty() {
            ports.push(None);
        }
        let is_web = ports.contains(&Some(80)) && ports.contains(&Some(443)) && !host.is_localhost();
        for port in ports {
            let source = source(port);
            let was_named = source.is_some_and(|(rule, ..)| is_exact(rule));
            // A wildcard let the name through and its address was refused. The name itself would reach it.
            let would_widen = job.usage.denied_hosts.contains(host);
            if !was_named && (would_widen || allows(&inherited, &subject(port))) {
                continue;
            }
            let port = match port {
                Some(80 | 443) if is_web => None,
                None => source.and_then(|(rule, ..)| rule.port),
                port => port,
            };
            let hosts = source.filter(|_| was_named).map(|(rule, ..)| rule.hosts.clone());
            let rule = HostRule { hosts: hosts.unwrap_or_else(|| Hosts::Exact(host.clone())), port };
            used.extend(source.map(|(.., entry)| entry));
            wanted.push((rule, source.map(|(.., entry)| entry)));
        }
    }
    for (_, _, entry) in own.iter().filter(|(rule, ..)| wanted.iter().all(|(other, _)| other != rule)) {
        let reason = if used.contains(entry) { "narrowed to what was used" } else { "never used" };
        draft.remove("network", entry.clone(), reason);
    }
    for (rule, source) in wanted.iter().filter(|(rule, _)| own.iter().all(|(other, ..)| other != rule)) {
        let reason =
            source.map_or(CARRIED.to_owned(), |entry| format!("the part of \"{entry}\" that was used"));
        if rule.to_string().parse::<HostRule>().is_ok() {
            draft.add("network", rule.to_string(), reason);
        }
    }
}

/// The entry that would allow a denied host.
pub fn host_entry(host: &Host, port: Option<u16>) -> Option<String> {
    let entry = host.authority(port);
    entry.parse::<HostRule>().is_ok().then_some(entry)
}

fn sockets(job: &Job, draft: &mut Draft, inherited: &Capabilities) {
    let mut granted: Vec<PathBuf> = inherited.sockets.iter().map(|grant| real(&grant.value)).collect();
    for entry in draft.entries("sockets") {
        let Some(path) = draft.path_of(&entry).as_deref().map(real) else { continue };
        // A client that only looks for the socket would be denied without it.
        if !job.usage.sockets.contains(&path) && !job.usage.paths.contains_key(path.as_os_str()) {
            draft.remove("sockets", entry, "never used");
        }
        granted.push(path);
    }
    for path in job.usage.sockets.iter().filter(|path| !granted.contains(path)) {
        if let Some(entry) = draft.spell(path) {
            draft.add("sockets", entry, CARRIED);
        }
    }
}

fn devices(job: &Job, draft: &mut Draft) {
    let dev = Path::new("/dev");
    let of_hosts = job.usage.paths.iter().filter(|(_, used)| used.read || used.written);
    let names = of_hosts.filter_map(|(path, _)| path.to_str()?.strip_prefix("/dev/"));
    let everybody = Rules::default();
    let device = |name: &str| Subject::Device(name.to_owned());
    let used: Vec<&str> = names.filter(|name| !allows(&everybody, &device(name))).collect();
    for entry in draft.entries("devices") {
        let Some(rules) = draft.meaning("devices", &entry).map(rules) else { continue };
        let node = real(&dev.join(&entry));
        if !used.iter().any(|name| allows(&rules, &device(name)) || dev.join(name) == node) {
            draft.remove("devices", entry, "never used");
        }
    }
}
