//! Compares what holds two boxes back: `ask`, the approver, `[flow]` and `[leak]`.

use super::{Concern, Escape};
use crate::Policy;

pub(super) fn compare(policy: &Policy, ceiling: &Policy) -> Vec<Escape> {
    let differs = [
        ("policy.ask", policy.ask != ceiling.ask),
        ("policy.approver", policy.approver != ceiling.approver),
        ("tools", policy.tools != ceiling.tools),
        ("flow", policy.flow != ceiling.flow),
        ("leak", policy.leak != ceiling.leak),
    ];
    let escape =
        |key| Escape { what: Concern::Key(key), reason: "the ceiling's differs".into(), origin: None };
    differs.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| escape(key)).collect()
}
