//! The services against a real gate and record, with this process standing in for the box.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod proxy;
mod relay;
mod route;
mod tunnel;

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use stockade_gate::{Actor, Gate, Start};
use stockade_policy::{Caller, Policy, Rules};
use stockade_record::Store;
use stockade_services::{Route, Services};
use tempfile::TempDir;

/// Only ends a test that hangs.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
const PROXY: &str = "198.18.0.1:3128";

struct Bench {
    services: Services,
    gate: Arc<Gate>,
    record: std::path::PathBuf,
    _state: TempDir,
}

impl Bench {
    fn new(manifest: &str) -> Bench {
        Bench::with_rules(Bench::rules(manifest))
    }

    /// `a.test` and `b.test` lead to these ports, and nothing else is allowed.
    fn with_hosts(a: u16, b: u16) -> Bench {
        Bench::new(&format!(
            "capabilities.network = ['a.test', 'b.test:81']
             network.resolve = {{ 'a.test' = '127.0.0.1:{a}', 'b.test' = '127.0.0.1:{b}' }}"
        ))
    }

    fn rules(manifest: &str) -> Rules {
        let policy = Policy::parse(manifest, "/box.toml".as_ref(), &Caller::default()).unwrap();
        Rules { policy, ..Rules::default() }
    }

    fn with_rules(rules: Rules) -> Bench {
        let routes = std::fs::read_to_string("/proc/self/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "these tests need a network namespace: use `cargo test`");
        let state = TempDir::new().unwrap();
        let writer = Store::new(state.path()).create(u64::MAX).unwrap();
        let record = writer.folder().join("record.jsonl");
        let (command, backend) = (vec!["test".into()], "test".into());
        let start = Start { command, cwd: "/".into(), backend, ..Start::default() };
        let gate = Arc::new(Gate::new(rules, writer, start).unwrap());
        let services = Services::new(Arc::clone(&gate), std::process::id(), Default::default());
        Bench { services, gate, record, _state: state }
    }

    fn route(&self, to: &str) -> Route {
        self.services.route(&Actor::default(), to.parse().unwrap())
    }

    /// Connects as the program would, to an address that must be served.
    fn connect(&self, to: &str) -> TcpStream {
        let Route::Serve(ticket) = self.route(to) else { panic!("{to} is not served") };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = connect(listener.local_addr().unwrap());
        self.services.serve(ticket, listener.accept().unwrap().0);
        stream
    }

    /// Sends `request` to the proxy, and returns all that comes back.
    fn ask(&self, request: impl AsRef<[u8]>) -> String {
        let mut stream = self.connect(PROXY);
        stream.write_all(request.as_ref()).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        String::from_utf8_lossy(&read_all(&stream).unwrap()).into_owned()
    }

    /// Ends the run, and returns the events after `start`.
    fn events(&self) -> Vec<Value> {
        self.services.shut_down();
        self.gate.flush().unwrap();
        let record = std::fs::read_to_string(&self.record).unwrap();
        record.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Ends the run, and returns each decision as `VERDICT TARGET`.
    fn decisions(&self) -> Vec<String> {
        let events = self.events().into_iter().filter(|event| event["closes"].is_null());
        events
            .map(|e| format!("{} {}", e["verdict"].as_str().unwrap(), e["target"].as_str().unwrap()))
            .collect()
    }

    /// Ends a run of one connection, and returns its bytes sent and received, and its error.
    fn counts(&self) -> (usize, usize, Option<String>) {
        let [opened, closed] = &self.events()[..] else { panic!("{:#?}", self.events()) };
        assert_eq!(closed["closes"], opened["seq"]);
        let count = |key: &str| closed[key].as_u64().unwrap() as usize;
        (count("bytes_sent"), count("bytes_received"), closed["error"].as_str().map(String::from))
    }
}

fn connect(to: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(to).unwrap();
    stream.set_read_timeout(PATIENCE).unwrap();
    stream
}

/// A port whose connections each go to `serve`.
fn server(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream?));
        }
    });
    port
}

fn echo(stream: TcpStream) -> io::Result<()> {
    io::copy(&mut &stream, &mut &stream).map(drop)
}

fn read_all(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

/// Reads up to and including `end`, and no further.
fn read_until(mut stream: impl Read, end: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        bytes.extend(byte);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
