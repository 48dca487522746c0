//! What everyday programs try, and do without. These are refused and recorded, but fail no run.

use std::path::Path;

use super::syscalls;
use crate::glob::path_matches;
use crate::{Subject, is_credential};

/// Globs, in which `~` is the home.
const WRITES: &[&str] = &["**/__pycache__/**", "/proc/**", "/dev/**"];

#[rustfmt::skip]
const READS: &[&str] = &[
    "/proc/**", "/sys/**", "/dev/**", "**/__pycache__/**",
    // The C library, OpenSSL and terminals.
    "/etc/ld.so.*/**", "/etc/locale.*", "/etc/default/locale", "/etc/gai.conf", "/etc/host.conf", "/etc/hostname",
    "/etc/machine-id", "/etc/*-release", "/etc/*_version", "/etc/timezone", "/etc/selinux/**", "/etc/gcrypt/**",
    "/etc/gnutls/config", "/etc/ssl/openssl.cnf", "/etc/mime.types", "/etc/terminfo/**", "~/.terminfo/**",
    "/run/systemd/**", "/etc/userdb/**", "/run/userdb/**", "/var/lib/sss/mc/*", "/.dockerenv", "/run/.containerenv",
    // Shells.
    "/etc/profile", "/etc/profile.d/**", "/etc/bash*/**", "/etc/zsh/**", "/etc/inputrc", "/etc/environment",
    "~/.bashrc", "~/.bash_profile", "~/.bash_login", "~/.bash_logout", "~/.profile", "~/.inputrc",
    "~/.zshenv", "~/.zprofile", "~/.zshrc", "~/.zlogin",
    // git, which also looks for a repository in each folder above.
    "/etc/gitconfig", "/etc/gitattributes", "/etc/mailname", "~/.gitconfig", "~/.gitignore*", "~/.gitattributes",
    "~/.config/git", "~/.config/git/config", "~/.config/git/ignore", "~/.config/git/attributes",
    "**/.git", "**/.git/HEAD", "**/.gitignore", "**/.ignore", "**/.editorconfig",
    // Python.
    "/etc/python*/**", "/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.config/pip/pip.conf", "~/.pip/pip.conf",
    "~/.local/lib/python*/site-packages/**", "~/.pydistutils.cfg", "~/.python_history",
    "**/pyvenv.cfg", "**/pyproject.toml", "**/setup.cfg", "**/tox.ini", "**/pytest.ini", "**/.python-version",
    // Node.
    "~/.node_modules/**", "~/.node_libraries/**", "~/.node_repl_history",
    "**/package.json", "**/node_modules", "**/.nvmrc", "**/.node-version", "**/.tool-versions",
    // cargo and rustup.
    "**/.cargo/config", "**/.cargo/config.toml", "**/Cargo.toml", "**/rust-toolchain", "**/rust-toolchain.toml",
    "/etc/rustup/settings.toml",
    // gcc and curl.
    "/etc/debuginfod/**", "/etc/ccache.conf", "~/.config/ccache/ccache.conf", "~/.curlrc", "~/.config/curlrc",
];

#[rustfmt::skip]
const SOCKETS: &[&str] = &[
    "/run/nscd/socket", "/var/run/nscd/socket", "/var/lib/sss/pipes/nss", "/dev/log",
    "/run/dbus/**", "/var/run/dbus/**", "/run/systemd/**", "/run/user/*/bus", "/run/user/*/systemd/**",
];

pub(super) fn is_harmless(subject: &Subject, home: &Path) -> bool {
    let (path, globs) = match subject {
        Subject::Read(path) => (path, READS),
        Subject::Write(path) => (path, WRITES),
        Subject::Socket(path) => (path, SOCKETS),
        Subject::Syscall(name) => return syscalls::is_probe(name),
        _ => return false,
    };
    let (text, in_home) = (path.to_string_lossy(), path.strip_prefix(home).ok().map(Path::to_string_lossy));
    let matches = |glob: &&str| match glob.strip_prefix('~') {
        Some(glob) => in_home.as_ref().is_some_and(|below| path_matches(glob, below)),
        None => path_matches(glob, &text),
    };
    globs.iter().any(matches) && !is_credential(path, home)
}

/// A tool's first write to its own folder in the home fails, as the folder is only the host's. It then makes one.
pub(super) fn is_tool_state(path: &Path, home: &Path) -> bool {
    let dotted =
        |below: &Path| below.as_os_str().as_encoded_bytes().starts_with(b".") && below.iter().count() > 1;
    path.strip_prefix(home).is_ok_and(dotted) && !is_credential(path, home)
}
