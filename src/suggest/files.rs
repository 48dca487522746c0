//! `fs_read` and `fs_write`: from the paths that were used to the few folders that hold them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use stockade_policy::{Place, View, is_credential, is_kernels, toml_string};

use super::draft::{Draft, real};
use super::places::{gives, is_above, is_project, is_secret, is_wide, place};
use super::trace::Use;
use super::{Advice, Job};
use crate::error::Result;

/// This many grants side by side become one of their folder.
const FOLD_AT: usize = 4;
/// The same in a shared folder, such as `/tmp`.
const FOLD_SHARED_AT: usize = 64;
/// One grant can bring another, as a worktree brings its git folder, so what is missing is asked again.
const MAX_ROUNDS: usize = 3;
/// The most paths that are reported as left out.
const MAX_LEFT_OUT: usize = 50;

/// An entry of the original.
struct Grant {
    entry: String,
    path: PathBuf,
    write: bool,
}

/// Paths to grant, and whether each is written.
type Wanted = BTreeMap<PathBuf, bool>;

struct Chooser<'a, 'c> {
    job: &'a Job<'a>,
    draft: &'a Draft<'c>,
    grants: Vec<Grant>,
    wanted: Wanted,
    projects: HashMap<PathBuf, bool>,
}

fn key(write: bool) -> &'static str {
    if write { "fs_write" } else { "fs_read" }
}

/// Changes the draft's file grants. Returns what was used and is left out.
pub fn narrow(job: &Job, draft: &mut Draft) -> Result<Vec<Advice>> {
    let original = draft.clone();
    let grant = |write| {
        let original = &original;
        move |entry: String| Some(Grant { path: real(&original.path_of(&entry)?), entry, write })
    };
    let grants = [false, true].map(|write| original.entries(key(write)).into_iter().filter_map(grant(write)));
    let grants = grants.into_iter().flatten().collect();
    let mut chooser =
        Chooser { job, draft: &original, grants, wanted: Wanted::new(), projects: HashMap::new() };

    let base = if job.saw_all { original.without(&["fs_read", "fs_write"]) } else { original.clone() };
    let survey = job.survey(base.policy()?)?;
    let inherited = &survey.rules.policy.capabilities;
    let holds = |grants: &[stockade_policy::Grant<PathBuf>], path: &Path| {
        grants.iter().any(|grant| path.starts_with(real(&grant.value)))
    };
    // A box starts in the caller's folder only if a grant holds it.
    for start in &job.starts {
        if !holds(&inherited.fs_read, start) && !holds(&inherited.fs_write, start) {
            chooser.wanted.insert(start.clone(), false);
        }
    }
    let mut missing = chooser.needs(&survey.rules.view);
    for round in 0..MAX_ROUNDS {
        let before = chooser.wanted.clone();
        chooser.choose(&missing, round > 0);
        if round > 0 && chooser.wanted == before {
            break;
        }
        *draft = chooser.apply(|path| holds(&inherited.fs_write, path));
        let view = job.survey(draft.policy()?)?.rules.view;
        missing.retain(|(path, used)| !gives(&view, path, used.written));
    }
    // A folder on the way to a grant is there without being made.
    missing.retain(|(path, _)| !chooser.leads_to_wanted(path));
    let advice = |(path, used): &(&Path, Use)| {
        let needs_folder = path.parent().filter(|_| used.written);
        let credential = [*path].into_iter().chain(needs_folder).any(|path| is_secret(path, &job.home));
        let kind = if used.written { "write" } else { "read" };
        Advice {
            subject: format!("{kind}:{}", path.display()),
            key: Some(key(used.written)),
            entry: original.spell(path),
            fix: None,
            credential,
            added: false,
            reason: match credential {
                true => "used, but left out: it needs a place for CREDENTIALS",
                false => "used, but left out: no entry can safely name it",
            },
        }
    };
    Ok(missing.iter().take(MAX_LEFT_OUT).map(advice).collect())
}

impl<'a, 'c> Chooser<'a, 'c> {
    /// The uses of the host's files that `view` does not give, with each path after those that lie in it.
    fn needs(&self, view: &View) -> Vec<(&'a Path, Use)> {
        let is_hosts = |path: &Path, used: &Use| {
            // An exec does not say whose file it was.
            let is_private = || matches!(place(view, path), Some(Place::Scratch | Place::Kept(_)));
            used.read || used.written || used.ran && !used.own && (!is_private() || path.exists())
        };
        let uses = self.job.usage.paths.iter().map(|(path, used)| (Path::new(path), *used));
        let needed = |(path, used): &(&Path, Use)| {
            is_hosts(path, used) && !gives(view, path, used.written) && !is_kernels(path)
        };
        let mut needs: Vec<_> = uses.filter(needed).collect();
        needs.sort_unstable_by(|(a, _), (b, _)| b.as_os_str().cmp(a.as_os_str()));
        needs
    }

