//! Reads the lists of subjects in `ask` and `[flow]`, and finds on disk what they name.

use std::fs;
use std::path::{Path, PathBuf};

use super::field::Field;
use crate::{Error, Grant, Labels, Marked, Pattern, Policy, ToolServer, Transport, resolve};

pub(super) const ASKED: &[&str] = &["tool", "http", "host", "exec", "model"];
pub(super) const SOURCES: &[&str] = &["read", "host", "http", "tool", "socket", "publish"];
pub(super) const SPEAKERS: &[&str] = &["host", "http", "tool", "socket", "publish"];
pub(super) const WAYS_OUT: &[&str] = &["host", "http", "tool", "socket", "publish", "model"];

/// An entry of a kind that its list cannot act on would promise what nothing keeps.
pub(super) fn add(field: &Field, list: &mut Vec<Grant<Pattern>>, kinds: &[&str]) -> Result<(), Error> {
    field.add_to(list, |text| {
        if kinds.contains(&"read") && text.starts_with(['.', '/', '~']) {
            return Err(
                Error::new(format!("`{text}` is not a subject")).hint(format!("write \"read:{text}\""))
            );
        }
        let pattern = Pattern::parse(text, field.folder(), field.caller)?;
        let advice = match (field.name, pattern.kind()) {
            (_, kind) if kinds.contains(&kind) => return Ok(pattern),
            ("trusted", "read") => "; files are trusted unless `untrusted` names them",
            ("may_receive", "read" | "write") => "; the breaker never closes a file",
            ("private" | "untrusted", "write") => "; name a path with read:, however it is granted",
            _ => "",
        };
        Err(Error::new(format!("`{}` cannot act on `{}:` subjects", field.name, pattern.kind()))
            .hint(format!("it takes {}:{advice}", kinds.join(":, "))))
    })
}

/// Follows the links in what `[flow]` names, so that decisions need not.
pub(super) fn locate(policy: &mut Policy) {
    let flow = &policy.flow;
    let mark = |entry: &Grant<Pattern>, is_private: bool| {
        let (written, cause) = (entry.value.folder()?, Some(entry.value.to_string()));
        let labels = match is_private {
            true => Labels { private: cause, untrusted: None },
            false => Labels { private: None, untrusted: cause },
        };
        let hides = |hide: &Grant<PathBuf>| written.starts_with(follow(&hide.value, false));
        let real = follow(written, true);
        let link =
            (real != written && !policy.capabilities.fs_hide.iter().any(hides)).then(|| written.into());
        Some(Marked { labels, real, link })
    };
    let private = flow.private.iter().filter_map(|entry| mark(entry, true));
    policy.flow.paths = private.chain(flow.untrusted.iter().filter_map(|entry| mark(entry, false))).collect();
    let servers = policy.tools.iter().map(|server| (server.name.clone(), reached_by(server, policy)));
    policy.flow.servers = servers.filter(|(_, labels)| *labels != Labels::default()).collect();
}

fn follow(path: &Path, last: bool) -> PathBuf {
    resolve(path, last, |path| Ok(fs::read_link(path).ok())).unwrap_or_else(|_| path.to_owned())
}

/// The labels of all that a server can read.
fn reached_by(server: &ToolServer, policy: &Policy) -> Labels {
    let flow = &policy.flow;
    let reaches = |entry: &Pattern| match &server.transport {
        Transport::Remote { url, .. } => entry.touches_host(&url.site.host, url.site.port),
        Transport::Stdio { capabilities, .. } => {
            capabilities.network.iter().any(|rule| entry.touches_rule(&rule.value))
                || capabilities.sockets.iter().any(|it| entry.names_socket(follow(&it.value, true)))
        }
    };
    let named =
        |list: &[Grant<Pattern>]| list.iter().find(|it| reaches(&it.value)).map(|it| it.value.to_string());
    let mut labels = Labels { private: named(&flow.private), untrusted: named(&flow.untrusted) };
    for (marked, granted) in flow.paths.iter().filter_map(|marked| Some((marked, server.capabilities()?))) {
        let real = |grant: &Grant<PathBuf>| follow(&grant.value, true);
        let shows = |grant: PathBuf| {
            let inner = if grant.starts_with(&marked.real) { &grant } else { &marked.real };
            inner.starts_with(&grant) && !granted.fs_hide.iter().any(|hide| inner.starts_with(real(hide)))
        };
        let holds_link = |grant: PathBuf| marked.link.as_ref().is_some_and(|link| link.starts_with(grant));
        if granted.fs_read.iter().chain(&granted.fs_write).map(real).any(shows)
            || granted.fs_write.iter().map(real).any(holds_link)
        {
            labels.merge(&marked.labels);
        }
    }
    let through = |cause| format!("{cause}, through [tools.{}]", server.name);
    Labels { private: labels.private.map(through), untrusted: labels.untrusted.map(through) }
}
