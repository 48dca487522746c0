//! The MCP servers whose tools a box may call.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::glob::name_matches;
use crate::{Capabilities, KeySource, Origin, Template, Url};

/// stockade's own tools. Their words are ours. What one does with another agent is a step of its own, `agent:NAME`.
pub const BUILT_IN_TOOLS: [&str; 6] = [
    "stockade_could",
    "stockade_denials",
    "stockade_request",
    "stockade_delegate",
    "stockade_send",
    "stockade_receive",
];
/// No server's tool may start so.
pub(crate) const RESERVED: &str = "stockade_";
const SCRIPTS: &[&str] = &[
    "py", "pyz", "js", "mjs", "cjs", "ts", "mts", "sh", "bash", "rb", "pl", "php", "lua", "jar", "dll", "go",
];

/// Whether its ending says that a server's argument is code.
pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|ending| SCRIPTS.iter().any(|script| ending == *script))
}

/// One `[tools.NAME]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolServer {
    pub name: String,
    pub transport: Transport,
    /// Globs on the server's own names. `None` allows all.
    pub allow: Option<Vec<String>>,
    /// Goes before each name, as the box sees it.
    pub prefix: String,
    /// How long one call may take.
    pub timeout_sec: u64,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "a policy has few servers")]
pub enum Transport {
    /// A program in a box of its own.
    Stdio {
        command: Vec<Template>,
        env: BTreeMap<String, Template>,
        pass_env: Vec<String>,
        capabilities: Capabilities,
        /// The manifest's.
        #[serde(with = "crate::wire")]
        folder: PathBuf,
    },
    Remote {
        url: Url,
        /// The first that is set counts. Empty: the server needs none.
        key: Vec<KeySource>,
    },
}

impl ToolServer {
    /// `name` is the server's own, without the prefix.
    pub fn allows(&self, name: &str) -> bool {
        self.allow.as_ref().is_none_or(|globs| globs.iter().any(|glob| name_matches(glob, name)))
    }

    /// Whether the tool that the box knows as `name` may be one of this server's.
    pub fn may_offer(&self, name: &str) -> bool {
        !name.starts_with(RESERVED) && name.strip_prefix(&self.prefix).is_some_and(|own| self.allows(own))
    }

    /// Globs of the names under which the box may know its tools.
    pub fn offers(&self) -> Vec<String> {
        let any = ["*".to_owned()];
        self.allow.as_deref().unwrap_or(&any).iter().map(|glob| format!("{}{glob}", self.prefix)).collect()
    }

    /// What its own box is granted, if it has one.
    pub fn capabilities(&self) -> Option<&Capabilities> {
        match &self.transport {
            Transport::Stdio { capabilities, .. } => Some(capabilities),
            Transport::Remote { .. } => None,
        }
    }
}
