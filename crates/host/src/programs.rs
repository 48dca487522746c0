//! Turns the `exec` list into files and folders, with the interpreters and helpers that they need.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use stockade_policy::{Grant, Origin, Place};

use crate::Error;
use crate::command::{EXECUTABLE, candidates, interpreters, is_bare};
use crate::disk::{self, Kind, Resolved};
use crate::error::shown;
use crate::layout::{Layout, built_in};
use crate::toolchains::{Toolchains, versions};

mod helpers;
use helpers::{Need, SHIM_NEEDS, VERSION_SEARCH_NEEDS, needs_of};

/// The most programs whose needs are looked up. Scripts in the workspace can name each other without end.
const MAX_PROGRAMS: usize = 4096;

/// The most of rustup's toolchains that are listed for cargo.
const MAX_TOOLCHAINS: usize = 64;

/// The most that is read of a file that names a version.
const MAX_VERSION_FILE: usize = 256;

pub(crate) struct Context<'a> {
    pub toolchains: &'a Toolchains,
    /// The box's PATH.
    pub search: &'a [PathBuf],
    /// Where the program starts.
    pub cwd: &'a Path,
}

/// A listed program whose own needs are not listed yet.
struct Program {
    /// The name that it is started by, which tells `cargo` from `rustc` when both are links to rustup.
    name: String,
    file: PathBuf,
    /// The program that the user listed, for which this one is needed.
    leader: String,
}

struct List<'a, 'l> {
    layout: &'a mut Layout<'l>,
    context: &'a Context<'a>,
    listed: Vec<Grant<PathBuf>>,
    waiting: VecDeque<Program>,
    queued: HashSet<(String, PathBuf)>,
}

/// `command` is the path that the command is started by, and its file.
pub(crate) fn list(
    layout: &mut Layout,
    context: &Context,
    exec: &[Grant<PathBuf>],
    command: Option<(&Path, &Path)>,
) -> Result<Vec<Grant<PathBuf>>, Error> {
    let mut list =
        List { layout, context, listed: Vec::new(), waiting: VecDeque::new(), queued: HashSet::new() };
    for grant in exec {
        list.add_grant(grant).map_err(|error| error.in_grant("exec", &grant.origin))?;
    }
    if let Some((path, file)) = command {
        list.add_program(path, file, &built_in("the command"), &name_of(path));
    }
    while let Some(program) = list.waiting.pop_front() {
        list.add_needs(&program);
    }
    Ok(list.listed)
}

fn name_of(path: &Path) -> String {
    path.file_name().map(OsStr::to_string_lossy).unwrap_or_default().into_owned()
}

impl List<'_, '_> {
    fn add_grant(&mut self, Grant { value: path, origin }: &Grant<PathBuf>) -> Result<(), Error> {
        let fault = if is_bare(path) {
            // Every box has its own stockade.
            (!self.add_named(path, origin, &name_of(path)) && path != Path::new("stockade"))
                .then_some("is not on the box's PATH")
        } else {
            let found = self.layout.disk.resolve_trusted(path)?;
            if self.add_found(path, &found, origin, &name_of(path)) {
                self.layout.add_trail(&found, origin);
                None
            } else if found.kind == Kind::Missing {
                Some("does not exist")
            } else {
                Some("is not in the box; grant it in fs_read too")
            }
        };
        self.layout.warnings.extend(fault.map(|fault| format!("exec ({origin}): {} {fault}", shown(path))));
        Ok(())
    }

    /// Lists every program that goes by this name or path. Says whether there is one.
    fn add_named(&mut self, name: &Path, origin: &Origin, leader: &str) -> bool {
        let (disk, context) = (self.layout.disk, self.context);
        let mut any = false;
        for (path, found) in candidates(disk, name, context.search, context.cwd) {
            if found.kind == EXECUTABLE && disk.check(&found).is_ok() {
                any |= self.add_found(&path, &found, origin, leader);
            }
        }
        any
    }

    /// Lists a file or folder that the box sees, or that the program can make.
    fn add_found(&mut self, path: &Path, found: &Resolved, origin: &Origin, leader: &str) -> bool {
        let layout = &self.layout;
        let is_shown = layout.shows(&found.path);
        let is_private = matches!(layout.place(&found.path), Some(Place::Scratch | Place::Kept(_)));
        let holds_entries = layout.view.leads_to_entry(&found.path);
        match found.kind {
            Kind::File { .. } if is_shown => self.add_program(path, &found.path, origin, leader),
            Kind::Folder if is_shown || is_private || holds_entries => self.push(&found.path, origin),
            Kind::Missing if is_private || layout.is_writable(&found.path) => self.push(&found.path, origin),
            _ => return false,
        }
        true
    }

