//! The box's git config: who the user is and how they like git to behave, and nothing that is secret or runs.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::Caller;

use super::folder::read_path;
use super::include::{Holds, Included, expand};
use super::{Repository, config, find, glob};

const CONFIG: &str = "/etc/gitconfig";
const EXCLUDES: &str = "/etc/gitignore";

/// The box's `~/.gitconfig`. Some builds of git look elsewhere for the system's file.
pub(crate) const HOME_CONFIG: &[u8] = b"[include]\n\tpath = /etc/gitconfig\n";

#[rustfmt::skip]
const COPIED: &[&str] = &[
    "user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
    "init.defaultbranch", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath", "core.whitespace",
    "pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "fetch.prune", "merge.ff", "merge.conflictstyle",
    "rebase.autostash", "rebase.autosquash", "rerere.enabled", "diff.algorithm", "diff.renames",
];

/// Files to make in the box, for a program that starts in `cwd` and cannot read the `hidden` paths.
pub(crate) fn identity(caller: &Caller, cwd: &Path, hidden: &[PathBuf]) -> Vec<(PathBuf, Vec<u8>)> {
    let user = read_user(caller, &|condition, file| holds(condition, file, cwd, caller));
    let mut text = Vec::new();
    for setting in
        user.settings.iter().filter(|setting| COPIED.iter().any(|key| setting.key == key.as_bytes()))
    {
        let (section, _, name) = setting.parts();
        config::write(&mut text, section, name, setting.value.as_deref().unwrap_or(b"true"));
    }
    config::write(&mut text, b"core", b"excludesFile", EXCLUDES.as_bytes());
    // Other owners have no name in the box, and all that git could run there is confined anyway.
    config::write(&mut text, b"safe", b"directory", b"*");
    // The user's other worktrees are absent in the box, so `git gc` would take them for deleted.
    config::write(&mut text, b"gc", b"worktreePruneExpire", b"never");

    let mut excludes = ignore_patterns(&ignore_file(&user, cwd, caller));
    excludes.extend(hidden.iter().filter_map(|path| hiding_pattern(path)).flatten());
    vec![(CONFIG.into(), text), (EXCLUDES.into(), excludes)]
}

/// Each of the host's files that [`identity`] may copy from, in any folder.
pub(crate) fn identity_sources(caller: &Caller) -> Vec<PathBuf> {
    let user = read_user(caller, &|_, _| true);
    let named = user.settings.iter().filter(|setting| setting.key == b"core.excludesfile");
    let named = named.filter_map(|it| Some(expand(it.value.as_ref()?, &caller.cwd, &caller.home)));
    named.chain([xdg_folder(caller).join("ignore")]).chain(user.files.iter().cloned()).collect()
}

fn read_user(caller: &Caller, holds: Holds) -> Included {
    let mut user = Included::default();
    for file in user_files(caller) {
        user.read(&file, &caller.home, holds);
    }
    user
}

fn ignore_file(user: &Included, cwd: &Path, caller: &Caller) -> PathBuf {
    match config::last(&user.settings, "core.excludesfile") {
        Some(value) => expand(value, cwd, &caller.home),
        None => xdg_folder(caller).join("ignore"),
    }
}

/// Has the box's git ignore one more path.
pub(crate) fn ignore(view: &mut stockade_policy::View, path: &Path) {
    let excludes = view.entries.get_mut(Path::new(EXCLUDES)).map(|entry| &mut entry.place);
    if let Some(stockade_policy::Place::File(excludes)) = excludes {
        excludes.extend(hiding_pattern(path).into_iter().flatten());
    }
}

/// The config files that the caller's git reads before a repository's own.
pub(super) fn user_files(caller: &Caller) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if caller.var("GIT_CONFIG_NOSYSTEM").is_none_or(|value| value == "0" || value == "false") {
        files.push(caller.cwd.join(caller.var("GIT_CONFIG_SYSTEM").unwrap_or(CONFIG.as_ref())));
    }
    match caller.var("GIT_CONFIG_GLOBAL") {
        Some(file) => files.push(caller.cwd.join(file)),
        None => files.extend([xdg_folder(caller).join("config"), caller.home.join(".gitconfig")]),
    }
    files
}

fn xdg_folder(caller: &Caller) -> PathBuf {
    caller.config_dir().with_file_name("git")
}

/// Whether the condition of an `includeIf` in `file` holds for the repository around `cwd`.
fn holds(condition: &[u8], file: &Path, cwd: &Path, caller: &Caller) -> bool {
    let home = &caller.home;
    let Some(git) =
        cwd.ancestors().find_map(|above| find(above, caller)).as_ref().and_then(Repository::git_folder)
    else {
        return false;
    };
    if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
        let common = super::common_folder(&git).unwrap_or(git.path);
        let settings =
            read_path(&common.join("config"), config::MAX_BYTES).and_then(|bytes| config::parse(&bytes));
        return settings.unwrap_or_default().iter().any(|setting| {
            matches!(setting.parts(), (b"remote", Some(_), b"url"))
                && setting.value.as_ref().is_some_and(|url| glob::matches(pattern, url))
        });
    }
    let git = git.path.as_os_str().as_bytes();
    match (condition.strip_prefix(b"gitdir:"), condition.strip_prefix(b"gitdir/i:")) {
        (Some(pattern), _) => glob::matches(&folder_pattern(pattern, file, home), git),
        (_, Some(pattern)) => glob::matches(
            &folder_pattern(pattern, file, home).to_ascii_lowercase(),
            &git.to_ascii_lowercase(),
        ),
        _ => false,
    }
}

/// Completes a `gitdir:` pattern as git-config(1) describes.
fn folder_pattern(pattern: &[u8], file: &Path, home: &Path) -> Vec<u8> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (start, rest) = match pattern {
        [b'~', rest @ ..] if rest.starts_with(b"/") => (real(home), rest),
        [b'.', rest @ ..] if rest.starts_with(b"/") => (real(file).parent().unwrap_or(file).to_owned(), rest),
        [b'/', ..] => (PathBuf::new(), pattern),
        _ => (PathBuf::from("**/"), pattern),
    };
    [start.as_os_str().as_bytes(), rest, if pattern.ends_with(b"/") { b"**" } else { b"" }].concat()
}

/// The patterns in the user's ignore file, without its comments.
///
/// An earlier run may have had the user's dotfiles as its workspace, and left a link or a setting that leads to a
/// key. So the file is copied only if its real name says what it is.
fn ignore_patterns(file: &Path) -> Vec<u8> {
    let is_named_so = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.contains("ignore") || name.contains("exclude")
    };
    let real = file.is_file().then(|| file.canonicalize().ok()).flatten().filter(is_named_so);
    let text = real.and_then(|file| read_path(&file, config::MAX_BYTES)).unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    lines.flat_map(|line| [line, b"\n"].concat()).collect()
}

/// A line that ignores exactly `path` in its repository: git fails on an untracked file that it cannot read.
fn hiding_pattern(path: &Path) -> Option<Vec<u8>> {
    let worktree = path.ancestors().skip(1).find(|above| above.join(".git").symlink_metadata().is_ok())?;
    let mut line = vec![b'/'];
    for &byte in path.strip_prefix(worktree).ok()?.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => line.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    Some(line)
}
