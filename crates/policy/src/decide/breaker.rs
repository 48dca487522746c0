//! The breaker: a run that holds private data and has read a stranger's words keeps only `may_receive`.

use std::ops::Bound;
use std::path::Path;

use super::asking::stays_inside;
use super::{Decision, Rules, Verdict};
use crate::{
    Api, Assume, Grant, Labels, Marked, ModelRoute, Pattern, Place, Subject, ToolServer, toml_string,
};

const ANYBODY: &str = "its own code, which may be anybody's";

impl Rules {
    /// What the grants alone confer.
    pub fn labels_at_start(&self) -> Labels {
        let (flow, mut labels) = (&self.policy.flow, Labels::default());
        flow.paths.iter().filter(|path| self.is_granted(path)).for_each(|path| labels.merge(&path.labels));
        if flow.assume == Assume::Hostile {
            labels.untrusted.get_or_insert_with(|| ANYBODY.to_owned());
        }
        labels
    }

    /// A link in a writable folder counts wherever it leads: an earlier run may have put it in the data's place.
    pub(crate) fn is_granted(&self, marked: &Marked) -> bool {
        let is_writable =
            |link: &Path| self.view.covering(link).is_some_and(|(_, it)| it.place == Place::Write);
        self.shows_some_of(&marked.real) || marked.link.as_deref().is_some_and(is_writable)
    }

    fn shows_some_of(&self, path: &Path) -> bool {
        let after = self.view.entries.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        let below = after.take_while(|(at, _)| at.starts_with(path)).map(|(_, entry)| entry);
        let is_kept_there =
            |place: &Place| matches!(place, Place::Kept(at) if at.starts_with(path) || path.starts_with(at));
        (self.view.covering(path).map(|(_, entry)| entry).into_iter().chain(below)).any(|entry| {
            matches!(entry.place, Place::Read | Place::Write | Place::Guarded | Place::System | Place::Device)
        }) || self.view.entries.values().any(|entry| is_kept_there(&entry.place))
    }

    /// What a reply from `source` confers. A tool counts as that of every server that may offer its name.
    pub fn labels_from(&self, source: &Subject) -> Labels {
        let mut labels = self.listed_labels(source);
        if let Subject::Tool(name) = source {
            for server in self.policy.tools.iter().filter(|server| server.may_offer(name)) {
                self.policy.flow.servers.get(&server.name).inspect(|more| labels.merge(more));
            }
        }
        labels
    }

    /// As [`Rules::labels_from`], for a tool whose server is known. `name` is without the prefix.
    pub fn labels_from_tool(&self, server: &ToolServer, name: &str) -> Labels {
        let mut labels = self.listed_labels(&Subject::Tool(format!("{}{name}", server.prefix)));
        self.policy.flow.servers.get(&server.name).inspect(|more| labels.merge(more));
        labels
    }

    fn listed_labels(&self, source: &Subject) -> Labels {
        let flow = &self.policy.flow;
        let is_idle = flow.private.is_empty() && flow.assume == Assume::Hostile;
        if is_idle || matches!(source, Subject::Model(_)) || !self.crosses(source) {
            return Labels::default();
        }
        let may_be_in = |list| is_in(list, source, Pattern::may_match);
        let is_ours = is_in(&flow.trusted, source, Pattern::surely_matches) && !may_be_in(&flow.untrusted);
        Labels {
            private: may_be_in(&flow.private).then(|| source.to_string()),
            untrusted: (!is_ours).then(|| source.to_string()),
        }
    }

