//! NVIDIA OpenShell: its policies in and out, and what a run there can have. `run::openshell` carries one out.

pub mod export;
pub mod import;
mod notes;
mod yaml;

use std::path::{Path, PathBuf};

use stockade_policy::{Backend, Caller, Grant, Home, Host, Limits, Loopback, Nested, Observe, Policy};

use super::{Layer, Row, cannot_enforce};
use crate::error::{Error, Result};
use crate::run::openshell::cli::{self, Cli};

/// The gateway's host, as a sandbox names it.
pub const HOST: &str = "host.openshell.internal";

pub const ROW: Row = Row { backend: Backend::Openshell, probe, check, run: Some(crate::run::openshell::run) };

/// Whether OpenShell refuses to connect there, whatever a policy says.
fn is_blocked(host: &Host, port: u16) -> bool {
    const CONTROL_PLANE: [u16; 5] = [2379, 2380, 6443, 10250, 10255];
    CONTROL_PLANE.contains(&port)
        || match host {
            Host::Name(name) => name.as_str().rsplit('.').next() == Some("localhost"),
            Host::Address(std::net::IpAddr::V4(it)) => it.is_loopback() || it.is_link_local(),
            Host::Address(std::net::IpAddr::V6(it)) => it.is_loopback() || it.is_unicast_link_local(),
        }
}

/// Asks no gateway, which may be far away.
fn probe(caller: &Caller) -> Vec<Layer> {
    let rules =
        stockade_policy::Rules { policy: Policy::default(), view: Default::default(), programs: None };
    let found = Cli::find(&rules, caller).is_ok();
    vec![Layer {
        name: "openshell",
        purpose: "the command that reaches a gateway",
        required: true,
        available: Some(found),
        cause: (!found).then(|| cli::MISSING.to_owned()),
        fix: (!found).then(|| cli::INSTALL.to_owned()),
    }]
}

/// The limits that only the gateway's driver could apply.
pub const DRIVERS_LIMITS: [&str; 4] = ["max_cpu_sec", "max_processes", "max_open_files", "max_file_mb"];
pub const UNSEEN: &str = "stockade sees no system call in the sandbox";

/// What a report, which surveys this host, must say of a run there.
pub fn caveat(policy: &Policy) -> Option<String> {
    const WORDS: &str = "in OpenShell, programs and system folders are the image's, not those named here, and \
                         granted files are copies whose changes are held";
    (policy.agent.backend == Backend::Openshell).then(|| WORDS.to_owned())
}

fn check(policy: &Policy) -> Result<()> {
    const FAR: &str = "the sandbox is not part of this host";
    const DRIVERS: &str = "that is up to the gateway's driver";
    let (Policy { agent, capabilities, limits, .. }, usual) = (policy, Limits::default());
    let is_call = |kind| ["exec", "read", "write", "syscall"].contains(&kind);
    let is_set =
        |key: &str, differs: bool| differs || policy.origin_of(&format!("limits.{key}"), None).is_some();
    let is_images = |path: &Path| {
        let is_below = |grants: &[Grant<PathBuf>]| grants.iter().any(|grant| path.starts_with(&grant.value));
        let is_system =
            ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr"].iter().any(|top| path.starts_with(top));
        (is_system || path.starts_with("/opt") && !is_below(&capabilities.fs_read))
            && !is_below(&capabilities.fs_write)
    };
    let hides_image = capabilities.fs_hide.iter().any(|hide| is_images(&hide.value));
    let keys = [
        ("`fs_hide` in a system folder", hides_image, "those folders are the image's"),
        ("`exec`", capabilities.exec.is_some(), "OpenShell has no list of programs"),
        ("`ask` for a program", policy.ask.iter().any(|it| is_call(it.value.kind())), UNSEEN),
        ("--strict, `on_denial = \"abort\"` or `observe = \"all\"`", policy.sees(Observe::All), UNSEEN),
        ("`loopback`", policy.network.loopback != Loopback::Open, "the sandbox's own ports are open to it"),
        ("`sockets`", !capabilities.sockets.is_empty(), FAR),
        ("`devices`", !capabilities.devices.is_empty(), FAR),
        ("`publish`", !capabilities.publish.is_empty(), FAR),
        ("`[delegates]`", !policy.delegates.is_empty(), "a child box would not share the sandbox's files"),
        ("`nested`", agent.nested != Nested::None, DRIVERS),
        ("`max_cpu_sec`", is_set("max_cpu_sec", limits.max_cpu_sec != usual.max_cpu_sec), DRIVERS),
        ("`max_processes`", is_set("max_processes", limits.max_processes != usual.max_processes), DRIVERS),
        (
            "`max_open_files`",
            is_set("max_open_files", limits.max_open_files != usual.max_open_files),
            DRIVERS,
        ),
        ("`max_file_mb`", is_set("max_file_mb", limits.max_file_mb != usual.max_file_mb), DRIVERS),
    ];
    if let Some((key, _, why)) = keys.into_iter().find(|(_, is_set, _)| *is_set) {
        return Err(cannot_enforce(policy, key, why).hint("leave it out, or pass --backend native"));
    } else if agent.home != Home::Ephemeral && policy.origin_of("agent.home", None).is_some() {
        return Err(cannot_enforce(policy, "`home = \"persistent\"`", "a sandbox is deleted after its run")
            .hint("set home = \"ephemeral\" under [agent]"));
    }
    Ok(())
}

/// The policy of a run, whose only way out is this port of the host.
pub fn policy_for(port: u16) -> String {
    let files = export::filesystem(true, &["/opt", "/dev/random"], &["/dev/shm"]);
    // What passes there is neither TLS nor HTTP.
    yaml::write(&export::document(
        files,
        vec![serde_json::json!({ "host": HOST, "port": port, "tls": "skip" })],
    ))
}

/// The image of a run. `openshell` would build a path to a Dockerfile, which a program may have written.
pub fn image(policy: &Policy) -> Result<&str> {
    match policy.agent.image.as_deref() {
        Some(image) if Path::new("/").join(image).symlink_metadata().is_err() => Ok(image),
        Some(path) => {
            Err(Error::new(format!("`{path}` names a file or a folder, and `image` must name an image"))
                .hint("build the image first, and give its name and tag"))
        }
        None => Err(Error::new("the openshell backend needs an image")
            .hint("pass --image IMAGE, or set `image` under [agent]")),
    }
}
