//! All that a manifest asks for, as lines for a person to judge.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_policy::{
    Agent, Caller, Capabilities, Grant, Host, Hosts, KeySource, Network, Policy, Role, holds_credentials,
    is_credential,
};

use super::{sha256, text, way_out};
use crate::manifest::describe;

/// One value of one key.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    key: String,
    value: String,
}

impl Setting {
    pub(super) fn row(&self, mark: &str) -> Vec<String> {
        vec![format!("{mark}{}", self.key), self.value.clone()]
    }
}

struct Settings(Vec<Setting>);

impl Settings {
    fn add(&mut self, key: &str, values: impl IntoIterator<Item = impl ToString>) {
        self.0.extend(
            values.into_iter().map(|value| Setting { key: key.to_owned(), value: value.to_string() }),
        );
    }

    fn unless_default<T: Default + PartialEq + ToString>(&mut self, key: &str, value: T) {
        self.add(key, Some(value).filter(|value| *value != T::default()));
    }
}

/// What reaches outside the box comes last, next to the question, where long text cannot scroll it away.
pub(super) fn of(policy: &Policy, caller: &Caller, folder: &Path) -> Vec<Setting> {
    // No field is left to `..`, so a new key cannot be trusted unseen.
    let Policy {
        agent,
        capabilities,
        limits,
        on_denial,
        observe,
        quiet,
        network,
        sources: _,
        models: _,
        declared_models,
        secrets,
        http,
        git,
    } = policy;
    let Agent { name, command, goal_command, env, pass_env, files, settings, home, nested } = agent;
    let Capabilities { fs_read, fs_write, fs_hide, sockets, exec, network: hosts, devices, publish } =
        capabilities;
    let Network { resolve, loopback, ca_files, proxy: _ } = network;

    let paths = |grants: &[Grant<PathBuf>]| grants.iter().map(|grant| text(&grant.value)).collect::<Vec<_>>();
    let opened = |grants: &[Grant<PathBuf>]| {
        grants.iter().map(|grant| opened(&grant.value, caller, folder)).collect::<Vec<_>>()
    };
    let mut all = Settings(Vec::new());

    all.add("extends", policy.sources_of(Role::Manifest).skip(1).map(|source| text(&source.path)));
    all.add("name", name);
    all.add("command", describe::command(command));
    all.add("goal_command", describe::command(goal_command));
    all.add("env", env.iter().map(|(name, value)| format!("{name}={}", value.written())));
    all.add("files", files.iter().map(|(path, content)| format!("~/{}: {}", text(path), content.written())));
    all.add("settings", settings.iter().map(|(path, values)| format!("~/{}: {values}", text(path))));
    all.add("quiet", quiet.iter().map(|pattern| &pattern.value));
    all.unless_default("on_denial", *on_denial);
    all.unless_default("observe", *observe);
    all.unless_default("home", *home);
    all.unless_default("loopback", *loopback);
    let (limits, defaults) =
        (serde_json::json!(limits), serde_json::json!(stockade_policy::Limits::default()));
    for (key, value) in limits.as_object().into_iter().flatten() {
        all.add(key, Some(value).filter(|value| defaults.get(key) != Some(value)));
    }
    match exec {
        None => all.add("exec", ["(any program)"]),
        Some(programs) if programs.is_empty() => all.add("exec", ["(only the command)"]),
        Some(programs) => all.add("exec", paths(programs)),
    }
    all.add("fs_hide", paths(fs_hide));

    all.unless_default("nested", *nested);
    all.add("pass_env", pass_env);
    all.add("fs_read", opened(fs_read));
    all.add("fs_write", opened(fs_write));
    all.add("sockets", opened(sockets));
    all.add("devices", devices.iter().map(|device| &device.value));
    all.add("publish", publish.iter().map(|port| port.value));
    let any = |hosts: &Hosts| if *hosts == Hosts::Any { " (any public host)" } else { "" };
    all.add("network", hosts.iter().map(|rule| format!("{}{}", rule.value, any(&rule.value.hosts))));
    let address = |pin: stockade_policy::Pin| Host::from(pin.address).authority(pin.port);
    all.add("resolve", resolve.iter().map(|(name, pin)| format!("{name} -> {}", address(pin.value))));
    all.add("http", http.iter().flat_map(describe::http).map(|(line, _)| line));
    all.add("git", git.iter().map(describe::git));
    all.add("ca_files", paths(ca_files).iter().map(|path| format!("{path} (can vouch for any host)")));
    all.add("proxy", policy.proxy_shown());

    let source = |source: &KeySource| match source {
        KeySource::File(path) => format!("file:{}", self::opened(path, caller, folder)),
        _ => source.to_string(),
    };
    for route in declared_models {
        all.add("models", [describe::route(route)]);
        all.add("model key", route.key.iter().map(|key| format!("{} is sent to {}", source(key), route.url)));
    }
    for secret in secrets {
        let (from, hosts) = (source(&secret.from), describe::list(&secret.hosts));
        all.add("secrets", [format!("{}: {from} is sent to {hosts}", secret.name)]);
    }
    // The digest makes a changed script show among the changes.
    for script in policy.sources_of(Role::Script) {
        let digest: String = sha256(&script.bytes).chars().take(12).collect();
        all.add("script", [format!("{} (sha256 {digest})", text(&script.path))]);
    }
    let commands = policy.key_sources().filter_map(|(source, _)| match source {
        KeySource::Command(line) => Some(line),
        _ => None,
    });
    all.add("RUNS OUTSIDE THE BOX", commands);
    all.0
}

/// A granted path, with what its name may not tell.
fn opened(path: &Path, caller: &Caller, folder: &Path) -> String {
    let target = way_out(path, folder);
    let mut shown = text(path);
    if let Some(target) = &target {
        shown += &format!(" -> {}", text(target));
    }
    let real = target.or_else(|| stockade_policy::resolve(path, true, |_| Ok(None)).ok()).unwrap_or_default();
    if is_credential(&real, &caller.home) || holds_credentials(&real, &caller.home) {
        shown += " (may hold credentials)";
    }
    shown
}
