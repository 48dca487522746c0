//! Keeps a tool's code out of every box's hands: whoever changes what a tool runs gains that tool's grants.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use stockade_host::{Purpose, Survey};
use stockade_policy::{Caller, Entry, Origin, Place, Rules, Template, View, is_script};

use super::order::{Draft, withhold};
use crate::error::{Error, Result};
use crate::run::observe::SCRIPT_HEAD_BYTES;
use crate::run::outside::steps;

/// The endings of files that no program takes its settings from.
#[rustfmt::skip]
const DATA: &[&str] = &[
    "csv", "db", "docx", "duckdb", "jsonl", "log", "md", "ndjson", "parquet", "pdf", "sqlite", "sqlite3", "tsv", "xlsx",
];
/// Each names places from which a runtime loads code.
#[rustfmt::skip]
const LOADER_VARIABLES: &[&str] = &[
    "BASH_ENV", "CLASSPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "NODE_OPTIONS", "NODE_PATH", "PATH", "PERL5LIB",
    "PYTHONHOME", "PYTHONPATH", "RUBYLIB",
];
const NOT_FOUND: &str = "its program was not there when the run began";
const EXPOSED: &str = "it would run code that a box can write";

/// The canonical paths that the agent or a tool is granted for writing.
struct Writable(Vec<PathBuf>);

impl Writable {
    fn covers(&self, real: &Path) -> bool {
        self.0.iter().any(|root| real.starts_with(root))
    }

    fn reaches(&self, path: &Path) -> bool {
        steps(path).iter().any(|step| self.covers(step))
    }

    /// Whether making this read-only would undo a grant.
    fn lies_in(&self, real: &Path) -> bool {
        self.0.iter().any(|root| root.starts_with(real))
    }
}

/// For reports: shields the tools' code in `agent` as a run would. Gives each tool's box, by its table's name.
pub fn foresee(agent: &mut Survey, caller: &Caller) -> Result<BTreeMap<String, Survey>> {
    let policy = &agent.rules.policy;
    let mut drafts: Vec<_> =
        policy.tools.iter().filter_map(|table| Draft::new(policy, table, policy.observe)).collect();
    if !drafts.is_empty() {
        settle(agent, caller, &mut drafts, Purpose::Foresee)?;
    }
    drafts.iter().map(|draft| Ok((draft.table.clone(), survey(draft, caller, Purpose::Foresee)?))).collect()
}

/// Settles what each draft runs and from where. Gives, for each, why it must not start.
pub(super) fn secure(
    agent: &mut Survey,
    caller: &Caller,
    drafts: &mut [Draft],
) -> Result<Vec<Option<&'static str>>> {
    settle(agent, caller, drafts, Purpose::Report)
}

fn survey(draft: &Draft, caller: &Caller, purpose: Purpose) -> Result<Survey> {
    let (uid, gid) = stockade_sandbox::box_ids();
    stockade_host::survey(draft.order()?.policy, &draft.rest.caller(caller), uid, gid, purpose)
        .map_err(|error| Error::new(format!("[tools.{}]: {error}", draft.table)))
}

fn settle(
    agent: &mut Survey,
    caller: &Caller,
    drafts: &mut [Draft],
    purpose: Purpose,
) -> Result<Vec<Option<&'static str>>> {
    let in_view = agent
        .rules
        .view
        .entries
        .iter()
        .filter(|(_, entry)| entry.place == Place::Write)
        .map(|(at, _)| at.as_path());
    let named = agent.rules.policy.capabilities.fs_write.iter().map(|grant| grant.value.as_path());
    let tools = drafts.iter().flat_map(Draft::writes);
    let writable = Writable(in_view.chain(named).chain(tools).filter_map(|path| steps(path).pop()).collect());
    let folders =
        std::env::split_paths(agent.env.get(OsStr::new("PATH")).map_or(OsStr::new(""), |path| path));
    let search_path =
        std::env::join_paths(folders.filter(|folder| folder.is_absolute() && !writable.reaches(folder)))?;

    let (mut shielded, mut faults) = (Vec::new(), Vec::new());
    for draft in drafts.iter_mut() {
        draft.rest.search_path = Some(search_path.clone());
        anchor(draft, caller);
        // Runtimes load code from the folder that they start in.
        if writable.reaches(Path::new(&draft.rest.cwd)) {
            draft.rest.cwd = "/".into();
        }
        let table = format!("[tools.{}]", draft.table);
        let survey = survey(draft, caller, purpose)?;
        let mut found = Found {
            writable: &writable,
            view: &survey.rules.view,
            paths: Vec::new(),
            warnings: Vec::new(),
            fault: None,
            has_company: false,
        };
        found.all(&survey);
        if found.has_company {
            draft.env.entry("PYTHONSAFEPATH".into()).or_insert("1".into());
        }
        agent.warnings.extend(found.warnings.iter().map(|warning| format!("{table}: {warning}")));
        shielded.extend(found.paths.into_iter().map(|path| (path.into(), draft.table.clone())));
        faults.push(found.fault);
        if purpose != Purpose::Foresee {
            keep_hidden(draft, &survey.rules, &agent.rules.view);
        }
    }
    shield(&mut agent.rules, &shielded);
    drafts.iter_mut().for_each(|draft| draft.rest.shielded.clone_from(&shielded));
    Ok(faults)
}

