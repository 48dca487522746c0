//! The one look that we take into a tunnel that is not inspected: whom its first message asks for.
//! One address often serves many sites, and that name would choose among them.

use rustls::server::Acceptor;
use stockade_policy::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Refusal;
use super::front::OPENING_TIMEOUT;
use crate::Shared;
use crate::proxy::link::Link;
use crate::route::Target;
use crate::tls::HANDSHAKE_RECORD;

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
/// A handshake's first message is under 2 KiB.
const MAX_HELLO_BYTES: usize = 32 * 1024;
/// How far into the first bytes we look for a `Host` header.
const PEEK_BYTES: usize = 2048;

/// Waits for either side to speak, and passes on what it had to read. `false` if the tunnel must end.
pub(crate) async fn check_opening(
    shared: &Shared,
    target: &Target,
    inside: &mut TcpStream,
    outside: &mut Link,
) -> bool {
    let mut first = [0; PEEK_BYTES];
    tokio::select! {
        biased;
        _ = inside.peek(&mut first) => {}
        // In TLS the client speaks first.
        _ = outside.stream.readable() => return true,
    }
    // Some servers skip records of the neighbouring types before a handshake.
    if !matches!(first, [kind, ..] if (HANDSHAKE_RECORD - 2..=HANDSHAKE_RECORD + 1).contains(&kind)) {
        let Some(named) = inspected_host_header(shared, target, &first) else { return true };
        Refusal::other_site("the Host header", named).record(shared, &outside.connection.actor, target);
        return false;
    }
    let mut read = Vec::new();
    let refusal = match timeout(OPENING_TIMEOUT, server_name(inside, &mut read)).await {
        Ok(Some(Some(name))) if !may_ask_for(shared, target, &name) => {
            Refusal::other_site("the TLS handshake", name)
        }
        Ok(None) | Err(_) if target.port == HTTPS_PORT => Refusal::new(
            "the TLS handshake cannot be read, so it might ask for another site",
            "use a client with TLS 1.2 or 1.3",
        ),
        // On other ports, another protocol may begin with the same byte by chance.
        _ => return outside.write_all(&read).await.is_ok(),
    };
    refusal.record(shared, &outside.connection.actor, target);
    false
}

/// The inspected host that a plain request asks for. This catches only a plain attempt: a program
/// can put that request second, where we no longer look.
fn inspected_host_header(shared: &Shared, target: &Target, first: &[u8]) -> Option<Host> {
    let mut lines = first.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.next().filter(|line| line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0"))?;
    let mut headers = lines
        .take_while(|line| !line.is_empty())
        .filter_map(|line| str::from_utf8(line).ok()?.split_once(':'));
    let (_, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
    let (named, port) = Host::with_port(value.trim()).ok()?;
    (named != target.host && shared.gate.rules().inspects(&named, port.unwrap_or(HTTP_PORT))).then_some(named)
}

/// The name in the client's hello, if it gives one. `None` if the bytes are no hello.
async fn server_name(inside: &mut TcpStream, read: &mut Vec<u8>) -> Option<Option<String>> {
    let mut acceptor = Acceptor::default();
    while read.len() < MAX_HELLO_BYTES {
        let before = read.len();
        read.reserve(4096);
        inside.read_buf(read).await.ok().filter(|length| *length > 0)?;
        let mut new = read.get(before..)?;
        while !new.is_empty() {
            acceptor.read_tls(&mut new).ok()?;
            if let Some(accepted) = acceptor.accept().ok()? {
                return Some(accepted.client_hello().server_name().map(str::to_owned));
            }
        }
    }
    None
}

/// A name is a grant of that site alone. An address is one of whatever answers there, such as the far
/// end of a forwarded port, but it is no way around a host's rules.
fn may_ask_for(shared: &Shared, target: &Target, name: &str) -> bool {
    let Ok(named) = name.parse::<Host>() else { return false };
    let by_address = matches!(target.host, Host::Address(_)) || target.host.is_localhost();
    let inspected = |port| shared.gate.rules().inspects(&named, port);
    named == target.host || by_address && !inspected(target.port) && !inspected(HTTPS_PORT)
}
