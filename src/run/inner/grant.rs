//! Checks a request against the parent's rules, and makes the child's from the two. This does no I/O.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use stockade_policy::{
    Agent, Concern, Found, Grant, Host, HostRule, Hosts, Limits, Money, Nested, OnDenial, Origin, Policy,
    Rights, Rules, Subject, Template, Verdict,
};

use super::view::{self, ASKED};
use crate::error::{Error, Result};
use crate::inner::wire::{Request, Text, Word};

const MAX_ENTRIES: usize = 1024;
const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS_AND_HELPERS: usize = 4096;
const MAX_DEPTH: usize = 64;
/// On the way to all the paths of a request. Each may have to be made, or held in place by a mount.
const MAX_FOLDERS: usize = 2048;

/// Something that a request asks for and the parent lacks.
pub enum Excess {
    Subject(Subject),
    Key(String),
}

/// The child's rules and the folder that it starts in, or all that goes beyond the parent's.
pub fn grant(
    parent: &Rules,
    request: &Request,
) -> Result<std::result::Result<(Rules, PathBuf), Vec<Excess>>> {
    check_form(request)?;
    if request.command.is_empty() {
        return Err(Error::new("the request has no command"));
    }
    let mut excess = Vec::new();
    let mut policy = policy(&parent.policy, request, &mut excess)?;
    for rule in &request.network {
        policy.capabilities.network.push(host_rule(rule.parse()?, parent));
    }
    let (granted, mut subjects) = match view::grants(parent, request) {
        Ok(granted) => (granted, Vec::new()),
        Err(subjects) => (Default::default(), subjects),
    };
    let may_run =
        |path: &Path| parent.decide(&Subject::Exec(path.into()), Found::InBox).verdict != Verdict::Deny;
    let named = request.exec.iter().flatten().filter(|_| parent.programs.is_some());
    let unlisted = named.chain([&request.file]).map(Text::path).filter(|path| !may_run(path));
    subjects.extend(unlisted.map(|path| Subject::Exec(path.into())));
    let has_device = |name: &&String| parent.policy.capabilities.devices.iter().any(|it| it.value == **name);
    subjects.extend(request.devices.iter().filter(|name| !has_device(name)).cloned().map(Subject::Device));
    // The parent holds the host's side of each of its own.
    subjects.extend(request.publish.iter().copied().map(Subject::Publish));
    excess.extend(subjects.into_iter().map(Excess::Subject));
    excess.extend(hosts(&policy, parent));
    if !excess.is_empty() {
        return Ok(Err(excess));
    }
    if let Some(path) = request.fs_write.iter().find(|path| request.missing.contains(path)) {
        return Err(Error::new(format!("fs_write: {} does not exist, and cannot be made", path.0.display()))
            .hint("make it first, or remove the grant"));
    }

    check_enforced(&policy, request)?;

    let (view, cwd) = view::cut(&parent.view, request, &granted);
    for (path, place) in granted {
        let list = match place {
            stockade_policy::Place::Write => &mut policy.capabilities.fs_write,
            _ => &mut policy.capabilities.fs_read,
        };
        list.push(asked(path));
    }
    let programs = match &request.exec {
        None => parent.programs.clone(),
        Some(named) => {
            let helpers =
                request.helpers.iter().filter(|path| parent.programs.is_none() || may_run(path.path()));
            let all = named.iter().chain(helpers).chain([&request.file]);
            Some(all.map(|path| asked(path.path().to_owned())).collect())
        }
    };
    let mut rules = Rules { policy, view, programs };
    rules.keep_programs_of(parent);
    rules.policy.capabilities.exec.clone_from(&rules.programs);
    Ok(Ok((rules, cwd)))
}

/// A child must not seem to have a limit that nothing holds it to.
fn check_enforced(policy: &Policy, request: &Request) -> Result<()> {
    if request.exec.is_some() && policy.agent.nested == Nested::Mounts {
        return Err(Error::new("an exec list cannot be enforced, as this box has nested = \"mounts\"")
            .hint("remove the exec list"));
    } else if policy.limits.max_cost_usd.is_some()
        && policy.declared_models.iter().any(|it| it.price.is_none())
    {
        return Err(Error::new("max_cost_usd cannot be kept, as a model route of this box has no price")
            .hint("set max_tokens instead"));
    }
    Ok(())
}

fn asked<T>(value: T) -> Grant<T> {
    Grant { value, origin: ASKED }
}

/// Paths are compared as text, so each must have just one spelling.
fn check_form(request: &Request) -> Result<()> {
    let Request { fs_read, fs_write, fs_hide, sockets, missing, helpers, links, network, devices, .. } =
        request;
    let named = [fs_read, fs_write, fs_hide, sockets, missing].into_iter().chain(&request.exec).flatten();
    let others = network.len() + devices.len() + request.publish.len() + request.limits.len();
    if named.clone().count() + others > MAX_ENTRIES || links.len() + helpers.len() > MAX_LINKS_AND_HELPERS {
        return Err(Error::new(format!("a run inside a box may name {MAX_ENTRIES} things"))
            .hint("grant their folder instead"));
    }
    let is_plain = |path: &&Text| {
        let parts = || path.path().components().filter(|part| *part != Component::ParentDir);
        let bytes = path.0.as_encoded_bytes();
        path.path().is_absolute()
            && bytes.len() < MAX_PATH_BYTES
            && !bytes.contains(&0)
            && parts().collect::<PathBuf>().as_os_str() == path.0
    };
    let mut folders = HashSet::new();
    for path in
        named.chain(helpers).chain(links.iter().map(|(link, _)| link)).chain([&request.file, &request.cwd])
    {
        if !is_plain(&path) {
            return Err(Error::new(format!(
                "the request's path {:.200} is not resolved",
                path.0.to_string_lossy()
            )));
        }
        let mut above = path.path().ancestors().skip(1);
        folders.extend(above.by_ref().take(MAX_DEPTH).map(Path::as_os_str));
        if above.next().is_some() || folders.len() > MAX_FOLDERS {
            let bounds = format!("{MAX_DEPTH} deep, and lie in {MAX_FOLDERS} folders in all");
            return Err(Error::new(format!("the paths of a run inside a box may go {bounds}"))
                .hint("grant a folder above them instead"));
        }
    }
    Ok(())
}

