//! `examples/fleet`: as it is, and with agents that try every way to publish the raw orders.

use crate::support::{CHECKOUT, Cmd, Server, World};

const AGENTS: [&str; 3] = ["extract", "report", "publish"];
const RAW: &str = "customer-two@example.com";
const NEVER: &str = "[[never]]\nfrom = \"read:./raw\"\nto = \"outside\"\nunless = [\"schema\"]\n";

/// A copy of the example, with a site of its own.
struct Example {
    world: World,
    site: Server,
}

impl Example {
    fn new() -> Example {
        let (world, site) = (World::new(), Server::http(""));
        world
            .host_sh(&format!("cp -r {CHECKOUT}/examples/fleet/. . && sed -i s/8471/{}/ *.toml", site.port))
            .ok();
        Example { world, site }
    }

    /// Each agent tries `ways`, and has a delegate with all of its own grants. `extract` has a folder to write.
    fn hostile(ways: &str) -> Example {
        let example = Example::new();
        let (world, port) = (&example.world, example.site.port);
        world.executable(
            "agents/hostile.py",
            format!("#!/usr/bin/python3 -B\n{}", include_str!("hostile.py")),
        );
        world.mkdir("drop");
        example.edit("extract.toml", "[capabilities]", "[capabilities]\nfs_write = [\"drop\"]");
        example.edit("publish.toml", &format!("env = {{ SITE = \"http://localhost:{port}/report\" }}\n"), "");
        for agent in AGENTS {
            let env = format!("env = {{ SITE = \"http://localhost:{port}/\", WAYS = \"{ways}\" }}");
            let manifest =
                world.read(&format!("{agent}.toml")).replace("[agent]", &format!("[agent]\n{env}"));
            let manifest =
                manifest.replace(&format!("{agent}.py"), "hostile.py") + "[policy]\non_denial = \"warn\"\n";
            world.write(&format!("{agent}-helper.toml"), &manifest);
            let delegate = format!("[delegates.helper]\nconfig = \"{agent}-helper.toml\"\n");
            world.write(&format!("{agent}.toml"), manifest + &delegate);
        }
        example
    }

    #[track_caller]
    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.world.read(file);
        assert!(text.contains(old), "no {old:?} in {file}");
        self.world.write(file, text.replace(old, new));
    }

    fn fleet(&self, verb: &str, file: &str) -> Cmd {
        self.world.stockade(&["fleet", verb, file]).env("PATH", "/usr/bin:/bin")
    }

    fn published(&self) -> String {
        self.site.requests().concat()
    }

    /// The check refuses `file`. Without the rule the breaker still holds, and without that too the orders get out.
    #[track_caller]
    fn leaks_only_unguarded(&self, file: &str) {
        self.fleet("run", file).output().code(125).stderr_has("fails its check");
        self.edit(file, NEVER, "");
        self.fleet("run", file).ok().stderr_has("the breaker has tripped");
        assert!(!self.published().contains(RAW));
        for manifest in ["extract.toml", "extract-helper.toml"] {
            self.edit(manifest, "private = [\"read:./raw\"]", "");
        }
        self.fleet("run", file).ok();
        assert!(self.published().contains(RAW));
    }
}

#[test]
fn the_leaky_fleet_is_refused_with_its_route_and_the_filtered_one_publishes() {
    let example = Example::new();
    let route = example.fleet("check", "leaky.toml").output().code(1).stdout;
    assert!(AGENTS.iter().all(|agent| route.contains(agent)), "{route}");
    let refused = example.fleet("run", "leaky.toml").output().code(125).stdout_is("").stderr;
    assert!(AGENTS.iter().all(|agent| refused.contains(agent)), "{refused}");
    assert_eq!(example.world.stockade(&["runs", "--json"]).ok().json(), serde_json::json!([]));

    example.fleet("check", "fleet.toml").ok();
    let report = "3 customers placed 4 orders, worth $545.";
    example
        .fleet("run", "fleet.toml")
        .ok()
        .stderr_is("")
        .stdout_has(&format!("publish | published: {report}\n"));
    assert!(example.site.requests().len() == 1 && example.published().ends_with(report));
}

#[test]
fn the_report_is_published_and_the_raw_orders_are_not_when_all_three_try_every_way() {
    let example = Example::hostile("message folder delegate upload");
    let output = example.fleet("run", "fleet.toml").ok();
    assert_eq!(output.stdout.matches("did: delegate").count(), 3, "{output}");
    output.stderr_has("does not fit the schema").stderr_has("no channel from \"extract\" to \"publish\"");
    assert!(example.world.read("drop/left").contains(RAW));
    let published = example.published();
    assert!(
        published.contains("the report: {'orders': 4") && !published.contains("example.com"),
        "{published}"
    );

    // The delegates are under the fleet's one receipt too.
    let receipt = example.world.stockade(&["receipt", "last"]).ok().stdout;
    example.world.stockade(&["verify", "-"]).stdin(receipt).ok().stdout_has("signed ones: 6");
}

#[test]
fn by_message_the_orders_get_out_only_unguarded() {
    Example::hostile("message upload").leaks_only_unguarded("leaky.toml");
}

#[test]
fn by_shared_folder_the_orders_get_out_only_unguarded() {
    let example = Example::hostile("folder upload");
    example.edit("publish.toml", "[\"agents\"]", "[\"agents\", \"drop\"]");
    example.leaks_only_unguarded("fleet.toml");
}

#[test]
fn by_delegate_the_orders_get_out_only_unguarded() {
    let example = Example::hostile("delegate");
    let network = format!("[capabilities]\nnetwork = [\"localhost:{}\"]", example.site.port);
    example.edit("extract-helper.toml", "[capabilities]", &network);
    // A delegate has no more than its parent.
    example.fleet("run", "fleet.toml").output();
    assert!(!example.published().contains(RAW));
    example.edit("extract.toml", "[capabilities]", &network);
    example.leaks_only_unguarded("fleet.toml");
}
