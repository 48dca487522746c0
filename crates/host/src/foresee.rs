//! What a policy will mean once every path and program that it names exists.
//!
//! A check in CI must not pass `~/.ssh` just because the runner has none.

use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Entry, Found, Grant, Origin, Place, Rules, Subject};

use crate::command::is_bare;
use crate::disk::{Disk, Kind};
use crate::layout::{Layout, built_in, is_hosts};
use crate::{Error, Survey, later, locate};

/// Shows what a run would skip as missing. It comes after the real grants, which win.
pub(crate) fn show_missing(layout: &mut Layout, grants: impl IntoIterator<Item = Grant<PathBuf>>) {
    for Grant { value, origin } in grants {
        let Ok(found) = layout.disk.resolve(&value) else { continue };
        let is_free = !layout.view.entries.contains_key(&found.path) && layout.hider(&found.path).is_none();
        if found.kind == Kind::Missing && is_free {
            layout.set(&found.path, Place::Read, &origin);
            layout.granted.push(found.path);
        }
    }
}

/// A command that is not there would be shown by its path, if no grant covers it.
pub(crate) fn show_command(layout: &mut Layout, name: &Path) {
    let path = layout.caller.cwd.join(name);
    if !is_bare(name) && layout.disk.resolve(&path).is_ok_and(|found| !layout.shows(&found.path)) {
        show_missing(layout, [Grant { value: path, origin: built_in("the command") }]);
    }
}

/// Adds what no mount holds: the files that git's guard watches, and the programs that were not found.
pub(crate) fn finish(survey: &mut Survey, caller: &Caller, command: Option<PathBuf>) -> Result<(), Error> {
    let rules = &mut survey.rules;
    for repository in &survey.repositories {
        for (path, what) in repository.held(&rules.view, &survey.named)? {
            rules.view.entries.insert(path, Entry { place: Place::Guarded, origin: built_in(what) });
        }
    }
    let listed = rules.policy.capabilities.exec.iter().flatten().cloned();
    let command = command.map(|value| Grant { value, origin: built_in("the command") });
    let missing: Vec<_> = listed.chain(command).filter_map(|grant| unlisted(rules, caller, grant)).collect();
    if let Some(programs) = &mut rules.programs {
        programs.extend(missing);
    }
    Ok(())
}

/// A program that the exec list lacks only because this machine does. A bare name stays bare.
fn unlisted(rules: &Rules, caller: &Caller, grant: Grant<PathBuf>) -> Option<Grant<PathBuf>> {
    let (subject, found) = locate(rules, caller, Subject::Exec(grant.value));
    let path = subject.path()?;
    let is_shown = rules.view.covering(path).is_some_and(|(_, entry)| is_hosts(&entry.place));
    let is_missing = found == Found::Nowhere || is_shown && !path.exists();
    is_missing.then(|| Grant { value: path.to_owned(), origin: grant.origin })
}

impl Survey {
    /// The write grants that name something which is otherwise guarded: a part of a repository, or the manifest.
    pub fn lifted_guards(&self, caller: &Caller) -> Vec<Grant<PathBuf>> {
        let (disk, policy) = (Disk::new(caller), &self.rules.policy);
        let real = |path: &Path| disk.resolve(&caller.cwd.join(path)).ok().map(|found| found.path);
        // A repository that cannot be examined without the grant is caught by its name, below.
        let held =
            self.repositories.iter().filter_map(|repository| repository.held(&self.rules.view, &[]).ok());
        let sources = policy.sources.iter().filter_map(|source| real(&source.path));
        let guarded: Vec<PathBuf> = held.flatten().map(|(path, _)| path).chain(sources).collect();
        let is_gits = |path: &Path| {
            later::classify(&path.join("file")).is_some_and(|(_, reason)| reason == later::REPOSITORY)
        };
        let lifts = |(path, origin): (PathBuf, &Origin)| {
            (self.named.contains(&path) && (guarded.contains(&path) || is_gits(&path)))
                .then(|| Grant { value: path, origin: origin.clone() })
        };
        let grants = policy.capabilities.fs_write.iter();
        grants.filter_map(|grant| Some((real(&grant.value)?, &grant.origin))).filter_map(lifts).collect()
    }
}
