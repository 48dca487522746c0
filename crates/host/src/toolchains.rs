//! Shows the toolchains that the caller's PATH points at, read-only and without their credentials.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Origin, Place};

use crate::command::EXECUTABLE;
use crate::disk::{self, Kind, Resolved};
use crate::env::{self, Env};
use crate::layout::{Layout, built_in};

mod known;
use known::{CREDENTIALS, INSTALLS, Install, PATH_VARIABLES, PLAIN, Parts, SHARED, SHARED_IN_HOME};

/// The most links in PATH folders that one survey follows.
const MAX_LINKS: usize = 512;

/// The most installed versions of one manager that are searched for credential files.
const MAX_VERSIONS: usize = 256;

/// The most that is read of a toolchain's settings file.
const MAX_SETTINGS: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Toolchains {
    /// Variables that select the same versions in the box.
    pub env: Env,
    pub rustup_home: Option<PathBuf>,
    /// The roots of pyenv and its kind, whose `shims` stand for the programs of each installed version.
    pub managers: Vec<PathBuf>,
    roots: BTreeMap<PathBuf, &'static Install>,
    links_followed: usize,
}

impl Toolchains {
    pub fn show(layout: &mut Layout) -> Toolchains {
        let mut toolchains = Toolchains::default();
        let folders = env::folders(env::callers_path(layout.caller));
        for folder in &folders {
            toolchains.show_path_folder(layout, folder);
        }
        toolchains.show_rustup(layout, &folders);
        show_uv_pythons(layout);
        for npmrc in ["/usr/etc/npmrc", "/usr/local/etc/npmrc"] {
            blank(layout, Path::new(npmrc));
        }
        toolchains.pass_paths(layout);
        toolchains
    }

    fn show_path_folder(&mut self, layout: &mut Layout, folder: &Path) {
        let Some(found) = layout.disk.find(folder).filter(|found| found.kind == Kind::Folder) else { return };
        let path = &found.path;
        if is_workspace(layout, &found) || is_shared(layout, path) {
            return;
        }
        let origin = built_in("toolchain: on PATH");
        layout.add_trail(&found, &origin);
        let is_local = path == Path::new("/usr/local/bin");
        if is_packaged(path) && !is_local {
            return;
        }
        let install = self.show_install_of(layout, path);
        layout.show(&found, Place::Read, &origin);
        if install.is_none_or(|install| install.links_lead_out) {
            self.follow_links(layout, path);
        }
    }

    /// Folders such as `~/.local/bin` mostly hold links to programs that are installed elsewhere.
    fn follow_links(&mut self, layout: &mut Layout, folder: &Path) {
        for (name, _) in disk::names(folder).filter(|(_, kind)| kind.is_symlink()) {
            let link = folder.join(name);
            // A link to a neighbour needs nothing that the neighbour does not.
            if self.links_followed >= MAX_LINKS
                || !std::fs::read_link(&link)
                    .is_ok_and(|target| target.as_os_str().as_bytes().contains(&b'/'))
            {
                continue;
            }
            self.links_followed += 1;
            if let Some(program) = layout.disk.find(&link).filter(|found| found.kind == EXECUTABLE)
                && !is_workspace(layout, &program)
            {
                self.show_program(layout, &program, &built_in("toolchain: linked from PATH"));
            }
        }
    }

    /// Shows an executable file with what was installed along with it.
    pub fn show_program(&mut self, layout: &mut Layout, program: &Resolved, origin: &Origin) {
        let path = &program.path;
        if !layout.shows(path)
            && layout.hider(path).is_none()
            && let Some(folder) = path.parent()
        {
            // Node looks for a package's dependencies up to the outermost of these.
            if let Some(packages) = path.ancestors().filter(|step| step.ends_with("node_modules")).last() {
                show(layout, packages, origin);
            } else if self.show_install_of(layout, folder).is_none() && folder.starts_with("/opt") {
                show(layout, folder, origin);
            }
        }
        layout.show(program, Place::Read, origin);
    }

