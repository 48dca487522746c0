//! Readies a list for its reader: pairs renames, marks what later runs outside the box, and puts that first.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_host::{why_followed_later, why_runs_later};

use crate::store::Stored;
use crate::{Change, Kind, What, content, disk};

const GIT_RUNS: &str = "git runs this repository's hooks, and what its settings name";
const GIT_LINK: &str = "git reads and writes through this link";
const GIT_TODO: &str = "git runs its `exec` lines when you continue";
const INTO_GIT: &str = "whatever follows this link gets one of git's own files, which are not shown";
/// Where `git init` takes its sample hooks from.
const SAMPLES: &str = "/usr/share/git-core/templates/hooks";

/// Files of a git folder that say what git runs, or where else it looks for that.
const GIT_SETTINGS: &[&str] =
    &["config", "config.worktree", "commondir", "gitdir", "attributes", "alternates"];
/// Names at the top of a git folder that only record history and what is staged.
#[rustfmt::skip]
const GIT_OWN: &[&str] = &[
    "objects", "refs", "logs", "reftable", "rr-cache", "branches", "index", "packed-refs", "shallow", "description",
    "HEAD", "ORIG_HEAD", "FETCH_HEAD", "REBASE_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "MERGE_RR",
];

pub(crate) fn finish(changes: &mut Vec<Change>, named: &[(Stored, String)]) {
    changes.sort_by(|a, b| a.path.cmp(&b.path));
    let parents: HashSet<PathBuf> = changes.iter().map(|change| disk::split(&change.path).0.into()).collect();
    let heads = changes.iter().filter(|change| change.path.ends_with("HEAD"));
    let mut repositories = Repositories(heads.map(|head| (disk::split(&head.path).0.into(), true)).collect());
    for change in changes.iter_mut() {
        let is_ordinary = change.new.as_ref().is_none_or(|new| new.mode & 0o1702 == 0o700);
        let is_folder = change.old.iter().chain(&change.new).all(|node| node.what == What::Folder);
        change.implied =
            is_folder && change.kind != Kind::Mode && is_ordinary && parents.contains(&change.path);
        if !is_folder {
            // A link on the way to a named path counts too.
            let is_at = |path: &Path| change.path.starts_with(path) || path.starts_with(&change.path);
            let named = named.iter().find(|(path, _)| is_at(&path.0)).map(|(_, reason)| reason.as_str());
            change.runs_later = named.or_else(|| runs_later(change, &mut repositories)).map(str::to_owned);
        }
        if change.runs_later.is_none() {
            change.git = own_to_git(&change.path).filter(|_| is_routine(change)).map(Path::to_owned);
        }
    }
    pair_renames(changes);
    changes.sort_by_key(|change| (change.runs_later.is_none(), change.git.is_some()));
}

/// Whether git could take a folder for a git folder, by any name: it holds a `HEAD`, or will.
struct Repositories(HashMap<PathBuf, bool>);

impl Repositories {
    fn has(&mut self, folder: &Path) -> bool {
        if let Some(known) = self.0.get(folder) {
            return *known;
        }
        let is_named = folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        let is_one = is_named || folder.join("HEAD").symlink_metadata().is_ok();
        self.0.insert(folder.to_owned(), is_one);
        is_one
    }
}

fn runs_later(change: &Change, repositories: &mut Repositories) -> Option<&'static str> {
    let path = &change.path;
    let (folder, name) = disk::split(path);
    let is_odd = change.makes(What::Link) || change.makes(What::Pipe);
    let in_git = |path: &Path| path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
    let above = disk::split(folder).0;
    let is_hook = folder.ends_with("hooks") && !name.as_bytes().ends_with(b".sample");
    let is_setting = GIT_SETTINGS.iter().any(|setting| name == *setting) || name == "hooks";
    // A branch may have any name. But a repository may lie among the refs, too.
    let is_ref = own_to_git(path).is_some() && !path.ends_with("objects/info/alternates");
    let target = change.new.as_ref().and_then(|new| new.target.as_deref());
    if name.eq_ignore_ascii_case(".git")
        || ((is_hook || is_setting)
            && ((in_git(path) && !is_ref) || repositories.has(if is_hook { above } else { folder })))
    {
        Some(GIT_RUNS)
    } else if name == "git-rebase-todo" && in_git(path) {
        Some(GIT_TODO)
    } else if is_odd && in_git(path) {
        Some(GIT_LINK)
    } else if target.is_some_and(in_git) {
        Some(INTO_GIT)
    } else {
        why_runs_later(path).or_else(|| why_followed_later(path).filter(|_| change.makes(What::Link)))
    }
}

