//! What everyday programs try, and do without. These are refused and recorded, but fail no run.

use std::path::Path;

use super::{Attempt, Effect, syscalls};
use crate::glob::{name_matches, path_matches};
use crate::{Place, Subject, View, is_credential};

// In these globs `~` is the home, and `^` is any folder above a grant, where tools look for their project.

#[rustfmt::skip]
const WRITES: &[&str] = &[
    "**/__pycache__/**",
    "/proc/*/oom_score_adj", "/proc/*/oom_adj", "/proc/*/coredump_filter", "/proc/*/comm", "/proc/*/task/*/comm",
];

#[rustfmt::skip]
const READS: &[&str] = &[
    "/proc/**", "/sys/**",
    // The C library, OpenSSL and terminals.
    "/etc/ld.so.*/**", "/etc/locale.*", "/etc/default/locale", "/etc/gai.conf", "/etc/host.conf", "/etc/hostname",
    "/etc/machine-id", "/etc/*-release", "/etc/*_version", "/etc/timezone", "/etc/selinux/**", "/etc/gcrypt/**",
    "/etc/gnutls/config", "/etc/ssl/openssl.cnf", "/etc/mime.types", "/etc/terminfo/**", "~/.terminfo/**",
    "/run/systemd/**", "/etc/userdb/**", "/run/userdb/**", "/var/lib/sss/mc/*", "/.dockerenv", "/run/.containerenv",
    // Shells.
    "/etc/profile", "/etc/profile.d/**", "/etc/bash*/**", "/etc/zsh/**", "/etc/inputrc", "/etc/environment",
    "~/.bashrc", "~/.bash_profile", "~/.bash_login", "~/.bash_logout", "~/.profile", "~/.inputrc",
    "~/.zshenv", "~/.zprofile", "~/.zshrc", "~/.zlogin",
    // git.
    "/etc/gitconfig", "/etc/gitattributes", "/etc/mailname", "~/.gitconfig", "~/.gitignore*", "~/.gitattributes",
    "~/.config/git", "~/.config/git/config", "~/.config/git/ignore", "~/.config/git/attributes",
    "^/.git", "^/.git/HEAD", "^/.gitignore", "^/.ignore", "^/.editorconfig",
    // Python.
    "/etc/python*/**", "~/.local/lib/python*/site-packages/**", "~/.pydistutils.cfg",
    "^/pyvenv.cfg", "^/pyproject.toml", "^/setup.cfg", "^/tox.ini", "^/pytest.ini", "^/.pytest.ini", "^/.python-version",
    // Node.
    "~/.node_modules/**", "~/.node_libraries/**",
    "^/package.json", "^/node_modules", "^/.nvmrc", "^/.node-version", "^/.tool-versions",
    // cargo and rustup.
    "^/.cargo", "^/Cargo.toml", "^/rust-toolchain", "^/rust-toolchain.toml", "^/rustfmt.toml", "^/.rustfmt.toml",
    "^/clippy.toml", "^/.clippy.toml", "/etc/rustup/settings.toml",
    // gcc.
    "/etc/debuginfod/**", "/etc/ccache.conf", "~/.config/ccache/ccache.conf",
];

/// Programs only ask whether these exist. To open one is no probe.
#[rustfmt::skip]
const LOOKS: &[&str] = &[
    "/dev/*", "/dev/pts/*", "~/.cache", "~/.config", "~/.local", "~/.local/bin", "~/.local/share", "~/.local/state",
];

/// Files that may hold secrets or private work, with the programs that read them unasked.
#[rustfmt::skip]
const OWN_FILES: &[(&[&str], &[&str])] = &[
    (&["bash", "zsh"], &["~/.bash_history", "~/.zsh_history"]),
    (&["python*"], &[
        "/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.config/pip/pip.conf", "~/.pip/pip.conf", "~/.cache/pip/**",
        "~/.netrc", "~/.python_history", "^/setup.py", "^/conftest.py", "^/__init__.py", "**/__pycache__/**",
    ]),
    (&["node", "nodejs"], &[
        "/etc/npmrc", "^/.npmrc", "~/.npm/**", "~/.node_repl_history", "^/node_modules/**",
    ]),
    (&["cargo"], &["~/.cargo/**", "^/.cargo/config", "^/.cargo/config.toml"]),
    (&["curl"], &["~/.curlrc", "~/.config/curlrc"]),
    (&["git-remote-http*"], &["~/.netrc"]),
];

