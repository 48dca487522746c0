//! One event, as it is written and read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::{MAX_TEXT, cut, cut_list, hex, path_text};
use crate::{Cost, Inputs, Usage};

/// The `v` of each line. A new field or kind keeps it; a changed meaning raises it.
pub const FORMAT: u64 = 1;

/// Who took a step, as far as is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Actor {
    pub pid: Option<u32>,
    pub program: Option<Arc<str>>,
    pub syscall: Option<&'static str>,
}

/// What a run is, for its first event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Start {
    pub agent: Option<String>,
    pub command: Vec<String>,
    pub cwd: PathBuf,
    pub manifest: Option<PathBuf>,
    pub parent: Option<String>,
    pub backend: String,
    pub layers: Vec<String>,
    /// The level in force, which `--trace` and `--strict` raise.
    pub observe: String,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Exited,
    Signalled,
    Denied,
    Limit,
    Stopped,
    Error,
    /// Only read: a word that a later version wrote.
    #[serde(other)]
    Unknown,
}

/// A verdict as stored. It is apart from the policy's, so that a change there cannot change the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Deny,
    Absent,
    Ask,
    /// Only read: a word that a later version wrote.
    #[serde(other)]
    Unknown,
}

type Text<'a> = Option<Cow<'a, str>>;

/// The fields of a line, less those that the writer adds: `v`, `seq`, `time`, `run` and `prev`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event<'a> {
    #[serde(default)]
    pub turn: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall: Text<'a>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    #[serde(borrow, default)]
    pub target: Cow<'a, str>,
    /// The exact bytes of a path that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_hex: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quiet: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Text<'a>,

    // The end of a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_sent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_received: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Text<'a>,

    // `model`, and its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_cap: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub masked: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Cost>,

    // `call`, and the `exec` that it led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Text<'a>,

    // A step that waits, its `approval`, and its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Text<'a>,

    // `start`
    /// The run that started this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Text<'a>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Text<'a>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observe: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<Inputs>>,

    // `child`, and a denial that was that child's.
    /// The id of its run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Text<'a>,

    // `limit`
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<bool>,

    // `exit`
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denials: Option<u64>,

    /// Some text of this event was too long, and is cut.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl<'a> Event<'a> {
    pub fn new(kind: &'a str, target: impl Into<Cow<'a, str>>) -> Event<'a> {
        Event { kind: kind.into(), target: target.into(), ..Event::default() }
    }

    /// An event whose target is a path, which need not be UTF-8.
    pub fn at(kind: &'a str, path: &'a Path) -> Event<'a> {
        match path.to_str() {
            Some(text) => Event::new(kind, text),
            None => Event {
                target_hex: Some(hex(path.as_os_str().as_bytes()).into()),
                ..Event::new(kind, path_text(path))
            },
        }
    }

    pub fn by(mut self, actor: &'a Actor) -> Event<'a> {
        self.pid = actor.pid;
        self.program = actor.program.as_deref().map(Cow::from);
        self.syscall = actor.syscall.map(Cow::from);
        self
    }

    /// Cuts every field to its bound, so that no line is too long to read back.
    pub fn bound(&mut self) {
        let optional = [
            &mut self.program,
            &mut self.syscall,
            &mut self.reason,
            &mut self.fix,
            &mut self.error,
            &mut self.route,
            &mut self.call,
            &mut self.detail,
            &mut self.by,
            &mut self.agent,
            &mut self.cwd,
            &mut self.manifest,
            &mut self.backend,
        ];
        for text in optional.into_iter().flatten().chain([&mut self.kind, &mut self.target]) {
            self.truncated |= cut(text, MAX_TEXT);
        }
        if let Some(digits) = &mut self.target_hex {
            self.truncated |= cut(digits, 2 * MAX_TEXT);
        }
        self.truncated |= cut_list(&mut self.command) | cut_list(&mut self.layers);
        self.truncated |= self.inputs.as_mut().is_some_and(|inputs| inputs.cut());
    }
}
