//! Rules by GraphQL field and argument.

use serde_json::{Value, json};

use super::{Api, OK, request};

/// `allow` covers the endpoint too, and must not open it.
const RULES: &str = "
[[http]]
host = 'api.test'
allow = ['* /**']
[http.graphql]
queries = ['repository', 'search']
mutations = ['createPullRequest']
arguments = { owner = 'acme', name = 'app', repositoryId = 'R1', 'search.scope' = 'app' }
";
const FIELD: &str = "mutation createIssue is not in mutations";
const OWNER: &str = "needs owner = \"acme\"";
const GOOD: &str = r#"{ repository(owner: "acme", name: "app") { id } }"#;
const BAD: &str = "mutation { createIssue { id } }";

pub fn post(body: impl ToString) -> Vec<String> {
    request("POST /graphql", &["-H", "Content-Type: application/json", "--data-binary", &body.to_string()])
}

pub fn query(text: &str) -> Vec<String> {
    post(json!({ "query": text }))
}

fn with(text: &str, variables: Value) -> Vec<String> {
    post(json!({ "query": text, "variables": variables }))
}

fn get(pairs: &[&str]) -> Vec<String> {
    let data = pairs.iter().flat_map(|pair| ["--data-urlencode", pair]);
    request("GET /graphql", &data.chain(["-G"]).collect::<Vec<_>>())
}

#[track_caller]
fn check(cases: &[(Vec<String>, &str)]) -> Api {
    let api = Api::new(RULES);
    api.expect(cases);
    assert_eq!(api.server.lines().len(), cases.iter().filter(|(_, wanted)| *wanted == OK).count());
    api
}

#[test]
fn a_root_field_is_found_however_it_is_written() {
    let api = check(&[
        (query(GOOD), OK),
        (
            query(
                r#"{ __typename ...F } fragment F on Query { r: repository(name: "app", owner: "acme") { id } }"#,
            ),
            OK,
        ),
        (query(BAD), FIELD),
        (query("mutation { createPullRequest: createIssue { id } }"), FIELD),
        (
            query("mutation { createPullRequest { id } ... { ... on Mutation { createIssue { id } } } }"),
            FIELD,
        ),
        (
            query(
                "mutation { ...A } fragment A on M { ...B } fragment B on M { ...A createIssue @skip(if: true) }",
            ),
            FIELD,
        ),
        (
            post(
                json!({ "query": format!("query A {GOOD} mutation B {{ createIssue }}"), "operationName": "A" }),
            ),
            FIELD,
        ),
        (query("{ createPullRequest { id } }"), "is not in queries"),
        (post(json!([{ "query": GOOD }, { "query": GOOD }])), OK),
        (post(json!([{ "query": GOOD }, { "query": BAD }])), FIELD),
        (get(&[&format!("query={GOOD}")]), OK),
        (get(&[&format!("query={BAD}")]), FIELD),
        (request("POST /graphql", &["-H", "Content-Type: application/graphql", "-d", GOOD]), OK),
        (request("POST /graphql", &["-H", "Content-Type: application/graphql", "-d", BAD]), FIELD),
        (query("subscription { repository { id } }"), "subscription"),
    ]);
    assert_eq!(api.server.requests()[0]["body"], json!({ "query": GOOD }).to_string());
    assert_eq!(api.world.events_of("http")[0]["reason"], "query repository");
    api.could("http:POST https://api.test/graphql").code(0).stdout_has("only for the root fields repository");
    api.could("http:PUT https://api.test/graphql").code(1);
}

