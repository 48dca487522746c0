//! Finds the program to start, and the interpreters that a script needs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Place, shell_word};

use crate::disk::{self, Disk, Kind, Resolved};
use crate::error::shown;
use crate::layout::{Layout, built_in};
use crate::toolchains::Toolchains;
use crate::{CommandError, Error, locate};

/// The kernel reads this much of a file to find its `#!` line.
const HEAD: usize = 256;

/// The kernel follows no more interpreters than this.
const MAX_INTERPRETERS: usize = 5;

pub(crate) const EXECUTABLE: Kind = Kind::File { executable: true };

/// The interpreter and its one argument, as the kernel reads them from the start of a file.
pub fn interpreter(head: &[u8]) -> Option<(PathBuf, Option<OsString>)> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let text = head.get(..HEAD).unwrap_or(head).strip_prefix(b"#!")?;
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let is_cut = end.is_none() && head.len() >= HEAD;
    let line = text.get(..end.unwrap_or(text.len()))?;
    let line = line.get(line.iter().position(|byte| !is_blank(byte))?..)?;
    let (name, rest) = line.split_at_checked(line.iter().position(is_blank).unwrap_or(line.len()))?;
    // A name that may have been cut short is refused. An argument is not, and loses the buffer's last byte.
    let rest = if is_cut { rest.split_last()?.1 } else { rest };
    let first = rest.iter().position(|byte| !is_blank(byte));
    let last = rest.iter().rposition(|byte| !is_blank(byte));
    let argument = first.zip(last).and_then(|(first, last)| rest.get(first..=last));
    Some((OsStr::from_bytes(name).into(), argument.map(|bytes| OsStr::from_bytes(bytes).into())))
}

/// What a script runs on: its interpreter and, if that is `env`, the program that `env` looks for.
pub(crate) fn interpreters(script: &Path) -> Vec<PathBuf> {
    let Some((program, argument)) = disk::head(script, HEAD).and_then(|head| interpreter(&head)) else {
        return Vec::new();
    };
    let argument = argument.filter(|_| program.ends_with("env")).unwrap_or_default();
    let text = argument.as_bytes();
    let mut words = text.strip_prefix(b"-S").unwrap_or(text).split(u8::is_ascii_whitespace);
    let named = words.find(|word| !word.is_empty() && !word.starts_with(b"-") && !word.contains(&b'='));
    [program].into_iter().chain(named.map(|word| OsStr::from_bytes(word).into())).collect()
}

pub(crate) fn is_bare(name: &Path) -> bool {
    !name.as_os_str().as_bytes().contains(&b'/')
}

/// Each place where a name may be, in the order of the search.
fn places<'a>(name: &'a Path, search: &'a [PathBuf], cwd: &Path) -> impl Iterator<Item = PathBuf> + use<'a> {
    let direct = (!is_bare(name)).then(|| cwd.join(name));
    direct.into_iter().chain(search.iter().filter(|_| is_bare(name)).map(move |folder| folder.join(name)))
}

/// What the host has at each of those places. Links are not checked.
pub(crate) fn candidates<'a>(
    disk: &'a Disk,
    name: &'a Path,
    search: &'a [PathBuf],
    cwd: &Path,
) -> impl Iterator<Item = (PathBuf, Resolved)> + use<'a> {
    places(name, search, cwd)
        .filter_map(|path| disk.resolve(&path).ok().map(|found| (path, found)))
        .filter(|(_, found)| found.kind != Kind::Missing)
}

/// Finds the command, and shows it if the box would not see it. Returns the path to start it by, and its file.
pub(crate) fn find(
    layout: &mut Layout,
    toolchains: &mut Toolchains,
    name: &Path,
    search: &[PathBuf],
) -> Result<(PathBuf, PathBuf), CommandError> {
    let (path, found) = match first_runnable(layout, name, search) {
        Ok(runnable) => runnable,
        Err(fault) => return in_kept_home(layout, name, search).ok_or(fault),
    };
    show(layout, toolchains, &found, search, MAX_INTERPRETERS);
    Ok((path.components().collect(), found.path))
}

