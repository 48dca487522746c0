//! Rules that look inside a connection: by method and path, by GraphQL field, and by git ref.
//!
//! A service asks [`Rules::needs`] what to read of a request, and hands that to [`Rules::request`].

mod git;
mod graphql;
mod patterns;
mod readings;
#[cfg(test)]
mod tests;
mod url;
mod within;

pub(crate) use git::ref_pattern;
pub use git::{GitRule, RefUpdate, Repo};
pub use graphql::{Argument, GraphqlRule, Operation, RootField};
pub(crate) use graphql::{graphql_name, graphql_path};
pub(crate) use patterns::{HttpPattern, subject};
pub use patterns::{RequestPattern, method as http_method};
pub use url::{Site, Url};
pub(crate) use within::escapes;

use self::readings::Readings;
use serde::{Deserialize, Serialize};

use crate::{Decision, Grant, Host, HostRule, Origin, Rules, Subject, Verdict, printable, toml_string};

/// How many names a reason or a fix lists.
const MAX_LISTED: usize = 20;

/// One `[[http]]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HttpRule {
    pub host: HostRule,
    pub allow: Vec<Grant<RequestPattern>>,
    pub deny: Vec<Grant<RequestPattern>>,
    pub graphql: Option<GraphqlRule>,
    pub origin: Origin,
}

/// What the rules must see of a request, beside its method and its URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Fields,
    Refs,
}

/// What was read of a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// Where the rules need more, their answer is whether any content could pass.
    Unread,
    Fields(Vec<RootField>),
    Refs(Vec<RefUpdate>),
}

/// The tables that name one host and port.
struct Tables<'a> {
    http: Vec<&'a HttpRule>,
    git: Vec<&'a GitRule>,
}

/// A request to a host that has tables.
struct Asked<'a> {
    tables: Tables<'a>,
    method: &'a str,
    url: &'a Url,
    path: Readings,
    folded: Readings,
}

impl Rules {
    /// Whether a host has `[[http]]` or `[[git]]` tables, so that only they pass.
    pub fn has_request_rules(&self, host: &Host, port: u16) -> bool {
        !self.tables(host, port).is_empty()
    }

    /// `method` is in upper case, here and below.
    pub fn needs(&self, method: &str, url: &Url) -> Needs {
        match Asked::new(self.tables(&url.site.host, url.site.port), method, url) {
            Ok(asked) if asked.denials().next().is_none() => asked.needs(),
            _ => Needs::Nothing,
        }
    }

    /// Decides a request by all that was read of it.
    pub fn request(&self, method: &str, url: &Url, content: &Content) -> Decision {
        let decision = self.judge(method, url, content);
        let is_expected = || self.expects(&Subject::Http { method: method.to_owned(), url: url.clone() });
        Decision { quiet: decision.verdict == Verdict::Deny && (decision.quiet || is_expected()), ..decision }
    }

    /// Decides a request by its method and URL alone.
    pub fn http(&self, method: &str, url: &Url) -> Decision {
        self.judge(method, url, &Content::Unread)
    }

    fn judge(&self, method: &str, url: &Url, content: &Content) -> Decision {
        let Site { host, port, .. } = &url.site;
        let reach = self.reach(host, Some(*port));
        let tables = self.tables(host, *port);
        if reach.verdict != Verdict::Allow || tables.is_empty() {
            return reach;
        }
        Asked::new(tables, method, url).map_or_else(Decision::deny, |asked| asked.decide(content))
    }

    fn tables(&self, host: &Host, port: u16) -> Tables<'_> {
        Tables {
            http: self.policy.http.iter().filter(|rule| rule.host.covers(host, port)).collect(),
            git: self.policy.git.iter().filter(|rule| rule.repo.host_rule().covers(host, port)).collect(),
        }
    }
}

impl<'a> Tables<'a> {
    fn is_empty(&self) -> bool {
        self.http.is_empty() && self.git.is_empty()
    }

    fn allow(&self) -> impl Iterator<Item = &'a Grant<RequestPattern>> {
        self.http.iter().flat_map(|rule| &rule.allow)
    }

    fn deny(&self) -> impl Iterator<Item = &'a Grant<RequestPattern>> {
        self.http.iter().flat_map(|rule| &rule.deny)
    }

    fn graphql(&self) -> impl Iterator<Item = (&'a GraphqlRule, &'a Origin)> {
        self.http.iter().filter_map(|rule| Some((rule.graphql.as_ref()?, &rule.origin)))
    }
}

impl<'a> Asked<'a> {
    fn new(tables: Tables<'a>, method: &'a str, url: &'a Url) -> Result<Asked<'a>, &'static str> {
        let path = Readings::of_path(&url.path)?;
        Ok(Asked { tables, method, url, folded: path.folded(), path })
    }

    fn needs(&self) -> Needs {
        match self.git_service() {
            Some(_) if self.is_push() => Needs::Refs,
            None if matches!(self.method, "GET" | "POST") && self.endpoints().next().is_some() => {
                Needs::Fields
            }
            _ => Needs::Nothing,
        }
    }

    /// `deny` comes first. Then git's and GraphQL's paths answer to their own rules, whatever `allow` says.
    fn decide(&self, content: &Content) -> Decision {
        let granted = match self.git_service() {
            Some(service) => self.git(service, content),
            None if self.endpoints().next().is_some() => self.graphql(content),
            None => self.by_allow(),
        };
        let Some(first) = self.denials().next() else { return granted };
        let denied = Decision::deny(format!("deny has {}", toml_string(&first.value.to_string())));
        if granted.verdict != Verdict::Allow && granted.fix.is_none() {
            return denied.by(&first.origin);
        }
        let remove = |Grant { value, origin }: &Grant<RequestPattern>| {
            format!(
                "remove {} from deny ({})",
                toml_string(&value.to_string()),
                printable(&origin.to_string())
            )
        };
        denied.by(&first.origin).fix(steps(self.denials().map(remove).chain(granted.fix)))
    }

    fn denials(&self) -> impl Iterator<Item = &'a Grant<RequestPattern>> {
        self.tables.deny().filter(|deny| deny.value.ever_matches(self.method, &self.path, &self.folded))
    }

    fn by_allow(&self) -> Decision {
        if let Some(allow) =
            self.tables.allow().find(|allow| allow.value.always_matches(self.method, &self.path))
        {
            return Decision::allow(format!("allow has {}", toml_string(&allow.value.to_string())))
                .by(&allow.origin);
        }
        let entry = toml_string(&RequestPattern::entry(self.method, &self.url.path));
        let host = self.url.site.entry();
        let has_table = self.tables.http.iter().any(|rule| rule.host.to_string() == host);
        Decision::deny(format!("no rule for {host} allows this request")).fix(if has_table {
            format!("add {entry} to allow, in the [[http]] table for {host}")
        } else {
            format!("add a table: [[http]] with host = {} and allow = [{entry}]", toml_string(&host))
        })
    }
}

/// Joins the steps of a fix, all of which are needed.
fn steps(steps: impl Iterator<Item = String>) -> String {
    distinct(steps).join("; then ")
}

fn listed(names: impl Iterator<Item = String>) -> String {
    distinct(names).join(", ")
}

fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    for text in texts {
        if kept.len() == MAX_LISTED {
            kept.push("more of the same kind".to_owned());
            break;
        } else if !kept.contains(&text) {
            kept.push(text);
        }
    }
    kept
}
