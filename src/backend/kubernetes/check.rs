//! What a pod cannot honour is refused by name.

use std::path::Path;

use stockade_policy::{Backend, Capabilities, Home, Host, Hosts, Nested, Policy, ToolServer};

use super::egress;
use crate::backend::cannot_enforce;
use crate::error::{Error, Result};
use crate::run::Args;

pub fn policy(policy: &Policy) -> Result<()> {
    let refuse = |key: &str, why: &str, fix: &str| Err(cannot_enforce(policy, key, why).hint(fix));
    let elsewhere = "remove it, or run on the native backend";
    let any = |has: fn(&Capabilities) -> bool| capabilities(policy).any(has);
    let limits = &policy.limits;
    if policy.agent.image.is_none() {
        let error = Error::new("the kubernetes backend needs an image, which holds the agent's programs");
        return Err(error.hint("pass --image IMAGE, or set `image` under [agent]"));
    } else if any(|own| !own.sockets.is_empty()) {
        return refuse("`sockets`", "a pod cannot reach this machine's sockets", elsewhere);
    } else if any(|own| !own.devices.is_empty()) {
        return refuse("`devices`", "a restricted pod is given no devices", elsewhere);
    } else if any(|own| !own.publish.is_empty()) {
        return refuse("`publish`", "nothing may connect to the pod", elsewhere);
    } else if policy.agent.nested != Nested::None {
        return refuse("`nested`", "a restricted pod has no user namespaces", elsewhere);
    } else if policy.agent.home == Home::Persistent && policy.written("agent.home", None).is_some() {
        return refuse("`home`", "a pod's home ends with it", "set home = \"ephemeral\"");
    } else if !policy.delegates.is_empty() {
        return refuse("`[delegates]`", "a delegate's box needs namespaces", "remove them, or run a fleet");
    } else if !policy.approver.is_empty() {
        return refuse("`approver`", "it cannot run beside the pod", "remove it, and use `stockade approve`");
    }
    for (key, limit) in [
        ("`max_cost_usd_per_day`", limits.max_cost_usd_per_day),
        ("`max_cost_usd_per_month`", limits.max_cost_usd_per_month),
    ] {
        if limit.is_some() {
            return refuse(key, "a pod cannot see what other runs spend", "bound each run with max_cost_usd");
        }
    }
    let mut grants = capabilities(policy).flat_map(|own| own.fs_read.iter().chain(&own.fs_write));
    if let Some(grant) =
        grants.find(|grant| grant.value.canonicalize().is_ok_and(|real| real == Path::new("/")))
    {
        let key = format!("a grant of / ({})", grant.origin);
        return refuse(&key, "all that is granted is copied to the pod", "grant only what the agent needs");
    }
    for (key, hosts, _) in egress::destinations(policy) {
        let is_local = match &hosts {
            Hosts::Exact(Host::Address(address)) => address.is_loopback(),
            Hosts::Exact(host) => host.is_localhost(),
            Hosts::Any | Hosts::Below(_) => false,
        };
        if is_local {
            return refuse(
                &format!("this machine's loopback in {key}"),
                "in a pod that is the pod's own, where the program itself could listen",
                "name an address that the cluster can reach",
            );
        }
    }
    Ok(())
}

/// The agent's, and each stdio tool's.
pub fn capabilities(policy: &Policy) -> impl Iterator<Item = &Capabilities> {
    [&policy.capabilities].into_iter().chain(policy.tools.iter().filter_map(ToolServer::capabilities))
}

pub fn check_detach(policy: &Policy, args: &Args) -> Result<()> {
    if args.detach && policy.agent.backend != Backend::Kubernetes {
        let error = Error::new(format!("the {} backend cannot detach a run", policy.agent.backend));
        return Err(
            error.hint("pass --backend kubernetes --image IMAGE, or start it in the background with &")
        );
    }
    Ok(())
}
