//! A company's proxy. No name here has an address, so only the proxy can reach it.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use super::*;

const LOGIN: &str = "me:made%40up%3Apassword";
const BASIC: &str = "bWU6bWFkZUB1cDpwYXNzd29yZA==";

/// Wants [`LOGIN`], tunnels only to port 443, and takes every host to be at one port of the loopback.
struct Proxy {
    server: Server,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn start(port: u16) -> Proxy {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&lines);
        let server = Server::tcp("127.0.0.1:0", move |mut client| {
            let (mut head, mut byte) = (String::new(), [0]);
            while !head.ends_with("\r\n\r\n") {
                client.read_exact(&mut byte)?;
                head.push(byte[0].into());
            }
            let line = head.split(" HTTP/").next().unwrap().to_owned();
            log.lock().unwrap().push(line.clone());
            let (status, body) = match line {
                _ if !head.contains(BASIC) => (407, &*head),
                line if line.contains("/blocked")
                    || line.starts_with("CONNECT") && !line.ends_with(":443") =>
                {
                    (403, &*head)
                }
                line if line.starts_with("GET http://") => (200, "by proxy"),
                _ => {
                    client.write_all(b"HTTP/1.0 200 Connected\r\nVia: test\r\n\r\n")?;
                    let server = TcpStream::connect(("127.0.0.1", port))?;
                    let carry = |mut from: &TcpStream, mut to: &TcpStream| {
                        let _ = io::copy(&mut from, &mut to);
                        to.shutdown(Shutdown::Write)
                    };
                    return std::thread::scope(|scope| {
                        scope.spawn(|| carry(&client, &server));
                        carry(&server, &client)
                    });
                }
            };
            write!(
                client,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        });
        Proxy { server, lines }
    }

    fn url(&self, login: &str) -> String {
        format!("http://{login}@127.0.0.1:{}", self.server.port)
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }
}

#[track_caller]
fn assert_unseen(world: &World, output: Output) {
    let basic = BASIC.trim_end_matches('=');
    output.stdout_lacks(basic).stderr_lacks(basic).stdout_lacks("made").stderr_lacks("made");
    world.host(&["grep", "-r", "-e", basic, "-e", "made.*password", &world.state]).output().code(1);
}

#[test]
fn tunnels_inspected_hosts_and_plain_requests_go_through_the_callers_proxy() {
    let mirror = Mirror::start();
    let (world, proxy) = (&mirror.world, Proxy::start(mirror.port));
    world.manifest(
        "[capabilities]\nnetwork = ['api.test']\n[network]\nca_files = ['outside/ca.pem']
         [[http]]\nhost = 'other.test'\nallow = ['GET /**']",
    );
    let script = "set -e; for host in api.test other.test; do
                      curl -sSf https://$host/ok --next --noproxy '*' https://$host/ok --next http://$host/a?b
                      curl -sS -o ~/page http://$host/blocked; grep -iq proxy-authorization ~/page; cat ~/page
                  done; env";
    let output = world.sh(&[], script).env("HTTPS_PROXY", &proxy.url(LOGIN)).ok().stdout_has("okokby proxy");
    let expected = ["api.test", "other.test"].map(|host| {
        let connect = format!("CONNECT {host}:443");
        [connect.clone(), connect, format!("GET http://{host}/a?b"), format!("GET http://{host}/blocked")]
    });
    assert_eq!(proxy.take(), expected.concat());
    assert!(!mirror.requests().iter().any(|seen| seen.to_string().contains("proxy-authorization")));
    assert_unseen(world, output);
    // The proxy grants nothing.
    world.sh(&[], "curl -s https://third.test/").env("HTTPS_PROXY", &proxy.url(LOGIN)).output().code(56);
    assert_eq!(proxy.take(), [""; 0]);
}

