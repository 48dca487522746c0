//! The parts of `audit` on tool servers, approvals, the breaker and the leak meter.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stockade_policy::{
    Capabilities, Grant, Labels, Leak, Outlook, Pattern, Policy, Rules, Template, ToolServer, Transport,
    Tripped, Way,
};

use super::{row, short};
use crate::manifest::describe;
use crate::output;

/// What the breaker would make of the grants.
pub(super) struct Breaker {
    start: Labels,
    outlook: Outlook,
}

impl Breaker {
    /// `kept` holds the labels of the persistent home.
    pub(super) fn of(rules: &Rules, kept: &Labels) -> Breaker {
        let mut start = rules.labels_at_start();
        start.merge(kept);
        Breaker { start, outlook: rules.outlook(kept) }
    }

    fn open(&self) -> Vec<String> {
        let ways = self.outlook.ways.iter();
        let open = ways.filter(|way| matches!(way.tripped, Tripped::Open | Tripped::PartlyOpen));
        open.map(|way| way.reach.to_string()).collect()
    }

    pub(super) fn json(&self) -> Value {
        let way = |Way { reach, origin, tripped }: &Way| json!({ "subject": reach.to_string(), "when_tripped": tripped, "origin": origin.to_string() });
        json!({
            "completes": self.outlook.completes(),
            "can_trip": self.outlook.worst().tripped(),
            "tripped_at_start": self.start.tripped(),
            "private": self.outlook.private,
            "untrusted": self.outlook.untrusted,
            "ways_out": self.outlook.ways.iter().map(way).collect::<Vec<_>>(),
            "open": self.open(),
        })
    }

    pub(super) fn text(&self, policy: &Policy, cwd: &Path) -> String {
        let Outlook { private, untrusted, ways } = &self.outlook;
        let when =
            if self.start.tripped() { "is tripped from the start" } else { "trips once the run has both" };
        let verdict = match (private.is_empty(), untrusted.is_empty(), ways.is_empty()) {
            (true, ..) => {
                "no: nothing that it can reach is marked private in [flow], so the breaker never trips".into()
            }
            (_, true, _) => "no: it can read nobody else's words, so the breaker never trips".into(),
            (.., true) => "no: it has no way out".into(),
            _ => format!("yes: the breaker {when}; what stays open: {}", describe::list(self.open())),
        };
        let mut rows = Vec::new();
        if !private.is_empty() || policy.flow != Default::default() {
            rows.push(row(["assume", &policy.flow.assume.to_string()]));
            rows.extend(private.iter().map(|cause| row(["private data", cause])));
            rows.extend(untrusted.iter().map(|cause| row(["untrusted words", cause])));
            rows.extend(policy.flow.trusted.iter().map(|it| row(["trusted", &it.value.to_string()])));
            rows.extend(policy.flow.may_receive.iter().map(|it| row(["may_receive", &it.value.to_string()])));
            for Way { reach, origin, tripped } in ways {
                let then = match tripped {
                    Tripped::Open => "stays open",
                    Tripped::PartlyOpen => "stays open in part",
                    Tripped::Asks => "then waits for a person",
                    Tripped::Closed => "is then closed",
                };
                rows.push(row(["way out", &format!("{reach} {then}  ({})", short(origin, cwd))]));
            }
        }
        rows.push(row(["all three?", &verdict]));
        output::table(&rows)
    }
}

pub(super) fn patterns(list: &[Grant<Pattern>]) -> Vec<Value> {
    list.iter()
        .map(|it| json!({ "pattern": it.value.to_string(), "origin": it.origin.to_string() }))
        .collect()
}

pub(super) fn flow(Policy { flow, .. }: &Policy) -> Value {
    json!({
        "assume": flow.assume, "private": patterns(&flow.private), "may_receive": patterns(&flow.may_receive),
        "trusted": patterns(&flow.trusted), "untrusted": patterns(&flow.untrusted),
    })
}

fn paths(grants: &[Grant<PathBuf>]) -> Vec<String> {
    grants.iter().map(|grant| grant.value.to_string_lossy().into_owned()).collect()
}

pub(super) fn leak(leak: &Leak) -> Value {
    json!({ "watch": paths(&leak.watch), "max_bytes": leak.bytes(), "max_percent": leak.max_percent })
}

