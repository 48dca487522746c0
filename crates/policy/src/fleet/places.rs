//! Where data can rest between two boxes: files, servers, devices and homes, all as paths in one order.
//!
//! What lies below a place follows it at once, so a grant covers a few runs of places however many there are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::address::{Reach, reach};
use crate::{Host, HostRule, Hosts};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Space {
    File,
    Host,
    /// What a model route sends to its provider. Another route cannot fetch it, but a grant of that host can.
    Prompt,
    /// The way back.
    Reply,
    Device,
    Home,
}

/// A place, with all below it.
#[derive(Debug, Clone)]
pub(super) struct Span {
    pub space: Space,
    pub top: PathBuf,
    /// What it is called, unless it is a file.
    pub name: String,
}

impl Span {
    pub fn file(path: &Path) -> Span {
        Span { space: Space::File, top: path.to_owned(), name: String::new() }
    }

    pub fn any_host(space: Space) -> Span {
        Span { space, top: "/".into(), name: "any host".into() }
    }

    /// A server's ports may share what they hold, so only those of the loopback are told apart.
    pub fn hosts(space: Space, rule: &HostRule) -> Vec<Span> {
        let span = |top: String, name: String| Span { space, top: top.into(), name: format!("host:{name}") };
        let below = |name: &str| name.rsplit('.').fold("/public".to_owned(), |top, it| format!("{top}/{it}"));
        let is_local = |host: &Host| match host {
            Host::Address(address) => address.is_loopback(),
            Host::Name(name) => name.as_str().rsplit('.').next() == Some("localhost"),
        };
        vec![match &rule.hosts {
            Hosts::Exact(host) if is_local(host) => {
                let local = |port| span(format!("/local/{port}"), format!("localhost:{port}"));
                return rule.ports().iter().map(local).collect();
            }
            Hosts::Exact(Host::Address(address)) => {
                let side = if reach(*address) == Reach::Public { "public" } else { "private" };
                span(format!("/{side}/={address}"), address.to_string())
            }
            // A name lies beside those below it, since a wildcard leaves it out.
            Hosts::Exact(Host::Name(name)) => span(below(name.as_str()) + "=", name.to_string()),
            Hosts::Below(top) => span(below(top.as_str()), format!("*.{top}")),
            Hosts::Any => span("/public".into(), "*".into()),
        }]
    }
}

/// Each stands for what lies below it, and below no later one.
pub(super) struct Places(pub Vec<Span>);

impl Places {
    pub fn new(spans: impl Iterator<Item = Span>) -> Places {
        let mut sorted = BTreeMap::new();
        for Span { space, top, name } in spans {
            sorted.entry((space, top)).or_insert(name);
        }
        Places(sorted.into_iter().map(|((space, top), name)| Span { space, top, name }).collect())
    }

    fn run(&self, space: Space, top: &Path) -> Range<usize> {
        let start = self.0.partition_point(|it| (it.space, it.top.as_path()) < (space, top));
        let is_below = |it: &Span| it.space == space && it.top.starts_with(top);
        match self.0.get(start + 1).is_some_and(is_below) {
            true => start..start + self.0[start..].partition_point(is_below),
            false => start..start + 1,
        }
    }

    /// The places of `span` outside the folders `holes`. All these are among the places.
    pub fn runs(&self, span: &Span, holes: &[PathBuf]) -> Vec<Range<usize>> {
        let Range { mut start, end } = self.run(span.space, &span.top);
        let holes = holes.iter().filter(|_| span.space == Space::File);
        let mut holes: Vec<_> = holes.map(|hole| self.run(Space::File, hole)).collect();
        holes.sort_by_key(|hole| hole.start);
        let mut runs = Vec::new();
        for hole in holes {
            runs.push(start..hole.start.min(end));
            start = start.max(hole.end);
        }
        runs.push(start..end);
        runs.retain(|run| !run.is_empty());
        runs
    }

    /// A file below `cwd` is named from there.
    pub fn name(&self, place: usize, cwd: &Path) -> String {
        let Span { space, top, name } = &self.0[place];
        if *space == Space::File { near(top, cwd) } else { name.clone() }
    }
}

pub(super) fn near(path: &Path, cwd: &Path) -> String {
    match path.strip_prefix(cwd) {
        Ok(below) if below.as_os_str().is_empty() => ".".into(),
        Ok(below) => format!("./{}", below.display()),
        Err(_) => path.display().to_string(),
    }
}
