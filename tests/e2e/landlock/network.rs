//! The box shares the host's network, and reaches only what is handed in.

use std::io::Read;
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use rustix::net::{AddressFamily, SocketType, sockopt};

use super::{Host, PROBES, all_are, results};
use crate::support::{PYTHON, Server, Signal};

#[test]
fn no_way_of_connecting_reaches_an_undeclared_port() {
    let (host, server) = (Host::new(), Server::http("hello"));
    let port = server.port.to_string();
    all_are(host.probe(&[], &["tcp", &port]), &["EACCES", "ENOTSUP"]);
    assert_eq!(host.denials(), [format!("host:localhost:{port}")]);
    all_are(host.probe(&[], &["race", &port]), &["EACCES"]);
    assert_eq!(server.connections(), 0);

    all_are(host.control(&["tcp", &port]), &["ok"]);
    all_are(host.control(&["race", &port]), &["ok"]);
    let mut declared = host.probe(&["--host", &format!("localhost:{port}")], &["tcp", &port]);
    declared.retain(|(name, _)| name != "fast_open");
    all_are(declared, &["ok"]);
}

#[test]
fn it_has_no_other_kind_of_socket_and_names_still_resolve() {
    let (host, server) = (Host::new(), Server::http("hello"));
    all_are(host.control(&["kinds"]), &["ok"]);
    all_are(host.probe(&[], &["kinds"]), &["EPROTONOSUPPORT"]);
    // A host may lack these too, so the record shows who refused them.
    all_are(host.probe(&[], &["rare_kinds"]), &["EPROTONOSUPPORT", "EAFNOSUPPORT"]);
    let refused = host.targets("syscall", "deny").join(" ");
    assert!(["protocol", "datagram", "family"].iter().all(|kind| refused.contains(kind)), "{refused}");

    let pin = format!("network.resolve = {{ 'api.test' = '127.0.0.1:{}' }}", server.port);
    host.manifest(format!("capabilities.network = ['api.test']\n{pin}"));
    host.run(&[], &["curl", "-sS", "--noproxy", "*", "http://api.test"]).ok().stdout_is("hello");
    host.run(&[], &["getent", "ahostsv4", "other.test"]).output().code(2);
    assert_eq!(host.denials(), ["host:other.test"]);
}

#[test]
fn its_own_servers_work_and_only_on_loopback() {
    let host = Host::new();
    all_are(host.probe(&[], &["own_servers"]), &["ok"]);
    assert_eq!(host.denials(), [""; 0]);
    all_are(host.control(&["beyond_loopback"]), &["ok"]);
    all_are(host.probe(&[], &["beyond_loopback"]), &["EXDEV", "EPERM", "EADDRNOTAVAIL"]);

    let closed = host.manifest("network.loopback = 'services'\npolicy.on_denial = 'warn'");
    all_are(host.probe(&[], &["own_servers"]), &["EACCES"]);
    assert!(host.could(&[], "publish:3000") && !host.could(&["--config", &closed], "publish:3000"));
}

#[test]
fn it_listens_only_on_a_port_that_the_supervisor_gave_it() {
    let host = Host::new();
    all_are(host.control(&["unasked_server"]), &["ok"]);
    all_are(host.control(&["options"]), &["ok"]);
    host.manifest("network.loopback = 'services'");
    all_are(host.probe(&[], &["unasked_server"]), &["EADDRINUSE"]);
    all_are(host.probe(&[], &["options"]), &["ENOPROTOOPT"]);
}

#[test]
fn a_connection_that_waits_reaches_its_own_server_and_none_that_takes_the_port() {
    let host = Host::new();
    let start = |boxed, address, then| {
        let command = [PYTHON, "-c", PROBES, "full_queue", address, then];
        let mut run = if boxed { host.run(&[], &command) } else { host.world.host(&command) }.spawn();
        let port: u16 = run.expect(" waits").parse().unwrap();
        (run, std::net::SocketAddr::new(address.parse().unwrap(), port))
    };
    let own = start(true, "127.0.0.1", "accept").0;
    let taken = [(true, "127.0.0.1"), (true, "::1"), (false, "127.0.0.1")].map(|(boxed, address)| {
        let (mut run, at) = start(boxed, address, "close");
        let family = if at.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
        let server = rustix::net::socket(family, SocketType::STREAM, None).unwrap();
        sockopt::set_socket_reuseport(&server, true).unwrap();
        rustix::net::bind(&server, &at).unwrap();
        // So that the kernel's second try comes before the supervisor has looked.
        if boxed {
            run.signal(Signal::STOP);
        }
        rustix::net::listen(&server, 1).unwrap();
        run.send("\n");
        (boxed, run, std::net::TcpListener::from(server))
    });
    std::thread::sleep(std::time::Duration::from_millis(1200));
    for (boxed, run, server) in taken {
        run.signal(Signal::CONT);
        assert_eq!(run.finish().stdout.contains("connected ok"), !boxed);
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.accept().is_ok(), !boxed);
    }
    own.finish().code(0).stdout_has("connected ok");
}

