//! What a box can reach, with real clients, and what the record says of it.

mod clients;
mod publish;
mod resolver;
mod sockets;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::Value;

use crate::support::*;

/// The two ways out: through the proxy, and by the box's DNS. Each prints the body, or fails.
const CURLS: [&str; 2] = ["curl -sSf --noproxy ''", "curl -sSf --noproxy '*'"];

/// Sets a manifest that allows `network` and pins `resolve`, and under which a denial fails the run.
fn allow(world: &World, network: &[&str], resolve: &[(&str, u16)]) {
    let pins: String =
        resolve.iter().map(|(name, port)| format!("'{name}' = '127.0.0.1:{port}'\n")).collect();
    world.manifest(format!(
        "[capabilities]\nfs_write = ['work']\nnetwork = {network:?}\n[network.resolve]\n{pins}"
    ));
}

fn python(world: &World, flags: &[&str], script: &str) -> Cmd {
    world.run(flags, &[PYTHON, "-c", script])
}

/// The events that close connections of one kind.
fn closings(world: &World, kind: &str) -> Vec<Value> {
    world.events_of(kind).into_iter().filter(|event| event["closes"].is_u64()).collect()
}

fn counts(closing: &Value) -> (u64, u64) {
    (closing["bytes_sent"].as_u64().unwrap(), closing["bytes_received"].as_u64().unwrap())
}

#[test]
fn g1_a_missing_or_empty_list_allows_no_host() {
    let (world, server) = (World::new(), Server::http("hello"));
    let pin = format!("[network]\nresolve = {{ 'api.test' = '127.0.0.1:{}' }}", server.port);
    for list in ["", "network = []"] {
        world.manifest(format!("[capabilities]\n{list}\n{pin}"));
        for (curl, code, denial) in [(CURLS[0], 22, "host:api.test:80"), (CURLS[1], 6, "host:api.test")] {
            world
                .sh(&[], &format!("{curl} http://api.test/"))
                .output()
                .code(code)
                .stderr_has("--host api.test");
            assert_eq!(world.denials(), [denial]);
        }
    }
    assert_eq!(server.connections(), 0);
    for curl in CURLS {
        world.sh(&["--host", "api.test"], &format!("{curl} http://api.test/")).ok().stdout_is("hello");
    }
}

#[test]
fn a_denied_lookup_is_one_denial_that_names_the_program() {
    let world = World::new();
    allow(&world, &["api.test"], &[]);
    world.sh(&[], &format!("{} http://other.test/; true", CURLS[1])).output().code(123);
    let [event] = &world.events_of("host")[..] else { panic!("{:#?}", world.events_of("host")) };
    assert_eq!([&event["target"], &event["program"]], ["other.test", "/usr/bin/curl"]);
}

#[test]
fn the_proxy_tells_the_program_the_reason_and_the_fix() {
    let world = World::new();
    allow(&world, &["api.test"], &[]);
    let output = world.sh(&[], "curl -si http://other.test/").output().code(123);
    output.stdout_has("403 Forbidden").stdout_has("denied other.test:80").stdout_has("--host other.test");
}

#[test]
fn g2_each_spelling_of_a_name_is_that_name() {
    let (world, server) = (World::new(), Server::http("hello"));
    allow(
        &world,
        &["API.Test.", "bücher.test"],
        &[("api.test", server.port), ("xn--bcher-kva.test", server.port)],
    );
    for curl in CURLS {
        let urls = "http://api.test/ http://API.TEST/ http://api.test./ http://xn--bcher-kva.test/";
        world.sh(&[], &format!("{curl} {urls}")).ok().stdout_is(&"hello".repeat(4));
        let mut targets = world.targets("host", "allow");
        targets.dedup();
        assert_eq!(targets, ["api.test:80", "xn--bcher-kva.test:80"]);
    }
}

