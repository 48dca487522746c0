//! A company's proxy, through which connections leave this machine.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use stockade_policy::{Caller, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::body::{self, Body};
use crate::secrets;

/// The head of the proxy's answer to `CONNECT`.
const MAX_HEAD_BYTES: usize = 16 * 1024;
const HTTP_PORT: u16 = 80;

/// The proxies of a run. One that cannot be used is an error only for a connection that needs it.
pub struct Company {
    tunnels: Option<Result<Arc<Proxy>, String>>,
    plain: Option<Result<Arc<Proxy>, String>>,
    /// The entries of `NO_PROXY`.
    direct: Vec<String>,
}

pub(crate) struct Proxy {
    pub(crate) host: Host,
    pub(crate) port: u16,
    /// The setting that named it. Messages give this, since the URL may hold a password.
    pub(crate) setting: &'static str,
    /// The user's name and password, in base64.
    credentials: Option<String>,
    password: String,
    /// `USER:PASSWORD@`, as the URL spells it; empty without a password.
    login: String,
}

/// How to speak plain HTTP to one host over a connection to the proxy.
#[derive(Clone)]
pub(crate) struct Via {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) authority: String,
}

impl Company {
    /// `manifest` is `[network] proxy`, which wins over the caller's variables. Only it can be an error.
    pub fn new(manifest: Option<&str>, caller: &Caller) -> Result<Option<Company>, String> {
        let first = |names: &[&'static str]| {
            names.iter().find_map(|name| Some((*name, caller.var(name)?.to_string_lossy())))
        };
        let proxy = |names| first(names).map(|(name, url)| Proxy::parse(name, &url));
        let (tunnels, plain) = match manifest {
            Some("") => (None, None),
            Some(url) => (Some(Ok(Proxy::parse("[network] proxy", url)?)), None),
            None => (proxy(&["https_proxy", "HTTPS_PROXY"]), proxy(&["http_proxy", "HTTP_PROXY"])),
        };
        let plain = plain.or_else(|| tunnels.clone());
        let direct =
            first(&["no_proxy", "NO_PROXY"]).map(|(_, list)| list.to_lowercase()).unwrap_or_default();
        let direct = direct.split([',', ' ']).filter(|entry| !entry.is_empty()).map(str::to_owned).collect();
        Ok(plain.is_some().then_some(Company { tunnels, plain, direct }))
    }

    /// What the box must not learn.
    pub fn passwords(&self) -> impl Iterator<Item = &str> {
        self.tunnels
            .iter()
            .chain(&self.plain)
            .flatten()
            .flat_map(|proxy| [proxy.password.as_str(), &proxy.login])
    }

    /// The proxy for a connection, if it takes one. `plain` is for one that carries plain HTTP.
    pub(crate) fn proxy_for(
        &self,
        host: &Host,
        port: u16,
        plain: bool,
    ) -> Result<Option<Arc<Proxy>>, String> {
        let is_local = match host {
            Host::Address(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
            Host::Address(IpAddr::V6(address)) => address.is_loopback() || address.is_unicast_link_local(),
            Host::Name(name) => host.is_localhost() || name.as_str().ends_with(".localhost"),
        };
        if is_local || self.direct.iter().any(|entry| covers(entry, host, port)) {
            return Ok(None);
        }
        if plain || port == HTTP_PORT { &self.plain } else { &self.tunnels }.clone().transpose()
    }
}

/// Whether an entry of `NO_PROXY` takes in this host and port.
fn covers(entry: &str, host: &Host, port: u16) -> bool {
    if let (Some((network, bits)), Host::Address(address)) = (entry.split_once('/'), host) {
        let shared_bits = match (network.parse(), address) {
            (Ok(IpAddr::V4(network)), IpAddr::V4(own)) => (network.to_bits() ^ own.to_bits()).leading_zeros(),
            (Ok(IpAddr::V6(network)), IpAddr::V6(own)) => (network.to_bits() ^ own.to_bits()).leading_zeros(),
            _ => return false,
        };
        return bits.parse().is_ok_and(|bits: u32| shared_bits >= bits);
    }
    let Ok((listed, listed_port)) = Host::with_port(entry.trim_start_matches(['*', '.'])) else {
        return entry == "*";
    };
    let is_below = matches!(host, Host::Name(name) if name.as_str().ends_with(&format!(".{listed}")));
    (listed == *host || is_below) && listed_port.is_none_or(|listed| listed == port)
}

impl Proxy {
    fn parse(setting: &'static str, url: &str) -> Result<Arc<Proxy>, String> {
        let unusable = || format!("{setting} is not of the form http://[USER:PASSWORD@]HOST[:PORT]");
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (user, place) = rest.rsplit_once('@').map_or((None, rest), |(user, place)| (Some(user), place));
        let (host, port) = Host::with_port(place.trim_end_matches('/')).map_err(|_| unusable())?;
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(unusable());
        }
        let (name, password) = user.and_then(|user| user.split_once(':')).unwrap_or((user.unwrap_or(""), ""));
        let pair = user.map(|_| percent_decode_str(&format!("{name}:{password}")).collect::<Vec<_>>());
        Ok(Arc::new(Proxy {
            host,
            port: port.unwrap_or(HTTP_PORT),
            setting,
            credentials: pair.map(|pair| STANDARD.encode(pair)),
            password: percent_decode_str(password).decode_utf8_lossy().into_owned(),
            login: if password.is_empty() { String::new() } else { format!("{name}:{password}@") },
        }))
    }

