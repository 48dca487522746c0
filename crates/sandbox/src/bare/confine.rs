//! Landlock's rules for a bare box, where no mount stands before them.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::io::Errno;
use rustix::process;

use super::tree::DEVICES;
use crate::error::{Error, Result, Step};
use crate::plan::{Mount, Plan, Source};
use crate::probe::Layer;

/// The first version that keeps signals and abstract sockets inside.
const SCOPES: i32 = 6;
/// The first that would log each process that a signal to all of them spares.
const LOGS: i32 = 7;

/// The kernel's Landlock version, if it is enough for a bare box.
pub(crate) fn abi() -> Result<i32> {
    let abi = crate::confine::abi(true)?;
    let cause = || io::Error::other(format!("this kernel has version {abi}, and {SCOPES} is needed"));
    (abi >= SCOPES).then_some(abi).ok_or_else(|| Error::new("use Landlock", cause()).in_layer(Layer::Scopes))
}

/// In init. From here on a signal to all processes reaches those of the box, and no other.
pub(super) fn scope_signals() -> Result<()> {
    let logs = abi()? >= LOGS;
    let apply = || -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
        // A layer that does not allow renames across folders forbids them.
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(AccessFs::Refer)?.scope(Scope::Signal)?.create()?;
        let ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
        if logs { ruleset.log_same_exec(false)? } else { ruleset }.restrict_self()?;
        Ok(())
    };
    let can_signal_parent = || process::getppid().map(process::test_kill_process);
    let before = can_signal_parent();
    apply().map_err(io::Error::other).needs(Layer::Scopes, "keep signals inside the box")?;
    // Far too much rests on this to take it on trust.
    match (before, can_signal_parent()) {
        (Some(Ok(())), Some(Err(Errno::PERM))) => Ok(()),
        _ => Err(io::Error::other("the rule has no effect"))
            .needs(Layer::Scopes, "keep signals inside the box"),
    }
}

/// All but the right to execute. The rest of `/dev` and `/proc` is opened by the supervisor.
pub(crate) fn file_rules(plan: &Plan) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    use AccessFs::{
        Execute, IoctlDev, MakeBlock, MakeChar, ReadDir, ReadFile, ResolveUnix, Truncate, WriteFile,
    };

    let (write, device) = (
        !(Execute | MakeChar | MakeBlock | IoctlDev | ResolveUnix),
        ReadFile | WriteFile | Truncate | IoctlDev,
    );
    let mut rules = Vec::new();
    for Mount { at, source } in &plan.mounts {
        match source {
            Source::Host { writable: true } | Source::Kept(_) | Source::Scratch => {
                rules.push((at.clone(), write))
            }
            Source::Copy(copy) => rules.push((copy.clone(), write)),
            Source::Host { writable: false } | Source::System => {
                let mut parts = Vec::new();
                around_holes(&plan.mounts, at, &mut parts);
                rules.extend(parts.into_iter().map(|part| (part, ReadFile | ReadDir)));
            }
            Source::Device => rules.push((at.clone(), device | ReadDir)),
            Source::Dev => rules.extend(DEVICES.map(|name| (at.join(name), device))),
            _ => {}
        }
    }
    rules
}

/// The paths at and below `path` where the box is to find nothing of the host's.
pub(super) fn holes<'a>(mounts: &'a [Mount], path: &'a Path) -> impl Iterator<Item = &'a Path> {
    let is_hole = |source: &Source| match source {
        Source::File(content) => content.is_empty(),
        source => matches!(source, Source::Mask | Source::Sealed),
    };
    let holes = mounts.iter().filter(move |mount| is_hole(&mount.source) && mount.at.starts_with(path));
    holes.map(|mount| mount.at.as_path())
}

/// A rule holds for all that is below it. So a folder with a hole gets none, and its other entries one each.
fn around_holes(mounts: &[Mount], path: &Path, parts: &mut Vec<PathBuf>) {
    // Parents come first.
    match holes(mounts, path).next() {
        None => parts.push(path.to_owned()),
        Some(hole) if hole == path => {}
        Some(_) => {
            for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
                around_holes(mounts, &entry.path(), parts);
            }
        }
    }
}