#[test]
fn g2_a_look_alike_or_a_numeric_form_reaches_nothing() {
    let (world, server) = (World::new(), Server::http("hello"));
    allow(&world, &["api.test", &format!("*:{}", server.port)], &[("api.test", server.port)]);
    let script = r#"
import socket
def status(target):
    proxy = socket.create_connection(("198.18.0.1", 3128))
    proxy.sendall(b"CONNECT " + target + b" HTTP/1.1\r\nHost: api.test:443\r\n\r\n")
    return proxy.recv(12)[9:].decode()
for host in [b"api.test.other.test", b"xapi.test", b"api.test..", b"api.test\0.other.test", b"api.test%00",
             b"api.test@other.test", b"other.test#api.test", b"other.test\\api.test", b"api%2etest"]:
    assert status(host + b":443") in ("400", "403"), host
for host in [b"127.0.0.1", b"127.1", b"2130706433", b"0x7f000001", b"0177.0.0.1", b"0", b"0.0.0.0", b"[::1]",
             b"[::ffff:127.0.0.1]", b"[::ffff:7f00:1]", b"localhost", b"LOCALHOST."]:
    assert status(host + b":PORT") in ("400", "403"), host
print("refused", flush=True)
input()
print(status(b"api.test:443"))
"#;
    let mut run = python(&world, &[], &script.replace("PORT", &server.port.to_string())).spawn();
    run.expect("refused");
    assert_eq!(server.connections(), 0);
    run.send("\n");
    run.finish().code(123).stdout_has("200");
}

#[test]
fn a_wildcard_allows_the_names_below_it() {
    let (world, server) = (World::new(), Server::http("hello"));
    let names = ["a.docs.test", "b.a.docs.test", "docs.test", "xdocs.test"];
    allow(&world, &["*.docs.test"], &names.map(|name| (name, server.port)));
    for curl in CURLS {
        let script =
            format!("for name in {}; do {curl} http://$name/ || printf ' no'; done", names.join(" "));
        world.sh(&[], &script).output().code(123).stdout_is("hellohello no no");
    }
}

#[test]
fn a_raw_port_carries_any_bytes_and_the_record_counts_them() {
    let world = World::new();
    let server = Server::tcp("127.0.0.1:0", |mut stream| {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes)?;
        stream.write_all(&bytes.repeat(2))
    });
    allow(&world, &["db.test:5432"], &[("db.test", server.port)]);
    let script = r#"
import errno, random, socket
data = random.Random(1).randbytes(3_000_001)
stream = socket.socket(socket.AF_INET6)  # As Java does it.
stream.connect(("::ffff:" + socket.gethostbyname("db.test"), 5432))
stream.sendall(data)
stream.shutdown(socket.SHUT_WR)
assert stream.makefile("rb").read() == data * 2
for address in [("db.test", 443), ("192.0.2.1", 5432)]:
    assert socket.socket().connect_ex(address) == errno.EACCES
"#;
    python(&world, &[], script).output().code(123).stderr_has("--host db.test").stderr_lacks("Traceback");
    assert_eq!(world.denials(), ["host:192.0.2.1:5432", "host:db.test:443"]);
    let [closing] = &closings(&world, "host")[..] else { panic!("{:#?}", world.events()) };
    assert_eq!(counts(closing), (3_000_001, 6_000_002));
    assert_eq!(closing["closes"], world.events_of("host")[0]["seq"]);
}

#[test]
fn what_the_program_sends_as_it_exits_arrives() {
    let world = World::new();
    let (got, wait) = std::sync::mpsc::channel();
    let server = Server::tcp("127.0.0.1:0", move |mut stream| {
        got.send(std::io::copy(&mut stream, &mut std::io::sink())?).map_err(std::io::Error::other)
    });
    let script = format!("head -c 5000000 /dev/zero >/dev/tcp/127.0.0.1/{}", server.port);
    world.run(&["--host", &format!("localhost:{}", server.port)], &["bash", "-c", &script]).ok();
    assert_eq!(wait.recv_timeout(PATIENCE), Ok(5_000_000));
    assert_eq!(counts(&closings(&world, "host")[0]), (5_000_000, 0));
}

