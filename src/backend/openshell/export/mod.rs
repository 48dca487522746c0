//! `export openshell`: a manifest as a policy that OpenShell enforces by itself, without stockade.
//!
//! A restriction that a policy cannot hold is refused. A grant that it cannot hold is left out, with a note.

mod network;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stockade_policy::{Caller, Grant, Home, Limits, Loopback, Nested, OnDenial, Policy};

use super::notes::{Kind, Notes};
use super::yaml;
use crate::error::{Error, Result};
use crate::manifest::ManifestArgs;

/// The image's own files, which stand in for the system folders and scratch space of a box.
const SYSTEM: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/etc", "/proc", "/dev/urandom", "/dev/zero"];
const SCRATCH: [&str; 2] = ["/tmp", "/dev/null"];
const MAX_PATHS: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON object, with the policy and the notes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    manifest: ManifestArgs,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let policy = args.manifest.load(caller, &[])?;
    refuse_restrictions(&policy)?;
    let mut notes = Notes::default();
    let files = files(&policy, caller, &mut notes)?;
    let endpoints = network::endpoints(&policy, &mut notes)?;
    note_the_rest(&policy, &mut notes);
    let body = yaml::write(&document(files, endpoints));
    notes.print("policy", &notes.above("An OpenShell policy, from a stockade manifest.", &body), args.json)
}

/// A policy's `filesystem_policy`, with these paths beside the system's.
pub fn filesystem(workdir: bool, read: &[&str], write: &[&str]) -> Value {
    let system = SYSTEM.iter().filter(|path| !read.contains(path) && !write.contains(path));
    let scratch = SCRATCH.iter().filter(|path| !read.contains(path) && !write.contains(path));
    json!({
        "include_workdir": workdir,
        "read_only": Vec::from_iter(system.chain(read)),
        "read_write": Vec::from_iter(scratch.chain(write)),
    })
}

/// A whole policy. As in a manifest, every program may use the endpoints.
pub fn document(filesystem: Value, endpoints: Vec<Value>) -> Value {
    let rules = match endpoints.is_empty() {
        true => json!({}),
        false => json!({
            "stockade": { "name": "stockade", "binaries": [{ "path": "/**" }], "endpoints": endpoints },
        }),
    };
    json!({
        "version": 1,
        "filesystem_policy": filesystem,
        "landlock": { "compatibility": "hard_requirement" },
        "network_policies": rules,
    })
}

fn cannot(what: &str) -> Error {
    Error::new(format!("an OpenShell policy cannot enforce {what}"))
}

fn refuse_restrictions(policy: &Policy) -> Result<()> {
    let Policy { capabilities, network, flow, .. } = policy;
    let (limits, defaults) = (json!(policy.limits), json!(Limits::default()));
    let limits = limits.as_object().into_iter().flatten();
    let limits = limits.map(|(key, value)| (key.as_str(), Some(value) != defaults.get(key)));
    let keys = [
        ("exec", capabilities.exec.is_some()),
        ("fs_hide", !capabilities.fs_hide.is_empty()),
        ("ask", !policy.ask.is_empty()),
        ("on_denial = \"abort\"", policy.on_denial == OnDenial::Abort),
        ("[flow] private", !flow.private.is_empty()),
        ("[leak]", policy.leak.is_some()),
        ("[http.graphql]", policy.http.iter().any(|rule| rule.graphql.is_some())),
        ("[[git]] push", policy.git.iter().any(|rule| !rule.push.is_empty())),
        ("[[git]] delete", policy.git.iter().any(|rule| !rule.delete.is_empty())),
        ("resolve", !network.resolve.is_empty()),
        ("proxy", network.proxy.as_ref().is_some_and(|proxy| !proxy.value.is_empty())),
        ("loopback", network.loopback != Loopback::Open),
    ];
    // More memory than the default is no restriction, and profiles ask for it.
    let is_raised =
        |key: &str| key == "max_memory_mb" && policy.limits.max_memory_mb > Limits::default().max_memory_mb;
    let set = keys.into_iter().chain(limits).filter(|(key, is_set)| *is_set && !is_raised(key));
    let names: Vec<_> = set.map(|(key, _)| format!("`{key}`")).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(cannot(&names.join(", "))
        .hint("export a manifest without that, or use `stockade run --backend openshell`, which enforces most keys itself"))
}

