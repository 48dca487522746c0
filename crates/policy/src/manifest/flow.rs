//! Reads the lists of subjects in `ask` and `[flow]`, and finds on disk what they name.

use std::path::{Path, PathBuf};

use super::field::Field;
use super::values;
use crate::path::follow;
use crate::{Caller, Error, Flow, Grant, Labels, Marked, Pattern, Policy, Subject, ToolServer};

pub(super) const ASKED: &[&str] = &["tool", "http", "host", "exec", "model", "agent"];
pub(super) const SOURCES: &[&str] = &["read", "host", "http", "tool", "socket", "publish", "agent"];
pub(super) const SPEAKERS: &[&str] = &["host", "http", "tool", "socket", "publish", "agent"];
pub(super) const WAYS_OUT: &[&str] = &["host", "http", "tool", "socket", "publish", "model", "agent"];

/// An entry of a kind that its list cannot act on would promise what nothing keeps.
pub(super) fn add(field: &Field, list: &mut Vec<Grant<Pattern>>, kinds: &[&str]) -> Result<(), Error> {
    field.add_to(list, |text| {
        if kinds.contains(&"read") && text.starts_with(['.', '/', '~']) {
            return Err(
                Error::new(format!("`{text}` is not a subject")).hint(format!("write \"read:{text}\""))
            );
        }
        let pattern = Pattern::parse(text, field.folder(), field.caller)?;
        if let Some((program, _)) = pattern
            .program()
            .and_then(|it| it.to_str())
            .filter(|it| !it.contains('/'))
            .and_then(|it| it.split_once(' '))
        {
            return Err(Error::new("`exec:` names a program, without its arguments").hint(format!(
                "write \"exec:{program}\"; to ask before a push or a request, list its http: subject"
            )));
        }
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

/// Follows the links in what `ask` and `[flow]` name, so that decisions need not.
pub(super) fn locate(policy: &mut Policy, caller: &Caller) {
    add_real_programs(&mut policy.ask, caller);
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
    let servers = policy.tools.iter().map(|server| (server.name.clone(), server.labels_under(&policy.flow)));
    policy.flow.servers = servers.filter(|(_, labels)| *labels != Labels::default()).collect();
}

/// A program is known by its real file, so `exec:python3` must also name the `python3.12` that it leads to.
fn add_real_programs(ask: &mut Vec<Grant<Pattern>>, caller: &Caller) {
    let real = |entry: &Grant<Pattern>| {
        let program = entry.value.program()?;
        let search = caller.var("PATH").into_iter().flat_map(std::env::split_paths);
        let folders = search.chain(["/usr/bin".into()]).filter(|folder: &PathBuf| folder.is_absolute());
        let files = folders.map(|folder| folder.join(program)).filter(|file| file.is_file());
        let files = files
            .map(|file| follow(&file, true))
            .filter(|it| !entry.value.matches(&Subject::Exec(it.clone())));
        Some(files.map(|file| (Pattern::of_program(file), entry.origin.clone())).collect::<Vec<_>>())
    };
    for (pattern, origin) in ask.iter().filter_map(real).flatten().collect::<Vec<_>>() {
        values::add(ask, pattern, origin);
    }
}

impl Policy {
    /// For a machine other than the one that read the manifest: has `ask` name that one's programs too.
    pub fn locate_programs(&mut self, caller: &Caller) {
        add_real_programs(&mut self.ask, caller);
    }

    /// An `exec:` entry of `ask` that was written as a path which is not `shared` with such a machine.
    /// The links in that path were followed here, so it may name nothing there.
    pub fn asked_by_path_outside(
        &self,
        shared: impl Fn(&Path) -> bool,
        caller: &Caller,
    ) -> Option<&Grant<Pattern>> {
        let mut sound = self.ask.clone();
        sound.retain(|entry| entry.value.program_folder().is_none_or(&shared));
        add_real_programs(&mut sound, caller);
        self.ask.iter().find(|entry| sound.iter().all(|other| other.value != entry.value))
    }
}

impl ToolServer {
    /// The labels of all that the server can read.
    pub(crate) fn labels_under(&self, flow: &Flow) -> Labels {
        let named = |list: &[Grant<Pattern>]| {
            list.iter().find(|it| self.touches(&it.value)).map(|it| it.value.to_string())
        };
        let mut labels = Labels { private: named(&flow.private), untrusted: named(&flow.untrusted) };
        for (marked, granted) in flow.paths.iter().filter_map(|marked| Some((marked, self.capabilities()?))) {
            let real = |grant: &Grant<PathBuf>| follow(&grant.value, true);
            let shows = |grant: PathBuf| {
                let inner = if grant.starts_with(&marked.real) { &grant } else { &marked.real };
                inner.starts_with(&grant) && !granted.fs_hide.iter().any(|hide| inner.starts_with(real(hide)))
            };
            let holds_link =
                |grant: PathBuf| marked.link.as_ref().is_some_and(|link| link.starts_with(grant));
            if granted.fs_read.iter().chain(&granted.fs_write).map(real).any(shows)
                || granted.fs_write.iter().map(real).any(holds_link)
            {
                labels.merge(&marked.labels);
            }
        }
        let through = |cause| format!("{cause}, through [tools.{}]", self.name);
        Labels { private: labels.private.map(through), untrusted: labels.untrusted.map(through) }
    }
}
