//! What the tests share. A test makes a [`World`], runs commands in it, and checks what came out:
//!
//! ```text
//! let world = World::new();
//! let notes = world.write(&format!("{}/notes", world.outside), "hello");
//! world.run(&[], &["cat", &notes]).output().code(1).stderr_has("No such file");
//! world.run(&["--read", &notes], &["cat", &notes]).ok().stdout_is("hello");
//! assert_eq!(world.targets("exec", "allow"), ["/usr/bin/cat"]);
//! ```
//!
//! Every wait has a time-out, and every failed check prints the command and all that it wrote.
//! Tests run side by side in one network namespace, where any user may bind any port.

mod command;
mod output;
mod server;
mod world;

use std::path::Path;
use std::time::{Duration, Instant};

pub use command::{Cmd, Running};
pub use output::Output;
pub use rustix::process::Signal;
pub use server::{Server, read_request};
pub use world::World;

/// The binary under test.
pub const STOCKADE: &str = env!("CARGO_BIN_EXE_stockade");
/// The top of the checkout.
pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// The system's Python, for probes. `python3` on the `PATH` may be a toolchain manager's slow shim.
pub const PYTHON: &str = "/usr/bin/python3";
/// How long anything may take. It only ends a test that hangs, so it suits a very busy machine.
pub const PATIENCE: Duration =
    Duration::from_secs(if matches!(env!("CARGO_CRATE_NAME").as_bytes(), b"cluster") { 600 } else { 90 });

/// Whether `scripts/test-landlock` runs this test.
pub fn on_landlock() -> bool {
    std::env::var_os("STOCKADE_TEST_CONTAINER").is_some()
}

/// The values of `nested` that the backend under test takes.
pub fn nestings() -> &'static [&'static str] {
    if on_landlock() { &["none"] } else { &["none", "userns", "mounts"] }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The path of a program that the tests need, which `scripts/setup` installs.
#[track_caller]
pub fn which(name: &str) -> String {
    let path = std::env::var("PATH").unwrap();
    let found = path.split(':').chain(["/usr/sbin", "/sbin"]).map(|folder| format!("{folder}/{name}"));
    found
        .into_iter()
        .find(|path| Path::new(path).is_file())
        .unwrap_or_else(|| panic!("{name} is not installed: run scripts/setup"))
}

/// Waits until `condition` holds. `what` completes "waiting for ...".
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_in_time(condition), "timed out waiting for {what}");
}

fn holds_in_time(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    true
}

/// Stops a test that could reach a real network.
fn require_isolation() {
    // Some kernels put idle tunnel devices in every namespace, so look at routes, not at devices.
    let routes = std::fs::read_to_string("/proc/self/net/route").unwrap();
    let low_ports = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap();
    assert!(
        routes.lines().count() <= 1 && low_ports == "0\n",
        "tests need a network namespace of their own: start them with `cargo test` or scripts/isolate"
    );
}

/// Runs `command` after the shell script `setup`, which may mount things that only the two of them see.
pub fn own_mounts(command: Cmd, setup: &str) -> Cmd {
    let script = format!("{setup}\nexec setpriv --inh-caps -all --ambient-caps -all \"$@\"");
    let namespaces: &[&str] = if is_root() { &[] } else { &["--map-current-user", "--keep-caps"] };
    command.under(&[&["unshare", "--mount"], namespaces, &["sh", "-ec", &script, "-"]].concat())
}
