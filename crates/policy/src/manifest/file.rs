//! One manifest file: its bytes, its syntax, and errors that point into it.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use toml_edit::{Document, DocumentMut, TomlError};

use super::conceal::conceal;
use super::field::{Field, MAX_ENTRIES};
use super::keys::{self, Key};
use super::unknown;
use crate::text::is_unsafe;
use crate::{Caller, Error, Origin, Policy, Profile, Role, Source, printable};

const MAX_BYTES: u64 = 1 << 20;
/// How many characters an excerpt shows on each side of the fault.
const MAX_CONTEXT: usize = 60;
/// `O_NONBLOCK | O_NOCTTY`, on both x86_64 and aarch64.
const NO_WAITING: i32 = 0o4000 | 0o400;
pub(super) const CURLY_QUOTES: [char; 6] = ['“', '”', '„', '‘', '’', '‚'];

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    read_up_to(path, MAX_BYTES)
}

/// Reads a regular file of bounded size. Anything else is not even opened: a device may act on that.
pub(super) fn read_up_to(path: &Path, most: u64) -> Result<Vec<u8>, Error> {
    let cannot = |cause: io::Error| {
        let error = Error::new(format!("cannot read {}: {cause}", path.display()));
        if cause.kind() == io::ErrorKind::NotFound {
            error.hint("correct the path, or make that file")
        } else {
            error
        }
    };
    let size = |found: fs::Metadata| match found.len() {
        _ if !found.is_file() => Err(Error::new(format!("{} is not a regular file", path.display()))
            .hint("a manifest is a file on disk, not a folder, a pipe or a device")),
        size if size > most => {
            Err(Error::new(format!("{} is too large for a manifest: over {most} bytes", path.display())))
        }
        size => Ok(size),
    };
    size(fs::metadata(path).map_err(cannot)?)?;
    let file = OpenOptions::new().read(true).custom_flags(NO_WAITING).open(path).map_err(cannot)?;
    let size = size(file.metadata().map_err(cannot)?)?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).map_err(cannot)?;
    Ok(bytes)
}

/// A file that is valid TOML.
pub(super) struct File {
    pub(super) source: Source,
    /// The name of the built-in profile that this is. A profile is no file on disk.
    pub(super) profile: Option<&'static str>,
    pub(super) max_entries: usize,
    path: Arc<Path>,
    document: Document<String>,
    line_ends: Vec<usize>,
}

impl File {
    /// A `private` file may be any file of the user's, so it is quoted only if it is plainly a manifest.
    pub(super) fn new(source: Source, private: bool) -> Result<File, Error> {
        let path = &source.path;
        let text = decode(&source)?;
        let withheld = |at: Option<Range<usize>>| {
            let line = line_of(&text, at.map_or(0, |span| span.start));
            Error::new(format!("{}:{line} is not part of a valid manifest", path.display())).hint(
                "it is not quoted, as a folder's own manifest could point at any file; \
                 to see why, run `stockade audit --config stockade.toml`",
            )
        };
        let document = match Document::parse(text.clone()) {
            Ok(document) => document,
            Err(error) if private => return Err(withheld(error.span())),
            Err(error) => return Err(syntax(&error, path, &text)),
        };
        let ours = |name: &str| keys::is_table(name) || keys::find("", name).is_some();
        if private && let Some((name, _)) = document.iter().find(|(name, _)| !ours(name)) {
            return Err(withheld(document.key(name).and_then(toml_edit::Key::span)));
        }
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let path = path.as_path().into();
        Ok(File { path, source, profile: None, max_entries: MAX_ENTRIES, document, line_ends })
    }

    pub(super) fn of_profile(profile: &'static Profile) -> Result<File, Error> {
        let source = Source {
            path: format!("profile {}", profile.name).into(),
            bytes: profile.text.into(),
            role: Role::Manifest,
        };
        Ok(File { profile: Some(profile.name), ..File::new(source, false)? })
    }

    pub(super) fn into_document(self) -> DocumentMut {
        self.document.into_mut()
    }

    pub(super) fn apply_to(&self, policy: &mut Policy, caller: &Caller) -> Result<(), Error> {
        let mut fields = self.fields(caller)?;
        // `command` clears an inherited `goal_command`, but not this file's own.
        fields.sort_by_key(|(key, _)| key.name == "goal_command");
        fields.iter().try_for_each(|(key, field)| (key.set)(policy, field))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.document.contains_key(key)
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn top<'a>(&'a self, caller: &'a Caller) -> Vec<Field<'a>> {
        Field::all_of(self.document.as_table(), self, caller)
    }

    /// Every key that the file sets. One that is not known is an error.
    pub(super) fn fields<'a>(&'a self, caller: &'a Caller) -> Result<Vec<(&'static Key, Field<'a>)>, Error> {
        let mut found = Vec::new();
        for top in self.top(caller) {
            let (table, fields) =
                if keys::is_table(top.name) { (top.name, top.section()?) } else { ("", vec![top]) };
            for field in fields {
                let key = keys::find(table, field.name)
                    .ok_or_else(|| field.at_name(unknown::key(table, field.name)))?;
                if key.name == "model_command" || key.name == "command" {
                    let is_command =
                        |(other, _): &(&Key, _)| ["command", "model_command"].contains(&other.name);
                    if found.iter().any(is_command) {
                        let twice = Error::new("`command` and `model_command` are two names for one key");
                        return Err(field.at_name(twice.hint("keep one of them")));
                    }
                }
                found.push((key, field));
            }
        }
        Ok(found)
    }

