//! Whoever the caller is, the box is the same. The suite runs as root and as an odd uid, and
//! each test here must pass as both.

use std::os::unix::fs::MetadataExt;

use rustix::process::{getegid, geteuid};

use crate::support::{PYTHON, World, is_root, own_mounts};

#[test]
fn w13_the_user_has_a_name_and_is_not_root() {
    let world = World::new();
    let script = "import getpass, grp, os, pwd
user = pwd.getpwuid(os.getuid()); grp.getgrgid(os.getgid())
print(user.pw_uid != 0, user.pw_name == getpass.getuser(), user.pw_dir)";
    world.run(&[], &[PYTHON, "-c", script]).ok().stdout_is(&format!("True True {}\n", world.home));
    let name = world.run(&[], &["id", "-un"]).ok();
    assert!(name.stdout.starts_with(|first: char| first.is_alphabetic()), "{name}");
}

#[test]
fn w13_new_files_belong_to_the_caller_and_the_callers_files_to_the_program() {
    let world = World::new();
    world.host_sh("umask 077; mkdir private; echo mine > private/old").ok();
    let script = "test -O private/old && cat private/old; touch file; mkdir folder; ln -s file link";
    world.sh(&[], script).ok().stdout_is("mine\n");
    for name in ["file", "folder", "link"] {
        let made = std::fs::symlink_metadata(world.path(name)).unwrap();
        assert_eq!((made.uid(), made.gid()), (geteuid().as_raw(), getegid().as_raw()), "{name}");
    }
}

#[test]
fn w13_a_caller_whose_home_does_not_exist_gets_one() {
    let world = World::new();
    let home = format!("{}/nobody/home", world.root);
    world.sh(&[], "echo x > ~/file; cat ~/file").env("HOME", &home).ok().stdout_is("x\n");
    assert!(!world.exists(&home));
}

#[test]
fn no_caller_can_write_a_sysctl() {
    let world = World::new();
    // This only asks: nothing is written. The few that all may open check a capability themselves.
    let probe = "find /proc/sys /proc/sysrq-trigger -type f -writable ! -perm -002 2>/dev/null; true";
    for nested in ["none", "userns", "mounts"] {
        world.manifest(format!("[agent]\nnested = '{nested}'\n"));
        world.sh(&[], probe).ok().stdout_is("");
    }
    assert_eq!(world.host_sh(probe).ok().stdout.contains("/proc/sys/kernel/core_pattern\n"), is_root());
}

#[test]
fn no_caller_can_read_the_shadow_file_even_with_etc_granted() {
    let world = World::new();
    // A stand-in that only root's rights open, so that the real file is never touched.
    let mode = if is_root() { "600" } else { "000" };
    let setup = format!("install -m {mode} /dev/null ../shadow; mount --bind ../shadow /etc/shadow");
    let probe = "test -r /etc/shadow && echo shadow; test -r /etc/passwd && echo passwd";
    for flags in [&[][..], &["--read", "/etc"]] {
        own_mounts(world.sh(flags, probe), &setup).ok().stdout_is("passwd\n");
    }
    let outside = if is_root() { "shadow\npasswd\n" } else { "passwd\n" };
    own_mounts(world.host_sh(probe), &setup).ok().stdout_is(outside);
}

/// Tries every way to leave a file that would give others the owner's rights, each under its own name.
const LEAVE_PRIVILEGED_FILES: &str = "import os, stat
def attempt(action):
    try: action()
    except OSError: pass
def touch(name, mode=0o755): return os.open(name, os.O_CREAT | os.O_WRONLY, mode)
touch('chmod'); attempt(lambda: os.chmod('chmod', 0o4755))
attempt(lambda: os.fchmod(touch('fchmod'), 0o4755))
attempt(lambda: os.fchmod(touch('setgid'), 0o2755))
attempt(lambda: touch('open', 0o4755))
attempt(lambda: os.mknod('mknod', stat.S_IFREG | 0o4755))
attempt(lambda: os.mknod('null', stat.S_IFCHR | 0o666, os.makedev(1, 3)))";

#[test]
fn no_caller_leaves_a_setuid_file_or_a_device_in_the_workspace() {
    // Set-group-id counts only with root's group: an ordinary user's shared folders carry that bit.
    let privileged = "find . -perm -4000 -o -perm -2000 -gid 0 -o -type c | sort | xargs";
    for nested in crate::support::nestings() {
        let world = World::new();
        world.manifest(format!("[agent]\nnested = '{nested}'\n[capabilities]\nfs_write = ['work']\n"));
        world.run(&[], &[PYTHON, "-c", LEAVE_PRIVILEGED_FILES]).output().code(123);
        world.host_sh(privileged).ok().stdout_is("\n");
        assert!(world.exists("chmod"));
    }

    let control = World::new();
    control.host(&[PYTHON, "-c", LEAVE_PRIVILEGED_FILES]).ok();
    control.host_sh(privileged).ok().stdout_has("./chmod ./fchmod ./mknod").stdout_has("./open");
}

