//! The system calls that the box refuses, each with its reason. A refusal is an errno, never a kill,
//! since runtimes probe for features and carry on without them.

use libc::{EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};

use super::Test::{AnyBit, Is, IsNot};
use super::calls::*;
use super::{Action, RefusedCall, Rule, Test};
use crate::plan::Nesting;

pub(super) const FOREIGN_ABI: &str = "foreign_abi";

pub(super) struct Group {
    pub(super) reason: &'static str,
    pub(super) errno: i32,
    /// The nesting from which these calls are allowed.
    pub(super) lifted: Option<Nesting>,
    pub(super) always: &'static [Syscall],
    /// A name for the refusal, the call, and the tests that must all hold.
    pub(super) sometimes: &'static [(&'static str, Syscall, &'static [Test])],
}

pub(super) const GROUP: Group = Group { reason: "", errno: EPERM, lifted: None, always: &[], sometimes: &[] };

const GROUPS: &[Group] = &[
    Group {
        reason: "a user namespace exposes kernel code that is otherwise root's",
        lifted: Some(Nesting::Userns),
        always: &[setns, chroot],
        // The other namespaces take a capability, which only a user namespace can give.
        sometimes: &[
            ("clone(CLONE_NEWUSER)", clone, &[AnyBit(0, libc::CLONE_NEWUSER as u32)]),
            ("unshare", unshare, &[AnyBit(0, NAMESPACES)]),
        ],
        ..GROUP
    },
    Group {
        reason: "the mounts carry the file policy",
        lifted: Some(Nesting::Mounts),
        always: &[
            mount,
            umount2,
            pivot_root,
            open_tree,
            open_tree_attr,
            move_mount,
            fsopen,
            fsconfig,
            fsmount,
            fspick,
            mount_setattr,
        ],
        ..GROUP
    },
    Group {
        reason: "io_uring does its work out of the filter's sight",
        errno: ENOSYS,
        always: &[io_uring_setup, io_uring_enter, io_uring_register],
        ..GROUP
    },
    Group {
        reason: "it reaches into another process",
        always: &[ptrace, process_vm_readv, process_vm_writev, pidfd_getfd],
        ..GROUP
    },
    Group {
        reason: "the kernel's keyrings are shared with the caller",
        always: &[add_key, request_key, keyctl],
        ..GROUP
    },
    Group {
        reason: "it is a common way into the kernel",
        always: &[bpf, perf_event_open, userfaultfd, modify_ldt, fanotify_init],
        ..GROUP
    },
    Group { reason: "it opens a file without its path", always: &[open_by_handle_at], ..GROUP },
    Group {
        reason: "it concerns the whole machine",
        always: &[
            init_module,
            finit_module,
            delete_module,
            kexec_load,
            kexec_file_load,
            reboot,
            swapon,
            swapoff,
            acct,
            settimeofday,
            clock_settime,
            syslog,
            quotactl,
            quotactl_fd,
            iopl,
            ioperm,
            vhangup,
            uselib,
        ],
        ..GROUP
    },
    Group {
        reason: "it types into a terminal",
        sometimes: &[
            ("ioctl(TIOCSTI)", ioctl, &[Is(1, libc::TIOCSTI as u32)]),
            ("ioctl(TIOCLINUX)", ioctl, &[Is(1, libc::TIOCLINUX as u32)]),
        ],
        ..GROUP
    },
    Group {
        reason: "other kinds of socket can leave the network namespace, or load kernel modules",
        errno: EAFNOSUPPORT,
        sometimes: &[
            (
                "socket(family)",
                socket,
                &[not(libc::AF_UNIX), not(libc::AF_INET), not(libc::AF_INET6), not(NETLINK)],
            ),
            ("socket(family)", socketpair, &[not(libc::AF_UNIX)]),
        ],
        ..GROUP
    },
    Group {
        reason: "other protocols are past Landlock's port rules, or load kernel modules",
        errno: EPROTONOSUPPORT,
        sometimes: &[
            (
                "socket(protocol)",
                socket,
                &[Is(0, NETLINK as u32), IsNot(2, ROUTES), IsNot(2, DIAG), IsNot(2, UEVENT)],
            ),
            (
                "socket(protocol)",
                socket,
                &[not(NETLINK), IsNot(2, 0), IsNot(2, ICMP), IsNot(2, TCP), IsNot(2, UDP), IsNot(2, ICMPV6)],
            ),
        ],
        ..GROUP
    },
];

/// The name of the refusal to set a set-user-id or set-group-id bit.
pub const SET_ID: &str = "chmod(set-id)";
const SET_ID_REASON: &str = "a set-id file would give its owner's rights to others on the host";
/// Each call that takes a file mode, with the argument that holds it.
const MODES: [(Syscall, u8); 7] =
    [(chmod, 1), (fchmod, 1), (fchmodat, 2), (fchmodat2, 2), (creat, 1), (mknod, 1), (mknodat, 2)];
