//! Changes as a patch in git's form, or as a table. What git has no form for goes on lines that start with `#`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stockade_held::{Change, Hunk, Kind, Line, Node, Patch, Side, What};
use stockade_policy::printable;
use stockade_record::path_text;

use super::{Row, counts};
use crate::summary::counted;

const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const WARNING: &str = "1;33";
const CYAN: &str = "36";
/// The column of names in the table, and the longest bar.
const NAME_WIDTH: usize = 44;
const BAR_WIDTH: usize = 24;
/// The most refs that are named in the line for a git folder.
const MAX_REFS: usize = 5;
const NO_NEWLINE: &[u8] = b"\\ No newline at end of file\n";

pub(super) struct Printer<'a> {
    cwd: &'a Path,
    colour: bool,
    is_terminal: bool,
    raw: bool,
    /// Whether a line was not written as it is.
    pub escaped: bool,
    /// Files, lines added and lines removed, in the table so far.
    totals: (u64, usize, usize),
}

impl<'a> Printer<'a> {
    pub fn new(cwd: &'a Path, colour: bool, is_terminal: bool, raw: bool) -> Printer<'a> {
        Printer { cwd, colour, is_terminal, raw, escaped: false, totals: (0, 0, 0) }
    }

    fn paint(&self, colour: &str, text: &str) -> String {
        if self.colour && !text.is_empty() { format!("\x1b[{colour}m{text}\x1b[m") } else { text.to_owned() }
    }

    fn say(&self, out: &mut impl Write, colour: &str, text: &str) -> io::Result<()> {
        writeln!(out, "{}", self.paint(colour, text))
    }

    pub fn patch(&mut self, out: &mut impl Write, row: &Row) -> io::Result<()> {
        let Row { change, patch, .. } = row;
        let shown = name(&change.path, self.cwd);
        for mark in marks(row) {
            self.say(out, WARNING, &format!("# {shown}: {mark}"))?;
        }
        let for_git = |node: &&Node| matches!(node.what, What::File | What::Link);
        if change.old.iter().chain(&change.new).any(|node| !for_git(&node)) {
            self.say(out, BOLD, &format!("# {shown}: {}", in_words(change)))?;
        }
        let (old, new) = (change.old.as_ref().filter(for_git), change.new.as_ref().filter(for_git));
        if old.is_none() && new.is_none() {
            return Ok(());
        }
        let side = |letter: &str, path: &Path| {
            let path = path.strip_prefix(self.cwd).or(path.strip_prefix("/")).unwrap_or(path);
            quoted(&Path::new(letter).join(path))
        };
        let (a, b) = (side("a", change.old_path()), side("b", &change.path));
        let mode = |node: &Node| if node.what == What::Link { 0o120000 } else { 0o100000 | node.mode };
        let mut head = vec![format!("diff --git {a} {b}")];
        match (old.map(mode), new.map(mode)) {
            (None, Some(new)) => head.push(format!("new file mode {new:o}")),
            (Some(old), None) => head.push(format!("deleted file mode {old:o}")),
            (Some(old), Some(new)) if old != new => {
                head.extend([format!("old mode {old:o}"), format!("new mode {new:o}")])
            }
            _ => {}
        }
        if let Kind::Renamed { from } = &change.kind {
            let from = format!("rename from {}", name(from, self.cwd));
            head.extend(["similarity index 100%".into(), from, format!("rename to {shown}")]);
        }
        let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
        // As git does, so that `patch` finds the end of a name.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        match patch {
            Patch::Text(hunks) if !hunks.is_empty() => {
                head.extend([format!("--- {a}{}", end(a)), format!("+++ {b}{}", end(b))]);
            }
            Patch::Binary => head.push(format!("Binary files {a} and {b} differ")),
            Patch::TooLarge => {
                head.push(format!("Files {a} and {b} differ, and are too large to show ({})", sizes(change)))
            }
            Patch::Text(_) | Patch::Gone => {}
        }
        head.iter().try_for_each(|line| self.say(out, BOLD, line))?;
        let Patch::Text(hunks) = patch else { return Ok(()) };
        for hunk in hunks {
            self.say(out, CYAN, &heading(hunk))?;
            hunk.lines.iter().try_for_each(|line| self.line(out, line))?;
        }
        Ok(())
    }

