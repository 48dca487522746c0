//! `run --review`: gives the box a stand-in for each writable grant, and holds what it changes there.

mod inspect;

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use stockade_gate::Gate;
use stockade_held::{Changes, Holding, How, Layer};
use stockade_host::Survey;
use stockade_policy::{Place, Policy, Transport, View, printable};
use stockade_sandbox::{Call, Observer, Overlay, Plan, Request, Sandbox, Source, Use};

use self::inspect::Findings;
use super::files::Files;
use crate::error::{Error, Result};
use crate::output;
use crate::summary::counted;

pub struct Review {
    holding: Holding,
    /// Each folder whose copy the program knew by another path, and that path.
    moved: Vec<(PathBuf, PathBuf)>,
}

/// The folders that a survey of this policy will make for its write grants, outermost first.
pub fn missing_folders(policy: &Policy) -> Vec<PathBuf> {
    let grants = policy.capabilities.fs_write.iter();
    let missing = grants.flat_map(|grant| grant.value.ancestors().take_while(|path| !path.exists()));
    std::collections::BTreeSet::from_iter(missing).into_iter().map(Path::to_owned).collect()
}

impl Review {
    /// Replaces each of the plan's writable mounts of the host. One that cannot be held is an error.
    pub fn begin(
        plan: &mut Plan,
        sandbox: &Sandbox,
        survey: &Survey,
        run_folder: &Path,
        made: &[PathBuf],
        quiet: bool,
    ) -> Result<Review> {
        let say = |words: String| (!quiet).then(|| output::note(&words));
        let (view, run_folder) = (&survey.rules.view, run_folder.canonicalize()?);
        let mut holding = hold(survey, &run_folder, made)?;
        for mount in plan.mounts.iter_mut().filter(|mount| mount.source == Source::Host { writable: true }) {
            let (root, covered, is_bare) = (&mount.at, covered(view, &mount.at), plan.bare.is_some());
            // Programs know it by this path alone, so a copy would be of no use.
            if is_bare && root == Path::new("/dev/shm") {
                say("--review does not hold changes to /dev/shm".to_owned());
                continue;
            }
            let found = inspect::inspect(root, &covered, &run_folder)?;
            if is_bare && !root.is_dir() {
                let cause =
                    format!("the landlock backend cannot hold changes to the single file {}", root.display());
                return Err(Error::new(cause).hint("grant its folder instead, or leave out --review"));
            }
            let tried =
                match is_bare.then(|| "this backend has no mounts".to_owned()).or(found.needs_copy.clone()) {
                    Some(reason) => Err(reason),
                    None => overlay(sandbox, root, &holding.add(root, How::Overlay, &covered)?),
                };
            mount.source = match tried {
                Ok(()) => {
                    say(format!(
                        "--review holds changes to {} in an overlay{}",
                        root.display(),
                        found.caveat()
                    ));
                    Source::Overlay
                }
                Err(reason) => {
                    check_room(root, &found, &reason, &run_folder)?;
                    say(format!("--review holds changes to {} in a copy, as {reason}", root.display()));
                    Source::Copy(holding.add(root, How::Copy, &covered)?.upper)
                }
            };
        }
        let moved = if plan.bare.is_some() { super::bare::move_to_copies(plan) } else { Vec::new() };
        if view.entries.values().any(|entry| matches!(entry.place, Place::Kept(_))) {
            say("--review does not hold changes to the persistent home".to_owned());
        }
        for tool in &survey.rules.policy.tools {
            if matches!(&tool.transport, Transport::Stdio { capabilities, .. } if !capabilities.fs_write.is_empty())
            {
                say(format!("--review does not hold what the tool server `{}` writes", tool.name));
            }
        }
        Ok(Review { holding, moved })
    }

    /// Call this once the box is dead. Records what is held, and gives the words for it.
    pub fn finish(self, gate: &Gate, run: &str) -> Result<String> {
        let changes = list(self.holding, run)?;
        gate.held(changes.list().len() as u64, changes.digest());
        let stale = super::bare::naming_a_copy(&changes, &self.moved).map(|path| {
            let path = printable(&path.to_string_lossy()).into_owned();
            format!("warning: {path} names the copy's path, and must be made again once applied")
        });
        stale.inspect(|words| output::note(words));
        Ok(words(&changes, run))
    }
}

/// Begins to hold a run's changes. `made` is what [`missing_folders`] gave before the survey.
pub fn hold(survey: &Survey, run_folder: &Path, made: &[PathBuf]) -> Result<Holding> {
    let mut holding = Holding::begin(run_folder)?;
    for folder in made.iter().filter_map(|folder| folder.canonicalize().ok()) {
        holding.made(&folder);
    }
    for path in &survey.unguarded {
        holding.runs_later(path, "it takes effect outside the box");
    }
    for (path, reason) in survey.read_by_git()? {
        holding.runs_later(&path, reason);
    }
    Ok(holding)
}

