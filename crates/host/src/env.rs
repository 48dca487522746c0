//! What the box takes from the caller's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use stockade_policy::{Agent, Caller, Place};

use crate::disk::Kind;
use crate::layout::{Layout, built_in};

pub(crate) type Env = BTreeMap<OsString, OsString>;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The most folders taken from a list such as PATH.
const MAX_FOLDERS: usize = 256;

/// Terminal, locale and time zone. `LC_*` is spelled out, since people pass other things under that prefix.
const PASSED: &[&str] = &[
    "COLORFGBG",
    "COLORTERM",
    "COLUMNS",
    "LANG",
    "LANGUAGE",
    "LC_ADDRESS",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
    "LINES",
    "NO_COLOR",
    "TERM",
    "TERMINFO",
    "TERMINFO_DIRS",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TZ",
];

pub(crate) fn base(caller: &Caller, home: &Path, user: &str) -> Env {
    let mut env = Env::new();
    pass(&mut env, caller, PASSED.iter().copied());
    env.insert("PATH".into(), callers_path(caller).into());
    env.insert("HOME".into(), home.into());
    env.insert("USER".into(), user.into());
    env
}

pub(crate) fn pass<'n>(env: &mut Env, caller: &Caller, names: impl IntoIterator<Item = &'n str>) {
    for name in names {
        if let Some((name, value)) = caller.env.get_key_value(OsStr::new(name)) {
            env.insert(name.clone(), value.clone());
        }
    }
}

pub(crate) fn callers_path(caller: &Caller) -> &OsStr {
    caller.var("PATH").unwrap_or(OsStr::new(DEFAULT_PATH))
}

/// The folders of a list such as PATH, each once.
pub(crate) fn folders(list: &OsStr) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for folder in std::env::split_paths(list).take(MAX_FOLDERS) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

/// `env` with the manifest's own variables. One that needs a variable of the run is not known yet.
pub(crate) fn with_agents(env: &Env, agent: &Agent) -> Env {
    let mut all = env.clone();
    all.extend(agent.env.iter().filter_map(|(name, value)| Some((name.into(), value.expand(env).ok()?))));
    all
}

/// The box's PATH, with relative folders taken from where the caller stands.
pub(crate) fn search_path(env: &Env, caller: &Caller) -> Vec<PathBuf> {
    let list = env.get(OsStr::new("PATH")).map(|list| folders(list)).unwrap_or_default();
    list.into_iter().map(|folder| caller.cwd.join(folder)).collect()
}

/// Some terminals keep their description outside the system's folders. Only that one file is shown.
pub(crate) fn show_terminal(layout: &mut Layout) {
    let caller = layout.caller;
    let Some(term) = caller.var("TERM").and_then(OsStr::to_str).filter(|term| !term.contains('/')) else {
        return;
    };
    let Some(initial) = term.get(..1).filter(|initial| *initial != ".") else { return };
    let listed =
        ["TERMINFO", "TERMINFO_DIRS"].into_iter().filter_map(|name| caller.var(name)).flat_map(folders);
    for folder in listed.chain([caller.home.join(".terminfo")]) {
        let found =
            layout.disk.find(&folder).and_then(|_| layout.disk.find(&folder.join(initial).join(term)));
        if let Some(file) = found.filter(|found| matches!(found.kind, Kind::File { .. })) {
            layout.show(&file, Place::Read, &built_in("terminal description"));
        }
    }
}
