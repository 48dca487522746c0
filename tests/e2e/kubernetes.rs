//! The kubernetes backend, as far as it needs no cluster. `tests/cluster` has the rest.

use serde_json::{Value, json};

use crate::support::World;

const KEY: &str = "made-up-key-0123456789";
const BACKEND: [&str; 4] = ["--backend", "kubernetes", "--image", "agent:1"];

fn export(world: &World, manifest: &str) -> Vec<Value> {
    let file = world.manifest(manifest);
    let export = world.stockade(&["export", "kubernetes", "--json", "--image", "agent:1", "--config", &file]);
    export.env("KEY", KEY).ok().stdout_lacks(KEY).json()["items"].as_array().unwrap().clone()
}

#[test]
fn the_job_has_the_limits_and_mounts_only_what_is_granted() {
    let world = World::new();
    let (notes, _) = (world.mkdir("../notes"), world.write(".env", ""));
    let objects = export(
        &world,
        r#"
        capabilities = { fs_write = ["work"], fs_read = ["notes", "/usr/share"], fs_hide = ["work/.env"] }
        limits = { max_wall_sec = 100, max_memory_mb = 1000 }
        models = [{ name = "main", api = "openai", url = "https://llm.example/v1", key = "env:KEY" }]
        "#,
    );
    let kinds: Vec<_> = objects.iter().map(|object| &object["kind"]).collect();
    assert_eq!(kinds, ["Job", "NetworkPolicy", "Secret"]);
    let (job, pod) = (&objects[0]["spec"], &objects[0]["spec"]["template"]["spec"]);
    assert_eq!(job["activeDeadlineSeconds"], 700);
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["containers"][0]["resources"]["limits"]["memory"], "1512Mi");
    let mounts = |list: &str, volume: &str| -> Vec<_> {
        let all = pod[list][0]["volumeMounts"].as_array().unwrap().iter();
        all.filter(|mount| mount["name"] == volume)
            .map(|it| json!([it["mountPath"], it["readOnly"]]))
            .collect()
    };
    assert_eq!(mounts("containers", "files"), [json!([notes, true]), json!([world.workspace, false])]);
    assert_eq!((mounts("initContainers", "keys").len(), mounts("containers", "keys").len()), (1, 0));
    world.stockade(&["export", "kubernetes", "--image", "agent:1"]).ok().stdout_has("\nkind: \"Job\"\n");
}

#[test]
fn the_network_policy_opens_only_the_declared_ports() {
    let world = World::new();
    let egress = |manifest: &str| export(&world, manifest)[1]["spec"]["egress"].clone();
    assert_eq!(egress(""), json!([]));
    let pinned =
        egress("capabilities.network = ['db.test:5432']\nnetwork.resolve = { 'db.test' = '192.0.2.7:99' }");
    assert_eq!(
        pinned,
        json!([{"to": [{"ipBlock": {"cidr": "192.0.2.7/32"}}], "ports": [{"protocol": "TCP", "port": 99}]}])
    );
    let named = egress("capabilities.network = ['*.example.com', 'db.example:5432']");
    let ports = |rule: &Value| {
        rule["ports"].as_array().unwrap().iter().map(|it| it["port"].clone()).collect::<Value>()
    };
    assert_eq!(
        named.as_array().unwrap().iter().map(ports).collect::<Value>(),
        json!([[80, 443], [5432], [53, 53]])
    );
    assert!(named[0].to_string().contains("10.0.0.0/8") && !named[1].to_string().contains("10.0.0.0/8"));
    assert_eq!(named[1]["to"][0]["ipBlock"]["except"], json!(["169.254.0.0/16"]));
}

