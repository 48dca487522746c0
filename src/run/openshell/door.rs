//! The one port through which a sandbox reaches the supervisor.
//!
//! Drivers map the gateway's host to different addresses, so it listens on all until the sandbox has called, and
//! then only on the one that was called. Nothing is read past a connection's first line, and nothing is said,
//! until that line has shown the run's token.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sha2::{Digest, Sha256};
use stockade_gate::Actor;
use stockade_services::{GATEWAY, LOCAL_PORT, PROXY_PORT, Route, Services};

use super::wire::Channel;

/// Connections that have not yet shown the token. One more pushes out the oldest.
const MAX_STRANGERS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Door {
    /// By the digest of the first line, so that the time of a search tells nothing of the token.
    channels: BTreeMap<Vec<u8>, Channel>,
    hello_bytes: usize,
    listener: Option<TcpListener>,
    /// Where the sandbox connects from, once that is known.
    peer: Option<IpAddr>,
    services: Arc<Services>,
    arrived: mpsc::Sender<(Channel, TcpStream)>,
}

struct Stranger {
    stream: TcpStream,
    said: Vec<u8>,
    since: Instant,
}

/// Gives the port, and the relay's own channels as they arrive. `ports` are those of the host's loopback.
pub fn open(
    token: &str,
    ports: &[u16],
    services: Arc<Services>,
) -> io::Result<(u16, mpsc::Receiver<(Channel, TcpStream)>)> {
    let listener = listen((Ipv4Addr::UNSPECIFIED, 0).into())?;
    let port = listener.local_addr()?.port();
    let all = [Channel::Binary, Channel::Service(PROXY_PORT), Channel::Service(LOCAL_PORT)].into_iter();
    let all = all.chain(Channel::OWN).chain(ports.iter().copied().map(Channel::Local));
    let channels = all.map(|channel| (Sha256::digest(channel.hello(token)).to_vec(), channel)).collect();
    let (arrived, arrivals) = mpsc::channel();
    let hello_bytes = Channel::Binary.hello(token).len();
    let door = Door { channels, hello_bytes, listener: Some(listener), peer: None, services, arrived };
    std::thread::Builder::new().name("door".into()).spawn(move || door.keep())?;
    Ok((port, arrivals))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true).map(|()| listener)
}

impl Door {
    /// Ends only if the port is lost, and the sandbox then gets nothing.
    fn keep(mut self) -> Option<()> {
        let mut strangers = VecDeque::<Stranger>::new();
        loop {
            let streams = strangers.iter().map(|stranger| PollFd::new(&stranger.stream, PollFlags::IN));
            let mut waiting =
                Vec::from_iter(streams.chain([PollFd::new(self.listener.as_ref()?, PollFlags::IN)]));
            let _ = poll(&mut waiting, Some(&PAUSE));
            let ready = Vec::from_iter(waiting.iter().map(|fd| !fd.revents().is_empty()));
            for (stranger, is_ready) in std::mem::take(&mut strangers).into_iter().zip(ready) {
                let stranger = if is_ready { self.hear(stranger) } else { Some(stranger) };
                strangers.extend(stranger.filter(|stranger| stranger.since.elapsed() < PATIENCE));
            }
            match self.listener.as_ref()?.accept() {
                Ok((stream, from)) if self.peer.is_none_or(|peer| peer == from.ip()) => {
                    strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS - 1));
                    if stream.set_nonblocking(true).is_ok() {
                        strangers.push_back(Stranger { stream, said: Vec::new(), since: Instant::now() });
                    }
                }
                // Descriptors have run out.
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                _ => {}
            }
        }
    }

    /// Gives the stranger back if its line is not whole yet.
    fn hear(&mut self, mut stranger: Stranger) -> Option<Stranger> {
        let missing = self.hello_bytes.saturating_sub(stranger.said.len());
        if let Err(error) = (&stranger.stream).take(missing as u64).read_to_end(&mut stranger.said) {
            return (error.kind() == io::ErrorKind::WouldBlock).then_some(stranger);
        }
        let (key, stream) = (Sha256::digest(&stranger.said).to_vec(), stranger.stream);
        let channel = *self.channels.get(&key)?;
        let (from, called) = (stream.peer_addr().ok()?.ip(), stream.local_addr().ok()?);
        if self.peer.is_none() {
            // The sandbox calls again only when this first call has been answered.
            drop(self.listener.take());
            self.listener = Some(listen(called).ok()?);
        }
        if *self.peer.get_or_insert(from) != from {
            return None;
        }
        let to = match channel {
            Channel::Service(port) => SocketAddr::from((GATEWAY, port)),
            Channel::Local(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
            // The relay has taken each of these before the program, which knows the token, starts.
            _ => {
                self.channels.remove(&key);
                stream.set_nonblocking(false).and_then(|()| stream.set_nodelay(true)).ok()?;
                self.arrived.send((channel, stream)).ok()?;
                return None;
            }
        };
        if let Route::Serve(ticket) = self.services.route(&Actor::default(), to) {
            self.services.serve(ticket, stream);
        }
        None
    }
}