    /// Shows the installation that a folder of programs belongs to, if its name says that there is one.
    fn show_install_of(&mut self, layout: &mut Layout, programs: &Path) -> Option<&'static Install> {
        let root = programs.parent()?;
        if !["bin", "sbin", "shims", "condabin"].iter().any(|name| programs.ends_with(name)) {
            return None;
        }
        if is_packaged(programs) {
            return Some(&PLAIN);
        }
        let install = match self.roots.get(root) {
            Some(install) => install,
            None => self.show_root(layout, root),
        };
        show(layout, programs, &install.origin());
        Some(install)
    }

    fn show_root(&mut self, layout: &mut Layout, root: &Path) -> &'static Install {
        let is_shared = is_shared(layout, root);
        let names: Vec<OsString> = match is_shared && !root.ends_with(".local") {
            true => Vec::new(),
            false => disk::names(root).map(|(name, _)| name).collect(),
        };
        let has = |part: &str| {
            let (first, is_deeper) = part.split_once('/').map_or((part, false), |(first, _)| (first, true));
            names.iter().any(|name| name == first) && (!is_deeper || layout.disk.has(&root.join(part)))
        };
        // A box that could write there must not turn a project into a toolchain, to have all of it shown.
        let marks = |part: &&str| has(part) && !layout.disk.made_in_a_box(&root.join(part));
        let is_at_root = |install: &&Install| match install.parts {
            Parts::All => install.markers.iter().all(|part| has(part)) && install.markers.iter().all(marks),
            Parts::Only(_) => install.markers.iter().all(|part| has(part)),
        };
        let install = INSTALLS.iter().filter(|_| !is_shared).find(is_at_root).unwrap_or(&PLAIN);
        let parts: Vec<PathBuf> = match install.parts {
            Parts::All => vec![root.to_owned()],
            Parts::Only(parts) => parts.iter().filter(|part| has(part)).map(|part| root.join(part)).collect(),
        };
        let credentials: Vec<&&str> = CREDENTIALS.iter().filter(|part| has(part)).collect();

        self.roots.insert(root.to_owned(), install);
        let origin = install.origin();
        for part in parts {
            show(layout, &part, &origin);
        }
        for part in credentials {
            blank(layout, &root.join(part));
        }
        self.complete(layout, root, install, &origin);
        install
    }

    /// What an installation needs from outside its root.
    fn complete(&mut self, layout: &mut Layout, root: &Path, install: &Install, origin: &Origin) {
        env::pass(&mut self.env, layout.caller, install.variables.iter().copied());
        if install.markers.contains(&"shims") {
            self.managers.push(root.to_owned());
            // This hook writes new shims after each `pip install`, and fails the install if it cannot.
            blank(layout, &root.join("pyenv.d/exec/pip-rehash.bash"));
            for version in versions(root) {
                for part in ["pip.conf", "etc/npmrc", ".condarc"] {
                    blank(layout, &version.join(part));
                }
            }
        }
        if install.markers.contains(&"installs") {
            show(layout, &layout.caller.home.join(".tool-versions"), origin);
            show_mise_tools(layout, origin);
        }
        if install.markers.contains(&"pyvenv.cfg")
            && let Some(python) = base_python(layout, root)
        {
            self.show_program(layout, &python, origin);
        }
    }

    /// rustup's proxies need `RUSTUP_HOME`. `CARGO_HOME`, with its tokens and caches, stays outside.
    fn show_rustup(&mut self, layout: &mut Layout, folders: &[PathBuf]) {
        let (caller, disk) = (layout.caller, layout.disk);
        let has_rustup = |folder: &&PathBuf| {
            let found = disk.has(&folder.join("rustup")).then(|| disk.find(&folder.join("rustup"))).flatten();
            found.is_some_and(|rustup| layout.shows(&rustup.path) && !is_workspace(layout, &rustup))
        };
        let Some(bin) = folders.iter().filter(|folder| folder.is_absolute()).find(has_rustup) else { return };
        let beside = bin.ancestors().nth(2).unwrap_or(bin);
        let homes = match caller.var("RUSTUP_HOME") {
            Some(home) => vec![PathBuf::from(home)],
            None => vec![caller.home.join(".rustup"), beside.join(".rustup"), beside.join("rustup")],
        };
        let is_home =
            |home: &Resolved| disk.has(&home.path.join("toolchains")) && !is_shared(layout, &home.path);
        if let Some(home) = homes.iter().filter_map(|home| disk.find(home)).find(is_home) {
            layout.show(&home, Place::Read, &built_in("toolchain: rustup"));
            if layout.shows(&home.path) {
                env::pass(&mut self.env, caller, ["RUSTUP_TOOLCHAIN"]);
                self.env.insert("RUSTUP_HOME".into(), home.path.clone().into());
                self.rustup_home = Some(home.path);
            }
        }
    }

    /// A variable that names a toolchain is passed on if the box sees that toolchain.
    fn pass_paths(&mut self, layout: &mut Layout) {
        for (name, companions) in PATH_VARIABLES {
            let found = layout.caller.var(name).and_then(|path| layout.disk.find(Path::new(path)));
            let is_shown = |found: &Resolved| {
                layout.shows(&found.path)
                    || (self.roots.contains_key(&found.path) && layout.view.leads_to_entry(&found.path))
            };
            if let Some(found) = found.filter(is_shown) {
                layout.add_trail(&found, &built_in(format!("toolchain: {name}")));
                env::pass(&mut self.env, layout.caller, [name].into_iter().chain(*companions).copied());
            }
        }
    }
}

