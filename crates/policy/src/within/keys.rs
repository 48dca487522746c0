//! Compares where two boxes may send keys and prompts: model routes, secrets, and the way to their hosts.

use std::iter::successors;

use super::{Concern, Escape};
use crate::glob::name_covers;
use crate::{Host, HostRule, Hosts, ModelRoute, Origin, PersonalData, Policy, Price, Secret, Transport};

pub(super) fn compare(policy: &Policy, ceiling: &Policy) -> Vec<Escape> {
    let mut escapes = Vec::new();
    let mut add = |key, origin: Option<&Origin>, reason| {
        let escape = Escape { what: Concern::Key(key), reason, origin: origin.cloned() };
        if !escapes.contains(&escape) {
            escapes.push(escape);
        }
    };
    let (bounds, is_priced) = (ways(ceiling), ceiling.budgets().next().is_some());
    for way in ways(policy) {
        let name = match way.first.name == way.last.name {
            true => format!("the route `{}`", way.first.name),
            false => format!("the route `{}`, when it falls back to `{}`,", way.first.name, way.last.name),
        };
        if let Some((key, fault)) = way.beyond(&bounds, is_priced) {
            add(key, Some(&way.first.origin), format!("{name} {fault}"));
        }
    }
    for Secret { name, from, hosts, origin } in &policy.secrets {
        let bounds = || ceiling.secrets.iter().filter(|bound| bound.from == *from).flat_map(|it| &it.hosts);
        if bounds().next().is_none() {
            add(
                "secrets.from",
                Some(origin),
                format!("{name} comes from {from}, and no secret of the ceiling does"),
            );
            continue;
        }
        for host in hosts {
            if !host.ports().iter().all(|port| bounds().any(|bound| holds(bound, host, *port))) {
                add("secrets.hosts", Some(origin), format!("the ceiling does not send {from} to {host}"));
            }
        }
    }

    let (has, may) = (&policy.network, &ceiling.network);
    for file in has.ca_files.iter().filter(|file| may.ca_files.iter().all(|it| it.value != file.value)) {
        let reason = format!("the ceiling does not trust {}", file.value.display());
        add("network.ca_files", Some(&file.origin), reason);
    }
    if has.proxy.as_ref().map(|proxy| &proxy.value) != may.proxy.as_ref().map(|proxy| &proxy.value) {
        let [shown, bound] =
            [policy, ceiling].map(|side| side.proxy_shown().unwrap_or("the caller's".into()));
        let reason = match shown == bound {
            true => "the ceiling has other credentials for it".to_owned(),
            false => format!("it is {shown}, and the ceiling's is {bound}"),
        };
        add("network.proxy", has.proxy.as_ref().map(|proxy| &proxy.origin), reason);
    }
    // These hosts need no grant, or get more than a grant gives, so the check of `network` does not cover their pins.
    for name in has.resolve.keys().chain(may.resolve.keys()) {
        let (host, pin) = (Host::Name(name.clone()), has.resolve.get(name));
        let mut secret_hosts = policy.secrets.iter().flat_map(|secret| &secret.hosts);
        let gets_key = policy.declared_models.iter().any(|route| route.url.site.host == host)
            || policy
                .tools
                .iter()
                .any(|it| matches!(&it.transport, Transport::Remote { url, .. } if url.site.host == host))
            || secret_hosts.any(|rule| rule.ports().iter().any(|port| rule.covers(&host, *port)));
        let is_proxy = has.proxy_address().is_some_and(|(proxy, _)| proxy == host);
        if (gets_key || is_proxy) && pin.map(|pin| pin.value) != may.resolve.get(name).map(|pin| pin.value) {
            let reason = format!("keys go to {name}, and the ceiling has another address for it");
            add("network.resolve", pin.map(|pin| &pin.origin), reason);
        }
    }
    escapes
}

/// Whether `bound` names, on `port`, every host that `rule` does.
fn holds(bound: &HostRule, rule: &HostRule, port: u16) -> bool {
    match (&rule.hosts, &bound.hosts) {
        (Hosts::Exact(host), _) if host.is_loopback() => {
            bound.hosts == rule.hosts && bound.covers(host, port)
        }
        (Hosts::Exact(host), _) => bound.covers(host, port),
        (Hosts::Below(top), Hosts::Below(bound_top)) if top == bound_top => bound.ports().contains(&port),
        (Hosts::Below(top), Hosts::Below(_)) => bound.covers(&Host::Name(top.clone()), port),
        _ => false,
    }
}

