//! A manifest's meaning, as types. `Default` gives what an empty manifest means.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::wire::{Wire, Word};
use crate::{
    Delegate, Flow, GitRule, HostName, HostRule, HttpRule, Leak, ModelRoute, Money, Pattern, Secret,
    Template, ToolServer,
};

/// Where a rule came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Manifest {
        #[serde(with = "crate::wire")]
        file: Arc<Path>,
        line: u32,
    },
    /// A flag, with its dashes: `--write`.
    Flag(#[serde(with = "crate::wire")] Word),
    /// One of stockade's own rules; the text says what it is for.
    BuiltIn(Cow<'static, str>),
}

impl Origin {
    /// Of the empty file that a box finds in place of its trace.
    pub const TRACE: Origin = Origin::BuiltIn(Cow::Borrowed("the trace"));

    /// Of a name that a child asks for, and that reaches no further than its parent's wildcard does.
    pub const UNDER_WILDCARD: Origin = Origin::BuiltIn(Cow::Borrowed("a wildcard of the parent's"));

    pub(crate) fn is_built_in(&self) -> bool {
        matches!(self, Origin::BuiltIn(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Manifest { file, line } => write!(f, "{}:{line}", file.display()),
            Origin::Flag(flag) => f.write_str(flag),
            Origin::BuiltIn(text) => f.write_str(text),
        }
    }
}

/// A value, and who asked for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "T: Wire")]
pub struct Grant<T> {
    #[serde(with = "crate::wire")]
    pub value: T,
    pub origin: Origin,
}

/// A manifest with all that it extends, and the flags on top.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub agent: Agent,
    pub capabilities: Capabilities,
    pub limits: Limits,
    pub on_denial: OnDenial,
    pub observe: Observe,
    /// Denials that are expected, and so never fail a run.
    pub quiet: Vec<Grant<Pattern>>,
    /// Steps that wait for a person, if they are allowed at all.
    pub ask: Vec<Grant<Pattern>>,
    /// 0 refuses at once.
    pub ask_timeout_sec: u64,
    /// In a fleet, whose check must know every route: a person can grant a host only under `on_denial = "ask"`,
    /// and no named pipe is made where another box could open it.
    pub in_fleet: bool,
    /// The canonical paths that the rest of its fleet may write. Nothing there may steer a command outside the box.
    #[serde(with = "crate::wire")]
    pub others_write: BTreeSet<PathBuf>,
    /// A command that may answer in the person's place. Empty: none.
    pub approver: Vec<OsString>,
    pub tools: Vec<ToolServer>,
    pub delegates: Vec<Delegate>,
    pub flow: Flow,
    pub leak: Option<Leak>,
    pub network: Network,
    /// The routes in use.
    pub models: Vec<ModelRoute>,
    /// Those, and the optional ones that are left out because the caller lacks their keys.
    pub declared_models: Vec<ModelRoute>,
    pub secrets: Vec<Secret>,
    /// The hosts of these, and of `git`, are in `capabilities.network` too.
    pub http: Vec<HttpRule>,
    pub git: Vec<GitRule>,
    /// The manifest first, then the files that it pulls in.
    pub sources: Vec<Source>,
}

impl Default for Policy {
    fn default() -> Policy {
        Policy {
            agent: Agent::default(),
            capabilities: Capabilities::default(),
            limits: Limits::default(),
            on_denial: OnDenial::default(),
            observe: Observe::default(),
            quiet: Vec::new(),
            ask: Vec::new(),
            ask_timeout_sec: 600,
            in_fleet: false,
            others_write: BTreeSet::new(),
            approver: Vec::new(),
            tools: Vec::new(),
            delegates: Vec::new(),
            flow: Flow::default(),
            leak: None,
            network: Network::default(),
            models: Vec::new(),
            declared_models: Vec::new(),
            secrets: Vec::new(),
            http: Vec::new(),
            git: Vec::new(),
            sources: Vec::new(),
        }
    }
}

impl Policy {
    pub fn sources_of(&self, role: Role) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(move |source| source.role == role)
    }

    /// Whether the policy itself observes what `level` does. To abort at the first denial, it must see all.
    pub fn sees(&self, level: Observe) -> bool {
        self.on_denial == OnDenial::Abort
            || matches!(
                (self.observe, level),
                (Observe::All, _) | (_, Observe::Off) | (Observe::Light, Observe::Light)
            )
    }
}

/// A file that a policy was read from, with the very bytes that were parsed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// Absolute, as opened; links are not resolved.
    #[serde(with = "crate::wire")]
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub role: Role,
}

/// Leaves out the bytes, which may hold a password.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("path", &self.path).field("role", &self.role).finish_non_exhaustive()
    }
}

/// Why a policy depends on a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Manifest,
    /// A `command:` source, the approver or a tool server runs it.
    Script,
    /// One of `ca_files`.
    Authority,
    /// The manifest of a delegate, or one that it extends.
    Delegate,
}