/// Lists what is held, hands its count and digest to `record`, and gives the words for it.
pub fn close(holding: Holding, run: &str, record: impl FnOnce(u64, &str)) -> Result<String> {
    let changes = list(holding, run)?;
    record(changes.list().len() as u64, changes.digest());
    Ok(words(&changes, run))
}

fn list(holding: Holding, run: &str) -> Result<Changes> {
    holding.finish().map_err(|cause| {
        Error::new(format!("cannot list the changes that run {run} holds: {cause}"))
            .hint(format!("your files are untouched; try `stockade diff {run}`, or `stockade discard {run}`"))
    })
}

fn words(changes: &Changes, run: &str) -> String {
    // As `diff` counts them.
    let shown = || changes.list().iter().filter(|change| !change.implied);
    let count = shown().count() as u64;
    let own = match shown().filter(|change| change.git.is_some()).count() {
        0 => String::new(),
        own => format!(", {own} of them to git's own files"),
    };
    let left_out = match changes.left_out() {
        ([first, ..], all) => {
            let (things, path) =
                (counted(all, "thing"), printable(&first.path.to_string_lossy()).into_owned());
            format!("\n  {things} could not be held, such as {path}: {}", first.reason)
        }
        _ => String::new(),
    };
    if count == 0 {
        return format!("nothing is held from run {run}{left_out}");
    }
    let later = match changes.list().iter().filter(|change| change.runs_later.is_some()).count() {
        0 => String::new(),
        later => format!("; {later} would later run outside the box"),
    };
    format!(
        "run {run} holds {}{own}{later}{left_out}\n  see      stockade diff {run}\n  apply    stockade apply {run}\n  \
             discard  stockade discard {run}",
        counted(count, "change")
    )
}

/// The paths below `root` at which the box sees something other than its stand-in.
fn covered(view: &View, root: &Path) -> Vec<PathBuf> {
    let below = view.entries.iter().filter(|(path, _)| path.starts_with(root) && *path != root);
    // What is guarded is the stand-in's own, made read-only.
    below.filter(|(_, entry)| entry.place != Place::Guarded).map(|(path, _)| path.clone()).collect()
}

/// Mounts the overlay, or gives the reason for a copy.
fn overlay(sandbox: &Sandbox, root: &Path, Layer { upper, work }: &Layer) -> std::result::Result<(), String> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let layer = upper.parent().unwrap_or(upper);
    let prepare = || {
        // Without such attributes the kernel mounts all the same, and fails later, when a removed folder is made again.
        rustix::fs::setxattr(work, "user.stockade", b"", rustix::fs::XattrFlags::empty())?;
        let (uid, gid) = stockade_sandbox::stands_for(&root.symlink_metadata()?);
        [layer, upper, work].into_iter().try_for_each(|folder| chown(folder, Some(uid), Some(gid)))
    };
    prepare().map_err(|cause| format!("the state folder's file system cannot take an overlay: {cause}"))?;
    let overlay =
        Overlay { at: root.to_owned(), layer: layer.to_owned(), upper: name(upper), work: name(work) };
    sandbox.overlay(overlay).map_err(|cause| format!("stockade {cause}"))
}

fn check_room(root: &Path, found: &Findings, reason: &str, run_folder: &Path) -> Result<()> {
    let space = rustix::fs::statvfs(run_folder)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    // A file system that reports no size has no bound.
    if space.f_blocks == 0 || found.bytes <= free {
        return Ok(());
    }
    let (root, needed, free) = (root.display(), found.bytes.div_ceil(1 << 20), free >> 20);
    let cause =
        format!("--review needs a copy of {root}, as {reason}; that takes {needed} MB, and {free} are free");
    Err(Error::new(cause).hint("grant less, or set XDG_STATE_HOME to a folder with more room"))
}

/// Readies the folders that a waiting rename is to move. The kernel then does the call, or refuses it.
pub fn prepare_rename(observer: &Observer, files: &Files, call: &Call) {
    let (Request::Files(operands), true) = (&call.request, !observer.overlays().is_empty()) else { return };
    let Ok(found) = operands.iter().map(|file| files.find(call, file)).collect::<std::io::Result<Vec<_>>>()
    else {
        return;
    };
    let mount = |path: &Path| files.gate.rules().view.covering(path.parent()?).map(|(at, _)| at);
    let [from, to] = found.as_slice() else { return };
    let has_folder = to.path.parent().is_some_and(|folder| files.tree.metadata(folder).is_ok());
    // These calls fail or do nothing, so a rebuild would be in vain.
    if to.path.starts_with(&from.path) || !has_folder || mount(&from.path) != mount(&to.path) {
        return;
    }
    for (operand, at) in operands.iter().zip([from, to]) {
        // A folder that the host lacks has no lower part.
        if operand.used == Use::Change
            && at.file.as_ref().is_ok_and(fs::Metadata::is_dir)
            && mount(&at.path).is_some_and(|root| observer.overlays().iter().any(|overlay| overlay == root))
            && at.path.symlink_metadata().is_ok_and(|real| real.is_dir())
        {
            observer.make_movable(&at.path);
        }
    }
}
