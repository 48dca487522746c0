//! Subjects with globs in them, as `quiet` lists them.

use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use crate::glob::{name_matches, path_matches};
use crate::host::{authority_of, parse_port};
use crate::manifest::expand_path;
use crate::requests::HttpPattern;
use crate::subject::split_kind;
use crate::{Caller, Error, Host, Subject, resolve};

/// With the bound on a path, this bounds the time of one match.
const MAX_PATTERN: usize = 512;
const GLOB: [char; 2] = ['*', '?'];

/// A set of subjects of one kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    kind: &'static str,
    target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Target {
    /// `base` is taken letter by letter, whatever a folder's name or a variable put into it.
    Path {
        base: PathBuf,
        glob: String,
    },
    Host {
        glob: String,
        port: Option<u16>,
    },
    Name(String),
    Http(HttpPattern),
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
            ("http", text) => Target::Http(HttpPattern::parse(text)?),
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
            // A denied name fails at its lookup, before any port is known, so a lookup matches any port.
            (Target::Host { glob, port: wanted }, Subject::Host { host, port }) => {
                (wanted.is_none() || port.is_none() || wanted == port)
                    && (name_matches(glob, &host.to_string()) || glob == "localhost" && host.is_loopback())
            }
            (Target::Path { base, glob }, _) => subject
                .path()
                .and_then(|path| path.strip_prefix(base).ok())
                .is_some_and(|below| glob.is_empty() || path_matches(glob, &below.to_string_lossy())),
            (Target::Name(glob), _) => name_matches(glob, &subject.target()),
            (Target::Http(pattern), Subject::Http { method, url }) => pattern.matches(method, url),
            (Target::Host { .. } | Target::Http(_), _) => false,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.kind)?;
        match &self.target {
            Target::Path { base, glob } if glob.is_empty() => base.display().fmt(f),
            Target::Path { base, glob } => base.join(glob).display().fmt(f),
            Target::Host { glob, port: Some(port) } if glob.contains(':') => write!(f, "[{glob}]:{port}"),
            Target::Host { glob, port: Some(port) } => write!(f, "{glob}:{port}"),
            Target::Host { glob, port: None } | Target::Name(glob) => f.write_str(glob),
            Target::Http(pattern) => pattern.fmt(f),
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