/// What the agent may not see and the tool does not see now stays hidden from it. Or else the agent could put a link
/// in place of a granted folder, before the tool's first use.
fn keep_hidden(draft: &mut Draft, tool: &Rules, agent: &View) {
    let is_shown =
        |entry: &Entry| matches!(entry.place, Place::System | Place::Read | Place::Write | Place::Guarded);
    let shown = tool.view.entries.iter().filter(|(_, entry)| is_shown(entry)).map(|(path, _)| path.clone());
    // One that is missing now may be there by then.
    let granted = tool.policy.capabilities.fs_read.iter().filter_map(|grant| steps(&grant.value).pop());
    let seen: Vec<_> = shown.chain(granted).collect();
    for hidden in agent.withheld.iter().map(|hidden| &hidden.value) {
        if !seen.iter().any(|path| path.starts_with(hidden) || hidden.starts_with(path)) {
            withhold(&mut draft.rest, hidden);
        }
    }
}

/// Gives whole paths to the words that name the manifest's files, and the caller's folder to `${PWD}`.
fn anchor(draft: &mut Draft, caller: &Caller) {
    let spelled = |path: &Path| Template::literal(path).written();
    let folder = PathBuf::from(&draft.rest.cwd);
    for word in draft.command.iter_mut().chain(draft.env.values_mut()) {
        let parts: Vec<_> =
            word.split("$${").map(|part| part.replace("${PWD}", &spelled(&caller.cwd))).collect();
        *word = parts.join("$${");
    }
    for word in draft.command.iter_mut().skip(1).chain(draft.env.values_mut()) {
        let path = Path::new(&word);
        let is_marked = path.starts_with(".") || path.starts_with("..");
        let is_found =
            path.is_relative() && (word.contains('/') || is_script(path)) && folder.join(path).exists();
        if let Some(rest) = word.strip_prefix("~/") {
            *word = format!("{}/{rest}", spelled(&caller.home));
        } else if is_marked || is_found {
            *word = format!("{}/{}", spelled(&folder), word.strip_prefix("./").unwrap_or(word));
        }
    }
}

/// What one tool runs, as far as its command tells.
struct Found<'a> {
    writable: &'a Writable,
    /// The tool's.
    view: &'a View,
    paths: Vec<PathBuf>,
    warnings: Vec<String>,
    fault: Option<&'static str>,
    /// A script lies in a folder that has to stay writable.
    has_company: bool,
}

