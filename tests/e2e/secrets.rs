//! Secrets: where they are read from, where they go, and that they never come back.

mod aws;
mod http2;
mod responses;
mod sources;

use serde_json::Value;

use crate::support::*;

/// With the punctuation that encoders treat in different ways.
const VALUE: &str = "Zq7realW9xK2m/4Tb+8&Hn=5 vR3cYd6";
/// Letters that every spelling of [`VALUE`] but base64 has.
const CORE: &str = "realW9xK2m";

/// A server for `api.test`, whose secret is `TOKEN`, and for `other.test`, which is only inspected.
pub struct Mirror {
    pub world: World,
    pub port: u16,
    _server: Running,
}

/// Puts `ca.pem`, and a `cert.pem` and `key.pem` for the names of these tests, into `world.outside`.
fn certify(world: &World) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let script = format!(
        "{new} -subj /CN=CA -keyout ca.key -out ca.pem &&
         {new} -subj /CN=server -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:api.test,DNS:other.test,DNS:s3.test"
    );
    world.host_sh(&script).cwd(&world.outside).ok();
}

/// A path below `.cache`, which `scripts/setup` fills.
fn cached(path: &str) -> String {
    let found = std::fs::canonicalize(format!("{CHECKOUT}/.cache/{path}"));
    found.unwrap_or_else(|_| panic!(".cache/{path} is missing: run scripts/setup")).to_str().unwrap().into()
}

impl Mirror {
    pub fn start() -> Mirror {
        let world = World::new();
        certify(&world);
        let mut server =
            world.host(&[PYTHON, "-c", include_str!("secrets/mirror.py"), &world.outside]).spawn();
        server.expect("port ");
        let mirror = Mirror { world, port: server.expect("\n").parse().unwrap(), _server: server };
        mirror.secret_from("env:REAL", "");
        mirror
    }

    /// `more` goes on in the table `[capabilities]`.
    pub fn secret_from(&self, from: &str, more: &str) {
        let port = self.port;
        self.world.manifest(format!(
            "[network]
             ca_files = ['outside/ca.pem']
             resolve = {{ 'api.test' = '127.0.0.1:{port}', 'other.test' = '127.0.0.1:{port}' }}
             [secrets.TOKEN]
             from = '''{from}'''
             hosts = ['api.test']
             [[http]]
             host = 'other.test'
             allow = ['* /**']
             [capabilities]
             fs_write = ['work']
             network = ['api.test']
             {more}"
        ));
    }

    /// A script in the box, where `get` is curl with the placeholder in a header.
    pub fn sh(&self, script: &str) -> Cmd {
        let get = r#"get() { curl -sS -H "X-Token: $TOKEN" "$@"; }"#;
        self.world.sh(&[], &format!("set -e; {get}\n{script}")).env("REAL", VALUE)
    }

    pub fn requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(format!("{}/requests", self.world.outside)).unwrap_or_default();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn last(&self) -> Value {
        self.requests().pop().unwrap()
    }

    fn refusals(&self) -> Vec<Value> {
        self.world.events_of("http").into_iter().filter(|event| event["verdict"] == "deny").collect()
    }

    /// Checks stockade's own words, the workspace and the record.
    #[track_caller]
    fn assert_unseen(&self, output: Output) {
        output.stdout_lacks(CORE).stderr_lacks(CORE);
        self.world.host(&["grep", "-r", CORE, &self.world.state, &self.world.workspace]).output().code(1);
    }
}

#[test]
fn the_value_goes_into_headers_and_the_query_but_not_the_path_or_the_body() {
    let mirror = Mirror::start();
    for noproxy in ["", "*"] {
        let script = format!(
            r#"printf %s "$TOKEN"; get -o /dev/null --noproxy '{noproxy}' -H "Authorization: Bearer $TOKEN" \
               -d "$TOKEN" "https://api.test/ok/$TOKEN?a=%7e+b&key=x$TOKEN&c""#
        );
        let output = mirror.sh(&script).ok();
        let (placeholder, seen) = (&output.stdout, mirror.last());
        assert_eq!(placeholder.len(), VALUE.len());
        assert_eq!(seen["headers"]["x-token"], VALUE);
        assert_eq!(seen["headers"]["authorization"], format!("Bearer {VALUE}"));
        let encoded = "Zq7realW9xK2m%2F4Tb%2B8%26Hn%3D5%20vR3cYd6";
        assert_eq!(seen["path"], format!("/ok/{placeholder}?a=%7e+b&key=x{encoded}&c"));
        assert_eq!(seen["body"], **placeholder);
        mirror.assert_unseen(output);
    }
}

