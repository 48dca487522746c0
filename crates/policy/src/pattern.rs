//! Subjects with globs in them, as `quiet`, `ask` and `[flow]` list them.

mod compare;

use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::glob::{name_matches, path_matches};
use crate::host::{authority_of, parse_port};
use crate::manifest::expand_path;
use crate::requests::HttpPattern;
use crate::subject::split_kind;
use crate::{Caller, Error, Host, Subject, resolve};

/// With the bound on a path, this bounds the time of one match.
const MAX_PATTERN: usize = 512;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const GLOB: [char; 2] = ['*', '?'];

/// A set of subjects of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    #[serde(with = "crate::wire")]
    kind: crate::wire::Word,
    target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Target {
    /// `base` is taken letter by letter, whatever a folder's name or a variable put into it.
    Path {
        #[serde(with = "crate::wire")]
        base: PathBuf,
        glob: String,
    },
    Host {
        glob: String,
        port: Option<u16>,
    },
    Name(String),
    /// A `Host` target, and which requests to it.
    Http(Box<Target>, HttpPattern),
}

impl Pattern {
    /// Reads a pattern of the manifest in `folder`.
    pub fn parse(text: &str, folder: &Path, caller: &Caller) -> Result<Pattern, Error> {
        if text.len() > MAX_PATTERN {
            return Err(Error::new(format!("a pattern is at most {MAX_PATTERN} bytes long")));
        }
        let (kind, target) = split_kind(text.trim())?;
        let target = match (kind, target.trim()) {
            ("host", text) => host(text)?,
            ("http", text) => {
                let (requests, authority) = HttpPattern::parse(text)?;
                Target::Http(Box::new(host(authority)?), requests)
            }
            ("exec", name) if !name.contains(['/', '$']) => {
                Target::Path { base: "/".into(), glob: format!("**/{name}") }
            }
            ("read" | "write" | "exec" | "socket", text) => path(text, folder, caller)?,
            ("publish", port) if !port.contains(GLOB) => Target::Name(parse_port(port)?.to_string()),
            (_, name) => Target::Name(name.trim_start_matches("/dev/").to_owned()),
        };
        Ok(Pattern { kind, target })
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        if self.kind != subject.kind() {
            return false;
        }
        match (&self.target, subject) {
            (Target::Host { .. }, Subject::Host { host, port }) => self.target.has_host(host, *port),
            (Target::Path { base, glob }, _) => subject
                .path()
                .and_then(|path| path.strip_prefix(base).ok())
                .is_some_and(|below| glob.is_empty() || path_matches(glob, &below.to_string_lossy())),
            // Some proxies take `a,b` for two models.
            (Target::Name(glob), Subject::Model(names)) => {
                names.split(',').any(|name| name_matches(glob, name.trim()))
            }
            (Target::Name(glob), _) => name_matches(glob, &subject.target()),
            (Target::Http(_, requests), Subject::Http { method, url }) => {
                self.names_requests_to(&url.site.host, url.site.port)
                    && requests.has_scheme_of(url)
                    && requests.ever_matches(method, &url.path) == Some(true)
            }
            (Target::Host { .. } | Target::Http(..), _) => false,
        }
    }
}

impl Pattern {
    /// The word before the colon.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// For a list that holds things back. The program picks the scheme, so either counts, and so does a path that
    /// cannot be read.
    pub(crate) fn may_match(&self, subject: &Subject) -> bool {
        match (&self.target, subject) {
            (Target::Http(_, requests), Subject::Http { method, url }) => {
                self.names_requests_to(&url.site.host, url.site.port)
                    && requests.ever_matches(method, &url.path) != Some(false)
            }
            _ => self.matches(subject),
        }
    }

    /// For a list that lets things through: a request counts only if every reading of its path is named.
    pub(crate) fn surely_matches(&self, subject: &Subject) -> bool {
        self.matches(subject)
            && match (&self.target, subject) {
                (Target::Http(_, requests), Subject::Http { method, url }) => {
                    requests.always_matches(method, &url.path)
                }
                (Target::Name(glob), Subject::Model(names)) => {
                    names.split(',').all(|name| name_matches(glob, name))
                }
                _ => true,
            }
    }

    pub(crate) fn names_host(&self, host: &Host, port: u16) -> bool {
        self.target.has_host(host, Some(port))
    }

    pub(crate) fn names_requests_to(&self, host: &Host, port: u16) -> bool {
        matches!(&self.target, Target::Http(site, _) if site.has_host(host, Some(port)))
    }

