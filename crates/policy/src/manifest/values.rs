//! Reads single values, for the manifest's keys and for the flags alike.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::file::CURLY_QUOTES;
use crate::address::check_dialable;
use crate::template::is_variable;
use crate::text::is_unsafe;
use crate::{Caller, Error, Grant, Host, HostName, Origin, Pin, Template};

/// The largest limit. As MiB or as seconds, it still fits 64 bits when turned into bytes or nanoseconds.
pub(super) const MAX_LIMIT: u64 = u32::MAX as u64;
const MAX_PATH: usize = 4095;
const MAX_AGENT_NAME: usize = 64;
/// The host's copies of these would hand in the user's terminals and shared memory.
const OWN_DEVICES: &[&str] =
    &["pts", "ptmx", "tty", "console", "shm", "mqueue", "fd", "stdin", "stdout", "stderr"];

/// Adds a grant once. If it is there already, the nearer origin is the one to report.
pub(super) fn add<T: PartialEq>(grants: &mut Vec<Grant<T>>, value: T, origin: Origin) {
    match grants.iter_mut().find(|grant| grant.value == value) {
        Some(grant) => grant.origin = origin,
        None => grants.push(Grant { value, origin }),
    }
}

pub(super) fn in_range(name: &str, number: i128, max: u64) -> Result<u64, Error> {
    u64::try_from(number).ok().filter(|number| (1..=max).contains(number)).ok_or_else(|| {
        let error = Error::new(format!("`{name}` must be from 1 to {max}, not {number}"));
        if max == MAX_LIMIT {
            error.hint("no value means \"unlimited\"; leave it out for the default")
        } else {
            error
        }
    })
}

/// Drops `.`, and doubled and trailing slashes. `..` stays: what it means depends on links.
pub(crate) fn normal(path: &Path) -> PathBuf {
    path.components().collect()
}

/// Turns a leading `~` into the caller's home.
pub(crate) fn without_tilde(path: &Path, caller: &Caller) -> Result<PathBuf, Error> {
    match path.strip_prefix("~") {
        Ok(_) if !caller.home.is_absolute() => Err(Error::new("`~` needs $HOME to be an absolute path")),
        Ok(below) => Ok(caller.home.join(below)),
        Err(_) => Ok(path.to_owned()),
    }
}

/// Fills in the caller's variables and `~`. The result may be relative.
pub(crate) fn expand_path(text: &str, caller: &Caller) -> Result<PathBuf, Error> {
    let value = |name: &str| match name {
        "PWD" => Ok(caller.cwd.as_os_str()),
        _ => caller.var(name).ok_or_else(|| {
            Error::new(format!("${{{name}}} is unset or empty"))
                .hint(format!("set {name}, or remove this entry"))
        }),
    };
    let filled = PathBuf::from(Template::parse(text)?.fill(value)?);
    if text.starts_with('~') { without_tilde(&filled, caller) } else { Ok(filled) }
}

/// Fills in the caller's `${NAME}` and `${NAME:-default}`. Values are not searched for more.
pub(super) fn fill(text: &str, caller: &Caller) -> Result<String, Error> {
    let value = |name: &str| {
        caller.var(name).ok_or_else(|| {
            Error::new(format!("${{{name}}} is unset or empty"))
                .hint(format!("set {name}, or write ${{{name}:-default}}"))
        })
    };
    Ok(Template::parse(text)?.fill(value)?.to_string_lossy().into_owned())
}

/// A path as a manifest spells it.
pub(super) fn path(text: &str, folder: &Path, caller: &Caller) -> Result<PathBuf, Error> {
    checked_path(text, &folder.join(expand_path(text, caller)?))
}

