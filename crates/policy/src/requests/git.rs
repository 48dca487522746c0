//! Decisions on git's smart HTTP protocol: by repository, and by the refs that a push changes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::patterns::PathGlob;
use super::readings::{Readings, names};
use super::url::split_scheme;
use super::{Asked, Content, listed, steps};
use crate::glob::name_matches;
use crate::host::authority_of;
use crate::{Decision, Error, Host, HostRule, Hosts, Origin, toml_string};

const ADVERTISE: &str = "/info/refs";
const PUSH: &str = "/git-receive-pack";
/// The last names of the protocol's paths, and the method that each takes.
const SERVICES: [(&str, &str); 4] =
    [(ADVERTISE, "GET"), ("/git-upload-pack", "POST"), ("/git-upload-archive", "POST"), (PUSH, "POST")];
const MAX_REF: usize = 1024;

/// A git repository that is served over HTTP, or a glob of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repo {
    pub host: Host,
    /// `None` means 443 and 80.
    pub port: Option<u16>,
    /// Without `.git`.
    pub path: String,
    pub(super) glob: Readings,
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
        const EXAMPLE: &str = "write its HTTPS address, such as \"github.com/acme/app\"";
        let (_, rest) = split_scheme(text.trim()).map_err(|error| error.hint(EXAMPLE))?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = authority_of(authority).map_err(|error| error.hint(EXAMPLE))?;
        if path.is_empty() || host.contains('*') {
            return Err(Error::new("a repository needs one host and a path").hint(EXAMPLE));
        }
        let host: Host = host.parse()?;
        host.authority(port).parse::<HostRule>()?;
        let glob: PathGlob = without_suffix(path).parse()?;
        Ok(Repo { host, port, path: glob.text, glob: glob.exact })
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.host.authority(self.port), self.path)
    }
}

fn without_suffix(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    let bare = path.strip_suffix(".git").filter(|bare| !bare.ends_with(['/', '.'])).unwrap_or(path);
    if bare.is_empty() { "/" } else { bare }
}

/// One `[[git]]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GitRule {
    pub repo: Repo,
    pub push: Vec<String>,
    /// The refs that may be deleted.
    pub delete: Vec<String>,
    pub origin: Origin,
}

impl GitRule {
    pub(super) fn refs(&self, deletes: bool) -> &[String] {
        if deletes { &self.delete } else { &self.push }
    }
}

/// One command of a push.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefUpdate {
    name: String,
    deletes: bool,
}

impl RefUpdate {
    /// `None` unless git itself would take the name: `refs/heads/agent/../main` is no ref of the agent's.
    pub fn new(name: &str, deletes: bool) -> Option<RefUpdate> {
        is_ref(name).then(|| RefUpdate { name: name.to_owned(), deletes })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn key(&self) -> &'static str {
        if self.deletes { "delete" } else { "push" }
    }
}

/// The rules of `git check-ref-format`.
fn is_ref(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= MAX_REF
        && name.starts_with("refs/")
        && name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
}

/// Reads an entry of `push` or `delete`. As in a refspec, `*` takes in slashes too.
pub(crate) fn ref_pattern(text: &str) -> Result<String, Error> {
    let text = text.trim();
    let example = text.replace('*', "x");
    match text {
        "*" | "**" => Ok("refs/*".to_owned()),
        _ if is_ref(&example) => Ok(text.to_owned()),
        _ if !text.starts_with("refs/") && is_ref(&format!("refs/heads/{example}")) => {
            Err(Error::new(format!("`{text}` is not a whole ref"))
                .hint(format!("write \"refs/heads/{text}\" for a branch, or \"refs/tags/{text}\" for a tag")))
        }
        _ => Err(Error::new(format!("`{text}` is not a ref")).hint("write \"refs/heads/agent/*\"")),
    }
}

impl Asked<'_> {
    /// The service that some server might take this path for, on a host that has git rules.
    pub(super) fn git_service(&self) -> Option<(&'static str, &'static str)> {
        let ends_with = |path: &str, tail: &str| {
            let mut path = names(path).rev();
            names(tail).rev().all(|name| path.next() == Some(name))
        };
        let mut services = SERVICES.into_iter().filter(|_| !self.tables.git.is_empty());
        services.find(|(tail, _)| self.folded.each().any(|path| ends_with(path, tail)))
    }

    pub(super) fn is_push(&self) -> bool {
        self.method == "POST" && self.url.path.ends_with(PUSH)
    }

    pub(super) fn git(&self, (tail, method): (&str, &str), content: &Content) -> Decision {
        let written = self.url.path.strip_suffix(tail).filter(|_| self.method == method);
        let Some((written, Ok(path))) = written.map(|path| (path, Readings::of_path(without_suffix(path))))
        else {
            return Decision::deny("the path is one of git's, and git sends no such request");
        };
        if path.each().zip(path.each().skip(1)).any(|(one, other)| one != other) {
            return Decision::deny("servers differ on which repository this path names");
        }
        let rules: Vec<_> =
            self.tables.git.iter().filter(|rule| rule.repo.glob.always_matches(&path)).collect();
        let Some(first) = rules.first() else {
            let bare = without_suffix(written);
            let path = if bare.ends_with(".git") { written } else { bare };
            let repo = format!("{}{}", self.url.site.entry(), path.replace('*', "%2A"));
            return Decision::deny(format!("no [[git]] table names {repo}"))
                .fix(format!("add a table: [[git]] with repo = {}", toml_string(&repo)));
        };
        let add = |name: &str, key| {
            format!("add {} to {key}, in the [[git]] table for {}", toml_string(name), first.repo)
        };
        let updates = match content {
            _ if tail != PUSH => {
                return Decision::allow(format!("a fetch of {}", first.repo)).by(&first.origin);
            }
            Content::Refs(updates) => updates,
            _ => {
                let Some(rule) = rules.iter().find(|rule| !(rule.push.is_empty() && rule.delete.is_empty()))
                else {
                    return Decision::deny(format!("{} may only be fetched", first.repo))
                        .by(&first.origin)
                        .fix(add("refs/heads/BRANCH", "push"));
                };
                let refs = rules.iter().flat_map(|rule| rule.push.iter().chain(&rule.delete)).cloned();
                return Decision::allow(format!("a push, only for {}", listed(refs))).by(&rule.origin);
            }
        };
        let granting = |update: &RefUpdate| {
            rules
                .iter()
                .find(|rule| rule.refs(update.deletes).iter().any(|glob| name_matches(glob, &update.name)))
        };
        let refused = || updates.iter().filter(|update| granting(update).is_none());
        if refused().next().is_some() {
            let reasons = refused().map(|update| format!("{} is not in {}", update.name, update.key()));
            return Decision::deny(listed(reasons))
                .by(&first.origin)
                .fix(steps(refused().map(|update| add(&update.name, update.key()))));
        }
        match updates.first().and_then(granting) {
            None => Decision::allow("git's probe before a push, which changes no ref").by(&first.origin),
            Some(rule) => {
                let changes = updates.iter().map(|update| format!("{} {}", update.key(), update.name));
                Decision::allow(listed(changes)).by(&rule.origin)
            }
        }
    }
}