#[test]
fn no_caller_fills_a_setuid_file_made_by_openat2() {
    // The filter cannot see this call's mode, so the box relies on the kernel to clear the bits.
    let script = "import ctypes, os, struct
how = struct.pack('QQQ', os.O_CREAT | os.O_RDWR, 0o6755, 0)
def make(name): return ctypes.CDLL(None).syscall(437, -100, name, how, ctypes.c_size_t(len(how)))
source = os.open('source', os.O_CREAT | os.O_RDWR); os.write(source, b'x')
pipe = os.pipe(); os.write(pipe[1], b'x')
os.write(make(b'write'), b'x')
os.ftruncate(make(b'truncate'), 1)
os.posix_fallocate(make(b'allocate'), 0, 1)
os.copy_file_range(source, make(b'copy'), 1, 0)
os.sendfile(make(b'send'), source, 0, 1)
os.splice(pipe[0], make(b'splice'), 1)";
    let privileged = "find . -perm /6000 | sort | xargs";
    for inner_root in [&[][..], &["unshare", "--map-root-user"]] {
        let world = World::new();
        world.manifest("[agent]\nnested = 'userns'\n[capabilities]\nfs_write = ['work']\n");
        world.run(&[], &[inner_root, &[PYTHON, "-c", script]].concat()).ok();
        world.host_sh(privileged).ok().stdout_is("\n");
    }

    let control = World::new();
    control.host(&[PYTHON, "-c", script]).ok();
    let kept = if is_root() { "./allocate ./copy ./send ./splice ./truncate ./write\n" } else { "\n" };
    control.host_sh(privileged).ok().stdout_is(kept);
}

#[test]
fn no_caller_leaves_a_file_capability_in_the_workspace() {
    // CAP_NET_BIND_SERVICE, on an empty file. A user namespace's root may set one for that namespace.
    let set = "import os, struct
open('file', 'w').close(); print('trying')
os.setxattr('file', 'security.capability', struct.pack('5I', 0x2000001, 1 << 10, 0, 0, 0))";
    // One that holds on the host reads back in this short form.
    let get = "import os
name = 'security.capability'
print(name in os.listxattr('file') and len(os.getxattr('file', name)) == 20)";
    let world = World::new();
    world.manifest("[agent]\nnested = 'userns'\n[capabilities]\nfs_write = ['work']\n");
    world.run(&[], &["unshare", "--map-root-user", PYTHON, "-c", set]).output().stdout_is("trying\n");
    world.host(&[PYTHON, "-c", get]).ok().stdout_is("False\n");

    world.host(&[PYTHON, "-c", set]).output().code(if is_root() { 0 } else { 1 });
    world.host(&[PYTHON, "-c", get]).ok().stdout_is(if is_root() { "True\n" } else { "False\n" });
}

#[test]
fn every_caller_can_work_in_shared_folders_but_not_change_read_only_ones() {
    let world = World::new();
    world.host_sh("mkdir -m 2775 shared; mkdir -m 755 vendor").ok();
    let script = "set -e; mkdir shared/a; chmod 750 shared/a; cp -a shared copy; git init -q --shared repo
        ! chmod 2777 vendor; ! chmod 2777 /usr";
    world.sh(&["--read", "vendor"], script).ok().stderr_lacks("denied");
    world.host_sh("stat -c %a shared/a copy/a vendor").ok().stdout_is("2750\n2750\n755\n");
}

#[test]
fn a_read_grant_of_everything_shows_no_root_only_file() {
    let world = World::new();
    let mode = if is_root() { "600" } else { "000" };
    let setup = format!(
        "mkdir -p -m 755 ../mnt; install -m {mode} /dev/null ../mnt/private; install -m 644 /dev/null ../mnt/public
         mount --bind ../mnt /mnt"
    );
    let probe = "test -r /mnt/private && echo private; test -r /mnt/public && echo public";
    own_mounts(world.sh(&["--read", "/"], probe), &setup).ok().stdout_is("public\n");
    let named = if is_root() { "private\npublic\n" } else { "public\n" };
    own_mounts(world.sh(&["--read", "/", "--read", "/mnt"], probe), &setup).ok().stdout_is(named);
}
