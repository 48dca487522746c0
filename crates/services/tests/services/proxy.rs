//! The proxy, byte for byte.

use std::sync::Mutex;

use super::*;

type Seen = Arc<Mutex<Vec<String>>>;

/// Answers each request with `reply`. A request with a body must end it in `END`.
fn http(reply: &'static str) -> (u16, Seen) {
    let seen = Seen::default();
    let log = Arc::clone(&seen);
    let port = server(move |mut stream| {
        loop {
            let mut request = read_until(&stream, "\r\n\r\n")?;
            if request.contains("chunked") {
                request += &read_until(&stream, "\r\n0\r\n\r\n")?;
            } else if request.contains("Content-Length") {
                request += &read_until(&stream, "END")?;
            }
            log.lock().unwrap().push(request);
            stream.write_all(reply.as_bytes())?;
            if reply.starts_with("HTTP/1.0") {
                return Ok(());
            }
        }
    });
    (port, seen)
}

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

#[test]
fn only_headers_for_the_server_pass_and_host_is_the_checked_one() {
    let reply = "HTTP/1.1 200 Fine\r\nX-MiXed: 1\r\nContent-Length: 0\r\nKeep-Alive: 5\r\n\r\n";
    let (port, seen) = http(reply);
    let bench = Bench::with_hosts(port, 9);
    let answer = bench.ask(
        "GET http://A.Test.:80?q=%2f HTTP/1.1\r\nHost: other.test\r\nHost: more.test\r\nX-MiXed: 1\r\n\
         Connection: x-hop\r\nX-Hop: 1\r\nProxy-Authorization: x\r\nProxy-Connection: keep-alive\r\n\r\n",
    );
    assert_eq!(answer, "HTTP/1.1 200 Fine\r\nX-MiXed: 1\r\nContent-Length: 0\r\n\r\n");
    let request = "GET /?q=%2f HTTP/1.1\r\nHost: a.test\r\nX-MiXed: 1\r\n\r\n";
    assert_eq!(*seen.lock().unwrap(), [request]);
    assert_eq!(bench.counts(), (request.len(), reply.len(), None));
}

#[test]
fn w17_one_connection_serves_several_hosts_and_framings() {
    let ((a, at_a), (b, at_b)) = (http(OK), http("HTTP/1.0 200 OK\r\n\r\nold"));
    let bench = Bench::with_hosts(a, b);
    let answer = bench.ask(
        "POST http://a.test/1 HTTP/1.1\r\nContent-Length: 25\r\n\r\n\nContent-Length: 1\r\n\r\nEND\
         POST http://a.test/2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nEND\r\n0\r\n\r\n\
         GET http://c.test/ HTTP/1.1\r\n\r\n\
         GET http://b.test:81/3 HTTP/1.1\r\n\r\n\
         GET http://a.test/4 HTTP/1.1\r\n\r\n",
    );
    let statuses: Vec<_> = answer.split("HTTP/1.1 ").skip(1).map(|reply| reply.split_at(3).0).collect();
    assert_eq!(statuses, ["200", "200", "403", "200", "200"], "{answer}");
    assert!(answer.contains("old") && answer.contains("denied c.test:80: ") && answer.contains("fix: "));
    assert_eq!(at_a.lock().unwrap().len(), 3);
    assert_eq!(*at_b.lock().unwrap(), ["GET /3 HTTP/1.1\r\nhost: b.test:81\r\n\r\n"]);
    assert_eq!(
        bench.decisions(),
        ["allow a.test:80", "deny c.test:80", "allow b.test:81", "allow a.test:80"]
    );
}

