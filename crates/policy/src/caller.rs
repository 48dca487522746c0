//! Who started stockade, and from where.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// All that a policy takes from its surroundings, as data, so that tests need no real environment.
#[derive(Clone, Default)]
pub struct Caller {
    pub cwd: PathBuf,
    /// As `$HOME` says; links are not resolved.
    pub home: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
}

impl Caller {
    /// A variable's value; `None` if it is unset or empty.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// `$XDG_STATE_HOME/stockade`.
    pub fn state_dir(&self) -> PathBuf {
        self.own_folder("XDG_STATE_HOME", ".local/state")
    }

    /// `$XDG_CONFIG_HOME/stockade`.
    pub fn config_dir(&self) -> PathBuf {
        self.own_folder("XDG_CONFIG_HOME", ".config")
    }

    /// A relative value is ignored, as the XDG specification asks: it would point into the workspace.
    fn own_folder(&self, variable: &str, default: &str) -> PathBuf {
        match self.var(variable).map(Path::new).filter(|base| base.is_absolute()) {
            Some(base) => base.join("stockade"),
            None => self.home.join(default).join("stockade"),
        }
    }
}

/// Leaves out the environment, which may hold keys.
impl std::fmt::Debug for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Caller").field("cwd", &self.cwd).field("home", &self.home).finish_non_exhaustive()
    }
}
