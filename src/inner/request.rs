//! From the flags and the manifest to a request. All of this runs in the box, with the program's own rights.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stockade_host::{CommandError, Inside, Programs};
use stockade_policy::{Caller, Chosen, Flag, Grant, Origin, Policy, Template, printable};

use super::wire::{Request, Text, Word};
use super::{Args, only};
use crate::error::Result;
use crate::output;

const AGENT_KEYS: [&str; 4] = ["command", "model_command", "env", "pass_env"];

/// The inner error is why the command cannot start.
pub fn build(args: &Args, caller: &Caller) -> Result<std::result::Result<Request, CommandError>> {
    let (policy, named) = load(args, caller)?;
    let Some(name) = policy.agent.command.first() else { return Ok(Err(CommandError::Missing)) };
    let (mut inside, granted) = (Inside::new(caller), &policy.capabilities);
    let passed = inside.env(&policy);
    let word = |template: &Template, env: &BTreeMap<OsString, OsString>| match template.expand(env) {
        Ok(text) => Word::Plain(Text(text)),
        Err(_) => Word::Template(template.written()),
    };
    let mut known = passed.clone();
    known.insert("HOME".into(), caller.home.clone().into());
    let own: Vec<_> =
        policy.agent.env.iter().map(|(name, value)| (name.clone(), word(value, &known))).collect();
    for (name, value) in &own {
        match value {
            Word::Plain(text) => known.insert(name.into(), text.0.clone()),
            Word::Template(_) => known.remove(&OsString::from(name)),
        };
    }
    let passed =
        passed.into_iter().map(|(name, value)| (name.display().to_string(), Word::Plain(Text(value))));

    let mut missing = Vec::new();
    let mut locate = |grants: &[Grant<PathBuf>], make| -> Result<Vec<Text>> {
        let found = grants.iter().map(|grant| inside.locate(&grant.value, make));
        let found = found.collect::<std::result::Result<Vec<_>, _>>()?;
        missing.extend(found.iter().filter(|(_, exists)| !exists).map(|(path, _)| Text::from(path.clone())));
        Ok(found.into_iter().map(|(path, _)| path.into()).collect())
    };
    let (fs_write, fs_read) = (locate(&granted.fs_write, true)?, locate(&granted.fs_read, false)?);
    let (fs_hide, sockets) = (locate(&granted.fs_hide, false)?, locate(&granted.sockets, false)?);
    let Programs { command, listed } = inside.programs(&policy, Path::new(&name.expand(&known)?), &known)?;
    let (program, file) = match command {
        Ok(found) => found,
        Err(error) => return Ok(Err(error)),
    };
    let programs = |by_us: bool| {
        let chosen =
            listed.iter().flatten().filter(|grant| matches!(grant.origin, Origin::BuiltIn(_)) == by_us);
        chosen.map(|grant| grant.value.clone().into()).collect::<Vec<_>>()
    };
    let skipped = fs_read.iter().filter(|path| missing.contains(path));
    let skipped = skipped.map(|path| format!("fs_read: this box has nothing at {}", path.0.display()));
    for warning in inside.warnings.into_iter().chain(skipped).filter(|_| !args.quiet) {
        output::note(&format!("warning: {warning}"));
    }
    let limits = serde_json::to_value(&policy.limits)?;
    let limit = |key: String| limits.get(&key)?.as_number().map(|number| (key, number.clone()));
    Ok(Ok(Request {
        command: policy.agent.command.iter().map(|part| word(part, &known)).collect(),
        program: program.into(),
        file: file.into(),
        env: passed.chain(own).collect(),
        goal: args.goal.clone().map(Text),
        cwd: caller.cwd.clone().into(),
        here: args.config.is_none(),
        fs_read,
        fs_write,
        missing,
        fs_hide,
        sockets,
        links: inside.links.into_iter().map(|(link, target)| (link.into(), target.into())).collect(),
        exec: listed.is_some().then(|| programs(false)),
        helpers: programs(true),
        network: granted.network.iter().map(|rule| rule.value.to_string()).collect(),
        devices: granted.devices.iter().map(|device| device.value.clone()).collect(),
        publish: granted.publish.iter().map(|port| port.value).collect(),
        limits: named.into_iter().filter_map(limit).collect(),
        inherit: args.inherit,
    }))
}

/// The policy, and the limits that it names.
fn load(args: &Args, caller: &Caller) -> Result<(Policy, Vec<String>)> {
    let (mut policy, mut named) = (Policy::default(), Vec::new());
    if let Some(file) = &args.config {
        // The loader explains a file that cannot be read.
        let text = file.is_file().then(|| std::fs::read_to_string(file).ok()).flatten().unwrap_or_default();
        named = check_keys(&text)?;
        policy = Policy::load(file, caller, Chosen::ByUser)?;
    }
    if !args.grants.profiles()?.is_empty() {
        return Err(only("--profile"));
    }
    for (flag, value) in args.grants.flags() {
        match flag {
            Flag::MemoryMb => named.push("max_memory_mb".into()),
            Flag::Timeout => named.push("max_wall_sec".into()),
            Flag::Read | Flag::Write | Flag::Hide | Flag::Host | Flag::Exec | Flag::Env | Flag::Publish => {}
            _ => return Err(only(flag.name())),
        }
        policy.apply(flag, value, caller)?;
    }
    if !args.command.is_empty() {
        policy.agent.command = args.command.iter().map(Template::literal).collect();
    }
    Ok((policy, named))
}

/// Refuses each key that a request cannot hold, and gives those of `[limits]`.
fn check_keys(text: &str) -> Result<Vec<String>> {
    let Ok(document) = toml_edit::Document::parse(text) else { return Ok(Vec::new()) };
    let keys = |table| {
        let table = document.get(table).and_then(toml_edit::Item::as_table_like);
        table.into_iter().flat_map(|table| table.iter().map(|(key, _)| key.to_owned()))
    };
    let tables = document.iter().map(|(name, _)| name.to_owned());
    let tables = tables.filter(|name| !["agent", "capabilities", "limits"].contains(&name.as_str()));
    let agents =
        keys("agent").filter(|key| !AGENT_KEYS.contains(&key.as_str())).map(|key| format!("agent.{key}"));
    let others: Vec<_> = tables.chain(agents).map(|key| format!("`{}`", printable(&key))).collect();
    match others.is_empty() {
        true => Ok(keys("limits").collect()),
        false => Err(only(&others.join(", "))),
    }
}