    /// A pipe often ends at a terminal, so there too, only what cannot steer one is left as it is.
    fn line(&mut self, out: &mut impl Write, line: &Line) -> io::Result<()> {
        let body = line.bytes.strip_suffix(b"\n").unwrap_or(&line.bytes);
        let is_harmless = || {
            let text = String::from_utf8_lossy(body.strip_suffix(b"\r").unwrap_or(body));
            text.split(['\t', '\x0c', '\u{feff}']).all(|piece| printable(piece) == piece)
        };
        if !self.is_terminal && (self.raw || is_harmless()) {
            return out.write_all(&plain_line(line));
        }
        self.escaped = true;
        let text = path_text(Path::new(std::ffi::OsStr::from_bytes(body)));
        let text =
            format!("{}{}", sign(line), text.split('\t').map(printable).collect::<Vec<_>>().join("\t"));
        match line.side {
            Side::Both => writeln!(out, "{text}")?,
            Side::Old => self.say(out, RED, &text)?,
            Side::New => self.say(out, GREEN, &text)?,
        }
        if line.bytes.ends_with(b"\n") { Ok(()) } else { out.write_all(NO_NEWLINE) }
    }

    pub fn stat(&mut self, out: &mut impl Write, row: &Row) -> io::Result<()> {
        let change = row.change;
        let mut shown = name(&change.path, self.cwd);
        if let Kind::Renamed { from } = &change.kind {
            shown = format!("{} => {shown}", name(from, self.cwd));
        }
        let (added, removed) = counts(&row.patch).unwrap_or_default();
        self.totals = (self.totals.0 + 1, self.totals.1 + added, self.totals.2 + removed);
        let bar = |sign: &str, count: usize| {
            sign.repeat((count * BAR_WIDTH).div_ceil((added + removed).max(BAR_WIDTH)))
        };
        let (plus, minus) = (self.paint(GREEN, &bar("+", added)), self.paint(RED, &bar("-", removed)));
        let amount = match row.patch {
            Patch::Binary => format!("  Bin {}", sizes(change)),
            Patch::TooLarge => format!("  Big {}", sizes(change)),
            _ => format!("{:5} {plus}{minus}", added + removed),
        };
        let words = in_words(change);
        let words = if words.is_empty() { words } else { format!("  ({words})") };
        writeln!(out, " {shown:NAME_WIDTH$} |{}{words}", amount.trim_end())?;
        marks(row).iter().try_for_each(|mark| self.say(out, WARNING, &format!("   ! {mark}")))
    }

    pub fn total(&self, out: &mut impl Write) -> io::Result<()> {
        let (files, added, removed) = self.totals;
        let (added, removed) = (counted(added as u64, "insertion"), counted(removed as u64, "deletion"));
        writeln!(out, " {} changed, {added}(+), {removed}(-)", counted(files, "file"))
    }