/// Refuses text that looks like a slip, unless a file has that very name: it would match nothing, in silence.
pub(super) fn checked_path(text: &str, path: &Path) -> Result<PathBuf, Error> {
    if text.is_empty() {
        return Err(Error::new("a path cannot be empty").hint("write \".\" for the folder itself"));
    }
    if path.as_os_str().len() > MAX_PATH {
        return Err(Error::new(format!("a path is at most {MAX_PATH} bytes long")));
    }
    match slip(text) {
        Some(error) if path.symlink_metadata().is_err() => Err(error),
        _ => Ok(normal(path)),
    }
}

fn slip(text: &str) -> Option<Error> {
    let shell_variable = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '(');
    let braces = text
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}'))
        .any(|(inside, _)| inside.contains(','));
    let (fault, hint) = if text.contains(['\\', '\u{8}', '\u{c}', '\u{1b}', '\t', '\r', '\n']) {
        ("has a backslash, or an escape that one began", "separate folders with /")
    } else if matches!(text.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'/', ..]) {
        ("starts with a Windows drive", "give the Linux path; under WSL, C: is /mnt/c")
    } else if text.contains("://") {
        ("is a URL, not a path", "give a path; hosts belong in `network`")
    } else if text.contains(['*', '?', '[']) || braces {
        (
            "looks like a glob, and paths are not globs",
            "name each file or folder; a folder covers all that is in it",
        )
    } else if text.trim() != text {
        ("starts or ends with white space", "remove it")
    } else if text.contains(is_unsafe) || text.contains('\u{a0}') {
        ("holds an invisible character", "type the path again")
    } else if text.starts_with(CURLY_QUOTES) || text.starts_with(['"', '\'']) {
        ("has quotes of its own", "remove the inner quotes")
    } else if text.contains(", ") {
        ("looks like several paths", "give each path as an entry of its own")
    } else if text.split('$').skip(1).any(shell_variable) || text.starts_with('%') {
        ("seems to hold a variable", "in a manifest, write a variable with braces: ${HOME}")
    } else if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
        ("starts with `~` and a name", "write ~/ for your own home, and another user's home in full")
    } else {
        return None;
    };
    Some(Error::new(format!("`{text}` {fault}")).hint(hint))
}

/// An entry of `exec`: a bare name to find on the `PATH`, or a path.
pub(super) fn program(text: &str, folder: &Path, caller: &Caller) -> Result<PathBuf, Error> {
    let expanded = expand_path(text, caller)?;
    if is_bare(expanded.as_os_str()) {
        bare_program(&expanded.to_string_lossy())
    } else {
        checked_path(text, &folder.join(expanded))
    }
}

pub(super) fn is_bare(program: &OsStr) -> bool {
    program != "." && program != ".." && !program.as_encoded_bytes().contains(&b'/')
}

pub(super) fn bare_program(text: &str) -> Result<PathBuf, Error> {
    match text.trim() {
        "" => Err(Error::new("a program's name cannot be empty")),
        "*" => Err(Error::new("`exec` takes no globs").hint("remove the key to allow any program")),
        name if name.contains([' ', ',']) => Err(Error::new(format!("`{name}` is not one program's name"))
            .hint("give each program as an entry of its own, without arguments")),
        "[" => Ok("[".into()),
        name => slip(name).map_or(Ok(name.into()), Err),
    }
}

/// A command's program. A relative path starts at the manifest's folder, wherever the caller stands.
pub(super) fn first_word(text: &str, folder: &Path, caller: &Caller) -> Result<Template, Error> {
    let text = text.trim();
    if text.is_empty() {
        return Err(Error::new("the command's first word is empty").hint("name a program"));
    }
    if (text.contains('\\') || text.contains(is_unsafe))
        && let Some(error) = slip(text)
    {
        return Err(error);
    }
    let (base, rest) = match text.strip_prefix("~/") {
        Some(rest) => (without_tilde(Path::new("~"), caller)?, rest),
        None if !text.contains('/') || text.starts_with('/') || text.starts_with("${") => {
            return Template::parse(text);
        }
        None => (folder.to_owned(), text.trim_start_matches("./")),
    };
    Ok(Template::parse(rest)?.after(normal(&base).join("")))
}

