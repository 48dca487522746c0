//! `allow` in `[[http]]` and `[[models]]` keeps what was used, and denied requests become advice.

use std::collections::BTreeSet;

use stockade_policy::{Found, HostRule, Needs, RequestPattern, Rules, Subject, Url, Verdict};

use super::draft::Draft;
use super::{Advice, Job};
use crate::error::Result;

/// An entry that more requests than this used is not spelled out.
const MAX_SPELLED: usize = 8;
const NARROWED: &str = "narrowed to what was used";

type Request = (String, Url);

fn rules(draft: &Draft) -> Result<Rules> {
    Ok(Rules { policy: draft.policy()?, ..Rules::default() })
}

pub fn narrow(job: &Job, draft: &mut Draft) -> Result<()> {
    let rules = rules(draft)?;
    models(job, draft, &rules)?;
    if job.usage.cut_requests {
        return Ok(());
    }
    // git's and GraphQL's requests owe nothing to `allow`.
    let by_allow = |(method, url): &&Request| {
        let reason =
            rules.decide(&Subject::Http { method: method.clone(), url: url.clone() }, Found::InBox).reason;
        reason.starts_with("allow has")
    };
    let mut open: Vec<&Request> = job.usage.requests.iter().filter(by_allow).collect();
    for (index, host) in draft.tables("http", "host").into_iter().enumerate() {
        let (Ok(rule), Some(entries)) = (host.parse::<HostRule>(), draft.allow("http", index)) else {
            continue;
        };
        let mut wanted = Vec::new();
        for entry in entries {
            let pattern: RequestPattern = entry.parse()?;
            let uses = |(method, url): &&Request| {
                rule.covers(&url.site.host, url.site.port) && pattern.allows(method, &url.path)
            };
            let used: Vec<_> = open.extract_if(.., |request| uses(request)).collect();
            wanted.extend(narrowed(&entry, &pattern, &used));
        }
        draft.set_allow("http", index, &wanted, &format!("for {host}, {NARROWED}"))?;
    }
    Ok(())
}

/// The requests themselves if they are few. Else, for `/folder/**`, the deepest folder that holds them all.
fn narrowed(entry: &str, pattern: &RequestPattern, used: &[&Request]) -> Vec<String> {
    let spelled: BTreeSet<_> =
        used.iter().map(|(method, url)| RequestPattern::entry(method, &url.path)).collect();
    if spelled.len() == 1 && spelled.contains(&pattern.to_string()) {
        return vec![entry.to_owned()];
    } else if spelled.len() <= MAX_SPELLED {
        return spelled.into_iter().collect();
    } else if !entry.ends_with("/**") {
        return vec![entry.to_owned()];
    }
    let holds_all = |folder: &&str| used.iter().all(|(_, url)| format!("{}/", url.path).starts_with(folder));
    let first = used.first().map(|(_, url)| format!("{}/", url.path)).unwrap_or_default();
    let folder =
        first.rmatch_indices('/').filter_map(|(end, _)| first.get(..=end)).find(holds_all).unwrap_or("/");
    let methods: BTreeSet<_> = used.iter().map(|(method, _)| method).collect();
    if methods.iter().all(|method| pattern.allows(method, folder)) {
        methods.iter().map(|method| RequestPattern::entry(method, folder) + "**").collect()
    } else {
        vec![entry.to_owned()]
    }
}

fn models(job: &Job, draft: &mut Draft, rules: &Rules) -> Result<()> {
    let routes = &rules.policy.declared_models;
    for (index, route) in routes.iter().enumerate() {
        // What a route no longer allows would go to the next one, which may be somebody else's.
        let is_last = routes.iter().skip(index + 1).all(|later| later.api != route.api);
        let is_spare = routes.iter().any(|other| other.fallback.as_ref() == Some(&route.name));
        let used: Vec<_> = job.usage.models.iter().filter(|model| route.allows(model)).cloned().collect();
        let are_plain = !used.is_empty() && used.iter().all(|model| !model.contains(['*', '?']));
        if is_last && !is_spare && are_plain && draft.allow("models", index).is_some() {
            draft.set_allow("models", index, &used, &format!("for {}, {NARROWED}", route.name))?;
        }
    }
    Ok(())
}

/// With `include`, adds the requests that only lack an entry in `allow`.
pub fn advise(job: &Job, draft: &mut Draft, include: bool) -> Result<Vec<Advice>> {
    let rules = rules(draft)?;
    let mut all = Vec::new();
    for ((text, fix), subject) in &job.usage.refusals {
        let mut advice = Advice {
            subject: text.clone(),
            key: None,
            entry: None,
            fix: Some(fix.clone()).filter(|fix| !fix.is_empty()),
            credential: false,
            added: false,
            reason: "denied, and never added: it is for a person to judge",
        };
        if let Some(subject @ Subject::Http { method, url }) = subject {
            let now = rules.decide(subject, Found::InBox);
            if now.verdict == Verdict::Allow && rules.needs(method, url) == Needs::Nothing {
                continue;
            }
            if now.reason.starts_with("no rule for") {
                let entry = RequestPattern::entry(method, &url.path);
                if include {
                    draft.add_request(&url.site.entry(), &entry, &format!("denied: {text}"))?;
                }
                let (key, entry) = (Some("http.allow"), Some(entry));
                advice = Advice { key, entry, fix: now.fix, added: include, reason: "denied", ..advice };
            }
        }
        all.push(advice);
    }
    Ok(all)
}
