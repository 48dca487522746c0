//! The system's programs and libraries, a small `/etc`, and the kernel's folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Place};

use crate::disk::{self, Kind, Resolved};
use crate::layout::{Layout, built_in};

/// `/usr` comes first, since most of the others are links into it.
const PROGRAMS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"];

/// What programs need from `/etc`. Each costs a mount at every start, and none may hold a secret.
/// `profile` is left out on purpose: it would reset a login shell's PATH, and so drop the toolchains.
const ETC: &[&str] = &[
    "R",
    "alternatives",
    "chromium.d",
    "crypto-policies",
    "fonts",
    "inputrc",
    "java",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "mime.types",
    "mono",
    "os-release",
    "perl",
    "php",
    "protocols",
    "services",
    "terminfo",
    "texmf",
];

/// Names that go on with a version.
const ETC_PREFIXES: &[&str] = &["java-", "ld-musl-", "python3."];

/// Folders of which only these parts are shown, since private keys and passwords lie beside them.
const ETC_PARTS: &[(&str, &[&str])] = &[
    ("ca-certificates", &["extracted", "trust-source"]),
    ("maven", &["m2.conf", "logging"]),
    (
        "pki",
        &["ca-trust", "java", "tls/cert.pem", "tls/certs/ca-bundle.crt", "tls/openssl.cnf", "tls/openssl.d"],
    ),
    ("ssl", &["ca-bundle.pem", "cert.pem", "certs", "openssl.cnf"]),
];

pub(crate) fn add(layout: &mut Layout, user: &str, uid: u32, gid: u32) {
    for path in PROGRAMS {
        show(layout, Path::new(path));
    }
    add_hosts_etc(layout);
    add_own_etc(layout, user, uid, gid);

    let origin = built_in("system");
    layout.set("/proc", Place::Proc, &origin);
    layout.set("/dev", Place::Dev, &origin);
    layout.make("/sys", Place::Sealed, &origin);
    // The C library and many runtimes size their thread pools by these.
    let processors = Path::new("/sys/devices/system/cpu");
    if let Some(online) = disk::head(&processors.join("online"), 4096) {
        for name in ["online", "possible", "present"] {
            let path = processors.join(name);
            let text = if name == "online" { None } else { disk::head(&path, 4096) };
            layout.make(path, Place::File(text.unwrap_or_else(|| online.clone())), &origin);
        }
    }
}

fn show(layout: &mut Layout, path: &Path) {
    if let Some(found) = layout.disk.find(path) {
        layout.show(&found, Place::System, &built_in("system"));
    }
}

fn add_hosts_etc(layout: &mut Layout) {
    let Some(etc) = layout.disk.find(Path::new("/etc")) else { return };
    for (name, kind) in disk::names(&etc.path) {
        let has_prefix = |prefix: &&str| name.as_bytes().starts_with(prefix.as_bytes());
        if let Some((_, parts)) = ETC_PARTS.iter().find(|(folder, _)| name == *folder) {
            for part in *parts {
                show(layout, &Path::new("/etc").join(&name).join(part));
            }
        } else if ETC.iter().any(|wanted| name == *wanted) || ETC_PREFIXES.iter().any(has_prefix) {
            let path = Path::new("/etc").join(name);
            if etc.links.is_empty() && (kind.is_dir() || kind.is_file()) {
                // The listing has told us all that we need, which saves a call for each name.
                let kind = if kind.is_dir() { Kind::Folder } else { Kind::File { executable: false } };
                let found = Resolved { path, kind, links: Vec::new(), detours: Vec::new() };
                layout.show(&found, Place::System, &built_in("system"));
            } else {
                show(layout, &path);
            }
        }
    }
}

/// The texts of `/etc/passwd` and `/etc/group`.
pub(crate) fn accounts(home: &Path, shell: &str, user: &str, (uid, gid): (u32, u32)) -> (String, String) {
    let home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/");
    // Files of users who are not mapped into the box show as 65534.
    let passwd =
        format!("{user}:x:{uid}:{gid}::{home}:{shell}\nnobody:x:65534:65534::/nonexistent:/bin/false\n");
    (passwd, format!("{user}:x:{gid}:\nnogroup:x:65534:\n"))
}

pub(crate) fn shell(disk: &disk::Disk) -> &'static str {
    if disk.has(Path::new("/bin/bash")) { "/bin/bash" } else { "/bin/sh" }
}

fn add_own_etc(layout: &mut Layout, user: &str, uid: u32, gid: u32) {
    let (passwd, group) = accounts(&layout.view.home, shell(layout.disk), user, (uid, gid));
    for (path, text) in [
        ("/etc/passwd", passwd.as_str()),
        ("/etc/group", group.as_str()),
        ("/etc/hosts", "127.0.0.1 localhost stockade\n::1 localhost ip6-localhost\n"),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ] {
        overlay(layout, path.into(), text.into(), "system");
    }

    let origin = built_in("system");
    let resolver = PathBuf::from("/etc/resolv.conf");
    if let Some(grant) = layout.view.entries.remove(&resolver) {
        let why = "the box keeps its own /etc/resolv.conf, since it cannot reach the host's name servers";
        layout.warnings.push(format!("{}: {why}", grant.origin));
    }
    layout.set(resolver, Place::File(b"nameserver 198.18.0.1\n".into()), &origin);
    layout.make("/etc/hostname", Place::File(b"stockade\n".into()), &origin);
    layout.make("/etc/mtab", Place::Link("/proc/self/mounts".into()), &origin);
}

/// Adds a file of ours, also on top of a granted folder. Only a grant of that very file wins.
pub(crate) fn overlay(layout: &mut Layout, path: PathBuf, bytes: Vec<u8>, what: &'static str) {
    if !layout.view.entries.contains_key(&path) {
        layout.set(path, Place::File(bytes), &built_in(what));
    }
}

/// The caller's name, if it is fit for `/etc/passwd` and would not pass the program off as root.
pub(crate) fn user_name(caller: &Caller) -> &str {
    let is_plain = |name: &&str| {
        name.len() <= 32
            && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            && !matches!(*name, "root" | "nobody" | "nogroup")
    };
    caller.var("USER").and_then(OsStr::to_str).filter(is_plain).unwrap_or("agent")
}
