//! Changes to a file's mode, owner, times and attributes, for which Landlock has no rule. The supervisor opens
//! the file, sees where it lies, and changes that very file.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{
    self, AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use super::{Tree, path_of};
use crate::call::{FileUse, Thread, Use, arg};
use crate::filter::{Follow, Operand, What};

const MAX_ATTRIBUTE_BYTES: u64 = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Change {
    file: OwnedFd,
    to: To,
}

#[derive(Debug)]
enum To {
    Mode(u32),
    Owner(u32, u32),
    Times(Timestamps),
    Attribute(Vec<u8>, Vec<u8>, u32),
    NoAttribute(Vec<u8>),
}

impl Change {
    /// With no operand, the call is on the descriptor in its first argument.
    pub(super) fn read(
        thread: &Thread,
        operand: Option<Operand>,
        what: What,
        args: &[u64; 6],
    ) -> io::Result<(FileUse, Change)> {
        let first = operand.map_or(0, |operand| operand.path) + 1;
        let [one, two, three, four] = [0, 1, 2, 3].map(|index| arg(args, first + index));
        let to = match what {
            What::Mode => To::Mode(one as u32),
            What::Owner => To::Owner(one as u32, two as u32),
            What::Times(unit) => To::Times(times(thread, one, unit)?),
            What::Attribute if three > MAX_ATTRIBUTE_BYTES => return Err(Errno::TOOBIG.into()),
            What::Attribute => {
                To::Attribute(thread.string(one)?, thread.bytes(two, three as usize)?, four as u32)
            }
            What::NoAttribute => To::NoAttribute(thread.string(one)?),
        };
        // The calls that set times take no path to mean the descriptor.
        let number = arg(args, 0) as i32;
        let (used, file) = match operand.filter(|operand| !operand.at || arg(args, operand.path) != 0) {
            None => (FileUse::descriptor(number, Use::Change)?, thread.handle(number)?),
            Some(operand) => {
                let used = thread.file(operand, args)?;
                let from = if operand.at { number } else { libc::AT_FDCWD };
                let path = thread.string(arg(args, operand.path))?;
                let may_be_empty = |flags| arg(args, flags) as i32 & libc::AT_EMPTY_PATH != 0;
                if path.is_empty() && !matches!(operand.follow, Follow::Unless(flags) if may_be_empty(flags))
                {
                    return Err(Errno::NOENT.into());
                }
                let file = open(thread, from, &path, used.follow)?;
                (used, file)
            }
        };
        Ok((used, Change { file, to }))
    }

    pub(super) fn make(&self, tree: &Tree) -> io::Result<()> {
        if !tree.is_writable(&self.file)? {
            return Err(Errno::ACCESS.into());
        }
        let path = path_of(&self.file);
        Ok(match &self.to {
            To::Mode(mode) => {
                // The filter refuses the set-user-id bit. Only a folder may pass root's group on.
                let is_roots = mode & libc::S_ISGID != 0 && rustix::process::geteuid().is_root();
                if is_roots && !crate::tree::file_type(&self.file)?.is_dir() {
                    return Err(Errno::PERM.into());
                }
                fs::chmod(path, Mode::from_raw_mode(*mode))
            }
            &To::Owner(user, group) => {
                let given = |id| Some(id).filter(|id| *id != u32::MAX);
                fs::chown(path, given(user).map(Uid::from_raw), given(group).map(Gid::from_raw))
            }
            To::Times(times) => fs::utimensat(CWD, path, times, AtFlags::empty()),
            To::Attribute(name, value, flags) => {
                fs::setxattr(path, &name[..], value, XattrFlags::from_bits_retain(*flags))
            }
            To::NoAttribute(name) => fs::removexattr(path, &name[..]),
        }?)
    }
}

fn open(thread: &Thread, from: i32, path: &[u8], follow: bool) -> io::Result<OwnedFd> {
    // The C library goes this way to change a file without following a link.
    let own =
        path.strip_prefix(b"/proc/self/fd/").and_then(|number| str::from_utf8(number).ok()?.parse().ok());
    if let Some(number) = own.or(path.is_empty().then_some(from)) {
        return thread.handle(number);
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
    let from = (!path.starts_with(b"/")).then(|| thread.handle(from)).transpose()?;
    let from = from.as_ref().map_or(CWD, AsFd::as_fd);
    // In our /proc, the links to open files lead to ours.
    super::as_the_program(|| Ok(fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?))
}

/// `unit` is the nanoseconds in one of a time's second field, if it has one.
fn times(thread: &Thread, address: u64, unit: Option<i64>) -> io::Result<Timestamps> {
    let now = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
    if address == 0 {
        return Ok(Timestamps { last_access: now, last_modification: now });
    }
    let bytes = thread.bytes(address, if unit.is_some() { 32 } else { 16 })?;
    let fields: Vec<i64> = bytes.as_chunks().0.iter().map(|field| i64::from_ne_bytes(*field)).collect();
    let time = |tv_sec, part: i64| Timespec { tv_sec, tv_nsec: part.saturating_mul(unit.unwrap_or(0)) };
    let (last_access, last_modification) = match fields[..] {
        [read, written] => (time(read, 0), time(written, 0)),
        [read, read_part, written, written_part] => (time(read, read_part), time(written, written_part)),
        _ => return Err(Errno::FAULT.into()),
    };
    Ok(Timestamps { last_access, last_modification })
}
