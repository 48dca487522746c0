//! Bytes, ends and errors pass through a tunnel as they are, and the record counts them.

use std::sync::mpsc;

use super::*;

fn bench_for(port: u16) -> (Bench, TcpStream) {
    let bench = Bench::new(&format!("capabilities.network = ['localhost:{port}']"));
    let stream = bench.connect(&format!("127.0.0.1:{port}"));
    (bench, stream)
}

#[test]
fn any_size_comes_back_whole_and_is_counted() {
    let port = server(echo);
    for length in [0, 1, 16 * 1024, 256 * 1024 + 1, 9_000_001] {
        let (bench, stream) = bench_for(port);
        let bytes = noise(length as u64, length);
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write)));
            assert!(read_all(&stream).unwrap() == bytes);
        });
        assert_eq!(bench.counts(), (length, length, None));
    }
}

#[test]
fn more_busy_tunnels_than_pipes_keep_their_bytes_apart() {
    let port = server(echo);
    let (bench, _) = bench_for(port);
    thread::scope(|scope| {
        for seed in 0..12 {
            let (stream, bytes) = (bench.connect(&format!("[::1]:{port}")), noise(seed, 6_000_000));
            let (mut writer, sent) = (stream.try_clone().unwrap(), bytes.clone());
            scope.spawn(move || writer.write_all(&sent).and_then(|()| writer.shutdown(Shutdown::Write)));
            scope.spawn(move || assert!(read_all(&stream).unwrap() == bytes));
        }
    });
}

#[test]
fn the_program_can_go_on_sending_after_the_server_has_finished() {
    let (got, wait) = mpsc::channel();
    let (bench, mut stream) = bench_for(server(move |mut stream| {
        stream.write_all(b"bye")?;
        stream.shutdown(Shutdown::Write)?;
        got.send(read_all(stream)?).map_err(io::Error::other)
    }));
    assert_eq!(read_all(&stream).unwrap(), b"bye");
    stream.write_all(b"one more").unwrap();
    drop(stream);
    assert_eq!(wait.recv_timeout(PATIENCE.unwrap()).unwrap(), b"one more");
    assert_eq!(bench.counts(), (8, 3, None));
}

#[test]
fn a_reset_is_not_turned_into_a_clean_end() {
    let (bench, mut stream) = bench_for(server(|mut stream| {
        stream.write_all(b"half")?;
        read_until(&stream, "!")?;
        Ok(rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?)
    }));
    read_until(&stream, "half").unwrap();
    stream.write_all(b"!").unwrap();
    assert_eq!(read_all(&stream).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    let (sent, received, error) = bench.counts();
    assert_eq!((sent, received), (1, 4));
    assert!(error.unwrap().contains("reset"));
}

#[test]
fn a_port_with_no_server_resets_and_the_record_says_why() {
    let (bench, stream) = bench_for(9);
    assert_eq!(read_all(&stream).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    assert!(bench.counts().2.unwrap().contains("cannot connect to 127.0.0.1:9: Connection refused"));
}

#[test]
fn what_was_sent_last_still_arrives_when_the_run_ends() {
    let (got, wait) = mpsc::channel();
    let (bench, mut stream) =
        bench_for(server(move |stream| got.send(read_all(stream)?).map_err(io::Error::other)));
    let bytes = noise(1, 3_000_000);
    stream.write_all(&bytes).unwrap();
    drop(stream);
    assert_eq!(bench.counts(), (bytes.len(), 0, None));
    assert!(wait.recv_timeout(PATIENCE.unwrap()).unwrap() == bytes);
}

#[test]
fn a_connection_that_is_still_open_at_the_end_is_counted() {
    let (bench, mut stream) = bench_for(server(echo));
    stream.write_all(b"ping").unwrap();
    read_until(&stream, "ping").unwrap();
    assert_eq!(bench.counts(), (4, 4, None));
}

#[test]
fn urgent_data_does_not_stall_a_busy_tunnel() {
    let (_bench, mut stream) = bench_for(server(|mut stream| {
        let length = read_all(&stream)?.len();
        write!(stream, "{length}")
    }));
    stream.write_all(&noise(1, 1_000_000)).unwrap();
    rustix::net::send(&stream, b"!", rustix::net::SendFlags::OOB).unwrap();
    stream.write_all(b"after").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_all(&stream).unwrap(), b"1000005");
}
