//! Reads a manifest into a [`Policy`], and decides what it allows.
//!
//! Enforcement, `could`, `audit` and the record all ask [`Rules::decide`], which does no I/O.

mod address;
mod caller;
mod decide;
mod delegates;
mod error;
pub mod fleet;
mod flow;
mod glob;
mod history;
mod host;
pub mod keylike;
mod manifest;
mod models;
mod money;
mod outlook;
mod path;
mod pattern;
mod policy;
mod requests;
mod risks;
mod secrets;
mod subject;
mod template;
mod text;
mod tools;
mod view;
mod wire;
mod within;

pub use caller::Caller;
pub use decide::{Attempt, Decision, Effect, Found, Rules, Verdict};
pub use delegates::{Delegate, MAX_GENERATIONS};
pub use error::Error;
pub use flow::{Assume, Flow, Labels, Leak, Marked};
pub use history::git_copy_of;
pub use host::{Host, HostName, HostRule, Hosts};
pub use manifest::{AgentName, Chosen, Draft, Flag, KEYS, Key, Kind, PROFILES, Part, Profile, concealed};
pub use models::{Api, ModelRoute, PersonalData, Price};
pub use money::Money;
pub use outlook::{Outlook, Reach, Tripped, Way};
pub use path::{Walked, holds_credentials, is_credential, is_kernels, resolve, walk, without_dots};
pub use pattern::Pattern;
pub use policy::{
    Agent, Backend, Capabilities, Grant, Home, Limits, Loopback, Nested, Network, Observe, OnDenial, Origin,
    Pin, Policy, Role, Source,
};
pub use requests::*;
pub use risks::{Files, Risk};
pub use secrets::{KeySource, Secret};
pub use subject::Subject;
pub use template::Template;
pub use text::{printable, shell_line, shell_word, toml_string};
pub use tools::{BUILT_IN_TOOLS, ToolServer, Transport, is_script};
pub use view::{Entry, Place, View};
pub use within::{Concern, Escape, Rights};
