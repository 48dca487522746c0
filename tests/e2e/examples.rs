//! The examples do what they say.

use crate::support::{CHECKOUT, World};

#[test]
fn the_first_example_shows_what_is_allowed_and_refused_and_changes_nothing() {
    // A copy, since the user who runs the tests may not own the checkout.
    let world = World::new();
    let copy = format!("cp -r {CHECKOUT}/examples {CHECKOUT}/README.md . && git init -q && git add .");
    world.host_sh(&copy).ok();
    let status = || world.host(&["git", "status", "--porcelain", "--ignored"]).ok().stdout;
    let before = status();

    let output = world.stockade(&["run", "--config", "examples/first/box.toml"]).ok().stdout_is(
        "allowed  read the project\n\
         allowed  write in its own /tmp\n\
         refused  change the project\n\
         refused  run a program that is not listed\n\
         refused  look up a host that is not listed\n",
    );
    output
        .stderr_has("denied 3 things")
        .stderr_has("--write")
        .stderr_has("--exec")
        .stderr_has("--host api.example.test");
    assert_eq!(status(), before);
}
