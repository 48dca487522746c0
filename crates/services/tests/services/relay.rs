//! Relayed Unix sockets and published ports.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use stockade_policy::{Entry, Origin, Place};

use super::*;

/// Relays `FOLDER/inside` to `FOLDER/run/host`, where the returned listener waits.
fn relayed() -> (Bench, PathBuf, UnixListener, TempDir) {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let path = root.join("run/host");
    std::fs::create_dir(root.join("run")).unwrap();
    let host = UnixListener::bind(&path).unwrap();
    rustix::net::sockopt::set_socket_timeout(&host, rustix::net::sockopt::Timeout::Recv, PATIENCE).unwrap();
    let mut rules = Bench::rules(&format!("capabilities.sockets = [{path:?}]"));
    rules.view.entries.insert(path.clone(), Entry { place: Place::Socket, origin: Origin::Flag("test") });
    let bench = Bench::with_rules(rules);
    bench.services.relay_socket(UnixListener::bind(root.join("inside")).unwrap(), path).unwrap();
    (bench, root, host, folder)
}

#[test]
fn a_socket_carries_a_large_exchange() {
    let (bench, root, host, _folder) = relayed();
    let bytes = noise(2, 3_000_000);
    let stream = UnixStream::connect(root.join("inside")).unwrap();
    let server = host.accept().unwrap().0;
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write)));
        scope.spawn(move || (&server).write_all(&read_all(&server)?[1..]));
        assert!(read_all(&stream).unwrap() == bytes[1..]);
    });
    assert_eq!(bench.counts(), (bytes.len(), bytes.len() - 1, None));
    assert_eq!(bench.events()[0]["pid"], std::process::id());
}

#[test]
fn a_message_sent_as_the_run_ends_is_delivered() {
    for _ in 0..50 {
        let (bench, root, host, _folder) = relayed();
        UnixStream::connect(root.join("inside")).unwrap().write_all(b"last").unwrap();
        assert_eq!(bench.counts(), (4, 0, None));
        assert_eq!(read_all(host.accept().unwrap().0).unwrap(), b"last");
    }
}

#[test]
fn g9_a_link_on_the_way_to_the_socket_is_not_followed() {
    for swapped in ["run", "run/host"] {
        let (bench, root, host, _folder) = relayed();
        std::fs::rename(root.join(swapped), root.join("moved")).unwrap();
        std::os::unix::fs::symlink(root.join("moved"), root.join(swapped)).unwrap();
        assert_eq!(read_all(UnixStream::connect(root.join("inside")).unwrap()).unwrap(), b"");
        assert!(bench.counts().2.unwrap().contains("symbolic links"));
        host.set_nonblocking(true).unwrap();
        assert!(host.accept().is_err());
    }
}

fn published(inner: u16) -> (Bench, TcpStream) {
    let bench = Bench::new(&format!("capabilities.publish = [{inner}]"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    bench
        .services
        .publish(listener, inner, Arc::new(|port| TcpStream::connect(("127.0.0.1", port))))
        .unwrap();
    (bench, connect(address))
}

#[test]
fn a_published_port_counts_from_the_side_of_the_box() {
    let (bench, mut stream) = published(server(|mut stream| {
        read_until(&stream, "in")?;
        stream.write_all(b"out")
    }));
    stream.write_all(b"in").unwrap();
    assert_eq!(read_all(&stream).unwrap(), b"out");
    assert_eq!(bench.counts(), (3, 2, None));
}

#[test]
fn a_published_port_with_no_server_resets() {
    let (bench, stream) = published(9);
    assert_eq!(read_all(&stream).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    assert!(bench.counts().2.unwrap().contains("port 9 in the box: Connection refused"));
}
