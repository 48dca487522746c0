//! The one place that says whether a subject is allowed, why, and what would change that.

mod asking;
mod breaker;
mod devices;
mod files;
mod fix;
mod hosts;
mod models;
mod probes;
mod remedy;
mod syscalls;
mod tools;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Grant, Origin, Policy, Subject, View};

/// Where the thing that a subject needs exists: the file, or the parent folder for a create.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// Also the value for subjects that are not paths. For a socket: the box itself listens there.
    InBox,
    HostOnly,
    Nowhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Deny,
    /// Allowed once a person agrees.
    Ask,
    /// The path does not exist on the host either, so no grant would help.
    Absent,
}

/// What a system call does with a path, in more detail than its subject tells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effect {
    /// Reads or changes what is there.
    #[default]
    Use,
    /// Only asks what is there, as `stat` does.
    Look,
    /// Makes a file that the host lacks too, and would as well open an empty one.
    NewFile,
    /// Makes a folder that the host lacks too.
    NewFolder,
    /// Adds, replaces or removes the name, which takes the right to write its folder.
    Name,
    /// Removes the folder if it is empty.
    Prune,
    /// Gives the file a second name.
    Link,
}

/// How a subject was tried, and by which program.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attempt<'a> {
    pub effect: Effect,
    pub program: Option<&'a Path>,
}

/// A verdict, and its explanation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    pub reason: Cow<'static, str>,
    /// What ends the denial, if anything can.
    pub fix: Option<String>,
    /// The denial is expected, and never fails a run.
    pub quiet: bool,
    /// The rule that decided, if one did.
    pub origin: Option<Origin>,
}

impl Decision {
    pub(crate) fn allow(reason: impl Into<Cow<'static, str>>) -> Decision {
        Decision { verdict: Verdict::Allow, reason: reason.into(), fix: None, quiet: false, origin: None }
    }

    pub(crate) fn deny(reason: impl Into<Cow<'static, str>>) -> Decision {
        Decision { verdict: Verdict::Deny, ..Decision::allow(reason) }
    }

    fn absent() -> Decision {
        Decision { verdict: Verdict::Absent, ..Decision::allow("it does not exist on the host either") }
    }

    pub(crate) fn by(self, origin: &Origin) -> Decision {
        Decision { origin: Some(origin.clone()), ..self }
    }

    pub(crate) fn fix(self, fix: impl Into<String>) -> Decision {
        Decision { fix: Some(fix.into()), ..self }
    }

    fn fix_if(self, fix: Option<String>) -> Decision {
        Decision { fix, ..self }
    }

    fn quiet_if(self, quiet: bool) -> Decision {
        Decision { quiet: self.quiet || quiet, ..self }
    }
}

/// A policy as it applies to this host.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub policy: Policy,
    pub view: View,
    /// The canonical files and folders that may run. `None` allows any. In `/tmp`, a last `*` stands for
    /// the rest of a name that a tool picks at random.
    pub programs: Option<Vec<Grant<PathBuf>>>,
}

impl Rules {
    /// Decides one subject, whose path must be canonical.
    pub fn decide(&self, subject: &Subject, found: Found) -> Decision {
        self.decide_attempt(subject, found, Attempt::default())
    }

    /// As [`Rules::decide`], for a caller that knows the system call.
    pub fn decide_attempt(&self, subject: &Subject, found: Found, attempt: Attempt) -> Decision {
        let decision = match subject {
            Subject::Read(path) => self.read_by(path, found, attempt.effect),
            Subject::Write(path) => self.write(path, found, attempt.effect),
            Subject::Exec(path) => self.exec(path, found),
            Subject::Socket(path) => self.unmetered(subject, self.socket(path, found)),
            Subject::Host { host, port } => self.reach(host, *port),
            Subject::Publish(port) => self.unmetered(subject, self.publish(*port)),
            Subject::Device(name) => self.device(name),
            Subject::Syscall(name) => syscalls::decide(name, &self.policy.agent),
            Subject::Http { method, url } => self.http(method, url),
            Subject::Model(name) => self.model(name),
            Subject::Tool(name) => self.tool(name),
            Subject::Agent(name) => self.agent(name),
        };
        let is_probe =
            decision.verdict == Verdict::Deny && probes::is_harmless_attempt(subject, attempt, &self.view);
        self.settle(self.asked(subject, decision).quiet_if(is_probe), subject)
    }

    /// Whether the box has no namespaces.
    pub fn is_bare(&self) -> bool {
        self.policy.agent.backend == crate::Backend::Landlock
    }

    /// Whether a denial of `subject` is expected: the manifest says so, or it is a harmless probe.
    pub fn expects(&self, subject: &Subject) -> bool {
        self.policy.quiet.iter().any(|pattern| pattern.value.matches(subject))
            || probes::is_harmless(subject, &self.view)
    }

    fn settle(&self, decision: Decision, subject: &Subject) -> Decision {
        let expected = decision.verdict == Verdict::Deny && self.expects(subject);
        decision.quiet_if(expected)
    }
}
