//! Rules that look inside a connection: by method and path, by GraphQL field, and by git ref.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::glob::{name_matches, path_matches};
use crate::host::authority_of;
use crate::{
    Concern, Decision, Error, Escape, Found, Grant, Host, HostRule, Hosts, Origin, Rules, Subject, Verdict,
};

/// A server: a URL's scheme, host and port.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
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
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

/// A URL without its query.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Url {
    pub site: Site,
    pub path: String,
}

impl Url {
    pub fn new(site: Site, raw_path: &str) -> Result<Url, Error> {
        let path = raw_path.split(['?', '#']).next().filter(|path| !path.is_empty()).unwrap_or("/");
        let is_plain = |c: char| c.is_ascii_graphic() && !"%\\".contains(c);
        if !path.starts_with('/') || !path.chars().all(is_plain) || path.split('/').any(|name| name == "..") {
            return Err(Error::new("the path is not a plain one"));
        }
        Ok(Url { site, path: path.to_owned() })
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Url, Error> {
        let (tls, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err(Error::new("a URL starts with https:// or http://")),
        };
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

/// One entry of `allow` or `deny`: `METHOD /PATH`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestPattern {
    method: String,
    path: String,
}

impl FromStr for RequestPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<RequestPattern, Error> {
        match text.split_whitespace().collect::<Vec<_>>().as_slice() {
            [method, path] if path.starts_with('/') => {
                Ok(RequestPattern { method: method.to_ascii_uppercase(), path: (*path).to_owned() })
            }
            _ => {
                Err(Error::new(format!("`{text}` is not a method and a path"))
                    .hint("write \"GET /repos/**\""))
            }
        }
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

/// What follows `http:` in a pattern.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HttpPattern(String);

impl HttpPattern {
    pub(crate) fn parse(text: &str) -> Result<HttpPattern, Error> {
        Ok(HttpPattern(text.to_owned()))
    }

    pub(crate) fn matches(&self, method: &str, url: &Url) -> bool {
        name_matches(&self.0, &format!("{method} {url}"))
    }
}

impl fmt::Display for HttpPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Reads what follows `http:` in a subject.
pub(crate) fn subject(text: &str) -> Result<Subject, Error> {
    let (method, url) = text.trim().split_once(' ').ok_or_else(|| {
        Error::new("`http:` needs a method and a URL").hint("write 'http:GET https://example.com/path'")
    })?;
    Ok(Subject::Http { method: method.to_ascii_uppercase(), url: url.trim().parse()? })
}

/// One `[[http]]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct HttpRule {
    pub host: HostRule,
    pub allow: Vec<Grant<RequestPattern>>,
    pub deny: Vec<Grant<RequestPattern>>,
    pub graphql: Option<GraphqlRule>,
    pub origin: Origin,
}

/// An `[http.graphql]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct GraphqlRule {
    pub path: String,
    pub queries: Vec<String>,
    pub mutations: Vec<String>,
    pub arguments: BTreeMap<String, String>,
}

/// Reads `path` of `[http.graphql]`.
pub(crate) fn graphql_path(text: &str) -> Result<String, Error> {
    match text.trim() {
        path if path.starts_with('/') => Ok(path.to_owned()),
        _ => Err(Error::new(format!("`{text}` is not a path")).hint("write \"/graphql\"")),
    }
}

/// Reads an entry of `queries` or `mutations`, or a key of `arguments`.
pub(crate) fn graphql_name(text: &str) -> Result<String, Error> {
    Ok(text.trim().to_owned())
}

/// A git repository that is served over HTTP.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repo {
    pub host: Host,
    /// `None` means 443 and 80.
    pub port: Option<u16>,
    pub path: String,
}

impl Repo {
    /// The entry of `network` that a rule for it stands for.
    pub fn host_rule(&self) -> HostRule {
        HostRule { hosts: Hosts::Exact(self.host.clone()), port: self.port }
    }
}

impl FromStr for Repo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Repo, Error> {
        let text = text.trim().trim_start_matches("https://");
        let (authority, path) = text.split_once('/').ok_or_else(|| {
            Error::new("a repository needs a host and a path").hint("write \"github.com/acme/app\"")
        })?;
        let (host, port) = authority_of(authority)?;
        Ok(Repo { host: host.parse()?, port, path: format!("/{}", path.trim_end_matches(".git")) })
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.host.authority(self.port), self.path)
    }
}

/// One `[[git]]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct GitRule {
    pub repo: Repo,
    pub push: Vec<String>,
    /// The refs that may be deleted.
    pub delete: Vec<String>,
    pub origin: Origin,
}

/// Reads an entry of `push` or `delete`.
pub(crate) fn ref_pattern(text: &str) -> Result<String, Error> {
    Ok(text.trim().to_owned())
}

impl Rules {
    /// Decides a request by its method and URL.
    pub fn http(&self, method: &str, url: &Url) -> Decision {
        let Site { host, port, .. } = &url.site;
        let reach = self.decide(&Subject::Host { host: host.clone(), port: Some(*port) }, Found::InBox);
        let rules = || self.policy.http.iter().filter(|rule| rule.host.covers(host, *port));
        let has_git = self.policy.git.iter().any(|rule| rule.repo.host_rule().covers(host, *port));
        if reach.verdict != Verdict::Allow || rules().next().is_none() && !has_git {
            return reach;
        }
        let fits = |Grant { value, .. }: &&Grant<RequestPattern>| {
            name_matches(&value.method, method) && path_matches(&value.path, &url.path)
        };
        match (
            rules().flat_map(|rule| &rule.deny).find(fits),
            rules().flat_map(|rule| &rule.allow).find(fits),
        ) {
            (Some(deny), _) => Decision::deny("a rule denies it").by(&deny.origin),
            (None, Some(allow)) => Decision::allow("a rule allows it").by(&allow.origin),
            (None, None) => Decision::deny("no rule allows it"),
        }
    }
}

/// The requests that `rules` allow beyond `ceiling`, on the hosts that both reach.
pub(crate) fn escapes(rules: &Rules, ceiling: &Rules) -> Vec<Escape> {
    let is_bound = !ceiling.policy.http.is_empty() || !ceiling.policy.git.is_empty();
    let differs = rules.policy.http != ceiling.policy.http || rules.policy.git != ceiling.policy.git;
    let reason = "the ceiling has other rules for requests".to_owned();
    Vec::from_iter((is_bound && differs).then_some(Escape {
        what: Concern::Key("http"),
        reason,
        origin: None,
    }))
}
