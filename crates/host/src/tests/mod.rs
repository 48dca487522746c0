//! Surveys of small trees in temporary folders.

mod grants;
mod home;
mod links;
mod programs;
mod properties;
mod toolchains;
mod watch;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Place, Policy, Subject, Verdict};
use tempfile::TempDir;

use crate::{Error, Flagged, Purpose, Survey, locate, survey};

/// A folder with `home`, `work` and `state`. Methods take paths below it, and `@` in text stands for it.
struct Tree {
    root: PathBuf,
    caller: Caller,
    _folder: TempDir,
}

impl Tree {
    fn new() -> Tree {
        let folder = tempfile::Builder::new().prefix("survey-").tempdir_in("/tmp").unwrap();
        let root = folder.path().canonicalize().unwrap();
        let caller = Caller { cwd: root.join("work"), home: root.join("home"), ..Caller::default() };
        let mut tree = Tree { root, caller, _folder: folder };
        tree.set("HOME", "@/home").set("XDG_STATE_HOME", "@/state").set("PATH", "/usr/bin:/bin");
        tree.folder("home").folder("work");
        tree
    }

    fn text(&self, text: &str) -> String {
        text.replace('@', self.root.to_str().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    fn set(&mut self, name: &str, value: &str) -> &mut Tree {
        self.caller.env.insert(name.into(), self.text(value).into());
        self
    }

    fn folder(&self, path: &str) -> &Tree {
        fs::create_dir_all(self.path(path)).unwrap();
        self
    }

    fn file(&self, path: &str, text: &str) -> &Tree {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), self.text(text)).unwrap();
        self
    }

    fn program(&self, path: &str, text: &str) -> &Tree {
        self.file(path, text);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    fn link(&self, path: &str, target: &str) -> &Tree {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(self.text(target), self.path(path)).unwrap();
        self
    }

    /// The manifest lies in `work`, and starts in its `[capabilities]` table.
    fn try_survey(&self, manifest: &str, purpose: Purpose) -> Result<Survey, Error> {
        let text = format!("[capabilities]\n{}", self.text(manifest));
        let policy = Policy::parse(text, &self.path("work/box.toml"), &self.caller).unwrap();
        survey(policy, &self.caller, 1000, 1000, purpose)
    }

    #[track_caller]
    fn survey(&self, manifest: &str) -> Survey {
        self.try_survey(manifest, Purpose::Run).unwrap()
    }

    #[track_caller]
    fn refuses(&self, manifest: &str, words: &[&str]) {
        let message = self.try_survey(manifest, Purpose::Run).err().expect("a refusal").to_string();
        for word in words.iter().chain(&["hint:"]) {
            assert!(message.contains(&self.text(word)), "no {word:?} in: {message}");
        }
    }

    /// A run that may write `work`, in which the program does `acts`.
    fn run(&self, written: &[&str], acts: impl FnOnce(&Tree) -> &Tree) -> Vec<Flagged> {
        let watch = self.survey("fs_write = ['.']").watch(&self.path("keep")).unwrap();
        acts(self);
        watch.finish(&written.iter().map(|path| self.path(path)).collect::<Vec<_>>())
    }

    /// The entry at exactly this path.
    fn entry(&self, survey: &Survey, path: &str) -> Option<Place> {
        survey.rules.view.entries.get(&self.path(path)).map(|entry| entry.place.clone())
    }

    fn allows(&self, survey: &Survey, subject: fn(PathBuf) -> Subject, path: impl AsRef<Path>) -> bool {
        let (subject, found) = locate(&survey.rules, &self.caller, subject(self.root.join(path)));
        survey.rules.decide(&subject, found).verdict == Verdict::Allow
    }

    #[track_caller]
    fn check_reads(&self, survey: &Survey, seen: &[&str], unseen: &[&str]) {
        for (paths, expected) in [(seen, true), (unseen, false)] {
            for path in paths {
                assert!(self.path(path).exists() || expected, "{path} proves nothing");
                assert_eq!(self.allows(survey, Subject::Read, path), expected, "{path}");
            }
        }
    }

    /// File systems of older kernels give one stamp to all that happens in a tick.
    fn let_the_clock_move(&self) {
        let stamp = || fs::metadata(self.file("clock", "x").path("clock")).unwrap().modified().unwrap();
        let before = stamp();
        while stamp() == before {}
    }
}
