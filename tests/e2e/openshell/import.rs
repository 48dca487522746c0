//! `import openshell`.

use std::io::Write;

use super::{Gateway, export, import};
use crate::support::*;

/// Checks `could` under the imported manifest.
#[track_caller]
fn decides(world: &World, manifest: &str, allowed: &[&str], denied: &[&str]) {
    let file = world.manifest(manifest);
    for (subjects, status) in [(allowed, 0), (denied, 1)] {
        for subject in subjects {
            world.stockade(&["could", "--config", &file, subject]).output().code(status);
        }
    }
}

fn with_endpoints(endpoints: &str) -> String {
    format!(
        "version: 1\nnetwork_policies:\n  a:\n    binaries: [{{path: /**}}]\n    endpoints: [{endpoints}]\n"
    )
}

#[test]
fn nvidias_own_policies_import_load_and_export_again() {
    let Ok(folder) = std::fs::read_dir(format!("{CHECKOUT}/../shared/openshell-policies")) else {
        // Past the test harness, which would swallow it.
        let words = "\nNOT TESTED: NVIDIA's own policies, as ../shared/openshell-policies is not beside the checkout\n";
        return std::io::stderr().write_all(words.as_bytes()).unwrap();
    };
    let (world, gateway, mut count) = (World::new(), Gateway::start(), 0);
    for path in folder.map(|entry| entry.unwrap().path()) {
        let imported = import(&world, std::fs::read(&path).unwrap()).code(0).stderr_lacks("is not known");
        world.stockade(&["audit", "--config", &world.manifest(&imported.stdout)]).ok();
        world.sh(&[], "echo > made").ok();
        gateway.parse(&export(&world, &imported.stdout).code(0).stdout);
        if path.ends_with("sandbox-policy-quickstart.yaml") {
            let denied = ["http:POST https://api.github.com/a", "host:api.github.com:80", "read:/var/log"];
            decides(&world, &imported.stdout, &["http:GET https://api.github.com/a"], &denied);
            imported.stderr_has("every program may use these hosts, not only /usr/bin/curl");
        }
        count += 1;
    }
    assert!(count >= 8, "only {count} policies");
}

