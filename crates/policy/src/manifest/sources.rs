//! Reads where a key comes from. What is written there may be the key itself, so no error repeats it.

use std::path::{Path, PathBuf};

use super::field::Field;
use super::{file, values};
use crate::path::follow;
use crate::template::is_variable;
use crate::text::shell_path;
use crate::{
    Caller, Error, KeySource, Policy, Role, Source, Template, ToolServer, Transport, is_script, keylike,
};

/// A script may be a compiled program.
const MAX_PULLED_IN: u64 = 256 << 20;

pub(super) fn one_or_more(field: &Field) -> Result<Vec<KeySource>, Error> {
    if field.is_list() { field.list()?.iter().map(one).collect() } else { Ok(vec![one(field)?]) }
}

pub(super) fn one(field: &Field) -> Result<KeySource, Error> {
    let source = field.concealed().read(|text| {
        let (kind, rest) = text.split_once(':').unwrap_or_default();
        match (kind.trim().to_ascii_lowercase().as_str(), rest.trim()) {
            ("env", name) if is_name(name, field.caller) => Ok(KeySource::Env(name.to_owned())),
            ("file", path) => Ok(KeySource::File(path.into())),
            ("command", line) if !line.is_empty() => Ok(KeySource::Command(line.to_owned())),
            _ => Err(not_a_source(field, text)),
        }
    })?;
    field.read(|_| match source {
        KeySource::Env(_) => Ok(source),
        KeySource::File(path) => {
            values::path(&path.to_string_lossy(), field.folder(), field.caller).map(KeySource::File)
        }
        KeySource::Command(line) => anchor(&line, field.folder(), field.caller).map(KeySource::Command),
    })
}

/// `env:$GH_TOKEN` in a shell's here-document leaves a token there, and it is a valid name.
fn is_name(name: &str, caller: &Caller) -> bool {
    let is_token = keylike::word(name) && name.contains(|c: char| c.is_ascii_digit());
    is_variable(name) && (!is_token || caller.var(name).is_some())
}

fn not_a_source(field: &Field, text: &str) -> Error {
    let name = text.trim().trim_start_matches("env:").trim_matches(['$', '{', '}']);
    let is_plain = name.chars().all(|c| c.is_ascii_uppercase() || c == '_') && keylike::name(name);
    let hint = match is_plain || field.caller.var(name).is_some() {
        true => format!("write \"env:{name}\""),
        false if text.trim().is_empty() && field.name == "key" => {
            "leave `key` out if the server needs none".to_owned()
        }
        false => {
            "keep the key elsewhere, and write \"env:NAME\", \"file:PATH\" or \"command:LINE\"".to_owned()
        }
    };
    Error::new(format!("`{}` says where a key comes from, and cannot hold one", field.name)).hint(hint)
}

/// A shell's line in pieces, each as it is written and without its quotes. A piece is a word, or what parts two.
fn pieces(line: &str) -> Vec<(String, String)> {
    let (mut pieces, mut written, mut plain, mut quote) = (Vec::new(), String::new(), String::new(), None);
    for c in line.chars() {
        match (quote, c) {
            (None, _) if c.is_whitespace() || ";|&()<>`".contains(c) => {
                pieces.push((std::mem::take(&mut written), std::mem::take(&mut plain)));
                pieces.push((c.into(), String::new()));
                continue;
            }
            (None, '"' | '\'') => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => plain.push(c),
        }
        written.push(c);
    }
    pieces.push((written, plain));
    pieces
}

/// The command runs away from the workspace, so the files that it names there get their whole paths. What counts
/// as such a name never depends on which files exist: a box may have made them.
fn anchor(line: &str, folder: &Path, caller: &Caller) -> Result<String, Error> {
    let mut anchored = String::new();
    for (written, word) in pieces(line) {
        let is_program = anchored.is_empty() && word.contains('/') && !word.contains(['$', '=', '~']);
        let path = match word.strip_prefix("${PWD}/").or(word.strip_prefix("$PWD/")) {
            Some(below) => caller.cwd.join(below),
            None if word.starts_with("./") || word.starts_with("../") => folder.join(&word),
            None if is_program && !word.starts_with('/') => folder.join(&word),
            None => {
                anchored += &written;
                continue;
            }
        };
        if !path.is_file() {
            return Err(Error::new(format!("the command names `{word}`, which is not a file"))
                .hint(format!("its relative paths start at {}", folder.display())));
        }
        anchored += &shell_path(&values::normal(&path));
    }
    Ok(anchored)
}

/// A server's program, and those arguments that are scripts. Its other arguments may be data, which changes.
fn code_of(server: &ToolServer, caller: &Caller) -> Vec<PathBuf> {
    let Transport::Stdio { command, folder, .. } = &server.transport else { return Vec::new() };
    let path = |word: &Template| {
        Some(values::normal(&folder.join(values::expand_path(&word.written(), caller).ok()?)))
    };
    let program = command.first().filter(|word| word.written().contains('/')).and_then(path);
    program
        .into_iter()
        .chain(command.iter().skip(1).filter_map(path).filter(|path| is_script(path)))
        .collect()
}

/// Adds the authorities to what is trusted and guarded. So too the files that its commands, its approver and its tool
/// servers run, if they lie beside a manifest or in a writable grant.
pub(super) fn pull_in(policy: &mut Policy, caller: &Caller) -> Result<(), Error> {
    let lines = policy.key_sources().filter_map(|(source, _)| match source {
        KeySource::Command(line) => Some(line),
        _ => None,
    });
    let path = |(_, word): (String, String)| match ["~/", "$HOME/", "${HOME}/"]
        .iter()
        .find_map(|home| word.strip_prefix(home))
    {
        Some(below) => caller.home.join(below),
        None => PathBuf::from(word),
    };
    let is_in_reach = |path: &PathBuf| {
        let folders = policy.sources.iter().filter_map(|source| source.path.parent());
        let boxes = policy.tools.iter().filter_map(ToolServer::capabilities).chain([&policy.capabilities]);
        let writable = boxes.flat_map(|granted| &granted.fs_write).map(|grant| grant.value.as_path());
        let real = follow(path, true);
        folders.chain(writable).any(|folder| {
            path.starts_with(folder) || path.is_absolute() && real.starts_with(follow(folder, true))
        })
    };
    let approver = policy.approver.iter().map(PathBuf::from);
    let inside = policy.approver.iter().flat_map(|word| pieces(&word.to_string_lossy())).map(path);
    let servers = policy.tools.iter().flat_map(|server| code_of(server, caller));
    let scripts = lines.flat_map(|line| pieces(line)).map(path).chain(approver).chain(inside).chain(servers);
    let scripts = scripts.filter(is_in_reach);
    let authorities = policy.network.ca_files.iter().map(|file| (file.value.clone(), Role::Authority));
    let files: Vec<_> = scripts.map(|path| (path, Role::Script)).chain(authorities).collect();
    for (path, role) in files {
        if path.is_file() && policy.sources.iter().all(|source| source.path != path) {
            policy.sources.push(Source { bytes: file::read_up_to(&path, MAX_PULLED_IN)?, path, role });
        }
    }
    Ok(())
}
