//! What a denial does to a run: `on_denial`, `quiet` and `observe`.

use crate::support::World;

const REFUSED_WRITE: &str = "echo x > ../outside/new";

fn world_with(policy: &str) -> World {
    let world = World::new();
    world.manifest(format!("[capabilities]\nfs_write = ['work']\n[policy]\n{policy}\n"));
    world
}

#[test]
fn on_denial_fail_lets_the_program_go_on_and_turns_0_into_123() {
    for policy in ["", "on_denial = 'fail'"] {
        let world = world_with(policy);
        world.sh(&[], &format!("{REFUSED_WRITE}; echo went on")).output().code(123).stdout_is("went on\n");
        world.sh(&[], &format!("{REFUSED_WRITE}; exit 5")).output().code(5).stderr_has("denied");
        world.sh(&[], "echo x > new").ok().stderr_lacks("denied");
    }
}

#[test]
fn on_denial_warn_reports_and_keeps_the_status() {
    for world in [world_with("on_denial = 'warn'"), World::new()] {
        let output = world.sh(&[], &format!("{REFUSED_WRITE}; true")).ok();
        output.stderr_has("denied 1 thing").stderr_has(&format!("{}/new", world.outside));
        assert_eq!(world.list(&world.outside), [""; 0]);
    }
}

#[test]
fn the_printed_fix_ends_the_denial() {
    let world = world_with("");
    let output = world.sh(&[], REFUSED_WRITE).output().code(2);
    let Some((_, fix)) = output.stderr.split_once("pass --write ") else { output.fail("expected a fix") };
    world.sh(&["--write", fix.lines().next().unwrap()], REFUSED_WRITE).ok();
    assert_eq!(world.read("../outside/new"), "x\n");
}

#[test]
fn a_quiet_denial_is_refused_and_recorded_but_fails_nothing() {
    let world = world_with("quiet = ['write:outside/*.log']");
    world.sh(&[], "exec 2> /dev/null; echo x > ../outside/a.log; true").ok().stderr_lacks("a.log");
    let writes = world.events_of("write");
    let event = writes.iter().find(|event| event["verdict"] == "deny").unwrap();
    assert_eq!(event["target"], format!("{}/a.log", world.outside));
    assert_eq!(event["quiet"], true);
    world.sh(&[], &format!("{REFUSED_WRITE}; true")).output().code(123);
    assert_eq!(world.list(&world.outside), [""; 0]);
}

#[test]
fn observe_sets_what_is_seen_and_never_what_is_allowed() {
    for (level, status, seen) in [("off", 0, 0), ("light", 123, 1), ("all", 123, 2)] {
        let world = world_with(&format!("observe = '{level}'"));
        let secret = world.write("../outside/secret", "secret\n");
        world.sh(&[], &format!("cat {secret}; {REFUSED_WRITE}; true")).output().code(status).stdout_is("");
        assert_eq!(world.list(&world.outside), ["secret"]);
        let denials = [format!("read:{secret}"), format!("write:{}/new", world.outside)];
        assert_eq!(world.denials(), denials[2 - seen..], "{level}");
        assert_eq!(world.events_of("exec").is_empty(), level == "off");
    }
}

#[test]
fn a_path_that_the_host_lacks_too_is_absent_and_no_denial() {
    let world = world_with("observe = 'all'");
    let missing = format!("{}/missing", world.outside);
    world.sh(&[], &format!("cat {missing}; true")).ok();
    assert!(world.targets("read", "absent").contains(&missing));
}

#[test]
fn everyday_programs_cause_no_denial() {
    let script =
        "ls -l > /dev/null; id > /dev/null; date > /dev/null; bash -c true; git init -q; git status -s
                  python3 -c 'import json, ssl'; node -e 0; echo 'int main() {}' | cc -x c - && ./a.out";
    for level in ["light", "all"] {
        let world = world_with(&format!("observe = '{level}'"));
        world.run(&[], &["sh", "-ec", script]).ok();
        assert_eq!(world.denials(), [""; 0]);
    }
}
