//! A test's own folders and environment.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::{Cmd, STOCKADE, require_isolation};

/// Where toolchain managers keep things: the variable, and its default below the real home.
const TOOLCHAINS: [(&str, &str); 4] =
    [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv"), ("NVM_DIR", ".nvm")];

/// Empty folders side by side, removed at the end of the test. Paths are canonical, and are
/// strings so that they go into `format!`. Methods take them absolute or relative to the workspace.
pub struct World {
    pub root: String,
    /// `$HOME`.
    pub home: String,
    /// Where commands start.
    pub workspace: String,
    /// A folder that nothing grants.
    pub outside: String,
    /// `$XDG_STATE_HOME`.
    pub state: String,
    /// `$XDG_CONFIG_HOME`.
    pub config: String,
    _folder: TempDir,
}

impl World {
    /// A world outside `/tmp`, which is scratch space in a box and so no fair place for "outside".
    pub fn new() -> World {
        World::under("/var/tmp")
    }

    pub fn under(parent: &str) -> World {
        require_isolation();
        let folder = tempfile::Builder::new().prefix("stockade-test-").tempdir_in(parent).unwrap();
        let root = folder.path().canonicalize().unwrap().to_str().unwrap().to_owned();
        let [home, workspace, outside, state, config] =
            ["home", "work", "outside", "state", "config"].map(|name| format!("{root}/{name}"));
        for path in [&home, &workspace, &outside, &state, &config] {
            fs::create_dir(path).unwrap();
        }
        // Private, as a real home is: a root caller's box must not depend on being let in.
        fs::set_permissions(&root, fs::Permissions::from_mode(0o700)).unwrap();
        World { root, home, workspace, outside, state, config, _folder: folder }
    }

    // Files

    pub fn path(&self, path: &str) -> String {
        let (base, rest) =
            path.strip_prefix("../").map_or((&self.workspace, path), |rest| (&self.root, rest));
        Path::new(base).join(rest).to_str().unwrap().to_owned()
    }

    /// Makes a folder and its parents, and returns its absolute path.
    pub fn mkdir(&self, path: &str) -> String {
        fs::create_dir_all(self.path(path)).unwrap();
        self.path(path)
    }

    /// Writes a file, making its folders, and returns its absolute path.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(path);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// As `write`, for a file that can be run.
    pub fn executable(&self, path: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(path);
        // Written by a child: if we held it open while another test forks, exec would give ETXTBSY.
        self.host(&["install", "-D", "-m", "755", "/dev/stdin", &path]).stdin(contents).ok();
        path
    }

    /// Compiles C source to a program at `path`, and returns its absolute path.
    pub fn compile(&self, path: &str, source: &str) -> String {
        let path = self.path(path);
        self.host(&["cc", "-D_GNU_SOURCE", "-Wall", "-x", "c", "-", "-o", &path]).stdin(source).ok();
        path
    }

    /// Makes `link` point at `target`, and returns the link's absolute path.
    pub fn symlink(&self, target: &str, link: &str) -> String {
        std::os::unix::fs::symlink(target, self.path(link)).unwrap();
        self.path(link)
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match fs::read_to_string(self.path(path)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }

    /// Whether anything, even a dangling link, is at `path`.
    pub fn exists(&self, path: &str) -> bool {
        fs::symlink_metadata(self.path(path)).is_ok()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(path)).unwrap();
        let mut names: Vec<_> = entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Sets the manifest that `run` and `sh` pass as `--config`, and returns its path. It lies in
    /// `root`, so it names the workspace as `"work"` or `"${PWD}"`.
    pub fn manifest(&self, text: impl AsRef<[u8]>) -> String {
        self.write(&self.manifest_path(), text)
    }

    fn manifest_path(&self) -> String {
        format!("{}/box.toml", self.root)
    }

    // Commands

    /// `stockade ARGS`.
    pub fn stockade(&self, args: &[&str]) -> Cmd {
        match (std::env::var("STOCKADE_TEST_CONTAINER"), args) {
            // scripts/test-landlock runs the same tests on that backend, where namespaces are forbidden.
            (Ok(host), [verb @ ("run" | "could" | "audit"), rest @ ..]) => self.host(
                &[&[&host, "container", STOCKADE, verb, "--backend", "landlock", "--unguarded"], rest]
                    .concat(),
            ),
            _ => self.host(&[&[STOCKADE], args].concat()),
        }
    }

    /// `stockade run FLAGS -- COMMAND`, under this world's manifest or else the built-in one.
    /// An empty `command` leaves it to the manifest.
    pub fn run(&self, flags: &[&str], command: &[&str]) -> Cmd {
        let manifest = self.manifest_path();
        let config: &[&str] = if self.exists(&manifest) { &["--config", &manifest] } else { &[] };
        let dashes: &[&str] = if command.is_empty() { &[] } else { &["--"] };
        self.stockade(&[&["run"], config, flags, dashes, command].concat())
    }

    /// A shell script in the box.
    pub fn sh(&self, flags: &[&str], script: &str) -> Cmd {
        self.run(flags, &["sh", "-c", script])
    }

    /// A command outside any box. Its environment holds only this world's folders, a locale, the
    /// caller's `PATH`, and where the caller's toolchains are.
    pub fn host(&self, command: &[&str]) -> Cmd {
        let mut cmd = Cmd::new(command)
            .cwd(&self.workspace)
            .env("HOME", &self.home)
            .env("XDG_STATE_HOME", &self.state)
            .env("XDG_CONFIG_HOME", &self.config)
            .env("LANG", "C.UTF-8")
            .env("PATH", &std::env::var("PATH").unwrap());
        let real_home = std::env::var("HOME").unwrap_or_default();
        for (name, default) in TOOLCHAINS {
            let folder = std::env::var(name).unwrap_or_else(|_| format!("{real_home}/{default}"));
            if Path::new(&folder).is_dir() {
                cmd = cmd.env(name, &folder);
            }
        }
        cmd
    }

    /// A shell script outside any box, where `$STOCKADE` is the binary under test.
    pub fn host_sh(&self, script: &str) -> Cmd {
        self.host(&["sh", "-c", script]).env("STOCKADE", STOCKADE)
    }

    // The last run's record

    /// Every event, in order.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let trace = self.stockade(&["trace", "last", "--json"]).ok();
        trace.json().as_array().expect("a list of events").clone()
    }

    /// The events of one kind.
    #[track_caller]
    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["kind"] == kind).collect()
    }

    /// The targets of the events with this kind and verdict, leaving out those that close a connection.
    #[track_caller]
    pub fn targets(&self, kind: &str, verdict: &str) -> Vec<String> {
        let events = self.events_of(kind);
        let chosen = events.iter().filter(|event| event["verdict"] == verdict && event["closes"].is_null());
        chosen.map(|event| event["target"].as_str().unwrap().to_owned()).collect()
    }

    /// The denials that were not expected, as `kind:target`, sorted and each once.
    #[track_caller]
    pub fn denials(&self) -> Vec<String> {
        let events = self.events();
        let denied = events.iter().filter(|event| event["verdict"] == "deny" && event["quiet"] != true);
        let subject =
            |e: &Value| format!("{}:{}", e["kind"].as_str().unwrap(), e["target"].as_str().unwrap());
        let subjects: std::collections::BTreeSet<_> = denied.map(subject).collect();
        subjects.into_iter().collect()
    }
}

impl Drop for World {
    /// A test may have closed folders to their own owner, who could then not remove them.
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.root).is_err() {
            let _ = std::process::Command::new("chmod").args(["-R", "u+rwx", &self.root]).output();
        }
    }
}
