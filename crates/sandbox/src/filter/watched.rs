//! The system calls that the supervisor hears of, and where each keeps its operands.

use super::Test::{AnyBit, Is, NoBit};
use super::calls::*;
use super::{Action, Rule, Test};
use crate::call::Use::{self, Ask, Change, Create, Make, Read};
use crate::plan::Watching;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Shape {
    Exec(Operand),
    /// How the file is used follows from the flags, the argument after the path.
    Open(Operand),
    /// As `Open`, but that argument points to the flags.
    OpenHow(Operand),
    Files(Operand, Option<Operand>),
    /// A change of mode that sets the set-group-id bit. With no operand, it is of the first argument's descriptor.
    SetGroup(Option<Operand>),
    Connect,
    Memfd,
    Duty(super::Duty),
}

/// A path argument.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand {
    /// The argument that holds the path.
    pub(crate) path: u8,
    /// Whether the argument before it is the folder that a relative path starts from.
    pub(crate) at: bool,
    pub(crate) used: Use,
    pub(crate) follow: Follow,
}

/// Whether a link at the end of the path is followed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Follow {
    Yes,
    No,
    /// Unless this argument has AT_SYMLINK_NOFOLLOW.
    Unless(u8),
    /// If this argument has AT_SYMLINK_FOLLOW.
    If(u8),
}
use Follow::{If, No, Unless, Yes};

pub(super) const fn path(path: u8, used: Use, follow: Follow) -> Operand {
    Operand { path, at: false, used, follow }
}

pub(super) const fn at(folder: u8, used: Use, follow: Follow) -> Operand {
    Operand { path: folder + 1, at: true, used, follow }
}

const EXECS: [(Syscall, Operand); 2] = [(execve, path(0, Read, Yes)), (execveat, at(0, Read, Unless(4)))];
pub(super) const OPENS: [(Syscall, Operand); 2] = [(open, path(0, Read, Yes)), (openat, at(0, Read, Yes))];
const WRITES: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

const ONE_FILE: &[(&[Syscall], Operand)] = &[
    (&[stat, access, chdir, statfs, getxattr, listxattr], path(0, Read, Yes)),
    (&[lstat, readlink, lgetxattr, llistxattr], path(0, Read, No)),
    (&[inotify_add_watch], path(1, Read, Yes)),
    (&[faccessat], at(0, Read, Yes)),
    (&[faccessat2], at(0, Read, Unless(3))),
    (&[readlinkat], at(0, Read, No)),
    (&[getxattrat, listxattrat], at(0, Read, Unless(2))),
    (&[truncate, chmod, chown, utime, utimes, setxattr, removexattr], path(0, Change, Yes)),
    (&[unlink, rmdir, lchown, lsetxattr, lremovexattr], path(0, Change, No)),
    (&[fchmodat, futimesat], at(0, Change, Yes)),
    (&[fchmodat2, utimensat], at(0, Change, Unless(3))),
    (&[fchownat], at(0, Change, Unless(4))),
    (&[setxattrat, removexattrat], at(0, Change, Unless(2))),
    (&[unlinkat], at(0, Change, No)),
    (&[mkdir, mknod], path(0, Make, No)),
    (&[mkdirat, mknodat], at(0, Make, No)),
    (&[symlink], path(1, Make, No)),
    (&[symlinkat], at(1, Make, No)),
];

/// With W_OK in their mode, the argument after the path.
pub(super) const MAY_WRITE: [(Syscall, Operand); 3] =
    [(access, path(0, Ask, Yes)), (faccessat, at(0, Ask, Yes)), (faccessat2, at(0, Ask, Unless(3)))];

const RENAMES: [(Syscall, Operand, Operand); 3] = [
    (rename, path(0, Change, No), path(1, Create, No)),
    (renameat, at(0, Change, No), at(2, Create, No)),
    (renameat2, at(0, Change, No), at(2, Create, No)),
];
const LINKS: [(Syscall, Operand, Operand); 2] =
    [(link, path(0, Change, No), path(1, Make, No)), (linkat, at(0, Change, If(4)), at(2, Make, No))];

/// These double as `fstat`, which names no file. The number is the argument that holds the flags.
const STATS: [(Syscall, u8); 2] = [(newfstatat, 3), (statx, 2)];

/// A root caller's box may not set the set-group-id bit, but folders pass it down and tools preserve it. So
/// the supervisor is asked, and sets it itself where the file is a folder. These come before the refusals.
pub(super) fn shared_folders() -> Vec<Rule> {
    let calls = [
        (chmod, Some(path(0, Change, Yes))),
        (fchmod, None),
        (fchmodat, Some(at(0, Change, Yes))),
        (fchmodat2, Some(at(0, Change, Unless(3)))),
    ];
    let rule = |(call, file): (Syscall, Option<Operand>)| {
        let mode = file.map_or(0, |file| file.path) + 1;
        let tests = vec![AnyBit(mode, libc::S_ISGID), NoBit(mode, libc::S_ISUID)];
        Rule { call, tests, action: Action::Watch(Shape::SetGroup(file)) }
    };
    calls.map(rule).into()
}

/// On an overlay, a folder may have to be made movable first. Each operand that moves is a `Change`.
pub(super) fn renames() -> Vec<Rule> {
    let rule =
        |call, tests, from, to| Rule { call, tests, action: Action::Watch(Shape::Files(from, Some(to))) };
    let exchange =
        rule(renameat2, vec![AnyBit(4, libc::RENAME_EXCHANGE)], at(0, Change, No), at(2, Change, No));
    [exchange].into_iter().chain(RENAMES.map(|(call, from, to)| rule(call, Vec::new(), from, to))).collect()
}

pub(super) fn rules(watching: Watching, listed: bool, held: bool) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut watch = |call, tests: &[Test], shape| {
        rules.push(Rule { call, tests: tests.to_vec(), action: Action::Watch(shape) })
    };
    watch(connect, &[], Shape::Connect);
    if listed {
        watch(memfd_create, &[], Shape::Memfd);
    }
    if listed || held || watching >= Watching::Light {
        EXECS.into_iter().for_each(|(call, program)| watch(call, &[], Shape::Exec(program)));
    }
    if watching >= Watching::Light {
        watch(creat, &[], Shape::Files(path(0, Create, Yes), None));
        watch(openat2, &[], Shape::OpenHow(at(0, Read, Yes)));
        for (call, file) in OPENS {
            let for_writing = [AnyBit(file.path + 1, WRITES)];
            watch(call, if watching == Watching::All { &[] } else { &for_writing }, Shape::Open(file));
        }
    }
    if watching == Watching::All {
        for (call, file) in MAY_WRITE {
            watch(call, &[AnyBit(file.path + 1, libc::W_OK as u32)], Shape::Files(file, None));
        }
        for &(calls, file) in ONE_FILE {
            calls.iter().for_each(|&call| watch(call, &[], Shape::Files(file, None)));
        }
        RENAMES
            .iter()
            .chain(&LINKS)
            .for_each(|&(call, from, to)| watch(call, &[], Shape::Files(from, Some(to))));
        for (call, flags) in STATS {
            let shape = Shape::Files(at(0, Read, Unless(flags)), None);
            watch(call, &[NoBit(flags, libc::AT_EMPTY_PATH as u32)], shape);
            watch(call, &[Is(0, libc::AT_FDCWD as u32)], shape);
        }
    }
    rules
}
