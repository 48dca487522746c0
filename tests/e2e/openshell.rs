//! OpenShell, with NVIDIA's own command and a gateway of ours.

mod export;
mod import;
mod round_trip;
mod run;

use serde_json::Value;

use crate::support::*;

/// A path below `.cache/openshell`, which `scripts/setup` fills.
fn cached(path: &str) -> String {
    let found = std::fs::canonicalize(format!("{CHECKOUT}/.cache/openshell/{path}"));
    found.expect(".cache/openshell is missing: run scripts/setup").to_str().unwrap().into()
}

fn with_cli(command: Cmd, port: u16) -> Cmd {
    command
        .env("PATH", &format!("{}:/usr/bin:/bin", cached("bin")))
        .env("OPENSHELL_TELEMETRY_ENABLED", "false")
        .env("OPENSHELL_GATEWAY_ENDPOINT", &format!("http://127.0.0.1:{port}"))
}

struct Gateway {
    port: u16,
    _server: Running,
    world: World,
}

impl Gateway {
    fn start() -> Gateway {
        let world = World::new();
        let (log, script) =
            (world.write("log", ""), world.write("gateway.py", include_str!("openshell/gateway.py")));
        let mut server = world
            .host(&[PYTHON, &script, &log, STOCKADE])
            .env("PYTHONPATH", &format!("{}:{}", cached("wheel"), cached("python")))
            .env("PATH", "/usr/bin:/bin")
            .env("GRPC_ENABLE_FORK_SUPPORT", "0")
            .spawn();
        server.expect("port ");
        Gateway { port: server.expect("\n").parse().unwrap(), _server: server, world }
    }

    /// The requests of one kind so far: `create`, `exec` or `delete`.
    fn calls(&self, call: &str) -> Vec<Value> {
        let log = self.world.read("log");
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|it| it["call"] == call)
            .collect()
    }

    /// A policy as NVIDIA's parser reads it.
    #[track_caller]
    fn parse(&self, policy: &str) -> Value {
        let file = self.world.write("policy.yaml", policy);
        let create =
            "openshell sandbox create --name a --from any:1 --policy \"$0\" --no-tty --detach -- true";
        with_cli(self.world.host(&["sh", "-c", create, &file]), self.port).ok();
        self.calls("create").pop().unwrap()["spec"]["policy"].take()
    }
}

fn export(world: &World, manifest: &str) -> Output {
    world.stockade(&["export", "openshell", "--config", &world.manifest(manifest)]).output()
}

fn import(world: &World, policy: impl AsRef<[u8]>) -> Output {
    world.stockade(&["import", "openshell", &world.write("../policy.yaml", policy)]).output()
}
