//! Each grant by which data enters or leaves a box.

use std::path::{Path, PathBuf};

use super::places::{Space, Span, near};
use super::{Footprint, Party};
use crate::path::follow;
use crate::secrets::proxy_address;
use crate::{
    Caller, Host, HostRule, Hosts, KeySource, ModelRoute, OnDenial, Origin, Pattern, Policy, Reach, Subject,
    Transport, Url,
};

/// Every box has its own.
const OWN_DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom"];
const PROXY_VARIABLES: &[&str] = &["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];
const ANY_PUBLIC: HostRule = HostRule { hosts: Hosts::Any, port: None };

#[derive(Debug, Clone)]
pub(super) struct Door {
    pub party: usize,
    /// The manifest's key.
    pub key: &'static str,
    pub subject: String,
    /// The edit that shuts it, if one does.
    pub fix: Option<String>,
    pub origin: Origin,
    pub reads: Vec<Span>,
    pub writes: Vec<Span>,
    /// Whether `fs_hide` applies.
    pub is_masked: bool,
    /// The ways to name it. Each list names all of it.
    names: Vec<Vec<Reach>>,
    /// What else it may lead to.
    beyond: Vec<Reach>,
    pub is_way_out: bool,
}

impl Door {
    pub fn is_touched_by(&self, pattern: &Pattern) -> bool {
        self.key == "on_denial" && matches!(pattern.kind(), "host" | "http")
            || self.names.iter().flatten().chain(&self.beyond).any(|reach| pattern.touches(reach))
    }

    pub fn is_held_by(&self, patterns: &[&Pattern]) -> bool {
        let is_held = |reach: &Reach| patterns.iter().any(|pattern| pattern.holds(reach));
        self.names.iter().any(|all| !all.is_empty() && all.iter().all(is_held))
    }

    fn share(&mut self, spans: impl IntoIterator<Item = Span>) {
        for span in spans {
            self.reads.push(span.clone());
            self.writes.push(span);
        }
    }

    /// A way out to these hosts, and to where `resolve` sends them.
    fn lead_to(&mut self, rule: &HostRule, policy: &Policy, is_route: bool) {
        let mut sites = vec![rule.clone()];
        for (name, pin) in &policy.network.resolve {
            let (name, hosts) = (Host::Name(name.clone()), Hosts::Exact(pin.value.address.into()));
            let ports = rule.ports().iter().filter(|port| rule.covers(&name, **port));
            sites.extend(
                ports.map(|port| HostRule { hosts: hosts.clone(), port: pin.value.port.or(Some(*port)) }),
            );
        }
        for site in sites {
            if is_route {
                self.writes.extend(Span::hosts(Space::Prompt, &site));
                self.reads.extend(Span::hosts(Space::Reply, &site));
            } else {
                self.share(Span::hosts(Space::Host, &site));
            }
            // A wildcard alone opens no provider's account.
            if !is_route && (matches!(site.hosts, Hosts::Exact(_)) || !policy.secrets.is_empty()) {
                self.reads.extend(Span::hosts(Space::Prompt, &site));
                self.writes.extend(Span::hosts(Space::Reply, &site));
            }
            self.beyond.push(Reach::Hosts(site));
        }
        self.is_way_out = true;
    }
}

/// Collects the doors of one party.
pub(super) struct Doors<'a> {
    pub all: &'a mut Vec<Door>,
    pub index: usize,
    pub party: &'a Party<'a>,
    pub cwd: &'a Path,
    pub caller: &'a Caller,
}