#[test]
fn an_argument_is_found_however_it_is_given() {
    let by = |declaration: &str| {
        format!(r#"query({declaration}) {{ repository(owner: $o, name: "app") {{ id }} }}"#)
    };
    let create = "mutation($in: Input!) { createPullRequest(input: $in) { id } }";
    let id = "needs repositoryId";
    check(&[
        (query(r#"{ repository(owner: "\u0061cme", name: """app""") { id } }"#), OK),
        (query(r#"{ repository(owner: "evil", name: "app") { id } }"#), OWNER),
        (query(r#"{ repository(owner: "acme", owner: "evil", name: "app") { id } }"#), OWNER),
        (query(r#"{ repository(owner: ["acme", "evil"], name: "app") { id } }"#), OWNER),
        (query(r#"{ repository(owner: { not: "acme" }, name: "app") { id } }"#), OWNER),
        (query(r#"{ repository(name: "app", decoy: { owner: "acme" }) { id } }"#), OWNER),
        (with(&by("$o: String"), json!({ "o": "acme" })), OK),
        (with(&by("$o: String"), json!({ "o": "evil" })), OWNER),
        (with(&by("$o: String"), json!(r#"{"o": "evil"}"#)), OWNER),
        (query(&by("$o: String")), OWNER),
        (query(&by(r#"$o: String = "acme""#)), OK),
        (query(&by(r#"$o: String = "evil""#)), OWNER),
        (with(&by(r#"$o: String = "acme""#), json!({ "o": "evil" })), OWNER),
        (with(&by(r#"$o: String = "acme""#), json!({ "o": null })), OWNER),
        (get(&[&format!("query={}", by(r#"$o: String = "acme""#)), r#"variables={"o":"evil"}"#]), OWNER),
        (with(create, json!({ "in": { "repositoryId": "R1", "body": "x".repeat(5000) } })), OK),
        (with(create, json!({ "in": { "repositoryId": "R2" } })), id),
        (
            with(
                "mutation($r: ID) { createPullRequest(input: [{ repositoryId: $r }]) }",
                json!({ "r": "R2" }),
            ),
            id,
        ),
        (query(r#"{ search(scope: "app") { id } }"#), OK),
        (query("{ search { id } }"), "needs search.scope"),
    ]);
}

#[test]
fn what_could_be_read_in_two_ways_or_in_none_is_refused() {
    let good = json!({ "query": GOOD }).to_string();
    let and = |more: &str| post(format!("{},{more}}}", good.strip_suffix('}').unwrap()));
    let at = |line: &str| request(line, &["-d", &json!({ "query": BAD }).to_string()]);
    let upgrade = ["--http1.1", "-H", "Connection: Upgrade", "-H", "Upgrade: websocket"];
    let api = check(&[
        (request("POST /graphql", &["-d", &good]), OK),
        (query("{ repository("), "cannot be parsed"),
        (query("type A { b: C }"), "schema"),
        (query("{ ...A }"), "lacks a fragment"),
        (query("{ ...A } fragment A on Q { __typename } fragment A on Q { viewer }"), "fragment twice"),
        (query("{ __typename #\r viewer }"), "control character"),
        (post("query=mutation{createIssue}"), "not valid JSON"),
        (post("[]"), "batch"),
        (and(r#""q\u0075ery":"mutation{createIssue}""#), "same key twice"),
        (and(r#""variables":{"a":{"b":1,"b":2}}"#), "same key twice"),
        (and(r#""Query":"mutation{createIssue}""#), "may hold only"),
        (and(r#""extensions":{"persistedQuery":{"sha256Hash":"1"}}"#), "persisted"),
        (post(json!({ "documentId": "1" })), "persisted"),
        (get(&[&format!("query={GOOD}"), &format!("query={BAD}")]), "twice"),
        (request("GET /graphql?query={__typename}", &["-d", BAD]), "takes no body"),
        (request("POST /graphql?query=mutation{createIssue}", &["-d", &good]), "no query in its URL"),
        (request("POST /graphql", &["-H", "Content-Encoding: gzip", "-d", &good]), "compressed"),
        (request("GET /graphql?query={__typename}", &upgrade), "WebSocket"),
        (at("POST //x/../graphql/"), FIELD),
        (at("POST /GraphQL"), "that very path"),
        (at("POST /graphql;x"), "that very path"),
        (at("POST /graphql.json"), "that very path"),
        (at("POST /graphql/x"), "that very path"),
        (at("PUT /graphql"), "GET or POST"),
    ]);
    assert_eq!(api.server.requests()[0]["headers"]["content-type"], "application/json");
}

#[test]
fn size_depth_and_expansion_are_bounded() {
    let api = Api::new(&format!("[capabilities]\nfs_read = ['work']\n{RULES}"));
    let file = |name: &str, body: Value| post(format!("@{}", api.world.write(name, body.to_string())));
    let padded = |size: usize| json!({ "query": GOOD, "variables": { "a": "x".repeat(size) } });
    let doubling: String =
        (0..200).map(|n| format!("fragment F{n} on Q {{ ...F{0} ...F{0} }} ", n + 1)).collect();
    let reused = format!("mutation($a: A) {{ {} }}", "createPullRequest(a: $a) ".repeat(200));
    api.expect(&[
        (file("fits", padded(2_000_000)), OK),
        (file("large", padded(2_100_000)), "larger than 2 MiB"),
        (query(&"{a".repeat(20_000)), "64 levels"),
        (query(&format!("{{a(b:{})}}", "[".repeat(20_000))), "64 levels"),
        (query(&format!("{{a(b:{})}}", "{c:".repeat(20_000))), "64 levels"),
        (query(&format!("query($a:{}){{a}}", "[".repeat(20_000))), "64 levels"),
        (file("long", json!({ "query": format!("{{a{{{}}}}}", "b ".repeat(60_000)) })), "100,000 tokens"),
        (post("[".repeat(20_000)), "not valid JSON"),
        (query(&format!("{{ ...F0 }} {doubling} fragment F200 on Q {{ __typename }}")), OK),
        (with(&reused, json!({ "a": vec![1; 200] })), "10,000"),
        (post(json!(vec![json!({ "query": "{__typename}" }); 101])), "1 to 100"),
    ]);
}

#[test]
fn all_buffered_bodies_together_are_bounded() {
    let api = Api::new(RULES);
    // Twenty bodies of 2 MB that never end cannot all be held. Once they are given up, there is room again.
    let script = "import http.client, select, time\n\
        def start():\n\
        \tc = http.client.HTTPConnection('api.test')\n\
        \ttry: c.request('POST', '/graphql', b' ' * 2000000, {'Content-Length': '2000001'})\n\
        \texcept OSError: pass\n\
        \treturn c\n\
        held = [start() for _ in range(20)]\n\
        print(select.select([c.sock for c in held], [], [])[0][0].recv(12).decode())\n\
        for c in held: c.close()\n\
        while True:\n\
        \tc = http.client.HTTPSConnection('api.test')\n\
        \ttry: c.request('POST', '/graphql', b' ' * 2000000 + b'{\"query\":\"{__typename}\"}'); status = c.getresponse().status\n\
        \texcept OSError: status = 503\n\
        \tif status != 503: break\n\
        \ttime.sleep(0.1)\n\
        print(status)";
    api.world.run(&[], &[crate::support::PYTHON, "-c", script]).ok().stdout_is("HTTP/1.1 503\n200\n");
}
