//! The one place that says whether a subject is allowed, why, and what would change that.

mod devices;
mod files;
mod fix;
mod hosts;
mod probes;
mod syscalls;

use std::borrow::Cow;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use syscalls::refused_calls;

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
    /// The path does not exist on the host either, so no grant would help.
    Absent,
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
    fn allow(reason: impl Into<Cow<'static, str>>) -> Decision {
        Decision { verdict: Verdict::Allow, reason: reason.into(), fix: None, quiet: false, origin: None }
    }

    fn deny(reason: impl Into<Cow<'static, str>>) -> Decision {
        Decision { verdict: Verdict::Deny, ..Decision::allow(reason) }
    }

    fn absent() -> Decision {
        Decision { verdict: Verdict::Absent, ..Decision::allow("it does not exist on the host either") }
    }

    fn by(self, origin: &Origin) -> Decision {
        Decision { origin: Some(origin.clone()), ..self }
    }

    fn fix(self, fix: impl Into<String>) -> Decision {
        Decision { fix: Some(fix.into()), ..self }
    }

    fn quiet_if(self, quiet: bool) -> Decision {
        Decision { quiet: self.quiet || quiet, ..self }
    }
}

/// A policy as it applies to this host.
#[derive(Debug, Clone, Default)]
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
        let decision = match subject {
            Subject::Read(path) => self.read(path, found),
            Subject::Write(path) => self.write(path, found),
            Subject::Exec(path) => self.exec(path, found),
            Subject::Socket(path) => self.socket(path, found),
            Subject::Host { host, port } => self.host(host, *port),
            Subject::Publish(port) => self.publish(*port),
            Subject::Device(name) => self.device(name),
            Subject::Syscall(name) => syscalls::decide(name, self.policy.agent.nested),
        };
        self.settle(decision, subject)
    }

    /// Whether a denial of `subject` is expected: the manifest says so, or it is a harmless probe.
    pub fn expects(&self, subject: &Subject) -> bool {
        self.policy.quiet.iter().any(|pattern| pattern.value.matches(subject))
            || probes::is_harmless(subject, &self.view.home)
    }

    fn settle(&self, decision: Decision, subject: &Subject) -> Decision {
        let expected = decision.verdict == Verdict::Deny && self.expects(subject);
        decision.quiet_if(expected)
    }
}