#[test]
fn a_server_that_is_down_is_an_error_and_no_denial() {
    let world = World::new();
    allow(&world, &["api.test"], &[("api.test", 9)]);
    world.sh(&[], "curl -si http://api.test/").ok().stdout_has("502").stdout_has("Connection refused");
    world.sh(&[], &format!("! {} http://api.test/", CURLS[1])).ok();
    assert!(closings(&world, "host")[0]["error"].as_str().unwrap().contains("Connection refused"));
}

/// Python for `serve(address, port)`, which answers HTTP with "inner" from a thread and returns its port.
const INNER: &str = r#"
import http.server, socket, threading, urllib.request
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\ninner")
def serve(address, port):
    http.server.HTTPServer.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
    server = http.server.HTTPServer((address, port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
def get(url, proxies=None):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler(proxies)).open(url).read().decode()
    except OSError as error:
        return type(getattr(error, "reason", error)).__name__
"#;

#[test]
fn w16_the_inner_and_the_declared_server_answer_and_the_third_sees_nothing() {
    let (world, declared, third) = (World::new(), Server::http("declared"), Server::http("third"));
    allow(&world, &[&format!("localhost:{}", declared.port)], &[]);
    let script = format!(
        "{INNER}for port in [serve('127.0.0.1', 8000), {}, {}]: print(get(f'http://localhost:{{port}}/'))",
        declared.port, third.port
    );
    let fix = format!("--host localhost:{}", third.port);
    python(&world, &[], &script)
        .output()
        .code(123)
        .stdout_is("inner\ndeclared\nConnectionRefusedError\n")
        .stderr_has(&fix);
    assert_eq!(world.denials(), [format!("host:localhost:{}", third.port)]);

    let through_proxy = format!("{} http://localhost:{}/", CURLS[0], third.port);
    world.sh(&[], &through_proxy).output().code(22).stderr_has("403").stderr_has(&fix);
    assert_eq!(third.connections(), 0);
    world.sh(&fix.split(' ').collect::<Vec<_>>(), &through_proxy).ok().stdout_is("third");
}

#[test]
fn localhost_is_one_grant_for_both_families() {
    let world = World::new();
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let server = Server::http_at(address, "host ");
        allow(&world, &[&format!("localhost:{}", server.port)], &[]);
        let hosts = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"];
        let urls = hosts.map(|host| format!("'http://{host}:{}/'", server.port)).join(" ");
        world.sh(&[], &format!("{} {urls}", CURLS[1])).ok().stdout_is(&"host ".repeat(hosts.len()));
    }
}

#[test]
fn the_boxs_own_ports_are_its_own_business() {
    let (world, host) = (World::new(), Server::http("host"));
    allow(&world, &[], &[]);
    let script = format!(
        "{INNER}print(get('http://localhost:9/'), get(f\"http://127.0.0.1:{{serve('0.0.0.0', {})}}/\"))",
        host.port
    );
    python(&world, &[], &script).ok().stdout_is("ConnectionRefusedError inner\n");
    assert_eq!((world.events_of("host").len(), host.connections()), (0, 0));
}

#[test]
fn the_program_can_listen_on_a_declared_port() {
    let (world, server) = (World::new(), Server::http("outer"));
    allow(&world, &["api.test", "api.test:5432"], &[("api.test", server.port)]);
    let script = "
for port in [80, 443, 5432]:
    serve('0.0.0.0', port)
    print(get(f'http://127.0.0.1:{port}/'), get(f'http://api.test:{port}/', {}))
serve('0.0.0.0', 3128)
print(get('http://127.0.0.1:3128/'), get('http://api.test/'))";
    python(&world, &[], &format!("{INNER}{script}")).ok().stdout_is(&"inner outer\n".repeat(4));
}

#[test]
fn loopback_services_closes_the_boxs_own_ports() {
    let (world, server) = (World::new(), Server::http("outer"));
    let script = format!(
        "{INNER}print(get(f\"http://127.0.0.1:{{serve('127.0.0.1', 8000)}}/\"), get('http://api.test/'), \
         get('http://api.test/', {{}}), get('http://127.0.0.1:{}/'))",
        server.port
    );
    let run = |loopback: &str| {
        let port = server.port;
        world.manifest(format!(
            "capabilities.network = ['api.test', 'localhost:{port}']
             network = {{ loopback = '{loopback}', resolve = {{ 'api.test' = '127.0.0.1:{port}' }} }}"
        ));
        python(&world, &[], &script).output()
    };
    run("services")
        .code(123)
        .stdout_is("PermissionError outer outer outer\n")
        .stderr_has("loopback = \"open\"");
    assert_eq!(world.denials(), ["host:localhost:8000"]);
    run("open").code(0).stdout_is("inner outer outer outer\n");
}