pub(super) fn leak_text(policy: &Policy, cwd: &Path) -> String {
    let Some(leak) = &policy.leak else { return String::new() };
    let watch =
        |path: &Grant<PathBuf>| row(["watch", &path.value.to_string_lossy(), &short(&path.origin, cwd)]);
    let mut rows: Vec<_> = leak.watch.iter().map(watch).collect();
    rows.extend(leak.bytes().map(|most| row(["max_bytes", &most.to_string()])));
    rows.extend(leak.max_percent.map(|most| row(["max_percent", &most.to_string()])));
    output::table(&rows)
}

pub(super) fn asking_text(policy: &Policy, cwd: &Path) -> String {
    let ask = |entry: &Grant<Pattern>| row(["ask", &entry.value.to_string(), &short(&entry.origin, cwd)]);
    let mut rows: Vec<_> = policy.ask.iter().map(ask).collect();
    rows.extend(describe::approver(policy).map(|line| row(["approver", &line, "runs outside the box"])));
    rows.push(row(["ask_timeout_sec", &policy.ask_timeout_sec.to_string()]));
    output::table(&rows)
}

/// Each key of a server's box with its entries. `None`: the key is absent, which for `exec` allows any.
fn grants(granted: &Capabilities) -> [(&'static str, Option<Vec<String>>); 7] {
    let Capabilities { fs_read, fs_write, fs_hide, sockets, exec, network, devices, publish: _ } = granted;
    [
        ("fs_read", Some(paths(fs_read))),
        ("fs_write", Some(paths(fs_write))),
        ("fs_hide", Some(paths(fs_hide))),
        ("exec", exec.as_deref().map(paths)),
        ("network", Some(network.iter().map(|rule| rule.value.to_string()).collect())),
        ("sockets", Some(paths(sockets))),
        ("devices", Some(devices.iter().map(|device| device.value.clone()).collect())),
    ]
}

pub(super) fn tools(policy: &Policy) -> Vec<Value> {
    let server = |ToolServer { name, transport, allow, prefix, timeout_sec, origin }: &ToolServer| {
        let [command, env, pass_env, capabilities, url, key] = match transport {
            Transport::Stdio { command, env, pass_env, capabilities, folder: _ } => [
                command.iter().map(Template::written).collect(),
                env.keys().cloned().collect(),
                json!(pass_env),
                grants(capabilities).into_iter().collect(),
                Value::Null,
                json!([]),
            ],
            Transport::Remote { url, key } => {
                let key = key.iter().map(ToString::to_string).collect();
                [Value::Null, json!([]), json!([]), Value::Null, url.to_string().into(), key]
            }
        };
        json!({
            "name": name, "command": command, "env": env, "pass_env": pass_env, "capabilities": capabilities,
            "url": url, "key": key, "allow": allow, "prefix": prefix, "timeout_sec": timeout_sec,
            "origin": origin.to_string(),
        })
    };
    policy.tools.iter().map(server).collect()
}

pub(super) fn tools_text(policy: &Policy, cwd: &Path) -> String {
    let mut rows = Vec::new();
    for ToolServer { name, transport, allow, prefix, timeout_sec, origin } in &policy.tools {
        let mut settings = vec![("allow", allow.as_ref().map_or("every tool".to_owned(), describe::list))];
        settings.extend((!prefix.is_empty()).then(|| ("prefix", prefix.clone())));
        settings.push(("timeout_sec", timeout_sec.to_string()));
        let what = match transport {
            Transport::Stdio { command, env, pass_env, capabilities, folder: _ } => {
                let variables =
                    [("env", Some(env.keys().cloned().collect())), ("pass_env", Some(pass_env.clone()))];
                for (key, entries) in variables.into_iter().chain(grants(capabilities)) {
                    let entries = entries.filter(|entries| key == "exec" || !entries.is_empty());
                    settings.extend(entries.map(|entries| (key, describe::list(entries))));
                }
                format!("{}, in a box of its own", describe::command(command).unwrap_or_default())
            }
            Transport::Remote { url, key } => {
                settings.push(("key", describe::list(key)));
                url.to_string()
            }
        };
        rows.push(row([name, &format!("{what}  ({})", short(origin, cwd))]));
        rows.extend(settings.iter().map(|(key, value)| row([&format!("  {key}"), value])));
    }
    output::table(&rows)
}
