//! Makes trees of ours as a stream says. The stream may be hostile.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode};

use super::{Item, Line, read_line};
use crate::disk::{self, Meta};
use crate::error::Doing;
use crate::scan::MAX_PATH;
use crate::{Result, What};

const MAX_NAMES: usize = 4_000_000;
/// The most bytes in all paths.
const MAX_TEXT: usize = 512 << 20;
/// Each new name counts as so much content, since it takes room on the disk too.
const NAME_BYTES: u64 = 4096;

pub(super) struct Unpacker {
    /// Each root, and where its tree lies.
    pub roots: Vec<(PathBuf, PathBuf)>,
    /// A root, and a path in it at and below which the stream has no say.
    pub spared: Vec<(PathBuf, PathBuf)>,
    /// Whether each path so far is a folder.
    named: HashMap<PathBuf, bool>,
    /// These get their modes last.
    folders: Vec<(PathBuf, u32)>,
    text: usize,
    bytes_left: u64,
}

impl Unpacker {
    pub fn new(max_bytes: u64) -> Unpacker {
        let (roots, spared, named, folders) = Default::default();
        Unpacker { roots, spared, named, folders, text: 0, bytes_left: max_bytes }
    }

    pub fn all(&mut self, from: &mut dyn BufRead) -> Result<()> {
        while let Some((path, item)) = read_line::<Line>(from).doing("receive", Path::new("the files"))? {
            self.entry(&path.0, item, from).doing("receive", &path.0)?;
        }
        match self.roots.iter().find(|(root, _)| !self.named.contains_key(root)) {
            Some((root, _)) => Err(io::Error::other("the stream leaves it out")).doing("receive", root),
            None => Ok(()),
        }
    }

    fn root_of(&self, path: &Path) -> Option<&(PathBuf, PathBuf)> {
        let around = self.roots.iter().filter(|(root, _)| path.starts_with(root));
        around.max_by_key(|(root, _)| root.as_os_str().len())
    }

    fn is_spared(&self, root: &Path, path: &Path) -> bool {
        self.spared.iter().any(|(of, spared)| of == root && path.starts_with(spared))
    }

    /// The folder that holds our `path`, and the name in it.
    fn locate(&self, path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
        let (root, tree) = self.root_of(path).ok_or(io::ErrorKind::NotFound)?;
        let (above, top) = disk::split(tree);
        let inside = disk::joined(&Path::new(".").join(top), path.strip_prefix(root).unwrap_or(path));
        let (folder, name) = disk::split(&inside);
        Ok((disk::folder_at(disk::folder(above)?, folder)?, name.into()))
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.ok_or_else(|| io::Error::other("the changes are larger than max_file_mb"))?;
        Ok(())
    }

    fn entry(&mut self, path: &Path, item: Item, from: &mut dyn BufRead) -> io::Result<()> {
        let bytes = path.as_os_str().as_bytes();
        let mut names = bytes.split(|&byte| byte == b'/').skip(1);
        let is_plain = bytes.len() <= MAX_PATH && !names.any(|name| matches!(name, b"" | b"." | b".."));
        let root = self.root_of(path).filter(|_| is_plain).map(|(root, _)| root.clone());
        let root = root.ok_or_else(|| io::Error::other("it lies outside what was sent"))?;
        self.text += bytes.len();
        if self.named.len() >= MAX_NAMES || self.text > MAX_TEXT {
            return Err(io::Error::other("there are too many files"));
        }
        let size = if let Item::File { size, .. } = item { size } else { 0 };
        self.spend(size)?;
        let mut content = from.take(size);
        if self.is_spared(&root, path) {
            return io::copy(&mut content, &mut io::sink()).map(drop);
        }
        let has_folder = path == root || self.named.get(disk::split(path).0) == Some(&true);
        let is_folder = matches!(item, Item::Folder { .. });
        if !has_folder || self.named.insert(path.to_owned(), is_folder).is_some() {
            return Err(io::Error::other("it comes twice, or is in no folder"));
        }
        if matches!(item, Item::Same) {
            return Ok(());
        }
        let (folder, name) = self.locate(path)?;
        let name = name.as_os_str();
        let old = Meta::at(&folder, name)?;
        // No box could have put something else in the place of a grant.
        let stays = |old: &Meta| if is_folder { old.is(What::Folder) } else { old.is(What::File) };
        let is_fit = matches!(item, Item::Folder { .. } | Item::File { .. });
        if path == root && old.as_ref().is_some_and(|old| !is_fit || !stays(old)) {
            return Err(io::Error::other("it has come back as another kind of file"));
        }
        match &old {
            Some(old) if is_folder && old.is(What::Folder) => {}
            Some(old) => remove(&folder, name, old)?,
            None => self.spend(NAME_BYTES)?,
        }
        match item {
            Item::Folder { mode } => {
                if !old.is_some_and(|old| old.is(What::Folder)) {
                    fs::mkdirat(&folder, name, Mode::RWXU)?;
                }
                self.folders.push((path.to_owned(), mode & 0o1777));
                disk::set_mode(disk::handle(&folder, name)?, 0o700)
            }
            Item::File { mode, time, .. } => {
                let mut file = disk::create(&folder, name)?;
                if io::copy(&mut content, &mut file)? < size {
                    return Err(io::Error::other("the stream is cut short"));
                }
                disk::set_mode(&file, mode & 0o777)?;
                disk::set_time(&folder, name, disk::Time(time.0, time.1 % 1_000_000_000))
            }
            Item::Link { target } => Ok(fs::symlinkat(&target.0, &folder, name)?),
            Item::Pipe { mode } => {
                fs::mknodat(&folder, name, FileType::Fifo, Mode::RUSR, 0)?;
                disk::set_mode(disk::handle(&folder, name)?, mode & 0o777)
            }
            Item::Same => Ok(()),
        }
    }

    /// What was sent and has not come back was deleted.
    pub fn remove_unless_named(&self, path: &Path) -> io::Result<()> {
        let is_spared = self.root_of(path).is_none_or(|(root, _)| self.is_spared(root, path));
        if is_spared || self.named.contains_key(path) || self.named.get(disk::split(path).0) != Some(&true) {
            return Ok(());
        }
        let (folder, name) = self.locate(path)?;
        Meta::at(&folder, name.as_os_str())?.map_or(Ok(()), |old| remove(&folder, name.as_os_str(), &old))
    }

    pub fn close_folders(&mut self) -> Result<()> {
        // A place inside another comes after it, but so does all else that the outer one holds.
        self.folders.sort();
        for (path, mode) in self.folders.iter().rev() {
            let folder = self.locate(path).and_then(|(folder, name)| disk::folder_at(folder, &name));
            folder.and_then(|folder| disk::set_mode(folder, *mode)).doing("receive", path)?;
        }
        Ok(())
    }
}

fn remove(folder: &OwnedFd, name: &std::ffi::OsStr, old: &Meta) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    if old.is(What::Folder) {
        return stockade_host::remove_tree(
            &Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
        );
    }
    Ok(fs::unlinkat(folder, name, AtFlags::empty())?)
}