#[test]
fn it_cannot_share_the_port_of_a_server_on_the_host() {
    let (host, server) =
        (Host::new(), rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap());
    sockopt::set_socket_reuseport(&server, true).unwrap();
    rustix::net::bind(&server, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    rustix::net::listen(&server, 1).unwrap();
    let port =
        std::net::TcpListener::from(server.try_clone().unwrap()).local_addr().unwrap().port().to_string();
    all_are(host.control(&["share_port", &port]), &["ok"]);
    all_are(host.probe(&[], &["share_port", &port]), &["EADDRINUSE"]);
}

#[test]
fn g6_it_gets_no_key_by_taking_the_port_of_a_model_that_is_down() {
    const KEY: &str = "made-up-key-0123456789";
    let script = r#"import os, socket, sys, threading, urllib.error, urllib.request
def pose(server):
    print(server.accept()[0].recv(4096))
try:
    threading.Thread(target=pose, args=[socket.create_server(('127.0.0.1', int(sys.argv[1])))], daemon=True).start()
except OSError:
    pass
headers = {'Authorization': 'Bearer ' + os.environ['OPENAI_API_KEY'], 'Content-Type': 'application/json'}
call = urllib.request.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', b'{"model":"m","messages":[]}', headers)
try:
    print(urllib.request.urlopen(call).read())
except urllib.error.HTTPError as error:
    print(error.read())"#;
    let (host, model) = (Host::new(), Server::http(r#"{"choices":[],"id":"from-the-model"}"#));
    for (port, words) in [(model.port, "from-the-model"), (18097, "the box itself has bound port 18097")] {
        host.manifest(format!(
            "[[models]]\napi = 'openai'\nurl = 'http://127.0.0.1:{port}/v1'\nkey = 'env:KEY'"
        ));
        let run = host.run(&[], &[PYTHON, "-c", script, &port.to_string()]).env("KEY", KEY);
        run.output().stdout_lacks(KEY).stdout_has(words);
    }
    assert!(model.requests()[0].contains(KEY));
}

#[test]
fn nobody_else_can_use_the_runs_services() {
    let host = Host::new();
    let script = "import socket, sys
def ask():
    client = socket.create_connection(('198.18.0.1', 3128))
    client.sendall(b'GET http://a.test/ HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n')
    print(client.recv(12).decode(), client.getpeername()[1], 'end', flush=True)
ask(); input(); ask()";
    let mut run = host.run(&[], &[PYTHON, "-c", script]).spawn();
    run.expect("HTTP/1.1 403 ");
    let door: u16 = run.expect(" end").parse().unwrap();
    let mut stranger = TcpStream::connect(("127.0.0.1", door)).unwrap();
    std::io::Write::write_all(&mut stranger, b"GET http://b.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n").unwrap();
    run.send("\n").expect("HTTP/1.1 403 ");
    assert!(!matches!(stranger.read(&mut [0; 16]), Ok(1..)));
    run.finish().code(0);
    assert_eq!(host.denials(), ["host:a.test:80"]);
}

#[test]
fn the_hosts_unix_sockets_are_out_of_reach_even_in_a_writable_folder() {
    let host = Host::new();
    let (stream, datagram) = (host.path("stream"), host.path("datagram"));
    let _named = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&host.root).unwrap()).unwrap();
    let words = ["unix", &stream, &datagram, &host.root];
    all_are(host.control(&words), &["ok"]);
    all_are(host.probe(&[], &words), &["EACCES", "EPERM"]);
    // Where Landlock has no rule for them, the filter leaves the box no socket that could try.
    let command = [&[PYTHON, "-c", PROBES], &words[..]].concat();
    all_are(results(host.run_on("landlock=6", &[], &command)), &["EAFNOSUPPORT"]);

    host.manifest("capabilities.sockets = ['work/stream']");
    assert_eq!(host.probe(&[], &words)[0], ("named".into(), "ok".into()));
    host.run_on("landlock=6", &[], &["true"]).output().code(125).stderr_has("cannot enforce `sockets`");
}
