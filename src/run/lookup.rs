//! Finds what a path that the program named leads to in the box, as the kernel is about to.

use std::fs::Metadata;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use rustix::io::Errno;
use stockade_policy::Found;
use stockade_sandbox::{BoxFiles, Call};

pub struct Lookup {
    /// Free of links and `..`.
    pub path: PathBuf,
    /// What the box has there.
    pub file: io::Result<Metadata>,
    /// Whether `path` is an open descriptor that has no path in the box: a pipe, a memfd, a removed file.
    pub nameless: bool,
}

impl Lookup {
    pub fn found(&self) -> Found {
        found(&self.path, &self.file)
    }
}

pub fn found(path: &Path, in_box: &io::Result<Metadata>) -> Found {
    match in_box {
        Ok(_) => Found::InBox,
        Err(_) if is_on_host(path) => Found::HostOnly,
        Err(_) => Found::Nowhere,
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
    // Most paths hold no link, and then one lookup settles them.
    if !path.components().any(|part| part == Component::ParentDir) {
        match files.metadata(path) {
            Ok(file) if follow && file.is_symlink() => {}
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {}
            file => return Ok(Lookup { path: path.components().collect(), file, nameless: false }),
        }
    }
    let mut nameless = false;
    let path = stockade_policy::resolve(path, follow, |step| {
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
    })?;
    Ok(Lookup { file: files.metadata(&path), path, nameless })
}
