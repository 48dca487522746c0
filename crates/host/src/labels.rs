//! The labels that stay with a persistent home. They lie beside it, where no box reaches.
//!
//! The file is JSON Lines and only grows, so runs that share a home need no lock, and its size tells of news.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_policy::{Labels, Place, Rules};

use crate::Error;

const VERSION: u32 = 1;
pub(crate) const ENDING: &str = "labels";
/// A run adds a line only for a label that is missing, so a sound file is far smaller.
const MAX_BYTES: u64 = 1 << 20;
/// The characters of a cause that are kept. It may be a URL of the program's.
const MAX_CAUSE: usize = 512;

#[derive(Serialize, Deserialize)]
struct Line {
    v: u32,
    #[serde(flatten)]
    labels: Labels,
}

/// The labels of one persistent home, open for a run.
pub struct HomeLabels {
    file: File,
    /// What the file is known to hold. `None`: not even a line.
    known: Option<Labels>,
    /// The file's size at the last [`HomeLabels::news`].
    told: u64,
    is_home: bool,
}

impl HomeLabels {
    /// Records what the run starts with, before its program can write to the home. `None`: the home is not kept.
    pub fn open(rules: &Rules) -> Result<Option<HomeLabels>, Error> {
        let Some(home) = kept(rules) else { return Ok(None) };
        let path = beside(home);
        let open = || -> io::Result<HomeLabels> {
            let found = found_in(home, rules)?;
            let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&path)?;
            let mut labels = HomeLabels { file, known: None, told: 0, is_home: true };
            let mut start = rules.labels_at_start();
            start.merge(&found);
            labels.read()?;
            labels.keep(&start)?;
            Ok(labels)
        };
        open().map(Some).map_err(|cause| unusable(&path, &cause))
    }

    /// The same kind of file, for a run and its children. The first to open it makes it.
    pub fn of_family(path: &Path) -> io::Result<HomeLabels> {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        Ok(HomeLabels { file, known: None, told: 0, is_home: false })
    }

    /// Adds the labels that the file lacks.
    pub fn keep(&mut self, labels: &Labels) -> io::Result<()> {
        let new = |known: Option<String>, cause: &Option<String>| {
            cause.as_ref().filter(|_| known.is_none()).map(|cause| cause.chars().take(MAX_CAUSE).collect())
        };
        let known = self.known.clone().unwrap_or_default();
        let labels = Labels {
            private: new(known.private, &labels.private),
            untrusted: new(known.untrusted, &labels.untrusted),
        };
        if labels == Labels::default() && self.known.is_some() {
            return Ok(());
        }
        let line = Line { v: VERSION, labels };
        self.file.write_all((serde_json::to_string(&line)? + "\n").as_bytes())?;
        // A home whose first line is lost counts as untrusted anyway, and most runs write no other.
        if self.is_home && (line.labels.private.is_some() || self.known.is_some()) {
            self.file.sync_data()?;
        }
        self.known.get_or_insert_default().merge(&line.labels);
        Ok(())
    }

    /// All the home's labels, if the file has grown since the last call. The first call always gives them.
    pub fn news(&mut self) -> Option<Labels> {
        let size = self.file.metadata().map_or(u64::MAX, |file| file.len());
        if size == std::mem::replace(&mut self.told, size) {
            return None;
        }
        let known = self.read().ok().and(self.known.clone());
        Some(known.map_or_else(damaged, |labels| if self.is_home { inherited(labels) } else { labels }))
    }

    fn read(&mut self) -> io::Result<()> {
        let mut bytes = vec![0; self.file.metadata()?.len().min(MAX_BYTES) as usize];
        self.file.read_exact_at(&mut bytes, 0)?;
        if !bytes.is_empty() {
            self.known.get_or_insert_default().merge(&parse(&bytes)?);
        }
        Ok(())
    }
}

/// What a run would take over from its persistent home. Nothing on disk changes.
pub fn home_labels(rules: &Rules) -> Result<Labels, Error> {
    let Some(home) = kept(rules) else { return Ok(Labels::default()) };
    let found = found_in(home, rules).map_err(|cause| unusable(&beside(home), &cause))?;
    Ok(inherited(found))
}

fn found_in(home: &Path, rules: &Rules) -> io::Result<Labels> {
    // First the home, then the file: a run that fills the home has written its line by then.
    let is_used = match fs::read_dir(home) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Labels::default()),
        names => names.map_or(true, |mut names| names.next().is_some()),
    };
    let mut bytes = Vec::new();
    match File::open(beside(home)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {}
        file => _ = file?.take(MAX_BYTES).read_to_end(&mut bytes)?,
    }
    let mut labels = parse(&bytes)?;
    if is_used && bytes.is_empty() {
        labels.untrusted = Some("whatever earlier runs read".to_owned());
    }
    // A path below `~` may name what the agent keeps in this home.
    for marked in &rules.policy.flow.paths {
        if marked
            .real
            .strip_prefix(&rules.view.home)
            .is_ok_and(|below| home.join(below).symlink_metadata().is_ok())
        {
            labels.merge(&marked.labels);
        }
    }
    Ok(labels)
}

fn parse(bytes: &[u8]) -> io::Result<Labels> {
    let mut labels = Labels::default();
    for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        match serde_json::from_slice(line) {
            Ok(Line { v: VERSION, labels: more }) => labels.merge(&more),
            Ok(Line { v, .. }) => {
                return Err(io::Error::other(format!(
                    "it is in format {v}, and this release reads {VERSION}"
                )));
            }
            Err(_) => labels.merge(&damaged()),
        }
    }
    Ok(labels)
}

/// What cannot be read may have been either label.
fn damaged() -> Labels {
    let cause = Some("a damaged record of labels".to_owned());
    Labels { private: cause.clone(), untrusted: cause }
}

fn inherited(Labels { private, untrusted }: Labels) -> Labels {
    let kept = |cause| format!("{cause}, kept with the persistent home");
    Labels { private: private.map(kept), untrusted: untrusted.map(kept) }
}

fn kept(rules: &Rules) -> Option<&Path> {
    match &rules.view.entries.get(rules.view.own_home())?.place {
        Place::Kept(home) => Some(home),
        _ => None,
    }
}

/// No home's name has a dot in it.
pub(crate) fn beside(home: &Path) -> PathBuf {
    home.with_extension(ENDING)
}

fn unusable(path: &Path, cause: &io::Error) -> Error {
    let hint =
        "mend that, or start afresh: remove the home's folder beside it, or run `stockade agent reset NAME`";
    Error::path(path, format!("cannot use the persistent home's labels: {cause}"), hint)
}
