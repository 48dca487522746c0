//! Tells who listens on a Unix socket in a folder that both the host and the box can write.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// File times come from a clock that can be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub enum Owner {
    Box,
    Host,
    /// It is left over from before the run, and no process that we can see listens there.
    Nobody,
}

/// A bare box's sockets are in the host's table too. There Landlock tells the two apart.
pub fn owner(path: &Path, socket: &Metadata, started: SystemTime, is_bare: bool) -> Owner {
    let made = socket.created().or_else(|_| socket.modified());
    let is_new = made.is_ok_and(|made| made + CLOCK_TICK >= started);
    if !(is_bare && is_new) && host_has_bound(path) {
        Owner::Host
    } else if is_new {
        Owner::Box
    } else {
        Owner::Nobody
    }
}

/// The kernel lists each socket by the path that it was bound with, which may be relative or hold links.
fn host_has_bound(path: &Path) -> bool {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    table.split(|&byte| byte == b'\n').filter_map(bound_path).any(|bound| {
        bound.file_name() == path.file_name()
            && (bound.is_relative() || fs::canonicalize(bound).is_ok_and(|bound| bound == path))
    })
}

/// What follows a line's seven padded columns.
fn bound_path(line: &[u8]) -> Option<&Path> {
    let after_column =
        |rest: &[u8]| rest.trim_ascii_start().splitn(2, |&byte| byte == b' ').nth(1).map(<[u8]>::len);
    let mut rest = line;
    for _ in 0..7 {
        rest = rest.get(rest.len() - after_column(rest)?..)?;
    }
    Some(Path::new(OsStr::from_bytes(rest)))
}