    pub(super) fn origin(&self, span: &Range<usize>) -> Origin {
        if let Some(name) = self.profile {
            return Origin::BuiltIn(format!("profile {name}").into());
        }
        let line = self.line_ends.partition_point(|end| *end < span.start) + 1;
        Origin::Manifest { file: self.path.clone(), line: u32::try_from(line).unwrap_or(u32::MAX) }
    }

    /// What is at `span` is blanked if it `may_be_key`, and so is the rest of its line.
    pub(super) fn locate(&self, error: Error, span: &Range<usize>, may_be_key: bool) -> Error {
        Error { excerpt: Some(excerpt(&self.path, self.document.raw(), span, may_be_key)), ..error }
    }
}

/// The text, as if it had been saved without a byte order mark and with Unix line ends.
pub(super) fn decode(source: &Source) -> Result<String, Error> {
    let (path, bytes) = (source.path.display(), source.bytes.as_slice());
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, 0, ..] | [_, 0, _, 0, ..] = bytes {
        return Err(Error::new(format!("{path} is saved as UTF-16 or UTF-32")).hint("save it as UTF-8"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count() + 1;
        Error::new(format!("{path}:{line} is not valid UTF-8")).hint("save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The parser's complaint, with the likely cause if the line shows one.
fn syntax(error: &TomlError, path: &Path, text: &str) -> Error {
    let span = error.span().unwrap_or(0..0);
    let (before, after) = around(text, span.start);
    let line = [before, after].concat();
    let odd = line.chars().find(|&c| !" \t".contains(c) && (c.is_whitespace() || is_unsafe(c)));
    let hint = if line.contains(CURLY_QUOTES) {
        "this line has curly quotes, as word processors make them; use straight ones (\")".to_owned()
    } else if odd == Some('\r') {
        "this line ends in a lone carriage return; save the file with LF or CRLF line ends".to_owned()
    } else if let Some(c) = odd {
        format!(
            "this line has an invisible character, U+{:04X}; remove it, or type a plain space",
            u32::from(c)
        )
    } else if line.contains('\\') {
        "a backslash starts an escape; write paths with /, and put other backslashes in 'single quotes'"
            .to_owned()
    } else if error.message().contains("duplicate") {
        "give each key and each table once, with all the entries of a list in one place".to_owned()
    } else {
        "a manifest is TOML: `[table]` lines, `key = \"text\"`, `key = [\"a\", \"b\"]` and `# comments`"
            .to_owned()
    };
    let error = Error::new(format!("the manifest is not valid TOML: {}", error.message())).hint(hint);
    Error { excerpt: Some(excerpt(path, text, &span, false)), ..error }
}

fn line_of(text: &str, at: usize) -> usize {
    text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1
}

/// The line that holds byte `at`, split there.
fn around(text: &str, at: usize) -> (&str, &str) {
    let (before, after) = text.split_at(text.floor_char_boundary(at));
    (before.rsplit('\n').next().unwrap_or(""), after.split('\n').next().unwrap_or(""))
}

/// The file's name and the first line of `span`, underlined, shortened and made printable.
fn excerpt(path: &Path, text: &str, span: &Range<usize>, may_be_key: bool) -> String {
    let start = span.start.min(text.trim_end_matches('\n').len());
    let (before, after) = around(text, start);
    let line = [before, after].concat();
    let line = conceal(&line, if may_be_key { before.len()..line.len() } else { 0..0 });
    let (before, after) = line.split_at(line.floor_char_boundary(before.len()));
    let (fault, after) = after.split_at(after.floor_char_boundary(span.len()));
    let show = |piece: &str| printable(&piece.replace('\t', " ")).into_owned();
    let head = |piece: &str| match piece.char_indices().nth(MAX_CONTEXT) {
        Some((cut, _)) => show(piece.split_at(cut).0) + "...",
        None => show(piece),
    };
    let before = match before.char_indices().nth_back(MAX_CONTEXT) {
        Some((cut, _)) => format!("...{}", show(before.split_at(cut).1)),
        None => show(before),
    };
    let (fault, name) = (head(fault), path.to_string_lossy());
    let underline = AnnotationKind::Primary.span(before.len()..before.len() + fault.len());
    let snippet = Snippet::source([before, fault, head(after)].concat())
        .line_start(line_of(text, start))
        .path(printable(&name))
        .annotation(underline);
    Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)])
}
