//! Grants that are allowed, but hand over more than they seem to.

mod keys;

use std::path::{Path, PathBuf};

use crate::path::credential_places;
use crate::{
    Caller, Concern, Entry, Grant, Host, Hosts, Nested, Origin, Place, Rules, Subject, is_credential, resolve,
};

/// How many paths one reason names.
const MAX_NAMED: usize = 4;

/// Whoever reaches one of these can start a program outside the box. `~` is the home, `%` the runtime folder.
#[rustfmt::skip]
const CONTROL_SOCKETS: &[&str] = &[
    "/run/docker.sock", "/var/run/docker.sock", "%/docker.sock", "~/.docker/run/docker.sock",
    "~/.docker/desktop/docker.sock", "/run/podman/podman.sock", "%/podman/podman.sock",
    "/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock",
    "/run/buildkit/buildkitd.sock", "/run/libvirt/libvirt-sock", "/var/lib/incus/unix.socket",
    "/var/snap/lxd/common/lxd/unix.socket", "/run/snapd.socket",
    "/run/dbus/system_bus_socket", "/run/systemd/private", "%/bus", "%/systemd/private",
];

#[rustfmt::skip]
const START_UP: &[&str] = &[
    "~/.profile", "~/.bashrc", "~/.bash_profile", "~/.bash_login", "~/.bash_logout", "~/.bash_aliases", "~/.bashrc.d",
    "~/.zshenv", "~/.zprofile", "~/.zshrc", "~/.zlogin", "~/.oh-my-zsh", "~/.config/fish", "~/.cshrc", "~/.kshrc",
    "~/.xprofile", "~/.config/autostart", "~/.config/environment.d", "~/.config/systemd", "~/.cargo/env",
];

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/etc", "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/boot", "/var/spool/cron", "/nix", "/gnu",
];

/// A variable whose name has a part that ends in one of these probably holds a key.
const KEY_WORDS: &[&str] = &["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL"];
/// The same, for words too short to look for at the end of a longer one.
const KEY_PARTS: &[&str] = &["PAT", "PASS", "AUTH", "COOKIE", "DSN", "JWT"];

/// One warning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Risk {
    /// A fixed word for this sort of risk.
    pub kind: &'static str,
    pub what: Concern,
    pub reason: String,
    pub origin: Option<Origin>,
}

/// The host's files, as far as the search for risks needs them.
pub trait Files {
    fn read_link(&self, path: &Path) -> Option<PathBuf>;
    fn exists(&self, path: &Path) -> bool;
}

impl Rules {
    /// The risky grants. `lifted` holds the write grants that lift a guard.
    pub fn risks(&self, caller: &Caller, lifted: &[Grant<PathBuf>], files: &dyn Files) -> Vec<Risk> {
        let search = Search { rules: self, caller, files };
        let on_path = caller.var("PATH").into_iter().flat_map(std::env::split_paths);
        let on_path = on_path.map(|folder| caller.cwd.join(folder));
        let lifted = lifted.iter().map(|grant| (grant.value.clone(), &grant.origin)).collect();
        let (declared, in_folders) = search.sockets();
        [
            group("control_socket", Subject::Socket, declared, |paths| {
                format!("whoever reaches {paths} can start programs outside the box")
            }),
            group("control_socket", Subject::Read, in_folders, |paths| {
                format!(
                    "it holds {paths}, which can start programs outside the box; connections are refused, \
                     but it is safer to grant less or to hide it"
                )
            }),
            group("credentials", Subject::Read, search.credentials(), |paths| {
                format!("the program can read the keys or tokens in {paths}; grant less, or use fs_hide")
            }),
            group("path_folder", Subject::Write, search.writable(on_path), |paths| {
                format!("your PATH leads to {paths}, so a program left there later runs outside the box")
            }),
            group("start_up_file", Subject::Write, search.writable(search.places(START_UP)), |paths| {
                format!("your next shell or login runs {paths}, outside the box")
            }),
            group("system_folder", Subject::Write, search.writable(search.places(SYSTEM)), |paths| {
                format!("the whole machine runs or obeys what is in {paths}")
            }),
            group("lifted_guard", Subject::Write, lifted, |paths| {
                format!("this lifts the guard on {paths}, which later takes effect outside the box")
            }),
            self.risky_settings(),
            keys::risks(self),
        ]
        .concat()
    }