    /// Writes come first, since what they grant can also be read.
    fn choose(&mut self, needs: &[(&Path, Use)], carry: bool) {
        for write in [true, false] {
            let mut last: Option<(PathBuf, PathBuf)> = None;
            for (path, used) in needs.iter().filter(|(_, used)| used.written == write) {
                let known = self.ceiling(path, write);
                let is_done = |(unit, top): &(PathBuf, PathBuf)| {
                    path.starts_with(unit) && known.is_none_or(|known| known == top)
                };
                if last.as_ref().is_some_and(is_done) || known.is_none() && !carry {
                    continue;
                }
                let top = known.map_or_else(|| self.proven(path, used), Path::to_owned);
                if let Some(unit) = self.unit(path, used, &top) {
                    *self.wanted.entry(unit.clone()).or_default() |= write;
                    last = Some((unit, top));
                }
            }
        }
        for span in &self.job.usage.spans {
            let is_inside = self.ceiling(span, true).is_some() && !self.is_written(span);
            if is_inside && !is_secret(span, &self.job.home) && self.draft.spell(span).is_some() {
                self.wanted.insert(span.clone(), true);
            }
        }
        self.fold();
    }

    fn is_written(&self, path: &Path) -> bool {
        path.ancestors().any(|step| self.wanted.get(step) == Some(&true))
    }

    /// The folder that is known to have been open for this use of `path`.
    fn ceiling(&self, path: &Path, write: bool) -> Option<&Path> {
        let holding = self.grants.iter().filter(|grant| path.starts_with(&grant.path));
        let nearest = holding.max_by_key(|grant| (grant.path.as_os_str().len(), grant.write));
        let mut start = self.job.starts.iter().filter(|start| path.starts_with(start));
        match nearest {
            Some(grant) if grant.write || !write => Some(&grant.path),
            None if !write || self.job.built_in => start.next().map(PathBuf::as_path),
            _ => None,
        }
    }

    /// For a path that a flag granted: the outermost folder that the events show to have been open.
    fn proven(&self, path: &Path, used: &Use) -> PathBuf {
        let use_of = |path: &Path| self.job.usage.paths.get(path.as_os_str()).copied().unwrap_or_default();
        if !used.written {
            let seen = path.ancestors().filter(|folder| use_of(folder).read);
            return seen.last().unwrap_or(path).to_owned();
        }
        // A file that is new or gone was no mount point, so the grant was of a folder above it.
        let is_new = |path: &Path, used: Use| {
            let started = self.job.usage.runs.iter().filter_map(|run| run.started()).min();
            used.made
                || used.moved
                || path.symlink_metadata().map_or(true, |file| {
                    !file.is_dir() && file.created().ok().zip(started).is_some_and(|(born, run)| born >= run)
                })
        };
        let outermost = path.ancestors().filter(|step| use_of(step).written).last().unwrap_or(path);
        let top = outermost.parent().filter(|_| is_new(outermost, use_of(outermost))).unwrap_or(outermost);
        // To name a file in there would lift its guard.
        top.ancestors().filter(|step| step.ends_with(".git")).last().unwrap_or(top).to_owned()
    }

    /// What to grant for one use, at or below `top`.
    fn unit(&mut self, path: &Path, used: &Use, top: &Path) -> Option<PathBuf> {
        let job = self.job;
        let is_original = self.grants.iter().any(|grant| grant.path == top);
        if is_original && is_credential(top, &job.home) {
            return Some(top.to_owned());
        }
        let is_parent = job.starts.iter().any(|start| is_above(path, start)) || self.leads_to_wanted(path);
        if is_credential(path, &job.home)
            || is_parent && (!used.opened && !used.written || job.is_roomy(path))
        {
            return None;
        }
        let unit = self.project(path).unwrap_or_else(|| {
            let is_folder = path.symlink_metadata().map_or(is_parent, |found| found.is_dir());
            let is_made = |path: &Path| {
                job.usage.paths.get(path.as_os_str()).is_some_and(|used| used.made || used.moved)
            };
            // What one run made, the next may make under another name.
            let mut unit = path;
            while let Some(parent) = unit.parent().filter(|parent| !job.is_roomy(parent))
                && (is_made(unit) || unit == path && !is_folder)
            {
                unit = parent;
            }
            // What comes and goes cannot be a mount point.
            let is_passing =
                unit == path && (used.moved || used.written && !is_folder && self.proven(path, used) != path);
            if is_passing { path.parent().unwrap_or(path) } else { unit }
        });
        let unit = if unit.starts_with(top) { unit } else { top };
        let is_fit = |unit: &&Path| {
            is_original && *unit == top || !is_secret(unit, &job.home) && self.draft.spell(unit).is_some()
        };
        // Only for a name that a manifest cannot spell does the search go further up.
        let mut choices = unit.ancestors().take_while(|step| step.starts_with(top));
        choices.find(is_fit).filter(|found| *found == unit || !job.is_roomy(found)).map(Path::to_owned)
    }

