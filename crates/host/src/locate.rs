//! Finds what a path would lead to in a fresh box, without starting one.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use stockade_policy::{Caller, Found, Place, Rules, Subject, View, Walked, is_kernels, walk};

use crate::command::{EXECUTABLE, candidates, is_bare};
use crate::devices::STANDARD;
use crate::disk::Disk;
use crate::env;
use crate::layout::is_hosts;

/// The subject with its path as the box would resolve it, and where the thing that it needs exists.
pub fn locate(rules: &Rules, caller: &Caller, subject: Subject) -> (Subject, Found) {
    let view = &rules.view;
    // The kernel stops at `a/..` if the box lacks `a`. The way up from the caller's folder is only their spelling.
    if let Some(path) = subject.path().filter(|path| !is_bare(path) && !rules.is_bare())
        && let Ok(Walked { path, stuck: true }) = walk(&caller.cwd.join(path), true, links(view), |folder| {
            caller.cwd.starts_with(folder) || found(view, folder) != Found::HostOnly
        })
    {
        return (Subject::Read(path), Found::HostOnly);
    }
    let existing = |path: &Path| {
        let path = caller.cwd.join(path);
        // With no mounts, the kernel follows every link of the host's.
        let hosts = |step: &Path| match links(view)(step)? {
            None if rules.is_bare() && view.covering(step).is_none() => Ok(fs::read_link(step).ok()),
            link => Ok(link),
        };
        let path = stockade_policy::resolve(&path, true, hosts).unwrap_or(path);
        // With no PID namespace, a process that exists now is the host's.
        let is_number = |part: &std::ffi::OsStr| part.as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let is_others =
            rules.is_bare() && path.starts_with("/proc") && path.iter().nth(2).is_some_and(is_number);
        let found = if is_others { Found::HostOnly } else { found(view, &path) };
        (path, found)
    };
    match subject {
        Subject::Read(path) => {
            let (path, found) = existing(&path);
            // No file grant takes a socket.
            let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
            (
                if is_socket && found == Found::HostOnly {
                    Subject::Socket(path)
                } else {
                    Subject::Read(path)
                },
                found,
            )
        }
        Subject::Socket(path) => {
            let (path, found) = existing(&path);
            (Subject::Socket(path), found)
        }
        Subject::Write(path) => {
            let (path, file) = existing(&path);
            let needed = match path.parent() {
                Some(folder) if file != Found::InBox && !is_kernels(&path) => found_folder(view, folder),
                _ => file,
            };
            (Subject::Write(path), needed)
        }
        Subject::Exec(name) if is_bare(&name) => {
            let base = env::base(caller, view.own_home(), "");
            let search = env::search_path(&env::with_agents(&base, &rules.policy.agent), caller);
            let disk = Disk::new(caller);
            let programs =
                candidates(&disk, &name, &search, &caller.cwd).filter(|(_, file)| file.kind == EXECUTABLE);
            let best =
                programs.map(|(path, _)| existing(&path)).min_by_key(|(_, found)| *found != Found::InBox);
            let (path, found) = best.unwrap_or((name, Found::Nowhere));
            (Subject::Exec(path), found)
        }
        Subject::Exec(path) => {
            let (path, found) = existing(&path);
            (Subject::Exec(path), found)
        }
        other => (other, Found::InBox),
    }
}

/// The host's file that the box sees at `path`.
pub(crate) fn backing(view: &View, path: &Path) -> Option<PathBuf> {
    let (root, entry) = view.covering(path)?;
    match &entry.place {
        Place::Kept(folder) => Some(folder.join(path.strip_prefix(root).ok()?)),
        place => is_hosts(place).then(|| path.to_owned()),
    }
}

/// A loop of links leads nowhere, so the path stays as it is.
pub(crate) fn resolve(view: &View, path: &Path) -> PathBuf {
    stockade_policy::resolve(path, true, links(view)).unwrap_or_else(|_| path.to_owned())
}

fn links(view: &View) -> impl Fn(&Path) -> io::Result<Option<PathBuf>> {
    |step| match view.entries.get(step).map(|entry| &entry.place) {
        Some(Place::Link(target)) => Ok(Some(target.clone())),
        _ => Ok(backing(view, step).and_then(|file| fs::read_link(file).ok())),
    }
}

/// Nothing can be made below a file.
fn found_folder(view: &View, path: &Path) -> Found {
    let file = backing(view, path).unwrap_or_else(|| path.to_owned());
    match found(view, path) {
        Found::InBox if view.leads_to_entry(path) || !file.exists() => Found::InBox,
        found if file.is_dir() => found,
        _ => Found::Nowhere,
    }
}

fn found(view: &View, path: &Path) -> Found {
    let in_box = match view.covering(path) {
        _ if view.entries.contains_key(path) || view.leads_to_entry(path) => true,
        Some((_, entry)) if entry.place == Place::Proc => path.exists(),
        Some((dev, entry)) if entry.place == Place::Dev => {
            STANDARD.iter().any(|name| path.starts_with(dev.join(name)))
        }
        _ => backing(view, path).is_some_and(|file| file.exists()),
    };
    match in_box {
        true => Found::InBox,
        false if path.symlink_metadata().is_ok() => Found::HostOnly,
        false => Found::Nowhere,
    }
}
