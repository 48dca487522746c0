//! A folder that the boxed program can write, held open. Nothing here follows a link, blocks or reads without bound.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

/// The most names that are listed in one folder.
const MAX_NAMES: usize = 4096;
/// How often a call is tried again after giving ourselves back the rights for it.
const MAX_RETRIES: usize = 8;

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(super) struct Folder {
    fd: OwnedFd,
    pub path: PathBuf,
    /// Whether rights that were taken away with `chmod` are restored. Only the guard changes the disk.
    mends: bool,
}

/// What a name holds, for one who wants a file.
pub(super) enum Content {
    Missing,
    File(Vec<u8>, Stat),
    /// Something else, or too much; the text says which.
    Unfit(&'static str),
}

impl Folder {
    /// Opens a canonical path.
    pub fn open(path: &Path) -> io::Result<Folder> {
        let fd =
            fs::openat2(fs::CWD, path, READ | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        Ok(Folder { fd, path: path.to_owned(), mends: false })
    }

    pub fn mending(self) -> Folder {
        Folder { mends: true, ..self }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Runs `call`. If access is refused, gives the owner back the rights to this folder and to `child` in it.
    pub fn insist<T>(
        &self,
        child: Option<&OsStr>,
        mut call: impl FnMut(BorrowedFd) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        for _ in 0..MAX_RETRIES {
            match call(self.fd()) {
                Err(Errno::ACCESS) if self.mends => {}
                result => return result,
            }
            // Whether these work shows in the next try.
            let _ = restore_rights(self.fd());
            if let Some(Ok(child)) =
                child.map(|name| fs::openat(self.fd(), name, READ | OFlags::PATH, Mode::empty()))
            {
                let _ = restore_rights(child.as_fd());
            }
        }
        call(self.fd())
    }

    pub fn stat(&self, name: impl AsRef<OsStr>) -> io::Result<Option<Stat>> {
        match self.insist(None, |fd| fs::statat(fd, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)) {
            Err(Errno::NOENT) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    pub fn kind(&self, name: impl AsRef<OsStr>) -> io::Result<Option<FileType>> {
        Ok(self.stat(name)?.map(|stat| FileType::from_raw_mode(stat.st_mode)))
    }

    /// The folder `name`; `None` if that is missing, a link or anything else.
    pub fn child(&self, name: impl AsRef<OsStr>) -> io::Result<Option<Folder>> {
        let name = name.as_ref();
        match self.insist(Some(name), |fd| fs::openat(fd, name, READ | OFlags::DIRECTORY, Mode::empty())) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            result => Ok(Some(Folder { fd: result?, path: self.path.join(name), mends: self.mends })),
        }
    }

    /// Calls `visit` with the folder at `path`, which is this one or lies below it, if it is there.
    pub fn at(&self, path: &Path, visit: impl FnOnce(&Folder) -> io::Result<()>) -> io::Result<()> {
        let mut below = None;
        for name in path.strip_prefix(&self.path).map_err(io::Error::other)? {
            below = below.as_ref().unwrap_or(self).child(name)?;
            if below.is_none() {
                return Ok(());
            }
        }
        visit(below.as_ref().unwrap_or(self))
    }

    /// The target of `name`, if that is a link.
    pub fn link(&self, name: impl AsRef<OsStr>) -> io::Result<Option<PathBuf>> {
        match self.insist(None, |fd| fs::readlinkat(fd, name.as_ref(), Vec::new())) {
            Err(Errno::NOENT | Errno::INVAL) => Ok(None),
            result => Ok(Some(OsString::from_vec(result?.into_bytes()).into())),
        }
    }

    pub fn read(&self, name: impl AsRef<OsStr>, max_bytes: usize) -> io::Result<Content> {
        let name = name.as_ref();
        let flags = READ | OFlags::NONBLOCK | OFlags::NOCTTY;
        match self.insist(Some(name), |fd| fs::openat(fd, name, flags, Mode::empty())) {
            Err(Errno::NOENT) => Ok(Content::Missing),
            Err(Errno::LOOP) => Ok(Content::Unfit("a link")),
            Err(Errno::NXIO) => Ok(Content::Unfit("not a plain file")),
            Err(Errno::WOULDBLOCK) => Ok(Content::Unfit("locked against reading")),
            result => read_open(result?, max_bytes),
        }
    }

    /// The bytes of `name`, if that is a plain file which can be read.
    pub fn bytes(&self, name: impl AsRef<OsStr>, max_bytes: usize) -> Option<Vec<u8>> {
        match self.read(name, max_bytes) {
            Ok(Content::File(bytes, _)) => Some(bytes),
            _ => None,
        }
    }

    pub fn list(&self) -> io::Result<Vec<(OsString, FileType)>> {
        self.list_up_to(MAX_NAMES)
    }

    pub fn list_up_to(&self, max_names: usize) -> io::Result<Vec<(OsString, FileType)>> {
        let mut names = Vec::new();
        for entry in self.insist(None, |fd| Dir::read_from(fd))? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if names.len() == max_names {
                return Err(io::Error::other(format!("it holds more than {max_names} names")));
            }
            let kind = match entry.file_type() {
                FileType::Unknown => self.kind(name)?.unwrap_or(FileType::Unknown),
                kind => kind,
            };
            names.push((name.to_owned(), kind));
        }
        Ok(names)
    }
}

/// Reads a file of the user's own, which may well be a link into a folder of dotfiles.
pub(super) fn read_path(path: &Path, max_bytes: usize) -> Option<Vec<u8>> {
    // Opening a device can have effects, so look first.
    path.is_file().then_some(())?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match read_open(fs::open(path, flags, Mode::empty()).ok()?, max_bytes) {
        Ok(Content::File(bytes, _)) => Some(bytes),
        _ => None,
    }
}

fn read_open(fd: OwnedFd, max_bytes: usize) -> io::Result<Content> {
    let stat = fs::fstat(&fd)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Ok(Content::Unfit("not a plain file"));
    }
    let Some(size) = usize::try_from(stat.st_size).ok().filter(|&size| size <= max_bytes) else {
        return Ok(Content::Unfit("too large"));
    };
    let mut bytes = Vec::with_capacity(size + 1);
    File::from(fd).take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(if bytes.len() > max_bytes { Content::Unfit("too large") } else { Content::File(bytes, stat) })
}

fn restore_rights(fd: BorrowedFd) -> Result<(), Errno> {
    let stat = fs::fstat(fd)?;
    let rights = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Mode::RWXU,
        FileType::RegularFile => Mode::RUSR | Mode::WUSR,
        _ => return Ok(()),
    };
    // `fchmod` refuses an O_PATH descriptor. This path leads to the very file that is held, whatever its name is now.
    fs::chmod(format!("/proc/self/fd/{}", fd.as_raw_fd()), Mode::from_raw_mode(stat.st_mode) | rights)
}
