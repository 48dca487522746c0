//! What the filter adds where no namespace stands between the program and the host.

use libc::{EAFNOSUPPORT, ENOSYS, EPROTONOSUPPORT};

use super::Test::{AnyBit, Is, IsNot, NoBit};
use super::calls::*;
use super::table::{self, GROUP, Group};
use super::watched::Follow::{No, Unless, Yes};
use super::watched::{MAY_WRITE, OPENS, at, path};
use super::{Action, Operand, Rule, Shape, Test};
use crate::bare::fences::{MIN_HOPS, MIN_TTL, PORT_RANGE};
use crate::call::Use::{Change, Read};
use crate::plan::Nesting;

/// A call that the supervisor carries out, or must agree to.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Duty {
    Socket,
    Connect,
    Bind,
    Listen,
    /// This argument names a process.
    Process(u8),
    /// The second argument names a process group to join.
    Join,
    /// With no operand, the file is the first argument's descriptor. The new value comes after either.
    Change(Option<Operand>, What),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum What {
    Mode,
    Owner,
    /// With the nanoseconds in a unit of each time's second field.
    Times(Option<i64>),
    Attribute,
    NoAttribute,
}

const UNIX: u32 = libc::AF_UNIX as u32;
/// The bits that every kind of socket but a stream has one of.
const NOT_STREAM: u32 = 0xe;
const IOPRIO_WHO_PROCESS: u32 = 1;
/// Both together ask for neither. Such an open still starts a device, and lets its caller take a lease.
const WRITE_ONLY: u32 = libc::O_WRONLY as u32;
const READ_WRITE: u32 = libc::O_RDWR as u32;

pub(super) const GROUPS: &[Group] = &[
    Group {
        reason: "System V objects and message queues are shared with the host",
        errno: ENOSYS,
        always: &[
            shmget, shmat, shmctl, semget, semop, semtimedop, semctl, msgget, msgsnd, msgrcv, msgctl,
            mq_open, mq_unlink,
        ],
        ..GROUP
    },
    Group {
        reason: "the network is the host's, so the box has only TCP and Unix sockets",
        errno: EPROTONOSUPPORT,
        sometimes: &[
            ("socket(netlink)", socket, &[Is(0, libc::AF_NETLINK as u32)]),
            ("socket(datagram)", socket, &[Is(0, libc::AF_INET as u32), AnyBit(1, NOT_STREAM)]),
            ("socket(datagram)", socket, &[Is(0, libc::AF_INET6 as u32), AnyBit(1, NOT_STREAM)]),
        ],
        ..GROUP
    },
    Group {
        reason: "it would change a process outside the box",
        sometimes: &[
            (crate::bare::OTHER_PROCESS, setpriority, &[IsNot(0, 0)]),
            (crate::bare::OTHER_PROCESS, ioprio_set, &[IsNot(0, IOPRIO_WHO_PROCESS)]),
        ],
        ..GROUP
    },
    Group {
        reason: "it changes a file that is open only for reading",
        errno: libc::EOPNOTSUPP,
        sometimes: &[
            // FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION and ext4's own.
            ("ioctl(file flags)", ioctl, &[Is(1, 0x4008_6602)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x401c_5820)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x4008_7602)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x4008_6604)]),
            // FS_IOC_ENABLE_VERITY, FS_IOC_SET_ENCRYPTION_POLICY, BTRFS_IOC_SUBVOL_SETFLAGS.
            ("ioctl(file flags)", ioctl, &[Is(1, 0x4080_6685)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x800c_6613)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x4008_941a)]),
            // FAT_IOCTL_SET_ATTRIBUTES.
            ("ioctl(file flags)", ioctl, &[Is(1, 0x4004_7211)]),
            // Btrfs makes, snapshots and removes subvolumes without asking Landlock. Each call has two versions.
            ("ioctl(file flags)", ioctl, &[Is(1, 0x5000_940e)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x5000_9418)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x5000_9401)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x5000_9417)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x5000_940f)]),
            ("ioctl(file flags)", ioctl, &[Is(1, 0x5000_943f)]),
            ("ioctl(file flags)", file_setattr, &[]),
        ],
        ..GROUP
    },
    Group {
        reason: "Landlock does not check an open that neither reads nor writes",
        errno: libc::EACCES,
        sometimes: &[
            ("open(ioctl only)", open, &[AnyBit(1, WRITE_ONLY), AnyBit(1, READ_WRITE)]),
            ("open(ioctl only)", openat, &[AnyBit(2, WRITE_ONLY), AnyBit(2, READ_WRITE)]),
        ],
        ..GROUP
    },
    Group {
        reason: "the filter cannot see its flags; programs fall back on an older call",
        errno: ENOSYS,
        always: &[openat2],
        ..GROUP
    },
];

