//! G11: the host's Unix sockets, granted and not.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::*;

/// Sends a word to each socket named, by stream or, after `dgram:`, by datagram. `@` starts an abstract name.
const PROBE: &str = r#"
import socket, sys
for name in sys.argv[1:]:
    datagram, name = name.startswith("dgram:"), name.removeprefix("dgram:").replace("@", "\0")
    client = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM if datagram else socket.SOCK_STREAM)
    try:
        if not datagram:
            client.connect(name)
        client.sendto(b"word", name) if datagram else client.send(b"word")
        print("sent", end=" ")
    except OSError:
        print("refused", end=" ")
"#;

fn probe(world: &World, names: &[&str]) -> Output {
    world.run(&[], &[&[PYTHON, "-c", PROBE], names].concat()).output()
}

/// What each connection that waits at `listener` has sent.
fn heard(listener: &UnixListener) -> Vec<String> {
    listener.set_nonblocking(true).unwrap();
    listener.incoming().map_while(Result::ok).map(|stream| std::io::read_to_string(stream).unwrap()).collect()
}

#[test]
fn g11_a_socket_needs_its_own_grant_wherever_it_lies() {
    let world = World::new();
    let readable = world.mkdir(&format!("{}/readable", world.root));
    for folder in [&world.workspace, &readable, &world.outside] {
        let path = format!("{folder}/host.sock");
        let listener = UnixListener::bind(&path).unwrap();
        let folders = "[capabilities]\nfs_write = ['work']\nfs_read = ['readable']";
        world.manifest(folders);
        probe(&world, &[&path]).code(123).stdout_is("refused ").stderr_has("sockets");
        assert_eq!(world.denials(), [format!("socket:{path}")]);
        assert!(heard(&listener).is_empty());

        world.manifest(format!("{folders}\nsockets = ['{path}']"));
        probe(&world, &[&path]).code(0).stdout_is("sent ");
        assert_eq!(heard(&listener), ["word"]);
        assert_eq!(world.targets("socket", "allow"), [path]);
        assert_eq!(counts(&closings(&world, "socket")[0]), (4, 0));
    }
}

#[test]
fn g11_abstract_and_datagram_sockets_and_other_names_are_out_of_reach() {
    let world = World::new();
    let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&world.root).unwrap()).unwrap();
    let by_path = UnixListener::bind(world.path("host.sock")).unwrap();
    let datagrams = UnixDatagram::bind(world.path("host.dgram")).unwrap();
    datagrams.set_nonblocking(true).unwrap();
    world.symlink("host.sock", "link.sock");
    std::fs::hard_link(world.path("host.sock"), world.path("hard.sock")).unwrap();
    let names = [
        &format!("@{}", world.root),
        "link.sock",
        "hard.sock",
        "/proc/self/cwd/host.sock",
        "dgram:host.dgram",
    ];

    probe(&world, &names).stdout_is(&"refused ".repeat(names.len()));
    assert_eq!(
        (heard(&by_name).len(), heard(&by_path).len(), datagrams.recv(&mut [0; 8]).ok()),
        (0, 0, None)
    );

    world.host(&[&[PYTHON, "-c", PROBE], &names[..]].concat()).ok().stdout_is(&"sent ".repeat(names.len()));
    assert_eq!(
        (heard(&by_name).len(), heard(&by_path).len(), datagrams.recv(&mut [0; 8]).ok()),
        (1, 3, Some(4))
    );
}

#[test]
fn the_boxs_own_sockets_work_everywhere_it_can_write() {
    let world = World::new();
    allow(&world, &[], &[]);
    let script = r#"
import os, socket
for name in ["own.sock", os.getenv("TMPDIR", "/tmp") + "/own.sock", os.path.expanduser("~/own.sock"), "\0own"]:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(name)
    server.listen()
    client.connect(name)
    client.send(b"word")
    print(server.accept()[0].recv(4).decode(), end=" ")
"#;
    python(&world, &[], script).ok().stdout_is("word word word word ");
}

#[test]
fn a_granted_socket_serves_a_real_client_and_opens_no_neighbour() {
    let world = World::new();
    let [granted, neighbour] = ["web.sock", "other.sock"].map(|name| format!("{}/{name}", world.outside));
    let (web, other) = (UnixListener::bind(&granted).unwrap(), UnixListener::bind(&neighbour).unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = web.accept()?;
        stream.read_exact(&mut [0])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")?;
        stream.read_to_end(&mut Vec::new())
    });
    world.manifest(format!("capabilities.sockets = ['{granted}']"));
    world.sh(&[], &format!("{} --unix-socket {granted} http://web/", CURLS[1])).ok().stdout_is("hello");
    assert_eq!(world.events_of("socket")[0]["program"], "/usr/bin/curl");
    probe(&world, &[&neighbour]).stdout_is("refused ");
    assert!(heard(&other).is_empty());
}
