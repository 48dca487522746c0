//! How bytes leave: the cap on uploads, SOCKS5, a company's proxy, and git over ssh.

mod company;
mod ssh;

use std::io::Read;
use std::os::unix::net::UnixListener;
use std::sync::mpsc;

use crate::secrets::Mirror;
use crate::support::*;

/// Allows `api.test`, which leads to `port`. `more` goes on in the table `[capabilities]`.
fn allow(world: &World, port: u16, more: &str) {
    world.manifest(format!(
        "[network]\nresolve = {{ 'api.test' = '127.0.0.1:{port}' }}
         [capabilities]\nfs_write = ['work']\nnetwork = ['api.test']\n{more}"
    ));
}

/// How many bytes arrive before the end, clean or not.
fn count(mut stream: impl Read) -> usize {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    bytes.len()
}

#[test]
fn max_upload_kb_holds_over_all_connections_before_the_bytes_leave() {
    let (world, (report, arrived)) = (World::new(), mpsc::channel());
    let (path, unix_report) = (format!("{}/socket", world.outside), report.clone());
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::spawn(move || listener.incoming().try_for_each(|s| unix_report.send(count(s.unwrap()))));
    let server =
        Server::tcp("127.0.0.1:0", move |stream| report.send(count(stream)).map_err(std::io::Error::other));
    allow(&world, server.port, &format!("sockets = ['{path}']\n[limits]\nmax_upload_kb = 600"));
    let send = |bytes: usize, wait: &str| {
        let script = format!(
            "import socket
unix = socket.socket(socket.AF_UNIX); unix.connect('{path}'); unix.sendall(bytes(100 * 1024))
unix.shutdown(socket.SHUT_WR); unix.recv(1)
tcp = socket.create_connection(('api.test', 80)); tcp.sendall(bytes({bytes})); {wait}"
        );
        let output = world.run(&[], &[PYTHON, "-c", &script]).output();
        (output, [(); 2].map(|()| arrived.recv_timeout(PATIENCE).unwrap()).iter().sum::<usize>())
    };
    let (output, total) = send(500 * 1024, "");
    output.code(0);
    assert_eq!(total, 600 * 1024);
    for (bytes, wait) in [(500 * 1024 + 1, ""), (5 << 20, "import time; time.sleep(600)")] {
        let (output, total) = send(bytes, wait);
        output.code(124).stderr_has("max_upload_kb");
        assert!(total <= 600 * 1024, "{total}");
    }
}

#[test]
fn max_upload_kb_holds_for_plain_and_inspected_requests_and_leaves_downloads_alone() {
    let (world, server) = (World::new(), Server::http(&"x".repeat(200_000)));
    allow(&world, server.port, "[limits]\nmax_upload_kb = 32");
    let post =
        |bytes: usize, url: &str| format!("yes | head -c {bytes} | curl -sS --data-binary @- {url} | wc -c");
    world.sh(&[], &post(20_000, "http://api.test/")).ok().stdout_is("200000\n");
    world.sh(&[], &post(200_000, "http://api.test/")).output().code(124).stderr_has("max_upload_kb");
    assert!(server.requests().iter().all(|request| request.len() <= 32 * 1024));

    let mirror = Mirror::start();
    mirror.secret_from("env:REAL", "[limits]\nmax_upload_kb = 32");
    mirror.sh(&post(20_000, "https://api.test/ok")).ok().stdout_is("2\n");
    mirror.sh(&post(200_000, "https://api.test/ok")).output().code(124).stderr_has("max_upload_kb");
    assert!(mirror.requests().iter().all(|seen| seen["body"].as_str().unwrap().len() <= 32 * 1024));
}

#[test]
fn socks5_reaches_declared_hosts_by_name_or_address_and_no_others() {
    let (world, server) = (World::new(), Server::http("hello"));
    allow(&world, server.port, "");
    for scheme in ["socks5h", "socks5"] {
        let curl = format!("curl -sS -x {scheme}://198.18.0.1:3128");
        world.sh(&[], &format!("{curl} http://api.test/")).ok().stdout_is("hello");
        assert_eq!(world.targets("host", "allow"), ["api.test:80"]);
        world.sh(&[], &format!("{curl} http://api.test:81/")).output().code(97).stderr_has("(2)");
        assert_eq!(world.denials(), ["host:api.test:81"]);
    }
    assert_eq!(server.connections(), 2);
}

#[test]
fn socks5_is_no_way_around_inspection() {
    let mirror = Mirror::start();
    mirror.sh("get -x socks5h://198.18.0.1:3128 https://api.test/ok").env("REAL", "made-up-value").ok();
    assert_eq!(mirror.requests()[0]["headers"]["x-token"], "made-up-value");
    assert_eq!(mirror.world.targets("http", "allow"), ["GET https://api.test/ok"]);
}

#[test]
fn socks5_refuses_other_commands_and_bad_names_and_keeps_early_bytes() {
    let (world, server) = (World::new(), Server::http("hello"));
    allow(&world, server.port, "");
    let script = r#"
import socket
def ask(data):
    with socket.create_connection(("198.18.0.1", 3128)) as stream:
        stream.sendall(data); stream.shutdown(socket.SHUT_WR)
        return stream.makefile("rb").read()
def to(name, command=1): return b"\5\1\0\5%c\0\3%c%s\0\x50" % (command, len(name), name)
assert ask(b"\5\1\2") == b"\5\xff"
assert [ask(to(b"api.test", command))[3] for command in (2, 3)] == [7, 7]
assert [ask(to(name))[3] for name in (b"", b"api.test\0.x", b"\xff", b"127.1")] == [1] * 4
assert ask(b"\5\1\0\5\1\0\x09")[3] == 8
for length in range(1, 18): ask(to(b"api.test")[:length])
assert ask(to(b"API.test.") + b"GET / HTTP/1.1\r\n\r\n").endswith(b"hello")
"#;
    world.run(&[], &[PYTHON, "-c", script]).ok();
    assert_eq!(server.connections(), 1);
}