    /// Whether a subject leads out of the box, and brings words in.
    fn crosses(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Host { .. } | Subject::Tool(_) => !stays_inside(subject),
            Subject::Http { .. } | Subject::Publish(_) | Subject::Model(_) | Subject::Agent(_) => true,
            Subject::Socket(path) => {
                self.view.covering(path).is_some_and(|(_, it)| it.place == Place::Socket)
            }
            Subject::Read(_) | Subject::Write(_) | Subject::Exec(_) => false,
            Subject::Device(_) | Subject::Syscall(_) => false,
        }
    }

    /// Whether private data may go there. For a model, [`Rules::breaker_for_route`] has the last word.
    pub fn may_receive(&self, subject: &Subject) -> bool {
        is_in(&self.policy.flow.may_receive, subject, Pattern::surely_matches)
            || match subject {
                Subject::Model(name) => self.routes_for(name).any(|route| route.private_data),
                _ => stays_inside(subject),
            }
    }

    /// For a way out that the leak meter cannot see into.
    pub(super) fn unmetered(&self, subject: &Subject, decision: Decision) -> Decision {
        let is_watched = self.policy.leak.is_some() && decision.verdict == Verdict::Allow;
        if !is_watched || !self.crosses(subject) || self.may_receive(subject) {
            return decision;
        }
        Decision::deny("the leak meter cannot inspect it, and [leak] is set").fix(format!(
            "add {} to may_receive, under [flow], if the watched files may go there",
            toml_string(&subject.to_string())
        ))
    }

    fn routes_for(&self, model: &str) -> impl Iterator<Item = &ModelRoute> {
        [Api::Openai, Api::Anthropic].into_iter().filter_map(move |api| self.policy.route_for(api, model))
    }

    /// What becomes of a decision in a run with these labels.
    pub fn breaker(&self, labels: &Labels, subject: &Subject, decision: Decision) -> Decision {
        let goes_on = matches!(decision.verdict, Verdict::Allow | Verdict::Ask);
        if !labels.tripped() || !goes_on || !self.crosses(subject) || self.may_receive(subject) {
            return decision;
        }
        let entry = match subject {
            // Such a connection is inspected, and each request in it is judged.
            Subject::Host { host, port: Some(port) }
                if self.policy.flow.may_receive.iter().any(|it| it.value.names_requests_to(host, *port)) =>
            {
                return decision;
            }
            // The labels travel with what it is told, so its own breaker holds.
            Subject::Agent(_) => return decision,
            Subject::Model(name) => {
                let denial =
                    self.routes_for(name).find_map(|route| self.breaker_for_route(labels, route, name));
                return denial.unwrap_or(decision);
            }
            Subject::Http { url, .. } => format!("host:{}", url.site.entry()),
            _ => subject.to_string(),
        };
        let fix =
            format!("add {} to may_receive, under [flow], if private data may go there", toml_string(&entry));
        match subject {
            Subject::Tool(_) => Decision { verdict: Verdict::Ask, ..tripped(labels).fix(fix) },
            _ => self.settle(tripped(labels).fix(fix), subject),
        }
    }

    /// The denial of a call that would go by this route, which may be a fallback.
    pub fn breaker_for_route(&self, labels: &Labels, route: &ModelRoute, model: &str) -> Option<Decision> {
        if !labels.tripped() || route.private_data {
            return None;
        }
        let subject = Subject::Model(model.to_owned());
        let fix =
            format!("set private_data = true in the route `{}`, if private data may go there", route.name);
        (!is_in(&self.policy.flow.may_receive, &subject, Pattern::surely_matches))
            .then(|| self.settle(tripped(labels).fix(fix).by(&route.origin), &subject))
    }
}

fn tripped(Labels { private, untrusted }: &Labels) -> Decision {
    let [private, untrusted] = [private, untrusted].map(|label| label.as_deref().unwrap_or_default());
    Decision::deny(format!(
        "the breaker has tripped: the run holds private data ({private}) and has read somebody else's words ({untrusted})"
    ))
}

/// A request is in a list if its host is.
fn is_in(list: &[Grant<Pattern>], subject: &Subject, fits: fn(&Pattern, &Subject) -> bool) -> bool {
    list.iter().any(|entry| match subject {
        Subject::Http { url, .. } if entry.value.names_host(&url.site.host, url.site.port) => true,
        _ => fits(&entry.value, subject),
    })
}
