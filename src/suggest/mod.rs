//! The least manifest that fits what traced runs did. `docs/suggest.md` gives the rules.

mod denied;
mod draft;
mod files;
mod lists;
mod places;
mod programs;
mod reach;
mod requests;
mod tables;
mod trace;

use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_host::{Purpose, Survey};
use stockade_policy::{Caller, Chosen, Nested, Observe, Policy, Template, printable, toml_string};

use crate::error::{Error, Result};
use draft::{Change, Draft, LISTS, real};
use trace::{MAX_DENIALS, Usage};

/// Opens the comments at the end of a suggestion. The next suggestion replaces them.
const HEADING: &str = "# Not granted. To allow one, add its entry to that list under [capabilities].\n";
const INDENT: &str = "#   ";
/// A comment shows this many characters of a subject.
const MAX_SHOWN: usize = 300;

pub struct Request<'a> {
    pub traces: &'a [PathBuf],
    pub config: Option<&'a Path>,
    /// Where the manifest will lie, with its folder canonical.
    pub output: Option<&'a Path>,
    pub include_denied: bool,
}

#[derive(Serialize)]
pub struct Suggestion {
    pub manifest: String,
    pub original: Option<String>,
    pub changes: Vec<Change>,
    pub suggestions: Vec<Advice>,
    pub notes: Vec<String>,
}

/// Something that a run wanted, and that is for a person to judge.
#[derive(Serialize)]
pub struct Advice {
    pub subject: String,
    pub key: Option<&'static str>,
    pub entry: Option<String>,
    /// For a request, a model or a tool, whose entries are not under `[capabilities]`.
    pub fix: Option<String>,
    pub credential: bool,
    pub added: bool,
    pub reason: &'static str,
}

impl Advice {
    /// One printable line.
    pub fn line(&self) -> String {
        let subject: String = self.subject.chars().take(MAX_SHOWN).collect();
        if let Some(fix) = &self.fix {
            return format!("{} ({}): {}", printable(&subject), self.reason, printable(fix));
        }
        let entry = self.key.zip(self.entry.as_deref());
        let entry = entry.map(|(key, entry)| format!("{key} = [{}]  # ", toml_string(entry)));
        format!("{}{} ({})", entry.unwrap_or_default(), printable(&subject), self.reason)
    }
}

/// What every step knows of the runs.
struct Job<'a> {
    usage: &'a Usage,
    caller: &'a Caller,
    home: PathBuf,
    /// The host's folders that runs started in.
    starts: Vec<PathBuf>,
    /// Every run had the built-in manifest, so its starting folder was writable.
    built_in: bool,
    /// Every run had all its file calls observed.
    saw_all: bool,
}

impl Job<'_> {
    /// Whether a folder holds much besides the job's own things, as that above a workspace does.
    fn is_roomy(&self, folder: &Path) -> bool {
        places::is_wide(folder, &self.home) || self.starts.iter().any(|start| places::is_above(folder, start))
    }

    /// What a box would hold that runs the traced command.
    fn survey(&self, mut policy: Policy) -> Result<Survey> {
        let mut programs = self.usage.runs.iter().map(|run| run.command.first());
        let shared = programs.next().flatten().filter(|first| programs.all(|other| other == Some(first)));
        policy.agent.command = shared.map(Template::literal).into_iter().collect();
        self.survey_as_is(policy)
    }

    fn survey_as_is(&self, mut policy: Policy) -> Result<Survey> {
        // A server that has stopped since the run, or a device that is gone, must not stand in the way.
        policy.capabilities.sockets.clear();
        let (uid, gid) = stockade_sandbox::box_ids();
        let survey = |policy| stockade_host::survey(policy, self.caller, uid, gid, Purpose::Report);
        let first = survey(policy.clone());
        policy.capabilities.devices.clear();
        Ok(first.or_else(|_| survey(policy))?)
    }
}

pub fn suggest(request: &Request, caller: &Caller) -> Result<Suggestion> {
    let mut usage = Usage::default();
    request.traces.iter().try_for_each(|trace| usage.read(trace))?;
    let mut notes = std::mem::take(&mut usage.notes);
    let (here, starts) = (&caller.cwd, starts(&usage, caller));
    let config = request.config.map(|path| here.join(path));
    // `${PWD}` is to mean what it meant in the run.
    let caller = &Caller { cwd: starts.first().unwrap_or(here).clone(), ..caller.clone() };
    let original = original(config, &usage, caller)?;
    let text = original.as_ref().map(|(_, text)| without_advice(text)).unwrap_or_default();
    let from = real(original.as_ref().and_then(|(path, _)| path.parent()).unwrap_or(here));
    let path = request.output.map_or_else(|| from.join("suggested.toml"), Path::to_owned);
    if request.output.is_none() && from != real(here) {
        notes
            .push(format!("relative paths start at {}; to keep it elsewhere, pass --output", from.display()));
    }
    let mut draft = Draft::new(&text, &from, path, caller)?;

    let job = Job {
        usage: &usage,
        caller,
        home: real(&caller.home),
        starts,
        built_in: usage.runs.iter().all(|run| run.manifest.is_none()),
        saw_all: usage.runs.iter().all(|run| run.observe() == Observe::All),
    };
    if !job.saw_all {
        notes.push(
            "a run did not observe every file call, so it cannot show that a file or device grant is unused, \
             and all are kept; trace with `stockade run --trace FILE`"
                .to_owned(),
        );
    }
    let mut suggestions = narrow(&job, &mut draft, &mut notes)?;
    suggestions.extend(denied::advise(&job, &mut draft, request.include_denied, &mut notes)?);
    suggestions.extend(requests::advise(&job, &mut draft, request.include_denied)?);
    if usage.more_denials {
        notes.push(format!("only the first {MAX_DENIALS} denials are listed; the trace has the rest"));
    }
    notes.extend(kept_notes(&job, &draft)?);

    let mut manifest = draft.text()?;
    let open = suggestions.iter().filter(|advice| !advice.added);
    let comments: String = open.map(|advice| format!("{INDENT}{}\n", advice.line())).collect();
    if !comments.is_empty() {
        manifest = format!("{}\n\n{HEADING}{comments}", manifest.trim_end());
    }
    draft.load(&manifest)?;
    let original = original.map(|(path, _)| path.to_string_lossy().into_owned());
    Ok(Suggestion { manifest, original, changes: draft.changes, suggestions, notes })
}

