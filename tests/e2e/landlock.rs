//! The landlock backend's own guards. Every run here is under a container's filter, which forbids namespaces.
//! The control of a guard is the same probe with no box, or with the grant. `scripts/test-landlock` runs the
//! other modules' tests on this backend.

mod files;
mod network;
mod processes;

use std::ops::Deref;

use crate::support::{Cmd, PYTHON, World};

struct Host {
    world: World,
    program: String,
}

impl Deref for Host {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

const PROBES: &str = include_str!("landlock/probes.py");

impl Host {
    fn new() -> Host {
        let world = World::new();
        Host { program: world.compile("../host", include_str!("probes/host.c")), world }
    }

    /// `stockade run --backend landlock`, on one of the hosts in `probes/host.c`.
    fn run_on(&self, kind: &str, flags: &[&str], command: &[&str]) -> Cmd {
        self.world.run(&[&["--backend", "landlock"], flags].concat(), command).under(&[&self.program, kind])
    }

    fn run(&self, flags: &[&str], command: &[&str]) -> Cmd {
        self.run_on("container", flags, command)
    }

    fn sh(&self, flags: &[&str], script: &str) -> Cmd {
        self.run(flags, &["sh", "-c", script])
    }

    /// What each probe of a group in `probes.py` gave: `ok`, or the name of its error.
    fn probe(&self, flags: &[&str], words: &[&str]) -> Vec<(String, String)> {
        results(self.run(flags, &[&[PYTHON, "-c", PROBES], words].concat()))
    }

    fn control(&self, words: &[&str]) -> Vec<(String, String)> {
        results(self.world.host(&[&[PYTHON, "-c", PROBES], words].concat()))
    }

    fn could(&self, flags: &[&str], subject: &str) -> bool {
        let answer = self.stockade(&[&["could", "--json", "--backend", "landlock", subject], flags].concat());
        answer.output().json()["allowed"] == true
    }
}

fn results(command: Cmd) -> Vec<(String, String)> {
    let pair = |line: &str| line.split_once(' ').map(|(name, result)| (name.to_owned(), result.to_owned()));
    command.ok().stdout.lines().filter_map(pair).collect()
}

#[track_caller]
fn all_are(results: Vec<(String, String)>, expected: &[&str]) {
    assert!(!results.is_empty() && results.iter().all(|(_, got)| expected.contains(&&**got)), "{results:?}");
}

#[test]
fn the_native_refusal_points_here_and_never_falls_back() {
    let host = Host::new();
    let native = host.world.run(&[], &["touch", "ran"]).under(&[&host.program, "container"]);
    native.output().code(125).stderr_has("--backend landlock");
    assert!(!host.exists("ran"));
    let bare = ["setpriv", "--inh-caps", "-all", "--bounding-set", "-all"];
    host.run(&[], &["touch", "ran"])
        .under(if crate::support::is_root() { &bare } else { &[] })
        .ok()
        .stderr_is("");
    assert!(host.exists("ran"));
    let start = &host.events()[0];
    let layers = start["layers"].to_string();
    assert!(
        start["backend"] == "landlock"
            && layers.contains("landlock-scopes")
            && !layers.contains("namespaces")
    );
    let backends =
        host.stockade(&["backends", "--json"]).under(&[&host.program, "container"]).output().json();
    assert_eq!((&backends[0]["available"], &backends[1]["available"]), (&false.into(), &true.into()));
}

#[test]
fn a_kernel_that_lacks_a_feature_is_refused() {
    let host = Host::new();
    for (kind, cure) in [("landlock=5", "Linux 6.12"), ("no-landlock", "Landlock"), ("listener", "listener")]
    {
        host.run_on(kind, &[], &["touch", "ran"]).output().code(125).stderr_has(cure);
        let backends = host.stockade(&["backends", "--json"]).under(&[&host.program, kind]).output().json();
        assert!(backends[1]["available"] == false && backends[1].to_string().contains(cure), "{backends}");
    }
    assert!(!host.exists("ran"));
    host.run_on("landlock=6", &[], &["touch", "ran"]).ok();
}

#[test]
fn what_it_cannot_enforce_is_refused_by_name() {
    let host = Host::new();
    host.write("../child.toml", "agent.command = ['true']");
    for (text, key) in [
        ("agent.nested = 'userns'", "`nested`"),
        ("delegates.a.config = 'child.toml'", "`[delegates]`"),
        ("capabilities.publish = [18099]\nlimits.max_upload_kb = 1", "max_upload_kb on a port in `publish`"),
    ] {
        let manifest = host.manifest(text);
        host.run(&[], &["true"])
            .output()
            .code(125)
            .stderr_has(&format!("landlock backend cannot enforce {key}"));
        host.stockade(&["audit", "--config", &manifest, "--backend", "landlock"])
            .output()
            .code(2)
            .stderr_has(key);
        host.stockade(&["audit", "--config", &manifest]).ok();
    }
}

#[test]
fn audit_tells_what_differs_and_a_ceiling_can_forbid_it() {
    let host = Host::new();
    let audit = |flags: &[&str]| host.stockade(&[&["audit", "--json"], flags].concat()).output();
    let (native, landlock) = (audit(&[]).stdout, audit(&["--backend", "landlock", "--unguarded"]).stdout);
    for word in ["\"shared_loopback\"", "\"risk\": \"unguarded\"", "shmget", "socket(datagram)"] {
        assert!(landlock.contains(word) && !native.contains(word), "{word} in {landlock}");
    }
    let ceiling =
        host.write("../ceiling.toml", "capabilities.fs_write = ['work']\npolicy.on_denial = 'warn'");
    audit(&["--within", &ceiling]).code(0);
    audit(&["--within", &ceiling, "--backend", "landlock"]).code(1).stdout_has("agent.backend");
    audit(&["--within", &ceiling, "--unguarded"]).code(1).stdout_has("agent.unguarded");
}
