//! Reads a config file together with the files that it includes.

use std::path::{Path, PathBuf};

use super::config::{self, Setting};
use super::folder::read_path;
use super::path_of;

/// Git's own bound.
const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 64;

/// Settings in the order in which git sees them.
#[derive(Default)]
pub(super) struct Included {
    pub settings: Vec<Setting>,
    /// Every file that git would open for them, also those that are missing, as written.
    pub files: Vec<PathBuf>,
}

/// Tells whether the condition of an `includeIf` holds, given the file that it stands in.
pub(super) type Holds<'a> = &'a dyn Fn(&[u8], &Path) -> bool;

impl Included {
    /// Adds `file`. One that is missing or broken adds no setting.
    pub fn read(&mut self, file: &Path, home: &Path, holds: Holds) {
        self.read_at(file, home, holds, 0);
    }

    /// Adds the settings that were read from `file`.
    pub fn add(&mut self, settings: Vec<Setting>, file: &Path, home: &Path, holds: Holds) {
        self.add_at(settings, file, home, holds, 0);
    }

    fn read_at(&mut self, file: &Path, home: &Path, holds: Holds, depth: usize) {
        self.files.push(file.to_owned());
        if depth <= MAX_DEPTH
            && self.files.len() <= MAX_FILES
            && let Some(settings) = read_path(file, config::MAX_BYTES).and_then(|bytes| config::parse(&bytes))
        {
            self.add_at(settings, file, home, holds, depth);
        }
    }

    fn add_at(&mut self, settings: Vec<Setting>, file: &Path, home: &Path, holds: Holds, depth: usize) {
        for setting in settings {
            let includes = match setting.parts() {
                (b"include", None, b"path") => true,
                (b"includeif", Some(condition), b"path") => holds(condition, file),
                _ => false,
            };
            match (&setting.value, file.parent()) {
                (Some(value), Some(beside)) if includes => {
                    self.read_at(&expand(value, beside, home), home, holds, depth + 1);
                }
                _ => self.settings.push(setting),
            }
        }
    }
}

/// A path from a config file, made absolute.
pub(super) fn expand(value: &[u8], base: &Path, home: &Path) -> PathBuf {
    let path = path_of(value.strip_prefix(b":(optional)").unwrap_or(value));
    path.strip_prefix("~").map_or_else(|_| base.join(path), |below| home.join(below))
}
