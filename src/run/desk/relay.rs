//! The desk of a run whose supervisor is on another machine. It checks who asks, and passes the request on.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::{fs, io, thread};

use super::control::{MAX_REQUEST, RETRY, person};
use super::wire::{self, Reply, Request, Scope};

/// Serves for as long as this process lives. `pass_on` also learns who the person is.
pub fn listen(folder: &Path, pass_on: impl Fn(Request, String) -> Reply + Send + 'static) -> io::Result<()> {
    // An earlier process may have followed this run.
    let _ = fs::remove_file(folder.join(wire::SOCKET));
    let listener = wire::at_socket(folder, UnixListener::bind)?;
    let serve = move |stream: &UnixStream| {
        let person = person(stream)?;
        wire::send(stream, &wire::VERSION)?;
        let refuse = |why: &str| Reply::Failed(why.to_owned());
        let reply = match (wire::receive(stream, MAX_REQUEST)?, person) {
            (_, None) => refuse("a run is answered only by its own user, from outside any box or container"),
            (Request::Approve { scope: Scope::Manifest, .. }, _) => refuse(
                "a run on another machine cannot edit your manifest, and the step still waits\n  \
                 hint: `--for run` grants the host until the run ends",
            ),
            (request, Some(by)) => pass_on(request, by),
        };
        wire::send(stream, &reply)
    };
    let accept = move || {
        for stream in listener.incoming() {
            // A client that gets no word from us says so itself.
            stream.map_or_else(|_| thread::sleep(RETRY), |stream| drop(serve(&stream)));
        }
    };
    thread::Builder::new().name("desk".into()).spawn(accept).map(drop)
}
