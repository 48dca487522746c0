//! The kubernetes backend on a real cluster. `scripts/test-cluster` brings one up, and runs these.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod detached;
mod endings;
mod guards;
mod runs;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::any::Any;
use std::ops::Deref;
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use support::{Cmd, PATIENCE, World};

const IMAGE: &str = "localhost/agent:1";
/// In a pod, ports 8001 to 8008 of this address lead to the tests' loopback.
const SERVERS: &str = "192.0.2.1";

/// The tests share the node, but for one that fills it.
static NODE: RwLock<()> = RwLock::new(());

/// A world with a namespace of its own, which enforces the restricted profile.
struct Site {
    world: World,
    namespace: String,
    _turn: Box<dyn Any>,
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Site {
    fn new() -> Site {
        Site::with(Box::new(NODE.read()))
    }

    fn alone() -> Site {
        Site::with(Box::new(NODE.write()))
    }

    fn with(turn: Box<dyn Any>) -> Site {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let site = Site { world: World::new(), namespace, _turn: turn };
        let labels =
            "{pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}";
        site.create(&format!("kind: Namespace\nmetadata: {{name: {}, labels: {labels}}}", site.namespace));
        site.kubectl(&["wait", "--for=create", "serviceaccount/default", "--timeout=500s"]).ok();
        site
    }

    fn create(&self, object: &str) {
        self.kubectl(&["create", "-f", "-"]).stdin(format!("apiVersion: v1\n{object}")).ok();
    }

    fn allow_no_pods(&self) {
        self.create("kind: ResourceQuota\nmetadata: {name: none}\nspec: {hard: {pods: 0}}");
        self.kubectl(&[
            "wait",
            "--for=jsonpath={.status.used.pods}=0",
            "resourcequota/none",
            "--timeout=500s",
        ])
        .ok();
    }

    fn connected(&self, command: Cmd) -> Cmd {
        let config = std::env::var("KUBECONFIG").expect("start these tests with scripts/test-cluster");
        assert!(
            config.contains("/stockade-cluster-"),
            "these tests use only the cluster of scripts/test-cluster"
        );
        command.env("KUBECONFIG", &config).env("STOCKADE_KUBE_NAMESPACE", &self.namespace)
    }

    fn kubectl(&self, args: &[&str]) -> Cmd {
        self.connected(self.host(&[&["kubectl", "--namespace", &self.namespace], args].concat()))
    }

    fn stockade(&self, args: &[&str]) -> Cmd {
        self.connected(self.world.stockade(args))
    }

    fn run(&self, flags: &[&str], command: &[&str]) -> Cmd {
        self.connected(
            self.world.run(&[&["--backend", "kubernetes", "--image", IMAGE], flags].concat(), command),
        )
    }

    fn sh(&self, flags: &[&str], script: &str) -> Cmd {
        self.run(flags, &["sh", "-c", script])
    }

    fn runs(&self) -> Vec<Value> {
        self.stockade(&["runs", "--json"]).ok().json().as_array().unwrap().clone()
    }

    fn objects(&self) -> String {
        self.kubectl(&["get", "jobs,pods,secrets,networkpolicies", "-o", "name"]).ok().stdout
    }

    #[track_caller]
    fn is_cleaned_up(&self) {
        eventually("the run's objects to go", || self.objects().is_empty().then_some(()));
    }

    /// The statement of a receipt that verifies.
    #[track_caller]
    fn receipt(&self, run: &str) -> Value {
        let file = self.write("../receipt.json", self.stockade(&["receipt", run]).ok().stdout);
        self.stockade(&["verify", &file]).ok();
        self.host_sh(&format!("jq -r .payload {file} | base64 -d")).ok().json()["predicate"].clone()
    }

    fn changes(&self, run: &str) -> String {
        self.stockade(&["diff", run]).output().stdout
    }
}

/// Each look costs a request, and a lost client takes minutes to be noticed.
#[track_caller]
fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_secs(1));
    }
}
