//! The system calls that the box refuses. A test holds this list equal to the filter's own.

use super::Decision;
use crate::{Agent, Backend, Nested};

struct Group {
    reason: &'static str,
    /// The `nested` value from which these calls are allowed.
    lifted: Option<Nested>,
    /// Everyday programs try these, and carry on without them.
    probe: bool,
    /// A call that is refused only for some arguments has those in brackets.
    names: &'static [&'static str],
}

const fn never(reason: &'static str, names: &'static [&'static str]) -> Group {
    Group { reason, lifted: None, probe: false, names }
}

const fn probe(reason: &'static str, names: &'static [&'static str]) -> Group {
    Group { probe: true, ..never(reason, names) }
}

const fn until(nested: Nested, reason: &'static str, names: &'static [&'static str]) -> Group {
    Group { lifted: Some(nested), ..never(reason, names) }
}

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    until(Nested::Userns, "a user namespace exposes kernel code that is otherwise root's",
        &["setns", "chroot", "clone(CLONE_NEWUSER)", "unshare"]),
    until(Nested::Mounts, "the mounts carry the file policy",
        &["mount", "umount2", "pivot_root", "open_tree", "open_tree_attr", "move_mount", "fsopen", "fsconfig",
          "fsmount", "fspick", "mount_setattr"]),
    probe("io_uring does its work out of the filter's sight", &["io_uring_setup", "io_uring_enter", "io_uring_register"]),
    never("it reaches into another process", &["ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd"]),
    never("the kernel's keyrings are shared with the caller", &["add_key", "request_key", "keyctl"]),
    never("it is a common way into the kernel", &["bpf", "perf_event_open", "userfaultfd", "modify_ldt", "fanotify_init"]),
    never("it opens a file without its path", &["open_by_handle_at"]),
    never("it concerns the whole machine",
        &["init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot", "swapon", "swapoff",
          "acct", "settimeofday", "clock_settime", "syslog", "quotactl", "quotactl_fd", "iopl", "ioperm", "vhangup",
          "uselib"]),
    never("it types into a terminal", &["ioctl(TIOCSTI)", "ioctl(TIOCLINUX)"]),
    never("other kinds of socket can leave the network namespace, or load kernel modules", &["socket(family)"]),
    // Go's servers try multipath TCP first, and login tools try the audit socket.
    probe("other protocols are past Landlock's port rules, or load kernel modules", &["socket(protocol)"]),
    probe("the filter cannot follow it; programs fall back on an older call", &["clone3", "memfd_secret"]),
    never("a set-id file would give its owner's rights to others on the host", &["chmod(set-id)"]),
    never("32-bit and x32 calls have numbers of their own", &["foreign_abi"]),
];

/// Those that the landlock backend refuses as well.
#[rustfmt::skip]
const BARE: &[Group] = &[
    never("System V objects and message queues are shared with the host",
        &["shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd", "msgrcv", "msgctl",
          "mq_open", "mq_unlink"]),
    // The C library tries both to sort a name's addresses.
    probe("the network is the host's, so the box has only TCP and Unix sockets", &["socket(netlink)", "socket(datagram)"]),
    never("it would change a process outside the box", &["other_process"]),
    // Archivers restore these flags if they can.
    probe("it changes a file that is open only for reading", &["ioctl(file flags)"]),
    never("Landlock does not check an open that neither reads nor writes", &["open(ioctl only)"]),
    probe("the filter cannot see its flags; programs fall back on an older call", &["openat2"]),
];

fn in_force(nested: Nested, backend: Backend) -> impl Iterator<Item = &'static Group> {
    let common = GROUPS.iter().filter(move |group| group.lifted.is_none_or(|lifted| nested < lifted));
    common.chain(BARE.iter().filter(move |_| backend == Backend::Landlock))
}

impl Agent {
    /// The name of each call that this agent's box refuses, with the reason. In OpenShell no filter is ours.
    pub fn refused_calls(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let is_ours = self.backend != Backend::Openshell;
        in_force(self.nested, self.backend)
            .filter(move |_| is_ours)
            .flat_map(|group| group.names.iter().map(|name| (*name, group.reason)))
    }
}

pub(super) fn is_probe(name: &str) -> bool {
    GROUPS.iter().chain(BARE).any(|group| group.probe && group.names.contains(&name))
}

pub(super) fn decide(name: &str, agent: &Agent) -> Decision {
    let is_bare = agent.backend == Backend::Landlock;
    let native = || "pass --backend native".to_owned();
    match in_force(agent.nested, agent.backend).find(|group| group.names.contains(&name)) {
        Some(Group { reason, lifted: Some(lifted), .. }) => Decision::deny(*reason)
            .fix(super::fix::steps(is_bare.then(native).into_iter().chain([set_nested(*lifted)]))),
        Some(group) if BARE.iter().any(|bare| bare.reason == group.reason) => {
            Decision::deny(group.reason).fix(native())
        }
        Some(group) => Decision::deny(group.reason).fix_if(way_around(name).map(str::to_owned)),
        None => {
            let of_this_call =
                |refused: &&str| refused.strip_prefix(name).is_some_and(|rest| rest.starts_with('('));
            let forms: Vec<_> = agent.refused_calls().map(|(name, _)| name).filter(of_this_call).collect();
            match forms.as_slice() {
                [] => Decision::allow("it is not among the refused calls"),
                _ => Decision::allow(format!("it is refused only as {}", forms.join(" and "))),
            }
        }
    }
}

/// No manifest lifts these, but a program can be kept from needing them.
fn way_around(name: &str) -> Option<&'static str> {
    match name {
        "ptrace" => {
            Some("run debuggers outside the box; for a leak checker, pass --env ASAN_OPTIONS=detect_leaks=0")
        }
        "chmod(set-id)" => {
            Some("set that bit from outside the box; an ordinary user's box may set the set-group-id bit")
        }
        _ => None,
    }
}

pub(super) fn set_nested(nested: Nested) -> String {
    format!("set nested = \"{nested}\" under [agent]")
}