/// The `.git` folder whose own bookkeeping `path` is.
fn own_to_git(path: &Path) -> Option<&Path> {
    let git = path.ancestors().skip(1).find(|folder| folder.ends_with(".git"))?;
    let names: Vec<_> =
        path.strip_prefix(git).ok()?.iter().map(|name| name.to_str().unwrap_or("?")).collect();
    let is_own = match names.as_slice() {
        ["hooks", name] => name.ends_with(".sample"),
        ["info", "refs"] => true,
        // A submodule's name may have slashes, so only what cannot be its hook or setting counts.
        ["modules" | "worktrees", _, .., last] => {
            let is_live = names.contains(&"hooks") || GIT_SETTINGS.contains(last);
            !is_live && names.iter().skip(2).any(|name| GIT_OWN.contains(name))
        }
        [first, ..] => GIT_OWN.contains(first),
        [] => false,
    };
    is_own.then_some(git)
}

/// Whether git would make such a change to one of its own files in everyday work. Any other is shown.
fn is_routine(change: &Change) -> bool {
    let (folder, name) = disk::split(&change.path);
    if change.kind == Kind::Mode {
        return false;
    }
    let Some(new) = change.new.as_ref().filter(|new| new.what == What::File) else { return true };
    // A sample becomes a hook when the user renames it.
    if folder.ends_with("hooks") {
        let sample = std::fs::read(Path::new(SAMPLES).join(name));
        return sample.is_ok_and(|sample| change.digest == Some(content::sha256(&sample)));
    }
    // Git names an object by its content, and does not check that at a checkout.
    let is_forged = change.kind == Kind::Modified
        && disk::split(folder).0.ends_with("objects")
        && !folder.ends_with("info")
        && name != "multi-pack-index";
    // These make `git log` show other commits, and give a remote its address.
    let redirects = folder.ends_with("refs/replace") || folder.ends_with(".git/branches");
    new.mode & 0o111 == 0 && !is_forged && !redirects
}

/// Joins each deleted file with an added one of the same content, and of the same name if there is one.
fn pair_renames(changes: &mut Vec<Change>) {
    let mut gone = HashSet::new();
    for by_name in [true, false] {
        let key = |change: &Change, digest: &Option<String>| {
            let size = change.old.iter().chain(&change.new).map(|node| node.size).sum::<u64>();
            let name = by_name.then(|| disk::split(&change.path).1.to_owned());
            // A rename shows no lines, so a file that begins to run later is not one.
            let runs_later = change.runs_later.is_some();
            digest.clone().filter(|_| size > 0 && change.git.is_none()).map(|it| (it, name, runs_later))
        };
        let mut deleted: HashMap<_, Vec<usize>> = HashMap::new();
        for (place, change) in changes.iter().enumerate().rev() {
            let is_free = change.kind == Kind::Deleted && !change.base.stale && !gone.contains(&place);
            if let Some(key) = key(change, &change.base.digest).filter(|_| is_free) {
                deleted.entry(key).or_default().push(place);
            }
        }
        for place in 0..changes.len() {
            let added = changes.get(place).filter(|change| change.kind == Kind::Added);
            let from = added.and_then(|added| deleted.get_mut(&key(added, &added.digest)?)?.pop());
            let Some(from) = from else { continue };
            let Ok([added, deleted]) = changes.get_disjoint_mut([place, from]) else { continue };
            added.kind = Kind::Renamed { from: deleted.path.clone() };
            (added.old, added.base) = (deleted.old.clone(), deleted.base.clone());
            gone.insert(from);
        }
    }
    let mut places = 0..;
    changes.retain(|_| places.next().is_some_and(|place| !gone.contains(&place)));
}
