//! What goes to the pod: the granted files, and a policy that means the same there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stockade_held::Luggage;
use stockade_host::{Purpose, Survey};
use stockade_policy::{Backend, Caller, Capabilities, Grant, Home, Origin, Place, Policy, Transport};

use super::wire::Ticket;
use super::{check, kubectl};
use crate::backend::cannot_enforce;
use crate::error::Result;
use crate::run::child::Order;
use crate::run::tools;

/// The pod has its own, and its supervisor depends on them.
const NEVER_PASSED: [&str; 4] = ["HOME", "PATH", "XDG_STATE_HOME", "XDG_CONFIG_HOME"];

pub struct Baggage {
    pub luggage: Luggage,
    /// Folders that must not be renamed, as what is read-only in them would go along. Outermost first.
    pub pins: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// Where the program starts, if that is granted.
    cwd: Option<PathBuf>,
    git_settings: Vec<u8>,
}

/// The view of one box that has all which the agent, its tools and their supervisor need of this machine.
pub fn survey(policy: &Policy, caller: &Caller, purpose: Purpose) -> Result<Survey> {
    let mut all = policy.clone();
    let own = &mut all.capabilities;
    let mut needed = [&policy.network.ca_files[..], &programs(policy, caller)].concat();
    for tools in check::capabilities(policy).skip(1) {
        needed.extend(tools.fs_read.iter().cloned());
        own.fs_write.extend(tools.fs_write.iter().cloned());
    }
    // Inside a writable grant, it would take that part from the agent.
    needed.retain(|grant| !is_writable(own, &grant.value));
    own.fs_read.append(&mut needed);
    let origin = Origin::BuiltIn("the login to the cluster".into());
    let logins = kubectl::config_files(caller).into_iter().filter(|path| path.exists());
    own.fs_hide.extend(logins.map(|value| Grant { value, origin: origin.clone() }));
    // The image has the programs.
    (own.exec, all.agent.home) = (None, Home::Ephemeral);
    all.agent.command.clear();
    let (uid, gid) = stockade_sandbox::box_ids();
    let mut survey = stockade_host::survey(all, caller, uid, gid, purpose)?;
    // For the guards on the tools' code. What else it finds is about this machine's programs.
    let (warnings, mut pins) = (survey.warnings.clone(), std::mem::take(&mut survey.rules.view.pins));
    tools::foresee(&mut survey, caller)?;
    if let Some(link) = survey.rules.view.pins.iter().find(|pin| pin.is_symlink()) {
        let key = format!("the guard on the link {}, which leads to a tool's code", link.display());
        return Err(cannot_enforce(policy, &key, "a pod cannot hold a link in place")
            .hint("name that code by its real path"));
    }
    survey.rules.view.pins.append(&mut pins);
    survey.warnings = warnings;
    Ok(survey)
}

/// The files that the agent's and the tools' commands name by a path.
fn programs(policy: &Policy, caller: &Caller) -> Vec<Grant<PathBuf>> {
    let mut commands = vec![(&policy.agent.command, &caller.cwd)];
    for table in &policy.tools {
        if let Transport::Stdio { command, folder, .. } = &table.transport {
            commands.push((command, folder));
        }
    }
    let first = commands.into_iter().filter_map(|(words, folder)| {
        let word = PathBuf::from(words.first()?.expand(&Default::default()).ok()?);
        (word.iter().count() > 1).then(|| folder.join(word)).filter(|file| file.is_file())
    });
    first.map(|value| Grant { value, origin: Origin::Flag("the command") }).collect()
}

