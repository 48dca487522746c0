//! Hosts, and the rules that name them. A host is parsed once; that value is both checked and dialled.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::address::check_dialable;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// Bounds the work of IDNA mapping: a name's characters take at most four bytes each.
const MAX_WRITTEN: usize = 4 * (MAX_NAME + 1);

/// A DNS name in its one spelling: ASCII, lower case, no trailing dot, and never a form of an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostName(String);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where a connection goes. Parsing turns an IPv4-mapped address into IPv4.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Host {
    Name(HostName),
    Address(IpAddr),
}

impl Host {
    /// Reads `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
    pub fn with_port(text: &str) -> Result<(Host, Option<u16>), Error> {
        let (host, port) = split_port(text)?;
        Ok((host.parse()?, port))
    }

    /// The inverse of [`Host::with_port`].
    pub fn authority(&self, port: Option<u16>) -> String {
        match (self, port) {
            (_, None) => self.to_string(),
            (Host::Address(IpAddr::V6(address)), Some(port)) => format!("[{address}]:{port}"),
            (_, Some(port)) => format!("{self}:{port}"),
        }
    }

    /// Whether this is the name `localhost`.
    pub fn is_localhost(&self) -> bool {
        matches!(self, Host::Name(name) if name.0 == "localhost")
    }

    /// Whether `localhost:PORT` covers this host: that name, 127.0.0.1 or ::1.
    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Host::Address(address) => {
                address.to_canonical() == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
            }
            Host::Name(_) => self.is_localhost(),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Host {
        Host::Address(address.to_canonical())
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Host, Error> {
        if text.len() > MAX_WRITTEN {
            return Err(Error::new(format!("a host name is at most {MAX_NAME} characters long")));
        }
        let bad = |why: &str| Error::new(format!("`{text}` is not a host: {why}"));
        if text.contains([':', '[']) {
            let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            let address: Ipv6Addr =
                bare.parse().map_err(|_| bad("it is neither a name nor an IPv6 address"))?;
            return Ok(IpAddr::V6(address).into());
        }
        let ascii = if text.is_ascii() {
            Cow::Owned(text.to_ascii_lowercase())
        } else {
            idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::URL)
                .map_err(|_| bad("it is not a valid international name"))?
        };
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        if let Ok(address) = name.parse() {
            return Ok(Host::Address(address));
        }
        if let Some(c) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"-_.".contains(*c)) {
            return Err(bad(&format!("it holds {c:?}")));
        }
        if name.split('.').any(str::is_empty) {
            return Err(bad("it has an empty part"));
        }
        if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
            return Err(bad("it is too long for DNS"));
        }
        // The C library reads `127.1`, `0x7f000001` and `0177.0.0.1` as addresses.
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(
                bad("it ends in a number").hint("write an address as four decimal numbers, like 192.0.2.1")
            );
        }
        Ok(Host::Name(HostName(name.to_owned())))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Name(name) => name.fmt(f),
            Host::Address(address) => address.fmt(f),
        }
    }
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|b| b.is_ascii_hexdigit()),
        None => label.bytes().all(|b| b.is_ascii_digit()),
    }
}

/// Takes a port off the end. An IPv6 address has one only when it is in brackets.
pub(crate) fn split_port(text: &str) -> Result<(&str, Option<u16>), Error> {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            Ok((host, Some(parse_port(port)?)))
        }
        _ => Ok((text, None)),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, Error> {
    text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+')).ok_or_else(|| {
        Error::new(format!("`{text}` is not a port")).hint("a port is one number from 1 to 65535")
    })
}

/// One entry of `network`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRule {
    pub hosts: Hosts,
    /// `None` means 443 and 80.
    pub port: Option<u16>,
}

/// The hosts that a rule names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hosts {
    /// `*`: any public host.
    Any,
    /// `*.name`: the names below it at any depth, but not itself.
    Below(HostName),
    Exact(Host),
}

impl HostRule {
    /// The ports that the rule opens.
    pub fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &[443, 80] }
    }
}

impl FromStr for HostRule {
    type Err = Error;

    /// Also takes a pasted URL, if it says no more than a host and a port.
    fn from_str(text: &str) -> Result<HostRule, Error> {
        let (host, port) = authority_of(text.trim())?;
        let hosts = match (host, host.strip_prefix("*.")) {
            ("*", _) => Hosts::Any,
            (_, below) if below.unwrap_or(host).contains('*') => {
                return Err(Error::new(format!("`{host}` has a `*` that is not its whole first part")).hint(
                    "write \"*.example.com\" for the names below example.com, or \"*\" for any public host",
                ));
            }
            (_, Some(below)) => match below.parse()? {
                Host::Name(name) => Hosts::Below(name),
                Host::Address(_) => {
                    return Err(Error::new(format!("`{host}` puts a wildcard on an address")));
                }
            },
            (_, None) if host.starts_with('.') => {
                return Err(Error::new(format!("`{host}` starts with a dot"))
                    .hint(format!("write \"*{host}\" for the names below it")));
            }
            (_, None) => Hosts::Exact(host.parse()?),
        };
        if let Hosts::Exact(host) = &hosts {
            if host.is_localhost() && port.is_none() {
                return Err(Error::new("`localhost` needs a port")
                    .hint("name the service's port: \"localhost:8080\""));
            }
            if let Host::Address(address) = host {
                check_dialable(*address)?;
            }
        }
        Ok(HostRule { hosts, port })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Exact(host) => return f.write_str(&host.authority(self.port)),
            Hosts::Any => f.write_str("*")?,
            Hosts::Below(name) => write!(f, "*.{name}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// The host and port of `HOST[:PORT]` or of a URL, whose scheme gives the port if it names none.
pub(crate) fn authority_of(text: &str) -> Result<(&str, Option<u16>), Error> {
    let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
    if rest.contains('@') {
        return Err(Error::new("a host cannot carry a user name or a password")
            .hint("write only the host and port: the grant is for every account there"));
    }
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains([',', ';', ' ']) {
        return Err(
            Error::new(format!("`{text}` is not one host")).hint("give each host as an entry of its own")
        );
    }
    let (host, port) = split_port(authority)?;
    if !path.trim_start_matches('/').is_empty() {
        return Err(
            if host.parse::<IpAddr>().is_ok() && path.trim_start_matches('/').parse::<u8>().is_ok() {
                Error::new(format!("`{text}` is a range of addresses")).hint("list each address")
            } else {
                Error::new(format!("`{text}` has a path, but a grant is for the whole host"))
                    .hint(format!("write \"{authority}\" if you mean all of it"))
            },
        );
    }
    let (Some(scheme), None) = (scheme, port) else { return Ok((host, port)) };
    let port = match scheme.to_ascii_lowercase().as_str() {
        "https" | "wss" => 443,
        "http" | "ws" => 80,
        "ssh" => 22,
        "git" => 9418,
        "postgres" | "postgresql" => 5432,
        "mysql" => 3306,
        "redis" => 6379,
        _ => {
            return Err(
                Error::new(format!("`{scheme}://` has no known port")).hint(format!("write \"{host}:PORT\""))
            );
        }
    };
    Ok((host, Some(port)))
}
