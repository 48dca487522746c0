//! The one place that says whether a subject is allowed.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Grant, Host, Origin, Policy, Subject, View};

/// Where the thing that a subject needs exists: the file, or the parent folder for a create.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// Also the value for subjects that are not paths.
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

/// A policy as it applies to this host.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub policy: Policy,
    pub view: View,
    /// The canonical files and folders that may run. `None` allows any.
    pub programs: Option<Vec<Grant<PathBuf>>>,
}

impl Rules {
    pub fn decide(&self, _subject: &Subject, _found: Found) -> Decision {
        Decision {
            verdict: Verdict::Deny,
            reason: "not granted".into(),
            fix: None,
            quiet: false,
            origin: None,
        }
    }
    pub fn expects(&self, _subject: &Subject) -> bool {
        false
    }
    pub fn pinned(&self, _host: &Host, _port: u16) -> Option<SocketAddr> {
        None
    }
    pub fn decide_address(&self, host: &Host, port: u16, _address: IpAddr) -> Decision {
        self.decide(&Subject::Host { host: host.clone(), port: Some(port) }, Found::InBox)
    }
}

pub(crate) fn check_dialable(_address: IpAddr) -> Result<(), Error> {
    Ok(())
}
