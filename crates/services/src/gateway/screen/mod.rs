//! What a request to a model may carry: personal data, pictures and files, and tools that the provider runs.

mod hosted;
mod media;
mod pieces;
mod restore;
mod shape;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use stockade_gate::personal::{self, Masks};
use stockade_gate::{Actor, Gate, lock};
use stockade_policy::{Decision, ModelRoute, Observe, PersonalData, Subject, Verdict};

use hosted::{Fate, MAX_TOOLS};
use media::Media;
pub(crate) use restore::Restorer;
pub use text::scrub;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Chat,
    Responses,
    Embeddings,
    Messages,
    CountMessages,
    CountResponses,
}

/// One for each run. It holds the masks.
#[derive(Default)]
pub(crate) struct Screen {
    masks: Arc<Mutex<Masks>>,
}

/// The hosted tools that a request keeps. They are not recorded yet, since one may have to wait for a person.
pub(crate) type Hosted = Vec<(Subject, Decision)>;

impl Screen {
    /// Makes `body` fit for `route`, and returns how many values of each kind it masked. What it strips or
    /// refuses is recorded.
    pub fn request(
        &self,
        gate: &Gate,
        actor: &Actor,
        route: &ModelRoute,
        endpoint: Endpoint,
        model: &str,
        body: &mut Value,
    ) -> Result<(BTreeMap<String, u64>, Hosted), Decision> {
        let record = |subject: &Subject, mut decision: Decision| {
            decision.quiet |= gate.rules().expects(subject);
            gate.settle(actor, subject, decision, Observe::Off).decision
        };
        let refuse = |denial| record(&Subject::Model(personal::redact(model).into()), denial);

        let media = Media::of(body);
        if route.personal_data != PersonalData::Allow {
            let has_tokens =
                endpoint == Endpoint::Embeddings && body.get("input").is_some_and(media::is_tokens);
            if let Some(what) = media.first.or(has_tokens.then_some("text as token numbers")) {
                let reason = format!("the request holds {what}, which cannot be checked for personal data");
                return Err(refuse(denial(route, reason, "allow")));
            }
        }

        let strip = |request| hosted::strip(route, endpoint, model, media.fetched, request);
        let fates = body.as_object_mut().map(strip).unwrap_or_default();
        if fates.len() > MAX_TOOLS {
            let reason = format!("the request offers more than {MAX_TOOLS} kinds of hosted tool");
            return Err(refuse(Decision { fix: None, ..denial(route, reason, "") }));
        }
        let decide = |(name, fate): (&String, &Fate)| {
            let name = personal::redact(name);
            (Subject::Tool(name.to_string()), tool_decision(route, &name, *fate))
        };
        let record_tool = |(tool, decision)| record(&tool, decision);
        if let Some(refused) = fates.iter().find(|(_, fate)| matches!(fate, Fate::Refused(_))) {
            return Err(record_tool(decide(refused)));
        }

        let masked = self.text(route, body).map_err(refuse)?;
        let (hosted, stripped): (Hosted, Hosted) =
            fates.iter().map(decide).partition(|(_, decision)| decision.verdict == Verdict::Allow);
        stripped.into_iter().for_each(|tool| drop(record_tool(tool)));
        Ok((masked, hosted))
    }

    fn text(&self, route: &ModelRoute, body: &mut Value) -> Result<BTreeMap<String, u64>, Decision> {
        let masks = match route.personal_data {
            PersonalData::Allow => return Ok(BTreeMap::new()),
            PersonalData::Mask => Some(&*self.masks),
            PersonalData::Refuse => None,
        };
        let is_full =
            |_| denial(route, "the run has masked as much personal data as it can hold".into(), "allow");
        let counts = text::screen(body, masks).map_err(is_full)?;
        if masks.is_some() || counts.is_empty() {
            return Ok(counts);
        }
        let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{kind}: {count}")).collect();
        Err(denial(route, format!("the request holds personal data ({})", counts.join(", ")), "mask"))
    }

    /// `None` while nothing has been masked, so that the reply can pass untouched.
    pub fn restorer(&self, endpoint: Endpoint) -> Option<Restorer> {
        (!lock(&self.masks).is_empty()).then(|| Restorer::new(Arc::clone(&self.masks), endpoint))
    }
}

/// A denial that ends when the route's `personal_data` is `setting`.
fn denial(route: &ModelRoute, reason: String, setting: &str) -> Decision {
    Decision {
        verdict: Verdict::Deny,
        reason: reason.into(),
        fix: Some(format!("set personal_data = \"{setting}\" in the [[models]] route `{}`", route.name)),
        quiet: false,
        origin: Some(route.origin.clone()),
    }
}

fn tool_decision(route: &ModelRoute, name: &str, fate: Fate) -> Decision {
    let (verdict, reason) = match fate {
        Fate::Named => (Verdict::Allow, "hosted_tools names it".into()),
        Fate::Stripped => {
            (Verdict::Deny, "it would run at the provider, so it was taken out of the request".into())
        }
        Fate::Refused(why) => (Verdict::Deny, format!("{why}, and hosted_tools does not name {name}").into()),
    };
    let fix = format!("add \"{name}\" to hosted_tools in the [[models]] route `{}`", route.name);
    Decision {
        verdict,
        reason,
        fix: (verdict == Verdict::Deny).then_some(fix),
        // Agents offer hosted tools unasked, and go on well without them.
        quiet: fate == Fate::Stripped,
        origin: Some(route.origin.clone()),
    }
}
