//! Rules by method and path.

use super::{Api, OK, request};

const RULES: &str = "
[[http]]
host = 'api.test'
allow = ['GET /repos/acme/**', 'POST /repos/acme/*/pulls', 'GET /img/*.png', 'GET /@acme/*']
deny = ['* /repos/acme/vault/**', 'GET /repos/acme/app/keys']
";
const DENIED: &str = "deny has";
const UNLISTED: &str = "no rule for api.test allows";

#[test]
fn only_what_is_allowed_and_not_denied_passes_and_could_agrees() {
    let api = Api::new(RULES);
    let cases = [
        ("GET /repos/acme/app?page=2", OK),
        ("POST /repos/acme/app/pulls", OK),
        ("POST /repos/acme/app/forks", UNLISTED),
        ("POST /repos/acme/a/b/pulls", UNLISTED),
        ("GET /repos/acme-evil/app", UNLISTED),
        ("GET /repos/acme/vault", DENIED),
        ("POST /repos/acme/vault/pulls", DENIED),
    ];
    api.expect(&cases.map(|(line, wanted)| (request(line, &[]), wanted)));
    assert_eq!(api.server.lines(), ["GET /repos/acme/app?page=2", "POST /repos/acme/app/pulls"]);
    let allowed = ["GET https://api.test/repos/acme/app", "POST https://api.test/repos/acme/app/pulls"];
    assert_eq!(api.world.targets("http", "allow"), allowed);

    for event in api.world.events_of("http") {
        let could = api.could(&format!("http:{}", event["target"].as_str().unwrap()));
        let could =
            could.code(i32::from(event["verdict"] == "deny")).stdout_has(event["reason"].as_str().unwrap());
        could.stdout_has(event["fix"].as_str().unwrap_or("box.toml:4"));
    }
    api.could("http:HEAD https://api.test/repos/acme/app").code(0);
    api.could("http:HEAD https://api.test/repos/acme/app/keys").code(1);
}

