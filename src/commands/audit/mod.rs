//! `stockade audit`: all that a box would permit, and the rule behind each thing.

mod egress;
mod family;
pub mod findings;
mod flow;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use stockade_host::{Purpose, Survey};
use stockade_policy::{Backend, Caller, Grant, Host, Origin, Place, Policy, Risk, Role, printable};

use crate::backend::openshell;
use crate::error::Result;
use crate::manifest::{ManifestArgs, describe};
use crate::output;
use crate::run::family::delegates;
use crate::run::tools;

/// Lists of names are wrapped at this column.
const WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Check that the box allows no more than this manifest does; exit 1 if it does
    #[arg(long, value_name = "FILE")]
    within: Option<PathBuf>,
    /// The command to judge in place of the manifest's
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    manifest: ManifestArgs,
}

#[derive(Serialize)]
struct PathRow<'a> {
    path: String,
    access: &'static str,
    origin: String,
    #[serde(skip)]
    from: &'a Origin,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let policy = args.manifest.load(caller, &args.command)?;
    crate::backend::check(&policy)?;
    if let Some(ceiling) = &args.within {
        return findings::within(policy, ceiling, args.json, caller);
    }
    let mut foreseen = survey(policy.clone(), caller, Purpose::Foresee)?;
    let boxes = tools::foresee(&mut foreseen, caller)?;
    delegates::settle(&mut foreseen, caller, Purpose::Foresee)?;
    let mut risks = findings::risks(&foreseen, caller);
    risks.extend(findings::tool_risks(&boxes, caller));
    let breaker = flow::Breaker::of(&foreseen.rules, &stockade_host::home_labels(&foreseen.rules)?);
    // A manifest can be judged on a machine that lacks its sockets and devices.
    let shielded = |mut survey| tools::foresee(&mut survey, caller).map(|_| survey);
    let mut survey = survey(policy, caller, Purpose::Report).and_then(shielded).unwrap_or_else(|fault| {
        foreseen.warnings.push(format!("a run here would be refused: {fault}"));
        foreseen
    });
    survey.foresee_guards()?;
    survey.warnings.extend(openshell::caveat(&survey.rules.policy));
    if let (Err(fault), false) = (&survey.program, survey.rules.policy.agent.command.is_empty()) {
        survey.warnings.push(fault.to_string());
    }
    if args.json {
        output::json(&as_json(&survey, &risks, &breaker))?
    } else {
        output::print(&as_text(&survey, &risks, &breaker, &caller.cwd))?
    }
    Ok(0)
}

fn survey(policy: Policy, caller: &Caller, purpose: Purpose) -> Result<Survey> {
    let (uid, gid) = stockade_sandbox::box_ids();
    Ok(stockade_host::survey(policy, caller, uid, gid, purpose)?)
}

/// An origin, with a file below `cwd` named from there.
pub fn short(origin: &Origin, cwd: &Path) -> String {
    match origin {
        Origin::Manifest { file, line } => {
            format!("{}:{line}", file.strip_prefix(cwd).unwrap_or(file).display())
        }
        other => other.to_string(),
    }
}

fn access(place: &Place) -> &'static str {
    match place {
        Place::Write => "write",
        Place::Read | Place::System => "read",
        Place::Guarded => "guarded",
        Place::Hidden => "hidden",
        Place::Scratch => "scratch",
        Place::Kept(_) => "kept",
        Place::Sealed => "empty",
        Place::File(_) | Place::Proc | Place::Dev => "own",
        Place::Link(_) => "link",
        Place::Device => "device",
        Place::Socket => "socket",
    }
}

fn paths(survey: &Survey) -> Vec<PathRow<'_>> {
    let entries = survey.rules.view.entries.iter();
    let rows = entries.map(|(path, entry)| PathRow {
        path: path.to_string_lossy().into_owned(),
        access: access(&entry.place),
        origin: entry.origin.to_string(),
        from: &entry.origin,
    });
    rows.collect()
}

/// The names of the variables that the box gets from the caller and the manifest. A value may be a key.
fn variables(survey: &Survey) -> Vec<String> {
    let from_caller = survey.env.keys().map(|name| name.to_string_lossy().into_owned());
    let names: std::collections::BTreeSet<_> =
        from_caller.chain(survey.rules.policy.agent.env.keys().cloned()).collect();
    names.into_iter().collect()
}

/// Those that hold on the policy's backend.
fn limits(policy: &Policy) -> Value {
    let mut limits = json!(policy.limits);
    for key in openshell::DRIVERS_LIMITS.iter().filter(|_| policy.agent.backend == Backend::Openshell) {
        limits.get_mut(key).map(Value::take);
    }
    limits
}

fn pins(policy: &Policy) -> impl Iterator<Item = (String, String, &Origin)> {
    let pins = policy.network.resolve.iter();
    pins.map(|(name, pin)| {
        (name.to_string(), Host::from(pin.value.address).authority(pin.value.port), &pin.origin)
    })
}

