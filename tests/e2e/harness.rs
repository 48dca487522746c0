//! The surroundings that every other test relies on.

use crate::support::{World, is_root, which};

#[test]
fn tests_have_only_loopback() {
    let links = World::new().host(&[&which("ip"), "-json", "link", "show", "up"]).ok().json();
    let names: Vec<_> = links.as_array().unwrap().iter().filter_map(|link| link["ifname"].as_str()).collect();
    assert_eq!(names, ["lo"]);
}

#[test]
fn tests_run_as_the_user_asked_for() {
    let world = World::new();
    let status = world.host(&["cat", "/proc/self/status"]).ok();
    assert_eq!(status.stdout.contains("CapEff:\t0000000000000000"), !is_root(), "{status}");
    match std::env::var("STOCKADE_TEST_AS").as_deref() {
        Ok("root") => drop(world.host(&["id", "-un"]).ok().stdout_is("root\n")),
        Ok("user") => drop(world.host(&["id", "-un"]).output().code(1).stdout_is("54321\n")),
        _ => {}
    }
}
