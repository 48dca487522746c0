//! Chooses the grants that end a denial of a path: enough to work, and little more.

use std::path::{Path, PathBuf};

use super::{Effect, Rules, fix};
use crate::path::holds_credentials;
use crate::text::shell_path;
use crate::{Flag, Grant, Place, is_credential};

/// Folders that everybody uses. A fix names a file in one of these, never the folder.
const SHARED: &[&str] =
    &["/tmp", "/var/tmp", "/dev/shm", "/run", "/var", "/var/log", "/opt", "/srv", "/mnt", "/home"];
const SYSTEM: &[&str] =
    &["/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/nix", "/gnu"];

/// For what no sensible grant would allow.
pub(super) const OUTSIDE: &str = "do that from outside the box";

/// What a denied step needs of a path.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Read,
    Write(Effect),
    Socket,
}

impl Rules {
    /// Tools write beside a file and rename, so a fix names the folder, unless that would hand over far more.
    /// `exactly`: the path has a rule of its own, to which a grant of its folder would lose.
    pub(super) fn write_fix(&self, path: &Path, effect: Effect, exactly: bool) -> String {
        let grant = |paths: &[&Path]| fix::add_paths(paths, "fs_write", Flag::Write);
        // A missing grant would be made as a folder, and refused if its name is odd.
        let make = |tool| fix::steps([format!("run `{tool} {}`", shell_path(path)), grant(&[path])]);
        let exactly = exactly || self.would_be_guarded(path);
        let folder = path.parent().filter(|folder| !self.is_too_wide(folder));
        let remedy = match (effect, folder) {
            (Effect::Name | Effect::Prune, _) if self.view.leads_to_entry(path) => return OUTSIDE.into(),
            (Effect::Name | Effect::Prune, _) if exactly && self.has_writable_folder(path) => grant(&[path]),
            (Effect::Name | Effect::Prune, Some(folder)) if exactly => grant(&[folder, path]),
            (Effect::Name | Effect::Prune, None) => return format!("use a granted folder, or {OUTSIDE}"),
            (_, Some(folder)) if !exactly => grant(&[folder]),
            (Effect::NewFile, _) => make("touch"),
            (Effect::NewFolder, _) => make("mkdir"),
            _ => grant(&[path]),
        };
        if is_system(path) { format!("write to the workspace instead, or {remedy}") } else { remedy }
    }

    /// Lifts each `fs_hide` over `path`, and grants what would still be lacking.
    pub(super) fn unhide_fix(&self, path: &Path, need: Need) -> Option<String> {
        let hiders: Vec<_> =
            self.view.withheld.iter().filter(|hider| path.starts_with(&hider.value)).collect();
        let mut steps = hiders.iter().map(|hider| fix::unhide(hider)).collect::<Option<Vec<_>>>()?;
        let is_hidden = |at: &Path| hiders.iter().any(|hider| at.starts_with(&hider.value));
        let granted = &self.policy.capabilities;
        let names = |grants: &[Grant<PathBuf>], at: &Path| grants.iter().any(|grant| grant.value == at);
        // Hidden grants are not in the view, and would come back.
        let unhidden = path.ancestors().find_map(|at| match is_hidden(at) {
            true if names(&granted.fs_write, at) => Some((at, &Place::Write)),
            true => names(&granted.fs_read, at).then_some((at, &Place::Read)),
            false => self.view.entries.get(at).map(|entry| (at, &entry.place)),
        });
        match (need, unhidden) {
            (Need::Socket, _) => steps.push(fix::add_socket(path)?),
            (_, Some((_, Place::Write))) => {}
            (Need::Read, Some((_, Place::Read | Place::System | Place::Guarded))) => {}
            (Need::Read, _) => steps.push(fix::add_path(path, "fs_read", Flag::Read)),
            (Need::Write(effect), _) => {
                steps.push(self.write_fix(path, effect, unhidden.is_some_and(|(at, _)| at == path)));
            }
        }
        (!hiders.is_empty()).then(|| fix::steps(steps))
    }

    fn has_writable_folder(&self, path: &Path) -> bool {
        let covering = path.parent().and_then(|folder| self.view.covering(folder));
        covering.is_some_and(|(_, entry)| entry.place == Place::Write)
    }

    /// These stay read-only in a writable folder.
    fn would_be_guarded(&self, path: &Path) -> bool {
        path.ends_with(".git/config") || self.policy.sources.iter().any(|source| source.path == path)
    }

    fn is_too_wide(&self, folder: &Path) -> bool {
        SHARED.iter().chain(SYSTEM).any(|wide| folder == Path::new(wide))
            || is_system(folder) && ["bin", "sbin", "lib"].iter().any(|name| folder.ends_with(name))
            || holds_credentials(folder, &self.view.home)
            || is_credential(folder, &self.view.home)
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}
