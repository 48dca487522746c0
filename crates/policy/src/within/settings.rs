//! Compares the settings that have no subject.

use toml_edit::{Document, Value};

use super::{Concern, Escape};
use crate::{
    Agent, Backend, Capabilities, Flag, Home, Limits, Loopback, Money, Network, OnDenial, Origin, Policy,
    Role,
};

pub(super) fn compare(policy: &Policy, ceiling: &Policy) -> Vec<Escape> {
    // No `..` here: a new key must not compile until somebody has said how it compares.
    let Policy {
        agent,
        capabilities,
        limits,
        on_denial,
        observe,
        quiet,
        network,
        sources: _,
        // These have modules of their own.
        models: _,
        declared_models: _,
        secrets: _,
        http: _,
        git: _,
        ask: _,
        ask_timeout_sec: _,
        approver: _,
        tools: _,
        delegates: _,
        flow: _,
        leak: _,
        in_fleet: _,
        others_write: _,
    } = policy;
    // These stay inside the box. The command's program counts as a path and as a program.
    let Agent {
        name,
        command: _,
        goal_command: _,
        settings: _,
        env: _,
        files: _,
        pass_env,
        home,
        nested,
        backend,
        image,
        unguarded,
    } = agent;
    // These have subjects.
    let Capabilities {
        fs_read: _,
        fs_write: _,
        fs_hide: _,
        sockets: _,
        exec: _,
        network: _,
        devices: _,
        publish: _,
    } = capabilities;
    let Network { resolve: _, loopback, ca_files: _, proxy: _ } = network;

    let mut escapes = Vec::new();
    let mut add = |key, origin, reason| escapes.push(Escape { what: Concern::Key(key), reason, origin });
    let mut looser = |key, is_looser: bool, has: String, may: String| {
        if is_looser {
            add(key, policy.origin_of(key, None), format!("it is {has}, and the ceiling's is {may}"));
        }
    };
    let word = |choice: &dyn std::fmt::Display| format!("\"{choice}\"");
    let bound = &ceiling.agent;
    looser("agent.nested", *nested > bound.nested, word(nested), word(&bound.nested));
    // Each other backend holds less than the native one, or sends the work elsewhere.
    let is_other = *backend != Backend::Native && *backend != bound.backend;
    looser("agent.backend", is_other, word(backend), word(&bound.backend));
    if let (Some(has), Some(may)) = (image, &bound.image) {
        looser("agent.image", has != may, word(has), word(may));
    }
    looser(
        "agent.unguarded",
        *unguarded && !bound.unguarded,
        unguarded.to_string(),
        bound.unguarded.to_string(),
    );
    looser("agent.home", *home == Home::Persistent && bound.home != *home, word(home), word(&bound.home));
    let bound = ceiling.network.loopback;
    looser(
        "network.loopback",
        *loopback == Loopback::Open && bound != *loopback,
        word(loopback),
        word(&bound),
    );
    let bound = ceiling.on_denial;
    looser("policy.on_denial", severity(*on_denial) < severity(bound), word(on_denial), word(&bound));
    looser("policy.observe", !policy.sees(ceiling.observe), word(observe), word(&ceiling.observe));
    for ((key, has), (_, may)) in each(limits).into_iter().zip(each(&ceiling.limits)) {
        if has.unwrap_or(u64::MAX) > may.unwrap_or(u64::MAX) {
            let show =
                |number| if key.contains("_usd") { Money(number).to_string() } else { number.to_string() };
            let [has, may] = [has, may].map(|limit| limit.map_or("unset".into(), show));
            add(key, limit_origin(policy, key), format!("it is {has}, and the ceiling's is {may}"));
        }
    }

    if let Some(bound) = &ceiling.agent.name
        && ceiling.budgets().any(|key| key.contains("_per_"))
        && name.as_ref() != Some(bound)
    {
        let reason = format!("the ceiling's budget is that of `{bound}`, and another name starts a new one");
        add("agent.name", policy.origin_of("agent.name", None), reason);
    }
    for name in pass_env.iter().filter(|name| !ceiling.agent.pass_env.contains(name)) {
        let origin = policy.origin_of("agent.pass_env", Some(name));
        add("agent.pass_env", origin, format!("the ceiling does not pass {name}"));
    }
    // A quiet denial fails no run, so each pattern weakens on_denial.
    for pattern in quiet.iter().filter(|_| ceiling.on_denial != OnDenial::Warn) {
        if !ceiling.quiet.iter().any(|bound| bound.value == pattern.value) {
            let reason = format!("the ceiling does not list \"{}\", so it fails a run there", pattern.value);
            add("policy.quiet", Some(pattern.origin.clone()), reason);
        }
    }
    escapes
}