#[test]
fn the_manifest_wins_and_no_proxy_loopback_and_pinned_names_go_direct() {
    let (world, server) = (World::new(), Server::http("direct"));
    let (proxy, port) = (Proxy::start(server.port), server.port);
    let run = |setting: &str, url: &str| {
        world.manifest(format!(
            "[capabilities]\nnetwork = ['api.test', 'far.test', 'localhost:{port}']
             [network]\nresolve = {{ 'api.test' = '127.0.0.1:{port}' }}\n{setting}"
        ));
        world.sh(&[], &format!("curl -sS --noproxy '' {url}")).env("http_proxy", &proxy.url(LOGIN))
    };
    run("", "http://far.test/").ok().stdout_is("by proxy");
    let own = run("proxy = '${CORP}'", "http://far.test/").env("CORP", &proxy.url(LOGIN));
    assert_unseen(&world, own.env("http_proxy", "http://127.0.0.1:1").ok().stdout_is("by proxy"));
    assert_eq!(proxy.take().len(), 2);
    run("", &format!("http://api.test/ http://localhost:{port}/")).ok().stdout_is("directdirect");
    run("", "http://far.test/")
        .env("NO_PROXY", "x.example, .test")
        .ok()
        .stdout_has("cannot look up far.test");
    run("proxy = ''", "http://far.test/").ok().stdout_has("cannot look up far.test");
    assert_eq!(proxy.take(), [""; 0]);
}

#[test]
fn a_proxy_that_fails_is_named_by_its_setting_and_troubles_only_runs_that_need_it() {
    let (world, proxy) = (World::new(), Proxy::start(1));
    world.manifest("[capabilities]\nnetwork = ['far.test', 'far.test:22']");
    for (url, target, cause) in [
        (proxy.url("me:made-up-wrong"), "far.test:443", "answered 407"),
        (proxy.url(LOGIN), "far.test:22", "answered 403"),
        (format!("http://{LOGIN}@127.0.0.1:1"), "far.test:443", "cannot connect"),
        (format!("socks5://{LOGIN}@127.0.0.1:1"), "far.test:443", "not of the form"),
        (format!("http://{LOGIN}"), "far.test:443", "not of the form"),
    ] {
        world.sh(&["--quiet"], "true").env("HTTPS_PROXY", &url).ok().stderr_is("");
        let output = world.sh(&[], &format!("curl -sS https://{target}/")).env("HTTPS_PROXY", &url).output();
        let error = world.events_of("host").pop().unwrap()["error"].to_string();
        assert!(error.contains(cause) && error.contains("HTTPS_PROXY"), "{error}");
        assert_unseen(&world, output.code(56));
    }
    world.manifest("[agent]\npass_env = ['ALL_PROXY']");
    let url = proxy.url(LOGIN);
    let output = world.sh(&[], "env").env("HTTPS_PROXY", &url).env("ALL_PROXY", &url).output();
    assert_unseen(&world, output.code(125).stderr_has("ALL_PROXY would hold the proxy's password"));
}

#[test]
fn g3_a_wildcard_does_not_reach_a_private_address_through_the_proxy() {
    let (world, proxy) = (World::new(), Proxy::start(1));
    let hosts = world.write("../outside/hosts", "10.1.2.3 inner.corp.test\n");
    let run = |grant: &str, host: &str| {
        let curl = world.sh(&["--host", grant], &format!("curl -sS http://{host}/"));
        own_mounts(curl.env("HTTP_PROXY", &proxy.url(LOGIN)), &format!("mount -n --bind {hosts} /etc/hosts"))
            .output()
    };
    run("*.corp.test", "inner.corp.test").stdout_has("private address 10.1.2.3");
    assert_eq!(proxy.take(), [""; 0]);
    run("*.corp.test", "outer.corp.test").stdout_is("by proxy");
    run("inner.corp.test", "inner.corp.test").stdout_is("by proxy");
}

#[test]
fn the_model_gateway_goes_through_the_proxy_too() {
    let mirror = Mirror::start();
    let (world, proxy) = (&mirror.world, Proxy::start(mirror.port));
    world.manifest(
        "[network]\nca_files = ['outside/ca.pem']
         [[models]]\nname = 'main'\napi = 'openai'\nurl = 'https://api.test/ok'\nkey = 'command:echo $REAL'",
    );
    let call = r#"curl -sS -H "Authorization: Bearer $OPENAI_API_KEY" --json '{"model":"m","messages":[]}' \
                  $OPENAI_BASE_URL/chat/completions"#;
    world.sh(&[], call).env("HTTPS_PROXY", &proxy.url(LOGIN)).env("REAL", "a-key-for-tests").ok();
    assert_eq!(proxy.take(), ["CONNECT api.test:443"]);
    assert_eq!(mirror.requests()[0]["headers"]["authorization"], "Bearer a-key-for-tests");
}