#[test]
fn ambiguous_requests_reach_nobody() {
    let (port, seen) = http(OK);
    let bench = Bench::with_hosts(port, 9);
    let framings = [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\ncontent-length: 5",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: +5",
        "Content-Length : 5",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: identity",
        "X: 1\r\n Content-Length: 5",
    ];
    let targets = [
        "GET /",
        "GET https://a.test/",
        "GET http://c.test@a.test/",
        "GET http://a.test:99999/",
        "GET http://a.test%00.c.test/",
        "GET http://0x7f.1/",
        "CONNECT a.test",
        "CONNECT http://a.test:80/",
    ];
    let requests =
        framings.map(|framing| format!("POST http://a.test/ HTTP/1.1\r\n{framing}\r\n\r\n0\r\n\r\n"));
    for request in requests.into_iter().chain(targets.map(|target| format!("{target} HTTP/1.1\r\n\r\n"))) {
        let answer = bench.ask(format!("{request}GET http://a.test/next HTTP/1.1\r\nHost: a.test\r\n\r\n"));
        assert!(answer.starts_with("HTTP/1.1 400 "), "{request:?}: {answer}");
    }
    let answer = bench.ask(format!("GET http://a.test/ HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(70_000)));
    assert!(answer.starts_with("HTTP/1.1 431 "), "{answer}");
    assert_eq!((seen.lock().unwrap().len(), bench.decisions().len()), (0, 0));
}

#[test]
fn bodies_stream_in_both_directions() {
    let port = server(|mut stream| {
        read_until(&stream, "first")?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")?;
        read_until(&stream, "final")?;
        stream.write_all(b"3\r\ntwo\r\n0\r\n\r\n")
    });
    let bench = Bench::with_hosts(port, 9);
    let mut stream = bench.connect(PROXY);
    stream.write_all(b"PUT http://a.test/ HTTP/1.1\r\nContent-Length: 10\r\n\r\nfirst").unwrap();
    read_until(&stream, "one").unwrap();
    stream.write_all(b"final").unwrap();
    assert_eq!(read_until(&stream, "\r\n\r\n").unwrap(), "\r\n3\r\ntwo\r\n0\r\n\r\n");
}

#[test]
fn an_upgrade_keeps_the_bytes_that_came_with_each_head() {
    const REPLY: &str =
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\nfirst ";
    let port = server(|mut stream| {
        let request = read_until(&stream, "\r\n\r\n")?;
        stream.write_all(REPLY.as_bytes())?;
        stream.write_all(request.as_bytes())?;
        echo(stream)
    });
    let bench = Bench::with_hosts(port, 9);
    let headers = "Host: a.test\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\nearly";
    let answer = bench.ask(format!("GET http://a.test/ HTTP/1.1\r\n{headers}"));
    assert_eq!(answer, format!("{REPLY}GET / HTTP/1.1\r\n{headers}"));
    assert_eq!(bench.counts(), (answer.len() - REPLY.len(), answer.len(), None));

    let unasked = Bench::with_hosts(port, 9).ask("GET http://a.test/ HTTP/1.1\r\n\r\n");
    assert!(unasked.starts_with("HTTP/1.1 502 "), "{unasked}");
}

#[test]
fn a_failing_server_is_a_502_with_the_cause() {
    let bench = Bench::with_hosts(9, http("not http\r\n\r\n").0);
    for (request, cause) in [
        ("CONNECT a.test:443", "Connection refused"),
        ("GET http://a.test/", "Connection refused"),
        ("GET http://b.test:81/", "invalid HTTP"),
    ] {
        let answer = bench.ask(format!("{request} HTTP/1.1\r\n\r\n"));
        assert!(answer.starts_with("HTTP/1.1 502 ") && answer.contains(cause), "{answer}");
    }
    assert_eq!(bench.events().iter().filter(|event| event["error"].is_string()).count(), 3);
}

#[test]
fn a_reply_that_breaks_off_does_not_look_whole() {
    let port = server(|mut stream| {
        read_until(&stream, "\r\n\r\n")?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
    });
    let bench = Bench::with_hosts(port, 9);
    let mut stream = bench.connect(PROXY);
    stream.write_all(b"GET http://a.test/ HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(read_all(&stream).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let head = b"PUT http://c.test/ HTTP/1.1\r\nContent-Length: 8000000\r\n\r\n";
    let answer = Bench::new("").ask([head.to_vec(), vec![0; 8_000_000]].concat());
    assert!(answer.starts_with("HTTP/1.1 403 "), "{answer}");
}

#[test]
fn no_bytes_open_a_host_that_is_not_declared() {
    let (other, seen) = http(OK);
    let answer_at_once = |mut stream: TcpStream| {
        stream.write_all(OK.as_bytes())?;
        stream.shutdown(Shutdown::Write)?;
        read_all(stream).map(drop)
    };
    let bench = Bench::with_hosts(server(answer_at_once), 9);
    let samples = [
        format!("GET http://a.test/ HTTP/1.1\r\nHost: localhost:{other}\r\nUpgrade: x\r\n\r\n"),
        format!("GET http://localhost:{other}/a.test HTTP/1.1\r\nHost: a.test\r\n\r\n"),
        format!("CONNECT [::ffff:127.0.0.1]:{other} HTTP/1.1\r\n\r\n"),
        "CONNECT a.test:443 HTTP/1.0\r\n\r\n".into(),
        "POST http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n".into(),
    ];
    let mut random = fastrand::Rng::with_seed(3128);
    for _ in 0..1500 {
        let mut bytes = samples[random.usize(..samples.len())].clone().into_bytes();
        for _ in 0..random.usize(..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes[at] = random.u8(..),
                1 => bytes.insert(at, random.choice(*b"@:/[]#?%.\\ \r\n\0").unwrap()),
                _ => drop(bytes.remove(at)),
            }
        }
        let mut stream = bench.connect(PROXY);
        let _ = stream.write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        let hung = read_all(&stream).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        assert!(!hung, "{}", bytes.escape_ascii());
    }
    let mut allowed: Vec<_> =
        bench.decisions().into_iter().filter(|line| line.starts_with("allow")).collect();
    allowed.sort();
    allowed.dedup();
    assert_eq!(allowed, ["allow a.test:443", "allow a.test:80"]);
    assert!(seen.lock().unwrap().is_empty());
}
