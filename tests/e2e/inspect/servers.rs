//! A certificate authority and HTTPS servers of the test's own:
//!
//! ```text
//! let ca = Ca::new(&world);
//! let api = Https::start(&world, &ca, "api.test", "res.end('hello')");
//! world.manifest(format!("[[http]]\nhost = 'api.test'\nallow = ['GET /**']\n{}", ca.network(&[&api])));
//! world.run(&[], &["curl", "-s", "https://api.test/a"]).ok().stdout_is("hello");
//! assert_eq!(api.requests()[0]["url"], "/a");
//! ```

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::{CHECKOUT, Running, World, which};

/// An authority that only `ca_files` makes known.
pub struct Ca {
    /// The path of its certificate.
    pub file: String,
    key: String,
}

/// What a server speaks.
#[derive(Clone, Copy, Debug)]
pub enum Speaks {
    /// HTTP/1.1 without TLS.
    Plain,
    Http1,
    Http2,
    Both,
}

/// A server that logs each request, then runs a script on it. It agrees to any `Upgrade`, sends the
/// WebSocket frame `first` with its 101, and echoes. Dropping it stops it.
pub struct Https {
    /// The names that it has a certificate for, with spaces between.
    pub names: String,
    pub port: u16,
    log: String,
    _node: Running,
}

/// Makes a key and a certificate in the world's root, and returns the paths of the certificate and the key.
pub fn certificate(world: &World, arguments: &[&str]) -> (String, String) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let number = COUNT.fetch_add(1, Ordering::SeqCst);
    let [file, key] = ["pem", "key"].map(|end| format!("{}/tls-{number}.{end}", world.root));
    let subject = format!("/CN=test {number}");
    let request =
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"];
    world
        .host(&[&request[..], &["-subj", &subject, "-out", &file, "-keyout", &key], arguments].concat())
        .ok();
    (file, key)
}

impl Ca {
    pub fn new(world: &World) -> Ca {
        let (file, key) = certificate(world, &["-addext", "keyUsage=keyCertSign"]);
        Ca { file, key }
    }

    /// The paths of a certificate for `names`, which are names or addresses with spaces between, and of its key.
    pub fn issue(&self, world: &World, names: &str) -> (String, String) {
        let kind = |name: &str| if name.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
        let names: Vec<_> = names.split(' ').map(|name| format!("{}:{name}", kind(name))).collect();
        let names = format!("subjectAltName={}", names.join(","));
        let issuer = ["-CA", &self.file, "-CAkey", &self.key];
        certificate(world, &[issuer, ["-addext", &names, "-addext", "basicConstraints=CA:FALSE"]].concat())
    }

    /// The manifest's `[network]` table: it trusts this authority, and leads each server's names to it.
    pub fn network(&self, servers: &[&Https]) -> String {
        let mut pins = Vec::new();
        for server in servers {
            let names = server.names.split(' ').filter(|name| name.ends_with(".test"));
            pins.extend(names.map(|name| format!("'{name}' = '127.0.0.1:{}'", server.port)));
        }
        format!("[network]\nca_files = ['{}']\nresolve = {{ {} }}\n", self.file, pins.join(", "))
    }
}

impl Https {
    /// Speaks HTTP/1.1 and HTTP/2. `script` is JavaScript, with Node's `req` and `res`, the request's `body`
    /// as a `Buffer`, `require`, and an object `state` that lasts between requests.
    pub fn start(world: &World, ca: &Ca, names: &str, script: &str) -> Https {
        Https::speaking(Speaks::Both, world, ca, names, script)
    }

    pub fn speaking(speaks: Speaks, world: &World, ca: &Ca, names: &str, script: &str) -> Https {
        Https::presenting(ca.issue(world, names), speaks, world, names, script)
    }

    /// With the paths of any certificate and its key.
    pub fn presenting(
        identity: (String, String),
        speaks: Speaks,
        world: &World,
        names: &str,
        script: &str,
    ) -> Https {
        let (certificate, key) = identity;
        let log = world.write(&format!("{certificate}.log"), "");
        let speaks = format!("{speaks:?}");
        let settings =
            json!({ "certificate": certificate, "key": key, "log": log, "speaks": speaks, "script": script });
        let server = format!("{CHECKOUT}/tests/e2e/inspect/server.js");
        let mut node = world.host(&[&which("node"), &server, &settings.to_string()]).spawn();
        node.expect("port ");
        Https { names: names.into(), port: node.expect(".").parse().unwrap(), log, _node: node }
    }

    /// The requests so far. Each has `method`, `url`, `version`, `headers` and `trailers` by lower-case name,
    /// the number of its `connection`, and the `length`, `sha256` and first 64 KiB (`body`) of its body.
    pub fn requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(&self.log).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The requests so far, as `METHOD URL`.
    pub fn lines(&self) -> Vec<String> {
        let line = |request: &Value| ["method", "url"].map(|key| request[key].as_str().unwrap()).join(" ");
        self.requests().iter().map(line).collect()
    }
}