fn files(policy: &Policy, caller: &Caller, notes: &mut Notes) -> Result<Value> {
    let plain = |grants: &[Grant<PathBuf>], key: &str| -> Result<Vec<String>> {
        let plain = |grant: &Grant<PathBuf>| {
            // The links are the image's, not this host's.
            let path = stockade_policy::resolve(&grant.value, false, |_| Ok(None))?;
            path.to_str().filter(|path| *path != "/").map(str::to_owned).ok_or_else(|| {
                cannot(&format!("`{key}` of {} ({})", path.display(), grant.origin))
                    .hint("its paths are UTF-8, and never / itself")
            })
        };
        grants.iter().map(plain).collect()
    };
    let (read, write) =
        (plain(&policy.capabilities.fs_read, "fs_read")?, plain(&policy.capabilities.fs_write, "fs_write")?);
    let read: Vec<_> = read.iter().filter(|path| !write.contains(path)).map(String::as_str).collect();
    for path in &read {
        if let Some(above) = write.iter().find(|above| Path::new(path).starts_with(above)) {
            return Err(cannot(&format!("`fs_read` of {path} inside the writable {above}"))
                .hint("rights only add up there; grant the writable folders one by one"));
        } else if path.starts_with("/tmp/") {
            notes.add(Kind::More, "fs_read", &format!("{path} is writable, as all of /tmp is"));
        }
    }
    let (workdir, write): (Vec<_>, Vec<_>) =
        write.iter().map(String::as_str).partition(|path| Path::new(path) == caller.cwd);
    if read.len() + write.len() + SYSTEM.len() + SCRATCH.len() > MAX_PATHS {
        return Err(cannot(&format!("more than {MAX_PATHS} paths, and `fs_read` and `fs_write` have more"))
            .hint("grant the folders that hold them"));
    }
    if !read.is_empty() || !write.is_empty() {
        notes.add(
            Kind::NotCarried,
            "fs_read, fs_write",
            "the files themselves; these are paths in the image, and no sandbox starts if it lacks one",
        );
    }
    notes.add(
        Kind::More,
        "files",
        "all of the image's /etc can be read; with any endpoint, /app and /var/log too",
    );
    if !workdir.is_empty() || !write.is_empty() {
        notes.add(Kind::More, "fs_write", "nothing guards a writable repository's hooks and config");
    }
    Ok(filesystem(!workdir.is_empty(), &read, &write))
}

fn note_the_rest(policy: &Policy, notes: &mut Notes) {
    const SERVED: &str = "stockade itself serves this, so use `stockade run --backend openshell`";
    const NO_FIELD: &str = "a policy has no such field";
    let Policy { agent, capabilities, .. } = policy;
    notes.add(Kind::More, "[limits]", "a policy has no limit on memory, processes, files or processor time");
    let keys = [
        ("[[models]]", !policy.declared_models.is_empty(), SERVED),
        ("[tools]", !policy.tools.is_empty(), SERVED),
        ("[secrets]", !policy.secrets.is_empty(), SERVED),
        ("[delegates]", !policy.delegates.is_empty(), NO_FIELD),
        ("ca_files", !policy.network.ca_files.is_empty(), SERVED),
        (
            "on_denial",
            policy.on_denial != OnDenial::Warn,
            "a denial is logged; it neither fails a run nor asks",
        ),
        ("approver", !policy.approver.is_empty(), SERVED),
        ("command", !agent.command.is_empty(), "give it to `openshell sandbox create`"),
        ("image", agent.image.is_some(), "give it to `openshell sandbox create --from`"),
        ("env", !agent.env.is_empty(), "give it to `openshell sandbox create --env`"),
        ("pass_env", !agent.pass_env.is_empty(), "give it to `openshell sandbox create --env`"),
        ("files", !agent.files.is_empty(), NO_FIELD),
        ("settings", !agent.settings.is_empty(), NO_FIELD),
        ("home", agent.home != Home::Ephemeral, NO_FIELD),
        ("nested", agent.nested != Nested::None, NO_FIELD),
        ("sockets", !capabilities.sockets.is_empty(), NO_FIELD),
        ("devices", !capabilities.devices.is_empty(), NO_FIELD),
        ("publish", !capabilities.publish.is_empty(), "give it to `openshell sandbox create --forward`"),
    ];
    for (key, _, why) in keys.into_iter().filter(|(_, is_set, _)| *is_set) {
        notes.add(Kind::NotCarried, key, why);
    }
}
