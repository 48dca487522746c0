//! The user's own settings and tools, and nothing that lies in the workspace.
//!
//! A project may come from anybody. Its files must not choose a host, or a program that runs outside a box.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use stockade_policy::Caller;

/// How long a tool has to answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most that is read of an answer or a settings file.
const MAX_BYTES: u64 = 1 << 20;
/// What version managers need to find a tool. Other variables, such as `NODE_OPTIONS`, can name code to run.
const PASSED: &[&str] =
    &["ASDF_DATA_DIR", "GOENV_ROOT", "MISE_DATA_DIR", "NODENV_ROOT", "PYENV_ROOT", "VOLTA_HOME"];

pub struct Outside<'a> {
    caller: &'a Caller,
    /// The current folder, or the top of the repository that it is part of.
    workspace: PathBuf,
}

impl<'a> Outside<'a> {
    pub fn new(caller: &'a Caller) -> Outside<'a> {
        let home = fs::canonicalize(&caller.home).unwrap_or_else(|_| caller.home.clone());
        let above = caller.cwd.ancestors().take_while(|folder| !home.starts_with(folder));
        let top = above.filter(|folder| folder.join(".git").exists()).last();
        Outside { caller, workspace: top.unwrap_or(&caller.cwd).to_owned() }
    }

    pub fn var(&self, name: &str) -> Option<&'a str> {
        self.caller.var(name).and_then(OsStr::to_str)
    }

    pub fn vars(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.caller.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
    }

    /// The path in `variable`, or else `default`, which starts at the home.
    pub fn path(&self, variable: &str, default: impl AsRef<Path>) -> PathBuf {
        self.caller.var(variable).map_or_else(|| self.in_home(default), PathBuf::from)
    }

    pub fn in_home(&self, path: impl AsRef<Path>) -> PathBuf {
        self.caller.home.join(path)
    }

    /// Whether `path` is absolute, stays out of the workspace at every step, and passes no link that a box made.
    pub fn holds(&self, path: &Path) -> bool {
        let mut enters = false;
        let read_link = |step: &Path| {
            enters |= step.starts_with(&self.workspace);
            Ok(fs::read_link(step).ok())
        };
        path.is_absolute()
            && stockade_policy::resolve(path, true, read_link).is_ok()
            && !enters
            && stockade_host::check_links(path, self.caller).is_ok()
    }

    pub fn read(&self, path: &Path) -> Option<String> {
        (self.holds(path) && path.is_file()).then(|| text_of(File::open(path).ok()?))?
    }

    /// What a tool prints, if it is installed and succeeds in time. It runs in `/`, where no project is.
    pub fn ask(&self, tool: &str, arguments: &[&str]) -> Option<String> {
        let folders: Vec<_> =
            env::split_paths(self.caller.var("PATH")?).filter(|folder| self.holds(folder)).collect();
        let runs = |file: &PathBuf| {
            self.holds(file)
                && file
                    .metadata()
                    .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let program = folders.iter().map(|folder| folder.join(tool)).find(runs)?;
        let passed = PASSED.iter().filter_map(|name| Some((name, self.caller.var(name)?)));
        let mut child = Command::new(program)
            .args(arguments)
            .current_dir("/")
            .env_clear()
            .envs(passed.filter(|(_, folder)| self.holds(Path::new(folder))))
            .env("PATH", env::join_paths(folders).ok()?)
            .env("HOME", &self.caller.home)
            // No wrapped lines, and no use of the network.
            .envs([("COLUMNS", "1000"), ("GOTOOLCHAIN", "local"), ("NPM_CONFIG_UPDATE_NOTIFIER", "false")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .ok()?;
        let (stdout, (sender, receiver)) = (child.stdout.take(), mpsc::channel());
        thread::spawn(move || sender.send(stdout.and_then(text_of)));
        let answer = receiver.recv_timeout(PATIENCE).ok().flatten();
        // The child is not reaped yet, so the group's id is still ours.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        // Having closed its output, it may have been killed just before it would have ended.
        let failed = child.wait().ok()?.code().is_some_and(|status| status != 0);
        answer.filter(|_| !failed)
    }
}

fn text_of(source: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    // With a NUL it is no text, and a manifest could not hold a value from it.
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
