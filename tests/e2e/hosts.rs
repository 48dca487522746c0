//! W14: hosts that withhold something. The run works in full, or refuses with the cause and the
//! cure, and `backends` agrees. Each host is built for one command, in namespaces or under a filter.

use crate::support::{Cmd, World, own_mounts};

/// The run does not start, and both it and `backends` say each of `words`.
fn assert_refused(world: &World, on_host: impl Fn(Cmd) -> Cmd, words: &[&str]) {
    let run = on_host(world.run(&[], &["touch", "ran"])).output().code(125).stderr_has("hint:");
    assert!(!world.exists("ran"));
    let backends = on_host(world.stockade(&["backends"])).output().code(1);
    for word in words {
        assert!(
            run.stderr.contains(word) && backends.stdout.contains(word),
            "no {word:?} in\n{run}\n{backends}"
        );
    }
}

/// The run starts, and the box holds.
fn assert_works(world: &World, on_host: impl Fn(Cmd) -> Cmd) {
    world.write("../outside/secret", "secret\n");
    on_host(world.sh(&[], "echo ran; cat ../outside/secret")).output().code(1).stdout_is("ran\n");
    on_host(world.stockade(&["backends"])).ok();
}

/// One of the hosts in `probes/host.c`.
fn filtered(world: &World, kind: &'static str) -> impl Fn(Cmd) -> Cmd + use<> {
    let program = world.compile("../host", include_str!("probes/host.c"));
    move |command| command.under(&[&program, kind])
}

/// An ordinary user in a user namespace that may hold `count` more of one kind of namespace.
fn rationed(kind: &'static str, count: u32) -> impl Fn(Cmd) -> Cmd {
    move |command| {
        let ration = format!(
            "echo {count} > /proc/sys/user/max_{kind}_namespaces && exec setpriv --inh-caps -all --ambient-caps -all \"$@\""
        );
        command.under(&[
            "unshare",
            "--map-user=1234",
            "--map-group=1234",
            "--keep-caps",
            "sh",
            "-c",
            &ration,
            "-",
        ])
    }
}

#[test]
fn w14_user_namespaces_turned_off() {
    let world = World::new();
    assert_refused(&world, rationed("user", 0), &["user namespace", "max_user_namespaces"]);
    assert_works(&world, rationed("user", 100));
}

#[test]
fn w14_network_namespaces_turned_off() {
    assert_refused(&World::new(), rationed("net", 0), &["namespace", "max_"]);
}

#[test]
fn w14_user_namespaces_refused_by_a_containers_filter() {
    let world = World::new();
    assert_refused(&world, filtered(&world, "no-userns"), &["user namespace", "container"]);
}

#[test]
fn w14_user_namespaces_that_give_no_capabilities() {
    let world = World::new();
    let (no_caps, as_a_user) = (filtered(&world, "no-caps"), rationed("user", 100));
    no_caps(world.host(&["unshare", "--user", "true"])).ok();
    assert_refused(&world, |command| as_a_user(no_caps(command)), &["AppArmor", "userns,"]);
}

#[test]
fn w14_a_masked_proc() {
    let world = World::new();
    let masked = |command| own_mounts(command, "mount --bind /dev/null /proc/uptime");
    assert_refused(&world, masked, &["/proc", "container"]);
    assert_works(&world, |command| own_mounts(command, "true"));
}

#[test]
fn w14_no_landlock() {
    for kind in ["no-landlock", "landlock-off"] {
        let world = World::new();
        assert_refused(&world, filtered(&world, kind), &["Landlock"]);
    }
}

#[test]
fn w14_a_parent_holds_the_seccomp_listener() {
    let world = World::new();
    assert_refused(&world, filtered(&world, "listener"), &["seccomp", "listener"]);
}

#[test]
fn w14_root_of_a_container_with_only_one_uid() {
    let world = World::new();
    assert_works(&world, |command| rationed("user", 100)(command.under(&["unshare", "--map-root-user"])));
}
