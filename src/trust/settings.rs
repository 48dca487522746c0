//! All that a manifest asks for, as lines for a person to judge.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_policy::{
    Agent, Caller, Capabilities, Grant, Host, Hosts, KeySource, Network, Policy, Role, ToolServer, Transport,
    holds_credentials, is_credential,
};

use super::{text, way_out};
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

    /// `of` goes before each key.
    fn add_grants(&mut self, of: &str, granted: &Capabilities, caller: &Caller, folder: &Path) {
        let Capabilities { fs_read, fs_write, fs_hide, sockets, exec, network, devices, publish } = granted;
        let key = |key: &str| format!("{of}{key}");
        match exec {
            None => self.add(&key("exec"), ["(any program)"]),
            Some(programs) if programs.is_empty() => self.add(&key("exec"), ["(only the command)"]),
            Some(programs) => self.add(&key("exec"), paths(programs)),
        }
        self.add(&key("fs_hide"), paths(fs_hide));
        for (name, grants) in [("fs_read", fs_read), ("fs_write", fs_write), ("sockets", sockets)] {
            self.add(&key(name), grants.iter().map(|grant| opened(&grant.value, caller, folder)));
        }
        self.add(&key("devices"), devices.iter().map(|device| &device.value));
        self.add(&key("publish"), publish.iter().map(|port| port.value));
        let any = |hosts: &Hosts| if *hosts == Hosts::Any { " (any public host)" } else { "" };
        self.add(
            &key("network"),
            network.iter().map(|rule| format!("{}{}", rule.value, any(&rule.value.hosts))),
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
        ask,
        ask_timeout_sec,
        approver: _,
        tools,
        delegates,
        flow,
        leak,
        in_fleet: _,
        others_write: _,
    } = policy;
    let Agent {
        name,
        command,
        goal_command,
        env,
        pass_env,
        files,
        settings,
        home,
        nested,
        backend,
        image,
        unguarded,
    } = agent;
    let Network { resolve, loopback, ca_files, proxy: _ } = network;

    let mut all = Settings(Vec::new());

    all.add("extends", policy.sources_of(Role::Manifest).skip(1).map(|source| text(&source.path)));
    // A child has no more than its parent, whose grants follow.
    for delegate in delegates {
        let key = |key: &str| format!("delegates.{}.{key}", delegate.name);
        all.add(&key("config"), delegate.policy.sources.first().map(|source| text(&source.path)));
        all.add(&key("description"), &delegate.description);
        of(&delegate.policy, caller, folder).iter().for_each(|its| all.add(&key(&its.key), [&its.value]));
    }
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
    all.add("ask", ask.iter().map(|pattern| &pattern.value));
    all.add("ask_timeout_sec", Some(ask_timeout_sec).filter(|it| **it != Policy::default().ask_timeout_sec));
    all.add("private", flow.private.iter().map(|pattern| &pattern.value));
    all.add("untrusted", flow.untrusted.iter().map(|pattern| &pattern.value));
    all.unless_default("assume", flow.assume);
    all.add("trusted", flow.trusted.iter().map(|pattern| &pattern.value));
    all.add("may_receive", flow.may_receive.iter().map(|pattern| &pattern.value));
    if let Some(leak) = leak {
        all.add("watch", paths(&leak.watch));
        all.add("max_bytes", leak.max_bytes);
        all.add("max_percent", leak.max_percent);
    }

    all.unless_default("nested", *nested);
    all.unless_default("backend", *backend);
    all.add("image", image);
    all.unless_default("unguarded", *unguarded);
    all.add("pass_env", pass_env);
    all.add_grants("", capabilities, caller, folder);
    let address = |pin: stockade_policy::Pin| Host::from(pin.address).authority(pin.port);
    all.add("resolve", resolve.iter().map(|(name, pin)| format!("{name} -> {}", address(pin.value))));
    all.add("http", http.iter().flat_map(describe::http).map(|(line, _)| line));
    all.add("git", git.iter().map(describe::git));
    all.add("ca_files", paths(ca_files).iter().map(|path| format!("{path} (can vouch for any host)")));
    all.add("proxy", policy.proxy_shown());

    let source = |source: &KeySource| match source {
        KeySource::File(path) => format!("file:{}", opened(path, caller, folder)),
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
    for ToolServer { name, transport, allow, prefix, timeout_sec, origin: _ } in tools {
        let key = |key: &str| format!("tools.{name}.{key}");
        all.add(&key("allow"), allow.as_ref().map_or(&["(every tool)".to_owned()][..], Vec::as_slice));
        all.unless_default(&key("prefix"), prefix.clone());
        all.add(&key("timeout_sec"), [timeout_sec]);
        match transport {
            Transport::Stdio { command, env, pass_env, capabilities, folder: _ } => {
                all.add(&key("command"), describe::command(command));
                all.add(&key("env"), env.iter().map(|(name, value)| format!("{name}={}", value.written())));
                all.add(&key("pass_env"), pass_env);
                all.add_grants(&key(""), capabilities, caller, folder);
            }
            Transport::Remote { url, key: keys } => {
                all.add(&key("url"), [url]);
                all.add(&key("key"), keys.iter().map(|key| format!("{} is sent to {url}", source(key))));
            }
        }
    }
    // The digest makes a changed script show among the changes.
    for script in policy.sources_of(Role::Script) {
        let digest: String = stockade_record::digest(&script.bytes).chars().take(12).collect();
        all.add("script", [format!("{} (sha256 {digest})", text(&script.path))]);
    }
    let commands = policy.key_sources().filter_map(|(source, _)| match source {
        KeySource::Command(line) => Some(line),
        _ => None,
    });
    all.add("RUNS OUTSIDE THE BOX", commands);
    all.add("APPROVER, OUTSIDE THE BOX", describe::approver(policy));
    all.0
}

fn paths(grants: &[Grant<PathBuf>]) -> Vec<String> {
    grants.iter().map(|grant| text(&grant.value)).collect()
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
