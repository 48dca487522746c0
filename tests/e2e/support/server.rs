//! Tiny servers on the tests' own loopback, which is "the host's" to a box.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::require_isolation;

/// A listening server with a thread for each connection. Dropping it stops the listening.
pub struct Server {
    pub port: u16,
    listener: TcpListener,
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Hands each connection to `serve`. Port 0 in `address` takes any free port.
    pub fn tcp(address: &str, serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Server {
        require_isolation();
        let listener = TcpListener::bind(address).unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let (accepting, count, serve) = (listener.try_clone().unwrap(), connections.clone(), Arc::new(serve));
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                count.fetch_add(1, Ordering::SeqCst);
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(stream));
            }
        });
        Server {
            port: listener.local_addr().unwrap().port(),
            listener,
            connections,
            requests: Arc::default(),
        }
    }

    /// Answers every HTTP request with 200 and `body`, and keeps connections alive.
    pub fn http(body: &str) -> Server {
        Server::http_at("127.0.0.1:0", body)
    }

    /// As `http`. A test that needs a fixed port takes an address of its own from 127.0.0.0/8.
    pub fn http_at(address: &str, body: &str) -> Server {
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        let mut server = Server::tcp(address, move |stream| {
            let mut reader = BufReader::new(&stream);
            while let Some(request) = read_request(&mut reader)? {
                log.lock().unwrap().push(request);
                (&stream).write_all(reply.as_bytes())?;
            }
            Ok(())
        });
        server.requests = requests;
        server
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// The HTTP requests so far, each whole and as it was sent.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Makes the blocked `accept` fail.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

/// Reads one request, with a body if it has a `Content-Length`. `None` once the client has closed.
pub fn read_request(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        if reader.read_line(&mut request)? == 0 {
            return Ok(None);
        }
    }
    let head = request.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = Vec::new();
    reader.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    Ok(Some(request + &String::from_utf8_lossy(&body)))
}
