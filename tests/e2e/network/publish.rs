//! Servers in the box, published on the host's loopback.

use super::*;

#[test]
fn a_published_port_reaches_a_server_of_either_family() {
    let world = World::new();
    // Below the range that the kernel hands to other tests.
    let port = 3001;
    for address in ["127.0.0.1", "0.0.0.0", "::1", "::"] {
        let script = format!("{INNER}serve('{address}', {port}); print('ready', flush=True); input()");
        let mut run = python(&world, &["--publish", &port.to_string()], &script).spawn();
        run.expect("ready");
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.ends_with("inner"), "{address}: {reply}");
        assert!(TcpStream::connect(("127.0.0.2", port)).is_err(), "published on every address");
        run.send("\n");
        run.finish().code(0);
        assert_eq!(world.targets("publish", "allow"), [port.to_string()]);
        assert_eq!(counts(&closings(&world, "publish")[0]), (reply.len() as u64, 18));
    }

    let mut run =
        python(&world, &[], &format!("{INNER}serve('0.0.0.0', {port}); print('ready', flush=True); input()"))
            .spawn();
    run.expect("ready");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err(), "reached without publish");
}

#[test]
fn a_run_does_not_start_if_its_published_port_is_taken() {
    let (world, server) = (World::new(), Server::http("host"));
    let port = server.port.to_string();
    world.sh(&["--publish", &port], "touch ran").output().code(125).stderr_has(&port).stderr_has("in use");
    assert!(!world.exists("ran"));
}

#[test]
fn a_published_port_outlasts_a_want_of_descriptors() {
    let (world, port) = (World::new(), 3002);
    let script = format!("{INNER}serve('127.0.0.1', {port}); print('ready', flush=True); input()");
    let mut run = python(&world, &["--publish", &port.to_string()], &script).spawn();
    run.expect("ready");
    let limit = |soft: &str| {
        let pid = run.pid().to_string();
        world.host(&["prlimit", "--pid", &pid, &format!("--nofile={soft}:")]).ok();
    };
    // Room for what the supervisor polls, and for no new descriptor.
    limit("7");
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    limit("1024");
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    assert!(std::io::read_to_string(stream).unwrap().ends_with("inner"));
    run.send("\n");
    run.finish().code(0);
}
