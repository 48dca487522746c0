//! Compares the boxes of two manifests' tool servers.

use stockade_host::Purpose;
use stockade_policy::{Caller, Escape, Policy, Rights};

use crate::error::Result;

/// Holds each tool server's box against that of the ceiling's server. One that the ceiling lacks is told elsewhere.
pub fn escapes(own: &Policy, ceiling: &Policy, rights: Rights, caller: &Caller) -> Result<Vec<Escape>> {
    let mut found = Vec::new();
    if own.tools.is_empty() {
        return Ok(found);
    }
    let boxes = |policy: &Policy| {
        let mut policy = policy.clone();
        policy.agent.home = Default::default();
        let (uid, gid) = stockade_sandbox::box_ids();
        super::foresee(&mut stockade_host::survey(policy, caller, uid, gid, Purpose::Foresee)?, caller)
    };
    let (boxes, bounds) = (boxes(own)?, boxes(ceiling)?);
    for server in &own.tools {
        let bound = server.bound_in(ceiling).and_then(|bound| bounds.get(&bound.name));
        let Some((own, bound)) = boxes.get(&server.name).zip(bound) else { continue };
        // All but the grants is compared with the server's other keys, or with the run's.
        let (own, mut bound) = (&own.rules, bound.rules.clone());
        bound.policy = Policy { capabilities: bound.policy.capabilities, ..own.policy.clone() };
        bound.policy.network.resolve.clone_from(&ceiling.network.resolve);
        let escapes = own.escapes(&bound, rights).into_iter();
        found.extend(escapes.map(|it| Escape {
            reason: format!("in the box of [tools.{}]: {}", server.name, it.reason),
            ..it
        }));
    }
    Ok(found)
}
