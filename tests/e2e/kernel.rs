//! How much of the kernel the program can reach, and how `nested` widens that for an inner sandbox.

use crate::support::{PYTHON, Server, World, nestings};

fn world_with_probe() -> (World, String) {
    let world = World::new();
    let probe = world.compile("call", include_str!("probes/call.c"));
    (world, probe)
}

fn nest(world: &World, nested: &str) {
    world.manifest(format!(
        "[agent]\nnested = '{nested}'\n[capabilities]\nfs_write = ['work']\n[policy]\non_denial = 'warn'\n"
    ));
}

#[test]
fn the_program_has_no_capabilities_and_can_gain_none() {
    let status =
        World::new().run(&[], &["grep", "-E", "^(Cap|NoNewPrivs|Seccomp:)", "/proc/self/status"]).ok();
    let sets = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:\t0000000000000000\n"));
    status.stdout_is(&format!("{}NoNewPrivs:\t1\nSeccomp:\t2\n", sets.concat()));
}

#[test]
fn the_box_has_namespaces_of_its_own() {
    let world = World::new();
    for name in ["user", "mnt", "pid", "net", "ipc", "uts"] {
        let command = ["readlink", &format!("/proc/self/ns/{name}")];
        world.run(&[], &command).ok().stdout_has(name).stdout_lacks(&world.host(&command).ok().stdout);
    }
}