/// The `[agent]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: Option<String>,
    pub command: Vec<Template>,
    /// Takes the place of `command` in a run that has a goal, unless it is empty.
    pub goal_command: Vec<Template>,
    pub env: BTreeMap<String, Template>,
    pub pass_env: Vec<String>,
    /// Keyed by a path relative to the home, free of `..`.
    #[serde(with = "crate::wire")]
    pub files: BTreeMap<PathBuf, Template>,
    /// Keyed as `files`. Each is an object, whose keys and strings are [`Template`]s as written.
    #[serde(with = "crate::wire")]
    pub settings: BTreeMap<PathBuf, serde_json::Value>,
    pub home: Home,
    pub nested: Nested,
    pub backend: Backend,
    /// The container image, for the backends that take one.
    pub image: Option<String>,
    /// Whether a backend with no mounts may leave open what is hidden or read-only inside a writable grant.
    pub unguarded: bool,
}

impl Agent {
    /// Readies it for a run that has a goal: `goal_command`, if there is one, becomes the command.
    pub fn expect_goal(&mut self) {
        if !self.goal_command.is_empty() {
            self.command = std::mem::take(&mut self.goal_command);
        }
    }
}

/// The `[capabilities]` table. Paths are absolute, with links not resolved and `..` kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    pub fs_read: Vec<Grant<PathBuf>>,
    pub fs_write: Vec<Grant<PathBuf>>,
    pub fs_hide: Vec<Grant<PathBuf>>,
    pub sockets: Vec<Grant<PathBuf>>,
    /// Bare names and absolute paths. `None` allows any program.
    pub exec: Option<Vec<Grant<PathBuf>>>,
    pub network: Vec<Grant<HostRule>>,
    /// `gpu`, or a name below `/dev`.
    pub devices: Vec<Grant<String>>,
    pub publish: Vec<Grant<u16>>,
}

/// The `[limits]` table. Each value is at least 1, and small enough to turn into bytes or nanoseconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub max_wall_sec: Option<u64>,
    pub max_output_kb: Option<u64>,
    pub max_memory_mb: u64,
    pub max_cpu_sec: u64,
    pub max_processes: u64,
    pub max_open_files: u64,
    pub max_file_mb: u64,
    pub max_record_mb: u64,
    pub max_upload_kb: Option<u64>,
    pub max_steps: Option<u64>,
    pub max_tokens: Option<u64>,
    pub max_cost_usd: Option<Money>,
    pub max_cost_usd_per_day: Option<Money>,
    pub max_cost_usd_per_month: Option<Money>,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            max_wall_sec: None,
            max_output_kb: None,
            max_memory_mb: 2048,
            max_cpu_sec: 86400,
            max_processes: 4096,
            max_open_files: 16384,
            max_file_mb: 16384,
            max_record_mb: 4096,
            max_upload_kb: None,
            max_steps: None,
            max_tokens: None,
            max_cost_usd: None,
            max_cost_usd_per_day: None,
            max_cost_usd_per_month: None,
        }
    }
}

/// The `[network]` table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub resolve: BTreeMap<HostName, Grant<Pin>>,
    pub loopback: Loopback,
    pub ca_files: Vec<Grant<PathBuf>>,
    /// A URL that may hold a password, so it is never printed. Empty: no proxy, whatever the caller's variables say.
    pub proxy: Option<Grant<String>>,
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Network { resolve, loopback, ca_files, proxy: _ } = self;
        f.debug_struct("Network")
            .field("resolve", resolve)
            .field("loopback", loopback)
            .field("ca_files", ca_files)
            .field("proxy", &self.proxy_address())
            .finish()
    }
}

/// Where `[network] resolve` sends a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub address: IpAddr,
    /// `None` keeps the port that the program asked for.
    pub port: Option<u16>,
}

/// Declares a key's choices once, for the parser, its messages and the reports. The first is the default.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_word:literal, $($rest:ident = $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_word)]
            $first,
            $(#[serde(rename = $word)] $rest),*
        }

        impl $name {
            /// Every choice, as a manifest spells it.
            pub const WORDS: &[&str] = &[$first_word, $($word),*];

            /// The choice that a manifest spells so.
            pub fn from_word(word: &str) -> Option<$name> {
                match word {
                    $first_word => Some($name::$first),
                    $($word => Some($name::$rest),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self {
                    $name::$first => $first_word,
                    $($name::$rest => $word),*
                })
            }
        }
    };
}
pub(crate) use choice;

choice! {
    /// Whether the box's home lasts between runs.
    Home { Ephemeral = "ephemeral", Persistent = "persistent" }
}
choice! {
    /// Where the box is made.
    Backend { Native = "native", Landlock = "landlock", Kubernetes = "kubernetes", Openshell = "openshell" }
}
choice! {
    /// How much of the kernel an inner sandbox may use. Each choice includes the one before.
    Nested { None = "none", Userns = "userns", Mounts = "mounts" }
}
choice! {
    /// What a denial does to the exit status. `Ask` is as `Fail`, but an undeclared host waits for a person.
    OnDenial { Fail = "fail", Warn = "warn", Abort = "abort", Ask = "ask" }
}
choice! {
    /// Which system calls are recorded.
    Observe { Light = "light", Off = "off", All = "all" }
}
choice! {
    /// Which ports of its own loopback the box may use.
    Loopback { Open = "open", Services = "services" }
}