    /// Has the proxy turn `stream` into a tunnel. Of a refusal only the status is kept: its text may quote us.
    pub(crate) async fn connect(&self, stream: &mut TcpStream, host: &Host, port: u16) -> Result<(), String> {
        let target = host.authority(Some(port));
        let login = self.credentials.as_ref().map(|pair| format!("Proxy-Authorization: Basic {pair}\r\n"));
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default());
        let status = async {
            stream.write_all(request.as_bytes()).await?;
            read_status(stream).await
        };
        match status.await {
            Ok(200..=299) => Ok(()),
            Ok(407) => Err(self.wants_login()),
            Ok(status) => Err(format!(
                "the proxy in {} answered {status}; if {host} is reached without it, add it to NO_PROXY",
                self.setting
            )),
            Err(error) => Err(format!("the proxy in {} gave no answer in HTTP: {error}", self.setting)),
        }
    }

    fn wants_login(&self) -> String {
        format!(
            "the proxy answered 407: put a user and password that it takes as Basic into {}",
            self.setting
        )
    }
}

/// Reads a response's head and no further: a server that speaks first may be right behind it.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() >= MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head);
    let status = head.strip_prefix("HTTP/1.").and_then(|rest| rest.split_ascii_whitespace().nth(1));
    status.and_then(|status| status.parse().ok()).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

impl Via {
    /// Addresses a request in origin form to the proxy.
    pub(crate) fn request<B>(&self, request: &mut Request<B>) {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        if let Ok(uri) = Uri::try_from(format!("http://{}{path}", self.authority)) {
            *request.uri_mut() = uri;
        }
        // With it, the proxy itself would answer TRACE, and quote our credentials.
        request.headers_mut().remove(header::MAX_FORWARDS);
        let login =
            self.proxy.credentials.as_ref().map(|pair| HeaderValue::try_from(format!("Basic {pair}")));
        if let Some(Ok(login)) = login {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
        }
    }

    /// A proxy's error pages may quote the request.
    pub(crate) fn response(&self, response: Response<Body>) -> Response<Body> {
        match (response.status(), &self.proxy.credentials) {
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) => {
                body::text(StatusCode::BAD_GATEWAY, &self.proxy.wants_login())
            }
            (status, Some(pair)) if status.as_u16() >= 400 => {
                secrets::scrub_key(&self.proxy.password, secrets::scrub_key(pair, response))
            }
            _ => response,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_names_ports_and_networks() {
        for (entry, target, expected) in [
            ("*", "a.test:1", true),
            ("a.test", "a.test:1", true),
            ("a.test", "b.a.test:1", true),
            (".a.test", "a.test:1", true),
            ("*.a.test", "b.a.test:1", true),
            ("a.test", "ba.test:1", false),
            ("a.test:1", "a.test:1", true),
            ("a.test:2", "a.test:1", false),
            ("10.0.0.0/8", "10.9.9.9:1", true),
            ("10.0.0.0/8", "11.0.0.0:1", false),
            ("10.0.0.0/8", "a.test:1", false),
            ("fd00::/8", "[fd12::1]:1", true),
            ("fd12::1", "[fd12::1]:1", true),
            (".", "a.test:1", false),
        ] {
            let (host, port) = Host::with_port(target).unwrap();
            assert_eq!(covers(entry, &host, port.unwrap()), expected, "{entry} {target}");
        }
    }
}