/// A limit that is not what the files say was set by its flag.
fn limit_origin(policy: &Policy, key: &str) -> Option<Origin> {
    let value = |limits| each(limits).into_iter().find(|(its, _)| *its == key).and_then(|(_, value)| value);
    let (written, origin) = policy.written(key, None).unzip();
    let default = Limits::default();
    let in_files = written.and_then(|written| written.as_integer()?.try_into().ok()).or(value(&default));
    match key {
        _ if in_files == value(&policy.limits) => origin,
        "limits.max_wall_sec" => Some(Origin::Flag(Flag::Timeout.name())),
        "limits.max_memory_mb" => Some(Origin::Flag(Flag::MemoryMb.name())),
        _ => origin,
    }
}

pub(super) fn severity(on_denial: OnDenial) -> u8 {
    match on_denial {
        OnDenial::Warn => 0,
        OnDenial::Fail | OnDenial::Ask => 1,
        OnDenial::Abort => 2,
    }
}

fn each(limits: &Limits) -> [(&'static str, Option<u64>); 14] {
    let Limits {
        max_wall_sec,
        max_output_kb,
        max_memory_mb,
        max_cpu_sec,
        max_processes,
        max_open_files,
        max_file_mb,
        max_record_mb,
        max_upload_kb,
        max_steps,
        max_tokens,
        max_cost_usd,
        max_cost_usd_per_day,
        max_cost_usd_per_month,
    } = *limits;
    [
        ("limits.max_wall_sec", max_wall_sec),
        ("limits.max_output_kb", max_output_kb),
        ("limits.max_memory_mb", Some(max_memory_mb)),
        ("limits.max_cpu_sec", Some(max_cpu_sec)),
        ("limits.max_processes", Some(max_processes)),
        ("limits.max_open_files", Some(max_open_files)),
        ("limits.max_file_mb", Some(max_file_mb)),
        ("limits.max_record_mb", Some(max_record_mb)),
        ("limits.max_upload_kb", max_upload_kb),
        ("limits.max_steps", max_steps),
        ("limits.max_tokens", max_tokens),
        ("limits.max_cost_usd", max_cost_usd.map(|sum| sum.0)),
        ("limits.max_cost_usd_per_day", max_cost_usd_per_day.map(|sum| sum.0)),
        ("limits.max_cost_usd_per_month", max_cost_usd_per_month.map(|sum| sum.0)),
    ]
}

impl Policy {
    /// The line that sets `table.key`, or that holds `entry` in its list, in the nearest file that has one.
    pub fn origin_of(&self, key: &str, entry: Option<&str>) -> Option<Origin> {
        self.written(key, entry).map(|(_, origin)| origin)
    }

    pub fn written(&self, key: &str, entry: Option<&str>) -> Option<(Value, Origin)> {
        let (table, key) = key.split_once('.')?;
        self.sources_of(Role::Manifest).find_map(|source| {
            let text = str::from_utf8(&source.bytes).ok()?.trim_start_matches('\u{feff}');
            let document = Document::parse(text).ok()?;
            let mut value = document.get(table)?.get(key)?.as_value()?;
            if entry.is_some() {
                value = value.as_array()?.iter().find(|value| value.as_str().map(str::trim) == entry)?;
            }
            let line = text.get(..value.span()?.start)?.matches('\n').count() + 1;
            let origin = Origin::Manifest { file: source.path.as_path().into(), line: line.try_into().ok()? };
            Some((value.clone(), origin))
        })
    }
}
