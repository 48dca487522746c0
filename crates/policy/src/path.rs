//! Facts about paths. Only [`follow`] looks at the file system.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// The kernel's bound on links in one lookup.
const MAX_LINKS: usize = 40;
/// The same number on x86_64 and aarch64.
const ELOOP: i32 = 40;

/// Where well-known tools keep keys and tokens, below the home.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    ".ssh", ".gnupg", ".password-store", ".pki", ".local/share/keyrings", ".local/share/kwalletd",
    ".netrc", ".authinfo", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli", ".config/hub",
    ".aws", ".azure", ".config/gcloud", ".oci", ".config/doctl", ".kube", ".boto", ".s3cfg", ".config/rclone",
    ".docker/config.json", ".config/containers/auth.json", ".vault-token", ".terraformrc",
    ".terraform.d/credentials.tfrc.json", ".config/sops", ".config/op",
    ".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".config/composer/auth.json",
    ".config/pypoetry/auth.toml", ".pgpass", ".my.cnf", ".cache/huggingface/token",
    ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".config/github-copilot",
    ".local/share/opencode/auth.json",
    ".mozilla", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware", ".thunderbird",
    ".bash_history", ".zsh_history",
];

#[rustfmt::skip]
const SYSTEM_CREDENTIALS: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private",
    "/etc/krb5.keytab", "/run/secrets", "/var/run/secrets",
];

/// Whether `path` is, or lies in, a well-known place for keys and tokens.
pub fn is_credential(path: &Path, home: &Path) -> bool {
    let among = |path: &Path, places: &[&str]| places.iter().any(|place| path.starts_with(place));
    path.strip_prefix(home).is_ok_and(|below| among(below, CREDENTIALS)) || among(path, SYSTEM_CREDENTIALS)
}

/// Each well-known place for keys and tokens.
pub(crate) fn credential_places(home: &Path) -> impl Iterator<Item = PathBuf> {
    CREDENTIALS.iter().map(|place| home.join(place)).chain(SYSTEM_CREDENTIALS.iter().map(PathBuf::from))
}

/// Whether a grant of `folder` would take in a well-known place for keys and tokens.
pub fn holds_credentials(folder: &Path, home: &Path) -> bool {
    let above =
        |folder: &Path, places: &[&str]| places.iter().any(|place| Path::new(place).starts_with(folder));
    home.starts_with(folder)
        || folder.strip_prefix(home).is_ok_and(|below| above(below, CREDENTIALS))
        || above(folder, SYSTEM_CREDENTIALS)
}

/// Resolves links and `..` in an absolute path, as the kernel would.
///
/// `read_link` gives `Some(target)` for a link, and `None` for anything else, a missing path too.
/// A last link is followed if `follow_last` is set, or if the path ends in `/` or `/.`.
pub fn resolve(
    path: &Path,
    follow_last: bool,
    read_link: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    Ok(walk(path, follow_last, read_link, |_| true)?.path)
}

/// As [`resolve`], where nothing is a link.
pub fn without_dots(path: &Path) -> PathBuf {
    resolve(path, true, |_| Ok(None)).unwrap_or_default()
}

/// Whether a path belongs to the `/proc` or `/dev` that every box gets for itself, which no file grant changes.
pub fn is_kernels(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

/// As [`resolve`], by the host's own links.
pub(crate) fn follow(path: &Path, last: bool) -> PathBuf {
    resolve(path, last, |path| Ok(std::fs::read_link(path).ok())).unwrap_or_else(|_| path.to_owned())
}

/// Where a lookup ended.
pub struct Walked {
    pub path: PathBuf,
    /// It ended early, at a `..` after something that cannot be entered.
    pub stuck: bool,
}

/// As [`resolve`], but `a/..` needs `a` to be a folder that `can_enter` accepts.
pub fn walk(
    path: &Path,
    follow_last: bool,
    mut read_link: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
    can_enter: impl Fn(&Path) -> bool,
) -> io::Result<Walked> {
    let bytes = path.as_os_str().as_bytes();
    let follow_last = follow_last || bytes.ends_with(b"/") || bytes.ends_with(b"/.");
    let mut resolved = PathBuf::from("/");
    let mut pending: Vec<OsString> = names_backwards(path).collect();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if name == ".." {
            if !can_enter(&resolved) {
                return Ok(Walked { path: resolved, stuck: true });
            }
            resolved.pop();
            continue;
        }
        resolved.push(name);
        if pending.is_empty() && !follow_last {
            break;
        }
        let Some(target) = read_link(&resolved)? else { continue };
        links += 1;
        if links > MAX_LINKS {
            return Err(io::Error::from_raw_os_error(ELOOP));
        }
        resolved.pop();
        if target.is_absolute() {
            resolved = PathBuf::from("/");
        }
        pending.extend(names_backwards(&target));
    }
    Ok(Walked { path: resolved, stuck: false })
}

fn names_backwards(path: &Path) -> impl Iterator<Item = OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(named).map(|part| part.as_os_str().to_owned())
}
