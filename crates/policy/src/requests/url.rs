//! Where a request goes. A path is made canonical once; that value is both checked and sent.

use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::host::authority_of;
use crate::{Error, Host};

/// A server: a URL's scheme, host and port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Site {
    /// The host, with the port unless that is the scheme's own.
    pub fn authority(&self) -> String {
        let whole = self.host.authority(Some(self.port));
        whole.strip_suffix(if self.tls { ":443" } else { ":80" }).unwrap_or(&whole).to_owned()
    }

    /// How a table's `host` names it.
    pub fn entry(&self) -> String {
        let is_implied = matches!(self.port, 443 | 80) && !self.host.is_localhost();
        self.host.authority(Some(self.port).filter(|_| !is_implied))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

/// A URL without its query.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Url {
    pub site: Site,
    /// Printable ASCII, with no `.`, `..` or empty name, and no escape that need not be one.
    pub path: String,
}

impl Url {
    pub fn new(site: Site, raw_path: &str) -> Result<Url, Error> {
        match raw_path.split(['?', '#']).next().unwrap_or_default() {
            path if path.is_empty() || path.starts_with('/') => Ok(Url { site, path: canonical(path) }),
            _ => Err(Error::new("a path starts with /")),
        }
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Url, Error> {
        let (tls, rest) = split_scheme(text)?;
        let tls = tls.ok_or_else(|| Error::new("a URL starts with https:// or http://"))?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (host, port) = authority_of(authority)?;
        Url::new(Site { tls, host: host.parse()?, port: port.unwrap_or(if tls { 443 } else { 80 }) }, path)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.site, self.path)
    }
}

/// Whether the scheme, if there is one, is `https`; and what follows it.
pub(super) fn split_scheme(text: &str) -> Result<(Option<bool>, &str), Error> {
    match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
        None => Ok((None, text)),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => Ok((Some(true), rest)),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => Ok((Some(false), rest)),
        Some(_) => Err(Error::new("a URL starts with https:// or http://")),
    }
}

/// Normalises as RFC 3986 does. It also merges doubled slashes, and takes a backslash for a slash.
pub(super) fn canonical(path: &str) -> String {
    let escaped = with_plain_escapes(path.as_bytes());
    let mut names = Vec::new();
    for name in escaped.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            name => names.push(name),
        }
    }
    let is_folder = !names.is_empty() && matches!(escaped.rsplit('/').next(), Some("" | "." | ".."));
    format!("/{}{}", names.join("/"), if is_folder { "/" } else { "" })
}

fn with_plain_escapes(mut rest: &[u8]) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some((byte, was_escaped)) = next_byte(&mut rest) {
        match byte {
            b'\\' if !was_escaped => text.push('/'),
            _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => text.push(char::from(byte)),
            _ if !was_escaped && b"/!$&'()*+,;=:@[]".contains(&byte) => text.push(char::from(byte)),
            _ => _ = write!(text, "%{byte:02X}"),
        }
    }
    text
}

/// Takes one byte off `rest`, and says whether it was written as `%XX`.
pub(super) fn next_byte(rest: &mut &[u8]) -> Option<(u8, bool)> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).and_then(|digit| u8::try_from(digit).ok());
    if let [b'%', high, low, after @ ..] = *rest
        && let (Some(high), Some(low)) = (digit(high), digit(low))
    {
        *rest = after;
        return Some((high << 4 | low, true));
    }
    rest.split_off_first().map(|byte| (*byte, false))
}