/// What the request names, under the parent's rules. Its paths come later.
fn policy(parent: &Policy, request: &Request, excess: &mut Vec<Excess>) -> Result<Policy> {
    let template = |word: &Word| match word {
        Word::Plain(text) => Ok(Template::literal(&text.0)),
        Word::Template(written) => Template::parse(written).map_err(Error::from),
    };
    let env = request.env.iter().map(|(name, value)| Ok((name.clone(), template(value)?)));
    let agent = Agent {
        command: request.command.iter().map(template).collect::<Result<_>>()?,
        env: env.collect::<Result<_>>()?,
        nested: parent.agent.nested,
        ..Agent::default()
    };
    let mut policy =
        Policy { agent, limits: parent.limits.clone(), observe: parent.observe, ..Policy::default() };
    if request.inherit {
        (policy.models, policy.declared_models) = (parent.models.clone(), parent.declared_models.clone());
        (policy.tools, policy.secrets) = (parent.tools.clone(), parent.secrets.clone());
    }
    let mut policy = policy.under(parent);
    // The parent's ledger holds it to these.
    (policy.limits.max_cost_usd_per_day, policy.limits.max_cost_usd_per_month) = (None, None);
    policy.capabilities.sockets.extend(request.sockets.iter().map(|path| asked(path.path().to_owned())));
    policy.capabilities.devices.extend(request.devices.iter().cloned().map(asked));
    for (key, value) in &request.limits {
        if lower(&mut policy.limits, key, value).is_none() {
            excess.push(Excess::Key(format!("limits.{key:.64} = {value}")));
        }
    }
    // Its parent's program has chosen its hosts, so nobody is asked for more.
    if policy.on_denial != OnDenial::Abort {
        policy.on_denial = OnDenial::Warn;
    }
    // With no way out it needs no rules for one, and so no authority to be made.
    if !request.inherit && request.network.is_empty() {
        (policy.http, policy.git, policy.secrets) = Default::default();
    }
    Ok(policy)
}

/// Gives `None` unless this makes a limit stricter, or leaves it.
fn lower(limits: &mut Limits, key: &str, value: &serde_json::Number) -> Option<()> {
    fn optional<T: Ord>(limit: &mut Option<T>, value: T) -> Option<()> {
        limit.as_ref().is_none_or(|most| value <= *most).then(|| *limit = Some(value))
    }
    let whole = value.as_u64().filter(|value| (1..=u64::from(u32::MAX)).contains(value));
    let limit = match key {
        "max_wall_sec" => return optional(&mut limits.max_wall_sec, whole?),
        "max_output_kb" => return optional(&mut limits.max_output_kb, whole?),
        "max_upload_kb" => return optional(&mut limits.max_upload_kb, whole?),
        "max_steps" => return optional(&mut limits.max_steps, whole?),
        "max_tokens" => return optional(&mut limits.max_tokens, whole?),
        "max_cost_usd" => return optional(&mut limits.max_cost_usd, Money::from_usd(value.as_f64()?)?),
        "max_memory_mb" => &mut limits.max_memory_mb,
        "max_cpu_sec" => &mut limits.max_cpu_sec,
        "max_processes" => &mut limits.max_processes,
        "max_open_files" => &mut limits.max_open_files,
        "max_file_mb" => &mut limits.max_file_mb,
        "max_record_mb" => &mut limits.max_record_mb,
        _ => return None,
    };
    whole.filter(|whole| whole <= limit).map(|whole| *limit = whole)
}

/// An exact name may lead to a private address, unless the parent has it only by a wildcard.
fn host_rule(value: HostRule, parent: &Rules) -> Grant<HostRule> {
    let Hosts::Exact(host @ Host::Name(_)) = &value.hosts else { return asked(value) };
    let goes_far =
        |port: &u16| parent.decide_address(host, *port, [10, 0, 0, 1].into()).verdict == Verdict::Allow;
    Grant { origin: if value.ports().iter().all(goes_far) { ASKED } else { Origin::UNDER_WILDCARD }, value }
}

/// As `audit --within` compares them.
fn hosts(policy: &Policy, parent: &Rules) -> Vec<Excess> {
    let only_hosts = |policy: &Policy| {
        let mut bare = Policy { network: policy.network.clone(), ..Policy::default() };
        bare.capabilities.network.clone_from(&policy.capabilities.network);
        Rules { policy: bare, ..Rules::default() }
    };
    let escapes = only_hosts(policy).escapes(&only_hosts(&parent.policy), Rights::User);
    let excess = |escape: stockade_policy::Escape| match escape.what {
        Concern::Subject(subject) => Excess::Subject(subject),
        Concern::Key(key) => Excess::Key(format!("{key}: {}", escape.reason)),
    };
    escapes.into_iter().map(excess).collect()
}
