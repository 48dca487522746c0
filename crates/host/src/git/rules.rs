//! What the files of one git folder may become during a run.

use std::io;

use rustix::fs::Stat;
use stockade_policy::{View, without_dots};

use super::config::{self, Setting};
use super::folder::{Content, Folder};
use super::grant::is_at;
use super::tree::Role;
use super::{MAX_POINTER_BYTES, follow, is_writable, path_of, safe};

pub(super) const CONFIGS: [&str; 2] = ["config", "config.worktree"];
const COMMONDIR: &str = "commondir";
/// The files whose content is watched.
pub(super) const WATCHED: [&str; 3] = ["config", "config.worktree", COMMONDIR];

/// How much of a key's name a reason shows.
const MAX_SHOWN: usize = 60;

/// One watched file.
#[derive(Default)]
pub(super) struct Watched {
    /// What is put back. `None`: there has been no good version, so a bad one is removed.
    pub good: Option<(Vec<u8>, Stat)>,
    /// The settings outside the safe list that it had at the start. They are the user's.
    own: Vec<Setting>,
}

/// What is known of one git folder.
pub(super) struct State {
    role: Role,
    /// In the order of `WATCHED`.
    files: [Watched; 3],
    /// `core.worktree` at the start.
    worktree: Option<Vec<u8>>,
}

impl State {
    /// For a git folder that appears during the run.
    pub fn new(role: Role) -> State {
        State { role, files: Default::default(), worktree: None }
    }

    /// Takes what `git` holds before the program starts as the user's own.
    pub fn at_start(git: &Folder, role: Role) -> io::Result<State> {
        let mut state = State::new(role);
        for (name, file) in WATCHED.into_iter().zip(&mut state.files) {
            let Content::File(bytes, stat) = git.read(name, config::MAX_BYTES)? else { continue };
            file.own = config::parse(&bytes).unwrap_or_default();
            file.own.retain(|setting| !safe::is_safe(setting));
            state.worktree = config::last(&file.own, "core.worktree").map(<[u8]>::to_vec).or(state.worktree);
            file.good = Some((bytes, stat));
        }
        Ok(state)
    }

    pub fn held_bytes(&self) -> usize {
        self.files.iter().filter_map(|file| file.good.as_ref()).map(|(bytes, _)| bytes.len()).sum()
    }

    pub fn file(&mut self, name: &str) -> Option<&mut Watched> {
        WATCHED.into_iter().zip(&mut self.files).find_map(|(its, file)| (its == name).then_some(file))
    }

    /// Why `name` in `git` may not hold `bytes`, and the key at fault if there is one; `None` if it may.
    pub fn objection(
        &self,
        view: &View,
        git: &Folder,
        name: &str,
        bytes: &[u8],
    ) -> Option<(String, Option<String>)> {
        if name == COMMONDIR {
            // No other spelling will do: a folder on the way could become a link later.
            let named = follow(&git.path, bytes);
            let stays = named == git.path.join("../..") || git.path.ancestors().nth(2) == Some(&named);
            // Git writes this file in place, so it is empty for a moment.
            let is_fine = self.role == Role::Worktree && (stays || bytes.is_empty());
            return (!is_fine)
                .then(|| ("it would make git take config and hooks from another folder".into(), None));
        }
        let Some(settings) = config::parse(bytes) else {
            return Some(("it is not valid git config".into(), None));
        };
        // The user's own settings may stay or go, but not change places: the last one wins.
        let (_, file) = WATCHED.into_iter().zip(&self.files).find(|(its, _)| *its == name)?;
        let mut own = file.own.iter();
        let gained = settings.iter().find(|setting| {
            !(safe::is_safe(setting)
                || self.may_have_worktree(view, git, setting)
                || own.any(|own| own == *setting))
        })?;
        let key = shown(gained);
        Some((format!("it gained {key}, which is not known to be safe for git outside the box"), Some(key)))
    }

    /// `core.worktree` says where a checkout writes. A new submodule needs it, and sparse-checkout moves it.
    fn may_have_worktree(&self, view: &View, git: &Folder, setting: &Setting) -> bool {
        let Some(value) = setting.value_of("core.worktree") else { return false };
        if let Some(at_start) = &self.worktree {
            return value == at_start;
        }
        let written = git.path.join(path_of(value));
        let worktree = without_dots(&written);
        let is_in_box = is_writable(view, &worktree) && !worktree.iter().any(|name| name == ".git");
        // A submodule of a worktree that is not granted, which the user or another run is setting up.
        let points_back = |folder: Folder| {
            let text = folder.bytes(".git", MAX_POINTER_BYTES).unwrap_or_default();
            text.strip_prefix(b"gitdir: ").is_some_and(|path| is_at(&follow(&worktree, path), &git.path))
        };
        self.role == Role::Submodule
            && match Folder::open(&written) {
                Ok(folder) => is_in_box || points_back(folder),
                // Git removes a worktree before its git folder.
                Err(error) => is_in_box && error.kind() == io::ErrorKind::NotFound,
            }
    }
}

impl Watched {
    /// Whether the file still holds the good bytes. If so, notes which file that is now.
    pub fn is_unchanged(&mut self, bytes: &[u8], stat: &Stat) -> bool {
        let Some((_, was)) = self.good.as_mut().filter(|(good, _)| good == bytes) else { return false };
        was.st_ino = stat.st_ino;
        true
    }

    /// Takes an accepted version as the one to put back, unless it is the good one cut short by a rewrite in place.
    pub fn accept(&mut self, bytes: Vec<u8>, stat: Stat) {
        match &mut self.good {
            Some((good, was))
                if good.starts_with(&bytes) && (was.st_ino == stat.st_ino || bytes.is_empty()) => {}
            // The mode stays the user's: it may keep a token private.
            Some((good, was)) => (*good, was.st_ino) = (bytes, stat.st_ino),
            None => self.good = Some((bytes, stat)),
        }
    }
}

/// A key's name. A subsection that is more than a word may be a URL with a token in it, so it is left out.
fn shown(setting: &Setting) -> String {
    let (section, subsection, name) = setting.parts();
    let is_word = |text: &&[u8]| text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let subsection = subsection.map(|text| Some(text).filter(is_word).unwrap_or(b"*"));
    let parts: Vec<_> = [Some(section), subsection, Some(name)].into_iter().flatten().collect();
    String::from_utf8_lossy(&parts.join(&b'.')).chars().take(MAX_SHOWN).collect()
}
