//! What a run does differently on the landlock backend, where the box has the host's paths and loopback.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use stockade_gate::Actor;
use stockade_held::{Change, Changes, Node, Patch};
use stockade_policy::{Loopback, Observe, Subject};
use stockade_sandbox::{Answer, Call, FileUse, Plan, ProgramSocket, Source, Use};
use stockade_services::Listener;

use super::observe::{Watcher, fail, fail_with};

/// So many held files, of at most this size, are searched for a copy's path.
const MAX_SEARCHED: usize = 2000;
const MAX_SEARCHED_BYTES: u64 = 16 << 10;

impl Watcher {
    /// Opens and changes of files are heard at every level, but recorded only as on the native backend.
    pub(super) fn bare_files(&self, actor: &Actor, call: &Call, files: &[FileUse]) -> Answer {
        let looks = call.syscall.contains("open") || call.syscall.contains("access");
        let reads = files.iter().all(|file| file.used == Use::Read);
        let is_recorded = match self.files.level {
            Observe::All => true,
            Observe::Light => !reads && (looks || call.syscall == "creat"),
            Observe::Off => false,
        };
        if let Some(refusal) = files.iter().find_map(|file| self.beside_the_copy(actor, file, is_recorded)) {
            return refusal;
        } else if is_recorded && !self.files.record(call) {
            return fail(Errno::IO);
        }
        let Some(Ok(target)) = files.first().filter(|_| looks).map(|file| self.files.find(call, file)) else {
            return Answer::Continue;
        };
        match &target.file {
            _ if target.nameless => Answer::Continue,
            Err(_) if reads && call.syscall.contains("open") && is_cargos(&target.path) => {
                self.observer.hand_in_nothing(call)
            }
            // Programs pass over a file that is absent, and stop at one that is closed to them.
            Err(missing) if reads && missing.kind() == ErrorKind::NotFound => fail(Errno::NOENT),
            Err(_) => Answer::Continue,
            Ok(_) => self.observer.hand_in(call, &target.path),
        }
    }

    /// Under review, the real path of a writable folder leads nowhere.
    pub(super) fn beside_the_copy(&self, actor: &Actor, file: &FileUse, is_recorded: bool) -> Option<Answer> {
        let path = file.path().ok()?;
        let copy = self.files.tree.copy_of(&path)?;
        if is_recorded {
            let subject =
                if file.used == Use::Read { Subject::Read } else { Subject::Write }(path.into_owned());
            let (reason, fix) =
                ("the program works in a copy", format!("use a relative path, or {}", copy.display()));
            let level = if file.used == Use::Read { Observe::All } else { Observe::Light };
            self.gate.settle(actor, &subject, self.denial(&subject, reason, Some(&fix), false), level);
        }
        Some(fail(Errno::ACCESS))
    }

    pub(super) fn bind(&self, actor: &Actor, call: &Call, socket: &ProgramSocket) -> Answer {
        let (policy, port) = (&self.gate.rules().policy, socket.destination().port());
        let is_published = policy.capabilities.publish.iter().any(|grant| grant.value == port);
        if policy.network.loopback == Loopback::Services && !is_published {
            let (subject, fix) = (Subject::Publish(port), Some("set loopback = \"open\" in [network]"));
            let reason = "loopback = \"services\" closes the box's own ports";
            self.settle(actor, &subject, self.denial(&subject, reason, fix, false));
            return fail(Errno::ACCESS);
        }
        // With SO_REUSEPORT the kernel would let it share a port, and take the host's clients.
        if port != 0 && self.services.listener_on(port) == Listener::Host {
            return fail(Errno::ADDRINUSE);
        }
        match self.observer.bind(socket) {
            Ok((port, inode)) => {
                self.services.note_bound(port, inode);
                if call.syscall == "listen" { Answer::Continue } else { Answer::Done }
            }
            Err(error) => fail_with(&error),
        }
    }
}

