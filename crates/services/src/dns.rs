//! The box's DNS server. It answers from the rules alone, so no query can leave the machine.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, RCODE, ResourceRecord, TYPE};
use stockade_gate::Actor;
use stockade_policy::{Found, Grant, Host, HostRule, Subject, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::names::MAX_NAMES;
use crate::{Shared, lock};

pub(crate) const PORT: u16 = 53;
/// The rest of a longer query is not read. The longest question ends at byte 271.
const MAX_PACKET: usize = 512;
/// Source ports whose owners we remember.
const MAX_CLIENTS: usize = 256;
const TTL_SEC: u32 = 3600;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// Who opened the latest sockets to this server.
#[derive(Default)]
pub(crate) struct Clients(Mutex<VecDeque<(u16, Actor)>>);

impl Clients {
    pub(crate) fn insert(&self, port: u16, actor: Actor) {
        let mut clients = lock(&self.0);
        clients.truncate(MAX_CLIENTS - 1);
        clients.push_front((port, actor));
    }

    fn owner(&self, port: u16) -> Actor {
        let clients = lock(&self.0);
        clients.iter().find(|(known, _)| *known == port).map(|(_, actor)| actor.clone()).unwrap_or_default()
    }
}

pub(crate) fn serve(shared: Arc<Shared>, socket: UdpSocket) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    let serve = move || {
        let mut buffer = [0; MAX_PACKET];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut buffer) else {
                thread::sleep(PAUSE_AFTER_ERROR);
                continue;
            };
            let query = buffer.get_mut(..length).unwrap_or_default();
            if let Some(reply) = respond(query, |host, wanted| look_up(&shared, host, wanted, client.port()))
            {
                // A client that has gone needs no answer.
                let _ = socket.send_to(&reply, client);
            }
        }
    };
    thread::Builder::new().name("dns".into()).spawn(serve).map(drop)
}

/// The same over TCP, for a box that has no UDP. It ends at a query that is too long, or deserves no reply.
pub(crate) async fn serve_stream(shared: &Shared, actor: Actor, mut stream: TcpStream) -> io::Result<()> {
    let (client, mut buffer) = (stream.peer_addr()?.port(), [0; MAX_PACKET]);
    shared.dns_clients.insert(client, actor);
    loop {
        let Some(query) = buffer.get_mut(..usize::from(stream.read_u16().await?)) else { return Ok(()) };
        stream.read_exact(query).await?;
        let Some(reply) = respond(query, |host, wanted| look_up(shared, host, wanted, client)) else {
            return Ok(());
        };
        stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
    }
}

/// An address, no data, or an error code.
type Answer = Result<Option<Ipv4Addr>, RCODE>;

fn look_up(shared: &Shared, host: Host, wants_address: bool, client: u16) -> Answer {
    let name = host.to_string();
    let subject = Subject::Host { host: host.clone(), port: None };
    let allowed = shared.gate.decide(&subject).verdict == Verdict::Allow;
    let names_it =
        |rule: &Grant<HostRule>| rule.value.ports().iter().any(|port| rule.value.covers(&host, *port));
    let is_declared = || shared.gate.rules().policy.capabilities.network.iter().any(names_it);
    // Some resolvers skip /etc/hosts, and by RFC 6761 these names mean the asker's own loopback.
    if host.is_localhost() || (name.ends_with(".localhost") && !is_declared()) {
        return Ok(wants_address.then_some(Ipv4Addr::LOCALHOST));
    }
    match (allowed, wants_address) {
        (true, false) => Ok(None),
        (true, true) => shared.names.address_of(&host).map(Some).ok_or_else(|| {
            let reason = format!("the box has already looked up {MAX_NAMES} different names");
            let fix = "have the program use the proxy in HTTPS_PROXY, which has no such bound";
            shared.gate.refuse(&shared.dns_clients.owner(client), &subject, &reason, Some(fix), false);
            RCODE::ServerFailure
        }),
        // Clients ask for several types at once. Recording one of them makes one denial a lookup.
        (false, false) => Err(RCODE::NameError),
        (false, true) => {
            shared.gate.step(&shared.dns_clients.owner(client), &subject, Found::InBox);
            Err(RCODE::NameError)
        }
    }
}