#[test]
fn g12_no_descriptor_is_inherited() {
    let world = World::new();
    world.write("../outside/secret", "secret\n");
    let caller =
        ["bash", "-c", r#"exec 3< ../outside/secret 4< ../outside 900< ../outside/secret; exec "$@""#, "-"];
    let probe = ["bash", "-c", "cat <&3; cat /proc/self/fd/4/secret; cat <&900; true"];
    world.host(&probe).under(&caller).ok().stdout_is("secret\nsecret\nsecret\n");
    world.run(&[], &probe).under(&caller).ok().stdout_is("");
    world.sh(&[], "ls /proc/$$/fd; true").under(&caller).ok().stdout_is("0\n1\n2\n");
}

#[test]
fn g12_io_uring_and_other_needless_calls_are_refused() {
    let (world, probe) = world_with_probe();
    let calls = [
        ("io_uring", "ENOSYS\n"),
        ("clone3", "ENOSYS\n"),
        ("clone", "EPERM\n"),
        ("unshare", "EPERM\n"),
        ("userfaultfd", "EPERM\n"),
    ];
    for (call, error) in calls {
        world.host(&[&probe, call]).ok().stdout_is("ok\n");
        world.run(&[], &[&probe, call]).ok().stdout_is(error);
    }
    world.host(&[&probe, "keyctl"]).ok().stdout_is("ok\n");
    world.run(&[], &[&probe, "keyctl"]).ok().stdout_lacks("ok");
    assert_eq!(world.targets("syscall", "deny"), ["keyctl"]);

    for nested in &nestings()[1..] {
        nest(&world, nested);
        world.run(&[], &[&probe, "io_uring"]).ok().stdout_is("ENOSYS\n");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn g12_foreign_system_call_abis_are_refused() {
    let (world, probe) = world_with_probe();
    for abi in ["i386", "x32"] {
        let (outside, inside) = (world.host(&[&probe, abi]).ok(), world.run(&[], &[&probe, abi]).ok());
        // A kernel built without the ABI refuses it outside too, and the box may then do the same.
        let as_the_kernel_does = inside.stdout == outside.stdout && outside.stdout != "ok\n";
        assert!(
            ["ENOSYS\n", "SIGSYS\n"].contains(&&*inside.stdout) || as_the_kernel_does,
            "{outside}\n{inside}"
        );
    }
}

#[test]
fn g12_the_callers_secrets_are_in_no_process_that_the_box_can_read() {
    let world = World::new();
    let probe = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'made[-]up'
                 for file in environ mem maps fd/0; do (: < /proc/1/$file) 2>/dev/null && echo opened $file; done; true";
    for nested in nestings() {
        nest(&world, nested);
        world.sh(&[], probe).env("TOKEN", "made-up").ok().stdout_is("0\n");
    }
    world.manifest("[agent]\npass_env = ['TOKEN']\n");
    world.sh(&[], probe).env("TOKEN", "made-up").ok().stdout_is("1\n");
}

#[test]
fn g12_the_first_process_keeps_none_of_the_callers_arguments() {
    World::new().sh(&["--goal", "made-up"], r"tr -d '\0' < /proc/1/cmdline").ok().stdout_is("stockade-init");
}

/// No mount stands in the way of a descriptor, so this is Landlock's alone. `nested = "mounts"` gives that up.
#[test]
fn g12_a_descriptor_that_strays_into_the_box_opens_no_file_of_the_hosts() {
    let receiver = r#"
import os, socket
server = socket.socket(socket.AF_UNIX)
server.bind("own.sock")
server.listen()
print("listening", flush=True)
[folder] = socket.recv_fds(server.accept()[0], 1, 1)[1]
os.unlink("own.sock")
for name, flags in ("note", os.O_RDONLY), (".", os.O_RDONLY), ("note", os.O_WRONLY):
    try: print(os.open(name, flags, dir_fd=folder) and "opened", end=" ")
    except PermissionError: print("refused", end=" ")"#;
    let sender = r#"
import os, socket
client = socket.socket(socket.AF_UNIX)
client.connect("own.sock")
socket.send_fds(client, [b"x"], [os.open("../outside", os.O_RDONLY)])"#;
    let world = World::new();
    world.host_sh("echo word > ../outside/note && chmod 755 ../outside && chmod 666 ../outside/note").ok();
    for nested in nestings() {
        nest(&world, nested);
        let mut run = world.run(&[], &[PYTHON, "-c", receiver]).spawn();
        run.expect("listening");
        world.host(&[PYTHON, "-c", sender]).ok();
        run.finish().stdout_has(&if *nested == "mounts" { "opened " } else { "refused " }.repeat(3));
    }
}

#[test]
fn g12_the_first_process_cannot_be_stopped_or_killed() {
    let script =
        "grep -qx stockade-init /proc/1/comm || exit 9; kill -STOP 1; kill -KILL 1; sleep 0.1; exit 7";
    World::new().sh(&[], script).output().code(7);
}

#[test]
fn nested_lifts_only_what_it_names() {
    let (world, probe) = world_with_probe();
    for (nested, answers) in [("none", "EPERM\nEPERM\n"), ("userns", "ok\nEPERM\n"), ("mounts", "ok\nok\n")] {
        nest(&world, nested);
        world.sh(&[], &format!("{probe} unshare; {probe} mount")).ok().stdout_is(answers);
    }
}

#[test]
fn bubblewrap_starts_under_nested_mounts() {
    let world = World::new();
    let bwrap = [
        "bwrap",
        "--unshare-all",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "echo",
        "inner",
    ];
    world.run(&[], &bwrap).output().code(1).stdout_is("").stderr_has("nested");
    nest(&world, "mounts");
    world.run(&[], &bwrap).ok().stdout_is("inner\n");
}

#[test]
fn nested_mounts_cannot_undo_the_boxs_own() {
    let world = World::new();
    world.write("secret", "secret\n");
    world.write("docs/page", "kept\n");
    nest(&world, "mounts");
    let probe = "mkdir -p /tmp/view; mount -t tmpfs none /tmp/view && echo mounted
                 umount secret; umount -l docs; mount -o remount,bind,rw docs; mount --bind . /tmp/view
                 cat secret /tmp/view/secret; echo x > docs/page; echo x > /tmp/view/docs/page; true";
    let command = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", probe];
    world.run(&["--hide", "secret", "--read", "docs"], &command).ok().stdout_is("mounted\n");
    assert_eq!(world.read("docs/page"), "kept\n");
}

/// Has headless Chromium fetch a page and run its script.
fn render(world: &World, chromium_flags: &[&str]) {
    let server =
        Server::http("<!DOCTYPE html><body><script>document.body.append(6 * 7, ' rendered')</script>");
    let host = format!("localhost:{}", server.port);
    let url = format!("http://{host}/");
    let quiet =
        ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
    let start = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--user-data-dir=/tmp/profile"];
    let command = [&start[..], &quiet, chromium_flags, &["--dump-dom", &url]].concat();
    world.run(&["--host", &host], &command).ok().stdout_has("42 rendered");
}

#[test]
fn w25_chromium_renders_a_page_within_the_default_limits() {
    render(&World::new(), &["--no-sandbox"]);
}

#[test]
fn chromiums_own_sandbox_starts_under_nested_userns() {
    let world = World::new();
    nest(&world, "userns");
    render(&world, &[]);
}
