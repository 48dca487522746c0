//! Notices when a program seems to want a server on the host's loopback, or has let go of a socket. It
//! reads the kernel's tables: dialling the port to find out would let the box knock on it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

const CACHE_LIFE: Duration = Duration::from_secs(1);
/// The program chooses how many listeners its tables hold.
const MAX_ROWS: usize = 16384;
/// The most sockets that are remembered as having bound one port.
const MAX_BOUND: usize = 64;
const LISTEN: &str = "0A";

pub(crate) struct Listeners {
    pub(crate) init_pid: u32,
    host: Mutex<Table>,
    inside: Mutex<Table>,
    /// For a box that shares the host's loopback: the inodes of the sockets that it has bound, by port.
    bound: Option<Mutex<BTreeMap<u16, VecDeque<u64>>>>,
}

/// Who listens on a port of a loopback that box and host share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    Nobody,
    /// The box, and nobody else.
    Box,
    Host,
}

/// The ports that listen on one network namespace's loopback.
struct Table {
    pid: Option<u32>,
    read_at: Option<Instant>,
    ports: BTreeSet<u16>,
}

impl Listeners {
    pub(crate) fn new(init_pid: u32, is_shared: bool) -> Listeners {
        let table = |pid| Mutex::new(Table { pid, read_at: None, ports: BTreeSet::new() });
        Listeners {
            init_pid,
            host: table(None),
            inside: table(Some(init_pid)),
            bound: is_shared.then(Mutex::default),
        }
    }

    pub(crate) fn note_bound(&self, port: u16, inode: u64) {
        if let Some(mut bound) = self.bound.as_ref().map(lock) {
            let sockets = bound.entry(port).or_default();
            sockets.truncate(MAX_BOUND - 1);
            sockets.push_front(inode);
        }
    }

    /// Whether a box that shares the host's loopback has ever had this port.
    pub(crate) fn was_bound(&self, port: u16) -> bool {
        self.bound.as_ref().is_some_and(|bound| lock(bound).contains_key(&port))
    }

    pub(crate) fn on_shared(&self, port: u16) -> Listener {
        let own = self.bound.as_ref().and_then(|bound| lock(bound).get(&port).cloned()).unwrap_or_default();
        let mut rows = Vec::new();
        for table in tables("thread-self".into()) {
            // A table that cannot be read may hold the host's listener.
            let Ok(table) = table else { return Listener::Host };
            rows.extend(sockets(table, usize::MAX).filter(|(its, _)| *its == port));
        }
        let owners = rows
            .into_iter()
            .map(|(_, inode)| if own.contains(&inode) { Listener::Box } else { Listener::Host });
        owners.max().unwrap_or(Listener::Nobody)
    }

    pub(crate) fn only_on_host(&self, port: u16) -> bool {
        if self.bound.is_some() {
            return self.on_shared(port) == Listener::Host;
        } else if !lock(&self.host).cached(port) {
            return false;
        }
        // The box's own server may have started this moment, so its absence is never taken from the cache.
        let mut inside = lock(&self.inside);
        !(inside.is_fresh() && inside.ports.contains(&port) || inside.read(port))
    }
}

impl Table {
    fn is_fresh(&self) -> bool {
        self.read_at.is_some_and(|time| time.elapsed() < CACHE_LIFE)
    }

    fn cached(&mut self, port: u16) -> bool {
        if self.is_fresh() { self.ports.contains(&port) } else { self.read(port) }
    }

    fn read(&mut self, port: u16) -> bool {
        let process = self.pid.map_or("thread-self".into(), |pid| pid.to_string());
        self.ports = tables(process).flatten().flat_map(ports).collect();
        self.read_at = Some(Instant::now());
        self.ports.contains(&port)
    }
}

/// There is no tcp6 without IPv6.
fn tables(process: String) -> impl Iterator<Item = io::Result<BufReader<File>>> {
    let open = move |name| File::open(format!("/proc/{process}/net/{name}")).map(BufReader::new);
    let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    ["tcp", "tcp6"].into_iter().map(open).filter(move |table| !table.as_ref().is_err_and(is_absent))
}

/// Whether a process in the box still has its socket between these ports. A closed one has no inode. It blocks.
pub(crate) fn is_held(init_pid: u32, local: u16, remote: u16) -> bool {
    let (local, remote) = (format!(":{local:04X}"), format!(":{remote:04X}"));
    let mut rows = tables(init_pid.to_string())
        .flatten()
        .flat_map(|table| table.lines().take(MAX_ROWS).map_while(Result::ok));
    rows.any(|row| match row.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [_, from, to, _, _, _, _, _, _, inode, ..] => {
            from.ends_with(&local) && to.ends_with(&remote) && inode != "0"
        }
        _ => false,
    })
}

fn ports(table: impl BufRead) -> impl Iterator<Item = u16> {
    sockets(table, MAX_ROWS).map(|(port, _)| port)
}

/// Ports and inodes. The kernel lists listeners first, so the connections that follow them are not read.
fn sockets(table: impl BufRead, most: usize) -> impl Iterator<Item = (u16, u64)> {
    let rows = table.lines().skip(1).take(most).map_while(|row| listener(&row.ok()?));
    rows.filter(|(address, _)| address.is_loopback() || address.is_unspecified()).map(|(_, socket)| socket)
}

fn listener(row: &str) -> Option<(IpAddr, (u16, u64))> {
    let mut fields = row.split_ascii_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    if fields.nth(1)? != LISTEN {
        return None;
    }
    // An address is printed as 32-bit words in the machine's byte order.
    let mut bytes = Vec::new();
    for word in address.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(short) => IpAddr::from(short),
        Err(long) => IpAddr::from(<[u8; 16]>::try_from(long).ok()?).to_canonical(),
    };
    let inode = fields.nth(5).and_then(|inode| inode.parse().ok()).unwrap_or(0);
    Some((address, (u16::from_str_radix(port, 16).ok()?, inode)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_wildcard_listeners_count() {
        let table = "  sl  local_address rem_address   st
           0: 0100007F:0001 00000000:0000 0A
           1: 00000000:0002 00000000:0000 0A
           2: 0500000A:0003 00000000:0000 0A
           3: 00000000000000000000000001000000:0004 00000000000000000000000000000000:0000 0A
           4: 0000000000000000FFFF00000100007F:0005 00000000000000000000000000000000:0000 0A
           5: 0100007F:0006 0100007F:0001 01
           6: 0100007F:0007 00000000:0000 0A";
        assert_eq!(ports(table.as_bytes()).collect::<Vec<_>>(), [1, 2, 4, 5]);
    }
}