/// An open's mode counts only when its flags, the argument before, make a file. `openat2` hides its mode
/// from the filter, but the file that it makes is empty, and the kernel clears the bits when it grows.
const OPEN_MODES: [(Syscall, u8); 2] = [(open, 2), (openat, 3)];
const MAKES_FILE: u32 = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u32;

/// The one keeps its flags where the filter cannot read them, and the other's memory cannot be counted.
/// Every runtime falls back on ENOSYS, and threads start too often for a record.
const ABSENT: [Syscall; 2] = [clone3, memfd_secret];

const NAMESPACES: u32 = (libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWTIME) as u32;
const NETLINK: i32 = libc::AF_NETLINK;
const ROUTES: u32 = libc::NETLINK_ROUTE as u32;
const DIAG: u32 = libc::NETLINK_SOCK_DIAG as u32;
const UEVENT: u32 = libc::NETLINK_KOBJECT_UEVENT as u32;
const ICMP: u32 = libc::IPPROTO_ICMP as u32;
const ICMPV6: u32 = libc::IPPROTO_ICMPV6 as u32;
const TCP: u32 = libc::IPPROTO_TCP as u32;
const UDP: u32 = libc::IPPROTO_UDP as u32;

const fn not(family: i32) -> Test {
    IsNot(0, family as u32)
}

impl Group {
    fn calls(&self) -> impl Iterator<Item = (&'static str, Syscall, &'static [Test])> {
        self.always.iter().map(|&call| (call.name, call, &[][..])).chain(self.sometimes.iter().copied())
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = Rule> {
        self.calls().map(|(name, call, tests)| Rule {
            call,
            tests: tests.to_vec(),
            action: Action::Refuse { errno: self.errno, name: Some(name) },
        })
    }

    pub(super) fn listing(&self) -> impl Iterator<Item = RefusedCall> {
        self.calls().map(|(name, ..)| RefusedCall { name, reason: self.reason })
    }
}

fn groups(nesting: Nesting) -> impl Iterator<Item = &'static Group> {
    GROUPS.iter().filter(move |group| group.lifted.is_none_or(|lifted| nesting < lifted))
}

pub(super) fn rules(nesting: Nesting, idmapped: bool, own_servers: bool) -> Vec<Rule> {
    let refuse = |call, tests: &[Test], errno, name| Rule {
        call,
        tests: tests.to_vec(),
        action: Action::Refuse { errno, name },
    };
    let mut rules = Vec::from(ABSENT.map(|call| refuse(call, &[], ENOSYS, None)));
    // The kernel gives this answer only while the supervisor listens. After that, the program could listen in
    // its place, and let through every call that is watched or whose refusal is recorded.
    let listens =
        [Is(0, libc::SECCOMP_SET_MODE_FILTER), AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)];
    rules.push(refuse(seccomp, &listens, libc::EBUSY, None));
    rules.extend(groups(nesting).flat_map(Group::rules));
    // Shared folders carry the set-group-id bit, so it is refused only where the group may be root's.
    let bits = if idmapped { libc::S_ISUID | libc::S_ISGID } else { libc::S_ISUID };
    rules.extend(MODES.map(|(call, mode)| refuse(call, &[AnyBit(mode, bits)], EPERM, Some(SET_ID))));
    rules.extend(OPEN_MODES.map(|(call, mode)| {
        refuse(call, &[AnyBit(mode - 1, MAKES_FILE), AnyBit(mode, bits)], EPERM, Some(SET_ID))
    }));
    if idmapped && nesting > Nesting::None {
        // Root of an inner namespace may set file capabilities, and through root's idmap they would hold on
        // the host. The attribute's name is out of the filter's sight, so files seem to take none at all.
        rules.extend(
            [setxattr, lsetxattr, fsetxattr, setxattrat].map(|call| refuse(call, &[], EOPNOTSUPP, None)),
        );
    }
    if !own_servers {
        // TCP Fast Open connects without `connect`, which is where Landlock checks the port.
        let fast_open =
            |(call, flags)| refuse(call, &[AnyBit(flags, libc::MSG_FASTOPEN as u32)], EOPNOTSUPP, None);
        rules.extend([(sendto, 3), (sendmsg, 2), (sendmmsg, 3)].map(fast_open));
    }
    rules
}

pub(super) fn listing(nesting: Nesting) -> Vec<RefusedCall> {
    let mut calls: Vec<_> = groups(nesting)
        .flat_map(|group| group.calls().map(|(name, ..)| (name, group.reason)))
        .chain(
            ABSENT
                .map(|call| (call.name, "the filter cannot follow it; programs fall back on an older call")),
        )
        .chain([(SET_ID, SET_ID_REASON), (FOREIGN_ABI, "32-bit and x32 calls have numbers of their own")])
        .map(|(name, reason)| RefusedCall { name, reason })
        .collect();
    calls.dedup_by_key(|call| call.name);
    calls
}
