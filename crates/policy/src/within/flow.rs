//! Compares what holds two boxes back: `ask`, the approver, `[flow]` and `[leak]`.

use std::path::PathBuf;

use super::{Concern, Escape};
use crate::path::follow;
use crate::{Assume, Flow, Grant, Hosts, Labels, Leak, Marked, OnDenial, Origin, Pattern, Policy, Rules};

type Label = fn(&Labels) -> bool;

struct Comparison<'a> {
    rules: &'a Rules,
    policy: &'a Policy,
    ceiling: &'a Policy,
    escapes: Vec<Escape>,
}

pub(super) fn compare(rules: &Rules, ceiling: &Policy) -> Vec<Escape> {
    let mut both = Comparison { rules, policy: &rules.policy, ceiling, escapes: Vec::new() };
    both.asking();
    if rules.policy.on_denial == OnDenial::Ask {
        both.granting();
    }
    both.flow();
    if let Some(bound) = &ceiling.leak {
        both.leak(bound);
    }
    both.escapes
}

impl Comparison<'_> {
    fn add(&mut self, key: &'static str, origin: Option<&Origin>, reason: impl Into<String>) {
        let origin = origin.cloned().or_else(|| self.policy.origin_of(key, None));
        self.escapes.push(Escape { what: Concern::Key(key), reason: reason.into(), origin });
    }

    fn asking(&mut self) {
        let (policy, ceiling) = (self.policy, self.ceiling);
        // One yes to a connection would let all its requests through, so a host does not stand for them here.
        let asks = |bound: &Pattern| {
            policy.ask.iter().any(|it| it.value.kind() == bound.kind() && it.value.covers(bound))
        };
        for Grant { value, .. } in
            ceiling.ask.iter().filter(|it| policy.may_meet(&it.value) && !asks(&it.value))
        {
            self.add("policy.ask", None, format!("the ceiling asks about \"{value}\"; list it too"));
        }
        let (has, may) = (policy.ask_timeout_sec, ceiling.ask_timeout_sec);
        if has > may {
            self.add("policy.ask_timeout_sec", None, format!("it is {has}, and the ceiling's is {may}"));
        }
        if !policy.approver.is_empty() && policy.approver != ceiling.approver {
            let reason =
                "it runs outside the box and answers for the person, and the ceiling's is not the same";
            self.add("policy.approver", None, reason);
        }
    }

    /// A person may grant any host that is not declared, so the ceiling's word on those hosts counts too.
    fn granting(&mut self) {
        let (policy, ceiling) = (self.policy, self.ceiling);
        if ceiling.on_denial != OnDenial::Ask {
            let reason = "with \"ask\" a person can grant any host, and the ceiling does not ask";
            return self.add("policy.on_denial", None, reason);
        }
        let mut lacks = |what: String| {
            self.add("policy.on_denial", None, format!("with \"ask\", it needs the ceiling's {what} too"));
        };
        for Grant { value, .. } in ceiling.quiet.iter().filter(|it| it.value.kind() == "host") {
            if !policy.quiet.iter().any(|it| it.value.covers(value)) {
                lacks(format!("quiet entry \"{value}\""));
            }
        }
        // A granted name may lead to a private address, and one under a wildcard may not.
        for Grant { value, .. } in &ceiling.capabilities.network {
            if !matches!(value.hosts, Hosts::Exact(_))
                && policy.capabilities.network.iter().all(|it| it.value != *value)
            {
                lacks(format!("wildcard \"{value}\""));
            }
        }
        let pins = |side: &Policy| {
            side.network.resolve.iter().map(|(name, pin)| (name.clone(), pin.value)).collect::<Vec<_>>()
        };
        if pins(policy) != pins(ceiling) {
            self.add("network.resolve", None, "with \"ask\", its pins must be the ceiling's");
        }
    }

    fn flow(&mut self) {
        // No `..` here: a new key must not compile until somebody has said how it compares.
        let Flow { private, may_receive, assume, trusted, untrusted, paths: _, servers: _ } =
            &self.policy.flow;
        let bound = &self.ceiling.flow;
        if !bound.private.is_empty() || self.ceiling.leak.is_some() {
            self.no_more_than("flow.may_receive", may_receive, &bound.may_receive);
        }
        if bound.private.is_empty() {
            return;
        }
        self.no_less_than("flow.private", private, &bound.private, |labels| labels.private.is_some());
        match (assume, bound.assume) {
            (Assume::Hostile, _) => {}
            (Assume::Honest, Assume::Hostile) => {
                self.add("flow.assume", None, "it is \"honest\", and the ceiling's is \"hostile\"");
            }
            (Assume::Honest, Assume::Honest) => {
                self.no_more_than("flow.trusted", trusted, &bound.trusted);
                self.no_less_than("flow.untrusted", untrusted, &bound.untrusted, |it| it.untrusted.is_some());
            }
        }
    }

    fn no_more_than(&mut self, key: &'static str, list: &[Grant<Pattern>], bounds: &[Grant<Pattern>]) {
        for entry in list.iter().filter(|entry| !bounds.iter().any(|bound| bound.value.covers(&entry.value)))
        {
            self.add(key, Some(&entry.origin), format!("the ceiling does not list \"{}\"", entry.value));
        }
    }

    /// Whatever would give a run `label` under the ceiling must give it under the manifest, and no later.
    fn no_less_than(
        &mut self,
        key: &'static str,
        list: &[Grant<Pattern>],
        bounds: &[Grant<Pattern>],
        label: Label,
    ) {
        let (rules, policy, ceiling) = (self.rules, self.policy, self.ceiling);
        if label(&rules.labels_at_start()) {
            return;
        }
        let mut lacks = |what: &dyn std::fmt::Display| {
            self.add(key, None, format!("the ceiling lists \"{what}\"; list it too"));
        };
        let is_shown = |marked: &&Marked| label(&marked.labels) && rules.is_granted(marked);
        for Marked { labels, .. } in ceiling.flow.paths.iter().filter(is_shown) {
            labels.private.iter().chain(&labels.untrusted).for_each(|entry| lacks(entry));
        }
        let is_listed = |bound: &Pattern| list.iter().any(|entry| entry.value.covers(bound));
        for Grant { value, .. } in bounds.iter().filter(|bound| bound.value.kind() != "read") {
            if policy.may_meet(value) && !is_listed(value) {
                lacks(value);
            }
        }
        for server in &policy.tools {
            let theirs = server.labels_under(&ceiling.flow);
            if label(&theirs) && !policy.flow.servers.get(&server.name).is_some_and(label) {
                let cause = if key == "flow.private" { theirs.private } else { theirs.untrusted };
                let reason = format!("the ceiling marks {}; list that too", cause.unwrap_or_default());
                self.add(key, Some(&server.origin), reason);
            }
        }
    }

    fn leak(&mut self, bound: &Leak) {
        let Some(leak) = &self.policy.leak else {
            return self.add("leak.watch", None, "the ceiling has a [leak] table; repeat it");
        };
        let unwatched = |by: &Leak, path: &Grant<PathBuf>| {
            let real = follow(&path.value, true);
            !by.watch.iter().any(|watched| real.starts_with(follow(&watched.value, true)))
        };
        for path in bound.watch.iter().filter(|path| unwatched(leak, path)) {
            self.add("leak.watch", None, format!("the ceiling watches {}", path.value.display()));
        }
        if let Some(most) = bound.bytes().filter(|most| leak.bytes().is_none_or(|has| has > *most)) {
            self.add("leak.max_bytes", None, format!("the ceiling lets at most {most} bytes leave"));
        }
        if let Some(most) = bound.max_percent.filter(|_| leak.bytes() != Some(0)) {
            if leak.max_percent.is_none_or(|has| has > most) {
                self.add("leak.max_percent", None, format!("the ceiling lets at most {most}% leave"));
            } else if let Some(more) = leak.watch.iter().find(|path| unwatched(bound, path)) {
                let reason = "it watches more than the ceiling, which makes the same share more bytes";
                self.add("leak.max_percent", Some(&more.origin), reason);
            }
        }
    }
}