/// The installed versions below a manager's root.
pub(crate) fn versions(root: &Path) -> Vec<PathBuf> {
    let inside = |folder: PathBuf| {
        disk::names(&folder).filter(|(_, kind)| !kind.is_file()).map(move |(name, _)| folder.join(name))
    };
    let by_tool = inside(root.join("installs")).flat_map(inside);
    inside(root.join("versions")).chain(by_tool).take(MAX_VERSIONS).collect()
}

/// The interpreter that a virtual environment was made from.
fn base_python(layout: &Layout, venv: &Path) -> Option<Resolved> {
    let python = layout.disk.find(&venv.join("bin/python"))?;
    if !python.path.starts_with(venv) {
        return Some(python).filter(|python| python.kind == EXECUTABLE);
    }
    // It was made with copies instead of links.
    let settings = venv.join("pyvenv.cfg");
    let text = disk::head(&settings, MAX_SETTINGS).filter(|_| !layout.disk.made_in_a_box(&settings))?;
    let home = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"home = "))?;
    let python = layout.disk.find(&Path::new(OsStr::from_bytes(home.trim_ascii())).join("python3"));
    python.filter(|python| python.kind == EXECUTABLE)
}

/// uv's interpreters are on no PATH; the virtual environments that it makes link to them.
fn show_uv_pythons(layout: &mut Layout) {
    let caller = layout.caller;
    let data = caller.var("XDG_DATA_HOME").map_or_else(|| caller.home.join(".local/share"), PathBuf::from);
    let pythons = caller.var("UV_PYTHON_INSTALL_DIR").map_or_else(|| data.join("uv/python"), PathBuf::from);
    if layout.disk.has(&pythons) {
        show(layout, &pythons, &built_in("toolchain: uv"));
    }
}

pub(crate) fn mise_settings(caller: &stockade_policy::Caller) -> PathBuf {
    let config = caller.var("XDG_CONFIG_HOME").map_or_else(|| caller.home.join(".config"), PathBuf::from);
    config.join("mise/config.toml")
}

/// mise's shims read the default versions from a file that may also hold secrets, under `[env]`.
fn show_mise_tools(layout: &mut Layout, origin: &Origin) {
    let found = layout.disk.find(&mise_settings(layout.caller));
    let found = found.filter(|found| layout.hider(&found.path).is_none());
    let Some(text) = found.and_then(|found| disk::head(&found.path, MAX_SETTINGS)) else { return };
    let lines =
        text.split_inclusive(|&byte| byte == b'\n').skip_while(|line| line.trim_ascii() != b"[tools]");
    let table = lines.skip(1).take_while(|line| !line.trim_ascii().starts_with(b"["));
    let tools = b"[tools]\n".iter().chain(table.flatten()).copied().collect();
    layout.make(layout.view.home.join(".config/mise/config.toml"), Place::File(tools), origin);
}

fn show(layout: &mut Layout, path: &Path, origin: &Origin) {
    if let Some(found) = layout.disk.find(path).filter(|found| !is_shared(layout, &found.path)) {
        layout.show(&found, Place::Read, origin);
    }
}

/// Puts an empty file over one of a toolchain's, such as its credentials. Tools give up at an unreadable one.
fn blank(layout: &mut Layout, path: &Path) {
    if layout.disk.has(path)
        && let Ok(Resolved { path, kind: Kind::File { .. }, .. }) = layout.disk.resolve(path)
        && layout.shows(&path)
        && !layout.is_granted(&path)
    {
        layout.set(path, Place::File(Vec::new()), &built_in("toolchain: shown empty"));
    }
}

/// Nothing that the program can write may bring more into the box.
fn is_workspace(layout: &Layout, found: &Resolved) -> bool {
    found.trail().chain([&found.path]).any(|step| layout.is_writable(step))
}

/// The system's own programs need nothing from outside the system's folders.
fn is_packaged(programs: &Path) -> bool {
    let is_usr =
        programs.parent().is_some_and(|root| ["/", "/usr", "/usr/local"].map(Path::new).contains(&root));
    let is_bin = programs.ends_with("bin") || programs.ends_with("sbin");
    (is_usr && is_bin) || programs.starts_with("/nix/store") || programs.starts_with("/gnu/store")
}

/// Whether a folder holds much besides a toolchain, and so is never shown for one.
fn is_shared(layout: &Layout, folder: &Path) -> bool {
    let home = &layout.view.home;
    // The caller's HOME need not be the home that a toolchain lies in.
    let is_a_home = folder == Path::new("/root") || folder.parent() == Some(Path::new("/home"));
    home.starts_with(folder)
        || is_a_home
        || SHARED.iter().any(|shared| folder == Path::new(shared))
        || SHARED_IN_HOME.iter().any(|shared| folder.ends_with(shared))
}
