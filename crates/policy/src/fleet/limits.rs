//! Holds what a fleet may spend as a whole under a ceiling.

use super::{Fleet, Member};
use crate::{Concern, Escape, Limits, Money, Policy};

type Limit = fn(&Limits) -> Option<u64>;

/// What adds up over the agents.
const SUMMED: [(&str, Limit); 4] = [
    ("limits.max_upload_kb", |it| it.max_upload_kb),
    ("limits.max_steps", |it| it.max_steps),
    ("limits.max_tokens", |it| it.max_tokens),
    ("limits.max_cost_usd", |it| it.max_cost_usd.map(|sum| sum.0)),
];

fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

impl Fleet {
    fn within_shared(&self, own: &Limits) -> Limits {
        Limits {
            max_steps: least(own.max_steps, self.limits.max_steps),
            max_tokens: least(own.max_tokens, self.limits.max_tokens),
            max_cost_usd: least(own.max_cost_usd, self.limits.max_cost_usd),
            max_wall_sec: least(own.max_wall_sec, self.limits.max_wall_sec),
            ..own.clone()
        }
    }

    /// A member's policy, with the fleet's limits where they are the lower.
    pub fn limited(&self, member: &Member) -> Policy {
        Policy { limits: self.within_shared(&member.policy.limits), ..member.policy.clone() }
    }

    /// The limits of the ceiling that the agents pass together, though none does alone.
    pub fn overspends(&self, ceiling: &Limits) -> Vec<Escape> {
        let shared = self.within_shared(&Limits::default());
        let overspent = |(key, limit): (&'static str, Limit)| {
            let (may, mut sum) = (limit(ceiling)?, 0_u64);
            for member in &self.agents {
                sum = sum.saturating_add(limit(&member.policy.limits).unwrap_or(u64::MAX));
                least(limit(&member.policy.limits), limit(&shared)).filter(|own| *own <= may)?;
            }
            let has = least(Some(sum), limit(&shared)).filter(|has| *has > may)?;
            let [has, may] = [has, may]
                .map(|it| if key.ends_with("_usd") { Money(it).to_string() } else { it.to_string() });
            let reason = format!("the agents' add up to {has}, and the ceiling's is {may}");
            Some(Escape { what: Concern::Key(key), reason, origin: None })
        };
        SUMMED.into_iter().filter_map(overspent).collect()
    }
}