impl Baggage {
    pub fn new(policy: &Policy, survey: &Survey, caller: &Caller) -> Result<Baggage> {
        let view = &survey.rules.view;
        let luggage = Luggage::of(view);
        let goes = |path: &Path| {
            let real = real(path);
            luggage.places().any(|(place, _)| real.starts_with(place))
                && view.withheld.iter().all(|hidden| !real.starts_with(&hidden.value))
        };
        let refuse = |key: &str, grant: &Grant<PathBuf>, why: &str, fix: &str| {
            let key = format!("{} in {key} ({})", grant.value.display(), grant.origin);
            Err(cannot_enforce(policy, &key, why).hint(fix))
        };
        for tools in check::capabilities(policy).skip(1) {
            let is_hidden = |grant: &&Grant<PathBuf>| {
                view.withheld.iter().any(|hidden| real(&grant.value).starts_with(&hidden.value))
            };
            if let Some(grant) = tools.fs_read.iter().chain(&tools.fs_write).find(is_hidden) {
                let why = "what is hidden from the agent never goes to the pod";
                return refuse(
                    "a tool's grants",
                    grant,
                    why,
                    "move it out of the agent's grants, and unhide it",
                );
            }
        }
        // Inside a writable grant only the pod's mounts hold anything, and all its boxes have the same.
        let is_open = |path: &Path| {
            let around = luggage.places().filter(|(place, _)| real(path).starts_with(place));
            around.last().is_some_and(|(_, writable)| writable) && goes(path) && path.exists()
        };
        for own in check::capabilities(policy) {
            let is_lost = |grant: &&Grant<PathBuf>| {
                is_writable(own, &grant.value)
                    && own.fs_write.iter().all(|it| real(&it.value) != real(&grant.value))
            };
            let hidden =
                own.fs_hide.iter().filter(is_lost).find(|grant| goes(&grant.value) && grant.value.exists());
            let read = own.fs_read.iter().filter(is_lost).find(|grant| is_open(&grant.value));
            if let Some((key, grant)) =
                hidden.map(|it| ("`fs_hide`", it)).or(read.map(|it| ("`fs_read`", it)))
            {
                let why = "inside a writable grant, the agent and its tools all see the same";
                return refuse(key, grant, why, "give each of them that entry, or none");
            }
        }
        let mut watched = policy.leak.iter().flat_map(|leak| &leak.watch);
        if let Some(grant) = watched.find(|grant| !goes(&grant.value)) {
            return refuse(
                "`watch`",
                grant,
                "only granted files go to the pod",
                "grant it, or do not watch it",
            );
        }
        let is_sent = |path: &Path| luggage.places().any(|(place, _)| path.starts_with(place));
        if let Some(entry) = policy.asked_by_path_outside(is_sent, caller) {
            let key = format!("{} in `ask` ({})", entry.value, entry.origin);
            return Err(cannot_enforce(policy, &key, "the image may have that program at another path")
                .hint("name the program without its folder, as in exec:git"));
        }
        // The image may have what this machine lacks.
        let mut warnings = survey.warnings.clone();
        warnings.retain(|warning| !warning.ends_with("does not exist, and is skipped"));
        if policy.agent.home == Home::Persistent {
            warnings.push("a profile asks for a persistent home, but a pod's home ends with it".to_owned());
        }
        let git_settings = match view.entries.get(Path::new("/etc/gitconfig")).map(|entry| &entry.place) {
            Some(Place::File(bytes)) => bytes.clone(),
            _ => Vec::new(),
        };
        let cwd = Some(real(&caller.cwd)).filter(|cwd| goes(cwd));
        let pins = view.pins.iter().filter(|pin| !pin.is_symlink() && is_open(pin)).cloned().collect();
        Ok(Baggage { luggage, pins, warnings, cwd, git_settings })
    }

    pub fn ticket(
        &self,
        policy: &Policy,
        mut order: Order,
        caller: &Caller,
        detached: bool,
        linked: bool,
    ) -> Result<Ticket> {
        let mut names = vec!["TZ".to_owned()];
        order.policy = policy.clone();
        for_pod(&mut order.policy, &mut names);
        // They are the pod's own, unless a grant lies in one.
        for folder in ["/tmp", "/dev/shm"] {
            if self.luggage.places().all(|(place, _)| !place.starts_with(folder)) {
                let origin = Origin::BuiltIn("scratch space".into());
                order.policy.capabilities.fs_write.push(Grant { value: folder.into(), origin });
            }
        }
        order.cwd = self.cwd.clone().unwrap_or_else(|| "/".into()).into();
        (order.parent_pid, order.search_path, order.review) = (None, None, false);
        let passed = |(name, _): &(&OsString, _)| {
            names.iter().any(|passed| *name == passed.as_str() && !NEVER_PASSED.contains(&passed.as_str()))
        };
        let env =
            caller.env.iter().filter(passed).map(|(name, value)| (name.clone(), value.clone())).collect();
        let (luggage, git_settings) = (self.luggage.clone(), self.git_settings.clone());
        Ok(Ticket { order: order.encode()?, env, luggage, git_settings, detached, linked })
    }
}

fn is_writable(own: &Capabilities, path: &Path) -> bool {
    own.fs_write.iter().any(|grant| real(path).starts_with(real(&grant.value)))
}

/// Also gathers the names of the variables that are passed on.
fn for_pod(policy: &mut Policy, names: &mut Vec<String>) {
    let agent = &mut policy.agent;
    (agent.backend, agent.image, agent.home) = (Backend::Landlock, None, Home::Ephemeral);
    // The files there are copies. What is hidden is missing, and what is guarded is mounted read-only.
    agent.unguarded = true;
    names.extend(agent.pass_env.iter().cloned());
    settle(&mut policy.capabilities);
    let watched = policy.leak.iter_mut().flat_map(|leak| &mut leak.watch);
    for grant in policy.network.ca_files.iter_mut().chain(watched) {
        grant.value = real(&grant.value);
    }
    for table in &mut policy.tools {
        if let Transport::Stdio { capabilities, pass_env, .. } = &mut table.transport {
            settle(capabilities);
            names.extend(pass_env.iter().cloned());
        }
    }
}

/// The pod has the files at their real paths, and none of the links that lead there.
fn settle(own: &mut Capabilities) {
    // What is a link here may be a file in the image.
    let links: Vec<_> =
        own.fs_hide.iter().filter(|grant| real(&grant.value) != grant.value).cloned().collect();
    for grant in own.fs_read.iter_mut().chain(&mut own.fs_write).chain(&mut own.fs_hide) {
        grant.value = real(&grant.value);
    }
    own.fs_hide.extend(links);
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