/// The reply to `query`, if it deserves one. `look_up` is told whether an IPv4 address is wanted.
pub(crate) fn respond(query: &mut [u8], look_up: impl FnOnce(Host, bool) -> Answer) -> Option<Vec<u8>> {
    let [id_high, id_low, flags, _, _, _, record_counts @ ..] = query.first_chunk_mut::<12>()?;
    if *flags & 0x80 != 0 {
        return None; // Itself a reply.
    }
    // Only the question matters, so the parsers of record data never see the program's bytes.
    record_counts.fill(0);
    let mut reply = Packet::new_reply(u16::from_be_bytes([*id_high, *id_low]));
    reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);

    let query = Packet::parse(query).ok().filter(|query| query.opcode() == OPCODE::StandardQuery);
    let Some((query, [question])) = query.as_ref().map(|query| (query, query.questions.as_slice())) else {
        *reply.rcode_mut() = RCODE::NotImplemented;
        return reply.build_bytes_vec().ok();
    };
    if query.has_flags(PacketFlag::RECURSION_DESIRED) {
        reply.set_flags(PacketFlag::RECURSION_DESIRED);
    }
    reply.questions.push(question.clone());

    let wants_address = question.qtype == QTYPE::TYPE(TYPE::A) && question.qclass == QCLASS::CLASS(CLASS::IN);
    match host_named(&question.qname).map_or(Err(RCODE::NameError), |host| look_up(host, wants_address)) {
        Ok(address) => reply.answers.extend(address.map(|address| {
            ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SEC, RData::A(address.into()))
        })),
        Err(code) => *reply.rcode_mut() = code,
    }
    reply.build_bytes_vec_compressed().ok()
}

/// The host that `name` spells. A label may hold any byte, so one with a dot, or one that the
/// host parser would rewrite, must not pass for another name. Reverse names are no hosts.
fn host_named(name: &Name) -> Option<Host> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let labels = name.as_bytes().map(|label| str::from_utf8(label).ok().filter(|_| label.iter().all(plain)));
    let text = labels.collect::<Option<Vec<_>>>()?.join(".").to_ascii_lowercase();
    if text.ends_with(".in-addr.arpa") || text.ends_with(".ip6.arpa") {
        return None;
    }
    text.parse().ok().filter(|host| matches!(host, Host::Name(_)) && host.to_string() == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(labels: &[&[u8]], qtype: u16) -> Vec<u8> {
        let mut packet = vec![0xab, 0xcd, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        for label in labels {
            packet.push(label.len() as u8);
            packet.extend(*label);
        }
        packet.push(0);
        packet.extend(qtype.to_be_bytes());
        packet.extend([0, 1]);
        packet
    }

    #[test]
    fn the_question_comes_back_as_it_was_asked() {
        let asked = query(&[b"ApI", b"Test"], 1);
        let reply = respond(&mut asked.clone(), |host, wants_address| {
            assert_eq!((host.to_string().as_str(), wants_address), ("api.test", true));
            Ok(Some(Ipv4Addr::new(198, 18, 0, 2)))
        });
        let reply = reply.unwrap();
        assert_eq!(reply[..8], [0xab, 0xcd, 0x85, 0x80, 0, 1, 0, 1]);
        assert_eq!(reply[12..asked.len()], asked[12..]);
        assert!(reply.ends_with(&[198, 18, 0, 2]));
    }

    #[test]
    fn g2_odd_labels_and_reverse_names_are_no_host() {
        let names: [&[&[u8]]; 10] = [
            &[b"api.test"],
            &[b"api", b"test."],
            &[b"api\0", b"test"],
            &[b"api ", b"test"],
            &[b"%61pi", b"test"],
            &["\u{ff41}pi".as_bytes(), b"test"],
            &[b"127", b"0", b"0", b"1"],
            &[b"0x7f000001"],
            &[b"2", b"0", b"18", b"198", b"in-addr", b"ARPA"],
            &[],
        ];
        for labels in names {
            let reply = respond(&mut query(labels, 1), |host, _| panic!("{labels:?} became {host}"));
            assert_eq!(Packet::parse(&reply.unwrap()).unwrap().rcode(), RCODE::NameError);
        }
    }

    #[test]
    fn any_bytes_get_a_well_formed_reply_or_none() {
        let mut random = fastrand::Rng::with_seed(53);
        let mut answered = 0;
        for _ in 0..30_000 {
            let mut packet = query(&[b"www", b"api", b"test"], random.u16(..70));
            packet.extend((0..random.usize(..40)).map(|_| random.u8(..)));
            for _ in 0..random.usize(..5) {
                let at = random.usize(..packet.len());
                packet[at] = if random.bool() { random.u8(..) } else { [0xc0, 0, 12][random.usize(..3)] };
            }
            packet.truncate(random.usize(..200));
            if let Some(reply) = respond(&mut packet, |_, wanted| Ok(wanted.then_some(Ipv4Addr::LOCALHOST))) {
                assert!(reply.len() <= MAX_PACKET);
                assert_eq!(reply[..2], packet[..2]);
                answered += Packet::parse(&reply).unwrap().answers.len();
            }
        }
        assert!(answered > 0);
    }
}
