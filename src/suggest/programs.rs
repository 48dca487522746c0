//! `exec`: a short list that takes in each program that ran.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use stockade_host::Survey;
use stockade_policy::{Found, Grant, Origin, Place, Policy, Rules, Subject, Verdict};

use super::Job;
use super::draft::{Draft, real};
use super::places::{is_above, is_wide, place};
use crate::error::Result;

/// The most names that are tried for one file, as hundreds lead to busybox.
const MAX_NAMES: usize = 24;
/// The most entries that are tried, since each costs a survey.
const MAX_CANDIDATES: usize = 512;
/// More programs than this in one folder, none of them on the PATH, are listed as that folder.
const MAX_SIBLINGS: usize = 8;

struct Candidate<'p> {
    entry: String,
    covers: BTreeSet<&'p Path>,
    /// Decides between entries that cover as much: the original's, the command's own word, the least besides.
    merit: (bool, bool, Reverse<usize>, Reverse<usize>),
}

/// Changes the draft's exec list. Returns the programs that no entry takes in.
pub fn derive(job: &Job, draft: &mut Draft) -> Result<Vec<PathBuf>> {
    let mut policy = draft.without(&["exec"]).policy()?;
    // The next run may have another command, so the list does not lean on this one's.
    let survey = job.survey(policy.clone())?;
    policy.agent.command.clear();
    policy.capabilities.exec.get_or_insert_default();
    let listing = |entry: Option<&str>| {
        let mut policy: Policy = policy.clone();
        let added = entry.map(|entry| draft.meaning("exec", entry)?.exec).unwrap_or(Some(Vec::new()))?;
        policy.capabilities.exec.get_or_insert_default().extend(added);
        job.survey_as_is(policy).ok().map(|survey| survey.rules)
    };

    let ran = job.usage.paths.iter().filter(|(_, used)| used.ran).map(|(path, _)| Path::new(path));
    let running = job.usage.running.iter().map(Path::new).filter(|path| path.is_absolute() && path.is_file());
    let mut left: BTreeSet<&Path> = ran.chain(running).collect();
    left.remove(Path::new(stockade_sandbox::ITSELF));
    if let Some(inherited) = listing(None) {
        left.retain(|path| !lists(&inherited, path));
    }

    let originals = draft.entries("exec");
    let is_narrow = |entry: &&String| {
        !entry.contains('/') || draft.path_of(entry).is_some_and(|path| !is_everybodys(&survey, &real(&path)))
    };
    let mut entries: Vec<String> = originals.iter().filter(is_narrow).cloned().collect();
    let mut proposed = proposals(job, draft, &survey, &left);
    proposed.retain(|new| !entries.contains(new));
    entries.extend(proposed);
    entries.truncate(MAX_CANDIDATES);
    let words = job.usage.runs.iter().flat_map(|run| &run.command);
    let words: BTreeSet<&str> = words.flat_map(|word| word.split([' ', ';', '&', '|', '\n'])).collect();
    let candidate = |entry: String| {
        let rules = listing(Some(&entry))?;
        // An entry is not there just for a helper that it brings.
        let is_named = |listed: &&Grant<PathBuf>| !matches!(listed.origin, Origin::BuiltIn(_));
        let mut named = rules.programs.iter().flatten().filter(is_named);
        named.find(|listed| left.iter().any(|path| path.starts_with(&listed.value)))?;
        let covers = left.iter().copied().filter(|path| lists(&rules, path)).collect();
        let size = Reverse(rules.programs.map_or(0, |programs| programs.len()));
        let merit = (originals.contains(&entry), words.contains(&*entry), size, Reverse(entry.len()));
        Some(Candidate { entry, covers, merit })
    };
    let candidates: Vec<Candidate> = entries.into_iter().filter_map(candidate).collect();

    let mut chosen = BTreeSet::new();
    loop {
        let useful = candidates.iter().map(|next| (next.covers.intersection(&left).count(), next));
        // The original's entries come first: a new one may bring helpers that they did not.
        let best =
            useful.filter(|(gain, _)| *gain > 0).max_by_key(|(gain, next)| (next.merit.0, *gain, next.merit));
        let Some((_, best)) = best else { break };
        left.retain(|path| !best.covers.contains(path));
        chosen.insert(best.entry.clone());
    }
    draft.start("exec");
    for entry in originals.into_iter().filter(|entry| !chosen.contains(entry)) {
        draft.remove("exec", entry, "not needed for what ran");
    }
    for entry in chosen {
        draft.add("exec", entry, "it ran");
    }
    Ok(left.into_iter().map(Path::to_owned).collect())
}

