//! What would end each denial, and whether that may be added without a person's own hand.

use std::net::IpAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Entry, Found, Grant, Host, Origin, Place, Rules, Subject, Verdict, is_kernels};

use super::draft::{Draft, real};
use super::places::{gives, is_secret, place};
use super::reach::host_entry;
use super::{Advice, Job};
use crate::error::Result;

const DENIED: &str = "denied";
const NO_ENTRY: &str = "denied, and no entry can allow it";

/// With `include`, adds to the draft those that are safe to add.
pub fn advise(job: &Job, draft: &mut Draft, include: bool, notes: &mut Vec<String>) -> Result<Vec<Advice>> {
    let rules = job.survey(draft.policy()?)?.rules;
    let mut all: Vec<Advice> = Vec::new();
    for subject in job.usage.denials.values() {
        let is_allowed = match subject {
            Subject::Socket(path) => job.usage.sockets.contains(path),
            Subject::Host { host, .. } if job.usage.denied_hosts.contains(host) => false,
            _ => rules.decide(subject, Found::HostOnly).verdict == Verdict::Allow,
        };
        if is_allowed {
            let was_used = |path: &Path| {
                job.usage
                    .paths
                    .get(path.as_os_str())
                    .is_some_and(|used| used.written || used.read && subject.kind() == "read")
            };
            if matches!(subject, Subject::Read(path) | Subject::Write(path) if !was_used(path)) {
                let advice = "if a flag such as --hide denied it, pass that again";
                notes.push(format!("{subject} was denied, but these lists allow it; {advice}"));
            }
            continue;
        }
        let agent = job.caller.var("SSH_AUTH_SOCK").map(|socket| real(Path::new(socket)));
        let credential =
            subject.path().is_some_and(|path| is_secret(path, &job.home) || agent.as_deref() == Some(path));
        for (key, entry) in entries(job, draft, &rules, subject) {
            let reason = match (&entry, objection(job, &rules, subject)) {
                _ if credential => "denied, and never added: a place for CREDENTIALS",
                (_, Some(objection)) => objection,
                (None, None) => NO_ENTRY,
                (Some(entry), None) if is_risky(job, draft, key, entry) => {
                    "denied, and never added: `audit` would warn of it"
                }
                (Some(_), None) => DENIED,
            };
            let added = include && reason == DENIED;
            if let (true, Some(key), Some(entry)) = (added, key, &entry) {
                draft.add(key, entry.clone(), format!("denied: {subject}"));
            }
            if entry.is_none()
                || all.iter().all(|other| (other.key, &other.entry, other.reason) != (key, &entry, reason))
            {
                all.push(Advice {
                    subject: subject.to_string(),
                    key,
                    entry,
                    fix: None,
                    credential,
                    added,
                    reason,
                });
            }
        }
    }
    Ok(all)
}

/// The lists to add to, and what to add where a manifest can spell it.
fn entries(
    job: &Job,
    draft: &Draft,
    rules: &Rules,
    subject: &Subject,
) -> Vec<(Option<&'static str>, Option<String>)> {
    let spell = |path: &Path| draft.spell(path).filter(|_| !is_kernels(path) && !path.starts_with("/sys"));
    let is_socket = |path: &Path| path.metadata().is_ok_and(|file| file.file_type().is_socket());
    match subject {
        // Hiding wins over every grant.
        _ if hiders(rules, subject).next().is_some() => vec![(None, None)],
        Subject::Socket(path) => vec![(Some("sockets"), spell(path).filter(|_| is_socket(path)))],
        Subject::Read(path) if is_socket(path) => vec![(Some("sockets"), spell(path))],
        Subject::Read(path) => vec![(Some("fs_read"), spell(path))],
        Subject::Write(path) => {
            // Tools write beside a file and rename, so the folder is named where that is not far more.
            let is_sensible =
                |folder: &&Path| !job.is_roomy(folder) && !rules.view.entries.contains_key(path);
            // A missing grant is made as a folder, which suits only a run that wanted one.
            let can_be_named = |path: &&Path| {
                path.exists() || job.usage.denied_folders.contains(*path) && has_plain_name(path)
            };
            let target = path.parent().filter(is_sensible).or(Some(path.as_path()).filter(can_be_named));
            vec![(Some("fs_write"), target.filter(|_| !is_socket(path)).and_then(spell))]
        }
        Subject::Exec(path) => {
            let is_private = matches!(place(&rules.view, path), Some(Place::Scratch | Place::Kept(_)));
            let is_unseen = !gives(&rules.view, path, false) && (!is_private || path.exists());
            let keys = [("fs_read", is_unseen), ("exec", rules.programs.is_some())];
            keys.into_iter().filter(|(_, needed)| *needed).map(|(key, _)| (Some(key), spell(path))).collect()
        }
        Subject::Host { host, port } => vec![(Some("network"), host_entry(host, *port))],
        _ => vec![(None, None)],
    }
}

fn hiders<'a>(rules: &'a Rules, subject: &'a Subject) -> impl Iterator<Item = &'a Grant<PathBuf>> {
    rules
        .view
        .withheld
        .iter()
        .filter(|hider| subject.path().is_some_and(|path| path.starts_with(&hider.value)))
}

/// A run refuses to make a granted folder whose name looks like a mistake.
fn has_plain_name(path: &Path) -> bool {
    let is_plain = |letter: char| letter.is_alphanumeric() || "._-+@ ".contains(letter);
    path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.chars().all(is_plain))
}

/// Why only a person should end this denial.
fn objection(job: &Job, rules: &Rules, subject: &Subject) -> Option<&'static str> {
    let view = &rules.view;
    match subject {
        Subject::Host { host: Host::Address(address), .. } if is_link_local(*address) => {
            Some("denied, and never added: such addresses hand out a cloud machine's CREDENTIALS")
        }
        Subject::Host { host, .. } if job.usage.denied_hosts.contains(host) => {
            Some("denied, and never added: it leads to a private address")
        }
        _ if hiders(rules, subject).any(|hider| matches!(hider.origin, Origin::BuiltIn(_))) => {
            Some("denied, and no entry can allow it: it is hidden from the box")
        }
        _ if hiders(rules, subject).next().is_some() => {
            Some("denied, as it is hidden from the box: to allow it, remove it from fs_hide")
        }
        Subject::Write(path) => {
            // To name a path in there could lift a guard.
            let is_git = path.iter().any(|name| name == ".git");
            let is_system =
                place(view, path).is_some_and(|place| matches!(place, Place::Guarded | Place::System));
            let is_source = rules.policy.sources.iter().any(|source| source.path == *path);
            (is_git || is_system || is_source || stockade_host::runs_later(path))
                .then_some("denied, and never added: it takes effect outside the box")
        }
        _ => None,
    }
}

/// Whether a box with this entry alone would have a risk, such as Docker's socket or a folder on the PATH.
fn is_risky(job: &Job, draft: &Draft, key: Option<&str>, entry: &str) -> bool {
    let Some(granted) = key.and_then(|key| draft.meaning(key, entry)) else { return true };
    let mut rules = Rules::default();
    rules.view.home.clone_from(&job.home);
    for (grants, place) in [
        (&granted.fs_read, Place::Read),
        (&granted.fs_write, Place::Write),
        (&granted.sockets, Place::Socket),
    ] {
        let entry = |grant: &Grant<PathBuf>| {
            (real(&grant.value), Entry { place: place.clone(), origin: grant.origin.clone() })
        };
        rules.view.entries.extend(grants.iter().map(entry));
    }
    rules.policy.capabilities = granted;
    !rules.risks(job.caller, &[], &stockade_host::HostFiles).is_empty()
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