impl Doors<'_> {
    pub fn add_all(&mut self, footprint: &Footprint, output: &[PathBuf]) {
        let first = self.all.len();
        self.files(footprint);
        self.capabilities();
        self.services();
        self.proxy(first);
        self.output(output);
    }

    fn services(&mut self) {
        let Party { policy, tool, .. } = *self.party;
        if let Some(server) = tool {
            let offers = server.offers();
            let door = self.add("tools", format!("tool:{}", offers.join(", tool:")), None, &server.origin);
            door.names.push(names("tool", offers));
            return;
        }
        for server in &policy.tools {
            let Transport::Remote { url, .. } = &server.transport else { continue };
            let (fix, offers) = (format!("remove [tools.{}]", server.name), server.offers());
            let subject = format!("tool:{} at {}", offers.join(", tool:"), site(url));
            let door = self.add("tools", subject, Some(fix), &server.origin);
            door.names = vec![names("tool", offers), vec![Reach::Hosts(site(url))]];
            door.lead_to(&site(url), policy, false);
        }
        // Routes that are left out count too: the run may have the key that the check lacks.
        policy.declared_models.iter().for_each(|route| self.model(route));
        if policy.on_denial == OnDenial::Ask {
            let (fix, origin) =
                ("set on_denial = \"fail\"".into(), Origin::BuiltIn("on_denial = \"ask\"".into()));
            let door = self.add("on_denial", "any host that a person grants".into(), Some(fix), &origin);
            door.share([Span::any_host(Space::Host)]);
            door.reads.push(Span::any_host(Space::Prompt));
            door.writes.push(Span::any_host(Space::Reply));
            door.is_way_out = true;
        }
        self.keys();
    }

    fn add(&mut self, key: &'static str, subject: String, fix: Option<String>, origin: &Origin) -> &mut Door {
        // What a tool server can reach may also be named by its tools.
        let tools = self.party.tool.filter(|_| key != "tools").map(|server| names("tool", server.offers()));
        self.all.push_mut(Door {
            party: self.index,
            key,
            subject,
            fix,
            origin: origin.clone(),
            reads: Vec::new(),
            writes: Vec::new(),
            is_masked: false,
            names: tools.filter(|_| matches!(key, "network" | "sockets")).into_iter().collect(),
            beyond: Vec::new(),
            is_way_out: false,
        })
    }

    /// An entry of a list in `[capabilities]`.
    fn listed(&mut self, key: &'static str, reach: Reach, entry: &str, origin: &Origin) -> &mut Door {
        let door = self.add(key, reach.to_string(), Some(format!("remove {entry} from {key}")), origin);
        door.names.push(vec![reach]);
        door
    }

    fn files(&mut self, footprint: &Footprint) {
        for grant in &footprint.grants {
            let (key, kind) = if grant.writes { ("fs_write", "write") } else { ("fs_read", "read") };
            let fix = format!("remove {} from {key}", near(&grant.written.value, self.cwd));
            let subject = format!("{kind}:{}", grant.real.first().unwrap_or(&grant.written.value).display());
            let door = self.add(key, subject, Some(fix), &grant.written.origin);
            door.reads = grant.real.iter().map(|path| Span::file(path)).collect();
            door.writes = if grant.writes { door.reads.clone() } else { Vec::new() };
            door.is_masked = true;
        }
        for path in &footprint.program {
            let origin = Origin::BuiltIn("its command".into());
            self.add("command", format!("read:{}", path.display()), None, &origin)
                .reads
                .push(Span::file(path));
        }
        if let Some((path, _)) = &footprint.home {
            let name = format!(
                "the persistent home of `{}`",
                self.party.policy.agent.name.as_deref().unwrap_or("unnamed")
            );
            let (fix, origin) =
                ("set home = \"ephemeral\"".into(), Origin::BuiltIn("home = \"persistent\"".into()));
            let span = Span { space: Space::Home, top: path.clone(), name: name.clone() };
            self.add("home", name, Some(fix), &origin).share([span]);
        }
    }

    fn capabilities(&mut self) {
        let (policy, granted) = (self.party.policy, self.party.capabilities());
        for grant in &granted.network {
            let rule = &grant.value;
            let ruled = policy.http.iter().map(|it| it.host.clone());
            let is_ruled = ruled.chain(policy.git.iter().map(|it| it.repo.host_rule())).any(|it| it == *rule);
            let door = self.listed("network", Reach::Hosts(rule.clone()), &rule.to_string(), &grant.origin);
            door.lead_to(rule, policy, false);
            door.fix
                .iter_mut()
                .filter(|_| is_ruled)
                .for_each(|it| *it += ", with its [[http]] and [[git]] tables");
        }
        for grant in &granted.publish {
            let port = grant.value;
            let door =
                self.listed("publish", Reach::One(Subject::Publish(port)), &port.to_string(), &grant.origin);
            let hosts = Hosts::Exact(Host::Address([127, 0, 0, 1].into()));
            door.lead_to(&HostRule { hosts, port: Some(port) }, policy, false);
        }
        // Whoever can write a socket's folder can listen in its server's place.
        for grant in &granted.sockets {
            let (real, entry) = (follow(&grant.value, true), near(&grant.value, self.cwd));
            let door =
                self.listed("sockets", Reach::One(Subject::Socket(real.clone())), &entry, &grant.origin);
            door.names.push(vec![Reach::One(Subject::Socket(grant.value.clone()))]);
            door.share([Span::file(&real)]);
            door.is_way_out = true;
        }
        for grant in granted.devices.iter().filter(|it| !OWN_DEVICES.contains(&it.value.as_str())) {
            let (name, node) = (&grant.value, follow(&Path::new("/dev").join(&grant.value), true));
            let is_gpu = ["gpu", "nvidia", "dri", "kfd", "dxg"].iter().any(|it| name.starts_with(it));
            let top = if is_gpu { "/gpu".into() } else { node };
            let door = self.listed("devices", Reach::Names("device", name.clone()), name, &grant.origin);
            door.share([Span { space: Space::Device, top, name: format!("device:{name}") }]);
        }
    }

    /// What a member prints may land in a file that another reads.
    fn output(&mut self, files: &[PathBuf]) {
        if self.party.parent.is_none() && !files.is_empty() {
            let fix = "send the fleet's output to a file that no agent can read".to_owned();
            let origin = Origin::BuiltIn("the output of `fleet run`".into());
            self.add("output", "its output".into(), Some(fix), &origin).writes =
                files.iter().map(|file| Span::file(file)).collect();
        }
    }

    /// A box that publishes the port of this one's proxy gets all that goes through it.
    fn proxy(&mut self, first: usize) {
        let network = &self.party.policy.network;
        let inherited =
            PROXY_VARIABLES.iter().filter_map(|name| proxy_address(self.caller.var(name)?.to_str()?));
        let proxies =
            network.proxy_address().into_iter().chain(inherited.filter(|_| network.proxy.is_none()));
        for (host, port) in proxies.filter(|(host, _)| host.is_loopback()) {
            let site = HostRule { hosts: Hosts::Exact(host), port };
            let ways = self.all[first..].iter_mut().filter(|door| door.is_way_out);
            for door in ways.filter(|door| !matches!(door.key, "publish" | "sockets")) {
                door.writes.extend(Span::hosts(Space::Prompt, &site));
                door.reads.extend(Span::hosts(Space::Reply, &site));
            }
        }
    }

    fn model(&mut self, route: &ModelRoute) {
        let (policy, name, host) = (self.party.policy, &route.name, site(&route.url));
        let is_fallback = policy.declared_models.iter().any(|it| it.fallback.as_ref() == Some(name));
        let models = route.allow.clone().filter(|_| !is_fallback).unwrap_or(vec!["*".into()]);
        let fix = format!("remove the model route `{name}`");
        let door = self.add("models", format!("model:{name} at {host}"), Some(fix), &route.origin);
        door.names =
            vec![names("model", [name.clone()]), names("model", models), vec![Reach::Hosts(host.clone())]];
        door.lead_to(&host, policy, true);
        if route.hosted_tools.is_empty() {
            return;
        }
        // The provider's tools keep files there, and fetch from anywhere.
        let subject = format!("tool:{} at {host}", route.hosted_tools.join(", tool:"));
        let fix = format!("remove hosted_tools from the model route `{name}`");
        let door = self.add("hosted_tools", subject, Some(fix), &route.origin);
        door.names.push(names("tool", route.hosted_tools.clone()));
        [host, ANY_PUBLIC].iter().for_each(|rule| door.lead_to(rule, policy, false));
    }

    /// A key is read outside the box, and sent on the box's behalf. Scripts that the policy pulls in are read-only.
    fn keys(&mut self) {
        let policy = self.party.policy;
        for (source, origin) in policy.key_sources() {
            let mut paths: Vec<PathBuf> = match source {
                KeySource::Env(_) => continue,
                KeySource::File(path) => vec![path.clone()],
                KeySource::Command(line) => named_in(line, &self.caller.home),
            };
            paths.retain(|path| policy.sources.iter().all(|source| source.path != *path));
            let fix = "take this key from somewhere else".to_owned();
            let door = self.add("key", source.to_string(), Some(fix), origin);
            door.reads = paths.iter().map(|path| Span::file(&follow(path, true))).collect();
        }
    }
}

fn names(kind: &'static str, globs: impl IntoIterator<Item = String>) -> Vec<Reach> {
    globs.into_iter().map(|glob| Reach::Names(kind, glob)).collect()
}

fn site(url: &Url) -> HostRule {
    HostRule { hosts: Hosts::Exact(url.site.host.clone()), port: Some(url.site.port) }
}

/// The whole paths in a shell's line, with or without quotes around them.
fn named_in(line: &str, home: &Path) -> Vec<PathBuf> {
    let bare = line.split(|c: char| c.is_whitespace() || ";|&()<>`='\"".contains(c));
    let words = bare.chain(line.split(['\'', '"']).skip(1).step_by(2));
    let path = |word: &str| match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|it| word.strip_prefix(it)) {
        Some(below) => home.join(below),
        None => word.into(),
    };
    words.map(path).filter(|path| path.is_absolute() && path.parent().is_some()).collect()
}
