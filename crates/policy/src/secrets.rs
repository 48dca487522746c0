//! Keys and tokens that stay outside the box. A policy knows where they come from, never their values.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Host, HostRule, Network, Origin, Policy, Template, Transport};

/// Where stockade reads a key.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KeySource {
    /// A variable of the caller's.
    Env(String),
    /// An absolute path.
    File(#[serde(with = "crate::wire")] PathBuf),
    /// A shell command. The scripts that it names beside the manifest have absolute paths.
    Command(String),
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            KeySource::Env(name) => write!(f, "env:{name}"),
            KeySource::File(path) => write!(f, "file:{}", path.display()),
            KeySource::Command(line) => write!(f, "command:{line}"),
        }
    }
}

/// One `[secrets.NAME]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    /// The box's variable that holds the placeholder. Empty for a parent's secret, which is only scrubbed.
    pub name: String,
    pub from: KeySource,
    /// Where the real value may go. This does not declare them.
    pub hosts: Vec<HostRule>,
    pub origin: Origin,
}

impl Secret {
    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|rule| rule.covers(host, port))
    }
}

impl Policy {
    /// Every source that a route, a secret or a tool server names, with the table that names it.
    pub fn key_sources(&self) -> impl Iterator<Item = (&KeySource, &Origin)> {
        let keys =
            self.declared_models.iter().flat_map(|route| route.key.iter().map(|key| (key, &route.origin)));
        let remote = self.tools.iter().filter_map(|server| match &server.transport {
            Transport::Remote { key, .. } => Some(key.iter().map(|key| (key, &server.origin))),
            Transport::Stdio { .. } => None,
        });
        keys.chain(self.secrets.iter().map(|secret| (&secret.from, &secret.origin))).chain(remote.flatten())
    }

    /// `[network] proxy` without its credentials, but with the variables that went into it.
    pub fn proxy_shown(&self) -> Option<String> {
        let url = &self.network.proxy.as_ref()?.value;
        let Some((host, port)) = self.network.proxy_address() else { return Some("none".to_owned()) };
        let mut shown = format!("http://{}", host.authority(port));
        if url.contains('@') {
            shown += ", with credentials";
        }
        let written = self.written("network.proxy", None);
        let written = written.as_ref().and_then(|(value, _)| value.as_str()).unwrap_or_default();
        let written = Template::parse(written).ok();
        let names: Vec<_> =
            written.iter().flat_map(Template::variables).map(|name| format!("${name}")).collect();
        Some(if names.is_empty() { shown } else { format!("{shown} (from {})", names.join(", ")) })
    }
}

impl Network {
    pub fn proxy_address(&self) -> Option<(Host, Option<u16>)> {
        proxy_address(&self.proxy.as_ref()?.value)
    }
}

/// The host and port of `[http://][USER:PASSWORD@]HOST[:PORT][/]`.
pub(crate) fn proxy_address(url: &str) -> Option<(Host, Option<u16>)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let address = Host::with_port(rest.rsplit('@').next()?.trim_end_matches('/')).ok();
    address.filter(|_| scheme.eq_ignore_ascii_case("http"))
}