pub(super) fn agent_name(text: &str) -> Result<String, Error> {
    let name = text.trim();
    if name.is_empty()
        || name.len() > MAX_AGENT_NAME
        || name.starts_with('.')
        || name.contains(|c| c == '/' || is_unsafe(c))
    {
        return Err(Error::new(format!("`{name}` cannot be an agent's name")).hint(format!(
            "use 1 to {MAX_AGENT_NAME} bytes of visible text, with no / and no dot at the start"
        )));
    }
    Ok(name.to_owned())
}

pub(super) fn variable(text: &str) -> Result<String, Error> {
    let name = text.trim();
    match name.split_once('=') {
        _ if is_variable(name) => Ok(name.to_owned()),
        Some((name, _)) => Err(Error::new(format!("`{name}=...` is more than a variable's name"))
            .hint(format!("to set a value, write env = {{ {name} = \"...\" }}"))),
        None => Err(Error::new(format!("`{name}` is not a variable's name"))
            .hint("name each variable in full, with letters, digits and _, and without $")),
    }
}

/// A key of `files`, as a path below the home.
pub(super) fn home_file(text: &str) -> Result<PathBuf, Error> {
    let below =
        text.strip_prefix("~/").or(text.strip_prefix("${HOME}/")).filter(|below| !below.ends_with('/'));
    match below.map(|below| normal(Path::new(below))) {
        Some(path) if is_plain(&path) && !path.to_string_lossy().contains(['\0', '$']) => {
            slip(text).map_or(Ok(path), Err)
        }
        _ => Err(Error::new(format!("`{text}` is not a file in the box's home"))
            .hint("write it as \"~/.tool/config\", with no `..` and no variables")),
    }
}

/// Whether a path is made of names alone, and so stays below whatever it is joined to.
fn is_plain(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

pub(crate) fn device(text: &str) -> Result<String, Error> {
    let name = text.trim();
    let path = normal(Path::new(name.strip_prefix("/dev/").unwrap_or(name)));
    if name.eq_ignore_ascii_case("gpu") {
        Ok("gpu".to_owned())
    } else if !is_plain(&path) || slip(name).is_some() {
        Err(Error::new(format!("`{name}` is not a device"))
            .hint("write \"gpu\", or one name below /dev, such as \"kvm\""))
    } else if OWN_DEVICES.iter().any(|own| path.starts_with(own)) {
        Err(Error::new(format!("the host's /dev/{} is never handed in", path.display()))
            .hint("remove it: the box has terminals and shared memory of its own"))
    } else {
        Ok(path.to_string_lossy().into_owned())
    }
}

pub(super) fn pinned_name(text: &str) -> Result<HostName, Error> {
    match Host::with_port(text.trim())? {
        (host, _) if host.is_localhost() => Err(Error::new("`localhost` always means the loopback")),
        (Host::Name(name), None) => Ok(name),
        _ => Err(Error::new(format!("`{text}` is not a plain host name"))
            .hint("write \"api.test\" = \"127.0.0.1:8080\"")),
    }
}

pub(super) fn pin(text: &str) -> Result<Pin, Error> {
    let (Host::Address(address), port) = Host::with_port(text.trim())? else {
        return Err(Error::new(format!("`{text}` is not an address"))
            .hint("write \"127.0.0.1\" or \"127.0.0.1:8080\""));
    };
    check_dialable(address)?;
    Ok(Pin { address, port })
}

/// An image's name goes into other programs' arguments and files, so it may hold only what such names do.
pub(super) fn image(text: &str) -> Result<String, Error> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    match is_plain && text.len() <= 512 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        true => Ok(text.to_owned()),
        false => Err(Error::new(format!("`{}` is not the name of an image", crate::printable(text)))
            .hint("write it as registry.example/team/agent:1.2")),
    }
}