    /// The outermost repository or workspace around `path`. It is granted whole, so that new files work too.
    fn project<'p>(&mut self, path: &'p Path) -> Option<&'p Path> {
        let job = self.job;
        let is_whole = |folder: &&Path| match self.projects.get(*folder) {
            Some(known) => *known,
            None => {
                let is_start = job.starts.iter().any(|start| start == folder);
                let is_whole = match is_start {
                    true => !is_secret(folder, &job.home),
                    false => !is_wide(folder, &job.home) && is_project(folder),
                };
                self.projects.insert(folder.to_path_buf(), is_whole);
                is_whole
            }
        };
        // A write in the starting folder is no reason to write the repository around it.
        let start = job.starts.iter().find(|start| path.starts_with(start));
        let inside =
            path.ancestors().take_while(|folder| start.is_none_or(|start| folder.starts_with(start)));
        inside.filter(is_whole).last()
    }

    fn leads_to_wanted(&self, folder: &Path) -> bool {
        let after = self.wanted.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded)).next();
        after.is_some_and(|(path, _)| path.starts_with(folder))
    }

    fn fold(&mut self) {
        loop {
            let mut children: BTreeMap<(&Path, bool), usize> = BTreeMap::new();
            for (path, &write) in &self.wanted {
                let top = self.ceiling(path, write);
                if let Some(parent) = path.parent().filter(|_| top.is_some_and(|top| top != path)) {
                    *children.entry((parent, write)).or_default() += 1;
                }
            }
            let is_new = |folder: &Path, write| self.wanted.get(folder).is_none_or(|has| write && !has);
            let is_full = |folder: &Path, count| {
                count >= if self.job.is_roomy(folder) { FOLD_SHARED_AT } else { FOLD_AT }
                    && !is_secret(folder, &self.job.home)
                    && self.draft.spell(folder).is_some()
            };
            let full = children
                .into_iter()
                .filter(|&((folder, write), count)| is_new(folder, write) && is_full(folder, count));
            let full: Vec<_> = full.map(|((folder, write), _)| (folder.to_owned(), write)).collect();
            if full.is_empty() {
                return;
            }
            self.wanted.extend(full);
        }
    }

    /// The original, with the wanted paths in place of its own grants.
    fn apply(&self, inherits_write: impl Fn(&Path) -> bool) -> Draft<'c> {
        let mut draft = self.draft.clone();
        let is_original =
            |path: &Path, write| self.grants.iter().any(|grant| grant.path == path && grant.write == write);
        let is_held = |path: &Path, write: bool| {
            path.ancestors().skip(1).any(|above| self.wanted.get(above).is_some_and(|has| *has || !write))
        };
        let is_in_read_only = |path: &Path| {
            self.grants
                .iter()
                .any(|grant| !grant.write && path.starts_with(&grant.path) && is_held(&grant.path, true))
        };
        // A write grant inside another may lift a guard, or open part of a read-only folder.
        let stays = |(path, write): &(&Path, bool)| {
            !is_held(path, *write) || *write && (is_original(path, true) || is_in_read_only(path))
        };
        let wanted = self.wanted.iter().map(|(path, write)| (path.as_path(), *write));
        let wanted: BTreeSet<(&Path, bool)> = wanted.filter(stays).collect();

        for Grant { entry, path, write } in self.grants.iter().filter(|_| self.job.saw_all) {
            // Inside a write grant, `fs_read` takes away.
            let protects =
                !write && !is_original(path, true) && (is_held(path, true) || inherits_write(path));
            let reason = match () {
                _ if protects || wanted.contains(&(path, *write)) => continue,
                _ if wanted.contains(&(path, false)) => "only read",
                _ if wanted.iter().any(|(other, _)| is_above(path, other)) => "narrowed to what was used",
                _ if wanted.iter().any(|(other, _)| path.starts_with(other)) => "inside another grant",
                _ => "never used",
            };
            draft.remove(key(*write), entry.clone(), reason);
        }
        for (path, write) in wanted.into_iter().filter(|(path, write)| !is_original(path, *write)) {
            let holding =
                self.grants.iter().filter(|grant| path.starts_with(&grant.path) && (grant.write || !write));
            let from = holding.max_by_key(|grant| grant.path.as_os_str().len());
            let reason = match from {
                Some(grant) if grant.path == path => "was in fs_write".to_owned(),
                _ if self.job.starts.iter().any(|start| start == path) => "the starting folder".to_owned(),
                Some(grant) => format!("the part of {} that was used", toml_string(&grant.entry)),
                None => "used, and not granted by this manifest".to_owned(),
            };
            if let Some(entry) = from.and_then(|grant| self.below(grant, path)).or_else(|| draft.spell(path))
            {
                draft.add(key(write), entry, reason);
            }
        }
        draft
    }

    /// An entry that starts as the grant's does, where that holds a variable or a link that the job may go by.
    fn below(&self, grant: &Grant, path: &Path) -> Option<String> {
        let rest = path.strip_prefix(&grant.path).ok()?.to_str()?.replace("${", "$${");
        if rest.is_empty() {
            return Some(grant.entry.clone());
        }
        let has_link = self.draft.path_of(&grant.entry)?.ancestors().any(Path::is_symlink);
        let entry = format!("{}/{rest}", grant.entry.trim_end_matches('/'));
        ((has_link || grant.entry.contains("${")) && self.draft.names(&entry, path)).then_some(entry)
    }
}
