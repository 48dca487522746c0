//! A child and its parent: the rules that the child keeps, and what it asks for beyond them.
//!
//! [`Policy::under`] only spares a child's manifest from repeating its parent's rules. What holds the child in is
//! [`Rules::excess_over`], which knows every key.

use std::path::PathBuf;

use super::settings::severity;
use super::{Concern, Escape, Rights};
use crate::path::follow;
use crate::{
    Assume, Grant, Host, HostRule, Hosts, HttpRule, Labels, Leak, Limits, Loopback, Origin, Pattern, Place,
    Policy, Role, Rules, Secret, Source, Subject,
};

impl Policy {
    /// This policy with all that holds `parent` back. It gains no grant, and what it leaves unsaid is as the parent's.
    pub fn under(mut self, parent: &Policy) -> Policy {
        let [denial, timeout, assume] = ["policy.on_denial", "policy.ask_timeout_sec", "flow.assume"]
            .map(|key| self.origin_of(key, None).is_some());
        (self.agent.backend, self.agent.image) = (parent.agent.backend, parent.agent.image.clone());
        self.in_fleet |= parent.in_fleet;
        self.limits = lower(&self.limits, &parent.limits);
        if !denial || severity(self.on_denial) < severity(parent.on_denial) {
            self.on_denial = parent.on_denial;
        }
        if !self.sees(parent.observe) {
            self.observe = parent.observe;
        }
        if !timeout || self.ask_timeout_sec > parent.ask_timeout_sec {
            self.ask_timeout_sec = parent.ask_timeout_sec;
        }
        if !assume || parent.flow.assume == Assume::Hostile {
            self.flow.assume = parent.flow.assume;
        }
        add(&mut self.quiet, &parent.quiet);
        add(&mut self.ask, &parent.ask);
        or(&mut self.approver, &parent.approver);
        self.capabilities.exec = self.capabilities.exec.take().or_else(|| parent.capabilities.exec.clone());
        self.keep_files(parent);
        self.keep_network(parent);
        self.keep_flow(parent);
        self
    }

    fn keep_files(&mut self, parent: &Policy) {
        add(&mut self.capabilities.fs_hide, &parent.capabilities.fs_hide);
        let approver = parent.approver.join(" ".as_ref()).to_string_lossy().into_owned();
        for source in &parent.sources {
            if self.sources.iter().all(|own| own.path != source.path) {
                // To guard a file takes only its path. The approver's is also compared before it runs.
                let name = source.path.file_name().unwrap_or_default().to_string_lossy();
                self.sources.push(match source.role == Role::Script && approver.contains(&*name) {
                    true => source.clone(),
                    false => Source { path: source.path.clone(), bytes: Vec::new(), role: Role::Delegate },
                });
            }
        }
    }

    fn keep_network(&mut self, parent: &Policy) {
        let (own, theirs) = (&mut self.network, &parent.network);
        for (name, pin) in &theirs.resolve {
            own.resolve.entry(name.clone()).or_insert_with(|| pin.clone());
        }
        add(&mut own.ca_files, &theirs.ca_files);
        own.proxy = own.proxy.take().or_else(|| theirs.proxy.clone());
        if theirs.loopback == Loopback::Services {
            own.loopback = Loopback::Services;
        }
        // A host's tables add up, so where the child has its own, it takes only what the parent's deny.
        let ruled = self.http.iter().map(|rule| rule.host.clone());
        let ruled: Vec<_> = ruled.chain(self.git.iter().map(|rule| rule.repo.host_rule())).collect();
        let is_ruled = |host: &HostRule| ruled.iter().any(|own| overlap(own, host));
        let denying = |host: HostRule, deny, origin: &Origin| HttpRule {
            host,
            allow: Vec::new(),
            deny,
            graphql: None,
            origin: origin.clone(),
        };
        for rule in &parent.http {
            self.http.push(match is_ruled(&rule.host) {
                true => denying(rule.host.clone(), rule.deny.clone(), &rule.origin),
                false => rule.clone(),
            });
        }
        for rule in &parent.git {
            match is_ruled(&rule.repo.host_rule()) {
                true => self.http.push(denying(rule.repo.host_rule(), Vec::new(), &rule.origin)),
                false => self.git.push(rule.clone()),
            }
        }
        // A server could hand back what the parent sent it. With no name, a secret is scrubbed and not handed in.
        for secret in &parent.secrets {
            let is_same = |own: &Secret| own.from == secret.from && own.hosts == secret.hosts;
            if !self.secrets.iter().any(is_same) {
                self.secrets.push(Secret { name: String::new(), ..secret.clone() });
            }
        }
    }