    fn risky_settings(&self) -> Vec<Risk> {
        let policy = &self.policy;
        let mut risks = Vec::new();
        for Grant { value: rule, origin } in &policy.capabilities.network {
            let (kind, what, reason) = match &rule.hosts {
                Hosts::Any => (
                    "any_host",
                    Concern::Key("capabilities.network"),
                    format!("\"{rule}\" lets the program send all that it can read to anybody"),
                ),
                Hosts::Exact(host) if is_docker_port(host, rule.port) => (
                    "control_socket",
                    Concern::Subject(Subject::Host { host: host.clone(), port: rule.port }),
                    "this is Docker's port; whoever reaches it can start programs outside the box".to_owned(),
                ),
                _ => continue,
            };
            risks.push(Risk { kind, what, reason, origin: Some(origin.clone()) });
        }
        let mut add = |kind, key, entry, reason| {
            risks.push(Risk { kind, what: Concern::Key(key), reason, origin: policy.origin_of(key, entry) });
        };
        if policy.agent.backend == crate::Backend::Landlock
            && policy.network.loopback == crate::Loopback::Open
        {
            let reason = "the box's servers listen on the host's loopback, where any local process can reach them, \
                          unrecorded; loopback = \"services\" closes them";
            add("shared_loopback", "agent.backend", None, reason.to_owned());
        }
        if policy.agent.unguarded {
            let reason = "on the landlock backend the program can read hidden files inside a writable grant, and \
                          change git's hooks and the manifest there";
            add("unguarded", "agent.unguarded", None, reason.to_owned());
        }
        let exposed = "exposes kernel code that is otherwise only root's";
        match policy.agent.nested {
            Nested::None => {}
            Nested::Userns => add("nested", "agent.nested", None, format!("\"userns\" {exposed}")),
            Nested::Mounts => {
                add(
                    "nested",
                    "agent.nested",
                    None,
                    format!("\"mounts\" {exposed}, and drops Landlock's file rules"),
                );
            }
        }
        for name in policy.agent.pass_env.iter().filter(|name| names_a_key(name)) {
            let reason = format!(
                "{name} looks like a key, which the program can send to any host it reaches; \
                 [secrets.{name}] keeps it outside"
            );
            add("passed_key", "agent.pass_env", Some(name), reason);
        }
        risks
    }
}

fn is_docker_port(host: &Host, port: Option<u16>) -> bool {
    host.is_loopback() && matches!(port, Some(2375 | 2376))
}

fn names_a_key(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_key = |part: &str| {
        KEY_PARTS.contains(&part) || KEY_WORDS.iter().any(|word| part.trim_end_matches('S').ends_with(word))
    };
    name != "SSH_AUTH_SOCK" && name.split('_').any(is_key)
}

/// Canonical paths, each with the rule that opens it.
type Found<'a> = Vec<(PathBuf, &'a Origin)>;

struct Search<'a> {
    rules: &'a Rules,
    caller: &'a Caller,
    files: &'a dyn Files,
}

