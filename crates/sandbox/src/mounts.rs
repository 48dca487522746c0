//! Builds the box's file tree from the plan's mounts, in order, and moves into it.
//!
//! Two file systems are ours. The *frame* holds the root folder and all else that we make, and turns
//! read-only at the end. The *scratch* holds every writable private folder, so one size bounds them all.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags};

use crate::error::{Result, Step};
use crate::overlay::Overlay;
use crate::plan::{HomeFile, Mount, Nesting, Plan, Source};
use crate::probe::Layer;
use crate::tree::{self, DEVICE, READ_ONLY, WRITABLE, below_root};
use crate::{family, sys};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// Terminals come from a pool that the whole machine shares.
const MAX_TERMINALS: &str = "256";

pub(crate) struct Built {
    pub(crate) root: OwnedFd,
    pub(crate) scratch: OwnedFd,
    pub(crate) sockets: Vec<UnixListener>,
}

/// Who owns the folder in which something is about to be placed.
#[derive(Clone, Copy, PartialEq)]
enum Ground {
    Frame,
    /// Scratch or kept space, where an earlier run may have left anything.
    Private,
    /// The user's own files, among which we make nothing.
    Host,
}

pub(crate) struct Builder {
    frame: OwnedFd,
    proc: OwnedFd,
    built: Built,
    /// The ground below each mount so far.
    grounds: Vec<(PathBuf, Ground)>,
    /// Mounted, and waiting for their place in the plan.
    overlays: Vec<(PathBuf, OwnedFd)>,
    /// The tree that stands in for the host's, if the box is another's child.
    family: Option<OwnedFd>,
    parts: u32,
    last_parent: Cell<Option<(PathBuf, Rc<OwnedFd>)>>,
}

