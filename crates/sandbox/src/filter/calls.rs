//! System call numbers on x86_64 and aarch64, for the calls that the filter names.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Arch {
    X86_64,
    Aarch64,
}

#[cfg(not(all(target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("stockade has system call tables for x86_64 and little-endian aarch64 only");

impl Arch {
    pub(crate) const NATIVE: Self = if cfg!(target_arch = "x86_64") { Self::X86_64 } else { Self::Aarch64 };

    /// The value by which seccomp names this ABI.
    pub(super) fn audit(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }
}

/// `file_setattr`, on both architectures. Raise it only after reading what the newer calls do.
pub(super) const LAST_KNOWN: u32 = 469;
/// x32 calls share x86_64's ABI value, and have this bit in their number.
pub(super) const FIRST_X32: u32 = 0x4000_0000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Syscall {
    pub(super) name: &'static str,
    x86_64: u32,
    aarch64: &'static [u32],
}

impl Syscall {
    pub(super) fn number(self, arch: Arch) -> Option<u32> {
        match arch {
            Arch::X86_64 => Some(self.x86_64),
            Arch::Aarch64 => self.aarch64.first().copied(),
        }
    }
}

macro_rules! calls {
    ($($name:ident $x86_64:literal $($aarch64:literal)?,)*) => {$(
        #[expect(non_upper_case_globals, reason = "spelled as the kernel spells it")]
        pub(super) const $name: Syscall = Syscall { name: stringify!($name), x86_64: $x86_64, aarch64: &[$($aarch64)?] };
    )*};
}

// The name, its number on x86_64 and, unless the call is missing there, on aarch64.
calls! {
    open 2, stat 4, lstat 6, ioctl 16 29, access 21, socket 41 198, connect 42 203, sendto 44 206,
    sendmsg 46 211, socketpair 53 199, clone 56 220, execve 59 221, truncate 76 45, chdir 80 49,
    rename 82, mkdir 83, rmdir 84, creat 85, link 86, unlink 87, symlink 88, readlink 89, chmod 90,
    fchmod 91 52, chown 92, lchown 94, ptrace 101 117, syslog 103 116, utime 132, mknod 133, uselib 134,
    statfs 137 43, vhangup 153 58, modify_ldt 154, pivot_root 155 41, chroot 161 51, acct 163 89,
    settimeofday 164 170, mount 165 40, umount2 166 39, swapon 167 224, swapoff 168 225, reboot 169 142,
    iopl 172, ioperm 173, init_module 175 105, delete_module 176 106, quotactl 179 60, setxattr 188 5,
    lsetxattr 189 6, fsetxattr 190 7, getxattr 191 8, lgetxattr 192 9, listxattr 194 11, llistxattr 195 12,
    removexattr 197 14, lremovexattr 198 15, clock_settime 227 112, utimes 235, kexec_load 246 104,
    add_key 248 217, request_key 249 218, keyctl 250 219, inotify_add_watch 254 27, openat 257 56,
    mkdirat 258 34, mknodat 259 33, fchownat 260 54, futimesat 261, newfstatat 262 79, unlinkat 263 35,
    renameat 264 38, linkat 265 37, symlinkat 266 36, readlinkat 267 78, fchmodat 268 53,
    faccessat 269 48, unshare 272 97, utimensat 280 88, perf_event_open 298 241, fanotify_init 300 262,
    open_by_handle_at 304 265, sendmmsg 307 269, setns 308 268, process_vm_readv 310 270,
    process_vm_writev 311 271, finit_module 313 273, renameat2 316 276, memfd_create 319 279,
    kexec_file_load 320 294, bpf 321 280, execveat 322 281, userfaultfd 323 282, statx 332 291,
    io_uring_setup 425 425, io_uring_enter 426 426, io_uring_register 427 427, open_tree 428 428,
    move_mount 429 429, fsopen 430 430, fsconfig 431 431, fsmount 432 432, fspick 433 433, clone3 435 435,
    openat2 437 437, pidfd_getfd 438 438, faccessat2 439 439, mount_setattr 442 442, quotactl_fd 443 443,
    memfd_secret 447 447, fchmodat2 452 452, setxattrat 463 463, getxattrat 464 464, listxattrat 465 465,
    removexattrat 466 466, open_tree_attr 467 467, seccomp 317 277,
    // For a bare box.
    shmget 29 194, shmat 30 196, shmctl 31 195, bind 49 200, listen 50 201, semget 64 190, semop 65 193,
    semctl 66 191, msgget 68 186, msgsnd 69 189, msgrcv 70 188, msgctl 71 187, fchown 93 55,
    setpriority 141 140, sched_setparam 142 118, sched_setscheduler 144 119, prctl 157 167,
    fremovexattr 199 16, sched_setaffinity 203 122, semtimedop 220 192, mq_open 240 180, mq_unlink 241 181,
    ioprio_set 251 30, prlimit64 302 261, sched_setattr 314 274, file_setattr 469 469, setpgid 109 154,
    setsockopt 54 208,
}