impl Found<'_> {
    fn all(&mut self, survey: &Survey) {
        match &survey.program {
            Ok(program) => self.program(program),
            Err(error) => {
                let note = "hint: folders that a box can write are left off a tool's PATH";
                self.warnings.push(format!("its tools are left out: {error}\n  {note}"));
                self.fault = Some(NOT_FOUND);
            }
        }
        let agent = &survey.rules.policy.agent;
        let mut env = survey.env.clone();
        env.extend(
            agent.env.iter().filter_map(|(name, value)| Some((name.into(), value.expand(&survey.env).ok()?))),
        );
        for word in agent.command.iter().skip(1).filter_map(|word| word.expand(&env).ok()) {
            paths_in(&word).iter().for_each(|path| self.argument(path));
        }
        for value in LOADER_VARIABLES.iter().filter_map(|name| env.get(OsStr::new(name))) {
            for path in paths_in(value).iter().filter(|path| self.writable.reaches(path)) {
                match path.canonicalize() {
                    Ok(real) if !self.writable.lies_in(&real) => self.code(path, false),
                    _ => self.expose(path),
                }
            }
        }
    }

    fn program(&mut self, path: &Path) {
        let mut head = Vec::new();
        let _ = File::open(path).and_then(|file| file.take(SCRIPT_HEAD_BYTES).read_to_end(&mut head));
        let interpreter = stockade_host::interpreter(&head).map(|(interpreter, _)| interpreter);
        self.code(path, interpreter.is_some());
        interpreter.iter().for_each(|interpreter| self.code(interpreter, false));
    }

    /// A file may steer the program, as its settings do, unless it is plainly data or the tool itself writes it.
    fn argument(&mut self, path: &Path) {
        let Some(real) = steps(path).pop() else { return };
        if is_script(path) && !real.exists() && self.writable.reaches(path) {
            self.expose(path);
        } else if real.is_file() && (is_script(path) || self.place(&real) != Some(&Place::Write)) {
            if !real.extension().is_some_and(|ending| DATA.iter().any(|data| ending == *data)) {
                self.code(path, is_script(path));
            }
            if !self.shows(&real) {
                let path = path.display();
                self.warnings
                    .push(format!("its box cannot see {path}\n  hint: add it to fs_read, in `capabilities`"));
            }
        }
    }

    fn expose(&mut self, path: &Path) {
        self.fault = Some(EXPOSED);
        self.warnings.push(format!(
            "its tools are left out: it loads code from {}, which a box can make or fill\n  hint: check the \
             path, or keep the server in a folder of its own",
            path.display()
        ));
    }

    fn code(&mut self, path: &Path, is_script: bool) {
        let writable = self.writable;
        let steps = steps(path);
        let is_free = |folder: &&Path| writable.covers(folder) && !writable.lies_in(folder);
        let is_install =
            |folder: &&Path| folder.ends_with("node_modules") || folder.join("pyvenv.cfg").is_file();
        let installs =
            steps.iter().filter_map(|step| step.ancestors().filter(is_free).filter(is_install).last());
        let installs: Vec<_> = installs.map(Path::to_owned).collect();
        let beside = steps
            .last()
            .filter(|real| is_script && !installs.iter().any(|install| real.starts_with(install)));
        self.paths.extend(installs);
        self.paths.push(path.to_owned());
        // A script loads what lies beside it, if its box can see that.
        let Some(folder) = beside.and_then(|real| real.parent()) else { return };
        let modules = folder.ancestors().map(|above| above.join("node_modules"));
        let modules: Vec<_> = modules.filter(|modules| modules.is_dir() && self.shows(modules)).collect();
        self.paths.extend(modules);
        if self.shows(folder) && is_free(&folder) {
            self.paths.push(folder.to_owned());
        } else if self.shows(folder) && writable.covers(folder) {
            self.has_company = true;
            self.warnings.push(format!(
                "a box can write beside {}, so Python imports nothing from there, and what other runtimes load \
                 from there is not protected\n  hint: keep the server in a folder of its own",
                path.display()
            ));
        }
    }

    fn place(&self, real: &Path) -> Option<&Place> {
        self.view.covering(real).map(|(_, entry)| &entry.place)
    }

    fn shows(&self, real: &Path) -> bool {
        matches!(self.place(real), Some(Place::System | Place::Read | Place::Write | Place::Guarded))
    }
}

/// The absolute paths in a word: all of it, or parts, as in `--config=/x` or a line for a shell.
fn paths_in(word: &OsStr) -> Vec<PathBuf> {
    let text = word.to_string_lossy();
    let whole = Some(&*text).filter(|text| Path::new(text).exists());
    let parts =
        text.split(|c: char| c.is_whitespace() || ":;=,&|()'\"".contains(c)).filter(|_| whole.is_none());
    let value = text
        .split_once('=')
        .map(|(_, value)| value)
        .filter(|value| value.contains(' ') && Path::new(value).exists());
    whole
        .into_iter()
        .chain(parts)
        .chain(value)
        .filter(|part| part.starts_with('/'))
        .map(PathBuf::from)
        .collect()
}

/// Makes each path read-only where the box could write it, and holds the way there in place. A grant of
/// exactly that path stays.
pub fn shield(Rules { view, policy, .. }: &mut Rules, paths: &[(OsString, String)]) {
    let named: Vec<_> =
        policy.capabilities.fs_write.iter().filter_map(|grant| steps(&grant.value).pop()).collect();
    let mut all: Vec<_> = paths.iter().map(|(path, table)| (steps(Path::new(path)), table)).collect();
    // Outer folders first, so that what lies in them needs no mount of its own.
    all.sort_by_key(|(steps, _)| steps.last().map(|real| real.iter().count()));
    for (steps, table) in all {
        for step in &steps {
            let Some((root, _)) =
                view.covering(step).filter(|(root, entry)| entry.place == Place::Write && root != step)
            else {
                continue;
            };
            let root = root.to_owned();
            if step.symlink_metadata().is_err() || named.contains(step) {
                continue;
            } else if steps.last() == Some(step) {
                let origin = Origin::BuiltIn(format!("the code of [tools.{table}]").into());
                view.entries.insert(step.clone(), Entry { place: Place::Guarded, origin });
            }
            view.pins.extend(step.ancestors().take_while(|above| *above != root).map(Path::to_owned));
        }
    }
    let entries = &view.entries;
    let is_writable = |pin: &Path| {
        pin.ancestors().find_map(|above| entries.get(above)).is_some_and(|entry| entry.place == Place::Write)
    };
    view.pins.retain(|pin| !entries.contains_key(pin) && is_writable(pin));
}