#[test]
fn w20_a_secret_in_basic_auth_is_swapped_and_its_echo_is_what_the_box_sent() {
    let mirror = Mirror::start();
    let script = r#"curl -sS -u "git:$TOKEN" https://api.test/echo | grep -F "Basic $(printf "git:$TOKEN" | base64 -w0)"
                    curl -sS -u "$TOKEN:" https://api.test/ok"#;
    mirror.assert_unseen(mirror.sh(script).ok());
    for (seen, pair) in mirror.requests().iter().zip([format!("git:{VALUE}"), format!("{VALUE}:")]) {
        let encoded = mirror.world.host(&["base64", "-w0"]).stdin(pair).ok().stdout;
        assert_eq!(seen["headers"]["authorization"], format!("Basic {encoded}"));
    }
}

#[test]
fn g6_the_value_is_nowhere_in_the_box() {
    let mirror = Mirror::start();
    mirror.secret_from("env:TOKEN", "[agent]\nenv = { COPY = 'x${TOKEN}' }");
    let script =
        r#"test "$COPY" = "x$TOKEN"; get https://api.test/ok; cat /proc/*/environ /proc/*/cmdline || true"#;
    mirror.assert_unseen(mirror.sh(script).env("TOKEN", VALUE).ok().stdout_has("COPY="));
    assert_eq!(mirror.last()["headers"]["x-token"], VALUE);
}

#[test]
fn a_placeholder_keeps_a_well_known_prefix_and_is_new_in_each_run() {
    let mirror = Mirror::start();
    let run = || mirror.sh("echo $TOKEN").env("REAL", &format!("ghp_{}", "a1".repeat(18))).ok().stdout;
    let (first, second) = (run(), run());
    assert!(first.starts_with("ghp_STOCKADE") && first != second, "{first} {second}");
}

#[test]
fn g6_another_host_gets_the_placeholder_also_after_a_redirect() {
    let mirror = Mirror::start();
    let script =
        r#"printf %s $TOKEN; get -o /dev/null --location-trusted "https://api.test/redirect?key=$TOKEN""#;
    let output = mirror.sh(script).ok();
    let [own, other] = &mirror.requests()[..] else { panic!("{:#?}", mirror.requests()) };
    assert_eq!(own["headers"]["x-token"], VALUE);
    assert_eq!([&other["headers"]["host"], &other["headers"]["x-token"]], ["other.test", &output.stdout]);
    assert!(!other.to_string().contains(CORE), "{other}");
    let [refusal] = &mirror.refusals()[..] else { panic!("{:#?}", mirror.refusals()) };
    assert_eq!(refusal["fix"], "add \"other.test\" to hosts, under [secrets.TOKEN]");
    mirror.assert_unseen(output);
    // Where the server did want a token, the user hears of it.
    mirror.sh("get https://other.test/locked").output().code(123).stderr_has("[secrets.TOKEN]");
}

#[test]
fn g6_plain_http_gets_the_placeholder() {
    let (mirror, plain) = (Mirror::start(), Server::http("hello"));
    let manifest = mirror.world.read("../box.toml");
    mirror.world.manifest(manifest.replace(&format!(":{}'", mirror.port), &format!(":{}'", plain.port)));
    for noproxy in ["", "*"] {
        let script =
            format!("printf %s $TOKEN; get -o /dev/null --noproxy '{noproxy}' http://api.test/?$TOKEN");
        let placeholder = mirror.sh(&script).ok().stdout;
        assert_eq!(plain.requests().pop().unwrap().matches(&placeholder).count(), 2);
        assert_eq!(mirror.refusals()[0]["fix"], "use an https:// URL");
    }
}

#[test]
fn g6_trace_cannot_carry_a_secret() {
    let mirror = Mirror::start();
    mirror.sh("get -X TRACE https://api.test/").output().code(123).stdout_has("send the request back");
    assert!(mirror.requests().is_empty());
    mirror.sh("curl -sS -X TRACE https://api.test/ok").ok().stdout_is("ok");
}