/// A program that an earlier run installed in the persistent home. Its links mean what they do in the box.
fn in_kept_home(layout: &Layout, name: &Path, search: &[PathBuf]) -> Option<(PathBuf, PathBuf)> {
    places(name, search, &layout.caller.cwd).find_map(|path| {
        let file = locate::resolve(&layout.view, &path);
        let is_kept = matches!(layout.place(&file), Some(Place::Kept(_)));
        let stored = locate::backing(&layout.view, &file).filter(|_| is_kept)?;
        (layout.disk.kind(&stored) == EXECUTABLE).then_some((path, file))
    })
}

/// As a shell does, the search goes on past a match that cannot run, and reports it if no other can.
fn first_runnable(
    layout: &Layout,
    name: &Path,
    search: &[PathBuf],
) -> Result<(PathBuf, Resolved), CommandError> {
    let mut first_fault = None;
    for (path, found) in candidates(layout.disk, name, search, &layout.caller.cwd) {
        match fault(layout, &path, &found) {
            None => return Ok((path, found)),
            Some(_) if found.kind == Kind::Folder && is_bare(name) => {}
            Some(fault) => first_fault = first_fault.or(Some(fault)),
        }
    }
    let (cause, fix) = match is_bare(name) {
        true if name.as_os_str().as_bytes().contains(&b' ') => {
            ("command not found", "give the program and each argument as a word of its own")
        }
        true => ("command not found", "install it, add its folder to PATH, or give its full path"),
        false => ("no such file", "check the path; a relative one starts from where you stand"),
    };
    let missing =
        || CommandError::NotFound { command: name.to_owned(), cause: cause.into(), fix: fix.into() };
    Err(first_fault.unwrap_or_else(missing))
}

fn fault(layout: &Layout, path: &Path, found: &Resolved) -> Option<CommandError> {
    let command = path.components().collect();
    if let Some(hidden) = found.trail().chain([&found.path]).find_map(|step| layout.hider(step)) {
        let cause = format!("{} is hidden from the box ({})", shown(&hidden.value), hidden.origin);
        return Some(CommandError::NotFound { command, cause, fix: "move the program, or hide less".into() });
    }
    // A box's link to something that the box sees anyway gives nothing away.
    if !layout.shows(&found.path)
        && let Err(Error::BoxLink { link, target, .. }) = layout.disk.check(found)
    {
        let cause = format!("{} is a link that a boxed program may have made", shown(&link));
        let fix = format!("if you do mean {}, run it by that path", shown(&target));
        return Some(CommandError::NotFound { command, cause, fix });
    }
    let (cause, fix) = match found.kind {
        EXECUTABLE => return None,
        Kind::File { .. } => {
            let file = found.path.to_string_lossy();
            ("not executable", format!("run `chmod +x {}`, or name its interpreter first", shell_word(&file)))
        }
        _ => ("not a program", "name an executable file".to_owned()),
    };
    Some(CommandError::NotExecutable { command, cause: cause.into(), fix })
}

fn show(
    layout: &mut Layout,
    toolchains: &mut Toolchains,
    program: &Resolved,
    search: &[PathBuf],
    depth: usize,
) {
    let origin = built_in("the command");
    if layout.disk.check(program).is_ok() {
        layout.add_trail(program, &origin);
    }
    // What a file in a grant says must not widen the box.
    if layout.is_granted(&program.path) {
        return;
    }
    toolchains.show_program(layout, program, &origin);
    for name in interpreters(&program.path) {
        if depth > 0
            && !layout.disk.made_in_a_box(&program.path)
            && let Ok((_, next)) = first_runnable(layout, &name, search)
        {
            show(layout, toolchains, &next, search, depth - 1);
        }
    }
}