impl Builder {
    /// Makes what every box has, which needs no plan.
    pub(crate) fn new() -> Result<Self> {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).needs(Layer::Namespaces, "use the mount namespace")?;
        // The kernel gives a fresh /proc only while the host's is in full view, so this comes first.
        let proc =
            tree::fresh("proc", &[], WRITABLE | libc::MOUNT_ATTR_NOEXEC).needs(Layer::Proc, "mount /proc")?;
        let mut builder = Self::frame(proc).needs(Layer::Namespaces, "make the box's root")?;
        builder.add_devices(Path::new("/dev")).step("make the box's /dev")?;
        Ok(builder)
    }

    /// Before Linux 6.15 an overlay's folders must be attached, so they go into the frame, out of the box's sight.
    pub(crate) fn add_overlay(
        &mut self,
        overlay: Overlay,
        lower: &OwnedFd,
        layer: &OwnedFd,
    ) -> io::Result<()> {
        let (lower_name, layer_name) = (self.next_part(), self.next_part());
        for (mount, name) in [(lower, &lower_name), (layer, &layer_name)] {
            make(&self.frame, name, FileType::Directory)?;
            tree::attach_at(mount, &self.frame, name)?;
        }
        let mount = overlay.mount(&lower_name, &layer_name)?;
        self.overlays.push((overlay.at, mount));
        Ok(())
    }

    pub(crate) fn add_itself(&self, mount: &OwnedFd) -> io::Result<()> {
        self.attach(mount, Path::new(family::ITSELF))
    }

    /// As an overlay's folders do, the parent's tree goes into the frame.
    pub(crate) fn take_from(&mut self, parent: OwnedFd) -> io::Result<()> {
        let name = self.next_part();
        make(&self.frame, &name, FileType::Directory)?;
        tree::attach_at(&parent, &self.frame, &name)?;
        self.family = Some(parent);
        family::obey_modes()
    }

    /// `host_mount` gives the mount for each `Host`, `Kept` and `Copy` source, in the plan's order.
    pub(crate) fn build(
        mut self,
        plan: &Plan,
        mut host_mount: impl FnMut(&Path, bool) -> io::Result<OwnedFd>,
    ) -> Result<Built> {
        let size = plan.limits.scratch_bytes;
        let options = [("size", &*size.to_string()), ("nr_inodes", &(size / 1024).to_string())];
        tree::reconfigure(&self.built.scratch, &options).step("size the scratch space")?;
        if plan.nesting == Nesting::None {
            sys::set_mount_flags(self.proc.as_fd(), READ_ONLY, None).step("make /proc read-only")?;
        }
        for Mount { at, source } in &plan.mounts {
            self.add(at, source, &mut host_mount).step(format_args!("put {} in the box", at.display()))?;
            let ground = match source {
                Source::Sealed | Source::Dev => Ground::Frame,
                Source::Scratch | Source::Kept(_) => Ground::Private,
                _ => Ground::Host,
            };
            self.grounds.push((at.clone(), ground));
        }
        for file in &plan.home_files {
            self.write_home_file(file).step(format_args!("write {} in the box", file.at.display()))?;
        }
        self.pin_all(&plan.pins)?;
        self.enter().needs(Layer::Namespaces, "enter the box's root")
    }

    fn frame(proc: OwnedFd) -> io::Result<Self> {
        // The frame is built on top of the host's /proc, the one folder that no plan takes anything from.
        let frame = tree::fresh("tmpfs", &[("mode", "755")], WRITABLE)?;
        tree::attach(&frame, tree::handle(CWD, Path::new("/proc"))?)?;
        rustix::process::fchdir(&frame)?;
        let (scratch_name, root_name) = (Path::new("scratch"), Path::new("root"));
        make(&frame, scratch_name, FileType::Directory)?;
        make(&frame, root_name, FileType::Directory)?;
        let (scratch, root) = (tree::fresh("tmpfs", &[], WRITABLE)?, tree::copy(&frame, root_name)?);
        tree::attach_at(&scratch, &frame, scratch_name)?;
        tree::attach_at(&root, &frame, root_name)?;
        let built = Built { root, scratch, sockets: Vec::new() };
        Ok(Self {
            frame,
            proc,
            built,
            grounds: Vec::new(),
            overlays: Vec::new(),
            family: None,
            parts: 0,
            last_parent: Cell::default(),
        })
    }

    fn add(
        &mut self,
        at: &Path,
        source: &Source,
        host_mount: &mut impl FnMut(&Path, bool) -> io::Result<OwnedFd>,
    ) -> io::Result<()> {
        let mount = match (source, self.ground(at)) {
            // What the frame can hold itself needs no mount.
            (Source::Sealed, Ground::Frame) => return self.folder(at).map(drop),
            (Source::Dev, _) if at == Path::new("/dev") => return Ok(()),
            (Source::File(content), Ground::Frame) => {
                let (parent, name) = self.parent(at)?;
                return create(parent, name, content, 0o644);
            }
            (Source::Link(target), Ground::Frame | Ground::Private) => return self.link(at, target),
            (Source::Link(_) | Source::Dev, _) => return Err(Errno::EXIST.into()),

            (Source::System | Source::Host { .. } | Source::Overlay, _)
                if let Some(parent) = &self.family =>
            {
                let writable = matches!(source, Source::Host { writable: true } | Source::Overlay);
                tree::copy_with(parent, below_root(at), if writable { WRITABLE } else { READ_ONLY })?
            }
            (Source::System, _) => tree::copy_with(CWD, at, READ_ONLY)?,
            (Source::Device, _) => tree::copy_with(CWD, at, DEVICE)?,
            (Source::Host { writable }, _) => host_mount(at, *writable)?,
            (Source::Kept(ours) | Source::Copy(ours), _) => host_mount(ours, true)?,
            (Source::Overlay, _) => {
                self.overlays.iter().find(|(path, _)| path == at).ok_or(Errno::NOENT)?.1.try_clone()?
            }
            (Source::ReadOnly, _) => tree::copy_with(&self.built.root, below_root(at), READ_ONLY)?,
            (Source::Proc, _) => self.proc.try_clone()?,
            (Source::Mask, _) => self.blank(tree::file_type(self.handle(at)?)?.is_dir())?,
            (Source::Sealed, _) => self.blank(true)?,
            (Source::File(content), _) => {
                let name = self.next_part();
                create(&self.frame, &name, content, 0o644)?;
                tree::copy(&self.frame, &name)?
            }
            (Source::Scratch, _) => {
                let (name, shared) = (self.next_part(), at.ends_with("tmp") || at.ends_with("shm"));
                rustix::fs::mkdirat(
                    &self.built.scratch,
                    &name,
                    Mode::from(if shared { 0o1777 } else { 0o700 }),
                )?;
                tree::copy(&self.built.scratch, &name)?
            }
            (Source::Socket, _) => {
                let name = self.next_part();
                self.built.sockets.push(UnixListener::bind(&name)?);
                tree::copy(&self.frame, &name)?
            }
        };
        self.attach(&mount, at)
    }

    fn add_devices(&mut self, dev: &Path) -> io::Result<()> {
        for name in DEVICES {
            self.attach(&tree::copy_with(CWD, &Path::new("/dev").join(name), DEVICE)?, &dev.join(name))?;
        }
        for (name, target) in DEVICE_LINKS {
            self.link(&dev.join(name), Path::new(target))?;
        }
        let options = [("ptmxmode", "666"), ("mode", "620"), ("max", MAX_TERMINALS)];
        self.attach(&tree::fresh("devpts", &options, DEVICE & !libc::MOUNT_ATTR_RDONLY)?, &dev.join("pts"))
    }

    fn write_home_file(&self, file: &HomeFile) -> io::Result<()> {
        let (parent, name) = self.parent(&file.at)?;
        if self.ground(&file.at) != Ground::Private {
            return Err(io::Error::other("that is outside the box's own home"));
        }
        if file.replace {
            remove(&parent, name)?;
        }
        match create(parent, name, &file.content, 0o600) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !file.replace => Ok(()),
            result => result,
        }
    }

    /// The kernel refuses to rename or remove what is a mount point anywhere in the namespace. So copies
    /// of the pinned paths are piled up out of sight, each the mount point of the next, under a blank.
    /// The paths that the program uses gain no mount, and renames in and out of them still work.
    fn pin_all(&mut self, pins: &[PathBuf]) -> Result<()> {
        let pile = |folders| Path::new(if folders { "/dev/.pins/folders" } else { "/dev/.pins/files" });
        let mut piles = std::collections::BTreeSet::new();
        for pin in pins {
            let step = format_args!("hold {} in place", pin.display());
            let mount = tree::copy_with(&self.built.root, below_root(pin), READ_ONLY).step(step)?;
            let folder = tree::file_type(&mount).step(step)?.is_dir();
            self.attach(&mount, pile(folder)).step(step)?;
            piles.insert(folder);
        }
        for folder in piles {
            self.blank(folder)
                .and_then(|blank| self.attach(&blank, pile(folder)))
                .step("hold paths in place")?;
        }
        Ok(())
    }

    fn enter(self) -> io::Result<Built> {
        // This reaches every mount of the frame at once.
        tree::reconfigure(&self.frame, &[("ro", "")])?;
        rustix::process::fchdir(&self.built.root)?;
        // This stacks the host's root on top of ours, from where one unmount takes all of it away.
        rustix::process::pivot_root(".", ".")?;
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(self.built)
    }

    fn ground(&self, at: &Path) -> Ground {
        // The paths are canonical, and bytes compare much faster than components.
        let below = |above: &Path| at.as_os_str().as_bytes().strip_prefix(above.as_os_str().as_bytes());
        let above =
            self.grounds.iter().rfind(|(above, _)| below(above).is_some_and(|rest| rest.starts_with(b"/")));
        above.map_or(Ground::Frame, |(_, ground)| *ground)
    }

    fn next_part(&mut self) -> PathBuf {
        self.parts += 1;
        self.parts.to_string().into()
    }

    /// A new empty folder, or a file that nobody may read.
    fn blank(&mut self, folder: bool) -> io::Result<OwnedFd> {
        let name = self.next_part();
        if folder {
            rustix::fs::mkdirat(&self.frame, &name, Mode::from(0o755))?;
        } else {
            create(&self.frame, &name, b"", 0)?;
        }
        Ok(tree::copy(&self.frame, &name)?)
    }

    fn handle(&self, at: &Path) -> io::Result<OwnedFd> {
        Ok(tree::handle(&self.built.root, below_root(at))?)
    }

    fn attach(&self, mount: &OwnedFd, at: &Path) -> io::Result<()> {
        let kind = if tree::file_type(mount)?.is_dir() { FileType::Directory } else { FileType::RegularFile };
        if self.ground(at) == Ground::Host {
            self.last_parent.take();
            return Ok(tree::attach(mount, self.handle(at)?)?);
        }
        let (parent, name) = self.parent(at)?;
        make(&parent, name, kind)?;
        Ok(tree::attach_at(mount, parent, name)?)
    }

    fn link(&self, at: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(at)?;
        match rustix::fs::symlinkat(target, &parent, name) {
            Err(Errno::EXIST) if tree::file_type(tree::handle(&parent, name)?)?.is_symlink() => {
                remove(&parent, name)?;
                Ok(rustix::fs::symlinkat(target, &parent, name)?)
            }
            result => Ok(result?),
        }
    }

    /// Opens the folder that holds `at`. Neighbours come in a row, so the last one is kept.
    fn parent<'p>(&self, at: &'p Path) -> io::Result<(Rc<OwnedFd>, &'p Path)> {
        let (parent, name) = at.parent().zip(at.file_name()).ok_or(Errno::INVAL)?;
        let folder = match self.last_parent.take() {
            Some((last, folder)) if last.as_os_str() == parent.as_os_str() => folder,
            _ => Rc::new(self.folder(parent)?),
        };
        self.last_parent.set(Some((parent.to_owned(), folder.clone())));
        Ok((folder, Path::new(name)))
    }

    /// Opens a folder in the box, making it where the ground is ours.
    fn folder(&self, at: &Path) -> io::Result<OwnedFd> {
        let open = || tree::open(&self.built.root, below_root(at), OFlags::PATH | OFlags::DIRECTORY);
        match open() {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) if self.ground(at) != Ground::Host => {}
            result => return Ok(result?),
        }
        let (parent, name) = self.parent(at)?;
        make(parent, name, FileType::Directory)?;
        Ok(open()?)
    }
}

/// Makes an empty file or folder, unless something is there. A link in a folder's place is one that an
/// earlier run left in a kept home: it is removed, never followed.
pub(crate) fn make(parent: impl AsFd, name: &Path, kind: FileType) -> io::Result<()> {
    let make = || match kind {
        FileType::Directory => rustix::fs::mkdirat(&parent, name, Mode::from(0o755)),
        _ => rustix::fs::mknodat(&parent, name, kind, Mode::from(0o644), 0),
    };
    match make() {
        Err(Errno::EXIST) if kind.is_dir() && tree::file_type(tree::handle(&parent, name)?)?.is_symlink() => {
            remove(&parent, name)?;
            Ok(make()?)
        }
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn create(parent: impl AsFd, name: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(parent, name, flags, Mode::from(mode))?).write_all(content)
}

pub(crate) fn remove(parent: impl AsFd, name: &Path) -> io::Result<()> {
    match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
