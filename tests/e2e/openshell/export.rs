//! `export openshell`.

use serde_json::json;

use super::{Gateway, export, with_cli};
use crate::support::*;

#[test]
fn nvidias_parser_reads_the_policy_as_it_was_meant() {
    let (world, gateway) = (World::new(), Gateway::start());
    let manifest = "
        [capabilities]
        fs_read = ['/srv/a: #\"b']
        fs_write = ['${PWD}', '/srv/x/../out']
        network = ['db.test:5432', '*.docs.test:443', 'localhost:6379', '*:22', '127.0.0.2:80']
        [[http]]
        host = 'api.test:443'
        allow = ['GET /repos/**']
        deny = ['* /repos/vault']
        [[http]]
        host = 'closed.test'
        [[git]]
        repo = 'git.test:443/acme/app'";
    let output = export(&world, manifest)
        .code(0)
        .stderr_has("allows less: network: *:22")
        .stderr_has("allows less: network: 127.0.0.2:80")
        .stdout_has("# allows more: [[http]] deny")
        .stdout_has("# allows more: [limits]");
    let policy = gateway.parse(&output.stdout);
    assert_eq!(policy["landlock"]["compatibility"], "hard_requirement");
    assert_eq!(policy["filesystem"]["include_workdir"], true);
    assert_eq!(policy["filesystem"]["read_write"], json!(["/tmp", "/dev/null", "/srv/out"]));
    assert_eq!(policy["filesystem"]["read_only"].as_array().unwrap().last().unwrap(), "/srv/a: #\"b");
    let rule = &policy["network_policies"]["stockade"];
    assert_eq!(rule["binaries"], json!([{ "path": "/**" }]));
    let endpoints = rule["endpoints"].as_array().unwrap();
    let hosts =
        Vec::from_iter(endpoints.iter().map(|it| format!("{}:{}", it["host"].as_str().unwrap(), it["port"])));
    assert_eq!(
        hosts,
        ["db.test:5432", "**.docs.test:443", "host.openshell.internal:6379", "api.test:443", "git.test:443"]
    );
    for ruled in &endpoints[3..] {
        assert_eq!((&ruled["protocol"], &ruled["enforcement"]), (&json!("rest"), &json!("enforce")));
    }
    let allow = |method, path| json!({ "allow": { "method": method, "path": path } });
    let expected = [
        allow("GET", "/repos"),
        allow("GET", "/repos/**"),
        allow("HEAD", "/repos"),
        allow("HEAD", "/repos/**"),
    ];
    assert_eq!(endpoints[3]["rules"], json!(expected));
    let deny = |path| json!({ "method": "*", "path": path });
    assert_eq!(endpoints[3]["deny_rules"], json!([deny("/repos/vault"), deny("/repos/vault/")]));
    assert_eq!(endpoints[4]["rules"][0]["allow"]["query"]["service"]["glob"], "git-upload-pack");
    assert_eq!(endpoints[4]["rules"][3], allow("POST", "/acme/app.git/git-upload-pack"));
}

#[test]
fn the_policy_of_every_profile_parses() {
    let world = World::new();
    let parse = |policy: &str| {
        let file = world.write("../policy.yaml", policy);
        with_cli(world.host(&["env", "openshell", "policy", "set", "x", "--policy", &file]), 9).output()
    };
    parse("version: 1\nunknown: 1\n").stderr_lacks("transport error");
    parse(&world.stockade(&["export", "openshell"]).ok().stdout).stderr_has("transport error");
    for profile in world.stockade(&["profiles", "--json"]).ok().json().as_array().unwrap() {
        let name = profile["name"].as_str().unwrap();
        let report = world.stockade(&["export", "openshell", "--json", "--profile", name]).ok().json();
        assert_eq!(report["notes"][0]["kind"], "more");
        parse(report["policy"].as_str().unwrap()).stderr_has("transport error");
    }
}

#[test]
fn a_restriction_that_a_policy_cannot_hold_is_refused_by_name() {
    let world = World::new();
    let many = format!("capabilities.fs_read = {:?}", Vec::from_iter((0..256).map(|n| format!("/srv/{n}"))));
    for (manifest, name) in [
        ("capabilities.exec = ['git']", "`exec`"),
        ("capabilities.fs_hide = ['work/.env']", "`fs_hide`"),
        ("capabilities.fs_read = ['/']", "`fs_read` of /"),
        ("capabilities = { fs_write = ['/srv'], fs_read = ['/srv/a'] }", "`fs_read` of /srv/a inside"),
        (&many, "256 paths"),
        ("limits = { max_wall_sec = 5, max_tokens = 9 }", "`max_wall_sec`, `max_tokens`"),
        ("limits.max_memory_mb = 64", "`max_memory_mb`"),
        ("policy.ask = ['host:a.test']", "`ask`"),
        ("flow.private = ['read:work']", "`[flow] private`"),
        ("leak.watch = ['work']", "`[leak]`"),
        ("[[git]]\nrepo = 'a.test/b'\npush = ['refs/heads/x']", "`[[git]] push`"),
        ("[[git]]\nrepo = 'a.test/b'\n[[http]]\nhost = 'a.test'\nallow = ['* /**']", "`[[git]]` beside"),
        ("[[http]]\nhost = 'a.test'\ngraphql.queries = ['b']", "`[http.graphql]`"),
        ("capabilities.network = ['*.a.test']\n[[http]]\nhost = 'b.a.test'", "rules for b.a.test"),
        ("[[http]]\nhost = 'a.test'\nallow = ['GET /[a]']", "the path /[a]"),
    ] {
        export(&world, manifest).code(2).stdout_is("").stderr_has("cannot enforce").stderr_has(name);
    }
    let secret = "[secrets.TOKEN]\nfrom = 'command:echo hunter2'\nhosts = ['a.test']";
    export(&world, secret).code(0).stderr_has("not carried over: [secrets]").stdout_lacks("hunter2");
}