#[test]
fn w17_two_tables_for_one_host_both_count_on_one_plain_connection() {
    let api = Api::new("");
    let server = crate::support::Server::http("ok");
    let tables = "[[http]]\nhost = 'api.test'\nallow = ['GET /a/**']\n\
                  [[http]]\nhost = '*.test'\nallow = ['POST /b']\ndeny = ['* /a/no']\n";
    api.world
        .manifest(format!("{tables}[network]\nresolve = {{ 'api.test' = '127.0.0.1:{}' }}", server.port));
    let script = "import http.client\n\
        c = http.client.HTTPConnection('api.test'); c.connect(); first = c.sock\n\
        for method, path in [('GET', '/a/1'), ('POST', '/b'), ('POST', '/c'), ('GET', '/a/no'), ('GET', '/a/2')]:\n\
        \tc.request(method, path, b'x' * 100000 if method == 'POST' else None)\n\
        \tr = c.getresponse(); r.read(); print(r.status, c.sock is first)";
    let output = api.world.run(&[], &[crate::support::PYTHON, "-c", script]).output().code(123);
    output.stdout_is("200 True\n200 True\n403 True\n403 True\n200 True\n");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn g1_a_table_with_no_allow_passes_nothing_though_network_names_the_host() {
    let api =
        Api::new("[capabilities]\nnetwork = ['api.test']\n[[http]]\nhost = 'api.test'\ndeny = ['* /x']");
    api.expect(&[(request("GET /", &[]), UNLISTED)]);
    api.rules("[capabilities]\nnetwork = ['api.test']");
    api.expect(&[(request("GET /", &[]), OK)]);
}

#[test]
fn g5_no_spelling_of_a_path_gets_past_the_rules() {
    let api = Api::new(RULES);
    let hidden = "hides a `.` or `..`";
    let cases = [
        ("/repos/acme/../evil/x", UNLISTED),
        ("/repos/acme/%2e%2E/evil/x", UNLISTED),
        ("/repos/acme/x\\..\\..\\evil", UNLISTED),
        ("/repos/acme/..%2fevil", hidden),
        ("/repos/acme/..%5Cevil", hidden),
        ("/repos/acme/..;/evil", hidden),
        ("/repos/acme/%252e%252e/evil", hidden),
        ("/repos/acme/..%20/evil", hidden),
        ("/repos/acme/%c0%ae%c0%ae/evil", "overlong"),
        ("/repos/acme/%25252525252e", "too many times"),
        ("/repos/acme/vault%00", "NUL"),
        ("/repos%2facme/app", UNLISTED),
        ("/img/secret.txt;.png", UNLISTED),
        ("/img/private%2Fa.png", UNLISTED),
        ("/repos/acme/app/../vault/x", DENIED),
        ("//repos//acme///vault/x", DENIED),
        ("/repos/acme/./%76ault/x", DENIED),
        ("/repos/acme/VAULT/x", DENIED),
        ("/repos/acme/vault;a=1/x", DENIED),
        ("/repos/acme/vault%2Fx", DENIED),
        ("/repos/acme/vault%252Fx", DENIED),
        ("/repos/acme/vault./x", DENIED),
        ("/repos/acme/;/vault/x", DENIED),
        ("/repos/acme/app/keys/", DENIED),
        ("/repos/acme/app/keys%3Fx", DENIED),
        ("/repos/acme/app/keys%0A", DENIED),
        ("/repos/acme/app/%E2%84%AAeys", DENIED),
    ];
    api.expect(&cases.map(|(path, wanted)| (request(&format!("GET {path}"), &[]), wanted)));
    api.expect(&[(request(&format!("GET /repos/acme/{}", "a".repeat(8192)), &[]), "longer than 8 KiB")]);
    assert_eq!(api.server.lines(), [""; 0]);
}

#[test]
fn g5_the_server_gets_the_path_that_was_checked() {
    let api = Api::new(RULES);
    let cases = [
        ("GET /evil/../repos//acme/./%61pp/?q=/../%61", "GET /repos/acme/app/?q=/../%61"),
        ("GET /repos\\acme/a%20b;v=1/100%", "GET /repos/acme/a%20b;v=1/100%25"),
        ("GET /repos/acme/app/branches/agent%2fx", "GET /repos/acme/app/branches/agent%2Fx"),
        ("get /@acme%2fwidget", "GET /@acme%2Fwidget"),
    ];
    api.expect(&cases.map(|(line, _)| (request(line, &[]), OK)));
    assert_eq!(api.server.lines(), cases.map(|(_, sent)| sent));
    api.expect(&[(
        request("GET /repos/acme/a//b", &["-H", "Authorization: AWS4-HMAC-SHA256 x"]),
        "another object",
    )]);
}

#[test]
fn g5_a_method_override_must_be_allowed_too() {
    let api = Api::new(RULES);
    let post = |more: &[&str]| request("POST /repos/acme/app/pulls", more);
    api.expect(&[
        (post(&["-H", "X-HTTP-Method-Override: DELETE"]), "taken as DELETE"),
        (post(&["-H", "X_Method_Override: delete"]), "taken as DELETE"),
        (post(&["-H", "X-HTTP-Method: GET", "-H", "X-HTTP-Method: PUT"]), "one method"),
        (request("POST /repos/acme/app/pulls?a=1&%5Fmethod=PUT", &[]), "taken as PUT"),
        (post(&["-H", "X-Original-URL: /admin"]), "replace the path"),
        (post(&["-H", "X-HTTP-Method-Override: GET"]), OK),
    ]);
    assert_eq!(api.server.lines().len(), 1);
}

#[test]
fn a_denial_fails_the_run_unless_quiet_names_it() {
    let api = Api::new("");
    let post = ["curl", "-s", "-X", "POST", "https://api.test/v1/events/7"];
    for (pattern, status) in [
        ("POST https://api.test/v1/events/*", 0),
        ("* *.test", 0),
        ("POST https://api.test/v1/*", 123),
        ("GET https://api.test/**", 123),
        ("POST http://api.test/**", 123),
    ] {
        api.rules(&format!("[policy]\nquiet = ['http:{pattern}']\n{RULES}"));
        api.world.run(&[], &post).output().code(status).stdout_has("fix: add \"POST /v1/events/7\" to allow");
    }
}

#[test]
fn a_rule_that_would_not_mean_what_it_says_is_an_error() {
    let world = crate::support::World::new();
    for (table, wanted) in [
        ("[[http]]\nhost = 'a.test'\nallow = ['/a']", "not a method and a path"),
        ("[[http]]\nhost = 'a.test'\ndeny = ['GET /a?b=1']", "has a query"),
        ("[[http]]\nhost = 'a.test'\ndeny = ['GET /a/{id}']", "has braces"),
        ("[[http]]\nhost = 'a.test'\ndeny = ['GET,POST /a']", "each method an entry"),
        ("[[http]]\nhost = 'a.test'\ndeny = ['GET /a**']", "not a whole name"),
        ("[[git]]\nrepo = 'a.test/x'\npush = ['main']", "refs/heads/main"),
        ("[[git]]\nrepo = 'git@a.test:x/y.git'", "its HTTPS address"),
    ] {
        world.manifest(table);
        world.run(&[], &["true"]).output().code(125).stderr_has(wanted);
    }
}

#[test]
fn audit_within_compares_the_rules_of_a_host() {
    let world = crate::support::World::new();
    let http = |lines: &str| format!("[[http]]\nhost = 'api.test'\n{lines}\n");
    let git = |lines: &str| format!("[[git]]\nrepo = 'git.test/acme/app'\n{lines}\n");
    let ceiling = http(
        "allow = ['GET /a/**']\ndeny = ['* /a/no/**']\ngraphql = { queries = ['q'], arguments = { o = '1' } }",
    );
    world.write(
        "../ceiling.toml",
        ceiling + "[[git]]\nrepo = 'git.test/acme/*'\npush = ['refs/heads/agent/*']",
    );
    for (tables, finding) in [
        (http("allow = ['GET /a/b/*']") + &git("push = ['refs/heads/agent/x/*']"), ""),
        (http("allow = ['GET /a/*/x']\ndeny = ['GET /a/no/**']"), ""),
        (http("graphql = { queries = ['q'], arguments = { o = '1', p = '2' } }"), ""),
        ("[capabilities]\nnetwork = ['api.test']".into(), "allows only some requests"),
        (http("allow = ['* /a/b']"), "within no entry"),
        (http("allow = ['GET /a/*/x']"), "to deny"),
        (http("graphql = { queries = ['q'] }"), "arguments"),
        (http("graphql = { mutations = ['q'], arguments = { o = '1' } }"), "mutations lack q"),
        (git("push = ['refs/heads/*']"), "push for git.test/acme/app lacks"),
        (git("delete = ['refs/heads/agent/x']"), "delete for git.test/acme/app lacks"),
    ] {
        let manifest = world.manifest(tables);
        let audit = world.stockade(&["audit", "--config", &manifest, "--within", "../ceiling.toml"]).output();
        audit.code(i32::from(!finding.is_empty())).stdout_has(finding);
    }
}