impl<'a> Search<'a> {
    fn places(&self, written: &'static [&'static str]) -> impl Iterator<Item = PathBuf> {
        written.iter().filter_map(|place| match place.split_once('/') {
            Some(("~", rest)) => Some(self.caller.home.join(rest)),
            Some(("%", rest)) => Some(Path::new(self.caller.var("XDG_RUNTIME_DIR")?).join(rest)),
            _ => Some(place.into()),
        })
    }

    /// Where `path` leads, and the links on the way.
    fn follow(&self, path: &Path) -> (PathBuf, Vec<PathBuf>) {
        let mut links = Vec::new();
        let end =
            resolve(path, true, |step| Ok(self.files.read_link(step).inspect(|_| links.push(step.into()))));
        (end.unwrap_or_else(|_| path.to_owned()), links)
    }

    /// The entry that decides for `place`, and those inside it.
    fn touching(&self, place: &Path) -> Vec<(PathBuf, &'a Entry)> {
        let view = &self.rules.view;
        let inside = view.entries.iter().filter(|(path, _)| path.starts_with(place));
        let above = view.covering(place).map(|(_, entry)| (place.to_owned(), entry));
        above.into_iter().chain(inside.map(|(path, entry)| (path.clone(), entry))).collect()
    }

    /// A missing place counts, since the program can make it. So does a link that it can turn elsewhere.
    fn writable(&self, places: impl Iterator<Item = PathBuf>) -> Found<'a> {
        let mut found = Vec::new();
        for place in places {
            let (end, links) = self.follow(&place);
            let links =
                links.into_iter().filter_map(|link| Some((link.clone(), self.rules.view.covering(&link)?.1)));
            let entries = self.touching(&end).into_iter().chain(links);
            let writable = entries.filter(|(_, entry)| entry.place == Place::Write);
            found.extend(writable.map(|(path, entry)| (path, &entry.origin)));
        }
        found
    }

    /// Of the many known places, a wide grant is blamed for those that exist, and for `~/.ssh`.
    fn credentials(&self) -> Found<'a> {
        let view = &self.rules.view;
        let mut found = Vec::new();
        for place in credential_places(&self.caller.home) {
            let (end, _) = self.follow(&place);
            for (path, Entry { place: shown, origin }) in self.touching(&end) {
                let is_readable = match shown {
                    Place::Read | Place::Write | Place::Guarded => true,
                    // Those in /etc are closed to an unprivileged user.
                    Place::System => !is_credential(&path, &view.home) || !path.starts_with("/etc"),
                    _ => false,
                };
                let counts =
                    view.entries.contains_key(&path) || place.ends_with(".ssh") || self.files.exists(&path);
                if is_readable && counts {
                    found.push((path, origin));
                }
            }
        }
        found
    }

    /// Those that are declared, and those that lie in a granted folder.
    fn sockets(&self) -> (Found<'a>, Found<'a>) {
        let view = &self.rules.view;
        let remote = self.caller.var("DOCKER_HOST").and_then(|url| url.to_str()?.strip_prefix("unix://"));
        let known = self.places(CONTROL_SOCKETS).chain(remote.map(|path| self.caller.cwd.join(path)));
        let known: Vec<_> = known.map(|path| self.follow(&path).0).collect();
        // Daemons can be told to listen elsewhere, and mostly keep the name.
        let is_known = |path: &PathBuf| {
            let names = CONTROL_SOCKETS.iter().filter_map(|known| Path::new(known).file_name());
            known.contains(path) || names.into_iter().any(|name| path.file_name() == Some(name))
        };
        let declared =
            view.entries.iter().filter(|(path, entry)| entry.place == Place::Socket && is_known(path));
        let declared = declared.map(|(path, entry)| (path.clone(), &entry.origin)).collect();
        let in_folder = |path: &PathBuf| {
            let (_, Entry { place, origin }) = view.covering(path)?;
            // The first is the usual one, and counts even where Docker is yet to be installed.
            let counts = self.files.exists(path) || known.first() == Some(path);
            (counts && matches!(place, Place::Read | Place::Write | Place::System))
                .then(|| (path.clone(), origin))
        };
        (declared, known.iter().filter_map(in_folder).collect())
    }
}

/// One risk for each rule, naming what it opens.
fn group(
    kind: &'static str,
    subject: fn(PathBuf) -> Subject,
    found: Found,
    reason: impl Fn(&str) -> String,
) -> Vec<Risk> {
    let mut groups: Vec<(&Origin, PathBuf, Vec<String>)> = Vec::new();
    for (path, origin) in found {
        let name = path.display().to_string();
        match groups.iter_mut().find(|(known, ..)| *known == origin) {
            Some((.., names)) if names.contains(&name) => {}
            Some((.., names)) => names.push(name),
            None => groups.push((origin, path, vec![name])),
        }
    }
    let risk = |(origin, first, mut names): (&Origin, PathBuf, Vec<String>)| {
        let more = names.len().checked_sub(MAX_NAMED).filter(|more| *more > 0);
        names.truncate(MAX_NAMED);
        let names = names.join(", ") + &more.map(|more| format!(" and {more} more")).unwrap_or_default();
        Risk {
            kind,
            what: Concern::Subject(subject(first)),
            reason: reason(&names),
            origin: Some(origin.clone()),
        }
    };
    groups.into_iter().map(risk).collect()
}
