//! Finds the git folders inside a git folder: those of its linked worktrees and its submodules.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::FileType;

use super::folder::Folder;

/// The most folders that one walk opens.
pub(super) const MAX_FOLDERS: usize = 4096;
pub(super) const MAX_DEPTH: usize = 32;
const MAX_HEAD_BYTES: usize = 4096;

/// What a git folder is for, as its place tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Main,
    Worktree,
    Submodule,
}

pub(super) trait Visitor {
    fn git_folder(&mut self, folder: &Folder, role: Role);
    /// A link where git expects a folder. The walk does not follow it; git would.
    fn link(&mut self, parent: &Folder, name: &OsStr);
    fn fault(&mut self, path: &Path, error: io::Error);
    /// Whether the visitor comes to this folder by itself.
    fn knows(&self, _path: &Path) -> bool {
        false
    }
}

pub(super) struct Walk<'a, V> {
    visitor: &'a mut V,
    opened: usize,
}

impl<'a, V: Visitor> Walk<'a, V> {
    pub fn new(visitor: &'a mut V) -> Self {
        Walk { visitor, opened: 0 }
    }

    /// Visits `folder` and every git folder in it. A fault in one branch does not hide the others.
    pub fn from(&mut self, folder: &Folder, role: Role) {
        self.git_folder(folder, role, 0);
    }

    fn git_folder(&mut self, folder: &Folder, role: Role, depth: usize) {
        self.visitor.git_folder(folder, role);
        self.enter(folder, "worktrees".as_ref(), depth, Self::worktrees);
        self.enter(folder, "modules".as_ref(), depth, Self::submodules);
    }

    fn worktrees(&mut self, folder: &Folder, depth: usize) -> io::Result<()> {
        for (name, _) in folder.list()? {
            self.enter(folder, &name, depth, |walk, child, depth| {
                walk.git_folder(child, Role::Worktree, depth);
                Ok(())
            });
        }
        Ok(())
    }

    /// A submodule's name may hold slashes, so its git folder may lie at any depth.
    fn submodules(&mut self, folder: &Folder, depth: usize) -> io::Result<()> {
        for (name, kind) in folder.list()? {
            if matches!(kind, FileType::Directory | FileType::Symlink) {
                self.enter(folder, &name, depth, Self::submodule);
            }
        }
        Ok(())
    }

    fn submodule(&mut self, folder: &Folder, depth: usize) -> io::Result<()> {
        if may_be_git_folder(folder)? {
            self.git_folder(folder, Role::Submodule, depth);
        }
        // Git refuses to put one submodule's git folder straight inside another's.
        if is_git_folder(folder) { Ok(()) } else { self.submodules(folder, depth) }
    }

    fn enter(
        &mut self,
        parent: &Folder,
        name: &OsStr,
        depth: usize,
        then: impl FnOnce(&mut Self, &Folder, usize) -> io::Result<()>,
    ) {
        let result = parent.kind(name).and_then(|kind| match kind {
            Some(FileType::Symlink) => {
                self.visitor.link(parent, name);
                Ok(())
            }
            Some(FileType::Directory) if !self.visitor.knows(&parent.path.join(name)) => {
                if depth == MAX_DEPTH || self.opened == MAX_FOLDERS {
                    let limit = format!("more than {MAX_FOLDERS} folders, or more than {MAX_DEPTH} levels");
                    return Err(io::Error::other(format!("the git folder holds {limit}")));
                }
                self.opened += 1;
                parent.child(name)?.map_or(Ok(()), |child| then(self, &child, depth + 1))
            }
            _ => Ok(()),
        });
        if let Err(error) = result {
            self.visitor.fault(&parent.path.join(name), error);
        }
    }
}

/// False only where git would surely not take `folder` for a git folder.
fn may_be_git_folder(folder: &Folder) -> io::Result<bool> {
    let has = |name| folder.kind(name).map(|kind| kind.is_some());
    Ok(has("HEAD")? && (has("commondir")? || (has("objects")? && has("refs")?)))
}

/// True only where git surely would.
pub(super) fn is_git_folder(folder: &Folder) -> bool {
    let can_enter = |name| {
        let mode = folder.stat(name).ok().flatten().map_or(0, |stat| stat.st_mode);
        FileType::from_raw_mode(mode) == FileType::Directory && mode & 0o100 != 0
    };
    let is_head = |head: Vec<u8>| {
        head.starts_with(b"ref: refs/") || matches!(head.trim_ascii_end(), id if is_object_id(id))
    };
    folder.bytes("HEAD", MAX_HEAD_BYTES).is_some_and(is_head) && can_enter("objects") && can_enter("refs")
}

fn is_object_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}