    fn keep_flow(&mut self, parent: &Policy) {
        let (own, theirs) = (&mut self.flow, &parent.flow);
        add(&mut own.private, &theirs.private);
        add(&mut own.untrusted, &theirs.untrusted);
        or(&mut own.may_receive, &theirs.may_receive);
        or(&mut own.trusted, &theirs.trusted);
        own.paths.extend(theirs.paths.iter().cloned());
        let servers = self.tools.iter().map(|server| (server.name.clone(), server.labels_under(&self.flow)));
        self.flow.servers = servers.filter(|(_, labels)| *labels != Labels::default()).collect();
        if let Some(theirs) = &parent.leak {
            let mut own = self.leak.take().unwrap_or_else(|| theirs.clone());
            own.watch.retain(|path| !is_watched(theirs, path));
            own.watch.extend(theirs.watch.iter().cloned());
            let max_percent = own.max_percent.into_iter().chain(theirs.max_percent).reduce(f64::min);
            self.leak = Some(Leak { max_bytes: least(own.bytes(), theirs.bytes()), max_percent, ..own });
        }
    }
}

impl Rules {
    /// Takes over the masks, the read-only places and the pins that `parent` has inside this box's grants.
    pub fn keep_guards_of(&mut self, parent: &Rules) {
        let (view, theirs) = (&mut self.view, &parent.view);
        for (path, entry) in &theirs.entries {
            let Some((at, own)) = view.covering(path) else { continue };
            let is_shown = matches!(own.place, Place::System | Place::Read | Place::Write | Place::Guarded);
            let is_tighter = match entry.place {
                Place::Hidden => is_shown,
                Place::File(_) => is_shown && entry.origin == Origin::TRACE,
                Place::System | Place::Read | Place::Guarded => own.place == Place::Write,
                _ => false,
            };
            // A grant of that very path is an excess, and is told as one.
            if is_tighter && (at != path || own.place == Place::Guarded) {
                view.entries.insert(path.clone(), entry.clone());
                view.masked_folders.extend(theirs.masked_folders.get(path).cloned());
            }
        }
        let is_loose =
            |pin: &PathBuf| view.covering(pin).is_some_and(|(at, it)| it.place == Place::Write && at != pin);
        view.pins = view.pins.iter().chain(&theirs.pins).filter(|pin| is_loose(pin)).cloned().collect();
        self.keep_programs_of(parent);
    }

    /// Takes off the exec list each path at which this box could put a program of its own, and `parent` could not.
    pub fn keep_programs_of(&mut self, parent: &Rules) {
        let is_own = |place: &Place| matches!(place, Place::Scratch | Place::Kept(_));
        let view = &self.view;
        for programs in self.programs.iter_mut().filter(|_| parent.programs.is_some()) {
            programs.retain(|Grant { value, .. }| {
                let [own, theirs] =
                    [view, &parent.view].map(|view| view.covering(value).map(|(_, it)| &it.place));
                !own.is_some_and(is_own)
                    || theirs.is_some_and(|place| is_own(place) || *place == Place::Write)
            });
        }
    }