    /// One line for each git folder's own files, and one for each of them that is in conflict.
    pub fn folded(
        &self,
        out: &mut impl Write,
        changes: &[&Change],
        conflict: &dyn Fn(&Change) -> Option<&'static str>,
    ) -> io::Result<()> {
        let mut folders: BTreeMap<&Path, Vec<&Change>> = BTreeMap::new();
        for change in changes {
            folders.entry(change.git.as_deref().unwrap_or(&change.path)).or_default().push(change);
        }
        for (git, changes) in folders {
            let files: Vec<_> = changes.iter().filter(|change| !change.implied).collect();
            let inside = files.iter().filter_map(|change| change.path.strip_prefix(git).ok());
            let is_ref = |path: &&Path| {
                path.starts_with("refs") || ["HEAD", "packed-refs"].map(Path::new).contains(path)
            };
            let refs: Vec<_> = inside.filter(is_ref).take(MAX_REFS).map(quoted).collect();
            let refs =
                if refs.is_empty() { String::new() } else { format!(", among them {}", refs.join(", ")) };
            let count = counted(files.len() as u64, "file");
            let deleted = files.iter().filter(|change| change.kind == Kind::Deleted).count();
            self.say(
                out,
                BOLD,
                &format!(
                    "# {}: {count} of git's own (objects, index, refs, logs){refs}",
                    name(git, self.cwd)
                ),
            )?;
            if deleted > 0 {
                let words = format!("{deleted} of them deleted, which may lose commits, branches or stashes");
                self.say(out, WARNING, &format!("# {}: {words}", name(git, self.cwd)))?;
            }
            for (change, reason) in changes.iter().filter_map(|change| Some((change, conflict(change)?))) {
                self.say(out, WARNING, &format!("# {}: conflict: {reason}", name(&change.path, self.cwd)))?;
            }
        }
        Ok(())
    }
}

fn marks(row: &Row) -> Vec<String> {
    let later = row
        .change
        .runs_later
        .iter()
        .map(|reason| format!("runs later, outside the box: {}", printable(reason)));
    later.chain(row.conflict.map(|reason| format!("conflict: {reason}"))).collect()
}

/// What changed besides the lines.
fn in_words(change: &Change) -> String {
    let what = |node: &Node| match (node.what, &node.target) {
        (_, Some(target)) => format!("link to {}", quoted(target)),
        (What::Special, _) => "socket or device".to_owned(),
        (what, _) => format!("{}, mode {:o}", what.name(), node.mode),
    };
    match (&change.old, &change.new) {
        (None, Some(new)) => format!("new {}", what(new)),
        (Some(old), None) => format!("deleted {}", old.what.name()),
        (Some(old), Some(new)) if old.what != new.what || old.target != new.target => {
            format!("{} => {}", what(old), what(new))
        }
        (Some(old), Some(new)) if old.mode != new.mode => format!("mode {:o} => {:o}", old.mode, new.mode),
        _ => String::new(),
    }
}

fn sizes(change: &Change) -> String {
    let size = |node: &Option<Node>| node.as_ref().map_or(0, |node| node.size);
    format!("{} -> {} bytes", size(&change.old), size(&change.new))
}

fn heading(hunk: &Hunk) -> String {
    let span = |(first, count)| if count == 1 { format!("{first}") } else { format!("{first},{count}") };
    format!("@@ -{} +{} @@", span(hunk.old), span(hunk.new))
}

fn sign(line: &Line) -> &'static str {
    match line.side {
        Side::Both => " ",
        Side::Old => "-",
        Side::New => "+",
    }
}

fn plain_line(line: &Line) -> Vec<u8> {
    let end: &[&[u8]] = if line.bytes.ends_with(b"\n") { &[] } else { &[b"\n", NO_NEWLINE] };
    [&[sign(line).as_bytes(), &line.bytes], end].concat().concat()
}

/// The hunks, with nothing escaped.
pub(super) fn plain(hunks: &[Hunk]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for hunk in hunks {
        bytes.extend(format!("{}\n", heading(hunk)).bytes());
        bytes.extend(hunk.lines.iter().flat_map(plain_line));
    }
    bytes
}

/// A path from the current folder, if it lies there, and safe to print.
pub fn name(path: &Path, cwd: &Path) -> String {
    match path.strip_prefix(cwd) {
        Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
        inside => quoted(inside.unwrap_or(path)),
    }
}

/// In git's quotes, if it needs them.
fn quoted(path: &Path) -> String {
    if let Some(text) = path.to_str().filter(|text| printable(text) == *text && !text.contains(['"', '\\'])) {
        return text.to_owned();
    }
    let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b'"' | b'\\' | b'\t' | b'\n' | b'\r' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
