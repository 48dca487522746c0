//! Records the box's calls on files. The verdict only explains what the kernel is about to do.

use std::path::Path;
use std::sync::Arc;

use stockade_gate::{Actor, Gate};
use stockade_policy::{Attempt, Observe, Verdict};
use stockade_record::path_text;
use stockade_sandbox::{BoxFiles, Call, FileUse, Request, Use};

use super::lookup::{Access, Lookup, lookup};
use super::observe::SharedNotes;

pub const MAX_RUN_LATER: usize = 1024;
const MAX_RECENT: usize = 64;

#[derive(Clone)]
pub struct Files {
    pub tree: BoxFiles,
    pub gate: Arc<Gate>,
    pub notes: SharedNotes,
    /// What this run observes, which a trace raises above the manifest's level.
    pub level: Observe,
}

pub fn actor(call: &Call) -> Actor {
    let program = call.program.as_deref().map(|path| path_text(path).into());
    Actor { pid: Some(call.pid), program, syscall: Some(call.syscall) }
}

/// Whether a call that only reads has no rule in Landlock, nor an answer from the supervisor of a bare box.
fn is_unchecked(syscall: &str) -> bool {
    !syscall.contains("open") && !syscall.contains("access")
}

impl Files {
    /// Returns false if the record would not take an event.
    pub fn record(&self, call: &Call) -> bool {
        let Request::Files(uses) = &call.request else { return true };
        let actor = actor(call);
        uses.iter().all(|file| self.file(&actor, call, file))
    }

    pub fn find(&self, call: &Call, file: &FileUse) -> std::io::Result<Lookup> {
        lookup(&self.tree, call, &file.path()?, file.follow)
    }

    pub fn file(&self, actor: &Actor, call: &Call, file: &FileUse) -> bool {
        let Ok(target @ Lookup { nameless: false, .. }) = self.find(call, file) else {
            return true;
        };
        let access @ Access { writes, found, effect } = target.access(&self.tree, file.used, call.syscall);
        let only_asks = file.used == Use::Ask;
        if writes && !only_asks {
            self.note_written(&target.path);
        } else if self.level != Observe::All {
            return true;
        }
        let subject = target.subject(&access);
        let attempt = Attempt { effect, program: call.program.as_deref() };
        let mut decision = self.gate.rules().decide_attempt(&subject, found, attempt);
        // The program is ready for a no.
        decision.quiet |= only_asks;
        if self.gate.rules().is_bare()
            && decision.verdict == Verdict::Deny
            && !writes
            && is_unchecked(call.syscall)
        {
            decision.quiet = true;
            decision.reason =
                format!("{}; this backend lets the program see that it exists", decision.reason).into();
        }
        let opens = call.syscall.starts_with("open") || call.syscall == "creat";
        let level = if writes && opens { Observe::Light } else { Observe::All };
        self.gate.settle(actor, &subject, decision, level).seq != 0
    }

    fn note_written(&self, path: &Path) {
        let mut notes = self.notes.lock();
        if notes.run_later.len() < MAX_RUN_LATER && stockade_host::runs_later(path) {
            notes.run_later.insert(path.to_owned());
        }
        notes.recent.truncate(MAX_RECENT - 1);
        notes.recent.push_front(path.to_owned());
    }
}