    /// All that a child with these rules could do, and `parent` could not.
    pub fn excess_over(&self, parent: &Rules, rights: Rights) -> Vec<Escape> {
        let [own, bound] = [self, parent].map(|rules| {
            let mut rules = rules.clone();
            rules.policy.secrets.retain(|secret| !secret.name.is_empty());
            // Its own children are held to it in turn.
            rules.policy.delegates.clear();
            // Each box has its own of these, such as the bundle of authorities.
            rules
                .view
                .entries
                .retain(|_, it| !matches!(it.place, Place::File(_)) || it.origin == Origin::TRACE);
            rules
        });
        let mut excess = own.escapes(&bound, rights);
        let (own, theirs) = (&own.policy, &bound.policy);
        excess.retain(|escape| match escape.what {
            // Its spend goes into its parent's ledger by any name, and an expected denial is still one.
            Concern::Key("agent.name" | "policy.quiet" | "flow.may_receive" | "flow.trusted") => false,
            Concern::Key("policy.on_denial") => own.on_denial != theirs.on_denial,
            _ => true,
        });
        let mut add = |what, reason: String, origin: &Origin| {
            excess.push(Escape { what, reason, origin: Some(origin.clone()) });
        };
        // Labels can come from a home or a message, so these count even where the parent marks nothing private.
        let trusted = if own.flow.assume == Assume::Honest { &own.flow.trusted[..] } else { &[] };
        for (key, list, bounds) in [
            ("flow.may_receive", &own.flow.may_receive[..], &theirs.flow.may_receive),
            ("flow.trusted", trusted, &theirs.flow.trusted),
        ] {
            let is_listed =
                |it: &Pattern| it.kind() == "agent" || bounds.iter().any(|bound| bound.value.covers(it));
            for Grant { value, origin } in list.iter().filter(|entry| !is_listed(&entry.value)) {
                add(Concern::Key(key), format!("the ceiling does not list \"{value}\""), origin);
            }
        }
        if let Some((leak, bound)) = own.leak.as_ref().zip(theirs.leak.as_ref()) {
            for Grant { value, origin } in leak.watch.iter().filter(|path| !is_watched(bound, path)) {
                let reason =
                    format!("a family has one meter, and the ceiling does not watch {}", value.display());
                add(Concern::Key("leak.watch"), reason, origin);
            }
        }
        let named = || theirs.capabilities.fs_read.iter().chain(&theirs.capabilities.fs_write);
        for Grant { value, origin } in own.capabilities.fs_read.iter().chain(&own.capabilities.fs_write) {
            let real = follow(value, true);
            if let Some(hidden) = bound.view.withheld.iter().find(|hidden| real.starts_with(&hidden.value))
                && named().all(|grant| grant.value != *value)
            {
                add(
                    Concern::Subject(Subject::Read(real)),
                    format!("the ceiling hides it ({})", hidden.origin),
                    origin,
                );
            }
        }
        excess.iter_mut().for_each(|it| it.reason = it.reason.replace("the ceiling", "its parent"));
        excess
    }
}

fn add<T: Clone + PartialEq>(own: &mut Vec<Grant<T>>, theirs: &[Grant<T>]) {
    theirs
        .iter()
        .for_each(|grant| own.extend(own.iter().all(|it| it.value != grant.value).then(|| grant.clone())));
}

fn or<T: Clone>(own: &mut Vec<T>, theirs: &[T]) {
    if own.is_empty() {
        own.extend_from_slice(theirs);
    }
}

fn least<T: Ord>(own: Option<T>, theirs: Option<T>) -> Option<T> {
    own.into_iter().chain(theirs).min()
}

fn is_watched(leak: &Leak, path: &Grant<PathBuf>) -> bool {
    let real = follow(&path.value, true);
    leak.watch.iter().any(|watched| real.starts_with(follow(&watched.value, true)))
}

fn overlap(a: &HostRule, b: &HostRule) -> bool {
    let holds = |outer: &HostRule, inner: &HostRule, port| match &inner.hosts {
        Hosts::Exact(host) => outer.covers(host, port),
        Hosts::Below(top) => outer.hosts == inner.hosts || outer.covers(&Host::Name(top.clone()), port),
        Hosts::Any => true,
    };
    a.ports().iter().any(|&port| b.ports().contains(&port) && (holds(a, b, port) || holds(b, a, port)))
}

fn lower(a: &Limits, b: &Limits) -> Limits {
    Limits {
        max_wall_sec: least(a.max_wall_sec, b.max_wall_sec),
        max_output_kb: least(a.max_output_kb, b.max_output_kb),
        max_memory_mb: a.max_memory_mb.min(b.max_memory_mb),
        max_cpu_sec: a.max_cpu_sec.min(b.max_cpu_sec),
        max_processes: a.max_processes.min(b.max_processes),
        max_open_files: a.max_open_files.min(b.max_open_files),
        max_file_mb: a.max_file_mb.min(b.max_file_mb),
        max_record_mb: a.max_record_mb.min(b.max_record_mb),
        max_upload_kb: least(a.max_upload_kb, b.max_upload_kb),
        max_steps: least(a.max_steps, b.max_steps),
        max_tokens: least(a.max_tokens, b.max_tokens),
        max_cost_usd: least(a.max_cost_usd, b.max_cost_usd),
        max_cost_usd_per_day: least(a.max_cost_usd_per_day, b.max_cost_usd_per_day),
        max_cost_usd_per_month: least(a.max_cost_usd_per_month, b.max_cost_usd_per_month),
    }
}