#[rustfmt::skip]
const CHANGES: &[(Syscall, Option<Operand>, What)] = &[
    (chmod, Some(path(0, Change, Yes)), What::Mode),
    (fchmod, None, What::Mode),
    (fchmodat, Some(at(0, Change, Yes)), What::Mode),
    (fchmodat2, Some(at(0, Change, Unless(3))), What::Mode),
    (chown, Some(path(0, Change, Yes)), What::Owner),
    (lchown, Some(path(0, Change, No)), What::Owner),
    (fchown, None, What::Owner),
    (fchownat, Some(at(0, Change, Unless(4))), What::Owner),
    (utime, Some(path(0, Change, Yes)), What::Times(None)),
    (utimes, Some(path(0, Change, Yes)), What::Times(Some(1000))),
    (futimesat, Some(at(0, Change, Yes)), What::Times(Some(1000))),
    (utimensat, Some(at(0, Change, Unless(3))), What::Times(Some(1))),
    (setxattr, Some(path(0, Change, Yes)), What::Attribute),
    (lsetxattr, Some(path(0, Change, No)), What::Attribute),
    (fsetxattr, None, What::Attribute),
    (removexattr, Some(path(0, Change, Yes)), What::NoAttribute),
    (lremovexattr, Some(path(0, Change, No)), What::NoAttribute),
    (fremovexattr, None, What::NoAttribute),
];

/// Calls that the kernel allows on any process of the same user, with the argument that names it.
#[rustfmt::skip]
const AIMED: [(Syscall, u8); 7] = [
    (setpriority, 1), (ioprio_set, 1), (prlimit64, 0),
    (sched_setaffinity, 0), (sched_setparam, 0), (sched_setscheduler, 0), (sched_setattr, 0),
];

/// All but the rules that only observe. `guards_sockets`: whether Landlock keeps the host's named sockets closed.
pub(super) fn rules(root: bool, guards_sockets: bool) -> Vec<Rule> {
    let rule = |call, tests: &[Test], action| Rule { call, tests: tests.to_vec(), action };
    let duty = |call, tests: &[Test], duty| rule(call, tests, Action::Watch(Shape::Duty(duty)));
    let quietly = |call, tests: &[Test], errno| rule(call, tests, Action::Refuse { errno, name: None });
    let mut rules = vec![
        // It seems to succeed. Had it, the supervisor could no longer read the caller's calls.
        quietly(prctl, &[Is(0, libc::PR_SET_DUMPABLE as u32)], 0),
        // Programs then open a new terminal by its name, and set attributes by the older calls.
        quietly(ioctl, &[Is(1, libc::TIOCGPTPEER as u32)], ENOSYS),
        quietly(setxattrat, &[], ENOSYS),
        quietly(removexattrat, &[], ENOSYS),
    ];
    // The last would put a connection off until the first write, when another server may have the port.
    for (level, name) in [PORT_RANGE, MIN_TTL, MIN_HOPS, (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT)] {
        rules.push(quietly(setsockopt, &[Is(1, level as u32), Is(2, name as u32)], libc::ENOPROTOOPT));
    }
    if !guards_sockets {
        // A connected stream can reach nothing else. A datagram socket can, even one of a pair.
        rules.push(quietly(socket, &[Is(0, UNIX)], EAFNOSUPPORT));
        rules.push(quietly(socketpair, &[AnyBit(1, libc::SOCK_DGRAM as u32)], EAFNOSUPPORT));
    }
    for &(call, file, what) in CHANGES {
        let plain = [NoBit(file.map_or(0, |file| file.path) + 1, libc::S_ISUID)];
        rules.push(duty(
            call,
            if matches!(what, What::Mode) { &plain } else { &[] },
            Duty::Change(file, what),
        ));
    }
    rules.extend(GROUPS.iter().flat_map(Group::rules));
    rules.extend(table::rules(Nesting::None, root, false));
    rules.extend(AIMED.map(|(call, target)| duty(call, &[IsNot(target, 0)], Duty::Process(target))));
    rules.push(duty(setpgid, &[IsNot(1, 0)], Duty::Join));
    rules.push(duty(socket, &[IsNot(0, UNIX)], Duty::Socket));
    let ports = [(connect, Duty::Connect), (bind, Duty::Bind), (listen, Duty::Listen)];
    rules.extend(ports.map(|(call, what)| duty(call, &[], what)));

    // A path that starts at an open folder goes at the kernel's speed, which is how a tree is searched.
    let from_here = |file: Operand| Vec::from_iter(file.at.then_some(Is(0, libc::AT_FDCWD as u32)));
    rules.extend(OPENS.map(|(call, file)| rule(call, &from_here(file), Action::Watch(Shape::Open(file)))));
    rules.extend(MAY_WRITE.map(|(call, file)| {
        let tests = [from_here(file), vec![NoBit(file.path + 1, libc::W_OK as u32)]].concat();
        rule(call, &tests, Action::Watch(Shape::Files(Operand { used: Read, ..file }, None)))
    }));
    rules
}