fn narrow(job: &Job, draft: &mut Draft, notes: &mut Vec<String>) -> Result<Vec<Advice>> {
    if !draft.policy()?.delegates.is_empty() {
        notes.push("all grants are kept, as a delegate may need them, and has a trace of its own".to_owned());
        return Ok(Vec::new());
    }
    reach::narrow(job, draft)?;
    requests::narrow(job, draft)?;
    let suggestions = files::narrow(job, draft)?;
    if draft.policy()?.agent.nested == Nested::Mounts {
        notes.push("there is no exec list, as nested = \"mounts\" cannot enforce one".to_owned());
    } else if job.usage.runs.iter().any(|run| run.observe() == Observe::Off) {
        notes.push("`exec` is unchanged, as a run with observe = \"off\" shows no programs".to_owned());
    } else if let [first, rest @ ..] = &programs::derive(job, draft)?[..] {
        notes.push(format!("no exec entry takes in {}, or {} more that ran", first.display(), rest.len()));
    }
    Ok(suggestions)
}

/// A box whose caller's folder is not granted starts in scratch space, at `/work` or `/work-N`.
fn starts(usage: &Usage, caller: &Caller) -> Vec<PathBuf> {
    let is_hosts = |start: &Path, has_manifest: bool| {
        let name = start.to_string_lossy();
        let is_used = || {
            let mut inside = usage.paths.iter().filter(|(path, _)| Path::new(path).starts_with(start));
            inside.any(|(_, used)| used.read || used.written)
        };
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-') != "/work"
            || !has_manifest && start == caller.cwd
            || is_used()
    };
    let mut starts = Vec::new();
    for run in &usage.runs {
        if !starts.contains(&run.cwd) && is_hosts(&run.cwd, run.manifest.is_some()) {
            starts.push(run.cwd.clone());
        }
    }
    starts
}

/// The manifest to start from, and its text.
fn original(config: Option<PathBuf>, usage: &Usage, caller: &Caller) -> Result<Option<(PathBuf, String)>> {
    const CHOOSE: &str = "name the manifest to start from with --config FILE";
    let mut named = usage.runs.iter().filter_map(|run| run.manifest.as_ref());
    let policy = match (config, named.next()) {
        (Some(path), _) => Policy::load(&path, caller, Chosen::ByUser)?,
        (None, None) => return Ok(None),
        (None, Some(path)) => {
            if let Some(other) = named.find(|other| real(other) != real(path)) {
                let (path, other) = (path.display(), other.display());
                return Err(
                    Error::new(format!("the runs had different manifests: {path} and {other}")).hint(CHOOSE)
                );
            }
            // A trace may come from anywhere, and could name any file.
            Policy::load(path, caller, Chosen::ByFolder).map_err(|error| {
                Error::new(format!("the run's manifest does not load: {error}")).hint(CHOOSE)
            })?
        }
    };
    Ok(policy.sources.into_iter().next().map(|source| {
        let text = String::from_utf8_lossy(&source.bytes);
        (source.path, text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }))
}

fn without_advice(text: &str) -> String {
    match text.split_once(&format!("\n{HEADING}")) {
        Some((before, after)) => {
            let rest = after.split_inclusive('\n').skip_while(|line| line.starts_with(INDENT));
            format!("{}\n{}", before.trim_end(), rest.collect::<String>())
        }
        None => text.to_owned(),
    }
}

/// What stays granted that the reader might take for gone.
fn kept_notes(job: &Job, draft: &Draft) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for key in ["fs_read", "fs_write"] {
        let is_secret = |entry: &String| {
            draft.path_of(entry).is_some_and(|path| places::is_secret(&real(&path), &job.home))
        };
        let flagged = draft.entries(key).into_iter().filter(is_secret);
        notes.extend(
            flagged.map(|entry| format!("{key} keeps {}, a place for CREDENTIALS", toml_string(&entry))),
        );
    }
    let Policy { capabilities: mut granted, http, git, .. } = draft.without(&LISTS).policy()?;
    granted.network.retain(|grant| {
        http.iter().all(|rule| rule.host != grant.value)
            && git.iter().all(|rule| rule.repo.host_rule() != grant.value)
    });
    let paths = [&granted.fs_read, &granted.fs_write, &granted.sockets].into_iter().chain(&granted.exec);
    let mut inherited: Vec<String> = paths.flatten().map(|grant| grant.value.display().to_string()).collect();
    inherited.extend(granted.network.iter().map(|grant| grant.value.to_string()));
    inherited.extend(granted.devices.iter().map(|grant| grant.value.clone()));
    inherited.extend(granted.publish.iter().map(|grant| grant.value.to_string()));
    if !inherited.is_empty() {
        notes.push(format!(
            "these come through `extends`, and cannot be removed here: {}",
            inherited.join(", ")
        ));
    }
    Ok(notes)
}