    /// Of an `exec:` pattern without globs: the program's bare name, or its path.
    pub(crate) fn program(&self) -> Option<&Path> {
        match &self.target {
            Target::Path { base, glob } if self.kind == "exec" && glob.is_empty() => Some(base),
            Target::Path { base, glob } if self.kind == "exec" && base == Path::new("/") => {
                glob.strip_prefix("**/").filter(|name| !name.contains(['*', '?', '/'])).map(Path::new)
            }
            _ => None,
        }
    }

    /// Of an `exec:` pattern that does not look everywhere: what holds all that it names.
    pub(crate) fn program_folder(&self) -> Option<&Path> {
        match &self.target {
            Target::Path { base, .. } if self.kind == "exec" && base.parent().is_some() => Some(base),
            _ => None,
        }
    }

    pub(crate) fn of_program(path: PathBuf) -> Pattern {
        Pattern { kind: "exec", target: Target::Path { base: path, glob: String::new() } }
    }

    /// Of a `read:` or `write:` pattern: what holds all that it names, and whether it names all of that.
    pub(crate) fn files(&self) -> Option<(&Path, bool)> {
        match &self.target {
            Target::Path { base, glob } if matches!(self.kind, "read" | "write") => {
                Some((base, matches!(glob.as_str(), "" | "**")))
            }
            _ => None,
        }
    }

    /// Of a `read:` pattern: the file or folder that holds all that it names.
    pub(crate) fn folder(&self) -> Option<&Path> {
        match &self.target {
            Target::Path { base, .. } if self.kind == "read" => Some(base),
            _ => None,
        }
    }
}

impl Target {
    /// A denied name fails at its lookup, before any port is known, so a lookup matches any port.
    fn has_host(&self, host: &Host, port: Option<u16>) -> bool {
        let Target::Host { glob, port: wanted } = self else { return false };
        (wanted.is_none() || port.is_none() || *wanted == port)
            && match host.is_loopback() {
                true => LOOPBACK.iter().any(|name| name_matches(glob, name)),
                false => name_matches(glob, &host.to_string()),
            }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.target)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Path { base, glob } if glob.is_empty() => base.display().fmt(f),
            Target::Path { base, glob } => base.join(glob).display().fmt(f),
            Target::Host { glob, port: Some(port) } if glob.contains(':') => write!(f, "[{glob}]:{port}"),
            Target::Host { glob, port: Some(port) } => write!(f, "{glob}:{port}"),
            Target::Host { glob, port: None } | Target::Name(glob) => f.write_str(glob),
            Target::Http(site, requests) => f.write_str(&requests.written(&match &**site {
                Target::Host { glob, port: None } if glob.contains(':') => format!("[{glob}]"),
                site => site.to_string(),
            })),
        }
    }
}

fn host(text: &str) -> Result<Target, Error> {
    let (host, port) = authority_of(text.strip_suffix(":*").unwrap_or(text))?;
    let label = |label: &str| match label.contains('*') || label.is_ascii() {
        true => Ok(label.to_ascii_lowercase()),
        false => label.parse::<Host>().map(|host| host.to_string()),
    };
    let glob = match host.contains('*') {
        true => host.trim_end_matches('.').split('.').map(label).collect::<Result<Vec<_>, _>>()?.join("."),
        false => host.parse::<Host>()?.to_string(),
    };
    Ok(Target::Host { glob, port })
}

fn path(text: &str, folder: &Path, caller: &Caller) -> Result<Target, Error> {
    if text.contains('\\') {
        return Err(Error::new(format!("`{text}` has a backslash")).hint("separate folders with /"));
    }
    let (base, glob) = match text.find(GLOB) {
        Some(first) => text.split_at(text.split_at(first).0.rfind('/').map_or(0, |slash| slash + 1)),
        None => (text, ""),
    };
    if glob.contains("${") || Path::new(glob).components().any(|part| part == Component::ParentDir) {
        return Err(Error::new(format!("`{text}` has a variable or `..` after a glob")));
    }
    if base.is_empty() && (glob == "*" || glob.starts_with("**")) {
        return Ok(Target::Path { base: "/".into(), glob: if glob == "*" { "**" } else { glob }.to_owned() });
    }
    // Subjects are canonical, so the base must be too. Links in the project are the program's to make: not those.
    let project = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
    let read_link =
        |path: &Path| Ok(if path.starts_with(&project) { None } else { fs::read_link(path).ok() });
    let base = resolve(&project.join(expand_path(base, caller)?), true, read_link)
        .map_err(|cause| Error::new(format!("cannot resolve `{base}`: {cause}")))?;
    Ok(Target::Path { base, glob: glob.to_owned() })
}
