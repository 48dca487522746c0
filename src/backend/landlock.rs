//! A box with no namespaces: Landlock and seccomp, and a supervisor that does what they cannot judge.

use stockade_policy::{Backend, Nested, Policy};

use super::{Layer, Row, cannot_enforce};
use crate::error::Result;

pub const ROW: Row = Row { backend: Backend::Landlock, probe: |_| probe(), check, run: None };

fn probe() -> Vec<Layer> {
    let reword = |layer: Layer| {
        let purpose = match layer.name {
            "landlock" => "files, programs and TCP ports",
            "proc" => "the host's /proc, in which the supervisor finds the box",
            "observer" => "makes connections and changes to files on the program's behalf",
            "landlock-sockets" => "lets the program use Unix sockets, and keeps the host's out of reach",
            _ => layer.purpose,
        };
        let fix = match layer.name {
            "landlock-sockets" => {
                layer.fix.map(|_| "use a newer kernel; on this one the box has only pairs of them".into())
            }
            _ => layer.fix,
        };
        Layer { purpose, fix, ..layer }
    };
    stockade_sandbox::probe_bare().into_iter().map(Layer::from).map(reword).collect()
}

fn check(policy: &Policy) -> Result<()> {
    super::refuse_image(policy)?;
    if policy.agent.nested != Nested::None {
        return Err(cannot_enforce(policy, "`nested`", "an inner sandbox needs namespaces")
            .hint("remove it and turn the inner sandbox off, or use the native backend"));
    }
    if !policy.capabilities.sockets.is_empty() && !stockade_sandbox::guards_sockets() {
        return Err(cannot_enforce(
            policy,
            "`sockets`",
            "this kernel's Landlock cannot tell one socket from another",
        )
        .hint("remove it, or use the native backend or a kernel with version 9 of Landlock"));
    }
    let meters = [
        ("[flow] private", !policy.flow.private.is_empty()),
        ("[leak]", policy.leak.is_some()),
        ("max_upload_kb", policy.limits.max_upload_kb.is_some()),
    ];
    match meters.into_iter().find(|(_, is_set)| *is_set && !policy.capabilities.publish.is_empty()) {
        Some((key, _)) => {
            let why = "the program's server answers the host directly";
            Err(cannot_enforce(policy, &format!("{key} on a port in `publish`"), why)
                .hint("remove one of the two, or use the native backend"))
        }
        None => Ok(()),
    }
}
