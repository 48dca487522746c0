//! A `./stockade.toml` came with its folder, so it is used only after the user has accepted it.
//!
//! Trust is given to the bytes that were parsed, not to a second reading of the file.

mod settings;

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_policy::{Caller, KeySource, Policy, ToolServer, printable};
use stockade_record::{digest, path_text};

use crate::error::{Error, Result};
use crate::output;
pub use settings::Setting;

const VERSION: u32 = 1;
const MAX_ANSWER: u64 = 256;

/// What the user accepted, as it is kept in `trust/` under the state folder.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    v: u32,
    /// The manifest first, then the files that it pulls in.
    pub files: Vec<File>,
    /// A checkout can aim a granted link elsewhere without touching the manifest.
    pub links: Vec<Link>,
    /// Kept only to show later what has changed.
    pub settings: Vec<Setting>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    sha256: String,
}

/// A grant that leaves the manifest's folder through a link in that folder.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    path: String,
    target: String,
}

/// A manifest as it is now, beside what was accepted for its path.
pub struct Review {
    pub now: Accepted,
    before: Option<Accepted>,
    manifest: String,
    record: PathBuf,
}

/// Passes if `policy` is trusted. Otherwise it asks on a terminal, and is an error elsewhere.
pub fn require(policy: &Policy, caller: &Caller) -> Result<()> {
    let review = Review::new(policy, caller)?;
    if review.is_trusted() {
        return Ok(());
    }
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        write!(io::stderr(), "stockade: {}\n{}Trust it? [y/N] ", review.standing(), review.describe())?;
        let mut answer = Vec::new();
        io::stdin().lock().take(MAX_ANSWER).read_until(b'\n', &mut answer)?;
        if matches!(answer.trim_ascii().to_ascii_lowercase().as_slice(), b"y" | b"yes") {
            return review.accept();
        }
    }
    Err(Error::new(review.standing())
        .hint("see what it grants with `stockade audit --config stockade.toml`, then accept it with `stockade trust`"))
}

impl Review {
    pub fn new(policy: &Policy, caller: &Caller) -> Result<Review> {
        let manifest =
            &policy.sources.first().ok_or_else(|| Error::new("there is no manifest to trust"))?.path;
        let folder = manifest.parent().unwrap_or(manifest);
        let files =
            policy.sources.iter().map(|file| File { path: text(&file.path), sha256: digest(&file.bytes) });
        let boxes = policy.tools.iter().filter_map(ToolServer::capabilities);
        let boxes = std::iter::once(&policy.capabilities).chain(boxes);
        let paths =
            boxes.flat_map(|granted| [&granted.fs_read, &granted.fs_write, &granted.sockets]).flatten();
        let link = |path: &Path| Some(Link { path: text(path), target: text(&way_out(path, folder)?) });
        let key_files = policy.key_sources().filter_map(|(source, _)| match source {
            KeySource::File(path) => Some(path),
            _ => None,
        });
        let paths = paths.map(|grant| &grant.value).chain(key_files);
        let links: Vec<_> = paths.filter_map(|path| link(path)).collect();
        let now = Accepted {
            v: VERSION,
            files: files.collect(),
            settings: settings::of(policy, caller, folder),
            links,
        };
        let name = digest(manifest.as_os_str().as_bytes()) + ".json";
        let record = caller.state_dir().join("trust").join(name);
        Ok(Review { before: read(&record)?, now, manifest: printable(&text(manifest)).into_owned(), record })
    }

    pub fn manifest(&self) -> &str {
        &self.manifest
    }

    pub fn is_trusted(&self) -> bool {
        let Some(before) = &self.before else { return false };
        before.files == self.now.files && self.now.links.iter().all(|link| before.links.contains(link))
    }

    fn standing(&self) -> String {
        let manifest = &self.manifest;
        let Some(before) = &self.before else { return format!("{manifest} is not trusted yet") };
        let file = self.now.files.iter().position(|file| !before.files.contains(file));
        let link = self.now.links.iter().find(|link| !before.links.contains(link));
        let change =
            match (file.filter(|place| *place > 0).and_then(|place| self.now.files.get(place)), file, link) {
                (Some(pulled_in), ..) => format!("{}, which it pulls in, has changed", pulled_in.path),
                (None, None, Some(link)) => format!("its grant {} now leads to {}", link.path, link.target),
                _ => "it has changed".to_owned(),
            };
        format!("{manifest} is no longer trusted: {}", printable(&change))
    }

