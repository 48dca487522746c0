//! The box's private places: `/tmp` and its kin, the home, and a folder to start in.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use stockade_policy::{Agent, AgentName, Caller, Home, Place, Policy, Profile, View, is_kernels};

use crate::disk::{self, Disk, Kind, Resolved};
use crate::error::shown;
use crate::layout::{Layout, built_in};
use crate::ledger::digest;
use crate::wipe::wipe;
use crate::{Error, Purpose, labels};

const SCRATCH: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// Accounts of daemons have homes such as `/bin` and `/usr/sbin`, which scratch space must not cover.
const NEVER_HOME: &[&str] = &["/bin", "/etc", "/gnu", "/lib", "/lib64", "/nix", "/sbin", "/sys"];

/// The most characters of an agent's name that go into its home's name.
const MAX_NAME: usize = 48;

/// The largest file in a persistent home that `settings` are merged into.
const MAX_SETTINGS_MB: u64 = 16;

/// Adds the scratch folders and the home. Returns the value of `$HOME` in the box.
pub(crate) fn add(layout: &mut Layout, policy: &Policy) -> Result<PathBuf, Error> {
    let origin = built_in("scratch space");
    for path in SCRATCH.iter().map(Path::new) {
        match layout.disk.find(path).filter(|found| !found.links.is_empty() && is_fit(found)) {
            Some(found) if !path.starts_with("/dev") => {
                layout.add_trail(&found, &origin);
                layout.make(&found.path, Place::Scratch, &origin);
            }
            _ => layout.make(path, Place::Scratch, &origin),
        }
    }

    let origin = built_in("the box's home");
    let written = &layout.caller.home;
    let callers = written.is_absolute().then(|| layout.disk.resolve_trusted(written).ok()).flatten();
    let (written, home) = match callers.filter(is_fit) {
        Some(found) => {
            layout.add_trail(&found, &origin);
            (written.clone(), found.path)
        }
        None => {
            let home = free_path(layout, "/home/agent", "/home");
            (home.clone(), home)
        }
    };
    layout.view.home.clone_from(&home);
    if !layout.shows(&home) {
        let place = match policy.agent.home {
            Home::Ephemeral => Place::Scratch,
            Home::Persistent => Place::Kept(kept_home(layout, policy)?),
        };
        layout.set(home, place, &origin);
    } else if policy.agent.home == Home::Persistent {
        let cause = "a grant shows your real home, so the box cannot have a persistent one";
        return Err(Error::path(
            home,
            cause,
            "grant only folders inside it, or set home = \"ephemeral\" (a profile makes it persistent)",
        ));
    }
    Ok(written)
}

/// Whether private space may be mounted there.
fn is_fit(found: &Resolved) -> bool {
    let path = &found.path;
    let depth = path.iter().count() - 1;
    let spoils_usr = path.starts_with("/usr") && (depth < 3 || found.kind == Kind::Missing);
    matches!(found.kind, Kind::Folder | Kind::Missing)
        && depth > 0
        && !is_kernels(path)
        && !spoils_usr
        && !NEVER_HOME.iter().any(|folder| path.starts_with(folder))
}

/// `wanted`, or else the first of `STEM-1`, `STEM-2`, ... that no entry touches.
fn free_path(layout: &Layout, wanted: &str, stem: &str) -> PathBuf {
    let mut path = PathBuf::from(wanted);
    let mut number = 0;
    while layout.place(&path).is_some() || layout.view.leads_to_entry(&path) || layout.hider(&path).is_some()
    {
        number += 1;
        path = format!("{stem}-{number}").into();
    }
    path
}

/// One home for each agent and folder that the caller stands in.
fn kept_home(layout: &Layout, policy: &Policy) -> Result<PathBuf, Error> {
    let (caller, disk) = (layout.caller, layout.disk);
    let workspace = disk.resolve(&caller.cwd).map_or_else(|_| caller.cwd.clone(), |found| found.path);
    let named = policy.sources.first().and_then(|manifest| AgentName::of_file(&manifest.path, caller));
    let folder = match named {
        Some(name) => agents_folder(&name, caller, disk)?.join(digest(workspace.as_os_str().as_bytes())),
        None => all_homes(caller, disk)?.join(kept_name(policy.agent.name.as_deref(), &workspace)),
    };
    if layout.purpose == Purpose::Run && !disk.has(&folder) {
        make_home(&folder, disk).map_err(|cause| {
            Error::path(&folder, cause, "set XDG_STATE_HOME to a folder that you can write")
        })?;
    }
    Ok(folder)
}

/// The labels of a home that was removed go with it. The lock keeps a second run from removing the new ones.
fn make_home(folder: &Path, disk: &Disk) -> std::io::Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    disk.make_folder(parent, 0o700)?;
    let parent = File::open(parent)?;
    parent.lock()?;
    if folder.symlink_metadata().is_err() && labels::beside(folder).exists() {
        std::fs::remove_file(labels::beside(folder))?;
    }
    disk.make_folder(folder, 0o700)
}

fn all_homes(caller: &Caller, disk: &Disk) -> Result<PathBuf, Error> {
    Ok(disk.resolve_trusted(&caller.cwd.join(caller.state_dir()).join("homes/v1"))?.path)
}

