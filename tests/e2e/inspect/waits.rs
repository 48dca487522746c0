//! The bounds on time. One test sleeps through them all at once, which takes a minute.

use std::io::{self, Write};

use super::{Speaks, assert_refusals, inspected, manifest, python, rules};
use crate::support::{Server, World};

#[test]
fn nobody_is_waited_for_past_its_bound() {
    std::thread::scope(|scope| {
        scope.spawn(silent_and_idle_clients_are_let_go_but_a_slow_reply_is_not);
        scope.spawn(a_stalled_body_socks_request_or_server_is_given_up);
        scope.spawn(a_company_proxy_that_is_silent_or_never_ends_its_head_is_given_up);
        scope.spawn(a_secrets_command_is_given_up);
    });
}

fn silent_and_idle_clients_are_let_go_but_a_slow_reply_is_not() {
    let (world, _api) = inspected(
        Speaks::Both,
        "req.url == '/slow' ? (res.write('slow'), setTimeout(() => res.end(' reply '), 33000)) : res.end()",
    );
    let script = r#"
import subprocess
slow = [subprocess.Popen(['curl', '-sS', version, 'https://api.test/slow'], stdout=-1) for version in ('--http1.1', '--http2')]
context = ssl.create_default_context()
context.set_alpn_protocols(['h2'])
silent, stalled, unused, used, http2 = plain(), plain(), secure(), secure(), context.wrap_socket(plain(), server_hostname='api.test')
stalled.sendall(b'\x16\x03')
status(used, b'GET / HTTP/1.1\r\nHost: api.test\r\n\r\n')
http2.sendall(b'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0')
for stream in silent, stalled, unused, used, http2:
    while stream.recv(999): pass
print(*(curl.communicate()[0].decode() for curl in slow), sep='')"#;
    python(&world, script).ok().stdout_is("slow reply slow reply \n");
    assert_refusals(
        &world,
        &["nothing for 10 seconds", "nothing for 10 seconds", "no request for 30 seconds"],
    );
}

/// Sends `greeting`, and then only listens.
fn silent_after(greeting: String) -> Server {
    Server::tcp("127.0.0.1:0", move |mut client| {
        client.write_all(greeting.as_bytes())?;
        io::copy(&mut client, &mut io::sink()).map(drop)
    })
}

fn a_stalled_body_socks_request_or_server_is_given_up() {
    let (world, server) = (World::new(), silent_after(String::new()));
    let network = format!("[network]\nresolve = {{ 'api.test' = '127.0.0.1:{}' }}", server.port);
    manifest(&world, "", &format!("{}graphql = {{ queries = ['a'] }}\n{network}", rules("api.test")));
    let script = r#"
socks, body = proxy(), secure()
socks.sendall(b'\5')
body.sendall(b'POST /graphql HTTP/1.1\r\nHost: api.test\r\nContent-Length: 9\r\n\r\n{')
print(status(secure(), b'GET / HTTP/1.1\r\nHost: api.test\r\n\r\n'), status(body, b''), socks.recv(9))"#;
    python(&world, script).ok().stdout_is("502 408 b''\n");
}

fn a_company_proxy_that_is_silent_or_never_ends_its_head_is_given_up() {
    let head = |padding: usize| format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "b".repeat(padding));
    for (greeting, status) in [(head(16_000), "200\n"), (head(16_384), "502\n"), (String::new(), "502\n")] {
        let (world, proxy) = (World::new(), silent_after(greeting));
        manifest(&world, "'far.test'", &format!("[network]\nproxy = 'http://127.0.0.1:{}'", proxy.port));
        let script = r"print(status(proxy(), b'CONNECT far.test:443 HTTP/1.1\r\n\r\n'))";
        python(&world, script).ok().stdout_is(status);
    }
}

fn a_secrets_command_is_given_up() {
    let world = World::new();
    manifest(&world, "'api.test'", "[secrets.TOKEN]\nfrom = 'command:sleep 600'\nhosts = ['api.test']");
    world.sh(&[], "true").output().code(125).stderr_has("60");
}