fn lists(rules: &Rules, path: &Path) -> bool {
    let is_listed = rules.programs.iter().flatten().any(|listed| path.starts_with(&listed.value));
    is_listed || rules.decide(&Subject::Exec(path.to_owned()), Found::InBox).verdict == Verdict::Allow
}

/// Whether this is a folder of everybody's programs, such as `/usr/bin`.
fn is_everybodys(survey: &Survey, path: &Path) -> bool {
    let view = &survey.rules.view;
    path.is_dir() && (is_wide(path, &view.home) || place(view, path) == Some(&Place::System))
}

/// Entries that may take in the programs: names on the PATH, folders for those that were built, else files.
fn proposals(job: &Job, draft: &Draft, survey: &Survey, programs: &BTreeSet<&Path>) -> BTreeSet<String> {
    let names = names_on_path(survey, programs);
    let (mut entries, mut folders) = (BTreeSet::new(), BTreeSet::new());
    let mut files: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    for &path in programs {
        match (built_in_folder(job, survey, path), names.get(path)) {
            (Some(folder), _) => _ = folders.insert(folder),
            (None, Some(names)) => entries.extend(names.iter().take(MAX_NAMES).cloned()),
            (None, None) => files.entry(path.parent().unwrap_or(path)).or_default().push(path),
        }
    }
    for (folder, files) in files {
        let spelled: Option<Vec<String>> = files.iter().map(|file| draft.spell(file)).collect();
        match spelled.filter(|files| files.len() <= MAX_SIBLINGS || is_everybodys(survey, folder)) {
            Some(files) => entries.extend(files),
            None => _ = folders.insert(folder.to_owned()),
        }
    }
    entries.extend(folders.iter().filter_map(|folder| folder.ancestors().find_map(|step| draft.spell(step))));
    entries
}

/// The folder to list for a program that the run made. A new build is a new file, often with a new name.
fn built_in_folder(job: &Job, survey: &Survey, path: &Path) -> Option<PathBuf> {
    let (root, entry) = survey.rules.view.covering(path)?;
    let use_of = |path: &Path| job.usage.paths.get(path.as_os_str()).copied().unwrap_or_default();
    let first = path.parent()?.ancestors().take_while(|step| is_above(root, step)).last();
    let top = match entry.place {
        Place::Write if use_of(path).written || !path.exists() => first.filter(|first| first.exists()),
        Place::Scratch | Place::Kept(_) => first.filter(|_| root == survey.rules.view.home),
        _ => return None,
    };
    Some(top.unwrap_or(root).to_owned())
}

/// The names that lead to each program, shortest first. Events hold only the file that a name led to.
fn names_on_path<'p>(survey: &Survey, programs: &BTreeSet<&'p Path>) -> BTreeMap<&'p Path, Vec<String>> {
    let search = survey.env.get(std::ffi::OsStr::new("PATH")).cloned().unwrap_or_default();
    let folders = env::split_paths(&search).filter(|folder| folder.is_absolute());
    let folders: BTreeSet<PathBuf> = folders.map(|folder| real(&folder)).collect();
    let mut names: BTreeMap<&Path, Vec<String>> = BTreeMap::new();
    for file in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
        let is_link = file.file_type().is_ok_and(|kind| kind.is_symlink());
        let target = if is_link { real(&file.path()) } else { file.path() };
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-[".contains(c));
        if let Some(program) = programs.get(target.as_path())
            && let Some(name) = file.file_name().into_string().ok().filter(is_plain)
        {
            names.entry(program).or_default().push(name);
        }
    }
    names.values_mut().for_each(|names| names.sort_by_key(|name| (name.len(), name.clone())));
    names
}