    fn add_program(&mut self, path: &Path, file: &Path, origin: &Origin, leader: &str) {
        self.push(file, origin);
        let name = name_of(path);
        if self.queued.len() < MAX_PROGRAMS && self.queued.insert((name.clone(), file.to_owned())) {
            self.waiting.push_back(Program { name, file: file.to_owned(), leader: leader.to_owned() });
        }
    }

    fn push(&mut self, path: &Path, origin: &Origin) {
        if !self.listed.iter().any(|listed| path.starts_with(&listed.value)) {
            self.listed.push(Grant { value: path.to_owned(), origin: origin.clone() });
        }
    }

    fn add_needs(&mut self, Program { name, file, leader }: &Program) {
        let origin = built_in(format!("interpreter of {name}"));
        for interpreter in interpreters(file) {
            self.add_named(&interpreter, &origin, leader);
        }

        let origin = built_in(format!("helper of {leader}"));
        let prefix = file.ancestors().nth(2).unwrap_or(file);
        for need in needs_of(name) {
            self.add_need(need, prefix, &origin, leader);
        }
        // A shim stands for the program of that name in each installed version.
        let managers = &self.context.toolchains.managers;
        let is_shim = |root: &&PathBuf| {
            self.layout.disk.find(&root.join("shims").join(name)).is_some_and(|shim| shim.path == *file)
        };
        if let Some(root) = managers.iter().find(is_shim) {
            let search = if self.has_partial_version(root) { VERSION_SEARCH_NEEDS } else { &[] };
            for need in SHIM_NEEDS.iter().chain(search).filter(|_| !interpreters(file).is_empty()) {
                self.add_need(need, root, &origin, leader);
            }
            for version in versions(root) {
                self.add_path(&version.join("bin").join(name), &origin, leader);
            }
        }
    }

    /// Whether the version that pyenv is told to use is not the full name of one that it has.
    fn has_partial_version(&self, root: &Path) -> bool {
        let files = self.context.cwd.ancestors().map(|folder| folder.join(".python-version"));
        let mut files = files.chain([root.join("version")]).filter(|file| self.layout.shows(file));
        let text = match self.layout.caller.var("PYENV_VERSION") {
            Some(versions) => versions.to_string_lossy().replace(':', " "),
            None => {
                let bytes = files.find_map(|file| disk::head(&file, MAX_VERSION_FILE)).unwrap_or_default();
                String::from_utf8_lossy(&bytes).into_owned()
            }
        };
        let is_known =
            |name: &str| name == "system" || self.layout.disk.has(&root.join("versions").join(name));
        self.layout.disk.has(&root.join("pyenv.d")) && !text.split_whitespace().all(is_known)
    }

    fn add_need(&mut self, need: &Need, prefix: &Path, origin: &Origin, leader: &str) {
        match *need {
            Need::Program(name) => _ = self.add_named(Path::new(name), origin, leader),
            Need::Installed(part) => self.add_path(&prefix.join(part), origin, leader),
            Need::InEach(folder, part) => {
                let folder = prefix.join(folder);
                for (name, _) in disk::names(&folder) {
                    self.add_path(&folder.join(name).join(part), origin, leader);
                }
            }
            Need::Output(folder) => {
                let path = self.context.cwd.join(folder);
                let found = self.layout.disk.resolve_trusted(&path).ok();
                // A link that came with the workspace must not list `/usr/bin`.
                if let Some(found) =
                    found.filter(|found| found.links.is_empty() || self.layout.is_writable(&found.path))
                {
                    self.add_found(&path, &found, origin, leader);
                }
            }
            Need::Temporary(start) => self.push(Path::new(&format!("/tmp/{start}*")), origin),
            Need::Rustup(part) => {
                let Some(home) = &self.context.toolchains.rustup_home else { return };
                let toolchains = home.join("toolchains");
                for (name, _) in disk::names(&toolchains).take(MAX_TOOLCHAINS) {
                    self.add_path(&toolchains.join(name).join(part), origin, leader);
                }
            }
        }
    }

    fn add_path(&mut self, path: &Path, origin: &Origin, leader: &str) {
        if let Some(found) = self.layout.disk.find(path).filter(|found| self.layout.shows(&found.path)) {
            self.add_found(path, &found, origin, leader);
        }
    }
}
