//! The Job of a run, and the objects that it owns.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use stockade_policy::Policy;

use super::baggage::Baggage;
use super::egress;
use super::pod::{self, FILES, KEYS, OWN, PRIVATE};
use crate::error::{Error, Result};

pub const RUN_LABEL: &str = "stockade/run";
pub const RECEIVER: &str = "receive";
pub const AGENT: &str = "agent";
/// The deadline leaves this long for a pod to start, and a client that still waits renews it.
pub const START_SEC: u64 = 600;
/// It leaves this long for the changes to come back.
pub const RETURN_SEC: u64 = 600;
/// The `nonroot` of distroless images.
const USER: u32 = 65532;
/// For the supervisor and the keeper, beside the box.
const OWN_MEMORY_MB: u64 = 512;
/// For the workspace and the journal, beside the changes.
const OWN_STORAGE_MB: u64 = 4096;
/// A client that is attached removes the Job itself. This leaves it time to read why a pod failed.
const TTL_SEC: u64 = 30;

pub fn name(run: &str) -> String {
    format!("stockade-{run}")
}

fn labels(run: &str) -> Value {
    json!({"app.kubernetes.io/managed-by": "stockade", RUN_LABEL: run})
}

pub fn job(run: &str, policy: &Policy, baggage: &Baggage, has_keys: bool) -> Result<Value> {
    let (limits, luggage) = (&policy.limits, &baggage.luggage);
    let container = |name: &str, command: Value, mounts: Vec<Value>| {
        json!({
            "name": name,
            "image": policy.agent.image,
            "command": command,
            "workingDir": "/",
            "env": pod::ENV.map(|(name, value)| json!({"name": name, "value": value})),
            "resources": {
                "requests": {"cpu": "100m", "memory": "256Mi", "ephemeral-storage": "0"},
                "limits": {
                    "memory": format!("{}Mi", limits.max_memory_mb + OWN_MEMORY_MB),
                    "ephemeral-storage": format!("{}Mi", limits.max_file_mb + OWN_STORAGE_MB),
                },
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        })
    };
    let mount = |name: &str, at: &str| json!({"name": name, "mountPath": at});
    let mut volumes = Vec::from(["own", "files", "tmp"].map(|name| json!({"name": name, "emptyDir": {}})));
    volumes.push(json!({"name": "private", "emptyDir": {"medium": "Memory"}}));
    let mut agents = vec![mount("own", OWN), mount("private", PRIVATE)];
    let mut receivers = [&agents[..], &[mount("files", FILES)]].concat();
    // Only the container that ends before the program starts has the Secret.
    if has_keys {
        volumes.push(json!({"name": "keys", "secret": {"secretName": name(run)}}));
        receivers.push(json!({"name": "keys", "mountPath": KEYS, "readOnly": true}));
    }
    if luggage.places().all(|(path, _)| path != Path::new("/tmp")) {
        agents.push(mount("tmp", "/tmp"));
    }
    let mut mount_files = |below: &str, path: &Path, writable: bool| -> Result<()> {
        let at = path.to_str().filter(|at| !at.starts_with(OWN)).ok_or_else(|| {
            Error::new(format!("a pod cannot have {} as a mount point", path.display())).hint("rename it")
        })?;
        let inside = at.trim_start_matches('/');
        let at = format!("{below}{at}");
        agents.push(json!({"name": "files", "mountPath": at, "subPath": inside, "readOnly": !writable}));
        Ok(())
    };
    luggage.places().try_for_each(|(path, writable)| mount_files("", path, writable))?;
    // The kernel moves no folder that is a mount point anywhere. Where the program looks, renames still cross it.
    baggage.pins.iter().try_for_each(|pin| mount_files(FILES, pin, false))?;
    if !baggage.pins.is_empty() {
        agents.push(json!({"name": "files", "mountPath": FILES, "readOnly": true}));
    }
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    Ok(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name(run), "labels": labels(run)},
        "spec": {
            // A second pod would have no workspace, and would do again what the first one did.
            "backoffLimit": 0,
            "activeDeadlineSeconds": START_SEC + limits.max_wall_sec.unwrap_or(0),
            "ttlSecondsAfterFinished": TTL_SEC,
            "template": {
                "metadata": {"labels": labels(run)},
                "spec": {
                    "restartPolicy": "Never",
                    "automountServiceAccountToken": false,
                    "enableServiceLinks": false,
                    "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": architecture},
                    "securityContext": {
                        "runAsNonRoot": true,
                        "runAsUser": USER,
                        "runAsGroup": USER,
                        "seccompProfile": {"type": "RuntimeDefault"},
                    },
                    "initContainers": [container(RECEIVER, json!(["sh", "-c", pod::AWAIT]), receivers)],
                    "containers": [container(AGENT, json!([pod::PROGRAM, "pod", "keep"]), agents)],
                    "volumes": volumes,
                },
            },
        },
    }))
}

/// The NetworkPolicy, and the Secret if there are keys. Both go when the Job with `uid` does.
pub fn owned(run: &str, uid: Option<&str>, policy: &Policy, keys: BTreeMap<String, &str>) -> Vec<Value> {
    let owner = |uid| json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name(run), "uid": uid}]);
    let fields = [("name", name(run).into()), ("labels", labels(run))];
    let metadata: Value = fields.into_iter().chain(uid.map(|uid| ("ownerReferences", owner(uid)))).collect();
    let network = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata,
        "spec": {
            "podSelector": {"matchLabels": {RUN_LABEL: run}},
            "policyTypes": ["Ingress", "Egress"],
            "egress": egress::rules(policy),
        },
    });
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": true, "stringData": keys});
    [network].into_iter().chain((!keys.is_empty()).then_some(secret)).collect()
}

pub fn list(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}