    /// The settings that are new, and those that are gone, since the manifest was last accepted.
    pub fn changes(&self) -> Option<(Vec<&Setting>, Vec<&Setting>)> {
        fn only_in<'a>(these: &'a Accepted, those: &Accepted) -> Vec<&'a Setting> {
            these.settings.iter().filter(|setting| !those.settings.contains(setting)).collect()
        }
        let before = self.before.as_ref().filter(|_| !self.is_trusted())?;
        Some((only_in(&self.now, before), only_in(before, &self.now)))
    }

    /// What has changed, if the manifest was trusted once; else all that it asks for.
    pub fn describe(&self) -> String {
        match self.changes() {
            None => self.listing(),
            Some((added, removed)) if added.is_empty() && removed.is_empty() => {
                format!("It asks for the same as before:\n{}", self.listing())
            }
            Some((added, removed)) => {
                let rows = removed.iter().map(|setting| setting.row("  - "));
                output::table(
                    &rows.chain(added.iter().map(|setting| setting.row("  + "))).collect::<Vec<_>>(),
                )
            }
        }
    }

    /// All that the manifest asks for.
    pub fn listing(&self) -> String {
        output::table(&self.now.settings.iter().map(|setting| setting.row("  ")).collect::<Vec<_>>())
    }

    /// Renames a whole file into place, so that a reader never finds half of one.
    pub fn accept(&self) -> Result<()> {
        let draft = self.record.with_extension(format!("{}.new", std::process::id()));
        let store = || -> io::Result<()> {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(self.record.parent().unwrap_or(&self.record))?;
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all((serde_json::to_string_pretty(&self.now)? + "\n").as_bytes())?;
            fs::rename(&draft, &self.record)
        };
        store().map_err(|cause| {
            let _ = fs::remove_file(&draft);
            Error::new(format!("cannot store the trust in {}: {cause}", printable(&text(&self.record)))).hint(
                "make that folder writable, or set XDG_STATE_HOME; --config stockade.toml needs no trust",
            )
        })
    }
}

/// A record that is damaged, or of another version, trusts nothing. Accepting again replaces it.
fn read(record: &Path) -> Result<Option<Accepted>> {
    match fs::read(record) {
        Ok(bytes) => {
            Ok(serde_json::from_slice(&bytes).ok().filter(|accepted: &Accepted| accepted.v == VERSION))
        }
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(cause) => Err(Error::new(format!("cannot read {}: {cause}", printable(&text(record))))
            .hint("make it readable, or set XDG_STATE_HOME; --config stockade.toml needs no trust")),
    }
}

/// Where `path` ends up, if a link in `folder` takes it out of `folder`.
fn way_out(path: &Path, folder: &Path) -> Option<PathBuf> {
    let mut through_link = false;
    let read_link = |step: &Path| {
        let target = fs::read_link(step).ok();
        through_link |= target.is_some() && step.starts_with(folder);
        Ok(target)
    };
    let real = stockade_policy::resolve(path, true, read_link).ok()?;
    (through_link && !real.starts_with(folder)).then_some(real)
}

fn text(path: &Path) -> String {
    path_text(path).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("trust/fixture-v1.json");
    const MANIFEST: &str = "[capabilities]\nfs_write = [\".\"]\n";

    /// Reviews `text` as `/project/stockade.toml`, after putting `stored` where its trust is kept.
    fn review(text: &str, stored: &str) -> Review {
        let home = tempfile::tempdir().unwrap();
        let caller = Caller { cwd: "/project".into(), home: home.path().into(), ..Caller::default() };
        let folder = home.path().join(".local/state/stockade/trust");
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            folder.join("d1d34e1a26514f51b17887e7048bf458a9562a4b1f4ca9fedc233bd7b35edd5f.json"),
            stored,
        )
        .unwrap();
        Review::new(&Policy::parse(text, Path::new("stockade.toml"), &caller).unwrap(), &caller).unwrap()
    }

    #[test]
    fn a_version_1_record_is_still_read_and_written() {
        let review = review(MANIFEST, FIXTURE);
        assert!(review.is_trusted());
        assert_eq!(serde_json::to_string_pretty(&review.now).unwrap() + "\n", FIXTURE);
    }

    #[test]
    fn a_damaged_or_unknown_record_trusts_nothing() {
        for stored in ["", "{", &FIXTURE.replace("\"v\": 1", "\"v\": 2")] {
            assert!(!review(MANIFEST, stored).is_trusted(), "{stored}");
        }
    }

    #[test]
    fn a_change_is_shown_as_what_it_adds_and_removes() {
        let review = review("[capabilities]\nnetwork = [\"*\"]\n", FIXTURE);
        assert!(!review.is_trusted());
        let shown: Vec<_> = review.describe().split_whitespace().map(str::to_owned).collect();
        assert_eq!(shown.join(" "), "- fs_write /project + network * (any public host)");
    }
}