fn as_json(survey: &Survey, risks: &[Risk], breaker: &flow::Breaker) -> Value {
    fn each<T>(grants: &[Grant<T>], key: &str, value: impl Fn(&T) -> Value) -> Vec<Value> {
        grants
            .iter()
            .map(|grant| json!({ key: value(&grant.value), "origin": grant.origin.to_string() }))
            .collect()
    }
    let path = |path: &PathBuf| json!(path.to_string_lossy());
    let policy = &survey.rules.policy;
    let (agent, granted) = (&policy.agent, &policy.capabilities);
    let hosts = granted.network.iter().map(|Grant { value, origin }| {
        let host = stockade_policy::HostRule { port: None, ..value.clone() };
        json!({ "host": host.to_string(), "ports": value.ports(), "origin": origin.to_string() })
    });
    let pins = pins(policy)
        .map(|(host, to, origin)| json!({ "host": host, "address": to, "origin": origin.to_string() }));
    let calls = agent.refused_calls().map(|(name, reason)| json!({ "name": name, "reason": reason }));
    let risk = |risk: &Risk| {
        let mut row = findings::row(&risk.what, &risk.reason, risk.origin.as_ref());
        row.as_object_mut().map(|row| row.shift_insert(0, "risk".into(), risk.kind.into()));
        row
    };
    json!({
        "manifest": policy.sources.first().map(|source| path(&source.path)),
        "extends": policy.sources_of(Role::Manifest).skip(1).map(|source| path(&source.path)).collect::<Vec<_>>(),
        "agent": agent.name,
        "command": agent.command.iter().map(|word| word.written()).collect::<Vec<_>>(),
        "goal_command": agent.goal_command.iter().map(|word| word.written()).collect::<Vec<_>>(),
        "cwd": path(&survey.cwd),
        "home": agent.home,
        "nested": agent.nested,
        "backend": agent.backend,
        "image": agent.image,
        "unguarded": agent.unguarded,
        "env": variables(survey),
        "files": agent.files.keys().map(path).collect::<Vec<_>>(),
        "settings": agent.settings.keys().map(path).collect::<Vec<_>>(),
        "paths": paths(survey),
        "programs": survey.rules.programs.as_ref().map(|programs| each(programs, "path", path)),
        "hosts": hosts.collect::<Vec<_>>(),
        "resolve": pins.collect::<Vec<_>>(),
        "loopback": policy.network.loopback,
        "models": egress::models(policy),
        "secrets": egress::secrets(policy),
        "http": egress::http(policy),
        "git": egress::git(policy),
        "inspected": egress::inspected(&survey.rules),
        "ca_files": each(&policy.network.ca_files, "path", path),
        "proxy": policy.proxy_shown(),
        "scripts": policy.sources_of(Role::Script).map(|script| path(&script.path)).collect::<Vec<_>>(),
        "publish": each(&granted.publish, "port", |port| json!(port)),
        "sockets": each(&granted.sockets, "path", path),
        "devices": each(&granted.devices, "name", |name| json!(name)),
        "refused_syscalls": calls.collect::<Vec<_>>(),
        "limits": limits(policy),
        "on_denial": policy.on_denial,
        "observe": policy.observe,
        "quiet": flow::patterns(&policy.quiet),
        "tools": flow::tools(policy),
        "delegates": family::delegates(policy),
        "ask": flow::patterns(&policy.ask),
        "ask_timeout_sec": policy.ask_timeout_sec,
        "approver": policy.approver.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        "flow": flow::flow(policy),
        "breaker": breaker.json(),
        "leak": policy.leak.as_ref().map(flow::leak),
        "warnings": survey.warnings,
        "risks": risks.iter().map(risk).collect::<Vec<_>>(),
    })
}

