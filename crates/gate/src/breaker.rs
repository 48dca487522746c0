//! Keeps the run's labels, and applies the breaker and a person's grants to each decision.

use std::borrow::Cow;
use std::io;
use std::sync::OnceLock;

use stockade_policy::{Decision, Found, Host, Labels, Observe, Rules, Subject, Verdict};
use stockade_record::{Actor, Event};

use crate::gate::{Gate, lock, refusal};

impl Gate {
    /// What would become of this step now. Nothing is recorded.
    pub fn decide(&self, subject: &Subject) -> Decision {
        self.judge(subject, self.rules().decide(subject, Found::InBox))
    }

    /// Adds to the rules' decision what has happened in this run.
    pub fn judge(&self, subject: &Subject, mut decision: Decision) -> Decision {
        if matches!(subject, Subject::Read(_) | Subject::Write(_) | Subject::Exec(_) | Subject::Syscall(_)) {
            return decision;
        }
        if let Subject::Host { host, port } = subject
            && decision.verdict != Verdict::Allow
            && lock(&self.approvals)
                .granted
                .iter()
                .any(|(granted, on)| granted == host && port.is_none_or(|port| port == *on))
            // A grant stands for a line in `network`, which lifts no guard's denial.
            && (decision.verdict == Verdict::Ask
                || decision.reason == self.rules().decide(subject, Found::InBox).reason)
        {
            decision = Decision { verdict: Verdict::Allow, ..refusal("granted for this run", None) };
        }
        self.rules().breaker(&self.labels(), subject, decision)
    }

    /// The rules by which the addresses of an allowed connection are judged.
    pub fn dial_rules(&self, host: &Host, port: u16) -> Cow<'_, Rules> {
        match lock(&self.approvals).reached.contains(&(host.clone(), port)) {
            true => Cow::Owned(self.rules().granting(host, port)),
            false => Cow::Borrowed(self.rules()),
        }
    }

    pub fn labels(&self) -> Labels {
        self.take_shared_labels();
        lock(&self.labels).clone()
    }

    /// Has `news` asked, before each step out, for the labels of other runs that use the same home or family.
    pub fn share_labels(&self, news: impl Fn() -> Option<Labels> + Send + Sync + 'static) {
        self.shared_labels.iter().find(|hook| hook.get().is_none()).map(|hook| hook.set(Box::new(news)));
    }

    /// Merges under the lock, so that no other thread decides between the news and its effect.
    fn take_shared_labels(&self) {
        for news in self.shared_labels.iter().filter_map(OnceLock::get) {
            let mut labels = lock(&self.labels);
            let Some(more) = news() else { continue };
            let old = labels.clone();
            labels.merge(&more);
            let new = labels.clone();
            // What came from the home goes to the family, and the other way round.
            if new != old {
                self.keep(&new);
            }
            drop(labels);
            self.note_labels(&old, &new);
        }
    }

    /// Stops the run if it cannot.
    fn keep(&self, labels: &Labels) -> bool {
        let kept = self.keep_labels.iter().filter_map(OnceLock::get).try_for_each(|keep| keep(labels));
        kept.inspect_err(|cause| self.stop("labels", &format!("cannot keep the labels on disk: {cause}")))
            .is_ok()
    }

    /// Has `keep` called with each change of the labels, before the box can act on what changed them.
    pub fn on_label(&self, keep: impl Fn(&Labels) -> io::Result<()> + Send + Sync + 'static) {
        self.keep_labels.iter().find(|hook| hook.get().is_none()).map(|hook| hook.set(Box::new(keep)));
    }

    /// A reply from `source` is about to reach the box. If this returns false, it must not.
    pub fn heard(&self, source: &Subject) -> bool {
        self.label(&self.rules().labels_from(source))
    }

    /// Adds labels. Returns false if they could not be kept, and then the run is stopped.
    pub fn label(&self, more: &Labels) -> bool {
        let mut labels = lock(&self.labels);
        let mut merged = labels.clone();
        merged.merge(more);
        if merged == *labels {
            return true;
        }
        if !self.keep(&merged) {
            return false;
        }
        let old = std::mem::replace(&mut *labels, merged.clone());
        drop(labels);
        self.note_labels(&old, &merged);
        true
    }

    /// Without private data the other label means nothing, and most runs have none.
    pub(crate) fn note_labels(&self, old: &Labels, new: &Labels) {
        if new.private.is_none() {
            return;
        }
        let known = old.private.is_some();
        let news = [
            ("private", &new.private, known),
            ("untrusted", &new.untrusted, known && old.untrusted.is_some()),
        ];
        for (label, cause, _) in news.into_iter().filter(|(_, cause, known)| cause.is_some() && !known) {
            self.note(Event { reason: cause.as_deref().map(Cow::from), ..Event::new("label", label) });
        }
    }

    /// Whether an open connection may still carry bytes out. A refusal is recorded.
    pub fn may_go_on(&self, actor: &Actor, subject: &Subject) -> Result<(), Decision> {
        self.take_shared_labels();
        if !lock(&self.labels).tripped() {
            return Ok(());
        }
        let open = Decision { verdict: Verdict::Allow, ..refusal("", None) };
        match self.rules().breaker(&self.labels(), subject, open) {
            decision if decision.verdict == Verdict::Allow => Ok(()),
            decision => Err(self.conclude(Event::default(), actor, subject, decision, Observe::Off).decision),
        }
    }
}
