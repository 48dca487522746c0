//! Tests against real repositories and the real git. A shell script stands in for the boxed program.

mod config;
mod guard;
mod identity;
mod protect;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use stockade_policy::{Caller, Entry, Origin, Place, View};

use super::{Guard, find};
use crate::{Error, Purpose};

/// A home and a repository `w` with one commit, in a folder of their own.
struct Site {
    _folder: tempfile::TempDir,
    root: PathBuf,
}

impl Site {
    fn new() -> Site {
        let folder = tempfile::tempdir().unwrap();
        let site = Site { root: folder.path().canonicalize().unwrap(), _folder: folder };
        fs::create_dir(site.path("w")).unwrap();
        site.sh("mkdir ../home ../run; git init -q -b main; git commit -q --allow-empty -m first");
        site
    }

    /// With a submodule at `lib/one`, from the repository `origin`.
    fn with_submodule() -> Site {
        let site = Site::new();
        site.sh(
            "git clone -q . ../origin; git submodule -q add \"$ROOT/origin\" lib/one; git commit -qm sub",
        );
        site
    }

    fn path(&self, below: &str) -> PathBuf {
        self.root.join(below)
    }

    fn read(&self, below: &str) -> String {
        fs::read_to_string(self.path(below)).unwrap()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.path("w"));
        command.env("HOME", self.path("home")).env("ROOT", &self.root).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "T").env(format!("GIT_{role}_EMAIL"), "t@example.com");
        }
        command.env("GIT_ALLOW_PROTOCOL", "file");
        command
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn caller(&self) -> Caller {
        let env = [("GIT_CONFIG_NOSYSTEM".into(), "1".into())].into();
        Caller { cwd: self.path("w"), home: self.path("home"), env }
    }

    /// The view of a run that may write `paths`, of which the first is a repository.
    fn try_view(&self, paths: &[&str], purpose: Purpose) -> Result<View, Error> {
        let named = self.paths(paths);
        let mut view = View { home: self.path("home"), ..View::default() };
        view.entries.extend(named.iter().map(|path| (path.clone(), entry(Place::Write))));
        find(&named[0], &self.caller()).unwrap().extend(&mut view, &named, purpose)?;
        Ok(view)
    }

    fn view(&self, paths: &[&str]) -> View {
        self.try_view(paths, Purpose::Run).unwrap()
    }

    fn guard(&self, paths: &[&str]) -> Guard {
        let named = self.paths(paths);
        let repository = find(&named[0], &self.caller()).unwrap();
        Guard::new(&[repository], &self.view(paths), &named, &self.path("run")).unwrap()
    }

    fn paths(&self, paths: &[&str]) -> Vec<PathBuf> {
        paths.iter().map(|path| self.path(path)).collect()
    }

    fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap().display().to_string()
    }

    /// The entries of `view` that are `place`.
    fn places(&self, view: &View, place: Place) -> Vec<String> {
        view.entries
            .iter()
            .filter(|(_, entry)| entry.place == place)
            .map(|(path, _)| self.relative(path))
            .collect()
    }
}

fn entry(place: Place) -> Entry {
    Entry { place, origin: Origin::Flag("--write") }
}
