//! DNS, and where each address leads.

use std::net::{Ipv4Addr, UdpSocket};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};

use super::*;

/// Starts DNS, and returns a client's socket.
fn dns(bench: &Bench) -> UdpSocket {
    let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    client.set_read_timeout(PATIENCE).unwrap();
    bench.services.serve_dns(server).unwrap();
    client
}

fn ask(client: &UdpSocket, name: &str, kind: TYPE) -> Result<Option<Ipv4Addr>, RCODE> {
    let mut query = Packet::new_query(7);
    query.questions.push(Question::new(Name::new(name).unwrap(), kind.into(), CLASS::IN.into(), false));
    client.send(&query.build_bytes_vec().unwrap()).unwrap();
    let mut buffer = [0; 512];
    let length = client.recv(&mut buffer).unwrap();
    let reply = Packet::parse(&buffer[..length]).unwrap();
    match (reply.rcode(), reply.answers.first().map(|record| &record.rdata)) {
        (RCODE::NoError, Some(RData::A(a))) => Ok(Some(a.address.into())),
        (RCODE::NoError, None) => Ok(None),
        (code, _) => Err(code),
    }
}

#[test]
fn an_allowed_name_gets_one_address_that_leads_to_its_ports_alone() {
    let bench = Bench::with_hosts(server(echo), 9);
    let client = dns(&bench);
    let address = ask(&client, "a.test", TYPE::A).unwrap().unwrap();
    assert_eq!(ask(&client, "A.Test.", TYPE::A), Ok(Some(address)));
    assert_ne!(ask(&client, "b.test", TYPE::A), Ok(Some(address)));
    assert_eq!([TYPE::AAAA, TYPE::TXT].map(|kind| ask(&client, "a.test", kind)), [Ok(None), Ok(None)]);

    for to in [format!("{address}:443"), format!("[::ffff:{address}]:80")] {
        let mut stream = bench.connect(&to);
        stream.write_all(b"ping").unwrap();
        read_until(&stream, "ping").unwrap();
    }
    assert!(matches!(bench.route(&format!("{address}:81")), Route::Refuse));
    assert_eq!(bench.ask(format!("CONNECT {address}:443 HTTP/1.1\r\n\r\nhi")), "HTTP/1.1 200 OK\r\n\r\nhi");
    assert_eq!(
        bench.decisions(),
        ["allow a.test:443", "allow a.test:80", "deny a.test:81", "allow a.test:443"]
    );
}

#[test]
fn a_denied_lookup_is_one_event_that_names_the_asker() {
    let bench = Bench::with_hosts(9, 9);
    let client = dns(&bench);
    let actor = Actor { pid: Some(17), ..Actor::default() };
    bench.services.dns_client(client.local_addr().unwrap().port(), actor);
    for kind in [TYPE::A, TYPE::AAAA, TYPE::HTTPS] {
        assert_eq!(ask(&client, "c.test", kind), Err(RCODE::NameError));
    }
    assert_eq!(ask(&client, "2.0.18.198.in-addr.arpa", TYPE::PTR), Err(RCODE::NameError));
    for name in ["localhost", "app.localhost"] {
        assert_eq!(ask(&client, name, TYPE::A), Ok(Some(Ipv4Addr::LOCALHOST)));
    }
    assert_eq!(bench.decisions(), ["deny c.test"]);
    assert_eq!(bench.events()[0]["pid"], 17);
}

#[test]
fn a_wildcard_runs_out_of_addresses_with_a_denial() {
    let bench = Bench::new("capabilities.network = ['*.a.test']");
    let client = dns(&bench);
    let failed = (0..9000).position(|n| ask(&client, &format!("n{n}.a.test"), TYPE::A).is_err());
    assert_eq!(failed, Some(8192));
    assert!(ask(&client, "n0.a.test", TYPE::A).is_ok());
    assert_eq!(bench.decisions(), ["deny n8192.a.test"]);
}

#[test]
fn every_spelling_of_an_address_goes_the_same_way() {
    let bench = Bench::new("capabilities.network = ['localhost:7', '192.0.2.1:7']");
    for host in ["127.0.0.1", "0.0.0.0", "[::1]", "[::]", "[::ffff:127.0.0.1]", "[::ffff:0.0.0.0]"] {
        assert!(matches!(bench.route(&format!("{host}:7")), Route::Serve(_)), "{host}");
        assert!(matches!(bench.route(&format!("{host}:8")), Route::Inside), "{host}");
    }
    for host in ["192.0.2.1", "[::ffff:192.0.2.1]"] {
        assert!(matches!(bench.route(&format!("{host}:7")), Route::Serve(_)), "{host}");
        assert!(matches!(bench.route(&format!("{host}:8")), Route::Refuse), "{host}");
    }
    for to in ["127.0.0.2:7", "198.18.0.1:7"] {
        assert!(matches!(bench.route(to), Route::Inside), "{to}");
    }
    for to in ["192.0.2.2:7", "198.18.0.2:7", "[2001:db8::1]:7"] {
        assert!(matches!(bench.route(to), Route::Refuse), "{to}");
    }
}

#[test]
fn connections_have_a_bound_and_a_closed_one_makes_room() {
    let bench = Bench::new("");
    let mut open: Vec<_> = (0..2048).map(|_| bench.route(PROXY)).collect();
    assert!(open.iter().all(|route| matches!(route, Route::Serve(_))));
    assert!(matches!(bench.route(PROXY), Route::Refuse));
    open.pop();
    assert!(matches!(bench.route(PROXY), Route::Serve(_)));
    assert_eq!(bench.decisions(), ["deny 198.18.0.1:3128"]);
}