/// A named agent's homes have a folder to themselves, which no manifest reaches by taking the same `name`.
fn agents_folder(name: &AgentName, caller: &Caller, disk: &Disk) -> Result<PathBuf, Error> {
    Ok(all_homes(caller, disk)?.join("agents").join(name.to_string()))
}

/// A named agent's persistent homes: one for each folder that it has run from.
pub fn agent_homes(name: &AgentName, caller: &Caller) -> Result<Vec<PathBuf>, Error> {
    let folder = agents_folder(name, caller, &Disk::new(caller))?;
    let mut homes: Vec<_> = disk::names(&folder).map(|(home, _)| folder.join(home)).collect();
    homes.retain(|home| home.extension().is_none_or(|ending| ending != labels::ENDING));
    homes.sort();
    Ok(homes)
}

/// Removes them all, whatever the agent left in them.
pub fn remove_agent_homes(name: &AgentName, caller: &Caller) -> Result<(), Error> {
    let disk = Disk::new(caller);
    let folder = agents_folder(name, caller, &disk)?;
    if folder.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound) {
        return Ok(());
    }
    wipe(&folder).map_err(|cause| {
        let cause = format!("cannot remove all of it: {cause}");
        Error::path(&folder, cause, "stop the agent's runs, check that the folder is yours, and try again")
    })
}

/// The readable part is for people. The hash alone keeps homes apart.
pub(crate) fn kept_name(agent: Option<&str>, workspace: &Path) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    let readable: String = agent.unwrap_or("unnamed").chars().take(MAX_NAME).map(plain).collect();
    let key = [workspace.as_os_str().as_bytes(), b"\0", agent.unwrap_or_default().as_bytes()].concat();
    format!("{readable}-{}", digest(&key))
}

/// Where the program starts.
pub(crate) fn start_folder(layout: &mut Layout, policy: &Policy) -> PathBuf {
    let callers = layout.disk.resolve(&layout.caller.cwd).ok().filter(|found| found.kind == Kind::Folder);
    match callers.map(|found| found.path) {
        Some(cwd) if layout.is_granted(&cwd) => cwd,
        // A grant of `/` has no entry of its own.
        Some(cwd) if cwd.parent().is_none() && layout.is_granted(Path::new("/usr")) => cwd,
        _ => {
            // A coding agent would not fail there. It would work on nothing, and its work would be lost.
            if policy.models.iter().any(|route| Profile::of(&route.origin).is_some()) {
                let warning = "this folder is not granted, so the agent starts in an empty one that is not \
                               kept; to work here, pass --write . or add it to fs_write";
                layout.warnings.push(warning.to_owned());
            }
            let folder = free_path(layout, "/work", "/work");
            layout.set(&folder, Place::Scratch, &built_in("scratch space"));
            folder
        }
    }
}

/// Whether a file at this path, relative to the home, lands in the box's own home and covers nothing.
pub(crate) fn can_hold(view: &View, file: &Path) -> bool {
    let path = view.home.join(file);
    let is_own = |(root, entry): (&Path, &stockade_policy::Entry)| {
        root == view.home && matches!(entry.place, Place::Scratch | Place::Kept(_))
    };
    view.covering(&path).is_some_and(is_own) && !view.leads_to_entry(&path)
}

/// What earlier runs left at this path, relative to the home. No link is followed, and only a regular file counts.
pub fn kept_file(view: &View, file: &Path) -> Result<Option<Vec<u8>>, Error> {
    let Some(Place::Kept(home)) = view.entries.get(view.own_home()).map(|entry| &entry.place) else {
        return Ok(None);
    };
    let cannot = |cause: &dyn std::fmt::Display| {
        let cause = format!("[agent] settings cannot be merged into this: {cause}");
        Error::path(home.join(file), cause, "remove it, and the next run makes a new one")
    };
    let flags = OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let opened = rustix::fs::open(home, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .and_then(|home| rustix::fs::openat2(home, file, flags, Mode::empty(), how));
    let opened = match opened {
        Ok(opened) => File::from(opened),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO) => return Ok(None),
        Err(cause) => return Err(cannot(&cause)),
    };
    if !opened.metadata().is_ok_and(|found| found.is_file()) {
        return Ok(None);
    }
    let (most, mut bytes) = (MAX_SETTINGS_MB << 20, Vec::new());
    if opened.take(most + 1).read_to_end(&mut bytes).map_err(|cause| cannot(&cause))? as u64 > most {
        return Err(cannot(&format_args!("it is larger than {MAX_SETTINGS_MB} MiB")));
    }
    Ok(Some(bytes))
}

/// `files` and `settings` must never be written through a grant, onto the host.
pub(crate) fn check_files(layout: &Layout, agent: &Agent) -> Result<(), Error> {
    let files = agent.files.keys().map(|file| ("files", file));
    let mut all = files.chain(agent.settings.keys().map(|file| ("settings", file)));
    let Some((key, file)) = all.find(|(_, file)| !can_hold(&layout.view, file)) else { return Ok(()) };
    let path = layout.view.home.join(file);
    let cause = match layout.view.covering(&path).filter(|_| !layout.view.leads_to_entry(&path)) {
        Some((root, entry)) => {
            format!("it lies in {} ({}), not in the box's own home", shown(root), entry.origin)
        }
        None => "that folder holds a grant or a toolchain".to_owned(),
    };
    let cause = format!("[agent] {key} cannot write this, because {cause}");
    Err(Error::path(path, cause, format!("choose another path in {key}, or narrow the grant")))
}