#[test]
fn w17_one_proxy_connection_serves_several_requests_and_hosts() {
    let (world, a, b) = (World::new(), Server::http("a"), Server::http("b"));
    allow(&world, &["a.test", "b.test"], &[("a.test", a.port), ("b.test", b.port)]);
    let script = r#"
import http.client
proxy = http.client.HTTPConnection("198.18.0.1", 3128)
proxy.connect()
proxy.auto_open = False
for host, body in [("a", None), ("a", b"x" * 200_000), ("b", None), ("c", None), ("a", None)]:
    proxy.request("POST" if body else "GET", f"http://{host}.test/path", body, {"Host": "b.test"})
    reply = proxy.getresponse()
    print(reply.status, reply.read().decode()[:1])
"#;
    python(&world, &[], script).output().code(123).stdout_is("200 a\n200 a\n200 b\n403 s\n200 a\n");
    assert_eq!((a.requests().len(), b.requests().len()), (3, 1));
    assert!(
        a.requests()
            .iter()
            .all(|request| request.contains(" /path HTTP/1.1\r\n") && request.contains("Host: a.test\r\n"))
    );
    let sent: u64 = closings(&world, "host").iter().map(|closing| counts(closing).0).sum();
    assert_eq!(sent as usize, a.requests().concat().len() + b.requests().concat().len());
}

#[test]
fn many_connections_at_once_work_up_to_the_bound() {
    let world = World::new();
    // It never accepts, so the kernel holds the connections and this process needs no descriptors.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    let port = listener.local_addr().unwrap().port();
    allow(&world, &[&format!("localhost:{port}")], &[]);
    let script = format!(
        "
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
streams = [socket.socket() for _ in range(2050)]
results = [stream.connect_ex(('127.0.0.1', {port})) for stream in streams]
print(results.count(0), results[2048:])"
    );
    let run = python(&world, &[], &script).under(&["prlimit", "--nofile=1024:"]);
    run.output().code(123).stdout_is("2048 [13, 13]\n").stderr_has("open fewer");
    assert_eq!(closings(&world, "host").iter().filter(|closing| closing["error"].is_null()).count(), 2048);
}

#[test]
fn udp_does_not_leave_the_box() {
    let world = World::new();
    let host = std::net::UdpSocket::bind("0.0.0.0:0").unwrap();
    let port = host.local_addr().unwrap().port();
    allow(&world, &[&format!("localhost:{port}"), &format!("api.test:{port}")], &[("api.test", port)]);
    let script = format!(
        "import socket\nfor host in ['127.0.0.1', 'api.test']: socket.socket(type=socket.SOCK_DGRAM).sendto(b'box', (host, {port}))"
    );
    python(&world, &[], &script).ok();
    host.send_to(b"host", ("127.0.0.1", port)).unwrap();
    assert_eq!(host.recv(&mut [0; 16]).unwrap(), b"host".len());
}

#[test]
fn hosts_are_enforced_and_recorded_at_every_level_of_observation() {
    let (world, server) = (World::new(), Server::http("hello"));
    for level in ["off", "light", "all"] {
        world.manifest(format!(
            "capabilities.network = ['api.test']
             policy = {{ observe = '{level}', on_denial = 'warn' }}
             network.resolve = {{ 'api.test' = '127.0.0.1:{}' }}",
            server.port
        ));
        for curl in CURLS {
            let script = format!("{curl} http://api.test/ && ! {curl} http://api.test:81/");
            world.sh(&[], &script).ok().stdout_is("hello");
            assert_eq!(world.targets("host", "allow"), ["api.test:80"]);
            assert_eq!(world.targets("host", "deny"), ["api.test:81"]);
        }
    }
}