#[test]
fn each_difference_is_listed_and_the_narrower_side_is_taken() {
    let world = World::new();
    let rest = "port: 443, protocol: rest, enforcement: enforce";
    let policy = with_endpoints(&format!(
        "{{host: audit.test, port: 443, protocol: rest, access: read-only, tls: terminate}},
         {{host: bare.test, ports: [443, 22], access: read-only}},
         {{host: rw.test, {rest}, access: read-write, deny_rules: [{{method: POST, path: /x/**}}]}},
         {{host: query.test, {rest}, rules: [{{allow: {{method: GET, path: /a, query: {{b: c}}}}}}, {{allow: {{method: GET, path: /repos/**}}}}]}},
         {{host: class.test, {rest}, access: full, deny_rules: [{{method: PUT, path: '/v[0-9]'}}]}},
         {{host: mcp.test, port: 443, protocol: mcp, rules: [{{allow: {{method: initialize}}}}]}},
         {{host: both.test, port: 443}}, {{host: both.test, {rest}, access: read-only}},
         {{host: '*.one.test', port: 443}}, {{host: 'a.*.two.test', port: 443}}, {{host: '*', port: 443}},
         {{host: typo.test, port: 443, protcol: rest}}, {{port: 80, allowed_ips: [10.0.0.0/8]}},
         {{host: 127.0.0.1, port: 22}}, {{host: host.openshell.internal, port: 11434}},
         {{host: 'b*.test', {rest}, access: full, deny_rules: [{{method: POST, path: /**}}]}}"
    )) + "  nobody: {endpoints: [{host: nobody.test, port: 443}]}\nprocess: {run_as_user: sandbox}\nnovel: 1\n"
        + &format!("filesystem_policy: {{read_only: [/, /etc, /srv/in, /sandbox/a], read_write: ['{}']}}", world.home);
    let mut output = import(&world, policy).code(0);
    for note in [
        "allows less: network_policies.a.endpoints[0]: the rules for audit.test were only audited",
        "not carried over: network_policies.a.endpoints[1]: the rules for bare.test",
        "allows less: network_policies.a.endpoints[3].rules[0].allow",
        "allows more: network_policies.a.endpoints[3]: a rule for GET on query.test now covers HEAD",
        "allows less: network_policies.a.endpoints[4].deny_rules[0]",
        "allows less: network_policies.a.endpoints[5]: what mcp.test allowed is left out",
        "allows less: both.test:443",
        "allows more: network_policies.a.endpoints[8]: *.one.test now covers names at any depth",
        "allows less: network_policies.a.endpoints[9]",
        "allows more: network_policies.a.endpoints[15]: its deny_rules no longer hold",
        "protcol is not known",
        "no ranges of addresses",
        "OpenShell never connects to 127.0.0.1:22",
        "not carried over: network_policies.nobody",
        "not carried over: process",
        "not carried over: novel",
        "allows more: filesystem_policy.read_only[2]: /srv/in was the image's",
        "read_write[0]: /var/tmp",
    ] {
        output = output.stderr_has(note).stdout_has(note);
    }
    let output =
        output.stdout_has("fs_read = [\n    \"${PWD}/a\",\n    \"/srv/in\",\n]").stdout_lacks("fs_write");
    #[rustfmt::skip]
    decides(&world, &output.stdout, &[
        "http:GET https://audit.test/", "http:POST https://bare.test/", "host:bare.test:22", "http:POST https://rw.test/x",
        "http:GET https://query.test/repos/a", "host:a.one.test:443", "host:localhost:11434",
    ], &[
        "http:POST https://audit.test/", "http:DELETE https://rw.test/", "http:POST https://rw.test/x/y",
        "http:GET https://query.test/a", "http:GET https://query.test/repos", "http:PUT https://class.test/v1",
        "http:POST https://mcp.test/", "http:POST https://both.test/", "host:a.b.two.test:443", "host:typo.test:443",
        "host:localhost:22", "host:nobody.test:443",
    ]);
}

#[test]
fn a_policys_text_stays_text() {
    let world = World::new();
    let evil = r#""/x\"]\n[agent]\ncommand = ['evil']\r\e[2J\u2028#""#;
    let policy = format!(
        "version: 1\n{evil}: 1\n\
         filesystem_policy: {{read_write: [{evil}, '/${{HOME}}', '~', /a/../root, /sandbox/../x, '/sandbox/${{HOME}}']}}\n\
         network_policies:\n  {evil}:\n    binaries: [{{path: {evil}}}]\n    endpoints: [{{host: {evil}, port: 1}}, \
         {{host: '${{HOME}}', port: 1}}, {{host: a.test, port: 1, protocol: rest, rules: [\
         {{allow: {{method: GET, path: {evil}}}}}, {{allow: {{method: {evil}, path: /}}}}, {{allow: {{method: GET, path: '/${{HOME}}'}}}}]}}]"
    );
    let output = import(&world, policy).code(0).stdout_lacks("\x1b").stderr_lacks("\x1b").stdout_lacks("\r");
    let live = output.stdout.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    assert_eq!(
        Vec::from_iter(live.filter(|line| !line.is_empty())),
        ["[capabilities]", "[policy]", "on_denial = \"warn\"", "[[http]]", "host = \"a.test:1\""]
    );
}

#[test]
fn a_bad_policy_gets_an_error_and_no_manifest() {
    let world = World::new();
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let laughs = format!("a0: &a0 [x]\n{}", String::from_iter(levels));
    let tower = String::from_iter((1..9000).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)));
    let hosts = String::from_iter((0..1100).map(|n| format!("{{host: h{n}.test, port: 1}},")));
    for (policy, words) in [
        (laughs, "too large once its aliases"),
        (format!("a0: &a0 x\n{tower}"), "nested deeper"),
        ("- ".repeat(100_000), "nested deeper"),
        ("[".repeat(100_000), "cannot import"),
        ("a: &a [*a]".into(), "its own anchor"),
        ("#".repeat(5 << 20), "at most 4 MiB"),
        ("version: 1\nversion: 1".into(), "line 2: `version` is given twice"),
        ("version: 1\n---\nversion: 1".into(), "one YAML document"),
        ("version: 2".into(), "version must be 1"),
        (String::new(), "version must be 1"),
        ("[a]".into(), "a policy must be a mapping"),
        (with_endpoints("{host: a.test, port: 70000}"), "endpoints[0].port must be a port"),
        (with_endpoints("{host: a.test, port: 1, protocol: rest, access: all}"), "access must be one of"),
        (with_endpoints(&hosts), "over 1024"),
    ] {
        import(&world, policy).code(2).stdout_is("").stderr_has(words);
    }
    import(&world, with_endpoints("{host: a.test, port: &p 8}, {host: b.test, port: *p}"))
        .stdout_has("b.test:8");
}