/// Cargo fails if it can see its settings in a folder above the project, such as the home, and not open them.
fn is_cargos(path: &Path) -> bool {
    [".cargo/config.toml", ".cargo/config"].iter().any(|name| path.ends_with(name)) && path.is_file()
}

/// Points the plan's paths, arguments and settings at each copy, since none can be mounted over the real folder.
/// Gives each real folder with its copy.
pub fn move_to_copies(plan: &mut Plan) -> Vec<(PathBuf, PathBuf)> {
    let copies = plan.mounts.iter().filter_map(|mount| match &mount.source {
        Source::Copy(copy) => Some((mount.at.clone(), copy.clone())),
        _ => None,
    });
    let copies: Vec<_> = copies.collect();
    let own = plan.mounts.iter().filter(|mount| matches!(mount.source, Source::Scratch | Source::Kept(_)));
    // These lie in the state folder, which may itself be inside a folder that is copied.
    let stays: Vec<_> = own.map(|mount| (mount.at.clone(), mount.at.clone())).collect();
    let moves: Vec<_> = stays.iter().chain(&copies).map(|(from, to)| (bytes(from), bytes(to))).collect();
    let change = |text: &mut OsString| *text = OsString::from_vec(replace(text.as_bytes(), &moves));
    let links = plan.mounts.iter_mut().filter_map(|mount| match &mut mount.source {
        Source::Link(target) => Some(target),
        _ => None,
    });
    let paths = plan.programs.iter_mut().flatten().chain([&mut plan.cwd]).chain(links);
    let words = plan.args.iter_mut().chain(plan.env.iter_mut().map(|(_, value)| value));
    paths.map(|path| path.as_mut_os_string()).chain(words).chain([&mut plan.program]).for_each(change);
    plan.home_files.iter_mut().for_each(|file| file.content = replace(&file.content, &moves));
    copies
}

/// A held link or file that holds the path of a copy, as a virtual environment does.
pub fn naming_a_copy<'a>(changes: &'a Changes, copies: &[(PathBuf, PathBuf)]) -> Option<&'a Path> {
    let names = |change: &&Change| {
        let text = match (&change.new, changes.patch(change)) {
            (Some(Node { target: Some(target), .. }), _) => bytes(target).to_vec(),
            (_, Ok(Patch::Text(hunks))) => {
                hunks.iter().flat_map(|hunk| &hunk.lines).flat_map(|line| &line.bytes).copied().collect()
            }
            _ => return false,
        };
        copies.iter().any(|(_, copy)| memchr::memmem::find(&text, bytes(copy)).is_some())
    };
    let is_small = |change: &&Change| change.new.as_ref().is_some_and(|new| new.size <= MAX_SEARCHED_BYTES);
    let most = if copies.is_empty() { 0 } else { MAX_SEARCHED };
    changes.list().iter().filter(is_small).take(most).find(names).map(|change| change.path.as_path())
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Replaces each path that stands in `text` by itself, or at the start of a longer one.
fn replace(text: &[u8], moves: &[(&[u8], &[u8])]) -> Vec<u8> {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte) || !byte.is_ascii();
    let (mut result, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((first, others)) = rest.split_first() {
        let here = |(from, to): &(&[u8], &[u8])| {
            let after = rest.strip_prefix(*from).filter(|after| !after.first().is_some_and(in_name))?;
            Some((to.to_vec(), after))
        };
        let found = moves.iter().filter(|_| !result.last().is_some_and(in_name)).find_map(here);
        let (part, after) = found.unwrap_or((vec![*first], others));
        result.extend(part);
        rest = after;
    }
    result
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_paths_are_replaced() {
        let moved =
            super::replace(b"/w /w/x:/work /a/w \"/w\" /w/s/h", &[(b"/w/s", b"/w/s"), (b"/w", b"/c")]);
        assert_eq!(moved, b"/c /c/x:/work /a/w \"/c\" /w/s/h");
    }
}