#[test]
fn what_a_pod_cannot_honour_is_refused_by_name() {
    let world = World::new();
    let local = "models = [{ name = 'm', api = 'openai', url = 'http://localhost:9/v1' }]";
    for (manifest, name) in [
        ("capabilities.sockets = ['/run/x.sock']", "`sockets`"),
        ("capabilities.devices = ['gpu']", "`devices`"),
        ("capabilities.publish = [3000]", "`publish`"),
        ("capabilities.network = ['localhost:6379']", "loopback in `network`"),
        ("capabilities.fs_read = ['/']", "a grant of /"),
        (local, "loopback in [[models]]"),
        ("agent.nested = 'userns'", "`nested`"),
        ("agent.home = 'persistent'", "`home`"),
        ("policy.approver = ['/bin/true']", "`approver`"),
        ("agent.name = 'a'\nlimits.max_cost_usd_per_day = 1", "`max_cost_usd_per_day`"),
    ] {
        world.manifest(manifest);
        world
            .run(&BACKEND, &["true"])
            .output()
            .code(125)
            .stderr_has("kubernetes backend cannot enforce")
            .stderr_has(name);
    }
    world.write("private", "");
    let tool =
        "capabilities.fs_write = ['work']\n[tools.own]\ncommand = ['true']\n[tools.own.capabilities]\n";
    let file = world.manifest(format!("{tool}fs_write = ['work']\nfs_hide = ['work/private']"));
    let export = world.stockade(&["export", "kubernetes", "--image", "agent:1", "--config", &file]);
    export.output().code(2).stderr_has("private in `fs_hide`");
    let export = |manifest: &str| {
        let file = world.manifest(manifest);
        world.stockade(&["export", "kubernetes", "--image", "agent:1", "--config", &file])
    };
    export("policy.ask = ['exec:/bin/sh']").output().code(2).stderr_has("in `ask`");
    world.symlink("/bin/sh", "deploy");
    export("capabilities.fs_write = ['work']\npolicy.ask = ['exec:sh', 'exec:work/deploy']").ok();
    world.write("own/server.py", "");
    world.symlink("own", "link");
    export("capabilities.fs_write = ['work']\ntools.own.command = ['python3', 'work/link/server.py']")
        .output()
        .code(2)
        .stderr_has("cannot hold a link in place");
    world.write("one.toml", "agent.command = ['true']");
    let fleet = world.write("fleet.toml", "agents.one.config = 'one.toml'\nlimits.max_steps = 5");
    world
        .stockade(&[&["fleet", "run", &fleet], &BACKEND[..]].concat())
        .output()
        .code(125)
        .stderr_has("shared [limits]");
    world.manifest("");
    world.run(&BACKEND[..2], &["true"]).output().code(125).stderr_has("--image");
    world.run(&["--detach"], &["true"]).output().code(125).stderr_has("native backend cannot detach");
    world.run(&[], &["true"]).ok();
    world.stockade(&["collect", "last"]).output().code(125).stderr_has("is not detached");
    world.stockade(&["pod", "keep"]).output().code(2).stderr_has("own use");
}

#[test]
fn kubectl_and_its_config_never_come_from_the_workspace() {
    let world = World::new();
    let script = format!("#!/bin/sh\necho ran >>{}/log\necho no cluster here >&2\nexit 1\n", world.outside);
    let run = |folder: &str| {
        world.run(&BACKEND, &["true"]).under(&["/usr/bin/env", &format!("PATH={}", world.path(folder))])
    };
    world.executable("bin/kubectl", &script);
    run("bin").env("STOCKADE_KUBE_CONTEXT", "none").output().code(125).stderr_has("kubectl");
    world.executable("../bin/kubectl", &script);
    run("../bin").env("KUBECONFIG", &world.write("config", "")).output().code(125).stderr_has("$KUBECONFIG");
    assert!(!world.exists("../outside/log"));
    run("../bin").output().code(125).stderr_has("no current context");
    run("../bin")
        .env("STOCKADE_KUBE_CONTEXT", "some")
        .output()
        .code(125)
        .stderr_has("cannot reach the cluster: no cluster here");
    world.stockade(&["runs", "--json"]).ok().stdout_is("[]\n");
}