/// Python and pip run these to learn about the machine, and go on without them.
const PYTHONS_PROGRAMS: &[&str] = &["uname", "lsb_release", "ldconfig", "ldconfig.real", "rustc", "rustup"];

#[rustfmt::skip]
const SOCKETS: &[&str] = &[
    "/run/nscd/socket", "/var/run/nscd/socket", "/var/lib/sss/pipes/nss", "/dev/log",
    "/run/dbus/**", "/var/run/dbus/**", "/run/systemd/**", "/run/user/*/bus", "/run/user/*/systemd/**",
];

/// Whether the subject is a probe, whoever makes it.
pub(super) fn is_harmless(subject: &Subject, view: &View) -> bool {
    let (path, globs) = match subject {
        Subject::Read(path) => (path, READS),
        Subject::Write(path) => (path, WRITES),
        Subject::Socket(path) => (path, SOCKETS),
        Subject::Syscall(name) => return syscalls::is_probe(name),
        _ => return false,
    };
    among(globs, path, view) && !is_credential(path, &view.home)
}

/// Whether the subject is a probe when made in this way.
pub(super) fn is_harmless_attempt(subject: &Subject, attempt: Attempt, view: &View) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let program = attempt.program.map(name).unwrap_or_default();
    let is_own = |path| {
        let is_owner = |owners: &[&str]| owners.iter().any(|owner| name_matches(owner, &program));
        OWN_FILES.iter().any(|(owners, globs)| is_owner(owners) && among(globs, path, view))
    };
    match subject {
        Subject::Read(path) => {
            // `ls -l` looks at every name in a folder, also at a mask.
            let may_look = || view.entries.contains_key(path) || among(LOOKS, path, view);
            attempt.effect == Effect::Look && may_look() || is_own(path)
        }
        Subject::Write(path) => match view.covering(path).map(|(_, entry)| &entry.place) {
            // The tool misses its file in the box's own home, and makes a new one.
            Some(place) if is_private(place) => is_own(path),
            // `git status` refreshes the index if it can.
            Some(Place::Read) => program == "git" && path.ends_with("index.lock"),
            _ => false,
        },
        Subject::Exec(path) => program.starts_with("python") && PYTHONS_PROGRAMS.contains(&&*name(path)),
        _ => false,
    }
}

/// A tool's first write to its own folder in the home fails, as the folder is only the host's. It then makes one.
pub(super) fn is_tool_state(path: &Path, home: &Path) -> bool {
    let dotted =
        |below: &Path| below.as_os_str().as_encoded_bytes().starts_with(b".") && below.iter().count() > 1;
    path.strip_prefix(home).is_ok_and(dotted) && !is_credential(path, home)
}

fn among(globs: &[&str], path: &Path, view: &View) -> bool {
    let below = |folder: &Path| path.strip_prefix(folder).ok().map(Path::to_string_lossy);
    let above = path.ancestors().skip(1).filter(|folder| is_above_a_grant(folder, view));
    let in_above: Vec<_> = above.filter_map(below).collect();
    let (whole, in_home) = (path.to_string_lossy(), below(&view.home));
    globs.iter().any(|glob| match glob.split_at_checked(1) {
        Some(("~", glob)) => in_home.as_ref().is_some_and(|rest| path_matches(glob, rest)),
        Some(("^", glob)) => in_above.iter().any(|rest| path_matches(glob, rest)),
        _ => path_matches(glob, &whole),
    })
}

/// Whether a program passes `folder` on its way up from a grant or from scratch space.
fn is_above_a_grant(folder: &Path, view: &View) -> bool {
    match view.covering(folder) {
        Some((at, entry)) if is_private(&entry.place) => at == folder || view.leads_to_entry(folder),
        Some((_, entry)) if entry.place != Place::Sealed => false,
        _ => view.leads_to_entry(folder),
    }
}

fn is_private(place: &Place) -> bool {
    matches!(place, Place::Scratch | Place::Kept(_))
}