/// A call that `first` lets through, and that `last` answers: the same route, or one of its fallbacks.
#[derive(Clone, Copy)]
struct Way<'a> {
    first: &'a ModelRoute,
    last: &'a ModelRoute,
}

/// Routes that are left out count too: the run may have the key that the check lacks.
fn ways(policy: &Policy) -> Vec<Way<'_>> {
    let routes = &policy.declared_models;
    let mut ways = Vec::new();
    for first in routes {
        let next = |route: &&ModelRoute| routes.iter().find(|to| Some(&to.name) == route.fallback.as_ref());
        ways.extend(successors(Some(first), next).take(routes.len()).map(|last| Way { first, last }));
    }
    ways
}

impl Way<'_> {
    /// Narrows the ceiling's ways setting by setting, and names the one at which none is left.
    fn beyond(&self, bounds: &[Way], is_priced: bool) -> Option<(&'static str, String)> {
        // No `..` here: a new key must not compile until somebody has said how it compares.
        let ModelRoute {
            api,
            url,
            key,
            price,
            private_data,
            allow: _,
            personal_data: _,
            hosted_tools: _,
            name: _,
            fallback: _,
            origin: _,
        } = self.last;
        let ModelRoute { allow, personal_data, hosted_tools, .. } = self.first;
        let mut left = bounds.to_vec();
        let mut lacks = |fits: &dyn Fn(&Way) -> bool| {
            left.retain(fits);
            left.is_empty()
        };
        if lacks(&|bound| bound.last.api == *api && bound.last.url == *url) {
            return Some(("models.url", format!("leads to {url} as {api}, and none of the ceiling's does")));
        }
        if let Some(key) = key.iter().find(|key| lacks(&|bound| bound.last.key.contains(key))) {
            return Some(("models.key", format!("sends {key} there, and the ceiling does not")));
        }
        if lacks(&|bound| openness(*personal_data) <= openness(bound.first.personal_data)) {
            return Some((
                "models.personal_data",
                format!("has \"{personal_data}\", looser than the ceiling"),
            ));
        }
        if lacks(&|bound| *private_data <= bound.last.private_data) {
            return Some((
                "models.private_data",
                "takes private data, and the ceiling's does not".to_owned(),
            ));
        }
        if is_priced && lacks(&|bound| costs_as_much(*price, bound.last.price)) {
            return Some((
                "models.price",
                "has a lower price than the ceiling's, which stretches its budget".into(),
            ));
        }
        let covered = |glob: &str, bounds: &[String]| bounds.iter().any(|bound| name_covers(bound, glob));
        if let Some(tool) =
            hosted_tools.iter().find(|it| lacks(&|bound| covered(it, &bound.first.hosted_tools)))
        {
            return Some((
                "models.hosted_tools",
                format!("allows the tool {tool}, and the ceiling does not"),
            ));
        }
        let takes = |glob: &str| {
            left.iter().any(|bound| bound.first.allow.as_ref().is_none_or(|bounds| covered(glob, bounds)))
        };
        let fault = match allow {
            None => (!takes("*")).then(|| "any model".to_owned()),
            Some(globs) => globs.iter().find(|glob| !takes(glob)).map(|glob| format!("the model {glob}")),
        };
        fault.map(|fault| ("models.allow", format!("allows {fault}, and the ceiling does not")))
    }
}

fn openness(choice: PersonalData) -> u8 {
    match choice {
        PersonalData::Refuse => 0,
        PersonalData::Mask => 1,
        PersonalData::Allow => 2,
    }
}

fn costs_as_much(price: Option<Price>, bound: Option<Price>) -> bool {
    let each = |Price { input, output, cache_read, cache_write }| [input, output, cache_read, cache_write];
    price.zip(bound).is_some_and(|(price, bound)| each(price).iter().zip(each(bound)).all(|(a, b)| *a >= b))
}
