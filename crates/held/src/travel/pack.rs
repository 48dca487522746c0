//! Writes trees into a stream. No link is followed.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::{Item, Line, below, write_line};
use crate::disk::{self, Meta, Time};
use crate::error::Doing;
use crate::scan::MAX_PATH;
use crate::store::Stored;
use crate::{Result, What};

pub(super) struct Packer<'a> {
    pub to: &'a mut dyn Write,
    pub prefix: &'a Path,
    /// On the way back: the inode and change time with which each name arrived.
    pub before: Option<&'a HashMap<PathBuf, (u64, Time)>>,
    pub bytes: u64,
}

impl Packer<'_> {
    pub fn tree(&mut self, root: &Path, apart: &[PathBuf]) -> Result<()> {
        let is_ours = self.before.is_some();
        walk(self.prefix, root, apart, is_ours, &mut |path, folder, meta| self.entry(path, folder, meta))
    }

    pub fn end(self) -> Result<u64> {
        write_line(self.to, &Line::None)
            .and_then(|()| self.to.flush())
            .doing("send", Path::new("the files"))?;
        Ok(self.bytes)
    }

    fn entry(&mut self, path: &Path, folder: &OwnedFd, meta: &Meta) -> io::Result<()> {
        let (name, mode, size) = (disk::split(path).1, meta.node.mode, meta.node.size);
        let is_same = self.before.is_some_and(|all| all.get(path) == Some(&(meta.inode, meta.changed)));
        let mut content = None;
        let item = match (meta.node.what, &meta.node.target) {
            (What::Folder, _) => Item::Folder { mode },
            _ if is_same => Item::Same,
            (_, Some(target)) => Item::Link { target: Stored(target.clone()) },
            (What::Pipe, _) => Item::Pipe { mode },
            (What::File, _) => {
                content = match self.before {
                    Some(_) => Some(disk::own_file(folder, name)?),
                    None => match disk::file(folder, name) {
                        Err(cause) if is_out_of_reach(&cause) => return Ok(()),
                        file => Some(file?),
                    },
                };
                Item::File { mode, size, time: meta.modified }
            }
            _ => return Ok(()),
        };
        write_line(self.to, &Some((Stored(path.to_owned()), item)))?;
        if let Some(file) = content {
            if io::copy(&mut file.take(size), self.to)? < size {
                return Err(io::Error::other("it shrank while it was read"));
            }
            self.bytes = self.bytes.saturating_add(size);
        }
        Ok(())
    }
}

fn is_out_of_reach(cause: &io::Error) -> bool {
    cause.kind() == ErrorKind::PermissionDenied || disk::is_no_folder(cause)
}

/// Hands `each` every path of a tree, with its folder. A tree that `is_ours` has closed folders opened, as a name
/// that is passed over there would count as deleted.
pub(super) fn walk(
    prefix: &Path,
    root: &Path,
    apart: &[PathBuf],
    is_ours: bool,
    each: &mut dyn FnMut(&Path, &OwnedFd, &Meta) -> io::Result<()>,
) -> Result<()> {
    let top = disk::folder(prefix).doing("open", prefix)?;
    let open = |path: &Path| disk::folder_at(&top, &below(Path::new("."), path));
    let mut visit = |path: PathBuf, folder: &OwnedFd, queue: &mut Vec<PathBuf>| -> Result<()> {
        let meta = match Meta::at(folder, disk::split(&path).1) {
            Err(cause) if !is_ours && is_out_of_reach(&cause) => None,
            meta => meta.doing("send", &path)?,
        };
        let Some(meta) = meta else { return Ok(()) };
        each(&path, folder, &meta).doing("send", &path)?;
        if meta.is(What::Folder) {
            if is_ours && meta.node.mode & 0o500 != 0o500 {
                open(&path).and_then(|it| disk::set_mode(it, meta.node.mode | 0o500)).doing("open", &path)?;
            }
            queue.push(path);
        }
        Ok(())
    };
    let mut queue = Vec::new();
    visit(root.to_owned(), &open(disk::split(root).0).doing("open", root)?, &mut queue)?;
    while let Some(path) = queue.pop() {
        let (names, folder) = match open(&path).and_then(|folder| Ok((disk::names(&folder)?, folder))) {
            Err(cause) if !is_ours && is_out_of_reach(&cause) => continue,
            listed => listed.doing("send", &path)?,
        };
        for path in names.iter().map(|name| path.join(name)) {
            if path.as_os_str().len() <= MAX_PATH && !apart.contains(&path) {
                visit(path, &folder, &mut queue)?;
            }
        }
    }
    Ok(())
}
