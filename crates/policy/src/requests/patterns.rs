//! Sets of requests, as `allow`, `deny` and `quiet` write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::readings::Readings;
use super::url::{Url, canonical, split_scheme};
use crate::{Error, Subject};

/// Leaves room for any path that a fix names.
const MAX_GLOB: usize = 32 * 1024;
const MAX_METHOD: usize = 32;

/// A glob on paths: `*` stays within a name, and `**` is any number of names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PathGlob {
    pub(super) text: String,
    pub(super) exact: Readings,
    pub(super) folded: Readings,
}

impl FromStr for PathGlob {
    type Err = Error;

    fn from_str(text: &str) -> Result<PathGlob, Error> {
        let bad = |why: &str| Error::new(format!("`{text}` {why}"));
        if text.len() > MAX_GLOB {
            return Err(Error::new(format!("a path is at most {MAX_GLOB} bytes long")));
        }
        if !text.starts_with('/') {
            return Err(bad("is not a path").hint("start it with /, and leave out the host"));
        }
        if text.contains(['?', '#']) {
            return Err(bad("has a query or a fragment").hint("rules match the path alone: leave it out"));
        }
        if text.contains(['{', '}']) {
            return Err(bad("has braces").hint("write * for any one name, and give each choice an entry"));
        }
        if text.split('/').any(|name| name.contains("**") && name != "**") {
            return Err(bad("has a `**` that is not a whole name").hint("write \"/a/**\" or \"/**/*.json\""));
        }
        if text.split('/').any(|name| name == "." || name == "..") {
            return Err(bad("has a `.` or `..`").hint("write the path that it leads to"));
        }
        let text = canonical(text);
        let exact = Readings::of_glob(&text).map_err(Error::new)?;
        Ok(PathGlob { text, folded: exact.folded(), exact })
    }
}

/// Reads the name of a method, in upper case.
pub fn method(text: &str) -> Result<String, Error> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    if text.is_empty() || text.len() > MAX_METHOD || !is_plain {
        return Err(Error::new("the method is not a name such as GET or POST"));
    }
    Ok(text.to_ascii_uppercase())
}

fn method_glob(text: &str) -> Result<String, Error> {
    match text {
        "*" => Ok(text.to_owned()),
        _ => method(text).map_err(|error| error.hint("give each method an entry, or write * for any")),
    }
}

/// `HEAD` is a `GET` without the reply's body.
pub(super) fn method_covers(glob: &str, method: &str) -> bool {
    glob == "*" || glob == method || glob == "GET" && method == "HEAD"
}

/// One entry of `allow` or `deny`: `METHOD /PATH`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestPattern {
    pub(super) method: String,
    pub(super) path: PathGlob,
}

impl RequestPattern {
    /// The entry for one request and no other.
    pub fn entry(method: &str, path: &str) -> String {
        format!("{method} {}", path.replace('*', "%2A"))
    }

    /// Whether, in `allow`, it lets this request through.
    pub fn allows(&self, method: &str, path: &str) -> bool {
        Readings::of_path(path).is_ok_and(|path| self.always_matches(method, &path))
    }

    pub(super) fn always_matches(&self, method: &str, path: &Readings) -> bool {
        method_covers(&self.method, method) && self.path.exact.always_matches(path)
    }

    pub(super) fn ever_matches(&self, method: &str, path: &Readings, folded: &Readings) -> bool {
        method_covers(&self.method, method)
            && (self.path.exact.ever_matches(path) || self.path.folded.ever_matches(folded))
    }
}

impl FromStr for RequestPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<RequestPattern, Error> {
        match text.split_whitespace().collect::<Vec<_>>().as_slice() {
            [method, path] => {
                let path = if *path == "**" { "/**" } else { path };
                Ok(RequestPattern { method: method_glob(method)?, path: path.parse()? })
            }
            _ => Err(Error::new(format!("`{text}` is not a method and a path"))
                .hint("write \"GET /repos/**\", or \"* /repos/**\" for any method")),
        }
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path.text)
    }
}

/// What follows `http:` in a pattern, less its host: `[METHOD] [SCHEME://]HOST[:PORT][/PATH]`. What is left out is any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HttpPattern {
    tls: Option<bool>,
    request: RequestPattern,
}

impl HttpPattern {
    /// Also gives the host and port, as they are written.
    pub(crate) fn parse(text: &str) -> Result<(HttpPattern, &str), Error> {
        let (method, url) = text.trim().split_once(char::is_whitespace).unwrap_or(("*", text));
        let (tls, rest) = split_scheme(url.trim())?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.is_empty() {
            return Err(Error::new("`http:` needs a whole URL").hint("write \"http:GET https://HOST/PATH\""));
        }
        let path = if path.is_empty() { "/**" } else { path }.parse()?;
        Ok((HttpPattern { tls, request: RequestPattern { method: method_glob(method)?, path } }, authority))
    }

    pub(crate) fn has_scheme_of(&self, url: &Url) -> bool {
        self.tls.is_none_or(|tls| tls == url.site.tls)
    }

    /// Matches as `deny` does, so that no other spelling of a path slips past. `None`: the path cannot be read.
    pub(crate) fn ever_matches(&self, method: &str, path: &str) -> Option<bool> {
        Readings::of_path(path).ok().map(|path| self.request.ever_matches(method, &path, &path.folded()))
    }

    /// Matches as `allow` does.
    pub(crate) fn always_matches(&self, method: &str, path: &str) -> bool {
        self.request.allows(method, path)
    }

    pub(crate) fn written(&self, authority: &str) -> String {
        let scheme = self.tls.map_or("", |tls| if tls { "https://" } else { "http://" });
        format!("{} {scheme}{authority}{}", self.request.method, self.request.path.text)
    }
}

/// Reads what follows `http:` in a subject.
pub(crate) fn subject(text: &str) -> Result<Subject, Error> {
    let (name, url) = text.trim().split_once(char::is_whitespace).ok_or_else(|| {
        Error::new("`http:` needs a method and a URL").hint("write 'http:GET https://example.com/path'")
    })?;
    Ok(Subject::Http { method: method(name)?, url: url.trim().parse()? })
}