fn as_text(survey: &Survey, risks: &[Risk], breaker: &flow::Breaker, cwd: &Path) -> String {
    let policy = &survey.rules.policy;
    let (agent, granted) = (&policy.agent, &policy.capabilities);
    let by = |origin: &Origin| short(origin, cwd);

    let mut about: Vec<_> = policy
        .sources_of(Role::Manifest)
        .map(|file| row(["manifest", &file.path.to_string_lossy()]))
        .collect();
    if about.is_empty() {
        about.push(row(["manifest", "the built-in one"]));
    }
    about.extend(agent.name.iter().map(|name| row(["agent", name])));
    about.extend(describe::command(&agent.command).map(|line| row(["command", &line])));
    about.extend(describe::command(&agent.goal_command).map(|line| row(["with a goal", &line])));
    about.push(row(["starts in", &survey.cwd.to_string_lossy()]));
    about.push(row(["variables", &variables(survey).join(" ")]));
    let home_files = agent.files.keys().chain(agent.settings.keys());
    about.extend(home_files.map(|path| row(["home file", &format!("~/{}", path.display())])));
    about.push(row(["backend", &agent.backend.to_string()]));
    about.extend(agent.image.iter().map(|image| row(["image", image])));
    about.push(row(["nested", &agent.nested.to_string()]));
    about.push(row(["on_denial", &policy.on_denial.to_string()]));
    about.push(row(["observe", &policy.observe.to_string()]));
    about.extend(policy.quiet.iter().map(|pattern| row(["quiet", &pattern.value.to_string()])));

    // The system's many read-only parts are the same in every box, so they are only named.
    let is_standard = |path: &PathRow| {
        matches!(path.from, Origin::BuiltIn(_)) && matches!(path.access, "read" | "own" | "link" | "empty")
    };
    let (standard, special): (Vec<_>, Vec<_>) = paths(survey).into_iter().partition(is_standard);
    let files = output::table(
        &special.iter().map(|path| row([path.access, &path.path, &by(path.from)])).collect::<Vec<_>>(),
    ) + &groups(standard.into_iter().map(|path| match path.access {
        "read" => (format!("read-only, {}", path.origin), path.path),
        _ => ("made for the box".to_owned(), path.path),
    }));

    let programs = match &survey.rules.programs {
        None => "  any program in the box; there is no exec list\n".to_owned(),
        Some(programs) => {
            groups(programs.iter().map(|program| (by(&program.origin), program.value.display().to_string())))
        }
    };

    let ports = |ports: &[u16]| ports.iter().map(u16::to_string).collect::<Vec<_>>().join(", ");
    let host = |Grant { value, origin }: &Grant<stockade_policy::HostRule>| {
        let host = if value.port.is_some() {
            value.to_string()
        } else {
            format!("{value} (ports {})", ports(value.ports()))
        };
        row(["host", &host, &by(origin)])
    };
    let mut network: Vec<_> = granted.network.iter().map(host).collect();
    if network.is_empty() {
        network.push(row(["host", "none"]));
    }
    network.extend(
        pins(policy).map(|(host, to, origin)| row(["resolve", &format!("{host} -> {to}"), &by(origin)])),
    );
    network.extend(
        granted.publish.iter().map(|port| row(["publish", &port.value.to_string(), &by(&port.origin)])),
    );
    network.extend(egress::network_rows(&survey.rules, cwd));
    let whose = if survey.rules.is_bare() { "the host's" } else { "the box's own" };
    network.push(row(["loopback", &format!("{whose}, {}", policy.network.loopback)]));
    let sockets =
        granted.sockets.iter().map(|socket| row([&socket.value.to_string_lossy(), &by(&socket.origin)]));
    let devices = granted.devices.iter().map(|device| row([&device.value, &by(&device.origin)]));

    let limits = limits(policy);
    let limit = |(key, value): (&String, &Value)| {
        row([key, &if value.is_null() { "none".into() } else { value.to_string() }])
    };
    let limits: Vec<_> = limits.as_object().into_iter().flatten().map(limit).collect();
    let calls = agent.refused_calls().map(|(name, reason)| (reason.to_owned(), name.to_owned()));
    let warnings = survey
        .warnings
        .iter()
        .flat_map(|warning| warning.lines())
        .map(|line| format!("  {}\n", printable(line)));
    let risks = risks.iter().map(|risk| findings::lines(&risk.what, &risk.reason, risk.origin.as_ref(), cwd));

    let sections = [
        ("Box", output::table(&about)),
        ("Paths (all others are absent)", files),
        ("Programs", programs),
        ("Network", output::table(&network)),
        ("Request rules (all other requests to their hosts are refused)", egress::rules_text(policy, cwd)),
        ("Model routes", egress::models_text(policy, cwd)),
        ("Secrets (the box holds placeholders)", egress::secrets_text(policy, cwd)),
        ("Tool servers", flow::tools_text(policy, cwd)),
        ("Delegates (each within this box)", output::table(&family::rows(policy, "", cwd))),
        ("Approvals", flow::asking_text(policy, cwd)),
        ("Breaker (private data, untrusted words, a way out)", breaker.text(policy, cwd)),
        ("Leak meter", flow::leak_text(policy, cwd)),
        ("Sockets", output::table(&sockets.collect::<Vec<_>>())),
        ("Devices", output::table(&devices.collect::<Vec<_>>())),
        ("Limits", output::table(&limits)),
        ("Refused system calls", groups(calls)),
        ("Warnings", warnings.collect()),
        ("Risks", risks.collect()),
    ];
    let section = |(title, body): (&str, String)| {
        format!("{title}\n{}", if body.is_empty() { "  none\n" } else { &body })
    };
    sections.map(section).join("\n")
}

/// A table's row, indented under its section.
fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells
        .iter()
        .enumerate()
        .map(|(column, cell)| format!("{}{cell}", if column == 0 { "  " } else { "" }))
        .collect()
}

/// Each heading once, in the order of first use, with its names wrapped below it.
fn groups(pairs: impl Iterator<Item = (String, String)>) -> String {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for (heading, name) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, names)) => names.push(name),
            None => groups.push((heading, vec![name])),
        }
    }
    let mut text = String::new();
    for (heading, names) in groups {
        text += &format!("  {}:", printable(&heading));
        let mut column = WIDTH;
        for name in names {
            if column + name.len() >= WIDTH {
                text += "\n    ";
                column = 4;
            }
            text += &format!("  {}", printable(&name));
            column += name.len() + 2;
        }
        text.push('\n');
    }
    text
}
