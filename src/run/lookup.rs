//! Finds what a path that the program named leads to in the box, as the kernel is about to.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use rustix::io::Errno;
use stockade_policy::{Effect, Found, Subject, Walked, is_kernels};
use stockade_sandbox::{BoxFiles, Call, Use};

pub struct Lookup {
    /// Free of links and `..`.
    pub path: PathBuf,
    /// What the box has there.
    pub file: io::Result<Metadata>,
    /// Whether `path` is an open descriptor that has no path in the box: a pipe, a memfd, a removed file.
    pub nameless: bool,
    /// Whether `path` is a folder that the box lacks, and that the lookup had to pass to reach a `..`.
    stuck: bool,
}

/// What a call asks of the rules.
pub struct Access {
    pub writes: bool,
    pub found: Found,
    pub effect: Effect,
}

impl Lookup {
    pub fn found(&self) -> Found {
        match self.file {
            Ok(_) => Found::InBox,
            Err(_) if is_on_host(&self.path) => Found::HostOnly,
            Err(_) => Found::Nowhere,
        }
    }

    /// No file grant takes a socket, so a look at one that the box lacks is a matter for `sockets`.
    pub fn subject(self, access: &Access) -> Subject {
        let is_socket = |file: Metadata| file.file_type().is_socket();
        match (access.writes, access.found) {
            (true, _) => Subject::Write(self.path),
            (_, Found::HostOnly) if self.path.symlink_metadata().is_ok_and(is_socket) => {
                Subject::Socket(self.path)
            }
            _ => Subject::Read(self.path),
        }
    }

    pub fn access(&self, files: &BoxFiles, used: Use, syscall: &str) -> Access {
        let is = |start| syscall.starts_with(start);
        let found = self.found();
        let read = |effect| Access { writes: false, found, effect };
        let effect = match (used, found) {
            _ if self.stuck => return read(Effect::Look),
            (Use::Read, _) | (Use::Make, Found::InBox) => {
                return read(if is("open") { Effect::Use } else { Effect::Look });
            }
            (Use::Ask, _) => return Access { writes: true, found, effect: Effect::Use },
            _ if is("rename") || is("unlink") => Effect::Name,
            _ if is("rmdir") => Effect::Prune,
            (Use::Change, _) if is("link") => Effect::Link,
            (Use::Create, Found::Nowhere) => Effect::NewFile,
            (Use::Make, Found::Nowhere) if is("mkdir") => Effect::NewFolder,
            (Use::Make, Found::Nowhere) => Effect::Name,
            _ => Effect::Use,
        };
        // To open a device or a setting that only the host has is not to make one.
        let makes = used != Use::Change
            && (found == Found::Nowhere || found == Found::HostOnly && !is_kernels(&self.path));
        Access { writes: true, found: if makes { self.found_folder(files) } else { found }, effect }
    }

    fn found_folder(&self, files: &BoxFiles) -> Found {
        let folder = self.path.parent().unwrap_or(&self.path);
        match files.metadata(folder) {
            Ok(file) if file.is_dir() => Found::InBox,
            // With a slash at its end, a path finds only a folder.
            Err(_) if is_on_host(&folder.join("")) => Found::HostOnly,
            _ => Found::Nowhere,
        }
    }
}

/// An automounter may take a name for a server's and look it up, so none is asked about the program's.
fn is_on_host(path: &Path) -> bool {
    static MOUNTS: LazyLock<Vec<(PathBuf, bool)>> = LazyLock::new(|| {
        let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
        let mount = |line: &str| {
            let mut fields = line.split(' ').skip(1);
            Some((fields.next()?.replace("\\040", " ").into(), fields.next()? == "autofs"))
        };
        let mut mounts: Vec<_> = String::from_utf8_lossy(&table).lines().filter_map(mount).collect();
        let automatic: Vec<PathBuf> =
            mounts.iter().filter(|(_, auto)| *auto).map(|(at, _)| PathBuf::clone(at)).collect();
        mounts.retain(|(at, _)| automatic.iter().any(|above| at.starts_with(above)));
        mounts
    });
    let automatic = MOUNTS.iter().rfind(|(at, _)| path.starts_with(at)).is_some_and(|(_, auto)| *auto);
    !automatic && path.symlink_metadata().is_ok()
}

pub fn lookup(files: &BoxFiles, call: &Call, path: &Path, follow: bool) -> io::Result<Lookup> {
    let path = &*files.in_plan(path);
    // Most paths hold no link, and then one lookup settles them.
    if !path.components().any(|part| part == Component::ParentDir) {
        match files.metadata(path) {
            Ok(file) if follow && file.is_symlink() => {}
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {}
            file => {
                return Ok(Lookup { path: path.components().collect(), file, nameless: false, stuck: false });
            }
        }
    }
    let mut nameless = false;
    let read_link = |step: &Path| {
        // These two answer for whoever reads them.
        if step == Path::new("/proc/self") {
            return Ok(Some(call.pid.to_string().into()));
        } else if step == Path::new("/proc/thread-self") {
            return Ok(Some(format!("{}/task/{}", call.pid, call.thread).into()));
        }
        let target = files.read_link(step);
        let is_magic = step.starts_with("/proc") && step.iter().count() > 3;
        if is_magic
            && target.as_ref().is_some_and(|target| target.is_relative() || files.metadata(target).is_err())
        {
            nameless = true;
            return Ok(None);
        }
        Ok(target)
    };
    let is_folder = |step: &Path| files.is_passable(step);
    let Walked { path, stuck } = stockade_policy::walk(path, follow, read_link, is_folder)?;
    match files.metadata(&path) {
        Ok(_) if stuck => Err(Errno::NOTDIR.into()),
        file => Ok(Lookup { file, path, nameless, stuck }),
    }
}
